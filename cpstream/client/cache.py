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
from dataclasses import dataclass, replace
from functools import partial
from queue import SimpleQueue

from cpstream.client.lookups import Snapshot
from cpstream.client.state import State
from cpstream.errors import ConfigError, CpstreamError, NotFound, Unavailable
from cpstream.store import published
from cpstream.store.address import Address
from cpstream.store.keys import Keys
from cpstream.store.server import Server

_MOST_BYTES = 128 << 20
_ENTRY_BYTES = 2000  # about, for a question and again for each of its windows
_FIELD_BYTES = 130
_GROUPS_AT_A_TIME = 250
_FOR_LOOK_UPS = {"threshold", "needs", "main", "kind", "status", "health", "model", "n", "events"}
_FOR_LOOK_UPS |= {"updated_at", "last_id"}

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
    """Or when a read of many groups last got further."""
    size: int = _ENTRY_BYTES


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
        self.address = address
        self.prefix = prefix
        self.cache_for = cache_for
        self.max_stale = max_stale
        self.timeout = timeout
        self._max_lag = max_lag
        self._bytes = 0
        if not (0 <= cache_for < max_stale and 0 < timeout < math.inf):
            raise ConfigError("cache_for must be at least 0 and below max_stale, and timeout above 0")
        if max_lag is not None and not max_lag >= 0:
            raise ConfigError("max_lag must be at least 0")
        self._entries: dict[Question, Cached] = {}  # the one that was read longest ago comes first
        self._start()

    @property
    def server(self) -> Server:
        if self._pid != os.getpid():  # threads and locks don't survive a fork
            self._start()
        return self._server

    def get(self, question: Question) -> Snapshot:
        """Raises `NotFound` or `Unavailable`. It waits until Redis has been silent for `timeout`."""
        entry, read = self._look(question)
        while read and not read.done() and (seconds := self._patience(entry)) > 0:
            futures.wait([read], seconds)
        return self._usable(entry, question[0])

    async def get_async(self, question: Question) -> Snapshot:
        entry, read = self._look(question)
        while read and not read.done() and (seconds := self._patience(entry)) > 0:
            await asyncio.wait([asyncio.wrap_future(read)], timeout=seconds)
        return self._usable(entry, question[0])

    def _look(self, question: Question) -> tuple[Cached, Future[None] | None]:
        """The entry, and if it is being read again, what to wait for."""
        now = time.monotonic()
        entry = self._entries.get(question)
        if entry and now < entry.fresh_until:
            return entry, None
        keys = Keys(self.prefix, question[0])
        server = self.server
        with self._lock:
            entry = self._entries.pop(question, None)
            if entry is None:
                entry = Cached()
                self._bytes += entry.size
            self._entries[question] = entry
            if (entry.read is None or entry.read.done()) and now >= entry.fresh_until:
                entry.read_began = now
                entry.read = self._readers.submit(partial(self._read, server, keys, question, entry))
        if entry.error and entry.snapshot and entry.snapshot.age <= self.max_stale:
            return entry, None  # Redis is known to be away, so don't spend a request's time on it
        return entry, entry.read

    def _patience(self, entry: Cached) -> float:
        return entry.read_began + self.timeout - time.monotonic()

    def _usable(self, entry: Cached, name: str) -> Snapshot:
        """The entry's snapshot, unless it has none that may still serve."""
        snapshot = entry.snapshot
        error = entry.error
        if snapshot and snapshot.age <= self.max_stale:
            lag = snapshot.pooled.lag
            most = self._max_lag
            if most is None and lag > self.max_stale:  # which an export or a rebuild doesn't count towards
                most = self.max_stale + float(snapshot.current.get("held_for", 0))
            if most is not None and lag > most:
                raise Unavailable(f"the worker of {name} is {lag:.1f} s behind, and max_lag is {most:g}")
            return snapshot

        if isinstance(error, NotFound):
            raise NotFound(str(error))
        if error is None and entry.read and not entry.read.done():
            error = Unavailable(f"Redis at {self.address} did not answer within {self.timeout:g} s")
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
        self._server = Server(self.address, self.timeout)
        for entry in list(self._entries.values()):
            entry.read = None
        self._pid = os.getpid()

    def _read(self, server: Server, keys: Keys, question: Question, entry: Cached) -> None:
        asked = time.monotonic()
        try:
            if asked - entry.read_began > self.timeout:  # nobody is waiting any more, so let the queue drain
                raise Unavailable(f"Redis at {self.address} is not answering in time")
            _, groups, model = question
            if groups is None:
                entry.snapshot = _read_every_group(server, keys, model, entry, self.max_stale)
            else:
                entry.snapshot = _snapshot(published.read(server, keys, groups, model), keys.name, model, asked)
            entry.error = None
        except Exception as error:
            if isinstance(error, CpstreamError):
                entry.error = type(error)(*error.args)  # a copy holds no frames, and so none of what was read
            else:
                entry.error = Unavailable(f"the look-up failed: {error!r}")
            if isinstance(error, NotFound):
                entry.snapshot = None
        entry.fresh_until = time.monotonic() + self.cache_for
        self._make_room(question, entry)

    def _make_room(self, question: Question, entry: Cached) -> None:
        """After a read. An entry that has no snapshot never pushes out one that does."""
        windows = [entry.snapshot.pooled, *entry.snapshot.groups.values()] if entry.snapshot else []
        size = _ENTRY_BYTES + sum(_ENTRY_BYTES + _FIELD_BYTES * len(window.fields) for window in windows)
        with self._lock:
            if self._entries.get(question) is not entry:
                return
            self._bytes += size - entry.size
            entry.size = size
            while self._bytes > _MOST_BYTES and len(self._entries) > 1 and question in self._entries:
                self._bytes -= self._entries.pop(next(iter(self._entries)) if windows else question).size


def _read_every_group(server: Server, keys: Keys, model: str | None, entry: Cached, max_stale: float) -> Snapshot:
    """There may be thousands. So they come some at a time, and only what a look-up needs is kept."""
    names = published.group_names(server, keys)
    groups: dict[str, State] = {}
    models = set()
    for start in range(0, max(len(names), 1), _GROUPS_AT_A_TIME):
        asked = time.monotonic()
        hashes = published.read(server, keys, names[start : start + _GROUPS_AT_A_TIME], model)
        for group, fields in hashes.groups.items():
            hashes.groups[group] = {name: fields[name] for name in fields if name.partition(":")[0] in _FOR_LOOK_UPS}
        snapshot = _snapshot(hashes, keys.name, model, asked)
        groups |= snapshot.groups
        models.add((snapshot.pooled.model, snapshot.pooled.fields.get("reset_id")))
        if entry.snapshot is None or entry.snapshot.age > max_stale:  # or else callers make do with that
            entry.read_began = time.monotonic()
    if len(models) > 1:
        raise Unavailable(f"{keys.name} had a reset or a promotion while its groups were read")
    return replace(snapshot, groups=groups)


def _snapshot(hashes: published.Hashes, name: str, model: str | None, asked: float) -> Snapshot:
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
