"""Passes hand each other nothing but IR: a new process can take a kernel up at any boundary."""

import json
import unittest

from support import HERE, NO_PTXAS, ROLES, CompilerCase

SCHEDULE = "waves=4,per_unit=1,rows=16,tokens=32,slots=2,row_waves=1,channel_waves=2,split_softmax=1,group_products=0"


class ResumeTest(CompilerCase):
    def check(self, text, target, schedule=""):
        def binary(kernel):
            flags = ["--target", target, "--schedule", schedule, "--emit", "bundle", "-o", "-"]
            return self.tool("mla-compile", "-", *flags, stdin=kernel, env=NO_PTXAS)

        pipeline = f"--mla-pipeline=target={target}" + (f" schedule={schedule}" if schedule else "")
        resumed = text
        for each in self.passes(pipeline):
            resumed = self.tool("mla-opt", f"--pass-pipeline={each}", stdin=resumed)
        self.assertEqual(resumed.decode(), self.tool("mla-opt", pipeline, stdin=text).decode())
        self.assertTrue(binary(resumed) == binary(text), "the bundles differ")

    def decode(self, flags):
        return self.tool("mla-compile", *flags.split(), "--emit", "mlir", "-o", "-")

    def test_fp8_decode_for_gfx950(self):
        self.check(self.decode("--kv-format fp8 --page-size 64"), "gfx950", SCHEDULE)

    def test_mxfp4_decode_for_sm_90a(self):
        self.check(self.decode("--kv-format mxfp4 --page-size 1 --latent 128"), "sm_90a", SCHEDULE)

    def test_three_roles_for_sm_90a(self):
        decode = self.decode("--heads 64 --kv-format fp8 --page-size 64 --latent 256")
        self.check(decode, "sm_90a", f"{ROLES},late_commit=1")

    def test_gemm_for_gfx942(self):
        self.check((HERE / "gemm.mlir").read_bytes(), "gfx942")

    def test_a_kernel_does_not_depend_on_what_its_process_compiled_before(self):
        """LLVM's options are global, and lld resets them."""
        specs = [{"target": target, "op": "amax"} for target in ("sm_90a", "gfx942")]
        specs += [{"target": target, "latent": 64} for target in ("gfx950", "sm_90a")]

        def compiled(kind, *some):
            (self.folder / "specs").write_text("\n".join(map(json.dumps, some)))
            return self.tool("mla-compile", "--specs", "specs", "-j", "1", "--emit", kind, "-o", "-", env=NO_PTXAS)

        together = compiled("bundle", *specs)
        self.assertEqual([spec for spec in specs if compiled("object", spec) not in together], [])


if __name__ == "__main__":
    unittest.main()
