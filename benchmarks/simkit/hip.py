"""HIP calls through ctypes, and the simulator's own."""

from __future__ import annotations

import ctypes
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

COMPUTE_UNITS = {"gfx950": 256, "gfx942": 304}
# What a chip may be divided by. Each of its eight dies keeps a compute unit.
DIVISORS = {"gfx950": (1, 2, 4, 8, 16, 32), "gfx942": (1, 2, 4, 8, 16)}
DEFAULT_OPTIONS = {
    "checks": 1,
    "seed": 0,
    "threads": 0,
    "keep_going": 0,
    "timing": 1,
    "lockstep": 0,
    "dirty_llc": 0,
    "max_instructions": 1 << 27,
}


def aligned(array: Array) -> Array:
    """A copy that starts on a 256-byte boundary, as a GPU's allocations do."""
    room = np.empty(array.nbytes + 256, np.uint8)
    copy = room[-room.ctypes.data % 256 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class HipError(RuntimeError):
    """A failed call, with its status and the library's message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Hip:
    """libamdhip64, or the simulator in its place."""

    def __init__(self, library: Path | str) -> None:
        self.library = ctypes.CDLL(str(library))
        self.library.hipGetErrorString.restype = ctypes.c_char_p

    def explain(self, name: str, status: int) -> str:
        return f"{name}: {self.library.hipGetErrorString(status).decode()}"

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.library, name)(*arguments):
            raise HipError(status, self.explain(name, status))

    def make(self, stack: ExitStack, create: str, destroy: str, *arguments: object) -> ctypes.c_void_p:
        """A handle that lasts as long as `stack`."""
        handle = ctypes.c_void_p()
        self.call(create, ctypes.byref(handle), *arguments)
        stack.callback(self.call, destroy, handle)
        return handle

    def function(self, module: ctypes.c_void_p, kernel: str) -> ctypes.c_void_p:
        function = ctypes.c_void_p()
        self.call("hipModuleGetFunction", ctypes.byref(function), module, kernel.encode())
        return function

    def launch(
        self,
        function: ctypes.c_void_p,
        grid: tuple[int, ...],
        threads: int,
        arguments: bytes,
        lds_bytes: int = 0,
        stream: ctypes.c_void_p | None = None,
    ) -> None:
        size = ctypes.c_size_t(len(arguments))
        buffer = ctypes.create_string_buffer(arguments)
        extra = (ctypes.c_void_p * 5)(1, ctypes.addressof(buffer), 2, ctypes.addressof(size), 3)
        self.call("hipModuleLaunchKernel", function, *(*grid, 1)[:3], threads, 1, 1, lds_bytes, stream, None, extra)


class Simulator(Hip):
    def __init__(self, library: Path, *, divided: bool = False) -> None:
        """`divided` adds the scaled-down chips, through the environment that the library reads at its first call."""
        self.devices = [(arch, 1) for arch in COMPUTE_UNITS]
        if divided:
            self.devices += [(arch, divisor) for arch in COMPUTE_UNITS for divisor in DIVISORS[arch][1:]]
            names = (f"{arch}:{COMPUTE_UNITS[arch] // divisor}" for arch, divisor in self.devices)
            os.environ["MLAC_SIM_DEVICES"] = ",".join(names)
        super().__init__(library)
        # The code objects of benchmarks/kernels.
        self.kernels = library.parent / "sim-kernels"
        self.library.mlacSimLastError.restype = ctypes.c_char_p
        self.library.mlacSimReport.restype = ctypes.c_char_p

    def explain(self, name: str, status: int) -> str:
        return str(self.library.mlacSimLastError().decode(errors="replace"))

    @contextmanager
    def session(self, arch: str, *, divisor: int = 1, **options: int) -> Iterator[Session]:
        """Selects a device and options, and starts a new report. What the session made is freed at its end."""
        self.call("hipSetDevice", self.devices.index((arch, divisor)))
        for name, value in (DEFAULT_OPTIONS | options).items():
            self.call("mlacSimSetOption", name.encode(), ctypes.c_int64(value))
        self.library.mlacSimResetReport()
        session = Session(self)
        try:
            yield session
        finally:
            session.close()


class Session:
    def __init__(self, simulator: Simulator) -> None:
        self.simulator = simulator
        self.shared: dict[int, Array] = {}
        self.modules: list[ctypes.c_void_p] = []

    def share(self, array: Array) -> int:
        """Lets kernels read and write exactly the bytes of `array`, and returns its address."""
        if not array.flags.c_contiguous:
            raise ValueError("only a contiguous array can be shared")
        address = array.ctypes.data
        if address not in self.shared:
            self.simulator.call("hipHostRegister", ctypes.c_void_p(address), ctypes.c_size_t(array.nbytes), 0)
            self.shared[address] = array
        return int(address)

    def load(self, code: Path | bytes, kernel: str) -> ctypes.c_void_p:
        module = ctypes.c_void_p()
        if isinstance(code, Path):
            self.simulator.call("hipModuleLoad", ctypes.byref(module), bytes(code))
        else:
            self.simulator.call("hipModuleLoadData", ctypes.byref(module), code)
        self.modules.append(module)
        return self.simulator.function(module, kernel)

    def launch(self, function: ctypes.c_void_p, grid: tuple[int, ...], threads: int, arguments: bytes) -> None:
        self.simulator.launch(function, grid, threads, arguments)

    def report(self) -> dict[str, Any]:
        return dict(json.loads(self.simulator.library.mlacSimReport()))

    def close(self) -> None:
        for address in self.shared:
            self.simulator.call("hipHostUnregister", ctypes.c_void_p(address))
        for module in self.modules:
            self.simulator.call("hipModuleUnload", module)
