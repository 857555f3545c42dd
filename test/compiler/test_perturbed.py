"""Passes rely on no unwritten promise: dead ops, another order of pure ops, or --canonicalize at any boundary
leave a kernel's synchronization and its result as they were."""

import re
import subprocess
import unittest
from collections import Counter

from support import BUILD, NO_PTXAS, ROLES, CompilerCase

PURE = (
    r"arith\.|math\.|llvm\.(?:getelementptr|icmp)|mla\.(?:dequantize|quantize|scores|accumulate|row_scale)|tile\.(?:splat"
    r"|extract|iota|broadcast|reduce|reshape|permute|convert_layout|pin|slice|insert|any_above|mma |slot|subview)"
)
DEFINITION = re.compile(rf"( +)(%[\w-]+) = (?={PURE})(.*)")
UNUSED = re.compile(rf"( +)(%[\w-]+) = (?={PURE}|tile\.(?:read|load|local_load|fetch|tma_fetch))(.*)")
VALUE = re.compile(r"%[\w-]+")
SYNC = r"tile\.(barrier(?: \w+)?|vote|mbarrier_\w+|await_copies groups \d+|commit_copies|fence \w+|await_previous)"


def with_dead_ops(text):
    """Each op that only computes or reads is followed by a twin that nothing uses."""
    return "\n".join(
        line + (f"\n{found[1]}%dead{at} = {found[3]}" if (found := UNUSED.fullmatch(line)) else "")
        for at, line in enumerate(text.splitlines())
    )


def depth(line):
    return len(line) - len(line.lstrip())


def statements(lines):
    """The ops of a block, each with the lines of its regions."""
    ops = []
    for line in lines:
        if depth(line) == depth(lines[0]) and not line.lstrip().startswith(("}", "^")):
            ops.append([])
        ops[-1].append(line)
    return ops


def reordered(text, is_late):
    """Each pure op moves up to the last op that it depends on, or down to the first that depends on it."""

    def nested(op):
        lines, region = [op[0]], []
        for line in op[1:]:
            if depth(line) > depth(op[0]):
                region.append(line)
            else:
                lines += [*block(region), line]
                region = []
        return lines

    def block(lines):
        ops, placed = [nested(op) for op in statements(lines)], []
        for op in reversed(ops) if is_late else ops:
            at, pure = len(placed), DEFINITION.fullmatch(op[0])
            names = pure and ({pure[2]} if is_late else set(VALUE.findall(pure[3])))
            # Nothing moves past a terminator.
            while pure and at > is_late and names.isdisjoint(placed[at - 1][1]):
                at -= 1
            placed.insert(at, (op, set(VALUE.findall(" ".join(op) if is_late else op[0].partition(" = ")[0]))))
        return [line for op, _ in (reversed(placed) if is_late else placed) for line in op]

    return "\n".join(block(distinct_names(text).strip().splitlines()))


def distinct_names(text):
    """Regions that follow each other reuse names, which an op that moves up past one would then define twice."""
    lines, scopes = [], [{}]
    for at, line in enumerate(text.splitlines()):
        scopes = (scopes + [{}])[: depth(line) // 2 + 1]
        if found := DEFINITION.fullmatch(line):
            scopes[-1] = scopes[-1] | {found[2]: f"%pure{at}"}
        names = {old: new for scope in scopes for old, new in scope.items()}
        lines.append(VALUE.sub(lambda each, names=names: names.get(each[0], each[0]), line))
    return "\n".join(lines)


class PerturbedTest(CompilerCase):
    def opt(self, text, *flags):
        return self.tool("mla-opt", "--mlir-disable-threading", *flags, stdin=text.encode()).decode()

    def run_passes(self, text, passes):
        inner = ",".join(each.removeprefix("builtin.module(")[:-1] for each in passes)
        return self.opt(text, f"--pass-pipeline=builtin.module({inner})")

    def versions(self, *case):
        """The kernel in the llvm dialect: as it is, and then with each change made at every boundary."""
        passes = self.passes("--mla-pipeline")
        end = next(at for at, each in enumerate(passes) if "convert-tile" in each)
        changes = {
            "dead ops": lambda text, _: with_dead_ops(text),
            "early ops": lambda text, _: reordered(text, is_late=False),
            "late ops": lambda text, _: reordered(text, is_late=True),
            "canonicalized": lambda text, _: self.opt(text, "--canonicalize"),
            "taken up from the start": lambda text, at: self.run_passes(text, passes[:at]),
        }
        stages = [self.scheduled(*case)]
        for each in passes[1:end]:
            stages.append(self.run_passes(stages[-1], [each]))
        wanted = Counter(re.findall(SYNC, stages[-1]))
        self.assertGreater(len(wanted), 1)
        yield "as it is", self.run_passes(stages[-1], passes[end:])

        # The passes that lower an op which the kernel does not have would only cost time.
        steps = [at for at in range(1, end) if "mla-" not in passes[at] or stages[at] != stages[at - 1]]
        for name, change in changes.items():
            text = stages[0]
            for at in steps:
                text = self.run_passes(change(text, at), [passes[at]])
            with self.subTest(name):
                self.assertEqual(Counter(re.findall(SYNC, text)), wanted)
            yield name, self.run_passes(change(text, end), passes[end:])

    def bundles(self, *case):
        for name, text in self.versions(*case):
            self.tool("mla-compile", "-", "-o", "kernel.bundle", stdin=text.encode(), env=NO_PTXAS)
            yield name

    def ran(self, name, *words):
        """Runs a kernel, and gives false if its target has no device here."""
        command = [BUILD / "bin" / name, *words]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        if "no NVIDIA GPU" in done.stderr:
            return False
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return True

    def check_decode(self, target, schedule, flags):
        problem = ["--target", target, *flags.split(), "--random=1x300+1x5+1x70", "--workgroups=2"]
        results = {
            name: (self.folder / "result").read_bytes()
            for name in self.bundles(target, schedule, flags)
            if self.ran("mla-run", *problem, "--bundle", "kernel.bundle", "-o", "result")
        }
        if not results:
            self.skipTest(f"its synchronization is the same, but only a GPU can show the results for {target}")
        self.assertEqual([name for name, result in results.items() if result != results["as it is"]], [])

    def check_handwritten(self, target, name):
        outcomes = [self.ran("mlac-run-handwritten", "kernel.bundle") for _ in self.bundles(target, "", name)]
        if not all(outcomes):
            self.skipTest(f"its synchronization is the same, but only a GPU can show the results for {target}")

    def test_a_ring_with_scales_in_registers(self):
        self.check_decode("gfx950", "channel_waves=2,split_softmax=1", "--kv-format mxfp4 --page-size 64")

    def test_tiles_that_wait_in_registers(self):
        self.check_decode("gfx942", "channel_waves=2,stages=2,second_launch=1", "--page-size 16")

    def test_three_roles(self):
        flags = "--kv-format fp8 --heads 64 --page-size 64"
        self.check_decode("sm_90a", f"{ROLES},late_commit=1,overlap=1", flags)

    def test_roles_that_alternate(self):
        self.check_handwritten("gfx950", "gemm_roles.mlir")

    def test_the_handwritten_decode(self):
        self.check_handwritten("sm_90a", "wide_decode.mlir")


if __name__ == "__main__":
    unittest.main()
