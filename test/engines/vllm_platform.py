"""A platform for vLLM without its compiled extensions, which chooses a back end as CUDA's does."""

import sys
import types

import torch
from problems import DEVICE, HAS_GPU
from vllm.platforms.interface import DeviceCapability, Platform, PlatformEnum


class TestPlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = device_type = DEVICE
    dispatch_key = DEVICE.upper()
    dist_backend = "gloo"

    @classmethod
    def get_device_capability(cls, device_id=0):
        return DeviceCapability(9, 0)

    @classmethod
    def get_device_name(cls, device_id=0):
        return DEVICE

    @classmethod
    def get_device_total_memory(cls, device_id=0):
        return 2**30

    @classmethod
    def get_attn_backend_cls(cls, *args, **kwargs):
        sys.modules.setdefault("vllm._C_stable_libtorch", types.ModuleType("absent"))
        from vllm.platforms.cuda import CudaPlatformBase

        return CudaPlatformBase.get_attn_backend_cls.__func__(cls, *args, **kwargs)

    @classmethod
    def get_mla_prefill_backend_cls(cls, mla_selector_config):
        from vllm.v1.attention.backends.mla.prefill.registry import MLAPrefillBackendEnum

        return MLAPrefillBackendEnum.CPU.get_class()

    @classmethod
    def check_and_update_config(cls, vllm_config):
        vllm_config.parallel_config.worker_cls = "vllm_worker.Worker"

    @classmethod
    def support_static_graph_mode(cls):
        return True

    @classmethod
    def get_static_graph_wrapper_cls(cls):
        return "vllm.compilation.cuda_graph.CUDAGraphWrapper"

    @classmethod
    def opaque_attention_op(cls):
        return True

    @classmethod
    def graph_pool_handle(cls):
        return torch.cuda.graph_pool_handle() if HAS_GPU else None

    @classmethod
    def current_stream(cls):
        return torch.cuda.current_stream()

    @classmethod
    def num_compute_units(cls, device_id=0):
        return 8

    @classmethod
    def manual_seed_all(cls, seed):
        pass

    @classmethod
    def get_current_memory_usage(cls, device=None):
        return 0

    @classmethod
    def is_pin_memory_available(cls):
        return False


def activate():
    return f"{__name__}.TestPlatform"
