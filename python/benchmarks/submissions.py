"""Checks and times entries for GPU MODE's amd-mixed-mla task, with mlac as their AITER, beside mlac's own entry.

Each output is compared with float64 attention over the Q and cache that the entry passed to the decode. A time is the
median of calls between two events, each after the last-level cache is flushed and the GPU is idle, so it includes the
entry's host time. The input stays the same, which lets entries reuse whatever they keep between calls.
"""

import argparse
import contextlib
import functools
import importlib.util
import statistics
import sys
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor

import mlac
import mlac.compat
import mlac.gpumode
from mlac.compat import aiter_dtypes, aiter_quant
from mlac.gpumode.__main__ import TASK_SHAPES

Entry = Callable[[Any], Tensor]
SM_SCALE = 576**-0.5
BOUND = 0.004
# An entry that never calls mlac is taken to multiply the bf16 cache itself, with its logits rounded to bf16.
BOUND_OF_OWN_MATMULS = 0.01


def task_input(batch: int, length: int) -> tuple[Any, ...]:
    q = torch.randn(batch, 16, 576, dtype=torch.bfloat16, device="cuda")
    kv = torch.randn(batch * length, 1, 576, dtype=torch.bfloat16, device="cuda")
    fp8 = "fp8" if aiter_dtypes.fp8 == torch.float8_e4m3fn else "fp8_fnuz"
    caches = {"bf16": kv, "fp8": mlac.quantize(kv, fp8), "mxfp4": mlac.quantize(kv, "mxfp4")}
    starts = torch.arange(batch + 1, dtype=torch.int32, device="cuda")
    config = {"batch_size": batch, "q_seq_len": 1, "kv_seq_len": length, "sm_scale": SM_SCALE, "num_heads": 16}
    config |= {"num_kv_heads": 1, "qk_head_dim": 576, "kv_lora_rank": 512, "qk_rope_head_dim": 64, "v_head_dim": 512}
    return q, caches, starts, starts * length, config


def widen(values: Tensor, scale: Tensor | None, rows: slice) -> Tensor:
    values = values.flatten(0, -2)[rows]
    if scale is None:
        return values.double()
    if scale.numel() == 1:
        return values.double() * scale.double()
    return aiter_quant.mxfp4_to_f32(values).double() * aiter_quant.e8m0_to_f32(scale[rows]).repeat_interleave(32, 1)


def error_of(out: Tensor, length: int, q: Tensor, q_scale: Tensor | None, kv: Tensor, kv_scale: Tensor | None) -> float:
    """Relative L2 error against attention over every token of each sequence."""
    expected, step = [], 4
    for first in range(0, len(q), step):
        queries = widen(q, q_scale, slice(first * 16, (first + step) * 16)).view(-1, 16, 576)
        keys = widen(kv, kv_scale, slice(first * length, (first + step) * length)).view(-1, length, 576)
        expected.append(torch.softmax(queries @ keys.mT * SM_SCALE, dim=-1) @ keys[..., :512])
    whole = torch.cat(expected)
    return float((out.double() - whole).norm() / whole.norm())


@contextlib.contextmanager
def watching() -> Iterator[mock.Mock]:
    with mock.patch.object(mlac, "decode", wraps=mlac.decode) as launch:
        yield launch


def check(entry: Entry, data: tuple[Any, ...], cache: str | None) -> tuple[float, float]:
    """The entry's error, and its bound."""
    q, caches, _, _, config = data
    with watching() as launch:
        out = entry(data)
    if launch.called:
        (q, kv), scales = launch.call_args
        return error_of(out, config["kv_seq_len"], q, scales["q_scale"], kv, scales["kv_scale"]), BOUND
    if cache:
        return error_of(out, config["kv_seq_len"], q, None, *caches[cache]), BOUND
    return error_of(out, config["kv_seq_len"], q, None, caches["bf16"], None), BOUND_OF_OWN_MATMULS


def microseconds(entry: Entry, data: tuple[Any, ...], flush: Tensor) -> float:
    samples = []
    for _ in range(41):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        flush.sum()
        torch.cuda.synchronize()
        start.record()
        entry(data)
        end.record()
        end.synchronize()
        samples.append(start.elapsed_time(end) * 1e3)
    return float(statistics.median(samples))


def load(path: Path) -> Entry:
    """An entry imports the task's modules, but needs them only for annotations and its own check."""
    names = {"task": ("input_t", "output_t"), "utils": ("make_match_reference",), "reference": ("ref_kernel",)}
    for module, members in names.items():
        vars(sys.modules.setdefault(module, types.ModuleType(module))).update(dict.fromkeys(members, mock.Mock()))
    # Triton reads a kernel's source through its module, which must therefore stay imported.
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    sys.modules[path.stem] = loaded = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    entry: Entry = loaded.custom_kernel
    return entry


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entries", nargs="*", type=Path, help="files that define custom_kernel")
    parser.add_argument("--no-times", action="store_true", help="only check")
    options = parser.parse_args()
    mlac.compat.install("aiter")
    entries: dict[str, tuple[Entry, str | None]] = {path.stem: (load(path), None) for path in options.entries}
    for cache in ("fp8", "mxfp4"):
        entries[f"mlac {cache}"] = (functools.partial(mlac.gpumode.custom_kernel, cache=cache), cache)

    flush = torch.zeros(128 << 20, dtype=torch.float32, device="cuda")
    print(f"Microseconds (relative L2 error), measured on {torch.cuda.get_device_name()}")
    print("| shape | " + " | ".join(entries) + " |")
    times: dict[str, list[float]] = {name: [] for name in entries}
    wrong = 0
    for batch, length in TASK_SHAPES:
        data, cells = task_input(batch, length), []
        for name, (entry, own_cache) in entries.items():
            error, bound = check(entry, data, own_cache)
            wrong += not error <= bound
            times[name].append(1 if options.no_times else microseconds(entry, data, flush))
            cells.append(f"{times[name][-1]:.1f} ({error:.4f}{'' if error <= bound else ' WRONG'})")
        print(f"| {batch} x {length} | " + " | ".join(cells) + " |", flush=True)
    print(
        "| geometric mean | " + " | ".join(f"{statistics.geometric_mean(each):.1f}" for each in times.values()) + " |"
    )
    sys.exit(f"{wrong} results are wrong" if wrong else 0)


if __name__ == "__main__":
    main()
