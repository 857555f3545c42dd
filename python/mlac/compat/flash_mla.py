"""FlashMLA's decode interface, dense and sparse."""

import math
from typing import Any

import torch
from torch import Tensor

import mlac
from mlac._errors import ArgumentError, renaming, whole
from mlac._problem import output_dtype
from mlac._tensors import adopt

__all__ = ["flash_mla_with_kvcache", "get_mla_metadata"]

_NAMES = {
    "kv": "k_cache",
    "latent": "head_dim_v",
    "sm_scale": "softmax_scale",
    "sinks": "attn_sink",
    "q_scale": "descale_q",
    "kv_scale": "descale_k",
}
_OCP_TYPES = (torch.float8_e4m3fn, torch.uint8, torch.int8)
_decode_dense = renaming(**_NAMES, kv_lens="cache_seqlens")(mlac.decode)
_decode_sparse = renaming(**_NAMES, kv_lens="topk_length", sparse_indices="indices")(mlac.decode)


def get_mla_metadata(cache_seqlens: Tensor | None = None, *arguments: Any, **options: Any) -> tuple[Tensor, Tensor]:
    """Two tensors that callers may copy and pass on. Nothing reads them: the decode reads the lengths itself."""
    lengths = torch.empty(0, device="cpu") if cache_seqlens is None else adopt("cache_seqlens", cache_seqlens)
    return lengths.new_zeros((1, 8), dtype=torch.int32), lengths.new_zeros(len(lengths) + 1, dtype=torch.int32)


def flash_mla_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    block_table: Tensor | None,
    cache_seqlens: Tensor | None,
    head_dim_v: int,
    tile_scheduler_metadata: object = None,
    num_splits: object = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    is_fp8_kvcache: bool = False,
    indices: Tensor | None = None,
    attn_sink: Tensor | None = None,
    extra_k_cache: Tensor | None = None,
    extra_indices_in_kvcache: Tensor | None = None,
    topk_length: Tensor | None = None,
    extra_topk_length: Tensor | None = None,
    *,
    descale_q: Tensor | None = None,
    descale_k: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns the output, [batch, queries, heads, head_dim_v], and the LSE, [batch, heads, queries].

    The LSE of a row that sees no key is +inf. Each KV head is one launch.
    """
    q = adopt("q", q, "[batch, queries, heads, width]")
    k_cache = adopt("k_cache", k_cache, "[pages, page_size, kv_heads, width]")
    batch, queries, heads, width = q.shape
    if not 0 < whole("head_dim_v", head_dim_v) <= width:
        raise ArgumentError(f"head_dim_v is {head_dim_v}; it must be above 0 and at most q's width, {width}")
    kv_heads = k_cache.shape[2]
    if kv_heads == 0 or heads % kv_heads:
        raise ArgumentError(f"q has {heads} heads; they must be a multiple of k_cache's {kv_heads}")
    if extra_k_cache is not None or extra_indices_in_kvcache is not None or extra_topk_length is not None:
        raise ArgumentError("extra_k_cache is not provided, nor are extra_indices_in_kvcache and extra_topk_length")
    kv_format = _format_of(k_cache, width, head_dim_v, is_fp8_kvcache, descale_k)
    if k_cache.dtype == torch.int8:
        k_cache = k_cache.view(torch.uint8)
    if attn_sink is not None and adopt("attn_sink", attn_sink).shape != (heads,):
        raise ArgumentError(f"attn_sink has shape {list(attn_sink.shape)}; it must be [{heads}]")

    where: dict[str, Any]
    if indices is None:
        if block_table is None or cache_seqlens is None or topk_length is not None:
            raise ArgumentError("without indices, block_table and cache_seqlens must be given, and topk_length not")
        where = {"block_table": block_table, "kv_lens": cache_seqlens, "max_queries": max(queries, 1), "causal": causal}
    else:
        indices = adopt("indices", indices, "[batch, queries, k]")
        if causal:
            raise ArgumentError("causal must be False with indices, which say what each query sees")
        if indices.shape[:2] != q.shape[:2]:
            raise ArgumentError(f"indices has shape {list(indices.shape)}; it must be [{batch}, {queries}, k]")
        if topk_length is not None and queries > 1:
            topk_length = adopt("topk_length", topk_length, "[batch]").repeat_interleave(queries)
        where = {"sparse_indices": indices.flatten(0, 1), "kv_lens": topk_length}

    rows = q.flatten(0, 1)
    out = q.new_empty((batch * queries, heads, head_dim_v), dtype=output_dtype(q.dtype))
    lse = q.new_empty((batch * queries, heads), dtype=torch.float32)
    where = {**where, "kv_format": kv_format, "sm_scale": softmax_scale, "q_scale": descale_q, "kv_scale": descale_k}
    decode = _decode_dense if indices is None else _decode_sparse
    if kv_heads == 1:
        decode(rows, k_cache, sinks=attn_sink, out=out, lse=lse, **where)
    else:
        for kv_head in range(kv_heads):
            group = slice(kv_head * heads // kv_heads, (kv_head + 1) * heads // kv_heads)
            sinks = None if attn_sink is None else attn_sink[group]
            decode(rows[:, group], k_cache[:, :, kv_head], sinks=sinks, out=out[:, group], lse=lse[:, group], **where)
    lse = lse.nan_to_num_(nan=math.nan, posinf=math.inf, neginf=math.inf).view(batch, queries, heads)
    return out.view(batch, queries, heads, head_dim_v), lse.transpose(1, 2).contiguous()


def _format_of(k_cache: Tensor, width: int, latent: int, is_fp8_kvcache: bool, descale_k: Tensor | None) -> str | None:
    """What FlashMLA takes a cache of bytes for: OCP e4m3, on every chip. None where the type says it all."""
    stored = k_cache.shape[3]
    if k_cache.element_size() > 1:
        if is_fp8_kvcache:
            raise ArgumentError(f"is_fp8_kvcache is set, but k_cache has type {k_cache.dtype}")
        return None
    if stored == width:
        return "fp8" if k_cache.dtype in _OCP_TYPES else None
    # Its other sizes are the layouts of DeepSeek-V4 and V4.1, although 528 is also a size of fp8_block.
    if (stored, width, latent) != (656, 576, 512):
        raise ArgumentError(
            f"k_cache has rows of {stored} bytes for a q of width {width} and a head_dim_v of {latent}; "
            "of the layouts with scales inside, only DeepSeek-V3.2's is provided: 656, 576 and 512"
        )
    if k_cache.dtype not in _OCP_TYPES:
        raise ArgumentError(f"k_cache has type {k_cache.dtype}; FlashMLA's rows of 656 bytes hold OCP e4m3")
    if descale_k is not None:
        raise ArgumentError("descale_k is given, but k_cache's rows of 656 bytes hold their own scales")
    return "fp8_block"
