"""Score functions, each with the inverse that turns a threshold back into a prediction set.

For every pair, the truth is in the set exactly when its score is at most the threshold, to the last bit. A threshold
of +∞ gives the set of everything. All but `false_negative_steps` take arrays of examples; class probabilities run
along the last axis.

A function that sets classes apart takes one threshold, or one for each class, as `Client.class_thresholds` gives.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cpstream._arrays import Bools, Floats, as_floats, check_indexes
from cpstream.measures import CLASS_MEASURES, INTERVAL_MEASURES, MOST_MASS, PROBABILITY_TOLERANCE, mass_above

__all__ = [
    "above_interval",
    "above_score",
    "adaptive_score",
    "adaptive_set",
    "aps_score",
    "aps_set",
    "below_interval",
    "below_score",
    "brier_score",
    "false_negative_steps",
    "label_set",
    "log_loss",
    "log_loss_set",
    "probability_score",
    "quantile_interval",
    "quantile_score",
    "residual_interval",
    "residual_score",
    "squared_interval",
    "squared_score",
    "zero_one_loss",
]

_ROUNDING_STEPS = 8
"""How many floats a formula's result may lie from the exact answer."""


def residual_score(y_true: ArrayLike, y_pred: ArrayLike, scale: ArrayLike = 1.0) -> Floats:
    """|y_true − y_pred| / scale: the absolute residual or, with a scale, the normalised one. Measure `absolute`.

    >>> float(residual_score(7.0, 10.0, scale=2.0))
    1.5
    """
    return _score("absolute", y_true, scale, y_pred=y_pred)


def residual_interval(y_pred: ArrayLike, threshold: float, scale: ArrayLike = 1.0) -> tuple[Floats, Floats]:
    """The inverse of `residual_score`, as (lower, upper).

    >>> [float(end) for end in residual_interval(10.0, 1.5, scale=2.0)]
    [7.0, 13.0]
    """
    return _interval("absolute", threshold, scale, y_pred=y_pred)


def squared_score(y_true: ArrayLike, y_pred: ArrayLike, scale: ArrayLike = 1.0) -> Floats:
    """The square of `residual_score`. Measure `squared`."""
    return _score("squared", y_true, scale, y_pred=y_pred)


def squared_interval(y_pred: ArrayLike, threshold: float, scale: ArrayLike = 1.0) -> tuple[Floats, Floats]:
    """The inverse of `squared_score`, as (lower, upper).

    >>> [float(end) for end in squared_interval(10.0, 9.0)]
    [7.0, 13.0]
    """
    return _interval("squared", threshold, scale, y_pred=y_pred)


def above_score(y_true: ArrayLike, y_pred: ArrayLike, scale: ArrayLike = 1.0) -> Floats:
    """(y_true − y_pred) / scale: how far the truth lies above the prediction. Measure `above`."""
    return _score("above", y_true, scale, y_pred=y_pred)


def above_interval(y_pred: ArrayLike, threshold: float, scale: ArrayLike = 1.0) -> tuple[Floats, Floats]:
    """The inverse of `above_score`, as (−∞, upper).

    >>> [float(end) for end in above_interval(10.0, 3.0)]
    [-inf, 13.0]
    """
    return _interval("above", threshold, scale, y_pred=y_pred)


def below_score(y_true: ArrayLike, y_pred: ArrayLike, scale: ArrayLike = 1.0) -> Floats:
    """(y_pred − y_true) / scale: how far the truth lies below the prediction. Measure `below`."""
    return _score("below", y_true, scale, y_pred=y_pred)


def below_interval(y_pred: ArrayLike, threshold: float, scale: ArrayLike = 1.0) -> tuple[Floats, Floats]:
    """The inverse of `below_score`, as (lower, +∞)."""
    return _interval("below", threshold, scale, y_pred=y_pred)


def quantile_score(y_true: ArrayLike, y_lower: ArrayLike, y_upper: ArrayLike, scale: ArrayLike = 1.0) -> Floats:
    """How far the truth lies outside two predicted quantiles; negative inside them. Measure `quantile`.

    >>> quantile_score([1.0, 3.0], 2.0, 5.0)
    array([ 1., -1.])
    """
    return _score("quantile", y_true, scale, y_lower=y_lower, y_upper=y_upper)


def quantile_interval(
    y_lower: ArrayLike, y_upper: ArrayLike, threshold: float, scale: ArrayLike = 1.0
) -> tuple[Floats, Floats]:
    """The inverse of `quantile_score`, as (lower, upper). The set is empty where lower > upper."""
    return _interval("quantile", threshold, scale, y_lower=y_lower, y_upper=y_upper)


def probability_score(probs: ArrayLike, y_true: ArrayLike) -> Floats:
    """1 − the probability given to the true class, which `y_true` indexes. Measure `probability`.

    >>> probability_score([[0.25, 0.75], [0.5, 0.5]], [1, 0])
    array([0.25, 0.5 ])
    """
    return _true_class_score("probability", probs, y_true)


def label_set(probs: ArrayLike, threshold: ArrayLike) -> Bools:
    """The inverse of `probability_score` and of `false_negative_steps`: a mask over the labels.

    >>> label_set([0.125, 0.25, 0.625], threshold=0.75)
    array([False,  True,  True])
    """
    return _class_scores("probability", probs) <= as_floats(threshold, "threshold")


def aps_score(probs: ArrayLike, y_true: ArrayLike, draw: ArrayLike = 0.0) -> Floats:
    """Adaptive prediction sets that always hold the top class. Measure `adaptive`.

    The score is the total probability of the classes that are more likely than the true one. A uniform random
    `draw` for each example adds that share of the true class's own probability, unless it is the top class, which
    makes the sets a little smaller. Then draw in `aps_set` too, and send the score, since the measure takes no draw.

    >>> float(aps_score([0.125, 0.25, 0.625], 1)), float(aps_score([0.125, 0.25, 0.625], 1, draw=0.5))
    (0.625, 0.75)
    """
    check_indexes(probs=probs, y_true=y_true, draw=draw)
    return _of_true_class(_aps_scores(probs, draw), y_true)


def aps_set(probs: ArrayLike, threshold: ArrayLike, draw: ArrayLike = 0.0) -> Bools:
    """The inverse of `aps_score`: a mask over the classes.

    >>> aps_set([0.99, 0.007, 0.003], threshold=0.0)
    array([ True, False, False])
    """
    check_indexes(probs=probs, draw=draw)
    return _aps_scores(probs, draw) <= as_floats(threshold, "threshold")


def adaptive_score(probs: ArrayLike, y_true: ArrayLike) -> Floats:
    """The total probability of the classes at least as likely as the true one.

    Prefer `aps_score`: this one gives the most confident examples an empty set.

    >>> float(adaptive_score([0.125, 0.25, 0.625], 1))
    0.875
    """
    check_indexes(probs=probs, y_true=y_true)
    return _of_true_class(_mass_down_to(_probabilities(probs)), y_true)


def adaptive_set(probs: ArrayLike, threshold: ArrayLike) -> Bools:
    """The inverse of `adaptive_score`: a mask over the classes, which may be empty.

    >>> adaptive_set([0.125, 0.25, 0.625], threshold=0.9)
    array([False,  True,  True])
    """
    return _mass_down_to(_probabilities(probs)) <= as_floats(threshold, "threshold")


def log_loss(probs: ArrayLike, y_true: ArrayLike) -> Floats:
    """−ln of the probability given to the true class. Measure `log_loss`."""
    return _true_class_score("log_loss", probs, y_true)


def log_loss_set(probs: ArrayLike, threshold: ArrayLike) -> Bools:
    """The inverse of `log_loss`: a mask over the classes."""
    return _class_scores("log_loss", probs) <= as_floats(threshold, "threshold")


def brier_score(probs: ArrayLike, y_true: ArrayLike) -> Floats:
    """Half the squared distance from the probabilities to the truth; (p − y)² for two classes. Measure `brier`.

    >>> float(brier_score([0.75, 0.25], 1))
    0.5625
    """
    return _true_class_score("brier", probs, y_true)


def zero_one_loss(probs: ArrayLike, y_true: ArrayLike) -> Floats:
    """1 if the top class, the first of equals, is wrong, and otherwise 0. Measure `zero_one`."""
    return _true_class_score("zero_one", probs, y_true)


def false_negative_steps(probs: ArrayLike, is_true: ArrayLike) -> Floats:
    """One multi-label example's `steps`, whose loss at λ is the share of true labels not in `label_set`.

    `is_true` has a 0 or 1 for each label.

    >>> false_negative_steps([0.25, 0.5, 0.875], [1, 0, 1])
    array([0.75 , 0.125])
    """
    check_indexes(probs=probs, is_true=is_true)
    chances = _probabilities(probs)
    mask = _beside(np.asarray(is_true), chances.shape)
    if chances.ndim != 1 or mask.shape != chances.shape or not np.isin(mask, (0, 1)).all():
        raise ValueError("probs must be one example's probabilities, and is_true a 0 or 1 for each")
    steps: Floats = 1 - chances[mask.astype(bool)]
    return steps


def _score(measure: str, y_true: ArrayLike, scale: ArrayLike, **prediction: ArrayLike) -> Floats:
    """`prediction` is one point, or the lower and the upper limit."""
    truth, scales, *limits = _lined_up(y_true=y_true, scale=scale, **prediction)
    _check_scale(scales)
    return INTERVAL_MEASURES[measure].score(truth, limits[0], limits[-1], scales) + 0.0


def _interval(measure: str, threshold: float, scale: ArrayLike, **prediction: ArrayLike) -> tuple[Floats, Floats]:
    scales, *limits = _lined_up(scale=scale, **prediction)
    _check_scale(scales)
    thresholds = as_floats(threshold, "threshold")

    def is_within(distance: Floats) -> Bools:
        score = distance / scales
        if measure == "squared":
            score = score * np.abs(score)
        return score <= thresholds

    below, above = INTERVAL_MEASURES[measure].margins(thresholds)
    with np.errstate(over="ignore", invalid="ignore"):
        lower = 0.0 - _upper_end(-limits[0], below * scales, is_within)
        upper = _upper_end(limits[-1], above * scales, is_within)
    return lower, upper


def _upper_end(start: Floats, margin: Floats, is_within: Callable[[Floats], Bools]) -> Floats:
    """The greatest value whose distance above `start` is within the threshold. It is about `start + margin`.

    That sum alone can round to just short of the very value that gave the threshold.
    """
    distance = _greatest(is_within, near=margin)
    # A distance that is longer by up to half the gap to the next float rounds to the same one.
    half_gap = np.where(np.isfinite(distance), (np.nextafter(distance, np.inf) - distance) / 2, 0.0)
    return _greatest(lambda value: value - start <= distance, near=start + distance + half_gap)


def _greatest(holds: Callable[[Floats], Bools], near: Floats) -> Floats:
    """The greatest float for which a condition holds, given a close guess. An infinite guess stands."""
    value = near
    for _ in range(_ROUNDING_STEPS):
        above = np.nextafter(value, np.inf)
        too_low = holds(above)
        is_off = np.isfinite(value) & (too_low | ~holds(value))
        if not is_off.any():
            break
        value = np.where(is_off, np.where(too_low, above, np.nextafter(value, -np.inf)), value)
    return value[()]


def _true_class_score(measure: str, probs: ArrayLike, y_true: ArrayLike) -> Floats:
    check_indexes(probs=probs, y_true=y_true)
    return _of_true_class(_class_scores(measure, probs), y_true)


def _class_scores(measure: str, probs: ArrayLike) -> Floats:
    return CLASS_MEASURES[measure].scores(_probabilities(probs))


def _aps_scores(probs: ArrayLike, draw: ArrayLike) -> Floats:
    chances = _probabilities(probs)
    draws = _beside(as_floats(draw, "draw"), chances.shape[:-1])
    if draws.shape not in ((), chances.shape[:-1]) or not ((draws >= 0) & (draws <= 1)).all():
        raise ValueError("draw must be a number from 0 to 1, or one for each example")
    if (chances.sum(axis=-1) > MOST_MASS).any():
        raise ValueError("probs must be a distribution, which sums to 1")
    above = mass_above(chances)
    scores: Floats = above + draws[..., None] * chances * (above > 0)
    return scores


def _lined_up(**arguments: ArrayLike) -> list[Floats]:
    """The arguments as arrays that pair up example by example, and never every example with every other."""
    check_indexes(**arguments)
    arrays = [as_floats(values, name) for name, values in arguments.items()]
    for flat in [array for array in arrays if array.ndim == 1]:
        arrays = [_beside(array, flat.shape) for array in arrays]
    shapes = [array.shape for array in arrays]
    if np.broadcast_shapes(*shapes) not in shapes:
        raise ValueError(f"the shapes {shapes} don't line up example by example")
    return arrays


def _beside(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """A column of the shape (n, 1) counts as flat beside the shape (n,)."""
    if len(shape) == 1 and array.shape == (*shape, 1):
        return array[:, 0]
    return array


def _check_scale(scale: Floats) -> None:
    if not ((scale > 0) & (scale < np.inf)).all():
        raise ValueError("scale must be positive and finite")


def _probabilities(probs: ArrayLike) -> Floats:
    """Clipped to their range. A single column is each example's probability of the second of two classes."""
    array = as_floats(probs, "probs")
    if array.ndim == 0 or not ((array >= -PROBABILITY_TOLERANCE) & (array <= 1 + PROBABILITY_TOLERANCE)).all():
        raise ValueError("probs must be an array of probabilities, each from 0 to 1")
    # NumPy adds up a row in another order if it is stored by column, as a frame's is, and so rounds it otherwise.
    clipped: Floats = np.ascontiguousarray(array.clip(0, 1))
    if clipped.shape[1:] == (1,):
        return np.hstack((1 - clipped, clipped))
    return clipped


def _of_true_class(scores: Floats, y_true: ArrayLike) -> Floats:
    labels = _beside(np.asarray(y_true), scores.shape[:-1])
    if labels.shape != scores.shape[:-1] or not np.isin(labels, np.arange(scores.shape[-1])).all():
        raise ValueError(
            f"y_true must hold one class index, 0 to {scores.shape[-1] - 1}, for each example, "
            "and probs a row with every class's probability"
        )
    chosen: Floats = np.take_along_axis(scores, labels.astype(np.intp)[..., None], axis=-1).squeeze(-1)[()]
    return chosen


def _mass_down_to(probs: Floats) -> Floats:
    order = np.argsort(-probs, axis=-1)
    descending = np.take_along_axis(probs, order, axis=-1)
    totals = np.cumsum(descending, axis=-1)
    # Tied classes enter a set together, so each takes the total at the end of its run.
    totals[..., :-1][descending[..., :-1] == descending[..., 1:]] = np.inf
    totals = np.minimum.accumulate(totals[..., ::-1], axis=-1)[..., ::-1]
    return np.take_along_axis(totals, np.argsort(order, axis=-1), axis=-1)
