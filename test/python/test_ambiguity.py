"""Shapes and bytes that fit two models are refused, with the argument that settles them."""

import pytest
import safetensors
import torch
from support import FP8, assert_matches, attend, ints, needs_simulator, randn, starts, widen

import mlac
from mlac.compat.flash_mla import flash_mla_with_kvcache


def sparse(q, kv, latent=512, **options):
    slots = torch.arange(len(kv), dtype=torch.int32, device=q.device)[None, None]
    return flash_mla_with_kvcache(q[None], kv[None, :, None], None, None, latent, indices=slots, **options)[0][0]


@pytest.mark.parametrize("width", [64, 256, 384, 512, 640])
def test_a_width_that_is_no_power_of_two_plus_64_needs_latent(width, tmp_path):
    arguments = {"q": randn(1, 16, width), "kv": randn(9, width), "kv_indptr": starts([9])}
    for call in mlac.decode, lambda **given: mlac.dump(tmp_path / "call", **given):
        with pytest.raises(mlac.ArgumentError, match=f"q has width {width}.* latent must give"):
            call(**arguments)


def test_rows_of_528_bytes_are_read_only_as_the_format_that_is_named():
    q, values = randn(1, 16, 512, deviation=3), randn(9, 512)
    kv, _ = mlac.quantize(values, "fp8_block", latent=512)
    for stored in kv, kv.view(FP8):
        for attempt in [
            lambda kv: mlac.decode(q, kv, kv_indptr=starts([9]), latent=512),
            lambda kv: mlac.append(kv, ints(range(9)), values),
        ]:
            with pytest.raises(
                mlac.ArgumentError, match="rows of 528 bytes may be fp8_block, v41_interleaved or v41_paged"
            ):
                attempt(stored)
    with pytest.raises(mlac.ArgumentError, match="'v41', which may mean v41_interleaved or v41_paged"):
        mlac.decode(q, kv, kv_indptr=starts([9]), latent=512, kv_format="v41")
    result = mlac.decode(q, kv, kv_indptr=starts([9]), latent=512, kv_format="fp8_block")
    padded = [torch.nn.functional.pad(each, (0, columns)) for each, columns in ((q, 64), (kv, 128))]
    expected = attend(padded[0], widen(padded[1]), [range(9)], sm_scale=512**-0.5)
    assert_matches(expected, *result)
    assert_matches(expected, sparse(q, kv, kv_format="V32_NO_ROPE"))


@needs_simulator
def test_on_gfx942_the_encoding_of_656_byte_rows_must_be_named(tmp_path):
    mlac.use_simulator("gfx942")
    q, values, slots = randn(1, 16, 576, deviation=3).cpu(), randn(9, 576).cpu(), ints(range(9)).cpu()
    kv, _ = mlac.quantize(values, "fp8_block")
    for attempt in [
        lambda: mlac.decode(q, kv, sparse_indices=slots[None]),
        lambda: mlac.append(kv, slots, values[:, :512], values[:, 512:]),
        lambda: mlac.dump(tmp_path / "call", q, kv, sparse_indices=slots[None]),
    ]:
        with pytest.raises(mlac.ArgumentError, match=r"656 bytes.*fp8_block_fnuz.*kv_format"):
            attempt()
    expected = attend(q, widen(kv), [range(9)])
    assert_matches(expected, *mlac.decode(q, kv, sparse_indices=slots[None], kv_format="fp8_block"))
    assert_matches(expected, sparse(q, kv.view(torch.int8), is_fp8_kvcache=True))
    # An engine's name means the chip's own encoding.
    as_engines_do, _ = mlac.quantize(values, "fp8_ds_mla")
    assert torch.equal(as_engines_do, mlac.quantize(values, "fp8_block_fnuz")[0]) and not torch.equal(as_engines_do, kv)

    mlac.use_simulator(None)
    mlac.dump(tmp_path / "call", q, kv, sparse_indices=slots[None])
    assert "kv_format" not in safetensors.safe_open(tmp_path / "call", "pt").metadata()


def test_a_type_that_contradicts_the_format_is_refused(tmp_path):
    q, kv = randn(1, 16, 576), mlac.quantize(randn(9, 576), "fp8_block")[0].view(torch.float8_e4m3fnuz)
    for attempt in [
        lambda: sparse(q, kv, is_fp8_kvcache=True),
        lambda: mlac.dump(tmp_path / "call", q, kv, kv_indptr=starts([9]), kv_format="fp8_block"),
        lambda: mlac.dump(tmp_path / "call", q, kv[:, :576], kv_indptr=starts([9]), kv_format="fp8"),
    ]:
        with pytest.raises(mlac.ArgumentError, match=r"has type torch\.float8_e4m3fnuz"):
            attempt()


@pytest.mark.parametrize(("width", "size"), [(576, 584), (576, 352), (512, 400)])
def test_rows_that_fit_no_format_are_refused(width, size):
    q, kv = randn(1, 16, width), ints([[0] * size]).to(torch.uint8)
    with pytest.raises(mlac.ArgumentError, match=f"k_cache has rows of {size} bytes"):
        sparse(q, kv, is_fp8_kvcache=True)
    with pytest.raises(mlac.ArgumentError, match=f"kv has shape .*no format is .* rows of {size} bytes"):
        mlac.decode(q, kv, kv_indptr=starts([1]), latent=512)


def test_pages_that_end_in_their_scales_are_not_read_as_a_run_of_tokens():
    q, (kv, _) = randn(1, 16, 512), mlac.allocate_cache(2, 72, "v4")
    assert kv.is_contiguous()
    with pytest.raises(mlac.ArgumentError, match="not packed; give kv_indices"):
        mlac.decode(q, kv, kv_indptr=starts([100]), latent=512)
    with pytest.raises(mlac.ArgumentError, match="rows of 4000 bytes, which are not pages in v4"):
        mlac.decode(q, kv.flatten(1)[:, :4000], sparse_indices=ints([[0]]), latent=512, kv_format="v4")
