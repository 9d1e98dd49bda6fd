"""A rebuild: the state that `cpstream rebuild` builds from the stream, and an owner's catching up from there."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from cpstream._arrays import Floats
from cpstream.config import CalibratorConfig
from cpstream.core.changes import Changes
from cpstream.core.core import Core
from cpstream.core.halves import unpack
from cpstream.core.seen import fingerprint_of
from cpstream.core.snapshot import calibrator_fields
from cpstream.core.window import Window
from cpstream.events.decode import Decoder, EntryDecoder
from cpstream.events.decoded import Case, Event, Label, Observation, Prediction
from cpstream.schema import DAY, LAST_ID, Reason, StreamId, parse_id, spell
from cpstream.store import published, rebuilds
from cpstream.store.keys import Keys
from cpstream.store.loading import Loaded, Rebuilding, empty_core, read_hashes, restore
from cpstream.store.peeking import at_rest, unreadable
from cpstream.store.rebuilds import Asked, Skip
from cpstream.store.records import Damaged
from cpstream.store.server import Server
from cpstream.store.stream import Held, Position, StreamReader, inspect_stream
from cpstream.worker.batch import Batch

_BATCH = 5000  # entries


class Survey:
    """What the stream holds, inside and outside the ranges that are newly skipped."""

    def __init__(self, config: CalibratorConfig, skip: list[Skip], earlier: tuple[Skip, ...]) -> None:
        self._config = config
        self._skip = skip
        self._earlier = earlier
        self.skipped = 0
        self.ready = 0
        """Events outside the ranges that bring their own value, with no prediction to score again."""
        self.fingerprints: set[int] = set()
        """Of the whole events that are skipped, which may be sent again."""
        self._times: set[float] = set()  # at which a skipped event may have made an observation, or begun a wait
        self._ids: set[bytes] = set()  # of the skipped halves
        self._labelled: set[bytes] = set()
        self._unlabelled: set[bytes] = set()
        self._predictions: Counter[bytes] = Counter()

    def note(self, event: Event) -> Event:
        if self._earlier and any(skip.takes(event) for skip in self._earlier):
            return event
        is_skipped = bool(self._skip) and any(skip.takes(event) for skip in self._skip)
        self.skipped += is_skipped
        if isinstance(event, Observation):
            self.ready += not is_skipped and event.forecast is None
            if is_skipped and event.key:
                self.fingerprints.add(fingerprint_of(event, event.model))
        elif isinstance(event, Case) and self._skip:
            self._note_half(event, is_skipped)
        if isinstance(event, Case) and (is_skipped or event.key in self._ids):
            self._times.update((event.origin.arrival, event.origin.arrival + (self._config.label_timeout or 0)))
            if not math.isnan(event.time):
                self._times.add(event.time)
        return event

    def _note_half(self, half: Case, is_skipped: bool) -> None:
        if is_skipped:
            self._ids.add(half.key)
        if self._config.label_default is None:
            return
        if isinstance(half, Label):
            (self._unlabelled if is_skipped else self._labelled).add(half.key)
        elif isinstance(half, Prediction) and not is_skipped:
            self._predictions[half.key] += 1

    def count_defaulted(self) -> int:
        """Predictions that get `label_default`, since their only label is skipped."""
        return sum(self._predictions[key] for key in self._unlabelled - self._labelled)

    def count_unexplained(self, times: Floats) -> int:
        """Of some observations or halves that have gone, by their times: those that the skipping doesn't explain."""
        is_explained = np.isin(times, list(self._times))
        for skip in self._skip:  # whose entries may have been trimmed
            if self._config.max_age is None and not skip.only_labels:  # or a time need not be that of arrival
                is_explained |= (skip.first[0] / 1000 <= times) & (times <= skip.last[0] / 1000)
        return int(np.sum(~is_explained))


@dataclass
class Built:
    before: Core
    after: Core
    position: Position
    """How far both have read."""
    asked: Asked
    held: Held
    survey: Survey
    lost_observations: int = 0
    """Of those that are not skipped. One that is in a group's window and in the pooled one counts twice."""
    lost_halves: int = 0
    forgotten_ids: int = 0
    """Of pairs that were joined, and whose repeats would no longer be known."""


def build(server: Server, keys: Keys, old: CalibratorConfig, new: CalibratorConfig, skip: list[Skip]) -> Built:
    """`old` are the stored settings. It reads the stream once, and holds both states."""
    try:
        stored = restore(keys, old, server.time(keys.state), at_rest(server, keys, lambda: read_hashes(server, keys)))
    except Damaged as damage:
        raise unreadable(keys, damage) from None
    before = stored.core
    old_hash = {name: spell(value) for name, value in calibrator_fields(before).items()}
    old_hash["model"] = before.models.live.name
    waiting = [one for asked in rebuilds.due(server, keys, new) for one in asked.skip]
    asked = rebuilds.request_for(old, new, skip + waiting)
    earlier = rebuilds.skipped(server, keys)
    skips = earlier.after([asked])

    held = inspect_stream(server, keys, new, old_hash)
    after = empty_core(server, keys, new, old_hash, held, may_differ=bool(skips.ranges) or new != old)
    survey = Survey(new, asked.skip, earlier.ranges)
    reader = StreamReader(server, keys, new, Position())
    position = stored.position if new.stream == old.stream else reader.position
    cursor = LAST_ID if position is reader.position else parse_id(position.cursor)
    decoder = EntryDecoder(Decoder(new), new.naming)
    missed = 0
    while True:
        reading = reader.read(_BATCH)
        missed += reading.missed
        events = map(survey.note, decoder.events(reading.entries))
        taken: Iterator[Event] = (event for event in events if event.origin.stream_id <= cursor)
        Batch(after, taken, None, skips if skips.reach_past((0, 0)) else None).work(math.inf)
        after.collect()
        if not reading.backlog or parse_id(reader.position.cursor) >= max([cursor, *(one.last for one in asked.skip)]):
            break
    after.wait_until(before.clock)
    after.collect()

    built = Built(before, after, position, asked, held, survey)
    after.ledger = before.ledger  # which, like the timeline, says what was served
    after.sample = before.sample or after.sample
    _keep_remembered_ids(built)
    # Skipping moves drift alarms, time-outs and more. But a stream that is read whole, as before, can lose nothing.
    if not held.is_whole or missed or new != old or count_rejected(after) > count_rejected(before):
        _count_losses(built)
    built.asked = asked._replace(is_lossy=bool(built.lost_observations or built.lost_halves))
    return built


def windows_by_name(core: Core) -> dict[tuple[str, str | None], Window]:
    """By model and group."""
    return {(model.name, window.group): window for model in core.models.all for window in model.windows()}


def count_rejected(core: Core) -> int:
    """Second labels are left out, since the first stands."""
    return sum(count for reason, count in core.tallies.rejected.items() if reason != Reason.RELABELLED)


def _keep_remembered_ids(built: Built) -> None:
    """`deduplicate` remembers further back than the stream may reach."""
    built.after.retries_off_until = max(built.after.retries_off_until, built.before.retries_off_until)
    for model in built.before.models.all:
        heir = built.after.models.find(model.name) or built.after.models.live
        if model.pooled.seen is not None and heir.pooled.seen is not None:
            heir.pooled.seen.inherit(model.pooled.seen, built.survey.fingerprints)


def _count_losses(built: Built) -> None:
    """An observation is known by its window and its time, and a half by its slot and by when it began to wait."""
    windows = windows_by_name(built.after)
    for name, window in windows_by_name(built.before).items():
        kept = _times(windows[name]) if name in windows else np.empty(0)
        own = _times(window)[-built.after.config.window :]
        if len(kept) == built.after.config.window:  # so that older ones have been pushed out, and are not lost
            own = own[own > kept[0]]
        times, counts = np.unique(own, return_counts=True)
        counts -= kept.searchsorted(times, "right") - kept.searchsorted(times, "left")
        built.lost_observations += built.survey.count_unexplained(times.repeat(counts.clip(min=0)))

    halves = built.after.halves()
    waiting = []
    joined = []
    for slot, record in built.before.halves().items():
        half = unpack(record, 0)
        assert built.before.join is not None
        if half.is_finished:
            joined += [] if slot in halves else [half.since]
        elif not built.before.join.slots.is_dropped(half):
            is_kept = slot in halves and unpack(halves[slot], 0).since == half.since
            waiting += [] if is_kept else [half.since]
    built.lost_halves = built.survey.count_unexplained(np.array(waiting))
    built.forgotten_ids = built.survey.count_unexplained(np.array(joined))


def _times(window: Window) -> Floats:
    """In order, which is also that of arrival."""
    return window.log.column("time", window.engine.first, window.log.end)


# A rebuild under way: after damage that was found at loading, or because it was asked for.


_OWN_RECORDS = ("settings", "rebuild")  # which no earlier owner can have made


class Rebuild:
    """While it lasts, the runner reads the stream and writes nothing, so the old hashes stand."""

    def __init__(self, loaded: Loaded, why: Rebuilding) -> None:
        self._core = loaded.core
        self.why = why
        self.since = loaded.now
        """The time as of which the old hashes stand."""
        with suppress(KeyError, ValueError):
            self.since -= float(loaded.old_hash["lag"])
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
        if old_health not in (None, health):  # the rebuild's own record is the end of that incident
            detail += f"; health went from {old_health} to {health}"
        core.record("rebuild", now, published.thresholds(self._old_hash), detail)
        if self.why.is_lossy or (self.why.damage and self._has_fewer_events()):
            core.tallies.note_lossy_rebuild(now)

    def _keep_news(self, changes: Changes) -> None:
        """The windows and the halves are left out, since all will be written anyway."""
        for change in changes.records:
            if self.is_new(change.id) or change.type in _OWN_RECORDS:
                self._news.record(change, change.id, change.at, change.model, change.group)
        self._news.entries += [entry for entry in changes.entries if self.is_new(entry.id)]
        seen_until = self.why.seen_until[0] / 1000
        self._news.days |= {day: totals for day, totals in changes.days.items() if (day + 1) * DAY > seen_until}

    def _has_fewer_events(self) -> bool:
        """Whether the model that was live has."""
        model = self._core.models.find(self._old_hash.get("model", ""))
        events = self._old_hash.get("events", "")
        return events.isdecimal() and model is not None and model.pooled.log.end < int(events)
