"""The commands that act on a whole calibrator: `cpstream reset`, `drop`, `export` and `import`."""

import sys
from pathlib import Path

import click

from cpstream.cli.inputs import destination
from cpstream.cli.options import Redis, config_option, model_name, option, redis_options, warn
from cpstream.errors import ConfigError, NotFound
from cpstream.store import backup, peeking, published
from cpstream.store.backup import Import
from cpstream.store.compatibility import check_runnable
from cpstream.store.keys import Keys
from cpstream.store.server import Server
from cpstream.wording import moment, printable


@click.command()
@click.argument("name")
@option("--model", callback=model_name, help="The model that is live from then on, or with --group whose group it is.")
# It reads no variable, since a CPSTREAM_GROUP that was set for `get` would quietly narrow a reset.
@click.option("--group", metavar="GROUP", help="Empty only this group's window.")
@option("--yes", is_flag=True, help="Don't ask, even at a terminal.")
@config_option
@redis_options
def reset(name: str, model: str | None, group: str | None, yes: bool, config_path: Path | None, redis: Redis) -> None:
    """Empty the windows of the live model, or of the one that is named, which becomes live."""
    keys = redis.keys(name)
    target = destination(redis, keys, config_path)
    if not target.config and not published.exists(redis.server, keys):
        raise published.unknown(redis.server, keys)
    entry = (
        [target.naming.name_for("reset"), "1"] if group is None else [target.naming.name_for("cp_reset_group"), group]
    )
    if model:
        entry += [target.naming.name_for("model"), model]

    what = name
    if group is not None:
        what = printable(f"The group {group!r} of {name}")
        _check_group(redis.server, keys, group, model)
    if sys.stdin is not None and sys.stdin.isatty() and not yes:
        click.confirm(f"{what} will be empty, and readers will get +∞ until it has warmed. Reset it?", abort=True)
    [id_] = published.append(redis.server, keys, [entry])
    click.echo(f"{what} resets at stream ID {id_}.")


def _check_group(server: Server, keys: Keys, group: str, model: str | None) -> None:
    hashes = published.read(server, keys, [group], model)
    if hashes.pooled is None:
        raise published.no_such_model(keys.name, hashes.current, model or "")
    if group not in hashes.groups:
        raise NotFound(f"{keys.name} has no group {group!r}; `cpstream status {keys.name} --groups` lists them")


@click.command()
@click.argument("name")
@option("--keep-events", is_flag=True, help="Keep cpstream's own stream, so that a worker reads it again.")
@option("--yes", is_flag=True, help="Don't ask.")
@redis_options
def drop(name: str, keep_events: bool, yes: bool, redis: Redis) -> None:
    """Delete a calibrator's state and its own stream, with any unread entries. Someone else's is never touched."""
    keys = redis.keys(name)
    if not published.exists(redis.server, keys):
        raise published.unknown(redis.server, keys)
    if not yes:
        also = "" if keep_events else ", and its own stream with any unread entries"
        click.confirm(f"Delete the windows, counters and hashes of {name}{also}?", abort=True)
    published.drop(redis.server, keys, keep_events)
    click.echo(f"Dropped {name}. A worker that has it in its settings starts it afresh.")


@click.command()
@click.argument("name")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@redis_options
def export(name: str, file: Path, redis: Redis) -> None:
    """Copy a calibrator to FILE, with its kept entries, record of changes and timeline.

    It replaces FILE only if that is an earlier export. Only its owner may read the file.
    """
    keys = redis.keys(name)
    peeking.stored_settings_or_fail(redis.server, keys)
    about = backup.export(redis.server, keys, file)
    click.echo(printable(f"Exported {name} to {file}, up to stream ID {about['last_id']}."))


@click.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@option("--as", "name", metavar="NAME", help="Another name than the one that it was exported under.")
@redis_options
def import_(file: Path, name: str | None, redis: Redis) -> None:
    """Put an exported calibrator under a name that has no events."""
    exported = Import(file)
    about = exported.about
    keys = redis.keys(about["name"] if name is None else name)
    workers_settings = peeking.settings(redis.server, keys)
    exported.into(redis.server, keys)
    click.echo(f"Imported {keys.name} as it was at {moment(about['time'])}, up to stream ID {about['last_id']}.")
    if workers_settings is None:
        click.echo("It is published as soon as a worker has it in its settings.")
        return
    try:
        check_runnable(redis.server, keys, workers_settings)
    except ConfigError as error:
        warn(f"Warning: its worker won't run it. {error}")
