"""Turns the steps of a hardware check into one Markdown report."""

import json
import platform
import shlex
import statistics
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# Versions and models only: no host name, user name or serial number.
MACHINE_QUERIES = (
    ["git", "-C", str(Path(__file__).parent), "describe", "--always", "--dirty"],
    ["nvidia-smi", "--query-gpu=name,driver_version,memory.total,clocks.max.sm,power.limit", "--format=csv"],
    ["amd-smi", "version"],
    ["rocm-smi", "--showdriverversion", "--showcomputepartition", "--showmemorypartition"],
    ["hipconfig", "--version"],
)


@dataclass
class Step:
    title: str
    command: list[str] = field(default_factory=list)
    output: str = ""
    data: dict[str, Any] = field(default_factory=dict)
    problem: str = ""
    skipped: bool = False

    def outcomes(self) -> Counter[str]:
        """Counts the tests in GoogleTest's results."""
        tests = [test for suite in self.data.get("testsuites", []) for test in suite["testsuite"]]
        return Counter(
            "failed" if test.get("failures") else "passed" if test["result"] == "COMPLETED" else "skipped"
            for test in tests
        )

    def state(self) -> str:
        return self.problem if self.skipped else f"FAILED ({self.problem})" if self.problem else "passed"


def not_run(title: str, why: str) -> Callable[[], Step]:
    return lambda: Step(title, problem=f"not run: {why}", skipped=True)


@dataclass
class Check:
    bench: Step = field(default_factory=not_run("Benchmark", "it has not started"))
    tests: Step = field(default_factory=not_run("Correctness", "the benchmark opened no device"))
    tuning: Step = field(default_factory=not_run("Tuning", "the benchmark opened no device"))
    aiter: Step = field(default_factory=not_run("AITER", "there is no AMD GPU"))
    like_aiter: Step = field(default_factory=not_run("mlac on AITER's work", "AITER was not timed"))
    calibration: Step = field(default_factory=not_run("Calibration", "there is no AMD GPU"))


def verdict(check: Check) -> list[str]:
    bench, tests, tuning = check.bench, check.tests, check.tuning
    device = bench.data.get("device")
    if not device:
        where = "No device could be opened."
    elif device["basis"] == "measured":
        where = f"Measured on {device['name']}, with {device['compute_units']} compute units."
    else:
        where = f"No GPU ran: this is {device['name']} at tiny sizes. Its figures are counted or modelled."
    counts = ", ".join(f"{tests.outcomes()[name]} {name}" for name in ("passed", "failed", "skipped"))
    table = tuning.data.get("table")
    use = f"; to use the best schedules, set MLAC_TUNING={Path(table).absolute()}" if table else ""
    if table and device and device["basis"] != "measured":
        use = f"; {table} is modelled at tiny sizes, and of no use on a GPU"
    return [
        where,
        "",
        f"- Correctness: {tests.state()}" + (f"; of its tests {counts}" if tests.data else ""),
        f"- Benchmark: {bench.state()}",
        f"- Tuning: {tuning.state()}{use}",
        f"- AITER: {check.aiter.state()}",
        f"- Calibration: {check.calibration.state()}",
    ]


def settings_table(tuning: Step) -> list[str]:
    """What each setting does alone: the candidates that differ from their default in nothing else."""
    defaults: dict[str, dict[str, Any]] = {}
    ratios: dict[tuple[str, str], list[float]] = defaultdict(list)
    for record in tuning.data.get("decodes", []):
        default = defaults.setdefault(json.dumps([record["spec"], record["shape"]]), record)
        if "error" in record or "error" in default:
            continue
        changes = set(record["overrides"].split(",")) - set(default["overrides"].split(","))
        if "die_merge=1" in changes:
            changes.discard("second_launch=0")  # It follows from the other.
        key = "microseconds" if "microseconds" in record else "modelled_microseconds"
        if len(changes) == 1:
            ratios[changes.pop(), record["group"]].append(record[key] / default[key])
    if not ratios:
        return []
    basis = "Measured" if tuning.data["device"]["basis"] == "measured" else "Modelled"
    lines = ["## One setting at a time", "", f"{basis} time with the setting, over that of the default schedule.", ""]
    lines += ["| setting | group | workloads | geometric mean | least | most |", "|---|---|---|---|---|---|"]
    for (setting, group), each in sorted(ratios.items()):
        figures = " | ".join(f"{f(each):.3f}" for f in (statistics.geometric_mean, min, max))
        lines.append(f"| `{setting}` | {group} | {len(each)} | {figures} |")
    return [*lines, ""]


def side_by_side(bench: Step, aiter: Step) -> list[str]:
    """A table of the shapes that both got right, at one token a page."""
    theirs: dict[tuple[str, str], float] = {}
    for record in aiter.data.get("decodes", []):
        if "error" not in record:
            key = record["kv_format"], record["shape"]
            theirs[key] = min(record["microseconds"], theirs.get(key, float("inf")))
    groups: dict[str, dict[str, list[float]]] = {}
    for record in bench.data.get("decodes", []):
        key = record["spec"]["kv_format"], record["shape"]
        if key in theirs and record["spec"]["page_size"] == 1 and "error" not in record:
            groups.setdefault(key[0], {})[key[1]] = [record["microseconds"], theirs[key]]
    if not groups:
        return []
    lines = ["## Beside AITER", "", "Measured microseconds at one token a page. AITER's is its faster mode.", ""]
    lines += ["| cache | shape | mlac | AITER | AITER / mlac |", "|---|---|---|---|---|"]
    for name, rows in groups.items():
        rows[f"geometric mean of {len(rows)}"] = [statistics.geometric_mean(c) for c in zip(*rows.values())]
        lines += [f"| {name} | {shape} | {a:.2f} | {b:.2f} | {b / a:.2f} |" for shape, (a, b) in rows.items()]
    return [*lines, ""]


def describe_machine() -> str:
    lines = [time.strftime("%F %T UTC", time.gmtime()), platform.platform()]
    for command in MACHINE_QUERIES:
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
        except (OSError, subprocess.SubprocessError):
            continue
        lines.append(f"{command[0]}: {done.stdout.strip()}")
    return "\n".join(lines)


def section(title: str, text: str, language: str = "") -> list[str]:
    return [f"## {title}", "", f"```{language}", text.strip(), "```", ""]


def render(check: Check) -> str:
    lines = ["# mlac hardware check", "", *verdict(check), ""]
    lines += settings_table(check.tuning) + side_by_side(check.like_aiter, check.aiter)
    lines += section("Machine", describe_machine())
    for step in vars(check).values():
        if step.command and not step.skipped:
            lines += section(step.title, f"$ {shlex.join(step.command)}\n{step.output}")
    samples = {name: step.data for name, step in vars(check).items() if step is not check.tests}
    return "\n".join(lines + section("Every sample", json.dumps(samples), "json"))
