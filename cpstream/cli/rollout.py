"""The commands for shipping a model: `cpstream compare` and `cpstream promote`."""

import json
import math
import time
from collections.abc import Mapping

import click

from cpstream.cli.options import Redis, json_option, model_name, option, redis_options, warn
from cpstream.client.reports import FAR_BEHIND, read_groups
from cpstream.client.sentences import comparison
from cpstream.client.state import View
from cpstream.errors import ConfigError, CpstreamError
from cpstream.store import peeking, published
from cpstream.store.keys import Keys
from cpstream.store.server import Server
from cpstream.wording import HEALTHS, counted, first_few, printable

_EXIT_CODES = {"better": 0, "undecided": 3, "worse": 4}
_FIGURES = {"loss": "loss", "risk": "risk", "size": "size", "infinite": "share of infinite losses"}
_FIGURES |= {"rejected": "share of rejected events"}


@click.command()
@click.argument("name")
@click.argument("model")
@option("--margin", type=click.FloatRange(min=0), help="Also exit 0 once it is shown to be worse by no more than this.")
@json_option
@redis_options
def compare(name: str, model: str, margin: float | None, as_json: bool, redis: Redis) -> None:
    """Say whether MODEL is better than the live one.

    It exits 0 if it is better, 3 while that is undecided, and 4 if it is worse.
    """
    hashes = published.read(redis.server, redis.keys(name), model=model)
    fields = hashes.pooled
    live = hashes.current.get("model", "")
    if fields is None and "models" not in hashes.current:
        raise published.no_such_model(name, hashes.current, model)
    if model == live:
        raise CpstreamError(f"{model!r} is the live model of {name}; name another to compare with it")
    if hashes.heartbeat_age > published.STALE_AFTER:
        raise CpstreamError(f"no worker has kept {name} current for {hashes.heartbeat_age:.0f} s")
    if hashes.lag > FAR_BEHIND:
        raise CpstreamError(f"the worker of {name} is {hashes.lag:.0f} s behind, so its verdict is out of date")
    has_sent = fields is not None
    fields = {"verdict": "undecided", "compared": "0"} | (fields or {})  # its hash may still be that of a live model
    high = float(fields.get("difference_high", "inf"))
    passes = margin is not None and high <= margin < math.inf and "verdict_cause" not in fields
    if as_json:
        own = {field: text for field, text in fields.items() if field.startswith(("verdict", "difference", "compared"))}
        within = {} if margin is None else {"is_within_margin": passes}
        click.echo(json.dumps(own | within | {"model": model, "live": live}, sort_keys=True))
    elif has_sent:
        for line in (comparison(View.parse(name, fields), live), *_figures(fields, live)):
            click.echo(printable(line))
        if margin is not None:
            click.echo(f"It is {'' if passes else 'not '}shown to be within the margin of {margin:g}.")
    else:
        click.echo(printable(f"It can't yet be told: {published.no_such_model(name, hashes.current, model)}."))
    # One that is surely worse, but perhaps by less than the margin, may yet pass.
    may_yet_pass = margin is not None and float(fields.get("difference_low", "-inf")) <= margin
    verdict = "better" if passes else "undecided" if may_yet_pass else fields["verdict"]
    raise click.exceptions.Exit(_EXIT_CODES[verdict])


def _figures(fields: Mapping[str, str], live: str) -> list[str]:
    """A line for each model, about the periods that were compared."""
    lines = []
    for whose, prefix in ((fields["model"], "compared_"), (live or "(live)", "compared_live_")):
        found = {name: float(fields[prefix + name]) for name in _FIGURES if prefix + name in fields}
        shown = [
            f"{_FIGURES[name]} {value:.3g}"
            for name, value in found.items()
            if value or name in ("loss", "risk", "size")
        ]
        if shown:
            lines.append(f"  {whose}: {', '.join(shown)}")
    return lines


_PATIENCE = 10.0  # seconds to wait for the worker to read what has just been sent
_SETTLING = 1.0  # and then for it to publish the model's hash


@click.command()
@click.argument("name")
@click.argument("model", callback=model_name)
@option("--force", is_flag=True, help="Promote it even if it is unknown, warming, worse or in an incident.")
@redis_options
def promote(name: str, model: str | None, force: bool, redis: Redis) -> None:
    """Make MODEL the live one. To roll back, promote the model that was live before.

    It first waits up to 10 s for the worker to read what has just been sent.
    """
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
        _check_fitness(server, keys, model)
    before = published.intake(server, keys).model
    [id_] = published.append(server, keys, [[intake.naming.name_for("cp_promote"), model]])
    if not before:
        warn("Warning: the model that was live has no name, so it can't be promoted back.")
    undo = f" To roll back, promote {before!r}." if before not in ("", model) else ""
    click.echo(printable(f"{model!r} is the live model of {name} from stream ID {id_}.{undo}"))


def _check_fitness(server: Server, keys: Keys, model: str) -> None:
    """Raises if the model would serve worse than the live one. A roll-back is never refused."""
    hashes = _once_warm(server, keys, model)
    live = hashes.current.get("model", "")
    if hashes.pooled is None:
        advice = "Warm it with `cpstream send --warm --model`, or give --force and serve +∞"
        raise CpstreamError(f"{published.no_such_model(keys.name, hashes.current, model)}. {advice}")
    if model in (live, hashes.current.get("previous_model")):
        return

    own = View.parse(keys.name, hashes.pooled)
    if own.main_threshold == math.inf and own.health != "stalled":
        why = f"{model!r} is still warming, with {own.n} observations. Warm it with `cpstream send --warm --model`"
    elif own.verdict == "worse":
        why = comparison(own, live).removesuffix(".")
    elif own.verdict_cause == "collapsed":
        why = f"{model!r} is `collapsed`: {HEALTHS['collapsed'].says}"
    elif own.meaning.is_unfit:
        why = f"{model!r} is `{own.health}`: {own.meaning.says}"
    else:
        why = _groups_that_would_stall(server, keys, model) if int(hashes.current["groups"]) else ""
    if why:
        raise CpstreamError(f"{why}. To promote it all the same, give --force")


def _once_warm(server: Server, keys: Keys, model: str) -> published.Hashes:
    """The model's hashes, as soon as it has its thresholds or the worker has caught up."""
    began = time.monotonic()
    busy_at = began
    while True:
        hashes = published.read(server, keys, model=model)
        if peeking.backlog(server, keys, keys.events):
            busy_at = time.monotonic()
        is_warm = hashes.pooled is not None and float(hashes.pooled["threshold"]) < math.inf
        if is_warm or time.monotonic() > min(busy_at + _SETTLING, began + _PATIENCE):
            return hashes
        time.sleep(0.05)


def _groups_that_would_stall(server: Server, keys: Keys, model: str) -> str:
    """Empty unless some group has a finite threshold now, and would have +∞."""
    theirs = read_groups(server, keys, model)
    cold = [
        repr(name)
        for name, group in read_groups(server, keys).items()
        if group.main_threshold < math.inf and (name not in theirs or theirs[name].main_threshold == math.inf)
    ]
    return f"{model!r} would take {counted(len(cold), 'group')} to +∞: {first_few(cold)}" if cold else ""
