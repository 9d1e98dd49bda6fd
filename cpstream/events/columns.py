"""What the reader of each file format gives, and how it picks the columns that are read."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from cpstream.errors import CpstreamError
from cpstream.events import json_text
from cpstream.events.naming import LONGEST_NAME, Naming, find_columns
from cpstream.schema import MAX_FIELD_BYTES

LONGEST_ROW = 8 * MAX_FIELD_BYTES

FileRow = tuple[int, dict[str, str], str | None]
"""Its number, its cells by the naming's names with the empty ones left out, and why it could not be read, if so."""


class Exact(str):
    """The text of a value that the file holds as a number, so that no local custom applies to it."""


class Source(NamedTuple):
    rows: Iterator[FileRow]
    separator: str | None = None
    """Of a delimited file."""


_LISTED = 40


class FieldPicker:
    """Applies a `Naming` to one file, and remembers which columns it has met, for messages."""

    def __init__(self, naming: Naming) -> None:
        self.naming = naming
        self._match_keys = lru_cache(maxsize=4)(naming.match)  # most of a file's objects have the same keys
        self._lacking = dict(naming.mapped)
        self._seen: dict[str, None] = {}

    def in_header(self, header: Sequence[str]) -> dict[str, int]:
        """The index of each column that is read, by the naming's name for it. Raises `CpstreamError` if it has two."""
        matches = self.naming.match(header)
        self.note(header, matches)
        return {name: _only_index(name, indexes) for name, indexes in matches.items()}

    def in_object(self, record: dict[str, Any]) -> dict[str, Any]:
        """The value of each name that is read, where a mapped name may be a dotted path.

        It raises as `in_header` and `json_text.follow` do.
        """
        flat = record | json_text.follow(record, self.naming.paths, loosely=True)
        values = list(flat.values())
        found = {}
        for name, indexes in self._match_keys(tuple(flat)).items():
            value = values[_only_index(name, indexes)]
            is_only_a_holder = name in self.naming.holders and name not in self.naming.mapped
            if not (is_only_a_holder and json_text.is_object(value)):
                found[name] = value
        self.note(record, found)
        return found

    def holders_in(self, header: Sequence[str]) -> list[int]:
        """The indexes of the columns that a mapped name may lead into."""
        return [index for indexes in find_columns(self.naming.holders, header).values() for index in indexes]

    def note(self, columns: Iterable[str], found: Collection[str] = ()) -> None:
        """Record the columns that the file has, and the fields found in them, for `missing` and `listed`."""
        if len(self._seen) <= _LISTED:
            self._seen.update(dict.fromkeys(name[:LONGEST_NAME] for name in islice(columns, _LISTED + 1)))
        if self._lacking:
            own = {name for name in found if name not in self.naming.mapped}
            self._lacking = {
                name: ours for name, ours in self._lacking.items() if name not in found and ours not in own
            }

    def missing(self) -> dict[str, str]:
        """For each field whose mapped name the rows so far have lacked, a sentence that says so."""
        return {
            ours: f"the file has no column {theirs!r} for {ours}; its columns are {self.listed()}"
            for theirs, ours in self._lacking.items()
        }

    def listed(self) -> str:
        """The first columns that the file has."""
        names = [repr(name) for name in islice(self._seen, _LISTED)]
        if len(self._seen) > _LISTED:
            names.append("...")
        return ", ".join(names)


def _only_index(name: str, indexes: list[int]) -> int:
    if len(indexes) > 1:
        raise CpstreamError(f"the column {name} is there twice")
    return indexes[0]
