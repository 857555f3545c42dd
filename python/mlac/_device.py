"""The runtime's context for each of PyTorch's devices: a GPU, or the simulator for the CPU."""

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

import _mlac_native
from mlac import _abi
from mlac._errors import ArgumentError, Error, choice

simulated_target: str | None = None


def use_simulator(target: str | None = "gfx950") -> None:
    """From now on, runs CPU tensors on a simulated `target`: gfx950 or gfx942. None turns that off."""
    global simulated_target
    if target is not None:
        targets = ("gfx950", "gfx942")
        target = targets[choice("target", str(target).partition(":")[0], targets)]
    simulated_target = target


class Device:
    """A context, which lives as long as the process."""

    stream: Callable[[], int]
    """The handle of PyTorch's current stream."""
    allocate: Callable[[int, int], int]
    """The address of so many bytes from PyTorch's allocator, for a stream. A tensor would take twice as long to make."""
    free: Callable[[int], object]

    def __init__(self, place: torch.device, backend: _abi.Backend, target: str | None = None) -> None:
        library = _abi.library()
        self.place = place
        self.context = ctypes.c_void_p()
        desc = _abi.filled("context_desc", backend=backend, device=place.index or 0, target=target and target.encode())
        _abi.check(library.mlac_context_create(ctypes.byref(desc), ctypes.byref(self.context)))
        info = _abi.filled("device_info")
        _abi.check(library.mlac_context_info(self.context, ctypes.byref(info)))
        self.target: str = info.target.decode()

    def is_capturing(self) -> bool:
        return False


class Gpu(Device):
    def __init__(self, place: torch.device) -> None:
        # PyTorch must load its driver first, so that the runtime takes the same copy.
        torch.cuda.current_stream(place)
        super().__init__(place, _abi.Backend.HIP if torch.version.hip else _abi.Backend.CUDA)
        # Triton and Inductor use this getter too. The public one builds an object, in microseconds.
        self.stream = functools.partial(torch._C._cuda_getCurrentRawStream, place.index)
        self.allocate, self.free = self._allocate, torch._C._cuda_cudaCachingAllocator_raw_delete

    def _allocate(self, size: int, stream: int) -> int:
        if torch._C._cuda_getDevice() == self.place.index:
            return torch._C._cuda_cudaCachingAllocator_raw_alloc(size, stream)
        return int(torch.cuda.caching_allocator_alloc(size, self.place, stream))

    def is_capturing(self) -> bool:
        with torch.cuda.device(self.place):
            return torch.cuda.is_current_stream_capturing()


class Simulator(Device):
    # Registered ranges may not overlap, and threads may share a tensor.
    _lock = threading.Lock()

    def __init__(self, target: str) -> None:
        super().__init__(torch.device("cpu"), _abi.Backend.SIMULATOR, target)
        self.stream = lambda: 0
        self.allocated: dict[int, Tensor] = {}
        self.allocate, self.free = self._allocate, self.allocated.pop
        path = os.environ.get("MLAC_SIMULATOR_LIBRARY") or _mlac_native.prefix() / "lib" / "libmlac_sim.so"
        self._hip = ctypes.CDLL(os.path.abspath(path))

    def _allocate(self, size: int, _stream: int) -> int:
        memory = torch.empty(size, dtype=torch.uint8, device=self.place)
        self.allocated[memory.data_ptr()] = memory
        return memory.data_ptr()

    @contextlib.contextmanager
    def mapping(self, tensors: Iterable[Tensor | None]) -> Iterator[None]:
        """Lets kernels reach these tensors, and faults any access outside them."""
        with self._lock, contextlib.ExitStack() as undo:
            for start, end in _ranges(tensors):
                if self._hip.hipHostRegister(ctypes.c_void_p(start), ctypes.c_size_t(end - start), 0):
                    raise Error(f"the simulator cannot map {end - start} bytes at {start:#x}")
                undo.callback(self._hip.hipHostUnregister, ctypes.c_void_p(start))
            yield


def _ranges(tensors: Iterable[Tensor | None]) -> list[tuple[int, int]]:
    """The disjoint ranges of addresses that cover the tensors."""
    spans = []
    for tensor in tensors:
        if tensor is not None and tensor.numel():
            last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
            spans.append((tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()))
    joined: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if joined and start < joined[-1][1]:
            start, earlier_end = joined.pop()
            end = max(end, earlier_end)
        joined.append((start, end))
    return joined


_gpu = functools.cache(Gpu)
_simulator = functools.cache(Simulator)


def place_named(device: torch.device | str | int) -> torch.device:
    """What an argument `device` means."""
    try:
        place = torch.device(device)
    except (RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"device is {device!r}; it must be one that PyTorch has: {error}") from None
    if place.type == "cuda" and (place.index or 0) >= torch.cuda.device_count():
        raise ArgumentError(f"device is {place}, but PyTorch finds {torch.cuda.device_count()} GPUs")
    return place


def device_of(name: str, place: torch.device) -> Device:
    """The device that runs the tensor `name`, which is on `place`."""
    if place.type == "cuda":
        return _gpu(place if place.index is not None else torch.device("cuda", torch.cuda.current_device()))
    if place.type == "cpu" and simulated_target:
        return _simulator(simulated_target)
    raise ArgumentError(f"{name} is on {place}; it must be on a GPU, or on the CPU after mlac.use_simulator()")


def target_of(place: torch.device) -> str | None:
    """The chip that would run tensors on `place`, if there is one."""
    return device_of("device", place).target if place.type == "cuda" else simulated_target


def default_device() -> Device:
    """The simulator if it was asked for, or else the current GPU."""
    if simulated_target:
        return _simulator(simulated_target)
    if not torch.cuda.is_available():
        raise Error("PyTorch finds no GPU; mlac.use_simulator() runs CPU tensors on the simulator")
    return device_of("device", torch.device("cuda"))
