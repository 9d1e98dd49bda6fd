"""The two containers that hold a window's numbers: `Log` in order of arrival, and `SortedValues` in order of size.

Both keep them in a `vec[float]`, a growable array of plain doubles that compiled code reads without making objects.
"""

import math
from collections.abc import Sequence
from typing import Any, Final, final

import numpy as np
from librt.strings import BytesWriter, write_f64_le
from librt.vecs import append, extend, pop, vec
from mypy_extensions import i64, mypyc_attr

from cpstream._arrays import Floats


def filled(size: i64, value: float) -> vec[float]:
    return vec[float]([value] * size)


def is_finite(number: float) -> bool:
    """`math.isfinite`, which compiled code would call through Python."""
    return abs(number) < math.inf


def as_array(values: vec[float]) -> Floats:
    """A read-only NumPy view."""
    buffer: Any = values
    return np.frombuffer(buffer)


def numpy_sum(values: vec[float]) -> float:
    """The sum, rounded as NumPy rounds it. Below eight values, that is by adding them in order."""
    if len(values) >= 8:
        return float(as_array(values).sum())
    total = 0.0
    for value in values:
        total += value
    return total


def count_below(ascending: vec[float], value: float) -> i64:
    """`bisect.bisect_left`, for a vec."""
    low: i64 = 0
    left = len(ascending)
    while left > 1:
        half = left >> 1
        low += half & -i64(ascending[low + half - 1] < value)  # an `if` would be mispredicted half the time
        left -= half
    return low + i64(left == 1 and ascending[low] < value)


def count_up_to(ascending: vec[float], value: float) -> i64:
    """`bisect.bisect_right`, for a vec."""
    low: i64 = 0
    left = len(ascending)
    while left > 1:
        half = left >> 1
        low += half & -i64(ascending[low + half - 1] <= value)
        left -= half
    return low + i64(left == 1 and ascending[low] <= value)


@final
class Log:
    """A table that grows at one end and is forgotten at the other, both in O(1) a row.

    Each row keeps the index that it got on arrival, and the log holds those from `start` up to `end`. All that a window
    stores in bulk is in logs, so the store can save any of them in the same way.

    >>> log = Log(["value", "time"])
    >>> log.extend(np.array([[5.0, 0.0], [6.0, 1.0], [7.0, 2.0]]))
    >>> log.forget_before(1)
    >>> log.start, log.end, log.get(2, 0), log.column("value", 1, 3)
    (1, 3, 7.0, array([6., 7.]))
    """

    def __init__(self, names: Sequence[str], start: int = 0, name: str = "") -> None:
        self.name = name
        """Which of its window's logs it is, in Redis."""
        self.absent: dict[str, float] = {}
        """For a column that a stored log may lack, the number that its rows then get."""
        self.names = tuple(names)
        self.width: i64 = len(names)
        self.start: i64 = start
        self.end: i64 = start
        self._numbers = vec[float]()  # row after row
        self._offset: i64 = start  # the index of the first row in `_numbers`, which may have been forgotten

    def __len__(self) -> int:
        return self.end - self.start

    def write(self, number: float) -> None:
        """Add the next number. A row counts once its last number has been written."""
        self._numbers = append(self._numbers, number)
        if len(self._numbers) == (self.end + 1 - self._offset) * self.width:
            self.end += 1

    def extend(self, rows: Floats) -> None:
        self._numbers = extend(self._numbers, np.ravel(rows))
        self.end += len(rows)

    def forget_before(self, start: i64) -> None:
        self.start = start
        forgotten = start - self._offset
        if forgotten > 16 + (self.end - start) // 4:
            room = (self.end - start + forgotten + 1) * self.width
            self._numbers = extend(vec[float](capacity=room), self.rows(start, self.end).ravel())
            self._offset = start

    def get(self, index: i64, column: i64) -> float:
        return self._numbers[(index - self._offset) * self.width + column]

    def row(self, index: i64) -> vec[float]:
        first = (index - self._offset) * self.width
        return self._numbers[first : first + self.width]

    def rows(self, start: int, end: int) -> Floats:
        """A read-only view, good until the log next changes."""
        return as_array(self._numbers).reshape(-1, self.width)[start - self._offset : end - self._offset]

    def to_bytes(self, start: i64, end: i64) -> bytes:
        """These rows as little-endian doubles."""
        data = BytesWriter()
        for at in range((start - self._offset) * self.width, (end - self._offset) * self.width):
            write_f64_le(data, self._numbers[at])
        return data.getvalue()

    def column(self, name: str, start: int, end: int) -> Floats:
        return self.rows(start, end)[:, self.names.index(name)]

    def first_from(self, start: i64, column: i64, least: float) -> i64:
        """The first row from `start` on that has at least this number in a column that never falls, or else `end`."""
        end = self.end
        while start < end:
            middle = (start + end) // 2
            if self.get(middle, column) < least:
                start = middle + 1
            else:
                end = middle
        return start

    def lower_to(self, column: i64, most: float) -> None:
        """Replace each number in a column that is above `most` with it."""
        for at in range(column, len(self._numbers), self.width):
            self._numbers[at] = min(self._numbers[at], most)

    def load(self, stored: "Log") -> None:
        """Take over a stored log's rows. A column that it lacks is filled with its value in `absent`."""
        self.start = stored.start
        self.end = stored.end
        if stored.names == self.names:
            self._numbers = stored._numbers
            self._offset = stored._offset
            return
        rows = np.empty((len(stored), self.width))
        for column, name in enumerate(self.names):
            rows[:, column] = (
                stored.column(name, stored.start, stored.end) if name in stored.names else self.absent[name]
            )
        self._numbers = vec[float](rows.ravel())
        self._offset = stored.start


# Numbers in ascending order, with quick insertion, removal and look-up by rank.
#
# The values lie in *runs*: short sorted arrays, one after another. A value's run is found by bisecting the runs' last
# values. The lengths of the runs are summed in a Fenwick tree, which says how many values come before any run.


_SHORTEST_RUN: Final = 32


@final
class SortedValues:
    """A sorted list of floats, none of which may be NaN. Reading costs O(log n), and changing O(√n) at most.

    >>> values = SortedValues(np.array([3.0, 1.0]))
    >>> values.add(2.0)
    >>> values.remove(1.0)
    >>> len(values), values[0], values.bracket(3.0)
    (2, 2.0, (1, 2))
    """

    def __init__(self, values: Floats | None = None) -> None:
        self._size: i64 = 0
        self._runs: list[_Run] = []
        self._lasts = vec[float]()
        self._tree = vec[i64]()
        self._tree_top: i64 = 0  # the largest power of two that is an index of the tree
        self._longest_run: i64 = 0
        if values is not None:
            self._fill(np.sort(values))
        self._index_runs()

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, rank: i64) -> float:
        """The value that has `rank` values before it."""
        tree = self._tree
        run: i64 = 0
        step = self._tree_top
        while step:
            if run + step < len(tree) and tree[run + step] <= rank:
                run += step
                rank -= tree[run]
            step >>= 1
        return self._runs[run].values[rank]

    def bracket(self, value: float) -> tuple[i64, i64]:
        """How many values are below this one, and how many are at most it."""
        index = count_below(self._lasts, value)
        if index == len(self._lasts):
            return self._size, self._size
        run = self._runs[index].values
        within = count_below(run, value)
        below = self._count_before(index) + within
        if run[within] > value:
            return below, below
        index = count_up_to(self._lasts, value)
        if index == len(self._lasts):
            return below, self._size
        return below, self._count_before(index) + count_up_to(self._runs[index].values, value)

    def add(self, value: float) -> None:
        if not self._size:
            self._runs = [_Run(vec[float]([value]))]
            self._size = 1
            self._index_runs()
            return
        index = min(count_up_to(self._lasts, value), len(self._lasts) - 1)
        run = self._runs[index]
        run.insert(value)
        self._count(index, 1)
        if len(run.values) > self._longest_run:
            self._runs.insert(index + 1, run.split_off_upper_half())
            self._index_runs()
        elif value > self._lasts[index]:
            self._lasts[index] = value

    def remove(self, value: float) -> None:
        """Remove one copy of a value, which must be there."""
        index = count_below(self._lasts, value)
        run = self._runs[index]
        run.remove(value)
        self._count(index, -1)
        if len(run.values):
            self._lasts[index] = run.values[-1]
        else:
            del self._runs[index]
            self._index_runs()

    def _fill(self, ascending: Floats) -> None:
        self._size = len(ascending)
        length = _run_length(self._size)
        self._runs = [_Run(vec[float](ascending[at : at + length])) for at in range(0, len(ascending), length)]

    def _count_before(self, run: i64) -> i64:
        tree = self._tree
        count: i64 = 0
        while run:
            count += tree[run]
            run &= run - 1
        return count

    def _count(self, run: i64, change: i64) -> None:
        """One run has gained or lost a value."""
        self._size += change
        tree = self._tree
        node = run + 1
        while node < len(tree):
            tree[node] += change
            node += node & -node

    def _index_runs(self) -> None:
        """Make the last values and the tree anew, as runs have come or gone."""
        self._longest_run = 2 * _run_length(self._size)
        self._lasts = vec[float]([run.values[-1] for run in self._runs])
        tree = vec[i64]([0] * (len(self._runs) + 1))
        node: i64 = 1
        for run in self._runs:
            tree[node] += len(run.values)
            parent = node + (node & -node)
            if parent < len(tree):
                tree[parent] += tree[node]
            node += 1
        self._tree = tree
        self._tree_top = (1 << len(self._runs).bit_length()) >> 1


@final
@mypyc_attr(acyclic=True)
class _Run:
    def __init__(self, values: vec[float]) -> None:
        self.values = values

    def insert(self, value: float) -> None:
        values = append(self.values, value)
        at = len(values) - 1
        while at and values[at - 1] > value:
            values[at] = values[at - 1]
            at -= 1
        values[at] = value
        self.values = values

    def remove(self, value: float) -> None:
        self.values, _ = pop(self.values, count_below(self.values, value))

    def split_off_upper_half(self) -> "_Run":
        half = len(self.values) // 2
        upper = _Run(self.values[half:])
        self.values = self.values[:half]
        return upper


def _run_length(size: int) -> int:
    """Longer runs cost more to shift, and shorter ones more to index. This balances the two."""
    return max(_SHORTEST_RUN, int(math.sqrt(size)) // 4)
