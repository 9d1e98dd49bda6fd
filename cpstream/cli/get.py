"""The commands that print what is published: `cpstream get` and `cpstream history`."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence

import click

from cpstream.cli.options import (
    Redis,
    end_time,
    group_option,
    json_option,
    model_option,
    option,
    past_time,
    redis_options,
    warn,
)
from cpstream.errors import NotFound
from cpstream.schema import INCIDENT_ENDS, spell
from cpstream.store import history as stored
from cpstream.store import published
from cpstream.store.history import ALARMS, Item, fold
from cpstream.wording import moment, number, printable


@click.command()
@click.argument("name")
@group_option
@model_option
@option("--p-value", "score", type=float, metavar="SCORE", help="Print only the p-value of this score.")
@option("--at", metavar="TIME", callback=past_time, help="Print the period that holds this time, such as 2h.")
@json_option
@redis_options
def get(
    name: str, group: str | None, model: str | None, score: float | None, at: float | None, as_json: bool, redis: Redis
) -> None:
    """Print what is published about one window.

    With --at, print the timeline's entry instead, for --model or else the model that was live then.
    """
    if score is not None and math.isnan(score):
        raise click.BadParameter("must be a number", param_hint="--p-value")
    keys = redis.keys(name)
    if at is not None:
        if score is not None:
            raise click.UsageError("--at does not go with --p-value, since the timeline has no scores")
        if at > redis.server.time(keys.state) + 1:
            raise click.BadParameter(f"{moment(at)} is in the future", param_hint="--at")
        entry = stored.timeline_at(redis.server, keys, at, model, group)
        warn(_about_the_period(entry))
        print_fields(entry, as_json)
        return
    hashes = published.read(redis.server, keys, [] if group is None else [group], model)
    if hashes.pooled is None:
        raise published.no_such_model(name, hashes.current, model or "")
    fields = hashes.pooled if group is None else hashes.groups.get(group)
    if fields is None:
        raise NotFound(f"{name} has no group {group!r}")
    if hashes.heartbeat_age > published.STALE_AFTER:
        warn(f"Warning: no worker has kept {name} current for {hashes.heartbeat_age:.0f} s")
    elif hashes.lag > published.STALE_AFTER:
        warn(f"Warning: the worker of {name} is {hashes.lag:.0f} s behind")
    if score is None:
        print_fields(fields, as_json)
    elif hashes.pooled is not hashes.current:
        raise NotFound(f"p-values are kept only for the live model of {name}")
    else:
        p_value = spell(published.p_value(redis.server, keys, hashes.current, score, group))
        click.echo(json.dumps({"p_value": p_value}) if as_json else p_value)


def _about_the_period(entry: Mapping[str, str]) -> str:
    """An entry that an earlier version wrote has no range."""
    when = f"closed at {moment(entry['time'])}" if "time" in entry else "is still open"
    if "threshold_low" not in entry:
        return f"That period {when}. These are the thresholds at its end."
    low, high = number(entry["threshold_low"]), number(entry["threshold_high"])
    span = low if low == high else f"between {low} and {high}"
    served = f", and services used {number(entry['served'])} on average" if "served" in entry else ""
    return f"That period {when}. In it the main threshold was {span}{served}. The others are as at its end."


def print_fields(fields: dict[str, str], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(fields, sort_keys=True))
        return
    width = max(map(len, fields))
    for field in sorted(fields, key=lambda field: (not field.startswith("threshold"), field)):
        click.echo(printable(f"{field:{width}}  {fields[field]}"))


_TYPES = click.Choice(["incident", *INCIDENT_ENDS, "reset", "promotion", "retirement", "settings", "rebuild", *ALARMS])


# The filters read no variable, since a CPSTREAM_MODEL that was set for `send` would quietly hide changes.
@click.command()
@click.argument("name")
@click.option("--since", metavar="TIME", callback=past_time, help="Only from then on, such as 2h or 2026-03-01T12:00.")
@click.option("--until", metavar="TIME", callback=end_time, help="Only up to then. A date includes that day.")
@click.option("--type", "types", type=_TYPES, multiple=True, help="Only this type. It may be repeated.")
@click.option("--group", metavar="GROUP", help="Only this group's. '' is the pooled window.")
@click.option("--model", metavar="MODEL", help="Only this model's.")
@json_option
@redis_options
def history(
    name: str,
    since: float | None,
    until: float | None,
    types: tuple[str, ...],
    group: str | None,
    model: str | None,
    as_json: bool,
    redis: Redis,
) -> None:
    """Print a calibrator's incidents, alarms, resets, promotions and other changes, oldest first."""
    keys = redis.keys(name)
    recorded = list(stored.read(redis.server, keys))
    if not recorded and not published.exists(redis.server, keys):
        raise published.unknown(redis.server, keys)
    changes = [change for change in recorded if _matches(change, since, until, group, model)]
    is_folded = not as_json and set(types).isdisjoint(ALARMS)
    items = fold(changes) if is_folded else [Item(change) for change in changes]
    if types:
        items = [item for item in items if item.entry.get("type") in types]

    if as_json:
        click.echo(json.dumps([item.entry for item in items]))
    elif items:
        click.echo("\n".join(_lines(items)))
    else:
        click.echo("No recorded change matches." if recorded else "No change is recorded.")


def describe(change: Mapping[str, str]) -> str:
    return printable(stored.describe(change))


def _matches(
    change: Mapping[str, str], since: float | None, until: float | None, group: str | None, model: str | None
) -> bool:
    if not (since or -math.inf) <= float(change.get("time", 0)) < (math.inf if until is None else until):
        return False
    return group in (None, change.get("group", "")) and model in (None, change.get("model", ""))


def _lines(items: Sequence[Item]) -> Iterator[str]:
    for item in items:
        when = moment(item.entry.get("time", ""))
        yield f"{when}  {describe(item.entry)}"
        if item.alarms:
            yield f"{' ' * len(when)}    {item.about_the_alarms()}"
