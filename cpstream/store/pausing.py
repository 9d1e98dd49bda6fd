"""Reading a calibrator's whole state while a worker owns it.

A large state takes many round trips to read, and no commit may land between them. So the reader holds the key `pause`,
which turns commits away. The owner keeps its lease and its memory, and sends its commit again afterwards. The hold runs
out if the reader dies.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from cpstream.errors import CpstreamError, Unavailable
from cpstream.store import journal, records, roster
from cpstream.store.connection import Script, Server, request
from cpstream.store.keys import Keys
from cpstream.store.records import Damaged

T = TypeVar("T")

_HOLD = Script("hold", "allow-oom")
_HOLD_SECONDS = 2.0
_LONGEST_HOLD = 3600.0
_TRIES = 10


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
