"""A plan of the C API, and how its runs become PyTorch operators."""

import ctypes
import functools
import json
import logging
import struct
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec

import torch
from torch import Tensor

from mlac import _abi
from mlac._device import Device, Simulator
from mlac._errors import Error
from mlac._tensors import ABSENT, TENSOR_FORMAT, layout, require_passable

_P = ParamSpec("_P")
_QUIET_SECONDS = 5

# Destroying a plan frees device memory, which would break a graph capture that a garbage collection
# happened to interrupt. So a plan waits here until the next one is made.
_retired: list[ctypes.c_void_p] = []
_retired_lock = threading.Lock()


class Kernel:
    """One operation, compiled for one device. Its runs share no memory, so they may overlap in any way.

    `operands` maps the C name of each tensor, in the order of the operation's `args` structure, to its
    Python name. `scalars` is the `struct` format of the fields after those, and `workspace` says whether the
    structure has one before its stream.
    """

    def __init__(
        self,
        device: Device,
        operation: str,
        desc: _abi.Sized,
        operands: Mapping[str, str],
        scalars: str = "",
        *,
        workspace: bool = False,
    ) -> None:
        if device.is_capturing():
            raise Error(f"cannot plan a new {operation} kernel during graph capture; make the same call once before it")
        library = _abi.library()
        with _retired_lock:
            while _retired:
                library.mlac_plan_destroy(_retired.pop())

        self.device = device
        self._plan = ctypes.c_void_p()
        notice = f"mlac is compiling a {operation} kernel for {device.target}; later runs will find it in the cache"
        progress = threading.Timer(_QUIET_SECONDS, logging.getLogger("mlac").warning, [notice])
        progress.start()
        try:
            make = getattr(library, f"mlac_plan_{operation}")
            _abi.check(make(device.context, ctypes.byref(desc), ctypes.byref(self._plan)))
        finally:
            progress.cancel()
        weakref.finalize(self, _retired.append, self._plan)

        self._workspace_size: int | None = library.mlac_plan_workspace_size(self._plan) if workspace else None
        # This form of the call has the fewest arguments to parse.
        self._allocate = torch.empty(0, dtype=torch.uint8, device=device.place).new_empty
        self._operands = operands
        self._run = getattr(library, f"mlac_{operation}")
        args = struct.Struct(f"=Q{TENSOR_FORMAT * len(operands)}{scalars}{'QQ' if workspace else ''}Q")
        self._pack, self._args_size = args.pack, args.size
        self._index = -1 if device.place.index is None else device.place.index
        self._simulator = device if isinstance(device, Simulator) else None

    def describe(self) -> dict[str, Any]:
        description: dict[str, Any] = json.loads(_abi.library().mlac_plan_describe(self._plan))
        return description

    def run(self, tensors: Sequence[Tensor | None], scalars: Sequence[float] = ()) -> None:
        """Enqueues the kernel on the current stream. This is most of a plan's host time, so it is one flat loop."""
        fields: list[object] = [self._args_size]
        index = self._index
        try:
            for tensor in tensors:
                if tensor is None:
                    fields += ABSENT
                elif tensor.get_device() == index:
                    fields += tensor.data_ptr(), layout(tensor.dtype, tensor.shape, tensor.stride())
                else:
                    raise LookupError("a tensor is on another device")
        except (AttributeError, LookupError, RuntimeError, struct.error):
            require_passable(self._operands.values(), tensors, self.device.place)
            raise
        fields += scalars
        workspace = None
        if self._workspace_size is not None:
            # PyTorch hands this memory out again only to later work of the same stream, or of the same graph's pool.
            workspace = self._allocate(self._workspace_size)
            fields += workspace.data_ptr(), self._workspace_size
        fields.append(self.device.stream())

        if self._simulator is None:
            status = self._run(self._plan, self._pack(*fields))
        else:
            # Other kinds of tensor share the CPU's index.
            require_passable(self._operands.values(), tensors, self.device.place)
            with self._simulator.mapping((*tensors, workspace)):
                status = self._run(self._plan, self._pack(*fields))
        if status:
            _abi.check(status, {**self._operands, **_FLAG_NAMES})


_FLAG_NAMES = {"MLAC_SINKS": "sinks=True", "MLAC_SOFT_CAP": "soft_cap=True", "MLAC_PACKED": "'packed'"}


def operator(name: str, *mutated: str) -> Callable[[Callable[_P, None]], Callable[_P, None]]:
    """Registers a function as `torch.ops.mlac.<name>`, which is what torch.compile then sees.

    Eager calls go straight to the function: the dispatcher would take longer than a small decode.
    """

    def register(function: Callable[_P, None]) -> Callable[_P, None]:
        custom_op = torch.library.custom_op(f"mlac::{name}", function, mutates_args=mutated)

        @functools.wraps(function)
        def call(*args: _P.args, **kwargs: _P.kwargs) -> None:
            if torch.compiler.is_compiling():
                custom_op(*args, **kwargs)
            else:
                function(*args, **kwargs)

        return call

    return register
