"""The C API of include/mlac/mlac.h, through ctypes."""

import ctypes
import enum
import functools
from collections.abc import Mapping, Sequence
from ctypes import c_char_p, c_int32, c_size_t, c_uint32
from typing import Any, ClassVar

import _mlac_native
from mlac._errors import Error, reworded

ABI_VERSION = 1
_INVALID_ARGUMENT = 1

# The positions of these names are the numbers of the header's enumerators.
KV_FORMATS = ("bf16", "f16", "fp8", "fp8_fnuz", "mxfp4", "fp8_block")
INDEXINGS = ("packed", "page_list", "block_table", "sparse")
PRECISIONS = ("accurate", "fast")


class Backend(enum.IntEnum):
    HIP = 1
    CUDA = 2
    SIMULATOR = 3


class Flag(enum.IntEnum):
    CHECKED = 1 << 0
    NON_CAUSAL = 1 << 1
    SOFT_CAP = 1 << 2
    SINKS = 1 << 3
    BATCH_INVARIANT = 1 << 4
    STATIC_SCALE = 1 << 5
    RAGGED_QUERIES = 1 << 6


def _ints(*names: str) -> list[tuple[str, type[c_int32]]]:
    return [(name, c_int32) for name in names]


class Sized(ctypes.Structure):
    _fields_: ClassVar[Sequence[Any]] = (("struct_size", c_size_t),)

    def __init__(self, **fields: object) -> None:
        super().__init__(struct_size=ctypes.sizeof(self), **fields)


class ContextDesc(Sized):
    _fields_ = (*_ints("backend", "device"), ("target", c_char_p))


class DeviceInfo(Sized):
    _fields_ = (*_ints("backend", "device", "compute_units"), ("target", c_char_p), ("name", c_char_p))


class DecodeDesc(Sized):
    _fields_ = (
        *_ints("format", "latent", "rotary", "page_size"),
        *_ints("heads", "max_queries", "q_dtype", "out_dtype", "indexing", "precision"),
        ("flags", c_uint32),
        *_ints("batch_hint", "length_hint"),
        ("schedule", c_char_p),
        *_ints("workgroups", "reserved"),
        ("variant", c_char_p),
    )


class MergeDesc(Sized):
    _fields_ = (*_ints("heads", "latent", "parts_dtype", "out_dtype"), ("flags", c_uint32))


class AppendDesc(Sized):
    _fields_ = (*_ints("format", "latent", "rotary", "page_size", "input_dtype"), ("flags", c_uint32))


class QuantizeDesc(Sized):
    _fields_ = (*_ints("input_dtype", "output_dtype"), ("flags", c_uint32))


@functools.cache
def library() -> ctypes.CDLL:
    path = _mlac_native.prefix() / "lib" / "libmlac.so"
    try:
        loaded = ctypes.CDLL(str(path))
    except OSError as error:
        raise Error(f"cannot load mlac's runtime: {error}. Install the wheel, or set MLAC_BUILD_DIR") from None
    if loaded.mlac_abi_version() != ABI_VERSION:
        raise Error(f"{path} has ABI version {loaded.mlac_abi_version()}; this package needs {ABI_VERSION}")
    loaded.mlac_last_error.restype = loaded.mlac_plan_describe.restype = c_char_p
    loaded.mlac_plan_workspace_size.restype = c_size_t
    loaded.mlac_plan_destroy.restype = None
    return loaded


def check(status: int, names: Mapping[str, str] | None = None) -> None:
    """Raises the runtime's error, if any. `names` gives Python's words for the C API's."""
    if status == 0:
        return
    message = library().mlac_last_error().decode(errors="replace")
    if status != _INVALID_ARGUMENT:
        raise Error(message)
    raise reworded(message, names or {})
