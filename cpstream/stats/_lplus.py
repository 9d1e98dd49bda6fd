"""L+, the bound on the posterior of the expected loss (Snell and Griffiths, ICML 2025).

Take the n losses, add the largest possible loss B, and weight them by a flat Dirichlet draw. The draw is
a vector of Exp(1) variables over its sum, so Pr(L+ > b) = Pr(Σ (ℓᵢ − b)·Eᵢ > 0), which `_contour`
integrates. Nothing is sampled.

With weights, each variable is multiplied by its loss's weight, and that of B by the greatest possible weight W.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from cpstream._arrays import Floats, check_indexes
from cpstream.stats._checks import between, flat, greatest, least, pieces, relative_weights, sum_of_squares, total
from cpstream.stats._contour import Tail


def lplus_mean(
    losses: ArrayLike, max_loss: float = 1.0, *, weights: ArrayLike | None = None, max_weight: float | None = None
) -> float:
    """The mean of L+, (Σℓ + B)/(n + 1), or +∞ if a loss exceeds B.

    With weights it is the ratio (Σwℓ + W·B)/(Σw + W), where W is `max_weight`.

    >>> lplus_mean([0.0] * 99)
    0.01
    """
    check_indexes(losses=losses, weights=weights)
    points, unit, _, over = _points(flat(losses, "losses"), max_loss)
    relative = relative_weights(weights, max_weight, len(points) - 1)
    top = float(points[-1])
    if over:
        return math.inf
    if relative is None:
        return min(float(points.sum()) / len(points), top) * unit
    return min(_mean(points, np.append(relative, 1.0)), top) * unit


def lplus_probability(
    losses: ArrayLike,
    level: float,
    max_loss: float = 1.0,
    *,
    weights: ArrayLike | None = None,
    max_weight: float | None = None,
) -> float:
    """Pr(L+ ≤ level), to within 1e-10, or 0 if a loss exceeds B. O(n).

    >>> round(lplus_probability([0.0] * 9, 0.1), 6)  # 1 − 0.9⁹
    0.61258
    """
    if math.isnan(level):
        raise ValueError("level must not be NaN")
    check_indexes(losses=losses, weights=weights)
    array = flat(losses, "losses")
    return probability_at_most(array, level, max_loss, relative_weights(weights, max_weight, len(array)))


def probability_at_most(losses: Floats, level: float, max_loss: float, relative: Floats | None) -> float:
    """`lplus_probability` on checked arguments. `relative` is from `relative_weights`."""
    points, unit, low, over = _points(losses, max_loss)
    top = float(points[-1])
    level = level / unit
    if over:
        return 0.0
    if level >= top:
        return 1.0
    if level <= low:
        return 0.0
    if relative is not None:
        points -= level
        points[:-1] *= relative
        return _at_most_zero(points)
    highs = _highs_if_two_valued(points, low)
    if highs:
        return float(special.betainc(highs, len(points) - highs, (level - low) / (top - low)))
    return _at_most_zero(points - level)


def lplus_bound(
    losses: ArrayLike,
    confidence: float = 0.95,
    max_loss: float = 1.0,
    *,
    weights: ArrayLike | None = None,
    max_weight: float | None = None,
) -> float:
    """The smallest b with Pr(L+ ≤ b) ≥ confidence, or +∞ if a loss exceeds B. O(n).

    At the result the exact probability is within 1e-8 of `confidence`, or else the result is within
    1e-12·B of the exact quantile.

    >>> round(lplus_bound([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]), 10)
    0.6926979842
    """
    between(confidence, 0, 1, "confidence")
    check_indexes(losses=losses, weights=weights)
    array = flat(losses, "losses")
    points, unit, low, over = _points(array, max_loss)
    relative = relative_weights(weights, max_weight, len(points) - 1)
    top = float(points[-1])
    if over:
        return math.inf
    if low == top:
        return max_loss
    if relative is not None:
        return _weighted_quantile(points, np.append(relative, 1.0), confidence, low, top) * unit
    highs = _highs_if_two_valued(points, low)
    if highs:
        share = binary_bound(highs - 1, len(points) - 1, confidence)
        return min(low + (top - low) * share, top) * unit
    return _quantile(points, lambda: _points(array, max_loss)[0], confidence, low, top) * unit


def binary_bound(ones: int, n: int, confidence: float) -> float:
    """The bound of L+ for n losses of 0 or 1, where L+ is Beta(ones + 1, n − ones). O(1)."""
    return 1.0 if ones == n else float(special.betaincinv(ones + 1, n - ones, confidence))


def _points(losses: Floats, max_loss: float) -> tuple[Floats, float, float, bool]:
    """The losses and then B, in a unit that keeps their sums from overflowing.

    It also gives that unit, the least of the points, and whether a loss exceeds B.
    """
    between(max_loss, 0, math.inf, "max_loss")
    points = np.empty(len(losses) + 1)
    points[:-1] = losses
    points[-1] = max_loss
    low = least(points)
    over = greatest(points) > max_loss
    if not low > -math.inf:
        raise ValueError(f"losses must not contain {'NaN' if math.isnan(low) else '-inf'}")
    largest = max(-low, max_loss)
    if 1e-30 < largest < 1e30:
        return points, 1.0, low, over
    unit = math.ldexp(0.5, math.frexp(largest)[1])  # a power of two, so dividing by it is exact
    with np.errstate(over="ignore"):
        return points / unit, unit, low / unit, over


def _mean(points: Floats, weights: Floats) -> float:
    return float((points * weights).sum() / weights.sum())


def _highs_if_two_valued(points: Floats, low: float) -> int:
    """How many points equal B, if all the others equal `low`. Otherwise 0."""
    if low < points[0] < points[-1]:
        return 0
    highs = int(np.count_nonzero(points == points[-1]))
    return highs if highs + np.count_nonzero(points == low) == len(points) else 0


def _at_most_zero(a: Floats) -> float:
    """Pr(Σ aᵢ·Eᵢ ≤ 0), where some aᵢ is positive. It overwrites `a`."""
    if total(a) <= 0:  # the integral is best conditioned for the smaller of the two tails
        return 1 - Tail(a).probability
    # A tiny weight can round the only negative term to 0.
    return Tail(np.negative(a, out=a)).probability if least(a) < 0 else 0.0


def _weighted_quantile(points: Floats, weights: Floats, confidence: float, low: float, high: float) -> float:
    """The secant method inside a shrinking bracket, on the normal score of the probability, which is nearly linear.

    With weights a change of b moves each aᵢ by a different amount, so every step takes an integral of its own.
    """
    resolution = 1e-13 * high
    wanted = float(special.ndtri(confidence))
    tolerance = max(1e-8 * min(confidence, 1 - confidence), 1e-11)
    mean = _mean(points, weights)
    shares = (points - mean) * (weights / weights.sum())
    slope = math.sqrt(sum_of_squares(shares))  # of b against the normal score
    b = _gamma_quantile(mean, slope, 2 * float((shares * shares * shares).sum()), confidence)
    last_b = math.nan
    last_miss = math.nan
    for attempt in range(10_000):
        if not low < b < high or (attempt > 6 and attempt % 2):
            b = (low + high) / 2
        if high - low <= resolution or not low < b < high:
            break
        probability = _at_most_zero((points - b) * weights)
        if abs(probability - confidence) <= tolerance:
            return b
        if probability < confidence:
            low = b
        else:
            high = b
        miss = wanted - float(special.ndtri(probability))
        if 0 < abs(last_miss - miss) < math.inf:
            slope = (b - last_b) / (last_miss - miss)
        last_b = b
        last_miss = miss
        b += miss * slope
    return high


def _quantile(points: Floats, again: Callable[[], Floats], confidence: float, low: float, high: float) -> float:
    """Newton's method inside a shrinking bracket. From `_guess`, one integral nearly always settles it.

    So that integral overwrites `points`, to spare a large window's memory, and any other gets them from `again`.
    """
    if confidence >= 0.5:  # work with the smaller tail
        side = 1.0
        wanted = 1 - confidence
    else:
        side = -1.0
        wanted = confidence
    resolution = 1e-13 * high
    b = _guess(points, confidence)
    for attempt in range(10_000):
        if not low < b < high or attempt % 4 == 3:
            b = (low + high) / 2
        if high - low <= resolution or not low < b < high:
            break
        a = again() if attempt else points
        a = np.subtract(a, b, out=a) if side > 0 else np.subtract(b, a, out=a)
        if total(a) > 4 * math.sqrt(sum_of_squares(a)):  # b is far on the wrong side of the mean
            probability = 1.0
            delta = 0.0
        else:
            tail = Tail(a)
            probability = tail.probability
            delta, exact = tail.solve(wanted)
            if exact:
                return min(max(b + side * delta, low), high)
        if side * (probability - wanted) > 0:
            low = b
        else:
            high = b
        b += side * delta
    return high


def _guess(points: Floats, confidence: float) -> float:
    """The quantile of the shifted gamma distribution that has the first three moments of L+."""
    count = len(points)
    mean = total(points) / count
    squares = 0.0
    cubes = 0.0
    for piece in pieces(points):
        centred = piece - mean
        squares += float(centred.dot(centred))
        cubes += float((centred * centred).dot(centred))
    deviation = math.sqrt(squares / (count * (count + 1)))
    return _gamma_quantile(mean, deviation, 2 * cubes / (count * (count + 1) * (count + 2)), confidence)


def _gamma_quantile(mean: float, deviation: float, third_moment: float, confidence: float) -> float:
    skew = third_moment / deviation**3 if deviation > 1e-100 else 0.0
    if abs(skew) < 1e-3:
        return mean + deviation * float(special.ndtri(confidence))
    shape = 4 / skew**2
    gamma = float(special.gammaincinv(shape, confidence if skew > 0 else 1 - confidence))
    return mean + deviation * (gamma - shape) * skew / 2
