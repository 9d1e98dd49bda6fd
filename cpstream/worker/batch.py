"""The entries of one read, on their way into the core."""

import math
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, Final, NamedTuple, final

from cpstream.core.core import Core
from cpstream.events.decode import original
from cpstream.events.decoded import Case, Event, Origin
from cpstream.schema import MAX_REJECTED, MAX_REJECTED_BYTES, REJECTION_FIELDS, Problem, StreamId, spell_id
from cpstream.store.rebuilds import Skips

_now: Final[Any] = time.monotonic


def _is_past(moment: float) -> bool:
    now: float = _now()
    return now >= moment


@final
class Batch:
    """It can stop between any two events, and between any two slices of the core's chores."""

    def __init__(self, core: Core, events: Iterator[Event], quiet_until: float | None, skips: Skips | None) -> None:
        """`quiet_until` is a time from before which no further entry will come, if there is one."""
        self._core = core
        self._events = events
        self._next: Event | None = None
        self._quiet_until = quiet_until
        self._skips = skips
        self.rejections: deque[Rejection] = deque(maxlen=MAX_REJECTED)

    def work(self, until: float) -> bool:
        """Go on until this time of the monotonic clock, and say whether all is done."""
        if self._next is not None and not self._take_by(self._next, until):
            return False
        for event in self._events:
            if not self._take_by(event, until):
                return False
        return self._let_time_pass(until)

    def _take_by(self, event: Event, until: float) -> bool:
        """False if the time has run out. The event is then `_next`, unless it has been taken."""
        while not self._take(event):
            if _is_past(until):
                self._next = event
                return False
        self._next = None
        return not _is_past(until)

    def _take(self, event: Event) -> bool:
        """False if the core has chores to do first."""
        if self._skips is not None:
            if any(skip.takes(event) for skip in self._skips.ranges):
                self._core.last_id = event.origin.stream_id
                return True
            if isinstance(event, Case) and event.origin.stream_id <= self._skips.served_until:
                event.served = math.nan
        if not self._core.prepare(event):
            return False
        problem = self._core.take(event)
        if problem is not None:
            self.rejections.append(rejection_of(event.origin, problem))
        return True

    def _let_time_pass(self, until: float) -> bool:
        if self._quiet_until is not None:
            self._core.wait_until(self._quiet_until)
        while not self._core.catch_up():
            if _is_past(until):
                return False
        return True


# The copies of events that could not be used.


_OUR_BYTES = 512
_LONGEST_DETAIL = 400
_MOST_FIELDS = 128


class Rejection(NamedTuple):
    id: StreamId
    problem: Problem
    entry: list[bytes | str]
    """For the stream of rejected events: why, and then as much of the original as fits."""


def rejection_of(origin: Origin, problem: Problem) -> Rejection:
    detail = problem.detail.encode(errors="replace")[:_LONGEST_DETAIL]
    entry: list[bytes | str] = [
        "reason",
        str(problem.reason),
        "detail",
        detail,
        "source_id",
        spell_id(origin.stream_id),
    ]
    if origin.row >= 0:
        entry += ["batch_index", str(origin.row)]
    room = MAX_REJECTED_BYTES - _OUR_BYTES
    flat = original(origin)[: 2 * _MOST_FIELDS]
    for name, value in zip(flat[::2], flat[1::2], strict=True):
        if name.decode(errors="replace") in REJECTION_FIELDS:
            name = b"field:" + name
        if len(name) > room:
            break
        value = value[: room - len(name)]
        entry += [name, value]
        room -= len(name) + len(value)
    return Rejection(origin.stream_id, problem, entry)
