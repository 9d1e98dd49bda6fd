"""The one naming step: from a source's own names for an event's fields to ours.

Every source gives an event as its values by the source's names. `opened` looks inside a payload and follows dotted
paths, and `renamed` then gives the cells by our names.
"""

from typing import Any, final

from cpstream.events import json_text
from cpstream.events.cells import Cell, as_cell
from cpstream.events.json_text import json_object
from cpstream.events.naming import Naming
from cpstream.events.row import Row, cells_of
from cpstream.schema import EVENT_FIELDS, MAX_NAME_BYTES, SEGMENT_MARK, SEGMENTS, Reason, Unusable


@final
class Renamer:
    """Where an event has a field under two names, the one that the setting `fields` gives wins.

    >>> Renamer(Naming({"loss": "err"})).renamed({"err": b"1", "loss": b"2", "group": b"eu"})
    {'loss': b'1', 'group': b'eu'}
    >>> Renamer(Naming({"id": ["place", "day"]})).renamed({"place": b"N/A", "day": b"7"})
    {'id': b'N%2FA/7'}
    """

    def __init__(self, naming: Naming) -> None:
        self._naming = naming
        self._ours = {theirs: ours for theirs, ours in naming.ours.items() if ours in EVENT_FIELDS}
        self._payload = naming.payload
        self._holders = naming.holders
        self._spread = {field: names for field, names in naming.spread.items() if field != SEGMENTS}
        self._segments = [(name, name.encode()) for name in naming.segments]
        self._changes_nothing = self._ours == {name: name for name in EVENT_FIELDS} and not (
            self._spread or naming.paths
        )

    def opened(self, theirs: dict[str, Cell]) -> dict[str, Cell]:
        """The cells in the event's payload, if it has one. Raises `Unusable`."""
        payload = self._payload
        if payload is None:
            return theirs
        if payload in theirs:
            return self._values_read(json_object(payload, as_cell(theirs[payload])))
        if not self._naming.is_ours:  # its other fields are the shipper's, whatever they are called
            raise Unusable(Reason.NO_VALUE, f"the entry has no {payload}, which payload names")
        return theirs

    def renamed(self, theirs: dict[str, Cell]) -> dict[str, Cell]:
        """Raises `Unusable` if the parts of a field don't make a whole, or if a path leads into too much JSON."""
        if self._changes_nothing:
            return self._with_segments(theirs, theirs)
        if any(name in theirs for name in self._holders):
            theirs = self._values_read(theirs)
        fields: dict[str, Cell] = {}
        for name, cell in theirs.items():
            ours = self._ours.get(name)
            if ours is not None and (ours != name or ours not in fields):
                fields[ours] = cell
        if self._spread:
            fields.update(self._gathered(theirs))
        return self._with_segments(fields, theirs)

    def _with_segments(self, fields: dict[str, Cell], theirs: dict[str, Cell]) -> dict[str, Cell]:
        """A value that is too long is cut short, so that no segment ever costs an event."""
        if not self._segments or SEGMENTS in fields:
            return fields
        parts = []
        for name, encoded in self._segments:
            cell = theirs.get(name)
            if cell is not None:
                parts.append(encoded)
                parts.append(segment_value(cell if isinstance(cell, bytes) else as_cell(cell)))
        if parts:
            fields[SEGMENTS] = SEGMENT_MARK.join(parts)
        return fields

    def _values_read(self, event: dict[str, Any]) -> dict[str, Cell]:
        """Those of an event's values that are read, by their names or dotted paths."""
        naming = self._naming
        values = {name: event[name] for name in naming.read if event.get(name) is not None}
        if naming.paths:
            values |= json_text.follow(event, [path for path in naming.paths if path not in values])
            for name in naming.holders:
                if name in values and name not in naming.mapped and json_text.is_object(values[name]):
                    del values[name]  # such as a `model` that has the path `model.name` in it
        return cells_of(values)

    def _gathered(self, theirs: dict[str, Cell]) -> dict[str, Cell]:
        """Each field that is spread over several of these."""
        row = Row(theirs)
        fields: dict[str, Cell] = {}
        for field, names in self._spread.items():
            missing = [name for name in names if name not in theirs]
            has_own_part = any(name in theirs and name in self._naming.only_part_of for name in names)
            if not missing or (has_own_part and field == "group"):  # a part of a group may be empty
                fields[field] = self._whole(field, names, row)
            elif has_own_part and field != "id":  # a whole event can do without its id
                raise Unusable(Reason.NO_VALUE, f"{missing[0]}, one of the fields of {field}, is missing")
        return fields

    def _whole(self, field: str, names: list[str], row: Row) -> Cell:
        if field == "probs":
            return [row.number(name) for name in names]
        if field == "y_true":
            return self._hot_class(names, row)
        parts = [row.raw(name) if name in row.fields else b"" for name in names]
        return b"/".join([part.replace(b"%", b"%25").replace(b"/", b"%2F") for part in parts])

    def _hot_class(self, names: list[str], row: Row) -> bytes:
        """The label that a one-hot row stands for: the name of its class, or else its index."""
        marks = [row.number(name) for name in names]
        if marks.count(1.0) != 1 or marks.count(0.0) != len(marks) - 1:
            raise Unusable(Reason.OUT_OF_RANGE, "one of the fields of y_true must be 1, and the others 0")
        index = marks.index(1.0)
        classes = self._naming.classes
        if classes and len(classes) != len(names):
            raise Unusable(Reason.OUT_OF_RANGE, f"y_true has {len(names)} fields for {len(classes)} classes")
        return (classes[index] if classes else str(index)).encode()


def segment_value(raw: bytes) -> bytes:
    is_plain = len(raw) <= MAX_NAME_BYTES and SEGMENT_MARK not in raw
    return raw if is_plain else raw[:MAX_NAME_BYTES].replace(SEGMENT_MARK, b" ")
