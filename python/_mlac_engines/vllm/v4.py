"""DeepSeek-V4. Its layer has no back end to choose, so this takes the place of its decode and leaves it the rest."""

import functools
from typing import Any

import torch
from torch import Tensor
from vllm.config import get_current_vllm_config
from vllm.models.deepseek_v4.common.ops import compute_global_topk_indices_and_lens
from vllm.platforms import current_platform

import mlac
from _mlac_engines import UnsupportedError
from _mlac_engines.kernels import Cache, Layer, prepare_v4

_INDEXED_RATIO = 4


def serve(layer: Any) -> None:
    dtype = get_current_vllm_config().model_config.dtype
    if layer.kv_cache_dtype == "fp8_ds_mla":
        # On gfx942 only the window is in e4m3fnuz.
        formats = "v4_fnuz" if current_platform.is_fp8_fnuz() else "v4", "v4"
    elif layer.kv_cache_dtype == "fp8_e4m3":
        # gfx950's plain rows. The layer rounds Q to fp8 as it appends.
        formats, dtype = ("fp8", "fp8"), torch.float8_e4m3fn
    else:
        raise UnsupportedError(f"DeepSeek-V4 with a cache in {layer.kv_cache_dtype}", "Set --kv-cache-dtype to fp8")
    window = Cache(formats[0], layer.swa_cache_layer.block_size, 512, 0)
    compressed, listed = None, 0
    if (ratio := layer.compress_ratio) > 1:
        (block_size,) = layer.backend_cls.get_supported_kernel_block_sizes()
        compressed = Cache(formats[1], block_size // ratio, 512, 0)
        # Without an indexer a token lists its whole past, in a row that is rounded up.
        listed = (
            layer.topk_indices_buffer.shape[1] if ratio == _INDEXED_RATIO else 2 * layer.max_model_len // ratio + 128
        )
    kind = Layer(layer.n_local_heads, window, dtype, torch.device(current_platform.device_type))
    prepare_v4(kind, layer.max_num_batched_tokens, layer.window_size, compressed, listed)
    layer._forward_decode = functools.partial(_decode, layer, *formats)


def _decode(
    layer: Any,
    window_format: str,
    compressed_format: str,
    *,
    q: Tensor,
    kv_cache: Tensor | None,
    swa_metadata: Any,
    attn_metadata: Any,
    output: Tensor,
    **_: object,
) -> int:
    """Returns how many rows had their rotation undone, which ROCm's layer does for the rest."""
    plain = window_format == "fp8"
    q_scale, kv_scale = (layer._flashinfer_fp8_q_scale, layer._flashinfer_fp8_kv_scale) if plain else (None, None)
    extra: dict[str, Any] = {}
    if kv_cache is not None:
        if layer.compress_ratio == _INDEXED_RATIO:
            slots, counts = compute_global_topk_indices_and_lens(
                layer.topk_indices_buffer[: len(q)],
                swa_metadata.token_to_req_indices,
                attn_metadata.block_table[: swa_metadata.num_decodes],
                attn_metadata.block_size // _INDEXED_RATIO,
                swa_metadata.is_valid_token[: len(q)],
            )
        else:
            slots, counts = attn_metadata.c128a_global_decode_topk_indices, attn_metadata.c128a_decode_topk_lens
        extra = {"extra_kv": kv_cache, "extra_sparse_indices": slots, "extra_kv_lens": counts}
        extra.update(extra_kv_format=compressed_format, extra_kv_scale=kv_scale)
    # The heads past these pad Q for FlashMLA, and nothing reads their output.
    heads = layer.n_local_heads
    mlac.decode(
        q[:, :heads],
        layer.swa_cache_layer.kv_cache,
        kv_format=window_format,
        q_scale=q_scale,
        kv_scale=kv_scale,
        sparse_indices=swa_metadata.decode_swa_indices,
        kv_lens=swa_metadata.decode_swa_lens,
        sinks=layer.attn_sink[:heads],
        sm_scale=layer.scale,
        out=output[:, :heads],
        **extra,
    )
    return 0
