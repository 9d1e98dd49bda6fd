"""`health`: what would have paged on real streams, and how soon a fault is found."""

from collections import Counter
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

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
    """Each incident that these events open, as the index of its event and its health. NaN is an absent field."""
    feeder = Calibrator(**settings)._feeder
    found = []
    for index, cells in enumerate(zip(*(column.tolist() for column in columns.values()), strict=True)):
        row = {name: cell for name, cell in zip(columns, cells, strict=True) if cell == cell}
        feeder.core.take(feeder._decoder.decode(row, Origin((0, index), row.get("time", 0.0), index)))
        if feeder.core.changes.records:
            changes = feeder.core.collect().records
            found += [(index, change.figures["health"]) for change in changes if change.type == "incident"]
    return found


def _untouched(streams):
    for method, most in (("split", 17), ("auto", 2)):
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
    """An incident that the untouched stream has too does not count, so a place within a long one is a miss."""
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
    for risk, target in ((0.3, 300), (0.15, 1300)):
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


def _budgets(events=1_000_000, runs=40):
    random = np.random.default_rng(0)
    for title, losses, top in (
        ("0/1", 1.0 * (random.random(events) < 0.1), 1),
        ("skewed", random.lognormal(np.log(0.1) - 0.5, 1, events), 100),
    ):
        found = [health for _, health in incidents({"loss": losses}, budget=0.1, max_loss=top, drift=False)]
        yield f"{events:,} {title} losses whose mean is the budget: {verdict(found.count('over_budget'), 2, False)}"

    pages = []
    for _ in range(runs):  # approvals with a risk of 5%, until a quarter more of all cases go wrong
        certainty = random.beta(5, 1, 8000)
        is_wrong = (random.random(8000) > certainty**0.5) | ((np.arange(8000) >= 5000) & (random.random(8000) < 0.25))
        found = incidents({"certainty": certainty, "loss": 1.0 * is_wrong}, kind="decision", alphas=[0.05], window=3000)
        pages.append(any(index >= 5000 and health == "missing" for index, health in found))
    yield f"a breach of an approval budget, {runs} runs: pages in {verdict(np.mean(pages), 0.9)}"


def _healthy_feeds(days=45, per_hour=120):
    """Each is judged after the time that it may take to become usual."""
    random = np.random.default_rng(0)
    times = 4 * _DAY + np.sort(random.uniform(0, days * _DAY, days * 24 * per_hour))  # from a Monday
    errors = random.exponential(size=len(times))

    def late(label_times):
        cases = np.arange(len(times), dtype=float)
        none = np.full(len(times), np.nan)
        halves = {"id": (cases, cases), "y_pred": (errors, none), "y_true": (none, 2 * errors)}
        columns = {name: np.concatenate(pair) for name, pair in (halves | {"time": (times, label_times)}).items()}
        order = np.argsort(columns["time"], kind="stable")
        return {name: column[order[columns["time"][order] <= times[-1]]] for name, column in columns.items()}

    is_weekday = (times / _DAY - 4) % 7 < 5
    sampled = np.where(random.random(len(times)) < 0.05, times + random.exponential(1800, len(times)), np.inf)
    for title, columns, settling in (
        (
            "one bad event in 500",
            {"score": np.where(random.random(len(times)) < 0.002, np.nan, errors), "time": times},
            0,
        ),
        ("labels for 5%", late(sampled), 0),
        ("labels each night", late(np.ceil(times / _DAY) * _DAY), 7),
        ("a rest at weekends", {"score": errors[is_weekday], "time": times[is_weekday]}, 30),
    ):
        found = [(columns["time"][at], health) for at, health in incidents(columns, kind="score", label_timeout="7d")]
        blind = [time - times[0] > settling * _DAY for time, health in found if health == "blind"]
        pages = sum(health == "missing" for _, health in found)
        yield f"{title}: blind {verdict(sum(blind), 0, False)}, and {len(blind) - sum(blind)} before; {pages} missing"


def _shifts(folder):
    """The first half of the series was there to choose constants on, and the second was not."""
    prices, two, flights, mmlu = (
        pd.read_csv(folder / f"{name}.csv") for name in ("electricity_prices", "two_models", "flights", "mmlu")
    )
    coco = np.load(folder / "coco.npz")["sgmd"]
    top = mmlu.select_dtypes(float).max(axis=1)
    halves = {"first": [prices["y_pred"], two["lear"], coco[:, 0]], "second": [two["dnn"], flights["y_pred"], top]}

    def shifted(predictions):
        columns = {"id": np.arange(len(predictions), dtype=float), "y_pred": np.asarray(predictions, dtype=float)}
        holdout = {"id": np.nan, "y_pred": np.nan, "score": 1.0, "cp_warm": 1.0}
        columns = {
            name: np.append(np.full(20, value), columns.get(name, np.full(len(predictions), np.nan)))
            for name, value in holdout.items()
        }
        return {index - 20 for index, _ in incidents(columns, kind="score", label_timeout="30d")}

    def is_found(good, bad, place, untouched):
        return bool(shifted(np.append(good[:place], bad[place : place + _FOUND_WITHIN])) - untouched)

    for half, all_series in halves.items():
        series = [(np.asarray(each, dtype=float), shifted(each)) for each in all_series]
        count = sum(len(each) for each, _ in series)
        rate = 100_000 * sum(len(untouched) for _, untouched in series) / count
        yield f"the {half} half, {count:,} predictions: incidents in 100,000 {verdict(rate, 3, False)}"
        for title, spoil in (
            ("a constant", np.zeros_like),
            ("times 100", lambda x: x * 100),
            ("/ 100", lambda x: x / 100),
        ):
            found = [
                is_found(each, spoil(each), place, untouched)
                for each, untouched in series
                for place in range(1500, len(each) - _FOUND_WITHIN, _FAULT_EVERY)
            ]
            yield f"  {title}, at {len(found)} places: found {verdict(np.mean(found), 0.95)}"
    for broken in ("no_distance", "kilometres"):
        good = flights["y_pred"].to_numpy()
        found = [
            is_found(good, flights[broken].to_numpy(), place, shifted(good)) for place in range(5000, 29_000, 6000)
        ]
        yield f"flights, {broken}: found at {sum(found)} of {len(found)} places"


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
        if row not in ("untouched", "faults", "shifts"):
            yield from ROWS[row]()
        elif streams:
            yield from ROWS[row](folder if row == "shifts" else streams)
        else:
            yield f"{row} is skipped: ../shared/data is absent"


ROWS = {
    "untouched": _untouched,
    "faults": _faults,
    "independent": _on_target,
    "delays": _delays,
    "budgets": _budgets,
    "feeds": _healthy_feeds,
    "shifts": _shifts,
    "cycle": _daily_cycle,
    "bytes": _commit_bytes,
}
