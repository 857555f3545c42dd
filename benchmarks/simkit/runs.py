"""Whole decodes in the simulator, by mlac and by AITER, as comparable figures."""

from __future__ import annotations

import json
import math
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .aiter import Decoder, run_decoder
from .aiter_plan import EVEN_DEAL, GRANULE, OWN_DEAL
from .formats import relative_error
from .hip import COMPUTE_UNITS, DIVISORS, Simulator
from .problem import make_problem


@dataclass
class Run:
    """One decode, from a bf16 Q to the output. `report` is the simulator's, summed over the side's own launches."""

    report: dict[str, Any]
    tokens: int
    kv_bytes: int
    error: float
    launches: int = 1
    # The report's entries for the launches that stand in for AITER's quantize and reduce.
    stand_ins: list[dict[str, Any]] = field(default_factory=list)
    note: str = ""

    @property
    def kernel(self) -> dict[str, Any]:
        """The decode itself."""
        return dict(self.report["kernels"][0])

    @property
    def occupancy(self) -> int:
        return int(self.kernel["max_workgroups_per_cu"])

    @property
    def microseconds(self) -> float:
        """Modelled, for the whole call."""
        others = sum(launch["modelled"]["microseconds"] for launch in self.stand_ins)
        return float(self.report["modelled_microseconds"] + others)

    @property
    def launch_microseconds(self) -> dict[str, float]:
        """Modelled, by kernel."""
        launches = [*self.report["kernels"], *self.stand_ins]
        return {launch["name"]: launch["modelled"]["microseconds"] for launch in launches}

    @property
    def traffic(self) -> float:
        parts = [self.report, *self.stand_ins]
        return float(sum(part["global_read_bytes"] + part["global_write_bytes"] for part in parts) / self.kv_bytes)


def run_mlac(build: Path, arch: str, shape: str, kv_format: str, *options: str, units: int = 0) -> Run:
    """`shape` and `options` are mla-run's, and `units` cuts the chip down to that many compute units.

    Raises RuntimeError if the answer is wrong or there is a hazard.
    """
    environment = os.environ | {"MLAC_SIM_DEVICES": f"{arch}:{units or COMPUTE_UNITS[arch]}", "MLAC_SIM_SEED": "0"}
    # With several host threads, how often a workgroup polls would depend on the host's load.
    environment["MLAC_SIM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "report.json"
        command = [
            str(build / "bin/mla-run"),
            "--simulate",
            "--target",
            arch,
            "--random",
            shape,
            "--kv-format",
            kv_format,
        ]
        done = subprocess.run(
            [*command, "--report", str(path), *options], env=environment, capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise RuntimeError(done.stdout + done.stderr)
        report = json.loads(path.read_text())
    tokens = sum(math.prod(map(int, term.split("x"))) for term in shape.split("+"))
    return Run(report, tokens, report["kv_bytes"], report["error"]["relative_l2"], report["launches"])


@cache
def choose_schedule(build: Path, arch: str, batch: int, length: int, kv_format: str, *options: str) -> str:
    """The schedule that the whole chip gets for a shape. `options` are mla-compile's."""
    command = [str(build / "bin/mla-compile"), "--target", arch, "--kv-format", kv_format, *options]
    if (table := Path(os.environ.get("MLAC_SHARE_DIR", build / "share/mlac"), "tuning", f"{arch}.json")).exists():
        command += ["--tuning", str(table)]
    command += ["--batch", str(batch), "--kv-len", str(length), "--explain"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode or not (match := re.search(r"^schedule +(\S+)", done.stdout + done.stderr, re.MULTILINE)):
        raise RuntimeError(done.stdout + done.stderr)
    return match[1]


def divide_schedule(schedule: str, divisor: int) -> str:
    """For a chip that is `divisor` times smaller."""
    return re.sub(r"(?<=\bworkgroups=)\d+", lambda count: str(-(-int(count[0]) // divisor)), schedule)


def choose_divisor(arch: str, batch: int, length: int, most_tokens: int) -> int:
    """The least that chip and batch can both be divided by to leave `most_tokens`, or else the most that they can."""
    divisors = [divisor for divisor in DIVISORS[arch] if batch % divisor == 0]
    return next((divisor for divisor in divisors if batch * length <= most_tokens * divisor), divisors[-1])


def sample_lengths(lengths: Sequence[int], divisor: int) -> list[int]:
    """One sequence for every `divisor`, with their mean length; those that are merged are neighbours in length.

    Each compute unit keeps its tokens and its count of sequences, and the sample keeps the batch's order.
    """
    if len(lengths) % divisor:
        raise ValueError(f"{len(lengths)} sequences cannot be divided by {divisor}")
    groups = np.argsort(lengths, kind="stable").reshape(-1, divisor)
    return [round(np.take(lengths, group).mean()) for group in sorted(groups, key=lambda group: group[divisor // 2])]


def run_aiter(
    simulator: Simulator,
    checkout: Path,
    kernel: Decoder,
    lengths: Sequence[int],
    splits: int,
    divisor: int = 1,
    *,
    block: int = 1,
    quantizes: bool = True,
    **options: int,
) -> Run:
    """Runs on a chip that is `divisor` times smaller, and raises RuntimeError if the answer is wrong.

    Tokens lie together in blocks of `block`. An fp8 Q is quantized from bf16 first, unless `quantizes` is False.
    `options` are the simulator's.
    """
    # Two kernels are wrong here in ways that leave their time alone. gfx950's for 64 rows of bf16 fails where a last
    # tile is shorter than the queries, and gfx942's for four queries of fp8 leaves the cache's scale out of the output.
    lengths = [length + (kernel.queries - 1) * (0 < length % GRANULE < kernel.queries) for length in lengths]
    problem = make_problem(
        lengths,
        kernel.q_format,
        kernel.kv_format,
        heads=kernel.heads,
        queries=kernel.queries,
        block=block,
        scaled=False,
    )
    units = COMPUTE_UNITS[kernel.arch] // divisor
    quantizes &= kernel.q_format != "bf16"
    with simulator.session(kernel.arch, divisor=divisor, checks=0, lockstep=1, threads=1, **options) as session:
        out = run_decoder(session, checkout, kernel, problem, splits, units, quantizes=quantizes)
        launches = session.report()["kernels"]
    decode = launches.pop(-2)
    report = decode | {"kernels": [decode], "modelled_microseconds": decode["modelled"]["microseconds"]}
    ends, rows = [0, len(lengths) - 1], slice(0 if kernel.masks else -kernel.heads, kernel.right_rows)
    found = out.reshape(len(lengths), -1, out.shape[-1])[ends]
    expected = np.stack([problem.answer(sequence) for sequence in ends]).reshape(found.shape)
    error = relative_error(found[:, rows], expected[:, rows])
    dealing = {EVEN_DEAL: "even deal", OWN_DEAL: "its own deal"}.get(splits, f"{splits} split{'s' * (splits > 1)}")
    note = f"{kernel.q_format} Q, {'unplanned, ' * bool(kernel.dealt_tokens)}{dealing}"
    if not error <= (0.004 if kernel.q_format == "bf16" else 0.06):
        raise RuntimeError(f"{kernel.name} ({note}) has a relative L2 error of {error:.3g}")
    return Run(report, sum(lengths), problem.kv_bytes, error, 1 + len(launches), launches, note)
