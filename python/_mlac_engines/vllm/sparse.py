"""Sparse models, such as DeepSeek-V3.2 and GLM-5. vLLM's classes turn the indexer's choice into slots."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from vllm.config import VllmConfig
from vllm.model_executor.layers.attention.sparse_mla_attention import (
    SparseMLACommonImpl,
    SparseMLACommonMetadata,
    SparseMLACommonMetadataBuilder,
)
from vllm.v1.attention.backend import AttentionCGSupport, max_decode_query_len
from vllm.v1.attention.backends.mla import compressor_utils, indexer
from vllm.v1.attention.backends.mla.sparse_utils import align_blocks_to_rows, flat_kv_row_view
from vllm.v1.attention.ops.metadata import compute_token_to_req_indices

from _mlac_engines.kernels import prepare_append, prepare_sparse
from _mlac_engines.vllm import SPARSE
from _mlac_engines.vllm.common import Capabilities, Kernels, Query, layers_of


class Builder(SparseMLACommonMetadataBuilder):
    metadata_cls = SparseMLACommonMetadata
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH

    def __init__(
        self, kv_cache_spec: Any, layer_names: list[str], vllm_config: VllmConfig, device: torch.device
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        self._init_reorder_batch_threshold(1, supports_spec_as_decode=True, supports_dcp_with_varlen=True)
        self.supports_draft_decode_metadata_update = self.dcp_world_size == 1
        # vLLM sends a prefill that is longer than the top-k through the decode's kernel too.
        tokens = vllm_config.scheduler_config.max_num_batched_tokens
        for layer in layers_of(vllm_config, layer_names, kv_cache_spec.block_size, self.dcp_world_size, device):
            prepare_append(layer)
            prepare_sparse(layer._replace(cache=layer.cache._replace(page_size=1)), tokens, self.topk_tokens)

    @classmethod
    def get_varlen_cudagraph_max_query_len(cls, vllm_config: VllmConfig, kv_cache_spec: Any) -> int:
        # Each query token is a sequence of its own.
        return int(max_decode_query_len(vllm_config))

    def update_draft_decode_metadata(self, metadata: Any) -> None:
        """Lets all of a draft's steps share a graph. The rest of the metadata is views of the runner's buffers."""
        if tokens := metadata.num_decode_tokens:
            compute_token_to_req_indices(metadata.query_start_loc, metadata.req_id_per_token, tokens, tokens)


class Impl(Kernels, SparseMLACommonImpl):
    group_conversion_decode_only = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # vLLM compiles its indexer's Triton kernels at start-up only for the back ends that it knows by name.
        compressor_utils._COMPRESSED_SLOT_MAPPING_KERNEL.register_warmup()
        indexer._PREPARE_UNIFORM_DECODE_KERNEL.register_warmup()
        indexer._BUILD_PREFILL_CHUNK_METADATA_KERNEL.register_warmup()

    def _forward_mqa_kernel(
        self,
        q: Query,
        kv_cache: Tensor,
        topk_indices: Tensor,
        valid_counts: Tensor,
        *,
        layer: Any,
        block_size: int,
        is_decode: bool,
    ) -> tuple[Tensor, Tensor]:
        rows, _ = flat_kv_row_view(kv_cache, block_size)
        return self.decode(q, rows, layer, sparse_indices=topk_indices, kv_lens=valid_counts)


class Backend(Capabilities):
    supported_kv_cache_dtypes: ClassVar[list[str]] = [*Capabilities.supported_kv_cache_dtypes, "fp8_ds_mla"]

    @staticmethod
    def get_name() -> str:
        return SPARSE

    @staticmethod
    def get_impl_cls() -> type[Impl]:
        return Impl

    @staticmethod
    def get_builder_cls() -> type[Builder]:
        return Builder

    @classmethod
    def is_sparse(cls) -> bool:
        return True

    @classmethod
    def customize_spec(cls, spec: Any) -> Any:
        return align_blocks_to_rows(spec)
