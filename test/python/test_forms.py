"""The forms that engines hold, ranges of query counts, and what is kept between calls."""

import pytest
import torch
from support import DEVICE, Paged, assert_matches, attend, randn, relative_error, starts, to_fp8, widen

import mlac
from mlac._device import default_device


def test_an_engines_tensors_are_taken_as_they_are():
    case = Paged(lengths=(33, 2), heads=8, queries=2)
    (kv, scale), slots, new = to_fp8(case.kv), case.slots[0][:3].to(DEVICE), randn(3, 1, 576)
    kv = kv[:, :, None].view(torch.uint8)
    options = {"kv_scale": 0.03, "kv_format": "fp8_e4m3"}
    latent, rotary = case.q.view(2, 2, 8, 576).split([512, 64], dim=-1)
    pair = latent.permute(2, 0, 1, 3).contiguous().permute(1, 2, 0, 3), rotary
    table = {"block_table": case.table["block_table"].long(), "kv_lens": case.table["kv_lens"][:, None]}

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        mlac.append(kv, slots, new[..., :512], new[..., 512:], **options)
        out, lse = mlac.decode(pair, kv, **table, **options)
    assert {event.name for event in profile.events() if event.name.startswith("aten::")} <= {
        f"aten::{name}" for name in ("empty", "new_empty", "slice", "as_strided")
    }
    kv = kv.view(torch.float8_e4m3fn)
    assert relative_error(widen(kv, scale)[slots.cpu()], widen(new)) <= 0.03
    assert out.shape == (2, 2, 8, 512) and lse.shape == (2, 2, 8)
    assert_matches(case.expected(kv, scale), out.flatten(0, 1), lse.flatten(0, 1))


def test_a_plan_serves_every_smaller_count():
    plan = mlac.DecodePlan(heads=8, indexing="block_table", page_size=16, max_queries=4, batch_hint=4, length_hint=1024)
    for queries in 4, 3, 1:
        case = Paged(lengths=(33, 5), heads=8, queries=queries)
        assert_matches(case.expected(), plan.run(case.q, case.kv, **case.table))
    q = randn(3, 8, 576, deviation=3)
    out = plan.run(q, case.kv, **case.table, qo_indptr=starts([1, 2]), max_queries=2)
    assert_matches(case.expected(q=q, queries=[1, 2]), out)


def test_calls_that_differ_in_one_thing_are_told_apart():
    q, (kv, _) = randn(2, 16, 576, deviation=3), to_fp8(randn(2, 40, 576))
    where, slots = {"kv_indptr": starts([30, 10])}, [range(30), range(30, 40)]
    across = q.transpose(0, 1).contiguous().transpose(0, 1)
    for query, rows, scale in (
        (q, kv[0], 0.03),
        (q, kv[1], 0.03),
        (across, kv[1], 0.03),
        (q, kv[1], 0.06),
        (q, kv[1], 1),
    ):
        result = mlac.decode(query, rows, kv_scale=scale, sm_scale=0.001 / scale, **where)
        assert_matches(attend(q, widen(rows, torch.tensor(scale)), slots, sm_scale=0.001 / scale), *result)


def test_a_count_in_a_tensor_is_read_on_every_call():
    case, most = Paged(lengths=(33, 5), heads=8, queries=2), torch.tensor(2)
    arguments = {"qo_indptr": starts([2, 2]), "max_queries": most, **case.table}
    assert_matches(case.expected(), *mlac.decode(case.q, case.kv, **arguments))
    most.fill_(1)
    assert mlac.decode(case.q, case.kv, **arguments)[0].isnan().all()


def test_after_warm_up_no_smaller_call_makes_a_plan(monkeypatch, capsys):
    """A pretended capture refuses any new plan."""
    monkeypatch.setattr("mlac._warm_up._QUIET_SECONDS", 0)
    largest = Paged(lengths=(5,) * 16, page_size=2, heads=2, queries=2)
    mlac.warm_up(largest.q, largest.kv, **largest.table)
    assert "mlac: preparing kernels" in capsys.readouterr().err
    monkeypatch.setattr(default_device(), "is_capturing", lambda: True)
    for case in largest, Paged(lengths=(3, 2), page_size=2, heads=2):
        new = randn(1, 576)
        mlac.append(case.kv, case.slots[0][:1].to(DEVICE), new[:, :512], new[:, 512:])
        assert_matches(case.expected(), *mlac.decode(case.q, case.kv, **case.table))
    with pytest.raises(mlac.Error, match="during graph capture"):
        mlac.decode(case.q.repeat(3, 1, 1), case.kv, **case.table)
