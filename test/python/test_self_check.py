"""The check of each kernel at its first plan, on a simulator that the runtime takes for an AMD GPU."""

import os
import subprocess
import sys

import pytest
from support import BUILD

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

    def run(lines, **env):
        command = [sys.executable, "-c", PROGRAM + lines]
        return subprocess.run(command, env=os.environ | usual | env, capture_output=True, text=True, check=False).stderr

    return run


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


def test_the_operations_around_a_decode_are_checked(attempt):
    said = attempt("""
values = torch.randn(2, 3, 16, 576, dtype=torch.bfloat16)
mlac.quantize(values, "fp8"), mlac.quantize(values, "mxfp4"), mlac.merge(values[..., :512], values[..., 0].float())
""")
    assert all(f"the {name} kernel passed" in said for name in ("quantize", "append", "merge")), said
