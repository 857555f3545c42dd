"""`score_mod` and `mask_mod`. The reference calls the same function on PyTorch's tensors."""

import math
import re
import sys

import pytest
import torch
from support import HAS_GPU, ROOT, assert_matches, ints, randn, run, starts
from torch.nn.attention.flex_attention import and_masks, or_masks

import mlac

HEADS, QUERIES, LENGTH = 8, 2, 70


class Case:
    def __init__(self):
        self.q, self.kv = randn(QUERIES, HEADS, 576, deviation=2), randn(LENGTH, 576)

    def decode(self, **options):
        return mlac.decode(self.q, self.kv, kv_indptr=starts([LENGTH]), **options)

    def expected(self, score_mod=None, mask_mod=None):
        rows = self.kv.cpu().double()
        query, head, key = torch.meshgrid(
            torch.arange(LENGTH - QUERIES, LENGTH), torch.arange(HEADS), torch.arange(LENGTH), indexing="ij"
        )
        logits = self.q.cpu().double() @ rows.T / 24
        logits = score_mod(logits, head, query, key) if score_mod else logits
        seen = (key <= query) & (mask_mod(head, query, key) if mask_mod else True)
        logits = logits.masked_fill(~seen, -math.inf)
        return logits.softmax(-1).nan_to_num(0) @ rows[:, :512], logits.logsumexp(-1)


def every_operation(score, head, query, key):
    back, signed = query - key, key - 30
    integers = (
        signed // 7 + signed % 4 + 9 // (head + 1) - abs(signed) // 16 + (key >> 4) - (1 << head % 2) + (~key & 1)
    )
    integers = integers + torch.minimum(head, key).clamp(1, 3) - ((key ^ head) | 1) % 3 + (-head) ** 2 // 20
    truths = (key != 5).int() + ((back > 3) | (head == 1)) * 0.5 - (~(key < 9) & (head >= 2)).to(torch.float32)
    truths = truths + torch.logical_xor(key % 2, score <= 1000) - torch.logical_not(head) * 1.0 + key.bool() / 2
    fraction = (key + 1) / 32
    floats = torch.log(fraction) + fraction.log2() - torch.log1p(fraction) + fraction.sqrt() - fraction.rsqrt() / 4
    floats = floats + torch.sin(fraction) - fraction.cos() + torch.exp(-fraction) + 2.0**fraction - fraction**1.5
    floats = floats + (signed / 8).floor() / 4 - (signed / 16).ceil() + signed.float() // 16 + signed / 4 % 1.5
    scores = 3 * torch.tanh(score / 3) + score.sigmoid() - torch.relu(score) / 2 + score.abs().clamp_max(1)
    return torch.where(key % 3 == 0, scores, score).where(back < 60, -score) + integers / 4 + truths + floats


def test_every_operation_means_what_it_does_in_pytorch():
    case = Case()
    assert_matches(case.expected(every_operation), *case.decode(score_mod=every_operation))


def test_a_score_of_minus_infinity_is_a_key_that_is_not_seen():
    def hide(score, head, query, key):
        return torch.where((key >= 64) & (head > 0), score, -math.inf)

    case = Case()
    assert_matches(case.expected(hide), *case.decode(score_mod=hide))


def test_flex_attentions_masks_combine():
    mask = or_masks(and_masks(lambda b, h, q, k: q - k < 9, lambda b, h, q, k: h > 0), lambda b, h, q, k: k < h)
    case = Case()
    expected = case.expected(mask_mod=lambda *positions: mask(torch.tensor(0), *positions))
    assert_matches(expected, *case.decode(mask_mod=mask))


def test_a_kernel_is_kept_under_what_the_function_computes(monkeypatch):
    case, slope = Case(), 0.25

    def biased(score, head, query, key):
        return score + slope * (key - query)

    first = case.decode(score_mod=biased)
    assert_matches(case.expected(biased), *first)
    slope = 0.5
    assert_matches(case.expected(biased), *case.decode(score_mod=biased))
    # The same computation from another function needs no new plan, which a capture would refuse.
    monkeypatch.setattr(mlac._device.default_device(), "is_capturing", lambda: True)
    assert torch.equal(case.decode(score_mod=lambda s, b, h, q, k: s + 0.25 * (k - q))[0], first[0])


def test_in_a_plan_and_in_compiled_code():
    def biased(score, head, query, key):
        return score + slope * torch.abs(key - query)

    slope = -0.25
    case, where = Case(), {"kv_indptr": starts([LENGTH])}
    options = {"max_queries": QUERIES, "batch_hint": 4, "length_hint": 1024}
    plan = mlac.DecodePlan(heads=HEADS, indexing="packed", score_mod=biased, **options)

    @torch.compile(fullgraph=True, backend="inductor" if HAS_GPU else "aot_eager")
    def step(q):
        return plan.run(q, case.kv, **where), mlac.decode(q, case.kv, score_mod=biased, **where)[0]

    for out in step(case.q):
        assert_matches(case.expected(biased), out)
    slope = -0.5
    assert_matches(case.expected(biased), step(case.q)[1])


def test_a_function_that_breaks_the_graph_is_still_traced():
    def mask(head, query, key):
        return ~(query - key >= 9)

    case, where = Case(), {"kv_indptr": starts([LENGTH])}
    step = torch.compile(lambda q: mlac.decode(q, case.kv, mask_mod=mask, **where), backend="eager")
    assert_matches(case.expected(mask_mod=mask), *step(case.q))


def test_a_sparse_decode_has_heads_and_no_positions():
    case = Case()
    arguments = {"q": case.q[1:], "kv": case.kv, "sparse_indices": ints([range(LENGTH)])}
    result = mlac.decode(**arguments, score_mod=lambda score, head, query, key: score * (head / 4))
    assert_matches([each[1:] for each in case.expected(lambda score, head, *_: score * (head / 4))], *result)
    with pytest.raises(mlac.Error, match="position"):
        mlac.decode(**arguments, score_mod=lambda score, head, query, key: score + key)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda s, h, q, k: torch.erf(s), "score_mod cannot be traced: it uses torch.erf"),
        (lambda s, h, q, k: s.sum(), "it uses Tensor.sum"),
        (lambda s, h, q, k: s if q > k else 0, "in if, .* write torch.where"),
        (lambda s, h, q, k: math.exp(s), "the math module"),
        (lambda s, h, q, k: s * [1, 2][h], "as an index"),
        (lambda s, h, q, k: s * torch.ones(8)[h], "a tensor from outside in __getitem__"),
        (lambda s, h, q, k: s * torch.tensor(2.0), "a tensor from outside"),
        (lambda s, h, q, k: s[0], "__getitem__"),
        (lambda s, h, q, k: s * 2**-h, r"\*\* on two integers"),
        (lambda s, h, q, k: s & 1, "bitwise_and with arguments"),
        (lambda s, h, q, k: torch.div(q, k, rounding_mode="trunc"), "div with arguments"),
        (lambda s, h, q, k: s.to(torch.float16), "the type torch.float16"),
        (lambda s, h, q, k: None, "a NoneType as a value"),
        (lambda s, b, h, q, k: s + b, "the batch index"),
        (lambda s: s, r"score_mod takes 1 arguments; it must take \(score, head, query, key\)"),
        (3, "score_mod is a int"),
    ],
)
def test_what_cannot_be_traced_is_named(function, message):
    with pytest.raises(mlac.ArgumentError, match=message):
        Case().decode(score_mod=function)


def test_a_mask_must_be_a_truth_value():
    with pytest.raises(mlac.ArgumentError, match="mask_mod returns a number"):
        Case().decode(mask_mod=lambda head, query, key: query - key)


def test_the_examples_match_flex_attention():
    errors = re.findall(r"against FlexAttention is (\S+)", run(sys.executable, ROOT / "examples/flex_variants.py"))
    assert len(errors) == 2 and max(map(float, errors)) <= 0.004
