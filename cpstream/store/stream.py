"""Reading a stream from our own cursor, and noticing what was taken from it unread.

Redis says how many entries a stream was ever given and how many it holds. We count those that we have
consumed or know we missed. So if more have been removed than that, the difference was missed; and if the
numbers can't be reconciled at all, the stream is a new one under the old name.

A script reads entries and those numbers at one instant, within a budget of bytes. That is too slow for a
backlog, which is read with plain XRANGE, and kept only if the script then finds that nothing unread went.
"""

import logging
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgpack

from cpstream.config import CalibratorConfig
from cpstream.events.decode import Entry
from cpstream.schema import MAX_FIELD_BYTES, StreamId, parse_id
from cpstream.store import operations
from cpstream.store.keys import Keys
from cpstream.store.operations import Operation
from cpstream.store.requests import Refused, Request, Script, TooLarge, request
from cpstream.store.server import Server

_READ = Script("read", "no-writes")
_SCRIPT_ENTRIES = 256
_PLAIN_ENTRIES = 1000
_PREFETCH_BYTES = 256 << 10
READ_BYTES = 8 << 20  # for one reply, and again for all the plain replies of one read

_Plain = tuple[list[Entry], list[list[int]]]
"""Entries that were read without the script, and [entries, bytes] for each reply."""


@dataclass
class Position:
    """How far a stream has been read."""

    cursor: str = "0-0"
    count: int | None = None
    """Entries consumed or missed. None until the stream is first seen."""
    retained: list[list[int]] = field(default_factory=list)
    """[entries, bytes] for runs of consumed entries that may stay in the stream, oldest first."""
    recounting: bool = False
    """`count` is too low, and will be put right, with nothing missed, when the reader catches up."""


class Reading(NamedTuple):
    entries: list[Entry]
    missed: int
    now: float
    """The Redis clock."""
    backlog: int
    """Entries still unread. If 0, none from before `now` is."""
    warning: str | None
    """What to log, if the stream has been replaced."""


class _Seen(NamedTuple):
    """The reply of lua/read.lua."""

    now: bytes
    added: int
    length: int
    first_id: bytes
    last_id: bytes
    size: int
    more: int
    entries: list[Entry]

    @property
    def removed(self) -> int:
        return self.added - self.length


def stream_info(server: Server, key: str) -> dict[str, Any]:
    """The reply of XINFO STREAM, which is empty if there is no such key."""
    if not server.call(request("EXISTS", key)):
        return {}
    flat = server.call(Request(key, ("XINFO", "STREAM", key)))
    return {name.decode(): value for name, value in zip(flat[::2], flat[1::2], strict=True)}


class StreamReader:
    """Reads one calibrator's stream, and moves its `Position`."""

    def __init__(self, server: Server, keys: Keys, config: CalibratorConfig, position: Position) -> None:
        self._server = server
        self._config = config
        self.key = config.stream or keys.events
        self.position = position
        self._wanted = msgpack.packb(list(config.naming.wanted), use_bin_type=False)
        self._backlog = 0
        self._entry_bytes = 1.0
        self._ahead: Future[_Plain] | None = None
        self._unchecked = False  # entries were read that no commit has confirmed

    def prefetch(self, most: int) -> Request:
        """A small read, for a stream with no backlog. It can share a round trip; give its reply to `read`."""
        return self._request(self.position.cursor, most, _PREFETCH_BYTES)

    def read(self, most: int, prefetched: list[Any] | None = None) -> Reading:
        """Up to `most` further entries, and about 24 MiB at most. The position moves past them."""
        position = self.position
        ahead = self._ahead
        self._ahead = None
        plain: list[Entry] = []
        runs: list[list[int]] = []
        if prefetched:
            seen = _Seen(*prefetched)
        else:
            if ahead:
                plain, runs = ahead.result()
            else:
                plain, runs = self._read_plainly(position.cursor, min(most, self._backlog))
            cursor = plain[-1][0] if plain else position.cursor
            seen = self._read_by_script(cursor, max(most - len(plain), 0))
        if plain and (self._replaced(seen) or seen.removed > (position.count or 0)):
            plain = []
            runs = []
            seen = self._read_by_script(position.cursor, most)
        if not seen.added:  # there is no stream; whether it is a new one shows when there is
            position.count = position.count or 0
            self._backlog = 0
            return Reading([], 0, float(seen.now), 0, None)
        warning = None
        if self._replaced(seen):
            warning = self._begin_again(seen)
            seen = self._read_by_script(position.cursor, most)

        count = seen.removed if position.count is None else position.count + len(plain)
        missed = max(seen.removed - count, 0)
        count += missed + len(seen.entries)
        if not seen.more:  # this also settles entries deleted from among those that were unread
            if not position.recounting:
                missed += max(seen.added - count, 0)
            count = seen.added
            position.recounting = False
        entries = plain + seen.entries
        position.count = count
        if seen.entries:
            self._entry_bytes = seen.size / len(seen.entries)
        if entries:
            position.cursor = entries[-1][0].decode()
            self._unchecked = True
            self._retain([*runs, [len(seen.entries), seen.size]])
        self._backlog = max(seen.added - count, 1) if seen.more else 0
        return Reading(entries, missed, float(seen.now), self._backlog, warning)

    def read_ahead(self, most: int, executor: Executor) -> None:
        """Begin the next `read` of a backlog on another thread, so that Redis works while we do."""
        if self._backlog > _SCRIPT_ENTRIES:
            self._ahead = executor.submit(self._read_plainly, self.position.cursor, min(most, self._backlog))

    def checks(self) -> list[Operation]:
        """For a commit point: our own stream must still hold what was read, until `confirm` says that it did."""
        if self._config.stream or not self._unchecked:
            return []
        return [operations.expect_entry(self.key, self.position.cursor, self.position.count or 0)]

    def confirm(self) -> None:
        self._unchecked = False

    def trimming(self) -> list[Operation]:
        """For a commit: our own stream is cut to `retain` and `retain_bytes`."""
        count = self.position.count or 0
        keep = min(self._config.retain, sum(entries for entries, _ in self.position.retained))
        if self._config.stream or count <= keep:
            return []
        return [operations.trim(self.key, self.position.cursor, count, keep)]

    def _read_plainly(self, cursor: str, most: int) -> _Plain:
        """Read with XRANGE. It may run on another thread, and changes nothing but the estimate of an entry's size."""
        entries: list[Entry] = []
        runs = []
        total = 0
        step = min(_PLAIN_ENTRIES, int(READ_BYTES / 4 / self._entry_bytes))
        while most > _SCRIPT_ENTRIES and step > 32 and len(entries) < most and total < READ_BYTES:
            command = "XRANGE", self.key, f"({cursor}", "+", "COUNT", min(step, most - len(entries))
            try:
                [found], size = self._server.exchange(self._server.node(self.key), [command], READ_BYTES)
            except TooLarge:
                self._entry_bytes = READ_BYTES
                break
            if not found or not isinstance(found, list):  # the script will find out why
                break
            entries += found
            runs.append([len(found), size])
            cursor = found[-1][0].decode()
            total = total + size
        return entries, runs

    def _read_by_script(self, cursor: str | bytes, most: int) -> _Seen:
        return _Seen(*self._server.call(self._request(cursor, most, READ_BYTES)))

    def _request(self, cursor: str | bytes, most: int, size: int) -> Request:
        return _READ([self.key], cursor, min(most, _SCRIPT_ENTRIES), size, MAX_FIELD_BYTES, self._wanted)

    def _replaced(self, seen: _Seen) -> bool:
        cursor = parse_id(self.position.cursor)
        count = self.position.count or 0
        nothing_read_remains = seen.length == 0 or parse_id(seen.first_id) > cursor
        return seen.added < count or parse_id(seen.last_id) < cursor or (nothing_read_remains and seen.removed < count)

    def _begin_again(self, seen: _Seen) -> str:
        position = self.position
        # Another's stream can be on another node, whose failover winds it back without winding us back.
        if self._config.stream and seen.length and parse_id(seen.first_id) <= parse_id(position.cursor):
            position.cursor = min(position.cursor, seen.last_id.decode(), key=parse_id)
            position.count = seen.removed
            position.recounting = True
            return (
                f"the stream {self.key!r} was replaced or wound back, and its older entries may have been "
                f"counted already; reading on after {position.cursor}"
            )
        position.cursor = "0-0"
        position.count = 0
        position.retained = []
        self._unchecked = False
        return f"the stream {self.key!r} was deleted; reading the new one from its start"

    def _retain(self, runs: list[list[int]]) -> None:
        """Keep a coarse ledger of sizes, from which `trimming` knows how many entries fit in `retain_bytes`."""
        ledger = self.position.retained
        budget = 0 if self._config.stream else self._config.retain_bytes
        for entries, size in runs:
            if ledger and ledger[-1][1] + size <= budget / 32:
                ledger[-1] = [ledger[-1][0] + entries, ledger[-1][1] + size]
            elif entries:
                ledger.append([entries, size])
        while ledger and (
            sum(size for _, size in ledger) > budget or sum(n for n, _ in ledger[1:]) >= self._config.retain
        ):
            del ledger[0]


class Held(NamedTuple):
    """What a stream still holds."""

    first_id: StreamId | None
    """None if it is empty."""
    removed: int
    """How many entries have been trimmed or deleted."""
    replaced_at: float
    """When it was found to be a new stream, or 0."""

    @property
    def is_whole(self) -> bool:
        """Whether it holds every entry that the calibrator has ever read."""
        return self.first_id is not None and not self.removed and not self.replaced_at


def inspect_stream(server: Server, keys: Keys, config: CalibratorConfig, old_hash: Mapping[str, str]) -> Held:
    """`old_hash` is `current`, as the last owner left it."""
    reader = StreamReader(server, keys, config, Position())
    first = reader.read(1).entries
    first_id = parse_id(first[0][0]) if first else None
    removed = (reader.position.count or 0) - len(first)
    with suppress(KeyError, ValueError):
        return Held(first_id, removed, float(old_hash["stream_replaced_at"]))
    with suppress(KeyError, ValueError):
        if parse_id(old_hash["last_id"]) != (0, 0):  # it may have been replaced since that commit
            reading = StreamReader(server, keys, config, Position(old_hash["last_id"], count=1)).read(0)
            if reading.warning:
                return Held(first_id, removed, reading.now)
    return Held(first_id, removed, 0.0)


# Waiting for entries on many streams at once.


logger = logging.getLogger(__name__)

_REFUSALS = 20  # in a row, after which no single stream can be the cause, since its reader would have been dropped


class Waiter:
    """One server is asked to wait, in one XREAD. A cluster is polled, and so is a server that refuses that XREAD."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._refusals = 0
        self.polls = server.is_cluster  # where one XREAD can only cover one slot

    def wait(self, readers: Sequence[StreamReader], seconds: float) -> list[StreamReader]:
        """The readers that may have something to read, the one with the oldest entry first. A poll doesn't wait."""
        try:
            next_ids = self._poll(readers) if self.polls else self._block(readers, seconds)
        except TooLarge:
            return list(readers)
        return sorted(next_ids, key=lambda reader: parse_id(next_ids[reader]))

    def _poll(self, readers: Sequence[StreamReader]) -> dict[StreamReader, bytes]:
        polls = [request("XRANGE", reader.key, f"({reader.position.cursor}", "+", "COUNT", 1) for reader in readers]
        replies = zip(readers, self._server.call_all(polls, READ_BYTES), strict=True)
        return {reader: reply[0][0] if isinstance(reply, list) else b"0-0" for reader, reply in replies if reply}

    def _block(self, readers: Sequence[StreamReader], seconds: float) -> dict[StreamReader, bytes]:
        cursors: dict[str, str] = {}
        for reader in readers:
            cursor = reader.position.cursor
            if reader.key in cursors:
                cursor = min(cursor, cursors[reader.key], key=parse_id)
            cursors[reader.key] = cursor
        block = ("BLOCK", round(seconds * 1000)) if seconds >= 0.001 else ()
        command = "XREAD", "COUNT", 1, *block, "STREAMS", *cursors, *cursors.values()
        found: Any = self._server.call_all([Request(readers[0].key, command)], READ_BYTES)[0]
        if isinstance(found, Refused):
            self._refusals += 1
        else:
            self._refusals = 0
        if self._refusals and ("CROSSSLOT" in str(found) or self._refusals >= _REFUSALS):
            logger.warning("%s; polling each stream from now on, instead of waiting on them all", found)
            self.polls = True
        if isinstance(found, Exception):  # each reader finds out for itself whether it is the cause
            time.sleep(min(seconds, 0.05))  # and if none is, this keeps the loop from spinning
            return dict.fromkeys(readers, b"0-0")
        ids = {key.decode(): entries[0][0] for key, entries in found or ()}
        return {reader: ids[reader.key] for reader in readers if reader.key in ids}
