"""AITER's quantizers for Q and the cache."""

import torch
from torch import Tensor

import mlac
from mlac._cache import to_fp8
from mlac._errors import ArgumentError, renaming
from mlac._formats import MX_BLOCK
from mlac._tensors import adopt
from mlac.compat import aiter_dtypes

__all__ = [
    "dynamic_mxfp4_quant",
    "dynamic_per_tensor_quant",
    "dynamic_per_tensor_quant_fp8_i8",
    "e8m0_to_f32",
    "mxfp4_to_f32",
    "static_per_tensor_quant",
    "static_per_tensor_quant_fp8_i8",
]

_E2M1_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


@renaming(values="input")
def static_per_tensor_quant(out: Tensor, input: Tensor, scale: Tensor) -> None:
    """Sets `out` to `input / scale`, saturating."""
    to_fp8(adopt("input", input).contiguous(), adopt("out", out), scale, static=True)


@renaming(values="input")
def dynamic_per_tensor_quant(out: Tensor, input: Tensor, scale: Tensor) -> None:
    """Sets `scale` to the largest magnitude over the format's maximum, and `out` to `input / scale`."""
    to_fp8(adopt("input", input).contiguous(), adopt("out", out), scale, static=False)


def static_per_tensor_quant_fp8_i8(qx: Tensor, x_in: Tensor, scale_in: Tensor) -> Tensor:
    static_per_tensor_quant(qx, x_in, scale_in)
    return qx


def dynamic_per_tensor_quant_fp8_i8(qx: Tensor, x_in: Tensor, scale_out: Tensor) -> tuple[Tensor, Tensor]:
    dynamic_per_tensor_quant(qx, x_in, scale_out)
    return qx, scale_out


@renaming(values="x")
def dynamic_mxfp4_quant(x: Tensor, scaling_mode: str = "even", shuffle: bool = False) -> tuple[Tensor, Tensor]:
    """Cache rows, [tokens, latent + 64], as mxfp4 values and their scales."""
    if shuffle or scaling_mode != "even":
        raise ArgumentError("shuffle and scaling_mode must have their defaults; mlac makes only caches for a decode")
    values, scales = mlac.quantize(_saturated(adopt("x", x)), "mxfp4")
    assert scales is not None
    return values.view(aiter_dtypes.fp4x2), scales.view(aiter_dtypes.fp8_e8m0)


def _saturated(x: Tensor) -> Tensor:
    """`x`, clamped as AITER's scales clamp it, so that mlac chooses the same ones.

    mlac takes the next scale as soon as a block's largest value would pass 6. AITER does so only from 7.
    """
    if not x.is_floating_point() or x.ndim == 0 or x.shape[-1] % MX_BLOCK:
        raise ArgumentError(f"x is {x.dtype} {list(x.shape)}; it must have rows of floats, in blocks of {MX_BLOCK}")
    blocks = torch.unflatten(x, -1, (-1, MX_BLOCK))
    largest = blocks.abs().amax(-1, keepdim=True).float()
    # Adding a quarter to the mantissa carries from 1.75. No scale is below 2^-127, a quarter of exponent field 2.
    exponent = ((largest.view(torch.int32) + (1 << 21)) >> 23).clamp(2, 254)
    limit = ((exponent << 23).view(torch.float32) * 1.5).where(largest.isfinite(), torch.inf).to(x.dtype)
    return blocks.clamp(-limit, limit).flatten(-2)


def mxfp4_to_f32(x: Tensor) -> Tensor:
    """Unpacks pairs of E2M1 values, for reference code."""
    pairs = x.view(torch.uint8).long()
    magnitudes = torch.tensor(_E2M1_MAGNITUDES, dtype=torch.float32, device=x.device)
    return torch.cat([magnitudes, -magnitudes])[torch.stack([pairs & 15, pairs >> 4], dim=-1).flatten(-2)]


def e8m0_to_f32(scale_e8m0_biased: Tensor) -> Tensor:
    """Unpacks E8M0 scales, for reference code."""
    exponents = scale_e8m0_biased.view(torch.uint8)
    return torch.exp2(exponents.double() - 127).float().masked_fill(exponents == 255, torch.nan)
