"""One calibrator's keys, copied to a file a piece at a time.

The records are lists. Each starts with its type, and all but the first go on with the last part of a key's name.

    ["about", {"name", "format", "time", "last_id"}]
    ["fields", part, [field, value, ...]]                  some of a hash
    ["entries", part, [[id, [field, value, ...]], ...]]    some of a stream
    ["empty", part]                                        a stream whose entries have all been removed
    ["counts", part, last id, entries added, last deleted id]
    ["length", part, how many fields or entries it has]

The derived keys are left out, since an owner writes them from the state.
"""

import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

from cpstream.errors import CpstreamError
from cpstream.store import export_file, peeking, records
from cpstream.store.connection import Server, TooLarge, request, unless_failed
from cpstream.store.export_file import Record
from cpstream.store.keys import Keys
from cpstream.store.pausing import at_rest
from cpstream.store.stream import READ_BYTES, stream_info

HASHES = ("state", "window", "pending", "skipped")
STREAMS = ("events", "changes", "timeline")

_PIECE = 500  # entries


def export(server: Server, keys: Keys, path: Path) -> dict[str, Any]:
    """Write the file, and return its record `about`. An earlier file of that name stands until the new one is whole."""
    path = path.resolve()
    _check_target(path)
    draft = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        with draft.open("wb") as file:
            about = at_rest(server, keys, lambda: _write(server, keys, file))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return about


def _check_target(path: Path) -> None:
    if path.name == "-" or (path.exists() and not path.is_file()):
        raise CpstreamError(f"{path.name} is not a regular file, which an export needs")
    if not path.parent.is_dir():
        raise CpstreamError(f"there is no folder {path.parent}")
    if path.exists() and path.stat().st_size and not export_file.is_export(path):
        raise CpstreamError(f"{path} exists and is no earlier export, so it is left alone: give another name")


def _write(server: Server, keys: Keys, file: IO[bytes]) -> dict[str, Any]:
    """Raises `Damaged` unless the state's keys are all of one commit."""
    head = peeking.head(server, keys)
    version = int(server.call(request("HGET", keys.state, "format")))
    stamps = [server.call(request("HGET", key, records.STAMP)) for key in (keys.state, keys.window, keys.pending)]
    halves = server.call(request("HLEN", keys.pending)) - bool(stamps[2])
    records.check_parts(keys, head, stamps, halves)

    infos = {part: stream_info(server, keys.base + part) for part in STREAMS}
    last_id = infos["events"].get("last-generated-id", b"").decode() or head["position"]["cursor"]
    about = {"name": keys.name, "format": version, "time": server.time(keys.state), "last_id": last_id}
    hashes = [_hash(server, keys.base + part, part) for part in HASHES]
    streams = [_stream(server, keys.base + part, part, info) for part, info in infos.items()]
    export_file.write(file, chain([["about", about]], *hashes, *streams))
    return about


def _hash(server: Server, key: str, part: str) -> Iterator[Record]:
    for flat in server.scan_hash(key):
        if flat:
            yield ["fields", part, flat]
    yield ["length", part, server.call(request("HLEN", key))]


def _stream(server: Server, key: str, part: str, info: dict[str, Any]) -> Iterator[Record]:
    """As far as it went when `info` was read, since producers go on adding to it."""
    length = 0
    if info.get("entries-added"):
        last_id = info["last-generated-id"]
        for entries in _entries(server, key, last_id):
            length += len(entries)
            yield ["entries", part, entries]
        if not length:
            yield ["empty", part]
        yield ["counts", part, last_id, info["entries-added"], info["max-deleted-entry-id"]]
    yield ["length", part, length]


def _entries(server: Server, key: str, last_id: bytes) -> Iterator[list[Any]]:
    """A piece grows until it is too large, and then starts again from a single entry."""
    start = b"-"
    count = 1
    while True:
        limit = None if count == 1 else READ_BYTES
        try:
            [reply] = server.call_all([request("XRANGE", key, start, last_id, "COUNT", count)], limit)
        except TooLarge:
            count = 1
            continue
        entries = unless_failed(reply)
        if not entries:
            return
        yield entries
        start = b"(" + entries[-1][0]
        count = min(2 * count, _PIECE)
