"""The results of h100.py as Markdown tables and a plot."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

from gpukit.work import GROUPS, MASKED, Work

Results = dict[str, Any]
PEERS = ("FlashMLA", "FA3", "FlashInfer")
PAGE_SIZES = (16, 1)


class Series(NamedTuple):
    """The rows of one mean."""

    group: str
    kv_format: str
    entrant: str

    @property
    def title(self) -> str:
        return f"{self.group}, {self.kv_format}" + (", `fast`" if self.entrant == "mlac fast" else "")

    @property
    def works(self) -> list[Work]:
        return [work for work in GROUPS if (work.group, work.kv_format) == (self.group, self.kv_format)]


def time_of(results: Results, work: Work, entrant: str) -> float | None:
    """`floor`, and `peer` for the fastest one, count as entrants."""
    if entrant == "peer":
        return min(filter(None, (time_of(results, work, peer) for peer in PEERS)), default=None)
    if entrant == "floor":
        return results["floors"].get(work.name)
    return results["rows"].get(work.name, {}).get(entrant, {}).get("microseconds")


def ratios(results: Results, works: list[Work], entrant: str, other: str) -> list[float]:
    """Of all rows or of none, so that no mean leaves a row out."""
    pairs = [(time_of(results, work, entrant), time_of(results, work, other)) for work in works]
    known = [a / b for a, b in pairs if a and b]
    return known if len(known) == len(works) else []


def series_of(results: Results) -> list[Series]:
    rows = [(work, results["rows"].get(work.name, {})) for work in GROUPS]
    found = (Series(w.group, w.kv_format, name) for w, row in rows for name in ("mlac", "mlac fast") if name in row)
    return list(dict.fromkeys(found))


def missing(results: Results, works: list[Work]) -> list[str]:
    """What the figures cannot do without."""
    lacking = [] if results.get("host") else ["the host's time"]
    for work in works:
        needed = ["mlac"] + ["floor"] * (work.group != "masks")
        needed += ["mlac fast"] * ((work.group, work.kv_format) == ("wide", "fp8"))
        lacking += [f"{name} on {work.name}" for name in needed if not time_of(results, work, name)]
    return lacking


def number(value: float | None, digits: int) -> str:
    return f"{value:.{digits}f}" if value else ""


def mean(values: list[float], digits: int = 2) -> str:
    return number(geometric_mean(values), digits) if values else ""


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), *rows))


def shape_of(work: Work) -> str:
    queries = f", {work.queries} queries" if work.queries > 1 else ""
    return f"{work.batch} × {'~' if work.is_ragged else ''}{work.length:,}, {work.heads} heads{queries}"


def headline(results: Results) -> str:
    rows = []
    for series in series_of(results):
        floor, peer = (ratios(results, series.works, series.entrant, other) for other in ("floor", "peer"))
        ahead = f"{sum(ratio < 1 for ratio in peer)} of {len(peer)}" if peer else ""
        rows.append([series.title, mean(floor), mean(peer), number(max(peer, default=None), 2), ahead])
    return table(["work", "mlac ÷ floor", "mlac ÷ fastest peer", "on the worst row", "rows where mlac is faster"], rows)


def every_row(results: Results) -> str:
    rows = []
    for series in series_of(results):
        for work in series.works:
            times = [number(time_of(results, work, name), 1) for name in ("floor", series.entrant, *PEERS)]
            rows.append([series.title, shape_of(work), *times, mean(ratios(results, [work], series.entrant, "peer"))])
    return table(["work", "shape", "floor", "mlac", *PEERS, "mlac ÷ fastest peer"], rows)


def errors(results: Results) -> str:
    formats = list(dict.fromkeys(work.kv_format for work in GROUPS))

    def worst(entrant: str, kv_format: str) -> str:
        rows = [results["rows"].get(work.name, {}) for work in GROUPS if work.kv_format == kv_format]
        return number(max(row.get(entrant, {}).get("error", 0) for row in rows), 4)

    names = {"mlac": "mlac", "mlac fast": "mlac, `fast`"} | {peer: peer for peer in PEERS}
    return table(["entrant", *formats], ([text, *(worst(name, f) for f in formats)] for name, text in names.items()))


def pages(results: Results) -> str:
    rows = [
        [series.title, *(mean(ratios(results, series.works, f"mlac p{size}", "mlac")) for size in PAGE_SIZES)]
        for series in series_of(results)
    ]
    return table(["work", *(f"pages of {size} ÷ pages of 64" for size in PAGE_SIZES)], (r for r in rows if any(r[1:])))


def masks(results: Results) -> str:
    rows = []
    for work, plain in MASKED.items():
        masked, alone = time_of(results, work, "mlac"), time_of(results, plain, "mlac")
        if masked and alone:
            rows.append([work.mask, work.kv_format, shape_of(work), f"{masked:.1f}", f"{alone:.1f}"])
            rows[-1].append(f"{masked / alone:.2f}")
    return table(["mask", "cache", "shape", "masked", "plain", "ratio"], rows)


def host(results: Results) -> str:
    times = results.get("host", {})
    rows = ([f"`{name}`", f"{time:.1f}", f"{time / times['torch.add(out=)']:.2f}"] for name, time in times.items())
    return table(["call", "host µs", "÷ `torch.add`"], rows)


def machine(results: Results) -> str:
    return f"The figures are **measured**, in one run, on an {results['gpu']} with PyTorch {results['torch']}.\n"


PARTS = {part.__name__: part for part in (machine, headline, every_row, errors, pages, masks, host)}


def summary(results: Results) -> str:
    return "\n".join(part(results) for part in PARTS.values() if part is not every_row)


def plot(results: Results, path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "mlac"})
    everything = series_of(results)
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
    for panel, other, name in zip(panels, ("peer", "floor"), ("the fastest peer's", "the floor"), strict=True):
        for place, series in enumerate(everything):
            if each := ratios(results, series.works, series.entrant, other):
                panel.plot(each, [place] * len(each), "o", color="C0", alpha=0.45)
                panel.plot(geometric_mean(each), place, "|", color="black", markersize=16, markeredgewidth=2)
        panel.axvline(1, color="gray", linewidth=1)
        panel.set(xlabel=f"mlac's time ÷ {name}")
    panels[0].set_yticks(range(len(everything)), [series.title.replace("`", "") for series in everything])
    panels[0].invert_yaxis()
    figure.suptitle(f"Each row, and the geometric mean. Measured on an {results['gpu']}; less is better", size=10)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
