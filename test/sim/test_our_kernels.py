"""mlac's kernels are clean in any order of waves, and each fault that is patched into them is caught."""

import json
import os
import re
import struct
import subprocess
import zlib

import pytest

CASES = [("gfx950", "fp8"), ("gfx950", "bf16"), ("gfx950", "mxfp4"), ("gfx942", "fp8_fnuz"), ("gfx942", "bf16")]
MUTATED = [("gfx950", "fp8"), ("gfx942", "bf16")]
# Only a split reduce within the launch has fences.
FENCED = [(*case, "second_launch=0") for case in MUTATED]
# Long enough to go round the ring, with sequences that are split, whole, and shorter than a tile.
PROBLEM = ["--random", "1x700+1x5+1x130", "--page-size", "64", "--workgroups", "3"]
ON_DIE = [(*case, "die_merge=1") for case in MUTATED]
# Each of the eight dies gets both halves of one sequence.
HALVES = ["--random", "8x256", "--page-size", "64", "--workgroups", "16"]


class Decode:
    """One compiled decode, which can be run again from changed assembly."""

    def __init__(self, tools, llvm, folder, arch, kv_format, schedule=""):
        self.tools, self.llvm, self.folder, self.arch = tools, llvm, folder, arch
        self.flags = ["--target", arch, "--kv-format", kv_format, "--schedule", schedule]
        compile_as = [tools / "mla-compile", *self.flags, "--page-size", "64", "-o", "-", "--emit"]
        self.bundle = subprocess.check_output([*compile_as, "bundle"])
        self.assembly = subprocess.check_output([*compile_as, "asm"], text=True)

    def bundle_of(self, assembly):
        (size,) = struct.unpack_from("<Q", self.bundle, 16)
        manifest, code = json.loads(self.bundle[24 : 24 + size]), self.llvm.assemble(assembly, self.arch)
        manifest["kernels"][0]["object_bytes"] = len(code)
        text = json.dumps(manifest).encode()
        checked = struct.pack("<Q", len(text)) + text + code
        return self.bundle[:12] + struct.pack("<I", zlib.crc32(checked)) + checked

    def run(self, assembly=None, seed=0, problem=PROBLEM):
        """Returns the report, in which hazards are listed."""
        bundle, report = self.folder / "decode.mlab", self.folder / "report.json"
        bundle.write_bytes(self.bundle_of(assembly) if assembly else self.bundle)
        report.unlink(missing_ok=True)
        command = [self.tools / "mla-run", "--simulate", *self.flags, *problem, f"--seed={seed}"]
        environment = os.environ | {"MLAC_SIM_KEEP_GOING": "1", "MLAC_SIM_THREADS": "1"}
        done = subprocess.run(
            [*command, "--bundle", bundle, "--report", report], env=environment, capture_output=True, check=False
        )
        assert report.exists(), done.stderr
        return json.loads(report.read_text())

    def hazards(self, *changes, problem=PROBLEM):
        """The messages, once each (pattern, replacement) is applied to the assembly."""
        assembly = self.assembly
        for pattern, replacement in changes:
            assembly = re.sub(pattern, replacement, assembly)
        assert assembly != self.assembly, "the kernel has nothing for this mutation to change"
        return [hazard["message"] for hazard in self.run(assembly, problem=problem)["hazard_list"]]


@pytest.fixture(scope="module")
def decode(request, tools, llvm, tmp_path_factory):
    return Decode(tools, llvm, tmp_path_factory.mktemp("decode"), *request.param)


def on(cases):
    return pytest.mark.parametrize("decode", cases, indirect=True, ids="-".join)


def is_clean_and_right(report):
    return report["hazard_list"] == [] and report["error"]["within_contract"]


@on([*CASES, *FENCED, *ON_DIE, ("gfx950", "fp8", "tokens=64,bursts=2"), ("gfx950", "bf16", "tokens=32,bursts=2")])
def test_twenty_seeds_are_clean_and_right(decode):
    for seed in range(20):
        assert is_clean_and_right(decode.run(seed=seed)), seed


@on(MUTATED)
def test_the_assembly_is_clean_and_right_before_it_is_changed(decode):
    assert is_clean_and_right(decode.run(decode.assembly))


@on(MUTATED)
def test_a_wait_loosened_by_one_is_caught_where_the_tile_is_used(decode):
    messages = decode.hazards((r"vmcnt\((\d+)\)", lambda wait: f"vmcnt({min(int(wait[1]) + 1, 63)})"))
    # gfx950 copies its tiles to LDS, and gfx942 stages them in registers.
    use = (
        r"`ds_read.*`(global_load_lds|buffer_load[^`]* lds)" if decode.arch == "gfx950" else r"`ds_write.*`buffer_load"
    )
    assert any(re.search(use, message) for message in messages), messages


@on(MUTATED)
def test_a_dropped_barrier_is_caught(decode):
    """One at a time. A few may be spare in this problem, where another barrier does their work."""
    places = [match.span() for match in re.finditer(r"\ts_barrier\n", decode.assembly)]
    reports = [decode.run(decode.assembly[:start] + decode.assembly[end:]) for start, end in places]
    caught = [any(h["kind"] in ("lds-race", "coherence") for h in report["hazard_list"]) for report in reports]
    assert sum(caught) > len(caught) / 2, caught
    assert all(is_clean_and_right(report) for report, found in zip(reports, caught, strict=True) if not found)


@on(ON_DIE)
def test_a_merge_within_a_die_is_clean_and_spares_the_fences(decode):
    """A workgroup that ends before its partner has started cannot know where that will run, and writes back."""
    reports = [decode.run(seed=seed, problem=HALVES) for seed in range(8)]
    assert all(map(is_clean_and_right, reports))
    assert all(report["opcodes"].get("buffer_wbl2", 0) <= 8 for report in reports)
    assert min(report["opcodes"].get("buffer_wbl2", 0) for report in reports) < 8


@on(ON_DIE)
def test_a_merge_within_a_die_that_reads_its_l1_is_caught(decode):
    messages = decode.hazards((r"(buffer_load_dword.*) sc1", r"\1"), problem=HALVES)
    assert any("were not invalidated" in message for message in messages)


@on(FENCED + ON_DIE)
def test_a_dropped_write_back_is_caught(decode):
    messages = decode.hazards((r"buffer_wbl2.*", ""), (r"(global_store_dwordx4 .*) sc1", r"\1"))
    assert any("was not written back" in message for message in messages)


@on(FENCED)
def test_a_dropped_invalidate_is_caught(decode):
    messages = decode.hazards((r"buffer_inv.*", ""), (r"(global_load_dwordx4 .*) sc1", r"\1"))
    assert any("were not invalidated" in message for message in messages)


@on(MUTATED)
@pytest.mark.parametrize("operand", [0, 1])
def test_two_lanes_swapped_in_a_matrix_operand_give_a_wrong_answer(decode, operand):
    def around(mfma):
        register = re.findall(r"([av])\[(\d+):", mfma[0])[1 + operand]
        if register[0] != "v":
            return mfma[0]
        swap = f"v_mov_b32 v{register[1]}, v{register[1]} quad_perm:[1,0,2,3] row_mask:1 bank_mask:1"
        padded = f"s_nop 15\ns_nop 7\n{swap}\ns_nop 1\n"
        return f"{padded}{mfma[0]}\n{padded}"

    assert not decode.run(re.sub(r"v_mfma.*", around, decode.assembly))["error"]["within_contract"]
