"""Reading back a stream that a worker keeps, a page at a time."""

from collections.abc import Iterator

from cpstream.store import published
from cpstream.store.requests import request
from cpstream.store.server import Server


def entries(server: Server, key: str) -> Iterator[dict[str, str]]:
    """All of them, oldest first."""
    return map(published.decoded, _flat_entries(server, key, 500))


def values(server: Server, key: str) -> Iterator[bytes]:
    """The same for a stream whose entries have one field each."""
    return (flat[1] for flat in _flat_entries(server, key, 2000))


def _flat_entries(server: Server, key: str, at_a_time: int) -> Iterator[list[bytes]]:
    start = b"-"
    while found := server.call(request("XRANGE", key, start, "+", "COUNT", at_a_time)):
        for _, flat in found:
            yield flat
        start = b"(" + found[-1][0]


def latest(server: Server, key: str, most: int) -> list[tuple[str, dict[str, str]]]:
    """A stream's last entries with their IDs, oldest first."""
    found: list[tuple[str, dict[str, str]]] = []
    end = b"+"
    while len(found) < most:
        some = server.call(request("XREVRANGE", key, end, "-", "COUNT", min(most - len(found), 500)))
        if not some:
            break
        found += [(entry_id.decode(), published.decoded(flat)) for entry_id, flat in some]
        end = b"(" + some[-1][0]
    return found[::-1]
