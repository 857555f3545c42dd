"""Each hazard as a pair: a few instructions that are right, and the same with one thing taken away."""

import numpy as np
import pytest
from simkit.hip import HipError

STORE = "global_store_dword v1, v8, s[6:7]"
ZEROS = "v_mov_b64 v[8:9], 0 | v_mov_b64 v[10:11], 0 | s_nop 1"
MFMA = "v_mfma_f32_16x16x16_bf16 v[12:15], v[8:9], v[10:11], 0"
# Both add to the result of MFMA. It and the first take four passes, and the second takes eight.
SHORT_MFMA = "v_mfma_f32_16x16x16_bf16 v[12:15], v[8:9], v[10:11], v[12:15]"
LONG_MFMA = "v_mfma_f32_16x16x128_f8f6f4 v[12:15], v[16:23], v[16:23], v[12:15]"
NEIGHBOUR = "v_xor_b32 v3, 256, v1"
TO_LDS = "v_readfirstlane_b32 s8, v1 | s_mov_b32 m0, s8 | s_nop 0 | global_load_lds_dword v1, s[4:5]"
LOADS = "global_load_dword v8, v1, s[4:5] | global_load_dword v9, v1, s[4:5]"
FILL = "ds_write_b32 v1, v0 | s_waitcnt lgkmcnt(0) | s_barrier"

# kind, the right code with {} where it differs, the right text, the wrong text.
PAIRS = {
    "vmcnt": ("waitcnt", LOADS + " | s_waitcnt vmcnt({}) | " + STORE, 1, 2),
    "stores count in vmcnt": (
        "waitcnt",
        "global_load_dword v8, v1, s[4:5] | {} | s_waitcnt vmcnt(1) | v_mov_b32 v9, v8",
        "global_store_dword v1, v0, s[6:7]",
        "s_nop 0",
    ),
    "overwriting a pending load": ("waitcnt", LOADS + " | s_waitcnt vmcnt({}) | v_mov_b32 v9, 0", 0, 1),
    "lgkmcnt": (
        "waitcnt",
        FILL + " | ds_read_b32 v8, v1 | ds_read_b32 v9, v1 | s_waitcnt lgkmcnt({}) | " + STORE,
        1,
        2,
    ),
    "scalar loads return in any order": (
        "waitcnt",
        "s_load_dword s8, s[4:5], 0 | s_load_dword s9, s[4:5], 4 | s_waitcnt lgkmcnt({}) | s_mov_b32 s10, s8",
        0,
        1,
    ),
    "own load to LDS": ("waitcnt", TO_LDS + " | s_waitcnt {}(0) | ds_read_b32 v8, v1", "vmcnt", "lgkmcnt"),
    "barrier after a write": (
        "lds-race",
        NEIGHBOUR + " | ds_write_b32 v1, v0 | s_waitcnt lgkmcnt(0) | {} | ds_read_b32 v8, v3",
        "s_barrier",
        "s_nop 0",
    ),
    "wait before the barrier": (
        "lds-race",
        NEIGHBOUR + " | ds_write_b32 v1, v0 | {} | ds_read_b32 v8, v3",
        "s_waitcnt lgkmcnt(0) | s_barrier",
        "s_barrier | s_waitcnt lgkmcnt(0)",
    ),
    "another wave's load to LDS": (
        "lds-race",
        NEIGHBOUR + " | " + TO_LDS + " | {} | ds_read_b32 v8, v3",
        "s_waitcnt vmcnt(0) | s_barrier",
        "s_barrier | s_waitcnt vmcnt(0)",
    ),
    "refill while another wave reads": (
        "lds-race",
        FILL + " | " + NEIGHBOUR + " | ds_read_b32 v8, v3 | {} | s_barrier | " + TO_LDS,
        "s_waitcnt lgkmcnt(0)",
        "s_nop 0",
    ),
    "bytes of one dword": (
        "lds-race",
        "v_and_b32 v3, 255, v1 | v_lshrrev_b32 v4, 6, v0 | v_add_u32 v3, v3, v4 | ds_write_{} v3, v0",
        "b8",
        "b16",
    ),
    "atomics do not race": ("lds-race", FILL + " | v_mov_b32 v3, 0 | ds_{} v3, v0", "add_u32", "write_b32"),
    "unwritten register": ("unwritten", "v_add_u32 v8, v0, {} | " + STORE, "v1", "v20"),
    "unwritten lanes": (
        "unwritten",
        "s_mov_b32 exec_hi, {} | v_mov_b32 v8, 1 | s_mov_b32 exec_hi, -1 | " + STORE,
        -1,
        0,
    ),
    "unwritten but not selected": (
        "unwritten",
        "s_mov_b64 vcc, {} | v_cndmask_b32 v8, v0, v20, vcc | " + STORE,
        0,
        4,
    ),
    "unwritten but masked off": (
        "unwritten",
        "s_and_b32 s8, s20, {} | s_cmp_eq_u32 s8, 0 | s_cbranch_scc1 0",
        0,
        1,
    ),
    "unwritten LDS": ("unwritten", FILL + " | ds_read_b32 v8, v1 offset:{} | s_waitcnt lgkmcnt(0) | " + STORE, 0, 512),
    "zero times unwritten": (
        "unwritten",
        ZEROS + " | v_mfma_f32_16x16x16_bf16 v[8:11], {}, v[10:11], 0 | s_nop 7 | " + STORE,
        "v[8:9]",
        "v[20:21]",
    ),
    "MFMA result": ("wait-states", ZEROS + " | " + MFMA + " | s_nop {} | v_mov_b32 v8, v12", 7, 6),
    "MFMA operand": ("wait-states", ZEROS + " | v_mov_b32 v8, 0 | s_nop {} | " + MFMA, 1, 0),
    "MFMA accumulator": (
        "wait-states",
        ZEROS + " | " + MFMA + " | v_mfma_f32_16x16x16_bf16 v[20:23], v[8:9], v[10:11], {}",
        "v[12:15]",
        "v[14:17]",
    ),
    "MFMAs of one length hand a sum on": ("wait-states", ZEROS + " | " + LONG_MFMA + " | {}", LONG_MFMA, SHORT_MFMA),
    "sum for a longer MFMA": ("wait-states", ZEROS + " | " + MFMA + " | s_nop {} | " + LONG_MFMA, 5, 4),
    "sum for a shorter MFMA": ("wait-states", ZEROS + " | " + LONG_MFMA + " | s_nop {} | " + SHORT_MFMA, 9, 8),
    "MFMA still reads C": (
        "wait-states",
        ZEROS + " | v_mfma_f32_16x16x16_bf16 v[20:23], v[8:9], v[8:9], v[8:11] | s_nop {} | v_mov_b32 v11, 0",
        2,
        1,
    ),
    "DPP": ("wait-states", "v_mov_b32 v8, 0 | s_nop {} | v_mov_b32 v9, v8 row_shr:1", 1, 0),
    "lane swap": ("wait-states", "v_mov_b32 v8, 0 | s_nop {} | v_permlane32_swap_b32 v8, v2", 1, 0),
    "lane read": ("wait-states", "v_mov_b32 v8, 0 | {} | v_readfirstlane_b32 s8, v8", "s_nop 0", ""),
    "lane select": ("wait-states", "v_readfirstlane_b32 s8, v0 | s_nop {} | v_readlane_b32 s9, v0, s8", 3, 2),
    "scalar result": ("wait-states", "v_cmp_eq_u32 vcc, 0, v0 | s_nop {} | v_mov_b32 v8, vcc_lo", 1, 0),
    "unwritten times zero": ("unwritten", "s_mul_i32 s8, s20, {} | v_mov_b32 v8, s8 | " + STORE, 0, 1),
    "EXEC": ("wait-states", "v_cmpx_eq_u32 vcc, v0, v0 | s_nop {} | v_readfirstlane_b32 s8, v0", 3, 2),
    "address": ("wait-states", "v_mov_b32 v8, s6 | v_nop | v_readlane_b32 s6, v8, 0 | s_nop {} | " + STORE, 4, 3),
    "transcendental": ("wait-states", "v_exp_f32 v8, v0 | {} | v_add_f32 v9, v8, v8", "s_nop 0", ""),
    "high half": ("wait-states", "v_cvt_pk_fp8_f32 v8, v0, v0 {} | v_mov_b32 v9, v8", "", "op_sel:[0,0,1]"),
    "M0": ("wait-states", "s_mov_b32 m0, 0 | {} | global_load_lds_dword v1, s[4:5]", "s_nop 0", ""),
    "wide store": (
        "wait-states",
        ZEROS + " | global_store_dwordx4 v2, v[8:11], s[6:7] | s_nop {} | v_mov_b32 v9, 1",
        1,
        0,
    ),
    "LDS range": ("bounds", "ds_write_b32 v1, v0 offset:{}", 8192 - 256, 8192 - 252),
    "MFMA's EXEC": ("instruction", ZEROS + " | s_mov_b32 exec_hi, {} | s_nop 4 | " + MFMA, -1, 0),
    "transposing read's EXEC": ("instruction", "s_mov_b64 exec, {} | ds_read_b64_tr_b16 v[8:9], v2", -1, 1),
    "transposing read's alignment": ("instruction", "ds_read_b64_tr_b8 v[8:9], v2 offset:{}", 8, 4),
    "global race within a workgroup": (
        "coherence",
        "global_store_dword v1, v0, s[6:7] | {} | " + NEIGHBOUR + " | global_load_dword v8, v3, s[6:7]",
        "s_barrier",
        "s_nop 0",
    ),
    "scalar load of a store": (
        "coherence",
        "global_store_dword v1, v0, s[6:7] | s_waitcnt vmcnt(0) | s_barrier | s_load_dword s8, {}, 0",
        "s[4:5]",
        "s[6:7]",
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_one_change_makes_a_hazard(run, name):
    kind, body, right, wrong = PAIRS[name]
    waves = 2 if kind in ("lds-race", "coherence") else 1
    for seed in range(4 if kind == "lds-race" else 1):
        assert run(body.format(right), waves=waves, seed=seed).hazards == []
        assert kind in run(body.format(wrong), waves=waves, seed=seed).hazards


def test_gfx942_needs_one_wait_state_fewer_after_an_mfma(run):
    body = ZEROS + " | " + MFMA + " | s_nop {} | v_mov_b32 v8, v12"
    assert run(body.format(6), arch="gfx942").hazards == []
    assert run(body.format(5), arch="gfx942").hazards == ["wait-states"]


def test_a_hazard_fails_the_launch_and_names_its_place(run):
    with pytest.raises(HipError) as failure:
        run(LOADS + " | " + STORE, keep_going=0)
    assert failure.value.status == 719
    assert failure.match(r"`global_store_dword v1, v8, s\[6:7\]` at 0x\w+, wave 0 of workgroup \(0, 0, 0\)")
    assert failure.match(r"reads v8 while `global_load_dword v8.* needs s_waitcnt vmcnt\(1\)")


def test_an_unwritten_value_is_traced_to_its_first_read(run):
    message = run("v_add_u32 v9, v0, v20 | v_mov_b32 v8, v9 | " + STORE).message
    assert "v20 that was never written, read by `v_add_u32_e32 v9, v0, v20`" in message


def test_checks_can_be_turned_off(run):
    assert run(LOADS + " | " + STORE, checks=0).hazards == []


FATAL = {
    "v_cubeid_f32 v8, v0, v0, v0": "does not know the opcode v_cubeid_f32",
    ".long 0xffffffff": "no instruction of gfx950",
    # Each of these crashes LLVM 22's disassembler.
    ".long 0x06447af9, 0x0727df90": "no instruction of gfx950",
    ".long 0xd3ad003a, 0x53c49ac4": "no instruction of gfx950",
    ".long 0xd3ac3800, 0xa0298308, 0xd3ad0c30, 0x402d006e": "no instruction of gfx950",
    ".long 0xd3ac49ea, 0x03e4393e, 0xd3ad8d8f, 0x53fe6961": "no instruction of gfx950",
    ".long 0xd06c21ff, 0x004a4000": "no instruction of gfx950",
    ".long 0xd28900ff, 0x077e8f8d": "no instruction of gfx950",
    ".long 0x49f4497f, 0x000000ff": "no instruction of gfx950",
    "s_branch 1000": "where no instruction starts",
    "s_trap 2": "trapped",
    "v_mov_b32 v64, 0": "beyond the 64 VGPRs and 64 AGPRs",
    "v_accvgpr_write_b32 a64, 0": "beyond the 64 VGPRs and 64 AGPRs",
    "v_add_u32 v3, 65284, v1 | global_store_dword v3, v0, s[6:7]": "lane 63 writes 4 bytes .* outside every allocation",
    "v_mov_b64 v[4:5], 0 | global_load_dword v8, v[4:5], off": "lane 0 reads 4 bytes at 0x0",
    "s_getpc_b64 s[8:9] | global_store_dword v1, v0, s[8:9]": "read-only",
    "again: s_branch again": "deadlock.*without ending",
    "again: s_sleep 1 | s_branch again": "deadlock.*spinning",
}


@pytest.mark.parametrize("body", FATAL)
def test_some_faults_end_a_launch_even_with_the_checks_off(run, body):
    with pytest.raises(HipError, match=FATAL[body]):
        run(body, checks=0, max_instructions=100_000)


@pytest.mark.parametrize("arch", ["gfx950", "gfx942"])
def test_random_bytes_in_the_code_do_no_harm_until_they_are_run(run, tmp_path, arch):
    (tmp_path / "noise").write_bytes(np.random.default_rng(0).bytes(200_000))
    literal_in_vop3 = ".long 0xd1c77dbf, 0xd805ff05"
    body = f's_endpgm | {literal_in_vop3} | .incbin "{tmp_path}/noise"'
    assert run(body, arch=arch).report["instructions"] == 5


# Four workgroups, 2^apart from each other, each store 128 values and count themselves in. The last sums the values.
MERGE = """
s_and_b32 s8, s2, (1 << {apart}) - 1 | s_cbranch_scc1 done | s_lshr_b32 s2, s2, {apart}
s_lshl_b32 s8, s2, 9 | v_add_u32 v3, s8, v1 | v_mov_b32 v4, 0 | v_mov_b32 v5, 1
global_store_dword v3, v0, s[6:7] offset:1024 {store}
{stored}
s_barrier
v_cmp_eq_u32 vcc, 0, v0 | s_and_saveexec_b64 s[10:11], vcc | s_cbranch_execz counted
{write_back}
{written_back}
global_atomic_add v6, v4, v5, s[6:7] sc0
{acquire}
ds_write_b32 v4, v6
counted: s_mov_b64 exec, s[10:11] | s_waitcnt lgkmcnt(0) | s_barrier
ds_read_b32 v6, v4 | s_waitcnt lgkmcnt(0) | v_cmp_eq_u32 vcc, 3, v6 | s_cbranch_vccz done
v_mov_b32 v8, 0
.irp offset, 1024, 1536, 2048, 2560
global_load_dword v9, v1, s[6:7] offset:\\offset {load}
s_waitcnt vmcnt(0) | v_add_u32 v8, v8, v9
.endr
global_store_dword v1, v8, s[6:7] offset:512
done:
"""
WAIT = "s_waitcnt vmcnt(0)"
FENCED = {
    "apart": 0,
    "store": "",
    "stored": WAIT,
    "write_back": "buffer_wbl2 sc1",
    "written_back": WAIT,
    "acquire": WAIT + " | buffer_inv sc1",
    "load": "",
}
BYPASSING = FENCED | {"store": "sc1", "acquire": WAIT, "load": "sc1"}
ON_ONE_XCD = FENCED | {"apart": 3, "write_back": "", "written_back": ""}
PAST_THE_L1 = ON_ONE_XCD | {"acquire": WAIT, "load": "nt"}


def merge(run, protocol, **options):
    return run(MERGE.format(**protocol), waves=2, groups=4 << protocol["apart"], **options)


@pytest.mark.parametrize("protocol", [FENCED, BYPASSING, ON_ONE_XCD, PAST_THE_L1, PAST_THE_L1 | {"load": "sc1"}])
def test_a_released_and_acquired_merge_is_clean(run, protocol):
    for seed in range(5):
        result = merge(run, protocol, seed=seed)
        assert result.hazards == []
        assert np.array_equal(result.out[128:256], 4 * np.arange(128))


@pytest.mark.parametrize(
    "protocol, change, complaint",
    [
        (FENCED, {"write_back": ""}, "not written back"),
        (FENCED, {"write_back": "buffer_wbl2 sc0"}, "not written back"),
        (FENCED, {"written_back": ""}, "not written back"),
        (FENCED, {"stored": ""}, "no flag"),
        (FENCED, {"acquire": WAIT}, "not invalidated"),
        (FENCED, {"acquire": "buffer_inv sc1 | " + WAIT}, "not invalidated"),
        (BYPASSING, {"write_back": ""}, "its own sc1 is no release"),
        (BYPASSING, {"stored": ""}, "no flag"),
        (BYPASSING, {"load": "nt"}, "not invalidated"),
        (ON_ONE_XCD, {"apart": 2}, "on different XCDs"),
        (ON_ONE_XCD, {"stored": ""}, "no flag"),
        (ON_ONE_XCD, {"acquire": WAIT + " | buffer_inv sc0"}, "not invalidated"),
        (PAST_THE_L1, {"load": "sc0"}, "not invalidated"),
    ],
)
def test_each_missing_link_of_a_merge_is_found(run, protocol, change, complaint):
    result = merge(run, protocol | change)
    assert set(result.hazards) == {"coherence"}
    assert complaint in result.message


def test_workgroups_are_dealt_to_the_xcds_in_turn(run):
    body = """s_getreg_b32 s8, hwreg(HW_REG_XCC_ID, 0, 4) | v_mov_b32 v8, s8 | v_lshlrev_b32 v3, 2, s2
    global_store_dword v3, v8, s[6:7]"""
    assert list(run(body, groups=20).out[:20]) == [group % 8 for group in range(20)]


@pytest.mark.parametrize("relay, hazards", [(8, []), (2, ["coherence"])])
def test_a_write_back_covers_the_stores_of_its_own_xcd_alone(run, relay, hazards):
    """Workgroup 0 stores and tells `relay`, which writes back and tells workgroup 1."""

    def await_flag(name, offset):
        poll = f"global_load_dword v8, v1, s[6:7] offset:{offset} sc1 | {WAIT}"
        return f"{name}: {poll} | v_cmp_eq_u32 vcc, 0, v8 | s_cbranch_vccnz {name}"

    body = f"""s_mov_b64 exec, 1 | v_mov_b32 v4, 1
    s_cmp_eq_u32 s2, {relay} | s_cbranch_scc1 relay | s_cmp_eq_u32 s2, 1 | s_cbranch_scc1 reader
    s_cmp_eq_u32 s2, 0 | s_cbranch_scc0 done
    global_store_dword v1, v4, s[6:7] | {WAIT} | global_atomic_add v1, v4, s[6:7] offset:128 | s_endpgm
    {await_flag("relay", 128)} | buffer_wbl2 sc1 | {WAIT} | global_atomic_add v1, v4, s[6:7] offset:256 | s_endpgm
    {await_flag("reader", 256)} | buffer_inv sc1 | global_load_dword v8, v1, s[6:7]
    done:"""
    assert run(body, groups=9).hazards == hazards


def grid_barrier(groups):
    return f"""
    s_mov_b64 exec, 1 | v_mov_b32 v4, 1 | global_atomic_add v1, v4, s[6:7]
    again: global_load_dword v8, v1, s[6:7] sc1 | s_waitcnt vmcnt(0)
    v_cmp_gt_u32 vcc, {groups}, v8 | s_cbranch_vccnz again"""


@pytest.mark.parametrize("threads, seed", [(1, 0), (1, 1), (3, 0), (3, 1)])
def test_workgroups_may_wait_for_each_other_only_if_all_fit_on_the_chip(run, threads, seed):
    whole_lds = {"arch": "gfx942", "lds": 1 << 16, "checks": 0, "threads": threads, "seed": seed}
    result = run(grid_barrier(304), groups=304, **whole_lds)
    assert result.out[0] == 304
    assert result.report["spin_instructions"] > 0
    with pytest.raises(HipError, match="deadlock"):
        run(grid_barrier(305), groups=305, **whole_lds)


def test_the_seed_chooses_the_order(run):
    body = """s_mov_b64 exec, 1 | v_mov_b32 v4, 0 | v_mov_b32 v5, 4 | v_lshl_or_b32 v8, s2, 8, v0
    global_atomic_add v6, v4, v5, s[6:7] sc0 | s_waitcnt vmcnt(0) | global_store_dword v6, v8, s[6:7] offset:4"""
    first, again, other = (run(body, waves=4, groups=8, threads=1, seed=seed).out[1:33] for seed in (1, 1, 2))
    assert list(first) == list(again) != list(other)
    assert sorted(first) == sorted(other) == [group << 8 | wave << 6 for group in range(8) for wave in range(4)]


@pytest.mark.parametrize("seed, together", [(0, True), (1, False)])
def test_an_even_seed_starts_workgroups_together_and_an_odd_one_does_not(run, seed, together):
    body = """s_mov_b64 exec, 1 | v_mov_b32 v4, 1 | global_atomic_add v1, v4, s[6:7] | .rept 3000 | s_nop 0 | .endr
    global_load_dword v8, v1, s[6:7] sc1 | v_lshlrev_b32 v3, 2, s2 | s_waitcnt vmcnt(0)
    global_store_dword v3, v8, s[6:7] offset:4"""
    started = run(body, groups=100, seed=seed, threads=1).out[1:101]
    assert (started.min() == 100) == together
