"""The work that is timed. mla-bench's groups have the same shapes."""

import math
import random
from typing import NamedTuple

TOKEN_BYTES = {"bf16": 1152, "fp8": 576, "mxfp4": 306, "fp8_block": 656}
WINDOW = 1024
LENGTH_DEVIATION = 0.8


class Work(NamedTuple):
    group: str
    kv_format: str
    batch: int
    length: int  # The mean of a ragged batch, or the top-k of a sparse one.
    heads: int = 16
    queries: int = 1
    mask: str = ""

    @property
    def is_ragged(self) -> bool:
        return self.group in ("narrow", "wide")

    @property
    def name(self) -> str:
        shape = f"{self.batch}x{'~' if self.is_ragged else ''}{self.length}"
        return f"{self.kv_format} {shape} h{self.heads} q{self.queries} {self.mask}".strip()

    @property
    def read_bytes(self) -> int:
        """Each query token of a sparse decode has keys of its own."""
        each = WINDOW if self.mask == "window" else self.length * (self.queries if self.group == "sparse" else 1)
        return self.batch * each * TOKEN_BYTES[self.kv_format]

    def lengths(self) -> list[int]:
        if not self.is_ragged:
            return [self.length] * self.batch
        tokens = self.batch * self.length
        engine = random.Random(tokens)
        shares = [math.exp(engine.gauss(0, LENGTH_DEVIATION)) for _ in range(self.batch)]
        return [max(round(share * tokens / sum(shares)), self.queries) for share in shares]


def _group(name: str, formats: str, *shapes: tuple[int, int, int, int]) -> list[Work]:
    return [Work(name, kv_format, *shape) for kv_format in formats.split() for shape in shapes]


GROUPS = [
    *_group("leaderboard", "bf16 fp8 mxfp4", *((b, n, 16, 1) for b in (4, 32, 64, 256) for n in (1024, 8192))),
    *_group(
        "narrow",
        "bf16 fp8",
        *((1, 32768, 16, 1), (48, 6000, 8, 1), (16, 20000, 16, 2), (128, 3000, 16, 1), (96, 4000, 32, 1)),
    ),
    *_group(
        "wide",
        "bf16 fp8",
        *((48, 6000, 16, 4), (64, 4000, 64, 1), (8, 4000, 128, 1), (128, 4096, 128, 1), (64, 8192, 128, 2)),
    ),
    *_group("sparse", "fp8_block", (4, 2048, 128, 2), (64, 2048, 128, 2), (128, 2048, 64, 1), (64, 2048, 16, 1)),
]
# Each masked decode, and the plain one that reads the same tokens.
MASKED = {
    Work("masks", kv_format, batch, length, 16, queries, mask): Work("masks", kv_format, batch, seen, 16, queries)
    for kv_format in ("bf16", "fp8")
    for mask, batch, length, seen, queries in (
        ("window", 32, 65536, WINDOW, 1),
        ("tree", 64, 8192, 8192, 4),
        ("context-parallel", 64, 8192, 8192, 4),
    )
}
ALL = GROUPS + list(dict.fromkeys(work for pair in MASKED.items() for work in pair))
