"""`cpstream rebuild`."""

import math
import re
import time
from collections.abc import Iterator
from pathlib import Path

import click

from cpstream.cli.options import Redis, option, redis_options, seconds_of
from cpstream.config import CalibratorConfig
from cpstream.config_file import load_config
from cpstream.core.core import Core
from cpstream.errors import ConfigError, CpstreamError
from cpstream.schema import StreamId, parse_id, spell_id
from cpstream.store import peeking, published, rebuilds, roster
from cpstream.store.keys import Keys
from cpstream.store.peeking import holding
from cpstream.store.rebuilds import Skip
from cpstream.store.server import Server
from cpstream.store.stream import stream_info
from cpstream.wording import counted, moment, number, printable
from cpstream.worker.rebuild import Built, build, count_rejected, windows_by_name

_GROUPS_SHOWN = 10
_PATIENCE = 3.0  # seconds for a worker to put a new file in force
_LAST_SEQUENCE = 2**64 - 1
_NO_WINDOW = (math.inf, 0)


@click.command()
@click.argument("name")
@option(
    "--skip", "ranges", metavar="FROM..TO", multiple=True, help="Stream IDs or times to leave out. May be repeated."
)
@option("--skip-labels", metavar="FROM..TO", multiple=True, help="The same, but only the late labels among them.")
# It reads no variable, since a deployment's CPSTREAM_CONFIG would set it by accident.
@click.option("--config", "config_path", type=click.Path(path_type=Path), help="Settings that a reload would refuse.")
# Nor does this, since it must be given for the loss that is at hand.
@click.option("--force", is_flag=True, help="Rebuild even if that loses observations or waiting halves.")
@option("--dry-run", is_flag=True, help="Only show what would change.")
@option("--yes", is_flag=True, help="Don't ask.")
@redis_options
def rebuild(
    name: str,
    ranges: tuple[str, ...],
    skip_labels: tuple[str, ...],
    config_path: Path | None,
    dry_run: bool,
    force: bool,
    yes: bool,
    redis: Redis,
) -> None:
    """Work the state out again, from the entries that the stream still holds.

    It shows what would change, asks, and waits until the owner has done it. If no worker can yet, it says so and
    exits 0. The request then waits in the key cpstream:{NAME}:rebuild, and deleting that cancels it.
    """
    keys = redis.keys(name)
    server = redis.server
    old = peeking.stored_settings_or_fail(server, keys)
    new = _new_settings(config_path, name, old) if config_path else old
    stream = new.stream or keys.events
    skip = [Skip(*_id_range(text, server, stream)) for text in ranges]
    skip += [Skip(*_id_range(text, server, stream), only_labels=True) for text in skip_labels]

    with holding(server, keys.keep):
        basis = _basis(server, keys)
        built = build(server, keys, old, new, skip)
        click.echo("\n".join(map(printable, _lines(built, skip))))
        if dry_run:
            return
        harms = list(_harms(built))
        if harms and not force:
            raise CpstreamError(f"the rebuild would {', and '.join(harms)}, so it needs --force. Nothing was changed")
        if not yes:
            click.confirm(f"Rebuild {name}?", abort=True)
        if _basis(server, keys) != basis:
            raise CpstreamError(f"{name} has had new settings or another rebuild meanwhile. Nothing was changed")
        asked_at = rebuilds.stage(server, keys, built.asked, built.after, built.position)
    del built  # which the owner is about to hold too

    click.echo("It has been asked for, and goes ahead even if you stop this command.")
    if _is_carried_out(server, keys, asked_at, new.revision):
        click.echo(f"Rebuilt {name}.")
    else:
        worker = "takes it" if new == old else f"has the settings of {config_path}, if that is within an hour"
        click.echo(printable(f"{name} will be rebuilt as soon as a worker {worker}. Until then, the old state stands."))


def _new_settings(path: Path, name: str, old: CalibratorConfig) -> CalibratorConfig:
    new = load_config(path).settings_for(name)
    if new is None:
        raise ConfigError(f"{path} has no calibrator {name}")
    if new != old and new.revision <= old.revision:
        why = "so that workers on the old file stand aside"
        raise ConfigError(f"{path} must raise the revision of {name}, {why}: set revision = {old.revision + 1}")
    return new


def _id_range(text: str, server: Server, stream: str) -> tuple[StreamId, StreamId]:
    """It ends at the stream's last entry at the latest, so that it never takes in one that is still to come."""
    ends = [end.strip() for end in text.split("..")]
    if len(ends) != 2:
        raise click.BadParameter(f"{text!r} is not FROM..TO", param_hint="--skip")
    now = server.time(stream)
    newest = parse_id(stream_info(server, stream).get("last-generated-id", "0-0"))
    first = _stream_id(ends[0], now, sequence=0)
    last = _stream_id(ends[1], now, sequence=_LAST_SEQUENCE)
    if first > last:
        raise click.BadParameter(f"{text!r} ends before it begins", param_hint="--skip")
    if last[0] > max(round(now * 1000), newest[0]):
        raise click.BadParameter(f"{text!r} ends in the future: end it at `now`, {moment(now)}", param_hint="--skip")
    if first > newest:
        raise click.BadParameter(f"{text!r} begins after the last entry, {_spelled(newest)}", param_hint="--skip")
    return first, min(last, newest)


def _stream_id(text: str, now: float, sequence: int) -> StreamId:
    if re.fullmatch(r"[0-9]+-[0-9]+", text):
        return parse_id(text)
    if re.fullmatch(r"[0-9]{12,}", text):  # a stream ID's milliseconds alone, as XRANGE takes them
        return int(text), sequence
    is_whole_day = sequence > 0 and seconds_of(text, now, is_end=True) > seconds_of(text, now)
    return max(round(seconds_of(text, now, is_end=sequence > 0) * 1000) - is_whole_day, 0), sequence


def _basis(server: Server, keys: Keys) -> tuple[CalibratorConfig | None, set[Skip]]:
    """What a rebuild goes by, apart from the stream. Carrying out one that waits doesn't change it."""
    waiting = rebuilds.waiting(server, keys)
    return peeking.settings(server, keys), set(rebuilds.skipped(server, keys).after(waiting).ranges)


def _harms(built: Built) -> Iterator[str]:
    """What the rebuild would do that nobody has asked for."""
    if built.lost_observations:
        yield f"lose {counted(built.lost_observations, 'observation')}"
    if built.lost_halves:
        yield f"lose {built.lost_halves:,} of the waiting halves"
    if built.asked.rescores and built.survey.ready:
        yield f"keep the old meaning of {counted(built.survey.ready, 'event')} with no prediction to score again"
    was_live = built.before.models.live.name
    live = built.after.models.live.name
    if live != was_live:
        yield f"make the model {live!r} live instead of {was_live!r}"


def _is_carried_out(server: Server, keys: Keys, asked_at: float, revision: int) -> bool:
    """It waits for as long as some worker could do it."""
    hope_at = time.monotonic()
    while rebuilds.waiting(server, keys):
        if any(notice.wants[keys.name] >= revision for notice in roster.wanting(server, keys).values()):
            hope_at = time.monotonic()
        if time.monotonic() > hope_at + _PATIENCE:
            return False
        time.sleep(0.1)
    if float(published.hash_or_nothing(server, keys.current()).get("change_at:rebuild", 0)) < asked_at:
        raise CpstreamError("the rebuild lapsed before a worker took it, and the old state stands: try again")
    return True


def _lines(built: Built, skip: list[Skip]) -> Iterator[str]:
    for one in skip:
        yield f"Skip {one}, from {moment(one.first[0] / 1000)} to {moment(one.last[0] / 1000)}."
    if skip:
        yield f"That leaves out {counted(built.survey.skipped, 'event')}."
    if built.survey.count_defaulted():
        yield f"{counted(built.survey.count_defaulted(), 'prediction')} would get label_default for a skipped label."
    if built.asked.settings is not None and count_rejected(built.after):
        yield f"The new settings reject {counted(count_rejected(built.after), 'event')}."
    held = built.held
    if held.is_whole:
        yield "The stream holds every entry."
    elif held.first_id is None:
        yield "The stream is empty."
    else:
        yield f"The stream no longer holds what came before {_spelled(held.first_id)}."
        yield "So the counters, health and the adaptive methods start again there."
    if built.forgotten_ids:
        yield f"It forgets {counted(built.forgotten_ids, 'id')} of joined pairs, so a repeat of one would count again."

    yield f"As of stream ID {spell_id(built.before.last_id)}, the rebuild changes this:"
    yield from _window_lines(built.before, built.after)
    yield from [f"It would {harm}." for harm in _harms(built)] or ["It loses nothing else."]


def _window_lines(before: Core, after: Core) -> Iterator[str]:
    """Each pooled window, and the groups whose thresholds or sizes change most."""
    old = _figures(before)
    new = _figures(after)
    pairs = {name: (old.get(name, _NO_WINDOW), new.get(name, _NO_WINDOW)) for name in old | new}
    pooled = [name for name in pairs if name[1] is None]
    groups = [name for name, (was, will_be) in pairs.items() if name[1] is not None and was != will_be]
    groups.sort(key=lambda name: _distance(*pairs[name]), reverse=True)
    for model, group in pooled + groups[:_GROUPS_SHOWN]:
        was, will_be = pairs[model, group]
        title = "pooled" if group is None else f"group {group!r}"
        if model:
            title += f" of model {model!r}"
        yield f"  {title}: threshold {number(was[0])} → {number(will_be[0])}, n {was[1]:,} → {will_be[1]:,}"
    if len(groups) > _GROUPS_SHOWN:
        yield f"  and {counted(len(groups) - _GROUPS_SHOWN, 'more group')}"
    if before.join is not None or after.join is not None:
        yield f"  waiting halves: {before.count_waiting():,} → {after.count_waiting():,}"


def _figures(core: Core) -> dict[tuple[str, str | None], tuple[float, int]]:
    """Each window's main threshold and size."""
    main = core.config.main_key
    return {name: (window.engine.thresholds()[main], len(window)) for name, window in windows_by_name(core).items()}


def _distance(was: tuple[float, int], will_be: tuple[float, int]) -> tuple[float, int]:
    moved = 0.0 if was[0] == will_be[0] else abs(was[0] - will_be[0])
    return moved, abs(was[1] - will_be[1])


def _spelled(stream_id: StreamId) -> str:
    return f"{spell_id(stream_id)} ({moment(stream_id[0] / 1000)})"
