"""The verdict on a new model: how soon it comes, and how often it is false. It is looked at every 50 events."""

import numpy as np

from benchmarks.harness import verdict
from cpstream import Calibrator
from tests.support.workers import ROOT

_EVENTS = 8000


def first_verdict(random, live, new, share):
    """The first verdict, and after how many cases. `share` of them go to a canary; with None it is a shadow."""
    calibrator = Calibrator(kind="score", methods=["split"], window=100, max_models=2, drift=False, risk_alarm=False)
    calibrator.record(score=[0, 0], model=["live", "new"], warm=True)
    if share is None:
        scores, models, step = np.column_stack([live, new]).ravel(), np.tile(["live", "new"], len(live)), 100
    else:
        chosen = random.random(len(live)) < share
        scores, models, step = np.where(chosen, new, live), np.where(chosen, "new", "live"), 50
    for look, start in enumerate(range(0, len(scores), step), 1):
        calibrator.record(score=scores[start : start + step], model=models[start : start + step])
        if (found := calibrator.state(model="new").verdict) != "undecided":
            return found, 50 * look
    return "undecided", np.inf


def _trials(count, draw, share):
    """The shares of runs called worse and called better, and the median cases to a verdict."""
    randoms = map(np.random.default_rng, range(count))
    found, cases = zip(*(first_verdict(random, *draw(random), share) for random in randoms), strict=True)
    decided = [each for each in cases if each < np.inf]
    return found.count("worse") / count, found.count("better") / count, np.median(decided) if decided else np.inf


def _rates(live, new, events=_EVENTS):
    return lambda random: 1.0 * (random.random((2, events)) < [[live], [new]])


def _prices():
    """Draws of the errors of `dnn` and `lear` from a random start, as they are and shuffled between the two."""
    table = np.loadtxt(ROOT.parent / "shared/data/two_models.csv", delimiter=",", skiprows=1, usecols=(1, 2, 3))
    errors = np.abs(table[:, 1:] - table[:, :1])

    def unequal(random):
        start = random.integers(len(errors) - _EVENTS)
        return errors[start : start + _EVENTS].T

    return unequal, lambda random: random.permuted(unequal(random), axis=0)


def comparing(runs):
    count = 80 * runs
    drift = np.exp(np.sin(np.arange(_EVENTS) / 500))
    unequal = [("error rates of 6% against 3%, a 10% canary", _rates(0.03, 0.06, 5 * _EVENTS), 0.1)]
    equal = [
        ("normal, a shadow", lambda random: np.abs(random.normal(size=(2, _EVENTS))), None),
        ("log-normal, a 10% canary", lambda random: random.lognormal(size=(2, _EVENTS)), 0.1),
        ("Pareto tails of index 1.5, a 2% canary", lambda random: random.pareto(1.5, (2, _EVENTS)), 0.02),
        ("3% errors, a 2% canary", _rates(0.03, 0.03), 0.02),
        ("0.3% errors, a 10% canary", _rates(0.003, 0.003), 0.1),
        ("a shared drift, a 10% canary", lambda random: drift * random.exponential(size=(2, _EVENTS)), 0.1),
    ]
    if (ROOT.parent / "shared" / "data").is_dir():
        prices, shuffled = _prices()
        unequal[:0] = [("lear against dnn, a shadow", prices, None), ("lear against dnn, a 10% canary", prices, 0.1)]
        equal.append(("real errors, a 10% canary", shuffled, 0.1))

    for title, draw, share in unequal:
        worse, better, cases = _trials(count, draw, share)
        yield f"{title}, {count} runs: worse {worse:.0%}, better {better:.0%}, after a median of {cases:,.0f} cases"
    for title, draw, share in equal:
        worse, better, _ = _trials(count, draw, share)
        false = verdict(worse + better, 0.05, False)
        yield f"equal models, {title}, {count} runs: worse {worse:.1%}, better {better:.1%}; false {false}"
