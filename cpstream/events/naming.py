"""What a source calls the event fields, and which column of a file or a frame is which."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Literal

from cpstream.errors import ConfigError
from cpstream.events.classes import in_class_order
from cpstream.schema import BATCH, EVENT_FIELDS, SEGMENTS

FieldMap = dict[str, str | list[str] | Literal[False]]
"""The setting `fields`: from our name to theirs, to several names, or to False to switch ours off."""

BY_CLASS = ("probs", "y_true")
"""The fields that may be spread over a name for each class."""
JOINED = ("id", "group")
"""The fields that may be made of several names. Each of those may also serve another field."""

PAYLOAD = "payload"
"""What `Naming.field_of` calls the column that holds a whole event."""

DATE = "date"
"""What `Naming.field_of` calls a column that isn't read, but whose name says that it shows the order of the rows."""

_DATES = ("date", "ds", "timestamp", "datetime")

LONGEST_NAME = 200
"""Of a column. The rest of a longer one is not compared or shown."""


class Naming:
    """The settings `fields`, `payload`, `classes` and `segments`, worked out.

    In a source of our own, our names work beside the mapped ones, which win. In someone else's stream a name that
    is mapped no longer works, since it may mean something else there.

    >>> naming = Naming({"loss": "err", "reset": False})
    >>> naming.sources["loss"], "reset" in naming.sources
    (['err', 'loss'], False)
    """

    def __init__(
        self,
        fields: Mapping[str, str | list[str] | Literal[False]],
        payload: str | None = None,
        is_ours: bool = True,
        classes: Sequence[str | int] | None = None,
        segments: Sequence[str] = (),
    ) -> None:
        self.segments = list(segments)
        self.payload = payload
        self.is_ours = is_ours
        self.classes = None if classes is None else list(map(str, classes))
        """Empty if the calibrator has none, and None if that is not known."""
        self.spread: dict[str, list[str]] = {}
        """For each field that is spread over several names, those names. They win over its `sources`."""
        for ours in (*BY_CLASS, *JOINED):
            names = fields.get(ours)
            if isinstance(names, list):
                self.spread[ours] = in_class_order(names, self.classes or ()) if ours in BY_CLASS else names
        if segments:
            self.spread[SEGMENTS] = self.segments
        self.mapped = {theirs: ours for ours, theirs in fields.items() if isinstance(theirs, str)}
        """From each name that the setting gives to its field. A part of a spread field may also serve another."""
        self._taken = set(self.mapped)  # the names that no longer mean our field of that name
        for ours, parts in self.spread.items():
            self.mapped = dict.fromkeys(parts, ours) | self.mapped
            self._taken.update(parts if ours in BY_CLASS else ())

        self.sources: dict[str, list[str]] = {}
        """For each of our fields that is on, the names that it may have, the one that wins first."""
        for ours in (*EVENT_FIELDS, BATCH):
            if fields.get(ours) is False:
                continue
            self.sources[ours] = []
            theirs = fields.get(ours)
            if isinstance(theirs, str):
                self.sources[ours].append(theirs)
            if ours not in self._taken and (is_ours or ours not in fields):
                self.sources[ours].append(ours)
        self.ours = {theirs: ours for ours, names in self.sources.items() for theirs in names}
        """From each name that is read to our field, apart from `spread`."""
        uses = Counter([*self.ours, *(part for parts in self.spread.values() for part in parts)])
        self.only_part_of = {part: ours for ours, parts in self.spread.items() for part in parts if uses[part] == 1}
        """From each name that is read for nothing but a spread field to that field."""
        self.field_of = self.mapped | self.ours | ({payload: PAYLOAD} if payload else {})
        """From each name whose value is read to the field that says how."""
        self.read = list(self.field_of)
        if "time" not in fields:
            self.field_of = dict.fromkeys(_DATES, DATE) | self.field_of
        self.takes_resets = "reset" in self.mapped.values()
        """Whether a file or a frame may hold resets. Its own column of that name may mean anything."""
        self.paths = [name for name in self.read if "." in name]
        self.holders = list(dict.fromkeys(head for path in self.paths for head in heads(path)))
        """The names that those paths may lead into."""
        self.wanted = {name.encode(): name for name in (*self.read, *self.holders)}
        """Every name that matters in an entry, from its bytes."""

    def name_for(self, ours: str) -> str:
        """What to call one of our fields in an entry, so that it is read as that. Raises `ConfigError` if it is off."""
        if not self.sources.get(ours):
            raise ConfigError(f"the calibrator's setting fields switches {ours} off")
        return self.sources[ours][-1]

    def match(self, header: Sequence[str]) -> dict[str, list[int]]:
        """The indexes at which a file's or a frame's header has each name that is read.

        A mapped column wins as a whole, so no gap in it is filled from a column of our own name.

        >>> Naming({"loss": "err"}).match(["loss", "Y True", "ERR"])
        {'err': [2], 'y_true': [1]}
        """
        given = {*self.mapped, self.payload}
        taken = {plain_name(name) for name in (*self._taken, self.payload or "")}
        names = [
            name for name, field in self.field_of.items() if field != BATCH and (name in given or name not in taken)
        ]
        found = find_columns(names, header)
        for name in found.keys() & self.mapped.keys():
            field = self.only_part_of.get(name) or self.ours.get(name, name)
            if field != name and field not in self.mapped:
                found.pop(field, None)
        dates = [name for name in found if self.field_of[name] == DATE]
        for name in dates[0 if "time" in found else 1 :]:
            del found[name]
        return found


def heads(path: str) -> list[str]:
    """
    >>> heads("out.top.0")
    ['out', 'out.top']
    """
    return [path[:at] for at, character in enumerate(path) if character == "." and at]


def find_columns(names: Iterable[str], header: Sequence[str]) -> dict[str, list[int]]:
    """The indexes at which a header has each name: spelled just so, or else with the same `plain_name`."""
    by_plain_name: dict[str, list[int]] = {}
    for index, column in enumerate(header):
        by_plain_name.setdefault(plain_name(column[:LONGEST_NAME]), []).append(index)
    found = {}
    for name in names:
        alike = by_plain_name.get(plain_name(name[:LONGEST_NAME]))
        if alike:
            found[name] = [index for index in alike if header[index].strip() == name] or alike
    return found


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """A column's name as files and frames are matched: in any letter case, with spaces or hyphens for underscores."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())
