"""FlashMLA's interface."""

import math

import pytest
import torch
from support import FP8, Paged, assert_matches, attend, ints, randn, widen, widen_v4

import mlac
from mlac.compat.flash_mla import FlashMLASchedMeta, flash_mla_sparse_fwd, flash_mla_with_kvcache, get_mla_metadata


def assert_matches_in_its_layout(expected, out, lse):
    assert lse.shape == (len(out), out.shape[2], out.shape[1])
    expected_lse = expected[1].masked_fill(expected[1] == -math.inf, math.inf)
    assert_matches((expected[0], expected_lse), out.flatten(0, 1), lse.transpose(1, 2).flatten(0, 1))


@pytest.mark.parametrize("causal", [False, True])
def test_dense(causal):
    case = Paged(lengths=(40, 0, 1), heads=8, queries=2)
    q, metadata = case.q.view(3, 2, 8, 576), get_mla_metadata()
    result = flash_mla_with_kvcache(q, case.kv[:, :, None], *case.table.values(), 512, *metadata, causal=causal)
    assert_matches_in_its_layout(case.expected(causal=causal), *result)
    assert result[1].is_contiguous()


def test_two_kv_heads():
    case = Paged(lengths=(20, 35), heads=16, queries=2)
    kv = torch.stack([case.kv, case.kv.flip(-1)], dim=2)
    result = flash_mla_with_kvcache(case.q.view(2, 2, 16, 576), kv, *case.table.values(), 512, None, None, 0.03)
    groups = [case.expected(kv[:, :, i], q=case.q[:, 8 * i : 8 * i + 8], sm_scale=0.03, causal=False) for i in (0, 1)]
    assert_matches_in_its_layout([torch.cat(each, dim=1) for each in zip(*groups, strict=True)], *result)


def test_sparse_with_sinks_and_lengths():
    kv, _ = mlac.quantize(randn(5, 16, 1, 576), "fp8_block")
    q, sinks, lengths = randn(3, 2, 8, 576, deviation=3), randn(8, deviation=4, dtype=torch.float32), [24, 9, 24]
    indices = torch.stack([torch.randperm(80)[:24] for _ in range(6)])
    indices[:, 3] = indices[5] = -1
    slots = [row[: lengths[token // 2]] for token, row in enumerate(indices)]
    expected = attend(q.flatten(0, 1), widen(kv), [row[row >= 0] for row in slots], sinks=sinks)
    options = {"indices": ints(indices).view(3, 2, 24), "attn_sink": sinks, "topk_length": ints(lengths)}
    result = flash_mla_with_kvcache(q, kv, None, None, 512, *get_mla_metadata(), is_fp8_kvcache=True, **options)
    assert_matches_in_its_layout(expected, *result)


@pytest.mark.parametrize(
    ("formats", "options"),
    [
        (("v4", "v4"), {}),
        (("v41_interleaved", "v41_fp4_interleaved"), {}),
        (("v41_paged", "v41_fp4_paged"), {"use_legacy": True}),
    ],
)
def test_two_caches_with_padded_views(formats, options):
    caches = [
        mlac.quantize(randn(*shape, 1, 512), name)[0] for shape, name in zip([(3, 16), (20, 2)], formats, strict=True)
    ]
    rows = torch.cat([widen_v4(kv, name) for kv, name in zip(caches, formats, strict=True)])
    q, out = randn(2, 3, 17, 640, deviation=3)[:, :2, :16, :512], randn(2, 2, 16, 512)
    near, far = (torch.stack([torch.randperm(40) for _ in range(6)]).view(2, 3, 40) for _ in range(2))
    sinks = torch.tensor([-math.inf, 0, 5, 9] * 4).to(q.device)
    slots = [torch.cat([near[b, i, : 7 * b], 48 + far[b, i, : 30 * b]]) for b in range(2) for i in range(2)]
    sparse = (ints(near)[:, :2], sinks, caches[1].view(FP8), ints(far)[:, :2], ints([0, 7]), ints([0, 30]))
    first = (q, caches[0].view(FP8), None, None, 512, FlashMLASchedMeta(), None, 0.04, False, True)
    result = flash_mla_with_kvcache(*first, *sparse, out, **options)
    assert result[0] is out
    expected, lse = attend(q.flatten(0, 1), rows, slots, sm_scale=0.04, sinks=sinks)
    assert_matches_in_its_layout((expected.nan_to_num(0), lse), *result)


@pytest.mark.parametrize("base", [math.e, 2])
def test_sparse_prefill(base):
    q, kv = randn(3, 16, 576, deviation=3), randn(30, 1, 576)
    indices, lengths = ints([[[4, -1, 29, 30, 7]], [[2**31 - 1] * 5], [[1, 2, 3, 4, 5]]]), ints([5, 5, 2])
    out, _, lse = flash_mla_sparse_fwd(q, kv, indices, 0.05, topk_length=lengths, return_log2_lse=base == 2)
    expected = attend(q, widen(kv), [[4, 29, 7], [], [1, 2]], sm_scale=0.05)
    assert_matches((expected[0], expected[1].nan_to_num(neginf=math.inf) / math.log(base)), out, lse)


def test_a_scale_for_rows_that_hold_their_own_is_refused():
    kv, _ = mlac.quantize(randn(1, 16, 1, 576), "fp8_block")
    options = {"is_fp8_kvcache": True, "indices": ints([[[0]]]), "descale_k": randn(1, dtype=torch.float32)}
    with pytest.raises(mlac.ArgumentError, match="descale_k is given"):
        flash_mla_with_kvcache(randn(1, 1, 16, 576), kv, None, None, 512, **options)


def test_older_callers_can_copy_the_metadata():
    metadata, splits = get_mla_metadata(ints([5, 6, 7]), 16, 1)
    assert ints([[9] * 8] * 132).copy_(metadata).sum() == 0
    assert ints([9] * 4).copy_(splits).sum() == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extra_k_cache": torch.empty(1)}, "only with indices go .*extra_k_cache"),
        ({"indices": torch.empty(3, 1, 4), "causal": True}, "causal must be False"),
        ({"indices": torch.empty(1, 3, 4)}, r"indices has shape \[1, 3, 4\]"),
        ({"extra_topk_length": torch.empty(3)}, "extra_topk_length$"),
        ({"is_fp8_kvcache": True}, "is_fp8_kvcache is set, but k_cache has type torch.bfloat16"),
        ({"attn_sink": torch.empty(32)}, r"attn_sink has shape \[32\]"),
        ({"topk_length": torch.empty(3)}, "topk_length"),
        ({"out": torch.empty(3, 16, 512)}, r"out has shape \[3, 16, 512\]"),
    ],
)
def test_refusals(options, message):
    case = Paged()
    with pytest.raises(mlac.ArgumentError, match=message):
        flash_mla_with_kvcache(case.q[:, None], case.kv[:, :, None], *case.table.values(), 512, **options)
