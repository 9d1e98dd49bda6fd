"""Text with a row on each line: CSV with any usual separator, under a header that may follow a title."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from cpstream.errors import CpstreamError
from cpstream.events import objects
from cpstream.events.columns import LONGEST_ROW, FieldPicker, FileRow, Source
from cpstream.events.naming import PAYLOAD

TITLE_LINES = 50
"""How far down the header may be."""
_VALUES = {"score", "loss", "steps", "losses", "y_true", "y_pred", "y_lower", "y_upper", "probs", "certainty", "reset"}
"""A header has at least one of these."""
_SEPARATORS = ",;\t|"
_ONE_COLUMN = "\x1f"  # a separator that text doesn't have
_SUMMARY = re.compile(r"\s*((grand |sub)?totals?|sum|average|mean):?\s*", re.IGNORECASE)
_QUOTE_ADVICE = "if quotes are plain text in this file, give --no-quoting"


class _Dialect(NamedTuple):
    separator: str
    quoting: bool

    def reader(self, lines: Iterable[str], strict: bool) -> Any:
        return csv.reader(
            lines,
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.quoting else csv.QUOTE_NONE,
            skipinitialspace=self.separator != "\t",
            strict=strict,
        )

    def split(self, line: str) -> list[str]:
        return next(self.reader([line], strict=False), [])


class _Header(NamedTuple):
    line: int
    dialect: _Dialect
    cells: list[str]
    field_count: int


def read(lines: Iterator[str], picker: FieldPicker, quoting: bool, warn: Callable[[str], None]) -> Source:
    """The header is the first line with the most event fields, so a title that says "Loss" is not it.

    A JSON object before any header makes the file JSON Lines.
    """
    csv.field_size_limit(LONGEST_ROW)
    dialects = [_Dialect(separator, quoting) for separator in _SEPARATORS]
    top: list[str] = []
    headers: list[_Header] = []
    for number, line in enumerate(islice(lines, TITLE_LINES), 1):
        if not headers and objects.ARRAY_START.match(line):
            raise CpstreamError(f"a JSON array starts on line {number}; remove what stands before it")
        if not headers and line.lstrip().startswith("{"):
            return Source(objects.line_rows(chain([line], lines), number, picker))
        top.append(line)
        headers += _as_headers(number, line, dialects, picker)
    if not headers:
        raise CpstreamError(_why_no_header(top, dialects, picker))

    header = max(headers, key=lambda header: header.field_count)
    indexes = picker.in_header(header.cells)
    records = _records(chain(top[header.line - 1 :], lines), header, warn)
    holders = picker.holders_in(header.cells)
    if (
        holders or picker.naming.payload in indexes
    ):  # a cell may hold JSON, so each row is read as a JSON object would be
        columns = {header.cells[index]: index for index in (*indexes.values(), *holders)}
        rows = _as_objects(_rows(records, columns, warn), list(columns), picker)
    else:
        rows = _rows(records, indexes, warn)
    return Source(rows, header.dialect.separator)


def _as_headers(number: int, line: str, dialects: list[_Dialect], picker: FieldPicker) -> Iterator[_Header]:
    """Each way in which a line could be the header."""
    telling = {*_VALUES, PAYLOAD}
    for dialect in dialects:
        cells = dialect.split(line)
        fields = picker.naming.match(cells)
        holders = picker.holders_in(cells)
        if holders or not telling.isdisjoint(map(picker.naming.field_of.get, fields)):
            separator = dialect.separator if len(cells) > 1 else _ONE_COLUMN
            yield _Header(number, dialect._replace(separator=separator), cells, len(fields) + len(holders))


def _why_no_header(top: list[str], dialects: list[_Dialect], picker: FieldPicker) -> str:
    if not any(map(str.strip, top)):
        return "the file is empty"
    if any("\0" in line for line in top):
        return "the file is not UTF-8 text: unpack it or save it as CSV, or name its --encoding, such as utf-16"
    widest = max((dialect.split(line) for line in top for dialect in dialects), key=len)
    picker.note(widest)
    return (
        f"none of the first {TITLE_LINES} lines is a header with one of the columns {', '.join(sorted(_VALUES))}; "
        f"if the header is {picker.listed()}, say which is which with --field OURS=THEIRS"
    )


def _records(lines: Iterable[str], header: _Header, warn: Callable[[str], None]) -> Iterator[tuple[int, list[str]]]:
    """The cells of each record from the header on, with the line where it starts. A quoted cell may span lines."""
    reader = header.dialect.reader(lines, strict=True)
    first = header.line
    has_warned = False
    try:
        for cells in reader:
            last = header.line + reader.line_num - 1
            if last > first and not has_warned and _joins_whole_rows(cells, header):
                doubt = f"a quote on line {first} makes one row of lines {first} to {last}; {_QUOTE_ADVICE}"
                # Text often has a comma in it, but hardly ever a tab.
                if header.dialect.separator == "\t":
                    raise CpstreamError(doubt)
                warn(f"Warning: {doubt}.")
                has_warned = True
            yield first, cells
            first = last + 1
    except csv.Error as error:
        raise CpstreamError(
            f"line {first} is not valid CSV ({error}); a quote may be left open, or {_QUOTE_ADVICE}"
        ) from None


def _joins_whole_rows(cells: list[str], header: _Header) -> bool:
    """Whether a record's first and last lines would each be a whole row, if quotes were plain text."""
    separator = header.dialect.separator
    lines = re.split(r"[\r\n]", separator.join(cells))
    return lines[0].count(separator) == lines[-1].count(separator) == len(header.cells) - 1


def _rows(
    records: Iterator[tuple[int, list[str]]], indexes: dict[str, int], warn: Callable[[str], None]
) -> Iterator[FileRow]:
    """The rows under the first record, less empty ones and repeats of that header."""
    last_line, header = next(records)
    last_cells: list[str] = []
    width = len(header)
    for line, cells in records:
        if len(cells) < width:
            cells += [""] * (width - len(cells))
        if len(cells) > width and any(map(str.strip, cells[width:])):
            yield line, {}, f"it has {len(cells)} cells, and the header has {width}"
        elif cells != header:
            fields = {name: cells[index] for name, index in indexes.items() if cells[index].strip()}
            if fields or any(map(str.strip, cells)):
                last_line = line
                last_cells = cells
                yield line, fields, None
    label = next(filter(_SUMMARY.fullmatch, last_cells), None)
    if label:
        warn(f"Warning: line {last_line}, the last, says {label!r}, but is read as an event; remove it if it sums up.")


def _as_objects(rows: Iterator[FileRow], columns: list[str], picker: FieldPicker) -> Iterator[FileRow]:
    for number, cells, problem in rows:
        if problem:
            yield number, cells, problem
        else:
            yield objects.row(number, {column: cells.get(column, "") for column in columns}, picker)
