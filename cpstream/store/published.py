"""The public keys, as services and commands use them. None of this needs a lease or the settings."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from cpstream.errors import ConfigError, NotFound, OutcomeUnknown, Unavailable
from cpstream.events.naming import Naming
from cpstream.schema import parse_id
from cpstream.store.keys import Keys, calibrators_key, literally
from cpstream.store.requests import NoAnswer, Refused, Request, Script, request, unix_seconds, unless_failed
from cpstream.store.server import Server

STALE_AFTER = 15.0
"""Seconds without a heartbeat at which the commands and pages call a calibrator unowned. One comes every 2 at most."""

_P_VALUE = Script("p_value", "no-writes")
_AT_A_TIME = 500  # hashes
_NAMES_LISTED = 50  # in an error, which a client keeps for each name that it is asked for


class Hashes(NamedTuple):
    """What one look-up reads."""

    current: dict[str, str]
    """The live model's pooled hash, with the heartbeat."""
    pooled: dict[str, str] | None
    """That of the model that was asked for. None if there is no such model."""
    groups: dict[str, dict[str, str]]
    """That model's, for each group that was asked for and has a hash from since the model's last reset."""
    now: float
    """The Redis clock, which is also the heartbeat's."""

    @property
    def heartbeat_age(self) -> float:
        return max(self.now - float(self.current.get("heartbeat_at", 0)), 0.0)

    @property
    def lag(self) -> float:
        return float(self.current.get("lag", 0))


def names(server: Server, prefix: str) -> list[str]:
    return sorted(name.decode(errors="replace") for name in server.call(request("SMEMBERS", calibrators_key(prefix))))


def read(server: Server, keys: Keys, groups: Sequence[str] = (), model: str | None = None) -> Hashes:
    """The hashes of one model, by default the live one. Raises `NotFound` if no worker has ever taken the calibrator.

    It usually takes one round trip. Just after a promotion a group's `current` hash may still be the old model's, and
    then a second trip reads the new model's own.
    """
    wanted = [keys.current(), *map(keys.current, groups)]
    if model is not None:
        wanted += [keys.model(model, group) for group in (None, *groups)]
    requests = [Request(keys.current(), ("TIME",)), *(request("HGETALL", key) for key in wanted)]
    clock, *replies = map(unless_failed, server.call_all(requests))
    now = unix_seconds(clock)
    found = dict(zip(wanted, map(decoded, replies), strict=True))
    current = found[keys.current()]
    if not current:
        raise unknown(server, keys)

    live = current.get("model", "")
    by_group = {}
    if model is not None and model != live:
        for group in groups:
            fields = found[keys.model(model, group)]
            if fields:
                by_group[group] = fields
        pooled = found[keys.model(model)]
        return Hashes(current, pooled or None, _since_reset(pooled, by_group), now)

    for group in groups:
        fields = found[keys.current(group)]
        if fields.get("model") == live:
            by_group[group] = fields
    lacking = [group for group in groups if group not in by_group]
    if "models" in current and live and lacking:
        by_group |= _hashes(server, lacking, [keys.model(live, group) for group in lacking])
    return Hashes(current, current, _since_reset(current, by_group), now)


def read_each(server: Server, prefix: str, some: Sequence[str] | None) -> Iterator[dict[Keys, Hashes | Unavailable]]:
    """The `current` hashes of these calibrators, or of all, a round trip's worth at a time.

    One that has no hash is left out: it was dropped just now, or is not yet published.
    """
    all_keys = [Keys(prefix, name) for name in (names(server, prefix) if some is None else some)]
    for start in range(0, len(all_keys), _AT_A_TIME):
        part = all_keys[start : start + _AT_A_TIME]
        requests = []
        for keys in part:
            requests += [Request(keys.current(), ("TIME",)), request("HGETALL", keys.current())]
        replies = server.call_all(requests)
        found: dict[Keys, Hashes | Unavailable] = {}
        for keys, clock, flat in zip(part, replies[::2], replies[1::2], strict=True):
            if isinstance(clock, Unavailable) or isinstance(flat, Unavailable):
                found[keys] = clock if isinstance(clock, Unavailable) else flat
            elif flat:
                current = decoded(flat)
                found[keys] = Hashes(current, current, {}, unix_seconds(clock))
        yield found


def _hashes(server: Server, names: Sequence[str], hash_keys: Sequence[str]) -> dict[str, dict[str, str]]:
    """The hash at each key, under the name that goes with that key. Absent ones are left out."""
    replies = map(unless_failed, server.call_all([request("HGETALL", key) for key in hash_keys]))
    return {name: decoded(flat) for name, flat in zip(names, replies, strict=True) if flat}


def _since_reset(pooled: Mapping[str, str], groups: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
    """The groups' hashes that have followed their model's last reset. They take turns, so some may be behind."""
    if "reset_id" not in pooled:
        return groups
    reset_id = parse_id(pooled["reset_id"])
    return {group: fields for group, fields in groups.items() if parse_id(fields.get("last_id", "0-0")) >= reset_id}


def group_names(server: Server, keys: Keys) -> list[str]:
    """The groups that any of the models has, as the owner lists them."""
    replies = server.call_all([request("HGETALL", keys.current()), request("HGETALL", keys.groups)])
    current, listed = (decoded(unless_failed(reply)) for reply in replies)
    if not current:
        raise unknown(server, keys)
    if len(listed) < int(current["groups"]):
        raise Unavailable(f"the list of the groups of {keys.name} is not whole yet; its worker is writing it")
    return sorted(listed)


def no_such_model(name: str, current: Mapping[str, Any], model: str) -> NotFound:
    known = []
    if "models" in current:
        known = json.loads(current["models"])
    elif current.get("model"):
        known = [current["model"]]
    return NotFound(f"{name} has no model {model!r}; it has {', '.join(map(repr, known)) or 'none with a name'}")


def model_hashes(server: Server, keys: Keys, models: Sequence[str]) -> dict[str, dict[str, str]]:
    """The pooled hash of each of these models that has one."""
    return _hashes(server, models, [keys.model(model) for model in models])


def hash_or_nothing(server: Server, key: str) -> dict[str, str]:
    """A hash, which is empty if the key holds none."""
    [reply] = server.call_all([request("HGETALL", key)])
    return {} if isinstance(reply, Refused) else decoded(unless_failed(reply))


def thresholds(fields: Mapping[str, str]) -> dict[str, float]:
    """The thresholds in a hash, by `METHOD:ALPHA`. Any that is damaged is left out."""
    found: dict[str, float] = {}
    for name, text in fields.items():
        if name.startswith("threshold:"):
            with suppress(ValueError):
                found[name.removeprefix("threshold:")] = float(text)
    return found


def unknown(server: Server, keys: Keys) -> NotFound:
    others = [name for name in names(server, keys.prefix) if name != keys.name]
    known = f"there is {', '.join(others[:_NAMES_LISTED])}" if others else "there is none yet"
    if len(others) > _NAMES_LISTED:
        known += f" and {len(others) - _NAMES_LISTED} more"
    return NotFound(f"no calibrator {keys.name!r} under the prefix {keys.prefix!r} at {server.address}; {known}")


def p_value(server: Server, keys: Keys, pooled: Mapping[str, str], score: float, group: str | None) -> float:
    if "p_values" not in pooled:
        raise NotFound(f"{keys.name} keeps no p-values: set p_values = true for it")
    score = float(score)
    if math.isnan(score):
        raise ValueError("the score must not be NaN")
    above, size, n = server.call(_P_VALUE([keys.scores(group), keys.current(group), keys.current()], repr(score)))
    if size != n:
        raise Unavailable(f"the sorted set of {keys.name} is not whole yet; its worker is writing it")
    return float((1 + above) / (1 + size))


class Intake(NamedTuple):
    """What a producer should know of how a calibrator reads its stream."""

    is_known: bool
    """False until a worker has taken it."""
    takes_weights: bool
    naming: Naming
    model: str
    """The live one, as far as the worker has read."""
    models: list[str] | None
    """All of them, where there may be several."""


def intake(server: Server, keys: Keys) -> Intake:
    """Refuses a calibrator that reads someone else's stream, since it would never see what we append."""
    asked = "schema", "max_weight", "fields", "model", "models", "stream", "classes", "segments"
    found = server.call(request("HMGET", keys.current(), *asked))
    schema, weights, fields, model, models, stream, classes, segments = found
    if stream:
        raise not_ours(keys, stream.decode())
    live = (model or b"").decode(errors="replace")
    known = json.loads(classes or "[]") if schema else None
    naming = Naming(json.loads(fields or "{}"), classes=known, segments=json.loads(segments or "[]"))
    return Intake(bool(schema), bool(weights), naming, live, models and json.loads(models))


def not_ours(keys: Keys, stream: str) -> ConfigError:
    return ConfigError(f"{keys.name} reads the stream {stream!r}, which cpstream never writes to")


def append(server: Server, keys: Keys, entries: Sequence[Sequence[Any]]) -> list[str]:
    """XADD each flat list of names and values, and return the IDs. Nothing is ever sent twice."""
    replies = server.call_all([request("XADD", keys.events, "*", *flat) for flat in entries])
    failures = [reply for reply in replies if isinstance(reply, Unavailable)]
    if failures and len(failures) == len(replies) and not any(isinstance(f, NoAnswer) for f in failures):
        unless_failed(failures[0])
    if failures:
        landed = len(replies) - len(failures)
        raise OutcomeUnknown(f"{landed} of {len(replies)} events are known to have been added: {failures[0]}")
    return [reply.decode() for reply in replies]


def exists(server: Server, keys: Keys) -> bool:
    return bool(server.call(request("EXISTS", keys.current(), keys.state, keys.window, keys.events)))


def derived_keys(server: Server, keys: Keys) -> set[bytes]:
    """Its sorted sets, and its groups' and models' hashes. It scans every key of the node."""
    return set(filter(keys.is_derived, server.scan(keys.state, literally(keys.base) + "*")))


def drop(server: Server, keys: Keys, keep_events: bool) -> None:
    """Delete the calibrator's keys. What rebuilds have skipped stays for as long as the events do.

    It takes the lease first and lets it go last, so that no key appears meanwhile. `current` goes first, so that
    readers find no calibrator, and not one without its groups.
    """
    server.call_all([request("HSET", keys.lease, "owner", "drop", "token", ""), request("PEXPIRE", keys.lease, 60_000)])
    own = [keys.lease, keys.state, keys.window, keys.pending, keys.journal]
    own += [keys.rejected, keys.changes, keys.timeline, keys.groups, keys.rebuild, keys.days, *keys.cases]
    try:
        if not keep_events and server.call(request("EXISTS", keys.events)):
            own += [keys.events, keys.skipped]
        derived = [*derived_keys(server, keys), *server.scan(keys.state, literally(keys.timeline) + ":*")]
        server.call(request("UNLINK", keys.current()))
        for start in range(0, len(derived), 1000):
            server.call(request("UNLINK", *derived[start : start + 1000]))
        server.call(request("UNLINK", *own))
    except BaseException:
        server.call_all([request("UNLINK", keys.lease)])  # or no worker could take the calibrator for a minute
        raise
    server.call(request("SREM", calibrators_key(keys.prefix), keys.name))


def decoded(flat: list[bytes]) -> dict[str, str]:
    texts = [item.decode(errors="replace") for item in flat]
    return dict(zip(texts[::2], texts[1::2], strict=True))
