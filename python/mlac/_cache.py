"""Making and filling caches, in every format."""

import functools

import torch
from torch import Tensor

from mlac import _abi, _formats
from mlac._device import Device, default_device, device_of, place_named
from mlac._errors import ArgumentError, renaming, whole
from mlac._kernel import Kernel, operator
from mlac._tensors import FP8_TYPES, WIDE_TYPES, adopt, adopt_optional, dtype_number


def allocate_cache(
    pages: int,
    page_size: int,
    kv_format: str = "bf16",
    *,
    latent: int = 512,
    rotary: int = 64,
    device: torch.device | str | int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Returns an uninitialized `kv` of [pages, page_size, width], and its `kv_scale` if the format has one.

    An fp8 cache's scale starts at 1. Set it before the first append.
    """
    kv_format = _formats.normalize(kv_format)
    for name, size in (("pages", pages), ("page_size", page_size), ("latent", latent), ("rotary", rotary)):
        if whole(name, size) < 0:
            raise ArgumentError(f"{name} is {size}; it must not be negative")
    place = default_device().place if device is None else place_named(device)
    return _allocate(pages, page_size, kv_format, latent, rotary, place)


def _allocate(
    pages: int, page_size: int, kv_format: str, latent: int, rotary: int, device: torch.device
) -> tuple[Tensor, Tensor | None]:
    dtype = _formats.DTYPES[kv_format]
    kv = torch.empty((pages, page_size, _formats.stored_width(kv_format, latent, rotary)), dtype=dtype, device=device)
    if kv_format == "mxfp4":
        return kv, kv.new_empty((pages * page_size, (latent + rotary) // _formats.MX_BLOCK))
    return kv, kv.new_ones(1, dtype=torch.float32) if dtype in FP8_TYPES else None


def append(
    kv: Tensor,
    slots: Tensor,
    latent: Tensor,
    rotary: Tensor | None = None,
    *,
    kv_scale: Tensor | None = None,
    kv_format: str | None = None,
    check: bool = False,
) -> None:
    """Stores token i, `latent[i]` and `rotary[i]`, in slot `slots[i]` of the cache, in the cache's format.

    A slot is `page * page_size + offset`, or negative to skip the token. `kv_scale` is read for fp8, and written for
    mxfp4.
    """
    _launch_append(
        adopt("latent", latent, "[tokens, latent]"),
        adopt_optional("rotary", rotary, "[tokens, rotary]"),
        adopt("slots", slots),
        adopt("kv", kv, *_formats.CACHE_FORMS),
        adopt_optional("kv_scale", kv_scale),
        kv_format,
        check,
    )


@renaming(kv="values")
def quantize(
    values: Tensor, kv_format: str = "fp8", *, scale: Tensor | None = None, latent: int | None = None
) -> tuple[Tensor, Tensor | None]:
    """Returns `values`, whose last axis is a token, in a cache format, and its scale if the format has one.

    The two fp8 formats take a tensor of any shape, so Q too. They saturate by `scale` if it is given, and otherwise
    choose the largest finite magnitude over the format's maximum.
    """
    values = adopt("values", values).contiguous()
    kv_format = _formats.normalize(kv_format)
    if _formats.DTYPES[kv_format] in FP8_TYPES:
        stored = torch.empty_like(values, dtype=_formats.DTYPES[kv_format])
        used = values.new_empty(1, dtype=torch.float32) if scale is None else adopt("scale", scale)
        to_fp8(values, stored, used, static=scale is not None)
        return stored, used

    if scale is not None:
        raise ArgumentError(f"scale is given, but {kv_format} has no scale for the whole tensor")
    if values.dtype not in WIDE_TYPES:
        raise ArgumentError(f"the type of values is {values.dtype}; it must be bfloat16, float16 or float32")
    width = values.shape[-1] if values.ndim else 0
    latent = width - _formats.DEFAULT_ROTARY if latent is None else whole("latent", latent)
    if not 0 < latent <= width:
        raise ArgumentError(f"latent is {latent}; it must be above 0 and at most the width of values, {width}")
    rows = values.view(-1, width)
    kv, kv_scale = _allocate(len(rows), 1, kv_format, latent, width - latent, rows.device)
    slots = torch.arange(len(rows), dtype=torch.int32, device=rows.device)
    rotary = rows[:, latent:] if latent < width else None
    append(kv, slots, rows[:, :latent], rotary, kv_scale=kv_scale, kv_format=kv_format)
    return kv.view(*values.shape[:-1], kv.shape[-1]), kv_scale


def to_fp8(values: Tensor, stored: Tensor, scale: Tensor, *, static: bool) -> None:
    """Sets `stored` to `values / scale`. Unless it is static, the scale is set first."""
    if static:
        _launch_static(values, stored, scale)
    else:
        _launch_dynamic(values, stored, scale)


@functools.cache
def _append_kernel(
    device: Device, kv_format: str, latent: int, rotary: int, page_size: int, dtype: torch.dtype, check: bool
) -> Kernel:
    desc = _abi.AppendDesc(
        format=_abi.KV_FORMATS.index(kv_format),
        latent=whole("latent", latent),
        rotary=whole("rotary", rotary),
        page_size=whole("page_size", page_size),
        input_dtype=dtype_number("the type of latent", dtype, WIDE_TYPES),
        flags=_abi.Flag.CHECKED if check else 0,
    )
    return Kernel(device, "append", desc, {name: name for name in ("latent", "rotary", "slots", "kv", "kv_scale")})


@operator("append", "kv", "kv_scale")
def _launch_append(
    latent: Tensor,
    rotary: Tensor | None,
    slots: Tensor,
    kv: Tensor,
    kv_scale: Tensor | None,
    kv_format: str | None,
    check: bool,
) -> None:
    widths = (latent.shape[1], 0 if rotary is None else rotary.shape[1])
    device = device_of("kv", kv.device)
    kv_format = _formats.format_of(kv, kv_format, *widths, device.target)
    kernel = _append_kernel(device, kv_format, *widths, _formats.page_size_of(kv), latent.dtype, bool(check))
    kernel.run((latent, rotary, slots, kv, kv_scale))


@functools.cache
def _quantize_kernel(device: Device, input_dtype: torch.dtype, output_dtype: torch.dtype, static: bool) -> Kernel:
    desc = _abi.QuantizeDesc(
        input_dtype=dtype_number("the type of values", input_dtype, WIDE_TYPES),
        output_dtype=dtype_number("the type of out", output_dtype, FP8_TYPES),
        flags=_abi.Flag.STATIC_SCALE if static else 0,
    )
    return Kernel(device, "quantize", desc, {"input": "values", "output": "out", "scale": "scale"}, workspace=True)


def _run_quantize(values: Tensor, stored: Tensor, scale: Tensor, static: bool) -> None:
    kernel = _quantize_kernel(device_of("values", values.device), values.dtype, stored.dtype, static)
    if values.ndim > 4 and values.is_contiguous() and stored.is_contiguous():
        values, stored = values.view(-1), stored.view(-1)
    kernel.run((values, stored, scale))


@operator("quantize_static", "stored")
def _launch_static(values: Tensor, stored: Tensor, scale: Tensor) -> None:
    _run_quantize(values, stored, scale, static=True)


@operator("quantize_dynamic", "stored", "scale")
def _launch_dynamic(values: Tensor, stored: Tensor, scale: Tensor) -> None:
    _run_quantize(values, stored, scale, static=False)
