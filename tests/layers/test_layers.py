"""Each layer includes only itself and the layers below it, and none reuses a type's name."""

import os
import re
import unittest
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# Bottom first, each with its public headers. Any other header is above them all.
LAYERS = {
    "core": "block_is_gone bytes codes device_memory error out_of_memory pressure result "
    "subscription tag",
    "placement": "",
    "device": "cuda_device device host_device opencl_device plugin plugin_device "
    "simulated_device stream",
    "allocator": "allocator bfc_allocator budget direct_allocator guard_allocator sharing snapshot",
    "runtime": "adapter binding memory_resource owning_device_memory scratch",
    "trace": "recording_allocator replay trace trace_file",
    "config": "config cuda_allocators",
    "capi": "snugfit",
}


def height(path):
    """Of a path as an #include writes it, such as core/fork.hpp or snugfit/device.hpp."""
    folder = Path(path).parts[0]
    for index, (layer, headers) in enumerate(LAYERS.items()):
        if folder == layer or (folder == "snugfit" and Path(path).stem in headers.split()):
            return index
    return len(LAYERS)


def upward_includes(path, text):
    for mark, name in re.findall(r'^\s*#\s*include\s*([<"])([^>"]+)', text, flags=re.MULTILINE):
        rooted = Path(name).parts[0] in (*LAYERS, "snugfit")
        if rooted or mark == '"':
            target = os.path.normpath(name if rooted else Path(path).parent / name)
            if height(target) > height(path):
                yield f"{path} includes {name}"


def types_defined_twice(texts):
    """The linker would merge their inline functions, which crashes only in unoptimised builds."""
    counts = Counter()
    for text in texts:
        visible = re.sub(r"(?ms)^namespace \{.*?^\}  // namespace$", "", text)
        counts.update(re.findall(r"(?m)^(?:class|struct) (\w+)(?: final| : [^;{]+)* \{", visible))
    return [name for name, count in counts.items() if count > 1]


FILES = [
    (path.relative_to(ROOT / top), path.read_text())
    for top in ("src", "include")
    for path in (ROOT / top).rglob("*")
    if path.suffix in (".cpp", ".hpp", ".h")
]


class Layers(unittest.TestCase):
    def test_no_file_includes_a_higher_layer(self):
        self.assertGreater(len(FILES), len(LAYERS))
        self.assertEqual([fault for file in FILES for fault in upward_includes(*file)], [])

    def test_no_two_types_share_a_name(self):
        self.assertEqual(types_defined_twice(["class A : B {", "struct A {"]), ["A"])
        self.assertEqual(types_defined_twice(text for _, text in FILES), [])

    def test_these_are_the_layers_that_are_built(self):
        self.assertIn(f"layer {' '.join(LAYERS)})", (ROOT / "src/CMakeLists.txt").read_text())
        folders = {path.name for path in (ROOT / "src").iterdir() if path.is_dir()}
        self.assertEqual(folders - set(LAYERS), set())

    def test_each_has_a_folder_of_tests(self):
        self.assertEqual([name for name in LAYERS if not any(ROOT.glob(f"tests/{name}/*.cpp"))], [])

    def test_each_way_of_reaching_up_is_caught(self):
        for name in ('"allocator/a.hpp"', "<snugfit/allocator.hpp>", '"../../trace/a.hpp"'):
            self.assertTrue(list(upward_includes("device/host/a.cpp", f"#include {name}")), name)


if __name__ == "__main__":
    unittest.main()
