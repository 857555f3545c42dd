"""Guards the counts that bound a decode's time on AMD. benchmarks/sim_goals.py prints them."""

import pytest
from simkit.goals import INSTRUCTION_GOALS, WIDE_CASES, count_goals, count_wide_loads
from simkit.hip import COMPUTE_UNITS, DIVISORS
from simkit.runs import choose_schedule, divide_schedule, run_mlac

# The instructions for each further token, and the KiB in flight, of AITER's best kernel with the same arithmetic.
# benchmarks/sim_compare.py --summary counts them.
AITER = {
    ("gfx942", "fp8_fnuz", "fast", 16): (21.5, 25),
    ("gfx942", "bf16", "accurate", 16): (26.5, 52),
    ("gfx942", "fp8_fnuz", "fast", 128): (76.3, 0),
    ("gfx942", "bf16", "accurate", 128): (143.6, 0),
    ("gfx950", "fp8", "fast", 128): (49.5, 0),
    ("gfx950", "bf16", "accurate", 128): (99.3, 0),
}


@pytest.mark.parametrize("case", INSTRUCTION_GOALS, ids="-".join)
def test_each_count_meets_its_goal(tools, case):
    counts = count_goals(tools.parent, *case)
    assert {name: count for name, count in counts.items() if not count.is_met} == {}


@pytest.mark.parametrize("case", WIDE_CASES, ids="-".join)
def test_loads_stay_in_flight_at_128_heads_on_gfx942(tools, case):
    counts = count_wide_loads(tools.parent, *case)
    assert {name: count for name, count in counts.items() if not count.is_met} == {}


@pytest.mark.parametrize(
    "indexing", [("--indexing=sparse", "--page-size=64"), ("--indexing=page_list", "--page-size=1")]
)
def test_vectors_of_indices_do_not_drain_the_pipe(tools, indexing):
    run = run_mlac(
        tools.parent, "gfx950", "1x2048", "fp8", *indexing, "--workgroups=1", "--schedule=tokens=64", units=1
    )
    assert run.kernel["steady_state"]["drains"] == 0 < run.kernel["steady_state"]["waits"]


def test_vectors_of_indices_do_not_drain_tiles_that_wait_in_registers(tools):
    options = "--indexing=sparse", "--page-size=64", "--workgroups=1", "--schedule=tokens=32,stages=2"
    run = run_mlac(tools.parent, "gfx942", "1x2048", "fp8_block_fnuz", *options, units=1)
    assert 20 * run.kernel["steady_state"]["drains"] < run.kernel["steady_state"]["waits"]


def test_the_tokens_of_all_compute_units_are_the_cache(tools):
    run = run_mlac(tools.parent, "gfx950", "1x1000+1x24", "bf16", "--page-size=64", units=4)
    assert 4 * run.kernel["largest_buffer_bytes_per_cu"]["mean"] == run.kv_bytes


@pytest.mark.parametrize("case", AITER, ids=lambda case: "-".join(map(str, case)))
def test_counts_stay_level_with_aiters(tools, case):
    arch, kv_format, precision, heads = case
    divisor = DIVISORS[arch][-1]
    options = ["--page-size=64", f"--heads={heads}", f"--precision={precision}", "--schedule"]
    whole = choose_schedule(tools.parent, arch, 256, 8192, kv_format, *options, "")
    options += [divide_schedule(whole, divisor), "--no-checks"]
    short, long = (
        run_mlac(
            tools.parent, arch, f"{256 // divisor}x{length}", kv_format, *options, units=COMPUTE_UNITS[arch] // divisor
        )
        for length in (1024, 4096)
    )
    instructions, in_flight = AITER[case]
    assert (long.report["instructions"] - short.report["instructions"]) / (long.tokens - short.tokens) <= instructions
    assert long.kernel["steady_state"]["bytes_in_flight_per_cu_after_wait"] >= in_flight << 10
    assert long.report["lds_conflict_cycles"] == long.kernel["scratch_bytes"] == 0
