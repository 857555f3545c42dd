"""allocate_cache, append and quantize, read back by the reference and by a decode."""

import pytest
import torch
from support import FP8, Paged, assert_matches, attend, ints, randn, relative_error, widen, widen_v4

import mlac

# Each format's own rounding of unit normal values, with a margin.
LOSS = {"bf16": 0, "fp8": 0.03, "fp8_e5m2": 0.06, "fp8_block": 0.03, "mxfp4": 0.13}


@pytest.mark.parametrize("kv_format", LOSS)
def test_append_then_decode(kv_format):
    case = Paged()
    kv, scale = mlac.allocate_cache(len(case.kv), 16, kv_format)
    kv.view(torch.uint8).fill_(0xFF)
    if kv_format in ("fp8", "fp8_e5m2"):
        scale.fill_(0.02)
    slots = torch.cat(case.slots)
    rows = torch.cat([case.kv.view(-1, 576)[slots], randn(1, 576)])
    mlac.append(kv, ints([*slots, -1]), rows[:, :512], rows[:, 512:], kv_scale=scale)

    assert relative_error(widen(kv, scale)[slots], widen(rows[:-1])) <= LOSS[kv_format]
    assert (kv.view(torch.uint8) != 0xFF).any(dim=-1).sum() == len(slots)
    assert_matches(case.expected(kv, scale), *mlac.decode(case.q, kv, kv_scale=scale, **case.table))


@pytest.mark.parametrize(("kv_format", "width"), [("fp8", 576), ("fp8_e5m2", 576), ("fp8_block", 656), ("mxfp4", 288)])
def test_quantize_keeps_the_leading_shape(kv_format, width):
    values = randn(3, 4, 1, 576)
    stored, scale = mlac.quantize(values, kv_format.upper())
    assert stored.shape == (3, 4, 1, width)
    assert relative_error(widen(stored, scale), widen(values)) <= LOSS[kv_format]


@pytest.mark.parametrize(
    ("kv_format", "page_bytes"),
    [("v4", 9792), ("v4_fnuz", 9792), ("v4_aiter", 8192), ("v41_paged", 8704), ("v41_fp4_interleaved", 4608)],
)
def test_deepseek_v4s_caches(kv_format, page_bytes):
    values, slots, q = randn(3, 16, 512), torch.randperm(48), randn(1, 16, 512, deviation=3)
    kv, second = mlac.allocate_cache(3, 16, kv_format)
    assert kv.stride(0) == page_bytes
    mlac.append(kv, ints(slots), values.view(48, 512)[slots], kv_scale=second, kv_format=kv_format)
    rows = widen_v4(kv, kv_format, second)
    assert relative_error(rows, values.view(48, 512).cpu().double()) <= (0.11 if "fp4" in kv_format else 0.03)
    whole, whole_second = mlac.quantize(values, kv_format)
    assert torch.equal(whole, kv) and (second is None or torch.equal(whole_second, second))

    options = {"sparse_indices": ints(slots[None, :30]), "kv_scale": second, "kv_format": kv_format, "latent": 512}
    assert_matches(attend(q, rows, [slots[:30]], sm_scale=512**-0.5), *mlac.decode(q, kv, **options))


@pytest.mark.parametrize(
    ("name", "own", "width"), [("fp8_ds_mla", "fp8_block", 576), ("V41_NEW", "v41_interleaved", 512)]
)
def test_an_engines_name_for_a_format(name, own, width):
    values = randn(3, 4, width)
    assert torch.equal(mlac.quantize(values, name)[0], mlac.quantize(values, own)[0])
    assert mlac.allocate_cache(3, 4, name)[0].shape == mlac.quantize(values, own)[0].shape


def test_a_scale_may_be_a_number():
    values = randn(4, 576)
    for kv_format in "fp8", "fp8_e5m2":
        stored, scale = mlac.quantize(values, kv_format, scale=0.125)
        assert scale == 0.125 and torch.equal(stored.float(), (values.float() * 8).to(stored.dtype).float())


def test_a_dynamic_scale_is_the_largest_magnitude_over_448():
    values = randn(5, 7)
    values[2, 3] = -56
    stored, scale = mlac.quantize(values)
    assert scale.item() == 0.125
    assert torch.equal(stored.float(), (values.float() * 8).to(FP8).float())


def test_a_static_scale_saturates():
    values = randn(64, 9, deviation=30).T
    stored, scale = mlac.quantize(values, scale=values.new_full((1,), 0.125, dtype=torch.float32))
    assert scale.item() == 0.125 and stored.float().abs().max() == 448
    assert torch.equal(stored.float(), (values.float() * 8).clamp(-448, 448).to(FP8).float())


def test_zeros_stay_zeros():
    stored, scale = mlac.quantize(randn(4, 576, deviation=0))
    assert (widen(stored, scale) == 0).all()
