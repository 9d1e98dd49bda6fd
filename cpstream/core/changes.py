"""What the core has done since it was last asked."""

import math
from collections import deque
from typing import final

from cpstream.core.window import Window
from cpstream.events.decoded import Observation
from cpstream.monitors.base import Change, Outcome
from cpstream.schema.published import MAX_CHANGES, Fields
from cpstream.schema.spelling import StreamId

RETIMED = "had a time so far out of order, or in the future, that they will outstay max_age; send the oldest first"


@final
class Judged:
    """How one observation fared, in its model's pooled window and in its group's."""

    def __init__(self, model: str, observation: Observation, pooled: Outcome, own: Outcome | None) -> None:
        self.model = model
        self.observation = observation
        self.pooled = pooled
        self.own = own
        """None if it went to no group's window."""


@final
class Changes:
    """All that a commit must store. The core's parts add to it as they go."""

    def __init__(self) -> None:
        self.windows: dict[Window, None] = {}
        """Those that changed."""
        self.removed: list[Window] = []
        self.halves: dict[bytes, bytes | None] = {}
        """The join's records that were written, with None for those that were removed."""
        self.halves_cleared = False
        """Whether all earlier records were removed before that."""
        self.switched = False
        """Whether the live model was reset or replaced, so that what is published about its groups is now wrong."""
        self.rewrite = False
        """Whether rows that were stored have changed, so that everything must be stored again."""
        self.records: deque[Change] = deque(maxlen=MAX_CHANGES)
        self.latest: dict[str, float] = {}
        """By type, the time of the last record."""
        self.timeline: list[tuple[StreamId, Fields]] = []
        """New entries, each with the stream ID at which its period closed."""
        self.retimed = 0
        """Observations whose `time` had to be moved by more than `max_age`."""
        self.judged: list[Judged] | None = None
        """A caller that wants to be told puts a list here."""

    def is_empty(self) -> bool:
        return not (self.windows or self.removed or self.halves or self.records or self.rewrite)

    def remove(self, window: Window) -> None:
        self.removed.append(window)
        self.windows.pop(window, None)

    def record(self, change: Change, stream_id: StreamId, at: float, model: str, group: str | None = None) -> None:
        """Add to the record of changes. A time that the change has already stands."""
        change.id = stream_id
        change.at = at if math.isnan(change.at) else change.at
        change.model = model
        change.group = group
        self.records.append(change)
        self.latest[change.type] = change.at

    def note(self, window: Window, model: str) -> None:
        """A window of this model has changed. Collect what its monitors have written."""
        self.windows[window] = None
        if not window.records and not window.timeline:
            return
        for change in window.records:
            self.record(change, window.last_id, window.updated_at, model, window.group)
        for entry in window.timeline:
            self.timeline.append((window.last_id, {**entry, "model": model}))
        window.records.clear()
        window.timeline.clear()

    def clear_halves(self) -> None:
        self.halves = {}
        self.halves_cleared = True
