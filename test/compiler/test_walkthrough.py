"""The walkthrough's commands run, for gfx950 and for Hopper, and what its listings show is in their output."""

import os
import re
import subprocess
import unittest

from support import BUILD, SOURCE, CompilerCase

PAGE = (SOURCE / "docs/walkthrough.md").read_text()


class WalkthroughTest(CompilerCase):
    def test_commands_and_listings(self):
        script = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))
        environment = os.environ | {"PATH": f"{BUILD / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        printed = subprocess.check_output(["sh", "-ec", script], cwd=self.folder, env=environment, text=True)
        self.assertIn("within the bounds of `accurate`", printed)
        self.assertIn("wgmma.mma_async", (self.folder / "decode.ptx").read_text())

        listings = re.findall(r"-o (\w+\.mlir)\n```\n.*?```mlir\n(.*?)```", PAGE, re.DOTALL)
        self.assertEqual(len(listings), PAGE.count("```mlir"))
        for name, listing in listings:
            output = (self.folder / name).read_text()
            shown = re.findall(
                r"\b(?:mla|tile|rocdl|mfma|nvvm|wgmma)\.[\w.]+|tensor<\w+|arrivals \d+|bytes = \d+|wave_\w = \[.*?\]",
                listing,
            )
            self.assertEqual([each for each in shown if each not in output], [], f"not in {name}")


if __name__ == "__main__":
    unittest.main()
