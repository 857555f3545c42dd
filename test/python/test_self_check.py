"""The check of each kernel at its first plan, on a simulator that the runtime takes for an AMD GPU."""

import json
import os
import struct
import subprocess
import sys
import zlib

import pytest
from support import BUILD, run

MUTANT = BUILD / "lib/libmlac_sim_mutant.so"
pytestmark = pytest.mark.skipif(not MUTANT.exists(), reason="needs the simulator's tests to be built")

PROGRAM = """
import ctypes, os, sys, mlac, torch
mlac.use_simulator()
def plan(): mlac.DecodePlan(heads=16, indexing="block_table", page_size=64, kv_format="fp8")
def break_an_instruction(name=b"result_rows"): ctypes.CDLL(os.environ["MLAC_SIMULATOR_LIBRARY"]).mlacSimSwapLanes(name)
def mark(): print("mark", file=sys.stderr, flush=True)
"""


@pytest.fixture
def attempt(tmp_path):
    """Runs some lines with a cache of their own, and returns what the runtime said."""
    # The runtime knows the simulator by this function.
    disguised = tmp_path / "libhip.so"
    disguised.write_bytes(MUTANT.read_bytes().replace(b"mlacSimLastError\0", b"mlacSimLastErro_\0"))
    usual = {"MLAC_SIMULATOR_LIBRARY": str(disguised), "MLAC_CACHE_DIR": str(tmp_path / "cache"), "MLAC_LOG": "1"}
    usual |= {"MLAC_SELF_CHECK": "", "MLAC_SIM_DEVICES": "gfx950:8"}

    def run_lines(lines, **env):
        command = [sys.executable, "-c", PROGRAM + lines]
        return subprocess.run(command, env=os.environ | usual | env, capture_output=True, text=True, check=False).stderr

    return run_lines


def test_a_broken_instruction_is_an_error_until_it_is_mended(attempt):
    said = attempt("""
for name in b"result_rows", b"transposed_b8":
    break_an_instruction(name)
    try: plan()
    except mlac.Error as error: print(error, file=sys.stderr)
    break_an_instruction(name)
mark(); plan()
""")
    broken, mended = said.split("mark\n")
    assert broken.count("failed its self-check") == 2 and "hardware-check" in broken and "passed" not in broken
    assert "decode kernel passed" in mended


def test_a_pass_is_remembered_for_that_chip(attempt):
    assert attempt("plan(); plan()").count("decode kernel passed") == 1
    assert attempt("break_an_instruction(); plan(); mark()") == "mark\n"
    assert "failed its self-check" in attempt("break_an_instruction(); plan()", MLAC_SIM_DEVICES="gfx950:4")


def test_the_simulator_is_not_checked_and_a_gpu_need_not_be(attempt):
    for env in {"MLAC_SIMULATOR_LIBRARY": str(MUTANT)}, {"MLAC_SELF_CHECK": "0"}:
        said = attempt("break_an_instruction(); plan(); mark()", **env)
        assert said.endswith("mark\n") and "self-check" not in said


def mislabel(path, flags, **claims):
    """Writes a bundle whose one kernel is not what its spec says."""
    run(BUILD / "bin/mla-compile", "--target", "gfx950", *flags.split(), "-o", path)
    data = path.read_bytes()
    end = 24 + struct.unpack_from("<Q", data, 16)[0]
    manifest = json.loads(data[24:end])
    manifest["kernels"][0]["spec"] |= claims
    text = json.dumps(manifest).encode()
    body = struct.pack("<Q", len(text)) + text + data[end:]
    path.write_bytes(data[:12] + struct.pack("<I", zlib.crc32(body)) + body)


def test_the_operations_around_a_decode_are_checked(attempt, tmp_path):
    lines = """
values = torch.randn(2, 3, 16, 576, dtype=torch.bfloat16)
cache, scale = mlac.allocate_cache(1, 1, "fp8")
for call in (
    lambda: mlac.quantize(values, "fp8"),
    lambda: mlac.append(cache, torch.tensor([0]).int(), *values[0, 0, :1].split(512, 1), kv_scale=scale),
    lambda: mlac.merge(values[..., :512], values[..., 0].float()),
):
    try: call()
    except mlac.Error as error: print(error, file=sys.stderr)
"""
    said = attempt(lines)
    assert all(f"the {name} kernel passed" in said for name in ("quantize", "append", "merge")), said

    mislabel(tmp_path / "1.mlab", "--op quantize --out-dtype fp8_fnuz", output_type="fp8")
    mislabel(tmp_path / "2.mlab", "--op append --kv-format fp8_fnuz", kv_format="fp8")
    mislabel(tmp_path / "3.mlab", "--op merge --q-dtype f16 --out-dtype bf16", input_type="bf16")
    assert attempt(lines, MLAC_BUNDLES=str(tmp_path)).count("failed its self-check") == 3
