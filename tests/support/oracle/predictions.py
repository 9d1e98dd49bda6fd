"""A prediction: the value that it makes with a label, and the size of its set at a threshold."""

import math
from functools import reduce
from operator import add
from typing import NamedTuple

from tests.support.oracle.values import require, spell


class Interval(NamedTuple):
    """Two quantiles, or a point, for which they are equal."""

    measure: str
    lower: float
    upper: float
    scale: float

    def value(self, label):
        below, above = (self.lower - label) / self.scale + 0.0, (label - self.upper) / self.scale + 0.0
        require(not math.isnan(below) and not math.isnan(above), "not_a_number")
        return {"above": above, "below": below, "squared": above * above}.get(self.measure, max(below, above))

    def watched(self, settings):
        return sum(min(max(end, -1e100), 1e100) / 2 for end in (self.lower, self.upper))

    def size(self, threshold):
        """The width, or None if the set is unbounded."""
        if self.measure in ("above", "below") or math.isinf(self.lower):
            return None
        if self.measure == "squared":
            width = 2 * self.scale * math.sqrt(max(threshold, 0))
        else:
            width = (self.upper + threshold * self.scale) - (self.lower - threshold * self.scale)
        return max(width, 0.0) if width < math.inf else None


class Probabilities(NamedTuple):
    measure: str
    probs: list
    names: list | None = None
    """The keys of an object that was sent to a calibrator with no `classes`."""

    def value(self, label):
        probs, true = self._with(label)
        if self.measure == "adaptive":
            return reduce(add, sorted((p for p in probs if p > probs[true]), reverse=True), 0.0)
        if self.measure == "log_loss":
            return 0.0 - math.log(probs[true]) if probs[true] else math.inf
        if self.measure == "brier":
            return reduce(add, ((p - (place == true)) ** 2 for place, p in enumerate(probs))) / 2
        if self.measure == "zero_one":
            return float(probs.index(max(probs)) != true)
        return 1 - probs[true]

    def decision(self, label, positive):
        """The certainty and the loss."""
        probs, true = self._with(label)
        if positive is None:
            return max(probs), float(probs.index(max(probs)) != true)
        probs, chosen = self._with(positive)
        return probs[chosen], float(label != positive)

    def watched(self, settings):
        if settings.kind == "decision":
            positive = settings.positive
            return max(self.probs) if positive is None else self.probs[(settings.classes or range(99)).index(positive)]
        return self.probs[1] if len(self.probs) == 2 else max(self.probs)

    @property
    def labels(self):
        return self.names or [float(place) for place in range(len(self.probs))]

    def size(self, threshold):
        return sum(self.value(label) <= threshold for label in self.labels)

    def _with(self, label):
        """The probabilities, and the label's place among them. A class that an object leaves out has 0."""
        if self.names:
            text = label if isinstance(label, str) else spell(label)
            return (self.probs, self.names.index(text)) if text in self.names else ([*self.probs, 0.0], len(self.probs))
        require(label.is_integer() and 0 <= label < len(self.probs), "out_of_range")
        return self.probs, int(label)
