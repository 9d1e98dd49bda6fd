"""What the public functions share: checks of their arguments, and quick sums and extremes."""

import math
from decimal import Decimal
from fractions import Fraction
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cpstream._arrays import Floats, as_floats

# Sums and extremes that are quick on a thousand values, where most of NumPy's time goes to setting up a call.
#
# As with NumPy's own, the result is NaN if a value is.


_Item = TypeVar("_Item", bound=np.generic)

_PIECE = 4096  # BLAS starts no threads for this many values
_ONES = np.ones(_PIECE)


def pieces(values: NDArray[_Item]) -> list[NDArray[_Item]]:
    """Views that are small enough for their temporaries to stay in the cache."""
    if len(values) <= _PIECE:
        return [values]
    return [values[start : start + _PIECE] for start in range(0, len(values), _PIECE)]


def least(values: Floats) -> float:
    return values.item(values.argmin())


def greatest(values: Floats) -> float:
    return values.item(values.argmax())


def total(values: Floats) -> float:
    return float(values.dot(_ONES[: len(values)]) if len(values) <= _PIECE else values.sum())


def sum_of_squares(values: Floats) -> float:
    return float(values.dot(values) if len(values) <= _PIECE else np.einsum("i,i", values, values))


def flat(values: ArrayLike, name: str) -> Floats:
    """`values` as a one-dimensional array. A single column, of shape (n, 1), counts as one."""
    array = as_floats(values, name)
    if array.ndim == 2 and array.shape[1] == 1:
        return array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, not of shape {array.shape}")
    return array


def vector(values: ArrayLike, name: str) -> Floats:
    """`values` as a one-dimensional array without NaN, which has no place in an order."""
    array = flat(values, name)
    if np.isnan(array).any():
        raise ValueError(f"{name} must not contain NaN")
    return array


def relative_weights(weights: ArrayLike | None, max_weight: float | None, n: int) -> Floats | None:
    """The n weights in units of `max_weight`, so that the unseen next event weighs 1.

    Weights that are left out are 1 each. The result is None if all equal `max_weight`, which is the unweighted case.
    """
    if max_weight is None:
        if weights is not None:
            raise ValueError("weights need max_weight, the greatest weight that any event could have")
        return None
    between(max_weight, 0, math.inf, "max_weight")
    array = np.ones(n) if weights is None else flat(weights, "weights")
    if len(array) != n:
        raise ValueError(f"weights must have one item for each of the {n} observations, not {len(array)}")
    if n == 0:
        return None
    lightest = least(array)
    if not (lightest > 0 and greatest(array) <= max_weight):
        raise ValueError(f"weights must be above 0 and at most max_weight ({max_weight:g})")
    return None if lightest == max_weight else array / max_weight


def between(value: float, low: float, high: float, name: str) -> None:
    if not low < value < high:
        raise ValueError(f"{name} must be above {low:g} and below {high:g}, not {value}")


def as_meant(alpha: float) -> Fraction:
    """α as it was written, or as the short decimal that it misses only by a rounding error.

    >>> as_meant(1 - 0.9)
    Fraction(1, 10)
    """
    short = round(float(alpha), 12)
    is_rounding_error = 0 < abs(short - float(alpha)) < min(1e-15, 1e-7 * short)
    if is_rounding_error and short < 1:
        return as_written(short)
    return as_written(alpha)


def as_written(number: float | Decimal) -> Fraction:
    """The decimal that was written, not the binary fraction nearest to it.

    >>> as_written(0.45)
    Fraction(9, 20)
    """
    return Fraction(str(number))
