"""Bad input gets an error that names it, and the next call works."""

import ctypes
import math

import numpy
import pytest
import torch
from support import BUILD, FP8, Paged, assert_matches, ints, needs_simulator, randn, relative_error, starts, widen

import mlac
from mlac.compat import aiter, flash_mla


def shifted(tensor):
    """The same values at an address that is not a multiple of 16."""
    return torch.cat([tensor.flatten()[:1], tensor.flatten()])[1:].view(tensor.shape)


# What to change in a good call, and the message. Both paths give these.
BAD_RUNS = [
    (lambda c: {"q": c.q.tolist()}, "q is a list"),
    (lambda c: {"q": c.q[0]}, r"q has shape \[16, 576\]"),
    (lambda c: {"q": c.q.float()}, r"q (is torch.float32|has type f32)"),
    (lambda c: {"q": shifted(c.q)}, "q.data is .* multiple of 16"),
    (lambda c: {"q": c.q.repeat(1, 1, 2)[..., ::2]}, r"q.strides\[2\] is 2"),
    (lambda c: {"q": c.q[:2]}, r"q(.shape\[0\] is| has) 2"),
    (lambda c: {"kv": c.kv.double()}, "kv has type torch.float64"),
    (lambda c: {"kv": c.kv[..., :512]}, r"kv.shape\[2\] is 512; it must be 576|kv has shape .*no format is"),
    (lambda c: {"kv": c.kv[None, None]}, "kv has (shape|5 dimensions)"),
    (lambda c: {"kv": c.kv.to("meta")}, "kv is on meta"),
    (lambda c: {"kv": c.kv[:1].expand(18, -1, -1)}, "overlap"),
    (lambda c: {"block_table": c.table["block_table"].short()}, "block_table has type torch.int16.*int32"),
    (lambda c: {"block_table": c.table["block_table"][:2]}, r"block_table.shape\[0\] is 2.* kv_lens"),
    (lambda c: {"block_table": c.table["block_table"].to_sparse()}, "block_table has no strided memory"),
    (lambda c: {"block_table": None}, "exactly one of kv_indptr, block_table and sparse_indices"),
    (lambda c: {"kv_indptr": ints([0, 1, 2, 3])}, "exactly one of"),
    (lambda c: {"kv_indices": ints([0])}, "kv_indices .* only with kv_indptr"),
    (lambda c: {"kv_lens": None}, "kv_lens is missing"),
    (lambda c: {"kv_lens": c.table["kv_lens"].float()}, "kv_lens has type f32"),
    (lambda c: {"kv_scale": 0.0}, "kv_scale is 0.0; it must be above 0"),
    (lambda c: {"kv_scale": "1"}, "kv_scale is a str"),
    (lambda c: {"sinks": 0.5}, "sinks is a float"),
    (lambda c: {"max_queries": 0}, "max_queries is 0"),
    (lambda c: {"cp_interleave": 0}, "cp_interleave is 0"),
    (lambda c: {"window": [4]}, r"window is \[4\]"),
    (lambda c: {"extra_kv": c.kv}, "extra_kv goes only with sparse_indices"),
    (lambda c: {"extra_kv_lens": ints([1])}, "extra_kv_lens goes only with extra_kv"),
    (lambda c: {"q": (c.q[..., :512], c.q[:2, :, 512:])}, r"q_rotary.shape\[0\] is 2"),
    (lambda c: {"out": randn(2, 16, 512)}, r"out.shape\[0\] is 2"),
    (lambda c: {"out": randn(1, 16, 512).expand(3, -1, -1)}, r"out.strides\[0\] is 0"),
    (lambda c: {"lse": randn(3, 16)}, "lse has type bf16"),
    (lambda c: {"sm_scale": math.nan}, "sm_scale is nan"),
    (lambda c: {"sm_scale": -1}, "sm_scale is -1"),
    (lambda c: {"sm_scale": 1e300}, r"sm_scale is 1e\+300"),
    (lambda c: {"sm_scale": 10**400}, "sm_scale is 1000"),
    (lambda c: {"sm_scale": math.inf}, "sm_scale is inf"),
    (lambda c: {"q": numpy.array(["text"])}, "q cannot be shared through DLPack"),
    (lambda c: {"sm_scale": "0.1"}, "sm_scale is a str"),
]


@pytest.mark.parametrize("path", ["decode", "plan"])
def test_bad_runs(path):
    case = Paged()
    plan = mlac.DecodePlan(heads=16, indexing="block_table", page_size=16, batch_hint=4, length_hint=1024)
    call = plan.run if path == "plan" else lambda **arguments: mlac.decode(**arguments)[0]
    good = {"q": case.q, "kv": case.kv, **case.table}
    call(**good)
    for change, message in BAD_RUNS:
        with pytest.raises(mlac.ArgumentError, match=message):
            call(**good | change(case))
    assert_matches(case.expected(), call(**good))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: {"kv": c.kv.to(FP8)}, "kv_scale is missing"),
        (lambda c: {"kv": c.kv.to(FP8).view(torch.uint8)}, "kv_format must say"),
        (lambda c: {"kv_format": "int4"}, "kv_format is 'int4'; it must be bf16, f16"),
        (lambda c: {"precision": "exact"}, "precision is 'exact'"),
        (lambda c: {"latent": 500}, "latent is 500"),
        (lambda c: {"latent": -1}, "latent is -1"),
        (lambda c: {"q": randn(3, 257, 576)}, "heads is 257"),
        (lambda c: {"qo_indptr": ints([0, 1, 2, 3])}, "max_queries is missing"),
        (lambda c: {"max_queries": 2**32 + 1}, "max_queries is 4294967297"),
        (lambda c: {"max_queries": 1.0}, "max_queries is 1.0"),
        (lambda c: {"kv_lens": ints([70, 0, 999]), "check": True}, r"kv_lens\[2\] is 999"),
        (lambda c: {"block_table": c.table["block_table"] + 18, "check": True}, r"block_table\[0, 0\] is"),
    ],
)
def test_bad_decodes(change, message):
    case = Paged()
    with pytest.raises(mlac.ArgumentError, match=message):
        mlac.decode(**{"q": case.q, "kv": case.kv, **case.table} | change(case))


def test_bad_indices_spoil_only_their_own_sequence():
    case = Paged()
    case.table["block_table"][0] = 2**31 - 1
    out, lse = mlac.decode(case.q, case.kv, **case.table)
    assert_matches([each[1:] for each in case.expected()], out[1:], lse[1:])


def test_other_calls():
    case = Paged()
    plan = mlac.DecodePlan(heads=16, indexing="block_table", page_size=16, batch_hint=4, length_hint=1024)
    latent, rotary = randn(2, 512), randn(2, 64)
    for attempt, message in [
        (lambda: mlac.DecodePlan(heads=16, indexing="tree"), "indexing is 'tree'"),
        (lambda: mlac.DecodePlan(heads=0, indexing="packed"), "heads is 0"),
        (lambda: plan.run(case.q, case.kv, **case.page_list), "'page_list' indexing; the plan's is 'block_table'"),
        (lambda: plan.run(case.q, case.kv, **case.table, sinks=randn(16).float()), "without sinks=True"),
        (lambda: plan.run(case.q, case.kv, **case.table, window=4), "without window=True"),
        (
            lambda: plan.run(case.q, case.kv, block_table=ints([[0]] * 3).long(), kv_lens=ints([1] * 3)),
            "wide_indices=True",
        ),
        (lambda: mlac.DecodePlan(heads=16, indexing="sparse", kv_format="v4", rotary=64), "rotary is 64; .* must be 0"),
        (lambda: mlac.allocate_cache(1, 1, "fp8_ds_mla", rotary=0), "which may mean fp8_block, v4 or v41_interleaved"),
        (lambda: mlac.append(case.kv, ints([0]), latent, rotary), r"slots.shape\[0\] is 1"),
        (lambda: mlac.append(case.kv, ints([0, 9999]), latent, rotary, check=True), r"slots\[1\] is 9999"),
        (lambda: mlac.merge(randn(2, 3, 16, 512), randn(2, 3, 8).float()), r"part_lse.shape\[2\] is 8"),
        (lambda: mlac.quantize(ints([1])), "the type of values is torch.int32"),
        (lambda: mlac.quantize(case.q, "mxfp4", scale=randn(1).float()), "scale is given"),
        (lambda: mlac.quantize(ints([[1]]), "mxfp4"), "the type of values is torch.int32"),
        (lambda: mlac.quantize(case.q.to("meta"), "mxfp4"), "values is on meta"),
        (lambda: mlac.DecodePlan(heads=16, indexing="packed", q_dtype=torch.float32), "q_dtype is torch.float32"),
        (lambda: mlac.DecodePlan(heads=16, indexing="packed", out_dtype="bf16"), "out_dtype is 'bf16'"),
        (lambda: mlac.DecodePlan(heads=16, indexing="packed", device="gpu"), "device is 'gpu'"),
        (lambda: mlac.DecodePlan(heads=16, indexing="packed", device="cuda:99"), "device is cuda:99, but PyTorch"),
        (lambda: mlac.dump("unwritten", case.q, case.kv, **case.table, sm_scale=randn(1)), "sm_scale is a Tensor"),
        (lambda: mlac.allocate_cache(4, 1024 / 64), "page_size is 16.0"),
        (lambda: mlac.allocate_cache(-1, 16), "pages is -1"),
        (lambda: mlac.use_simulator("sm_90a"), "target is 'sm_90a'; it must be one of gfx950, gfx942"),
    ]:
        with pytest.raises(mlac.ArgumentError, match=message):
            attempt()


def test_cpu_tensors_never_reach_the_simulator_unasked():
    case = Paged()
    mlac.use_simulator(None)
    with pytest.raises(mlac.ArgumentError, match=r"q is on cpu.*use_simulator"):
        mlac.decode(case.q.cpu(), case.kv.cpu(), **{name: each.cpu() for name, each in case.table.items()})


def test_the_stand_ins_name_their_own_arguments():
    case = Paged()
    q, kv, out = case.q, case.kv[:, :, None], randn(3, 16, 512)
    (table, lengths), (indptr, pages, last) = case.table.values(), case.page_list.values()
    dense, sequences = (q[:, None], kv, table), (starts([1, 1, 1]), indptr, pages)
    for attempt, message in [
        (lambda: aiter.mla_decode_fwd(q, kv, out, *sequences, last.float(), 1), "kv_last_page_lens has type"),
        (lambda: aiter.mla_decode_fwd(q, kv, out, *sequences, last, 0), "max_seqlen_q is 0"),
        (lambda: aiter.mla_decode_fwd(q, kv, out[:1], *sequences, last, 1), r"^o.shape\[0\] is 1"),
        (lambda: aiter.mla_decode_fwd(q, kv, out, *sequences, last, 1, logit_cap="30"), "logit_cap is a str"),
        (lambda: flash_mla.flash_mla_with_kvcache(*dense, lengths.float(), 512), "cache_seqlens has type"),
        (lambda: flash_mla.flash_mla_with_kvcache(*dense, lengths, -1), "head_dim_v is -1"),
        (lambda: flash_mla.flash_mla_with_kvcache(*dense, lengths, 512, softmax_scale=0), "softmax_scale is 0"),
    ]:
        with pytest.raises(mlac.ArgumentError, match=message):
            attempt()


def test_a_dump_that_cannot_be_written_names_its_path(tmp_path):
    case = Paged()
    with pytest.raises(mlac.Error, match=r"cannot write .*nowhere"):
        mlac.dump(tmp_path / "nowhere/call.safetensors", case.q, case.kv, **case.table)


@pytest.mark.parametrize("holder", ["q", "kv"])
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_quantizing_keeps_a_nan_in_its_own_sequence(bad, holder):
    """An infinity stays there too: it saturates, so its sequence has the finite result of the stored values."""
    case = Paged(lengths=(20, 3, 9))
    values, row = (case.q, 0) if holder == "q" else (case.kv, case.slots[0][0])
    values.view(-1, 576)[row, 0] = bad
    q, q_scale = mlac.quantize(case.q)
    kv, kv_scale = mlac.quantize(case.kv)
    stored, scale = (q, q_scale) if holder == "q" else (kv, kv_scale)
    assert scale.item() == pytest.approx(values[values.isfinite()].abs().max().item() / 448)
    assert relative_error(widen(q[1:], q_scale), widen(case.q[1:])) <= 0.04

    out, lse = mlac.decode(q, kv, q_scale=q_scale, kv_scale=kv_scale, **case.table)
    expected = case.expected(kv, kv_scale, q, q_scale=q_scale)
    if math.isnan(bad):
        assert out[0, 0].isnan().all() and lse[0, 0].isnan()
        assert_matches([each[1:] for each in expected], out[1:], lse[1:])
    else:
        assert widen(stored)[row, 0] == math.copysign(448, bad)
        assert_matches(expected, out, lse)


@needs_simulator
def test_a_failed_driver_call_leaves_the_plan_usable():
    mlac.use_simulator("gfx950")
    case = Paged()
    tensors = {name: each.cpu() for name, each in {"q": case.q, "kv": case.kv, **case.table}.items()}
    options = {"heads": 16, "indexing": "block_table", "page_size": 16, "batch_hint": 4, "length_hint": 1024}
    plan = mlac.DecodePlan(**options)
    inject, out_of_memory = ctypes.CDLL(BUILD / "lib/libmlac_sim.so").mlacSimInjectFault, 2
    for function, attempt in [
        ("hipMalloc", lambda: mlac.DecodePlan(**options)),
        ("hipModuleLaunchKernel", lambda: plan.run(**tensors)),
    ]:
        assert inject(function.encode(), ctypes.c_int64(1), out_of_memory) == 0
        with pytest.raises(mlac.Error, match=function):
            attempt()
        assert_matches(case.expected(), plan.run(**tensors))
