"""Times that others measured for AITER's kernels, and how to run the same calls under the timing model.

Which are fitted and which are held out was chosen before any was modelled. Do not move one across.
"""

from __future__ import annotations

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from .aiter import DECODERS, Decoder
from .aiter_plan import OWN_DEAL
from .hip import COMPUTE_UNITS, Simulator
from .runs import choose_divisor, run_aiter

# What each way of timing gives for doing nothing. The leaderboard's events add this to a call (samuelzxu/kernelsanders,
# research/diagnostic_cost_breakdown.md), and a profiler gives no kernel less (jamesbowley/gfx950-gluon-tutorials,
# experiments/l2_memsys). Neither is a cost of a call in a graph, so only this comparison counts them.
EMPTY_CALL_MICROSECONDS, EMPTY_KERNEL_MICROSECONDS = 4.3, 4.3
DISPATCH_MICROSECONDS = 1.46
# AITER as it was in March 2026, for the kernels that have changed since.
MARCH = "4f178489cb"
MOST_TOKENS = 1 << 15


@dataclass(frozen=True)
class Published:
    source: str
    kernel: Decoder
    batch: int
    length: int
    microseconds: float
    fitted: bool
    revision: str = ""


BF16_32 = Decoder("gfx950", "mla_a16w16_qh64_qseqlen1_gqaratio64_v3_ps", "bf16", "bf16", 32, counts_heads=True)
FP8_32 = Decoder("gfx950", "mla_a8w8_qh32_qseqlen1_gqaratio32_ps", "fp8", "fp8", 32)
FP8_128 = Decoder("gfx950", "mla_a8w8_qh128_m32x4_n16x2_msk0_ps", "fp8", "fp8", 128)
FP8_16, WIDE_Q, MI300X_128 = (DECODERS[name] for name in ("gfx950-fp8", "gfx950-bf16q-fp8", "gfx942-fp8-128h"))
FIT, HELD_OUT = True, False
LEADERBOARD = "leaderboard"

# A number is a pull request of ROCm/aiter. The leaderboard's times are from samuelzxu/kernelsanders.
PUBLISHED = [
    Published("5456", BF16_32, 16, 4096, 34.8, FIT),
    Published("5456", BF16_32, 32, 4096, 47.3, HELD_OUT),
    Published("5456", BF16_32, 64, 4096, 75.8, HELD_OUT),
    Published("5456", BF16_32, 128, 4096, 130.5, FIT),
    Published("5456", BF16_32, 16, 16384, 73.5, HELD_OUT),
    Published("5456", BF16_32, 128, 16384, 428.8, FIT),
    Published("5456", FP8_32, 16, 4096, 26.9, FIT),
    Published("5456", FP8_32, 32, 4096, 35.3, HELD_OUT),
    Published("5456", FP8_32, 64, 4096, 48.9, HELD_OUT),
    Published("5456", FP8_32, 128, 4096, 78.2, FIT),
    Published("5456", FP8_32, 16, 16384, 49.0, HELD_OUT),
    Published(LEADERBOARD, WIDE_Q, 4, 1024, 31, FIT),
    Published(LEADERBOARD, FP8_16, 4, 8192, 37.8, HELD_OUT, MARCH),
    Published(LEADERBOARD, WIDE_Q, 32, 1024, 35.6, HELD_OUT),
    Published(LEADERBOARD, FP8_16, 32, 8192, 80.3, FIT, MARCH),
    Published(LEADERBOARD, WIDE_Q, 64, 1024, 37, HELD_OUT),
    Published(LEADERBOARD, FP8_16, 64, 8192, 130, HELD_OUT, MARCH),
    Published(LEADERBOARD, WIDE_Q, 256, 1024, 88.5, FIT),
    Published(LEADERBOARD, FP8_16, 256, 8192, 309, FIT, MARCH),
    Published("2039", FP8_128, 1, 21, 12.1, FIT, MARCH),
    Published("2039", FP8_128, 32, 21, 14.8, HELD_OUT, MARCH),
    Published("2039", FP8_128, 256, 21, 20.4, FIT, MARCH),
    Published("3072", FP8_128, 1, 8192, 29.8, HELD_OUT, MARCH),
    Published("3072", FP8_128, 16, 8192, 52.1, HELD_OUT, MARCH),
    Published("3072", FP8_128, 16, 23333, 110.0, FIT, MARCH),
    Published("3072", FP8_128, 64, 23333, 403.9, HELD_OUT, MARCH),
    Published("2039", MI300X_128, 1, 21, 15.5, HELD_OUT),
    Published("2039", MI300X_128, 128, 21, 20.6, HELD_OUT),
]


def model_published(simulator: Simulator, checkout: Path, row: Published) -> float:
    """Microseconds, as the row's source would have timed them. An old kernel is read from the checkout's history."""
    kernel = row.kernel
    divisor = choose_divisor(kernel.arch, row.batch, row.length, MOST_TOKENS)
    lengths = [row.length] * (row.batch // divisor)
    with tempfile.TemporaryDirectory() as folder:
        if row.revision:
            command = ["git", "-C", str(checkout), "show", f"{row.revision}:{kernel.path(Path())}"]
            old = subprocess.run(command, capture_output=True, check=False)
            if old.returncode:
                raise RuntimeError(f"{checkout} must be a clone with AITER's history: {old.stderr.decode().strip()}")
            checkout = Path(folder)
            kernel.path(checkout).parent.mkdir(parents=True)
            kernel.path(checkout).write_bytes(old.stdout)
        if row.source != LEADERBOARD:
            # AITER's tests shuffle single tokens, quantize Q beforehand, and sum the profiler's times of the kernels.
            run = run_aiter(simulator, checkout, kernel, lengths, OWN_DEAL, divisor, quantizes=False)
            launches = [run.kernel, *run.stand_ins]
            return sum(max(launch["modelled"]["microseconds"], EMPTY_KERNEL_MICROSECONDS) for launch in launches)
        # This entry keeps tokens in order, splits no finer than 196 tokens, and quantizes in three launches.
        # The leaderboard flushes the caches by writing.
        splits = min(row.length // 196, COMPUTE_UNITS[kernel.arch] // row.batch)
        run = run_aiter(simulator, checkout, kernel, lengths, splits, divisor, block=row.length, dirty_llc=1)
        return run.microseconds + EMPTY_CALL_MICROSECONDS + 2 * DISPATCH_MICROSECONDS * (kernel.q_format != "bf16")
