"""The search for thresholds among the steps of a window's loss curves.

A threshold is −∞, +∞ or one of the steps. The steps are kept sorted, each with its height and its curve, so the losses
at any candidate are one `bincount` over the steps above it. A method accepts every candidate from some point on. The
window's mean loss at that point changes little, so a search starts where that mean is what it was after the last one.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from cpstream._arrays import Floats, Ints
from cpstream.methods.base import WindowMethod


class SortedSteps:
    """It holds the curves whose log indexes are from `first` up to `end`.

    Its arrays are replaced one at a time, so that only one of them is ever in memory twice.
    """

    def __init__(self, methods: Sequence[WindowMethod]) -> None:
        self._methods = methods
        self._last_means = [0.0] * len(methods)
        self.first = 0
        self.end = 0
        self._steps = np.empty(0)
        self._heights = np.empty(0)
        self._curves = np.empty(0, dtype=np.int32)  # counted from `first`

    def drop_before(self, first: int) -> None:
        gone = min(first, self.end) - self.first
        if gone:
            kept = self._curves >= gone
            self._steps = self._steps[kept]
            self._heights = self._heights[kept]
            self._curves = self._curves[kept]
            self._curves -= gone
        self.first = first
        self.end = max(self.end, first)

    def add(self, steps: Floats, heights: Floats, counts: Ints) -> None:
        """Merge in curves that have `counts` steps each. Ties stay in order of arrival, so sums don't vary."""
        curves = np.repeat(np.arange(len(counts), dtype=np.int32) + (self.end - self.first), counts)
        order = np.argsort(steps, kind="stable")
        positions = self._steps.searchsorted(steps[order], side="right")
        self._steps = np.insert(self._steps, positions, steps[order])
        self._heights = np.insert(self._heights, positions, heights[order])
        self._curves = np.insert(self._curves, positions, curves[order])
        self.end += len(counts)

    def losses_at(self, threshold: float, floors: Floats | float) -> Floats:
        above = int(self._steps.searchsorted(threshold, side="right"))
        losses = np.bincount(self._curves[above:], self._heights[above:], self.end - self.first)
        capped: Floats = np.minimum(losses + floors, self._methods[0].max_loss)
        return capped

    def thresholds(self, floors: Floats | float, weights: Floats | None) -> list[float]:
        """For each method, the lowest candidate that it accepts."""
        means = self._means_from_the_top(weights)
        found = []
        for index, method in enumerate(self._methods):
            guess = len(means) - int(means.searchsorted(self._last_means[index], side="right"))
            threshold = self._lowest_accepted(method, guess, floors, weights)
            above = len(means) - int(self._steps.searchsorted(threshold, side="right"))
            self._last_means[index] = float(means[above - 1]) if above else 0.0
            found.append(threshold)
        return found

    def _means_from_the_top(self, weights: Floats | None) -> Floats:
        """The window's mean loss when the highest step is above the threshold, the two highest, and so on."""
        if weights is None or not len(weights):
            shares = self._heights / max(self.end - self.first, 1)
        else:
            shares = self._heights * (weights / weights.sum())[self._curves]
        return shares[::-1].cumsum()

    def _lowest_accepted(
        self, method: WindowMethod, guess: int, floors: Floats | float, weights: Floats | None
    ) -> float:
        @cache
        def accepts(threshold: float) -> bool:
            return method.accepts(self.losses_at(threshold, floors), weights)

        return self._candidate(_first_true(lambda index: accepts(self._candidate(index)), guess, len(self._steps) + 1))

    def _candidate(self, index: int) -> float:
        """−∞, then each step, and then +∞."""
        if index == 0:
            return -math.inf
        if index > len(self._steps):
            return math.inf
        return float(self._steps[index - 1])


def _first_true(holds: Callable[[int], bool], guess: int, stop: int) -> int:
    """The least index below `stop` from which `holds`, or else `stop`. O(log of its distance from `guess`)."""
    stride = 1
    if holds(guess):
        high = guess
        while high - stride >= 0 and holds(high - stride):
            high -= stride
            stride *= 2
        low = max(high - stride + 1, 0)
    else:
        low = guess + 1
        while low + stride - 1 < stop and not holds(low + stride - 1):
            low += stride
            stride *= 2
        high = min(low + stride - 1, stop)
    return bisect_left(range(stop), True, low, high, key=holds)
