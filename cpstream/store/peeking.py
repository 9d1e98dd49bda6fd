"""Looks at the stored state, for commands. They hold no lease, so a worker may commit meanwhile."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from cpstream import codec
from cpstream._arrays import Floats
from cpstream.config import CalibratorConfig
from cpstream.errors import CpstreamError, NotFound, Unavailable
from cpstream.store import journal, published, records, roster
from cpstream.store.compatibility import stored_format, stored_settings
from cpstream.store.keys import Keys
from cpstream.store.records import Damaged, Hash
from cpstream.store.requests import Refused, Script, request
from cpstream.store.server import Server
from cpstream.store.stream import stream_info

_TRIES = 10  # to read between two commits


def settings(server: Server, keys: Keys) -> CalibratorConfig | None:
    """The settings of the last worker to commit. None if they can't be read."""
    try:
        return stored_settings(_fields(server, keys.state, b"format", records.SETTINGS), keys).config
    except (Refused, Damaged):
        return None


def stored_settings_or_fail(server: Server, keys: Keys) -> CalibratorConfig:
    """The same, for a command that can do nothing without a stored state."""
    found = settings(server, keys)
    if found is not None:
        return found
    if not published.exists(server, keys):
        raise published.unknown(server, keys)
    raise CpstreamError(f"{keys.name} has no stored state that can be read: start a worker for it, which writes one")


def backlog(server: Server, keys: Keys, stream: str) -> int | None:
    """The entries that no commit has reached, even if there is no worker to say so. None if unknown."""
    try:
        done: int = head(server, keys)["position"]["count"] or 0
        info = stream_info(server, stream)
    except (Refused, Damaged):
        return None
    if not info:
        return 0
    unread = max(info["entries-added"] - done, 0)
    return int(min(unread, info["length"]))


class Holder(NamedTuple):
    """Who last took a lease, if anyone, and when it runs out."""

    worker: str | None = None
    expires: float = 0.0

    def owner_at(self, now: float) -> str | None:
        """The worker that holds the lease at `now` on the Redis clock."""
        return self.worker if now <= self.expires else None


def leases(server: Server, all_keys: Sequence[Keys]) -> list[Holder]:
    """The holder of each calibrator's lease, in one round trip."""
    holders = []
    for found in server.call_all([request("HMGET", keys.lease, "owner", "expires") for keys in all_keys]):
        if isinstance(found, list) and found[0]:
            holders.append(Holder(found[0].decode(errors="replace"), float(found[1] or "inf")))
        else:
            holders.append(Holder())
    return holders


def values_and_times(server: Server, keys: Keys, group: str | None, most: int) -> tuple[Floats, Floats]:
    """The values and times of the latest observations in one of the live model's windows, in order of arrival."""
    for _ in range(_TRIES):
        try:
            serial, extent = _window(server, keys, group)
            start = max(extent.start, extent.end - most)
            end = extent.end
            latest = extent._replace(start=start)
            pages = _fields(server, keys.window, *records.page_fields(serial, latest)) if start < end else {}
            if _window(server, keys, group) == (serial, extent):
                log = records.load_log(pages, serial, latest)
                return log.column("value", start, end), log.column("time", start, end)
            why = "it keeps changing"
        except Damaged as damage:
            why = f"it is damaged, being written, or waiting for a current worker: {damage}"
    raise CpstreamError(f"the stored window of {keys.name} can't be read: {why}")


def _window(server: Server, keys: Keys, group: str | None) -> tuple[int, codec.LogRecord]:
    """A window's serial, and the part of its log that it holds."""
    core = codec.unpack(records.unseal(_fields(server, keys.state, records.CORE), records.CORE))
    field = records.window_field(core["models"]["live_serial"], group)
    stored = _fields(server, keys.state, field)
    if not stored:
        whose = f" for the group {group!r}" if group else ""
        raise NotFound(f"{keys.name} has no stored window{whose}")
    window = codec.unpack(records.unseal(stored, field), lambda log: log)
    log = window["engine"]["log"] or codec.LogRecord("", ["value", "time"], 0, 0)
    return window["serial"], log._replace(start=window["engine"]["first"])


def head(server: Server, keys: Keys) -> Any:
    """The head record. Raises `Damaged`."""
    state = _fields(server, keys.state, b"format", records.HEAD)
    if stored_format(state, keys) == 1:
        raise Damaged("no worker has migrated it from format 1")
    return records.load_record(state, records.HEAD)


def _fields(server: Server, key: str, *names: bytes) -> Hash:
    found = zip(names, server.call(request("HMGET", key, *names)), strict=True)
    return {name: value for name, value in found if value}


# Reading a calibrator's whole state while a worker owns it.
#
# A large state takes many round trips to read, and no commit may land between them. So the reader holds the key
# `pause`, which turns commits away. The owner keeps its lease and its memory, and sends its commit again afterwards.
# The hold runs out if the reader dies.


T = TypeVar("T")

_HOLD = Script("hold", "allow-oom")
_HOLD_SECONDS = 2.0
_LONGEST_HOLD = 3600.0


def at_rest(server: Server, keys: Keys, read: Callable[[], T]) -> T:
    """What `read` gives when it runs between two commits. It may be called more than once."""
    for _ in range(_TRIES):
        with holding(server, keys.pause):
            if _is_between_commits(server, keys):
                last_commit = _last_commit(server, keys)
                try:
                    result = read()
                    if _last_commit(server, keys) == last_commit:
                        return result
                except Damaged as damage:
                    if _last_commit(server, keys) == last_commit:
                        raise unreadable(keys, damage) from None
            elif not roster.wanting(server, keys):
                raise CpstreamError(f"{keys.name} has a commit half applied: start a worker, which finishes it")
        time.sleep(_HOLD_SECONDS / 4)
    raise CpstreamError(f"the stored state of {keys.name} keeps changing, so it can't be read whole")


def unreadable(keys: Keys, damage: Damaged) -> CpstreamError:
    return CpstreamError(f"the stored state of {keys.name} is damaged: {damage}; restart its worker, which mends that")


def _is_between_commits(server: Server, keys: Keys) -> bool:
    """It waits a little for the owner to apply the rest of a commit that is past its commit point."""
    deadline = time.monotonic() + _HOLD_SECONDS
    while journal.is_committed(server, keys):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def _last_commit(server: Server, keys: Keys) -> object:
    """A value that every commit changes."""
    return server.call(request("HGET", keys.state, records.STAMP))


@contextmanager
def holding(server: Server, key: str) -> Iterator[None]:
    """Have this key exist for the duration, and for an hour at most."""
    until = time.monotonic() + _LONGEST_HOLD
    hold = _HOLD([key], round(_HOLD_SECONDS * 1000))
    done = threading.Event()

    def keep_holding() -> None:
        while not done.wait(_HOLD_SECONDS / 4) and time.monotonic() < until:
            server.call_all([hold])

    server.call(hold)
    keeper = threading.Thread(target=keep_holding, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        done.set()
        keeper.join()
        with suppress(Unavailable):
            server.call(request("UNLINK", key))
