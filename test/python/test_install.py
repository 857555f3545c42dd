"""A wheel and a git URL, each installed and used from an empty folder. Both package the existing build."""

import ctypes
import json
import os
import platform
import re
import site
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from support import BUILD, ROOT, needs_simulator, run

import mlac

pytestmark = needs_simulator

# The first plan's kernel is in the bundle, and the second's is not.
PROGRAM = """
import json, torch, mlac
mlac.use_simulator()
q, kv = torch.randn(1, 16, 576).bfloat16() * 3, torch.randn(50, 576).bfloat16()
expected = torch.softmax(q.double() @ kv.double().T / 24, dim=-1) @ kv.double()[:, :512]
results = []
for heads in (16, 8):
    try:
        plan = mlac.DecodePlan(heads=heads, indexing="packed")
        out = plan.run(q[:, :heads], kv, kv_indptr=torch.tensor([0, 50], dtype=torch.int32))
        assert (out - expected[:, :heads]).norm() <= 0.004 * expected[:, :heads].norm()
        results.append(plan.describe()["origin"])
    except mlac.Error as error:
        results.append(str(error))
ours = ("libmlac", "libLLVM", "libMLIR", "libz3", "libicudata")
libraries = {line.split()[-1] for line in open("/proc/self/maps") if any(name in line for name in ours)}
print(json.dumps([results, [mlac.__file__, *libraries]]))
"""


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    """pip's options for packaging this build, with a bundle of one kernel."""
    built = tmp_path_factory.mktemp("built")
    for folder in ("bin", "lib"):
        (built / folder).symlink_to(BUILD / folder)
    (built / "share/mlac").mkdir(parents=True)
    run(BUILD / "bin/mla-compile", "--target", "gfx950", "--emit", "bundle", "-o", built / "share/mlac/gfx950.mlab")
    return ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", define("MLAC_WHEEL_FROM", built)]


def define(name, value):
    return f"--config-settings=cmake.define.{name}={value}"


class User:
    """An empty folder, and a new environment that borrows PyTorch and the build tools from this one."""

    def __init__(self, folder):
        self.home, self.venv = folder / "home", folder / "venv"
        self.home.mkdir()
        venv.create(self.venv, symlinks=True)
        borrowed = Path(sysconfig.get_path("purelib", "venv", {"base": self.venv}), "borrowed.pth")
        borrowed.write_text("\n".join(site.getsitepackages()))
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("MLAC_", "PYTHONPATH"))}
        path = os.pathsep.join([str(self.venv / "bin"), sysconfig.get_path("scripts"), os.environ["PATH"]])
        self.env |= {"PATH": path, "MLAC_CACHE_DIR": str(folder / "cache"), "MLAC_SIM_DEVICES": "gfx950:8"}

    def run(self, *command):
        return run(*command, cwd=self.home, env=self.env)

    def fail(self, *command):
        result = subprocess.run(command, cwd=self.home, env=self.env, capture_output=True, text=True, check=False)
        assert result.returncode == 1
        return result.stdout + result.stderr

    def decode(self):
        results, files = json.loads(self.run("python", "-c", PROGRAM))
        assert any("libLLVM" in file for file in files)
        assert [file for file in files if not Path(file).resolve().is_relative_to(self.venv.resolve())] == []
        return results


def assert_licences(wheel):
    folder = zipfile.Path(wheel, f"mlac_decode-{mlac.__version__}.dist-info/licenses/third-party/")
    index = dict(re.findall(r"^(\S+): (.+)$", (folder / "INDEX.txt").read_text(), re.MULTILINE))
    carried = {file.name for file in zipfile.Path(wheel, "_mlac_native/lib/").iterdir() if file.is_file()}
    theirs = {name for name in carried if not name.startswith("libmlac")}
    assert any(name.startswith("libLLVM") for name in theirs)
    assert set(index) == theirs | {"CLI.hpp", "json.hpp", "liblldELF.a"}
    for name in index.values():
        assert "Copyright" in (folder / name).read_text()
    assert "TERMS AND CONDITIONS" in (folder / "common-licenses/Apache-2.0").read_text()


def test_a_wheel_has_the_compiler_the_tools_and_the_bundles(settings, tmp_path):
    user = User(tmp_path)
    user.run("python", "-m", "pip", "wheel", *settings, "--wheel-dir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("mlac_decode-*-py3-none-linux_*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packages = {name.partition("/")[0] for name in archive.namelist()}
    assert packages == {"mlac", "_mlac_engines", "_mlac_native", f"mlac_decode-{mlac.__version__}.dist-info"}
    if Path("/usr/share/doc/libmlir-22/copyright").exists():
        assert_licences(wheel)
    if platform.libc_ver() == ("glibc", "2.36"):
        assert '"manylinux_2_35_x86_64"' in user.run("python", "-m", "auditwheel", "show", wheel).split("constrains")[0]

    user.run("python", "-m", "pip", "install", "--no-deps", "--no-index", wheel)
    assert user.decode() == ["bundle", "compiler"]
    user.run("mla-compile", "--target", "gfx942", "--op", "merge", "--emit", "object", "-o", "merge.co")
    assert (user.home / "merge.co").read_bytes().startswith(b"\x7fELF")
    user.run("mla-run", "--target", "gfx950", "--random", "2x40", "--report", "report.json")
    assert json.loads((user.home / "report.json").read_text())["mfma_instructions"] > 0
    assert "--mla-pipeline" in user.run("mla-opt", "--help")

    printed = user.run("mla-hardware-check", "--group", "leaderboard", "--kv-format", "bf16", "--candidates", "1")
    assert "Benchmark: passed" in printed and "Tuning: passed" in printed and "a wheel has no tests" in printed
    assert {"hardware-report.md", "hardware-report-tuning.json"} <= {file.name for file in user.home.iterdir()}
    (script,) = user.venv.glob("lib/*/site-packages/_mlac_native/scripts/time_calibration.py")
    user.env["MLAC_HIP_LIBRARY"] = str(script.parents[1] / "lib/libmlac_sim.so")
    user.run(
        "python", script, script.parents[1] / "lib/sim-kernels/calibration.gfx950.co", "--units", "2", "--json", "c"
    )
    assert len(json.loads((user.home / "c").read_text())["microbenchmarks"]) == 2


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_from_a_git_url_without_the_compiler_the_bundles_run(settings, tmp_path):
    user = User(tmp_path)
    user.run("python", "-m", "pip", "install", *settings, define("MLAC_WHEEL_COMPILER", "OFF"), f"git+{ROOT.as_uri()}")
    bundled, missing = user.decode()
    assert bundled == "bundle" and "no bundle has this kernel" in missing
    assert "built without it" in user.fail("mla-compile", "--help")


def test_a_build_from_source_would_make_all_that_the_wheel_carries(tmp_path):
    """Compiling it would double the time of CI, so Ninja is asked what it would build."""
    patchelf = f"-DCMAKE_PROGRAM_PATH={sysconfig.get_path('scripts')}"
    run("cmake", "-G", "Ninja", "-S", ROOT / "python", "-B", tmp_path, patchelf)
    commands = run("ninja", "-C", tmp_path, "-t", "commands", "all")
    carried = [f"lib/libmlac{part}.so" for part in ("", "_compiler", "_sim")]
    carried += [f"bin/mla-{tool}" for tool in ("bench", "compile", "opt", "run")]
    carried += [f"share/mlac/{target}.mlab" for target in ("gfx950", "gfx942", "sm_90a")]
    assert [name for name in carried if not re.search(rf" -o \S*mlac/{name}", commands)] == []


def test_a_build_that_finds_no_mlir_says_how_to_get_it(tmp_path):
    options = ("--no-deps", "--no-index", "--no-build-isolation", define("CMAKE_DISABLE_FIND_PACKAGE_MLIR", "ON"))
    output = " ".join(User(tmp_path).fail(sys.executable, "-m", "pip", "wheel", *options, ROOT).split())
    assert "mlac needs LLVM and MLIR 22" in output and "./dev setup" in output


def test_the_package_has_the_runtimes_version():
    runtime = ctypes.CDLL(BUILD / "lib/libmlac.so")
    runtime.mlac_version.restype = ctypes.c_char_p
    assert runtime.mlac_version().decode() == mlac.__version__
