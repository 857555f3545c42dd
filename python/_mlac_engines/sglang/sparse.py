"""Sparse models, such as DeepSeek-V3.2 and GLM-5. SGLang's back end keeps the indexer, the cache and the prefill."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from sglang.srt.layers.attention.dsa.dsa_dcp import localize_dcp_page_table
from sglang.srt.layers.attention.dsa_backend import uses_raw_fp8_dsa_kv_layout
from sglang.srt.runtime_context import get_platform
from torch import Tensor

import mlac
from _mlac_engines import UnsupportedError, refuse
from _mlac_engines.kernels import Cache, Layer, plain_format, prepare_sparse
from _mlac_engines.sglang import tables
from _mlac_engines.sglang.pools import Slots, is_plain


def serve(backend: Any, runner: Any) -> None:
    ranks = backend.attn_dcp_size
    refuse({"--dcp-size above 1 for a model that shards its indexer's keys": backend.dsa_shards_index_k})
    for kernel in backend.dsa_prefill_impl, backend.dsa_decode_impl:
        if uses_raw_fp8_dsa_kv_layout(kernel):
            raise UnsupportedError(f"beside the sparse kernel {kernel}, which also rotates Q and K")

    latent, rotary = backend.kv_lora_rank, backend.qk_rope_head_dim
    kv_format = plain_format(runner.kv_cache_dtype) if backend.kv_cache_dim == latent + rotary else "fp8_block"
    cache, device = Cache(kv_format, 1, latent, rotary), backend.req_to_token.device
    layer = Layer(backend.num_q_heads * ranks, cache, runner.dtype, device)
    tokens = 2 * runner.req_to_token_pool.size * (backend.speculative_num_draft_tokens or 1)
    tokens = backend.max_kv_len if backend.dsa_prefill_impl == "fa3" else tokens
    prepare_sparse(layer, tokens, backend.dsa_index_topk)
    if get_platform().is_hip and kv_format in ("fp8", "fp8_fnuz"):
        # The model casts Q to the cache's type where it fuses the rotation, and before it gathers the heads.
        lists = {"sparse_indices": layer.shaped(tokens, backend.dsa_index_topk), "kv_lens": layer.shaped(tokens)}
        layer._replace(dtype=runner.kv_cache_dtype).warm_up(tokens, **lists, q_scale=1.0)

    # The list of kernels is closed. This one is given Q as a pair and a row of slots a token, with no padding or copy.
    backend.dsa_decode_impl = "fa3"
    decoder = Decoder(backend, kv_format)
    backend.forward_decode = functools.partial(decoder.forward, backend.forward_decode)
    backend.forward_extend = functools.partial(decoder.forward, backend.forward_extend)
    if ranks > 1:
        tables.declare_natural_lse("dsa")
        backend._forward_triton_dcp = functools.partial(_prefill_with_natural_lse, backend._forward_triton_dcp)


def _prefill_with_natural_lse(prefill: Callable[..., Any], **arguments: Any) -> tuple[Tensor, Tensor]:
    """The model takes one base for both phases. Of the prefill's kernels, only AITER's has ours."""
    out, lse = prefill(**arguments)
    return out, lse if arguments["asm_q8"] else lse * math.log(2)


class Decoder:
    """Takes over a back end's appends and decodes, and leaves it to turn the indexer's choice into slots."""

    def __init__(self, backend: Any, kv_format: str) -> None:
        self._backend, self._format, self._slots = backend, kv_format, Slots(1)

    def forward(
        self,
        original: Callable[..., Any],
        q: Tensor,
        k: Tensor | None,
        v: Tensor | None,
        layer: Any,
        forward_batch: Any,
        save_kv_cache: bool = True,
        **others: Any,
    ) -> Any:
        mode = forward_batch.forward_mode
        decodes = mode.is_decode() or mode.is_target_verify() or mode.is_draft_extend_v2()
        if decodes and save_kv_cache and k is not None:
            save_kv_cache = not self._append(layer.layer_id, forward_batch.out_cache_loc, k, others.get("k_rope"))
        self._backend._forward_fa3 = functools.partial(self._decode, layer.layer_id, others.get("topk_indices"))
        return original(q, k, v, layer, forward_batch, save_kv_cache, **others)

    def _append(self, layer: int, slots: Tensor, latent: Tensor, rotary: Tensor | None) -> bool:
        """Returns whether it did. Under context parallelism SGLang takes one launch too, and it may want its own scales."""
        backend, store = self._backend, self._backend.kv_layers.layer(layer)
        if backend.attn_dcp_size > 1 or backend.kv_scale_ue8m0 or not is_plain(store):
            return False
        kv, slots = self._rows(backend.kv_layers.read(layer).key()), self._slots.of(store.view, layer, slots)
        rotary = rotary if backend.qk_rope_head_dim else None
        mlac.append(kv, slots, latent, rotary, kv_scale=1.0, kv_format=self._format)
        return True

    def _rows(self, kv: Tensor) -> Tensor:
        return kv.view(torch.uint8) if self._format == "fp8_block" else kv

    def _decode(
        self,
        layer: int,
        chosen: Tensor | None,
        *,
        q_nope: Tensor,
        q_rope: Tensor,
        kv_cache: Tensor,
        page_table: Tensor,
        cache_seqlens: Tensor,
        sm_scale: float,
        logit_cap: float,
        **_: object,
    ) -> Tensor | tuple[Tensor, Tensor]:
        backend, tokens, ranks = self._backend, len(q_nope), self._backend.attn_dcp_size
        slots, counts = page_table[:tokens], cache_seqlens
        if ranks > 1:
            slots, counts = localize_dcp_page_table(
                backend._dcp_page_table_cache,
                metadata=backend.forward_metadata,
                layer_id=layer,
                topk_indices=chosen,
                page_table=slots,
                dcp_size=ranks,
                dcp_rank=backend.attn_dcp_rank,
            )
        out, lse = mlac.decode(
            (q_nope, q_rope) if q_rope.numel() else q_nope,
            self._rows(kv_cache),
            kv_format=self._format,
            kv_scale=1.0,
            q_scale=1.0 if q_nope.dtype.itemsize == 1 else None,
            latent=q_nope.shape[-1],
            sparse_indices=slots,
            # Data parallelism pads Q or the lengths. Rows end in -1, so the lengths only save time.
            kv_lens=counts[:tokens] if len(counts) >= tokens else None,
            sm_scale=sm_scale,
            soft_cap=logit_cap,
        )
        return (out, lse) if ranks > 1 else out
