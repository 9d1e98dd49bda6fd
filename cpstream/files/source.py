"""What the reader of each format gives."""

from collections.abc import Iterator
from typing import NamedTuple

from cpstream.schema.events import MAX_FIELD_BYTES

LONGEST_ROW = 8 * MAX_FIELD_BYTES

Row = tuple[int, dict[str, str], str | None]
"""Its number, its cells by the naming's names with the empty ones left out, and why it could not be read, if so."""


class Exact(str):
    """The text of a value that the file holds as a number, so that no local custom applies to it."""


class Source(NamedTuple):
    rows: Iterator[Row]
    separator: str | None = None
    """Of a delimited file."""
