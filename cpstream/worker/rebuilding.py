"""A rebuild under way: after damage that was found at loading, or because it was asked for."""

from cpstream.core.changes import Changes
from cpstream.schema.spelling import StreamId
from cpstream.store import published
from cpstream.store.loading import Loaded, Rebuilding

_OWN_RECORDS = ("settings", "rebuild")  # which no earlier owner can have made


class Rebuild:
    """While it lasts, the runner reads the stream and writes nothing, so the old hashes stand."""

    def __init__(self, loaded: Loaded, why: Rebuilding) -> None:
        self._core = loaded.core
        self.why = why
        self.since = min([loaded.now, *(asked.at for asked in why.asked)])
        """The time as of which the old hashes stand."""
        self._old_hash = loaded.old_hash
        self._target: int | None = None
        self._news = Changes()
        self._must_catch_up = bool(why.asked) or why.seen_until > self._core.last_id

    def is_new(self, stream_id: StreamId) -> bool:
        """Whether no earlier owner has seen this entry."""
        return stream_id > self.why.seen_until

    def has_caught_up(self, count: int, backlog: int) -> bool:
        """Call it after each batch. It goes by the stream as it was at first, which may grow as fast as it is read."""
        self._keep_news(self._core.collect())
        self._target = self._target or count + backlog
        return not (self._must_catch_up and backlog and count < self._target)

    def finish(self, now: float) -> None:
        """Record what happened meanwhile, and the rebuild itself."""
        core = self._core
        core.changes = self._news
        detail = f"{self.why.damage or 'it was asked for'}; {self.why.remedy}"
        old_health = self._old_hash.get("health")
        health = core.models.live.pooled.fields()["health"]
        if old_health not in (None, health):  # an incident that the rebuild ends gets no recovery of its own
            detail += f"; health went from {old_health} to {health}"
        core.record("rebuild", now, published.thresholds(self._old_hash), detail)
        if self.why.is_lossy or (self.why.damage and self._has_fewer_events()):
            core.tallies.note_lossy_rebuild(now)

    def _keep_news(self, changes: Changes) -> None:
        """The windows and the halves are left out, since all will be written anyway."""
        for change in changes.records:
            if self.is_new(change.id) or change.type in _OWN_RECORDS:
                self._news.record(change, change.id, change.at, change.model, change.group)
        self._news.timeline += [(closed_at, entry) for closed_at, entry in changes.timeline if self.is_new(closed_at)]

    def _has_fewer_events(self) -> bool:
        """Whether the model that was live has."""
        model = self._core.models.find(self._old_hash.get("model", ""))
        events = self._old_hash.get("events", "")
        return events.isdecimal() and model is not None and model.pooled.log.end < int(events)
