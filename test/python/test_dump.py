"""A dumped call gives the same result in mla-run."""

import functools
import subprocess

import pytest
import safetensors.torch
import torch
from support import (
    BUILD,
    Paged,
    assert_matches,
    attend,
    ints,
    needs_simulator,
    randn,
    run,
    starts,
    to_fp8,
    widen,
    widen_v4,
)

import mlac

pytestmark = needs_simulator


def replay(folder, q, kv, **arguments):
    mlac.dump(folder / "problem.safetensors", q, kv, **arguments)
    run(BUILD / "bin/mla-run", "--simulate", "problem.safetensors", "-o", "result.safetensors", cwd=folder)
    result = safetensors.torch.load_file(folder / "result.safetensors")
    return result["out"], result["lse"]


def test_strided_views_with_two_queries_and_no_mask(tmp_path):
    case = Paged(lengths=(33, 4), heads=8, queries=2)
    q, options = torch.cat([case.q, case.q], dim=1)[:, 8:], {"causal": False, "sm_scale": 0.07}
    assert_matches(case.expected(**options), *replay(tmp_path, q, case.kv, **case.table, **options))


def test_fp8_with_an_oversized_qo_indptr(tmp_path):
    case = Paged(page_size=8)
    (q, q_scale), (kv, kv_scale) = to_fp8(case.q, 0.04), to_fp8(case.kv)
    arguments = {"qo_indptr": ints(range(9)), "max_queries": 1, "q_scale": q_scale, "kv_scale": kv_scale}
    assert_matches(
        case.expected(kv, kv_scale, q, q_scale=q_scale), *replay(tmp_path, q, kv, **case.page_list, **arguments)
    )


def test_the_replay_has_the_calls_precision_and_output_type(tmp_path):
    case = Paged()
    kv, kv_scale = to_fp8(case.kv)
    arguments = {"kv_scale": kv_scale, "precision": "fast", "out": randn(3, 16, 512, dtype=torch.float32)}
    out, lse = replay(tmp_path, case.q, kv, **case.table, **arguments)
    mlac.use_simulator("gfx950")
    on_host = {name: each.cpu() if torch.is_tensor(each) else each for name, each in (case.table | arguments).items()}
    expected = mlac.decode(case.q.cpu(), kv.cpu(), **on_host)
    assert out.dtype == torch.float32 and torch.equal(out, expected[0]) and torch.equal(lse, expected[1])


def test_mla_run_names_more_queries_than_the_call_promised(tmp_path):
    case = Paged()
    mlac.dump(tmp_path / "bad", case.q, case.kv, **case.table, qo_indptr=ints([0, 0, 1, 3]), max_queries=1)
    command = [BUILD / "bin/mla-run", "--target", "gfx950", "--check", "bad"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 1 and "max_queries is 1" in result.stderr


def test_mxfp4(tmp_path):
    q, (kv, scale) = randn(1, 16, 576, deviation=3), mlac.quantize(randn(40, 576), "mxfp4")
    result = replay(tmp_path, q, kv.view(torch.float4_e2m1fn_x2), kv_indptr=starts([40]), kv_scale=scale)
    assert_matches(attend(q, widen(kv, scale), [range(40)]), *result)


def test_an_engines_forms_and_every_mask(tmp_path):
    case = Paged(lengths=(33, 4), heads=8, queries=2)
    q, (kv, _) = case.q.view(2, 2, 8, 576), to_fp8(case.kv)
    arguments = {name: each.long() for name, each in case.table.items()} | {"kv_scale": 0.03, "window": 20}
    arguments |= {"global_lens": ints([65, 8]), "cp_world_size": 2, "cp_rank": 0, "cp_interleave": 2}
    arguments |= {"tree_mask": ints([[1, 0], [0, 1]] * 2).bool(), "score_mod": lambda score, head, q, k: score + k / 8}
    pair = q[..., :512], q[..., 512:]
    for replayed, direct in zip(
        replay(tmp_path, pair, kv, **arguments), mlac.decode(pair, kv, **arguments), strict=True
    ):
        torch.testing.assert_close(replayed, direct.cpu(), atol=0.02, rtol=0.02)


def test_two_caches_of_which_one_is_whole_pages(tmp_path):
    (kv, _), (extra, _) = mlac.quantize(randn(3, 16, 512), "v4"), mlac.quantize(randn(20, 2, 512), "v4")
    q, near, far = randn(1, 16, 512, deviation=3), torch.randperm(48), torch.randperm(40)
    arguments = {
        "sparse_indices": ints(near[None]),
        "extra_sparse_indices": ints(far[None]),
        "extra_kv_lens": ints([9]),
    }
    pages = kv.as_strided((3, kv.stride(0)), (kv.stride(0), 1))
    rows = torch.cat([widen_v4(kv, "v4"), widen_v4(extra, "v4")])
    expected = attend(q, rows, [torch.cat([near, 48 + far[:9]])], sm_scale=512**-0.5)
    for call in mlac.decode, functools.partial(replay, tmp_path):
        assert_matches(expected, *call(q, pages, extra_kv=extra, kv_format="v4", latent=512, **arguments))


def test_mla_run_names_the_bad_index_of_a_failing_call(tmp_path):
    case = Paged()
    case.page_list["kv_indices"][4] = 900
    mlac.dump(tmp_path / "bad.safetensors", case.q, case.kv, **case.page_list)
    command = [BUILD / "bin/mla-run", "--target", "gfx950", "--check", "bad.safetensors"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 1 and "indices[4] is 900" in result.stderr


def test_a_misspelt_argument_is_not_dropped(tmp_path):
    case = Paged()
    with pytest.raises(TypeError, match="scale"):
        mlac.dump(tmp_path / "problem.safetensors", case.q, case.kv, **case.table, scale=0.1)
