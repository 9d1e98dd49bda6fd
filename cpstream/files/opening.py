"""Opening a file, whose first bytes say what format it is in. Its name plays no part."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import IO, Any

from rich.console import Console
from rich.progress import Progress

from cpstream.errors import CpstreamError
from cpstream.files import delimited, objects, parquet
from cpstream.files.fields import FieldPicker
from cpstream.files.rows import Rows
from cpstream.files.source import LONGEST_ROW, Source
from cpstream.schema.naming import Naming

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
) -> Iterator[Rows]:
    """The rows of a CSV, JSON or Parquet file, or of standard input for `-`. Text may be compressed with gzip.

    `date_order` is "dmy" or "mdy". Without `quoting`, a quote in a CSV file is plain text.
    Raises `CpstreamError` for a file that can't be read, or that has no rows.
    """
    picker = FieldPicker(naming)
    with ExitStack() as stack:
        raw: Any = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
        if sys.stderr.isatty() and path != "-":
            size = os.path.getsize(path)
            if size:
                progress = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
                raw = progress.wrap_file(raw, size, description="Reading")
        source = _source(io.BufferedReader(raw), encoding, quoting, picker, warn)
        yield Rows(source, picker, date_order, warn)


def _source(raw: Any, encoding: str, quoting: bool, picker: FieldPicker, warn: Callable[[str], None]) -> Source:
    start = raw.peek(len(_PARQUET))
    if start.startswith(_PARQUET):
        return Source(parquet.rows(raw, picker))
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
