"""`cpstream audit`."""

import json
import math
import os
from dataclasses import asdict
from decimal import Decimal
from pathlib import Path

import click

from cpstream import stats
from cpstream._arrays import Floats
from cpstream.cli.inputs import chosen_settings, feed, guessed_settings, open_file
from cpstream.cli.options import (
    FileOptions,
    Redis,
    calibrator_option,
    config_option,
    file_options,
    group_option,
    json_option,
    option,
    redis_options,
)
from cpstream.config import CalibratorConfig
from cpstream.core.feeder import Feeder
from cpstream.errors import CpstreamError, NotFound
from cpstream.schema import name_problem
from cpstream.store import peeking, published
from cpstream.wording import moment

_MOST = 20_000
_LEVEL = 0.01
_ADVICE = {
    "trend": "The values drift one way over time. Shorten the window, or use the method auto.",
    "change_point": "The values differ before and after observation {at}. Find what changed then; "
    "if it is there to stay, the threshold catches up as the window turns over.",
    "serial_dependence": "Each value says something about the next, so misses will come in bursts. "
    "Go by the observed risk; the method auto will follow the bursts.",
}


@click.command()
@click.argument("source", metavar="NAME_OR_FILE")
@group_option
@option("--permutations", type=click.IntRange(999, 100_000), default=999, help="Random orders to compare with.")
@json_option
@config_option
@calibrator_option
@file_options
@redis_options
def audit(
    source: str,
    group: str | None,
    permutations: int,
    as_json: bool,
    config_path: Path | None,
    calibrator: str | None,
    reading: FileOptions,
    redis: Redis,
) -> None:
    """Test whether a calibrator's window, or a file, looks exchangeable. It takes the latest 20,000 values."""
    if source == "-" or os.path.isfile(source) or (os.path.isdir(source) and name_problem(source)):
        given = chosen_settings(config_path, calibrator) if config_path else None
        config, values, times = _from_file(source, given, group, reading)
    elif name_problem(source) or source.lower().endswith((".csv", ".tsv", ".jsonl", ".json", ".parquet", ".gz")):
        raise click.BadParameter(f"{source!r} is neither a file nor a calibrator's name")
    else:
        keys = redis.keys(source)
        stored = peeking.settings(redis.server, keys)
        if not stored:
            raise published.unknown(redis.server, keys)
        config = stored
        values, times = peeking.values_and_times(redis.server, keys, group, _MOST)
    n = len(values)
    if n < 2:
        raise CpstreamError(f"an audit needs at least 2 observations, and there are {n}")

    result = stats.audit(values, permutations)
    failed = [test for test in _ADVICE if 3 * getattr(result, test) <= _LEVEL]
    powerless = n < 20 and 6 / math.factorial(n) > _LEVEL  # an order and its reverse always tie
    if failed:
        verdict = "not exchangeable"
    elif powerless:
        verdict = "too few to tell"
    else:
        verdict = "no evidence against exchangeability"
    coverage = {f"{a:f}": _coverage(a, n, result) for a in config.alphas if config.rules.is_scalar}
    change_time = float(times[result.change_at]) or None  # rows with no time have 0
    if as_json:
        found = {"n": n, "verdict": verdict, **asdict(result), "change_time": change_time, "coverage": coverage}
        click.echo(json.dumps(found))
        return
    exact = ", exact" if result.exact else ""
    click.echo(f"Verdict: {verdict} (n = {n}, p = {result.p_value:.3g}{exact})")
    change = str(result.change_at)
    if change_time:
        change += f", at {moment(change_time)}"
    for test, advice in _ADVICE.items():
        remark = advice.format(at=change) if test in failed else ""
        click.echo(f"  {test.replace('_', ' '):18} p = {getattr(result, test):<6.3g} {remark}".rstrip())
    click.echo(f"Ties: {result.tie_probability:.1%} of the values equal another.")
    for alpha, (low, high) in coverage.items():
        click.echo(f"If they are exchangeable, split at alpha {alpha} covers from {low:.2%} to {high:.2%}.")


def _coverage(alpha: Decimal, n: int, result: stats.Audit) -> tuple[float, float]:
    return float(1 - alpha), min(float(1 - alpha) + 1 / (n + 1) + result.tie_probability, 1.0)


def _from_file(
    path: str, given: CalibratorConfig | None, group: str | None, reading: FileOptions
) -> tuple[CalibratorConfig, Floats, Floats]:
    """The settings, and the values and times of the window that the file leaves."""
    with open_file(path, given, reading) as lines:
        config = given or guessed_settings(lines.columns, _MOST)
        feeder = Feeder(config)
        for _ in feed(feeder, lines):
            pass
    window = feeder.core.models.live.window(group)
    if window is None:
        raise NotFound(f"the file has no group {group!r}")
    times = window.log.column("time", window.engine.first, window.log.end)
    return config, window.engine.values()[-_MOST:], times[-_MOST:]
