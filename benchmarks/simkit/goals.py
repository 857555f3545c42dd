"""The counts that bound a decode's time, at 16 heads, with the goal for each.

A chip of 8 compute units with a 32nd of the batch gives each unit the work that it has on the whole chip. It runs
the schedule that the whole batch gets.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from .runs import Run, choose_schedule, divide_schedule, run_mlac

UNITS, DIVISOR = 8, 32
# Wave instructions for each further token, by cache format and precision.
INSTRUCTION_GOALS = {
    ("fp8", "accurate"): 16,
    ("fp8", "fast"): 10.8,
    ("bf16", "accurate"): 24,
    ("mxfp4", "accurate"): 24,
}


@dataclass(frozen=True)
class Count:
    value: float
    goal: float
    is_floor: bool = False

    @property
    def is_met(self) -> bool:
        return self.value >= self.goal if self.is_floor else self.value <= self.goal


def count_goals(build: Path, kv_format: str, precision: str, schedule: str = "") -> dict[str, Count]:
    def run(shape: str, whole_batch: int, length: int) -> Run:
        options = ["--page-size=64", "--precision", precision, "--schedule"]
        whole = choose_schedule(build, "gfx950", whole_batch, length, kv_format, *options, schedule)
        options += [divide_schedule(whole, DIVISOR), "--no-checks"]
        return run_mlac(build, "gfx950", shape, kv_format, *options, units=UNITS)

    small, short, large = run("1x8192", 32, 8192), run("8x1024", 256, 8192), run("8x8192", 256, 8192)
    ragged = run("1x4096+1x2001+2x900+3x131", 256, 1024)
    added = (large.report["instructions"] - short.report["instructions"]) / (8 * (8192 - 1024))
    steady, spread = large.kernel["steady_state"], ragged.kernel["largest_buffer_bytes_per_cu"]
    return {
        "launches": Count(large.launches, 1),
        "instructions for each further token": Count(added, INSTRUCTION_GOALS[kv_format, precision]),
        "bytes ÷ KV, as at 32 × 8,192": Count(small.traffic, 1.2),
        "bytes ÷ KV, as at 256 × 8,192": Count(large.traffic, 1.03),
        "% of LDS cycles in conflict": Count(100 * large.report["lds_conflict_cycles"] / large.report["lds_cycles"], 2),
        "KiB in flight a CU, after a wait": Count(
            steady["bytes_in_flight_per_cu_after_wait"] / 1024, 64, is_floor=True
        ),
        "drains": Count(steady["drains"], 0),
        "busiest CU's tokens ÷ the mean, ragged": Count(spread["max"] / spread["mean"], 1.1),
        "scratch bytes": Count(large.kernel["scratch_bytes"], 0),
    }
