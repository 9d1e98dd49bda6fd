"""`cpstream send`."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from cpstream.cli.inputs import Destination, Problems, destination, guessed_settings, open_file
from cpstream.cli.options import (
    FileOptions,
    Redis,
    config_option,
    file_options,
    model_name,
    option,
    redis_options,
    warn,
)
from cpstream.config import CalibratorConfig
from cpstream.core.changes import RETIMED
from cpstream.errors import CpstreamError
from cpstream.events.decode import Decoder
from cpstream.events.decoded import Case, Event, Observation, Origin, Prediction, Rejected, Reset
from cpstream.events.files import Line
from cpstream.events.frames import Column, Table, entries_of, entries_packed
from cpstream.events.naming import Naming
from cpstream.schema import MAX_FIELD_BYTES
from cpstream.store import published

_NEED_SETTINGS = {"id", "losses", "weights", "cp_promote"}  # whether a row with one is good can't be guessed


@click.command()
@click.argument("name")
@click.argument("file", type=click.Path(exists=True, allow_dash=True))
@option("--warm", is_flag=True, help="The rows are holdout data: they fill the windows, and are not judged.")
@option("--model", callback=model_name, help="The model that the rows are of, whatever they say.")
@option("--pack", is_flag=True, help="Put many rows in each stream entry, which is quicker.")
@config_option
@file_options
@redis_options
def send(
    name: str,
    file: str,
    warm: bool,
    model: str | None,
    pack: bool,
    config_path: Path | None,
    reading: FileOptions,
    redis: Redis,
) -> None:
    """Append a CSV, JSON or Parquet file, whose columns are event fields. FILE may be -, for standard input.

    It goes by the worker's settings or, before any has run, by --config, whose `fields` name the columns either way.
    """
    keys = redis.keys(name)
    target = destination(redis, keys, config_path)
    known = target.config
    naming = target.naming
    extras = {}
    if warm:
        extras["cp_warm"] = b"1"
    if model:
        extras["model"] = model.encode()
    for extra in extras:
        naming.name_for(extra)  # which raises if the calibrator would not read it
    if model and known:
        doubt = _doubt_about(model, known, target)
        if doubt:
            warn(f"Warning: {doubt}.")
    names_from = known
    if target.given and (target.given.fields or target.given.payload):
        names_from = target.given.model_copy(update={"segments": (known or target.given).segments})
    rows = 0
    sent = 0
    through = 0  # the last line that has been sent
    with open_file(file, names_from, reading) as opened:
        preview = _Preview(known or guessed_settings(opened.columns), bool(known), target.live_model)
        try:
            for lines in opened.batches(1000, needs_time=not known or known.max_age is not None):
                if extras:
                    lines = [line._replace(fields=line.fields | extras) for line in lines]
                preview.consider(lines)
                if not rows and preview.problems.count == len(lines):
                    raise CpstreamError(f"none of the first {len(lines)} rows can be used")
                # A row with a bad value is sent all the same, so that the worker counts it and keeps its copy.
                table = _for_the_stream([line for line in lines if not line.problem], naming)
                entries = entries_packed(table, naming) if pack else entries_of(table)
                published.append(redis.server, keys, list(entries))
                rows += len(lines)
                sent += table.size
                through = lines[-1].number
        except (CpstreamError, UnicodeError, KeyboardInterrupt):
            warn(f"Stopped. The rows through line {through}{opened.in_which_order} were sent." if sent else "Stopped.")
            raise
    for doubt, count in preview.doubts.items():
        warn(f"Warning: {count} rows {doubt}.")
    unusable = f"; {preview.problems.count} can't be used" if preview.problems.count else ""
    click.echo(f"Sent {sent} of {rows} rows to {name}{unusable}.")


def _doubt_about(model: str, config: CalibratorConfig, target: Destination) -> str | None:
    """Why `--model` may not give the rows a window of their own."""
    if config.max_models == 1 and not target.live_model:
        return f"max_models is 1, so the rows join the live window, unless a reset has just named {model!r}"
    if model not in target.models and len(target.models) >= config.max_models:
        return "max_models is reached, so the rows are skipped unless a model has been idle for retire_after"
    return None


def _for_the_stream(lines: Sequence[Line], naming: Naming) -> Table:
    """Under the names that the calibrator reads, and with no cell longer than it takes to be seen as too long."""
    names = dict.fromkeys(name for line in lines for name in line.fields if naming.sources.get(name))
    columns: dict[str, Column] = {
        naming.name_for(name): [line.fields.get(name, b"")[: MAX_FIELD_BYTES + 1] for line in lines] for name in names
    }
    return Table(len(lines), columns)


class _Preview:
    """Reads the rows as the worker will, to say now what will become of them."""

    def __init__(self, config: CalibratorConfig, is_sure: bool, live_model: str) -> None:
        """`is_sure` is false where the settings are only a guess."""
        self._decoder = Decoder(config)
        self._max_age = config.max_age
        self._is_sure = is_sure
        self._only_model = live_model if config.max_models == 1 else ""  # up to the first reset
        self._origin = Origin((0, 0), time.time())
        self._latest = -math.inf
        self._hinted: set[str] = set()
        self._measures: dict[str | None, str] = {}  # by model
        self.problems = Problems()
        self.doubts: Counter[str] = Counter()

    def consider(self, lines: Sequence[Line]) -> None:
        for line in lines:
            if line.problem:
                self.problems.add(line.number, line.problem)
            else:
                self._consider(line, self._decoder.decode(dict(line.fields), self._origin))
        if self._is_sure and self._decoder.mistake:
            raise CpstreamError(self._decoder.mistake)
        if self._is_sure:
            for hint in sorted(self._decoder.hints - self._hinted):
                warn(f"Warning: {hint}.")
        self._hinted |= self._decoder.hints

    def _consider(self, line: Line, event: Event) -> None:
        if isinstance(event, Reset):
            self._only_model = ""
            self._measures.clear()
        elif self._only_model and event.model not in (None, self._only_model):
            advice = "unless a reset names theirs, or max_models is raised"
            self.doubts[f"name another model than {self._only_model!r}, and are skipped {advice}"] += 1
        elif isinstance(event, Rejected):
            if self._is_sure or _NEED_SETTINGS.isdisjoint(line.fields):
                self.problems.add(line.number, event.problem.detail)
        elif isinstance(event, Case) and self._max_age and not event.is_holdout:
            self._consider_time(event.time, self._max_age)
        if self._is_sure and isinstance(event, Observation | Prediction) and event.forecast and event.forecast.measure:
            measure = event.forecast.measure
            if self._measures.setdefault(event.model, measure) != measure:
                raise CpstreamError(f'line {line.number} has the measure "{measure}", unlike earlier rows; set measure')

    def _consider_time(self, given: float, max_age: float) -> None:
        now = self._origin.arrival
        if math.isnan(given):
            given = now
        self._latest = max(self._latest, min(given, now))
        if abs(self._latest - given) > max_age:
            self.doubts[RETIMED] += 1
        elif given < now - max_age:
            self.doubts["are older than max_age, and leave the window at once"] += 1
