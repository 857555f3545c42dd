"""A random decode over shuffled pages, and its float64 answer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .formats import decode, encode
from .hip import Array, aligned

WIDTH, LATENT = 576, 512
SM_SCALE = WIDTH**-0.5


@dataclass
class Problem:
    q_format: str
    kv_format: str
    q: Array  # [sequences × queries, heads, WIDTH] codes
    kv: Array  # [pages, 1, WIDTH] codes
    q_scale: float
    kv_scale: float
    lengths: list[int]
    kv_indptr: Array
    kv_indices: Array

    @property
    def queries(self) -> int:
        return len(self.q) // len(self.lengths)

    @property
    def kv_bytes(self) -> int:
        return sum(self.lengths) * WIDTH * self.kv.itemsize

    def answer(self, sequence: int) -> Array:
        """[queries, heads, LATENT]."""
        length = self.lengths[sequence]
        pages = self.kv_indices[self.kv_indptr[sequence] : self.kv_indptr[sequence + 1]]
        keys = decode(self.kv[pages].reshape(-1, WIDTH)[:length], self.kv_format) * self.kv_scale
        q = decode(self.q[sequence * self.queries :][: self.queries], self.q_format) * self.q_scale
        scores = SM_SCALE * q @ keys.T
        visible = np.arange(length) <= length - self.queries + np.arange(self.queries)[:, None, None]
        scores = np.where(visible, scores, -np.inf)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return np.asarray(weights / weights.sum(-1, keepdims=True) @ keys[:, :LATENT])

    def answers(self) -> Array:
        return np.concatenate([self.answer(sequence) for sequence in range(len(self.lengths))])


def make_problem(
    lengths: Sequence[int],
    q_format: str,
    kv_format: str,
    *,
    heads: int = 16,
    queries: int = 1,
    block: int = 1,
    scaled: bool = True,
) -> Problem:
    """Pages have one token, and lie together in shuffled blocks of `block`.

    Values have unit variance. A large cache is cut from one random strip at random offsets, to be quick.
    """
    random = np.random.default_rng(len(lengths) + sum(lengths))
    q_scale = 1.0 if q_format == "bf16" else 1 / 32
    kv_scale = 1.0 if kv_format == "bf16" or not scaled else 1 / 16
    block_indptr = np.cumsum([0, *(-(-length // block) for length in lengths)])
    blocks = int(block_indptr[-1]) + 3
    strip = encode(random.standard_normal(1 << 18) / kv_scale, kv_format)
    rows = np.lib.stride_tricks.sliding_window_view(strip, WIDTH)
    q = encode(random.standard_normal((len(lengths) * queries, heads, WIDTH)) / q_scale, q_format)
    # One of AITER's kernels reads a little past a row.
    kv = rows[random.integers(len(rows), size=(blocks * block + 1, 1))]
    slots = (random.permutation(blocks)[:, None] * block + np.arange(block)).ravel()
    pages = [slots[first * block :][:length] for first, length in zip(block_indptr[:-1], lengths, strict=True)]
    return Problem(
        q_format,
        kv_format,
        q=aligned(q),
        kv=aligned(kv),
        q_scale=q_scale,
        kv_scale=kv_scale,
        lengths=list(lengths),
        kv_indptr=np.cumsum([0, *lengths], dtype=np.int32),
        kv_indices=np.concatenate(pages).astype(np.int32),
    )
