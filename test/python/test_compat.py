"""mlac stands in for `aiter` and `flash_mla` only when asked."""

import sys
import types

import pytest
from support import run

import mlac
import mlac.compat

PROGRAM = """
import sys
import aiter, flash_mla, neighbour
from aiter import dtypes, get_mla_metadata_info_v1, get_mla_metadata_v1, mla_decode_stage1_asm_fwd, mla_reduce_v1
from aiter.mla import mla_decode_fwd
from aiter.ops.quant import dynamic_per_tensor_quant, static_per_tensor_quant
from aiter.ops.triton.quant.quant import dynamic_per_tensor_quant_fp8_i8
from aiter.utility.fp4_utils import dynamic_mxfp4_quant

print(__name__, sys.argv[1:], aiter.mla.mla_decode_fwd.__module__, dtypes.fp8, flash_mla.OWNER)
"""


@pytest.fixture
def no_stand_ins():
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("aiter", "flash_mla")]:
        del sys.modules[name]


def test_the_launcher(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "neighbour.py").touch()
    for package in ("aiter", "flash_mla"):
        (tmp_path / f"{package}.py").write_text("OWNER = 'real'")
    options = ("--only", "aiter", "--simulate", "gfx942")
    output = run(sys.executable, "-m", "mlac.compat", *options, tmp_path / "program.py", "--only", "x")
    assert output == "__main__ ['--only', 'x'] mlac.compat.aiter torch.float8_e4m3fnuz real\n"


def test_importing_mlac_shadows_nothing_until_install(no_stand_ins):
    assert "aiter" not in sys.modules and "flash_mla" not in sys.modules
    mlac.compat.install()
    mlac.compat.install()
    import aiter
    from flash_mla.flash_mla_interface import flash_mla_with_kvcache

    assert flash_mla_with_kvcache is mlac.compat.flash_mla.flash_mla_with_kvcache
    with pytest.raises(AttributeError, match=r"aiter\.fused_moe is not part of the decode interface"):
        aiter.fused_moe()


def test_a_real_package_that_is_in_use_is_not_replaced(no_stand_ins):
    sys.modules["flash_mla"] = real = types.ModuleType("flash_mla")
    with pytest.raises(mlac.Error, match="the real flash_mla is already imported"):
        mlac.compat.install()
    assert sys.modules["flash_mla"] is real and "aiter" not in sys.modules


def test_only_the_decode_is_patched_into_a_real_aiter(no_stand_ins, tmp_path, monkeypatch):
    with pytest.raises(mlac.Error, match="no AITER to patch"):
        mlac.compat.patch_aiter()
    (tmp_path / "aiter").mkdir()
    (tmp_path / "aiter/__init__.py").write_text("get_mla_metadata_v1 = mla_reduce_v1 = lambda *a, **k: 'real'")
    (tmp_path / "aiter/mla.py").write_text("mla_decode_fwd = mla_prefill_fwd = lambda: 'real'")
    monkeypatch.syspath_prepend(tmp_path)
    mlac.compat.patch_aiter()
    import aiter
    from aiter.mla import mla_decode_fwd, mla_prefill_fwd

    assert mla_decode_fwd is mlac.compat.aiter.mla_decode_fwd
    assert mla_prefill_fwd() == aiter.mla_reduce_v1() == aiter.get_mla_metadata_v1(topk=-1) == "real"
    with pytest.raises(mlac.ArgumentError, match="topk is 2048"):
        aiter.get_mla_metadata_v1(topk=2048)


def test_the_names_that_sglang_imports_from_flash_mla(no_stand_ins):
    mlac.compat.install("flash_mla")
    from flash_mla import fused_norm_rope_attn_rope_cast, get_mla_metadata
    from flash_mla.flash_mla_interface import FlashMLASchedMeta

    assert get_mla_metadata() == (FlashMLASchedMeta(), None)
    with pytest.raises(mlac.Error, match="does not provide FlashMLA's fused_norm"):
        fused_norm_rope_attn_rope_cast.decode(q=None)
