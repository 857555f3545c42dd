"""mla-compile's edited IR, lists of specs and tuning tables."""

import json
import re
import unittest

from tool_case import SAMPLES, ToolCase


class EditedIr(ToolCase):
    def test_a_constant_scale_makes_a_variant(self):
        self.tool("mla-compile --emit mlir -o plain.mlir")
        text = (self.folder / "plain.mlir").read_text()
        constant = "%fixed = arith.constant 0.5 : f32\n mla.decode"
        (self.folder / "fixed.mlir").write_text(
            re.sub(r"scale %\w+", "scale %fixed", text).replace("mla.decode", constant)
        )
        self.assertIn("not the plain decode", self.tool("mla-compile fixed.mlir --target gfx950 -o out"))

    def test_an_option_that_can_no_longer_apply_is_refused(self):
        self.tool("mla-compile --emit mlir -o 1.mlir")
        self.tool("mla-opt 1.mlir --mla-select-schedule=target=gfx950 --mla-split-kv -o split.mlir")
        self.tool("mla-opt 1.mlir --mla-pipeline=target=gfx950 -o llvm.mlir")
        for stage in ("split.mlir", "llvm.mlir"):
            for option, why in {"--schedule slots=7": "cannot apply", "--target sm_90a": "lowered for gfx950"}.items():
                self.assertIn(why, self.tool(f"mla-compile {stage} {option} -o out", status=1))


class Lists(ToolCase):
    def test_a_file_with_no_spec_is_refused(self):
        (self.folder / "one").write_text('{"op": "stream"}\n')
        for text in ("", "\n \r\n"):
            (self.folder / "none").write_text(text)
            for files in ("none", "one none"):
                self.assertIn("none has no kernel spec", self.tool(f"mla-compile --specs {files} -o out", status=1))
        self.assertFalse((self.folder / "out").exists())
        self.tool("mla-compile --specs one one -o out")

    def test_the_output_replaces_no_input(self):
        (self.folder / "in").write_text("precious")
        (self.folder / "link").symlink_to("in")
        for words in ("in -o in", "--specs link -o in", "--tuning in -o link", "--tuning in --list-schedules -o in"):
            self.assertIn("is the same file as", self.tool(f"mla-compile {words}", status=1))
        self.assertEqual((self.folder / "in").read_text(), "precious")

    def test_a_spec_list_of_version_1_compiles(self):
        printed = self.tool(f"mla-compile --specs {SAMPLES}/version1.jsonl --explain -j 1")
        schedules = [line for line in printed.splitlines() if line.startswith("schedule")]
        self.assertEqual(len(schedules), len((SAMPLES / "version1.jsonl").read_text().splitlines()))
        self.assertTrue(any("group_products=1" in line for line in schedules))

    def test_a_fall_back_is_reported_and_may_be_an_error(self):
        entry = {"spec": {"op": "merge", "schedule": "retired=1"}}
        (self.folder / "table").write_text(json.dumps({"format": "mlac-tuning", "version": 2, "entries": [entry]}))
        words = "mla-compile --op merge --tuning table -o out"
        self.assertIn("--no-fallback forbids", self.tool(f"{words} --no-fallback", status=1))
        self.assertFalse((self.folder / "out").exists())
        self.assertRegex(self.tool(words), "remark: fell back .*retired")
        self.assertEqual(self.tool("mla-compile --op merge -o out --no-fallback"), "")

    def test_a_function_comes_from_a_file_which_is_kept(self):
        (self.folder / "twice").write_text(
            "func.func @f(%s: f32, %h: i32, %q: i32, %k: i32) -> f32 {\r\n"
            "  %r = arith.addf %s, %s : f32\r\n  return %r : f32\r\n}"
        )
        self.assertIn("arith.addf", self.tool("mla-compile --score-mod twice --emit mlir -o -"))
        self.assertIn("is the same file as", self.tool("mla-compile --score-mod twice -o twice", status=1))

    def test_a_syntax_error_in_a_tuning_table_has_a_position(self):
        (self.folder / "table").write_text('{"format": "mlac-tuning",\n "version": 1,,\n}')
        self.assertRegex(self.tool("mla-compile --tuning table -o out", status=1), "table: .* at line 2, column 15")


if __name__ == "__main__":
    unittest.main()
