"""Under programmatic dependent launch, no path of a decode's PTX touches global memory before its wait."""

import re
import unittest

from support import NO_PTXAS, ROLES, CompilerCase

PLAIN = "waves=4,rows=16,tokens=32,slots=2,channel_waves=2,group_products=0,producer=0"
KERNELS = [
    f"--kv-format fp8 --page-size 64 --sinks --schedule {PLAIN},overlap=1,second_launch=0",
    f"--indexing sparse --page-size 64 --schedule {PLAIN},overlap=1,second_launch=1",
    f"--indexing block_table --page-size 16 --kv-format fp8 --heads 64 --schedule {ROLES},overlap=1,second_launch=0",
]
ACCESS = r"(?:ld|st|cp)\.\S*global|atom\.|red\."


def accesses(kernel):
    """The accesses to global memory that some path reaches without waiting, and the others."""
    code, labels = [], {}
    for line in kernel.splitlines():
        if label := re.match(r"(\$\w+):", line):
            labels[label[1]] = len(code)
        elif found := re.match(r"\s+(@\S+\s+)?([a-z][\w.:]*)\s*(.*);", line):
            code.append(found.groups())
    reached, pending = set(), [0]
    while pending:
        if (at := pending.pop()) in reached or code[at][1] == "griddepcontrol.wait":
            continue
        reached.add(at)
        guard, opcode, operands = code[at]
        if opcode.startswith("bra"):
            pending.append(labels[operands])
        if guard or not opcode.startswith(("bra", "ret", "exit", "trap")):
            pending.append(at + 1)
    sides = [], []
    for at, (_, opcode, _) in enumerate(code):
        if re.match(ACCESS, opcode):
            sides[at not in reached].append(opcode)
    return sides


class OverlapTest(CompilerCase):
    def test_nothing_stands_before_the_wait(self):
        for flags in KERNELS:
            words = ["--target=sm_90a", "--latent=256", *flags.split(), "--emit=asm", "-o", "-"]
            kernels = self.tool("mla-compile", *words, env=NO_PTXAS).decode().split(".entry")[1:]
            with self.subTest(flags):
                self.assertEqual(len(kernels), 2 if "second_launch=1" in flags else 1)
                for kernel in kernels:
                    before, after = accesses(kernel)
                    self.assertEqual(before, [])
                    self.assertNotEqual(after, [])
                    self.assertEqual(accesses(kernel.replace("griddepcontrol.wait", "nop"))[0], after)


if __name__ == "__main__":
    unittest.main()
