"""FlashMLA's interface."""

import math

import pytest
import torch
from support import Paged, assert_matches, attend, ints, randn, widen

import mlac
from mlac.compat.flash_mla import flash_mla_with_kvcache, get_mla_metadata


def assert_matches_in_its_layout(expected, out, lse):
    assert lse.is_contiguous() and lse.shape == (len(out), out.shape[2], out.shape[1])
    expected_lse = expected[1].masked_fill(expected[1] == -math.inf, math.inf)
    assert_matches((expected[0], expected_lse), out.flatten(0, 1), lse.transpose(1, 2).flatten(0, 1))


@pytest.mark.parametrize("causal", [False, True])
def test_dense(causal):
    case = Paged(lengths=(40, 0, 1), heads=8, queries=2)
    q, metadata = case.q.view(3, 2, 8, 576), get_mla_metadata()
    result = flash_mla_with_kvcache(q, case.kv[:, :, None], *case.table.values(), 512, *metadata, causal=causal)
    assert_matches_in_its_layout(case.expected(causal=causal), *result)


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
        ({"extra_k_cache": torch.empty(1)}, "extra_k_cache is not provided"),
        ({"indices": torch.empty(3, 1, 4), "causal": True}, "causal must be False"),
        ({"indices": torch.empty(1, 3, 4)}, r"indices has shape \[1, 3, 4\]"),
        ({"extra_topk_length": torch.empty(3)}, "extra_topk_length$"),
        ({"is_fp8_kvcache": True}, "is_fp8_kvcache is set, but k_cache has type torch.bfloat16"),
        ({"attn_sink": torch.empty(32)}, r"attn_sink has shape \[32\]"),
        ({"topk_length": torch.empty(3)}, "topk_length"),
    ],
)
def test_refusals(options, message):
    case = Paged()
    with pytest.raises(mlac.ArgumentError, match=message):
        flash_mla_with_kvcache(case.q[:, None], case.kv[:, :, None], *case.table.values(), 512, **options)
