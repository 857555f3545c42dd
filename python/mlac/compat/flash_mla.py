"""FlashMLA's decode interface, dense and sparse, and its sparse prefill. vLLM's and SGLang's additions are included."""

import dataclasses
import math
import types
from typing import Any, NoReturn

import torch
from torch import Tensor

import mlac
from mlac._errors import ArgumentError, Error, choice, renaming, whole
from mlac._problem import output_dtype
from mlac._tensors import adopt, adopt_optional

__all__ = [
    "FlashMLASchedMeta",
    "flash_mla_sparse_fwd",
    "flash_mla_with_kvcache",
    "flash_mla_with_kvcache_fp8",
    "fused_norm_rope_attn_rope_cast",
    "get_mla_decoding_metadata",
    "get_mla_metadata",
    "get_mla_metadata_dense_fp8",
]

_NAMES = {
    "kv": "k_cache",
    "latent": "head_dim_v",
    "sm_scale": "softmax_scale",
    "sinks": "attn_sink",
    "q_scale": "descale_q",
    "kv_scale": "descale_k",
}
_SPARSE_NAMES = {
    "kv_lens": "topk_length",
    "sparse_indices": "indices",
    "extra_kv": "extra_k_cache",
    "extra_kv_lens": "extra_topk_length",
    "extra_sparse_indices": "extra_indices_in_kvcache",
}
_decode_dense = renaming(**_NAMES, kv_lens="cache_seqlens")(mlac.decode)
_decode_sparse = renaming(**_NAMES, **_SPARSE_NAMES)(mlac.decode)

_OCP_TYPES = (torch.float8_e4m3fn, torch.uint8, torch.int8)
_SCALED_LATENT = 512
# The layouts with scales inside: FlashMLA's name, the width of q, a token's bytes, and mlac's names for today's
# arrangement and for the one before FlashMLA's 2026.09.30 release. Without a name, the first that fits is meant.
_LAYOUTS = (
    ("v32", 576, 656, "fp8_block", "fp8_block"),
    ("v4", 512, 584, "v4", "v4"),
    ("v41", 512, 528, "v41_interleaved", "v41_paged"),
    ("v41_fp4", 512, 288, "v41_fp4_interleaved", "v41_fp4_paged"),
    ("v32_no_rope", 512, 528, "fp8_block", "fp8_block"),
    ("v32_no_rope", 512, 656, "fp8_block", "fp8_block"),
)
_LAYOUT_NAMES = tuple(dict.fromkeys(layout[0] for layout in _LAYOUTS))


@dataclasses.dataclass
class FlashMLASchedMeta:
    """What callers keep between decodes. Nothing reads it: the decode reads the lengths itself."""

    have_initialized: bool = False
    config: object = None
    tile_scheduler_metadata: Tensor | None = None
    num_splits: Tensor | None = None


def get_mla_metadata(
    cache_seqlens: Tensor | None = None, *arguments: Any, **options: Any
) -> tuple[FlashMLASchedMeta, None] | tuple[Tensor, Tensor]:
    """An empty FlashMLASchedMeta; or, for the callers that give lengths, the tensors of `get_mla_decoding_metadata`."""
    return (FlashMLASchedMeta(), None) if cache_seqlens is None else get_mla_decoding_metadata(cache_seqlens)


def get_mla_decoding_metadata(cache_seqlens: Tensor, *arguments: Any, **options: Any) -> tuple[Tensor, Tensor]:
    """Two tensors that callers may copy and pass on. Nothing reads them."""
    lengths = adopt("cache_seqlens", cache_seqlens)
    return lengths.new_zeros((1, 8), dtype=torch.int32), lengths.new_zeros(len(lengths) + 1, dtype=torch.int32)


get_mla_metadata_dense_fp8 = get_mla_decoding_metadata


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
    out: Tensor | None = None,
    enable_batch_invariant: bool = False,
    *,
    descale_q: Tensor | None = None,
    descale_k: Tensor | None = None,
    kv_format: str | None = None,
    use_legacy: bool = False,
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
    if is_fp8_kvcache and k_cache.element_size() > 1:
        raise ArgumentError(f"is_fp8_kvcache is set, but k_cache has type {k_cache.dtype}")
    k_cache, own_format = _cache("k_cache", k_cache, width, head_dim_v, kv_format, use_legacy)
    if descale_k is not None and own_format not in (None, "fp8"):
        raise ArgumentError(f"descale_k is given, but k_cache's rows of {k_cache.shape[3]} bytes hold their own scales")
    if attn_sink is not None and adopt("attn_sink", attn_sink).shape != (heads,):
        raise ArgumentError(f"attn_sink has shape {list(attn_sink.shape)}; it must be [{heads}]")

    where: dict[str, Any] = {"kv_format": own_format, "q_scale": descale_q, "kv_scale": descale_k}
    where.update(sm_scale=softmax_scale, batch_invariant=enable_batch_invariant)
    if indices is None:
        if block_table is None or cache_seqlens is None:
            raise ArgumentError("without indices, block_table and cache_seqlens must be given")
        if any(each is not None for each in (topk_length, extra_k_cache, extra_indices_in_kvcache, extra_topk_length)):
            raise ArgumentError(
                "only with indices go topk_length, extra_k_cache, extra_indices_in_kvcache and extra_topk_length"
            )
        where.update(block_table=block_table, kv_lens=cache_seqlens, max_queries=max(queries, 1), causal=causal)
    else:
        if causal:
            raise ArgumentError("causal must be False with indices, which say what each query sees")
        where.update(sparse_indices=_slots("indices", indices, q), kv_lens=topk_length, extra_kv_lens=extra_topk_length)
        if extra_indices_in_kvcache is not None:
            where["extra_sparse_indices"] = _slots("extra_indices_in_kvcache", extra_indices_in_kvcache, q)
        if extra_k_cache is not None:
            extra = adopt("extra_k_cache", extra_k_cache, "[pages, page_size, 1, width]")
            # kv_format names the first cache, and V4.1's second may be in fp4.
            name = kv_format if extra.shape[3] == k_cache.shape[3] else None
            where["extra_kv"], where["extra_kv_format"] = _cache(
                "extra_k_cache", extra, width, head_dim_v, name, use_legacy
            )

    q = _with_one_stride(q)
    out = _output(out, q, head_dim_v)
    lse = q.new_empty((batch, queries, heads), dtype=torch.float32)
    decode = _decode_dense if indices is None else _decode_sparse
    if kv_heads == 1:
        decode(q, k_cache, sinks=attn_sink, out=out, lse=lse, **where)
    else:
        for kv_head in range(kv_heads):
            group = slice(kv_head * heads // kv_heads, (kv_head + 1) * heads // kv_heads)
            sinks = None if attn_sink is None else attn_sink[group]
            decode(
                q[:, :, group], k_cache[:, :, kv_head], sinks=sinks, out=out[:, :, group], lse=lse[..., group], **where
            )
    # As in FlashMLA, only the dense decode's LSE is contiguous.
    lse = _with_empty_rows_high(lse).transpose(1, 2)
    return out, lse.contiguous() if indices is None else lse


def flash_mla_with_kvcache_fp8(
    q: Tensor,
    k_cache: Tensor,
    block_table: Tensor,
    cache_seqlens: Tensor,
    head_dim_v: int,
    tile_scheduler_metadata: object = None,
    num_splits: object = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    descale_q: Tensor | None = None,
    descale_k: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The dense decode, under the name that vLLM gives it for fp8."""
    dense = (q, k_cache, block_table, cache_seqlens, head_dim_v, None, None, softmax_scale, causal)
    return flash_mla_with_kvcache(*dense, descale_q=descale_q, descale_k=descale_k)


@renaming(latent="d_v", sinks="attn_sink", **_SPARSE_NAMES)
def flash_mla_sparse_fwd(
    q: Tensor,
    kv: Tensor,
    indices: Tensor,
    sm_scale: float,
    d_v: int = 512,
    attn_sink: Tensor | None = None,
    topk_length: Tensor | None = None,
    out: Tensor | None = None,
    *,
    use_legacy: bool = False,
    return_log2_lse: bool | None = None,
) -> tuple[Tensor, None, Tensor]:
    """Sparse prefill. Returns the output, None in place of the largest logits, and the LSE, [tokens, heads]."""
    q, kv = adopt("q", q, "[tokens, heads, width]"), adopt("kv", kv, "[slots, 1, width]")
    if kv.shape[1] != 1:
        raise ArgumentError(f"kv has {kv.shape[1]} heads; it must have 1")
    if not 0 < whole("d_v", d_v) <= q.shape[2]:
        raise ArgumentError(f"d_v is {d_v}; it must be above 0 and at most q's width, {q.shape[2]}")
    where: dict[str, Any] = {"sparse_indices": adopt("indices", indices, "[tokens, 1, k]"), "kv_lens": topk_length}
    out, lse = mlac.decode(q, kv, sm_scale=sm_scale, sinks=attn_sink, out=_output(out, q, d_v), **where)
    lse = _with_empty_rows_high(lse)
    return out, None, lse.mul_(math.log2(math.e)) if return_log2_lse else lse


def _refuse_fused(*arguments: Any, **options: Any) -> NoReturn:
    raise Error("mlac does not provide FlashMLA's fused_norm_rope_attn_rope_cast; use flash_mla_with_kvcache")


# SGLang imports this name whether or not it will call it.
fused_norm_rope_attn_rope_cast = types.SimpleNamespace(prefill=_refuse_fused, decode=_refuse_fused)


def _cache(
    name: str, cache: Tensor, width: int, latent: int, kv_format: str | None, use_legacy: bool
) -> tuple[Tensor, str | None]:
    """What FlashMLA takes a cache of bytes for: OCP e4m3, on every chip. None where the type says it all."""
    stored = cache.shape[3]
    if cache.element_size() > 1:
        return cache, None
    if stored == width:
        return cache, "fp8" if cache.dtype in _OCP_TYPES else None
    wanted = None if kv_format is None else _LAYOUT_NAMES[choice("kv_format", kv_format, _LAYOUT_NAMES)]
    for layout, q_width, size, today, legacy in _LAYOUTS:
        if (q_width, size, _SCALED_LATENT) == (width, stored, latent) and wanted in (None, layout):
            if cache.dtype not in _OCP_TYPES:
                raise ArgumentError(f"{name} has type {cache.dtype}; FlashMLA's rows of {stored} bytes hold OCP e4m3")
            return cache.view(torch.uint8), legacy if use_legacy else today
    raise ArgumentError(
        f"{name} has rows of {stored} bytes for a q of width {width} and a head_dim_v of {latent}, "
        f"which is no layout {'that mlac reads' if wanted is None else f'of kv_format {kv_format!r}'}"
    )


def _slots(name: str, indices: Tensor, q: Tensor) -> Tensor:
    indices = adopt(name, indices, "[batch, queries, k]")
    if indices.shape[:2] != q.shape[:2]:
        raise ArgumentError(f"{name} has shape {list(indices.shape)}; it must be [{q.shape[0]}, {q.shape[1]}, k]")
    return _with_one_stride(indices)


def _with_one_stride(tensor: Tensor) -> Tensor:
    """`tensor`, or a copy if no one stride steps through its batch and its queries."""
    batch, queries = tensor.shape[:2]
    return tensor if batch < 2 or queries < 2 or tensor.stride(0) == queries * tensor.stride(1) else tensor.contiguous()


def _output(out: Tensor | None, q: Tensor, latent: int) -> Tensor:
    shape = (*q.shape[:-1], latent)
    if (out := adopt_optional("out", out)) is None:
        return q.new_empty(shape, dtype=output_dtype(q.dtype))
    if out.shape != shape:
        raise ArgumentError(f"out has shape {list(out.shape)}; it must be {list(shape)}")
    return out


def _with_empty_rows_high(lse: Tensor) -> Tensor:
    return lse.nan_to_num_(nan=math.nan, posinf=math.inf, neginf=math.inf)
