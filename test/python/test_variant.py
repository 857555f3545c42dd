"""A changed decode runs only when it is asked for by name, in Python and in a replay."""

import os
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from support import BUILD, Paged, assert_matches, needs_simulator, run

import mlac

KERNEL = """
!cache = !mla.cache<bf16, page_size = 16>
!batch = !mla.batch<page_list>
func.func @Doubled(%q: memref<?x16x576xbf16>, %kv: !cache, %batch: !batch, %scale: f32,
                   %out: memref<?x16x512xbf16>, %lse: memref<?x16xf32>) {
  mla.decode %q, %kv, %batch scale %scale into %out, %lse
      : memref<?x16x576xbf16>, !cache, !batch -> memref<?x16x512xbf16>, memref<?x16xf32> scores {
  ^bb0(%score: f32):
    %twice = arith.addf %score, %score : f32
    mla.yield %twice : f32
  }
  return
}
"""
# A context reads MLAC_BUNDLES once, so this has a process of its own.
PROGRAM = """
import mlac, torch
mlac.use_simulator()
call = torch.load("call")
plan = mlac.DecodePlan(heads=16, indexing="page_list", page_size=16, variant="Doubled")
torch.save([mlac.decode(**call), mlac.decode(**call, variant="Doubled"), [plan.run(**call)]], "results")
"""


@needs_simulator
def test_a_variant_is_served_by_name_only(tmp_path):
    case = Paged()
    call = {name: each.cpu() for name, each in {"q": case.q, "kv": case.kv, **case.page_list}.items()}
    torch.save(call, tmp_path / "call")
    run(BUILD / "bin/mla-compile", "-", "--target", "gfx950", "-o", "bundle", cwd=tmp_path, input=KERNEL)
    run(sys.executable, "-c", PROGRAM, cwd=tmp_path, env=os.environ | {"MLAC_BUNDLES": "bundle"})
    plain, *doubled = torch.load(tmp_path / "results")
    assert_matches(case.expected(), *plain)

    replay = [BUILD / "bin/mla-run", "--simulate", "--bundle", "bundle", "problem", "-o", "out"]
    for in_file, flag in (None, ["--variant", "Doubled"]), ("Doubled", []):
        mlac.dump(tmp_path / "problem", **call, variant=in_file)
        run(*replay, *flag, cwd=tmp_path)
        doubled.append([safetensors.torch.load_file(tmp_path / "out")["out"].clone()])
    for result in doubled:
        assert_matches(case.expected(sm_scale=2 / 24), *result)
    checked = subprocess.run([*replay, "--check"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert checked.returncode == 1 and "compare with the plain decode" in checked.stderr


def test_a_variant_that_no_bundle_has_is_named():
    case = Paged()
    with pytest.raises(mlac.Error, match="variant 'Absent'"):
        mlac.decode(case.q, case.kv, **case.table, variant="Absent")
    with pytest.raises(mlac.ArgumentError, match="printable ASCII"):
        mlac.decode(case.q, case.kv, **case.table, variant="\0hidden")
