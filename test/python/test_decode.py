"""decode, DecodePlan and merge against the reference."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import (
    DEVICE,
    HAS_GPU,
    Paged,
    assert_matches,
    attend,
    ints,
    needs_simulator,
    randn,
    starts,
    to_fp8,
    widen,
)

import mlac


def test_block_table():
    case = Paged()
    out, lse = mlac.decode(case.q, case.kv, **case.table)
    assert_matches(case.expected(), out, lse)
    assert out.dtype == torch.bfloat16
    assert (out[1] == 0).all() and (lse[1] == -math.inf).all()


def test_page_list_with_ragged_queries_and_a_soft_cap():
    case = Paged(lengths=(40, 5, 19), heads=8)
    q, queries = randn(3, 8, 576, deviation=3), [2, 0, 1]
    options = {"soft_cap": 4.0, "sm_scale": 0.05}
    result = mlac.decode(q, case.kv, qo_indptr=starts(queries), max_queries=2, **case.page_list, **options)
    assert_matches(case.expected(q=q, queries=queries, **options), *result)


@pytest.mark.parametrize("causal", [True, False])
def test_queries_are_counted_from_the_shapes(causal):
    case = Paged(lengths=(33, 1), heads=8, queries=2)
    assert_matches(case.expected(causal=causal), *mlac.decode(case.q, case.kv, causal=causal, **case.table))


@pytest.mark.parametrize("shape", [(96, 576), (96, 1, 576), (6, 16, 576), (6, 16, 1, 576)])
def test_packed_tokens_in_any_shape_of_cache(shape):
    q, (kv, scale) = randn(2, 16, 576, deviation=3), to_fp8(randn(*shape))
    result = mlac.decode(q, kv, kv_indptr=starts([70, 26]), kv_scale=scale)
    assert_matches(attend(q, widen(kv, scale), [range(70), range(70, 96)]), *result)


def test_strided_views_and_out():
    case = Paged()
    q = torch.cat([case.q, case.q], dim=1)[:, 16:]
    kv = torch.stack([case.kv, case.kv], dim=1)[:, 1]
    whole = torch.full((3, 16, 1024), 7.0, dtype=torch.bfloat16, device=DEVICE)
    given = {"out": whole[..., :512], "lse": torch.empty(16, 3, device=DEVICE).T}
    out, lse = mlac.decode(q, kv, **case.table, **given)
    assert out is given["out"] and lse is given["lse"]
    assert_matches(case.expected(), out, lse)
    assert (whole[..., 512:] == 7).all()


def test_arrays_of_other_libraries_come_through_dlpack():
    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    case = Paged()
    out = torch.zeros(3, 16, 512, dtype=torch.bfloat16, device=DEVICE)
    table = {name: Foreign(tensor) for name, tensor in case.table.items()}
    mlac.decode(Foreign(case.q), Foreign(case.kv), out=Foreign(out), **table)
    assert_matches(case.expected(), out)


def test_a_token_in_no_sequence_sees_no_key():
    case = Paged()
    plan = mlac.DecodePlan(heads=16, indexing="block_table", page_size=16, batch_hint=4, length_hint=1024)
    arguments = {"q": torch.cat([case.q, case.q]), "kv": case.kv, "qo_indptr": ints(range(4)), **case.table}
    # PyTorch then fills new tensors with NaN.
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        (out, lse), planned = mlac.decode(**arguments, max_queries=1), plan.run(**arguments)
    finally:
        torch.use_deterministic_algorithms(False)
    assert_matches(case.expected(), out[:3], lse[:3])
    assert (out[3:] == 0).all() and (planned[3:] == 0).all() and (lse[3:] == -math.inf).all()


def test_an_empty_batch():
    case = Paged()
    out, lse = mlac.decode(case.q[:0], case.kv, **{name: tensor[:0] for name, tensor in case.table.items()})
    assert out.shape == (0, 16, 512) and lse.shape == (0, 16)


def test_one_plan_serves_new_contents_at_the_same_addresses():
    case = Paged()
    plan = mlac.DecodePlan(heads=16, indexing="block_table", page_size=16, batch_hint=4, length_hint=1024)
    assert plan.describe()["spec"]["page_size"] == 16
    assert_matches(case.expected(), plan.run(case.q, case.kv, **case.table))

    case.q.neg_()
    case.kv.mul_(0.5)
    case.table["kv_lens"][0], case.slots[0] = 31, case.slots[0][:31]
    lse = torch.empty(3, 16, device=DEVICE)
    assert_matches(case.expected(), plan.run(case.q, case.kv, **case.table, lse=lse), lse)


def test_threads_share_tensors():
    case = Paged()

    def work(factor):
        with torch.cuda.stream(torch.cuda.Stream() if HAS_GPU else None):
            return [each.cpu() for each in mlac.decode(case.q, case.kv, sm_scale=factor / 48, **case.table)]

    if HAS_GPU:
        torch.cuda.synchronize()
    with ThreadPoolExecutor(4) as pool:
        for factor, result in enumerate(pool.map(work, range(1, 5)), start=1):
            assert_matches(case.expected(sm_scale=factor / 48), *result)


def test_merging_halves_gives_the_whole():
    q, (kv, scale) = randn(1, 16, 576, deviation=3), to_fp8(randn(90, 576))
    pieces = [mlac.decode(q, kv, kv_indptr=ints(span), kv_scale=scale) for span in ([0, 50], [50, 50], [50, 90])]
    parts, part_lse = (torch.stack(each) for each in zip(*pieces, strict=True))
    assert_matches(attend(q, widen(kv, scale), [range(90)]), *mlac.merge(parts, part_lse))


@needs_simulator
def test_the_other_simulated_target():
    mlac.use_simulator("GFX942:sramecc+:xnack-")
    q, values = randn(1, 16, 576, deviation=3).cpu(), randn(40, 576).cpu()
    kv, scale = mlac.quantize(values, "fp8_fnuz")
    assert kv.dtype == torch.float8_e4m3fnuz and kv.float().abs().max() == 240
    result = mlac.decode(q, kv, kv_indptr=starts([40]).cpu(), kv_scale=scale)
    assert_matches(attend(q, widen(kv, scale), [range(40)]), *result)
