"""How each cache format looks as a tensor. The runtime has the table."""

import ctypes
import functools
from typing import NamedTuple

import torch
from torch import Tensor

from mlac import _abi
from mlac._abi import Aside
from mlac._errors import ArgumentError, text, whole
from mlac._tensors import BYTE_TYPES, DTYPES, Operand, view_of

CACHE_FORMS = ("[slots, width]", "[pages, page_size, width]", "[pages, page_size, 1, width]")
DEFAULT_LATENT, DEFAULT_ROTARY = 512, 64
MX_BLOCK = 32
UNTYPED = (*BYTE_TYPES, torch.int8)
_UNKNOWN = -1


class Format(NamedTuple):
    """A format at some widths. The fields are those of mlac_format_info."""

    name: str
    number: int
    latent: int
    rotary: int
    dtype: torch.dtype
    has_tensor_scale: bool
    row_bytes: int
    aside: Aside
    aside_bytes: int
    aside_dtype: torch.dtype
    page_alignment: int

    @property
    def token_bytes(self) -> int:
        """What a token has in `kv` itself."""
        return self.row_bytes + (self.aside_bytes if self.aside == Aside.AFTER_PAGE_ROWS else 0)

    def page_bytes(self, page_size: int) -> int:
        """A page with the padding that engines give it."""
        size = page_size * self.token_bytes
        return size + -size % max(self.page_alignment, 1)


@functools.cache
def _described(number: int, latent: int, rotary: int) -> Format:
    info = _abi.filled("format_info")
    _abi.check(_abi.library().mlac_describe_format((ctypes.c_int32 * 4)(number, latent, rotary, 1), ctypes.byref(info)))
    return Format(
        info.name.decode(),
        number,
        latent if info.latent == _UNKNOWN else info.latent,
        rotary if info.rotary == _UNKNOWN else info.rotary,
        DTYPES[info.dtype],
        bool(info.has_tensor_scale),
        info.row_bytes,
        Aside(info.aside),
        info.aside_bytes,
        DTYPES[info.aside_dtype],
        info.page_alignment,
    )


def _number(prefix: str, name: str | None, target: str | None, **clues: object) -> int:
    argument, number = f"{prefix}kv_format", ctypes.c_int32()
    query = _abi.filled("format_query", target=target and target.encode(), **clues)
    query.name = text(argument, name).encode()
    status = _abi.library().mlac_find_format(ctypes.byref(query), ctypes.byref(number))
    _abi.check(status, {"kv_format": argument, "kv": f"{prefix}kv"})
    return number.value


def named(
    kv_format: str, target: str | None, latent: int | None = None, rotary: int | None = None, prefix: str = ""
) -> Format:
    """What mlac or an engine means by a name. A width that is None is the format's own, or else the usual one."""
    if not kv_format:
        raise ArgumentError(f"{prefix}kv_format is {kv_format!r}; it must name a format")
    widths = {
        "latent": DEFAULT_LATENT if latent is None else whole("latent", latent),
        "rotary": DEFAULT_ROTARY if rotary is None else whole("rotary", rotary),
    }
    return _fitting(_described(_number(prefix, kv_format, target, **widths), *widths.values()), latent, rotary)


def _fitting(found: Format, latent: int | None, rotary: int | None) -> Format:
    for name, given, required in ("latent", latent, found.latent), ("rotary", rotary, found.rotary):
        if given not in (None, required):
            raise ArgumentError(f"{name} is {given}; with a cache in {found.name} it must be {required}")
    return found


def held_in(
    kv: Tensor,
    kv_scale: Operand,
    kv_format: str | None,
    latent: int,
    rotary: int,
    target: str | None,
    prefix: str = "",
) -> Format:
    """The format that is named, or else the only one that the tensors can mean on `target`."""
    clues = {"kv": kv, "kv_scale": kv_scale}
    views = {name: view_of(each.dtype, each.shape) for name, each in clues.items() if isinstance(each, Tensor)}
    widths = {"latent": whole("latent", latent), "rotary": whole("rotary", rotary)}
    try:
        number = _number(prefix, kv_format, target, **widths, **views)
    except ArgumentError as error:
        raise (error if kv_format else ArgumentError(f"{prefix}kv has shape {list(kv.shape)}: {error}")) from None
    found = _fitting(_described(number, latent, rotary), latent, rotary)
    if kv.dtype != found.dtype and (kv.dtype not in UNTYPED or found.dtype.itemsize > 1):
        raise ArgumentError(f"{prefix}kv has type {kv.dtype}, which a cache in {found.name} cannot have")
    return found


def format_of(
    kv: Tensor, kv_format: str | None, latent: int, rotary: int, target: str | None, kv_scale: Operand = None
) -> str:
    return held_in(kv, kv_scale, kv_format, latent, rotary, target).name


def page_size_of(name: str, kv: Tensor, held: Format) -> int:
    if kv.ndim > 2:
        return kv.shape[1]
    if held.aside != Aside.AFTER_PAGE_ROWS:
        return 1
    # Each row is a whole page, whose padding is less than a token.
    size = kv.shape[1] // held.token_bytes
    if size == 0 or kv.shape[1] not in (size * held.token_bytes, held.page_bytes(size)):
        raise ArgumentError(
            f"{name} has rows of {kv.shape[1]} bytes, which are not pages in {held.name}; "
            f"give it the shape [pages, page_size, {held.token_bytes}]"
        )
    return size
