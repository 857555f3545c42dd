"""Times the microbenchmarks on which the simulator's model is calibrated. Exits with 77 if it cannot."""

import argparse
import ctypes.util
import importlib
import json
import os
import sys
from pathlib import Path

# A wheel has simkit beside this file.
sys.path.append(str(Path(__file__).resolve().parents[1] / "benchmarks"))
SKIPPED = 77


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("code", type=Path, help="calibration.TARGET.co")
    parser.add_argument("--units", type=int, required=True, help="the GPU's compute units")
    parser.add_argument("--json", type=Path, required=True, help="where the figures go")
    options = parser.parse_args()
    try:
        hips, benchmarks = (importlib.import_module(f"simkit.{name}") for name in ("hip", "microbenchmarks"))
        options.code.stat()
        found = os.environ.get("MLAC_HIP_LIBRARY") or ctypes.util.find_library("amdhip64")
        hip = hips.Hip(found or "/opt/rocm/lib/libamdhip64.so")
    except (ImportError, OSError) as missing:
        print(missing)
        sys.exit(SKIPPED)

    print(f"{'':50}{'measured':>10}{'published for MI355X':>22}")
    records = []
    # Workgroups that wait for each other must all have a compute unit.
    for each in (each for each in benchmarks.MICROBENCHMARKS if each.workgroups <= options.units):
        figure = benchmarks.measure(hip, options.code.parent, each, options.code.suffixes[0][1:])
        print(f"{each.name:50}{figure:10.2f}{each.published:17.2f} {each.unit}", flush=True)
        records.append({"name": each.name, "unit": each.unit, "measured": figure, "published": each.published})
        # Written each time, since a GPU fault ends the process.
        options.json.write_text(json.dumps({"microbenchmarks": records}))


if __name__ == "__main__":
    main()
