"""What the tests of the compiler as a whole share. MLAC_BUILD_DIR names the build folder."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
SOURCE = HERE.parents[1]
BUILD = Path(os.environ.get("MLAC_BUILD_DIR", SOURCE / "build"))
# The PTX says all that the compiler decides, and ptxas would only cost time.
NO_PTXAS = {"MLAC_PTXAS": ""}
# Hopper's three roles: a producer, a warpgroup for QK and the softmax, and two for PV.
ROLES = "group_products=1,producer=1,transposed=1,score_waves=4,waves=8,rows=64,tokens=64,registers=176,depth=64"


class CompilerCase(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def call(self, name, *words, stdin=None, env=None):
        """Runs one of the build's programs in the test's folder."""
        done = subprocess.run(
            [BUILD / "bin" / name, *words],
            input=stdin,
            cwd=self.folder,
            env=os.environ | (env or {}),
            capture_output=True,
            check=False,
        )
        self.assertEqual(done.returncode, 0, f"{name} {words}\n{done.stderr.decode()}")
        return done

    def tool(self, *words, **options):
        return self.call(*words, **options).stdout
