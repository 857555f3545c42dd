"""How each cache format looks as a tensor."""

import torch
from torch import Tensor

from mlac._abi import KV_FORMATS
from mlac._errors import ArgumentError, choice
from mlac._tensors import BYTE_TYPES, FP8_TYPES

CACHE_FORMS = ("[slots, width]", "[pages, page_size, width]", "[pages, page_size, 1, width]")
DEFAULT_ROTARY = 64
MX_BLOCK = 32
_FP8_BLOCK = 128
_FP8_BLOCK_LATENT = 512

DTYPES = {
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "fp8": torch.float8_e4m3fn,
    "fp8_fnuz": torch.float8_e4m3fnuz,
    "mxfp4": torch.uint8,
    "fp8_block": torch.uint8,
}


def normalize(kv_format: str) -> str:
    return KV_FORMATS[choice("kv_format", kv_format, KV_FORMATS)]


def stored_width(kv_format: str, latent: int, rotary: int) -> int:
    """The elements of one token in the cache's tensor."""
    if kv_format == "mxfp4":
        return (latent + rotary) // 2
    if kv_format == "fp8_block":
        return latent + 4 * (latent // _FP8_BLOCK) + 2 * rotary
    return latent + rotary


def format_of(kv: Tensor, kv_format: str | None, latent: int, rotary: int, target: str | None) -> str:
    """The format that is named, or else the only one that the type and width of `kv` can mean on `target`."""
    dtype, width = kv.dtype, kv.shape[-1]
    if kv_format is not None:
        kv_format = normalize(kv_format)
        if dtype in FP8_TYPES and dtype != DTYPES["fp8" if kv_format == "fp8_block" else kv_format]:
            raise ArgumentError(f"kv has type {dtype}, which a cache in {kv_format} cannot have")
        return kv_format
    if dtype.itemsize == 1 and latent == _FP8_BLOCK_LATENT and width == stored_width("fp8_block", latent, rotary):
        if rotary == 0:
            rival = "end in four float32 scales, or in DeepSeek-V4.1's 16 E8M0"
        elif target == "gfx942" and dtype != torch.float8_e4m3fnuz:
            rival = "hold OCP e4m3 or, as engines store them on gfx942, e4m3fnuz"
        else:
            return format_of(kv, "fp8_block", latent, rotary, target)
        raise ArgumentError(
            f"kv has rows of {width} bytes, which may {rival}; only the first can be read, with kv_format='fp8_block'"
        )
    if dtype in BYTE_TYPES:
        if width == stored_width("mxfp4", latent, rotary):
            return "mxfp4"
        if width == latent + rotary:
            raise ArgumentError(f"kv has a byte for each of {width} values; kv_format must say fp8 or fp8_fnuz")
        raise ArgumentError(f"kv has rows of {width} bytes, which no format has for {latent} + {rotary} values")
    for name, stored in DTYPES.items():
        if dtype == stored:
            return name
    allowed = ", ".join(map(str, dict.fromkeys(DTYPES.values())))
    raise ArgumentError(f"kv has type {dtype}; it must be one of {allowed}")


def page_size_of(kv: Tensor) -> int:
    return kv.shape[1] if kv.ndim > 2 else 1
