"""Writes mlac's entry for GPU MODE's amd-mixed-mla task as one file, with its gfx950 code objects inside."""

import argparse
import base64
import json
import lzma
import re
import struct
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import _mlac_native
from mlac._errors import Error

TASK_SHAPES = [(batch, length) for batch in (4, 32, 64, 256) for length in (1024, 8192)]
_BUNDLE_HEADER = struct.Struct("<8sIIQ")
_DIRECTIVES = "#!POPCORN leaderboard amd-mixed-mla\n#!POPCORN gpu MI355X\n"
_PLACEHOLDER = '""  # The exporter fills this in.'
# The runner sends a submission as the input of a GitHub workflow, which has at most so many characters.
RUNNER_LIMIT = 65_535
# The task's own four files pack into 12,532 of them, and its cases and settings into under 1,000.
_TASK_SHARE = 14_000

# What the template's launcher sets. It leaves a null qo_indptr and a null LSE.
_KNOWN_PARAMS = re.compile(
    r"workgroups|sm_scale|scratch(\.nonce)?|(q|q_rotary|out|lse)(\.(size0|stride[01]))?"
    r"|kv(\.(pages|page_stride|token_stride|scale(_value|_stride|_page_stride)?))?"
    r"|batch\.(size|max_queries|kv_indptr|qo_indptr|indices(_size|_stride)?|last_page_len|lengths)"
)


def _read_bundle(path: Path) -> Iterator[tuple[dict[str, Any], bytes]]:
    """Each kernel's manifest entry and code object. docs/tools.md gives the format."""
    data = path.read_bytes()
    magic, version, checksum, manifest_size = _BUNDLE_HEADER.unpack_from(data.ljust(_BUNDLE_HEADER.size))
    if (magic, version, checksum) != (b"MLACBNDL", 2, zlib.crc32(data[_BUNDLE_HEADER.size - 8 :])):
        raise Error(f"{path} is not an intact bundle of version 2")
    start = _BUNDLE_HEADER.size + manifest_size
    for entry in json.loads(data[_BUNDLE_HEADER.size : start])["kernels"]:
        yield entry, data[start : start + entry["object_bytes"]]
        start += entry["object_bytes"] + entry["ptx_bytes"]


def _spec(cache: str, batch: int, length: int) -> dict[str, Any]:
    return {
        "op": "decode",
        "target": "gfx950",
        "heads": 16,
        "max_queries": 1,
        "latent": 512,
        "rotary": 64,
        "kv_format": cache,
        "input_type": "bf16",
        "output_type": "bf16",
        "indexing": "packed",
        "precision": "accurate",
        "soft_cap": False,
        "sinks": False,
        "static_scale": False,
        "variant": "",
        "batch_hint": batch,
        "length_hint": length,
    }


def _compile(specs: list[dict[str, Any]]) -> list[tuple[dict[str, Any], bytes]]:
    compiler = _mlac_native.prefix() / "bin" / "mla-compile"
    if not compiler.exists():
        raise Error(f"no prebuilt bundle has {len(specs)} of the kernels, and this mlac was built without the compiler")
    print(f"compiling {len(specs)} kernels", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        listed, bundle = Path(folder, "specs.jsonl"), Path(folder, "kernels.mlab")
        listed.write_text("".join(json.dumps(spec) + "\n" for spec in specs))
        if subprocess.run([compiler, "--specs", listed, "--emit", "bundle", "-o", bundle], check=False).returncode:
            raise Error("mla-compile failed")
        return list(_read_bundle(bundle))


def packed_size(text: str) -> int:
    """The characters that the runner makes of a submission and the task's files: JSON, deflated, in base 64."""
    return _TASK_SHARE + len(base64.b64encode(zlib.compress(json.dumps(text).encode())))


def _render(cache: str, shapes: list[tuple[int, int]], kernels: dict[bytes, list[dict[str, Any]]]) -> str:
    """The code objects are much alike, so they are compressed as one."""
    code, entries = b"", []
    for each, users in kernels.items():
        entries += [user | {"start": len(code), "end": len(code) + len(each)} for user in users]
        code += each
    manifest = json.dumps({"cache": cache, "shapes": shapes, "kernels": entries}).encode()
    packed = base64.b64encode(lzma.compress(manifest + b"\n" + code)).decode()
    return _DIRECTIVES + Path(__file__).with_name("_submission.py").read_text().replace(_PLACEHOLDER, repr(packed))


def export(cache: str, shapes: list[tuple[int, int]]) -> str:
    """The submission's text. Kernels come from the prebuilt bundle, which is tuned, or else from the compiler."""
    bundle = _mlac_native.prebuilt_bundle("gfx950")
    built = list(_read_bundle(bundle)) if bundle.exists() else []

    def find(spec: dict[str, Any]) -> tuple[dict[str, Any], bytes] | None:
        return next((kernel for kernel in built if spec.items() <= kernel[0]["spec"].items()), None)

    specs = [_spec(cache, *shape) for shape in shapes]
    if missing := [spec for spec in specs if not find(spec)]:
        built += _compile(missing)

    kernels: dict[bytes, list[dict[str, Any]]] = {}
    for (batch, length), spec in zip(shapes, specs, strict=True):
        found = find(spec)
        if found is None:
            raise Error(f"the compiler made no kernel for {batch}x{length}")
        launch, reduce = found[0]["launch"], found[0]["reduce"]
        names = [param["name"] for each in filter(None, (launch, reduce)) for param in each["params"]]
        if unknown := [name for name in names if not _KNOWN_PARAMS.fullmatch(name)]:
            raise Error(f"the kernel takes {', '.join(unknown)}, which the submission's launcher does not set")
        kernels.setdefault(found[1], []).append({"batch": batch, "length": length, "launch": launch, "reduce": reduce})

    # Any kernel is right for any shape, so the nearest one can stand in for one that does not fit.
    while packed_size(text := _render(cache, shapes, kernels)) > RUNNER_LIMIT:
        if len(kernels) == 1:
            raise Error(f"one kernel packs into {packed_size(text)} characters, and the runner takes {RUNNER_LIMIT}")
        users = kernels.pop(min(reversed(kernels), key=lambda code: len(kernels[code])))
        listed = ", ".join(f"{user['batch']}x{user['length']}" for user in users)
        print(f"the kernel for {listed} does not fit, so the nearest other one serves", file=sys.stderr)
    return text


def _shape(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not BATCHxLENGTH")
    return int(match[1]), int(match[2])


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m mlac.gpumode", description=__doc__, epilog="example: python -m mlac.gpumode -o submission.py"
    )
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--cache", choices=("bf16", "fp8", "mxfp4"), default="fp8", help="the one to read (fp8)")
    parser.add_argument("--shape", type=_shape, action="append", help="BATCHxLENGTH to hold a kernel for (the task's)")
    options = parser.parse_args()
    try:
        options.output.write_text(export(options.cache, options.shape or TASK_SHAPES))
    except (Error, OSError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
