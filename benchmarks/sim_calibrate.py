#!/usr/bin/env python3
"""Holds the timing model against what others measured on AMD hardware.

benchmarks/sim_calibrate.py                        # the microbenchmarks
benchmarks/sim_calibrate.py --aiter ../aiter       # and AITER's published times
benchmarks/sim_calibrate.py --hip libamdhip64.so   # and the microbenchmarks timed on the first GPU, which must be idle

It exits with 1 if the model is more than 25% from a published microbenchmark.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path
from statistics import mean

from simkit.cli import make_parser, open_simulator, print_header, print_row
from simkit.hip import COMPUTE_UNITS, Hip, Simulator
from simkit.microbenchmarks import MICROBENCHMARKS, TOLERANCE, measure, model
from simkit.published import PUBLISHED, model_published


def print_microbenchmarks(simulator: Simulator, arch: str, gpu: Hip | None) -> bool:
    columns = ["", "published for MI355X", f"modelled for {arch}", "error"] + ["measured on this GPU"] * bool(gpu)
    print_header("Microbenchmarks", columns)
    errors = []
    for benchmark in MICROBENCHMARKS:
        modelled = model(simulator, benchmark, arch)
        errors.append(modelled / benchmark.published - 1)
        cells = [f"{benchmark.published:.2f} {benchmark.unit}", f"{modelled:.2f}"]
        cells.append(f"{errors[-1]:+.0%}" if arch == "gfx950" else "")
        if gpu:
            cells.append(f"{measure(gpu, simulator.kernels, benchmark, arch):.2f}")
        print_row(benchmark.name, *cells)
    return arch != "gfx950" or max(map(abs, errors)) <= TOLERANCE


def print_aiter(simulator: Simulator, checkout: Path) -> None:
    print_header("AITER, in microseconds", ["source", "work", "published", "modelled", "error", "fitted"])
    errors: dict[bool, list[float]] = {True: [], False: []}
    for row in PUBLISHED:
        modelled, kernel = model_published(simulator, checkout, row), row.kernel
        errors[row.fitted].append(error := modelled / row.microseconds - 1)
        work = f"{kernel.arch}, {kernel.kv_format}, {kernel.heads} heads, {row.batch} × {row.length:,}"
        times = f"{row.microseconds:.1f}", f"{modelled:.1f}"
        print_row(row.source, work, *times, f"{error:+.0%}", "yes" if row.fitted else "no")
    print()
    for fitted, own in errors.items():
        spread = f"{min(own):+.0%} to {max(own):+.0%}"
        print(
            f"{'Fitted' if fitted else 'Held out'}: {len(own)} times, {mean(map(abs, own)):.0%} off on average, {spread}"
        )


def main() -> int:
    parser = make_parser(__doc__, aiter=False)
    text = "a clone of ROCm/aiter, with its history (default: MLAC_AITER_DIR)"
    parser.add_argument("--aiter", type=Path, default=os.environ.get("MLAC_AITER_DIR"), help=text)
    parser.add_argument("--hip", metavar="LIBRARY", help="a real HIP library")
    parser.add_argument("--target", choices=list(COMPUTE_UNITS), default="gfx950", help="of the microbenchmarks")
    arguments = parser.parse_args()
    simulator = open_simulator(parser, arguments)
    holds = print_microbenchmarks(simulator, arguments.target, Hip(arguments.hip) if arguments.hip else None)
    if arguments.aiter:
        print_aiter(simulator, arguments.aiter)
    return 0 if holds else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (RuntimeError, OSError) as error:
        sys.exit(f"sim_calibrate: {error}")
