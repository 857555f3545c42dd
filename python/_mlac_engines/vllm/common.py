"""What the dense and the sparse back end share."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from vllm.config import VllmConfig
from vllm.platforms import current_platform
from vllm.v1.attention.backend import AttentionBackend

import mlac
from _mlac_engines.kernels import Cache, Layer, plain_format

Query = Tensor | tuple[Tensor, Tensor]


def format_of(kv_cache_dtype: str, dtype: torch.dtype) -> str:
    if kv_cache_dtype == "fp8_ds_mla":
        return "fp8_block_fnuz" if current_platform.is_fp8_fnuz() else "fp8_block"
    if kv_cache_dtype.startswith("fp8"):
        return plain_format(current_platform.fp8_dtype())
    return plain_format(dtype if kv_cache_dtype == "auto" else getattr(torch, kv_cache_dtype))


def layers_of(config: VllmConfig, names: list[str], page_size: int, ranks: int, device: torch.device) -> set[Layer]:
    """The kinds of layer in a builder's group, which may hold a draft's beside the model's."""
    impls = [config.compilation_config.static_forward_context[name].impl for name in names]
    caches = [Cache(impl.kv_format, page_size, impl.kv_lora_rank, impl.qk_rope_head_dim) for impl in impls]
    dtype = config.model_config.dtype
    return {Layer(impl.num_heads * ranks, cache, dtype, device) for impl, cache in zip(impls, caches, strict=True)}


class Capabilities(AttentionBackend):
    supported_kv_cache_dtypes: ClassVar[list[str]] = ["auto", "float16", "bfloat16", "fp8", "fp8_e4m3"]

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: Any = None) -> list[int]:
        # vLLM cuts any other block into the largest of these that divides it.
        return [64, 32, 16, 1]

    @classmethod
    def get_preferred_block_size(cls, default_block_size: int) -> int:
        return 64

    @classmethod
    def supports_compute_capability(cls, capability: Any) -> bool:
        return (capability.major, capability.minor) in ([(9, 4), (9, 5)] if current_platform.is_rocm() else [(9, 0)])

    @classmethod
    def is_mla(cls) -> bool:
        return True


class Kernels:
    """The launches of a layer. It comes before one of vLLM's classes, which has the prefill."""

    can_return_lse_for_decode = True
    lse_base_on_e = True
    supports_dcp = True
    supports_pcp = False
    supports_mtp_with_cp_non_trivial_interleave_size = True

    kv_cache_dtype: str
    kv_lora_rank: int
    qk_rope_head_dim: int
    scale: float

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Q stays in 16 bits beside an fp8 cache, which is more accurate and saves a launch.
        self.supports_quant_query_input = False
        self.out_dtype = torch.get_default_dtype()
        self.kv_format = format_of(self.kv_cache_dtype, self.out_dtype)

    def do_kv_cache_update(
        self,
        kv_c_normed: Tensor,
        k_pe: Tensor,
        kv_cache: Tensor,
        slot_mapping: Tensor,
        kv_cache_dtype: str,
        k_scale: Tensor,
        skip_scale: bool = False,
    ) -> None:
        if kv_cache.numel() == 0:
            return
        # The tokens may be padded for a graph, and the slots not.
        slots = slot_mapping.flatten()
        rotary = k_pe[: len(slots)] if self.qk_rope_head_dim else None
        mlac.append(kv_cache, slots, kv_c_normed[: len(slots)], rotary, kv_scale=k_scale, kv_format=self.kv_format)

    def decode(self, q: Query, kv: Tensor, layer: Any, **arguments: Any) -> tuple[Tensor, Tensor]:
        if isinstance(q, tuple) and not self.qk_rope_head_dim:
            q = q[0]
        scales = {"sm_scale": self.scale, "q_scale": layer._q_scale, "kv_scale": layer._k_scale}
        return mlac.decode(q, kv, kv_format=self.kv_format, latent=self.kv_lora_rank, **scales, **arguments)
