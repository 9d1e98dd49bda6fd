"""`cpstream replay`."""

import csv
import importlib.util
import math
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import click
import numpy as np
import orjson

from cpstream import plots
from cpstream.cli.get import print_fields
from cpstream.cli.inputs import BATCH_ROWS, chosen_settings, feed, open_file
from cpstream.cli.options import (
    FileOptions,
    calibrator_option,
    config_option,
    file_options,
    group_option,
    json_option,
    model_option,
    option,
    warn,
)
from cpstream.core.changes import Judged
from cpstream.core.core import Core
from cpstream.core.snapshot import hash_fields
from cpstream.core.tally import Tallies
from cpstream.errors import CpstreamError, NotFound
from cpstream.events.decoded import Observation
from cpstream.events.files import Line
from cpstream.monitors.base import Outcome
from cpstream.monitors.periods import Sum
from cpstream.offline import Backtest, Calibrator, as_text, merged, result_of
from cpstream.schema import Reason, spell
from cpstream.wording import printable

_OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command()
@click.argument("file", type=click.Path(exists=True, allow_dash=True))
@config_option
@calibrator_option
@group_option
@model_option
@option("--summary", "as_summary", is_flag=True, help="Print how each method fared, instead of the final state.")
@option("--output", type=_OUTPUT, help="Write each observation's thresholds and running risk to this CSV file.")
@option("--plot", type=_OUTPUT, help="Draw them in this picture. It needs the [plot] extra.")
@json_option
@file_options
def replay(
    file: str,
    config_path: Path | None,
    calibrator: str | None,
    group: str | None,
    model: str | None,
    as_summary: bool,
    output: Path | None,
    plot: Path | None,
    as_json: bool,
    reading: FileOptions,
) -> None:
    """Run a calibrator over a CSV, JSON or Parquet file, with no Redis, and print its final state."""
    config = chosen_settings(config_path, calibrator)
    for warning in config.warnings():
        warn(f"Warning: {warning}")
    for path in (output, plot):
        if path and file != "-" and path.exists() and os.path.samefile(path, file):
            raise click.UsageError(f"{path} is the file being read")
    if plot and not importlib.util.find_spec("matplotlib"):
        raise click.UsageError("--plot needs matplotlib: install cpstream with its [plot] extra")
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.BadParameter("must end in .png, .svg or .pdf", param_hint="--plot")

    replayed = Calibrator._of(config)
    feeder = replayed._feeder
    feeder.tallies = Tallies(config) if as_summary else None
    feeder.keeps_judged = bool(output or plot)
    with ExitStack() as stack:
        rows = stack.enter_context(open_file(file, config, reading))
        written = stack.enter_context(open(output, "w", newline="", encoding="utf-8")) if output else None
        trajectory = Trajectory(feeder.core, model, group, written) if output or plot else None
        size = min(max(config.window // 10, 10), BATCH_ROWS) if trajectory else BATCH_ROWS
        for lines, fed in feed(feeder, rows, size):
            if trajectory:
                trajectory.add(lines, fed.judged)

    final = hash_fields(feeder.core, group, model)
    if final is None:
        wanted = f"group {group!r}" if feeder.core.models.find(model) else f"model {model!r}"
        raise NotFound(f"the calibrator has no {wanted} at the end of the file")
    if feeder.tallies:
        _print_summary(result_of(replayed, feeder.tallies), model, group, as_json)
    else:
        print_fields({name: spell(value) for name, value in final.items()}, as_json)
    if not any(window.log.end for window in feeder.core.windows()):
        raise CpstreamError(_why_empty(feeder.core))
    if plot and trajectory:
        trajectory.draw(plot)


def _print_summary(result: Backtest, model: str | None, group: str | None, as_json: bool) -> None:
    rows = [row for row in merged(result) if model in (None, row["model"]) and group in (None, row["group"])]
    if as_json:
        click.echo(orjson.dumps(rows))  # which writes NaN as null
    else:
        click.echo("\n".join(as_text(rows)))
    for remark in (*result.comparisons, *result.caveats):
        click.echo(printable(remark), err=as_json)


def _why_empty(core: Core) -> str:
    if core.tallies.rejected[Reason.NO_VALUE]:
        kind = core.config.kind
        return f'the rows lack the fields for an observation of kind "{kind}"; --config sets the kind'
    return "no row of the file became an observation"


# How one window's thresholds moved during a replay: the rows of `--output`, and the picture of `--plot`.


_POINTS = 20_000  # a picture keeps at most this many observations, evenly spaced
_FORMULA = re.compile(r"[=@\t\r]|[+-](?!\d+(\.\d+)?$)")


class Trajectory:
    """It follows the pooled window, or one group's.

    Unless a model is named, the file has every model's rows, and the picture has the live one's.
    """

    def __init__(self, core: Core, model: str | None, group: str | None, output: IO[str] | None) -> None:
        keys = core.config.targets.keys
        self._core = core
        self._model = model
        self._group = group
        self._targets = len(keys)
        self._has_models = not core.models.is_single
        self._bound_names = [f"risk_bound:{key}" for key in keys]
        if core.config.kind == "loss":
            self._bound_names = ["lplus_bound"]
        self._no_bounds = [math.nan] * len(self._bound_names)

        self._written = 0
        self._written_totals: defaultdict[str, list[Sum]] = defaultdict(lambda: [Sum() for _ in keys])  # by model
        self._writer = csv.writer(output) if output else None
        if self._writer:
            by_key = [f"{head}:{key}" for head in ("threshold", "running_risk") for key in keys]
            names = ["time", "id", "group", "model"] if self._has_models else ["time", "id", "group"]
            self._writer.writerow(["event", "line", "value", *by_key, *self._bound_names, *names])

        self._drawn = 0
        self._drawn_totals = [Sum() for _ in keys]
        self._drawn_bounds = self._no_bounds  # as of the batch before
        self._stride = 1
        self._points: list[list[float]] = []

    def add(self, lines: Sequence[Line], batch: Sequence[Judged]) -> None:
        """Take one batch. L+ costs O(n), so it is worked out once a batch, and given on each model's last row."""
        followed = [judged for judged in batch if self._follows(judged)]
        last = {judged.model: judged for judged in followed}
        drawn_model = self._model or self._core.models.live.name
        for judged in followed:
            outcome = judged.pooled if self._group is None else judged.own
            assert outcome is not None
            bounds = self._bounds_of(judged.model) if last[judged.model] is judged else None
            if self._writer:
                self._writer.writerow(self._row(judged, outcome, lines, bounds or self._no_bounds))
            if not self._has_models or judged.model == drawn_model:
                self._note_point(judged.observation, outcome)
                self._drawn_bounds = bounds or self._drawn_bounds

    def draw(self, path: Path) -> None:
        """Three panels: the values with their thresholds, the recent risk, and the bound of L+."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(10, 8), dpi=110, layout="constrained")
        top, middle, bottom = figure.subplots(3, sharex=True, height_ratios=(2, 1.3, 1))
        for axes, panel in zip((top, middle, bottom), self._course().panels(), strict=True):
            plots.draw(axes, panel)
            axes.set_title(panel.title)
        top.legend(loc="upper left", bbox_to_anchor=(0, 0.97), ncols=6, fontsize="small", markerscale=1.5)
        bottom.set_xlabel("event")
        figure.savefig(path)

    def _course(self) -> plots.Course:
        config = self._core.config
        keys = config.targets.keys
        count = len(keys)
        table = np.array(self._points).reshape(-1, 2 + 3 * count + len(self._bound_names)).T
        events = table[0]
        thresholds, judged, losses, bounds = np.split(table[2:], [count, 2 * count, 3 * count])
        back = max(1, min(max(config.window // 2, 100), len(events) * self._stride // 4) // self._stride)
        risks = {key: plots.moving_risk(judged[at], losses[at], back) for at, key in enumerate(keys)}
        return plots.Course(
            x=events,
            thresholds=dict(zip(keys, thresholds, strict=True)),
            values=plots.Line(config.rules.value_name, events, table[1], plots.GREY, "dots"),
            risks=plots.lines(events[back:], risks),
            targets={f"α = {alpha}": float(alpha) for alpha in config.alphas},
            bounds=dict(zip(["L+ bound"] if config.kind == "loss" else keys, bounds, strict=True)),
            is_of_losses=config.kind == "loss",
            budget=config.budget,
        )

    def _follows(self, judged: Judged) -> bool:
        if self._has_models and self._model not in (None, judged.model):
            return False
        return self._group is None or (judged.own is not None and judged.observation.group == self._group)

    def _bounds_of(self, name: str) -> list[float] | None:
        model = self._core.models.find(name if self._has_models else None)
        window = model.window(self._group) if model else None
        if window is None:
            return None
        estimates = window.estimates()
        return [float(estimates[name]) for name in self._bound_names]

    def _row(self, judged: Judged, outcome: Outcome, lines: Sequence[Line], bounds: list[float]) -> list[str]:
        observation = judged.observation
        totals = self._written_totals[judged.model if self._has_models else ""]
        _add_losses(totals, observation, outcome)
        self._written += 1
        thresholds = [math.nan] * self._targets if observation.is_holdout else list(outcome.thresholds[:-1])
        numbers = [
            self._written,
            observation.origin.stream_id[1],
            observation.value,
            *thresholds,
            *map(Sum.mean, totals),
        ]

        if observation.origin.row >= 0:
            fields = lines[observation.origin.row].fields
        else:  # a time-out completed it
            fields = {"time": spell(observation.clock).encode(), "id": observation.key}
        texts = [fields.get(name, b"").decode(errors="replace") for name in ("time", "id")]
        texts.append(observation.group or "")
        if self._has_models:
            texts.append(judged.model)
        return ["" if math.isnan(number) else spell(number) for number in numbers + bounds] + list(map(_as_text, texts))

    def _note_point(self, observation: Observation, outcome: Outcome) -> None:
        totals = self._drawn_totals
        _add_losses(totals, observation, outcome)
        self._drawn += 1
        if self._drawn % self._stride == 0:
            point = [self._drawn, observation.value, *outcome.thresholds[:-1]]
            point += [total.weight for total in totals] + [total.total for total in totals]
            self._points.append(point + self._drawn_bounds)
        if len(self._points) > _POINTS:
            self._stride *= 2
            self._points = [point for point in self._points if point[0] % self._stride == 0]


def _add_losses(totals: list[Sum], observation: Observation, outcome: Outcome) -> None:
    """`totals` has the losses so far at each target."""
    if not observation.is_holdout:
        for total, loss in zip(totals, outcome.losses, strict=False):
            total.add(loss, observation.weight)


def _as_text(cell: str) -> str:
    """Printable, and with an apostrophe before what a spreadsheet would take for a formula.

    >>> [_as_text(cell) for cell in ("=1+1", "-5", "eu")]
    ["'=1+1", '-5', 'eu']
    """
    return printable(f"'{cell}" if _FORMULA.match(cell) else cell)
