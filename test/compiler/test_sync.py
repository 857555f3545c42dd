"""tile-check-sync is silent on real kernels, and finds each wait, release or barrier that is taken from them."""

import bisect
import itertools
import re
import subprocess
import unittest

from support import BUILD, HERE, ROLES, CompilerCase

PAGED = "--page-size 64 --kv-format"
WAVES = "channel_waves=2,split_softmax=1"
GROUPS = "rows=64,tokens=64,group_products=1,slots=2"
# Each way of lowering a pipe, with how many waits of its loop over tiles the others imply. With three roles,
# the one for PV gets P only after the softmax has waited for the same tile of the cache.
DECODES = [
    ("gfx950", f"{WAVES},slots=4", f"{PAGED} fp8", 0),
    ("gfx942", f"{WAVES},stages=2", f"{PAGED} bf16", 0),
    ("sm_90a", f"{WAVES},slots=3", f"{PAGED} mxfp4", 0),
    ("sm_90a", f"{GROUPS},share_query=1", f"{PAGED} bf16 --heads 64", 0),
    ("sm_90a", f"{WAVES},producer=1", "--page-size 1 --kv-format mxfp4", 0),
    ("sm_90a", f"{ROLES},late_commit=1", f"{PAGED} fp8 --heads 64", 1),
    ("sm_90a", f"{ROLES},rows=16,registers=0,widen_waves=8", f"{PAGED} mxfp4", 1),
]
# The same for whole kernels. The decode also acquires Q's only slot, which is free from the start.
HANDWRITTEN = [("gfx950", "gemm_roles.mlir", 0), ("sm_90a", "gemm_roles.mlir", 0), ("sm_90a", "wide_decode.mlir", 2)]
SPREAD = [f"{PAGED} fp8 --heads 128", "--kv-format mxfp4 --heads 32 --indexing sparse", "--heads 16 --q-len 2"]
SCHEDULES_EACH = 4
FINDING = "no wait or barrier|for ever|phase|fence operands|set up|takes the sum|still run|before it has been read"


def changed(kernel, pattern, change=lambda _: "", only=None):
    """The kernel with one line that matches dropped or changed, for each such line, or `only` for some."""
    lines = kernel.splitlines()
    for at, line in enumerate(lines):
        if (found := re.match(rf" *(?:{pattern})", line)) and (only is None or at in only):
            yield line.strip()[:70], "\n".join([*lines[:at], change(found), *lines[at + 1 :]])


def broken(kernel, only=None):
    # A wait for products that another such wait follows only frees registers.
    lines = kernel.splitlines()
    waits = [at for at, line in enumerate(lines) if re.search(r"tile\.(mma_wait|barrier|mbarrier_)", line)]
    spare = {at for at, after in itertools.pairwise(waits) if "mma_wait" in lines[at] and "mma_wait" in lines[after]}
    needed = set(range(len(lines)) if only is None else only) - spare
    yield from changed(kernel, r"tile\.(barrier|mbarrier_wait|mbarrier_arrive|mma_wait pending 0$)", only=needed)
    yield from changed(kernel, r"(.*tile\.mma_wait pending )0(,.*)", lambda m: f"{m[1]}1{m[2]}", only)
    # LLVM waits for loads into registers itself, so a count that covers no copy is only a hint.
    if "tile.async_copy" in kernel:
        yield from changed(kernel, r"tile\.await_copies", only=only)
        yield from changed(kernel, r"(.*await_copies groups )(\d+)(.*)", lambda m: f"{m[1]}{int(m[2]) + 1}{m[3]}", only)
    # One fence may serve for another's writes, so they go together.
    if "tile.fence operands" in kernel:
        yield "the fences", kernel.replace("tile.fence operands", "")
    yield from shorter_rings(kernel)


def tile_loops(kernel):
    """The numbers of the lines in a decode's loops over tiles. Around them, barriers also allow for loops
    that do not run, and order global memory."""
    lines, inside = kernel.splitlines(), set()
    for end, line in enumerate(lines):
        if found := re.match(r"( *)\} \{tile\.non_empty", line):
            inside.update(range(max(at for at in range(end) if re.match(rf"{found[1]}\S", lines[at])), end))
    return inside


def shorter_rings(kernel):
    """Each ring in turn takes one slot fewer than its waits assume."""
    for ring, slots in re.findall(r"(%\w+) = tile\.alloc .*ring.*slots = (\d+)", kernel):

        def wrap(found, slots=int(slots)):
            result, ring, index = found.groups()
            own = f"%wrapped{result[1:]}"
            return f"""{own}.count = arith.constant {slots - 1} : i32
                {own} = arith.remui {index}, {own}.count : i32
                {result} = tile.slot {ring}[{own}]"""

        yield ring, re.sub(rf"(%\w+) = tile\.slot ({ring})\[(%\w+)\]", wrap, kernel)


class SyncTest(CompilerCase):
    def last_tiles(self, *case):
        """The first kernel's IR as the check sees it, which must have nothing to say."""
        flags = ["--mla-pipeline", "--mlir-print-ir-after=tile-check-sync", "--mlir-disable-threading"]
        printed = self.call("mla-opt", *flags, stdin=self.scheduled(*case).encode()).stderr.decode()
        self.assertNotIn("warning", printed)
        return printed.split("// -----// IR Dump")[1].partition("\n")[2]

    def survivors(self, mutants):
        """The names of those in which the check finds no fault."""
        names, texts = zip(*mutants, strict=True)
        ends = list(itertools.accumulate(text.count("\n") + 2 for text in texts))
        command = [BUILD / "bin/mla-opt", "--tile-check-sync", "--split-input-file", "-o", "/dev/null"]
        done = subprocess.run(command, input="\n// -----\n".join(texts), capture_output=True, text=True, check=False)
        errors = re.findall(r"^\S*:(\d+):\d+: (?:error|warning): (.*)", done.stderr, re.MULTILINE)
        for _, message in errors:
            self.assertRegex(message, FINDING)
            self.assertNotIn("guessed", message)
        caught = {bisect.bisect_left(ends, int(line)) for line, _ in errors}
        return [name for index, name in enumerate(names) if index not in caught]

    def check(self, mutants, implied, frees_registers=False):
        self.assertGreaterEqual(len(mutants), 5)
        survivors = self.survivors(mutants)
        # One wait for products only frees registers too: the release that follows it is of a slot that they do not read.
        expected = ["tile.mbarrier_wait"] * implied + ["tile.mma_wait"] * frees_registers
        self.assertEqual([name.split()[0] for name in survivors], expected, survivors)

    def test_broken_decodes(self):
        for *case, implied in DECODES:
            with self.subTest(case):
                kernel = self.last_tiles(*case)
                self.check(list(broken(kernel, tile_loops(kernel))), implied, "late_commit" in case[1])

    def test_broken_handwritten_kernels(self):
        for target, name, implied in HANDWRITTEN:
            with self.subTest(target=target, name=name):
                self.check(list(broken(self.last_tiles(target, "", name))), implied)

    def test_a_pipe_that_is_misused_in_the_source_does_not_compile(self):
        source = (HERE / "gemm_roles.mlir").read_text()
        release = "tile.release %tiles : !pipe"
        early = source.replace(release, "").replace("%running = tile", f"{release}\n%running = tile")
        for target in ("gfx950", "sm_90a"):
            # Where roles alternate, a slot is only given back at the next wait.
            for name, kernel in [
                *changed(source, r"tile\.(release|commit)"),
                *[("early", early)] * (target == "sm_90a"),
            ]:
                with self.subTest(target=target, name=name):
                    command = [BUILD / "bin/mla-opt", f"--mla-pipeline=target={target}"]
                    done = subprocess.run(command, input=kernel, capture_output=True, text=True, check=False)
                    self.assertRegex(done.stderr, FINDING)

    def test_no_false_alarm_on_a_spread_of_schedules(self):
        for target, flags in itertools.product(("gfx950", "gfx942", "sm_90a"), SPREAD):
            listed = self.tool("mla-compile", "--target", target, *flags.split(), "--list-schedules").decode().split()
            for schedule in listed[:: -(-len(listed) // SCHEDULES_EACH)]:
                with self.subTest(target=target, flags=flags, schedule=schedule):
                    command = [BUILD / "bin/mla-opt", "--mla-pipeline", "-o", "/dev/null"]
                    kernel = self.scheduled(target, f"{schedule},slots=2", flags)
                    done = subprocess.run(command, input=kernel, capture_output=True, text=True, check=False)
                    if "bytes of shared memory" not in done.stderr:
                        self.assertEqual((done.returncode, done.stderr[:500]), (0, ""))


if __name__ == "__main__":
    unittest.main()
