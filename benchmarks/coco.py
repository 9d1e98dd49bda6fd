"""The MS-COCO experiment of Snell and Griffiths (2025), through `Calibrator`.

Each trial splits the 4,952 images at random, into 1,000 to calibrate and the rest to test. An image's loss is its
false-negative rate, and a trial fails if the mean test loss exceeds α.

`python -m benchmarks.coco TRIALS` runs another number of trials than the paper's 10,000.
"""

import json
import math
import sys

import numpy as np

from cpstream import Calibrator, scores
from tests.support.workers import ROOT

_ALPHA, _CONFIDENCE, _N = 0.1, 0.95, 1000
# The paper's RCPS keeps the mean loss below α by Hoeffding's margin, which is what `crc` does at this lower α.
_HOEFFDING = round((_N * (_ALPHA - math.sqrt(-math.log(1 - _CONFIDENCE) / (2 * _N))) + 1) / (_N + 1), 6)
_ROWS = {  # a method, its α, and the paper's share of failures and mean set size
    "crc": ("crc", _ALPHA, "45.0%, 2.92"),
    "hpd": ("hpd", _ALPHA, "5.4%, 3.04"),
    "RCPS with Hoeffding's bound": ("crc", _HOEFFDING, "0.0%, 3.57"),
    "rcps": ("rcps", _ALPHA, "not run"),
}


class _Totals:
    """Sums over chosen images of the weights of their values that are at most a threshold."""

    def __init__(self, values, weights):
        """Each has an array for every image."""
        owners = np.repeat(np.arange(len(values)), list(map(len, values)))
        order = np.argsort(np.concatenate(values))
        self._values, self._weights = np.concatenate(values)[order], np.concatenate(weights)[order]
        self._owners = owners[order]

    def up_to(self, threshold, chosen):
        stop = self._values.searchsorted(threshold, side="right")
        return self._weights[:stop][chosen[self._owners[:stop]]].sum()


def experiment(probs, labels, trials):
    """By [row, trial], the test images' mean loss and their mean set size."""
    steps = list(map(scores.false_negative_steps, probs, labels))
    events = np.array([json.dumps(each.tolist()) for each in steps], dtype=object)
    found = _Totals(steps, [np.full(len(each), 1 / len(each)) for each in steps])
    included = _Totals(1 - probs, np.ones_like(probs))
    calibrator = Calibrator(
        kind="curve",
        window=_N,
        alphas=[_ALPHA, _HOEFFDING],
        confidence=_CONFIDENCE,
        methods=["crc", "hpd", "rcps"],
        judge_every=_N,
        drift=False,
        risk_alarm=False,
    )
    random, tests = np.random.default_rng(0), len(probs) - _N
    losses, sizes = np.empty((2, len(_ROWS), trials))
    for trial in range(trials):
        is_test = random.permutation(len(probs)) >= _N
        calibrator.record(steps=events[~is_test].tolist(), warm=True)  # which replaces the whole window
        for place, (method, alpha, _) in enumerate(_ROWS.values()):
            threshold = calibrator.threshold(alpha, method)
            losses[place, trial] = 1 - found.up_to(threshold, is_test) / tests
            sizes[place, trial] = included.up_to(threshold, is_test) / tests
    # The totals are a short cut, so the last of them is checked against the sets themselves.
    sets, truth = scores.label_set(probs[is_test], threshold), labels[is_test] == 1
    assert math.isclose(sizes[-1, -1], sets.sum(axis=1).mean())
    assert math.isclose(losses[-1, -1], ((truth & ~sets).sum(axis=1) / truth.sum(axis=1)).mean())
    return losses, sizes


def main(runs=1, trials=10_000):
    path = ROOT.parent / "shared" / "data" / "coco.npz"
    if not path.is_file():
        yield "skipped: ../shared/data is absent"
        return
    with np.load(path) as coco:
        losses, sizes = experiment(coco["sgmd"].astype(float), coco["labels"], trials)
    yield f"{trials:,} trials, α = {_ALPHA}, β = {_CONFIDENCE}"
    for row, failed, size in zip(_ROWS, (losses > _ALPHA).mean(axis=1), sizes.mean(axis=1), strict=True):
        error = math.sqrt(failed * (1 - failed) / trials)
        yield f"{row}: fails {failed:.2%} ± {error:.2%}, mean set size {size:.2f} (the paper: {_ROWS[row][2]})"


if __name__ == "__main__":
    print(*main(1, *map(int, sys.argv[1:])), sep="\n")
