"""The rules that build the shipped bundles, on a few shapes, and the runtime's use of the result."""

import itertools
import json
import shutil
import sys
import unittest

from build_bundle import expand, read_manifest
from tool_case import BUILD, NO_COMPILER, SOURCE, ToolCase

TARGETS = ("gfx950", "gfx942", "sm_90a")
FORMATS = ("bf16", "f16", "fp8", "fp8_fnuz", "mxfp4", "fp8_block")
# The real rules, around the compiler that is already built.
PROJECT = f"""
cmake_minimum_required(VERSION 3.25)
project(bundles NONE)
set(CMAKE_INSTALL_LIBDIR lib)
add_custom_target(MLACRuntime)
add_executable(mla-compile IMPORTED GLOBAL)
add_library(mlac_compiler MODULE IMPORTED GLOBAL)
set_target_properties(mla-compile PROPERTIES IMPORTED_LOCATION "{BUILD}/bin/mla-compile")
set_target_properties(mlac_compiler PROPERTIES IMPORTED_LOCATION "{BUILD}/lib/libmlac_compiler.so")
add_subdirectory(kernels-gen)
"""


class Bundles(ToolCase):
    def setUp(self):
        super().setUp()
        self.rules = self.folder / "kernels-gen"
        shutil.copytree(SOURCE / "kernels-gen", self.rules, ignore=shutil.ignore_patterns("tuning"))
        (self.folder / "CMakeLists.txt").write_text(PROJECT)

    def list_shapes(self, **lists):
        lines = [f"{name} = {json.dumps(values)}" for name, values in lists.items()]
        (self.rules / "shapes.toml").write_text("\n".join(["[[group]]", *lines]))

    def tune(self, schedule, **spec):
        entry = {"spec": spec | {"schedule": schedule}, "microseconds": 1, "basis": "made up by a test"}
        (self.rules / "tuning").mkdir(exist_ok=True)
        table = {"format": "mlac-tuning", "version": 2, "entries": [entry]}
        (self.rules / "tuning" / f"{spec['target']}.json").write_text(json.dumps(table))

    def build(self, folder, *targets, **options):
        lists = f"-DMLAC_BUNDLE_TARGETS={';'.join(targets)}"
        self.call("cmake", "-G", "Ninja", "-B", folder, lists, f"-DPython3_EXECUTABLE={sys.executable}")
        return self.call("cmake", "--build", folder, "--target", "mlac_bundles", **options)

    def decode(self, prefix, *words, **env):
        """Runs a copy of mla-run that lies in the prefix, and describes the kernel that it took."""
        (self.folder / prefix / "bin").mkdir(exist_ok=True)
        program = shutil.copy2(BUILD / "bin/mla-run", self.folder / prefix / "bin")
        env = {
            "MLAC_SHARE_DIR": "",
            "MLAC_CACHE_MB": "0",
            "MLAC_SIM_DEVICES": "gfx950:4",
            "MLAC_SIMULATOR_LIBRARY": str(BUILD / "lib/libmlac_sim.so"),
            "MLAC_COMPILER_LIBRARY": str(BUILD / "lib/libmlac_compiler.so"),
        } | env
        self.assertIn("within the bounds", self.call(program, "--simulate", "--report", "r.json", *words, env=env))
        return self.read_json("r.json")["kernel"]

    def test_the_list_has_the_leaderboard_and_every_head_count_in_each_format(self):
        for target, name in itertools.product(TARGETS, FORMATS):
            specs = expand(SOURCE / "kernels-gen/shapes.toml", target)
            wanted = {"kv_format": name, "indexing": "page_list", "page_size": 64}
            specs = [spec for spec in specs if wanted.items() <= spec.items()]
            shapes = {(spec["batch_hint"], spec["length_hint"]) for spec in specs if "batch_hint" in spec}
            self.assertEqual(shapes, set(itertools.product((4, 32, 64, 256), (1024, 8192))))
            self.assertLessEqual({8, 16, 32, 64, 128}, {spec.get("heads", 16) for spec in specs})
            self.assertEqual({spec["target"] for spec in specs}, {target})

    def test_two_builds_give_the_same_bytes(self):
        self.list_shapes(kv_format=["bf16", "fp8"], batch_hint=[32], length_hint=[1024, 8192])
        for folder in "one", "deeper/and with a space":
            self.build(folder, *TARGETS)
        for target in TARGETS:
            first, second = sorted(self.folder.glob(f"**/share/mlac/{target}.mlab"))
            self.assertEqual([kernel["spec"]["target"] for kernel in read_manifest(first)], [target] * 4)
            self.assertTrue(first.read_bytes() == second.read_bytes(), f"the bundles for {target} differ")

    def test_the_runtime_picks_by_shape_and_compiles_only_on_a_miss(self):
        self.list_shapes(kv_format=["fp8"], batch_hint=[1, 16], length_hint=[128])
        self.tune("merge_parts=8", target="gfx950", kv_format="fp8", batch_hint=16, length_hint=128)
        self.build("out", "gfx950")
        self.call("cmake", "--install", "out", "--prefix", "installed")
        for prefix, (shape, batch) in itertools.product(("out", "installed"), {"2x90": 1, "13x100": 16}.items()):
            kernel = self.decode(prefix, "--random", shape, "--kv-format", "fp8")
            self.assertEqual((kernel["origin"], kernel["spec"]["batch_hint"]), ("bundle", batch))
            self.assertEqual(kernel["spec"]["schedule"], "merge_parts=8" if batch == 16 else "")
        alone = self.decode("installed", "--random", "2x90", "--kv-format", "fp8", **NO_COMPILER)
        self.assertEqual(alone["origin"], "bundle")
        self.assertEqual(self.decode("installed", "--random", "2x90", "--kv-format", "bf16")["origin"], "compiler")

        # An ordinary build removes a bundle that is out of date. The new table then guides the compiler.
        self.tune("merge_parts=16", target="gfx950", kv_format="fp8", batch_hint=16, length_hint=128)
        self.call("cmake", "--build", "out")
        kernel = self.decode("out", "--random", "13x100", "--kv-format", "fp8")
        self.assertEqual((kernel["origin"], kernel["spec"]["schedule"]), ("compiler", "merge_parts=16"))

    def test_each_tuned_entry_ships_whether_or_not_it_is_listed(self):
        self.list_shapes(op=["amax"])
        self.tune("merge_parts=16", target="gfx950", kv_format="fp8", batch_hint=16, length_hint=128)
        self.build("out", "gfx950")
        kernel = self.decode("out", "--random", "13x100", "--kv-format", "fp8")
        self.assertEqual((kernel["origin"], kernel["spec"]["schedule"]), ("bundle", "merge_parts=16"))

    def test_a_spill_fails_the_build_and_leaves_no_bundle(self):
        self.list_shapes(kv_format=["mxfp4"], heads=[128], schedule=["waves=4,rows=128,row_waves=1,tokens=32"])
        self.assertIn("1 of the 1 kernels for gfx950 spill", self.build("out", "gfx950", status=1))
        self.assertEqual(list(self.folder.glob("out/share/mlac/*.mlab")), [])

    def test_a_bad_list_is_named(self):
        for lists, message in ({"heads": 16}, "heads is 16; it must be a list"), ({"heads": [300]}, "heads is 300"):
            self.list_shapes(**lists)
            self.assertIn(message, self.build("out", "gfx950", status=1))


if __name__ == "__main__":
    unittest.main()
