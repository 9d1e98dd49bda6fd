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
_SUMMARIES = {
    spelled(word) + colon
    for word in ("total", "totals", "grand total", "subtotal", "sum", "average", "mean")
    for spelled in (str.lower, str.upper, str.title, str.capitalize)
    for colon in ("", ":")
}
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
    records = _records(chain(top[header.line - 1 :], lines), header)
    if _has_row_names(header, top[header.line :]):
        records = chain(islice(records, 1), ((line, cells[1:]) for line, cells in records))
    indexes = picker.in_header(header.cells)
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


def _has_row_names(header: _Header, lines: list[str]) -> bool:
    """Whether each row starts with a name for which the header has no cell, as R writes a table."""
    lines = [line for line in lines if line.strip()]
    rows = list(map(header.dialect.split, lines))
    if not rows or any(len(row) != len(header.cells) + 1 for row in rows):
        return False
    are_quoted = all(line.startswith('"') for line in lines)
    are_counted = [row[0] for row in rows] == list(map(str, range(1, len(rows) + 1)))
    if any(row[-1].strip() for row in rows):
        return are_quoted or are_counted
    if are_counted and not are_quoted and len(rows) > 1:
        raise CpstreamError(
            "each row has one more cell than the header, and the first counts from 1 while the last is empty; "
            "add a separator to the header's start if those are row names, and otherwise to its end"
        )
    return (
        are_quoted
        and all(row[0].isdecimal() for row in rows)
        and not any(line.count('"') == 2 * len(header.cells) for line in lines)
    )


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


def _records(lines: Iterable[str], header: _Header) -> Iterator[tuple[int, list[str]]]:
    """The cells of each record from the header on, with the line where it starts. A quoted cell may span lines."""
    reader = header.dialect.reader(lines, strict=True)
    first = header.line
    try:
        for cells in reader:
            last = header.line + reader.line_num - 1
            if last > first and _joins_whole_rows(cells, header):
                advice = f"{_QUOTE_ADVICE}, and otherwise take the line breaks out of that cell"
                raise CpstreamError(f"a quote on line {first} makes one row of lines {first} to {last}; {advice}")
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
    """The rows under the first record, less empty ones, repeats of that header, and last rows that sum up.

    A word such as "Total" marks a row as that, unless an earlier row had it too or an ordinary row follows.
    """
    _, header = next(records)
    summaries = set(_SUMMARIES)
    held: dict[str, FileRow] = {}  # by their words
    width = len(header)
    for line, cells in records:
        if len(cells) < width:
            cells += [""] * (width - len(cells))
        if len(cells) > width and any(map(str.strip, cells[width:])):
            yield line, {}, f"it has {len(cells)} cells, and the header has {width}"
        elif cells != header:
            fields = {name: cells[index] for name, index in indexes.items() if cells[index].strip()}
            words = summaries.intersection(map(str.strip, cells))
            if words and words.isdisjoint(held):
                held[min(words)] = line, fields, None
            elif fields or any(map(str.strip, cells)):
                yield from held.values()
                summaries.difference_update(held)
                held.clear()
                yield line, fields, None
    for word, (line, _, _) in held.items():
        warn(f"Note: line {line} says {word!r}, and is left out.")


def _as_objects(rows: Iterator[FileRow], columns: list[str], picker: FieldPicker) -> Iterator[FileRow]:
    for number, cells, problem in rows:
        if problem:
            yield number, cells, problem
        else:
            yield objects.row(number, {column: cells.get(column, "") for column in columns}, picker)
