"""The work on which mlac and AITER are compared, and one comparison."""

from __future__ import annotations

import random
from dataclasses import dataclass, replace

import numpy as np

from .runs import Run
from .sides import Sides

# The standard deviation of the logarithm of a ragged batch's lengths.
RAGGEDNESS = 0.8


@dataclass(frozen=True)
class Work:
    # fp8 and fp8_block stand for the chip's own kind.
    kv_format: str
    batch: int
    length: int
    heads: int = 16
    queries: int = 1
    is_ragged: bool = False
    is_sparse: bool = False

    def __str__(self) -> str:
        shape = f"{self.batch} × {'~' * self.is_ragged}{self.length:,}"
        return f"{self.kv_format}, {shape}, {self.heads} heads" + f", {self.queries} queries" * (self.queries > 1)

    def format_on(self, arch: str) -> str:
        return self.kv_format + "_fnuz" * (arch == "gfx942" and self.kv_format != "bf16")

    def lengths(self) -> list[int]:
        """Their mean is `length`. Each query of a sparse decode has tokens of its own."""
        if not self.is_ragged:
            return [self.length] * self.batch * (self.queries if self.is_sparse else 1)
        tokens = self.batch * self.length
        source = random.Random(tokens)
        shares = np.exp([source.gauss(0, RAGGEDNESS) for _ in range(self.batch)])
        return [max(round(share), self.queries) for share in shares * tokens / shares.sum()]


def ragged(*shapes: tuple[int, int, int, int]) -> list[Work]:
    return [Work(kv_format, *shape, is_ragged=True) for kv_format in ("bf16", "fp8") for shape in shapes]


def sparse(kv_format: str) -> list[Work]:
    shapes = (4, 128, 2), (64, 128, 2), (128, 64, 1), (64, 16, 1)
    return [Work(kv_format, batch, 2048, heads, queries, is_sparse=True) for batch, heads, queries in shapes]


GROUPS = {
    "leaderboard": [Work("fp8", batch, length) for batch in (4, 32, 64, 256) for length in (1024, 8192)],
    "narrow": ragged((1, 32768, 16, 1), (48, 6000, 8, 1), (16, 20000, 16, 2), (128, 3000, 16, 1), (96, 4000, 32, 1)),
    "wide": ragged((48, 6000, 16, 4), (64, 4000, 64, 1), (8, 4000, 128, 1), (128, 4096, 128, 1), (64, 8192, 128, 2)),
    "sparse": sparse("fp8_block"),
    "sparse_fp8": sparse("fp8"),
}


@dataclass(frozen=True)
class Comparison:
    accurate: Run
    # Only where AITER's best kernel rounds Q and P to fp8, and if it was asked for.
    fast: Run | None
    aiter: Run

    @property
    def lead(self) -> float:
        """AITER's time over mlac's, at `fast` if that was run."""
        return self.aiter.microseconds / (self.fast or self.accurate).microseconds


def compare(sides: Sides, work: Work, *, matches_rounding: bool) -> Comparison:
    """`sides` gives the places and the chip."""
    queries = 1 if work.is_sparse else work.queries
    sides = replace(
        sides, kv_format=work.format_on(sides.arch), heads=work.heads, queries=queries, is_sparse=work.is_sparse
    )
    lengths, divisor = sides.sample(work.lengths())
    theirs = (sides.for_sparse_aiter() if work.is_sparse else sides).best_of_aiter_on(lengths, divisor)
    if not theirs:
        raise RuntimeError(f"AITER has no kernel for {work}")

    def ours(precision: str) -> Run:
        side = replace(sides, precision=precision)
        return side.mlac(side.schedule((len(lengths) * divisor, work.length)), lengths, divisor)

    rounds = theirs.note.startswith("fp8")
    return Comparison(ours("accurate"), ours("fast") if rounds and matches_rounding else None, theirs)
