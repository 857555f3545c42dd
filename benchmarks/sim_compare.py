#!/usr/bin/env python3
"""Prints mlac's counts and modelled times beside AITER's, both run in the simulator.

benchmarks/sim_compare.py --aiter ../aiter                  # the eight shapes, for fp8 on gfx950
benchmarks/sim_compare.py --aiter ../aiter --target gfx942 --kv-format bf16 --shapes 32x1024 32x8192
benchmarks/sim_compare.py --aiter ../aiter --summary        # the main counts, for both chips, 16 and 128 heads

A large shape runs on a part of the chip, with that part of the batch, unless --whole-chip is given.
"""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from statistics import geometric_mean

from simkit.aiter import Decoder
from simkit.aiter_plan import EVEN_DEAL
from simkit.cli import make_parser, open_simulator, print_header, print_row
from simkit.hip import COMPUTE_UNITS, DIVISORS
from simkit.runs import Run
from simkit.sides import Shape, Sides

Results = dict[Shape, tuple[Run, Run]]
SHAPES = [(batch, length) for batch in (4, 32, 64, 256) for length in (1024, 8192)]
FORMATS, HEADS = ("fp8", "bf16"), (16, 128)
# A 32nd of a batch of about 256 × 1,024.
RAGGED = [4096, 2001, 900, 900, 131, 131, 131]
SHORTEST_LISTED_WAIT = 0.05


def parse_shape(text: str) -> Shape:
    if not (match := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", text)):
        raise argparse.ArgumentTypeError(f"{text} is not BATCHxLENGTH")
    return int(match[1]), int(match[2])


def label(shape: Shape) -> str:
    return f"{shape[0]} × {shape[1]:,}"


def in_flight(run: Run) -> str:
    state = run.kernel.get("steady_state")
    if not state:
        return "none"
    low, high = (state[f"bytes_in_flight_per_cu_{when}_wait"] >> 10 for when in ("after", "before"))
    return f"{low}–{high}" + (f", {state['drains'] / state['waits']:.0%} drain" if state["drains"] else "")


def conflicts(run: Run) -> str:
    return f"{run.report['lds_conflict_cycles'] / max(run.report['lds_cycles'], 1):.1%}"


def further_token(short: Run, long: Run) -> str:
    return f"{(long.report['instructions'] - short.report['instructions']) / (long.tokens - short.tokens):.1f}"


def print_times(sides: Sides, shapes: list[Shape], whole_chip: bool) -> Results:
    title = f"Modelled microseconds, not measured: {sides.arch}, {sides.kv_format}, {sides.heads} heads"
    columns = ["mlac", "bound by", "AITER", "its main kernel alone", "its best choice", "AITER ÷ mlac"]
    print_header(title, ["shape", "CUs run", *columns])
    results: Results = {}
    for shape in shapes:
        batch, length = shape
        divisor = 1 if whole_chip else sides.sample([length] * batch)[1]
        ours = sides.mlac(sides.schedule(shape), [length] * (batch // divisor), divisor)
        theirs = sides.best_of_aiter(shape, divisor)
        results[shape] = ours, theirs
        print_row(
            label(shape),
            str(COMPUTE_UNITS[sides.arch] // divisor),
            f"{ours.microseconds:.1f}",
            ours.kernel["modelled"]["bound"],
            f"{theirs.microseconds:.1f}",
            f"{theirs.report['modelled_microseconds']:.1f}",
            theirs.note,
            f"{theirs.microseconds / ours.microseconds:.2f}",
        )
    our_mean, their_mean = (geometric_mean(runs[side].microseconds for runs in results.values()) for side in (0, 1))
    alone = geometric_mean(theirs.report["modelled_microseconds"] for _, theirs in results.values())
    times = f"{our_mean:.1f}", "", f"{their_mean:.1f}", f"{alone:.1f}"
    print_row("geometric mean", "", *times, "", f"{their_mean / our_mean:.2f}")
    return results


def print_counts(results: Results) -> None:
    columns: dict[str, Callable[[Run], str]] = {
        "launches": lambda run: str(run.launches),
        "instructions a token": lambda run: f"{run.report['instructions'] / run.tokens:.1f}",
        "bytes ÷ KV": lambda run: f"{run.traffic:.3f}",
        "LDS conflicts": conflicts,
        "KiB in flight a CU": in_flight,
        "relative L2": lambda run: f"{run.error:.4f}",
    }
    print_header("Counted in the simulator, as mlac / AITER", ["shape", *columns])
    for shape, runs in results.items():
        print_row(label(shape), *(" / ".join(map(cell, runs)) for cell in columns.values()))


def print_waits(name: str, run: Run) -> None:
    model = run.kernel["modelled"]
    waits, launch = model["critical_waits"], model["launch_microseconds"]
    rest = model["microseconds"] - launch - sum(wait["microseconds"] for wait in waits)
    busy = ", ".join(f"{part} {model[f'{part}_busy']:.0%}" for part in ("memory", "issue", "matrix", "lds"))
    title = f"{name}, modelled: {launch:g} µs of launch, {rest:.1f} of instructions, and these waits. Busy: {busy}"
    print_header(title, ["first at µs", "times", "µs in all", "waits for"])
    for wait in waits:
        if wait["microseconds"] >= SHORTEST_LISTED_WAIT:
            first, total = (f"{wait[key]:.2f}" for key in ("first_at_microseconds", "microseconds"))
            print_row(first, str(wait["count"]), total, wait["for"])


def summarize(sides: Sides, kernel: Decoder | None) -> list[str]:
    """One row of counts, for `kernel` or else for mlac."""
    divisor = DIVISORS[sides.arch][-1]

    def run(shape: Shape, lengths: list[int]) -> Run:
        if not kernel:
            return sides.mlac(sides.schedule(shape), lengths, divisor)
        splits = sides.splits_to_fill(kernel, shape) if kernel.dealt_tokens else EVEN_DEAL
        return sides.aiter(kernel, lengths, splits, divisor)

    def even(batch: int, length: int) -> Run:
        return run((batch, 8192), [length] * (batch // divisor))

    # Many heads are slow to simulate. Over still fewer tokens, a split more or less would show in the count.
    short, long = even(256, 1024), even(256, 8192 if sides.heads == 16 else 4096)
    cells = [str(long.launches), further_token(short, long), conflicts(long), in_flight(long)]
    cells += [str(long.kernel["scratch_bytes"]), f"{long.error:.4f}"]
    if sides.heads != 16:
        return [*cells, "", "", ""]
    lengths = RAGGED * (32 // divisor)
    spread = run((256, 1024), lengths).kernel["bytes_per_cu"]
    return [*cells, f"{even(32, 8192).traffic:.3f}", f"{long.traffic:.3f}", f"{spread['max'] / spread['mean']:.2f}"]


def print_summary(cases: Iterable[Sides]) -> None:
    columns = ["launches", "instructions for each further token", "LDS conflicts", "KiB in flight a CU"]
    columns += [
        "scratch bytes",
        "relative L2",
        "bytes ÷ KV, 32 × 8,192",
        "256 × 8,192",
        "busiest CU ÷ the mean, ragged",
    ]
    print_header("Counted in the simulator", ["work", "kernel", *columns])
    for sides in cases:
        print_row(f"{sides.arch}, {sides.kv_format}, {sides.heads} heads", "**mlac**", *summarize(sides, None))
        if sides.kv_format != "bf16" and sides.precision != "fast":
            print_row("", "**mlac**, `fast`", *summarize(replace(sides, precision="fast"), None))
        for kernel in sides.kernels:
            print_row("", f"`{kernel.name.removeprefix('mla_')}`", *summarize(sides, kernel))


def main() -> None:
    parser = make_parser(__doc__, aiter=True)
    default = "default: the first, or with --summary each"
    parser.add_argument("--target", choices=list(COMPUTE_UNITS), help=default)
    parser.add_argument("--kv-format", choices=FORMATS, help=f"fp8 is the chip's own kind; {default}")
    parser.add_argument("--heads", type=int, choices=HEADS, help=default)
    parser.add_argument("--precision", choices=["accurate", "fast"], default="accurate", help="mlac's")
    parser.add_argument("--page-size", type=int, default=64, help="mlac's; AITER's kernels take only 1")
    parser.add_argument("--schedule", default="", help="overrides for mlac, as name=value,name=value")
    parser.add_argument("--shapes", type=parse_shape, nargs="+", default=SHAPES, metavar="BATCHxLENGTH")
    parser.add_argument("--whole-chip", action="store_true", help="scale no shape down, which is far slower")
    parser.add_argument("--waits", action="store_true", help="list what each modelled time waits for")
    parser.add_argument("--summary", action="store_true", help="one row of counts for each kernel, and no times")
    arguments = parser.parse_args()
    if arguments.summary and (arguments.shapes is not SHAPES or arguments.whole_chip or arguments.waits):
        parser.error("--summary takes no --shapes, --whole-chip or --waits")
    places = open_simulator(parser, arguments), arguments.build, arguments.aiter
    ours = arguments.precision, arguments.page_size, arguments.schedule
    cases = [
        Sides(*places, arch, "fp8_fnuz" if (arch, kv_format) == ("gfx942", "fp8") else kv_format, heads, *ours)
        for heads in ([arguments.heads] if arguments.heads else HEADS)
        for arch in ([arguments.target] if arguments.target else COMPUTE_UNITS)
        for kv_format in ([arguments.kv_format] if arguments.kv_format else FORMATS)
    ]
    if arguments.summary:
        print_summary(cases)
        return
    results = print_times(cases[0], arguments.shapes, arguments.whole_chip)
    print_counts(results)
    if arguments.waits:
        for shape, runs in results.items():
            for name, run in zip(("mlac", "AITER's main kernel"), runs, strict=True):
                print_waits(f"{name} at {label(shape)}", run)


if __name__ == "__main__":
    try:
        main()
    except (RuntimeError, OSError) as error:
        sys.exit(f"sim_compare: {error}")
