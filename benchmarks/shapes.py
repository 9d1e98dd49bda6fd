"""Draining each kind of entry that people send, against a bare read loop on the same stream."""

import json
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.harness import (
    STREAM,
    Rate,
    backlog,
    baseline,
    cpu_seconds,
    deployment,
    drain_seconds,
    measured,
    verdict,
)

ENTRIES = 300_000
_PACKED_ROWS = 1000
_SEGMENTS = ["country", "device", "app", "plan", "channel"]


class Shape(NamedTuple):
    title: str
    target: float
    settings: dict
    entries: Callable
    """From a random generator and a count, that many entries as dicts."""


def losses(random, count):
    return ({"loss": loss} for loss in random.random(count).tolist())


def _regression(random, count):
    return ({"y_true": y, "y_pred": guess, "model": "v1"} for y, guess in random.random((count, 2)).tolist())


def _some_bad(random, count):
    return ({"loss": "n/a"} if random.random() < 1 / 500 else entry for entry in losses(random, count))


def _timed(random, count):
    times = time.time() - 1800 * (1 - np.arange(count) / count)
    rows = zip(random.random(count).tolist(), times.round(3).tolist(), random.integers(20, size=count), strict=True)
    return ({"score": score, "time": at, "group": f"g{group}"} for score, at, group in rows)


def classified(random, count, classes=10):
    rows = zip(random.dirichlet(np.ones(classes), count), random.integers(classes, size=count).tolist(), strict=True)
    return ({"probs": json.dumps(probs.tolist()), "y_true": label} for probs, label in rows)


def _late_labels(random, count):
    for serial, (guess, y) in enumerate(random.random((count // 2 + 250, 2)).tolist()):
        yield {"id": f"request-{serial}", "y_pred": guess}
        if serial >= 500:
            yield {"id": f"request-{serial - 500}", "y_true": y}


def _curves(random, count):
    return ({"steps": json.dumps(steps)} for steps in random.random((count, 4)).tolist())


def _weighted(random, count):
    return (entry | {"weight": 10 if entry["loss"] < 0.1 else 1.25} for entry in losses(random, count))


def _decisions(random, count):
    return ({"certainty": sure, "loss": int(draw > sure)} for sure, draw in random.random((count, 2)).tolist())


def _segmented(random, count):
    rows = zip(losses(random, count), random.integers(8, size=(count, 5)).tolist(), strict=True)
    return (entry | dict(zip(_SEGMENTS, values, strict=True)) for entry, values in rows)


def _proxies(random, count):
    return ({"proxy": proxy} for proxy in random.random(count).tolist())


def _packed(random, count):
    return (
        {"batch": json.dumps({"loss": rows})} for rows in random.random((count // _PACKED_ROWS, _PACKED_ROWS)).tolist()
    )


_SCORE = {"kind": "score"}
ROWS = {
    "loss": Shape("loss", 0.6, {}, losses),
    "regression": Shape("y_true, y_pred and model", 0.4, {}, _regression),
    "bad": Shape("loss, with one bad entry in 500", 0.4, {}, _some_bad),
    "timed": Shape("score, time and 20 groups, with max_age", 0.4, _SCORE | {"max_age": "1h"}, _timed),
    "probs": Shape("ten probs and y_true", 0.4, _SCORE, classified),
    "late": Shape("predictions, and labels 1,000 events later", 0.4, _SCORE | {"label_timeout": "1h"}, _late_labels),
    "curves": Shape("curves of four steps", 0.3, {"kind": "curve"}, _curves),
    "aci": Shape("with aci and pid", 0.3, {"methods": ["split", "crc", "hpd", "aci", "pid"]}, losses),
    "auto": Shape("with auto", 0.3, {"methods": ["split", "crc", "hpd", "auto"]}, losses),
    "weighted": Shape("weighted losses", 0.4, {"max_weight": 10}, _weighted),
    "decisions": Shape("decisions", 0.4, {"kind": "decision"}, _decisions),
    "unread": Shape("loss, and five fields that are not read", 0.4, {}, _segmented),
    "segments": Shape("the same as segments", 0.3, {"segments": _SEGMENTS}, _segmented),
    "proxies": Shape("lone proxies", 0.6, {"proxy": True}, _proxies),
    "packed": Shape("packed losses, against the one-value loop", 1.0, {}, _packed),
}


def shapes(runs, *names):
    def measure(name, build):
        random, events = np.random.default_rng(0), ENTRIES * (3 if name in ("loss", "packed") else 1)
        with deployment(build, {"m": ROWS[name].settings | {"window": 10_000}}, lease="1h") as (server, worker):
            last_id = backlog(server, worker, ROWS[name].entries(random, events))
            if name == "packed":
                backlog(server, worker, losses(random, events), "plain")
            bare = baseline("xread", server.port, "plain" if name == "packed" else STREAM)
            cpu_before = cpu_seconds(worker.process)
            ours = events / drain_seconds(server, worker, last_id)
            cpu = (cpu_seconds(worker.process) - cpu_before) / events
        return ours, cpu * 1e6, bare, ours / bare

    for name in names or ROWS:
        found = measured(runs, partial(measure, name))
        ours, _, bare, ratio = found.medians
        title, target, *_ = ROWS[name]
        yield f"{title}: {ours:,.0f} a second; bare XREAD {bare:,.0f}; {verdict(ratio, target)}"
        yield from found.against(Rate("events/s"), "µs of CPU an event")
