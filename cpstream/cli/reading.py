"""A file's rows on their way to a calibrator, with the ones that can't be used reported by line."""

from collections.abc import Iterator
from contextlib import AbstractContextManager

from cpstream.cli.options import FileOptions, warn
from cpstream.config import CalibratorConfig
from cpstream.files import Line, Rows, open_rows
from cpstream.offline.feeder import Fed, Feeder, RowOrProblem, retimed_warning
from cpstream.schema.events import EVENT_FIELDS, Problem, Reason
from cpstream.schema.naming import Naming

BATCH_ROWS = 4096
_SHOWN = 100


class Problems:
    """Counts the rows that can't be used, and prints the first hundred."""

    def __init__(self) -> None:
        self.count = 0

    def add(self, line: int, problem: str) -> None:
        self.count += 1
        if self.count <= _SHOWN:
            warn(f"line {line}: {problem}")
        elif self.count == _SHOWN + 1:
            warn("Further rows that can't be used are only counted.")


def open_file(path: str, config: CalibratorConfig | None, options: FileOptions) -> AbstractContextManager[Rows]:
    """The options' `fields` override the settings' names."""
    fields = {**(config.fields if config else {}), **options.fields}
    names = {ours: theirs for ours, theirs in fields.items() if ours in EVENT_FIELDS}
    naming = Naming(names, config.payload if config else None, classes=config.class_names if config else ())
    return open_rows(path, naming, options.encoding, options.date_order, not options.no_quoting, warn)


def row_of(line: Line) -> RowOrProblem:
    return Problem(Reason.NO_VALUE, line.problem) if line.problem else dict(line.fields)


def feed(feeder: Feeder, rows: Rows, size: int = BATCH_ROWS) -> Iterator[tuple[list[Line], Fed]]:
    """Give a file to a calibrator, yielding each batch once it has been taken."""
    problems = Problems()
    retimed = 0
    for lines in rows.batches(size, feeder.needs_time):
        fed = feeder.feed(map(row_of, lines), [line.number for line in lines])
        for hint in fed.hints:
            warn(f"Warning: {hint}.")
        for index, problem in fed.rejections:
            problems.add(lines[index].number, problem.detail)
        retimed += fed.retimed
        yield lines, fed
    if problems.count:
        warn(f"Rows that can't be used: {problems.count}.")
    if retimed:
        warn(f"Warning: {retimed_warning(retimed)}.")
