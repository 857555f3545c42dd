"""The arguments of one decode, and what their shapes say about the kernel that it needs."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from mlac import _formats
from mlac._errors import ArgumentError, whole
from mlac._tensors import adopt, adopt_optional

INDEX_NAMES = {
    "packed": "kv_indices",
    "page_list": "kv_indices",
    "block_table": "block_table",
    "sparse": "sparse_indices",
}
_PLAIN_LATENTS = (64, 128, 256, 512, 1024)


class Inputs(NamedTuple):
    """The tensors that a decode reads, in the order of mlac_decode_args."""

    q: Tensor
    q_scale: Tensor | None
    kv: Tensor
    kv_scale: Tensor | None
    qo_indptr: Tensor | None
    kv_indptr: Tensor | None
    indices: Tensor | None
    last_page_len: Tensor | None
    lengths: Tensor | None
    sinks: Tensor | None


def operand_names(indexing: str) -> dict[str, str]:
    """Python's name for each tensor of mlac_decode_args."""
    renamed = {"indices": INDEX_NAMES[indexing], "last_page_len": "kv_last_page_len", "lengths": "kv_lens"}
    return {name: renamed.get(name, name) for name in (*Inputs._fields, "out", "lse")}


def locate(
    kv_indptr: Tensor | None,
    kv_indices: Tensor | None,
    kv_last_page_len: Tensor | None,
    block_table: Tensor | None,
    kv_lens: Tensor | None,
    sparse_indices: Tensor | None,
) -> tuple[str, Tensor | None]:
    """The indexing that these arguments mean, and its tensor of indices."""
    if (kv_indptr is not None) + (block_table is not None) + (sparse_indices is not None) != 1:
        raise ArgumentError("exactly one of kv_indptr, block_table and sparse_indices must say where the tokens are")
    if kv_indptr is None:
        if kv_indices is not None or kv_last_page_len is not None:
            raise ArgumentError("kv_indices and kv_last_page_len go only with kv_indptr")
        if block_table is None:
            return "sparse", sparse_indices
        if kv_lens is None:
            raise ArgumentError("kv_lens is missing; block_table needs it")
        return "block_table", block_table
    if kv_lens is not None:
        raise ArgumentError("kv_lens goes only with block_table or sparse_indices")
    if kv_indices is None and kv_last_page_len is not None:
        raise ArgumentError("kv_last_page_len goes only with kv_indices; without them kv_indptr counts tokens")
    return ("packed" if kv_indices is None else "page_list"), kv_indices


def gather(
    q: Tensor,
    kv: Tensor,
    kv_indptr: Tensor | None = None,
    kv_indices: Tensor | None = None,
    kv_last_page_len: Tensor | None = None,
    block_table: Tensor | None = None,
    kv_lens: Tensor | None = None,
    sparse_indices: Tensor | None = None,
    qo_indptr: Tensor | None = None,
    kv_scale: Tensor | None = None,
    q_scale: Tensor | None = None,
    sinks: Tensor | None = None,
) -> tuple[str, Inputs]:
    """The indexing and the inputs, as tensors of the right ranks."""
    indexing, indices = locate(kv_indptr, kv_indices, kv_last_page_len, block_table, kv_lens, sparse_indices)
    form = {"block_table": "[batch, pages]", "sparse": "[tokens, k]"}.get(indexing, "[pages]")
    return indexing, Inputs(
        adopt("q", q, "[tokens, heads, width]"),
        adopt_optional("q_scale", q_scale),
        adopt("kv", kv, *_formats.CACHE_FORMS),
        adopt_optional("kv_scale", kv_scale),
        adopt_optional("qo_indptr", qo_indptr),
        adopt_optional("kv_indptr", kv_indptr, "[batch + 1]"),
        adopt_optional(INDEX_NAMES[indexing], indices, form),
        adopt_optional("kv_last_page_len", kv_last_page_len),
        adopt_optional("kv_lens", kv_lens, "[batch]"),
        adopt_optional("sinks", sinks),
    )


def batch_size(indexing: str, inputs: Inputs) -> int:
    if inputs.kv_indptr is not None:
        return inputs.kv_indptr.shape[0] - 1
    return inputs.q.shape[0] if indexing == "sparse" or inputs.lengths is None else inputs.lengths.shape[0]


def queries_per_sequence(indexing: str, inputs: Inputs, max_queries: int | None) -> int:
    if indexing == "sparse":
        return 1
    if max_queries is not None:
        return max_queries
    if inputs.qo_indptr is not None:
        raise ArgumentError("max_queries is missing; with qo_indptr it must give the most tokens of q in a sequence")
    tokens, batch = inputs.q.shape[0], batch_size(indexing, inputs)
    if batch <= 0:
        return 1
    if tokens % batch:
        raise ArgumentError(f"q has {tokens} tokens; without qo_indptr they must be a multiple of the batch, {batch}")
    return max(tokens // batch, 1)


def latent_of(width: int, latent: int | None, out: Tensor | None) -> int:
    """The width of V, for a q of `width`."""
    if out is not None:
        if latent is not None and latent != out.shape[2]:
            raise ArgumentError(f"out.shape[2] is {out.shape[2]}; it must be latent, {latent}")
        return out.shape[2]
    if latent is None:
        # Of a q of 512, say, some models take 448 values as V, and others all.
        if width - _formats.DEFAULT_ROTARY not in _PLAIN_LATENTS:
            raise ArgumentError(
                f"q has width {width}, which may or may not end in {_formats.DEFAULT_ROTARY} rotary values; "
                "latent must give the width of V"
            )
        return width - _formats.DEFAULT_ROTARY
    if not 0 < whole("latent", latent) <= width:
        raise ArgumentError(f"latent is {latent}; it must be above 0 and at most q's width, {width}")
    return latent


def new_out(q: Tensor, shape: tuple[int, ...], dtype: torch.dtype, ragged: bool) -> Tensor:
    """With `qo_indptr`, a token may be in no sequence. The kernel leaves it alone, so it starts as seeing no key."""
    return q.new_zeros(shape, dtype=dtype) if ragged else q.new_empty(shape, dtype=dtype)


def new_lse(q: Tensor, ragged: bool) -> Tensor:
    if ragged:
        return q.new_full(q.shape[:2], -math.inf, dtype=torch.float32)
    return q.new_empty(q.shape[:2], dtype=torch.float32)


def output_dtype(q_dtype: torch.dtype) -> torch.dtype:
    return torch.float16 if q_dtype == torch.float16 else torch.bfloat16
