"""One calibrator's whole state, and the only ways to change it.

Theory of operation
-------------------
`take` handles one event. The stream's clock first moves up to its arrival. That may leave *chores*: waits that have run
out, observations that are too old, models that have fallen silent, and groups that a reset has still to empty. They
are all done, in order of time, before the event itself. Only a run of resets visits its groups just twice, at its ends.

There may be a million chores at once. A caller that must not be held up calls `prepare` or `catch_up`, each of which
does one slice of them. Nothing depends on that: `take` and `collect` finish whatever is left.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Final, final

from cpstream import codec
from cpstream.config import CalibratorConfig
from cpstream.core.changes import Changes, Tallies
from cpstream.core.halves import unpack
from cpstream.core.join import Join, Pair
from cpstream.core.ledger import Ledger
from cpstream.core.model import LONG_AGO, Model
from cpstream.core.models import Models
from cpstream.core.sample import Sample
from cpstream.core.seen import STAND_DOWN, fingerprint_of
from cpstream.core.window import Window
from cpstream.events.decoded import Case, Event, GroupReset, Label, Observation, Prediction, Rejected, Reset
from cpstream.monitors.base import Change
from cpstream.schema import Problem, Reason, StreamId, Unusable

_SLICE: Final = 16  # chores


@final
class Core:
    """Takes events in order. Each is rejected, skipped, held for its other half, or judged and put in its windows."""

    stored: ClassVar[tuple[str, ...]] = (
        "last_id",
        "clock",
        "tallies",
        "models",
        "retries_off_until",
        "ledger",
        "sample",
    )

    def __init__(self, config: CalibratorConfig, now: float = 0.0) -> None:
        self.config = config
        self._lifetime = config.lifetime
        self.models = Models(config, now)
        self.tallies = Tallies()
        self.join = None if config.label_timeout is None else Join(config, self.tallies)
        self.ledger = Ledger(config)
        self.sample = Sample(config) if config.keeps_cases else None
        self._goes_by_ids = bool(config.deduplicate)
        self.retries_off_until = LONG_AGO
        """Until when equal events all count, where `deduplicate` is not set; see `seen`."""
        self.last_id: StreamId = (0, 0)
        self.clock = LONG_AGO
        """The stream's time: that of the latest event, or of a quiet moment at which something aged or timed out."""
        self._quiet_until = LONG_AGO  # which counts towards a silence alone, so that a backfill keeps its own times
        self.changes = Changes()
        self._may_have_chores = False
        self._to_empty: list[Window] = []
        self._were_empty = False  # whether those had had no observation since the reset before
        self._emptied_at: tuple[StreamId, float] = ((0, 0), 0.0)
        self._emptied_model = ""  # its name until then, under which its incidents were recorded

    def windows(self) -> list[Window]:
        return [window for model in self.models.all for window in model.windows()]

    def take(self, event: Event) -> Problem | None:
        """Take the next event. If it is rejected, the result says why."""
        while not self.prepare(event):
            pass
        self.last_id = event.origin.stream_id
        if isinstance(event, Case):
            try:
                self._take_case(event)
            except Unusable as why:
                return self._reject(event, why.problem)
        elif isinstance(event, Rejected):
            if self.models.is_single and self.models.for_event(event.model) is None:
                self._skip()  # whatever else is wrong with it
            else:
                return self._reject(event, event.problem)
        elif isinstance(event, GroupReset):
            self._reset_group(event)
        else:
            self._command(event)
        return None

    def prepare(self, event: Event) -> bool:
        """Do a slice of the chores that come before this event, and say whether it can now be taken at once."""
        self._move_clock(event.origin.arrival)
        self._quiet_until = LONG_AGO
        if self._to_empty and self._repeats_the_reset(event):
            return True
        return self.catch_up()

    def wait_until(self, now: float) -> None:
        """Let time pass. No event from before `now` may still be to come."""
        self._quiet_until = now
        self._may_have_chores = True
        if self._next_expiry() < now:
            self._move_clock(now)

    def deadline(self) -> float:
        """Until this time, `wait_until` would change nothing."""
        return min(self._next_expiry(), self._next_silent().pooled.silent_at())

    def miss(self, count: int, now: float, next_at: float) -> None:
        """Entries were removed from the stream before they were read. `next_at` is the time of the next that wasn't."""
        self.tallies.miss(count, now)
        for model in self.models.all:
            self._lose(model, "dropped", count, next_at if self.clock == LONG_AGO else self.clock)

    def catch_up(self) -> bool:
        """Do a slice of the chores, and say whether none is left."""
        for _ in range(_SLICE):
            if not (self._may_have_chores and self._do_next_chore()):
                self._may_have_chores = False
                return True
        return False

    def collect(self) -> Changes:
        """All that has changed since the last call. Call it before reading the state."""
        while not self.catch_up():
            pass
        changes = self.changes
        self.ledger.write(changes)
        self.changes = Changes()
        self.tallies.change_at.update(changes.latest)
        return changes

    def record(self, type_: str, now: float, before: Mapping[str, float], detail: str) -> Change:
        """Record a change in the live model's pooled window, whose thresholds were `before`."""
        live = self.models.live
        change = Change(type_, before, live.pooled.engine.thresholds(), detail)
        self.changes.record(change, self.last_id, now, live.name)
        return change

    # What is stored

    def count_waiting(self) -> int:
        return 0 if self.join is None else self.join.slots.pending()

    def count_halves(self) -> int:
        return 0 if self.join is None else len(self.join.slots)

    def halves(self) -> dict[bytes, bytes]:
        """The join's records, by slot."""
        return {} if self.join is None else self.join.slots.records()

    def pack(self) -> bytes:
        """The whole state, for `unpack`. It must have been collected. O(state)."""
        return codec.pack([self, self.windows(), list(self.halves().items())])

    @staticmethod
    def unpack(config: CalibratorConfig, packed: bytes) -> "Core":
        record, windows, halves = codec.unpack(packed)
        core = Core(config)
        core.restore(record, [Window.restore(config, window) for window in windows], dict(halves), 0.0)
        return core

    def restore(
        self, record: Mapping[str, Any], windows: Sequence[Window], halves: Mapping[bytes, bytes], now: float
    ) -> None:
        """Fill a new core with what was stored. What the settings no longer allow is let go, as a change."""
        self.models.restore(record["models"], windows)
        codec.fill(self, {**record, "models": None})
        epochs = {0} | {model.epoch for model in self.models.all}  # a label alone has 0
        if self.join is not None:
            self.join.slots.restore(halves, epochs)
        elif halves:
            for packed in halves.values():
                half = unpack(packed, 0)
                if not half.is_finished and half.epoch in epochs:
                    self.tallies.expire(1, now)
            self.changes.clear_halves()
        while len(self.models.all) > self.config.max_models:
            self._retire_idlest(now, "max_models was lowered")
        for model in self.models.all:
            for window in model.windows():
                if window.records:
                    self.changes.note(window, model.name)

    # Events

    def _repeats_the_reset(self, event: Event) -> bool:
        """Whether the only chores are to give empty groups the last reset's ID, which this one would replace."""
        if not (self._were_empty and isinstance(event, Reset)) or self.deadline() <= self.clock:
            return False
        return self.models.is_single or self.models.find(event.model) is self.models.live

    def _take_case(self, case: Case) -> None:
        if isinstance(case, Label):
            self._take_label(case)
            return
        model = self._admit(case.model)
        if model is None:
            self._skip()
        elif isinstance(case, Observation):
            model.keep_measure(case.forecast, self.changes)
            case.clock = self.clock
            if not self._is_repeat(model, case, case.model):
                model.pooled.note_arrival(case, self.clock)
                self._observe(model, case)
        elif isinstance(case, Prediction):
            self._take_prediction(model, case)
        else:
            model.note_unlabelled(case, self.clock, self.changes)

    def _take_prediction(self, model: Model, prediction: Prediction) -> None:
        assert self.join is not None
        model.keep_measure(prediction.forecast, self.changes)
        offers = model.offers_for(prediction.forecast, prediction.group)
        duplicates = self.tallies.duplicates
        pair = self.join.add_prediction(prediction, model.epoch, offers, self.clock, self.changes)
        if self.tallies.duplicates == duplicates:
            model.note_unlabelled(prediction, self.clock, self.changes)
        if pair is not None:
            self._observe_pair(pair, is_new_label=True)

    def _take_label(self, label: Label) -> None:
        assert self.join is not None
        for pair in self.join.add_label(label, self.clock, self.changes):
            self._observe_pair(pair, is_new_label=True)
        if self.join.has_default:  # so that its pair is made only when its time runs out
            for model in self.models.all:
                model.pooled.note_label(math.nan, self.clock)
                self.changes.note(model.pooled, model.name)

    def _is_repeat(self, model: Model, observation: Observation, named: str | None) -> bool:
        """Whether this observation has come before, and so counts as a duplicate. If not, it is remembered.

        `named` is the model that its event names. The live model's may have come with its name or with none.
        """
        seen = model.pooled.seen
        clock = observation.clock
        if seen is None or not observation.key or (clock < self.retries_off_until and not self._goes_by_ids):
            return False
        fingerprints = [fingerprint_of(observation, named)]
        if model is self.models.live and model.name:
            fingerprints.append(fingerprint_of(observation, None if named else model.name))
        for other in self.models.all:  # an event that names no model may have gone to one that was live before
            for fingerprint in fingerprints if other is model else fingerprints[:1]:
                checksum = None if other.pooled.seen is None else other.pooled.seen.find(fingerprint, clock)
                if checksum is not None and (self._goes_by_ids or checksum == observation.checksum):
                    self.tallies.duplicates += 1
                    return True
                if checksum is not None:
                    self._stand_down()
                    return False
        seen.add(fingerprints[0], observation.checksum, clock)
        return False

    def _stand_down(self) -> None:
        self.retries_off_until = self.clock + STAND_DOWN
        why = "an id has come again with other values, so for 30 days equal events are not taken for retries"
        self.record("settings", self.clock, self.models.live.pooled.engine.thresholds(), why)

    def _observe_pair(self, pair: Pair, is_new_label: bool) -> None:
        """The join knows a repeated half. But with `deduplicate`, the pair may also have come as a whole event."""
        model = self.models.of_epoch(pair.epoch)
        if is_new_label:
            model.pooled.note_label(pair.predicted_at, self.clock)
            self.changes.note(model.pooled, model.name)
        if not (self._goes_by_ids and self._is_repeat(model, pair.observation, model.name or None)):
            self._observe(model, pair.observation)

    def _observe(self, model: Model, observation: Observation) -> None:
        outcome = self.models.observe(model, observation, self.changes)
        self.ledger.turn_to(observation.clock, self.tallies.event_at == 0, self.changes)
        if model is self.models.live and not observation.is_holdout:
            self.ledger.count_case(model, observation, outcome, self.changes)
            if self.sample is not None:
                self.sample.offer(model, observation, outcome, self.changes)
        self.tallies.event_at = observation.clock

    def _reject(self, event: Event, problem: Problem) -> Problem:
        reason = problem.reason
        self.tallies.reject(reason, self.clock)
        is_not_for_us = isinstance(event, Rejected) and reason is Reason.NO_VALUE and not event.has_fields
        if reason is Reason.RELABELLED or (is_not_for_us and self.config.stream is not None):
            return problem
        live = self.models.live
        model = live if isinstance(event, Label) or live.active_at == LONG_AGO else self.models.for_event(event.model)
        if model is None:
            return problem
        self._lose(model, "dropped" if reason is Reason.PENDING_FULL else "rejected", 1, self.clock)
        if not isinstance(event, Label):
            self.models.note_rejected(model)
        return problem

    def _skip(self) -> None:
        self.tallies.skip(self.clock)
        self._lose(self.models.live, "skipped", 1, self.clock)

    def _lose(self, model: Model, cause: str, count: int, clock: float) -> None:
        model.pooled.note_loss(cause, count, clock)
        self.changes.note(model.pooled, model.name)
        if model is self.models.live:
            self.ledger.turn_to(clock, self.tallies.event_at == 0, self.changes)
            self.ledger.count_lost(cause, count)

    # Models

    def _admit(self, name: str | None) -> Model | None:
        """The model for an event that names this one, which is made if there is room."""
        model = self.models.for_event(name)
        if model is None and name is not None and self.models.can_make_room(self.clock):
            model = self._create(name)
        if model is not None:
            model.active_at = self.clock
        return model

    def _create(self, name: str) -> Model:
        if self.models.is_full():
            self._retire_idlest(self.clock, f"to make room for {name!r}")
        model = self.models.create(name, self.clock)
        self.changes.windows[model.pooled] = None  # which must be stored even if it stays empty
        return model

    def _retire_idlest(self, clock: float, why: str) -> None:
        model = self.models.idlest()
        assert model is not None
        self.models.all.remove(model)
        for window in model.windows():
            window.health.end_all(window, clock, "its model was retired")
            self.changes.note(window, model.name)
            self.changes.remove(window)
        dropped = self._drop_predictions(model, clock)
        if dropped:
            why += f"; {dropped} waiting predictions were dropped"
        live = self.models.live.pooled.engine.thresholds()
        self.changes.record(Change("retirement", live, live, why), self.last_id, clock, model.name)

    def _drop_predictions(self, model: Model, clock: float) -> int:
        dropped = 0 if self.join is None else self.join.slots.drop(model.epoch)
        self.tallies.expire(dropped, clock)
        return dropped

    def _command(self, command: Event) -> None:
        """A reset or a promotion. Either makes the model that it names live."""
        is_reset = isinstance(command, Reset)
        if is_reset and command.origin.arrival < self.clock:
            self._wind_back(command.origin.arrival)
        was_live = self.models.live
        replaced = was_live.name
        before = was_live.pooled.engine.thresholds()
        model = self._make_live(command.model)
        stood = {} if model is was_live else model.comparisons[self.config.main_key].fields(self.config.confidence)
        if is_reset or model is not was_live:
            self.models.restart_comparisons(self.changes)

        details = []
        if replaced and replaced != model.name:
            details.append(f"it replaces {replaced!r}")
        self._emptied_model = replaced if self.models.is_single else model.name
        dropped = self._reset(model) if is_reset else 0
        if dropped:
            details.append(f"{dropped} waiting halves were dropped")
        self.changes.switched = True
        self.changes.windows[model.pooled] = None
        change = self.record("reset" if is_reset else "promotion", self.clock, before, "; ".join(details))
        if replaced != model.name:
            change.figures["replaces"] = replaced
        change.figures.update({name: value for name, value in stood.items() if name.startswith(("verdict", "diff"))})

    def _make_live(self, name: str | None) -> Model:
        models = self.models
        was_live = models.live
        if models.is_single:
            was_live.name = name or ""
        model = models.find(name)
        if model is None:
            model = self._create(name or "")
        if model is not was_live:
            models.make_live(model, self.last_id)
        if model.name or model.active_at != LONG_AGO:  # otherwise the first model that is named is still to be live
            was_live.active_at = self.clock
            model.active_at = self.clock
        return model

    def _reset(self, model: Model) -> int:
        """Empty the model's pooled window, and leave its groups' as chores. Returns how many halves were dropped."""
        if self.models.is_single and self.join is not None:
            dropped = self.join.slots.pending()
            self.join.slots.clear(self.changes)
        else:
            dropped = self._drop_predictions(model, self.clock)
        model.epoch = self.models.new_epoch()
        model.reset_id = self.last_id
        model.measure = ""
        self._were_empty = model.pooled.is_fresh
        model.pooled.reset(self.last_id, self.clock)
        self.changes.note(model.pooled, self._emptied_model)
        self._to_empty = list(model.groups.values())
        self._emptied_at = (self.last_id, self.clock)
        self._may_have_chores = True
        return dropped

    def _reset_group(self, command: GroupReset) -> None:
        """The pooled window keeps the group's observations, and its waiting predictions go on waiting."""
        model = self.models.for_event(command.model)
        window = None if model is None else model.window(command.group)
        if model is None or window is None:
            name = command.model or self.models.live.name
            why = "there is no such group, so nothing was emptied"
            self.changes.record(Change("reset", {}, {}, why), self.last_id, self.clock, name, command.group)
            return
        before = window.engine.thresholds()
        window.reset(self.last_id, self.clock)
        self.changes.note(window, model.name)
        after = window.engine.thresholds()
        self.changes.record(Change("reset", before, after), self.last_id, self.clock, model.name, command.group)
        self.changes.windows[model.pooled] = None  # whose hash counts the groups that are unhealthy

    # Time

    def _move_clock(self, time: float) -> None:
        self.clock = max(self.clock, time)
        self._may_have_chores = True

    def _wind_back(self, time: float) -> None:
        """A reset is the way back from a stream ID in the future."""
        self.clock = time
        self.retries_off_until = min(self.retries_off_until, time + STAND_DOWN)
        for model in self.models.all:
            model.wind_back(time)
        if self.join is not None:
            self.join.slots.wind_back(time)
        self.changes.rewrite = True

    def _do_next_chore(self) -> bool:
        """False if there is none."""
        if self._to_empty:
            window = self._to_empty.pop()
            window.reset(*self._emptied_at)
            self.changes.note(window, self._emptied_model)
            return True
        # A silence, or a pair that a time-out makes, has a time of its own. All that was too old by then goes first.
        due = self.clock if self.join is None else self.join.slots.next_due(self.clock)
        silent = self._next_silent()
        silent_at = silent.pooled.silent_at()
        if self._expire_one(min(due, silent_at)):
            return True
        if silent_at < (due if due < self.clock else max(self.clock, self._quiet_until)):
            assert silent.pooled.feed is not None
            silent.pooled.feed.fall_silent(silent.pooled)
            self.changes.note(silent.pooled, silent.name)
            return True
        if self.join is None:
            return False
        if self.join.slots.forget_one(due, self.changes):
            return True
        if due == self.clock:
            return False
        ended = self.join.time_out(self.changes)
        if isinstance(ended, Pair):
            self._observe_pair(ended, is_new_label=False)
        elif ended is not None and ended.epoch:
            self._lose(self.models.of_epoch(ended.epoch), "unlabelled", 1, due)
        return True

    def _next_silent(self) -> Model:
        """The model that would fall silent first."""
        first = self.models.live
        for model in self.models.all:
            if model is not first and model.pooled.silent_at() < first.pooled.silent_at():
                first = model
        return first

    def _next_expiry(self) -> float:
        expiry = math.inf if self.join is None else self.join.slots.deadline()
        for model in self.models.all:
            expiry = min(expiry, model.oldest() + self._lifetime)
        return expiry

    def _expire_one(self, clock: float) -> bool:
        cutoff = clock - self._lifetime
        return cutoff > -math.inf and any(model.expire_one(cutoff, self.changes) for model in self.models.all)
