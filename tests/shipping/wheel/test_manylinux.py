"""The wheels that `make wheel` left in dist/, each on its own Python."""

import dataclasses
import json
import os
import re
import shutil
import sys
import sysconfig
import zipfile
from io import BytesIO
from pathlib import Path

import manylinux
import pytest
from elftools.elf.elffile import ELFFile
from installed import LAYOUT, NUMPY, ROOT, Venv, check_the_commands, check_the_package, run


@pytest.fixture(scope="module", params=os.environ.get("PYTHONS", "").split() or manylinux.PYTHONS)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def wheel(version):
    tag = "cp" + version.replace(".", "")
    built = manylinux.DIST.glob(f"snugfit-*-{tag}-{tag}-{manylinux.PLATFORM}.whl")
    return max(built, key=os.path.getmtime)


@pytest.fixture(scope="module")
def venv(version, wheel, tmp_path_factory):
    venv = Venv.create(manylinux.python(version), tmp_path_factory.mktemp("venv"))
    venv.install("--only-binary", ":all:", wheel, NUMPY)
    return venv


@pytest.fixture(scope="module")
def libraries(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = sorted(name for name in archive.namelist() if ".so" in name)
        return {name: ELFFile(BytesIO(archive.read(name))) for name in names}


def test_auditwheel_accepts_it(wheel):
    verdict = " ".join(run(sys.executable, "-m", "auditwheel", "show", wheel).stdout.split())
    glibc = re.search(r'consistent with the following platform tag: "manylinux_2_(\d+)_', verdict)
    assert int(glibc[1]) <= 28


def test_it_holds_two_libraries_that_search_only_their_own_folder(libraries):
    core, library = libraries
    assert (core.partition(".")[0], library) == ("snugfit/_core", "snugfit/libsnugfit.so")
    tags = [
        tag
        for file in libraries.values()
        for tag in file.get_section_by_name(".dynamic").iter_tags()
    ]
    paths = [getattr(tag, kind, None) for tag in tags for kind in ("rpath", "runpath")]
    assert list(filter(None, paths)) == ["$ORIGIN"]


def test_they_export_only_their_own_names(libraries):
    own = r"snugfit_\w+|SNUGFIT_[\d.]+|_Z(NK?|T[ISV]N)7snugfit\w+|PyInit__core|RegisterCustomOps"
    for file in libraries.values():
        exported = [
            symbol.name
            for symbol in file.get_section_by_name(".dynsym").iter_symbols()
            if symbol["st_shndx"] != "SHN_UNDEF" and symbol["st_info"]["bind"] != "STB_LOCAL"
        ]
        assert exported
        assert [name for name in exported if not re.fullmatch(own, name)] == []


def test_it_works_with_no_compiler(venv):
    check_the_package(venv)
    check_the_commands(venv)


def test_it_works_on_the_oldest_system_that_its_tag_allows(venv):
    glibc, runtime = manylinux.oldest_glibc(), manylinux.oldest_runtime()
    oldest = dataclasses.replace(
        venv,
        loader=(glibc / "ld-linux-x86-64.so.2", "--library-path", glibc),
        # Preloaded, or this Python would find newer ones beside itself.
        variables={"LD_PRELOAD": f"{runtime}/libgcc_s.so.1 {runtime}/libstdc++.so.6"},
    )
    maps = oldest.code("import snugfit; print(open('/proc/self/maps').read())").stdout
    assert set(re.findall(r"/(lib(?:c[-.]|stdc)\S+)", maps)) == {
        "libc-2.28.so",
        "libstdc++.so.6.0.24",
    }
    check_the_commands(oldest)


def test_a_shim_says_that_it_needs_a_compiler(venv, tmp_path):
    Path("torch/lib").mkdir(parents=True)
    Path("torch/lib/libc10.so").touch()
    Path("torch/__init__.py").write_text(
        "__version__ = '2.16.0'\nclass version: cuda = git_version = hip = None"
    )
    Path("job.py").write_text("import numpy, torch; numpy.ones(1 << 20)")
    summary = venv.snugfit("run", "job.py", XDG_CACHE_HOME=str(tmp_path)).stderr
    assert "numpy: peak live 8.00 MiB" in summary
    assert summary.splitlines()[-1] == (
        "snugfit: torch is not on snugfit: the PyTorch hook needs a C++20 compiler once, and none "
        "was found: install g++, or set CXX"
    )


def test_exceptions_and_locales_are_the_processes_own(venv):
    package = Path(venv.snugfit("--cmake-dir").stdout.strip()).parent
    run(
        *("g++", "-std=c++20", "-shared", "-fPIC", Path(__file__).with_name("neighbour.cpp")),
        *("-I", package / "include", "-L", package, "-lsnugfit", f"-Wl,-rpath,{package}"),
        *("-o", "neighbour.so"),
    )
    load = "import ctypes; other = ctypes.CDLL('./neighbour.so'); other.use_decimal_commas()"
    use = "other.catch_a_refusal(); print(snugfit.Pool(limit='4.5MiB').stats().limit_bytes)"
    systems = {"LD_PRELOAD": run("g++", "-print-file-name=libstdc++.so.6").stdout.strip()}
    for steps, variables in [((load, "import snugfit"), systems), (("import snugfit", load), {})]:
        output = venv.code("\n".join([*steps, use]), **variables).stdout
        assert output.splitlines() == ["caught; 0 in flight; 1,5", str(9 << 19)]


def test_an_extension_module_shares_the_pool(venv, tmp_path):
    built_in = Venv(tmp_path / "built in")
    shutil.copytree(venv.folder, built_in.folder, symlinks=True, copy_function=os.link)
    package = built_in.run(*built_in.python, "-m", "snugfit", "--cmake-dir").stdout.strip()
    assert package.startswith(str(built_in.folder))
    tools = Path(sysconfig.get_path("scripts"))
    run(
        *(tools / "cmake", "-S", ROOT / "examples/extension", "-B", ".", "-G", "Ninja"),
        *(f"-Dsnugfit_DIR={package}", f"-DPython_EXECUTABLE={built_in.python[0]}"),
        *(f"-DCMAKE_MAKE_PROGRAM={tools}/ninja", "-DCMAKE_CXX_FLAGS=-Wall -Werror"),
    )
    run(tools / "cmake", "--build", ".")

    moved = Venv(built_in.folder.rename(tmp_path / "moved"))
    Path("job.py").write_text(
        "import sieve\n"
        "print(sieve.count_primes(1_000_000))\n"
        "import numpy\n"
        "kept = numpy.ones(28 << 20, 'uint8')\n"
        f"{LAYOUT}\n"
        "sieve.count_primes(8 << 20)\n"
    )
    command = ("-m", "snugfit", "run", "--limit", "32MiB", "--trace", "job.csv", "job.py")
    result = moved.run(*moved.python, *command, status=1)
    assert result.stdout == "78498\n"
    assert "MemoryError: out of memory" in result.stderr
    assert re.search(r"host: peak live 28\.00 MiB.*32\.00 MiB, 1 request refused", result.stderr)
    verdict = json.loads(venv.snugfit("explain", "job.csv", "--json").stdout)
    assert (verdict["failure"]["tag"], verdict["failure"]["live_bytes"]) == ("sieve", 28 << 20)
