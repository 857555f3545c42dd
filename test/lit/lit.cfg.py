"""Run with `lit test/lit`. -Dbuild= names the build folder, and -Dllvm= the folder of FileCheck."""

import os
import shutil
import sys
from pathlib import Path

import lit.formats

config, parameters = globals()["config"], globals()["lit_config"].params
here = Path(__file__).resolve().parent
build = Path(parameters.get("build", here.parents[1] / "build")).resolve()

config.name = "mlac"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(here)
config.test_exec_root = str(build / "test/lit")
config.environment["PATH"] = os.pathsep.join(
    [str(build / "bin"), parameters.get("llvm", "/usr/lib/llvm-22/bin"), os.environ["PATH"]]
)
for name in ("CONDA_PREFIX", "MLAC_DEVICE_LIBS", "ROCM_PATH"):
    if name in os.environ:
        config.environment[name] = os.environ[name]

# Tests give the same result with and without CUDA, unless they ask for ptxas.
config.environment["MLAC_PTXAS"] = ""
cuda = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
if ptxas := shutil.which("ptxas") or shutil.which(cuda / "bin/ptxas"):
    config.available_features.add("ptxas")
    config.substitutions.append(("%ptxas", str(ptxas)))

roots = [os.environ.get("ROCM_PATH", "/opt/rocm"), os.environ.get("CONDA_PREFIX", "/usr"), "/usr/lib/x86_64-linux-gnu"]
folders = [Path(root, below, "amdgcn/bitcode") for root in roots for below in ("", "lib")]
if "MLAC_DEVICE_LIBS" in os.environ or any((folder / "ocml.bc").exists() for folder in folders):
    config.available_features.add("ocml")

config.substitutions += [
    ("%python", sys.executable),
    ("%inputs", str(here / "Inputs")),
    ("%decode", f"sh {here / 'Inputs/decode.sh'}"),
    # Hopper's three roles: a producer, a warpgroup for QK and the softmax, and two for PV.
    ("%roles", "waves=8,rows=64,tokens=64,group_products=1,transposed=1,share_query=1,producer=1,score_waves=4"),
    # `not` takes any failure, but the tools promise status 1.
    ("%refused", f"{sys.executable} {here / 'Inputs/refused.py'}"),
]
