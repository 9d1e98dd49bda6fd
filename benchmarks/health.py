"""`health`: what would have paged on real streams, and how soon a fault is found."""

from collections import Counter
from functools import partial
from itertools import product

import numpy as np

from benchmarks.harness import CURRENT, STREAM, add_quickly, deployment, measured, verdict
from cpstream import Calibrator
from cpstream.events.decoded import Origin
from tests.methods.simulation import real_streams
from tests.support.servers import until
from tests.support.workers import ROOT

_REAL = {"kind": "score", "label_lag": 24, "drift": False}
_FAULT_EVERY, _FOUND_WITHIN = 2000, 1000  # events
_DAY = 86_400


def incidents(columns, **settings):
    """Each incident that these events open, as the index of its event and its health."""
    feeder = Calibrator(**settings)._feeder
    found = []
    for index, cells in enumerate(zip(*(column.tolist() for column in columns.values()), strict=True)):
        row = dict(zip(columns, cells, strict=True))
        feeder.core.take(feeder._decoder.decode(row, Origin((0, index), row.get("time", 0.0), index)))
        if feeder.core.changes.records:
            changes = feeder.core.collect().records
            found += [(index, change.figures["health"]) for change in changes if change.type == "incident"]
    return found


def _untouched(streams):
    for method, most in (("split", 12), ("auto", 2)):
        by_stream = {
            name: Counter(health for _, health in incidents({"score": scores}, methods=[method], **_REAL))
            for name, scores in streams.items()
        }
        counts = sum(by_stream.values(), Counter())
        missing = counts.pop("missing", 0)
        yield (
            f"untouched, at {method}: missing {verdict(missing, most, False)}; "
            f"others {verdict(counts.total(), 12, False)}"
        )
        yield from (f"  {name}: {dict(counts)}" for name, counts in by_stream.items())


def _faults(streams):
    """An incident that the untouched stream has too does not count."""
    for method, (title, factor, target) in product(("split", "auto"), (("tripled", 3, 0.85), ("all 0", 0, 0.9))):
        settings = _REAL | {"methods": [method]}
        found = {}
        for name, scores in streams.items():
            untouched = set(incidents({"score": scores}, **settings))
            found[name] = []
            for place in range(_FAULT_EVERY, len(scores) - _FOUND_WITHIN, _FAULT_EVERY):
                faulty = np.append(scores[:place], factor * scores[place : place + _FOUND_WITHIN])
                found[name].append(bool(set(incidents({"score": faulty}, **settings)) - untouched))
        places = np.concatenate(list(found.values()))
        yield f"errors {title}, with {method}, at {len(places)} places: found {verdict(places.mean(), target)}"
        yield "  " + ", ".join(f"{name} {sum(each)}/{len(each)}" for name, each in found.items())


def _on_target(events=2_000_000):
    random = np.random.default_rng(0)
    uniform, certainty = random.random(events), random.beta(5, 1, events)
    weights = {"score": uniform, "weight": np.where(uniform < 0.3, 10, 1.25)}
    decisions = {"certainty": certainty, "loss": 1.0 * (uniform > certainty)}
    for title, columns, settings in (
        ("exponential scores", {"score": random.exponential(size=events)}, {"kind": "score"}),
        ("losses that are 1 in 3% of cases", {"loss": 1.0 * (uniform < 0.03)}, {}),
        ("weights", weights, {"kind": "score", "max_weight": 10}),
        ("decisions", decisions, {"kind": "decision"}),
    ):
        counts = Counter(health for _, health in incidents(columns, drift=False, **settings))
        yield f"{events:,} independent events, {title}: {verdict(counts.total(), 2, False)} {dict(counts)}"


def _delays(trials=100, before=4000, after=8000):
    """The service's threshold stays where it is, while the scores grow."""
    for risk, target in ((0.3, 300), (0.15, 3000)):
        delays = []
        for seed in range(trials):
            scores = np.random.default_rng(seed).random(before + after)
            scores[before:] *= 0.9 / (1 - risk)
            found = incidents({"score": scores, "served": np.full(len(scores), 0.9)}, kind="score", drift=False)
            late = [index - before + 1 for index, health in found if health == "missing" and index >= before]
            delays.append(min(late, default=np.inf))
        median = verdict(np.median(delays), target, False)
        yield f"a risk that rises to {risk:.0%}, {trials} trials: median delay {median}"


def _daily_cycle(per_minute=100):
    times = _DAY + np.arange(0, 14 * _DAY, 60 / per_minute)
    errors = np.abs(np.random.default_rng(0).normal(size=len(times))) * (1 + 0.4 * np.sin(2 * np.pi * times / _DAY))
    found = incidents({"score": errors, "time": times}, kind="score", drift=False)
    second = sum(index >= len(times) / 2 for index, _ in found)
    yield f"a daily cycle of ±40%: {len(found) - second} incidents in the first week; then {verdict(second, 0, False)}"


def _commit_bytes(commits=500):
    """What a worker sends Redis for a single event. Under `period = "0s"`, periods close as often as they can."""

    def measure(period, build):
        random = np.random.default_rng(0)
        with deployment(build, {"m": {"period": period}}) as (server, _):
            last_id = add_quickly(server, ({"loss": loss} for loss in random.random(20_000).tolist()))
            until(lambda: server.client.hget(CURRENT, "last_id") == last_id)
            before = server.client.info("stats")["total_net_input_bytes"]
            for loss in random.random(commits).tolist():
                last_id = server.client.xadd(STREAM, {"loss": loss})
                until(lambda last_id=last_id: server.client.hget(CURRENT, "last_id") == last_id, pause=0.01)
            return [(server.client.info("stats")["total_net_input_bytes"] - before) / commits]

    for period in ("2s", "0s"):
        found = measured(1, partial(measure, period))
        yield f"bytes a commit, with period = {period}: {found.medians[0]:,.0f}"
        yield from found.against("bytes")


def health(runs, *rows):
    folder = ROOT.parent / "shared" / "data"
    streams = real_streams(folder) if folder.is_dir() else {}
    for row in rows or ROWS:
        if row not in ("untouched", "faults"):
            yield from ROWS[row]()
        elif streams:
            yield from ROWS[row](streams)
        else:
            yield f"{row} is skipped: ../shared/data is absent"


ROWS = {
    "untouched": _untouched,
    "faults": _faults,
    "independent": _on_target,
    "delays": _delays,
    "cycle": _daily_cycle,
    "bytes": _commit_bytes,
}
