"""Dense models, such as DeepSeek-V3 and Kimi. vLLM's classes have the prefill, the absorption and the collectives."""

import dataclasses
from typing import Any

import torch
from torch import Tensor
from vllm.config import VllmConfig
from vllm.model_executor.layers.attention.mla_attention import (
    MLACommonBackend,
    MLACommonDecodeMetadata,
    MLACommonImpl,
    MLACommonMetadataBuilder,
    QueryLenSupport,
)
from vllm.utils.math_utils import cdiv
from vllm.v1.attention.backend import AttentionCGSupport, max_decode_query_len

from _mlac_engines.kernels import prepare_dense
from _mlac_engines.vllm import DENSE
from _mlac_engines.vllm.common import Capabilities, Kernels, Query, layers_of


@dataclasses.dataclass
class DecodeMetadata(MLACommonDecodeMetadata):
    """Views of the model runner's own buffers, so a captured graph needs nothing refreshed."""

    max_queries: int
    qo_indptr: Tensor | None
    interleave: int


class Builder(MLACommonMetadataBuilder):
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH
    query_len_support = QueryLenSupport.VARLEN
    supports_non_causal_multi_token_decode = True
    supports_non_causal_multi_token_dcp = True

    def __init__(
        self, kv_cache_spec: Any, layer_names: list[str], vllm_config: VllmConfig, device: torch.device
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device, supports_dcp_with_varlen=True)
        self.supports_draft_decode_metadata_update = self.dcp_world_size == 1
        draft = vllm_config.speculative_config
        self._device_splits_drafts = draft is not None and draft.enable_adaptive_verification

        # A graph's batch is padded to its size. A block table is rounded up, and may end in the drafts' pages.
        batch = max(vllm_config.scheduler_config.max_num_seqs, self.compilation_config.max_cudagraph_capture_size or 0)
        pages = 2 * cdiv(self.model_config.max_model_len, self.page_size)
        for layer in layers_of(vllm_config, layer_names, self.page_size, self.dcp_world_size, device):
            for causal in {True, not self.non_causal_multi_token_decode}:
                prepare_dense(layer, batch, pages, self.reorder_batch_threshold, self.dcp_world_size, causal)

    @classmethod
    def get_varlen_cudagraph_max_query_len(cls, vllm_config: VllmConfig, kv_cache_spec: Any) -> int | None:
        draft = vllm_config.speculative_config
        return max_decode_query_len(vllm_config) if draft is not None and draft.enable_adaptive_verification else None

    def update_draft_decode_metadata(self, metadata: Any) -> None:
        pass

    def _build_decode(
        self,
        block_table_tensor: Tensor,
        seq_lens_device: Tensor,
        max_seq_len: int,
        query_start_loc_cpu: Tensor,
        query_start_loc_device: Tensor,
        num_decode_tokens: int,
        max_query_len: int,
        dcp_tot_seq_lens_device: Tensor | None,
    ) -> DecodeMetadata:
        if self._device_splits_drafts:
            most, uniform = self.reorder_batch_threshold, False
        else:
            # Requests that pad a graph have no query tokens but do have rows of Q, which equal shares set to zero.
            counts = query_start_loc_cpu.diff().tolist()
            most, used = max(*counts, 1), len(counts) - counts.count(0)
            uniform = num_decode_tokens == most * len(counts) and counts[:used] == [most] * used
        return DecodeMetadata(
            block_table_tensor,
            seq_lens_device,
            dcp_tot_seq_lens_device,
            max_queries=most,
            qo_indptr=None if uniform else query_start_loc_device,
            interleave=self.cp_kv_cache_interleave_size,
        )


class Impl(Kernels, MLACommonImpl):
    def forward_mqa(
        self, q: Query, kv_c_and_k_pe_cache: Tensor, attn_metadata: Any, layer: Any
    ) -> tuple[Tensor, Tensor]:
        batch = attn_metadata.decode
        arguments = {"block_table": batch.block_table, "kv_lens": batch.seq_lens, "causal": attn_metadata.causal}
        if batch.qo_indptr is not None:
            # Outputs of decode's own would be filled first, at a launch each.
            first = q[0] if isinstance(q, tuple) else q
            out = first.new_empty((*first.shape[:2], self.kv_lora_rank), dtype=self.out_dtype)
            lse = first.new_empty(first.shape[:2], dtype=torch.float32)
            arguments.update(qo_indptr=batch.qo_indptr, max_queries=batch.max_queries, out=out, lse=lse)
        if batch.dcp_tot_seq_lens is not None and batch.max_queries > 1 and attn_metadata.causal:
            arguments.update(
                global_lens=batch.dcp_tot_seq_lens,
                cp_world_size=self.dcp_world_size,
                cp_rank=self.dcp_rank,
                cp_interleave=batch.interleave,
            )
        return self.decode(q, kv_c_and_k_pe_cache, layer, **arguments)


class Backend(Capabilities, MLACommonBackend):
    @staticmethod
    def get_name() -> str:
        return DENSE

    @staticmethod
    def get_impl_cls() -> type[Impl]:
        return Impl

    @staticmethod
    def get_builder_cls() -> type[Builder]:
        return Builder

    @classmethod
    def supports_non_causal(cls) -> bool:
        return True
