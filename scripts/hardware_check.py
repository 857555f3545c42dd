"""Tests and times mlac on the GPU that is present, and writes one report to send back.

It times the four groups of work beside the floor, runs the end-to-end tests, tries other schedules and
writes the best as a tuning table, and times AITER if this Python has it, and an AMD GPU's memory system.
With no GPU it runs tiny sizes in the simulator, and says so.

Examples:
  mla-hardware-check                                  from an installed wheel
  ./dev hardware-check
  ./dev hardware-check --pack kit --target gfx950     on a machine with the compiler
  ./dev hardware-check --prebuilt kit                 on one with the GPU, Python and no MLIR
"""

import argparse
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hardware_report import Check, Step, render, verdict

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("MLAC_BUILD_DIR", HERE.parent / "build"))
IN_WHEEL = HERE.parent.name == "_mlac_native"
PROGRAMS = ("mla-bench", "mlac-e2e-test")
CANDIDATES = "share/mlac/candidates.mlab"
# What the simulator's model is least sure of. The tuner leaves out the value that the default has.
SWITCHES = ("second_launch", "die_merge", "narrow_parts", "nontemporal", "preload")
SKIPPED = 77


def run_step(title: str, command: list[Any], options: argparse.Namespace, data: Path | None = None) -> Step:
    """Runs a program that writes JSON to `data`, if that is given. A crash or a hang is a result, not an error."""
    print(f"==> {title}", flush=True)
    step = Step(title, [str(word) for word in command])
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(step.command, stdout=log, stderr=subprocess.STDOUT, start_new_session=True)
        try:
            status = process.wait(options.timeout)
            if status != 0:
                step.problem = f"ended by signal {-status}" if status < 0 else f"exit status {status}"
            step.skipped = status == SKIPPED
        except subprocess.TimeoutExpired:
            step.problem = f"stopped after {options.timeout} s"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        step.output = log.read()
    print(step.output, end="", flush=True)
    try:
        step.data = json.loads(data.read_text()) if data else {}
    except (OSError, ValueError):
        step.problem = step.problem or "wrote no results"
    return step


def bench_command(prefix: Path, options: argparse.Namespace) -> list[Any]:
    command = [prefix / "bin/mla-bench", "--group", options.group]
    command += ["--kv-format", options.kv_format] if options.kv_format else []
    return command + (["--target", options.target] if options.target else [])


def like_aiter_command(prefix: Path, target: str) -> list[Any]:
    work = "--group leaderboard --kv-format bf16,fp8 --indexing page_list --page-size 1 --no-floor"
    return [prefix / "bin/mla-bench", "--target", target, *work.split()]


def pack_command(prefix: Path, bundle: Path, options: argparse.Namespace) -> list[Any]:
    command = [*bench_command(prefix, options), "--pack", bundle, "--candidates", options.candidates]
    return command + [f"--schedule={name}={value}" for name in SWITCHES for value in (0, 1)]


def test_command(prefix: Path, target: str, options: argparse.Namespace) -> list[Any]:
    return [prefix / "bin/mlac-e2e-test", "--target", target, "--gtest_brief=1", f"--gtest_filter={options.filter}"]


def use_torchs_hip() -> None:
    """A PyTorch for ROCm may bring the only HIP that a machine has."""
    torch = importlib.util.find_spec("torch")
    if torch and torch.origin:
        for library in Path(torch.origin).parent.glob("lib/libamdhip64.so"):
            os.environ.setdefault("MLAC_HIP_LIBRARY", str(library))


def run_tests(prefix: Path, target: str, options: argparse.Namespace, folder: Path) -> Step:
    if IN_WHEEL and not options.prebuilt:
        return Step("Correctness", problem="not run: a wheel has no tests; each timed result is checked", skipped=True)
    command = [*test_command(prefix, target, options), f"--gtest_output=json:{folder / 'tests'}"]
    tests = run_step("Correctness", command + ["--long"] * options.long, options, folder / "tests")
    if not tests.problem and not tests.outcomes()["passed"]:
        tests.problem = "no test ran"
    return tests


def run_tuning(prefix: Path, table: Path, simulated: bool, options: argparse.Namespace, folder: Path) -> Step:
    """Packing the candidates first compiles them on every core."""
    if options.no_tuning:
        return Step("Tuning", problem="not run: --no-tuning", skipped=True)
    if not (bundle := prefix / CANDIDATES).exists():
        bundle = folder / "candidates.mlab"
        packing = run_step("Compiling", pack_command(prefix, bundle, options) + ["--simulate"] * simulated, options)
        if packing.problem:
            packing.title, packing.skipped = "Tuning", "cannot compile: " in packing.output
            packing.problem = "not run: there is no compiler" if packing.skipped else packing.problem
            return packing
    command = [*bench_command(prefix, options), "--bundle", bundle, "--tune", folder / "table"]
    tuning = run_step("Tuning", [*command, "--json", folder / "tuning"], options, folder / "tuning")
    if (folder / "table").exists():
        shutil.copyfile(folder / "table", table)
        tuning.data["table"] = str(table)
    return tuning


def run_script(title: str, name: str, arguments: list[Any], options: argparse.Namespace, folder: Path) -> Step:
    step = run_step(
        title, [sys.executable, "-B", HERE / name, *arguments, "--json", folder / name], options, folder / name
    )
    if step.skipped:
        step.problem = "not run: " + step.output.strip().splitlines()[-1]
    return step


def check(options: argparse.Namespace) -> bool:
    prefix = options.prebuilt or BUILD
    for name in PROGRAMS[:1] if IN_WHEEL and not options.prebuilt else PROGRAMS:
        if not os.access(prefix / "bin" / name, os.X_OK):
            raise ValueError(f"there is no program {prefix / 'bin' / name}; --pack makes a folder for --prebuilt")
    if options.prebuilt:
        os.environ["MLAC_SHARE_DIR"] = str(prefix / "share/mlac")
    path = options.output or (Path.cwd() if IN_WHEEL else prefix) / "hardware-report.md"
    if not os.access(path.parent, os.W_OK) or path.is_dir():
        raise ValueError(f"cannot write the report to {path}; choose another file with -o")
    use_torchs_hip()

    steps = Check()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        command = [*bench_command(prefix, options), "--json", folder / "bench"]
        steps.bench = run_step("Benchmark", command, options, folder / "bench")
        if device := steps.bench.data.get("device"):
            target = options.target = device["target"]
            steps.tests = run_tests(prefix, target, options, folder)
            table = path.with_name(f"{path.stem}-tuning.json")
            steps.tuning = run_tuning(prefix, table, device["basis"] != "measured", options, folder)
        if device and device["basis"] == "measured" and target.startswith("gfx"):
            steps.aiter = run_script("AITER", "time_aiter.py", [], options, folder)
            if steps.aiter.data and options.group == "all":
                command = [*like_aiter_command(prefix, target), "--json", folder / "alike"]
                steps.like_aiter = run_step(steps.like_aiter.title, command, options, folder / "alike")
            # Its workgroups wait for each other, so it is the likeliest to hang. The rest is kept first.
            path.write_text(render(steps))
            arguments = [prefix / f"lib/sim-kernels/calibration.{target}.co", "--units", device["compute_units"]]
            steps.calibration = run_script("Calibration", "time_calibration.py", arguments, options, folder)

    path.write_text(render(steps))
    print("\n" + "\n".join(verdict(steps)) + f"\n\nThe report to send back is {path}")
    return all(step.skipped or not step.problem for step in (steps.bench, steps.tests, steps.tuning))


def pack(options: argparse.Namespace) -> None:
    """Copies the programs, has them name the kernels that they need, and compiles those."""
    kit, target = options.pack, options.target
    share = kit / "share/mlac"
    bundle = share / f"{target}.mlab"
    for folder in kit / "bin", kit / "lib/sim-kernels", share / "tuning":
        folder.mkdir(parents=True, exist_ok=True)
    bundle.unlink(missing_ok=True)
    (kit / CANDIDATES).unlink(missing_ok=True)
    for code in BUILD.glob(f"lib/sim-kernels/calibration.{target}.co"):
        shutil.copy2(code, kit / "lib/sim-kernels")
    for name in PROGRAMS:
        shutil.copy2(BUILD / "bin" / name, kit / "bin")
    for table in (BUILD / "share/mlac/tuning").glob(f"{target}.json"):
        shutil.copy2(table, share / "tuning")

    with tempfile.TemporaryDirectory() as folder:
        specs, nothing = Path(folder, "specs.jsonl"), str(Path(folder, "none"))
        # With no driver and no simulator to load, the programs only record their plans.
        recording = os.environ | {f"MLAC_{name}_LIBRARY": nothing for name in ("HIP", "CUDA", "SIMULATOR")}
        recording |= {"MLAC_RECORD_SPECS": str(specs), "MLAC_SHARE_DIR": str(share)}
        commands = [bench_command(kit, options), test_command(kit, target, options)]
        if target.startswith("gfx") and options.group == "all":
            commands.append(like_aiter_command(kit, target))
        for command in commands:
            done = subprocess.run(command, env=recording, capture_output=True, text=True, check=False)
            if done.returncode != 0:
                raise ValueError(f"{command[0]} could not name its kernels:\n{done.stdout}{done.stderr}")
        print(f"==> Compiling {len(set(specs.read_text().splitlines()))} specs for {target}", flush=True)
        subprocess.run([BUILD / "bin/mla-compile", "--specs", specs, "-o", bundle], check=True)
    if not options.no_tuning:
        subprocess.run([str(word) for word in pack_command(BUILD, kit / CANDIDATES, options)], check=True)
    print(f"Copy {kit} and this checkout to the machine with the GPU, and run: ./dev hardware-check --prebuilt {kit}")


def main() -> None:
    parser = argparse.ArgumentParser(
        "mla-hardware-check" if IN_WHEEL else "./dev hardware-check",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    targets = ("gfx950", "gfx942", "sm_90a")
    parser.add_argument("--target", type=str.lower, choices=targets, help="default: the GPU's, or gfx950")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="default: hardware-report.md, in a checkout's build folder or else here",
    )
    parser.add_argument("--filter", default="*", help="run only these tests, as in 'Features.*:Faults.*'")
    parser.add_argument("--group", default="all", metavar="LIST", help="time only these groups, as in narrow,sparse")
    parser.add_argument("--kv-format", metavar="LIST", help="time only these of their formats, as in bf16,fp8")
    parser.add_argument("--candidates", type=int, default=6, metavar="N", help="of the cost model, to tune with (6)")
    parser.add_argument("--no-tuning", action="store_true", help="try no other schedules, and write no table")
    parser.add_argument("--long", action="store_true", help="add the long tests, with 100,000 graph replays")
    parser.add_argument("--timeout", type=int, default=1800, metavar="SECONDS", help="for each step (default: 1800)")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--pack", type=Path, metavar="DIR", help="run nothing; put the programs and kernels in DIR")
    where.add_argument("--prebuilt", type=Path, metavar="DIR", help="build nothing; run from DIR, and report there")
    options = parser.parse_args()
    if options.pack and IN_WHEEL:
        parser.error("--pack needs a checkout; install this wheel where the GPU is")
    if options.pack and not options.target:
        parser.error("--pack needs --target")
    try:
        if options.pack:
            pack(options)
        elif not check(options):
            sys.exit(1)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"hardware-check: {error}")


if __name__ == "__main__":
    main()
