"""Sparse models, such as DeepSeek-V3.2 and GLM-5. SGLang's back end keeps the indexer, the cache and the prefill."""

import functools
from typing import Any

import torch
from sglang.srt.layers.attention.dsa_backend import uses_raw_fp8_dsa_kv_layout
from torch import Tensor

import mlac
from _mlac_engines import UnsupportedError
from _mlac_engines.kernels import Cache, Layer, plain_format, prepare_sparse


def serve(backend: Any, runner: Any) -> None:
    for kernel in backend.dsa_prefill_impl, backend.dsa_decode_impl:
        if uses_raw_fp8_dsa_kv_layout(kernel):
            raise UnsupportedError(f"beside the sparse kernel {kernel}, which also rotates Q and K")
    latent, rotary = backend.kv_lora_rank, backend.qk_rope_head_dim
    kv_format = plain_format(runner.kv_cache_dtype) if backend.kv_cache_dim == latent + rotary else "fp8_block"
    layer = Layer(backend.num_q_heads, Cache(kv_format, 1, latent, rotary), runner.dtype, backend.req_to_token.device)
    tokens = 2 * runner.req_to_token_pool.size * (backend.speculative_num_draft_tokens or 1)
    prepare_sparse(layer, backend.max_kv_len if backend.dsa_prefill_impl == "fa3" else tokens, backend.dsa_index_topk)
    # The list of kernels is closed. This one is given Q as a pair and a row of slots a token, with no padding or copy.
    backend.dsa_decode_impl = "fa3"
    backend._forward_fa3 = functools.partial(_decode, kv_format)


def _decode(
    kv_format: str,
    *,
    q_nope: Tensor,
    q_rope: Tensor,
    kv_cache: Tensor,
    page_table: Tensor,
    cache_seqlens: Tensor,
    sm_scale: float,
    logit_cap: float,
    **_: object,
) -> Tensor:
    tokens = len(q_nope)
    return mlac.decode(
        (q_nope, q_rope) if q_rope.numel() else q_nope,
        kv_cache.view(torch.uint8) if kv_format == "fp8_block" else kv_cache,
        kv_format=kv_format,
        kv_scale=1.0,
        latent=q_nope.shape[-1],
        sparse_indices=page_table[:tokens],
        # Data parallelism pads Q or the lengths. Rows end in -1, so the lengths only save time.
        kv_lens=cache_seqlens[:tokens] if len(cache_seqlens) >= tokens else None,
        sm_scale=sm_scale,
        soft_cap=logit_cap,
    )[0]
