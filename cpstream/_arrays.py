"""Names for the array types used throughout, and the checks on a caller's arrays."""

from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Objects = NDArray[np.object_]


def as_floats(values: ArrayLike, name: str) -> Floats:
    """An array of floats. Times and durations are refused, since NumPy would count them in a unit of its own."""
    check_unmasked(values, name)
    array = np.asarray(values)
    if array.dtype.kind in "mM":
        raise ValueError(not_a_quantity(name))
    return np.asarray(values if array.dtype == object else array, dtype=np.float64)  # pandas turns its own NA into NaN


def check_unmasked(values: Any, name: str) -> None:
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values; leave those out")


def not_a_quantity(name: str) -> str:
    return f"{name} holds durations or times; convert it to numbers in a unit of your choice, as by dt.total_seconds()"


def check_indexes(**arguments: Any) -> None:
    """Refuse arrays whose items can't be paired for certain: masked ones, and pandas objects that are out of step.

    pandas would pair items by label, and NumPy by position. They go by position where two indexes have no label in
    common, or where one is the plain count that pandas gives to an array and the other has other labels.
    """
    for name, value in arguments.items():
        check_unmasked(value, name)
    indexes = {name: value.index for name, value in arguments.items() if hasattr(value, "reindex")}
    for (name, index), (other_name, other) in combinations(indexes.items(), 2):
        if len(index) != len(other) or index.equals(other):
            continue
        is_count = any(list(labels) == list(range(len(labels))) for labels in (index, other))
        if set(index) == set(other) or not (is_count or set(index).isdisjoint(other)):
            raise ValueError(
                f"{name} and {other_name} have the same labels at different positions of their index; "
                "align them with reindex, or pass to_numpy() to pair them by position"
            )
