"""AITER's MLA decode interface, in its current and older forms.

AITER plans splits in one kernel, decodes them in a second and reduces them in a third. mlac's one kernel does all
three, so its metadata describes a plan in which no row is left to reduce: as in AITER, the first stage writes such
rows straight to the output.
"""

import functools
import inspect
import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

import torch
from torch import Tensor

import mlac
from mlac._device import default_device
from mlac._errors import ArgumentError, real, renaming
from mlac._tensors import FP8_TYPES, adopt, adopt_optional
from mlac.compat import _first_stage, aiter_dtypes

__all__ = [
    "get_meta_param",
    "get_mla_decode_shape_support",
    "get_mla_metadata_info_v1",
    "get_mla_metadata_v1",
    "mla_decode_fwd",
    "mla_decode_stage1_asm_fwd",
    "mla_reduce_v1",
]

_NAMES = {"kv_last_page_len": "kv_last_page_lens", "max_queries": "max_seqlen_q", "soft_cap": "logit_cap"}
_NAMES |= {"global_lens": "g_kv_indptr"}
_SPARSE = "give each query token a sequence of its own, or use mlac.decode(sparse_indices=...)"
_MOST_HEADS, _MOST_QUERIES = 256, 128

_P = ParamSpec("_P")
_R = TypeVar("_R")
_Positional = tuple[Any, ...]


def _older_form(
    update: Callable[[_Positional, dict[str, Any]], _Positional],
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Lets `update` put an older release's positional arguments in today's places. Engines inspect the signature."""

    def wrap(function: Callable[_P, _R]) -> Callable[_P, _R]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> _R:
            return function(*update(args, kwargs), **kwargs)

        return call

    return wrap


def get_mla_metadata_info_v1(
    batch_size: int,
    max_seqlen_qo: int,
    num_head_qo: int,
    q_dtype: torch.dtype,
    kv_dtype: torch.dtype,
    is_sparse: bool = False,
    *tuning: Any,
    **named_tuning: Any,
) -> tuple[tuple[tuple[int, ...], torch.dtype], ...]:
    """Shapes and types: work_meta_data, work_indptr, work_info_set, reduce_indptr, the final and partial maps."""
    return (
        ((2,), torch.uint64),
        ((2,), torch.int32),
        ((1, 8), torch.int32),
        ((1,), torch.int32),  # No tiles to reduce.
        ((1, 2), torch.int32),
        ((batch_size * max(max_seqlen_qo, 1),), torch.int32),  # Callers size splitLse by this.
    )


def _with_pages(args: _Positional, kwargs: dict[str, Any]) -> _Positional:
    """Older releases have no kv_last_page_lens before the head counts, and no page_size after the buffers."""
    if len(args) < 3 or not isinstance(args[2], int):
        return args
    return (*args[:2], None, *args[2:11], *((1, *args[11:]) if args[11:] else ()))


@_older_form(_with_pages)
def get_mla_metadata_v1(
    seqlens_qo_indptr: Tensor,
    seqlens_kv_indptr: Tensor,
    kv_last_page_lens: Tensor | None,
    num_heads_per_head_k: int,
    num_heads_k: int,
    is_causal: bool,
    work_metadata_ptrs: Tensor,
    work_info_set: Tensor,
    work_indptr: Tensor,
    reduce_indptr: Tensor,
    reduce_final_map: Tensor,
    reduce_partial_map: Tensor,
    page_size: int = 1,
    kv_granularity: int = 16,
    max_seqlen_qo: int = -1,
    uni_seqlen_qo: int = -1,
    fast_mode: bool = True,
    topk: int = -1,
    max_split_per_batch: int = -1,
    intra_batch_mode: bool = False,
    is_cp_round_robin: bool = False,
    mla_version: int = 0,
    dtype_q_nope: torch.dtype | None = None,
    dtype_q_rope: torch.dtype | None = None,
    dtype_kv_nope: torch.dtype | None = None,
    dtype_kv_rope: torch.dtype | None = None,
    dtype_q: torch.dtype | None = None,
    dtype_kv: torch.dtype | None = None,
) -> None:
    """Launches nothing: the decode reads the lengths itself. Refuses options that change what the indices mean.

    `is_causal` trims AITER's work ranges, and the decode's `causal` masks. SGLang passes False here for a causal decode.
    """
    _refuse_topk(topk)
    if int(mla_version) != 0:
        raise ArgumentError(f"mla_version is {mla_version}; it must be 0: for DeepSeek-V4, use mlac.decode")
    if num_heads_k != 1:
        raise ArgumentError(f"num_heads_k is {num_heads_k}; it must be 1")


def _refuse_topk(topk: int) -> None:
    if topk >= 0:
        raise ArgumentError(f"topk is {topk}; it must be -1: {_SPARSE}")


def without_topk(get_metadata: Callable[_P, _R]) -> Callable[_P, _R]:
    """For AITER's own `get_mla_metadata_v1`, whose `topk` would change a decode in a way that ours does not see."""
    place = list(inspect.signature(get_mla_metadata_v1).parameters).index("topk")

    @functools.wraps(get_metadata)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        positional: Any = _with_pages(args, kwargs)
        _refuse_topk(positional[place] if len(positional) > place else cast(int, kwargs.get("topk", -1)))
        return get_metadata(*args, **kwargs)

    return call


class ShapeSupport(NamedTuple):
    native: bool
    supported: bool


def get_mla_decode_shape_support(num_heads: int, max_seqlen_q: int, *types: Any, **options: Any) -> ShapeSupport:
    """Every count of heads and query tokens up to mlac's limits runs as it is, so callers need not pad."""
    fits = 0 < num_heads <= _MOST_HEADS and 0 < max_seqlen_q <= _MOST_QUERIES
    return ShapeSupport(native=fits, supported=fits)


def get_meta_param(
    num_kv_splits: int | None, bs: int, total_kv: int, nhead: int, max_seqlen_q: int, dtype: torch.dtype, **tuning: Any
) -> tuple[int, Tensor]:
    """The splits of each sequence, which are one unless the caller chose, and where each sequence's start."""
    splits = num_kv_splits or 1
    return splits, torch.arange(0, (bs + 1) * splits, splits, dtype=torch.int32, device=default_device().place)


def _with_page_size(args: _Positional, kwargs: dict[str, Any]) -> _Positional:
    """Older releases have no page_size and nhead_kv before sm_scale."""
    if len(args) <= 8 or isinstance(args[8], (int, numbers.Integral)):
        return args
    return (*args[:8], None, 1, *args[8:])


@_older_form(_with_page_size)
@renaming(**_NAMES, kv="kv_buffer", out="o")
def mla_decode_fwd(
    q: Tensor,
    kv_buffer: Tensor,
    o: Tensor,
    qo_indptr: Tensor,
    kv_indptr: Tensor,
    kv_indices: Tensor,
    kv_last_page_lens: Tensor | None,
    max_seqlen_q: int,
    page_size: int | None = None,
    nhead_kv: int = 1,
    sm_scale: float | None = None,
    logit_cap: float = 0.0,
    num_kv_splits: int | None = None,
    num_kv_splits_indptr: Tensor | None = None,
    work_meta_data: Tensor | None = None,
    work_indptr: Tensor | None = None,
    work_info_set: Tensor | None = None,
    reduce_indptr: Tensor | None = None,
    reduce_final_map: Tensor | None = None,
    reduce_partial_map: Tensor | None = None,
    q_scale: Tensor | None = None,
    kv_scale: Tensor | None = None,
    intra_batch_mode: bool = False,
    return_logits: bool = False,
    return_lse: bool = False,
    g_kv_indptr: Tensor | None = None,
    cp_world_size: int = 1,
    cp_rank: int = 0,
    causal: bool = True,
) -> tuple[Tensor, Tensor | None]:
    """Decodes into `o`. Returns `o`, or with `return_logits` that as the one split, and the LSE with `return_lse`."""
    q, o = adopt("q", q, "[tokens, heads, width]"), adopt("o", o, "[tokens, heads, latent]")
    lse = q.new_empty(q.shape[:2], dtype=torch.float32)
    _decode(
        *(q, kv_buffer, qo_indptr, kv_indptr, kv_last_page_lens, page_size, nhead_kv, g_kv_indptr),
        kv_indices=adopt("kv_indices", kv_indices),
        max_queries=max_seqlen_q,
        q_scale=q_scale,
        kv_scale=kv_scale,
        sm_scale=sm_scale,
        soft_cap=0.0 if logit_cap is None else max(real("logit_cap", logit_cap), 0.0),
        causal=causal,
        cp_world_size=cp_world_size,
        cp_rank=cp_rank,
        out=o,
        lse=lse,
    )
    return o[:, None].float() if return_logits else o, lse if return_lse else None


def _decode(
    q: Tensor,
    kv_buffer: Tensor,
    qo_indptr: Tensor,
    kv_indptr: Tensor,
    kv_last_page_lens: Tensor | None,
    page_size: int | None,
    nhead_kv: int,
    g_kv_indptr: Tensor | None,
    *,
    q_scale: Tensor | None,
    kv_scale: Tensor | None,
    **arguments: Any,
) -> None:
    if nhead_kv != 1:
        raise ArgumentError(f"nhead_kv is {nhead_kv}; it must be 1")
    kv = adopt("kv_buffer", kv_buffer, "[pages, page_size, 1, width]")
    if page_size not in (None, kv.shape[1]):
        raise ArgumentError(f"page_size is {page_size}, but kv_buffer has pages of {kv.shape[1]}")
    if kv.shape[3] != q.shape[2]:
        raise ArgumentError(f"kv_buffer has {kv.shape[3]} elements a token; it must have q's {q.shape[2]}")
    if kv.dtype == torch.uint8:
        kv = kv.view(aiter_dtypes.fp8)
    qo_indptr, kv_indptr = adopt("qo_indptr", qo_indptr, "[batch + 1]"), adopt("kv_indptr", kv_indptr, "[batch + 1]")
    # Callers pass either one oversized.
    if kv_indptr.shape[0] > qo_indptr.shape[0]:
        kv_indptr = kv_indptr[: qo_indptr.shape[0]]
    if g_kv_indptr is not None:
        g_kv_indptr = adopt("g_kv_indptr", g_kv_indptr, "[batch + 1]")
        if g_kv_indptr.shape[0] < kv_indptr.shape[0]:
            raise ArgumentError(f"g_kv_indptr has {len(g_kv_indptr)} entries; it must have {len(kv_indptr)}")
        arguments["global_lens"] = g_kv_indptr.diff()
    mlac.decode(
        q,
        kv,
        qo_indptr=qo_indptr,
        kv_indptr=kv_indptr,
        kv_last_page_len=kv_last_page_lens if kv.shape[1] > 1 else None,
        q_scale=q_scale if q.dtype in FP8_TYPES else None,
        kv_scale=kv_scale if kv.dtype in FP8_TYPES else None,
        **arguments,
    )


def _with_lse(args: _Positional, kwargs: dict[str, Any]) -> _Positional:
    """After `output`, older releases have (q_scale, kv_scale), and not (lse, q_scale, ...)."""
    rest = args[17:]
    if not 0 < len(rest) <= 2 or "q_scale" in kwargs or (len(rest) == 2 and "kv_scale" in kwargs):
        return args
    if rest[0] is not None and adopt("q_scale", rest[0]).numel() != 1:
        return args
    return (*args[:17], None, *rest)


@_older_form(_with_lse)
@renaming(
    **_NAMES, q="Q", kv="KV", kv_buffer="KV", kv_indices="kv_page_indices", sm_scale="softmax_scale", out="output"
)
def mla_decode_stage1_asm_fwd(
    Q: Tensor,
    KV: Tensor,
    qo_indptr: Tensor,
    kv_indptr: Tensor,
    kv_page_indices: Tensor,
    kv_last_page_lens: Tensor | None,
    num_kv_splits_indptr: Tensor | None,
    work_meta_data: Tensor | None,
    work_indptr: Tensor | None,
    work_info_set: Tensor | None,
    max_seqlen_q: int,
    page_size: int,
    nhead_kv: int,
    softmax_scale: float,
    splitData: Tensor,
    splitLse: Tensor,
    output: Tensor,
    lse: Tensor | None = None,
    q_scale: Tensor | None = None,
    kv_scale: Tensor | None = None,
    g_kv_indptr: Tensor | None = None,
    cp_world_size: int = 1,
    cp_rank: int = 0,
    valid_split_count: Tensor | None = None,
    use_valid_split_count_reduce: int = 0,
    causal: bool = True,
) -> None:
    """Decodes into `output`, and leaves the LSE in `splitLse` for the second stage."""
    Q, output = adopt("Q", Q, "[tokens, heads, width]"), adopt("output", output, "[tokens, heads, latent]")
    splitLse = adopt("splitLse", splitLse)
    tokens, heads, _ = Q.shape
    is_persistent = num_kv_splits_indptr is None and (work_meta_data is not None or work_indptr is not None)
    if is_persistent:
        own_lse = _leading_rows("splitLse", splitLse, tokens, heads)
    else:
        # The caller reduces the splits itself. The first holds the whole result, and the others no key.
        own_lse = adopt("splitLse", splitLse, "[tokens, splits, heads, 1]").fill_(-math.inf)[:tokens, 0, :, 0]
    _decode(
        *(Q, KV, qo_indptr, kv_indptr, kv_last_page_lens, page_size, nhead_kv, g_kv_indptr),
        kv_indices=adopt("kv_page_indices", kv_page_indices),
        max_queries=max_seqlen_q,
        q_scale=q_scale,
        kv_scale=kv_scale,
        sm_scale=softmax_scale,
        causal=causal,
        cp_world_size=cp_world_size,
        cp_rank=cp_rank,
        out=output,
        lse=own_lse,
    )
    if not is_persistent:
        splitData = adopt("splitData", splitData, "[tokens, splits, heads, latent]")
        splitData[:, 1:] = 0
        splitData[:tokens, 0] = output[:tokens]
        if valid_split_count is not None and use_valid_split_count_reduce:
            valid_split_count.fill_(1)
    if lse is not None:
        _leading_rows("lse", lse, tokens, heads).copy_(own_lse)
    _first_stage.note(splitLse, output, own_lse)


def _leading_rows(name: str, buffer: Tensor, tokens: int, heads: int) -> Tensor:
    buffer = adopt(name, buffer)
    if buffer.numel() < tokens * heads or not buffer.is_contiguous():
        raise ArgumentError(f"{name} has shape {list(buffer.shape)}; it must be dense and hold [{tokens}, {heads}]")
    return buffer.as_strided((tokens, heads), (heads, 1))


def _with_num_kv_splits(args: _Positional, kwargs: dict[str, Any]) -> _Positional:
    """Older releases have no num_kv_splits before final_output."""
    if len(args) > 6:
        return args if isinstance(args[6], (int, numbers.Integral)) else (*args[:6], 0, *args[6:])
    kwargs.setdefault("num_kv_splits", 0)
    return args


@_older_form(_with_num_kv_splits)
def mla_reduce_v1(
    partial_output: Tensor,
    partial_lse: Tensor,
    reduce_indptr: Tensor,
    reduce_final_map: Tensor | None,
    reduce_partial_map: Tensor,
    max_seqlen_q: int,
    num_kv_splits: int,
    final_output: Tensor,
    final_lse: Tensor | None = None,
) -> None:
    """Ends a two-stage decode. `final_output` must be what the first stage filled, so only `final_lse` is left."""
    if adopt("reduce_indptr", reduce_indptr).numel() != 1:
        raise ArgumentError(
            "reduce_indptr does not have the shape from get_mla_metadata_info_v1, so final_output cannot be filled"
        )
    lse = _first_stage.lse_of(adopt("partial_lse", partial_lse), adopt("final_output", final_output))
    if (final_lse := adopt_optional("final_lse", final_lse)) is not None:
        if final_lse.ndim != 2 or final_lse[: len(lse)].shape != lse.shape:
            raise ArgumentError(f"final_lse has shape {list(final_lse.shape)}; it must hold {list(lse.shape)}")
        final_lse[: len(lse)] = lse
