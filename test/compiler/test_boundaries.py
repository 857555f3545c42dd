"""Dependencies point one way, and targets do not leak into the shared passes."""

import functools
import os
import re
import subprocess
import unittest

from support import BUILD, SOURCE

CHIP = re.compile(r"gfx\d|sm_?\d\d|cdna|hopper|mi3\d\d|h[12]00\b", re.IGNORECASE)
VENDOR = re.compile(r"Vendor::|isAmdTarget|\b(rocdl|nvvm)\b", re.IGNORECASE)
SHARED = ["lib/Layout", "lib/Dialect", "lib/Conversion/MLAToTile", "lib/Conversion/TileToLLVM", "lib/Tuning"]
SHARED += ["include/mla/Layout", "include/mla/Dialect", "include/mla/Conversion", "include/mla/Tuning"]
# Each part, with the others whose headers it may include. They all come before it.
PARTS = {
    "Layout": [],
    "Sim": [],
    "Bundle": [],
    "Reference": ["Bundle"],
    "Runtime": ["Bundle", "Reference"],
    "Target": ["Layout", "Bundle"],
    "Dialect/Tile": ["Layout", "Bundle/Formats", "Target"],
    "Dialect/MLA": ["Layout", "Bundle", "Target", "Dialect/Tile"],
    "Conversion": ["Layout", "Bundle", "Target", "Dialect/Tile", "Dialect/MLA"],
    "Tuning": ["Layout", "Bundle", "Target", "Dialect/MLA/DecodePlan"],
    "Compiler": ["Layout", "Bundle", "Target", "Dialect/Tile", "Dialect/MLA", "Conversion", "Tuning"],
}
READELF = os.environ.get("MLAC_READELF", "readelf")


def code_in(*folders):
    """The lines of C++ in the folders, without their comments, each with its place."""
    lines = [
        (f"{path.relative_to(SOURCE)}:{number}", line.partition("//")[0])
        for folder in folders
        for path in sorted((SOURCE / folder).rglob("*"))
        if path.suffix in (".h", ".cpp")
        for number, line in enumerate(path.read_text().splitlines(), 1)
    ]
    assert lines, f"there is no code in {folders}"
    return lines


def folders_of(*parts):
    return [f"{root}/{part}" for part in parts for root in ("lib", "include/mla")]


def matches(pattern, *folders):
    return [f"{place}: {code.strip()}" for place, code in code_in(*folders) if re.search(pattern, code)]


@functools.cache
def linked(binary):
    """The shared libraries that a binary needs, and the symbols that it defines or uses."""
    return subprocess.check_output([READELF, "--wide", "--dynamic", "--syms", "--demangle", BUILD / binary], text=True)


class SourceTest(unittest.TestCase):
    def test_no_shared_pass_names_a_chip_or_a_vendor(self):
        for pattern in (CHIP, VENDOR):
            self.assertNotEqual(matches(pattern, "lib/Target"), [])
            self.assertEqual(matches(pattern, *SHARED), [])

    def test_includes_point_one_way(self):
        for part, below in PARTS.items():
            allowed = "|".join([part, *below] + ["Passes"] * ("Target" in below))
            self.assertEqual(matches(rf'#include ["<](\.\./|mla/(?!{allowed}))', *folders_of(part)), [])

    def test_only_the_compiler_needs_mlir_and_only_the_simulator_shares_llvm(self):
        self.assertEqual(matches(r'#include ["<]mlir/', *folders_of("Sim", "Target", "Tuning")), [])
        plain = folders_of("Layout", "Bundle", "Reference", "Runtime")
        self.assertEqual(matches(r'#include ["<](llvm|mlir)/', *plain), [])

    def test_the_lowering_of_tiles_knows_nothing_of_attention(self):
        folders = [*(SOURCE / "lib/Conversion").glob("TileTo*"), "include/mla/Conversion"]
        self.assertEqual(matches(r'#include "mla/Dialect/MLA/', *folders), [])

    def test_each_pass_is_one_file_with_a_description_and_a_test_of_its_name(self):
        text = (SOURCE / "include/mla/Passes.td").read_text()
        passes = re.findall(r"^def (\w+)(.*?)(?=^def |\Z)", text, re.MULTILINE | re.DOTALL)
        self.assertGreater(len(passes), 15)
        sources = [path.stem for path in (SOURCE / "lib").rglob("*.cpp")]
        tests = [path.stem for path in (SOURCE / "test/lit").rglob("*.*")]
        for name, definition in passes:
            with self.subTest(name):
                self.assertIn("let description", definition)
                self.assertEqual(sources.count(name.removeprefix("Convert")), 1)
                self.assertTrue(name.removeprefix("Convert") in tests, "it has no lit test")


class LinkTest(unittest.TestCase):
    def check_free_of(self, binary, *patterns):
        if not (BUILD / binary).exists():
            self.skipTest(f"this build has no {binary}")
        compiler, contents = linked("lib/libmlac_compiler.so"), linked(binary)
        for pattern in patterns:
            self.assertTrue(re.search(pattern, compiler), f"{pattern} does not even match the compiler")
            self.assertEqual(list(filter(re.compile(pattern).search, contents.splitlines()))[:3], [])

    def test_the_simulator_links_no_layout_target_or_dialect(self):
        self.check_free_of("lib/libmlac_sim.so", "libMLIR", "mlir::", r"mla::\w*Layout::", "mla::findTarget")

    def test_the_runtime_and_its_tools_link_no_llvm(self):
        for binary in ("lib/libmlac.so", "bin/mla-run", "bin/mla-bench"):
            with self.subTest(binary):
                self.check_free_of(binary, "libLLVM", "libMLIR", "llvm::", "mlir::", "mla::findTarget")


if __name__ == "__main__":
    unittest.main()
