"""How a commit that is too large for one script is made in slices, each of which leaves a state that can be loaded.

1. *Staging.* All but its first slice are written to the key `journal`, where they have no effect.
2. *The commit point.* One script runs the first slice, which stamps the `state`, and marks the journal with that stamp.
3. *Applying.* Each further script runs one slice and takes it out of the journal. The worker reads each back from
   there, so it never holds more than one, however large the commit.

A worker that dies before step 2 has changed nothing. After it, the next owner finds a journal with the state's own
stamp, and applies what is left of it before loading.
"""

from collections.abc import Iterator

import msgpack

from cpstream.store.keys import Keys
from cpstream.store.operations import Operation, expect_fields
from cpstream.store.records import STAMP, Damaged, seal, unseal
from cpstream.store.requests import Refused, request
from cpstream.store.server import Server


def stage(keys: Keys, number: int, operations: list[Operation]) -> list[Operation]:
    field = b"%d" % number
    write = "HSET", keys.journal, field, seal(field, msgpack.packb(operations))
    return [write] if number else [("UNLINK", keys.journal), write]


def mark(keys: Keys, stamp: str, slices: int) -> list[Operation]:
    """For the commit point."""
    return [
        expect_fields(keys.journal, slices),
        ("HSET", keys.journal, STAMP, stamp, "next", "0", "slices", str(slices)),
    ]


def apply(keys: Keys, number: int, slices: int, operations: list[Operation]) -> list[Operation]:
    if number + 1 == slices:
        return [*operations, ("UNLINK", keys.journal)]
    return [*operations, ("HDEL", keys.journal, str(number)), ("HSET", keys.journal, "next", str(number + 1))]


def read(server: Server, keys: Keys, number: int) -> list[Operation]:
    """A slice that was staged. Raises `Damaged` if it is missing or altered."""
    field = b"%d" % number
    packed = unseal({field: server.call(request("HGET", keys.journal, field))}, field)
    return list(map(tuple, msgpack.unpackb(packed)))


def is_committed(server: Server, keys: Keys) -> bool:
    """Whether a commit is past its commit point, and has slices still to apply."""
    try:
        stamp = server.call(request("HGET", keys.journal, STAMP))
        return bool(stamp) and stamp == server.call(request("HGET", keys.state, STAMP))
    except Refused as refusal:
        if "WRONGTYPE" not in str(refusal):
            raise
        return False


def unfinished(server: Server, keys: Keys) -> Iterator[list[Operation]]:
    """The scripts that complete what an earlier owner left, or clear it away. Raises `Damaged` if a slice is."""
    if not server.call(request("EXISTS", keys.journal)):
        return
    if not is_committed(server, keys):
        yield [("UNLINK", keys.journal)]
        return
    first, slices = server.call(request("HMGET", keys.journal, "next", "slices"))
    if not (first and slices and first.isdigit() and slices.isdigit()):
        raise Damaged(f"{keys.journal} is altered")
    for number in range(int(first), int(slices)):
        yield apply(keys, number, int(slices), read(server, keys, number))
