"""The counts that bound a decode's time, with the goal for each.

A 32nd of a chip with a 32nd of the batch gives each unit the work that it has on the whole chip. It runs
the schedule that the whole batch gets.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from .hip import COMPUTE_UNITS, DIVISORS
from .runs import Run, choose_schedule, divide_schedule, run_mlac

DIVISOR = 32
# Wave instructions for each further token, by cache format and precision.
INSTRUCTION_GOALS = {
    ("fp8", "accurate"): 16,
    ("fp8", "fast"): 10.8,
    ("bf16", "accurate"): 24,
    ("mxfp4", "accurate"): 24,
}
# Wave instructions a token of a whole fp8 call, by batch and length.
CALL_GOALS = {(4, 8192): 50, (64, 1024): 30}
WIDE_CASES = [("fp8_fnuz", "accurate"), ("fp8_fnuz", "fast"), ("bf16", "accurate")]
# AITER's modelled time over mlac's, as a geometric mean.
LEADERBOARD_LEAD = 1.25


@dataclass(frozen=True)
class Count:
    value: float
    goal: float
    is_floor: bool = False

    @property
    def is_met(self) -> bool:
        return self.value >= self.goal if self.is_floor else self.value <= self.goal


def run_part(
    build: Path,
    arch: str,
    shape: str,
    whole: tuple[int, int],
    divisor: int,
    kv_format: str,
    *options: str,
    schedule: str,
) -> Run:
    """Runs `shape` on a part of the chip, under the schedule of the `whole` batch and length."""
    options = "--page-size=64", *options, "--schedule"
    chosen = divide_schedule(choose_schedule(build, arch, *whole, kv_format, *options, schedule), divisor)
    return run_mlac(
        build, arch, shape, kv_format, *options, chosen, "--no-checks", units=COMPUTE_UNITS[arch] // divisor
    )


def count_calls(build: Path, schedule: str = "") -> dict[str, Count]:
    counts = {}
    for (batch, length), goal in CALL_GOALS.items():
        divisor = min(batch, DIVISOR)
        run = run_part(
            build, "gfx950", f"{batch // divisor}x{length}", (batch, length), divisor, "fp8", schedule=schedule
        )
        counts[f"instructions a token, as at {batch} × {length:,}"] = Count(
            run.report["instructions"] / run.tokens, goal
        )
    return counts


def count_wide_loads(build: Path, kv_format: str, precision: str, schedule: str = "") -> dict[str, Count]:
    """For gfx942 at 128 heads, where registers are scarcest."""
    divisor, options = DIVISORS["gfx942"][-1], ("--heads=128", f"--precision={precision}")
    run = run_part(
        build, "gfx942", f"{256 // divisor}x8192", (256, 8192), divisor, kv_format, *options, schedule=schedule
    )
    steady = run.kernel["steady_state"]
    return {
        "KiB in flight a CU, after a wait": Count(steady["bytes_in_flight_per_cu_after_wait"] / 1024, 8, is_floor=True),
        "% of waits that drain": Count(100 * steady["drains"] / steady["waits"], 5),
        "scratch bytes": Count(run.kernel["scratch_bytes"], 0),
    }


def count_goals(build: Path, kv_format: str, precision: str, schedule: str = "") -> dict[str, Count]:
    """For gfx950 at 16 heads."""

    def run(shape: str, batch: int, length: int) -> Run:
        option = f"--precision={precision}"
        return run_part(build, "gfx950", shape, (batch, length), DIVISOR, kv_format, option, schedule=schedule)

    small, short, large = run("1x8192", 32, 8192), run("8x1024", 256, 8192), run("8x8192", 256, 8192)
    ragged = run("1x4096+1x2001+2x900+3x131", 256, 1024)
    added = (large.report["instructions"] - short.report["instructions"]) / (8 * (8192 - 1024))
    steady, spread = large.kernel["steady_state"], ragged.kernel["largest_buffer_bytes_per_cu"]
    return {
        # The second is the split reduce.
        "launches": Count(large.launches, 2),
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
