"""A plan of the C API, its launches, and how they become PyTorch operators."""

import ctypes
import functools
import json
import logging
import numbers
import struct
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import itemgetter
from typing import Any, ParamSpec

import torch
from torch import Tensor

from mlac import _abi, _device
from mlac._device import Device, Simulator
from mlac._errors import Error
from mlac._tensors import Operand, as_operand, require_on, view_of

_P = ParamSpec("_P")
_QUIET_SECONDS = 5
_ADDRESS_BYTES = 8
_MOST_LAUNCHES = 4096

# Destroying a plan frees device memory, which would break a graph capture that a garbage collection
# happened to interrupt. So a plan waits here until the next one is made.
_retired: list[ctypes.c_void_p] = []
_retired_lock = threading.Lock()


class Kernel:
    """One operation, compiled for one device. Its runs share no memory, so they may overlap in any way.

    `desc` has the fields of the operation's description. `words` gives Python's words for the C API's, where they differ.
    """

    def __init__(self, device: Device, operation: str, words: Mapping[str, str], /, **desc: object) -> None:
        if device.is_capturing():
            raise Error(f"cannot plan a new {operation} kernel during graph capture; make the same call once before it")
        library = _abi.library()
        with _retired_lock:
            while _retired:
                library.mlac_plan_destroy(_retired.pop())

        self.device, self.operation, self.words = device, operation, words
        self.plan = ctypes.c_void_p()
        notice = f"mlac is compiling a {operation} kernel for {device.target}; later runs will find it in the cache"
        progress = threading.Timer(_QUIET_SECONDS, logging.getLogger("mlac").warning, [notice])
        progress.start()
        try:
            make, wanted = getattr(library, f"mlac_plan_{operation}"), _abi.filled(f"{operation}_desc", **desc)
            _abi.check(make(device.context, ctypes.byref(wanted), ctypes.byref(self.plan)))
        finally:
            progress.cancel()
        weakref.finalize(self, _retired.append, self.plan)

        self.workspace_size: int = library.mlac_plan_workspace_size(self.plan)
        self.run = getattr(library, f"mlac_{operation}")
        self.simulator = device if isinstance(device, Simulator) else None

    def describe(self) -> dict[str, Any]:
        description: dict[str, Any] = json.loads(_abi.library().mlac_plan_describe(self.plan))
        return description


class Launch:
    """The arguments of a run, ready but for the addresses of its tensors, its workspace and its stream.

    `operands` has the C name of each tensor, or of a scale that is a number, and `scalars` has the other fields.
    """

    def __init__(self, kernel: Kernel, operands: Mapping[str, Operand], /, **scalars: object) -> None:
        require_on(kernel.device.place, ((kernel.words.get(name, name), each) for name, each in operands.items()))
        args, holes = _abi.filled(f"{kernel.operation}_args", **scalars), []
        for name, operand in operands.items():
            if isinstance(operand, Tensor):
                setattr(args, name, view_of(operand.dtype, operand.shape, operand.stride()))
                holes.append(name)
            elif operand is not None:
                setattr(args, f"{name}_value", operand)
        if kernel.workspace_size:
            args.workspace_size = kernel.workspace_size
            holes.append("workspace")
        offsets = [getattr(type(args), name).offset for name in (*holes, "stream")]

        # A run lists its addresses and then these pieces, and `arrange` interleaves them.
        whole, start, order = bytes(args), 0, []
        self.pieces: list[bytes] = []
        for offset in sorted(offsets):
            order += [len(offsets) + len(self.pieces), offsets.index(offset)]
            self.pieces.append(whole[start:offset])
            start = offset + _ADDRESS_BYTES
        self.pieces.append(whole[start:])
        self.arrange = itemgetter(*order, -1)
        self.pack = struct.Struct("=" + "Q".join(f"{len(piece)}s" for piece in self.pieces)).pack
        self.kernel = kernel


class Launches:
    """Runs an operation, and keeps the launch for each kind of call: its options, and its tensors' layouts.

    `prepare` gets the operands, in the order of `names`, and the options. It checks them and chooses the kernel, once.
    The runtime checks every run, and no address is kept.
    """

    def __init__(self, names: Sequence[str], prepare: Callable[[Any, Any], Launch]) -> None:
        self._names, self._prepare = names, prepare
        self._known: dict[Hashable, Launch] = {}

    def run(self, operands: Sequence[Any], options: tuple[Any, ...] = ()) -> None:
        """Enqueues the kernel on the current stream. This is a call's host time, so it does as little as it can."""
        try:
            kind, fields = _inspect(operands, options)
            launch = self._known.get(kind)
        except (AttributeError, RuntimeError, TypeError):
            launch = None
        if launch is None:
            operands = tuple(map(as_operand, self._names, operands))
            kind, fields = _inspect(operands, options)
            launch = self._learn(kind, operands, options)

        kernel = launch.kernel
        device, size = kernel.device, kernel.workspace_size
        stream = device.stream()
        if size:
            # PyTorch hands this memory out again only to later work of the same stream, or of the same graph's pool.
            fields.append(workspace := device.allocate(size, stream))
        try:
            fields += stream, *launch.pieces
            args = launch.pack(*launch.arrange(fields))
            if kernel.simulator is None:
                status = kernel.run(kernel.plan, args)
            else:
                # Other kinds of tensor share the CPU's index.
                require_on(device.place, zip(self._names, operands, strict=True))
                tensors = [each for each in operands if isinstance(each, Tensor)]
                with kernel.simulator.mapping([*tensors, kernel.simulator.allocated[workspace] if size else None]):
                    status = kernel.run(kernel.plan, args)
        finally:
            if size:
                device.free(workspace)
        if status:
            _abi.check(status, kernel.words)

    def _learn(self, kind: Hashable, operands: Sequence[Operand], options: tuple[Any, ...]) -> Launch:
        # Any other option, such as a tensor that stands for an integer, may change and stay the same object.
        if not all(option is None or isinstance(option, (str, int, float, numbers.Number)) for option in options):
            return self._prepare(operands, options)
        if (launch := self._known.get(kind)) is None:
            if len(self._known) >= _MOST_LAUNCHES:
                self._known.clear()
            launch = self._known[kind] = self._prepare(operands, options)
        return launch


def _inspect(operands: Sequence[Any], options: tuple[Any, ...]) -> tuple[Hashable, list[Any]]:
    """Everything about a call but its addresses; and those."""
    kind: list[object] = [options, _device.simulated_target]
    addresses = []
    for operand in operands:
        if operand is None or type(operand) is float:
            kind.append(operand)
        else:
            kind += operand.dtype, operand.shape, operand.stride(), operand.get_device()
            addresses.append(operand.data_ptr())
    return tuple(kind), addresses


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
