"""A calibrator's own counters, and when each last moved.

The times are for alerts: unlike a rise in a counter, a time can be seen in a new owner's first scrape.
"""

from collections import defaultdict
from typing import ClassVar, Final, final

from cpstream.schema.events import Reason
from cpstream.schema.published import Fields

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
