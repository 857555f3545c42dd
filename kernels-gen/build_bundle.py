"""Compiles one target's kernels from a list of shapes into a bundle, and refuses any that spills."""

import argparse
import itertools
import json
import struct
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

HEADER = struct.Struct("<8sIIQ")  # The magic, the version, the checksum and the manifest's length.


def expand(shapes: Path, target: str) -> list[dict[str, Any]]:
    """Returns the specs that the file lists for the target, in its order."""

    def resolve(value: Any) -> Any:
        if not str(value).startswith("own_"):
            return value
        return value.removeprefix("own_") + "_fnuz" * (target == "gfx942")

    specs = []
    for group in tomllib.loads(shapes.read_text(encoding="utf-8-sig")).get("group", []):
        lists = {"target": [target]} | group
        for name, values in lists.items():
            if not isinstance(values, list) or not values:
                raise ValueError(f"{shapes}: {name} is {values!r}; it must be a list of one value or more")
        for values in itertools.product(*lists.values()):
            spec = dict(zip(lists, map(resolve, values), strict=True))
            if spec.get("kv_format") == "f16":
                spec = {"input_type": "f16", "output_type": "f16"} | spec
            if spec["target"] == target:
                specs.append(spec)
    if not specs:
        raise ValueError(f"{shapes} lists no kernel for {target}")
    return specs


def read_manifest(bundle: Path) -> list[dict[str, Any]]:
    with bundle.open("rb") as file:
        *_, length = HEADER.unpack(file.read(HEADER.size))
        return json.loads(file.read(length))["kernels"]


def build(options: argparse.Namespace) -> None:
    specs = expand(options.shapes, options.target)
    # A plan that finds its entry in the table asks for just that schedule.
    if options.tuning:
        specs += [entry["spec"] | {"schedule": ""} for entry in json.loads(options.tuning.read_text())["entries"]]
    options.output.parent.mkdir(parents=True, exist_ok=True)
    # The runtime would load whatever has the output's name, so only a good bundle gets it.
    with tempfile.TemporaryDirectory(dir=options.output.parent) as folder:
        listing, bundle = Path(folder, "specs.jsonl"), Path(folder, "bundle")
        listing.write_text("".join(json.dumps(spec) + "\n" for spec in specs))
        command = [options.compiler, "--specs", listing, "--emit", "bundle", "-o", bundle]
        command += ["--tuning", options.tuning] if options.tuning else []
        command += ["-j", str(options.jobs)] if options.jobs else []
        if subprocess.run(command, check=False).returncode != 0:
            raise ValueError(f"the kernels for {options.target} did not compile")
        kernels = read_manifest(bundle)
        if spilling := sum(kernel["resources"]["spilled_bytes"] > 0 for kernel in kernels):
            raise ValueError(f"{spilling} of the {len(kernels)} kernels for {options.target} spill, and none may")
        bundle.replace(options.output)
    print(f"{options.output}: {len(kernels)} specs, {options.output.stat().st_size} bytes, no spills")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiler", default="mla-compile", help="the path of mla-compile")
    parser.add_argument("--target", required=True, help="gfx950, gfx942 or sm_90a")
    parser.add_argument("--shapes", type=Path, default=Path(__file__).with_name("shapes.toml"))
    parser.add_argument("--tuning", type=Path, help="a tuning table to take schedules from")
    parser.add_argument("-j", "--jobs", type=int, help="kernels to compile at once")
    parser.add_argument("-o", "--output", type=Path, required=True)
    try:
        build(parser.parse_args())
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
