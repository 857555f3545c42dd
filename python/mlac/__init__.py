"""MLA decode for PyTorch, on kernels from the mlac compiler. docs/python.md is the manual."""

from mlac._cache import allocate_cache, append, quantize
from mlac._decode import decode
from mlac._device import use_simulator
from mlac._dump import dump
from mlac._errors import ArgumentError, Error
from mlac._merge import merge
from mlac._plan import DecodePlan
from mlac._warm_up import warm_up

__version__ = "0.1.0"
__all__ = [
    "ArgumentError",
    "DecodePlan",
    "Error",
    "allocate_cache",
    "append",
    "decode",
    "dump",
    "merge",
    "quantize",
    "use_simulator",
    "warm_up",
]
