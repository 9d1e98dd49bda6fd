"""Predictions and labels that wait for each other."""

from dataclasses import dataclass, replace
from typing import Any

from tests.support.oracle.decoding import Event, label_of, labelled
from tests.support.oracle.values import as_bytes, require


@dataclass(eq=False)
class Place:
    """One prediction of an id, with its label once that has come, or a label that waits alone."""

    key: str
    since: float
    prediction: Event | None = None
    label: Event | None = None
    source_id: str = ""
    noted: Any = None
    """The thresholds that stood when the prediction arrived."""
    number: int = 0
    """The lowest that no other prediction of its id had then. One label completes them in this order."""

    @property
    def size(self):
        return 256 + 24 * len(getattr(self.prediction and self.prediction.prediction, "probs", ()))


class Join:
    def __init__(self, settings):
        self._settings = settings
        default = settings.label_default
        self._default = None if default is None else Event(label=label_of(as_bytes(default), settings))
        self.waiting, self._finished = [], []  # each with the oldest first
        self.counts = {"expired": 0, "duplicates": 0, "defaulted": 0}

    def add_prediction(self, prediction, source_id, clock, noted):
        """The places that it completes: its own, or none. If it raises `Rejected`, nothing changed."""
        known = self._known(prediction.key)
        others = [(place.prediction.model, place.prediction.group) for place in known if place.prediction]
        if (prediction.model, prediction.group) in others or len(others) >= self._settings.max_predictions:
            self.counts["duplicates"] += 1
            return []
        label = next((place.label for place in known if place.label), None)
        free = set(range(len(known) + 1)) - {place.number for place in known if place.prediction}
        place = Place(prediction.key, clock, prediction, label, source_id, noted, min(free))
        self.observation(place)
        staying = [other for other in self.waiting if other.prediction or other.key != place.key]
        if label and not self._default:
            self.waiting = staying
            self._remember(place, clock)
            return [place]
        self._wait([*staying, place])
        return []

    def add_label(self, label, clock):
        """The places that it completes. If it raises `Rejected`, nothing changed."""
        known = self._known(label.key)
        open_places = sorted((place for place in known if place in self.waiting), key=lambda place: place.number)
        if not known:
            self._wait([*self.waiting, Place(label.key, clock, label=label)])
            return []
        require(all(place.label.label == label.label for place in known if place.label), "relabelled")
        if not open_places or any(place.label for place in known):
            self.counts["duplicates"] += 1
            return []
        for place in open_places:
            self.observation(replace(place, label=label))
        for place in open_places:
            place.label = label
        if self._default:  # every pair then waits out its time
            return []
        for place in open_places:
            self.waiting.remove(place)
            self._remember(place, clock)
        return open_places

    def due(self, clock):
        """(time, place) for each wait that runs out before `clock`."""
        times = ((place.since + self._settings.label_timeout, place) for place in self.waiting)
        return [(time, place) for time, place in times if time < clock]

    def expire(self, clock):
        """End those waits, and return the ones that `label_default` completes."""
        completed = []
        for time, place in self.due(clock):
            self.waiting.remove(place)
            self._forget(time)
            if self.observation(place):
                self.counts["defaulted"] += place.label is None
                self._remember(place, time)
                completed.append((time, place))
            else:
                self.counts["expired"] += 1
        self._forget(clock)
        return completed

    def observation(self, place):
        """What the place makes, or None if it lacks a half."""
        prediction, label = place.prediction, place.label or self._default
        if not prediction or not label:
            return None
        event = prediction._replace(weight=label.weight or prediction.weight, warm=label.warm or prediction.warm)
        return labelled(event, label.label, self._settings)

    def drop_model(self, model):
        kept = [place for place in self.waiting if not place.prediction or place.prediction.model != model]
        self.counts["expired"] += len(self.waiting) - len(kept)
        self.waiting = kept
        for place in self._finished:  # it still holds its label, but a model of that name is now another
            if place.prediction.model == model:
                place.prediction = place.prediction._replace(model=None)

    def clear(self):
        self.waiting, self._finished = [], []

    def _known(self, key):
        return [place for place in self.waiting + self._finished if place.key == key]

    def _wait(self, places):
        require(len(places) <= self._settings.max_pending, "pending_full")
        require(sum(place.size for place in places) <= self._settings.max_pending_bytes, "pending_full")
        self.waiting = places

    def _remember(self, place, clock):
        self._finished.append(replace(place, since=clock))
        if len(self._finished) > min(self._settings.max_pending, self._settings.max_pending_bytes // 256):
            del self._finished[0]

    def _forget(self, clock):
        self._finished = [place for place in self._finished if place.since + self._settings.label_timeout >= clock]
