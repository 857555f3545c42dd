"""Times AITER's MLA decode on the leaderboard's shapes, by mla-bench's method. Exits with 77 if it is absent.

A time is from a bf16 Q to the output, at one token a page, in shuffled pages. It includes the quantization
of Q for an fp8 cache, and leaves out the persistent mode's planning, which engines do once a step.
"""

import argparse
import functools
import itertools
import json
import statistics
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

try:
    import aiter
    import torch
    from aiter.mla import mla_decode_fwd
    from aiter.ops.quant import dynamic_per_tensor_quant
except ModuleNotFoundError as missing:
    print(f"this Python has no module {missing.name}")
    sys.exit(77)

HEADS, WIDTH, LATENT = 16, 576, 512
SM_SCALE = WIDTH**-0.5
SHAPES = [f"{batch}x{length}" for batch in (4, 32, 64, 256) for length in (1024, 8192)]
SPLITS = 32
ROTATED_BYTES = 1 << 30  # Four times the last-level cache of an MI300X or an MI355X.
MOST_ERROR = 0.1  # AITER rounds Q and P to fp8, so this only tells a result from garbage.
WARM_UPS, SAMPLES, LEAST_CALLS, SPACERS = 3, 15, 8, 64
PLAN_NAMES = (
    "work_meta_data",
    "work_indptr",
    "work_info_set",
    "reduce_indptr",
    "reduce_final_map",
    "reduce_partial_map",
)


class Decode:
    def __init__(self, batch: int, length: int, dtype: torch.dtype, device: str) -> None:
        self.device, self.length = device, length
        self.q = torch.randn(batch, HEADS, WIDTH, dtype=torch.bfloat16, device=device)
        self.cache = torch.randn(batch * length, 1, 1, WIDTH, dtype=torch.bfloat16, device=device).to(dtype)
        self.out = torch.full((batch, HEADS, LATENT), torch.nan, dtype=torch.bfloat16, device=device)
        self.qo_indptr = torch.arange(batch + 1, dtype=torch.int32, device=device)
        self.kv_indptr = self.qo_indptr * length
        self.pages = torch.randperm(batch * length, dtype=torch.int32, device=device)
        self.last_page_lens = torch.ones(batch, dtype=torch.int32, device=device)
        self.operand = self.q
        self.options: dict[str, Any] = {"page_size": 1, "nhead_kv": 1, "sm_scale": SM_SCALE}
        if dtype != torch.bfloat16:
            self.operand = torch.empty_like(self.q, dtype=dtype)
            self.options |= {name: torch.ones(1, device=device) for name in ("q_scale", "kv_scale")}

    def plan_persistent(self) -> None:
        dtype, mode = self.cache.dtype, {"fast_mode": False, "intra_batch_mode": True}
        sizes = aiter.get_mla_metadata_info_v1(
            len(self.q), 1, HEADS, dtype, dtype, is_sparse=False, num_kv_splits=SPLITS, **mode
        )
        buffers = [torch.empty(shape, dtype=kind, device=self.device) for shape, kind in sizes]
        metadata, indptr, info, *reduction = buffers
        batch = self.qo_indptr, self.kv_indptr, self.last_page_lens
        shape = {"page_size": 1, "max_seqlen_qo": 1, "uni_seqlen_qo": 1, "max_split_per_batch": SPLITS}
        aiter.get_mla_metadata_v1(
            *batch, HEADS, 1, True, metadata, info, indptr, *reduction, dtype_q=dtype, dtype_kv=dtype, **shape, **mode
        )
        self.options |= dict(zip(PLAN_NAMES, buffers, strict=True), num_kv_splits=SPLITS, intra_batch_mode=True)

    def run(self, cache: torch.Tensor) -> None:
        if self.operand is not self.q:
            dynamic_per_tensor_quant(self.operand, self.q, self.options["q_scale"])
        indices = self.qo_indptr, self.kv_indptr, self.pages, self.last_page_lens
        mla_decode_fwd(self.operand, cache, self.out, *indices, 1, **self.options)

    def error(self) -> float:
        """The relative L2 error of the last sequence against float64."""
        rows = self.cache.view(torch.uint8)[self.pages[-self.length :].long()]
        keys = rows.view(self.cache.dtype).reshape(-1, WIDTH).float().double()
        exact = torch.softmax(SM_SCALE * self.q[-1].double() @ keys.T, dim=-1) @ keys[:, :LATENT]
        return float((self.out[-1].double() - exact).norm() / exact.norm())


def time_graph(steps: Sequence[Callable[[], object]], before: Callable[[], object]) -> list[float]:
    """The microseconds of each replay."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for step in steps:
            step()
    before()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(WARM_UPS + SAMPLES)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return [1000 * a.elapsed_time(b) for a, b in itertools.pairwise(events[WARM_UPS - 1 :])]


def time_replays(decode: Decode) -> list[float]:
    """The microseconds that a call adds to a chain of small kernels, while it rotates over copies of the cache."""
    copies = [decode.cache, *(decode.cache.clone() for _ in range(max(ROTATED_BYTES // decode.cache.nbytes, 1)))]
    calls = copies * -(-LEAST_CALLS // len(copies))
    space = torch.ones(4096, device=decode.device).neg_
    space()
    decode.run(copies[0])  # AITER compiles and loads its kernels in the first call.
    spacer = statistics.median(time_graph([space] * SPACERS, space)) / SPACERS
    steps = [step for cache in calls for step in (space, functools.partial(decode.run, cache))]
    return [time / len(calls) - spacer for time in time_graph(steps, lambda: decode.out.fill_(torch.nan))]


def measure(
    shape: str, dtype: torch.dtype, mode: str, device: str, timer: Callable[[Decode], list[float]]
) -> dict[str, Any]:
    names = {torch.bfloat16: "bf16", torch.float8_e4m3fn: "fp8", torch.float8_e4m3fnuz: "fp8_fnuz"}
    record: dict[str, Any] = {"kv_format": names[dtype], "shape": shape, "mode": mode}
    try:
        batch, length = map(int, shape.split("x"))
        decode = Decode(batch, length, dtype, device)
        if mode == "persistent":
            decode.plan_persistent()
        record["samples"] = timer(decode)
        record["microseconds"] = statistics.median(record["samples"])
        if (error := decode.error()) <= MOST_ERROR:
            record["relative_l2"] = error
        else:
            record["error"] = f"wrong result: relative L2 {error:.3g}"
    except (AssertionError, RuntimeError, TypeError, ValueError) as failure:
        record["error"] = f"{type(failure).__name__}: {failure}"
    return record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, required=True, help="where every sample goes")
    path = parser.parse_args().json
    torch.manual_seed(0)
    gpu, version = torch.cuda.get_device_name(), getattr(aiter, "__version__", "of unknown version")
    print(f"Measured on {gpu}, with AITER {version} and PyTorch {torch.__version__}: microseconds a call.")
    records = []
    for dtype, shape, mode in itertools.product((torch.bfloat16, aiter.dtypes.fp8), SHAPES, ("split", "persistent")):
        records.append(record := measure(shape, dtype, mode, "cuda", time_replays))
        result = record.get("error") or f"{record['microseconds']:9.2f}  error {record['relative_l2']:.4f}"
        print(f"{record['kv_format']:9} {shape:9} {mode:11} {result}", flush=True)
        # Written each time, since a GPU fault ends the process.
        path.write_text(json.dumps({"device": gpu, "version": version, "decodes": records}))
    sys.exit(any("error" in record for record in records))


if __name__ == "__main__":
    main()
