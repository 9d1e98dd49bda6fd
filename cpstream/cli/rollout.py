"""The commands for shipping a model: `cpstream compare` and `cpstream promote`."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress

import click

from cpstream.cli.options import Redis, json_option, model_name, option, redis_options, warn
from cpstream.client.explanation import comparison
from cpstream.client.state import View
from cpstream.errors import ConfigError, CpstreamError, Unavailable
from cpstream.store import peeking, published
from cpstream.store.keys import Keys
from cpstream.store.requests import Refused
from cpstream.store.server import Server
from cpstream.wording import first_few, printable

_EXIT_CODES = {"better": 0, "undecided": 3, "worse": 4}
_FIGURES = {"loss": "loss", "risk": "risk", "size": "size", "infinite": "share of infinite losses"}


@click.command()
@click.argument("name")
@click.argument("model")
@json_option
@redis_options
def compare(name: str, model: str, as_json: bool, redis: Redis) -> None:
    """Say whether MODEL is better than the live one.

    It exits 0 if it is better, 3 while that is undecided, and 4 if it is worse.
    """
    hashes = published.read(redis.server, redis.keys(name), model=model)
    fields = hashes.pooled
    live = hashes.current.get("model", "")
    if fields is None:
        raise published.no_such_model(name, hashes.current, model)
    if model == live:
        raise CpstreamError(f"{model!r} is the live model of {name}; name another to compare with it")
    if hashes.heartbeat_age > published.STALE_AFTER:
        raise CpstreamError(f"no worker has kept {name} current for {hashes.heartbeat_age:.0f} s")
    fields = {"verdict": "undecided", "compared": "0"} | fields  # its hash may still be that of a live model
    if as_json:
        own = {field: text for field, text in fields.items() if field.startswith(("verdict", "difference", "compared"))}
        click.echo(json.dumps(own | {"model": model, "live": live}, sort_keys=True))
    else:
        for line in (comparison(View.parse(name, fields), live), *_figures(fields, live)):
            click.echo(printable(line))
    raise click.exceptions.Exit(_EXIT_CODES[fields["verdict"]])


def _figures(fields: Mapping[str, str], live: str) -> list[str]:
    """A line for each model, about the periods that were compared."""
    lines = []
    for whose, prefix in ((fields["model"], "compared_"), (live or "(live)", "compared_live_")):
        found = {name: float(fields[prefix + name]) for name in _FIGURES if prefix + name in fields}
        shown = [f"{_FIGURES[name]} {value:.3g}" for name, value in found.items() if value or name != "infinite"]
        if shown:
            lines.append(f"  {whose}: {', '.join(shown)}")
    return lines


_PATIENCE = 10.0  # seconds to wait for the worker to read what has just been sent
_SETTLING = 1.0  # and then for it to publish the model's hash


@click.command()
@click.argument("name")
@click.argument("model", callback=model_name)
@option("--force", is_flag=True, help="Promote it even if it is unknown or still warming.")
@redis_options
def promote(name: str, model: str | None, force: bool, redis: Redis) -> None:
    """Make MODEL the live one. To roll back, promote the model that was live before."""
    keys = redis.keys(name)
    server = redis.server
    if model is None:
        raise click.BadParameter("must not be empty", param_hint="MODEL")
    intake = published.intake(server, keys)
    if not intake.is_known:
        raise published.unknown(server, keys)
    if intake.models is None:
        raise ConfigError(f"{name} keeps one model at a time: set max_models above 1, or use `cpstream reset`")
    if not force:
        _await_readiness(server, keys, model)
        with suppress(Unavailable):  # a user may lack the right to read the groups
            _warn_of_cold_groups(server, keys, model)
    before = published.intake(server, keys).model
    with suppress(Refused):  # with --force, a user needs no right to read the model's hash
        fields = published.model_hashes(server, keys, [model]).get(model, {})
        if fields.get("verdict") == "worse":
            warn(f"Warning: {comparison(View.parse(name, fields), before)}")
    [id_] = published.append(server, keys, [[intake.naming.name_for("cp_promote"), model]])
    if not before:
        warn("Warning: the model that was live has no name, so it can't be promoted back.")
    undo = f" To roll back, promote {before!r}." if before not in ("", model) else ""
    click.echo(printable(f"{model!r} is the live model of {name} from stream ID {id_}.{undo}"))


def _await_readiness(server: Server, keys: Keys, model: str) -> None:
    """Raises unless the model's pooled window has its thresholds, once the worker has caught up."""
    began = time.monotonic()
    busy_at = began
    while True:
        hashes = published.read(server, keys, model=model)
        if hashes.pooled is not None and hashes.pooled["status"] == "ok":
            return
        if peeking.backlog(server, keys, keys.events):
            busy_at = time.monotonic()
        if time.monotonic() > min(busy_at + _SETTLING, began + _PATIENCE):
            why = str(published.no_such_model(keys.name, hashes.current, model))
            if hashes.pooled:
                why = f"{model!r} is still warming, with {hashes.pooled['n']} observations"
            raise CpstreamError(f"{why}. Warm it with `cpstream send --warm --model`, or give --force and serve +∞")
        time.sleep(0.05)


def _warn_of_cold_groups(server: Server, keys: Keys, model: str) -> None:
    groups = published.group_names(server, keys)
    of_live = published.read(server, keys, groups).groups
    of_model = published.read(server, keys, groups, model).groups
    ready = [group for group, fields in of_live.items() if fields["status"] == "ok"]
    cold = [group for group in ready if of_model.get(group, {}).get("status") != "ok"]
    if cold:
        names = first_few([repr(group) for group in cold])
        warn(f"Warning: {model!r} is still warming in {len(cold)} groups that have thresholds now: {names}.")
