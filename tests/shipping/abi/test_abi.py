"""The C API and the plug-in interface keep what promised.def records, and the check can fail."""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
INCLUDE = HERE.parents[2] / "include"
LIBRARY = os.environ["SNUGFIT_LIBRARY"]
CC = os.environ.get("CC", "cc")
PROMISED = (HERE / "promised.def").read_text()
FUNCTIONS = {name: version for version, name in re.findall(r'FUNCTION\("(.+)", (\w+)', PROMISED)}

# What is changed, in which header, and the name that the check must then give.
BREAKS = [
    ("snugfit.h", "uint32_t flags, size_t* released", "uint64_t flags, size_t* released", "trim"),
    ("snugfit.h", "void snugfit_trace_destroy", "int snugfit_trace_destroy", "trace_destroy"),
    ("snugfit.h", "snugfit_reset_peaks", "snugfit_clear_peaks", "reset_peaks"),
    ("snugfit.h", "  size_t live_blocks;", "  size_t added, live_blocks;", "stats.live_blocks"),
    ("snugfit.h", "double seconds", "int64_t seconds", "replay_result.seconds"),
    ("snugfit.h", "typedef uint32_t snugfit_tag", "typedef int32_t snugfit_tag", "snugfit_tag"),
    ("snugfit.h", "SHAREABLE = 4", "SHAREABLE = 16", "SNUGFIT_ALLOCATE_SHAREABLE"),
    ("codes.h", "SNUGFIT_FORKED = 13", "SNUGFIT_FORKED = 31", "SNUGFIT_FORKED"),
    ("plugin.h", "(*close)(void* device)", "(*close)(void* device, int how)", "plugin.close"),
    ("plugin.h", "  void (*close)", "  void* added;\n  void (*close)", "plugin.release_event"),
    ("plugin.h", "PLUGIN_MAJOR 1", "PLUGIN_MAJOR 2", "SNUGFIT_PLUGIN_MAJOR"),
]


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


# Clang stops at 20 errors, which would leave the later breaks unnamed.
EVERY_ERROR = ["-ferror-limit=0"] if "clang" in output_of(CC, "--version") else []


def header_faults(include, *flags):
    command = [CC, "-std=c11", "-fsyntax-only", f"-I{include}", *flags, HERE / "check_headers.c"]
    result = subprocess.run(command + EVERY_ERROR, check=False, capture_output=True, text=True)
    errors = "\n".join(line for line in result.stderr.splitlines() if "error" in line)
    return (errors or "the compiler failed") if result.returncode else ""


def exports(library):
    """Maps each exported name to its version, without the versions' own entries."""
    rows = (row.split() for row in output_of("nm", "-D", "--defined-only", library).splitlines())
    symbols = (symbol.partition("@") for _, kind, symbol in rows if kind != "A")
    return {name: version.lstrip("@") for name, _, version in symbols}


def lost_functions(library):
    exported = exports(library)
    return {name for name, version in FUNCTIONS.items() if exported.get(name) != version}


def foreign_exports(library):
    ours = re.compile(r"_Z(T[ISV])?NK?7snugfit")
    return {name for name in exports(library) if name not in FUNCTIONS and not ours.match(name)}


class Today(unittest.TestCase):
    def test_the_headers_keep_every_promise(self):
        self.assertEqual(header_faults(INCLUDE), "")

    def test_the_library_exports_every_function_at_its_version(self):
        self.assertEqual(lost_functions(LIBRARY), set())

    def test_the_library_exports_only_its_own_symbols(self):
        self.assertEqual(foreign_exports(LIBRARY), set())

    def test_the_library_keeps_its_name_and_needs_only_the_standard_ones(self):
        section = output_of("readelf", "--dynamic", LIBRARY)
        self.assertRegex(section, r"SONAME.*\[libsnugfit\.so\.0\]")
        standard = re.compile(r"ld-|lib(c|m|dl|pthread|gcc_s|stdc\+\+|c\+\+(abi)?|\w+san)\.")
        needed = re.findall(r"NEEDED.*\[(.+)\]", section)
        self.assertEqual([name for name in needed if not standard.match(name)], [])

    def test_everything_in_the_headers_is_recorded(self):
        # The adaptor is compiled into its user, so it is no part of the library's interface.
        headers = set(INCLUDE.glob("snugfit/*.h")) - {INCLUDE / "snugfit/onnxruntime.h"}
        text = "".join(header.read_text() for header in headers)
        text = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
        names = re.compile(r"\bsnugfit_\w+|\bSNUGFIT_\w+(?= =|, \d)")
        self.assertEqual(set(names.findall(text)) - set(names.findall(PROMISED)), set())
        for struct, body in re.findall(r"struct (\w+) \{(.*?)\}", text, flags=re.DOTALL):
            self.assertEqual(body.count(";"), PROMISED.count(f"FIELD({struct},"), struct)
        self.assertEqual(header_faults(INCLUDE, "-DEXACT"), "")


class PlantedChanges(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)

    def faults_after(self, header, old, new, *flags):
        shutil.copytree(INCLUDE, self.folder, dirs_exist_ok=True)
        path = self.folder / "snugfit" / header
        self.assertIn(old, path.read_text())
        path.write_text(path.read_text().replace(old, new))
        return header_faults(self.folder, *flags)

    def test_each_kind_of_break_is_caught_and_named(self):
        for header, old, new, name in BREAKS:
            with self.subTest(new):
                self.assertIn(name, self.faults_after(header, old, new))

    def test_an_appended_field_is_no_break_but_must_be_recorded(self):
        change = ("snugfit.h", "} snugfit_stats;", "size_t added; } snugfit_stats;")
        self.assertEqual(self.faults_after(*change), "")
        self.assertIn("not recorded: snugfit_stats", self.faults_after(*change, "-DEXACT"))

    def test_a_lost_a_moved_and_a_foreign_symbol_are_caught(self):
        source, script, library = (self.folder / name for name in ("a.c", "a.map", "a.so"))
        names = [*(FUNCTIONS.keys() - {"snugfit_trim"}), "stray"]
        source.write_text("".join(f"void {name}(void) {{}}\n" for name in names))
        script.write_text("SNUGFIT_0.1 { global: *; }; SNUGFIT_9 { global: snugfit_free; };")
        output_of(CC, "-shared", "-fPIC", f"-Wl,--version-script={script}", source, "-o", library)
        later = {name for name, version in FUNCTIONS.items() if version != "SNUGFIT_0.1"}
        self.assertEqual(lost_functions(library) - later, {"snugfit_trim", "snugfit_free"})
        self.assertEqual(foreign_exports(library), {"stray"})


if __name__ == "__main__":
    unittest.main()
