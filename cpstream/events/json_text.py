"""JSON that holds events: parsing it within the limits, following a path into it, and opening a `batch`."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from cpstream.events import cells
from cpstream.events.cells import Cell, as_cell
from cpstream.events.naming import Naming, find_columns
from cpstream.schema import BATCH, MAX_FIELD_BYTES, MAX_NESTING, MAX_PACKED_ROWS, Reason, Unusable

ABSENT: Any = object()
"""What a path leads to if it leads nowhere. None is JSON's null."""

_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_INDEX = re.compile(r"[0-9]{1,9}")
# With every digit and minus as 0, and all that may precede a number as a comma, a plain search finds long integers.
_SHAPES = bytes.maketrans(b"123456789-" + b"[: \t\r\n", b"0" * 10 + b"," * 6)
_LONG_INTEGER = b"," + b"0" * 20


def parse(name: str, raw: bytes) -> Any:
    """The value, or None if this is not JSON. Raises `Unusable` if it is too long or too deep.

    orjson is the quicker parser. But it rounds an integer of over 64 bits, and refuses Python's NaN and Infinity.

    >>> parse("batch", b"[100000000000000000001, NaN]")
    [100000000000000000001, nan]
    """
    cells.check_size(name, raw)
    if raw.count(b"[") + raw.count(b"{") > MAX_NESTING and _depth(raw) > MAX_NESTING:
        raise Unusable(Reason.TOO_LARGE, f"{name} is nested more than {MAX_NESTING} deep")
    if _LONG_INTEGER not in raw.translate(_SHAPES):
        with suppress(ValueError):
            return orjson.loads(raw)
    try:
        return json.loads(raw.decode())
    except ValueError:
        return None


def follow(record: Mapping[str, Any], paths: Iterable[str], loosely: bool = False) -> dict[str, Any]:
    """The value at each dotted path that leads somewhere. It raises as `parse` does.

    A step is a key of an object or an index into a list, and either may be JSON text. A key that has the dots in it
    wins. With `loosely`, keys are matched as a file's columns are.

    >>> follow({"out": '{"top": [5, 7]}', "a": {"b": 1}, "a.b": 2}, ["out.top.1", "out.top.2", "a.b"])
    {'out.top.1': 7, 'a.b': 2}
    """
    walk = _Walk(loosely)
    found = {path: walk.value_at(record, path) for path in paths}
    return {path: value for path, value in found.items() if value is not ABSENT}


def is_object(value: Any) -> bool:
    """Whether this is a JSON object, or starts as the text of one does."""
    if isinstance(value, str | bytes):
        return value.lstrip()[:1] in ("{", b"{")
    return isinstance(value, Mapping)


class _Walk:
    """It parses each text once, however many paths lead into it."""

    def __init__(self, loosely: bool) -> None:
        self._loosely = loosely
        self._parsed: dict[str | bytes, Any] = {}

    def value_at(self, holder: Any, path: str) -> Any:
        head = path
        while head:
            value = self._item(holder, head)
            if value is None:
                return None
            if value is not ABSENT and head != path:
                value = self.value_at(self._opened(head, value), path[len(head) + 1 :])
            if value is not ABSENT:
                return value
            head = head.rpartition(".")[0]
        return ABSENT

    def _opened(self, name: str, value: Any) -> Any:
        if not isinstance(value, str | bytes):
            return value
        if value not in self._parsed:
            self._parsed[value] = parse(name, cells.as_cell(value))
        return self._parsed[value]

    def _item(self, holder: Any, step: str) -> Any:
        if isinstance(holder, Mapping):
            if step in holder or not self._loosely:
                return holder.get(step, ABSENT)
            keys = list(holder)
            indexes = find_columns([step], list(map(str, keys))).get(step)
            return holder[keys[indexes[0]]] if indexes else ABSENT
        if isinstance(holder, list | tuple | np.ndarray) and _INDEX.fullmatch(step) and int(step) < len(holder):
            return holder[int(step)]
        return ABSENT


def _depth(raw: bytes) -> int:
    brackets = np.frombuffer(_STRING.sub(b"", raw).translate(None, _NOT_BRACKETS), np.uint8)
    return int(np.where((brackets == ord("[")) | (brackets == ord("{")), 1, -1).cumsum().max(initial=0))


# Many events in one entry, as the JSON of its field `batch`.


_BATCH_FIELD_BYTES = 16 * MAX_FIELD_BYTES


def open_batch(raw: bytes, others: Mapping[str, Cell], naming: Naming) -> tuple[int, dict[str, Any]]:
    """How many events a `batch` holds, and those of its values that are read. Raises `Unusable`.

    `others` are the entry's other fields, which hold for every event.
    """
    packed = json_object(BATCH, raw)
    sizes = {len(value) for value in packed.values() if isinstance(value, list)} or {1}
    if len(sizes) > 1:
        raise Unusable(Reason.BAD_JSON, f"the arrays in batch differ in length: from {min(sizes)} to {max(sizes)}")
    size = sizes.pop()
    if not size:
        raise Unusable(Reason.NO_VALUE, "batch holds no event")
    if size > MAX_PACKED_ROWS:
        raise Unusable(Reason.TOO_LARGE, f"batch holds {size} events, and the limit is {MAX_PACKED_ROWS}")

    values = {name: packed[name] for name in naming.wanted.values() if name in packed}
    shared = {name: cell for name, cell in others.items() if name not in values}
    shared |= {name: value for name, value in values.items() if not isinstance(value, list)}
    for name, value in shared.items():  # which is read again for each event
        if size * len(as_cell(value)) > _BATCH_FIELD_BYTES:
            raise Unusable(Reason.TOO_LARGE, f"{name} comes to more than {_BATCH_FIELD_BYTES} bytes over the batch")
    return size, values


def json_object(name: str, raw: bytes) -> dict[str, Any]:
    value = parse(name, raw)
    if not isinstance(value, dict):
        raise Unusable(Reason.BAD_JSON, f"{name} is not a JSON object: {cells.show(raw)}")
    return value
