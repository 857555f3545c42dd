"""Launches the assembly kernels of an AITER checkout (ROCm/aiter e4048607) in the simulator."""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from .aiter_plan import Tile, partials_by_row, plan
from .formats import decode, encode, pack_nibbles
from .hip import Array, Session, aligned
from .problem import LATENT, SM_SCALE, WIDTH, Problem

THREADS = 256
# The most workgroups that AITER's reduce gives a compute unit, and their threads.
REDUCE_WORKGROUPS, REDUCE_THREADS = 16, 128
FP4_GEMM = Path("hsa/gfx950/f4gemm/f4gemm_bf16_per1x32Fp4_BpreShuffle_32x128.co")


@dataclass(frozen=True)
class Decoder:
    """An MLA kernel. All take pages of one token."""

    arch: str
    name: str
    q_format: str
    kv_format: str
    heads: int = 16
    queries: int = 1
    # 0 for a persistent kernel, which follows a plan. Any other deals its splits this many tokens in turn.
    dealt_tokens: int = 0
    least_splits: int = 1
    # The rows of Q that a workgroup holds. More heads than that are folded into the batch.
    rows: int = 128
    # Whether it is told the heads alone, and not the heads times the queries.
    counts_heads: bool = False
    # Without a causal mask, only the last query's answer is right.
    masks: bool = True
    # If only the first rows of Q come out right here, how many.
    right_rows: int | None = None

    def path(self, checkout: Path) -> Path:
        return checkout / "hsa" / self.arch / "mla" / f"{self.name}.co"

    def symbol(self, checkout: Path) -> str:
        """A few kernels are not named after their files."""
        return str(re.findall(rb"(_ZN5aiter\w+)\.kd", self.path(checkout).read_bytes())[0].decode())


DECODERS = {
    "gfx950-fp8": Decoder("gfx950", "mla_a8w8_qh16_qseqlen1_gqaratio16_ps", "fp8", "fp8"),
    "gfx950-bf16q-fp8": Decoder("gfx950", "mla_a16w8_qh16_m16x4_n16x1_coex0_mask1_ps", "bf16", "fp8"),
    "gfx950-bf16": Decoder("gfx950", "mla_a16w16_qh16_m16x4_n16x1_coex0_mask1_ps", "bf16", "bf16"),
    "gfx950-bf16-v3": Decoder("gfx950", "mla_a16w16_qh64_qseqlen1_gqaratio64_v3_ps", "bf16", "bf16"),
    "gfx950-bf16-4q": Decoder("gfx950", "mla_a16w16_qh16_qseqlen4_gqaratio16_ps", "bf16", "bf16", queries=4),
    "gfx942-bf16": Decoder("gfx942", "mla_a16w16_qh16_m16x4_n16x1_coex0_mask1_ps", "bf16", "bf16"),
    "gfx942-fp8": Decoder("gfx942", "mla_a8w8_qh16_qseqlen1_gqaratio16_ps", "fp8_fnuz", "fp8_fnuz"),
    "gfx950-fp8-128h": Decoder("gfx950", "mla_a8w8_qh32_qseqlen4_gqaratio32_ps", "fp8", "fp8", heads=128),
    "gfx950-bf16-128h": Decoder("gfx950", "mla_a16w16_qh32_qseqlen4_gqaratio32_ps", "bf16", "bf16", heads=128),
    "gfx942-fp8-128h": Decoder("gfx942", "mla_a8w8_qh128_m32x4_n16x2_msk0_ps", "fp8_fnuz", "fp8_fnuz", heads=128),
}


def kernels_for(arch: str, kv_format: str, heads: int, queries: int = 1) -> list[Decoder]:
    """The kernels that AITER may run for a shape, with a plan or without; hsa/*/mla/mla_asm.csv lists them.

    One with more heads than the shape runs it padded, as vLLM does below 16.
    """

    def kernel(name: str, *shapes: tuple[int, int], q_format: str = kv_format, **fields: Any) -> list[Decoder]:
        return [
            Decoder(arch, name, q_format, kv_format, *shape, **fields)
            for shape in shapes
            if shape in ((heads, queries), (max(heads, 16), queries))
        ]

    to_four = (16, 1), (16, 2), (16, 4)
    widest = (128, 1), (128, 2)
    if kv_format == "bf16":
        found = kernel("mla_dec_stage1_bf16_a16w16_subQ16_mqa16", (16, 1), dealt_tokens=64)
        found += kernel("mla_a16w16_qh8_qseqlen1_gqaratio8_v3", (8, 1), dealt_tokens=64)
        found += kernel("mla_a16w16_qh16_m16x4_n16x1_coex0_mask1_ps", *to_four)
        # With one split these do not leave f32 partial results.
        unplanned: dict[str, Any] = {"dealt_tokens": 16, "least_splits": 2}
        if arch == "gfx942":
            found += kernel("mla_a16w16_qh16_m16x4_n16x1_coex0_mask1_ps", (32, 1), (64, 1), rows=16)
            found += kernel("MLA_A16W16_1TG_4W_32mx1_16nx1_Coex0_Msk1_QH16", (32, 1), **unplanned)
            found += kernel("MLA_A16W16_1TG_4W_64mx1_16nx1_Coex0_Msk1_QH16", (64, 1), **unplanned)
            return found + kernel("mla_dec_stage1_bf16_a16w16_subQ128_mqa128", *widest, **unplanned, masks=False)
        found += kernel("mla_a16w16_qh64_qseqlen1_gqaratio64_v3_ps", *to_four, (32, 1), (64, 1), counts_heads=True)
        found += kernel("MLA_A16W16_1TG_4W_16mx4_32nx1_Coex0_Msk1_QH16", (32, 1), **unplanned)
        return found + kernel("mla_a16w16_qh32_qseqlen4_gqaratio32_ps", *widest, counts_heads=True)
    found = kernel("mla_a8w8_qh16_qseqlen1_gqaratio16_ps", (16, 1))
    found += kernel("mla_a8w8_qh16_qseqlen2_gqaratio16_ps", (16, 2))
    found += kernel("mla_a16w8_qh16_m16x4_n16x1_coex0_mask1_ps", *to_four, q_format="bf16")
    found += kernel("mla_a16w8_qh16_m16x4_n16x1_coex0_mask1_ps", (32, 1), (64, 1), (128, 1), q_format="bf16", rows=16)
    if arch == "gfx942":
        found += kernel("mla_a8w8_qh8_qseqlen1_gqaratio8_v1", (8, 1), dealt_tokens=64, least_splits=2)
        found += kernel("mla_a8w8_qh16_qseqlen1_gqaratio16_ps", (32, 1), rows=16)
        found += kernel("mla_a8w8_qh64_qseqlen4_gqaratio16_ps", (16, 4))
        found += kernel("mla_a8w8_qh64_qseqlen1_gqaratio64_v3_ps", (64, 1))
        return found + kernel("mla_a8w8_qh128_m32x4_n16x2_msk0_ps", *widest)
    found += kernel("mla_a8w8_qh8_qseqlen1_gqaratio8_v3", (8, 1), dealt_tokens=64, least_splits=2)
    found += kernel("mla_a8w8_qh32_qseqlen1_gqaratio32_ps", (32, 1))
    # In its last two waves an MFMA needs a register's old value just after an LDS read into it, which here lands at once.
    found += kernel("mla_a8w8_qh16_qseqlen4_gqaratio16_v3_ps", (16, 4), (64, 1), counts_heads=True, right_rows=32)
    return found + kernel("mla_a8w8_qh32_qseqlen4_gqaratio32_ps", *widest, counts_heads=True)


def mangled(name: str) -> str:
    return f"_ZN5aiter{len(name)}{name}E"


def pack_slots(session: Session, values: list[Array | float | int]) -> bytes:
    """Each argument has 16 bytes."""

    def slot(value: Array | float) -> bytes:
        if isinstance(value, float):
            return struct.pack("<f12x", value)
        return struct.pack("<Q8x", value if isinstance(value, int) else session.share(value))

    return b"".join(map(slot, values))


def cut_into_tiles(problem: Problem, kernel: Decoder) -> list[Tile]:
    """Rows of Q are counted after any folding. Where a workgroup cannot hold all queries, each has its own tile."""
    heads, queries = problem.q.shape[1], problem.queries
    tiles = []
    for sequence, (start, end) in enumerate(pairwise(problem.kv_indptr.tolist())):
        first = sequence * queries
        if heads * queries <= kernel.rows:
            tiles.append(Tile(sequence, first, first + queries, start, end))
            continue
        folds = max(heads // kernel.rows, 1)
        for row in range(first * folds, (first + queries) * folds):
            hidden = first + queries - 1 - row // folds
            tiles.append(Tile(sequence, row, row + 1, start, end - hidden, hidden))
    return tiles


def quantize(session: Session, arch: str, problem: Problem) -> Array:
    """Makes the problem's fp8 Q again, from bf16, in a launch."""
    wide = aligned(encode(decode(problem.q, problem.q_format) * problem.q_scale, "bf16"))
    room = -(-wide.size // 1024) * 1024
    source, codes = aligned(np.resize(wide, room)), aligned(np.zeros(room, np.uint8))
    function = session.load(session.simulator.kernels / f"aiter_stand_ins.{arch}.co", "quantize")
    arguments = struct.pack("<QQf", session.share(source), session.share(codes), 1 / problem.q_scale)
    session.launch(function, (room // 1024, 1), 256, arguments)
    return codes


def reduce(session: Session, arch: str, units: int, by_row: list[list[int]], *arrays: Array) -> None:
    """`arrays` are the LSEs, the partial results and the output."""
    rows, heads, _ = arrays[-1].shape
    indptr = np.cumsum([0, *map(len, by_row)], dtype=np.int32)
    partial_rows = np.array([row for own in by_row for row in own] or [0], np.int32)
    groups = min(rows * heads, REDUCE_WORKGROUPS * units)
    pointers = map(session.share, (indptr, partial_rows, *arrays))
    function = session.load(session.simulator.kernels / f"aiter_stand_ins.{arch}.co", "reduce")
    arguments = struct.pack("<5Q3I", *pointers, heads.bit_length() - 1, rows * heads, groups)
    session.launch(function, (groups, 1), REDUCE_THREADS, arguments)


def run_decoder(
    session: Session,
    checkout: Path,
    kernel: Decoder,
    problem: Problem,
    splits: int,
    workgroups: int,
    *,
    quantizes: bool = False,
) -> Array:
    """Launches the decode and the reduce, after quantizing Q if asked. Returns float64 [tokens, heads, LATENT]."""
    batch, queries = len(problem.lengths), problem.queries
    heads = min(problem.q.shape[1], kernel.rows)
    rows = problem.q.size // (heads * WIDTH)
    if kernel.dealt_tokens:
        grid = (-(-heads * queries // kernel.rows), batch, splits)
        work: Array = np.arange(batch + 1, dtype=np.int32) * splits
        used = [min(splits, -(-length // kernel.dealt_tokens)) for length in problem.lengths]
        by_row = [[row * splits + split for split in range(used[row // queries])] for row in range(rows)]
        partial_rows = rows * splits
    else:
        items, work_indptr = plan(cut_into_tiles(problem, kernel), splits, workgroups)
        grid, work = (workgroups, 1, 1), np.array([session.share(work_indptr), session.share(items)], np.uint64)
        by_row = partials_by_row(items, rows)
        partial_rows = len(items) * queries
    partials = aligned(np.full((partial_rows, heads, LATENT), np.nan, np.float32))
    lses = np.full(partials.shape[:2], np.nan, np.float32)
    out = aligned(np.full((rows, heads, LATENT), 0xFFFF, np.uint16))
    arguments: list[Array | float | int] = [
        partials,
        lses,
        quantize(session, kernel.arch, problem) if quantizes else problem.q,
        problem.kv,
        problem.kv_indptr,
        problem.kv_indices,
        np.ones(batch, np.int32),
        SM_SCALE,
        heads if kernel.counts_heads else heads * queries,
        splits if kernel.dealt_tokens else 1,
        heads * queries * WIDTH * problem.q.itemsize,
        WIDTH * problem.kv.itemsize,
        0,
        np.arange(0, len(problem.q) + 1, queries, dtype=np.int32),
        work,
        out,
        np.array([problem.q_scale], np.float32),
        np.array([problem.kv_scale], np.float32),
        *[0] * 8,
    ]
    function = session.load(kernel.path(checkout), kernel.symbol(checkout))
    session.launch(function, grid, THREADS, pack_slots(session, arguments))
    reduce(session, kernel.arch, workgroups, by_row, lses, partials, out)
    return decode(out, "bf16").reshape(*problem.q.shape[:2], LATENT)


def run_fp4_gemm(session: Session, checkout: Path, a: Array, b: Array, a_scale: Array, b_scale: Array) -> Array:
    """A × Bᵀ, from fp4 codes [rows, k] and E8M0 scales [rows, k / 32], in tiles of 32 × 128."""
    (m, k), n = a.shape, len(b)

    def shuffled(scales: Array) -> Array:
        return np.ascontiguousarray(scales.reshape(-1, 2, 16, k // 256, 2, 4).transpose(0, 3, 5, 2, 4, 1))

    tiled_b = np.ascontiguousarray(pack_nibbles(b).reshape(n // 16, 16, -1, 16).transpose(0, 2, 1, 3))
    out = np.full((m, n), 0xFFFF, np.uint16)
    strides = [n, 1, n, 1, k, 1, k, 1]
    arguments: list[Array | float | int] = [out, 0, pack_nibbles(a), tiled_b, 1.0, 0.0, *strides, m, n, k]
    arguments += [shuffled(a_scale), shuffled(b_scale), k // 32, 1, k // 32, 1, 0]
    function = session.load(checkout / FP4_GEMM, mangled(FP4_GEMM.stem))
    session.launch(function, (n // 128, m // 32), THREADS, pack_slots(session, arguments))
    return decode(out, "bf16")
