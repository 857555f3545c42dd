"""Describes PyTorch's tensors to the C API."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from mlac import _abi
from mlac._errors import ArgumentError, choice, real

FP8_TYPES = (torch.float8_e4m3fn, torch.float8_e4m3fnuz)
WIDE_TYPES = (torch.bfloat16, torch.float16, torch.float32)
Q_TYPES = (torch.bfloat16, torch.float16, *FP8_TYPES)
# Older releases of PyTorch have no types for mxfp4's values and scales.
BYTE_TYPES = tuple(getattr(torch, name, torch.uint8) for name in ("uint8", "float4_e2m1fn_x2", "float8_e8m0fnu"))

# In the order of mlac_dtype.
DTYPES = (*Q_TYPES, torch.float32, torch.int32, torch.uint8, torch.int64, torch.float8_e5m2)
_NUMBERS = {dtype: number for number, dtype in enumerate(DTYPES)}
_NUMBERS |= dict.fromkeys((*BYTE_TYPES, torch.int8, torch.bool), _NUMBERS[torch.uint8])

Scale = Tensor | float
Operand = Tensor | float | None
_LEAST_SCALE = 2.0**-149


def dtype_number(name: str, dtype: torch.dtype, allowed: Sequence[torch.dtype]) -> int:
    return _NUMBERS[allowed[choice(name, dtype, allowed)]]


def adopt(name: str, value: Any, *forms: str) -> Tensor:
    """`value`, or a view of another library's array. Each form, as "[a, b]", allows one rank."""
    if not isinstance(value, Tensor):
        if not hasattr(value, "__dlpack__"):
            raise ArgumentError(f"{name} is a {type(value).__name__}; it must be a tensor or have __dlpack__")
        try:
            value = torch.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError) as error:
            raise ArgumentError(f"{name} cannot be shared through DLPack: {error}") from None
    tensor: Tensor = value
    if forms and tensor.ndim not in [form.count(",") + 1 for form in forms]:
        raise ArgumentError(f"{name} has shape {list(tensor.shape)}; it must be {' or '.join(forms)}")
    return tensor


def adopt_optional(name: str, value: Any, *forms: str) -> Tensor | None:
    return None if value is None else adopt(name, value, *forms)


def as_operand(name: str, value: Any) -> Operand:
    """`value` as something that the C API can be given: a plain tensor or, if `name` is a scale, a number."""
    if value is None:
        return None
    if name.endswith("scale") and (number := split_scale(name, value)[1]):
        return number
    tensor = adopt(name, value)
    if tensor.dtype not in _NUMBERS:
        kind = "scales, sinks and LSEs are torch.float32"
        kind = kind if tensor.is_floating_point() else "indices are torch.int32 or torch.int64"
        raise ArgumentError(f"{name} has type {tensor.dtype}, which no kernel takes; {kind}")
    if tensor.ndim > _abi.MAX_RANK:
        raise ArgumentError(f"{name} has {tensor.ndim} dimensions; the limit is {_abi.MAX_RANK}")
    try:
        tensor.stride()
        tensor.data_ptr()
    except RuntimeError:
        raise ArgumentError(f"{name} has no strided memory of its own; it must be a plain dense tensor") from None
    return tensor


def view_of(dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int] = ()) -> _abi.View:
    """A tensor's layout, with no address."""
    return _abi.View(None, _NUMBERS[dtype], len(shape), tuple(shape), tuple(strides))


def require_on(place: torch.device, operands: Iterable[tuple[str, object]]) -> None:
    for name, operand in operands:
        if isinstance(operand, Tensor) and operand.device != place:
            raise ArgumentError(f"{name} is on {operand.device}; it must be on {place}")


def split_scale(name: str, scale: Any) -> tuple[Tensor | None, float]:
    """A scale as two arguments of an operator, neither of which can hold both kinds. `number or tensor` undoes this."""
    if isinstance(scale, (float, int, numbers.Real)):
        if not real(name, scale) >= _LEAST_SCALE:
            raise ArgumentError(f"{name} is {scale}; it must be above 0")
        return None, float(scale)
    return adopt_optional(name, scale), 0.0
