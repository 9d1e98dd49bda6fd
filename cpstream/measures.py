"""The formulas by which a prediction and its label become a score, and a threshold becomes a set.

The worker and `cpstream.scores` both use these, so a service's sets match the worker's scores to the bit. Nothing
here checks its arguments.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cpstream._arrays import Floats

PROBABILITY_TOLERANCE = 1e-4
"""A probability this far outside 0 to 1 is a model's rounding error, and is clipped."""


MOST_MASS = 1.05
"""What the probabilities of a distribution may sum to, once they have been rounded."""


class IntervalMeasure(NamedTuple):
    """A score for a predicted quantity. A point prediction is given as lower = upper."""

    needs: tuple[str, ...]
    """The event fields of the prediction."""
    score: Callable[[Floats, Floats, Floats, Floats], Floats]
    """Of (y_true, lower, upper, scale)."""
    margins: Callable[[Any], tuple[Any, Any]]
    """How far the set at a threshold reaches below `lower` and above `upper`, in units of the scale."""

    def interval(self, lower: Floats, upper: Floats, threshold: Any, scale: Floats) -> tuple[Floats, Floats]:
        below, above = self.margins(threshold)
        return lower - below * scale, upper + above * scale


class ClassMeasure(NamedTuple):
    """A score for class probabilities. The set at a threshold is the classes whose score is at most that."""

    scores: Callable[[Floats], Floats]
    """The score that each class would get if it were the true one. Classes run along the last axis."""
    needs: tuple[str, ...] = ("probs",)


def _outside(y_true: Floats, lower: Floats, upper: Floats, scale: Floats) -> Floats:
    return np.maximum(lower - y_true, y_true - upper) / scale


def _signed_root(threshold: Any) -> Any:
    return np.copysign(np.sqrt(np.abs(threshold)), threshold)


def mass_above(probs: Floats) -> Floats:
    """For each class, the total probability of the classes that are more likely."""
    order = np.argsort(-probs, axis=-1)
    descending = np.take_along_axis(probs, order, axis=-1)
    totals = np.zeros_like(descending)
    # Tied classes enter a set together, so each takes the total at the start of its run.
    totals[..., 1:] = np.cumsum(descending[..., :-1], axis=-1) * (descending[..., 1:] != descending[..., :-1])
    scores = np.empty_like(totals)
    np.put_along_axis(scores, order, np.maximum.accumulate(totals, axis=-1), axis=-1)
    return scores


def _log_loss(probs: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return 0.0 - np.log(probs)


def _brier(probs: Floats) -> Floats:
    squares = probs * probs
    others: Floats = squares.sum(axis=-1, keepdims=True) - squares
    return (others + (1 - probs) ** 2) / 2


def _zero_one(probs: Floats) -> Floats:
    wrong: Floats = (np.arange(probs.shape[-1]) != probs.argmax(axis=-1, keepdims=True)).astype(np.float64)
    return wrong


INTERVAL_MEASURES = {
    "absolute": IntervalMeasure(("y_pred",), _outside, lambda t: (t, t)),
    "squared": IntervalMeasure(("y_pred",), lambda *event: _outside(*event) ** 2, lambda t: (_signed_root(t),) * 2),
    "above": IntervalMeasure(("y_pred",), lambda y, _, upper, scale: (y - upper) / scale, lambda t: (np.inf, t)),
    "below": IntervalMeasure(("y_pred",), lambda y, lower, _, scale: (lower - y) / scale, lambda t: (t, np.inf)),
    "quantile": IntervalMeasure(("y_lower", "y_upper"), _outside, lambda t: (t, t)),
}

CLASS_MEASURES = {
    "probability": ClassMeasure(lambda probs: 1 - probs),
    "adaptive": ClassMeasure(mass_above),
    "log_loss": ClassMeasure(_log_loss),
    "brier": ClassMeasure(_brier),
    "zero_one": ClassMeasure(_zero_one),
}

MEASURES: dict[str, IntervalMeasure | ClassMeasure] = INTERVAL_MEASURES | CLASS_MEASURES
