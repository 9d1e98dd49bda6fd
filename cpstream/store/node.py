"""One Redis process, and the idle connections to it. Failures are returned, never raised.

Each call in flight has a connection to itself, and there is no limit on their number, so none waits for another.

A cluster's node that falls silent must not hold up the calls to the others. So after one wait it is marked silent,
and calls to it fail at once, until a probe in the background gets an answer.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import hiredis

from cpstream.errors import Unavailable
from cpstream.store.address import Address
from cpstream.store.link import ERRORS, Endpoint, Link, Sentinels, connect, explained, packed
from cpstream.store.requests import Command, NoAnswer

_PROBE_FOR = 30.0  # seconds after the last call that wanted a silent node


class Node:
    def __init__(self, address: Address, endpoint: Endpoint | None, timeout: float, patience: float) -> None:
        """A connection may take `timeout` to open. A caller waits `patience` for a sign of life.

        `endpoint` is None for a Unix socket, and for the primary that the sentinels name.
        """
        self.endpoint = endpoint
        self.failing = False
        """Whether the last attempt to use it failed."""
        self._address = address
        self._timeout = timeout
        self._patience = patience
        self._in_cluster = address.topology == "cluster"
        self._sentinels = Sentinels(address, timeout) if address.topology == "sentinel" else None
        self._idle: deque[Link] = deque()
        self._silent = threading.Lock()  # held for as long as the probe runs
        self._wanted_at = 0.0

    def exchange(self, commands: Sequence[Command], limit: int | None = None) -> tuple[list[Any], int] | Unavailable:
        link = self.send(commands)
        return link if isinstance(link, Unavailable) else self.receive(link, len(commands), limit)

    def send(self, commands: Sequence[Command]) -> Link | Unavailable:
        """The connection on which they went, to give to `receive`."""
        data = packed(commands)
        link = self._take()
        if isinstance(link, Link):
            try:
                link.send(data)
            except BaseException as error:
                return self._broken(link, error)
        return link

    def receive(self, link: Link, count: int, limit: int | None = None) -> tuple[list[Any], int] | Unavailable:
        """The replies, among which errors are `hiredis.ReplyError`, and their size in bytes."""
        try:
            replies, size = link.receive(count, limit)
        except BaseException as error:
            return self._broken(link, error)
        self._idle.append(link)
        self.failing = False
        if hiredis.ReplyError in map(type, replies) and any(map(_is_read_only, replies)):
            self._close_idle()  # the primary has moved, and a new connection will ask where
        return replies, size

    def failure(self, kind: type[Unavailable], problem: str) -> Unavailable:
        node = "node {}:{}: ".format(*self.endpoint) if self._in_cluster and self.endpoint else ""
        return kind(f"Redis at {self._address}: {node}" + " ".join(self._address.scrub(problem).split()))

    def close(self) -> None:
        self._wanted_at = 0.0
        self._close_idle()

    def _take(self) -> Link | Unavailable:
        if self._silent.locked():
            self._wanted_at = time.monotonic()
            return self.failure(Unavailable, "it is not answering")
        with suppress(IndexError):  # when no idle connection is left
            while True:
                link = self._idle.pop()
                if self._is_usable(link):
                    return link
                link.close()
        # On a thread, so that the wait can be cut short, and so that no exception holds the caller's frames.
        outcome: SimpleQueue[Link | Unavailable] = SimpleQueue()
        in_background(lambda: outcome.put(self._open()))
        try:
            opened = outcome.get(timeout=self._patience if self._in_cluster else None)
        except Empty:
            opened = self.failure(Unavailable, self._fall_silent())
        self.failing = isinstance(opened, Unavailable)
        return opened

    def _is_usable(self, link: Link) -> bool:
        """After a failover the former primary goes on taking writes for some seconds, and then loses them."""
        if self._sentinels and link.endpoint != self._sentinels.primary:
            return False
        return not link.is_spent()

    def _open(self) -> Link | Unavailable:
        try:
            with explained(self._timeout):
                if self._sentinels:
                    link = self._sentinels.connect()
                else:
                    link = connect(self._address, self.endpoint, self._timeout)
                link.socket.settimeout(self._patience)
        except Unavailable as error:
            return self.failure(type(error), str(error))
        return link

    def _broken(self, link: Link, error: BaseException) -> Unavailable:
        """Closes a connection on which a reply may be half read. Call it while `error` is being handled."""
        link.close()
        if not isinstance(error, ERRORS):
            raise
        self.failing = True
        self._close_idle()  # they have most likely gone the same way, or lead to a former primary
        if isinstance(error, TimeoutError):
            return self.failure(NoAnswer, self._fall_silent())
        return self.failure(NoAnswer, str(error) or type(error).__name__)

    def _fall_silent(self) -> str:
        self._wanted_at = time.monotonic()
        if self._in_cluster and self._silent.acquire(blocking=False):
            in_background(self._probe)
        return f"it did not answer within {self._patience:g} s"

    def _probe(self) -> None:
        """Waits until the node answers, or at least fails so quickly that callers can find that out for themselves."""
        try:
            while time.monotonic() < self._wanted_at + _PROBE_FOR:
                began = time.monotonic()
                link = self._open()
                if isinstance(link, Link):
                    self._idle.append(link)
                    return
                if time.monotonic() - began < self._patience / 4:
                    return
        finally:
            self._silent.release()

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()


def in_background(work: Callable[[], None]) -> None:
    try:
        threading.Thread(target=work, name="cpstream-connect", daemon=True).start()
    except RuntimeError:  # Python is exiting, and a service is recording its last events
        work()


def _is_read_only(reply: Any) -> bool:
    return isinstance(reply, hiredis.ReplyError) and str(reply).startswith("READONLY")
