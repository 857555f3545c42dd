"""The AMD emitter keeps known faults of LLVM and of gfx950 out of its machine code, or refuses the kernel."""

import os
import re
import subprocess
import unittest
from pathlib import Path

from support import BUILD, HERE, CompilerCase

LLVM = Path(os.environ.get("MLAC_LLVM_TOOLS", "/usr/lib/llvm-22/bin"))
PACKED = r"v_pk_(?:add|mul|fma)_f32"
EARLY_USE, PARTIAL_EXEC = "LDS read is used before an s_waitcnt that covers it", "MFMA may run with a partial EXEC"

READ_THEN_COPY = """
  %lds = llvm.mlir.zero : !llvm.ptr<3>
  %word = llvm.load %mine : !llvm.ptr<1> -> i32
  %moved = rocdl.ds_bpermute %word, %word : (i32, i32) -> i32
  rocdl.sched.barrier 0
  rocdl.global.load.lds %mine, %lds, 4, 0, 0
  rocdl.sched.barrier 0
  llvm.store %moved, %mine : i32, !llvm.ptr<1>
"""
OPERANDS = """
  %a = llvm.load %mine : !llvm.ptr<1> -> vector<8xi32>
  %c = llvm.mlir.zero : vector<4xf32>
  %0 = llvm.mlir.constant(0 : i32) : i32
  %16 = llvm.mlir.constant(16 : i32) : i32
  %few = llvm.icmp "ult" %lane, %16 : i32
"""
MULTIPLY = """
  %d = rocdl.mfma.scale.f32.16x16x128.f8f6f4 %a, %a, %c, %0, %0, %0, %lane, %0, %lane
      : (vector<8xi32>, vector<8xi32>, vector<4xf32>, i32, i32, i32, i32, i32, i32) -> vector<4xf32>
"""
BRANCH = "llvm.cond_br %few, ^some, ^all\n^some:\n"
STORE = "llvm.store %d, %mine : vector<4xf32>, !llvm.ptr<1>\nllvm.br ^all\n^all:\n"

READ, COPY, USE = "ds_read_b64 v[2:3], v0", "global_load_lds_dword v0, s[0:1]", "v_mov_b32 v1, v3"
WAIT_0, WAIT_1, WRITE = "s_waitcnt lgkmcnt(0)", "s_waitcnt lgkmcnt(1)", "ds_write_b32 v0, v0"
COVERED = {
    "by a wait for all": [READ, COPY, WAIT_0, USE],
    "by a later LDS access": [READ, WRITE, COPY, WAIT_1, USE],
    "on both paths": [READ, "s_cbranch_scc1 1f", WAIT_0, "s_branch 2f", "1:", WRITE, WAIT_1, "2:", USE],
    "by the order of two reads": [READ, READ, WAIT_0, USE],
}
UNCOVERED = {
    "a copy is counted": [READ, COPY, WAIT_1, USE],
    "a scalar load is counted": [READ, "s_load_dword s2, s[0:1], 0", WAIT_1, USE],
    "the other counter": [READ, "s_waitcnt vmcnt(0)", USE],
    "overwritten": [READ, "v_mov_b32 v2, 0"],
    "in an AGPR": ["ds_read_b128 a[0:3], v0", "v_accvgpr_read_b32 v1, a3"],
    "on one path": [READ, "s_cbranch_scc1 1f", WRITE, "1:", WAIT_1, USE],
    "on the other path": [READ, "s_cbranch_scc1 2f", WRITE, "1:", WAIT_1, USE, "s_endpgm", "2:", "s_branch 1b"],
    "in the next iteration": ["1:", WAIT_1, USE, READ, COPY, "s_cbranch_scc1 1b"],
}

MFMA = "v_mfma_f32_16x16x16_f16 v[4:7], v[0:1], v[0:1], 0"
IF, END_IF = "s_and_saveexec_b64 s[0:1], vcc", "s_or_b64 exec, exec, s[0:1]"
INNER_IF, END_INNER_IF = "s_and_saveexec_b64 s[2:3], vcc", "s_or_b64 exec, exec, s[2:3]"
OTHERS = "s_xor_b64 s[0:1], exec, s[0:1]"
LOOP = ["s_mov_b64 s[0:1], 0", "1:"]
REPEAT = ["s_or_b64 s[0:1], vcc, s[0:1]", "s_andn2_b64 exec, exec, s[0:1]", "s_cbranch_execnz 1b"]
SPILL = ["v_writelane_b32 v9, s0, 4", "v_writelane_b32 v9, s1, 5", "v_writelane_b32 v9, s7, 6", "s_mov_b64 s[0:1], 0"]
RELOAD = ["v_readlane_b32 s0, v9, 4", "v_readlane_b32 s1, v9, 5"]
ALL_ON, BACK = "s_or_saveexec_b64 s[4:5], -1", "s_mov_b64 exec, s[4:5]"
EVICT = [ALL_ON, "v_accvgpr_write_b32 a0, v9", "v_accvgpr_read_b32 v8, a0", "v_mov_b32 v9, 0"]
EVICT += ["scratch_store_dword off, v8, off offset:8", "scratch_load_dword v9, off, off offset:8", BACK]
FAR_JUMP = ["s_getpc_b64 s[4:5]", "3: s_add_u32 s4, s4, 4f-3b", "s_addc_u32 s5, s5, 0", "s_setpc_b64 s[4:5]"]
FULL = {
    "after an if": [IF, "s_cbranch_execz 1f", "s_nop 0", "1:", END_IF, MFMA],
    "after an else": [IF, OTHERS, INNER_IF, END_INNER_IF, "s_andn2_saveexec_b64 s[0:1], s[0:1]", END_IF, MFMA],
    "after a long else": [IF, OTHERS, "s_or_saveexec_b64 s[0:1], s[0:1]", "s_xor_b64 exec, exec, s[0:1]", END_IF, MFMA],
    "after two ifs that end together": [IF, INNER_IF, END_IF, MFMA],
    "after a divergent loop": [*LOOP, INNER_IF, END_INNER_IF, *REPEAT, END_IF, MFMA],
    "after a spill of the mask": [IF, *SPILL, *EVICT, *RELOAD, END_IF, MFMA],
    "with all lanes turned on": [IF, ALL_ON, MFMA],
    "past a trap": [IF, "s_cbranch_execnz 1f", END_IF, "s_branch 2f", "1: s_trap 2", "2:", MFMA],
}
PARTIAL = {
    "in an if": [IF, MFMA, END_IF],
    "in an else": [IF, OTHERS, "s_andn2_saveexec_b64 s[0:1], s[0:1]", MFMA, END_IF],
    "after the inner if": [IF, INNER_IF, END_INNER_IF, MFMA, END_IF],
    "in a divergent loop": [*LOOP, MFMA, *REPEAT, END_IF],
    "on one path": [IF, "s_cbranch_scc1 1f", END_IF, "1:", MFMA],
    "half the mask is lost": [IF, "s_mov_b32 s1, 0", END_IF, MFMA],
    "the wrong lane is reloaded": [IF, *SPILL, RELOAD[0], "v_readlane_b32 s1, v9, 6", END_IF, MFMA],
    "after a comparison into EXEC": ["v_cmpx_eq_u32 vcc, v0, v1", MFMA],
    "with all lanes on no longer": [IF, ALL_ON, BACK, MFMA],
    "after a far jump": [IF, *FAR_JUMP, END_IF, "4:", MFMA],
}


def kernel(body, name="first", target="gfx950", is_launched=True):
    """A kernel of one wave in the llvm dialect. `%mine` points to 32 bytes of each `%lane`."""
    manifest = f', tile.params = ["data"], tile.target = #tile.target<"{target}">, tile.launch = {{threads = 64}}'
    return f"""
llvm.func @{name}(%data: !llvm.ptr<1>) attributes {{rocdl.kernel{manifest * is_launched}}} {{
  %lane = rocdl.workitem.id.x : i32
  %mine = llvm.getelementptr %data[%lane] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, vector<8xi32>
  {body}
  llvm.return
}}"""


def inline(lines, clobbers=""):
    text = "\\0A".join(lines)
    return f'llvm.inline_asm has_side_effects "{text}", "{clobbers}" : () -> ()\n'


class MachineCodeTest(CompilerCase):
    def compile(self, source, emit):
        return self.tool("mla-compile", "-", "--emit", emit, "-o", "-", stdin=source.encode())

    def refusal(self, source):
        command = [BUILD / "bin/mla-compile", "-", "--emit", "object", "-o", self.folder / "refused.co"]
        done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
        self.assertNotEqual(done.returncode, 0)
        self.assertFalse((self.folder / "refused.co").exists())
        return done.stderr

    def llvm(self, name, *words, stdin):
        return subprocess.run([LLVM / name, *words], input=stdin, stdout=subprocess.PIPE, check=True).stdout

    def disassemble(self, code):
        listing = self.llvm("llvm-objdump", "-d", "-", stdin=code).decode()
        return "\n".join(re.findall(r"^\t(\w.*?) *//", listing, re.MULTILINE))

    def machine_code(self, source):
        """The object's instructions, which must be those of the listing too."""
        code = self.disassemble(self.compile(source, "object"))
        self.assertEqual(code, self.assemble(self.compile(source, "asm")))
        return code

    def assemble(self, listing):
        chip = re.search(rb"gfx\d+", listing)[0].decode()
        flags = ["-triple=amdgcn-amd-amdhsa", f"-mcpu={chip}", "-filetype=obj"]
        self.llvm("llvm-mc", *flags, "-o", self.folder / "listed.o", stdin=listing)
        return self.disassemble(self.llvm("ld.lld", "-shared", self.folder / "listed.o", "-o", "-", stdin=b""))

    def test_a_read_before_a_copy_is_really_awaited(self):
        for target in ("gfx950", "gfx942"):
            with self.subTest(target):
                source = kernel(READ_THEN_COPY, target=target)
                unchecked = self.llc(source, target)
                self.assertRegex(unchecked, r"(?s)ds_bpermute.*global_load_lds.*lgkmcnt\(1\)\nglobal_store")
                self.assertNotRegex(unchecked, r"(?s)ds_bpermute.*lgkmcnt\(0\)")
                self.assertRegex(self.machine_code(source), r"(?s)ds_bpermute.*lgkmcnt\(0\).*global_store")

    def test_an_mfmas_result_is_not_used_early_after_a_branch(self):
        for target, needed in {"gfx950": 8, "gfx942": 7}.items():
            # The branch is one wait state, and `s_nop n` is n + 1.
            for pause, is_early in (needed - 2, False), (needed - 3, True):
                lines = [MFMA, f"s_nop {pause}", "s_cbranch_scc1 1f", "s_nop 7", "1:", "v_mov_b32 v1, v7"]
                source = kernel(inline(lines), target=target)
                with self.subTest(target=target, pause=pause):
                    if is_early:
                        self.assertIn("an MFMA's result is used too early", self.refusal(source))
                    else:
                        self.assertIn("v_mfma", self.machine_code(source))

    def llc(self, source, target="gfx950"):
        """What LLVM alone makes of a kernel. Once that is right, the work-around can go."""
        flags = [f"-mcpu={target}", "-O3", "-filetype=obj"]
        return self.disassemble(self.llvm("llc", *flags, stdin=self.compile(source, "llvm")))

    def test_a_scaled_mfma_is_not_sunk_into_a_divergent_branch(self):
        source = kernel(OPERANDS + MULTIPLY + BRANCH + STORE)
        self.assertRegex(self.llc(source), r"(?s)saveexec.*v_mfma_scale")
        self.assertRegex(self.machine_code(source), r"(?s)v_mfma_scale.*saveexec")

    def test_both_faults_are_avoided_in_a_second_kernel(self):
        second = kernel(READ_THEN_COPY + OPERANDS + MULTIPLY + BRANCH + STORE, "second", is_launched=False)
        self.assertRegex(self.llc(kernel("") + second), r"(?s)global_load_lds.*lgkmcnt\(1\).*saveexec.*v_mfma_scale")
        code = self.machine_code(kernel("") + second)
        self.assertRegex(code, r"(?s)ds_bpermute.*lgkmcnt\(0\).*global_load_lds.*v_mfma_scale.*saveexec")

    def test_an_mfma_that_is_written_in_a_divergent_branch_is_refused_but_listed(self):
        source = kernel(OPERANDS + BRANCH + MULTIPLY + STORE)
        self.assertRegex(self.refusal(source), rf"first\+0x\w+: an {PARTIAL_EXEC}")
        self.assertRegex(self.compile(source, "asm").decode(), rf"(?s)^; [^\n]*{PARTIAL_EXEC}.*v_mfma_scale")

    def test_a_call_answers_for_the_mfma_in_its_function(self):
        callee = f"llvm.func @multiply() attributes {{no_inline}} {{\n{inline([MFMA])}llvm.return\n}}"
        call = "llvm.call @multiply() : () -> ()\n"
        self.assertIn(b"s_swappc", self.compile(callee + kernel(call), "asm"))
        self.compile(callee + kernel(call), "object")
        divergent = kernel(OPERANDS + BRANCH + call + "llvm.br ^all\n^all:")
        self.assertIn(PARTIAL_EXEC, self.refusal(callee + divergent))

    def check_snippets(self, safe, unsafe, message):
        for name, lines in safe.items():
            with self.subTest(name):
                self.compile(kernel(inline(lines)), "object")
        for name, lines in unsafe.items():
            with self.subTest(name):
                self.assertIn(message, self.refusal(kernel(inline(lines))))

    def test_waits_are_followed_on_every_path(self):
        self.check_snippets(COVERED, UNCOVERED, EARLY_USE)

    def test_exec_is_followed_on_every_path(self):
        self.check_snippets(FULL, PARTIAL, PARTIAL_EXEC)

    def test_only_gfx950_loses_packed_f32(self):
        source = (HERE / "packed_fma.mlir").read_text()
        code = self.machine_code(source)
        self.assertNotRegex(code, PACKED)
        self.assertRegex(code, r"v_fmac?_f32")
        older = self.machine_code(source.replace('<"gfx950">', '<"gfx942">'))
        self.assertEqual(set(re.findall(PACKED, older)), {"v_pk_add_f32", "v_pk_mul_f32", "v_pk_fma_f32"})

    def test_packed_f32_that_comes_another_way_is_refused(self):
        for opcode in ("fma", "mul", "add"):
            with self.subTest(opcode):
                line = f"v_pk_{opcode}_f32 v[0:1], v[0:1], v[0:1]" + ", v[0:1]" * (opcode == "fma")
                encoded = self.llvm("llvm-mc", "-triple=amdgcn", "-mcpu=gfx950", "-show-encoding", stdin=line.encode())
                data = ".byte " + re.search(r"encoding: \[(.*)\]", encoded.decode())[1]
                self.assertIn("packed f32", self.refusal(kernel(inline([data]))))

    def test_a_decode_has_no_packed_f32_and_is_listed_as_it_is(self):
        flags = ["--target=gfx950", "--kv-format=fp8", "--page-size=64", "-o", "-", "--emit"]
        code = self.disassemble(self.tool("mla-compile", *flags, "object"))
        self.assertIn("v_mfma", code)
        self.assertNotRegex(code, PACKED)
        self.assertEqual(code, self.assemble(self.tool("mla-compile", *flags, "asm")))

    def test_resources_are_the_launched_kernels_but_any_spill_counts(self):
        stack = """
          %64 = llvm.mlir.constant(64 : i32) : i32
          %words = llvm.alloca %64 x i32 : (i32) -> !llvm.ptr<5>
          %word = llvm.getelementptr %words[%lane] : (!llvm.ptr<5>, i32) -> !llvm.ptr<5>, i32
          llvm.store volatile %lane, %word : i32, !llvm.ptr<5>
        """
        launched, other = kernel(inline([], "~{v39}")), kernel(stack, "second", is_launched=False)
        for source in (launched + other, other + launched):
            explanation = self.tool("mla-compile", "-", "--explain", stdin=source.encode()).decode()
            registers, spilled = map(int, re.search(r"(\d+) vector.* (\d+) bytes spilled", explanation).groups())
            self.assertEqual(registers, 40)
            self.assertGreaterEqual(spilled, 256)


if __name__ == "__main__":
    unittest.main()
