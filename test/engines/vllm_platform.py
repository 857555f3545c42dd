"""A platform for vLLM without its compiled extensions, which chooses a back end as CUDA's does."""

import sys
import types

from problems import DEVICE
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
    def is_pin_memory_available(cls):
        return False


def activate():
    return f"{__name__}.TestPlatform"
