"""What one event means under a calibrator's settings.

It is a reset, a promotion, an observation with its value ready, a prediction with its label, or one of those two alone.
If it can't be used, it is rejected for the first thing that is wrong with it.
"""

import math
from typing import TYPE_CHECKING, Final, final

from librt.vecs import vec

from cpstream.events.cells import Cell
from cpstream.events.decoded import (
    Case,
    Event,
    Forecast,
    GroupReset,
    Label,
    Observation,
    Origin,
    Prediction,
    Promotion,
    Rejected,
    Reset,
)
from cpstream.events.row import Row
from cpstream.ingest.labels import Labels
from cpstream.kinds import KINDS
from cpstream.kinds.base import Kind
from cpstream.kinds.decision import read_loss
from cpstream.schema.events import Reason, Unusable
from cpstream.schema.spelling import spell

if TYPE_CHECKING:
    from cpstream.config import CalibratorConfig

_VALUE_FIELDS: Final = frozenset(name for kind in KINDS.values() for name in kind.value_fields)


@final
class Decoder:
    def __init__(self, config: "CalibratorConfig") -> None:
        self._kind = config.rules
        self._max_weight = config.max_weight
        self._labels = Labels(config.class_names, config.logits, config.positive_index)
        self._has_classes = bool(config.classes)
        self._groups_by_label = config.group_by == "y_true"
        self._reads_time = config.max_age is not None
        self._joins = config.label_timeout is not None
        self._deduplicates = config.deduplicate is not None
        self._promotes = config.max_models > 1
        self._unread = _unread_fields(config.rules)
        self.hints: set[str] = set()
        """Signs of a mistake that rejected nothing, each with the setting that settles it."""

    def decode(self, fields: dict[str, Cell], origin: Origin) -> Event:
        """`fields` are by our names, and none is empty."""
        row = Row(fields, self.hints)
        for name in fields:
            if name in self._unread and row.has(name):
                self.hints.add(self._unread[name])
        try:
            return self._event(row, origin)
        except Unusable as why:
            rejected = Rejected(origin, why.problem)
            rejected.model = row.model
            return rejected

    def _event(self, row: Row, origin: Origin) -> Event:
        if row.flag("reset"):
            reset = Reset(origin)
            reset.model = row.text("model")
            return reset
        if row.has("cp_promote"):
            return self._promotion(row, origin)
        if row.has("cp_reset_group"):
            group_reset = GroupReset(origin, row.text("cp_reset_group") or "")
            group_reset.model = row.text("model")
            return group_reset

        warm = row.flag("cp_warm")
        time = math.nan
        if self._reads_time and not warm and row.has("time"):
            time = row.time("time")
        case = self._ready(row, origin) if self._kind.has_value(row) else self._from_halves(row, origin)
        if self._deduplicates and row.has("id"):
            case.key = row.key("id")
        case.warm = warm
        case.time = time
        return case

    def _promotion(self, row: Row, origin: Origin) -> Promotion:
        promotion = Promotion(origin)
        promotion.model = row.text("cp_promote")
        if not self._promotes:
            raise Unusable(Reason.OUT_OF_RANGE, "cp_promote needs max_models above 1")
        return promotion

    def _ready(self, row: Row, origin: Origin) -> Case:
        """An event that carries its own value."""
        observation = Observation(origin)
        self._read_context(row, observation)
        if self._groups_by_label and row.has("y_true"):
            observation.group = self._labels.as_group(row)
        self._kind.read_value(row, observation)
        return observation

    def _from_halves(self, row: Row, origin: Origin) -> Case:
        """An event that has a prediction, a label, or both."""
        has_prediction = self._kind.has_prediction(row)
        has_label = row.has("y_true") or (self._kind.takes_late_losses and row.has("loss"))
        if has_prediction and has_label:
            return self._complete(row, origin)
        may_wait = self._joins and row.has("id")
        key = row.key("id") if may_wait else b""
        case: Case
        if may_wait and has_label:
            case = self._label(row, origin)
        elif may_wait and has_prediction:
            case = self._prediction(row, origin)
        else:
            self._read_context(row, Case(origin))
            also = ", nor an id with one of those halves" if self._joins else ""
            raise Unusable(Reason.NO_VALUE, self._kind.what_is_missing() + also)
        case.key = key
        return case

    def _complete(self, row: Row, origin: Origin) -> Observation:
        observation = Observation(origin)
        self._read_context(row, observation)
        forecast = self._forecast(row, has_label=True)
        observation.forecast = forecast
        observation.label = self._labels.as_number(row, may_be_class=len(forecast.probs) > 0)
        if self._kind.takes_late_losses:
            observation.loss = read_loss(row)
        self._kind.complete(observation, forecast)
        if self._groups_by_label and row.has("y_true"):
            observation.group = self._labels.as_group(row)
        return observation

    def _prediction(self, row: Row, origin: Origin) -> Prediction:
        prediction = Prediction(origin, _NO_FORECAST)
        self._read_context(row, prediction)
        prediction.forecast = self._forecast(row, has_label=False)
        return prediction

    def _label(self, row: Row, origin: Origin) -> Label:
        """A late label comes from a service that knows no model, group or threshold, so those are not read."""
        label = Label(origin)
        label.value = self._labels.as_number(row, may_be_class=self._kind.reads_probs)
        if self._kind.takes_late_losses and row.has("loss"):
            label.value = read_loss(row)
            label.is_loss = True
        label.weight = self._weight(row)
        return label

    def _forecast(self, row: Row, has_label: bool) -> Forecast:
        if self._kind.reads_probs and row.has("probs"):
            return self._kind.read_forecast(row, self._labels.probs(row, has_label))
        if self._kind.takes_predicted_classes:
            return self._predicted_class(row, has_label)
        if self._has_classes and not row.has("certainty"):
            raise Unusable(Reason.NO_VALUE, "classes is set, so it needs probs")
        return self._kind.read_forecast(row, vec[float]())

    def _predicted_class(self, row: Row, has_label: bool) -> Forecast:
        if self._has_classes:
            return self._kind.read_forecast(row, self._labels.predicted_class(row))
        self._labels.compare_classes(row, has_label)
        return Forecast(0.0, 0.0, 1.0, vec[float]())  # a point at class 0, so the label is 0 or 1 away

    def _read_context(self, row: Row, case: Case) -> None:
        """The fields that say whose prediction it was, and how it was served."""
        case.model = row.text("model")
        row.model = case.model
        if not self._groups_by_label:
            case.group = row.text("group")
        case.served = row.number_or("served", math.nan)
        case.weight = self._weight(row)

    def _weight(self, row: Row) -> float:
        if self._max_weight is None or not row.has("weight"):
            return math.nan
        weight = row.number("weight")
        if not 0 < weight <= self._max_weight:
            limits = f"above 0 and at most max_weight ({spell(self._max_weight)})"
            raise Unusable(Reason.OUT_OF_RANGE, f"weight must be {limits}, not {spell(weight)}")
        return weight


_NO_FORECAST: Final = Forecast(math.nan, math.nan, math.nan, vec[float]())


def _unread_fields(kind: Kind) -> dict[str, str]:
    """The fields that an event would only have by mistake, each with its hint."""
    hints = {}
    for name in _VALUE_FIELDS.difference(kind.value_fields):
        advice = "a sampling weight is called weight, and needs max_weight" if name == "weights" else "is kind right?"
        hints[name] = f'events have the field {name}, which kind "{kind.name}" never reads; {advice}'
    if not kind.is_weighted:
        hints["weight"] = "events have the field weight, which is read only where max_weight is set"
    return hints
