"""Draws docs/images/speed.svg from the tables in docs/performance.md.

python benchmarks/plot.py
"""

import re
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
# Each bar's label, and the first cell of its row.
BARS = {
    "Repeated hit / diskcache": "Repeated hit, 1 KB of records",
    "First hit / diskcache": "First hit, 1 KB of records",
    "100 KB hit / diskcache": "Repeated hit, 100 KB of records",
    "Miss / diskcache": "Miss, 1 KB of records",
    "Redis hit / fastest peer": "Hit, 1 KB, 1 tag",
    "Redis, 64 tasks / fastest peer": "Hit among 64 tasks, 1 KB, 1 tag",
    "Replay of 1,000 steps / vcrpy": "Replay 1,000 steps of 1 KB",
    "MCP hit / FastMCP": "A hit adds, 1 KB",
    "Semantic, 10,000 entries / GPTCache": "Reworded hit, 10,000 entries",
    "Semantic, 100,000 entries / GPTCache": "Reworded hit, 100,000 entries",
}


def ratio_and_target(page, row):
    found = re.search(rf"^\| {re.escape(row)} +\|.*\| ([\d.]+)x +\| ([\d.]+)x,", page, re.MULTILINE)
    return float(found[1]), float(found[2])


def main():
    page = (DOCS / "performance.md").read_text(encoding="utf-8")
    ratios, targets = zip(*(ratio_and_target(page, row) for row in BARS.values()), strict=True)
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "useby"})
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    axes = figure.subplots()
    colours = ["#0b6bcb" if ratio >= target else "#c2570c" for ratio, target in zip(ratios, targets, strict=True)]
    axes.barh(list(BARS), [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.scatter(targets, list(BARS), marker="|", s=260, color="black", label="target", zorder=3)
    for label, ratio, target in zip(BARS, ratios, targets, strict=True):
        axes.text(1.12 * max(ratio, target), label, f"{ratio:.3g}x", va="center")
    axes.set(xscale="log", xlim=(0.6, 250), xlabel="Times as fast as the peer. Orange is a missed target.")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.invert_yaxis()
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images" / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
