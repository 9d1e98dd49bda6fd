"""One rolling window: its observations, its thresholds, and the monitors that watch them.

Three things push the oldest observations out: the window's size, their age, and drift.
"""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, final

from librt.vecs import vec
from mypy_extensions import i64

from cpstream import codec
from cpstream.config import CalibratorConfig
from cpstream.core.engines import TIME, Engine, Scalars
from cpstream.core.estimates import estimate
from cpstream.core.lag import Lag
from cpstream.core.searches import Curves, Decisions, WeightedScalars
from cpstream.core.seen import Seen
from cpstream.events.decoded import Case, Observation
from cpstream.monitors import MONITORS
from cpstream.monitors.base import Change, Monitor, Outcome
from cpstream.monitors.feed import Feed
from cpstream.monitors.health import Health
from cpstream.schema import Fields, StreamId, spell_id


@final
class Window:
    """The latest observations of one model, or of one of its groups. `log.end` is its lifetime count of events."""

    stored: ClassVar[tuple[str, ...]] = (
        *("model", "group", "serial", "last_id", "updated_at", "newest"),
        *("engine", "monitors", "lag", "seen"),
    )

    def __init__(self, config: CalibratorConfig, model: int, group: str | None, serial: int, now: float) -> None:
        self.config = config
        self.kind = config.rules
        self.size: int = config.window
        self.model = model
        """The serial of its model's pooled window."""
        self.group = group
        self.serial = serial
        """Its number among all the calibrator's windows, in order of creation. A group that returns gets a new one."""
        self.last_id: StreamId = (0, 0)
        self.updated_at = now
        self.newest = now
        """The time of its latest observation, even after a reset."""
        self.is_exported = True
        """Whether it is pooled, or among its model's first `max_exported_groups`."""
        self.is_fresh = True
        """Whether a reset would find nothing to forget."""

        self.engine = _new_engine(config, group)
        self.log = self.engine.log
        self._estimates: Fields | None = None  # of a pooled window, while it is unchanged
        self.lag = Lag(config) if config.label_lag else None
        self.seen = Seen(config) if config.deduplicate != 0 and group is None else None
        """A reset leaves it alone, since a retry may come after that."""

        self.monitors = {kind.name: kind(config, group, now) for kind in MONITORS if kind.applies(config, group)}
        self._in_order = vec[Monitor](self.monitors.values())  # a list would check each one's type at every event
        health = self.monitors[Health.name]
        assert isinstance(health, Health)
        self.health = health
        feed = self.monitors.get(Feed.name)
        self.feed = feed if isinstance(feed, Feed) else None
        """Only a pooled window has one."""
        self.records: list[Change] = []
        self.timeline: list[Fields] = []
        """With `records`: what the monitors have written, until the core collects it."""
        self.cut = -1
        """A monitor may set this index. The observations before it then leave, as the one being judged enters."""
        self.has_new_offer = False
        """Whether the engine's offer counts the last observation."""

    def __len__(self) -> int:
        return self.log.end - self.engine.first

    def note_arrival(self, case: Case, clock: float) -> None:
        self.is_fresh = False
        for monitor in self._in_order:
            monitor.arrived(self, case, clock)

    def note_label(self, predicted_at: float, clock: float) -> None:
        self.is_fresh = False
        for monitor in self._in_order:
            monitor.labelled(self, predicted_at, clock)

    def note_loss(self, cause: str, count: int, clock: float) -> None:
        self.is_fresh = False
        for monitor in self._in_order:
            monitor.lost(self, cause, count, clock)

    def silent_at(self) -> float:
        """When a pooled window falls silent, unless an event comes."""
        return math.inf if self.feed is None else self.feed.deadline(self)

    def observe(self, observation: Observation, offer: vec[float], outcome: Outcome) -> None:
        """Take in an observation, which had this outcome at the offer that its prediction got."""
        self.cut = -1
        if not observation.is_holdout:
            for monitor in self._in_order:
                monitor.judged(self, observation, outcome)
            self.engine.learn(observation, offer)

        self.engine.push(observation)
        self._drop_before(self.log.end - self.size)
        if self.cut >= 0:
            self._shorten_to(self.cut)
        self.has_new_offer = self.engine.settle()
        self.last_id = observation.origin.stream_id
        self.updated_at = observation.clock
        self.newest = observation.time
        self.is_fresh = False

        for monitor in self._in_order:
            monitor.entered(self, observation, outcome)
        self._forget()

    def raise_alarm(self, type_: str) -> Change:
        """Add an alarm to the record of changes, with the thresholds that stand now."""
        thresholds = self.offered()
        alarm = Change(type_, thresholds, thresholds)
        self.records.append(alarm)
        return alarm

    def offered(self) -> dict[str, float]:
        """The thresholds that would judge an observation now, by `METHOD:ALPHA`."""
        return self.engine.targets.thresholds_in(self.engine.offer())

    def oldest(self) -> float:
        """The time of its oldest observation, or +∞."""
        return self.log.get(self.engine.first, TIME) if len(self) else math.inf

    def leaves_at(self, index: int) -> float:
        """When the observation of this index is `max_age` old."""
        return self.log.get(index, TIME) + (self.config.max_age or math.inf)

    def expire(self, cutoff: float) -> bool:
        """Drop what is from before this time, and say whether there was any."""
        if self.oldest() >= cutoff:
            return False
        first = self.log.first_from(self.engine.first, TIME, cutoff)
        self.updated_at = max(self.updated_at, self.leaves_at(first - 1))
        for monitor in self._in_order:
            monitor.ageing(self, first)
        self._drop_before(first)
        self._forget()
        return True

    def follow_pooled_drift(self, serial: int, clock: float) -> None:
        """For a group that has no drift alarm: drop what came before its model's observation of this serial."""
        self._shorten_to(self.log.first_from(self.engine.first, self.log.names.index("serial"), float(serial)))
        self._forget()
        self.updated_at = max(self.updated_at, clock)

    def reset(self, stream_id: StreamId, clock: float) -> None:
        """Empty it, and forget all that was learnt from it. The counters go on."""
        self.last_id = stream_id
        self.updated_at = clock
        if self.is_fresh and self.feed is None:
            return
        self.is_fresh = True
        for monitor in self._in_order:
            monitor.reset(self)
        if self.lag is not None:
            self.lag.reset()
        self.engine.forget()
        self._drop_before(self.log.end)
        self._forget()

    def wind_back(self, clock: float) -> None:
        """The stream's clock has gone back to this time, so nothing here may be later."""
        self.log.lower_to(TIME, clock)
        if self.seen is not None:
            self.seen.log.lower_to(0, clock)
        for monitor in self._in_order:
            monitor.wind_back(clock)
        self.newest = min(self.newest, clock)
        self.updated_at = min(self.updated_at, clock)

    def estimates(self) -> Fields:
        """The thresholds and bounds. O(n), unless the window is pooled and has not changed."""
        estimates = self._estimates or estimate(self.config, self.engine)
        if self.group is None:
            self._estimates = estimates
        return estimates

    def totals(self) -> Fields:
        """Those of its fields that cost O(1), among which are all the counters."""
        fields: Fields = {"events": int(self.log.end), "updated_at": self.updated_at}
        fields["last_id"] = spell_id(self.last_id)
        for monitor in self._in_order:
            if not monitor.is_slow:
                fields.update(monitor.fields(self))
        return fields

    def fields(self) -> Fields:
        """All that is published about the window itself."""
        estimates = self.estimates()
        threshold = estimates["threshold:" + self.health.main]
        fields: Fields = {"threshold": threshold, **estimates}
        for monitor in self._in_order:
            if monitor.is_slow:
                fields.update(monitor.fields(self))
        fields.update(self.totals())
        return fields

    def _shorten_to(self, first: int) -> None:
        """Drop the observations before this index, but keep as many as the thresholds need, so that `status` holds."""
        needs = [method.needs for method in self.engine.targets.methods if method.needs <= self.size]
        self._drop_before(min(first, int(self.log.end) - max(needs, default=0)))

    def _drop_before(self, first: int) -> None:
        if first > self.engine.first:
            self.engine.drop_before(first)
        self._estimates = None

    def _forget(self) -> None:
        """Have the log let go of what neither the engine nor any monitor needs."""
        needed: i64 = len(self)
        for monitor in self._in_order:
            needed = max(needed, monitor.looks_back())
        self.log.forget_before(self.log.end - needed)

    @staticmethod
    def restore(config: CalibratorConfig, record: Mapping[str, Any]) -> "Window":
        """The window that was stored as this record, under settings that may have changed since."""
        window = Window(config, record["model"], record["group"], record["serial"], record["updated_at"])
        codec.fill(window, record)
        window.is_fresh = False
        window.engine.restored()
        if window.seen is not None:
            window.seen.restored()
        for monitor in window._in_order:
            if monitor.name in record["monitors"]:
                monitor.restored(window)
            else:  # it has been switched on, and starts here
                monitor.reset(window)
        window._drop_before(window.log.end - window.size)
        window._forget()
        return window


def _new_engine(config: CalibratorConfig, group: str | None) -> Engine:
    kind = config.rules
    columns = ["value", "time"]
    if kind.is_weighted:
        columns.append("weight")
    if group is not None and config.groups_follow_drift:
        columns.append("serial")
    if not kind.is_periodic:
        return Scalars(config.targets, columns)

    judge_every = config.judge_every or max(1, config.window // 10)
    if kind.is_scalar:
        return WeightedScalars(config.targets, columns, judge_every)
    if kind.judges_every_case:
        return Curves(config.targets, columns, judge_every)
    return Decisions(config.targets, columns, judge_every)
