"""AITER's interface, called in the ways that its users call it."""

import inspect
import math

import pytest
import torch
from support import DEVICE, FP8, Paged, assert_matches, attend, ints, randn, relative_error, to_fp8, widen

import mlac
from mlac.compat import aiter, aiter_dtypes, aiter_quant

SM_SCALE = 0.05


class Call:
    """An fp8 decode with the liberties that real callers take: oversized buffers, and junk where it is ignored."""

    def __init__(self, page_size=1, fp8_q=True):
        case = Paged(page_size=page_size)
        self.q, self.q_scale = to_fp8(case.q, 0.04) if fp8_q else (case.q, None)
        kv, self.kv_scale = to_fp8(case.kv)
        self.kv, self.page_size = kv[:, :, None], page_size
        self.expected = case.expected(kv, self.kv_scale, self.q, q_scale=self.q_scale, sm_scale=SM_SCALE)
        indptr, pages, last = case.page_list.values()
        last = last if page_size > 1 else ints([999, -5, 7])
        self.sequences = (ints(range(9)), indptr, torch.cat([pages, ints([-1] * 5)]), last)
        self.out = torch.full((8, 16, 512), 7.0, dtype=torch.bfloat16, device=DEVICE)
        self.lse = torch.empty(3, 16, device=DEVICE)

        info = aiter.get_mla_metadata_info_v1(3, 1, 16, FP8, FP8, is_sparse=False, fast_mode=False, num_kv_splits=4)
        meta, work_indptr, work_info, *self.reduce = (torch.empty(s, dtype=t, device=DEVICE) for s, t in info)
        self.split_indptr, self.work = None, (meta, work_indptr, work_info)
        self.metadata = (*self.sequences[:2], last, 16, 1, True, meta, work_info, work_indptr, *self.reduce)
        aiter.get_mla_metadata_v1(*self.metadata, page_size=page_size, max_seqlen_qo=1, dtype_q=FP8, dtype_kv=FP8)
        rows = len(self.reduce[2])
        self.splits = tuple(torch.full((rows, 1, 16, width), math.nan, device=DEVICE) for width in (512, 1))

    def forward(self, *arguments, **options):
        scales = {"q_scale": self.q_scale, "kv_scale": self.kv_scale}
        return aiter.mla_decode_fwd(self.q, self.kv, self.out, *self.sequences, 1, *arguments, **options, **scales)

    def stage1(self, *arguments, **options):
        middle = (self.split_indptr, *self.work, 1, self.page_size, 1, SM_SCALE, *self.splits, self.out)
        aiter.mla_decode_stage1_asm_fwd(self.q, self.kv, *self.sequences, *middle, *arguments, **options)

    def check(self, lse=None):
        assert_matches(self.expected, self.out[:3], lse)
        assert (self.out[3:] == 7).all()


@pytest.mark.parametrize(("page_size", "fp8_q"), [(1, True), (1, False), (8, True)])
def test_decode_fwd(page_size, fp8_q):
    call = Call(page_size, fp8_q)
    _, lse = call.forward(page_size, 1, SM_SCALE, num_kv_splits=4, work_meta_data=call.work[0], return_lse=True)
    call.check(lse)


def test_decode_fwd_in_the_older_form_and_with_bytes():
    call = Call()
    call.kv = call.kv.view(torch.uint8)
    assert call.forward(SM_SCALE, 0.0)[1] is None
    call.check()


@pytest.mark.parametrize("fp8_q", [True, False])
@pytest.mark.parametrize(
    "form", ["older", "older, named", "current", "current, named", "current, no lse", "no lse, named"]
)
def test_two_stages(form, fp8_q):
    call = Call(fp8_q=fp8_q)
    q_scale, kv_scale = call.q_scale, call.kv_scale
    arguments, options = {
        "older": ((q_scale, kv_scale), {}),
        "older, named": ((q_scale,), {"kv_scale": kv_scale}),
        "current": ((call.lse, q_scale, kv_scale, None, 1, 0, None, 0, True), {}),
        "current, named": ((call.lse, q_scale), {"kv_scale": kv_scale}),
        "current, no lse": ((None, q_scale, kv_scale), {}),
        "no lse, named": ((None, q_scale), {"kv_scale": kv_scale}),
    }[form]
    call.stage1(*arguments, **options)
    if form in ("current", "current, named"):
        call.check(call.lse)
    final_lse = torch.empty_like(call.lse)
    aiter.mla_reduce_v1(*call.splits, *call.reduce, 1, *([] if "older" in form else [4]), call.out, final_lse)
    call.check(final_lse)


def test_the_reduce_refuses_an_output_that_the_first_stage_did_not_fill():
    call = Call()
    with pytest.raises(mlac.ArgumentError, match="final_output cannot be filled"):
        aiter.mla_reduce_v1(*call.splits, *call.reduce, 1, call.out)
    call.stage1(call.q_scale, call.kv_scale)
    for other in call.out.clone(), call.out[1:], call.out.view(torch.float16):
        with pytest.raises(mlac.ArgumentError, match="final_output is not the output of the first stage"):
            aiter.mla_reduce_v1(*call.splits, *call.reduce, 1, other)
    with pytest.raises(mlac.ArgumentError, match=r"final_lse has shape \[2, 16\]"):
        aiter.mla_reduce_v1(*call.splits, *call.reduce, 1, call.out, call.lse[:2])
    views = [each.flatten(0, 1) for each in call.splits]
    aiter.mla_reduce_v1(*views, *call.reduce, 1, final_output=call.out[:3], final_lse=call.lse)
    call.check(call.lse)


def test_engines_find_the_arguments_in_the_signatures():
    for function in aiter.mla_decode_fwd, aiter.mla_decode_stage1_asm_fwd:
        assert {"q_scale", "kv_scale", "causal"} <= set(inspect.signature(function).parameters)


def test_return_logits_gives_one_split_and_kv_indptr_may_be_oversized():
    call = Call()
    call.sequences = (ints(range(4)), torch.cat([call.sequences[1], ints([0] * 5)]), *call.sequences[2:])
    logits, _ = call.forward(sm_scale=SM_SCALE, return_logits=True)
    assert logits.shape == (8, 1, 16, 512) and logits.dtype == torch.float32
    assert_matches(call.expected, logits[:3, 0])


@pytest.mark.parametrize("by_split_indptr", [False, True])
def test_a_caller_may_reduce_the_splits_itself(by_split_indptr):
    call = Call()
    if by_split_indptr:
        call.split_indptr = ints([0, 2, 4, 6])
    else:
        call.work = (None, None, None)
    call.splits = data, lse = tuple(torch.full((3, 2, 16, width), math.nan, device=DEVICE) for width in (512, 1))
    call.stage1(call.q_scale, call.kv_scale)
    assert_matches(call.expected, (data * lse.softmax(1).nan_to_num(0)).sum(1), lse.logsumexp(1)[..., 0])


def test_round_robin_shards():
    """Rank 1 of 2 holds the odd positions of 9 and of 4, and each sequence has three query tokens."""
    q, kv = randn(6, 16, 576, deviation=3), randn(6, 1, 1, 576)
    seen = [[0, 1, 2], [0, 1, 2, 3], [0, 1, 2, 3], [4], [4], [4, 5]]
    sequences, out = (ints([0, 3, 6]), ints([0, 4, 6]), ints(range(6)), None, 3), randn(6, 16, 512)
    shard = {"g_kv_indptr": ints([0, 9, 13, 0]), "cp_world_size": 2, "cp_rank": 1}
    assert_matches(attend(q, widen(kv), seen), *aiter.mla_decode_fwd(q, kv, out, *sequences, return_lse=True, **shard))


def test_what_vllm_asks_before_it_decodes():
    support = aiter.get_mla_decode_shape_support(96, 3, FP8, FP8, v_head_dim=512, return_lse=True, causal=True)
    assert support.native and support.supported is True
    assert not aiter.get_mla_decode_shape_support(272, 1, FP8, FP8).supported
    splits, starts = aiter.get_meta_param(None, 3, 89, 16, 1, FP8)
    assert splits == 1 and starts.tolist() == [0, 1, 2, 3]
    assert aiter.get_meta_param(4, 2, 89, 16, 1, FP8)[1].tolist() == [0, 4, 8]


def test_what_would_change_the_answer_is_refused():
    call = Call()
    for attempt, message in [
        (lambda: call.forward(page_size=16), "page_size is 16, but kv_buffer has pages of 1"),
        (lambda: call.forward(nhead_kv=2), "nhead_kv is 2"),
        (lambda: call.forward(cp_world_size=2), "g_kv_indptr is missing"),
        (lambda: call.forward(g_kv_indptr=ints([0, 9, 9])), "g_kv_indptr has 3 entries; it must have 4"),
        (lambda: call.forward(g_kv_indptr=ints([0, 9, 9, 9]), cp_world_size=2, cp_rank=2), "cp_rank is 2"),
        (lambda: aiter.get_mla_metadata_v1(*call.metadata, mla_version=1), "mla_version is 1"),
        (lambda: aiter.get_mla_metadata_v1(*call.metadata[:2], *call.metadata[3:], 16, 1, 1, True, 32), "topk is 32"),
        (lambda: aiter.get_mla_metadata_v1(*call.metadata, topk=2048), "topk is 2048"),
        (lambda: aiter.get_mla_metadata_v1(*call.metadata, 1, 16, 1, 1, True, 64), "topk is 64"),
        (lambda: aiter.mla_reduce_v1(*call.splits, ints([0, 3]), None, ints([0, 1, 2]), 1, call.out), "reduce_indptr"),
        (lambda: aiter_quant.dynamic_per_tensor_quant(call.out.char(), call.out, call.kv_scale), "torch.int8"),
    ]:
        with pytest.raises(mlac.ArgumentError, match=message):
            attempt()


def test_fp8_quantizers():
    values = randn(32, 576, deviation=20)
    out, scale = torch.empty_like(values, dtype=aiter_dtypes.fp8), torch.zeros(1, device=DEVICE)
    for quantize in (aiter_quant.dynamic_per_tensor_quant, aiter_quant.dynamic_per_tensor_quant_fp8_i8):
        quantize(out.zero_(), values, scale.zero_())
        assert scale.item() == pytest.approx(values.abs().max().item() / 448)
        assert relative_error(widen(out, scale), widen(values)) < 0.03
    aiter_quant.static_per_tensor_quant(out, values, scale.fill_(0.125))
    assert torch.equal(out.float(), to_fp8(values, 0.125)[0].float())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_mxfp4_scales_rise_from_a_mantissa_of_1_75(dtype):
    values = randn(40, 576, dtype=dtype) * 2.0 ** ints(range(-20, 20))[:, None].to(dtype)
    values[20, :128], values[20, :128:32] = 0, torch.tensor([6, -6.96875, 7, 0])
    stored, scales = aiter_quant.dynamic_mxfp4_quant(values)
    assert scales.view(torch.uint8)[20, :4].tolist() == [127, 127, 128, 0]

    blocks = values.cpu().double().view(40, 18, 32)
    powers = 2 ** (blocks.abs().amax(-1, keepdim=True) / 3.5).log2().floor().clamp_min(-127)
    assert torch.equal(aiter_quant.e8m0_to_f32(scales).cpu().double(), powers[..., 0])
    # The even codes come first, so that they win a tie.
    grid = torch.tensor([0, 1, 2, 4, 0.5, 1.5, 3, 6], dtype=torch.float64)
    nearest = grid[((blocks / powers).abs()[..., None] - grid).abs().argmin(-1)] * blocks.sign()
    assert torch.equal(aiter_quant.mxfp4_to_f32(stored).cpu().double(), nearest.view(40, 576))


def test_mxfp4_helpers():
    values = randn(5, 576)
    stored, scales = aiter_quant.dynamic_mxfp4_quant(values)
    unpacked = aiter_quant.mxfp4_to_f32(stored) * aiter_quant.e8m0_to_f32(scales).repeat_interleave(32, dim=1)
    assert torch.equal(unpacked.cpu().double(), widen(stored.view(torch.uint8), scales.view(torch.uint8)))
    assert relative_error(unpacked, widen(values)) < 0.13
