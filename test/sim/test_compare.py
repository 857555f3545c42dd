"""The parts of benchmarks/sim_compare.py that stand in for AITER's planner and for the whole chip."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from simkit.aiter import DECODERS, cut_into_tiles, kernels_for
from simkit.aiter_plan import EVEN_DEAL, GRANULE, ITEM_COST, MOST_SPLITS, OWN_DEAL, plan
from simkit.problem import make_problem
from simkit.runs import choose_divisor, divide_schedule, run_aiter, sample_lengths

SCRIPT = Path(__file__).resolve().parents[2] / "benchmarks/sim_compare.py"


@pytest.mark.parametrize("workgroups", [1, 3, 19, 304])
@pytest.mark.parametrize("deal, item_cost", [(EVEN_DEAL, 0), (OWN_DEAL, ITEM_COST)])
def test_a_deal_covers_each_token_once_and_evenly(workgroups, deal, item_cost):
    lengths = [700, 129, 1024, 37, 1]
    tiles = cut_into_tiles(make_problem(lengths, "fp8", "fp8"), DECODERS["gfx950-fp8"])
    items, starts = plan(tiles, deal, workgroups)
    assert np.array_equal(np.concatenate([np.arange(*item[4:6]) for item in items]), np.arange(sum(lengths)))
    assert (starts[0], starts[-1]) == (0, len(items))
    shares = [np.diff(own[:, 4:6]).sum() for own in np.split(items, starts[1:-1])]
    used = min(workgroups, MOST_SPLITS * len(lengths)) if deal == OWN_DEAL else workgroups
    assert max(shares) < (sum(lengths) + GRANULE * (1 + item_cost) * len(lengths)) / used + GRANULE


def test_chip_batch_and_grid_are_divided_alike():
    assert [choose_divisor("gfx950", batch, 8192, 1 << 15) for batch in (4, 7, 32, 256)] == [1, 1, 8, 32]
    assert choose_divisor("gfx942", 256, 8192, 1 << 15) == 16
    assert divide_schedule("waves=4,workgroups=128,tokens=64", 32) == "waves=4,workgroups=4,tokens=64"
    assert divide_schedule("workgroups=0", 32) == "workgroups=0"


def test_a_sample_keeps_the_tokens_and_the_spread_of_a_ragged_batch():
    assert sample_lengths([900, 10, 100, 1100, 30, 300], 2) == [1000, 20, 200]
    assert sample_lengths([7, 3, 5], 1) == [7, 3, 5]


SHAPES = [(8, 1), (16, 1), (16, 2), (32, 1), (16, 4), (64, 1), (128, 1), (128, 2)]


@pytest.mark.parametrize(
    "arch, kv_format", [("gfx950", "bf16"), ("gfx950", "fp8"), ("gfx942", "bf16"), ("gfx942", "fp8_fnuz")]
)
@pytest.mark.parametrize("heads, queries", SHAPES)
def test_every_kernel_of_a_shape_gives_the_oracles_answer_through_its_reduce(
    sim, checkout, arch, kv_format, heads, queries
):
    kernels = kernels_for(arch, kv_format, heads, queries)
    assert kernels
    for kernel in kernels:
        run = run_aiter(sim, checkout, kernel, [600, 129], splits=2, block=64)
        assert run.error < (0.004 if kernel.q_format == "bf16" else 0.06)
        assert list(run.launch_microseconds)[1:] == ["quantize"] * (kernel.q_format != "bf16") + ["reduce"]


def test_the_comparison_runs(tools, checkout):
    command = [sys.executable, SCRIPT, "--build", tools.parent, "--aiter", checkout, "--shapes", "2x64", "--waits"]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "Modelled microseconds, not measured" in output
    assert "| 2 × 64 | 2 / " in output
