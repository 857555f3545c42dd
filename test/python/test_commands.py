"""Runs the manual's indented commands, on the suite's small simulated chips: as written, or as two tables here say."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from manual import PAGES, command_blocks
from support import BUILD, ROOT, needs_simulator, run

pytestmark = needs_simulator

# A pattern, and why its commands are not run. Their options are still looked up in the program's help.
LEFT_OUT = {
    r"^wget ": "needs root, the network and Ubuntu",
    r"^mla-hardware-check": "comes with the wheel; test_install.py runs it",
    r"^\./dev test$": "is what runs this suite",
    r"^\./dev bundles$": "takes minutes; test/dev/test_bundles.py runs its rules on a few shapes",
    r"^(python3? )?benchmarks/": "needs a GPU or takes minutes",
    r"mlac-e2e-test --target sm_90a": "needs an H100",
    r"^build/bin/mlac-fuzz": "needs a build under sanitizers, and runs for ten minutes",
    r"cp build/test/unit/Sim/": "copies a seed that only the fuzzer's build makes",
}

FEW = "--filter Features.Bf16Cache --group leaderboard --kv-format bf16 --no-tuning"
# A pattern, and what takes its place to make a command quick, or to let the simulator stand in for a GPU.
REDUCED = {
    r"(mla-bench.* --shape) \S+": r"\1 2x70,1x70+2x5",
    r"mla-bench.* --(heads|page-size) .*": r"\g<0> --no-floor",
    r"mla-bench(?!.*--kv-format).* --(heads|bundle|target) .*": r"\g<0> --kv-format bf16",
    r"mla-bench.* --tune .*": r"\g<0> --schedule default --schedule waves=4",
    r"mla-bench.* --pack .*": r"\g<0> --simulate --candidates 1",
    r"--candidates \d\d+": "--candidates 2",
    r"(mla-bench.* --page-size) \S+": r"\1 16",
    r"mla-bench --target sm_90a": "mla-bench --target gfx950",
    r"mla-bench --bundle": "mla-bench --target gfx950 --bundle",
    r"--draws \d+": "--draws 2",
    r"mlac-e2e-test.* --long": r"\g<0> --gtest_filter=Features.Bf16Cache",
    r"hardware-check$": f"hardware-check {FEW} -o report.md",
    r"hardware-check --pack .*": rf"\g<0> {FEW}",
    r".*hardware-check --prebuilt .*": rf"MLAC_SIMULATOR_LIBRARY=build/lib/libmlac_sim.so \g<0> --target gfx950 {FEW}",
    # These targets take minutes or write to the checkout, so Ninja is only asked whether it has them.
    r"cmake --build build --target \S+": r"\g<0> -- -t query",
    r"/lit -v": "/lit -Dbuild=build -v",
}

NEEDS_BUILD_TREE = re.compile(r"\./dev |cmake ")
# ./dev would otherwise build from nothing, or install packages.
HAS_BUILD_TREE = (BUILD / "build.ninja").exists() and Path(sys.prefix, "mlac-python-requirements-test.txt").exists()
OUTPUT = re.compile(r" (?:-o|--json|--report|--tune|--prefix|--pack) (\S+)")


def reason_to_leave_out(command):
    return next((reason for pattern, reason in LEFT_OUT.items() if re.search(pattern, command)), None)


BLOCKS = {f"{page.name}-{number}": block for page in PAGES for number, block in enumerate(command_blocks(page), 1)}
RUN = {name: [command for command in block if not reason_to_leave_out(command)] for name, block in BLOCKS.items()}
NOT_RUN = [command for block in BLOCKS.values() for command in block if reason_to_leave_out(command)]


@pytest.fixture
def shell(tmp_path):
    """Runs a command in a folder that looks like a built checkout, but whose docs are a copy."""
    (tmp_path / "build").symlink_to(BUILD)
    for name in ("dev", "benchmarks", "python", "test"):
        (tmp_path / name).symlink_to(ROOT / name)
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    path = os.pathsep.join([str(Path(sys.executable).parent), str(BUILD / "bin"), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "MLAC_VENV": sys.prefix, "PYTHONDONTWRITEBYTECODE": "1"}
    return lambda command: run("bash", "-ec", command, cwd=tmp_path, env=env)


@pytest.mark.parametrize("name", [name for name, commands in RUN.items() if commands])
def test_a_block_runs_in_order(name, shell, tmp_path):
    if not HAS_BUILD_TREE and any(map(NEEDS_BUILD_TREE.search, RUN[name])):
        pytest.skip("needs the build folder and the Python environment of ./dev test")
    if any("problem.safetensors" in command for command in RUN[name]):
        shell("mla-run --target gfx950 --random 2x70 --save-problem problem.safetensors")
    for command in RUN[name]:
        for pattern, replacement in REDUCED.items():
            command = re.sub(pattern, replacement, command)
        shell(command)
        for output in OUTPUT.findall(command):
            assert (tmp_path / output).stat().st_size > 0


@pytest.mark.parametrize("command", NOT_RUN)
def test_a_command_that_is_left_out_has_its_options(command, shell):
    if options := re.findall(r" (--[\w-]+)", command):
        usage = shell(command.partition(" -")[0] + " --help")
        assert set(options) <= set(re.findall(r"--[\w-]+", usage))
    pytest.skip(f"`{command}` {reason_to_leave_out(command)}")


def test_the_readmes_commands_are_among_them():
    assert "./dev demo" in RUN["README.md-1"]
