"""Combines decodes over disjoint sets of keys."""

import functools

import torch
from torch import Tensor

from mlac._device import Device, device_of
from mlac._errors import whole
from mlac._kernel import Kernel, Launch, Launches, operator
from mlac._tensors import WIDE_TYPES, adopt, dtype_number


def merge(
    parts: Tensor, part_lse: Tensor, *, out: Tensor | None = None, lse: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Returns the output and LSE over all keys, from those over disjoint sets of them.

    `parts` is [parts, tokens, heads, latent], and `part_lse` is float32 [parts, tokens, heads].
    """
    parts = adopt("parts", parts, "[parts, tokens, heads, latent]")
    out = parts.new_empty(parts.shape[1:]) if out is None else adopt("out", out)
    lse = parts.new_empty(parts.shape[1:3], dtype=torch.float32) if lse is None else adopt("lse", lse)
    _merge(parts, adopt("part_lse", part_lse), out, lse)
    return out, lse


@functools.cache
def _kernel(device: Device, heads: int, latent: int, parts_dtype: torch.dtype, out_dtype: torch.dtype) -> Kernel:
    return Kernel(
        device,
        "merge",
        {},
        heads=whole("heads", heads),
        latent=whole("latent", latent),
        parts_dtype=dtype_number("the type of parts", parts_dtype, WIDE_TYPES),
        out_dtype=dtype_number("the type of out", out_dtype, WIDE_TYPES),
    )


def _prepare(operands: tuple[Tensor, ...], options: tuple[()]) -> Launch:
    parts, _, out, _ = operands
    kernel = _kernel(device_of("parts", parts.device), parts.shape[2], parts.shape[3], parts.dtype, out.dtype)
    return Launch(kernel, dict(zip(_NAMES, operands, strict=True)))


_NAMES = ("parts", "part_lse", "out", "lse")
_launches = Launches(_NAMES, _prepare)


@operator("merge", "out", "lse")
def _merge(parts: Tensor, part_lse: Tensor, out: Tensor, lse: Tensor) -> None:
    _launches.run((parts, part_lse, out, lse))
