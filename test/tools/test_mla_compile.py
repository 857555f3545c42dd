"""mla-compile's lists of specs and tuning tables."""

import unittest

from tool_case import ToolCase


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

    def test_a_syntax_error_in_a_tuning_table_has_a_position(self):
        (self.folder / "table").write_text('{"format": "mlac-tuning",\n "version": 1,,\n}')
        self.assertRegex(self.tool("mla-compile --tuning table -o out", status=1), "table: .* at line 2, column 15")


if __name__ == "__main__":
    unittest.main()
