"""`cpstream compare`."""

import json
from collections.abc import Mapping

import click

from cpstream.cli.options import Redis, json_option, redis_options
from cpstream.client.explanation import comparison
from cpstream.client.state import View
from cpstream.errors import CpstreamError
from cpstream.schema.wording import printable
from cpstream.store import published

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
