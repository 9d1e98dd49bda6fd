"""The measures, for one event.

`cpstream.measures` has them for arrays, as `cpstream.scores` needs. A service's sets must match the worker's scores, so
a test holds the two equal to the bit.
"""

import math
from collections.abc import Sequence

import numpy as np
from librt.vecs import vec

from cpstream.containers import as_array, filled, is_finite, numpy_sum
from cpstream.events.decoded import Forecast
from cpstream.schema import Mistake, Reason, Unusable, spell


def interval_score(measure: str, forecast: Forecast, label: float) -> float:
    """How far the label lies outside a point prediction or two quantiles. NaN if both are the same infinity."""
    below = forecast.lower - label
    above = label - forecast.upper
    if measure == "above":
        return above / forecast.scale + 0.0
    if measure == "below":
        return below / forecast.scale + 0.0
    if math.isnan(below) or math.isnan(above):
        return math.nan
    outside = max(below, above) / forecast.scale + 0.0
    return outside * outside if measure == "squared" else outside


def interval_width(measure: str, forecast: Forecast, threshold: float) -> float:
    """The width of the labels whose score is at most the threshold, or NaN if they are unbounded."""
    if measure == "above" or measure == "below" or measure == "zero_one":  # whose classes are unknown here
        return math.nan
    reach = threshold
    if measure == "squared":
        reach = math.copysign(math.sqrt(abs(threshold)), threshold)
    width = (forecast.upper + reach * forecast.scale) - (forecast.lower - reach * forecast.scale)
    return max(width, 0.0) if width < math.inf else math.nan


def forecast_loss(measure: str, forecast: Forecast, label: float, alpha: float) -> tuple[str, float]:
    """A loss that is lower for a better point prediction or pair of quantiles, and its name. No `scale` is in it."""
    error = interval_score(measure, Forecast(forecast.lower, forecast.upper, 1.0, forecast.probs), label)
    if measure == "above" or measure == "below":
        return "pinball loss", max((1 - alpha) * error, -alpha * error)
    if measure == "quantile" or forecast.lower != forecast.upper:
        outside = max(forecast.lower - label, 0.0) + max(label - forecast.upper, 0.0)
        return "interval score", forecast.upper - forecast.lower + 2 / alpha * outside
    return "squared error" if measure == "squared" else "absolute error", error


def brier_loss(probs: vec[float], label: float) -> float:
    """A proper score, which no model can lower by overstating its confidence."""
    return class_scores("brier", probs)[int(label)]


def class_scores(measure: str, probs: vec[float]) -> vec[float]:
    """The score that each class would get if it were the true one."""
    if measure == "adaptive":
        return _mass_above(probs)
    if measure == "log_loss":
        with np.errstate(divide="ignore"):  # NumPy's logarithm may differ from the C library's in its last bit
            return vec[float](0.0 - np.log(as_array(probs)))
    if measure == "brier":
        squares = numpy_sum(vec[float]([p * p for p in probs]))
        return vec[float]([((squares - p * p) + (1 - p) * (1 - p)) / 2 for p in probs])
    if measure == "zero_one":
        scores = filled(len(probs), 1.0)
        scores[top_class(probs)] = 0.0
        return scores
    return vec[float]([1 - p for p in probs])


def _mass_above(probs: vec[float]) -> vec[float]:
    """For each class, the total probability of the classes that are more likely."""
    mass: dict[float, float] = {}
    total = 0.0
    for p in sorted(probs, reverse=True):
        mass.setdefault(p, total)
        total += p
    return vec[float]([mass[p] for p in probs])


# What the kinds that take class probabilities share.


def is_index(label: float, count: int) -> bool:
    return 0 <= label < count and label == math.floor(label)


def true_class(label: float, probs: vec[float]) -> int:
    """The label as an index into `probs`. Raises `Unusable` if it is none."""
    count = len(probs)
    if is_index(label, count):
        return int(label)
    detail = f"y_true {spell(label)} is not an index into {count} probs"
    if not is_finite(label) or label != math.floor(label):
        raise Unusable(Reason.OUT_OF_RANGE, detail)
    raise Mistake(f"{detail}; unless the classes are numbered from 0, list them in the setting classes")


def top_class(probs: vec[float]) -> int:
    """The most likely class, and of equals the first."""
    top = 0
    for index in range(1, len(probs)):
        if probs[index] > probs[top]:
            top = index
    return top


def label_group(label: float, class_names: Sequence[str]) -> str | None:
    """A label's group under `group_by = "y_true"`: its class's name, or else the number. None for NaN.

    >>> label_group(1.0, []), label_group(1.0, ["cat", "dog"])
    ('1', 'dog')
    """
    if math.isnan(label):
        return None
    return class_names[int(label)] if class_names else spell(label)
