"""Making and filling caches, in every format."""

import functools
import math
from typing import Any, overload

import torch
from torch import Tensor

from mlac import _abi, _formats
from mlac._abi import Aside
from mlac._device import Device, default_device, device_of, place_named, target_of
from mlac._errors import ArgumentError, renaming, text, whole
from mlac._formats import Format
from mlac._kernel import Kernel, Launch, Launches, operator
from mlac._tensors import FP8_TYPES, WIDE_TYPES, Scale, adopt, dtype_number, split_scale


def allocate_cache(
    pages: int,
    page_size: int,
    kv_format: str = "bf16",
    *,
    latent: int | None = None,
    rotary: int | None = None,
    device: torch.device | str | int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Returns an uninitialized `kv` of [pages, page_size, width], and its `kv_scale` if the format has one.

    The widths are those that the format requires, or else 512 and 64. An fp8 cache's scale starts at 1. Set it before
    the first append.
    """
    for name, size in (("pages", pages), ("page_size", page_size)):
        if whole(name, size) < 0:
            raise ArgumentError(f"{name} is {size}; it must not be negative")
    place = default_device().place if device is None else place_named(device)
    return _allocate(pages, page_size, _formats.named(kv_format, target_of(place), latent, rotary), place)


def _allocate(pages: int, page_size: int, held: Format, place: torch.device) -> tuple[Tensor, Tensor | None]:
    # Engines hold rows of several types as bytes.
    dtype = held.dtype if held.has_tensor_scale or held.dtype.itemsize > 1 else torch.uint8
    width = held.token_bytes // dtype.itemsize
    kv = torch.empty((pages, held.page_bytes(page_size) // dtype.itemsize), dtype=dtype, device=place)
    kv = kv.as_strided((pages, page_size, width), (kv.shape[1], width, 1))
    if held.aside == Aside.IN_TENSOR:
        columns = held.aside_bytes // held.aside_dtype.itemsize
        return kv, kv.new_empty((pages * page_size, columns), dtype=held.aside_dtype)
    return kv, kv.new_ones(1, dtype=torch.float32) if held.has_tensor_scale else None


def append(
    kv: Tensor,
    slots: Tensor,
    latent: Tensor,
    rotary: Tensor | None = None,
    *,
    kv_scale: Scale | None = None,
    kv_format: str | None = None,
    check: bool = False,
) -> None:
    """Stores token i, `latent[i]` and `rotary[i]`, in slot `slots[i]` of the cache, in the cache's format.

    A slot is `page * page_size + offset`, or negative to skip the token. A `kv_scale` for the whole cache is read, and
    one with a row for each slot is written.
    """
    if torch.compiler.is_compiling():
        _append(latent, rotary, slots, kv, *split_scale("kv_scale", kv_scale), kv_format, check)
    else:
        _appends.run((latent, rotary, slots, kv, kv_scale), (kv_format, check))


@functools.cache
def append_kernel(device: Device, held: Format, page_size: int, dtype: torch.dtype, wide: bool, check: bool) -> Kernel:
    return Kernel(
        device,
        "append",
        {},
        format=held.number,
        latent=held.latent,
        rotary=held.rotary,
        page_size=whole("page_size", page_size),
        input_dtype=dtype_number("the type of latent", dtype, WIDE_TYPES),
        flags=_abi.Flag.WIDE_INDICES * wide | _abi.Flag.CHECKED * check,
    )


def _prepare_append(operands: tuple[Any, ...], options: tuple[Any, ...]) -> Launch:
    (latent, rotary, slots, kv, kv_scale), (kv_format, check) = operands, options
    forms = ("[tokens, width]", "[tokens, 1, width]", "[1, tokens, 1, width]")
    widths = (
        adopt("latent", latent, *forms).shape[-1],
        0 if rotary is None else adopt("rotary", rotary, *forms).shape[-1],
    )
    device = device_of("kv", adopt("kv", kv, *_formats.CACHE_FORMS).device)
    held = _formats.held_in(kv, kv_scale, kv_format, *widths, device.target)
    wide = adopt("slots", slots).dtype == torch.int64
    kernel = append_kernel(device, held, _formats.page_size_of("kv", kv, held), latent.dtype, wide, bool(check))
    return Launch(kernel, dict(zip(_APPENDED, operands, strict=True)))


_APPENDED = ("latent", "rotary", "slots", "kv", "kv_scale")
_appends = Launches(_APPENDED, _prepare_append)


@operator("append", "kv", "kv_scale")
def _append(
    latent: Tensor,
    rotary: Tensor | None,
    slots: Tensor,
    kv: Tensor,
    kv_scale: Tensor | None,
    scale_value: float,
    kv_format: str | None,
    check: bool,
) -> None:
    _appends.run((latent, rotary, slots, kv, scale_value or kv_scale), (kv_format, check))


@overload
def quantize(
    values: Tensor, kv_format: str = "fp8", *, scale: Tensor | None = None, latent: int | None = None
) -> tuple[Tensor, Tensor | None]: ...
@overload
def quantize(
    values: Tensor, kv_format: str = "fp8", *, scale: float, latent: int | None = None
) -> tuple[Tensor, float]: ...
@renaming(kv="values")
def quantize(
    values: Tensor, kv_format: str = "fp8", *, scale: Scale | None = None, latent: int | None = None
) -> tuple[Tensor, Scale | None]:
    """Returns `values`, whose last axis is a token, in a cache format, and its `kv_scale` if the format has one.

    The two e4m3 formats take a tensor of any shape, so Q too. Formats with one scale saturate by `scale` if it is given,
    and otherwise choose the largest finite magnitude over the format's maximum. Where a format's pages are laid out as a
    whole, `values` has the cache's own form, such as [pages, page_size, width].
    """
    tensor, number = split_scale("scale", scale)
    call = _quantize_operator if torch.compiler.is_compiling() else _quantize
    stored, *made = call(adopt("values", values).contiguous(), text("kv_format", kv_format), tensor, number, latent)
    return stored, made[0] if made else number or tensor


def _format_for(values: Tensor, kv_format: str, latent: int | None) -> Format:
    if values.dtype not in WIDE_TYPES:
        raise ArgumentError(f"the type of values is {values.dtype}; it must be bfloat16, float16 or float32")
    target = target_of(values.device)
    # Only a format's own name settles its widths, so the usual ones serve to find out whether it has any.
    usual = _formats.named(kv_format, target)
    if usual.has_tensor_scale and usual.dtype in FP8_TYPES:
        return usual
    width = int(values.shape[-1]) if values.ndim else 0
    if latent is None:
        latent = usual.latent if width == usual.latent + usual.rotary else width - _formats.DEFAULT_ROTARY
    if not 0 < whole("latent", latent) <= width:
        raise ArgumentError(f"latent is {latent}; it must be above 0 and at most the width of values, {width}")
    return _formats.named(kv_format, target, latent, width - latent)


def _unfilled(values: Tensor, held: Format, has_scale: bool) -> list[Tensor]:
    """What `quantize` makes: the stored values, and their `kv_scale` unless there is none or the caller has it."""
    if held.has_tensor_scale:
        scale = [] if has_scale else [values.new_empty(1, dtype=torch.float32)]
        return [torch.empty_like(values, dtype=held.dtype), *scale]
    if has_scale:
        raise ArgumentError(f"scale is given, but {held.name} has no scale for the whole tensor")
    *leading, _ = values.shape
    if held.aside == Aside.AFTER_PAGE_ROWS:
        adopt("values", values, *_formats.CACHE_FORMS)
        pages, page_size = leading[0], math.prod(leading[1:])
    else:
        pages, page_size = math.prod(leading), 1
    kv, kv_scale = _allocate(pages, page_size, held, values.device)
    return [kv.view(*leading, kv.shape[-1]), *([] if kv_scale is None else [kv_scale])]


def _quantize(values: Tensor, kv_format: str, scale: Tensor | None, number: float, latent: int | None) -> list[Tensor]:
    device_of("values", values.device)
    given = number or scale
    held = _format_for(values, kv_format, latent)
    results = _unfilled(values, held, given is not None)
    stored, kv_scale = results[0], results[1] if results[1:] else given
    if held.has_tensor_scale and held.dtype in FP8_TYPES:
        _run_quantize(values, stored, kv_scale, static=given is not None)
        return results
    rows = values.view(-1, values.shape[-1])
    if held.has_tensor_scale and given is None:
        largest = rows.abs().nan_to_num(0, 0).amax().float() if len(rows) else results[1].zero_()
        least = torch.finfo(torch.float32).tiny
        results[1].copy_((largest / torch.finfo(held.dtype).max).clamp_min(least).where(largest > 0, 1))
    kv = stored if held.aside == Aside.AFTER_PAGE_ROWS else stored.view(-1, stored.shape[-1])
    slots = torch.arange(len(rows), dtype=torch.int32, device=rows.device)
    rotary = rows[:, held.latent :] if held.rotary else None
    append(kv, slots, rows[:, : held.latent], rotary, kv_scale=kv_scale, kv_format=held.name)
    return results


_quantize_operator = torch.library.custom_op("mlac::quantize", _quantize, mutates_args=())


@_quantize_operator.register_fake
def _(values: Tensor, kv_format: str, scale: Tensor | None, number: float, latent: int | None) -> list[Tensor]:
    return _unfilled(values, _format_for(values, kv_format, latent), bool(number) or scale is not None)


def to_fp8(values: Tensor, stored: Tensor, scale: Tensor, *, static: bool) -> None:
    """Sets `stored` to `values / scale`. Unless it is static, the scale is set first."""
    if static:
        _quantize_static(values, stored, scale)
    else:
        _quantize_dynamic(values, stored, scale)


@functools.cache
def _quantize_kernel(device: Device, input_dtype: torch.dtype, output_dtype: torch.dtype, static: bool) -> Kernel:
    return Kernel(
        device,
        "quantize",
        {"input": "values", "output": "out"},
        input_dtype=dtype_number("the type of values", input_dtype, WIDE_TYPES),
        output_dtype=dtype_number("the type of out", output_dtype, FP8_TYPES),
        flags=_abi.Flag.STATIC_SCALE * static,
    )


def _prepare_quantize(operands: tuple[Any, ...], options: tuple[bool]) -> Launch:
    values, stored, scale = operands
    kernel = _quantize_kernel(device_of("values", values.device), values.dtype, stored.dtype, *options)
    return Launch(kernel, {"input": values, "output": stored, "scale": scale})


_quantizes = Launches(("values", "out", "scale"), _prepare_quantize)


def _run_quantize(values: Tensor, stored: Tensor, scale: Scale | None, static: bool) -> None:
    if values.ndim > _abi.MAX_RANK and values.is_contiguous() and stored.is_contiguous():
        values, stored = values.view(-1), stored.view(-1)
    _quantizes.run((values, stored, scale), (static,))


@operator("quantize_static", "stored")
def _quantize_static(values: Tensor, stored: Tensor, scale: Tensor) -> None:
    _run_quantize(values, stored, scale, static=True)


@operator("quantize_dynamic", "stored", "scale")
def _quantize_dynamic(values: Tensor, stored: Tensor, scale: Tensor) -> None:
    _run_quantize(values, stored, scale, static=False)
