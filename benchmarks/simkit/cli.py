"""What the simulator's benchmarks share: their arguments and their tables."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from .hip import Simulator


def make_parser(description: str | None, *, aiter: bool) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    build = os.environ.get("MLAC_BUILD_DIR", Path(__file__).resolve().parents[2] / "build")
    parser.add_argument(
        "--build", type=Path, default=build, help="the build folder (default: MLAC_BUILD_DIR, or build)"
    )
    if aiter:
        checkout = os.environ.get("MLAC_AITER_DIR")
        text = "a checkout of ROCm/aiter (default: MLAC_AITER_DIR)"
        parser.add_argument("--aiter", type=Path, default=checkout, required=not checkout, help=text)
    return parser


def open_simulator(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> Simulator:
    library = arguments.build / "lib/libmlac_sim.so"
    if not library.is_file():
        parser.error(f"there is no {library}; run ./dev build, or give --build")
    if arguments.aiter and not (arguments.aiter / "hsa/gfx950/mla").is_dir():
        parser.error(f"{arguments.aiter} is not a checkout of ROCm/aiter")
    return Simulator(library.resolve(), divided=True)


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(title: str, columns: Sequence[str]) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print("|" + "---|" * len(columns))
