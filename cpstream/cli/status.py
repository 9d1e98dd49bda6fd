"""`cpstream status`."""

import json
import time
from collections.abc import Callable
from contextlib import suppress

import click
from rich.console import Console, RenderableType
from rich.live import Live
from rich.text import Text

from cpstream.cli import view
from cpstream.cli.options import Redis, json_option, option, redis_options, warn
from cpstream.client import explanation, reports
from cpstream.errors import NotFound, Unavailable
from cpstream.schema.wording import printable
from cpstream.store import discovery, published
from cpstream.store.connection import Refused

_NAMED = 20


@click.command()
@click.argument("name", required=False)
@option("--groups", "of_groups", is_flag=True, help="Rank the groups of NAME, the worst first.")
@option("--all", "of_all", is_flag=True, help="Show every model, method and alpha, with its lifetime risk.")
@option("--watch", is_flag=True, help="Keep it up to date until Ctrl-C. With --json, print a line a second.")
@json_option
@redis_options
def status(name: str | None, of_groups: bool, of_all: bool, watch: bool, as_json: bool, redis: Redis) -> None:
    """Show each calibrator's health on one line, the worst first. With NAME, explain that one."""
    if of_groups and (name is None or of_all):
        raise click.UsageError("--groups needs a calibrator's NAME, and does not go with --all")

    def shown() -> RenderableType:
        if name is None:
            found = reports.in_detail(redis.server, redis.prefix)
        else:
            found = {name: reports.report_on(redis.server, redis.keys(name))}
            if of_groups:
                found[name].groups = reports.read_groups(redis.server, redis.keys(name))
            elif found[name].current.groups_unhealthy:
                with suppress(Unavailable):  # as while a new owner is still listing them
                    found[name].groups = reports.read_groups(redis.server, redis.keys(name))
        if as_json:
            return json.dumps({name: report.as_json(of_groups) for name, report in found.items()})
        if not found:
            return Text("No worker has taken a calibrator here yet.")
        if of_all:
            return view.every_method(found)
        if name is None:
            return view.calibrators(found)
        if of_groups:
            return view.groups(found[name]) if found[name].groups else Text(f"{name} has no groups.")
        return Text("\n\n".join(map(printable, explanation.status(found[name]))))

    console = view.new_console()
    with suppress(KeyboardInterrupt):
        unread = _unread_streams(redis) if name is None else ""
        if unread and as_json:
            warn(unread)
        elif unread:
            click.echo(unread)
        if watch and console.is_terminal and not as_json:
            _watch(console, shown)
        while True:
            if as_json:
                click.echo(shown())
            else:
                console.print(shown())
            if not watch:
                break
            time.sleep(1)


def _watch(console: Console, shown: Callable[[], RenderableType]) -> None:
    """Redraw in place until interrupted."""
    with Live(shown(), console=console, auto_refresh=False) as live:
        while True:
            time.sleep(1)
            try:
                live.update(shown(), refresh=True)
            except (Unavailable, NotFound) as error:
                live.update(Text(printable(str(error)), "red"), refresh=True)


def _unread_streams(redis: Redis) -> str:
    """A line about the events streams that no calibrator reads, as after a misspelt name. It scans every key."""
    names: set[str] = set()
    with suppress(Refused):  # a user may lack the right to SCAN
        for some in discovery.stream_names(redis.server, redis.prefix):
            names.update(name for name in some if not _is_read(redis, name))
    if not names:
        return ""
    listed = ", ".join(sorted(names)[:_NAMED])
    if len(names) > _NAMED:
        listed += f" and {len(names) - _NAMED} more"
    return f"Streams with no calibrator: {listed}. Nobody reads their events; check the names and the settings."


def _is_read(redis: Redis, name: str) -> bool:
    current = published.hash_or_nothing(redis.server, redis.keys(name).current())
    return bool(current) and "stream" not in current
