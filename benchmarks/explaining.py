"""`explaining`: how often a fault's segment is named, how often a wrong one is, and how long that takes."""

import time
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.harness import verdict
from cpstream import Client, backtest
from tests.support.servers import RedisServer, default_program
from tests.support.storing import Owner
from tests.support.workers import ROOT

_BEFORE, _SINCE = 7000, 3000


def _named(cases, segments, is_late=False):
    settings = {"kind": "score", "segments": segments, "methods": ["split"], "drift": False}
    since = _BEFORE
    if is_late:  # so that only the waiting halves have the segments
        cases = cases.assign(id=np.arange(len(cases)))
        halves = [cases.drop(columns="y_true"), cases[["id", "y_true"]]]
        holdout = cases[["y_true", "y_pred"]][:1000].assign(cp_warm=1)
        since += len(holdout) + len(cases)
        cases, settings = (
            pd.concat([holdout, *halves]).assign(time=1e9),
            settings | {"label_timeout": "1d", "period": "0s"},
        )
    return [segment.where for segment in backtest(cases, **settings).explain(since=since).segments]


def _faults(flights, segments, runs):
    random = np.random.default_rng(0)

    def sample():
        return flights.sample(_BEFORE + _SINCE, random_state=random).reset_index(drop=True)

    def spoilt(cases, is_hit):
        is_hit = is_hit & (cases.index >= _BEFORE) & (random.random(len(cases)) < 0.5)
        return cases.assign(y_true=cases["y_true"] + 60 * is_hit)

    for size, is_late in ((1, False), (2, False), (1, True)):
        shares = [flights.value_counts(list(fields), normalize=True) for fields in combinations(segments, size)]
        wheres = [
            dict(zip(each.index.names, values, strict=True))
            for each in shares
            for values in each[each.between(0.03, 0.3)].index
        ]
        right = []
        for where in random.choice(wheres, runs):
            cases = sample()

            def holds(where, cases=cases):
                return (cases[list(where)] == pd.Series(where)).all(axis=1)

            named = _named(spoilt(cases, holds(where)), segments, is_late)
            is_same = bool(named) and " to " not in str(named[0]) and holds(named[0]).equals(holds(where))
            right.append(is_same)
        title = ("one value", "a pair of values")[size - 1] + (", with late labels" if is_late else "")
        yield f"a fault in {title}, {runs} runs: named first in {verdict(np.mean(right), 0.9)}"

    starts = np.linspace(0, len(flights) - _BEFORE - _SINCE, runs).astype(int)
    in_order = [flights[start:][: _BEFORE + _SINCE].reset_index(drop=True) for start in starts]
    for title, everywhere in (("no fault", False), ("a fault everywhere", True)):
        shuffled = np.mean([bool(_named(spoilt(sample(), everywhere), segments)) for _ in range(runs)])
        real = np.mean([bool(_named(spoilt(cases, everywhere), segments)) for cases in in_order])
        yield f"{title}: a segment is named in {verdict(shuffled, 0.05, False)}; in their real order, {real:.3g}"


def _seconds(count):
    """Through a real server. Each period has 50 cases, so all are kept."""
    random = np.random.default_rng(0)
    cases = {f"field{size}": random.integers(size, size=count) for size in (2, 3, 4, 5, 8, 12, 20, 50, 200, 5000)}
    settings = {"kind": "score", "period": "0s", "segments": list(cases), "cases": count, "timeline": 0}
    with TemporaryDirectory() as folder:
        server = RedisServer(default_program(), Path(folder)).start()
        try:
            owner = Owner(server.url, **settings).catch_up()
            with Client(server.url, timeout=60) as client:
                for part in np.array_split(np.arange(count), [int(0.7 * count)]):
                    time.sleep(0.01)
                    since = time.time()
                    columns = {name: values[part] for name, values in cases.items()}
                    client.record("m", columns, score=random.random(len(part)), pack=True)
                owner.catch_up()
                began = time.perf_counter()
                client.explain("m", since - 0.005)
                return time.perf_counter() - began
        finally:
            server.stop()


def explaining(_, runs="60"):
    path = ROOT.parent / "shared" / "data" / "flights.csv"
    if path.exists():
        flights = pd.read_csv(path)
        segments = [name for name in flights if name not in ("time", "y_true", "y_pred", "no_distance", "kilometres")]
        yield from _faults(
            flights[["y_true", "y_pred", *segments]].astype(dict.fromkeys(segments, str)), segments, int(runs)
        )
    small, large = _seconds(50_000), _seconds(500_000)
    yield f"seconds at 50,000 cases and 10 fields: {verdict(small, 2, False)}"
    yield f"at ten times the cases, times as long: {verdict(large / small, 15, False)}"
