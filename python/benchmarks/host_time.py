"""Measures the host's time for one call on each Python path, launch included, on a GPU."""

import statistics
import time
from collections.abc import Callable

import torch

import mlac
import mlac.compat

GOAL = 2.5  # For mlac.decode with `out` and `lse`, as a multiple of torch.add.
# Fewer calls than the driver's queue holds, so that none waits for the GPU.
CALLS, ROUNDS = 200, 31


def microseconds(call: Callable[[], object]) -> float:
    samples = []
    for _ in range(ROUNDS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        samples.append((time.perf_counter() - start) / CALLS * 1e6)
    return statistics.median(samples)


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("This needs a GPU.")
    q = torch.randn(4, 16, 576, dtype=torch.bfloat16, device="cuda")
    kv, scale = mlac.quantize(torch.randn(64, 16, 576, dtype=torch.bfloat16, device="cuda"), "fp8")
    table = torch.randperm(64, dtype=torch.int32, device="cuda").view(4, 16)
    lengths = torch.full((4,), 256, dtype=torch.int32, device="cuda")
    out, lse = mlac.decode(q, kv, block_table=table, kv_lens=lengths, kv_scale=scale)
    plan = mlac.DecodePlan(heads=16, indexing="block_table", kv_format="fp8", page_size=16)
    slots, starts = kv.view(-1, 1, 1, 576), torch.arange(1024, dtype=torch.int32, device="cuda")
    sequences = (starts[:5], starts[:5] * 256, starts, lengths, 1)

    paths: dict[str, Callable[[], object]] = {
        "plan.run(out=)": lambda: plan.run(q, kv, block_table=table, kv_lens=lengths, kv_scale=scale, out=out),
        "plan.run": lambda: plan.run(q, kv, block_table=table, kv_lens=lengths, kv_scale=scale),
        "mlac.decode(out=, lse=)": lambda: mlac.decode(
            q, kv, block_table=table, kv_lens=lengths, kv_scale=scale, out=out, lse=lse
        ),
        "mlac.decode": lambda: mlac.decode(q, kv, block_table=table, kv_lens=lengths, kv_scale=scale),
        "mla_decode_fwd": lambda: mlac.compat.aiter.mla_decode_fwd(q, slots, out, *sequences, kv_scale=scale),
        "torch.add(out=)": lambda: torch.add(lengths, 0, out=lengths),
    }
    times = {name: microseconds(call) for name, call in paths.items()}
    print(f"Host microseconds a call, and as a multiple of torch.add, measured on {torch.cuda.get_device_name()}.")
    for name, taken in times.items():
        print(f"{name:28}{taken:6.1f}{taken / times['torch.add(out=)']:6.2f}")
    print(f"The goal for mlac.decode(out=, lse=) is a multiple of at most {GOAL}.")


if __name__ == "__main__":
    main()
