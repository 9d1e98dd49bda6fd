"""One event's fields, by our names, read as the types that they should have.

Well-formed cells take a quick route through orjson. Any other goes to its function in `cells`, which reads it or says
what is wrong with it.
"""

import math
from typing import Any, Final, final

import orjson
from librt.vecs import append, vec
from mypy_extensions import mypyc_attr

from cpstream.containers import is_finite
from cpstream.events import cells
from cpstream.events.cells import Cell, as_cell
from cpstream.schema import EVENT_FIELDS, MAX_FIELD_BYTES, MAX_NAME_BYTES, MAX_STEPS, Reason

_NULLS: Final = {name: field.nulls for name, field in EVENT_FIELDS.items() if field.nulls}
_LONGEST_FIELD: Final[int] = MAX_FIELD_BYTES
_LONGEST_NAME: Final[int] = MAX_NAME_BYTES
_LONGEST_ARRAY: Final[int] = MAX_STEPS
_EXACT: Final = 9007199254740992  # 2⁵³, from where floats skip some integers
_LOADS: Final[Any] = orjson.loads


@final
@mypyc_attr(acyclic=True, free_list_len=1)
class Row:
    """Each method that reads a field raises `Unusable` if it can't.

    >>> row = Row({"loss": b"0.5", "steps": b"[1, 2]", "served": b"null"})
    >>> row.number("loss"), list(row.array("steps", Reason.BAD_CURVE)), row.has("served")
    (0.5, [1.0, 2.0], False)
    """

    def __init__(self, fields: dict[str, Cell]) -> None:
        """`fields` has no empty cell."""
        self.fields = fields
        self.mistake = ""
        """What it shows to be wrong with its source as a whole, although the event itself can be used."""
        self.model: str | None = None
        """The model that it names, once that has been read."""
        self.true_class = -1
        """The index of its label among its `probs`, where the event names its own classes."""

    def has(self, name: str) -> bool:
        if name not in self.fields:
            return False
        if name not in _NULLS:
            return True
        cell = self.fields[name]
        return not isinstance(cell, bytes) or cell not in _NULLS[name]

    def raw(self, name: str) -> bytes:
        """The field's text."""
        cell = self.fields[name]
        return cell if isinstance(cell, bytes) else as_cell(cell)

    def number(self, name: str) -> float:
        """It may be infinite, but is never NaN or −0."""
        number = self.plain_number(name)
        return cells.number(name, self.raw(name)) if math.isnan(number) else number

    def number_or(self, name: str, absent: float) -> float:
        return self.number(name) if self.has(name) else absent

    def plain_number(self, name: str) -> float:
        """The field if it is a number as JSON writes them, and otherwise NaN."""
        return _as_number(self._parsed(name))

    def array(self, name: str, reason: Reason) -> vec[float]:
        """A JSON array of numbers. Anything else is refused for `reason`."""
        numbers = self.plain_array(name)
        return numbers if len(numbers) else as_vector(cells.array(name, self.raw(name), reason))

    def plain_array(self, name: str) -> vec[float]:
        """The field if it is a JSON array of finite numbers within the limit, and otherwise an empty one."""
        items = self._parsed(name)
        if not isinstance(items, list) or len(items) > _LONGEST_ARRAY:
            return vec[float]()
        return as_vector(items)

    def key(self, name: str) -> bytes:
        """An id. It is checked like any name, but stays bytes."""
        raw = self.raw(name)
        if len(raw) > _LONGEST_NAME or not raw.isascii():
            cells.text(name, raw)
        return raw

    def text(self, name: str) -> str | None:
        """A group or a model, or None if it is absent."""
        if name not in self.fields:
            return None
        return self.key(name).decode()

    def flag(self, name: str) -> bool:
        """True for `1` and `true`, in any letter case."""
        return name in self.fields and self.raw(name).strip().lower() in (b"1", b"true")

    def time(self, name: str) -> float:
        """Unix seconds, from ISO 8601 or from seconds, milliseconds, microseconds or nanoseconds."""
        time = self.plain_number(name)
        if math.isnan(time):
            time = cells.moment(name, self.raw(name))
        return time if 2.1e7 < time < 1e11 else cells.unix_seconds(time)

    def _parsed(self, name: str) -> object:
        """The field as strict JSON, or None. orjson rounds as `float` does, and is quicker."""
        cell = self.fields[name]
        if not isinstance(cell, bytes):
            return cell
        if len(cell) > _LONGEST_FIELD:
            return None
        try:
            return _LOADS(cell)
        except ValueError:
            return None


def cell_of(value: object) -> Cell:
    """A JSON or Python value as a cell, which is empty for None."""
    if isinstance(value, float) and is_finite(value):
        return float(value)
    if isinstance(value, (bytes, list)):
        return value
    if isinstance(value, int) and -_EXACT < value < _EXACT:
        return float(value)
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    return as_cell(value)


def cells_of(values: dict[str, Any]) -> dict[str, Cell]:
    """JSON or Python values as cells, less those that are empty."""
    made = {name: cell_of(value) for name, value in values.items()}
    return {name: cell for name, cell in made.items() if not isinstance(cell, bytes) or len(cell)}


def as_vector(items: list[Any]) -> vec[float]:
    """The items if all are numbers, and otherwise an empty vec."""
    numbers = vec[float](capacity=len(items))
    for item in items:
        number = _as_number(item)
        if math.isnan(number):
            return vec[float]()
        numbers = append(numbers, number)
    return numbers


def _as_number(value: object) -> float:
    if isinstance(value, float):
        return value + 0.0  # which turns −0 into 0
    if isinstance(value, int) and not isinstance(value, bool) and -_EXACT < value < _EXACT:
        return float(value)
    return math.nan
