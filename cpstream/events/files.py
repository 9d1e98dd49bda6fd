"""Files as people save them, read as the entries that a producer would send, in constant memory.

A file's first bytes say what format it is in, and its name plays no part. `delimited` or `objects` reads it into rows
of text, and `Rows` has that text respelled and renamed.
"""

import gzip
import heapq
import io
import math
import os
import pickle
import random
import re
import sqlite3
import sys
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from rich.console import Console
from rich.progress import Progress

from cpstream.errors import CpstreamError
from cpstream.events import delimited, doubts, objects, respelling
from cpstream.events.cells import Cell, as_cell
from cpstream.events.columns import LONGEST_ROW, Exact, FieldPicker, FileRow, Source
from cpstream.events.doubts import TIMES_COMPARED, Lookalikes
from cpstream.events.naming import DATE, Naming
from cpstream.events.renaming import Renamer
from cpstream.events.respelling import UNUSUAL, Numbers, Times
from cpstream.schema import EVENT_FIELDS, SEGMENTS, Unusable

_SAMPLE = 1000
_BATCH_BYTES = 4 << 20
_NUMBERS = {"probs", *(name for name, field in EVENT_FIELDS.items() if field.type in ("number", "label"))}
_ARRAYS = {name for name, field in EVENT_FIELDS.items() if field.type == "array"}
_WHOLE = re.compile(r"-?\d+\.0")


class Line(NamedTuple):
    number: int
    """The line where the row starts or, in Parquet and a JSON array, its place from 1."""
    fields: dict[str, bytes]
    """By our names, with values as a producer would write them to the stream."""
    problem: str | None
    """Why the row can't be sent at all."""


class Rows:
    """An open file. Its first rows are read at once, to learn how it spells numbers and dates."""

    columns: set[str]
    """The event fields that the first rows have, by our names."""

    def __init__(
        self,
        source: Source,
        picker: FieldPicker,
        date_order: str | None,
        warn: Callable[[str], None],
        needed: Collection[str],
    ) -> None:
        sample = next(_batches(source.rows, _SAMPLE), None)
        if not sample:
            raise CpstreamError("the file has a header but no rows")
        self._rows = chain(sample, source.rows)
        self._field_of = picker.naming.field_of
        self._renamer = Renamer(picker.naming)
        self._warn = warn
        self._takes_resets = picker.naming.takes_resets
        self.in_which_order = ""
        """For a message: empty, unless the rows have been sorted."""

        texts = [cell for _, fields, _ in sample for cell in fields.items()]
        self.columns = {self._field_of[name] for name, _ in texts}
        self._numeric = self._names_of(_NUMBERS)
        self._arrays = self._names_of(_ARRAYS)
        self._time_names = self._names_of({"time", DATE})
        self._date_names = self._names_of({DATE})
        numbers = [(name, text) for name, text in texts if name in self._numeric or name in self._time_names]
        self._numbers = Numbers(numbers, source.separator)
        self._with_points = set(filter(self._numbers.has_points, self._numeric | self._time_names))
        self._times = Times([text for name, text in texts if name in self._time_names], date_order)

        self._whole_names = _written_as_floats(sample, self._names_of({"group", "id", "model", SEGMENTS}))
        for field, problem in picker.missing().items():
            if field in needed:
                raise CpstreamError(problem)
            warn(f"Note: {problem}.")

    def batches(self, size: int, needs_time: bool) -> Iterator[list[Line]]:
        """Up to `size` rows at a time, the oldest first. Unless the calibrator `needs_time`, `time` stays as it is."""
        if needs_time and "time" in self.columns and self._times.are_day_numbers:
            raise CpstreamError("time could be a spreadsheet's day numbers or Unix seconds; save it as dates")
        numeric = self._numeric | self._time_names if needs_time else self._numeric
        rows = self._rows if self.columns.isdisjoint(("time", DATE)) else self._in_order_of_time()
        groups = Lookalikes()
        for some in _batches(rows, size):
            lines = [self._line(row, numeric, needs_time) for row in some]
            groups.add(line.fields["group"] for line in lines if "group" in line.fields)
            yield lines
        if groups.doubt():
            self._warn(f"Warning: {groups.doubt()}.")

    def _in_order_of_time(self) -> Iterator[FileRow]:
        """The rows wait in a temporary file. Where they may not be sorted, an order that is far out is refused."""
        sample = _TimeSample()
        is_sortable = "time" in self.columns
        is_in_order = True
        latest = -math.inf
        with closing(sqlite3.connect("")) as spool:
            spool.execute("CREATE TABLE rows (time REAL, row BLOB)")
            for some in _batches(self._rows, _SAMPLE):
                sample.add(some, self._time_names)
                timed = []
                for row in some:
                    time = self._time_to_sort_by(row) if is_sortable and not row[2] else latest
                    is_sortable = is_sortable and time is not None
                    is_in_order = is_in_order and (time is None or time >= latest)
                    latest = latest if time is None else time
                    timed.append((latest, pickle.dumps(row)))
                spool.executemany("INSERT INTO rows VALUES (?, ?)", timed)

            doubt = None if is_sortable else self._times.order_doubt(sample.in_file_order())
            if doubt:
                advice = f"{doubts.UNSORTABLE}, or give --field time= to keep their order"
                if "time" not in self.columns:
                    advice = "give --field time=COLUMN to have them sorted, or --field time= to keep their order"
                raise CpstreamError(f"{doubt}; {advice}")
            order = "time, rowid" if is_sortable and not is_in_order else "rowid"
            self.in_which_order = "" if order == "rowid" else ", in order of time,"
            for [packed] in spool.execute(f"SELECT row FROM rows ORDER BY {order}"):
                yield pickle.loads(packed)

    def _time_to_sort_by(self, row: FileRow) -> float | None:
        """None if the row has to stay where it is."""
        fields = {self._field_of[name]: text for name, text in row[1].items()}
        is_reset = doubts.is_on(fields.get("reset", "").encode(errors="replace"))
        if "time" not in fields or is_reset or not doubts.may_move(fields):
            return None
        time = self._times.seconds(fields["time"])
        return None if time is None or math.isnan(time) else doubts.sort_key(time)

    def _line(self, row: FileRow, numeric: set[str], needs_time: bool) -> Line:
        number, texts, problem = row
        fields: dict[str, Cell] = {}
        for name, text in texts.items():
            if name in self._date_names:
                continue
            if name in self._whole_names and _WHOLE.fullmatch(text):
                text = text[:-2]
            if name in numeric:
                is_plain = name in self._with_points and text.rstrip("0123456789.") in ("", "-")
                if not is_plain and UNUSUAL.search(text):
                    text = self._numbers.respelled(name, text, number)
            if name in self._arrays and not isinstance(text, Exact):
                text = respelling.as_json(text)
            if needs_time and name in self._time_names:
                text = self._times.respelled(text, number)
            try:
                fields[name] = text.encode("utf-8", "surrogateescape")
            except UnicodeEncodeError:
                return Line(number, {}, f"{name} is not valid Unicode")
        try:
            ours = self._renamer.renamed(fields)
        except Unusable as why:
            return Line(number, {}, why.problem.detail)
        if "reset" in ours and not self._takes_resets and doubts.is_on(as_cell(ours["reset"])):
            advice = "give --field reset=reset if that is meant, and otherwise --field reset="
            raise CpstreamError(f"line {number}: {doubts.UNASKED_RESET}; {advice}")
        if problem or not ours:
            return Line(number, {}, problem or "it has none of the event fields")
        return Line(number, {field: as_cell(cell) for field, cell in ours.items()}, None)

    def _names_of(self, fields: set[str]) -> set[str]:
        return {name for name, field in self._field_of.items() if field in fields}


class _TimeSample:
    """The times of a few rows from all over a file. Each row draws a lot, and the lowest lots stay."""

    def __init__(self) -> None:
        self._draw = random.Random(0).random
        self._kept: list[tuple[float, int, str]] = []

    def add(self, rows: list[FileRow], names: set[str]) -> None:
        drawn = [(self._draw(), number, row[name][:100]) for number, row, _ in rows for name in names if name in row]
        self._kept = heapq.nsmallest(TIMES_COMPARED, self._kept + drawn)

    def in_file_order(self) -> list[str]:
        return [time for _, _, time in sorted(self._kept, key=lambda kept: kept[1])]


def _written_as_floats(sample: list[FileRow], names: set[str]) -> set[str]:
    """Of these columns, those that have gaps and otherwise only numbers such as 7.0, as pandas writes integers."""
    found = set()
    for name in names:
        texts = [fields[name] for _, fields, _ in sample if name in fields]
        if 0 < len(texts) < len(sample) and all(map(_WHOLE.fullmatch, texts)):
            found.add(name)
    return found


def _batches(rows: Iterator[FileRow], size: int) -> Iterator[list[FileRow]]:
    while True:
        batch = []
        room = _BATCH_BYTES
        for row in islice(rows, size):
            batch.append(row)
            room -= sum(map(len, row[1].values()))
            if room < 0:
                break
        if not batch:
            return
        yield batch


_GZIP = b"\x1f\x8b"
_PARQUET = b"PAR1\x15"


@contextmanager
def open_rows(
    path: str | os.PathLike[str],
    naming: Naming,
    encoding: str,
    date_order: str | None,
    quoting: bool,
    warn: Callable[[str], None],
    needed: Collection[str] = (),
) -> Iterator[Rows]:
    """The rows of a CSV, JSON or Parquet file, or of standard input for `-`. Text may be compressed with gzip.

    `date_order` is "dmy" or "mdy". Without `quoting`, a quote in a CSV file is plain text.
    Raises `CpstreamError` for a file that can't be read, has no rows, or lacks a mapped field that is `needed`.
    """
    picker = FieldPicker(naming)
    if os.path.isdir(path):
        yield Rows(Source(objects.parquet_rows(Path(path), picker)), picker, date_order, warn, needed)
        return
    with ExitStack() as stack:
        raw: Any = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
        if sys.stderr.isatty() and path != "-":
            size = os.path.getsize(path)
            if size:
                progress = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
                raw = progress.wrap_file(raw, size, description="Reading")
        source = _source(io.BufferedReader(raw), encoding, quoting, picker, warn)
        yield Rows(source, picker, date_order, warn, needed)


def _source(raw: Any, encoding: str, quoting: bool, picker: FieldPicker, warn: Callable[[str], None]) -> Source:
    start = raw.peek(len(_PARQUET))
    if start.startswith(_PARQUET):
        return Source(objects.parquet_rows(raw, picker))
    if start.startswith(_GZIP):
        raw = gzip.GzipFile(fileobj=raw)
    # Bytes that aren't text pass through, to be refused only in a field that matters.
    pieces = _pieces(io.TextIOWrapper(raw, encoding, "surrogateescape", newline=""))
    top = []
    for piece in pieces:
        top.append(piece)
        if piece.strip() or len(top) == delimited.TITLE_LINES:
            break
    if top and objects.ARRAY_START.match(top[-1]):
        return Source(objects.array_rows(chain(top, pieces), picker))
    return delimited.read(_lines(chain(top, pieces)), picker, quoting, warn)


def _pieces(text: IO[str]) -> Iterator[str]:
    """The lines, with a long one in several pieces."""
    try:
        while piece := text.readline(LONGEST_ROW):
            yield piece
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise CpstreamError(f"the gzip file is damaged or cut short: {error}") from None


def _lines(pieces: Iterator[str]) -> Iterator[str]:
    for number, line in enumerate(pieces, 1):
        if len(line) == LONGEST_ROW:
            raise CpstreamError(f"line {number} is longer than {LONGEST_ROW >> 20} MiB")
        yield line
