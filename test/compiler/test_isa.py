"""The default kernels are not just right: they spill nothing, overlap their loads, and read the cache once."""

import json
import re
import unittest

from support import HERE, CompilerCase

KERNELS = [("gfx950", "bf16"), ("gfx950", "fp8"), ("gfx950", "mxfp4"), ("gfx942", "bf16"), ("gfx942", "fp8_fnuz")]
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
        (kernel,) = report["kernels"]
        self.assertGreater(kernel["steady_state"]["waits"], 0)
        return kernel["steady_state"]["drains"]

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

    def test_a_listing_shows_the_schedule_that_was_kept(self):
        """The cost model's first choice for this kernel spills."""
        flags = ["--target=gfx942", "--kv-format=fp8", "--heads=64", "--q-dtype=f16", "--indexing=sparse"]
        explanation = self.tool("mla-compile", *flags, "--explain", "--emit", "asm", "-o", "kernel.s").decode()
        listing = (self.folder / "kernel.s").read_text()
        listed = [
            re.search(rf"\.{field}: +(\d+)", listing)[1] for field in ("vgpr_count", "private_segment_fixed_size")
        ]
        self.assertEqual(tuple(listed), re.search(r"(\d+) vector.* (\d+) bytes spilled", explanation).groups())

    def test_default_hopper_kernels_do_not_spill(self):
        for kv_format in ("bf16", "fp8", "mxfp4"):
            flags = ["--target", "sm_90a", "--kv-format", kv_format, "--page-size", "64"]
            explanation = self.tool("mla-compile", *flags, "--explain").decode()
            registers, spilled = map(int, re.search(r"(\d+) vector.* (\d+) bytes spilled", explanation).groups())
            if registers == 0:
                self.skipTest("only ptxas can count Hopper's registers, and it is not installed")
            self.assertEqual(spilled, 0, explanation)


if __name__ == "__main__":
    unittest.main()
