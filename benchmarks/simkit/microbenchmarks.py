"""Microbenchmarks that others measured on an MI355X, rebuilt in kernels/calibration.ll.

Each is run for two counts of steps, and the difference gives the time of one. Only plain HIP calls are made, so the
same code times a real GPU.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from .hip import Hip, Simulator

TOLERANCE = 0.25
RELEASE, ACQUIRE, OWN_COUNTERS, SC1_DATA = 1, 2, 4, 8
STEP_OF_STREAM = 64 << 10
# Enough to keep a second workgroup off a compute unit of either chip.
LDS_BYTES = {"gfx950": 90 << 10, "gfx942": 48 << 10}
# On a GPU, zeroing this much pushes the start of the buffer out of the 256 MiB Infinity Cache.
LEAST_BYTES_ON_GPU = 1 << 30
REPEATS_ON_GPU = 5


@dataclass(frozen=True)
class Microbenchmark:
    name: str
    published: float
    kernel: str
    workgroups: int
    threads: int
    mode: int = 0
    bytes_per_step: int = 0

    @property
    def unit(self) -> str:
        return "TB/s" if self.kernel == "stream" else "µs"

    def figure(self, step_microseconds: float) -> float:
        return self.bytes_per_step / step_microseconds / 1e6 if self.kernel == "stream" else step_microseconds


def rendezvous(name: str, published: float, mode: int, groups: int = 256, kernel: str = "rendezvous") -> Microbenchmark:
    return Microbenchmark(name, published, kernel, groups, 512, 16 * groups + mode, 256 * (128 + 4096))


def stream(name: str, published: float, groups: int, nt: bool = False) -> Microbenchmark:
    return Microbenchmark(name, published, "stream", groups, 1024, nt, groups * STEP_OF_STREAM)


# docs/simulator.md names the sources.
MICROBENCHMARKS = [
    Microbenchmark("a dependent dispatch", 1.46, "empty", 256, 512),
    rendezvous("256 workgroups release, count, poll and acquire", 13.16, RELEASE | ACQUIRE),
    rendezvous("the same with a counter each", 8.95, RELEASE | ACQUIRE | OWN_COUNTERS),
    rendezvous("the same without `buffer_inv`", 9.16, RELEASE),
    rendezvous("the same without `buffer_wbl2`", 5.49, ACQUIRE),
    rendezvous("the same with one of each for an XCD", 3.46, 0, kernel="rendezvous_by_xcd"),
    rendezvous("the same with neither, and `sc1` data", 3.84, SC1_DATA),
    rendezvous("128 workgroups, with both", 4.35, RELEASE | ACQUIRE, 128),
    rendezvous("64 workgroups", 2.73, RELEASE | ACQUIRE, 64),
    rendezvous("32 workgroups", 1.85, RELEASE | ACQUIRE, 32),
    rendezvous("8 workgroups", 1.05, RELEASE | ACQUIRE, 8),
    Microbenchmark("a flag's round trip between XCDs", 0.92, "ping_pong", 2, 1, bytes_per_step=4),
    Microbenchmark("a dependent load from HBM", 0.369, "chase", 1, 1, bytes_per_step=4224),
    stream("streaming reads on 32 compute units", 1.82, 32),
    stream("on 64", 3.38, 64),
    stream("on 128", 5.54, 128),
    stream("on 256", 6.3, 256),
    stream("on 256, with `nt`", 6.3 * 1.035, 256, nt=True),
]


def time_step(
    hip: Hip,
    code: Path,
    lds_bytes: int,
    benchmark: Microbenchmark,
    steps: tuple[int, int],
    least_bytes: int,
    clock: Callable[[Callable[[], None], Callable[[], None], ctypes.c_void_p], float],
) -> float:
    """Microseconds a step. `clock` gets what prepares a run, the run, and their stream."""
    size = ctypes.c_size_t(max(least_bytes, steps[1] * benchmark.bytes_per_step))
    with ExitStack() as stack:
        module = hip.make(stack, "hipModuleLoad", "hipModuleUnload", bytes(code))
        buffer = hip.make(stack, "hipMalloc", "hipFree", size)
        queue = hip.make(stack, "hipStreamCreate", "hipStreamDestroy")
        function = hip.function(module, benchmark.kernel)

        def run(count: int) -> float:
            # A graph keeps the host out of a chain of dispatches.
            arguments = struct.pack("<QII", buffer.value, count, benchmark.mode)
            graph = ctypes.c_void_p()
            hip.call("hipStreamBeginCapture", queue, 0)
            for _ in range(count if benchmark.kernel == "empty" else 1):
                hip.launch(function, (benchmark.workgroups, 1), benchmark.threads, arguments, lds_bytes, queue)
            hip.call("hipStreamEndCapture", queue, ctypes.byref(graph))
            stack.callback(hip.call, "hipGraphDestroy", graph)
            ready = hip.make(stack, "hipGraphInstantiate", "hipGraphExecDestroy", graph, None, None, ctypes.c_size_t(0))
            return clock(
                lambda: hip.call("hipMemsetAsync", buffer, 0, size, queue),
                lambda: hip.call("hipGraphLaunch", ready, queue),
                queue,
            )

        return (run(steps[1]) - run(steps[0])) / (steps[1] - steps[0])


def model(simulator: Simulator, benchmark: Microbenchmark, arch: str = "gfx950") -> float:
    """The figure under the timing model."""

    def clock(prepare: Callable[[], None], run: Callable[[], None], _: ctypes.c_void_p) -> float:
        prepare()
        with simulator.session(arch, checks=0, threads=1) as session:
            run()
            return float(session.report()["modelled_microseconds"])

    with simulator.session(arch):
        code = simulator.kernels / f"calibration.{arch}.co"
        return benchmark.figure(time_step(simulator, code, LDS_BYTES[arch], benchmark, (2, 5), 4, clock))


def measure(hip: Hip, kernels: Path, benchmark: Microbenchmark, arch: str, steps: tuple[int, int] = (64, 256)) -> float:
    """The figure on the current device of a real HIP library, which must be otherwise idle."""

    def clock(prepare: Callable[[], None], run: Callable[[], None], queue: ctypes.c_void_p) -> float:
        times = []
        with ExitStack() as stack:
            start, stop = (hip.make(stack, "hipEventCreate", "hipEventDestroy") for _ in range(2))
            for _ in range(REPEATS_ON_GPU):
                milliseconds = ctypes.c_float()
                prepare()
                hip.call("hipEventRecord", start, queue)
                run()
                hip.call("hipEventRecord", stop, queue)
                hip.call("hipEventSynchronize", stop)
                hip.call("hipEventElapsedTime", ctypes.byref(milliseconds), start, stop)
                times.append(1000 * milliseconds.value)
        return sorted(times)[len(times) // 2]

    code = kernels / f"calibration.{arch}.co"
    return benchmark.figure(time_step(hip, code, LDS_BYTES[arch], benchmark, steps, LEAST_BYTES_ON_GPU, clock))
