"""Looks at the stored state, for commands. They hold no lease, so a worker may commit meanwhile."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cpstream import codec
from cpstream._arrays import Floats
from cpstream.config import CalibratorConfig
from cpstream.errors import CpstreamError, NotFound
from cpstream.store import published, records
from cpstream.store.compatibility import stored_format, stored_settings
from cpstream.store.connection import Refused, Server, request
from cpstream.store.keys import Keys
from cpstream.store.records import Damaged, Hash
from cpstream.store.stream import stream_info

_TRIES = 20  # to read a window between two commits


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
