"""Installing the hooks from code, and what stands in their way."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from launch import code, run, snugfit_run

from snugfit.hooks import HookError, _cuda, _shim_cache, shared_pool, usage

INSTALL = code("import snugfit; snugfit.torch.install()")


def test_memory_from_before_the_hooks_and_at_exit(torch_release):
    program = """
        import ctypes, pathlib, numpy, pytest, torch, snugfit
        early_array, early_tensor = numpy.arange(1000), torch.arange(1000.0)
        early_blocked = early_tensor.to_mkldnn()

        snugfit.torch.install(limit="64MiB")
        with pytest.raises(snugfit.hooks.HookError, match="already set up differently"):
            snugfit.numpy.install(limit="1GiB")
        snugfit.numpy.install()
        assert snugfit.hooks.shared_pool().stats().limit_bytes == 64 << 20
        for hook in (snugfit.torch, snugfit.numpy):
            with pytest.raises(snugfit.hooks.HookError, match="already installed"):
                hook.install()

        early_array.resize(5000, refcheck=False)
        early_tensor.resize_(5000)
        assert early_array[999] == early_tensor[999] == early_blocked.to_dense()[999] == 999
        del early_array, early_tensor, early_blocked

        kept = [torch.ones(10), numpy.ones(10)]
        kept.append(kept)  # The interpreter frees a cycle last of all.
        assert {name: usage.live_bytes for name, usage in snugfit.hooks.usage().items()} == {
            "torch": 40, "numpy": 80}
    """
    assert "snugfit: " not in run(*code(program), env=torch_release).stderr.replace(
        "snugfit: compiling", ""
    )


@pytest.mark.parametrize("ask", [shared_pool, usage])
@pytest.mark.parametrize("device", ["cpu", "cuda:0:pinned"])
def test_a_device_that_frameworks_do_not_share(ask, device):
    with pytest.raises(ValueError, match="'host' and 'cuda:N'"):
        ask(device)


def test_it_is_too_late_once_cuda_has_started(stand_in_gpus):
    program = code("import snugfit, torch; torch.cuda.init(); snugfit.torch.install()")
    assert (
        "HookError: CUDA has already started" in run(*program, env=stand_in_gpus, status=1).stderr
    )


@pytest.fixture
def pretend_torch(tmp_path):
    """Makes a package that looks like PyTorch from outside, and returns its environment."""

    def make(version="2.16.0", hip=None, **more):
        (tmp_path / "torch/lib").mkdir(parents=True)
        (tmp_path / "torch/lib/libc10.so").touch()
        (tmp_path / "torch/__init__.py").write_text(
            f"__version__ = {version!r}\nclass version: cuda = git_version = None; hip = {hip!r}"
        )
        path = os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]])
        return {"PYTHONPATH": path, "XDG_CACHE_HOME": tmp_path / "cache"} | more

    return make


@pytest.mark.parametrize(
    ("pretence", "cause"),
    [
        ({"version": "2.9.1+cpu"}, "torch 2.9.1+cpu is too old"),
        ({"hip": "7.0"}, "no ROCm back end"),
        ({"CXX": "absent++"}, "CXX names absent++, which was not found"),
        ({"PATH": "", "CXX": ""}, "install g++"),
        ({"XDG_CACHE_HOME": "/dev/null"}, "set XDG_CACHE_HOME"),
        ({"version": "9.0"}, "does not compile against PyTorch 9.0"),
    ],
)
def test_the_script_goes_on_and_the_summary_says_why(pretend_torch, pretence, cause):
    program = """
        import numpy, snugfit, torch
        numpy.ones(1 << 20)
        try:
            snugfit.torch.install()
        except snugfit.hooks.HookError as error:
            print(error)
    """
    result = snugfit_run(*code(program), env=pretend_torch(**pretence))
    assert cause in result.stdout
    at_once, _, summary = result.stderr.partition("snugfit: process ")
    assert cause in at_once
    assert "numpy: peak live 8." in summary
    assert summary.splitlines()[-1].startswith("snugfit: torch is not on snugfit: ")
    assert cause in summary.splitlines()[-1]


@pytest.mark.parametrize("framework", ["cupy", "onnxruntime", "tensorflow", "torch"])
def test_a_release_that_a_hook_does_not_understand(framework, tmp_path):
    (tmp_path / f"{framework}.py").write_text("__version__ = '99.0'")
    program = f"""
        import subprocess, sys, {framework}
        subprocess.run([sys.executable, "-c", "import {framework}"], check=True)
    """
    *at_once, summary = snugfit_run(*code(program), cwd=tmp_path).stderr.splitlines()
    assert len(at_once) == 2
    assert summary.startswith(f"snugfit: in 2 processes, {framework} is not on snugfit: ")
    assert f"{framework} 99.0 is not as its hook expects (" in summary


def test_a_missing_framework():
    program = code("import sys, snugfit; sys.modules['torch'] = None; snugfit.torch.install()")
    assert "run `pip install torch`" in run(*program, status=1).stderr


def test_an_environment_without_snugfit():
    program = code("import sys; sys.modules['snugfit'] = None; import numpy")
    at_once, summary = snugfit_run(*program).stderr.splitlines()
    assert at_once == summary
    assert summary.startswith(f"snugfit: numpy is not on snugfit: {sys.executable} cannot import")


@pytest.fixture
def pretend_compiler(pretend_torch, tmp_path):
    """An environment whose compiler makes an empty shim, and adds a line to `calls`."""
    compiler = tmp_path / "compiler.py"
    compiler.write_text(
        "import os, subprocess, sys, time\n"
        f"print('called', file=open({str(tmp_path / 'calls')!r}, 'a'), flush=True)\n"
        "time.sleep(int(os.environ.get('COMPILE_SECONDS', 0)))\n"
        "output = sys.argv[sys.argv.index('-o') + 1]\n"
        "subprocess.run(['cc', '-shared', '-xc', '-', '-o', output], check=True,\n"
        "               input=b'char* snugfit_install(void) { return 0; }')"
    )
    return pretend_torch(CXX=f"{sys.executable} {compiler}")


def test_ranks_that_start_together_compile_once(pretend_compiler, tmp_path):
    environment = pretend_compiler | {"COMPILE_SECONDS": 1}
    with ThreadPoolExecutor(4) as ranks:
        list(ranks.map(lambda _: run(*INSTALL, env=environment), range(4)))
    assert (tmp_path / "calls").read_text() == "called\n"
    run(*INSTALL, env=environment | {"CXX": "absent++"})


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_during_a_build_leaves_no_draft(number, tmp_path):
    program = f"""
        import signal
        from snugfit.hooks import _shim_cache
        def compile_to(draft):
            draft.write_text("half")
            signal.raise_signal({number:d})
            signal.pause()
        _shim_cache.fetch("a.so", compile_to)
    """
    run(*code(program), env={"XDG_CACHE_HOME": tmp_path}, status=-number)
    assert os.listdir(tmp_path / "snugfit/shims") == ["a.lock"]


def test_a_child_forked_while_another_thread_installs_can_install():
    program = """
        import os, signal, threading, snugfit
        from snugfit.hooks import _install, _pools
        holding = threading.Event()
        def hold():
            with _install._lock, _pools._lock:
                holding.set()
                threading.Event().wait()
        threading.Thread(target=hold, daemon=True).start()
        holding.wait()
        if os.fork() == 0:
            signal.alarm(60)
            snugfit.numpy.install()
            os._exit(0)
        print(os.wait()[1])
    """
    assert run(*code(program)).stdout == "0\n"


@pytest.mark.parametrize("ask", ['shared_pool("host")', 'shared_pool("host").stats()', "usage()"])
def test_daemon_threads_that_watch_the_pools_do_not_spoil_the_exit(ask):
    program = f"""
        import threading, snugfit
        watching = threading.Semaphore(0)
        def watch():
            while True:
                snugfit.hooks.{ask}
                watching.release()
        for _ in range(3):
            threading.Thread(target=watch, daemon=True).start()
        for _ in range(1000):
            watching.acquire()
    """
    assert [run(*code(program)).stderr for _ in range(10)] == [""] * 10


def writable_by_others(folder):
    return [path for path in [folder, *folder.rglob("*")] if path.lstat().st_mode & 0o022]


def test_only_its_owner_can_write_the_shim_cache(pretend_compiler, tmp_path):
    run(*INSTALL, env=pretend_compiler, umask=0)
    assert len(list(tmp_path.glob("cache/snugfit/shims/*.so"))) == 1
    assert writable_by_others(tmp_path / "cache") == []


def give_away(path):
    if os.geteuid() != 0:
        pytest.skip("only root can give a file away")
    os.chown(path, 4711, 4711)


def replace_by_link(path):
    path.symlink_to(path.rename(path.parents[3] / path.name))


@pytest.mark.parametrize("expose", [lambda path: path.chmod(0o775), give_away, replace_by_link])
def test_a_shim_that_others_could_have_changed_is_built_again(pretend_compiler, expose, tmp_path):
    run(*INSTALL, env=pretend_compiler)
    folder = tmp_path / "cache/snugfit/shims"
    for path in list(folder.iterdir()):
        path.write_text("no library")
        expose(path)
    folder.chmod(0o775)
    run(*INSTALL, env=pretend_compiler)
    assert (tmp_path / "calls").read_text() == "called\n" * 2
    assert writable_by_others(folder) == []


def test_another_users_shim_cache_is_refused(pretend_compiler, tmp_path):
    run(*INSTALL, env=pretend_compiler)
    give_away(tmp_path / "cache/snugfit/shims")
    assert "another user can write to it" in run(*INSTALL, env=pretend_compiler, status=1).stderr


def test_the_shim_that_is_loaded_is_the_one_that_was_checked(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    shim = _shim_cache.fetch("a.so", lambda draft: draft.write_text("checked"))
    (tmp_path / "snugfit").rename(tmp_path / "moved")
    (tmp_path / "snugfit/shims").mkdir(parents=True)
    (tmp_path / "snugfit/shims/a.so").write_text("swapped")
    assert shim.read_text() == "checked"


def test_cuda_headers_come_from_pytorchs_own_dependencies():
    _, runtime, _, crt = _cuda.cuda_include_flags("13.0")
    assert Path(runtime).is_relative_to(sys.prefix)
    assert Path(crt).is_relative_to(sys.prefix)
    with pytest.raises(HookError, match=r"pip install 'nvidia-cuda-runtime==99"):
        _cuda.cuda_include_flags("99.0")
