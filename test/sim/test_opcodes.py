"""Conversions, matrix, cross-lane and memory opcodes, against numpy models of the ISA manual."""

import os
import subprocess
import sys

import numpy as np
import pytest
from simkit.formats import decode, encode, pack_nibbles, values
from toolchain import on_registers

LANE = np.arange(64)


def bits(numbers):
    return np.asarray(numbers, np.float32).view(np.uint32)


def assert_same(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual, np.float64), np.asarray(expected, np.float64))


def format_on(arch, name):
    return name + "_fnuz" * (arch == "gfx942")


def unpacked(registers, name):
    """[lanes, elements], from [registers, lanes]."""
    data = np.ascontiguousarray(registers.T)
    return data.view(np.float32) if name == "f32" else decode(data.view(np.uint16), name)


@pytest.mark.parametrize("arch", ["gfx950", "gfx942"])
@pytest.mark.parametrize("name", ["fp8", "bf8"])
def test_every_8_bit_code_widens(run, arch, name):
    codes = np.arange(256, dtype=np.uint8)
    body = f"v_cvt_pk_f32_{name} v[40:41], v8 | v_cvt_pk_f32_{name}_sdwa v[42:43], v8 src0_sel:WORD_1\n"
    body += "\n".join(f"v_cvt_f32_{name}_sdwa v{44 + byte}, v8 src0_sel:BYTE_{byte}" for byte in range(4))
    out = unpacked(on_registers(run, body, [codes.view(np.uint32)], 8, arch=arch), "f32")
    assert_same(out, np.tile(decode(codes, format_on(arch, name)).reshape(64, 4), 2))


def rounding_cases(name):
    """Every finite value, every tie, and the floats on each side of a tie, as [16, 64]."""
    finite = np.unique(values(name)[np.isfinite(values(name))]).astype(np.float32)
    ties = (finite[1:] + finite[:-1]) / 2
    cases = np.concatenate([finite, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    return np.resize(cases, (16, 64))


@pytest.mark.parametrize("arch", ["gfx950", "gfx942"])
@pytest.mark.parametrize("name", ["fp8", "bf8"])
def test_narrowing_rounds_to_nearest_even(run, arch, name):
    cases = rounding_cases(format_on(arch, name))
    body = "\n".join(
        f"v_cvt_pk_{name}_f32 v{40 + pair // 2}, v{8 + 2 * pair}, v{9 + 2 * pair} op_sel:[0,0,{pair % 2}]"
        for pair in range(8)
    )
    out = np.ascontiguousarray(on_registers(run, body, bits(cases), 4, arch=arch).T).view(np.uint8)
    assert np.array_equal(out, encode(cases.T, format_on(arch, name)))


@pytest.mark.parametrize(
    "arch, name, saturate, expected",
    [
        ("gfx950", "fp8", 0, [448, np.nan, np.nan, np.nan]),
        ("gfx950", "fp8", 1, [448, 448, -448, np.nan]),
        ("gfx950", "bf8", 0, [448, np.inf, -np.inf, np.nan]),
        ("gfx950", "bf8", 1, [448, 57344, -57344, np.nan]),
        ("gfx942", "fp8", 0, [np.nan] * 4),
        ("gfx942", "fp8", 1, [240, 240, -240, np.nan]),
    ],
)
def test_overflow_saturates_only_in_that_mode(run, arch, name, saturate, expected):
    body = f"s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), {saturate} | v_cvt_pk_{name}_f32 v40, v8, v8"
    out = on_registers(run, body, [bits(np.resize([464, 1e6, -np.inf, np.nan], 64))], 1, arch=arch)
    assert_same(decode(out[0, :4] & 255, format_on(arch, name)), expected)


@pytest.mark.parametrize("wide", ["f32", "bf16", "f16"])
@pytest.mark.parametrize("name", ["fp8", "bf8", "fp4"])
def test_scaled_conversions_use_only_the_scales_exponent(run, name, wide):
    codes = np.arange(256, dtype=np.uint8)
    elements = np.stack([codes & 15, codes >> 4], -1) if name == "fp4" else codes
    scale = 2.0 ** -(LANE % 4)
    expected = decode(elements, name).reshape(64, -1) * scale[:, None]
    pairs, size = expected.shape[1] // 2, 2 if wide == "f32" else 1
    widen, narrow = [], []
    for pair in range(pairs):
        first = 41 + size - 1 + pair * size
        both, each = (f"v[{first}:{first + 1}]", f"v{first}, v{first + 1}") if size == 2 else (f"v{first}",) * 2
        widen.append(f"v_cvt_scalef32_pk_{wide}_{name} {both}, v8, v9 op_sel:[{pair & 1},{pair >> 1},0]")
        select = f"0,0,{pair & 1},{pair >> 1}" if name == "fp4" else "0," * (size + 1) + str(pair)
        narrow.append(f"v_cvt_scalef32_pk_{name}_{wide} v40, {each}, v9 op_sel:[{select}] | s_nop 0")
    body = "\n".join(["v_mov_b32 v41, 0", *widen, *narrow])
    out = on_registers(run, body, [codes.view(np.uint32), bits(-1.75 * scale)], size + pairs * size)
    assert_same(unpacked(out[size:], wide), expected)
    returned = out[0].view(np.uint8)
    if name != "fp4":  # Which NaN comes back is left open.
        returned, codes = decode(returned, name), decode(codes, name)
    assert_same(returned, codes)


def test_fp4_rounds_and_saturates(run):
    cases = np.append(rounding_cases("fp4")[0, :61], [7, 1e9, -np.inf])
    out = on_registers(run, "v_cvt_scalef32_pk_fp4_f32 v40, v8, v8, 1.0", [bits(cases)], 1)
    assert_same(decode(out[0] & 15, "fp4"), decode(encode(cases, "fp4"), "fp4"))


def test_f32_denormals_follow_the_mode(run):
    body = "v_add_f32 v40, v8, v8 | s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 2), 0 | s_nop 1 | v_add_f32 v41, v8, v8"
    assert on_registers(run, body, [LANE], 2).tolist() == [list(2 * LANE), [0] * 64]


def operand_registers(codes, name):
    """Lays out [rows, k] by sections 7.1.4.1 and 7.1.5.1."""
    rows, depth = codes.shape
    halves = 2 if name != "fp4" and rows * depth == 2048 else 1
    by_lane = codes.reshape(rows, halves, 64 // rows, -1).transpose(2, 0, 1, 3).reshape(64, -1)
    return (pack_nibbles(by_lane) if name == "fp4" else np.ascontiguousarray(by_lane)).view(np.uint32).T


def result_registers(matrix):
    rows = len(matrix)
    return matrix.reshape(-1, 64 // rows, 4, rows).transpose(0, 2, 1, 3).reshape(-1, 64)


FORMAT_FIELD = {"fp8": 0, "bf8": 1, "fp4": 4}
MATRIX_CASES = [
    *[(arch, 256, name, name) for arch in ("gfx950", "gfx942") for name in ("bf16", "f16")],
    *[("gfx950", 512, name, name) for name in ("bf16", "f16")],
    *[(arch, 512, a, b) for arch in ("gfx950", "gfx942") for a in ("fp8", "bf8") for b in ("fp8", "bf8")],
    *[("gfx950", 2048, a, b) for a in FORMAT_FIELD for b in FORMAT_FIELD],
]


@pytest.mark.parametrize("rows", [16, 32])
@pytest.mark.parametrize("arch, area, a_name, b_name", MATRIX_CASES)
def test_mfma(run, arch, area, a_name, b_name, rows):
    random = np.random.default_rng(area)
    depth, size = area // rows, rows * rows // 64
    names = [format_on(arch, name) if name.endswith("8") else name for name in (a_name, b_name)]
    codes = [encode(random.integers(-6, 7, (rows, depth)) / 2, name) for name in names]
    a, b = map(decode, codes, names)
    a_registers, b_registers = map(operand_registers, codes, names)
    operands = f"v[8:{7 + len(a_registers)}], v[16:{15 + len(b_registers)}]"
    suffix = "f8f6f4" if area == 2048 else a_name if a_name.endswith("16") else f"{a_name}_{b_name}"
    shape, result = f"f32_{rows}x{rows}x{depth}_{suffix}", f"v[40:{39 + size}]"
    formats = f"cbsz:{FORMAT_FIELD[a_name]} blgp:{FORMAT_FIELD[b_name]}" if area == 2048 else ""
    scales = random.integers(125, 130, (2, 64, 4), np.uint8)
    inputs = np.zeros((18, 64), np.uint32)
    inputs[: len(a_registers)], inputs[8 : 8 + len(b_registers)] = a_registers, b_registers
    inputs[16:] = scales.view(np.uint32)[..., 0]

    body = f"v_mfma_{shape} {result}, {operands}, 2.0 {formats}\n"
    expected = 2 + a @ b.T
    if area == 2048:
        body += (
            f"v_mfma_scale_{shape} {result}, {operands}, {result}, v24, v25 op_sel:[1,0,0] op_sel_hi:[0,1,0] {formats}"
        )
        a_scale, b_scale = (2.0 ** (scales[i, :, 1 + i].reshape(-1, rows).T - 127.0).repeat(32, 1) for i in (0, 1))
        expected += (a * a_scale) @ (b * b_scale).T
    assert_same(on_registers(run, body, inputs, size, arch=arch).view(np.float32), result_registers(expected))


@pytest.mark.parametrize("width", [16, 8, 4])
def test_a_transposing_read_gives_each_lane_a_column(run, width):
    matrices = np.random.default_rng(0).integers(1 << width, size=(4, 64 // width, 16))

    def registers(elements):
        elements = np.ascontiguousarray(elements, np.uint16 if width == 16 else np.uint8).reshape(64, -1)
        return (pack_nibbles(elements) if width == 4 else elements).view(np.uint32).T

    body = f"v_lshlrev_b32 v3, 3, v0 | ds_write_b64 v3, v[8:9] | ds_read_b64_tr_b{width} v[40:41], v3"
    assert np.array_equal(on_registers(run, body, registers(matrices), 2), registers(matrices.transpose(0, 2, 1)))


# v8 holds the lane plus 100, v9 the lane plus 200, and v40 starts as 7.
MOVES = {
    "v_mov_b32 v40, v8 quad_perm:[1,0,3,2]": 100 + (LANE ^ 1),
    "v_mov_b32 v40, v8 row_shl:3": np.where(LANE % 16 < 13, 103 + LANE, 7),
    "v_mov_b32 v40, v8 row_shr:3 bound_ctrl:1": np.where(LANE % 16 >= 3, 97 + LANE, 0),
    "v_mov_b32 v40, v8 row_ror:4": 100 + np.roll(LANE.reshape(4, 16), 4, 1).ravel(),
    "v_mov_b32 v40, v8 wave_shl:1": np.append(101 + LANE[:63], 7),
    "v_mov_b32 v40, v8 wave_shr:1": np.append(7, 100 + LANE[:63]),
    "v_mov_b32 v40, v8 wave_rol:1": 100 + np.roll(LANE, -1),
    "v_mov_b32 v40, v8 wave_ror:1": 100 + np.roll(LANE, 1),
    "v_mov_b32 v40, v8 row_mirror": 100 + LANE.reshape(4, 16)[:, ::-1].ravel(),
    "v_mov_b32 v40, v8 row_half_mirror": 100 + LANE.reshape(8, 8)[:, ::-1].ravel(),
    "v_mov_b32 v40, v8 row_bcast:15 row_mask:0xa": np.repeat([7, 115, 7, 147], 16),
    "v_mov_b32 v40, v8 row_bcast:31 row_mask:0xc": np.repeat([7, 131], 32),
    "v_add_u32 v40, v8, v9 row_newbcast:2 bank_mask:0x1": np.where(LANE % 16 < 4, 302 + LANE // 16 * 16 + LANE, 7),
    "s_mov_b64 exec, 5 | v_mov_b32 v40, v8 row_shl:2": np.where(LANE == 0, 102, 7),
    "v_permlane16_swap_b32 v8, v9 | v_mov_b32 v40, v8": np.where(LANE & 16, 184 + LANE, 100 + LANE),
    "v_permlane16_swap_b32 v8, v9 | v_mov_b32 v40, v9": np.where(LANE & 16, 200 + LANE, 116 + LANE),
    "v_permlane32_swap_b32 v8, v9 | v_mov_b32 v40, v8": np.where(LANE & 32, 168 + LANE, 100 + LANE),
    "v_permlane32_swap_b32 v8, v9 | v_mov_b32 v40, v9": np.where(LANE & 32, 200 + LANE, 132 + LANE),
    "v_swap_b32 v40, v9": 200 + LANE,
    "ds_bpermute_b32 v40, v1, v8 offset:12": 100 + np.roll(LANE, -3),
    "ds_permute_b32 v40, v1, v8 offset:12": 100 + np.roll(LANE, 3),
    "s_mov_b64 exec, 3 | ds_bpermute_b32 v40, v1, v8 offset:4": np.append([101, 0], [7] * 62),
    "ds_swizzle_b32 v40, v8 offset:swizzle(SWAP,16)": 100 + (LANE ^ 16),
    "ds_swizzle_b32 v40, v8 offset:swizzle(BROADCAST,8,3)": 103 + LANE // 8 * 8,
    "ds_swizzle_b32 v40, v8 offset:swizzle(QUAD_PERM,3,2,1,0)": 100 + (LANE ^ 3),
    "v_readlane_b32 s8, v8, 33 | s_nop 1 | v_writelane_b32 v40, s8, 5": np.where(LANE == 5, 133, 7),
    "s_mov_b64 exec, 12 | v_readfirstlane_b32 s8, v8 | s_nop 1 | v_mov_b32 v40, s8": np.where(LANE // 2 == 1, 102, 7),
    "v_mbcnt_lo_u32_b32 v40, -1, 0 | v_mbcnt_hi_u32_b32 v40, -1, v40": LANE,
    "s_set_gpr_idx_on 1, gpr_idx(SRC0) | v_mov_b32 v40, v8 | s_set_gpr_idx_off": 200 + LANE,
    "v_mov_b32_sdwa v40, v8 dst_sel:BYTE_2 dst_unused:UNUSED_PRESERVE": (100 + LANE) << 16 | 7,
    "v_mov_b32_sdwa v40, v9 dst_sel:BYTE_1 dst_unused:UNUSED_SEXT": ((200 + LANE) << 8 & 0xFF00)
    | np.where(LANE < 56, 0xFFFF0000, 0),
    "ds_write2st64_b32 v1, v8, v9 offset0:1 offset1:3 | ds_read_b32 v40, v1 offset:768": 200 + LANE,
    "ds_write_b32 v1, v8 | ds_write_b32 v1, v9 offset:256 | ds_read2_b32 v[40:41], v1 offset0:64": 200 + LANE,
    "ds_write_b8 v0, v9 | ds_read_i8 v40, v0": (200 + LANE).astype(np.int8).astype(np.uint32),
    "ds_write_b8 v0, v8 | ds_read_u8_d16_hi v40, v0": (100 + LANE) << 16,
    "ds_write_b32 v1, v8 | ds_cmpst_b32 v1, v8, v9 | ds_add_rtn_u32 v40, v1, v8": 200 + LANE,
    "v_mov_b32 v3, 0 | ds_write_b32 v3, v3 | ds_add_rtn_u32 v40, v3, v0": np.cumsum(LANE) - LANE,
    "s_mov_b32 m0, 64 | s_nop 0 | global_load_lds_dword v1, s[4:5] offset:256 | s_waitcnt vmcnt(0)"
    " | ds_read_b32 v40, v1 offset:320": 200 + LANE,
    "s_mov_b32 m0, 0 | s_mov_b32 exec_hi, 0 | global_load_lds_dwordx4 v2, s[4:5] | s_waitcnt vmcnt(0)"
    " | s_mov_b32 exec_hi, -1 | ds_read_b32 v40, v1 offset:256": 200 + LANE,
    "v_mov_b32 v12, v0 | v_mov_b32 v13, v8 | global_atomic_cmpswap v1, v[12:13], s[4:5]"
    " | global_atomic_umax v40, v1, v0, s[4:5] sc0 | s_waitcnt vmcnt(0)": LANE,
}


@pytest.mark.parametrize("body", MOVES)
def test_data_moves(run, body):
    out = on_registers(run, "v_mov_b32 v40, 7 | s_nop 1\n" + body, [100 + LANE, 200 + LANE], 1)
    assert np.array_equal(out[0], MOVES[body])


def test_a_buffer_checks_each_dword_against_its_range(run):
    resource = "s_mov_b64 s[12:13], s[4:5] | s_mov_b32 s14, 40 | s_mov_b32 s15, 0x20000\n"
    body = resource + "buffer_load_dwordx4 v[40:43], v2, s[12:15], 4 offen | s_waitcnt vmcnt(0)"
    assert list(on_registers(run, body, [LANE], 4).T.ravel()) == [*range(1, 11), *[0] * 246]

    resource = resource.replace("s[4:5]", "s[6:7]")
    result = run(
        resource + "v_mov_b64 v[8:9], -1 | v_mov_b64 v[10:11], -1 | buffer_store_dwordx4 v[8:11], v2, s[12:15], 0 offen"
    )
    assert list(np.flatnonzero(result.out)) == list(range(10))


@pytest.mark.parametrize("host", ["baseline", "avx2"])
def test_narrower_hosts_give_the_same_results(host):
    selection = ["-q", "-p", "no:cacheprovider", __file__, "-k", "(mfma and 2048-fp8) or bf16 or f32"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *selection], env=os.environ | {"MLAC_SIM_HOST": host}, check=False
    )
    assert done.returncode == 0
