"""`export` and `import`: one calibrator's keys, copied to a file and back."""

import fcntl
import hashlib
import os
import secrets
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

import msgpack

from cpstream.errors import CpstreamError
from cpstream.schema import CASE_STREAMS
from cpstream.store import peeking, records
from cpstream.store.keys import Keys, literally
from cpstream.store.operations import split
from cpstream.store.peeking import at_rest
from cpstream.store.requests import Refused, Request, Script, TooLarge, request, unless_failed
from cpstream.store.server import Server
from cpstream.store.stream import READ_BYTES, stream_info

# The file that `cpstream export` writes: a line with its version, MessagePack records, and the SHA-256 of both.


Record = list[Any]

_TITLE = b"cpstream export "
_FIRST_LINE = _TITLE + b"1\n"
_CHECKSUM_BYTES = 32


def write(file: IO[bytes], records: Iterable[Record]) -> None:
    """Replace all that the file holds."""
    file.seek(0)
    file.truncate()
    file.write(_FIRST_LINE)
    checksum = hashlib.sha256(_FIRST_LINE)
    for record in records:
        data = msgpack.packb(record)
        file.write(data)
        checksum.update(data)
    file.write(checksum.digest())


def is_export(path: Path) -> bool:
    """Whether it begins as one."""
    with path.open("rb") as file:
        return file.read(len(_TITLE)) == _TITLE


def read(path: Path) -> Iterator[Record]:
    """The records. The first comes only once the whole file has been checked."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size - _CHECKSUM_BYTES
        _check(file, size, path)
        file.seek(len(_FIRST_LINE))
        unpacker = msgpack.Unpacker(file, max_buffer_size=0)  # 0 is no limit, since an entry may be of any size
        while len(_FIRST_LINE) + unpacker.tell() < size:
            yield unpacker.unpack()


def _check(file: IO[bytes], size: int, path: Path) -> None:
    first_line = file.readline(64)
    if not first_line.startswith(_TITLE):
        raise CpstreamError(f"{path} is not a file that `cpstream export` wrote. If it was compressed, unpack it first")
    version = first_line.removeprefix(_TITLE).removesuffix(b"\n")
    if version.isdigit() and int(version) > 1:
        raise CpstreamError(f"{path} is an export of version {int(version)}, and this cpstream reads 1: upgrade it")
    checksum = hashlib.sha256(first_line)
    while data := file.read(max(min(size - file.tell(), 1 << 20), 0)):
        checksum.update(data)
    if file.read() != checksum.digest():
        raise CpstreamError(f"{path} is cut short or altered: its checksum doesn't match")


# One calibrator's keys, copied to a file a piece at a time.
#
# The records are lists. Each starts with its type, and all but the first go on with the last part of a key's name.
#
#     ["about", {"name", "format", "time", "last_id"}]
#     ["fields", part, [field, value, ...]]                  some of a hash
#     ["entries", part, [[id, [field, value, ...]], ...]]    some of a stream
#     ["empty", part]                                        a stream whose entries have all been removed
#     ["counts", part, last id, entries added, last deleted id]
#     ["length", part, how many fields or entries it has]
#
# The derived keys are left out, since an owner writes them from the state.


HASHES = ("state", "window", "pending", "skipped", "days")
STREAMS = ("events", "changes", "timeline", *CASE_STREAMS)
"""Besides the groups' timelines."""

_PIECE = 500  # entries


def export(server: Server, keys: Keys, path: Path) -> dict[str, Any]:
    """Write the file, and return its record `about`. An earlier file of that name stands until the new one is whole."""
    path = path.resolve()
    _check_target(path)
    draft = path.with_name(f"{path.name}.partial")  # which a killed export leaves, and the next one takes over
    with os.fdopen(os.open(draft, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CpstreamError(f"another export is writing {path}") from None
        try:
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
    if path.exists() and path.stat().st_size and not is_export(path):
        raise CpstreamError(f"{path} exists and is no earlier export, so it is left alone: give another name")


def _write(server: Server, keys: Keys, file: IO[bytes]) -> dict[str, Any]:
    """Raises `Damaged` unless the state's keys are all of one commit."""
    head = peeking.head(server, keys)
    version = int(server.call(request("HGET", keys.state, "format")))
    stamps = [server.call(request("HGET", key, records.STAMP)) for key in (keys.state, keys.window, keys.pending)]
    halves = server.call(request("HLEN", keys.pending)) - bool(stamps[2])
    records.check_parts(keys, head, stamps, halves)

    of_groups = server.scan(keys.state, literally(keys.timeline) + ":*")
    parts = [*STREAMS, *sorted(key.decode().removeprefix(keys.base) for key in of_groups)]
    infos = {part: stream_info(server, keys.base + part) for part in parts}
    last_id = infos["events"].get("last-generated-id", b"").decode() or head["position"]["cursor"]
    about = {"name": keys.name, "format": version, "time": server.time(keys.state), "last_id": last_id}
    hashes = [_hash(server, keys.base + part, part) for part in HASHES]
    streams = [_stream(server, keys.base + part, part, info) for part, info in infos.items()]
    write(file, chain([["about", about]], *hashes, *streams))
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


# An exported calibrator, put under a name that has no events.
#
# Its keys are first staged under other names, where they have no effect and soon expire. One script then gives them all
# their own names. So an import that is cut short has changed nothing.


_IMPORT = Script("import", "allow-oom")
_LOST = (
    "Redis lost some of the import on the way: it evicted it, being near maxmemory, or it failed over. "
    "Nothing was changed: see that it has room, and try again"
)
_STAGED_SECONDS = 3600  # after a key's last write


class Import:
    """A file that has been checked, and is ready to be imported once."""

    def __init__(self, path: Path) -> None:
        self._records = read(path)
        self.about: dict[str, Any] = next(self._records)[1]
        if self.about["format"] > records.FORMAT:
            reads = f"this cpstream reads up to {records.FORMAT}"
            raise CpstreamError(f"{path} holds stored format {self.about['format']}, and {reads}: upgrade it")

    def into(self, server: Server, keys: Keys) -> None:
        _finish(server, keys, {}, {})
        token = secrets.token_hex(4)
        staged = {part: f"{keys.base}import:{token}:{part}" for part in (*HASHES, *STREAMS)}
        lengths = dict.fromkeys(staged, 0)
        try:
            for record in self._records:
                key = staged.setdefault(record[1], f"{keys.base}import:{token}:{record[1]}")
                if record[0] == "length":
                    lengths[record[1]] = record[2]
                else:
                    for reply in server.call_all([*_writes(key, record), request("EXPIRE", key, _STAGED_SECONDS)]):
                        unless_failed(reply)
            _finish(server, keys, staged, lengths)
        except Refused as refusal:
            if "no such key" in str(refusal):
                raise CpstreamError(_LOST) from None
            raise
        finally:
            server.call_all([request("UNLINK", *staged.values())])


def _writes(key: str, record: Record) -> Iterator[Request]:
    match record:
        case ["fields", _, flat]:
            for operation in split("HSET", key, flat):
                yield request(*operation)
        case ["entries", _, entries]:
            for stream_id, flat in entries:
                yield request("XADD", key, stream_id, *flat)
        case ["counts", _, last_id, added, last_deleted]:
            yield request("XSETID", key, last_id, "ENTRIESADDED", added, "MAXDELETEDID", last_deleted)
        case ["empty", _]:  # XSETID needs a stream, and XADD is what makes one
            yield request("XADD", key, "MAXLEN", 0, "0-1", "", "")


def _finish(server: Server, keys: Keys, staged: dict[str, str], lengths: dict[str, int]) -> None:
    """With nothing staged, it only checks that the name has no events."""
    own = [keys.state, keys.events, keys.lease, keys.journal, keys.rebuild]
    for part, key in staged.items():
        own += [key, keys.base + part]
    outcome = server.call(_IMPORT(own, *[lengths[part] for part in staged]))
    if outcome == b"has events":
        remedy = f"import it under another name with --as, or stop its producers and run `cpstream drop {keys.name}`"
        raise CpstreamError(f"{keys.name} has events, which an import would replace: {remedy}")
    if outcome == b"incomplete":
        raise CpstreamError(_LOST)
