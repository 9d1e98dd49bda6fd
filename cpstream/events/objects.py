"""Rows that are objects: JSON Lines, the items of a JSON array, a payload within another row, or Parquet."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from decimal import Decimal
from itertools import count
from pathlib import Path
from typing import IO, Any

from cpstream.errors import CpstreamError
from cpstream.events import json_text
from cpstream.events.columns import LONGEST_ROW, Exact, FieldPicker, FileRow
from cpstream.events.naming import PAYLOAD
from cpstream.schema import EVENT_FIELDS, MAX_FIELD_BYTES, Unusable, spell

ARRAY_START = re.compile(r"\s*\[\s*($|[{\]])")
_NAMES = {name for name, field in EVENT_FIELDS.items() if field.type == "name"}
_NOT_SPACE = re.compile(r"\S")
_DECODER = json.JSONDecoder()
_ENCODER = json.JSONEncoder(default=lambda value: float(value) if isinstance(value, Decimal) else _text(value))


def line_rows(lines: Iterable[str], first: int, picker: FieldPicker) -> Iterator[FileRow]:
    for number, line in enumerate(lines, first):
        if line.strip():
            yield row(number, _parsed(line), picker)


def array_rows(pieces: Iterator[str], picker: FieldPicker) -> Iterator[FileRow]:
    """Each item is numbered by its place, since they may all be on one line."""
    text = _Text(pieces)
    text.take("[")
    if text.take("]"):
        raise CpstreamError("the file is an empty JSON array")
    for number in count(1):
        yield row(number, text.item(number), picker)
        if text.take("]"):
            break
        if not text.take(","):
            raise CpstreamError(f"the JSON array is cut short or lacks a comma after item {number}")
        if text.take("]"):
            raise CpstreamError(f"the JSON array has a comma after its last item, {number}, which JSON doesn't allow")
    if text.next_character():
        raise CpstreamError("the file goes on after its JSON array")


def row(number: int, record: Any, picker: FieldPicker) -> FileRow:
    if not isinstance(record, dict):
        return number, {}, "it is not one JSON object"
    name = picker.naming.payload
    if name:
        try:
            payload = json_text.follow(record, [name], loosely=True).get(name)
        except Unusable as why:
            return number, {}, str(why)
        if payload not in (None, ""):
            return _payload_row(number, payload, picker)
    return _event(number, record, picker)


def _payload_row(number: int, payload: Any, picker: FieldPicker) -> FileRow:
    """The event in a payload, which is a JSON object or the text of one."""
    if isinstance(payload, str | bytes):
        if len(payload) > MAX_FIELD_BYTES:
            return number, {}, f"{picker.naming.payload} is longer than {MAX_FIELD_BYTES} bytes"
        payload = _parsed(payload)
    if not isinstance(payload, dict):
        return number, {}, f"{picker.naming.payload} is not a JSON object"
    return _event(number, payload, picker)


def _event(number: int, record: dict[str, Any], picker: FieldPicker) -> FileRow:
    cells = {}
    try:
        for name, value in picker.in_object(record).items():
            field = picker.naming.field_of[name]
            if value is None or field == PAYLOAD:
                continue
            if isinstance(value, timedelta) and field not in _NAMES:
                return number, {}, f"{field} is a duration; convert it to a number in a unit of your choice"
            text = _name(field, value) if field in _NAMES else _text(value)
            if text:
                cells[name] = text
    except (CpstreamError, Unusable) as error:
        return number, {}, str(error)
    except RecursionError:
        return number, {}, "it is nested too deeply"
    return number, cells, None


def _name(field: str, value: Any) -> str:
    """An id, a group or a model, spelled as a frame's would be. pandas makes floats of integers beside a gap."""
    if isinstance(value, bool):
        return Exact(int(value))
    if not isinstance(value, float):
        return _text(value)
    if math.isnan(value):
        return ""
    if 2**53 <= abs(value) < math.inf:
        raise CpstreamError(f"{field} {value} is a float that has lost digits; save it as an integer or text")
    return Exact(spell(value))


def _parsed(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _text(value: Any) -> str:
    """A value of JSON's or of Parquet's, as a producer would write it."""
    if isinstance(value, str):
        return value
    if isinstance(value, int | float | list | dict):
        return Exact(_ENCODER.encode(value))
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return value.isoformat() if isinstance(value, date) else Exact(value)


class _Text:
    """A moving view of a JSON array's text.

    Items go through the decoder that JSON Lines use, which unlike the streaming parsers reads the NaN and Infinity
    that Python writes.
    """

    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces = pieces
        self._text = ""
        self._at = 0

    def next_character(self) -> str:
        """Skips white space. It is empty at the end of the file."""
        while True:
            match = _NOT_SPACE.search(self._text, self._at)
            if match:
                self._at = match.start()
                return match[0]
            self._at = len(self._text)
            if not self._extend():
                return ""

    def take(self, character: str) -> bool:
        """Move past this character, if it comes next."""
        if self.next_character() != character:
            return False
        self._at += 1
        return True

    def item(self, number: int) -> Any:
        self.next_character()
        while True:
            try:
                value, self._at = _DECODER.raw_decode(self._text, self._at)
                return value
            except (ValueError, RecursionError) as error:
                if len(self._text) - self._at > LONGEST_ROW or not self._extend():
                    raise CpstreamError(
                        f"item {number} of the array is not valid JSON of at most {LONGEST_ROW >> 20} MiB: "
                        + getattr(error, "msg", str(error))
                    ) from None

    def _extend(self) -> bool:
        """At least doubles what is left to read, so that a long item is decoded only a few times."""
        parts = [self._text[self._at :]]
        wanted = max(len(parts[0]), 1 << 16)
        while wanted > 0:
            piece = next(self._pieces, "")
            if not piece:
                break
            parts.append(piece)
            wanted -= len(piece)
        self._text = "".join(parts)
        self._at = 0
        return len(parts) > 1


# Parquet files, read a few rows at a time and only in the columns that matter. It needs the [parquet] extra.


_BATCH = 512


def parquet_rows(source: IO[bytes] | Path, picker: FieldPicker) -> Iterator[FileRow]:
    """From a file, or from a folder of parts as Spark and others write them."""
    try:
        import pyarrow as pa
    except ImportError:
        raise CpstreamError("reading Parquet needs pyarrow: install cpstream with the [parquet] extra") from None
    if not isinstance(source, Path) and not source.seekable():
        raise CpstreamError("a Parquet file can't come through a pipe, since it is read from its end; give its path")

    numbers = count(1)
    try:
        for part, constants in _parquet_parts(source):
            names = [*part.schema_arrow.names, *constants]
            indexes = {*picker.in_header(names).values(), *picker.holders_in(names)}
            needed = [name for index, name in enumerate(names) if index in indexes and name not in constants]
            if not needed:
                advice = "say which is which with --field OURS=THEIRS"
                raise CpstreamError(f"none of the columns {picker.listed()} is an event field; {advice}")
            for batch in part.iter_batches(_BATCH, columns=needed, use_threads=False):
                for cells in zip(*map(_values, batch.columns), strict=True):
                    yield row(next(numbers), constants | dict(zip(batch.schema.names, cells, strict=True)), picker)
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise CpstreamError("the Parquet file can't be read: " + " ".join(str(error).split())) from None


def _parquet_parts(source: IO[bytes] | Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each file, with the values that its folders' names give to all its rows. part-2 comes before part-10."""
    import pyarrow.dataset as ds
    import pyarrow.parquet as pq

    if not isinstance(source, Path):
        yield pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False), {}
        return
    parts = ds.dataset(source, format="parquet", partitioning="hive").get_fragments()
    for part in sorted(parts, key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), part.path)):
        file = pq.ParquetFile(part.path, buffer_size=1 << 20, pre_buffer=False)
        constants = ds.get_partition_keys(part.partition_expression)
        yield file, {name: value for name, value in constants.items() if name not in file.schema_arrow.names}


def _values(array: Any) -> list[Any]:
    """A column as Python values, with a dict for each struct or map."""
    import pyarrow as pa

    kind = array.type
    if pa.types.is_timestamp(kind):  # Python's times stop at microseconds
        array = array.cast(pa.timestamp("us", kind.tz and "+00:00"), safe=False)
    elif pa.types.is_struct(kind):
        names = [field.name for field in kind]
        structs = zip(array.is_valid().to_pylist(), *map(_values, array.flatten()), strict=True)
        return [dict(zip(names, cells, strict=True)) if valid else None for valid, *cells in structs]
    elif pa.types.is_map(kind):
        return [None if pairs is None else {str(key): item for key, item in pairs} for pairs in array.to_pylist()]
    return list(array.to_pylist())
