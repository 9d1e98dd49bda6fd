"""Single operations."""

import json

import numpy as np

from benchmarks.harness import CURRENT, baseline, deployment, medians, seconds, verdict
from cpstream import Calibrator, Client
from cpstream.stats import lplus_bound
from tests.support.engine import Engine, raw
from tests.support.workers import Feed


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


def lookup(runs):
    with deployment({"m": {}}) as (server, _):
        Feed(server.client).send([{"loss": 0.5}] * 50).caught_up()
        client = Client(server.url)

        def measure():
            ours = seconds(lambda: client.threshold("m"), 400_000)  # long enough to take in refreshes
            theirs = baseline("hget", server.port, CURRENT, "threshold:split:0.1")
            return ours, theirs, ours / theirs

        ours, theirs, ratio = medians(runs, measure)
    yield f"{ours * 1e6:.1f} µs; bare HGET {theirs * 1e6:.0f} µs; share of its time {verdict(ratio, 0.1, False)}"


def calibrator(runs):
    """`Calibrator` with its defaults and a window of 10,000, against libraries that refit at each event."""
    scores = np.random.default_rng(0).random(1_000_000)

    def measure():
        ours, singles = Calibrator(kind="score", window=10_000), iter(scores.tolist())
        on_arrays = len(scores) / seconds(lambda: ours.record(score=scores))
        singly = 1 / seconds(lambda: (ours.record(score=next(singles)), ours.threshold()), 3000)
        crepes, mapie = baseline("crepes", 10_000, 0), baseline("mapie", 10_000)
        return on_arrays, singly, crepes, mapie, on_arrays / crepes, singly / crepes, singly / mapie

    on_arrays, singly, crepes, mapie, ratio, to_crepes, to_mapie = medians(runs, measure)
    yield f"on arrays {on_arrays:,.0f} events/s; crepes {crepes:,.0f}; ratio {verdict(ratio, 100)}"
    yield f"one at a time, with a threshold after each, {singly:,.0f}; MAPIE {mapie:,.0f}"
    yield f"times MAPIE {to_mapie:.2f}; times crepes {verdict(to_crepes, 15)}"
