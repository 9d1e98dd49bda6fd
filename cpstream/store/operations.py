"""What a commit is made of. lua/commit.lua runs these.

An operation is a tuple: its name, its key, and its arguments. Most are plain Redis commands, whose arguments must be
text, since Lua would lose a number's digits. The others are made by the functions below.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

Operation = tuple[Any, ...]

SCRIPT_COST = 30_000
"""What one script may do, in about the microseconds that it takes Redis. This also keeps its keys below 3,000."""

_ARGUMENTS = 2000  # in one command, since Lua's unpack fails at 8,000
_BYTES = 1 << 19


def expect_entry(stream: str, stream_id: str, count: int) -> Operation:
    """Refuse the commit unless the stream has this entry, or has had `count` entries and been trimmed past it."""
    return "expect_entry", stream, stream_id, count


def expect_fields(key: str, count: int) -> Operation:
    """Refuse the commit, for damage, unless the hash has this many fields."""
    return "expect_fields", key, count


def wait_for(key: str) -> Operation:
    """Turn the commit away for now if this key exists. It may be sent again."""
    return "wait_for", key


def expect_members(key: str, count: int, ends: Iterable[str]) -> Operation:
    """Unless the sorted set has this size and these (score, member) pairs, delete it, skip it and report it."""
    return "expect_members", key, count, *ends


def trim(stream: str, cursor: str, count: int, keep: int) -> Operation:
    """Keep every unread entry, and `keep` of the `count` that have been consumed."""
    return "trim", stream, cursor, count, keep


def append(stream: str, longest: int, flat: Iterable[Any]) -> Operation:
    """Add an entry to a capped stream, replacing whatever else has its key."""
    return "append", stream, "MAXLEN", str(longest), "*", *flat


def share_room(stream: str, other: str, room: int) -> Operation:
    """Trim a stream, so that it and another have at most this many entries between them."""
    return "share_room", stream, other, room


def put(key: str, field: str, value: str) -> Operation:
    """Set a field of a hash, replacing whatever else has its key."""
    return "put", key, field, value


def heartbeat(key: str) -> Operation:
    """Set `heartbeat_at` and `lag` in this hash."""
    return "heartbeat", key


def split(command: str, key: str, arguments: Iterable[Any]) -> Iterator[Operation]:
    """A command over many fields or members, as several of a bounded size."""
    remaining = iter(arguments)
    while part := tuple(islice(remaining, _ARGUMENTS)):
        yield command, key, *part


def set_fields(key: str, items: Iterable[tuple[bytes, bytes]]) -> Iterator[Operation]:
    """`split` for an HSET whose values may be long, so that its bytes need a bound too."""
    part: list[bytes] = []
    size = 0
    for field, value in items:
        part.append(field)
        part.append(value)
        size += len(field) + len(value)
        if size >= _BYTES or len(part) >= _ARGUMENTS:
            yield ("HSET", key, *part)
            part = []
            size = 0
    if part:
        yield ("HSET", key, *part)


def cost(operation: Operation) -> int:
    """Towards `SCRIPT_COST`."""
    name: str = operation[0]
    total = (28 if name == "append" else 8) + len(operation)
    if name.islower():  # one of our own, whose arguments may be numbers
        return total
    size: int = sum(map(len, operation))
    return total + size // 128


def take(operations: Iterator[Operation]) -> tuple[list[Operation], bool]:
    """As many as one script may run, and whether that used them up."""
    taken = []
    total = 0
    for operation in operations:
        taken.append(operation)
        total += cost(operation)
        if total >= SCRIPT_COST:
            return taken, False
    return taken, True
