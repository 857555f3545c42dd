"""The arguments of one decode, and what their shapes say about it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mlac import _formats
from mlac._errors import ArgumentError, real, whole
from mlac._kernel import Kernel, Launch
from mlac._tensors import Operand, adopt, adopt_optional, split_scale

Query = Tensor | tuple[Tensor, Tensor]
Q_FORMS = ("[tokens, heads, width]", "[batch, queries, heads, width]")
OUT_FORMS = ("[tokens, heads, latent]", "[batch, queries, heads, latent]")
_PLAIN_LATENTS = (64, 128, 256, 512, 1024)


class Operands(NamedTuple):
    """The tensors of a decode. Calls list them in this order in a plain tuple, which is quicker to make."""

    q_scale: Operand
    kv_scale: Operand
    extra_kv_scale: Operand
    q: Tensor
    q_rotary: Tensor | None
    kv: Tensor
    kv_indptr: Tensor | None
    kv_indices: Tensor | None
    kv_last_page_len: Tensor | None
    block_table: Tensor | None
    kv_lens: Tensor | None
    sparse_indices: Tensor | None
    qo_indptr: Tensor | None
    sinks: Tensor | None
    extra_kv: Tensor | None
    extra_sparse_indices: Tensor | None
    extra_kv_lens: Tensor | None
    tree_mask: Tensor | None
    global_lens: Tensor | None
    out: Tensor | None
    lse: Tensor | None


class Numbers(NamedTuple):
    """The numbers that a run passes to its kernel, likewise."""

    sm_scale: float | None
    soft_cap: float
    max_queries: int | None
    window: int | None
    cp_world_size: int
    cp_rank: int
    cp_interleave: int


_SCALES = Operands._fields[:3]
_C_NAMES = {
    "kv_indices": "indices",
    "block_table": "indices",
    "sparse_indices": "indices",
    "kv_last_page_len": "last_page_len",
    "kv_lens": "lengths",
    "extra_sparse_indices": "extra_indices",
    "extra_kv_lens": "extra_lengths",
    "global_lens": "global_lengths",
}


def python_names(indexing: str) -> dict[str, str]:
    """Python's name for each field of mlac_decode_args that has another."""
    indices = {"block_table": "block_table", "sparse": "sparse_indices"}.get(indexing, "kv_indices")
    return {field: name for name, field in _C_NAMES.items()} | {"indices": indices}


def launch_of(kernel: Kernel, given: Operands, numbers: Numbers, width: int) -> Launch:
    for name in "max_queries", "cp_world_size", "cp_interleave":
        # To the C API, 0 means the default.
        if (value := getattr(numbers, name)) is not None and whole(name, value) < 1:
            raise ArgumentError(f"{name} is {value}; it must be at least 1")
    counts = {name: whole(name, value) for name, value in list(numbers._asdict().items())[2:] if value is not None}
    return Launch(
        kernel,
        {_C_NAMES.get(name, name): each for name, each in given._asdict().items() if each is not None},
        sm_scale=width**-0.5 if numbers.sm_scale is None else real("sm_scale", numbers.sm_scale),
        soft_cap=real("soft_cap", numbers.soft_cap),
        **counts,
    )


def for_operator(inputs: Sequence[Any]) -> tuple[list[Tensor | None], list[float]]:
    """The operands before the outputs, in the types that an operator takes: tensors, and scales that are numbers."""
    scales = [split_scale(name, inputs[i]) for i, name in enumerate(_SCALES)]
    return [*(tensor for tensor, _ in scales), *inputs[len(_SCALES) :]], [number for _, number in scales]


def from_operator(
    inputs: Sequence[Tensor | None], scales: Sequence[float], out: Tensor, lse: Tensor | None
) -> tuple[Operand, ...]:
    return *(number or inputs[i] for i, number in enumerate(scales)), *inputs[len(scales) :], out, lse


def split_query(q: Any) -> tuple[Tensor, Tensor | None]:
    """Q, or its latent part; and its rotary part if that is a tensor of its own."""
    if isinstance(q, (tuple, list)) and len(q) == 2:
        return adopt("q", q[0], *Q_FORMS), adopt_optional("q_rotary", q[1], *Q_FORMS)
    return adopt("q", q, *Q_FORMS), None


def indexing_of(given: Operands) -> str:
    """The indexing that these arguments mean."""
    if sum(each is not None for each in (given.kv_indptr, given.block_table, given.sparse_indices)) != 1:
        raise ArgumentError("exactly one of kv_indptr, block_table and sparse_indices must say where the tokens are")
    if given.extra_kv is None:
        for name in "extra_sparse_indices", "extra_kv_lens":
            if getattr(given, name) is not None:
                raise ArgumentError(f"{name} goes only with extra_kv")
    elif given.sparse_indices is None or given.extra_sparse_indices is None:
        raise ArgumentError("extra_kv goes only with sparse_indices and extra_sparse_indices")
    if given.kv_indptr is None:
        if given.kv_indices is not None or given.kv_last_page_len is not None:
            raise ArgumentError("kv_indices and kv_last_page_len go only with kv_indptr")
        if given.block_table is None:
            return "sparse"
        if given.kv_lens is None:
            raise ArgumentError("kv_lens is missing; block_table needs it")
        return "block_table"
    if given.kv_lens is not None:
        raise ArgumentError("kv_lens goes only with block_table or sparse_indices")
    if given.kv_indices is None and given.kv_last_page_len is not None:
        raise ArgumentError("kv_last_page_len goes only with kv_indices; without them kv_indptr counts tokens")
    return "packed" if given.kv_indices is None else "page_list"


def batch_size(given: Operands) -> int:
    """Each query token of a sparse decode is a sequence of its own."""
    if given.kv_indptr is not None:
        return given.kv_indptr.numel() - 1
    if given.block_table is not None and given.kv_lens is not None:
        return given.kv_lens.numel()
    return math.prod(given.q.shape[:-2])


def queries_per_sequence(given: Operands, max_queries: int | None) -> int:
    if given.sparse_indices is not None:
        return 1
    if max_queries is not None:
        return whole("max_queries", max_queries)
    if given.qo_indptr is not None:
        if given.tree_mask is not None and given.tree_mask.ndim > 1:
            return given.tree_mask.shape[-1]
        raise ArgumentError("max_queries is missing; with qo_indptr it must give the most tokens of q in a sequence")
    tokens, batch = math.prod(given.q.shape[:-2]), batch_size(given)
    if batch <= 0:
        return 1
    if tokens % batch:
        raise ArgumentError(f"q has {tokens} tokens; without qo_indptr they must be a multiple of the batch, {batch}")
    return max(tokens // batch, 1)


def widths_of(q: Tensor, q_rotary: Tensor | None, latent: int | None, out: Tensor | None) -> tuple[int, int]:
    """The width of V, and the further width of K."""
    width = q.shape[-1]
    if out is not None:
        if latent is not None and latent != out.shape[-1]:
            raise ArgumentError(f"out.shape[{out.ndim - 1}] is {out.shape[-1]}; it must be latent, {latent}")
        latent = out.shape[-1]
    if q_rotary is not None:
        if latent is not None and latent != width:
            raise ArgumentError(f"the first of q's two tensors has width {width}; it must be that of V, {latent}")
        return width, q_rotary.shape[-1]
    if latent is None:
        # Of a q of 512, say, some models take 448 values as V, and others all.
        if width - _formats.DEFAULT_ROTARY not in _PLAIN_LATENTS:
            raise ArgumentError(
                f"q has width {width}, which may or may not end in {_formats.DEFAULT_ROTARY} rotary values; "
                "latent must give the width of V"
            )
        latent = width - _formats.DEFAULT_ROTARY
    elif not 0 < whole("latent", latent) <= width:
        raise ArgumentError(f"latent is {latent}; it must be above 0 and at most q's width, {width}")
    return latent, width - latent


def new_out(q: Tensor, latent: int, dtype: torch.dtype, ragged: bool) -> Tensor:
    """With `qo_indptr`, a token may be in no sequence. The kernel leaves it alone, so it starts as seeing no key."""
    shape = (*q.shape[:-1], latent)
    return q.new_zeros(shape, dtype=dtype) if ragged else q.new_empty(shape, dtype=dtype)


def new_lse(q: Tensor, ragged: bool) -> Tensor:
    if ragged:
        return q.new_full(q.shape[:-1], -math.inf, dtype=torch.float32)
    return q.new_empty(q.shape[:-1], dtype=torch.float32)


def output_dtype(q_dtype: torch.dtype) -> torch.dtype:
    return torch.float16 if q_dtype == torch.float16 else torch.bfloat16
