"""A rebuild that waits for its owner, and what earlier ones have skipped.

`cpstream rebuild` builds the new state itself, as far as the owner had read, and shows the difference. It then *stages*
that very state in the key `rebuild`, and voids the lease. The next owner loads it in place of the stored state, catches
up with the stream, and stores it. That commit also removes the key, and adds the ranges to the key `skipped`. So a
rebuild that is cut short has changed nothing, or is taken up again.

The stream is not trimmed while the command holds the key `keep`, nor while a state is staged. If entries from after
the staged state go all the same, the rebuild *lapses*, and the old state stands.

The key has the request as JSON under a random name, and the state in pieces under `state:0`, `state:1` and so on.
A request that was stored with format 2 has no state, so its owner reads the stream from the start.
"""

import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from cpstream.config import CalibratorConfig
from cpstream.core.core import Core
from cpstream.errors import ConfigError, CpstreamError
from cpstream.events.decoded import Case, Event, Label, Rejected
from cpstream.schema import LAST_ID, StreamId, parse_id, spell_id
from cpstream.store.keys import Keys
from cpstream.store.operations import Operation, set_fields
from cpstream.store.published import decoded
from cpstream.store.requests import Refused, Script, request
from cpstream.store.server import Server
from cpstream.store.stream import Position, stream_info

_ASK = Script("ask", "allow-oom")
_SERVED = "served"  # the one field of `skipped` that is no range
_GOOD_FOR = 3600  # seconds that a request waits for its settings, since the stream grows meanwhile
_PIECE = 1 << 19  # bytes
_REQUEST_FIELDS = "?" * 16  # a pattern that matches their names, and no piece's


class Skip(NamedTuple):
    """Some consecutive entries that are left out."""

    first: StreamId
    last: StreamId
    only_labels: bool = False

    @staticmethod
    def parse(text: str) -> "Skip":
        """
        >>> print(Skip.parse("5-0..7-2"), "and", Skip.parse("labels 8-0..9-0"))
        5-0..7-2 and labels 8-0..9-0
        """
        first, last = text.removeprefix("labels ").split("..")
        return Skip(parse_id(first), parse_id(last), text.startswith("labels "))

    def __str__(self) -> str:
        return ("labels " if self.only_labels else "") + f"{spell_id(self.first)}..{spell_id(self.last)}"

    def takes(self, event: Event) -> bool:
        """Resets and promotions are never skipped."""
        kinds = Label if self.only_labels else (Case, Rejected)
        return self.first <= event.origin.stream_id <= self.last and isinstance(event, kinds)


class Asked(NamedTuple):
    """One request for a rebuild."""

    at: float
    """On the Redis clock."""
    skip: list[Skip]
    settings: dict[str, Any] | None
    """If there are any, the request is only for a worker that has exactly these."""
    rescores: bool
    """Whether those settings give thresholds another meaning."""
    is_lossy: bool
    stream: str = ""
    entries_read: int = 0
    """With `stream`: how many of that stream's entries the staged state has read."""


class Skips(NamedTuple):
    """What the state is made without."""

    ranges: tuple[Skip, ...] = ()
    served_until: StreamId = (0, 0)
    """Up to this entry, `served` is a threshold of an earlier meaning, and so is not read."""

    def after(self, requests: Sequence[Asked]) -> "Skips":
        """Once these have been carried out."""
        ranges = (*self.ranges, *(skip for asked in requests for skip in asked.skip))
        return Skips(ranges, LAST_ID if any(asked.rescores for asked in requests) else self.served_until)

    def reach_past(self, stream_id: StreamId) -> bool:
        return self.served_until > stream_id or any(skip.last > stream_id for skip in self.ranges)


class Staged(NamedTuple):
    config: CalibratorConfig
    position: Position
    core: bytes
    """As `Core.pack` gives it."""


def request_for(old: CalibratorConfig, new: CalibratorConfig, skip: list[Skip]) -> Asked:
    """`old` are the stored settings."""
    rescores = any(old.meaning[name] != new.meaning[name] for name in ("kind", "grid", "measure", "positive"))
    return Asked(0.0, skip, None if new == old else _settings_of(new), rescores, is_lossy=False)


def stage(server: Server, keys: Keys, asked: Asked, core: Core, position: Position) -> float:
    """Put a state and its request in the key `rebuild`, in place of any other. Returns the Redis clock."""
    now = server.time(keys.state)
    asked = asked._replace(at=now, stream=core.config.stream or keys.events, entries_read=position.count or 0)
    if _has_lapsed(server, asked):
        raise CpstreamError("the stream has been trimmed past the new state meanwhile. Nothing was changed: try again")

    name = secrets.token_hex(8)
    own = [f"{keys.rebuild}:{name}", keys.rebuild, keys.lease]
    about = {"settings": core.config.model_dump(mode="json"), "position": vars(position)}
    state = json.dumps(about).encode() + b"\n" + core.pack()
    starts = range(0, len(state), _PIECE)
    for number, start in enumerate(starts):
        server.call(_ASK(own, f"state:{number}", state[start : start + _PIECE]))
    text = json.dumps(asked._asdict() | {"skip": list(map(str, asked.skip))})
    if not server.call(_ASK(own, name, text, len(starts) + 1, 0 if asked.settings is None else _GOOD_FOR)):
        raise CpstreamError("Redis lost some of the new state, to maxmemory or a failover. Nothing was changed")
    return now


def staged(server: Server, keys: Keys) -> Staged | None:
    pieces: list[bytes] = []
    while piece := server.call(request("HGET", keys.rebuild, f"state:{len(pieces)}")):
        pieces.append(piece)
    if not pieces:
        return None
    whole = b"".join(pieces)
    pieces.clear()  # to spare a third copy
    text, _, core = whole.partition(b"\n")
    about = json.loads(text)
    return Staged(CalibratorConfig.of(about["settings"]), Position(**about["position"]), core)


def waiting(server: Server, keys: Keys) -> list[Asked]:
    """The requests in the key `rebuild`, whoever they are for."""
    found = []
    with suppress(Refused):  # it is not a hash
        for flat in server.scan_hash(keys.rebuild, _REQUEST_FIELDS):
            for text in flat[1::2]:
                with suppress(ValueError, KeyError, TypeError):  # no command of ours wrote it
                    fields = json.loads(text)
                    found.append(Asked(**fields | {"skip": list(map(Skip.parse, fields["skip"]))}))
    return found


def due(server: Server, keys: Keys, config: CalibratorConfig) -> list[Asked]:
    """The requests that a worker with these settings is to carry out."""

    def is_for_it(asked: Asked) -> bool:
        if asked.settings is None:
            return True
        return asked.settings == _settings_of(config) and server.time(keys.state) < asked.at + _GOOD_FOR

    return [asked for asked in waiting(server, keys) if is_for_it(asked) and not _has_lapsed(server, asked)]


def has_lapsed(server: Server, keys: Keys) -> bool:
    return any(_has_lapsed(server, asked) for asked in waiting(server, keys))


def skipped(server: Server, keys: Keys) -> Skips:
    """What the stored state was made without."""
    fields = decoded(server.call(request("HGETALL", keys.skipped)))
    try:
        served_until = parse_id(fields.pop(_SERVED, "0-0"))
        return Skips(tuple(sorted(map(Skip.parse, fields))), served_until)
    except ValueError:
        raise ConfigError(f"{keys.skipped} has a field that is not two stream IDs as FROM..TO: delete it") from None


def carried_out(keys: Keys, requests: Sequence[Asked], last_id: StreamId) -> list[Operation]:
    """For the commit that stores the new state, which has read up to `last_id`."""
    fields = [(str(skip).encode(), b"1") for asked in requests for skip in asked.skip]
    if any(asked.rescores for asked in requests):
        fields.append((_SERVED.encode(), spell_id(last_id).encode()))
    return [*set_fields(keys.skipped, fields), ("UNLINK", keys.rebuild)] if requests else []


def _has_lapsed(server: Server, asked: Asked) -> bool:
    info = stream_info(server, asked.stream) if asked.stream else {}
    added = info.get("entries-added", 0)
    return bool(added < asked.entries_read or added - info.get("length", 0) > asked.entries_read)


def _settings_of(config: CalibratorConfig) -> dict[str, Any]:
    """Without the defaults, so that a version with further settings gives the same."""
    return config.model_dump(mode="json", exclude_defaults=True)
