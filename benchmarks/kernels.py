"""Single operations."""

import json

import numpy as np

from benchmarks.harness import baseline, medians, seconds, verdict
from cpstream.stats import lplus_bound
from tests.support.engine import Engine, raw


def lplus(runs):
    random = np.random.default_rng(0)

    def measure():
        losses = random.random(10_000)
        ours = seconds(lambda: lplus_bound(losses), 100)
        drawn = baseline("dirichlet")
        return ours, drawn, drawn / ours

    ours, drawn, ratio = medians(runs, measure)
    yield f"{ours * 1e3:.2f} ms; 1,000 draws {drawn * 1e3:.0f} ms; times faster {verdict(ratio, 50)}"


def curves(runs):
    """Ours also parses and judges the 100 entries, watches for drift, and gives L+ at both thresholds."""
    random = np.random.default_rng(0)

    def entries(steps):
        return [raw("1-1", {"steps": json.dumps(row)}) for row in steps.tolist()]

    def measure():
        steps = random.random((12_000, 10))
        engine = Engine(kind="curve", window=10_000).consume(entries(steps[:10_000]))
        engine.fields()
        slides = iter([entries(steps[at : at + 100]) for at in range(10_000, 12_000, 100)])
        ours, theirs = seconds(lambda: engine.consume(next(slides)).fields(), 20), baseline("grid_crc")
        return ours, theirs, ours / theirs

    ours, theirs, ratio = medians(runs, measure)
    yield f"{ours * 1e3:.1f} ms; crc on a grid {theirs * 1e3:.1f} ms; share of its time {verdict(ratio, 1, False)}"
