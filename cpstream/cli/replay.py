"""`cpstream replay`."""

import importlib.util
import os
from contextlib import ExitStack
from pathlib import Path

import click
import orjson

from cpstream.cli.get import print_fields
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
from cpstream.cli.reading import BATCH_ROWS, feed, open_file
from cpstream.cli.settings import chosen_settings
from cpstream.cli.trajectory import Trajectory
from cpstream.core.core import Core
from cpstream.core.snapshot import hash_fields
from cpstream.errors import CpstreamError, NotFound
from cpstream.offline.backtesting import Backtest, as_text, merged, result_of
from cpstream.offline.calibrator import Calibrator
from cpstream.offline.tally import Tallies
from cpstream.schema.events import Reason
from cpstream.schema.spelling import spell
from cpstream.schema.wording import printable

_OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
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
