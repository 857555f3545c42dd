"""The timing model, on kernels small enough to work out by hand, and against what others measured."""

import struct
from collections import Counter

import numpy as np
import pytest
from simkit import microbenchmarks
from simkit.hip import Hip
from simkit.microbenchmarks import MICROBENCHMARKS, TOLERANCE

WAIT = "s_waitcnt vmcnt(0)"
WORK, WORK_MICROSECONDS = "s_mov_b32 s9, 100 | {0}: s_nop 15 | s_sub_u32 s9, s9, 1 | s_cbranch_scc0 {0}", 3.5


@pytest.mark.parametrize("benchmark", MICROBENCHMARKS, ids=lambda benchmark: benchmark.name)
def test_the_model_is_near_each_published_microbenchmark(sim, benchmark):
    assert microbenchmarks.model(sim, benchmark) == pytest.approx(benchmark.published, rel=TOLERANCE)


def test_a_microbenchmark_can_be_timed_through_plain_hip_calls(sim, build, monkeypatch):
    """The simulator stands in for a GPU here, so the time is the host's."""
    monkeypatch.setattr(microbenchmarks, "LEAST_BYTES_ON_GPU", 1 << 20)
    chase = next(benchmark for benchmark in MICROBENCHMARKS if benchmark.kernel == "chase")
    with sim.session("gfx942") as session:
        microbenchmarks.measure(Hip(build / "lib/libmlac_sim.so"), sim.kernels, chase, "gfx942", steps=(10, 30))
        assert session.report()["global_read_bytes"] == microbenchmarks.REPEATS_ON_GPU * 4 * (10 + 30)


def modelled(run, body, **options):
    return run(body, checks=0, **options).report["kernels"][0]["modelled"]


def added_microseconds(run, short, long, **options):
    return modelled(run, long, **options)["microseconds"] - modelled(run, short, **options)["microseconds"]


def waited(estimate):
    """Microseconds on the critical path, by mnemonic or cause."""
    totals = Counter()
    for wait in estimate["critical_waits"]:
        cause = wait["for"]
        totals[cause[1:].split("`")[0].split()[0] if cause.startswith("`") else cause] += wait["microseconds"]
    return totals


def moved_bytes(estimate):
    return estimate["memory_busy"] * estimate["microseconds"] * estimate["bytes_per_microsecond"]


def repeat(count, body):
    return f"s_mov_b32 s8, {count - 1} | again: {body} | s_sub_u32 s8, s8, 1 | s_cbranch_scc0 again"


def stream(loads, left, bits=""):
    """A wave loads a new KiB `loads` times, and after each waits until `left` are outstanding."""
    return repeat(
        loads, f"global_load_dwordx4 v[8:11], v2, s[4:5] {bits} | v_add_u32 v2, 1024, v2 | s_waitcnt vmcnt({left})"
    )


def test_a_drained_load_costs_a_latency_and_a_ring_hides_it(run):
    drained, ring = (added_microseconds(run, stream(32, left), stream(64, left)) for left in (0, 7))
    assert drained == pytest.approx(8 * ring, rel=0.05)
    assert modelled(run, stream(64, 0))["bound"] == "latency"


def test_a_burst_of_loads_stalls_its_wave(run):
    burst = ".rept {} | global_load_dwordx4 v[8:11], v2, s[4:5] | v_add_u32 v2, 1024, v2 | .endr"
    short, long = (waited(modelled(run, burst.format(loads)))["room in the vector memory queue"] for loads in (12, 60))
    assert short == 0 and long > 0.3


@pytest.mark.parametrize("waves, share", [(4, 1), (8, 2)])
def test_waves_on_one_simd_share_its_matrix_core(run, waves, share):
    mfma = "v_mfma_f32_16x16x128_f8f6f4 v[8:11], v[16:23], v[16:23], 0"
    added = added_microseconds(run, repeat(75, mfma), repeat(150, mfma), waves=waves)
    assert added == pytest.approx(share * 75 * 32 / 2400)


@pytest.mark.parametrize(
    "multiply, cycles", [("v_mul_f32 v4, v0, v0", 64), ("v_pk_mul_f32 v[4:5], v[0:1], v[0:1]", 88)]
)
def test_an_mfma_hides_vector_instructions_but_not_packed_f32(run, multiply, cycles):
    body = f"v_mfma_f32_32x32x64_f8f6f4 v[32:47], v[16:23], v[16:23], 0 | {multiply}"
    assert added_microseconds(run, repeat(50, body), repeat(100, body)) == pytest.approx(50 * cycles / 2400)


def test_code_costs_more_the_first_time(run):
    looped, unrolled = (repeat(loops, f".rept {1024 // loops} | s_nop 0 | .endr") for loops in (16, 1))
    cold = [waited(modelled(run, body))["cold code"] for body in (looped, unrolled)]
    assert cold[1] == pytest.approx(11 * cold[0])


def test_workgroups_that_do_not_fit_run_in_rounds(run):
    one, two = (modelled(run, WORK.format("w"), groups=groups, lds=160 << 10)["microseconds"] for groups in (256, 257))
    assert two - one == pytest.approx(WORK_MICROSECONDS, rel=0.1)


def test_only_the_first_read_of_a_line_goes_to_memory(run):
    load, scalar = "global_load_dword v8, v1, s[4:5] {} | " + WAIT, "s_load_dword s8, s[4:5], 0 | s_waitcnt lgkmcnt(0)"
    estimate = modelled(run, " | ".join([load.format(""), load.format(""), load.format("nt"), scalar, scalar]))
    waits = [wait["microseconds"] for wait in estimate["critical_waits"] if wait["for"].startswith("`")]
    arguments, memory, l1, l2, scalar_l2, scalar_cache = waits
    assert [arguments, memory] == pytest.approx([estimate["latency_microseconds"]] * 2, rel=0.1)
    assert scalar_cache < l1 < scalar_l2 == pytest.approx(l2, rel=0.1)
    assert l2 < memory / 4


@pytest.mark.parametrize("seed", range(4))
def test_a_hit_waits_for_the_miss_of_another_wave(run, seed):
    # Only the last wave does the work, whichever wave's load ran first.
    body = f"""v_mov_b32 v4, 0 | global_load_dword v8, v4, s[4:5] | {WAIT}
    v_cmp_gt_u32 vcc, 192, v0 | s_cbranch_vccnz done | {WORK.format("w")}
    done:"""
    estimate = modelled(run, body, waves=4, seed=seed)
    assert waited(estimate)["global_load_dword"] == pytest.approx(estimate["latency_microseconds"], rel=0.05)


def test_each_die_fetches_shared_data_once(run):
    body = "global_load_dwordx4 v[8:11], v2, s[4:5]"
    one, eight, many = (moved_bytes(modelled(run, body, waves=4, groups=groups)) for groups in (1, 8, 256))
    assert one == pytest.approx(4096)
    assert 6 * one < eight == pytest.approx(many)


def test_scalar_loads_use_bandwidth(run):
    body = repeat(100, "s_lshl_b32 s9, s8, 7 | s_load_dword s10, s[4:5], s9")
    assert moved_bytes(modelled(run, body)) == pytest.approx(100 * 128)


def test_nt_gains_a_little_and_much_more_after_a_flush_by_writing(run):
    def gain(dirty):
        plain, nt = (moved_bytes(modelled(run, stream(32, 7, bits), dirty_llc=dirty)) for bits in ("", "nt"))
        return plain / nt

    assert 1.03 <= gain(0) <= 1.04
    assert gain(1) > 2


def test_l2_answers_a_store_and_the_launch_ends_with_a_write_back(run):
    stores = " | ".join(f"global_store_dword v1, v0, s[6:7] offset:{256 * n} {{0}} | {WAIT}" for n in range(4))
    cached, through = (waited(modelled(run, stores.format(bits))) for bits in ("", "sc1"))
    assert 2 * cached["global_store_dword"] < through["global_store_dword"]
    assert through["the write-back at the end"] == 0 < cached["the write-back at the end"]


@pytest.mark.parametrize("fence", ["buffer_wbl2 sc1", "buffer_inv sc1"])
def test_fences_queue_on_each_die(run, fence):
    one, eight, two_each, three_each = (
        modelled(run, f"{fence} | {WAIT}", groups=groups)["microseconds"] for groups in (1, 8, 16, 24)
    )
    assert one == pytest.approx(eight)
    assert three_each - two_each == pytest.approx(two_each - eight)
    assert two_each - eight > 0.05


def test_a_run_repeats_wherever_the_host_has_the_buffers(sim):
    """Workgroups that do not talk to each other may run in any order, too."""

    def times(offset, seed):
        room = np.zeros((4 << 20) + 256, np.uint8)
        with sim.session("gfx950", seed=seed) as session:
            function = session.load(sim.kernels / "calibration.gfx950.co", "stream")
            session.launch(function, (16, 1), 1024, struct.pack("<QII", session.share(room[offset:]), 4, 0))
            return session.report()["kernels"][0]["modelled"]

    assert times(0, 0) == times(80, 1) == times(176, 2)


TWO_KERNELS = """
#define KERNEL extern "C" __attribute__((amdgpu_kernel, visibility("protected"))) void
#define THREAD (64 * __builtin_amdgcn_workgroup_id_x() + __builtin_amdgcn_workitem_id_x())
KERNEL first(unsigned *partials, unsigned *out) { partials[THREAD] = THREAD; }
KERNEL second(unsigned *partials, unsigned *out) { out[THREAD] = partials[1023 - THREAD]; }"""


def call_of(sim, code, *kernels):
    partials, out = np.zeros((2, 1024), np.uint32)
    with sim.session("gfx950") as session:
        session.load(code, "first")
        for kernel in kernels:
            arguments = struct.pack("<QQ", session.share(partials), session.share(out))
            session.launch(sim.function(session.modules[0], kernel), (16, 1), 64, arguments)
        return out, session.report()


def test_a_second_launch_finds_what_the_first_wrote_in_the_llc_and_needs_no_fence(sim, llvm):
    code = llvm.compile(TWO_KERNELS, "gfx950")
    out, report = call_of(sim, code, "first", "second")
    assert list(out) == list(reversed(range(1024)))
    launches = report["kernels"]
    assert [launch["name"] for launch in launches] == ["first", "second"]
    assert report["instructions"] == sum(launch["instructions"] for launch in launches)
    assert report["modelled_microseconds"] == pytest.approx(sum(each["modelled"]["microseconds"] for each in launches))
    (alone,) = call_of(sim, code, "second")[1]["kernels"]
    warm, cold = (waited(launch["modelled"])["global_load_dword"] for launch in (launches[1], alone))
    assert warm == pytest.approx(cold * 225 / 369, rel=0.1)


def test_preloaded_arguments_save_a_trip_to_memory(sim, llvm):
    loaded, preloaded = (
        call_of(sim, llvm.compile(TWO_KERNELS, "gfx950", "-mllvm", f"-amdgpu-kernarg-preload-count={count}"), "first")[
            1
        ]
        for count in (0, 2)
    )
    assert preloaded["smem_instructions"] == 0 < loaded["smem_instructions"]
    latency = loaded["kernels"][0]["modelled"]["latency_microseconds"]
    assert loaded["modelled_microseconds"] - preloaded["modelled_microseconds"] == pytest.approx(latency, rel=0.1)


def test_the_model_can_be_turned_off(run):
    assert "modelled_microseconds" in run("s_nop 0").report
    assert "modelled_microseconds" not in run("s_nop 0", timing=0).report


POLL = f"poll: global_load_dword v8, v1, s[6:7] sc1 | {WAIT} | v_cmp_gt_u32 vcc, 64, v8 | s_cbranch_vccnz poll"
LAST_ARRIVER = "v_cmp_gt_u32 vcc, 63, v8 | s_cbranch_vccnz done"


def gather(slow_workgroups, goes_on):
    """64 workgroups count themselves in, some after some work. Those that `goes_on` lets through work again."""
    return f"""s_mov_b64 exec, 1 | v_mov_b32 v4, 1
    s_cmp_ge_u32 s2, {slow_workgroups} | s_cbranch_scc1 ready | {WORK.format("before")}
    ready: global_atomic_add v8, v1, v4, s[6:7] sc0 | {WAIT}
    {goes_on} | {WORK.format("after")}
    done:"""


def test_a_poll_does_not_wait_for_those_that_count_themselves_out(run):
    stays = gather(0, POLL)
    leaves = stays + " global_atomic_add v1, v4, s[6:7]"
    for seed in range(4):
        without, with_it = (modelled(run, body, groups=64, seed=seed, threads=1) for body in (stays, leaves))
        assert with_it["microseconds"] - without["microseconds"] < 1.5


@pytest.mark.parametrize("goes_on", [POLL, LAST_ARRIVER], ids=["poll", "last arriver"])
def test_the_model_waits_for_the_slowest_workgroup_whatever_order_they_ran_in(run, goes_on):
    none, one, everyone = (
        [modelled(run, gather(slow, goes_on), groups=64, seed=seed, threads=1)["microseconds"] for seed in range(4)]
        for slow in (0, 1, 64)
    )
    assert max(none) - min(none) < 0.2
    assert all(WORK_MICROSECONDS - 1 < late - none[0] < WORK_MICROSECONDS + 0.3 for late in one + everyone)
