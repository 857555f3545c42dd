#!/usr/bin/env python3
"""Prints the AMD decodes' counts and modelled times beside their goals, and fails if one is missed.

benchmarks/sim_goals.py                     # the counts alone
benchmarks/sim_goals.py --aiter ../aiter    # also the times beside AITER's: all of docs/performance-amd.md
"""

from __future__ import annotations

import os
import sys
from pathlib import Path
from statistics import geometric_mean

from simkit.cli import make_parser, open_simulator, print_header, print_row
from simkit.goals import (
    INSTRUCTION_GOALS,
    LEADERBOARD_LEAD,
    WIDE_CASES,
    Count,
    count_calls,
    count_goals,
    count_wide_loads,
)
from simkit.hip import COMPUTE_UNITS
from simkit.sides import Sides
from simkit.work import GROUPS, compare


def cell(count: Count) -> str:
    return f"{count.value:.4g} ({'≥' if count.is_floor else '≤'} {count.goal:g}{'' if count.is_met else ', missed'})"


def print_counts(title: str, columns: dict[str, dict[str, Count]]) -> list[Count]:
    print_header(f"Counted in the simulator, with the goal in brackets: {title}", ["", *columns])
    for name in next(iter(columns.values())):
        print_row(name, *(cell(column[name]) for column in columns.values()))
    return [count for column in columns.values() for count in column.values()]


def print_times(sides: Sides, group: str) -> list[Count]:
    """On the leaderboard's shapes `accurate` must lead even a kernel that rounds Q and P."""
    is_leaderboard = group == "leaderboard"
    columns = ["work", "mlac", "mlac, `fast`", "AITER", "its best choice", "AITER ÷ mlac"]
    print_header(f"Modelled microseconds, not measured: {sides.arch}, {group}", columns)
    leads = []
    for work in GROUPS[group]:
        result = compare(sides, work, matches_rounding=not is_leaderboard)
        leads.append(Count(round(result.lead, 3), 1, is_floor=True))
        times = (f"{run.microseconds:.1f}" if run else "" for run in (result.accurate, result.fast, result.aiter))
        print_row(str(work), *times, result.aiter.note, cell(leads[-1]))
    mean = round(geometric_mean(lead.value for lead in leads), 3)
    leads.append(Count(mean, LEADERBOARD_LEAD if is_leaderboard else 1, is_floor=True))
    print_row("geometric mean", "", "", "", "", cell(leads[-1]))
    return leads


def main() -> int:
    parser = make_parser(__doc__, aiter=False)
    checkout = os.environ.get("MLAC_AITER_DIR")
    parser.add_argument(
        "--aiter", type=Path, default=checkout, help="a checkout of ROCm/aiter (default: MLAC_AITER_DIR)"
    )
    parser.add_argument("--target", choices=list(COMPUTE_UNITS), help="default: both")
    parser.add_argument("--only", choices=["counts", *GROUPS], nargs="+", help="default: all that can be run")
    parser.add_argument("--schedule", default="", help="overrides, as name=value,name=value")
    arguments = parser.parse_args()
    build, schedule = arguments.build, arguments.schedule
    parts = arguments.only or ["counts", *(GROUPS if arguments.aiter else [])]
    if parts != ["counts"] and not arguments.aiter:
        parser.error("the times need --aiter")
    simulator = open_simulator(parser, arguments)
    counts = []
    for arch in [arguments.target] if arguments.target else COMPUTE_UNITS:
        if "counts" in parts and arch == "gfx950":
            columns = {", ".join(case): count_goals(build, *case, schedule) for case in INSTRUCTION_GOALS}
            counts += print_counts("gfx950, 16 heads", columns)
            counts += print_counts("gfx950, whole calls", {"fp8, accurate": count_calls(build, schedule)})
        elif "counts" in parts:
            columns = {", ".join(case): count_wide_loads(build, *case, schedule) for case in WIDE_CASES}
            counts += print_counts("gfx942, 128 heads", columns)
        sides = Sides(simulator, build, arguments.aiter, arch, "bf16", 16, "accurate", 64, schedule)
        for group in GROUPS:
            if group in parts and (group != "leaderboard" or arch == "gfx950"):
                counts += print_times(sides, group)
    return 0 if all(count.is_met for count in counts) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (RuntimeError, OSError) as error:
        sys.exit(f"sim_goals: {error}")
