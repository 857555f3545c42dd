"""benchmarks/h100.py without an H100: its work, its reference, how it outlives an entrant, and its figures."""

import json
import os
import sys

import pytest
from support import BUILD, DEVICE, ROOT, needs_simulator, run

from mlac._decode import shape_hints

sys.path.append(str(ROOT / "benchmarks"))

import h100_report
from gpukit import figures
from gpukit.batch import Batch
from gpukit.work import ALL, GROUPS, Work

# The real run on the simulator, with a clock that counts steps, and with three peers that are made of mlac.
REHEARSAL = """
import os, sys, h100
from pathlib import Path

def time_entrants(path, page_sizes, works):
    import mlac, torch
    from gpukit import peers, timing
    mlac.use_simulator()
    torch.cuda.get_device_name, torch.cuda.synchronize = lambda: "no GPU", lambda: None
    timing.capture = lambda step, steps: (step(0), lambda: 1 + 8 / steps)[1]
    timing.host_microseconds, timing.ROTATED_BYTES = lambda call: 1, 1
    timing.Run.time_host = lambda self: {"torch.add(out=)": 1}
    peers.installed = lambda: {
        ("faults", "bf16"): lambda batch: os._exit(9),
        ("wrong", "bf16"): lambda batch: lambda i: 2 * batch.decode()(i),
        ("right", "bf16"): lambda batch: batch.decode(),
    }
    timing.Run(path, page_sizes, "cpu").finish(works)

h100.time_entrants = time_entrants
h100.supervise(Path(sys.argv[1]), [], [h100.Work("narrow", "bf16", 2, length) for length in (30, 70)])
"""


def made_up_results():
    """mlac takes twice the floor, and half of the fastest peer's time, but for one row."""
    times = {"mlac": 2, "mlac p16": 3, "FlashMLA": 5, "FA3": 4}
    rows = {work.name: {name: {"microseconds": t, "error": 0.002} for name, t in times.items()} for work in ALL}
    for work in GROUPS:
        if (work.group, work.kv_format) == ("wide", "fp8"):
            rows[work.name]["mlac fast"] = {"microseconds": 1, "error": 0.03}
    rows[GROUPS[-1].name]["mlac"]["microseconds"] = 32
    floors = {work.name: 1 for work in GROUPS}
    return {"gpu": "H100", "torch": "2", "rows": rows, "floors": floors, "host": {"torch.add(out=)": 4}}


@pytest.mark.parametrize(
    "work",
    [
        *(Work("narrow", kv_format, 2, 90, 16, 2) for kv_format in ("bf16", "fp8", "mxfp4")),
        Work("sparse", "fp8_block", 2, 64, 16, 2),
        Work("masks", "bf16", 2, 1100, mask="window"),
        *(Work("masks", "bf16", 2, 20, 16, 4, mask) for mask in ("tree", "context-parallel")),
    ],
    ids=lambda work: work.name,
)
def test_the_reference_agrees_with_the_call_and_tells_a_wrong_result(work):
    batch = Batch(work, 2, DEVICE)
    out = batch.decode()(0)
    assert 0 < batch.error(out) < 0.004
    assert batch.error(out.flip(0)) > 0.5


def test_the_listed_kernels_are_those_that_the_default_calls_ask_for(tmp_path):
    run(sys.executable, ROOT / "benchmarks/h100.py", "--specs", tmp_path / "specs", "--bench", BUILD / "bin/mla-bench")
    specs = [json.loads(line) for line in (tmp_path / "specs").read_text().splitlines()]
    fields = ("kv_format", "heads", "page_size", "batch_hint", "length_hint")
    listed = {
        tuple(({"heads": 16} | spec)[name] for name in fields)
        for spec in specs
        if "kv_format" in spec and spec.get("op", "decode") == "decode"
    }
    asked = set()
    for work in ALL:
        batch = work.batch * (work.queries if work.group == "sparse" else 1)
        for page_size in (64,) if work.group in ("sparse", "masks") else (64, 16, 1):
            asked.add((work.kv_format, work.heads, page_size, *shape_hints(batch, batch * max(work.lengths()))))
    assert listed == asked


@needs_simulator
def test_an_entrant_that_faults_or_is_wrong_does_not_end_the_run(tmp_path):
    path = tmp_path / "results"
    path.write_text('{"rows": {}, "faults": []}')
    modules = os.pathsep.join([str(ROOT / "benchmarks"), os.environ["PYTHONPATH"]])
    run(sys.executable, "-B", "-c", REHEARSAL, path, env=os.environ | {"PYTHONPATH": modules})
    rows = json.loads(path.read_text())["rows"]
    assert len(rows) == 2
    for row in rows.values():
        assert row["mlac"]["microseconds"] == row["right"]["microseconds"] == 1 - 8 / 64
        assert "faulted" in row["faults"]["failure"] and "relative L2" in row["wrong"]["failure"]


def test_a_mean_counts_its_losses_and_leaves_no_row_out():
    results = made_up_results()
    assert "| sparse, fp8_block | 4.00 | 1.00 | 8.00 | 3 of 4 |" in figures.headline(results)
    assert "| wide, fp8, `fast` | 1.00 | 0.25 | 0.25 | 5 of 5 |" in figures.headline(results)
    assert "| narrow, bf16 | 1.50 |  |" in figures.pages(results)
    page = "a\n<!-- h100: host -->\nstale\n<!-- end -->\nb"
    assert h100_report.with_figures(page, results) == page.replace("stale", "\n" + figures.host(results))

    results["rows"][GROUPS[-1].name]["mlac"] = {"failure": "no kernel"}
    assert "| sparse, fp8_block |  |  |  |  |" in figures.headline(results)
    with pytest.raises(ValueError, match=f"lack mlac on {GROUPS[-1].name}"):
        h100_report.with_figures(page, results)


@pytest.mark.parametrize("page", h100_report.PAGES, ids=lambda page: page.name)
def test_the_published_figures_are_those_of_the_stored_run(page):
    text, results = page.read_text(), json.loads(h100_report.RESULTS.read_text())
    assert figures.headline(results) in text
    assert h100_report.with_figures(text, results) == text, "run benchmarks/h100_report.py"
