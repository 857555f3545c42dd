import json
import os
import signal
import subprocess
import unittest
from pathlib import Path

from tool_case import BUILD, NO_COMPILER, ToolCase

SMALL = "mla-bench --simulate --kv-format fp8 --shape 2x200"


class MlaBench(ToolCase):
    def test_the_simulator_gives_counts_and_says_so(self):
        printed = self.tool(f"{SMALL},1x300+1x100 --json raw")
        self.assertIn("no GPU ran", printed)
        raw = self.read_json("raw")
        self.assertEqual((raw["format"], raw["version"], raw["device"]["basis"]), ("mlac-bench", 1, "counted"))
        self.assertEqual([each["shape"] for each in raw["decodes"]], ["2x200", "1x300+1x100"])
        for decode in raw["decodes"]:
            self.assertNotIn("microseconds", decode)
            self.assertTrue(0 < decode["relative_l2"] < 0.004 and decode["modelled_microseconds"] > 0)
        self.assertEqual([floor["kv_bytes"] for floor in raw["floors"]], [400 * 576])
        self.assertGreaterEqual(raw["floors"][0]["global_read_bytes"], 400 * 576)
        self.assertGreater(raw["host"]["run_microseconds"], 0)

    def test_the_results_replace_no_input_and_no_table(self):
        text = '{"format": "mlac-tuning", "version": 1, "entries": []}'
        (self.folder / "table").write_text(text)
        for words in ("--tuning table --json table", "--tune table --json ./table", "--bundle table --json table"):
            self.assertIn("is the same file as", self.tool(f"{SMALL} {words}", status=1))
        self.assertEqual((self.folder / "table").read_text(), text)

    def test_a_variant_that_fails_is_reported_and_the_rest_go_on(self):
        printed = self.tool(f"{SMALL} --no-floor --schedule nonsense=1 --schedule default --json raw", status=1)
        self.assertIn("FAILED  nonsense=1", printed)
        self.assertEqual(["error" in each for each in self.read_json("raw")["decodes"]], [True, False])

    def test_a_new_process_takes_over_after_a_launch_fails(self):
        self.tool(f"{SMALL} --no-floor --workgroups 1,2 --json raw", status=1, env={"MLAC_SIM_MAX_INSTRUCTIONS": "50"})
        decodes = self.read_json("raw")["decodes"]
        self.assertEqual([each["workgroups_override"] for each in decodes], [1, 2])
        self.assertTrue(all("hipErrorLaunchFailure" in each["error"] for each in decodes))

    def test_a_new_process_takes_over_after_one_dies(self):
        # The first job blocks on this pipe as it records its spec, so the kill lands inside that job.
        os.mkfifo(self.folder / "pipe")
        words = [BUILD / "bin/mla-bench", *SMALL.split()[1:], "--no-floor", "--workgroups", "1,2", "--json", "raw"]
        env = os.environ | {"MLAC_RECORD_SPECS": "pipe"}
        with subprocess.Popen(words, cwd=self.folder, env=env, stdout=subprocess.PIPE, text=True) as bench:
            bench.stdout.readline()
            child = int(Path(f"/proc/{bench.pid}/task/{bench.pid}/children").read_text())
            while Path(f"/proc/{child}/stat").read_text().split()[2] != "S":
                os.sched_yield()
            (self.folder / "pipe").unlink()
            os.kill(child, signal.SIGKILL)
            bench.communicate()
        first, second = self.read_json("raw")["decodes"]
        self.assertEqual((bench.returncode, first["error"]), (1, "its process died: Killed"))
        self.assertNotIn("error", second)

    def test_specs_are_recorded_for_a_gpu_that_is_elsewhere(self):
        env = {"MLAC_RECORD_SPECS": "specs", "MLAC_CUDA_LIBRARY": "libnot-cuda.so"}
        self.assertIn("Nothing was timed", self.tool("mla-bench --target sm_90a", env=env))
        specs = [json.loads(line) for line in (self.folder / "specs").read_text().splitlines()]
        decodes = [spec for spec in specs if spec["op"] == "decode"]
        self.assertEqual({spec["indexing"] for spec in decodes}, {"block_table", "sparse"})
        self.assertEqual({spec["heads"] for spec in decodes if spec["precision"] == "fast"}, {16, 64, 128})
        self.assertEqual({spec["batch_hint"] for spec in decodes}, {4, 32, 64, 256})
        self.assertEqual({spec["length_hint"] for spec in decodes}, {1024, 8192})
        self.assertTrue(any(spec["op"] == "stream" and "overlap=0" in spec["schedule"] for spec in specs))

        env |= {"MLAC_HIP_LIBRARY": "libnot-hip.so", "MLAC_SIMULATOR_LIBRARY": "/no/simulator.so"}
        self.assertIn("specs of 53 decodes", self.tool("mla-bench --target gfx942", env=env))
        self.assertIn("specs of 8 decodes", self.tool("mla-bench --target gfx942 --kv-format f16", env=env))

    def test_the_tuner_times_packed_candidates_and_the_runtime_takes_the_best(self):
        work = "mla-bench --group leaderboard --kv-format fp8 --target gfx950"
        given = "--schedule slots=2 --schedule tokens=17 --schedule waves=1,rows=64,row_waves=1,channel_waves=1"
        printed = self.tool(f"{work} --simulate --pack kernels --candidates 2 {given}")
        self.assertRegex(printed, "skipped .* tokens=17: .* power of two")
        self.assertRegex(printed, "skipped .*waves=1.* bytes spill")
        self.assertIn("3 candidates for 1 entries", printed)

        printed = self.tool(f"{work} --simulate --bundle kernels --tune table --json raw", env=NO_COMPILER)
        tried = self.read_json("raw")["decodes"]
        self.assertEqual(len({each["schedule"] for each in tried}), 3)
        self.assertRegex(printed, r"0\.00\d+  default\n.*0\.00\d+  \w+=\d+\n.*0\.00\d+  \S*slots=2")
        best = min(tried, key=lambda each: each["modelled_microseconds"])
        entry, general = self.read_json("table")["entries"]
        self.assertEqual(entry["spec"]["schedule"], best["overrides"])
        self.assertTrue(entry["basis"].startswith("modelled"))
        self.assertEqual(general["spec"]["batch_hint"], 0)
        left_out = set(best["overrides"].split(",")) - set(general["spec"]["schedule"].split(","))
        self.assertEqual({each.split("=")[0] for each in left_out}, {"merge_parts", "deal_chunk"})

        # A page list, and then a shape that is far from the tuned one.
        for shape, wanted in ("4x1000", entry), ("1x70", general):
            run = f"mla-run --simulate --random {shape} --kv-format fp8 --page-size 64 --tuning table --report report"
            self.tool(run)
            self.assertEqual(self.read_json("report")["kernel"]["spec"]["schedule"], wanted["spec"]["schedule"])

    def test_the_tuner_compiles_its_candidates_where_it_can(self):
        self.tool(f"{SMALL} --tune table --schedule slots=2 --json raw")
        default, given = self.read_json("raw")["decodes"]
        self.assertNotIn("slots=", default["overrides"].replace("_slots", ""))
        self.assertIn(",slots=2,", given["schedule"])
        self.assertEqual(len(self.read_json("table")["entries"]), 1)

    def test_bad_input_is_refused_before_anything_runs(self):
        for name in "notes", "table":
            (self.folder / name).write_text("precious")
        for words, message in [
            ("--shape 2x200,4", "the shape is '4'"),
            ("--heads 16,300", "heads is 300"),
            ("--kv-format int4", "--kv-format is 'int4'"),
            ("--group sparse --kv-format bf16", "no work in the formats"),
            ("--tune table", "table: the tuning table must be valid JSON"),
        ]:
            with self.subTest(words):
                self.assertIn(message, self.tool(f"mla-bench --simulate {words} --json notes", status=1))
                self.assertEqual((self.folder / "notes").read_text(), "precious")

    def test_help_has_examples(self):
        self.assertIn("Examples:\n  mla-bench", self.tool("mla-bench --help"))


if __name__ == "__main__":
    unittest.main()
