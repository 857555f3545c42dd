"""mlac's entry for the amd-mixed-mla task, in the package and as an exported file."""

import ast
import base64
import ctypes
import json
import runpy
import sys
import zlib

import pytest
import torch
from support import BUILD, assert_matches, attend, needs_simulator, randn, run, starts, to_fp8, widen

import mlac
import mlac.gpumode
from mlac.gpumode import __main__ as exporter
from mlac.gpumode.__main__ import TASK_SHAPES, export


def task_input(lengths, cache, device=None):
    """The task's input with only the cache that is to be read, and the expected result."""
    q, kv = randn(len(lengths), 16, 576, deviation=3), randn(sum(lengths), 1, 576)
    kv, scale = (kv, None) if cache == "bf16" else to_fp8(kv) if cache == "fp8" else mlac.quantize(kv, cache)
    expected = attend(q, widen(kv, scale), torch.arange(len(kv)).split(lengths), sm_scale=0.05)
    stored = kv.to(device) if scale is None else (kv.to(device), scale.to(device))
    config = {"batch_size": len(lengths), "q_seq_len": 1, "sm_scale": 0.05}
    indptrs = (starts([1] * len(lengths)).to(device), starts(lengths).to(device))
    return (q.to(device), {cache: stored}, *indptrs, config), expected


@pytest.mark.parametrize("cache", ["fp8", "mxfp4"])
def test_custom_kernel(cache):
    data, expected = task_input([100, 37], cache)
    assert_matches(expected, mlac.gpumode.custom_kernel(data, cache))


@needs_simulator
@pytest.mark.parametrize("cache", ["bf16", "fp8", "mxfp4"])
def test_the_exported_file_runs_on_the_simulators_hip_library(cache, tmp_path, monkeypatch, capsys):
    path = tmp_path / "submission.py"
    if cache == "fp8":
        run(sys.executable, "-m", "mlac.gpumode", "-o", path, "--shape", "4x1024", "--shape", "256x8192")
    else:
        path.write_text(export(cache, [(4, 1024)]))
    text = path.read_text()
    assert text.startswith("#!POPCORN leaderboard amd-mixed-mla\n")
    imports = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert {getattr(node, "module", node.names[0].name) for node in imports} - sys.stdlib_module_names == {"torch"}

    monkeypatch.setenv("MLAC_HIP_LIBRARY", str(BUILD / "lib/libmlac_sim.so"))
    custom_kernel = runpy.run_path(path)["custom_kernel"]
    # The second call reuses the first's launch with other tensors, and the third is nearer the other kernel.
    for lengths in ([200, 37], [37, 200], [3] * 140 if cache == "fp8" else [1]):
        data, expected = task_input(lengths, cache, "cpu")
        assert_matches(expected, custom_kernel(data))
    with pytest.raises(ValueError, match=r"q is torch\.float32"):
        custom_kernel((data[0].float(), *data[1:]))

    program = runpy.run_path(path)["_main"]
    program()
    assert "No GPU ran" in (printed := capsys.readouterr().out) and "relative L2 error 0.00" in printed
    program.__globals__["custom_kernel"] = lambda data: custom_kernel(data).roll(1, 0)
    with pytest.raises(SystemExit, match="WRONG"):
        program()


@needs_simulator
def test_the_default_export_fits_the_runner_and_a_larger_one_sheds_kernels(tmp_path, monkeypatch, capsys):
    compiled = exporter._compile([exporter._spec("fp8", *shape) for shape in TASK_SHAPES])
    monkeypatch.setattr(exporter, "_compile", lambda specs: compiled)
    text = export("fp8", TASK_SHAPES)
    payload = base64.b64encode(zlib.compress(json.dumps({"sources": {"submission.py": text}}).encode()))
    assert len(payload) + 13_500 <= 65_535

    monkeypatch.setattr(exporter, "RUNNER_LIMIT", exporter.packed_size(text) - 1)
    (tmp_path / "smaller.py").write_text(smaller := export("fp8", TASK_SHAPES))
    assert len(smaller) < len(text) and "does not fit" in capsys.readouterr().err
    monkeypatch.setenv("MLAC_HIP_LIBRARY", str(BUILD / "lib/libmlac_sim.so"))
    data, expected = task_input([90, 5], "fp8", "cpu")
    assert_matches(expected, runpy.run_path(tmp_path / "smaller.py")["custom_kernel"](data))

    monkeypatch.setattr(exporter, "RUNNER_LIMIT", 20_000)
    with pytest.raises(mlac.Error, match="one kernel packs into"):
        export("fp8", TASK_SHAPES)


@needs_simulator
def test_the_exported_file_runs_on_qs_device_whichever_is_current(tmp_path, monkeypatch):
    """CPU tensors belong to the simulator's device 0. Its device 1 is a gfx942, which cannot run this code."""
    path, library = tmp_path / "submission.py", str(BUILD / "lib/libmlac_sim.so")
    path.write_text(export("bf16", [(4, 1024)]))
    monkeypatch.setenv("MLAC_HIP_LIBRARY", library)
    data, expected = task_input([20, 3], "bf16", "cpu")
    hip, current = ctypes.CDLL(library), ctypes.c_int()
    assert hip.hipSetDevice(1) == 0
    try:
        assert_matches(expected, runpy.run_path(path)["custom_kernel"](data))
        assert hip.hipGetDevice(ctypes.byref(current)) == 0 and current.value == 1
    finally:
        hip.hipSetDevice(0)
