"""torch.compile, streams and graph capture."""

import gc

import pytest
import torch
from support import DEVICE, HAS_GPU, Paged, assert_matches, ints, needs_gpu, randn, relative_error, to_fp8, widen

import mlac
from mlac._decode import parse
from mlac._problem import for_operator
from mlac.compat import aiter
from mlac.compat.flash_mla import flash_mla_with_kvcache

# On the CPU, Inductor would spend most of the suite's time in the host's C++ compiler. The other backend traces and
# functionalizes in the same way.
BACKEND = "inductor" if HAS_GPU else "aot_eager"


def test_append_and_decode_compile_as_one_graph():
    case = Paged()
    kv, scale = to_fp8(case.kv)

    @torch.compile(fullgraph=True, backend=BACKEND)
    def step(q, kv, slots, new, block_table, kv_lens):
        mlac.append(kv, slots, new[:, :512], new[:, 512:], kv_scale=scale)
        return mlac.decode(q * 2, kv, block_table=block_table, kv_lens=kv_lens, kv_scale=scale)

    for batch in (3, 2):  # The second size makes the shapes symbolic.
        slots, new = case.slots[0][:batch], randn(batch, 576)
        out, lse = step(case.q[:batch] / 2, kv, ints(slots), new, *(each[:batch] for each in case.table.values()))
        assert relative_error(widen(kv, scale)[slots], widen(new)) <= 0.03
        assert_matches([each[:batch] for each in case.expected(kv, scale)], out, lse)


def test_a_plan_merge_and_quantize_compile_as_one_graph():
    case = Paged()
    plan = mlac.DecodePlan(
        heads=16, indexing="block_table", kv_format="fp8", page_size=16, batch_hint=4, length_hint=1024
    )

    @torch.compile(fullgraph=True, backend=BACKEND)
    def step(q, values):
        kv, scale = mlac.quantize(values)
        lse = torch.empty(3, 16, device=DEVICE)
        out = plan.run(q, kv, kv_scale=scale, lse=lse, **case.table)
        return kv, scale, *mlac.merge(torch.stack([out, out]), torch.stack([lse, lse]))

    kv, scale, out, lse = step(case.q, case.kv.nan_to_num(0))
    assert_matches(case.expected(kv, scale), out, lse - torch.tensor(2.0).log())


def test_quantizing_to_mxfp4_and_flash_mlas_call_compile_as_one_graph():
    case = Paged()

    @torch.compile(fullgraph=True, backend=BACKEND)
    def step(q, kv):
        out, _ = flash_mla_with_kvcache(q[:, None], kv[:, :, None], *case.table.values(), 512)
        return out[:, 0], *mlac.quantize(q, "mxfp4")

    out, packed, scales = step(case.q, case.kv)
    assert_matches(case.expected(), out)
    assert relative_error(widen(packed, scales), widen(case.q)) <= 0.15


def test_an_engines_forms_compile_as_one_graph():
    case = Paged()
    kv, _ = to_fp8(case.kv)
    table, slots, new = {name: each.long() for name, each in case.table.items()}, case.slots[0][:2], randn(2, 1, 576)

    @torch.compile(fullgraph=True, backend=BACKEND)
    def step(q, new):
        mlac.append(kv, slots.to(DEVICE), new[..., :512], new[..., 512:], kv_scale=0.03)
        return mlac.decode((q[:, None, :, :512], q[:, None, :, 512:]), kv, kv_scale=0.03, **table)

    out, lse = step(case.q, new)
    assert relative_error(widen(kv, torch.tensor(0.03))[slots], widen(new)) <= 0.03
    assert_matches(case.expected(kv, torch.tensor(0.03)), out[:, 0], lse[:, 0])


def test_aiters_calls_compile_as_one_graph():
    case = Paged()
    kv, sequences = case.kv[:, :, None], (ints(range(4)), *case.page_list.values())
    info = aiter.get_mla_metadata_info_v1(3, 1, 16, torch.bfloat16, torch.bfloat16)
    meta, work_indptr, work_info, *maps = (torch.empty(shape, dtype=dtype, device=DEVICE) for shape, dtype in info)

    @torch.compile(fullgraph=True, backend=BACKEND)
    def step(q):
        whole, staged, lse = q.new_empty(3, 16, 512), q.new_empty(3, 16, 512), torch.empty(3, 16, device=DEVICE)
        aiter.mla_decode_fwd(q, kv, whole, *sequences, 1)
        splits = torch.empty(3, 1, 16, 512, device=DEVICE), torch.empty(3, 1, 16, 1, device=DEVICE)
        work = (None, meta, work_indptr, work_info)
        aiter.mla_decode_stage1_asm_fwd(q, kv, *sequences, *work, 1, 16, 1, 1 / 24, *splits, staged)
        aiter.mla_reduce_v1(*splits, *maps, 1, staged, lse)
        return whole, staged, lse

    whole, staged, lse = step(case.q)
    assert_matches(case.expected(), whole)
    assert_matches(case.expected(), staged, lse)


def test_the_operator_declares_what_it_writes():
    case = Paged(lengths=(20, 3))
    kv, out, lse = case.kv.nan_to_num(0), randn(2, 16, 512), randn(2, 16, dtype=torch.float32)
    operands, *options = parse(case.q, kv, **case.table, out=out, lse=lse)
    arguments = (*for_operator(operands[:-2]), out, lse, *options[0], *options[1])
    checks = ("test_schema", "test_faketensor")
    results = torch.library.opcheck(torch.ops.mlac.decode.default, arguments, test_utils=checks)
    assert results == dict.fromkeys(checks, "SUCCESS")


@needs_gpu
def test_a_decode_waits_for_the_current_stream():
    case = Paged()
    q = torch.zeros_like(case.q)
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        mlac.decode(q, case.kv, **case.table)
        torch.cuda.synchronize()
        torch.cuda._sleep(100_000_000)
        q.copy_(case.q)
        result = mlac.decode(q, case.kv, **case.table)
    stream.synchronize()
    assert_matches(case.expected(), *result)


@needs_gpu
@pytest.mark.parametrize("path", ["decode", "plan"])
def test_a_captured_graph_follows_new_lengths(path):
    case = Paged()
    plan = mlac.DecodePlan(heads=16, indexing="block_table", page_size=16)
    unused = [mlac.DecodePlan(heads=16, indexing="block_table", page_size=16)]
    mlac.decode(case.q, case.kv, **case.table)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        unused.clear()
        gc.collect()
        if path == "plan":
            out = plan.run(case.q, case.kv, **case.table)
        else:
            out, _ = mlac.decode(case.q, case.kv, **case.table)
    for length in (70, 33, 1):
        case.table["kv_lens"][0], case.slots[0] = length, case.slots[0][:length]
        graph.replay()
        assert_matches(case.expected(), out)


@needs_gpu
def test_planning_during_capture_is_refused():
    case = Paged()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        case.q.neg()
        with pytest.raises(mlac.Error, match="during graph capture"):
            mlac.DecodePlan(heads=16, indexing="block_table", page_size=16)


@needs_gpu
def test_compiled_code_in_graphs():
    case = Paged()
    step = torch.compile(lambda q: mlac.decode(q, case.kv, **case.table), fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        q = randn(3, 16, 576, deviation=3)
        assert_matches(case.expected(q=q), *step(q))
