"""Predictions and labels that arrive apart, waiting for each other.

An id has a *slot* for each of its predictions. A slot is free, or it waits, or it is finished:

    free ──a prediction or a label──▶ waiting ──the other half──▶ finished ──one more time-out──▶ free
                                         └──the time-out──▶ free, and counted as expired

With `label_default`, a prediction always waits until its time-out, and is then finished with its label or else the
default. A finished slot remembers whose prediction it had and what the label was. So a repeated half is known for a
duplicate, and another model's late prediction still finds the label.

Time here is the stream's, so the same events always make the same pairs.
"""

import math
from collections.abc import Sequence
from typing import final

from librt.vecs import vec
from mypy_extensions import mypyc_attr

from cpstream.config import CalibratorConfig
from cpstream.core.changes import Changes, Tallies
from cpstream.core.halves import Half
from cpstream.core.slots import Slots, id_of
from cpstream.events.decoded import Case, Event, Label, Observation, Origin, Prediction
from cpstream.events.measuring import label_group
from cpstream.schema import Reason, Unusable


@final
@mypyc_attr(acyclic=True, free_list_len=1)
class Pair:
    """An observation that the join has made, and the epoch of the model whose prediction it was."""

    def __init__(self, observation: Observation, epoch: int, predicted_at: float) -> None:
        self.observation = observation
        self.epoch = epoch
        self.predicted_at = predicted_at


@final
class Join:
    """Pairs each prediction with its label, by `id`. A half that is refused raises `Unusable`."""

    def __init__(self, config: CalibratorConfig, tallies: Tallies) -> None:
        self._kind = config.rules
        self._offer_size = config.targets.offer_size
        self._default = config.default_label
        self.has_default = self._default is not None
        self._groups_by_label = config.group_by == "y_true"
        self._class_names = config.class_names
        self._tallies = tallies
        self.slots = Slots(config)

    def add_prediction(
        self, prediction: Prediction, epoch: int, offers: vec[float], clock: float, changes: Changes
    ) -> Pair | None:
        """The pair that it makes at once, if its label is known."""
        held = self.slots.of(prediction.key, changes)
        new = Half(epoch, prediction.group, prediction, _label_among(held))
        new.thresholds_at_prediction = offers
        if self._is_duplicate(new, held):
            self._tallies.duplicates += 1
            return None
        pair = self._pair(new, prediction.key, prediction, clock)
        slot = self.slots.for_prediction(prediction.key, held)
        if pair is not None and self._default is None:
            self.slots.finish(slot, held.get(slot), new, clock, changes)
            return pair
        self._wait(slot, held.get(slot), new, clock, changes)
        return None

    def add_label(self, label: Label, clock: float, changes: Changes) -> list[Pair]:
        """The pairs that it makes with the predictions that wait for it."""
        self._tallies.label_at = clock
        held = self.slots.of(label.key, changes)
        if not held:
            self._wait(label.key, None, Half(0, None, None, label), clock, changes)
            return []
        waiting = [(slot, half) for slot, half in held.items() if not half.is_finished]
        known = _label_among(held)
        if known is not None and known.is_loss == label.is_loss and known.value != label.value:
            raise Unusable(Reason.RELABELLED, "its id has had another label, which stands")
        if not waiting or known is not None:
            self._tallies.duplicates += 1
            return []

        pairs = []
        for _, half in waiting:
            half.label = label
            pair = self._pair(half, label.key, label, clock)
            assert pair is not None
            pairs.append(pair)
        for slot, half in waiting:
            if self._default is None:
                self.slots.finish(slot, half, half, clock, changes)
            else:  # every pair waits out its time, so that quick labels don't crowd the window
                self.slots.update(slot, half, changes)
        return pairs if self._default is None else []

    def time_out(self, changes: Changes) -> Pair | Half | None:
        """End the oldest wait, at the time that it runs out.

        Returns its pair if `label_default` lets it make one, and otherwise the half, unless that had been dropped.
        """
        slot, half = self.slots.oldest_waiting()
        due = half.since + self.slots.timeout
        if self.slots.is_dropped(half):
            self.slots.free(slot, half, changes)
            return None
        try:
            pair = self._pair(half, id_of(slot), None, due)
        except Unusable:  # a default that was changed while this waited may not fit it
            pair = None
        if pair is None:
            self.slots.free(slot, half, changes)
            self._tallies.expire(1, due)
            return half
        if half.label is None:
            self._tallies.defaulted += 1
        self.slots.finish(slot, half, half, due, changes)
        return pair

    def could_refuse(self, events: Sequence[Event]) -> bool:
        """Whether one of these events might be refused. It changes nothing, and errs towards True."""
        by_id: dict[bytes, list[Half]] = {}
        classes = max(len(self._class_names), 2)
        for event in events:
            if isinstance(event, Prediction):
                by_id.setdefault(event.key, []).append(Half(0, None, event, None))
                classes = max(classes, len(event.forecast.probs))
            elif isinstance(event, Label):
                by_id.setdefault(event.key, []).append(Half(0, None, None, event))
        most_thresholds = self._offer_size * (1 + classes if self._groups_by_label else 2)
        if not self.slots.has_room_for([half for halves in by_id.values() for half in halves], most_thresholds):
            return True
        try:
            for key, halves in by_id.items():
                halves.extend(self.slots.peek(key).values())
                labels = [None, *(half.label for half in halves if half.label is not None)]
                if len({label.value for label in labels if label is not None}) > 1:
                    return True
                for half in halves:
                    for label in labels:
                        self._pair(Half(0, None, half.prediction, label), key, None, 0.0)
        except Unusable:
            return True
        return False

    def _is_duplicate(self, new: Half, held: dict[bytes, Half]) -> bool:
        predictions = 0
        for half in held.values():
            if half.epoch == new.epoch and half.group == new.group:
                return True
            predictions += 0 if half.is_lone_label() else 1
        return predictions >= self.slots.max_predictions

    def _wait(self, slot: bytes, replaced: Half | None, half: Half, clock: float, changes: Changes) -> None:
        if not self.slots.has_room(half, replaced):
            raise Unusable(Reason.PENDING_FULL, "the waiting halves fill max_pending or max_pending_bytes")
        self.slots.wait(slot, replaced, half, clock, changes)

    def _pair(self, half: Half, key: bytes, latest: Case | None, clock: float) -> Pair | None:
        """The half's prediction with its label or else the default, unless it lacks one. `Unusable` if they don't fit.

        The pair has the origin and the `time` of the event that completes it, which for a time-out is None.
        """
        prediction = half.prediction
        if prediction is None:
            return None
        label = half.label or self._default_label(prediction)
        if label is None:
            return None

        observation = Observation(Origin(prediction.origin.stream_id, clock) if latest is None else latest.origin)
        observation.time = math.nan if latest is None else latest.time
        observation.clock = clock
        observation.key = key
        observation.served = prediction.served
        observation.proxy = prediction.proxy
        observation.segments = prediction.segments
        observation.weight = prediction.weight if math.isnan(label.weight) else label.weight
        observation.is_holdout = prediction.is_holdout or label.is_holdout
        observation.thresholds_at_prediction = half.thresholds_at_prediction
        observation.forecast = prediction.forecast
        if label.is_loss:
            observation.loss = label.value
        else:
            observation.label = label.value
        self._kind.complete(observation, prediction.forecast)
        observation.group = half.group
        if self._groups_by_label:
            observation.group = label_group(observation.label, self._class_names)
        return Pair(observation, half.epoch, clock if latest is prediction else half.since)

    def _default_label(self, prediction: Prediction) -> Label | None:
        """`label_default`. For a decision that has only a certainty, it is the loss."""
        value = self._default
        if value is None:
            return None
        label = Label(prediction.origin)
        label.value = value
        label.is_loss = self._kind.takes_late_losses and not len(prediction.forecast.probs) and 0 <= value <= 1
        return label


def _label_among(held: dict[bytes, Half]) -> Label | None:
    for half in held.values():
        if half.label is not None:
            return half.label
    return None
