"""What the tests of the compiler as a whole share. MLAC_BUILD_DIR names the build folder."""

import os
import re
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
ROLES += ",share_query=1"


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

    def passes(self, pipeline):
        """Each pass of the pipeline, as a pipeline of its own."""
        listing = self.call("mla-opt", pipeline, "--dump-pass-pipeline", stdin=b"").stderr.decode()
        anchors, passes = [], []
        for line in listing.splitlines()[1:]:
            word = line.strip().removesuffix(",")
            if word.endswith("("):
                anchors.append(word)
            elif word == ")":
                anchors.pop()
            elif word:
                # An empty option prints in a form that does not parse.
                passes.append("".join(anchors) + re.sub(r"\w+= ", "", word) + ")" * len(anchors))
        self.assertGreater(len(passes), 20)
        return passes

    def scheduled(self, target, schedule, flags):
        """A decode with that schedule, in which the cost model has no part, or a kernel of this folder."""
        if flags.endswith(".mlir"):
            kernel = (HERE / flags).read_bytes()
        else:
            kernel = self.tool("mla-compile", *flags.split(), "--emit", "mlir", "-o", "-")
            kernel = re.sub(rb"(func\.func .*)\{\n", rb"\1attributes {mla.schedule = #mla.schedule<>} {\n", kernel)
        options = f"target={target}" + (f" schedule={schedule}" if schedule else "")
        return self.tool("mla-opt", f"--mla-select-schedule={options}", stdin=kernel).decode()
