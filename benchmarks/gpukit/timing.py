"""Times each entrant on each piece of work. It runs in a process that h100.py starts again after a fault."""

import functools
import itertools
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import mlac
from gpukit import peers
from gpukit.batch import PAGE_SIZE, Batch, Call
from gpukit.work import Work

Record = dict[str, Any]
ROTATED_BYTES = 800 << 20  # Sixteen times an H100's L2.
LEAST_CALLS, MOST_COPIES = 8, 64
ROUNDS, WARM_UPS, SAMPLES = 3, 3, 9
# Whatever rounds Q and P to fp8 gets the second.
ACCURATE_LIMIT, FAST_LIMIT = 0.004, 0.06


def capture(step: Callable[[int], object], steps: int) -> Callable[[], float]:
    """Gives a function that replays a graph of the steps, and returns the median microseconds of one."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for i in range(steps):
            step(i)

    def replay() -> float:
        events = [torch.cuda.Event(enable_timing=True) for _ in range(WARM_UPS + SAMPLES)]
        for event in events:
            graph.replay()
            event.record()
        torch.cuda.synchronize()
        spans = [start.elapsed_time(end) for start, end in itertools.pairwise(events[WARM_UPS - 1 :])]
        return 1000 * statistics.median(spans) / steps

    return replay


def host_microseconds(call: Callable[[], object]) -> float:
    """A round has fewer calls than the driver's queue holds, so that none waits for the GPU."""
    rounds, calls, samples = 31, 200, []
    for _ in range(rounds):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        samples.append((time.perf_counter() - start) / calls * 1e6)
    return statistics.median(samples)


class Run:
    """Goes on from the results in a file, and keeps them there."""

    def __init__(self, path: Path, page_sizes: list[int], device: str = "cuda") -> None:
        self.path, self.page_sizes, self.device = path, page_sizes, device
        self.results: Record = json.loads(path.read_text())
        self.results |= {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
        self.peers = peers.installed()
        # This stands for a layer's other kernels.
        self.space = torch.ones(4096, device=device).neg_
        self.space()
        self.time_spacer = capture(lambda _: self.space(), MOST_COPIES)

    def save(self) -> None:
        self.path.write_text(json.dumps(self.results))

    def entrants(self, batch: Batch) -> dict[str, tuple[Callable[[], Call], int, float]]:
        """How each prepares its call, its page size, and its limit of error."""
        work = batch.work
        entrants: dict[str, tuple[Callable[[], Call], int, float]] = {"mlac": (batch.decode, PAGE_SIZE, ACCURATE_LIMIT)}
        if work.group == "masks":
            return entrants
        if (work.group, work.kv_format) == ("wide", "fp8"):
            entrants["mlac fast"] = functools.partial(batch.decode, precision="fast"), PAGE_SIZE, FAST_LIMIT
        for (name, kv_format), prepare in self.peers.items():
            if kv_format == work.kv_format:
                entrants[name] = functools.partial(prepare, batch), PAGE_SIZE, FAST_LIMIT
        for size in self.page_sizes if work.group != "sparse" else ():
            entrants[f"mlac p{size}"] = functools.partial(batch.decode, size), size, ACCURATE_LIMIT
        return entrants

    def in_layer(self, call: Call, copies: int) -> Callable[[], float]:
        replay = capture(lambda i: (self.space(), call(i % copies)), -(-LEAST_CALLS // copies) * copies)
        replay()
        return lambda: replay() - self.time_spacer()

    def time(self, work: Work) -> Record:
        try:
            batch = Batch(work, min(max(-(-ROTATED_BYTES // work.read_bytes), 2), MOST_COPIES), self.device)
        except (mlac.Error, torch.OutOfMemoryError) as failure:
            print(f"{work.name}: its cache cannot be made: {failure}", flush=True)
            return {"mlac": {"failure": str(failure)}}
        records: dict[str, Record] = {}
        timers, calls, faults = {}, [], self.results["faults"]
        for name, (prepare, page_size, limit) in self.entrants(batch).items():
            # It is listed while it runs, so a process that it ends is followed by one that leaves it out.
            fault = f"{name} in {work.group} {work.kv_format} {work.mask}".strip()
            if fault in faults:
                records[name] = {"failure": "it faulted or hung on this or an earlier row"}
                continue
            faults.append(fault)
            self.save()
            try:
                # A graph does not keep the tensors that it reads, so the call must live as long.
                calls.append(call := prepare())
                error = batch.error(call(0), page_size)
                if not error <= limit:
                    raise ValueError(f"its relative L2 error is {error:.3g}")
                timers[name], records[name] = self.in_layer(call, batch.copies), {"error": error, "rounds": []}
            except Exception as failure:  # noqa: BLE001 (the libraries raise errors of any type)
                records[name] = {"failure": " ".join(f"{type(failure).__name__}: {failure}".split())[:200]}
                print(f"{work.name}: {name} FAILED: {records[name]['failure']}", flush=True)
            torch.cuda.synchronize()  # After a fault, this ends the process.
            faults.remove(fault)
            self.save()
        # They take turns, since a card slows down as it warms.
        for _, (name, timer) in itertools.product(range(ROUNDS), timers.items()):
            records[name]["rounds"].append(round(timer(), 3))
            records[name]["microseconds"] = statistics.median(records[name]["rounds"])
        print(f"{work.name}:", ", ".join(f"{name} {records[name]['microseconds']:.1f}" for name in timers), flush=True)
        return records

    def time_host(self) -> Record:
        batch = Batch(Work("leaderboard", "fp8", 4, 1024), 1, self.device)
        q, kv, lengths = batch.q.flatten(0, 1), batch.caches()[0], batch.kv_lens
        table, scale, total = batch.table(), batch.scales[0], lengths.clone()
        out, lse = mlac.decode(q, kv, block_table=table, kv_lens=lengths, kv_scale=scale)
        calls: dict[str, Callable[[], object]] = {
            "torch.add(out=)": lambda: torch.add(lengths, lengths, out=total),
            "mlac.decode(out=, lse=)": lambda: mlac.decode(
                q, kv, block_table=table, kv_lens=lengths, kv_scale=scale, out=out, lse=lse
            ),
            "mlac.decode()": lambda: mlac.decode(q, kv, block_table=table, kv_lens=lengths, kv_scale=scale),
        }
        return {name: host_microseconds(call) for name, call in calls.items()}

    def finish(self, works: list[Work]) -> None:
        torch.manual_seed(0)
        for work in works:
            if work.name not in self.results["rows"]:
                self.results["rows"][work.name] = self.time(work)
                self.save()
                torch.cuda.empty_cache()
        self.results["host"] = self.time_host()
        self.save()
