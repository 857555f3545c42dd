#!/usr/bin/env python3
"""Times mlac on an H100 beside the floor and FlashMLA, and prints the tables of docs/performance.md.

benchmarks/h100.py --json docs/performance/h100.json --plot docs/performance/h100.svg
benchmarks/h100.py --json docs/performance/h100.json --reuse     # print again, with no GPU

FlashMLA is timed if this Python can import it (see time_flashmla.py). Otherwise its figures from another run are
printed, and marked. The cost model is then held against the tuner on ten shapes that no table covers.

To compile on one machine and time on another:

MLAC_RECORD_SPECS=specs.jsonl benchmarks/h100.py --json h100.json
mla-compile --specs specs.jsonl -o h100.mlab
MLAC_BUNDLES=h100.mlab benchmarks/h100.py --json h100.json       # where the GPU is
"""

from __future__ import annotations

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean
from typing import Any

Record = dict[str, Any]
ROOT = Path(__file__).resolve().parents[1]
TUNING = ROOT / "kernels-gen/tuning/sm_90a.json"
FORMATS, PEER_FORMATS = ("bf16", "fp8", "mxfp4"), ("bf16", "fp8")
PEER_ABSENT = 77
ANOTHER_RUN = "†"
SHAPES = [f"{batch}x{length}" for batch in (4, 32, 64, 256) for length in (1024, 8192)]
# Each run of mla-bench times its own floors.
RUNS = {
    "pages of 64": "--page-size 64",
    "pages of 1": "--page-size 1",
    "packed": "--page-size 0",
    "long": "--kv-format bf16,fp8 --shape 1x131072,1x131072+255x1024",
    "4 queries": "--kv-format bf16,fp8 --shape 64x8192 --q-len 4",
    "128 heads": "--kv-format bf16,fp8 --shape 64x8192 --heads 128",
    "128 heads, 2 queries": "--kv-format bf16,fp8 --shape 64x8192 --heads 128 --q-len 2",
}
# Each is too far from every tuned shape to get its schedule. Two shapes of like batch share most of their kernels.
UNTUNED = [
    *(("bf16", shape) for shape in ("10x2600", "22x18000", "110x450", "140x2200")),
    *(("fp8", shape) for shape in ("2x4200", "1x60000", "420x280", "560x2800")),
    *(("mxfp4", shape) for shape in ("8x2300", "9x33000")),
]
# Microseconds of FlashMLA (9241ae3e for bf16; vLLM's fork, 46d64a8, for fp8), measured on the same
# model of GPU by the same method, but in another run.
PUBLISHED = {
    ("pages of 64", "bf16"): dict(zip(SHAPES, (13.0, 26.4, 22.3, 106.5, 35.5, 201.7, 104.3, 789.2), strict=True)),
    ("pages of 64", "fp8"): dict(zip(SHAPES, (10.9, 18.7, 18.8, 65.9, 29.3, 117.0, 68.2, 433.8), strict=True)),
    ("long", "bf16"): {"1x131072": 82.3},
    ("long", "fp8"): {"1x131072": 45.5},
    ("4 queries", "bf16"): {"64x8192": 221.0},
    ("4 queries", "fp8"): {"64x8192": 128.4},
    ("128 heads", "bf16"): {"64x8192": 231.3},
    ("128 heads", "fp8"): {"64x8192": 223.9},
    ("128 heads, 2 queries", "bf16"): {"64x8192": 445.7},
    ("128 heads, 2 queries", "fp8"): {"64x8192": 458.3},
}


def run_bench(bench: Path, *flags: str, tune: bool = False) -> Record | None:
    """While specs are being recorded, there is no result."""
    with tempfile.TemporaryDirectory() as folder:
        result, environment = Path(folder, "result.json"), dict(os.environ)
        command = [str(bench), "--target", "sm_90a", "--json", str(result), *flags]
        if tune:
            command += ["--tune", str(Path(folder, "table.json"))]
            # With no table in reach, the default is the cost model's choice.
            environment |= {"MLAC_SHARE_DIR": folder, "MLAC_TUNING": ""}
        subprocess.run(command, check=True, stdout=sys.stderr, env=environment)
        return json.loads(result.read_text()) if result.exists() else None


def work_of(record: Record) -> str:
    """As time_flashmla.py names it."""
    spec = record["spec"]
    return f"{spec['kv_format']},{record['shape']},{spec['heads']},{spec['max_queries']}"


def time_flashmla(runs: Record) -> Record | None:
    """Every decode of `runs` that has pages of 64, which is all that FlashMLA takes. None if it is absent."""
    work = [work_of(each) for run in runs.values() for each in run["decodes"] if each["spec"]["page_size"] == 64]
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        command = [sys.executable, str(ROOT / "benchmarks/time_flashmla.py"), "--json", str(result), *work]
        done = subprocess.run(command, check=False, stdout=sys.stderr)
        if done.returncode == PEER_ABSENT:
            return None
        done.check_returncode()
        return dict(json.loads(result.read_text()))


def list_rivals(compiler: Path, kv_format: str, shape: str) -> list[str]:
    """The winner at the nearest tuned shape, and then the legal schedules in the cost model's order."""
    # The runtime rounds its hints to powers of two.
    hints = [round(math.log2(int(count))) for count in shape.split("x")]
    command = [str(compiler), "--target=sm_90a", f"--kv-format={kv_format}", "--page-size=64", "--list-schedules"]
    command += [f"--batch={1 << hints[0]}", f"--kv-len={1 << hints[1]}"]
    legal = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()

    def distance(spec: Record) -> float:
        return abs(math.log2(spec["batch_hint"]) - hints[0]) + abs(math.log2(spec["length_hint"]) - hints[1])

    specs = [entry["spec"] for entry in json.loads(TUNING.read_text())["entries"]]
    tuned = [spec for spec in specs if (spec["kv_format"], spec["heads"], spec["max_queries"]) == (kv_format, 16, 1)]
    return list(dict.fromkeys([spec["schedule"] for spec in sorted(tuned, key=distance)[:1]] + legal))


def choose_rivals(compiler: Path, kernels: int) -> list[list[str]]:
    """Equally many for each untuned shape: as many as make `kernels` distinct kernels, and at least two."""
    rivals = [list_rivals(compiler, *case) for case in UNTUNED]

    def distinct(each: int) -> int:
        return len({(case[0], rival) for case, own in zip(UNTUNED, rivals, strict=True) for rival in own[:each]})

    most = max((each for each in range(2, max(map(len, rivals)) + 1) if distinct(each) <= kernels), default=2)
    return [own[:most] for own in rivals]


def tune_untuned(options: argparse.Namespace) -> list[Record]:
    """Where there is no compiler to list them, mla-bench tries the schedules that its bundles have for a shape."""
    rivals = choose_rivals(options.compiler, options.kernels) if options.compiler.exists() else [[]] * len(UNTUNED)
    results = []
    for (kv_format, shape), schedules in zip(UNTUNED, rivals, strict=True):
        flags = [f"--kv-format={kv_format}", f"--shape={shape}", *(f"--schedule={each}" for each in schedules)]
        results.append(run_bench(options.bench, *flags, tune=True))
    return [result for result in results if result]


def measure(options: argparse.Namespace) -> Record:
    """Writes the results after each part, so that a later failure does not lose them."""
    results: Record = {}

    def keep(name: str, result: object) -> None:
        if result:
            results[name] = result
            options.json.write_text(json.dumps(results, separators=(",", ":")) + "\n")

    for name, flags in RUNS.items():
        keep(name, run_bench(options.bench, *flags.split()))
    if results:
        keep("FlashMLA", time_flashmla(results))
    if options.kernels:
        keep("untuned", tune_untuned(options))
    return results


def find(runs: Record, name: str, kv_format: str) -> dict[str, Record]:
    return {each["shape"]: each for each in runs[name]["decodes"] if each["spec"]["kv_format"] == kv_format}


def peer_times(runs: Record, name: str, records: list[Record]) -> tuple[list[float], str]:
    """FlashMLA's time for each record, or for none, and the mark of figures that are from another run."""
    timed = runs.get("FlashMLA", {}).get("decodes", {})
    if all(each["spec"]["page_size"] == 64 and work_of(each) in timed for each in records):
        return [timed[work_of(each)]["microseconds"] for each in records], ""
    published = PUBLISHED.get((name, records[0]["spec"]["kv_format"]), {})
    if all(each["shape"] in published for each in records):
        return [published[each["shape"]] for each in records], ANOTHER_RUN
    return [], ""


def print_row(runs: Record, label: str, name: str, shapes: list[str], formats: tuple[str, ...]) -> None:
    columns = []
    for kv_format in formats:
        records = [find(runs, name, kv_format)[shape] for shape in shapes]
        time, floor = (geometric_mean(each[key] for each in records) for key in ("microseconds", "floor_microseconds"))
        columns += [f"{time:.1f}", f"{floor:.1f}", f"{time / floor:.2f}"]
        if kv_format in PEER_FORMATS:
            peer, mark = peer_times(runs, name, records)
            columns.append(f"{geometric_mean(peer):.1f}{mark}" if peer else "")
    print(f"| {label.replace('x', ' × ')} | {' | '.join(columns)} |")


def print_header(*columns: str) -> None:
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")


def columns_of(formats: tuple[str, ...]) -> list[str]:
    return [each for name in formats for each in (name, "floor", "ratio", "FlashMLA")[: 3 + (name in PEER_FORMATS)]]


def print_peer(runs: Record) -> None:
    timed = runs.get("FlashMLA", {}).get("decodes", {})
    for kv_format in PEER_FORMATS:
        if errors := [each["relative_l2"] for work, each in timed.items() if work.startswith(f"{kv_format},")]:
            print(f"FlashMLA's {kv_format} was timed in this run, with a relative L2 error of up to {max(errors):.3f}.")
        else:
            print(f"{ANOTHER_RUN} FlashMLA's {kv_format} was not installed: its times are from another run.")


def print_untuned(results: list[Record]) -> None:
    print_header("untuned shape", "format", "cost model's choice", "best", "ratio", "schedules timed")
    for result in results:
        default, *rivals = result["decodes"]
        worked = [each for each in (default, *rivals) if "error" not in each]
        best = min(each["microseconds"] for each in worked)
        time = math.inf if "error" in default else default["microseconds"]
        cells = default["shape"].replace("x", " × "), default["spec"]["kv_format"], f"{time:.1f}", f"{best:.1f}"
        print(f"| {' | '.join(cells)} | {time / best:.2f} | {len({each['schedule'] for each in worked})} |")


def print_tables(runs: Record) -> None:
    print_header("work", *columns_of(FORMATS))
    for shape in SHAPES:
        print_row(runs, shape, "pages of 64", [shape], FORMATS)
    for name in ("pages of 64", "pages of 1", "packed"):
        print_row(runs, f"geometric mean, {name}", name, SHAPES, FORMATS)
    print()
    print_header("work", *columns_of(PEER_FORMATS))
    for name in list(RUNS)[3:]:
        for shape in find(runs, name, "bf16"):
            print_row(runs, shape if name == "long" else f"{shape}, {name}", name, [shape], PEER_FORMATS)
    print()
    print_peer(runs)
    if "untuned" in runs:
        print()
        print_untuned(runs["untuned"])


def plot(runs: Record, path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    figure, panels = plt.subplots(1, len(FORMATS), figsize=(11, 3.4), sharey=True, layout="constrained")
    for panel, kv_format in zip(panels, FORMATS, strict=True):
        records = sorted(find(runs, "pages of 64", kv_format).values(), key=lambda each: each["kv_bytes"])
        lines = {
            "floor": [each["floor_microseconds"] for each in records],
            "mlac": [each["microseconds"] for each in records],
        }
        peer, mark = peer_times(runs, "pages of 64", records)
        if peer:
            lines["FlashMLA (another run)" if mark else "FlashMLA"] = peer
        sizes = [each["kv_bytes"] / 1e6 for each in records]
        for label, times in lines.items():
            panel.semilogx(sizes, [size / time for size, time in zip(sizes, times, strict=True)], ".-", label=label)
        panel.set(title=kv_format, xlabel="MB of cache")
        panel.legend()
    panels[0].set(ylabel="TB/s, measured on an H100")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--bench", type=Path, default=ROOT / "build/bin/mla-bench")
    parser.add_argument("--json", type=Path, required=True, help="the raw results")
    parser.add_argument("--reuse", action="store_true", help="read --json, and time nothing")
    parser.add_argument("--plot", type=Path, help="write bandwidth against size; needs matplotlib")
    text = "for the check on untuned shapes, about this many distinct kernels (default 60); 0 leaves it out"
    parser.add_argument("--kernels", type=int, default=60, help=text)
    parser.add_argument("--compiler", type=Path, default=ROOT / "build/bin/mla-compile", help="lists their schedules")
    options = parser.parse_args()
    try:
        runs = json.loads(options.json.read_text()) if options.reuse else measure(options)
    except (subprocess.CalledProcessError, OSError) as error:
        sys.exit(f"h100: {error}")
    if not runs:
        print("The specs are recorded. There is no GPU, so nothing was timed.")
        return
    print_tables(runs)
    if options.plot:
        plot(runs, options.plot)


if __name__ == "__main__":
    main()
