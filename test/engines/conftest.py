"""The back ends inside the engines' own layers: on the GPU if there is one, and otherwise on the simulator.

An engine keeps its configuration and process groups in globals, so each test file needs a process of its own.
"""

import atexit
import faulthandler
import multiprocessing
import os
import sys
import tempfile
import tomllib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
os.environ["MLAC_BUILD_DIR"] = os.path.abspath(os.environ.get("MLAC_BUILD_DIR") or ROOT / "build")
os.environ.setdefault("MLAC_CACHE_DIR", os.path.join(os.environ["MLAC_BUILD_DIR"], "python-test-cache"))
os.environ.setdefault("MLAC_SIM_DEVICES", "gfx950:8,gfx942:8")
os.environ.setdefault("MLAC_SIM_TIMING", "0")
os.environ.update(VLLM_NO_USAGE_STATS="1", HF_HUB_OFFLINE="1", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
os.environ.update(VLLM_HOST_IP="127.0.0.1", VLLM_ENABLE_V1_MULTIPROCESSING="0")

# The checkout is not installed, so the engines find pyproject.toml's entry points in a folder made for them.
site = tempfile.TemporaryDirectory()
atexit.register(site.cleanup)
project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
groups = {**project["entry-points"], "vllm.platform_plugins": {"tests": "vllm_platform:activate"}}
groups["sglang.srt.platforms"] = {"tests": "sglang_platform:activate"}
info = Path(site.name, "checkout-0.dist-info")
info.mkdir()
(info / "METADATA").write_text("Name: checkout\nVersion: 0\n")
(info / "entry_points.txt").write_text(
    "".join(f"[{group}]\n{name} = {value}\n" for group, points in groups.items() for name, value in points.items())
)
os.environ.update(VLLM_CACHE_ROOT=f"{site.name}/vllm", SGLANG_CACHE_DIR=f"{site.name}/sglang")
folders = [site.name, str(ROOT / "python"), str(Path(__file__).parent)]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))
sys.path[:0] = folders

import pytest
import torch

import mlac

if not torch.cuda.is_available():
    # The engines build their metadata with Triton. vLLM keeps that without a driver only if no GPU is asked for.
    os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    mlac.use_simulator("gfx950")
    import interpreter

    interpreter.complete()

from problems import HAS_GPU


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def forked():
    """Two processes with the engine imported, from before this one made its process groups."""
    if HAS_GPU:
        yield None
        return
    fork = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(1, fork) as first, ProcessPoolExecutor(1, fork) as second:
        for process in first, second:
            process.submit(int).result()
        yield first, second


@pytest.fixture
def on_two_ranks(forked):
    """Calls `function(rank, *arguments)` in both."""
    if forked is None:
        pytest.skip("two ranks run only on the simulator")

    def run(function, *arguments):
        for call in [process.submit(in_time, function, rank, *arguments) for rank, process in enumerate(forked)]:
            call.result()

    return run


def in_time(function, *arguments):
    """A rank whose peer has failed would wait for it for ever."""
    faulthandler.dump_traceback_later(300, exit=True, file=sys.__stderr__)
    try:
        function(*arguments)
    finally:
        faulthandler.cancel_dump_traceback_later()
