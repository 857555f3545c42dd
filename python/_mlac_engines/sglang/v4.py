"""DeepSeek-V4. SGLang's back end keeps the metadata, the indexer, the compressors, the caches and the prefill."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from sglang.kernels.ops.quantization.fp8_kernel import is_fp8_fnuz
from sglang.srt.layers.attention.dsv4.unified_kv_gate import is_unified_kv_triton
from sglang.srt.runtime_context import get_parallel
from torch import Tensor

import mlac
from _mlac_engines import UnsupportedError, refuse, wrap
from _mlac_engines.kernels import Cache, Layer, prepare_v4

_INDEXED_RATIO = 4


def _decodes(batch: Any) -> bool:
    mode = batch.forward_mode
    return bool(mode.is_decode() or mode.is_target_verify() or mode.is_draft_extend_v2())


@functools.cache
def _keep_rotation_in_model() -> None:
    """On gfx950 the model would ask the decode's kernel to undo its output's rotation."""

    def asks(original: Callable[..., Any], _: None, args: Any, kwargs: Any) -> Any:
        return None if _decodes(args[2]) else original(*args, **kwargs)

    wrap("sglang.srt.models.deepseek_common.amd.deepseek_v4_hip", "attention_inv_rope", asks)


def serve(backend: Any, runner: Any) -> None:
    pool = backend.token_to_kv_pool
    refuse({"SGLANG_HACK_FLASHMLA_BACKEND=unified_kv_triton": is_unified_kv_triton()})
    if (layout := pool.get_swa_key_layout().value) != "v4":
        raise UnsupportedError(f"DeepSeek-V4 with a cache in the layout {layout}")
    _keep_rotation_in_model()

    kv_format = "v4_fnuz" if is_fp8_fnuz() else "v4"
    heads = runner.model_config.num_attention_heads // get_parallel().attn_tp_size
    layer = Layer(
        heads, Cache(kv_format, pool.get_swa_key_page_size(), 512, 0), runner.dtype, backend.req_to_token.device
    )
    tokens = 2 * runner.req_to_token_pool.size * (backend.speculative_num_draft_tokens or 1)
    window = runner.model_config.hf_text_config.sliding_window
    prepare_v4(layer, tokens, window, None, 0)
    for ratio in filter(None, pool.present_ratios):
        # Without an indexer a token lists its whole past, in a row that is rounded up.
        listed = backend.index_topk if ratio == _INDEXED_RATIO else backend.max_kv_len // ratio + 128
        prepare_v4(layer, tokens, window, Cache(kv_format, backend.page_size // ratio, 512, 0), listed)
    backend._forward_attention = functools.partial(_attend, backend, backend._forward_attention, layer)


def _attend(
    backend: Any,
    prefill: Callable[..., Tensor],
    kind: Layer,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    layer: Any,
    batch: Any,
    compress_ratio: int,
    save_kv_cache: bool = True,
    attn_sink: Tensor | None = None,
    **others: Any,
) -> Tensor:
    if not _decodes(batch):
        return prefill(q, k, v, layer, batch, compress_ratio, save_kv_cache, attn_sink, **others)
    refuse({f"a decode with {name}": value is not None for name, value in others.items()})
    assert attn_sink is not None
    if save_kv_cache:
        backend.store_cache(layer.layer_id, k, batch)

    pool, lists = backend.token_to_kv_pool, backend.forward_metadata.core_attn_metadata
    # Data parallelism pads Q or the lists. The heads past the layer's pad Q for FlashMLA, and nothing reads their output.
    tokens, heads = min(len(q), len(lists.swa_topk_lengths)), kind.heads
    out = torch.empty_like(q) if tokens == len(q) else torch.zeros_like(q)
    extra: dict[str, Any] = {}
    if compress_ratio:
        indexed = compress_ratio == _INDEXED_RATIO
        slots = lists.sparse_page_indices(compress_ratio) if indexed else lists.c128_page_indices
        counts = lists.sparse_topk_lengths(compress_ratio) if indexed else lists.c128_topk_lengths_clamp1
        extra = {
            "extra_kv": pool.get_extra_key_buffer(layer.layer_id).view(torch.uint8),
            "extra_kv_format": kind.cache.format,
            "extra_sparse_indices": slots[:tokens],
            "extra_kv_lens": counts[:tokens],
        }
    mlac.decode(
        q[:tokens, :heads],
        pool.get_swa_key_buffer_radix(layer.layer_id).view(torch.uint8),
        kv_format=kind.cache.format,
        sparse_indices=lists.swa_page_indices[:tokens],
        kv_lens=lists.swa_topk_lengths[:tokens],
        sinks=attn_sink[:heads],
        sm_scale=backend.softmax_scale,
        out=out[:tokens, :heads],
        **extra,
    )
    return out
