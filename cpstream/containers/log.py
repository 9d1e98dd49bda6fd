"""Rows of numbers in order of arrival, of which the oldest can be forgotten."""

from collections.abc import Sequence
from typing import final

import numpy as np
from librt.strings import BytesWriter, write_f64_le
from librt.vecs import append, extend, vec
from mypy_extensions import i64

from cpstream._arrays import Floats
from cpstream.containers.vectors import as_array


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
