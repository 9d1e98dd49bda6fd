"""What the core has done: since it was last asked, in `Changes`, and over its life, in `Tallies`."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import ClassVar, Final, final

from cpstream.core.window import Window
from cpstream.events.decoded import Observation
from cpstream.monitors.base import Change, Outcome
from cpstream.schema import GROUP_PERIODS, MAX_CHANGES, Fields, Reason, StreamId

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
class Entry:
    """For one of the calibrator's capped streams, which is named by the last part of its key."""

    def __init__(self, stream: str, cap: int, stream_id: StreamId, fields: Mapping[str, float | str | bytes]) -> None:
        self.stream = stream
        self.cap = cap
        self.id = stream_id
        """Of the event at which it was made."""
        self.fields = dict(fields)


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
        self.entries: list[Entry] = []
        """Of the timelines, and of the sample of cases."""
        self.days: dict[int, str | None] = {}
        """Each day's totals as JSON, by its number since 1970, with None for those that are too old to keep."""
        self.retimed = 0
        """Observations whose `time` had to be moved by more than `max_age`."""
        self.judged: list[Judged] | None = None
        """A caller that wants to be told puts a list here."""

    def is_empty(self) -> bool:
        return not (self.windows or self.removed or self.halves or self.records or self.days or self.rewrite)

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
            stream = "timeline" if window.group is None else "timeline:" + window.group
            cap = window.config.timeline if window.group is None else GROUP_PERIODS * window.config.max_models
            self.entries.append(Entry(stream, cap, window.last_id, {**entry, "model": model}))
        window.records.clear()
        window.timeline.clear()

    def clear_halves(self) -> None:
        self.halves = {}
        self.halves_cleared = True


# A calibrator's own counters, and when each last moved.
#
# The times are for alerts: unlike a rise in a counter, a time can be seen in a new owner's first scrape.


_ALWAYS: Final = (
    *("event_at", "rejected_at", "skipped", "skipped_at"),
    *("missed", "missed_at", "lossy_rebuilds", "lossy_rebuild_at"),
)
_OF_LATE_LABELS: Final = ("expired", "expired_at", "duplicates", "defaulted", "label_at")


@final
class Tallies:
    """Each is published under its own name."""

    stored: ClassVar[tuple[str, ...]] = (*_ALWAYS, *_OF_LATE_LABELS, "rejected", "change_at", "stream_replaced_at")

    def __init__(self) -> None:
        self.event_at = 0.0
        self.rejected = {reason.value: 0 for reason in Reason}
        self.rejected_at = 0.0
        self.skipped = 0
        self.skipped_at = 0.0
        self.missed = 0
        self.missed_at = 0.0
        self.stream_replaced_at = 0.0
        """Once this is set, the stream no longer holds all that the state was made from."""
        self.lossy_rebuilds = 0
        self.lossy_rebuild_at = 0.0
        self.change_at: dict[str, float] = defaultdict(float)
        """By the type of change."""
        self.expired = 0
        self.expired_at = 0.0
        self.duplicates = 0
        self.defaulted = 0
        self.label_at = 0.0

    def reject(self, reason: Reason, clock: float) -> None:
        self.rejected[reason.value] += 1
        self.rejected_at = max(self.rejected_at, clock)

    def skip(self, clock: float) -> None:
        self.skipped += 1
        self.skipped_at = max(self.skipped_at, clock)

    def miss(self, count: int, now: float) -> None:
        """Entries were removed from the stream before they were read."""
        self.missed += count
        self.missed_at = now

    def expire(self, count: int, clock: float) -> None:
        """Halves have stopped waiting, with no pair."""
        if count:
            self.expired += count
            self.expired_at = clock

    def note_lossy_rebuild(self, now: float) -> None:
        self.lossy_rebuilds += 1
        self.lossy_rebuild_at = now

    def fields(self, has_late_labels: bool) -> Fields:
        fields: Fields = {name: getattr(self, name) for name in _ALWAYS}
        if has_late_labels:
            fields.update({name: getattr(self, name) for name in _OF_LATE_LABELS})
        if self.stream_replaced_at:
            fields["stream_replaced_at"] = self.stream_replaced_at
        fields["rejected"] = sum(self.rejected.values())
        for reason, count in self.rejected.items():
            fields["rejected:" + reason] = count
        for type_, at in self.change_at.items():
            fields["change_at:" + type_] = at
        return fields
