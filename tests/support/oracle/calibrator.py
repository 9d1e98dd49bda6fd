"""A whole calibrator: its clock, its models, its waiting halves and its counters."""

from tests.support.oracle.decoding import GroupReset, Promotion, Reset, decode, rows
from tests.support.oracle.health import HARMFUL, INCIDENTS
from tests.support.oracle.join import Join
from tests.support.oracle.mathematics import INF
from tests.support.oracle.model import Model
from tests.support.oracle.settings import Settings
from tests.support.oracle.values import REASONS, Rejected, as_bytes, require


class Oracle:
    """Takes a calibrator's TOML settings and then its entries, and gives the fields of each hash.

    Its callers give times in whole milliseconds, as stream IDs do.
    """

    def __init__(self, **settings):
        self.settings = Settings(**settings)
        self._join = Join(self.settings)
        self._several = self.settings.max_models > 1
        self.incidents = []
        """The fields of each `incident` and `recovery` in the record of changes, but for `id`."""
        self._timeline = []
        self._models = {} if self._several else {"": self._new_model("")}  # the oldest first
        self._first = self._new_model("")
        self.live = None if self._several else ""
        """The live model's name. With one model, it is the name that the last reset gave."""
        self.last_id = self._promoted_at = "0-0"
        self.rejected = self.skipped = 0
        self.rejections = []
        """(stream ID, reason) for each."""
        self._clock = self._stood_down_until = -INF

    @property
    def models(self):
        """Each model's windows by group, where None is the pooled one."""
        return {name: model.windows for name, model in self._models.items()}

    @property
    def windows(self):
        """The live model's."""
        return self._model(None).windows

    def timeline(self):
        """The fields of each entry. For kind `loss` this is slow."""
        return [
            {name: value() if callable(value) else value for name, value in entry.items()} for entry in self._timeline
        ]

    def take(self, id_, fields):
        self.last_id = as_bytes(id_).decode()
        stamp = _id_parts(self.last_id)[0] / 1000
        self._advance(stamp)
        try:
            unpacked = rows(fields)
        except Rejected as why:
            return self._reject(why, "")
        for row in unpacked:
            try:
                self._take_row(row, stamp)
            except Rejected as why:
                self._reject(why, why.model)
        return None

    def wait_until(self, ms):
        """Let time pass while the stream is quiet."""
        self._advance(ms / 1000)

    def age(self, ms):
        """Drop what is too old by then, and leave the clock and the waiting halves as they are."""
        self._age(ms / 1000)

    def fields(self, group=None, bounds=False, model=None):
        """The thresholds and counters of a `current` hash, or of a model's own. `bounds` adds those that are slow."""
        found = self._model(model)
        fields = found.windows[group].fields(bounds)
        if group is None:
            fields |= {"groups": len(found.windows) - 1, "groups_overflow": found.overflow}
        if group is None and model is None:
            fields |= {"rejected": self.rejected, "skipped": self.skipped}
            if self.settings.label_timeout:
                fields |= self._join.counts | {"pending": len(self._join.waiting)}
            if self.settings.deduplicate:
                fields["duplicates"] = self._join.counts["duplicates"]
        return fields

    def whole_hash(self, group=None, bounds=False, model=None):
        """`fields`, and all else that follows from the entries: IDs, times, health, drift and each reason's count."""
        fields = self.fields(group, bounds, model) | self._model(model).windows[group].details()
        fields["model"] = (self.live or "") if model is None else model
        if group is None:
            del fields["last_id"]
            states = [window.health.state for window in self._model(model).live_groups()]
            fields["groups_unhealthy"] = sum(state in INCIDENTS for state in states)
            fields["groups_harmed"] = sum(state in HARMFUL for state in states)
        if model is None and group is None:
            reasons = [reason for _, reason in self.rejections]
            fields |= {f"rejected:{reason}": reasons.count(reason) for reason in REASONS} | {"last_id": self.last_id}
        elif model is None:
            fields["last_id"] = max(fields["last_id"], self._promoted_at, key=_id_parts)
        return fields

    def _model(self, name):
        if name is None and self.live is None:
            return self._first
        return self._models[self.live if name is None else name]

    def _new_model(self, name):
        return Model(self.settings, name, self.incidents, self._timeline)

    def _reject(self, why, name):
        """`name` is the model's, if the event got as far as that."""
        self.rejected += 1
        self.rejections.append((self.last_id, why.reason))
        is_named = name and self._several and self.live is not None
        model = self._models.get(name) if is_named else self._model(None)
        if model and why.reason != "relabelled" and not (self.settings.stream and why.is_empty):
            model.feed.count("dropped" if why.reason == "pending_full" else "rejected", self._clock)

    def _skip(self):
        self.skipped += 1
        self._model(None).feed.skip(self._clock)

    def _take_row(self, row, stamp):
        event = decode(row, self.settings, only_model="" if self._several else self.live)
        if isinstance(event, Reset):
            self._reset(event.model, stamp)
        elif isinstance(event, GroupReset):
            self._advance(stamp)
            self._age(self._clock)
            name = event.model if event.model and (self._several or self.live) else self.live
            if name in self._models and event.group in self._models[name].windows:
                self._models[name].reset_window(event.group, self.last_id, self._clock)
        elif isinstance(event, Promotion):
            self._advance(stamp)
            self._promoted_at = self._promoted_at if self.live in (None, event.model) else self.last_id
            self._make_live(event.model)
        elif event is None:
            self._skip()
        else:
            try:
                self._take_event(event._replace(time=stamp if event.time is None else event.time), stamp)
            except Rejected as why:
                why.model = event.model if event.value is not None or event.prediction else ""
                raise

    def _take_event(self, event, stamp):
        if event.value is None and event.prediction is None:
            self._enter_pairs(self._join.add_label(event, self._clock), event.time)
            for model in [] if self.settings.label_default is None else self._models.values() or [self._first]:
                model.label(None, self._clock)
            return
        name = (event.model if self._several else "") or self.live or ""
        if not self._has_room_for(name, self._clock):
            self._skip()
            return
        named = event.model
        event, model = event._replace(model=name), self._admit(name)
        if event.prediction is not None and self.settings.kind != "decision":
            self._age(self._clock)
            require(model.measure in (None, event.prediction.measure), "out_of_range")
            model.measure = event.prediction.measure
        if event.value is not None and self._is_repeat(event, named, self._clock):
            self._age(self._clock)
            self._join.counts["duplicates"] += 1
        elif event.value is not None:
            model.arrive(event, self._clock)
            self._observe(event, self.last_id, self._clock)
        else:
            self._age(self._clock)
            duplicates = self._join.counts["duplicates"]
            pairs = self._join.add_prediction(event, self.last_id, self._clock, model.note(event))
            if self._join.counts["duplicates"] == duplicates:
                model.arrive(event, self._clock)
            self._enter_pairs(pairs, event.time)

    def _is_repeat(self, event, named, clock):
        """`named` is the model that the event itself names. With no setting, it must also say what the first did."""
        setting = self.settings.deduplicate
        if setting == 0 or not event.key or (setting is None and clock < self._stood_down_until):
            return False
        model = self._models[event.model]
        said = repr(event._replace(model="", time=None))
        for other in self._models.values():
            names = {"", self.live} if other is model and self.live and event.model == self.live else set()
            for at, (key, name, group), earlier in other.seen:
                is_alike = (key, group) == (event.key, event.group) and name in {named, *names}
                if is_alike and clock <= at + (setting or 600):
                    if not setting and earlier != said:
                        self._stood_down_until = clock + 30 * 86_400
                    return bool(setting) or earlier == said
        model.seen = [*model.seen, (clock, (event.key, named, event.group), said)][-self.settings.max_pending :]
        return False

    def _observe_pair(self, event, source_id, clock, noted):
        if self.settings.deduplicate and self._is_repeat(event, event.model, clock):
            self._join.counts["duplicates"] += 1
        else:
            self._observe(event, source_id, clock, noted)

    def _enter_pairs(self, places, time):
        for place in places:
            self._models[place.prediction.model].label(place.since, self._clock)
            self._observe_pair(
                self._join.observation(place)._replace(time=time), self.last_id, self._clock, place.noted
            )

    def _observe(self, event, source_id, clock, noted=None):
        self._age(clock)
        self._models[event.model].observe(event, source_id, clock, noted)

    def _advance(self, clock):
        if clock <= self._clock:
            return
        self._clock = clock
        if self.settings.label_timeout:
            for due, place in self._join.expire(clock):
                self._fall_silent(due)
                self._observe_pair(self._join.observation(place)._replace(time=due), place.source_id, due, place.noted)
        self._fall_silent(clock)
        self._age(clock)

    def _fall_silent(self, clock):
        for model in sorted(self._models.values(), key=lambda model: model.feed.deadline):
            if model.feed.deadline < clock:
                self._age(model.feed.deadline)
                model.feed.fall_silent()

    def _age(self, clock):
        if self.settings.max_age:
            for model in self._models.values():
                model.age(clock)

    def _reset(self, name, stamp):
        self._advance(stamp)
        self._stood_down_until = min(self._stood_down_until, stamp + 30 * 86_400)
        self._clock = stamp  # which is the way back from an ID in the future
        for model in self._models.values():
            model.shift.wind_back(stamp)
            model.feed.heard_at = min(model.feed.heard_at, stamp) if model.feed.heard_at < INF else INF
            for window in model.windows.values():
                window.health.wind_back(stamp)
        self._age(stamp)
        if not self._several:
            self._join.clear()
            self.live, self._models = name, {name: self._models[self.live]}
        elif name or self.live is not None:
            self._make_live(name or self.live)
            self._join.drop_model(self.live)
        self._model(None).reset(self.last_id, stamp)
        self._model(None).name = self.live or ""

    def _make_live(self, name):
        model = self._admit(name)
        old = self._models[self.live]
        if model is not old and model.measure in (None, old.measure):
            model.health.take_over_from(old.health)
        old.active_at = self._clock
        self.live = name

    def _has_room_for(self, name, clock):
        if name in self._models or len(self._models) < self.settings.max_models:
            return True
        active_at = {other: model.active_at for other, model in self._models.items() if other != self.live}
        return clock - min(active_at.values()) >= self.settings.retire_after

    def _admit(self, name):
        """The model, now active. A new one takes the place of the longest idle, if there is no other."""
        if name not in self._models:
            if len(self._models) == self.settings.max_models:
                others = [other for other in self._models if other != self.live]
                retired = min(others, key=lambda other: self._models[other].active_at)
                for window in self._models.pop(retired).windows.values():
                    window.health.end_all(self._clock, "its model was retired")
                self._join.drop_model(retired)
            self._models[name] = self._first if self.live is None else self._new_model(name)
            self._models[name].name = name
            self.live = name if self.live is None else self.live
        self._models[name].active_at = self._clock
        return self._models[name]


def _id_parts(id_):
    return [int(part) for part in id_.split("-")]
