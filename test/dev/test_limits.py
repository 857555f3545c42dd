"""What the tools spend on their input: little to refuse a file past a limit, and linearly much below it.

It prints each figure. Time is the processor's, which other programs hardly change, and its bounds are wide.
"""

import json
import os
import resource
import struct
import subprocess
import unittest
import zlib

from build_bundle import HEADER, read_manifest
from tool_case import BUILD, ToolCase

MIB = 1 << 20
RUN = "mla-run --simulate --workgroups 1 -o out"
SMALL = f"{RUN} --random 1x8"


class Limits(ToolCase):
    def cost(self, line, status=0):
        """A tool's seconds, its peak MiB, and what it printed."""
        name, *words = line.split()
        with (self.folder / "log").open("w+") as log:
            process = subprocess.Popen([BUILD / "bin" / name, *words], cwd=self.folder, stdout=log, stderr=log)
            resource.prlimit(process.pid, resource.RLIMIT_CPU, (60, 60))
            _, ended, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(ended)
            log.seek(0)
            printed = log.read()
        self.assertEqual(process.returncode, status, f"{line}\n{printed}")
        return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, printed

    def write(self, start, size=0):
        """The file `in`. Zeros, which take no room on the disk, fill it to its size."""
        with (self.folder / "in").open("wb") as file:
            file.write(start)
            file.truncate(max(size, len(start)))

    def problem(self, tokens=8, extras=0):
        """Eight tokens of a cache are used."""
        q, end = 16 * 576 * 2, 8 + (16 + tokens) * 576 * 2
        header = {
            "kv_indptr": {"dtype": "I32", "shape": [2], "data_offsets": [0, 8]},
            "q": {"dtype": "BF16", "shape": [1, 16, 576], "data_offsets": [8, 8 + q]},
            "kv": {"dtype": "BF16", "shape": [tokens, 576], "data_offsets": [8 + q, end]},
        }
        for i in range(extras):
            header[f"extra{i}"] = {"dtype": "U8", "shape": [1], "data_offsets": [end + i, end + i + 1]}
        text = json.dumps(header).encode()
        self.write(struct.pack("<Q", len(text)) + text + struct.pack("<2i", 0, 8), 8 + len(text) + end + extras)

    def bundle(self, kernels):
        """It is written in pieces, since a child's peak memory starts from this process's."""
        self.tool("mla-compile --op merge -o one.mlab")
        (entry,) = read_manifest(self.folder / "one.mlab")
        code = (self.folder / "one.mlab").read_bytes()[-entry["object_bytes"] :]
        manifest = json.dumps({"kernels": [entry] * kernels}).encode()
        pieces, checksum = [struct.pack("<Q", len(manifest)), manifest, *[code] * kernels], 0
        for piece in pieces:
            checksum = zlib.crc32(piece, checksum)
        with (self.folder / "in").open("wb") as file:
            file.writelines([HEADER.pack(b"MLACBNDL", 1, checksum, 0)[:-8], *pieces])

    def table(self, entries):
        specs = [{"heads": 128, "batch_hint": 1, "length_hint": i + 1, "schedule": "waves=4"} for i in range(entries)]
        rows = [{"spec": spec, "microseconds": 1, "basis": "made up by a test"} for spec in specs]
        self.write(json.dumps({"format": "mlac-tuning", "version": 1, "entries": rows}).encode())

    def mlir(self, ops):
        lines = [f"%v{i + 1} = arith.addi %v{i}, %v0 : i32" for i in range(ops)]
        self.write("\n".join(["func.func @f(%v0: i32) {", *lines, "return", "}"]).encode())

    def test_ten_times_the_input_costs_about_ten_times_as_much(self):
        self.cost(SMALL)  # This compiles the kernel.
        self.cost("mla-compile -o decode.mlab")
        for what, usual, make, line in [
            ("tokens in a problem's cache", 32768, self.problem, f"{RUN} in"),
            ("tensors in a problem", 5000, lambda count: self.problem(extras=count), f"{RUN} in"),
            ("kernels in a bundle", 500, self.bundle, f"{SMALL} --bundle in --bundle decode.mlab"),
            ("entries in a tuning table", 8000, self.table, f"{SMALL} --tuning in"),
            ("ops in an .mlir file", 10000, self.mlir, "mla-opt in -o out"),
        ]:
            with self.subTest(what):
                costs = []
                for count in 1, usual, 10 * usual:
                    make(max(count, 8))
                    costs.append(self.cost(line)[:2])
                print(
                    f"{usual} {what}, and ten times that:", "; ".join(f"{s:.2f} s, {m:.0f} MiB" for s, m in costs[1:])
                )
                # Above what the least input costs. Square growth would give a hundred times.
                for (least, once, tenfold), noise in zip(zip(*costs, strict=True), (0.1, 2), strict=True):
                    self.assertLess(tenfold - least, 30 * max(once - least, noise))

    def test_a_file_past_a_limit_is_refused_in_little_time_and_memory(self):
        def header(text, size=0):
            return struct.pack("<Q", size or len(text)) + text

        deep = b"[" * MIB
        huge = {name: {"dtype": "BF16", "shape": [1 << 40, 16, 576], "data_offsets": [0, 0]} for name in ("q", "kv")}
        for start, size, line, message in [
            (header(b"{}"), 257 << 30, f"{RUN} in", "limit"),
            (header(b"{", 1 << 30), 2 << 30, f"{RUN} in", "limit"),
            (header(deep), 0, f"{RUN} in", "nest"),
            (header(json.dumps(huge).encode()), 0, f"{RUN} in", r"\b(q|kv)\b"),
            (b"MLACBNDL", 3 << 30, f"{SMALL} --bundle in", "limit"),
            (b"{", 1 << 30, f"{SMALL} --tuning in", "limit"),
            (deep, 0, f"{SMALL} --tuning in", "nest"),
            (b"", 1 << 30, "mla-compile in -o out", "limit"),
            (b"", 1 << 30, "mla-opt in -o out", "limit"),
            (deep, 0, "mla-opt in -o out", "nest"),
        ]:
            with self.subTest(line=line, start=start[:16]):
                self.write(start, size)
                seconds, mebibytes, printed = self.cost(line, status=1)
                print(f"{seconds:.2f} s, {mebibytes:.0f} MiB: {printed.splitlines()[-1][:100]}")
                self.assertRegex(printed, message)
                self.assertLess(seconds, 2)
                self.assertLess(mebibytes, 256)
                self.assertFalse((self.folder / "out").exists())


if __name__ == "__main__":
    unittest.main()
