"""The C API of include/mlac/mlac.h, through ctypes."""

import ctypes
import enum
import functools
import itertools
from collections.abc import Mapping
from ctypes import c_char_p, c_float, c_int32, c_int64, c_size_t, c_uint32, c_void_p

import _mlac_native
from mlac._errors import Error, reworded

ABI_VERSION = 1
MAX_RANK = 4
_INVALID_ARGUMENT = 1

# The positions of these names are the numbers of the header's enumerators.
INDEXINGS = ("packed", "page_list", "block_table", "sparse")
PRECISIONS = ("accurate", "fast")


class Backend(enum.IntEnum):
    HIP = 1
    CUDA = 2
    SIMULATOR = 3


class Aside(enum.IntEnum):
    NONE = 0
    IN_TENSOR = 1
    AFTER_PAGE_ROWS = 2


class Flag(enum.IntEnum):
    CHECKED = 1 << 0
    NON_CAUSAL = 1 << 1
    SOFT_CAP = 1 << 2
    SINKS = 1 << 3
    BATCH_INVARIANT = 1 << 4
    STATIC_SCALE = 1 << 5
    RAGGED_QUERIES = 1 << 6
    WINDOW = 1 << 7
    TREE_MASK = 1 << 8
    CONTEXT_PARALLEL = 1 << 9
    WIDE_INDICES = 1 << 10


class View(ctypes.Structure):
    """An mlac_tensor."""

    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", c_int64 * MAX_RANK),
        ("strides", c_int64 * MAX_RANK),
    )


class _Field(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("type", c_int32), ("offset", c_int32))


_FIELD_TYPES = (View, c_int32, c_uint32, c_float, c_size_t, c_void_p, c_char_p)


@functools.cache
def _structure(name: str) -> type[ctypes.Structure]:
    listed = itertools.takewhile(lambda field: field.name, library().mlac_fields(f"mlac_{name}".encode()))
    fields = [(field.name.decode().removeprefix("cache."), _FIELD_TYPES[field.type]) for field in listed]
    # With no __dict__, a misspelt field is an error.
    return type(name, (ctypes.Structure,), {"_fields_": fields, "__slots__": ()})


def filled(name: str, /, **fields: object) -> ctypes.Structure:
    """A new `mlac_<name>`. The fields of its `cache` go by their own names."""
    structure = _structure(name)
    return structure(struct_size=ctypes.sizeof(structure), **fields)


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
    loaded.mlac_fields.restype = ctypes.POINTER(_Field)
    return loaded


def check(status: int, names: Mapping[str, str] | None = None) -> None:
    """Raises the runtime's error, if any. `names` gives Python's words for the C API's."""
    if status == 0:
        return
    message = library().mlac_last_error().decode(errors="replace")
    if status != _INVALID_ARGUMENT:
        raise Error(message)
    raise reworded(message, names or {})
