"""The client's short-lived copies of hashes.

Redis is only ever read on a thread of the cache's own. A caller waits for that thread for a bounded time,
so not even a hung name lookup can hang a request, and callers that want the same hash share one read.
"""

import asyncio
import math
import os
import threading
import time
import weakref
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue

from cpstream.client.lookups import Snapshot
from cpstream.client.state import State
from cpstream.errors import ConfigError, CpstreamError, NotFound, Unavailable
from cpstream.store import published
from cpstream.store.address import Address
from cpstream.store.keys import Keys
from cpstream.store.server import Server

_MOST_ENTRIES = 10_000

Question = tuple[str, tuple[str, ...] | None, str | None]
"""A calibrator's name, some of its groups or None for all, and a model or None for the live one."""


@dataclass
class Cached:
    snapshot: Snapshot | None = None
    error: CpstreamError | None = None
    """Why the last read failed."""
    fresh_until: float = 0.0
    read: Future[None] | None = None
    read_began: float = 0.0


class Cache:
    def __init__(
        self,
        address: Address,
        prefix: str,
        cache_for: float = 1.0,
        max_stale: float = 60.0,
        timeout: float = 0.5,
        max_lag: float | None = None,
    ) -> None:
        """`Client` says what the arguments mean."""
        self._address = address
        self.prefix = prefix
        self.cache_for = cache_for
        self.max_stale = max_stale
        self.timeout = timeout
        self._max_lag = max_lag
        if not (0 <= cache_for < max_stale and 0 < timeout < math.inf):
            raise ConfigError("cache_for must be at least 0 and below max_stale, and timeout above 0")
        if max_lag is not None and not max_lag >= 0:
            raise ConfigError("max_lag must be at least 0")
        self._entries: dict[Question, Cached] = {}
        self._start()

    @property
    def server(self) -> Server:
        if self._pid != os.getpid():  # threads and locks don't survive a fork
            self._start()
        return self._server

    def get(self, question: Question) -> Snapshot:
        """Raises `NotFound` or `Unavailable`. It waits for Redis for `timeout` at most."""
        entry, read, seconds = self._look(question)
        if read:
            futures.wait([read], seconds)
        return self._usable(entry, question[0])

    async def get_async(self, question: Question) -> Snapshot:
        entry, read, seconds = self._look(question)
        if read:
            await asyncio.wait([asyncio.wrap_future(read)], timeout=seconds)
        return self._usable(entry, question[0])

    def _look(self, question: Question) -> tuple[Cached, Future[None] | None, float]:
        """The entry, and if it is being read again, what to wait for and for how many seconds."""
        now = time.monotonic()
        entry = self._entries.get(question)
        if entry and now < entry.fresh_until:
            return entry, None, 0.0
        keys = Keys(self.prefix, question[0])
        server = self.server
        with self._lock:
            entry = self._entries.setdefault(question, Cached())
            if len(self._entries) > _MOST_ENTRIES:
                del self._entries[next(iter(self._entries))]
            if (entry.read is None or entry.read.done()) and now >= entry.fresh_until:
                entry.read_began = now
                entry.read = self._readers.submit(partial(self._read, server, keys, question, entry))
        if entry.error and entry.snapshot and entry.snapshot.age <= self.max_stale:
            return entry, None, 0.0  # Redis is known to be away, so don't spend a request's time on it
        return entry, entry.read, max(entry.read_began + self.timeout - now, 0.0)

    def _usable(self, entry: Cached, name: str) -> Snapshot:
        """The entry's snapshot, unless it has none that may still serve."""
        snapshot = entry.snapshot
        error = entry.error
        if snapshot and snapshot.age <= self.max_stale:
            lag = snapshot.pooled.lag
            if self._max_lag is not None and lag > self._max_lag:
                raise Unavailable(f"the worker of {name} is {lag:.1f} s behind, and max_lag is {self._max_lag:g}")
            return snapshot

        if isinstance(error, NotFound):
            raise NotFound(str(error))
        if error is None and entry.read and not entry.read.done():
            error = Unavailable(f"Redis at {self._address} did not answer within {self.timeout:g} s")
        if snapshot is None:
            raise Unavailable(str(error))
        age = snapshot.age
        why = error or "is a worker running?"
        raise Unavailable(f"{name} was last vouched for {age:.1f} s ago, and max_stale is {self.max_stale:g}; {why}")

    def close(self) -> None:
        self._server.close()
        self._start()

    def _start(self) -> None:
        self._lock = threading.Lock()
        self._readers = Threads()
        self._server = Server(self._address, self.timeout)
        for entry in list(self._entries.values()):
            entry.read = None
        self._pid = os.getpid()

    def _read(self, server: Server, keys: Keys, question: Question, entry: Cached) -> None:
        asked = time.monotonic()
        try:
            if asked - entry.read_began > self.timeout:  # nobody is waiting any more, so let the queue drain
                raise Unavailable(f"Redis at {self._address} is not answering in time")
            _, groups, model = question
            if groups is None:
                groups = tuple(published.group_names(server, keys))
            entry.snapshot = _snapshot(published.read(server, keys, groups, model), question, asked)
            entry.error = None
        except Exception as error:
            if isinstance(error, CpstreamError):
                entry.error = type(error)(*error.args)  # a copy holds no frames, and so none of what was read
            else:
                entry.error = Unavailable(f"the look-up failed: {error!r}")
            if isinstance(error, NotFound):
                entry.snapshot = None
        entry.fresh_until = time.monotonic() + self.cache_for


def _snapshot(hashes: published.Hashes, question: Question, asked: float) -> Snapshot:
    name, _, model = question
    if hashes.pooled is None:
        raise published.no_such_model(name, hashes.current, model or "")
    age = hashes.heartbeat_age
    pooled = State.parse(name, hashes.pooled, None, age, hashes.lag)
    groups = {group: State.parse(name, fields, group, age, hashes.lag) for group, fields in hashes.groups.items()}
    return Snapshot(pooled, groups, hashes.current, asked - age)


# A few threads to read on.
#
# ThreadPoolExecutor won't do: it takes no more work once the main thread has returned, though a service's other
# threads may go on for days.


_Job = tuple[Callable[[], None], Future[None]]
_COUNT = 4


class Threads:
    """They start with the first job, and end when this is garbage. Calls must not overlap."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[_Job | None] | None = None

    def submit(self, work: Callable[[], None]) -> Future[None]:
        if self._jobs is None:
            self._jobs = SimpleQueue()
            for _ in range(_COUNT):
                threading.Thread(target=_serve, args=(self._jobs,), name="cpstream-client", daemon=True).start()
                weakref.finalize(self, self._jobs.put, None).atexit = False
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()  # others may be waiting too, so no caller may cancel it
        self._jobs.put((work, done))
        return done


def _serve(jobs: SimpleQueue[_Job | None]) -> None:
    while job := jobs.get():
        try:
            job[0]()
        finally:
            job[1].set_result(None)
            del job  # which would keep its client alive
