"""The report's counts, on kernels small enough to work out by hand."""

import numpy as np
import pytest


def test_instructions_are_summed_over_waves(run):
    body = "v_mov_b64 v[8:9], 0 | s_nop 1 | v_mfma_f32_16x16x16_f16 v[12:15], v[8:9], v[8:9], 0"
    report = run(body, waves=2, groups=3).report
    assert (report["launches"], report["instructions"], report["mfma_instructions"]) == (1, 6 * 8, 6)
    assert report["opcodes"]["v_lshlrev_b32"] == 12
    assert sum(report["opcodes"].values()) == report["instructions"]


@pytest.mark.parametrize(
    "body, read, written",
    [
        ("global_load_dwordx4 v[8:11], v2, s[4:5]", 1024, 0),
        ("v_and_b32 v3, 12, v1 | global_load_dword v8, v3, s[4:5]", 16, 0),
        ("s_mov_b64 exec, 7 | global_store_short v1, v0, s[6:7]", 0, 6),
        ("s_load_dwordx8 s[8:15], s[4:5], 0", 32, 0),
        ("s_getpc_b64 s[8:9] | v_mov_b32 v3, 0 | global_load_dword v8, v3, s[8:9]", 0, 0),
    ],
)
def test_bytes_count_each_address_of_the_callers_buffers_once(run, body, read, written):
    report = run(body).report
    assert (report["global_read_bytes"], report["global_write_bytes"]) == (read, written)


def test_bytes_are_given_for_each_workgroup(run):
    body = "v_cmpx_ge_u32 vcc, s2, v0 | global_load_dword v8, v1, s[4:5]"
    assert run(body, groups=5).report["kernels"][0]["bytes_per_workgroup"] == {"min": 4, "mean": 12, "max": 20}


LANE = np.arange(64)


@pytest.mark.parametrize(
    "arch, access, addresses, cycles, conflicts",
    [
        ("gfx950", "ds_read_b128 v[8:11], v3", 16 * LANE, 4, 0),
        ("gfx942", "ds_read_b128 v[8:11], v3", 16 * LANE, 8, 0),
        ("gfx950", "ds_read_b128 v[8:11], v3", 0 * LANE, 4, 0),
        ("gfx950", "ds_read_b128 v[8:11], v3", 256 * (LANE % 16), 64, 60),
        # Lanes 0 and 20 share a phase on both chips, 0 and 12 on gfx950 alone, and 0 and 4 on neither.
        ("gfx950", "ds_read_b128 v[8:11], v3", 256 * (LANE == 20), 5, 1),
        ("gfx950", "ds_read_b128 v[8:11], v3", np.where(LANE == 12, 1024, 16 * LANE), 5, 1),
        ("gfx942", "ds_read_b128 v[8:11], v3", np.where(LANE == 20, 1024, 16 * LANE), 9, 1),
        ("gfx950", "ds_read_b64_tr_b16 v[8:9], v3", 8 * LANE, 2, 0),
        ("gfx950", "ds_read_b64 v[8:9], v3", 16 * LANE, 4, 2),
        ("gfx942", "ds_read_b64 v[8:9], v3", 8 * LANE, 4, 0),
        ("gfx950", "ds_write_b64 v3, v[0:1]", 8 * LANE, 4, 0),
        ("gfx950", "ds_write_b32 v3, v0", 128 * LANE, 64, 62),
        ("gfx942", "ds_read_u8 v8, v3", LANE, 2, 0),
        ("gfx942", "ds_read2_b32 v[8:9], v3 offset1:1", 8 * LANE, 8, 4),
    ],
)
def test_lds_cycles_follow_each_chips_phases(run, arch, access, addresses, cycles, conflicts):
    body = "global_load_dword v3, v1, s[4:5] | s_waitcnt vmcnt(0) | " + access
    report = run(body, addresses.astype(np.uint32), arch=arch).report
    assert (report["lds_cycles"], report["lds_conflict_cycles"]) == (cycles, conflicts)


def stream(loads, left):
    """Each wave loads 1 KiB past the caches `loads` times, and after each waits until `left` are outstanding."""
    return f"""s_mov_b32 s8, {loads}
    again: global_load_dwordx4 v[8:11], v2, s[4:5] sc1 | s_waitcnt vmcnt({left})
    s_sub_u32 s8, s8, 1 | s_cmp_lg_u32 s8, 0 | s_cbranch_scc1 again"""


def test_bytes_in_flight_and_drains(run):
    deep, drained = (run(stream(40, left), waves=4).report["kernels"][0]["steady_state"] for left in (3, 0))
    assert deep["bytes_in_flight_per_cu_before_wait"] == 4 * 4096
    assert deep["bytes_in_flight_per_cu_after_wait"] == 4 * 3072
    assert deep["drains"] == 0 < deep["waits"]
    assert drained["drains"] == drained["waits"] == 4 * 21
