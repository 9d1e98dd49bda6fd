"""`python -m benchmarks.why` draws the picture of docs/why.md, from that page's own example."""

import re

import numpy as np
from matplotlib.figure import Figure

from cpstream import stats
from tests.support.workers import ROOT

ALPHA = 0.3
SEED = 158  # a draw in which every gap is wide enough to see


def draw_staircase(axes, losses):
    """One draw of L+: each loss, and then B, over its random share of the future cases."""
    heights = np.append(np.sort(losses), 1)
    shares = np.random.default_rng(SEED).dirichlet(np.ones(len(heights)))
    starts = np.cumsum(shares) - shares
    colours = ["C0"] * len(losses) + ["0.6"]
    axes.bar(starts, heights, shares, align="edge", color=colours, edgecolor="white")
    axes.plot((starts + shares)[:-1], heights[:-1], "ko", markersize=4, clip_on=False, label="the nine losses")
    axes.text(1 - shares[-1] / 2, 0.5, "the last gap, at B", rotation=90, ha="center", va="center", color="white")
    axes.set(title=f"One draw of L+ is this area, {shares @ heights:.2f}", xlim=(0, 1), ylim=(0, 1.05))
    axes.set(xlabel="share of future cases, from the least loss up", ylabel="loss at a threshold of 6")
    axes.legend(loc="upper left", frameon=False)


def draw_density(axes, losses, label, colour):
    """The distribution of L+, with its top 5% shaded."""
    edges = np.linspace(0, 0.8, 401)
    levels = (edges[1:] + edges[:-1]) / 2
    density = np.diff([stats.lplus_probability(losses, edge) for edge in edges]) / np.diff(edges)
    axes.plot(levels, density, color=colour, label=label)
    axes.fill_between(levels, density, where=levels >= stats.lplus_bound(losses), color=colour, alpha=0.35, linewidth=0)


example = {}
for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/why.md").read_text(), re.DOTALL):
    exec(code, example)
refunds, grid = example["refunds"], example["grid"]
crc = int(stats.crc_threshold(refunds, grid, ALPHA))
hpd = int(stats.hpd_threshold(refunds, grid, ALPHA))

figure = Figure(figsize=(10, 3.6), dpi=100, layout="constrained")
left, right = figure.subplots(1, 2)
draw_staircase(left, refunds[:, crc])
draw_density(right, refunds[:, crc], f"at {crc}, crc: the mean is α", "C0")
draw_density(right, refunds[:, hpd], f"at {hpd}, hpd: 95% is below α", "C1")
right.axvline(ALPHA, color="k", linewidth=0.9, linestyle=":", label=f"α = {ALPHA}")
right.set(title="All draws, with the top 5% shaded", xlabel="L+", ylabel="density", xlim=(0, 0.8), ylim=(0, None))
right.legend(frameon=False)
figure.savefig(ROOT / "docs/why.png")
