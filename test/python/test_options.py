"""The rarer options reach the kernel."""

import time

import torch
from support import Paged, assert_matches, relative_error, to_fp8

import mlac
from mlac import _abi, _kernel
from mlac.compat.flash_mla import flash_mla_with_kvcache


def test_a_plans_options():
    case = Paged()
    kv, kv_scale = to_fp8(case.kv)
    options = {"precision": "fast", "static_scale": True, "batch_invariant": True, "schedule": "waves=4"}
    plan = mlac.DecodePlan(heads=16, indexing="block_table", kv_format="fp8", page_size=16, **options)
    assert options.items() <= plan.describe()["spec"].items()
    q = case.q / 3
    out = plan.run(q, kv, kv_scale=kv_scale, q_scale=kv_scale, **case.table)
    assert relative_error(out, case.expected(kv, kv_scale, q)[0]) <= 0.06


def test_f16_gives_f16():
    case = Paged()
    q, kv = case.q.half(), case.kv.half()
    out, _ = flash_mla_with_kvcache(q[:, None], kv[:, :, None], *case.table.values(), 512)
    assert out.dtype == torch.float16
    assert_matches(case.expected(kv, q=q), out[:, 0])


def test_flash_mlas_dense_fp8():
    case = Paged()
    (q, q_scale), (kv, kv_scale) = to_fp8(case.q, 0.04), to_fp8(case.kv)
    scales = {"descale_q": q_scale, "descale_k": kv_scale}
    out, _ = flash_mla_with_kvcache(q[:, None], kv[:, :, None], *case.table.values(), 512, **scales)
    assert_matches(case.expected(kv, kv_scale, q, q_scale=q_scale), out[:, 0])


def test_a_slow_plan_says_that_it_is_compiling(monkeypatch, caplog):
    def wait_for_the_notice(status, names=None):
        deadline = time.monotonic() + 10
        while names is None and not caplog.records and time.monotonic() < deadline:
            time.sleep(0.01)
        assert status == 0

    mlac.DecodePlan(heads=16, indexing="block_table", page_size=16, batch_hint=4, length_hint=1024)
    monkeypatch.setattr(_kernel, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(_abi, "check", wait_for_the_notice)
    mlac.DecodePlan(heads=16, indexing="block_table", page_size=16, batch_hint=4, length_hint=1024)
    assert "mlac is compiling a decode kernel" in caplog.text
