"""The adaptive methods beside `split`, with a window of 1,000 and the first 1,000 events left out."""

import numpy as np

from benchmarks.harness import medians, seconds, verdict
from cpstream.containers import SortedValues
from tests.methods.simulation import method, pinball, real_streams, synthetic_streams, thresholds, worst_stretch
from tests.support.workers import ROOT

_METHODS = "split", "aci", "pid", "auto"
_CASES = (0.1, 0), (0.1, 24), (0.01, 0), (0.1, 1000)  # α, and how many events late the labels are


def _runs(streams, name, alpha, lag):
    return [(scores, thresholds(method(name, alpha), scores, lag=lag)) for scores in streams]


def _pinball(runs, alpha):
    """The geometric mean over the streams."""
    return np.exp(np.mean([np.log(pinball(scores, found, alpha)) for scores, found in runs]))


def _table(streams):
    """Yields the rows, and returns the last method's greatest share missed and its pinball ratios."""
    yield "| method | α = 0.1: missed | worst 500 | pinball | 24 late | α = 0.01 | 1,000 late | most infinite |"
    for name in _METHODS:
        cases = [_runs(streams, name, alpha, lag) for alpha, lag in _CASES]
        losses = np.array([_pinball(runs, alpha) for runs, (alpha, _) in zip(cases, _CASES, strict=True)])
        if name == "split":
            baseline = losses
        missed = [(scores > found)[1000:] for scores, found in cases[0]]
        shares = [each.mean() for each in missed]
        infinite = max(np.isinf(found[1000:]).mean() for runs in cases[:3] for _, found in runs)
        cells = [
            f"{min(shares):.1%} to {max(shares):.1%}",
            f"{np.mean([worst_stretch(each, 500) for each in missed]):.1%}",
            *(f"{ratio:.2f}" for ratio in losses / baseline),
            f"{infinite:.0%}" if infinite else "none",
        ]
        yield f"| `{name}` | {' | '.join(cells)} |"
    yield f"{name}: at α = 0.01 it misses at most {max((s > found)[1000:].mean() for s, found in cases[2]):.2%}"
    return max(shares), losses / baseline


def _microseconds(name, scores):
    controller = method(name, 0.1).start()
    window = SortedValues(np.array(scores[:1000]))

    def work():
        for score in scores:
            controller.learn(window, score, controller.offer(window))

    return seconds(work) / len(scores) * 1e6


def adaptive(runs):
    yield "Pinball loss is the geometric mean of its ratio to split's. 'Most infinite' leaves out '1,000 late'."
    folder = ROOT.parent / "shared" / "data"
    if folder.is_dir():
        yield "the seven real streams"
        missed, ratios = yield from _table(list(real_streams(folder).values()))
        yield f"auto: most missed {verdict(missed, 0.105, False)}; pinball {verdict(ratios[0], 0.62, False)}"
        yield f"auto: 24 late {verdict(ratios[1], 1.05, False)}; at α = 0.01 {verdict(ratios[2], 0.6, False)}"
    else:
        yield "the real streams are skipped: ../shared/data is absent"
    yield "nine synthetic streams"
    yield from _table(list(synthetic_streams(seed=1).values()))
    yield "independent scores: half-normal, uniform and log-normal"
    random = np.random.default_rng(0)
    independent = [np.abs(random.normal(size=30_000)), random.random(30_000), random.lognormal(size=30_000)]
    _, ratios = yield from _table(independent)
    yield f"auto: greatest cost {verdict(ratios.max(), 1.03, False)}"
    scores = independent[0][:10_000].tolist()
    for name in _METHODS[1:]:
        yield f"{name}: offer and learn take {medians(runs, lambda name=name: _microseconds(name, scores)):.1f} µs"
