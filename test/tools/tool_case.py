"""What the tests of the command-line tools share. They need only Python's own library."""

import json
import os
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
SAMPLES = SOURCE / "test/samples"
BUILD = Path(os.environ.get("MLAC_BUILD_DIR", SOURCE / "build"))
COMPILER = Path(os.environ.get("MLAC_COMPILER_LIBRARY", BUILD / "lib/libmlac_compiler.so"))
MLA_COMPILE = COMPILER.parents[1] / "bin/mla-compile"
NO_COMPILER = {"MLAC_COMPILER_LIBRARY": "/no/compiler.so"}


class ToolCase(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def call(self, *words, status=0, env=None):
        """Runs a program in the test's folder, and returns all that it printed."""
        done = subprocess.run(
            words,
            cwd=self.folder,
            env=os.environ | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        self.assertEqual(done.returncode, status, f"{words}\n{done.stdout}")
        return done.stdout

    def tool(self, line, **options):
        name, *words = line.split()
        return self.call(MLA_COMPILE if name == "mla-compile" else BUILD / "bin" / name, *words, **options)

    def read_json(self, name):
        return json.loads((self.folder / name).read_text())

    def save(self, name, tensors, metadata=None):
        """Writes a safetensors file of tensors, each a type, a shape and bytes."""
        header, data = {"__metadata__": metadata or {}}, b""
        for key, (dtype, shape, raw) in tensors.items():
            header[key] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + len(raw)]}
            data += raw
        text = json.dumps(header).encode()
        (self.folder / name).write_bytes(struct.pack("<Q", len(text)) + text + data)

    def load(self, name):
        raw = (self.folder / name).read_bytes()
        start = 8 + struct.unpack_from("<Q", raw)[0]
        return {
            key: (entry["dtype"], entry["shape"], raw[start:][slice(*entry["data_offsets"])])
            for key, entry in json.loads(raw[8:start]).items()
            if key != "__metadata__"
        }
