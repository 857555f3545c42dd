"""The default kernels are not just right: they spill nothing, overlap their loads, and read the cache once."""

import json
import os
import re
import subprocess
import unittest

from support import BUILD, HERE, NO_PTXAS, ROLES, CompilerCase

KERNELS = [("gfx950", "bf16"), ("gfx950", "fp8"), ("gfx950", "mxfp4"), ("gfx942", "bf16"), ("gfx942", "fp8_fnuz")]
HOPPER_KERNELS = [
    "--kv-format=bf16",
    "--kv-format=fp8",
    "--kv-format=mxfp4",
    "--kv-format=fp8_block --heads=128 --indexing=sparse",
    "--kv-format=bf16 --heads=64",
    "--kv-format=mxfp4 --heads=128",
]
HOPPER_KERNELS += ["--kv-format=fp8 --heads=128", f"--kv-format=fp8 --heads=128 --schedule={ROLES},late_commit=1"]
Q_BYTES = 16 * 576 * 2

# What the longest MFMA of ours, with eight passes, needs before another kind takes its sum.
WAIT_STATES = 10


def registers(operand):
    found = re.match(r"([av])\[?(\d+)(?::(\d+))?", operand)
    return {(found[1], n) for n in range(int(found[2]), int(found[3] or found[2]) + 1)} if found else set()


def hasty_sums(listing):
    """The MFMAs that take a sum from another kind of MFMA too soon, on any path."""
    code, labels = [], {}
    for line in listing.splitlines():
        if label := re.match(r"(\S+):", line):
            labels[label[1]] = len(code)
        elif instruction := re.match(r"\t([a-z]\w+) *([^;]*)", line):
            code.append((instruction[1], instruction[2].strip().split(", ")))

    def takers(at, maker, sums, waited):
        if waited >= WAIT_STATES or not sums or code[at][0] == "s_endpgm":
            return
        opcode, operands = code[at]
        if opcode.startswith("v_mfma"):
            if opcode != maker and sums & registers(operands[3]):
                yield f"{maker} -> {opcode} {', '.join(operands)}"
            sums = sums - registers(operands[0])
        waited += 1 + (int(operands[0]) if opcode == "s_nop" else 0)
        if "branch" in opcode:
            yield from takers(labels[operands[0]], maker, sums, waited)
        if opcode != "s_branch":
            yield from takers(at + 1, maker, sums, waited)

    makers = [(at, opcode, operands) for at, (opcode, operands) in enumerate(code) if opcode.startswith("v_mfma")]
    assert makers, "the listing has no MFMA"
    return [each for at, opcode, operands in makers for each in takers(at + 1, opcode, registers(operands[0]), 0)]


class IsaTest(CompilerCase):
    def simulate(self, target, kv_format, *more):
        """One workgroup walks a sequence that is long enough for the ring to reach its steady state."""
        problem = ["--random", "1x2048", "--page-size", "64", "--kv-format", kv_format, "--workgroups", "1"]
        self.tool("mla-run", "--simulate", "--target", target, *problem, "--report", "report.json", *more)
        return json.loads((self.folder / "report.json").read_text())

    def drains(self, report):
        """The waits in the middle of the walk that leave next to nothing in flight, as vmcnt(0) does."""
        walk = report["kernels"][0]["steady_state"]  # A second launch only merges.
        self.assertGreater(walk["waits"], 0)
        return walk["drains"]

    def test_default_amd_kernels(self):
        for case in KERNELS:
            with self.subTest(case):
                report = self.simulate(*case)
                self.assertEqual(report["kernel"]["resources"]["spilled_bytes"], 0)
                self.assertEqual([name for name in report["opcodes"] if name.startswith("scratch_")], [])
                self.assertGreaterEqual(report["global_read_bytes"], report["kv_bytes"])
                # Each wave may read Q, and the indices are less than that once more.
                others = (report["kernels"][0]["waves_per_workgroup"] + 1) * Q_BYTES
                self.assertLess(report["global_read_bytes"], report["kv_bytes"] + others)
                self.assertEqual(self.drains(report), 0)

    def listing(self, *words):
        return self.tool("mla-compile", *words, "--target=gfx950", "--emit", "asm", "-o", "-").decode()

    def test_default_gfx950_kernels_avoid_what_the_chip_gets_wrong(self):
        """It forwards a sum only between MFMAs of one kind."""
        for kv_format in ("bf16", "fp8", "mxfp4", "fp8_block"):
            with self.subTest(kv_format):
                listing = self.listing("--kv-format", kv_format, "--page-size", "64")
                self.assertEqual(hasty_sums(listing), [])

    def test_a_sum_waits_between_two_kinds_of_mfma(self):
        listing = self.listing(HERE / "two_products.mlir")
        self.assertRegex(listing, r"(?s)v_mfma\w+16x16x32.*s_nop 9.*v_mfma\w+16x16x128")
        self.assertEqual(hasty_sums(listing), [])
        self.assertNotEqual(hasty_sums(re.sub(r"s_nop \d+", "s_nop 0", listing)), [])

    def test_a_schedule_in_the_file_is_kept_although_it_spills(self):
        """Q and the sums alone take 272 registers of 256."""
        schedule = "waves=4,per_unit=2,rows=64,tokens=32,slots=2,row_waves=1,channel_waves=2,split_softmax=1"
        kernel = self.tool("mla-compile", "--heads=64", "--kv-format=fp8", "--emit", "mlir", "-o", "-")
        fields = f"{schedule},share_query=0,fp8_scores=0"
        kernel = self.tool("mla-opt", f"--mla-select-schedule=target=gfx950 schedule={fields}", stdin=kernel)
        explanation = self.tool("mla-compile", "-", "--explain", stdin=kernel).decode()
        self.assertRegex(explanation, r" [1-9]\d* bytes spilled")
        self.assertLessEqual(set(schedule.split(",")), set(re.findall(r"\w+=\d+", explanation)))

    def test_a_ring_of_two_slots_drains(self):
        """It has to wait for its only group of copies, which shows that the count can see a drain."""
        self.assertGreater(self.drains(self.simulate("gfx950", "bf16", "--schedule", "slots=2,tokens=32")), 0)

    def ptxas(self, script):
        """The environment for a stand-in, which prints what the script does and makes no code."""
        path = self.folder / "ptxas"
        path.write_text(f'#!/bin/sh\n: > "$6"\n{script}\n')
        path.chmod(0o755)
        return {"MLAC_PTXAS": str(path)}

    def test_a_choice_that_spills_gives_way_to_another_which_the_listing_shows(self):
        def compiled(env, *more):
            flags = ["--target=sm_90a", "--heads=64", "--page-size=64", "--explain", "--emit=asm", "-o", "kernel.s"]
            explanation = self.tool("mla-compile", *flags, *more, env=env).decode()
            return re.search(r"schedule +(\S+)", explanation)[1], (self.folder / "kernel.s").read_text()

        first, _ = compiled(NO_PTXAS)
        kept, listing = compiled(self.ptxas("if mkdir asked; then echo 64 bytes spill stores; fi"))
        self.assertNotEqual(kept, first)
        serializing = self.ptxas("if mkdir serialized; then echo Potential Performance Loss: serialized; fi")
        self.assertEqual(compiled(serializing)[0], kept)
        self.assertTrue(compiled(NO_PTXAS, "--schedule", kept) == (kept, listing), "the listing is of another schedule")
        self.assertEqual(compiled(self.ptxas("true"))[0], first)

    def test_serialized_products_are_a_failure(self):
        note = "(C7510) Potential Performance Loss: wgmma.mma_async instructions are serialized"
        command = [BUILD / "bin/mla-compile", HERE / "gemm.mlir", "--target=sm_90a", "--explain"]
        environment = os.environ | self.ptxas(f"echo '{note}'")
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 1)
        self.assertIn("are serialized", done.stderr)

    def check_hopper(self, *words):
        """The test above shows that a kernel whose products ptxas serializes would not compile."""
        explanation = self.tool("mla-compile", "--target=sm_90a", *words, "--explain", "--no-fallback").decode()
        registers, spilled = map(int, re.search(r"(\d+) vector.* (\d+) bytes spilled", explanation).groups())
        if registers == 0:
            self.skipTest("only ptxas can count Hopper's registers, and it is not installed")
        self.assertEqual(spilled, 0, explanation)

    def test_hopper_kernels_neither_spill_nor_serialize(self):
        for flags in HOPPER_KERNELS:
            with self.subTest(flags):
                self.check_hopper("--page-size=64", *flags.split())

    def test_the_handwritten_decode_neither_spills_nor_serializes(self):
        self.check_hopper(HERE / "wide_decode.mlir")


if __name__ == "__main__":
    unittest.main()
