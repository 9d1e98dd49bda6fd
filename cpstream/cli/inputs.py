"""What a command takes in: a calibrator's settings, and a file's rows."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from cpstream.cli.options import FileOptions, Redis, warn
from cpstream.config import CalibratorConfig
from cpstream.config_file import load_config
from cpstream.core.feeder import Fed, Feeder, RowOrProblem, retimed_warning
from cpstream.errors import ConfigError, CpstreamError
from cpstream.events.files import Line, Rows, open_rows
from cpstream.events.naming import Naming
from cpstream.schema import EVENT_FIELDS, Problem, Reason
from cpstream.store import peeking, published
from cpstream.store.keys import Keys


class Destination(NamedTuple):
    """What is known of a calibrator that a command is about to append to."""

    config: CalibratorConfig | None
    """The worker's settings or, before any has run, those of `--config`."""
    given: CalibratorConfig | None
    """Those of `--config`."""
    live_model: str
    models: list[str]
    """All that have a name, where `max_models` is above 1."""

    @property
    def naming(self) -> Naming:
        return self.config.naming if self.config else Naming({})


def chosen_settings(config_path: Path | None, name: str | None) -> CalibratorConfig:
    """The file's only table, or the one that `name` has or matches."""
    config = load_config(config_path)
    tables = config.tables
    if name is None and len(tables) == 1:
        [name] = tables
    found = tables.get(name or "") or config.settings_for(name or "")
    if not found:
        raise ConfigError(f"--calibrator must be one of {', '.join(tables)}")
    return found


def destination(redis: Redis, keys: Keys, config_path: Path | None) -> Destination:
    """Refuses a calibrator that reads someone else's stream."""
    given = load_config(config_path).settings_for(keys.name) if config_path else None
    if given and given.stream:
        raise published.not_ours(keys, given.stream)
    if config_path and not given:
        warn(f"Warning: {config_path} has no calibrator {keys.name}.")
    intake = published.intake(redis.server, keys)
    stored = peeking.settings(redis.server, keys)
    if not stored:
        warn(f"Note: no worker has taken {keys.name} yet.")
    return Destination(stored or given, given, intake.model, intake.models or [])


def guessed_settings(columns: Collection[str], window: int = 1000) -> CalibratorConfig:
    """For a file that comes with no settings: the kind that its columns suit."""
    if "steps" in columns or "losses" in columns:
        return CalibratorConfig(kind="curve", window=window, judge_every=10**15, drift=False)
    if "certainty" in columns and "score" not in columns:
        return CalibratorConfig(kind="decision", window=window, judge_every=10**15, drift=False)
    return CalibratorConfig(kind="loss" if "loss" in columns else "score", window=window, drift=False)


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
    try:
        config = config or CalibratorConfig()
        naming = Naming(names, config.payload, classes=config.class_names, segments=config.segments)
    except ValueError as error:
        raise ConfigError(f"--field: {error}") from None
    return open_rows(
        path, naming, options.encoding, options.date_order, not options.no_quoting, warn, needed=options.fields
    )


def row_of(line: Line) -> RowOrProblem:
    return Problem(Reason.NO_VALUE, line.problem) if line.problem else dict(line.fields)


def feed(feeder: Feeder, rows: Rows, size: int = BATCH_ROWS) -> Iterator[tuple[list[Line], Fed]]:
    """Give a file to a calibrator, yielding each batch once it has been taken."""
    problems = Problems()
    retimed = 0
    for lines in rows.batches(size, feeder.needs_time):
        fed = feeder.feed(map(row_of, lines), [line.number for line in lines])
        if fed.mistake:
            raise CpstreamError(fed.mistake)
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
