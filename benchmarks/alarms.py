"""The risk alarm: how soon it goes off, and how often it does so for nothing."""

import math

import numpy as np

from benchmarks.harness import verdict
from cpstream import Calibrator, backtest
from tests.methods.simulation import real_streams
from tests.support.risk import TOLERANCE, delays, events_between_false_alarms
from tests.support.workers import ROOT

_TRIALS, _EVENTS = 2000, 5_000_000
_TARGETS = {0.2: 818, 0.3: 182, 0.42: 76}  # median delays at α = 0.1, by the risk


def _plain_rule(losses, alpha):
    """The baseline: an alarm when any one of four CUSUMs reaches log(4·false_alarm_every)."""
    bets = np.array([[0.02], [0.07], [0.2], [0.5]])
    totals = np.log(1 + bets * (losses / (TOLERANCE * alpha) - 1)).cumsum(axis=1)
    sums = totals - np.minimum.accumulate(totals.clip(max=0), axis=1)
    return np.flatnonzero(sums.max(axis=0) >= math.log(4e9))[:1].tolist()


def _delays():
    for alpha, risk in [*((0.1, risk) for risk in (0.15, *_TARGETS)), (0.01, 0.02), (0.01, 0.03), (0.01, 0.1)]:
        trials = _TRIALS if alpha == 0.1 else _TRIALS // 4
        ours, plain = delays(alpha, risk, trials), delays(alpha, risk, trials, _plain_rule)
        median = verdict(np.median(ours), _TARGETS[risk], False) if risk in _TARGETS else f"{np.median(ours):.0f}"
        yield (
            f"α = {alpha}, risk {risk:.0%}, {trials:,} trials: median delay {median}; "
            f"the plain rule on the same draws {np.median(plain):.0f}"
        )


def _false_alarms():
    for alpha in (0.1, 0.01):
        for every in (1e3, 1e4):
            on_target, at_limit = (
                events_between_false_alarms(every, alpha, risk, _EVENTS) for risk in (alpha, TOLERANCE * alpha)
            )
            yield (
                f"α = {alpha}, false_alarm_every {every:,.0f}, {_EVENTS:,} events: one in {on_target:,.0f} "
                f"at a risk of α, and one in {at_limit:,.0f} at the limit"
            )


def _healthy_calibrator():
    random = np.random.default_rng(0)
    calibrator = Calibrator(kind="loss", alphas=[0.1, 0.01], methods=["split"], max_loss=100, budget=1, drift=False)
    for _ in range(_EVENTS // 100_000):
        calibrator.record(loss=random.exponential(size=100_000))
    alarms = (f"{name} {count}" for name, count in calibrator.state().fields.items() if "_alarms" in name)
    yield f"{_EVENTS:,} exponential losses whose mean is the budget, at the defaults: {', '.join(alarms)}"


def _real_streams():
    """Their misses come in bursts, so an alarm there is not a false one."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        yield "the real streams are skipped: ../shared/data is absent"
        return
    streams, methods = real_streams(folder).values(), ["split", "auto"]
    for lag in (0, 24):
        settings = {"kind": "score", "methods": methods, "label_lag": lag, "drift": False}
        hashes = [backtest({"score": scores}, **settings).calibrator.state().fields for scores in streams]
        counts = (f"{name} {sum(int(fields[f'risk_alarms:{name}:0.1']) for fields in hashes)}" for name in methods)
        yield f"alarms in {sum(map(len, streams)):,} real events, with labels {lag} late: {', '.join(counts)}"


def main(runs=1):
    yield "A delay of inf means that most trials ended first."
    yield from _delays()
    yield from _false_alarms()
    yield from _healthy_calibrator()
    yield from _real_streams()
