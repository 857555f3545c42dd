#!/usr/bin/env python3
"""Writes the figures of docs/performance.md, its plot and the README's headline from docs/performance/h100.json."""

import argparse
import json
import re
import sys
from pathlib import Path

from gpukit import figures
from gpukit.work import ALL

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "docs/performance/h100.json"
PAGES = (ROOT / "README.md", ROOT / "docs/performance.md")
GENERATED = re.compile(r"(<!-- h100: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def with_figures(text: str, results: figures.Results) -> str:
    if missing := figures.missing(results, ALL):
        raise ValueError(f"the results lack {'; '.join(missing)}")
    return GENERATED.sub(lambda found: f"{found[1]}\n{figures.PARTS[found[2]](results)}\n{found[3]}", text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-plot", action="store_true", help="the plot needs matplotlib")
    options = parser.parse_args()
    try:
        results = json.loads(RESULTS.read_text())
        for page in PAGES:
            page.write_text(with_figures(page.read_text(), results))
        if not options.no_plot:
            figures.plot(results, RESULTS.with_suffix(".svg"))
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
