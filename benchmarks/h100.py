#!/usr/bin/env python3
"""Times mlac's default Python call inside a layer on an H100, beside the floor and the peers that are installed.

    benchmarks/h100.py --json docs/performance/h100.json
    benchmarks/h100.py --json some.json wide sparse fp8 fp8_block

For a machine without the compiler, this lists every kernel that a run needs:

    benchmarks/h100.py --specs specs.jsonl && mla-compile --specs specs.jsonl --tuning TABLE -o h100.mlab
    MLAC_BUNDLES=h100.mlab benchmarks/h100.py --json h100.json

docs/performance.md gives the method, and h100_report.py writes its figures.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from gpukit import figures
from gpukit.work import ALL, MASKED, Work

BUILD = Path(os.environ.get("MLAC_BUILD_DIR", Path(__file__).resolve().parents[1] / "build"))
MOST_PROCESSES = 6
SILENT_SECONDS = 60
MASK_FIELDS = {"window": "window", "tree": "tree_mask", "context-parallel": "context_parallel"}


def bench_command(options: argparse.Namespace, works: list[Work]) -> list[Any]:
    groups = ",".join(sorted({work.group for work in works} - {"masks"}))
    formats = ",".join(sorted({work.kv_format for work in works}))
    return [options.bench, "--target", "sm_90a", "--group", groups, "--kv-format", formats] if groups else []


def write_specs(options: argparse.Namespace, works: list[Work]) -> None:
    """mla-bench records the groups' kernels and the floor's. The rest are those of the masks, and of filling caches."""
    specs: list[dict[str, Any]] = [{"op": "amax"}, {"op": "quantize", "output_type": "fp8"}]
    specs += [{"op": "append", "kv_format": kv_format} for kv_format in ("mxfp4", "fp8_block")]
    for work in works:
        if work.group == "masks":
            spec = {
                "kv_format": work.kv_format,
                "indexing": "block_table",
                "page_size": 64,
                "max_queries": work.queries,
            }
            spec |= {"batch_hint": work.batch, "length_hint": min(work.length, 8192)}
            specs.append(spec | ({MASK_FIELDS[work.mask]: True} if work in MASKED else {}))
    options.specs.write_text("".join(json.dumps(spec | {"target": "sm_90a"}) + "\n" for spec in specs))
    if command := bench_command(options, works):
        recording = os.environ | {"MLAC_RECORD_SPECS": str(options.specs), "MLAC_CUDA_LIBRARY": os.devnull}
        sizes = ",".join(map(str, options.page_size))
        subprocess.run(command, env=recording, check=True)
        if sizes and (dense := bench_command(options, [work for work in works if work.group != "sparse"])):
            subprocess.run([*dense, "--page-size", sizes, "--precision", "accurate"], env=recording, check=True)


def time_floors(options: argparse.Namespace, works: list[Work]) -> dict[str, float]:
    """mla-bench's ragged batches have other lengths, but as many bytes to within a few tokens."""
    floors = []
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "floors.json")
        if command := bench_command(options, works):
            subprocess.run([*command, "--floor-only", "--samples", "9", "--json", result], check=False)
        if result.exists():
            floors = [floor for floor in json.loads(result.read_text())["floors"] if "error" not in floor]
    times = {
        work.name: [floor["microseconds"] for floor in floors if abs(floor["kv_bytes"] / work.read_bytes - 1) < 2e-4]
        for work in works
    }
    return {name: min(each) for name, each in times.items() if each}


def time_entrants(path: Path, page_sizes: list[int], works: list[Work]) -> None:
    from gpukit.timing import Run  # Only the child process opens the GPU.

    Run(path, page_sizes).finish(works)


def supervise(path: Path, page_sizes: list[int], works: list[Work]) -> None:
    """A kernel that faults spoils its process, and one may hang, so a new process goes on for as long as that helps."""
    for _ in range(MOST_PROCESSES):
        before = path.read_text()
        path.touch()
        child = multiprocessing.get_context("fork").Process(target=time_entrants, args=(path, page_sizes, works))
        child.start()
        while child.is_alive() and time.time() - path.stat().st_mtime < SILENT_SECONDS:
            child.join(1)
        child.kill()
        child.join()
        if child.exitcode == 0 or path.read_text() == before:
            return


def measure(options: argparse.Namespace, works: list[Work]) -> bool:
    """The results so far are in a file beside the output, which they replace at the end."""
    partial = options.json.with_name(options.json.name + ".partial")
    results: dict[str, Any] = {"format": "mlac-h100", "version": 1, "rows": {}, "faults": []}
    partial.write_text(json.dumps(results))
    supervise(partial, options.page_size, works)
    results = json.loads(partial.read_text())
    if not results["rows"]:
        partial.unlink()
        raise ValueError("nothing was timed")
    results["floors"] = time_floors(options, works)
    partial.write_text(json.dumps(results, indent=0) + "\n")
    partial.replace(options.json)
    print("\n" + figures.summary(results))
    missing = figures.missing(results, works)
    print("".join(f"MISSING: {each}\n" for each in missing), end="")
    return not missing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="*", help="groups (`masks` too) and formats; default: all")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--json", type=Path, help="where the results go")
    what.add_argument("--specs", type=Path, help="time nothing, and list the kernels here")
    parser.add_argument("--bench", default=BUILD / "bin/mla-bench", help="the mla-bench that times the floors")
    text = "mlac's sizes beside 64 (default: 16 1)"
    parser.add_argument("--page-size", type=int, nargs="*", default=[16, 1], choices=(1, 2, 4, 8, 16, 32), help=text)
    options = parser.parse_args()
    groups, formats = {work.group for work in ALL}, {work.kv_format for work in ALL}
    if unknown := set(options.only) - groups - formats:
        parser.error(f"{', '.join(sorted(unknown))} is none of {', '.join(sorted(groups) + sorted(formats))}")
    groups, formats = (groups.intersection(options.only) or groups), (formats.intersection(options.only) or formats)
    works = [work for work in ALL if work.group in groups and work.kv_format in formats]
    if not shutil.which(options.bench):
        parser.error(f"there is no program {options.bench}; name mla-bench with --bench")
    try:
        if options.specs:
            write_specs(options, works)
        elif not measure(options, works):
            sys.exit(1)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
