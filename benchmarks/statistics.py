"""Seeded experiments. They time nothing, so they run once."""

import math

import numpy as np
from scipy import integrate, optimize, special

from benchmarks.harness import verdict
from cpstream import Calibrator
from tests.support import drift as simulate
from tests.support.electricity import records
from tests.support.workers import ROOT

_WINDOWS = 10_000


def _experiment(calibrator, events, true_risk, alpha, expected):
    """Each window replaces the one before it whole."""
    methods = "crc", "hpd", "rcps"
    found = np.empty((_WINDOWS, len(methods)))
    for row in found:
        calibrator.record(events())
        row[:] = [calibrator.threshold(alpha, method) for method in methods]
    least_safe = optimize.brentq(lambda threshold: true_risk(threshold) - alpha, 0, 100)
    for method, thresholds in zip(methods, found.T, strict=True):
        share = np.mean(thresholds < least_safe)
        line = (
            f"{method}: true risk above α in {share:.2%} ± {math.sqrt(share * (1 - share) / _WINDOWS):.2%} of windows"
        )
        line += f"; mean threshold {thresholds.mean():.3f}"
        if method in expected:
            error = math.sqrt(expected[method] * (1 - expected[method]) / _WINDOWS)
            line += (
                f"; expected {expected[method]:.1%}: {'met' if abs(share - expected[method]) <= 3 * error else 'SHORT'}"
            )
        yield "  " + line


def paper(runs):
    random, common = np.random.default_rng(0), {"methods": ["crc", "hpd", "rcps"], "drift": False}
    yield "n = 10, four uniform steps each, α = 0.4"
    yield from _experiment(
        Calibrator(kind="curve", window=10, alphas=[0.4], **common, judge_every=10),
        lambda: {"steps": random.random((10, 4))},
        lambda threshold: 1 - threshold,
        0.4,
        {"crc": 0.211, "hpd": 0.001},
    )
    yield "n = 200, score |x·z|, α = 0.1"
    yield from _experiment(
        Calibrator(kind="score", window=200, **common),
        lambda: {"score": np.abs(random.uniform(0, 4, 200) * random.normal(size=200))},
        lambda threshold: integrate.quad(lambda x: special.erfc(threshold / x / math.sqrt(2)) / 4, 0, 4)[0],
        0.1,
        {"crc": 0.466, "hpd": 0.032},
    )


def drift(runs):
    for every in (1e3, 1e4):
        smooth, tied = (simulate.events_between_false_alarms(every, ties, 20_000_000) for ties in (False, True))
        yield f"false_alarm_every {every:,.0f}: one in {smooth:,.0f} events, and with heavy ties {tied:,.0f}"
    for healthy in (3000, 200_000):
        delays = simulate.delays(healthy, 1, trials=1000)
        yield (
            f"one-sigma shift after {healthy:,} healthy events: median delay {verdict(np.median(delays), 100, False)}; "
            f"never found {np.isinf(delays).mean():.1%}"
        )


def electricity(runs):
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        yield "skipped: ../shared/data is absent"
        return
    for lag in (0, 24):
        for method, r in records(folder, lag).items():
            yield (
                f"lag {lag} {method}: missed {r.missed:.2%}, worst 500 {r.worst_stretch:.1%}, "
                f"infinite {r.infinite:.1%}, median threshold {r.median_threshold:.2f}"
            )
