import json
import math
import os
import struct
import unittest

from tool_case import NO_COMPILER, SAMPLES, ToolCase

HEADS = 16


def bf16(value, count):
    return struct.pack("<f", value)[2:] * count


def integers(*values):
    return "I64", [len(values)], struct.pack(f"<{len(values)}q", *values)


def problem(**changes):
    """A zero Q over tokens of 1, 2 and 6 in pages 2 and 0, and over no tokens. Other slots hold NaN."""
    rows = [6, math.nan, math.nan, math.nan, 1, 2]
    return {
        "kv_last_page_len": integers(1, 0),
        "kv": ("BF16", [3, 2, 1, 576], b"".join(bf16(value, 576) for value in rows)),
        "q": ("BF16", [2, HEADS, 576], bf16(0, 2 * HEADS * 576)),
        "kv_indices": integers(2, 0, -1),
        "kv_indptr": integers(0, 2, 2),
    } | changes


class MlaRun(ToolCase):
    def test_a_file_gives_the_mean_of_its_tokens_and_a_report(self):
        self.save("in", problem())
        printed = self.tool("mla-run --simulate --target GFX950:sramecc+:xnack- --report report in -o out")
        self.assertIn("the simulator (gfx950), not on a GPU", printed)
        result = self.load("out")
        self.assertEqual(result["out"], ("BF16", [2, HEADS, 512], bf16(3, HEADS * 512) + bf16(0, HEADS * 512)))
        self.assertEqual(result["lse"][:2], ("F32", [2, HEADS]))
        lse = struct.unpack(f"<{2 * HEADS}f", result["lse"][2])
        self.assertAlmostEqual(lse[0], math.log(3), places=3)
        self.assertEqual(lse[-1], -math.inf)

        report = self.read_json("report")
        self.assertEqual((report["launches"], report["kv_bytes"], report["hazards"]), (2, 3 * 1152, 0))
        for count in "global_read_bytes", "global_write_bytes", "instructions", "mfma_instructions", "lds_cycles":
            self.assertGreater(report[count], 0, count)
        self.assertIn("lds_conflict_cycles", report)

    def test_a_token_in_no_sequence_sees_no_key(self):
        self.save("in", problem(qo_indptr=integers(0, 1, 1)))
        self.tool("mla-run --workgroups 2 --seed 5 --no-checks in -o out")
        self.assertEqual(self.load("out")["out"][2], bf16(3, HEADS * 512) + bf16(0, HEADS * 512))

    def test_bad_input_is_named_and_the_output_is_kept(self):
        (self.folder / "out").write_text("precious")
        self.save("in", problem())
        (self.folder / "notes").write_text("no tensors")
        self.save("page", problem(kv_indices=integers(2, 3)))
        self.save("falls", problem(kv_indptr=integers(0, 2, 1)))
        self.save("last", problem(kv_last_page_len=integers(3, 0)))
        self.save("scale", problem(), {"sm_scale": "nan"})
        for words, message in [
            ("page", "kv_indices[1] is 3; it must be from 0 to 2"),
            ("falls", "kv_indptr[2] is 1, below the 2 before it"),
            ("last", "kv_last_page_len[0] is 3; it must be from 0 to 2"),
            ("scale", "sm_scale is nan"),
            ("notes", "not a safetensors file"),
            ("absent", "cannot read absent"),
            (".", "not a regular file"),
            ("in --target gfx90a", "it must be gfx950, gfx942 or sm_90a"),
            ("in --precision best", "it must be accurate or fast"),
            ("in --schedule nonsense=1", "nonsense"),
            ("in --bundle in", "not a kernel bundle"),
            ("in --frobnicate", "--frobnicate"),
            ("in --schedule prefetch=64", "has no field 'prefetch'"),
            ("--random 4by4", "BATCHxLENGTH"),
            ("--random 1x4 --kv-format v41", "may mean v41_interleaved or v41_paged"),
            ("--random 1x4 --cp-world-size 2 --cp-rank 2", "no rank 2 of 2"),
        ]:
            with self.subTest(words):
                self.assertIn(message, self.tool(f"mla-run {words} -o out", status=1))
                self.assertEqual((self.folder / "out").read_text(), "precious")

    def test_no_output_replaces_an_input_or_another_output(self):
        self.save("in", problem())
        (self.folder / "soft").symlink_to("in")
        os.link(self.folder / "in", self.folder / "hard")
        (self.folder / "here").symlink_to(".")
        (self.folder / "table.json").write_text('{"format": "mlac-tuning", "version": 1, "entries": []}')
        before = {name: (self.folder / name).read_bytes() for name in ("in", "table.json")}
        for words, env in [
            *((f"in -o {name}", {}) for name in ("in", "./in", "soft", "hard", "here/in")),
            ("soft --report in", {}),
            ("in --report new -o here/new", {}),
            ("in --tuning table.json --report table.json", {}),
            ("in --report table.json", {"MLAC_TUNING": "."}),
            ("--random 1x8 --bundle in --save-problem in", {}),
            ("--random 1x8 --save-problem new -o new", {}),
        ]:
            with self.subTest(words):
                self.assertIn("is the same file as", self.tool(f"mla-run {words}", status=1, env=env))
                self.assertEqual({name: (self.folder / name).read_bytes() for name in before}, before)
                self.assertFalse((self.folder / "new").exists())
        self.tool("mla-run in -o /dev/null --report /dev/null")

    def test_on_gfx942_the_encoding_of_656_byte_rows_must_be_named(self):
        row = b"\x38" * 512 + struct.pack("<4f", *[3] * 4) + bf16(0, 64)  # 0x38 is 1 in OCP e4m3.
        tensors = problem(kv=("U8", [3, 2, 656], row * 6))
        self.save("in", tensors)
        self.assertRegex(self.tool("mla-run --simulate --target gfx942 in -o out", status=1), "656 .* kv_format")
        self.save("in", tensors, {"kv_format": "fp8_block"})
        self.tool("mla-run --simulate --target gfx942 in -o out")
        self.assertEqual(self.load("out")["out"][2], bf16(3, HEADS * 512) + bf16(0, HEADS * 512))

    def test_random_problems_take_masks_shards_and_two_caches(self):
        for words, fields in [
            (
                "2x200 --page-size 16 --q-len 3 --window 70 --tree-mask --cp-world-size 3 --cp-rank 2",
                {"window": True, "tree_mask": True, "context_parallel": True, "max_queries": 4},
            ),
            (
                (
                    "2x40 --indexing sparse --q-len 2 --kv-format v41_new --extra-kv-format v41_fp4_paged --page-size 8"
                    " --extra-topk 20 --slots 100 --wide-indices"
                ),
                {"kv_format": "v41_interleaved", "rotary": 0, "extra_page_size": 8, "wide_indices": True},
            ),
        ]:
            with self.subTest(words):
                self.tool(f"mla-run --random {words} --save-problem in -o first")
                self.tool("mla-run in --check --report report -o second")
                self.assertEqual(self.load("first"), self.load("second"))
                self.assertLessEqual(fields.items(), self.read_json("report")["kernel"]["spec"].items())

    def test_a_q_with_a_batch_axis_gives_results_with_one(self):
        self.save("in", problem(q=("BF16", [2, 1, HEADS, 576], bf16(0, 2 * HEADS * 576))), {"window": "2"})
        self.tool("mla-run in -o out")
        result = self.load("out")
        self.assertEqual(result["out"], ("BF16", [2, 1, HEADS, 512], bf16(4, HEADS * 512) + bf16(0, HEADS * 512)))
        self.assertEqual(result["lse"][1], [2, 1, HEADS])

    def test_a_file_may_have_a_mask_mod(self):
        text = """func.func @not_second(%head: i32, %q: i32, %k: i32) -> i1 {
          %one = arith.constant 1 : i32
          %seen = arith.cmpi ne, %k, %one : i32
          return %seen : i1
        }"""
        self.save("in", problem(), {"mask_mod": text})
        self.tool("mla-run in -o out")
        self.assertEqual(self.load("out")["out"][2], bf16(3.5, HEADS * 512) + bf16(0, HEADS * 512))
        self.assertIn("cannot evaluate", self.tool("mla-run in --check", status=1))

    def test_a_random_problem_is_checked_and_can_be_saved(self):
        printed = self.tool("mla-run --random 2x100 --kv-format fp8 --page-size 16 --save-problem in -o first")
        self.assertRegex(printed, r"relative L2 0\.00[0-3]\d.*within the bounds")
        self.assertRegex(printed, r"[1-9]\d* vector and")
        self.tool("mla-run in -o second")
        self.assertEqual(self.load("first"), self.load("second"))

    def test_kernels_come_from_the_compiler_then_the_cache_or_a_bundle(self):
        self.save("in", problem())

        def origin(words, env):
            self.tool(f"mla-run --simulate in --report report {words}", env=env)
            return self.read_json("report")["kernel"]["origin"]

        cache = {"MLAC_CACHE_DIR": "cache", "MLAC_RECORD_SPECS": "specs"}
        self.assertEqual([origin("", cache), origin("", cache)], ["compiler", "cache"])
        self.assertIn("no bundle has this kernel", self.tool("mla-run in -o out", status=1, env=NO_COMPILER))
        self.tool("mla-compile --specs specs --emit bundle -o kernels")
        self.assertEqual(origin("--bundle kernels", NO_COMPILER), "bundle")
        self.assertEqual(origin("", NO_COMPILER | {"MLAC_BUNDLES": "kernels"}), "bundle")

    def test_a_tuned_schedule_that_no_longer_compiles_is_passed_over(self):
        spec = {"batch_hint": 1, "length_hint": 128, "schedule": "retired=1"}
        table = {"format": "mlac-tuning", "version": 1, "entries": [{"spec": spec}]}
        (self.folder / "table").write_text(json.dumps(table))
        printed = self.tool("mla-run --simulate --random 1x100 --tuning table", env={"MLAC_LOG": "1"})
        self.assertRegex(printed, r"(?s)ignoring a tuning table's schedule.*retired.*within the bounds")

    def test_a_table_of_version_1_chooses_the_schedule_of_other_indexings_too(self):
        words = "--random 2x200 --kv-format fp8 --indexing block_table --page-size 16 --sinks --report report"
        printed = self.tool(f"mla-run --simulate {words} --tuning {SAMPLES}/version1.json", env={"MLAC_LOG": "1"})
        self.assertNotIn("ignoring", printed)
        (entry,) = json.loads((SAMPLES / "version1.json").read_text())["entries"]
        old, new = (set(each["schedule"].split(",")) for each in (entry["spec"], self.read_json("report")["kernel"]))
        self.assertEqual({pair.partition("=")[0] for pair in old - new}, {"prefetch", "widen_once", "lead_registers"})

    def test_help_has_examples(self):
        self.assertIn("Examples:\n  mla-run", self.tool("mla-run --help"))


if __name__ == "__main__":
    unittest.main()
