"""./dev hardware-check where there is no GPU, and the part of its report that only a GPU fills."""

import json
import re
import unittest

from hardware_report import Check, Step, render
from tool_case import BUILD, NO_COMPILER, SOURCE, ToolCase

TUNED = ("--filter", "Features.Bf16Cache", "--group", "leaderboard", "--kv-format", "bf16")
FEW = (*TUNED, "--no-tuning")
NO_GPU = {"MLAC_HIP_LIBRARY": "/no/hip.so", "MLAC_CUDA_LIBRARY": "/no/cuda.so", "MLAC_SIM_DEVICES": "gfx950:11"}
SIMULATOR = {"MLAC_SIMULATOR_LIBRARY": str(BUILD / "lib/libmlac_sim.so")}


class HardwareCheck(ToolCase):
    def check(self, prefix, *words, env=None, status=0):
        words = "hardware-check", "--prebuilt", prefix, "-o", "report.md", *words
        printed = self.call(SOURCE / "dev", *words, env=NO_GPU | (env or {}), status=status)
        return printed, (self.folder / "report.md").read_text()

    def pack(self, target):
        # The script itself, since ./dev would start a build under the other tests.
        self.call("python3", SOURCE / "scripts/hardware_check.py", "--pack", "kit", "--target", target, *FEW)

    def test_with_no_gpu_it_runs_the_simulator_and_says_so(self):
        printed, report = self.check(BUILD, *TUNED, "--candidates", "1")
        for text in printed, report:
            self.assertIn("No GPU ran: this is the simulator (gfx950)", text)
            self.assertIn("Correctness: passed; of its tests 1 passed, 0 failed", text)
            self.assertIn("AITER: not run", text)
            self.assertNotIn("Measured on", text)
        (decode,) = json.loads(re.search(r"```json\n(.*)", report)[1])["bench"]["decodes"]
        self.assertGreater(decode["instructions"], 0)
        self.assertLess(decode["relative_l2"], 0.004)
        for name in "second_launch", "die_merge", "narrow_parts", "nontemporal":
            self.assertRegex(report, rf"\| `{name}=\d` \| leaderboard \| 1 \| \d")

        self.tool("mla-run --simulate --random 3x70 --page-size 16 --tuning report-tuning.json --report run")
        schedules = [entry["spec"]["schedule"] for entry in self.read_json("report-tuning.json")["entries"]]
        self.assertIn(self.read_json("run")["kernel"]["spec"]["schedule"], schedules)

    def test_a_packed_folder_needs_no_compiler_and_failures_are_reported(self):
        self.pack("gfx950")
        self.assertNotRegex(self.call("ldd", *self.folder.glob("kit/bin/*")), "LLVM|MLIR|libmlac")
        alone = NO_COMPILER | SIMULATOR
        self.assertIn("Benchmark: passed", self.check("kit", *FEW, env=alone)[1])

        _, report = self.check("kit", "--filter", "Features.F16Cache", "--kv-format", "mxfp4", env=alone, status=1)
        self.assertIn("Correctness: FAILED (exit status 1); of its tests 0 passed, 1 failed", report)
        self.assertIn("Benchmark: FAILED", report)
        self.assertIn("no bundle has this kernel", report)
        self.assertIn("Tuning: not run: there is no compiler", report)

        _, report = self.check("kit", *FEW, "--filter", "Nothing", env=alone, status=1)
        self.assertIn("Correctness: FAILED (no test ran)", report)

    def test_no_device_and_a_timeout_still_give_a_report(self):
        self.assertIn("No device could be opened", self.check(BUILD, "--target", "sm_90a", status=1)[1])
        self.assertIn("Benchmark: FAILED (stopped after 0 s)", self.check(BUILD, "--timeout", "0", status=1)[1])

    def test_a_folder_without_the_programs_is_named(self):
        printed = self.call(SOURCE / "dev", "hardware-check", "--prebuilt", "nowhere", status=1)
        self.assertIn("there is no program nowhere/bin/mla-bench", printed)

    def test_aiter_is_compared_at_its_fastest_right_result(self):
        def ours(shape, page_size, time):
            return {"spec": {"kv_format": "fp8", "page_size": page_size}, "shape": shape, "microseconds": time}

        def theirs(shape, time, **more):
            return {"kv_format": "fp8", "shape": shape, "microseconds": time} | more

        bench = Step("Benchmark", data={"decodes": [ours("a", 1, 2), ours("a", 64, 1), ours("b", 1, 8)]})
        records = [theirs("a", 4), theirs("a", 6), theirs("b", 1, error="wrong result"), theirs("b", 64)]
        report = render(Check(like_aiter=bench, aiter=Step("AITER", data={"decodes": records})))
        self.assertIn("| fp8 | a | 2.00 | 4.00 | 2.00 |", report)
        self.assertIn("| fp8 | geometric mean of 2 | 4.00 | 16.00 | 4.00 |", report)


if __name__ == "__main__":
    unittest.main()
