"""`cpstream promote`."""

import time
from contextlib import suppress

import click

from cpstream.cli.options import Redis, model_name, option, redis_options, warn
from cpstream.client.explanation import comparison
from cpstream.client.state import View
from cpstream.errors import ConfigError, CpstreamError, Unavailable
from cpstream.schema.wording import first_few, printable
from cpstream.store import peeking, published
from cpstream.store.connection import Refused, Server
from cpstream.store.keys import Keys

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
