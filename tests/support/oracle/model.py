"""One model: its pooled window and its groups', and which thresholds judge an event in each."""

from typing import NamedTuple

from tests.support.oracle.decoding import group_of
from tests.support.oracle.feed import Feed, Labels, Shift
from tests.support.oracle.mathematics import INF
from tests.support.oracle.predictions import Probabilities
from tests.support.oracle.window import NO_OFFER, Row, Window, too_old


class Noted(NamedTuple):
    """The offers of one moment."""

    pooled: dict
    groups: dict


class Model:
    def __init__(self, settings, name, incidents, timeline):
        """It adds to the two lists, which are the calibrator's."""
        self._settings = settings
        self.name = name
        self._incidents = incidents
        self._timeline = timeline
        self.windows = {None: Window(settings, self._record)}
        self.health = self.windows[None].health
        self.feed, self.labels, self.shift = (part(settings, self.health) for part in (Feed, Labels, Shift))
        self.overflow, self.active_at = 0, -INF
        self.measure = None  # of its first prediction
        self.seen = []  # (clock, (id, model, group), all that the event said)
        self._latest = -INF  # no observation's time may be before the previous one's

    def age(self, clock):
        for group, window in list(self.windows.items()):
            window.age(clock)
            if group is not None and too_old(window.newest, clock, self._settings):
                window.health.end_all(window.newest + self._settings.max_age, "the group has aged away")
                del self.windows[group]

    def reset(self, source_id, clock):
        self._latest = min(self._latest, clock)
        self.measure = None
        self.feed.reset(clock)
        self.labels.reset()
        self.shift.reset()
        for group in self.windows:
            self.reset_window(group, source_id, clock)

    def arrive(self, event, clock):
        """An observation or a prediction of its own, which is no repeat."""
        self.feed.hear(clock)
        if self._settings.label_timeout and event.value is None:
            self.labels.predict(clock)
        if self._settings.label_timeout and event.prediction and not event.warm:
            self.shift.see(event.prediction.watched(self._settings), clock)

    def label(self, predicted_at, clock):
        if predicted_at is not None:
            self.feed.hear(clock)
        self.labels.label(predicted_at, clock)

    def live_groups(self):
        feed = self.feed
        since = INF if "silent" in self.health.incidents else feed.heard_at - feed.silence_limit
        groups = [window for window in self.windows.values() if window.group is not None]
        return [each for each in groups if min(each.health.last_case_at, each.updated_at) >= since]

    def reset_window(self, group, source_id, clock):
        window = self.windows[group]
        window.empty()
        window.health.reset(clock)
        window.last_id, window.updated_at = source_id, clock
        if group is not None:
            window.newest = min(window.newest, clock)

    def note(self, event):
        """What stands now for this prediction: the pooled offers, and those of each group that it may end up in."""
        groups = [] if event.group is None else [event.group]
        if self._settings.group_by == "y_true" and event.prediction:
            groups += self._classes(event.prediction)
        none = dict.fromkeys(self._settings.targets, NO_OFFER)
        offers = {group: self.windows[group].offers() if group in self.windows else none for group in groups}
        return Noted(self.windows[None].offers(), offers)

    def observe(self, event, source_id, clock, noted=None):
        """Judge the event and take it in. A pair that had to wait brings what was `noted` for its prediction."""
        settings, pooled = self._settings, self.windows[None]
        self.active_at = clock
        self._latest = max(clock if event.warm else min(event.time, clock), self._latest)
        row = Row(pooled.events, self._latest, event.value, event.weight or 1)

        if event.group not in self.windows:
            if len(self.windows) <= settings.max_groups:
                self.windows[event.group] = Window(settings, self._record, event.group, clock)
            else:
                self.overflow += 1
        own = None if event.group is None else self.windows.get(event.group)
        if settings.label_lag:
            noted = Noted(pooled.lagged_offers(row.serial), {event.group: own and own.lagged_offers(row.serial)})
        noted = noted or self.note(event)

        cases = {}
        if not event.warm:
            cases[pooled] = pooled.judge(event, clock, noted.pooled, self._sizes(event))
            size = self._sizes(event, noted.groups)(settings.main, noted.pooled[settings.main][0])
            cases[pooled] = cases[pooled]._replace(size=size)
            if own:
                offers = noted.groups.get(event.group) or own.offers()
                cases[own] = own.judge(event, clock, offers, self._sizes(event, noted.groups), noted.pooled)
        change = pooled.enter(row, source_id, clock, event.warm)
        if own:
            own.enter(row, source_id, clock, event.warm)
        for window, case in cases.items():
            period = window.health.see_case(case)
            if period and window is pooled:
                self._timeline.append({"model": self.name} | pooled.timeline_entry(period))
        if change is not None and not settings.drift_groups:  # groups with no alarm of their own follow the pooled one
            for window in self.windows.values():
                window.keep_latest(sum(kept.serial >= change for kept in window.rows))
                window.updated_at = clock

    def _record(self, group, fields):
        self._incidents.append(fields | {"model": self.name} | ({} if group is None else {"group": group}))

    def _classes(self, prediction):
        if isinstance(prediction, Probabilities):
            return [group_of(label, self._settings) for label in prediction.labels]
        return [group_of(float(place), self._settings) for place in range(len(self._settings.classes or (0, 1)))]

    def _sizes(self, event, group_offers=None):
        """A function from a target and its threshold to the size of the event's set, or to None if it has none."""
        settings, prediction = self._settings, event.prediction
        by_class = group_offers and settings.group_by == "y_true" and isinstance(prediction, Probabilities)

        def size(target, threshold):
            if prediction is None or settings.kind == "decision":
                return None
            if not by_class or target.method == "served":
                return prediction.size(threshold)
            if settings.label_lag:
                return None
            classes = zip(prediction.labels, self._classes(prediction), strict=True)
            return sum(prediction.value(label) <= group_offers[group][target][0] for label, group in classes)

        return size
