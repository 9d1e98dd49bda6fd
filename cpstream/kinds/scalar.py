"""The kinds `score` and `loss`: an observation is one number, and it is a miss if it exceeds the threshold."""

import math
from typing import Any, Final

import numpy as np
from librt.vecs import vec

from cpstream._arrays import Floats
from cpstream.events.decoded import Forecast, Observation
from cpstream.events.row import Row
from cpstream.kinds.base import PREDICTING, SET_SIZE, Kind, KindSettings
from cpstream.kinds.classes import true_class
from cpstream.kinds.measuring import class_scores, forecast_loss, interval_score, interval_width
from cpstream.measures import MEASURES
from cpstream.methods.base import DecisionMethod, Method
from cpstream.schema.events import Reason, Unusable
from cpstream.schema.published import Fields
from cpstream.schema.spelling import spell
from cpstream.stats import lplus_bound, lplus_mean, lplus_probability

_PREDICTIONS: Final = ("probs", "y_pred", "y_lower", "y_upper")  # with no `measure`, an event's first is used
_POINT_AND_QUANTILES: Final = (
    "events have both y_pred and quantiles, and y_pred is used; "
    'set measure = "quantile" or measure = "absolute" to choose'
)


class Score(Kind):
    """A nonconformity score, given ready or made from a prediction and its label by the `measure`."""

    name = "score"
    default_methods = ("split", "crc", "hpd")
    own_settings = PREDICTING | {"measure", "p_values"}
    value_fields = ("score", "y_true", "scale", *_PREDICTIONS)
    value_name = "score"

    def __init__(self, settings: KindSettings) -> None:
        super().__init__(settings)
        self.is_scalar = True
        self.is_periodic = self.is_weighted
        self._field = self.name
        self._measure = settings.measure or ""
        self._predicted_by = list(MEASURES[settings.measure].needs if settings.measure else _PREDICTIONS)
        self._reads_points = "y_pred" in self._predicted_by
        self.reads_probs = "probs" in self._predicted_by
        self.takes_predicted_classes = settings.measure == "zero_one"
        if self.takes_predicted_classes:
            self._predicted_by.append("y_pred")

    def takes(self, method: type[Method]) -> bool:
        return not issubclass(method, DecisionMethod)

    def has_value(self, row: Row) -> bool:
        return row.has(self._field)

    def read_value(self, row: Row, observation: Observation) -> None:
        observation.value = row.number(self._field)

    def has_prediction(self, row: Row) -> bool:
        return any(row.has(name) for name in self._predicted_by)

    def read_forecast(self, row: Row, probs: vec[float]) -> Forecast:
        if len(probs):
            return Forecast(math.nan, math.nan, math.nan, probs)
        has_quantiles = row.has("y_lower") and row.has("y_upper")
        if self._reads_points and row.has("y_pred"):
            lower = row.number("y_pred")
            upper = lower
            if has_quantiles and not self._measure:
                row.hints.add(_POINT_AND_QUANTILES)
        elif has_quantiles:
            lower = row.number("y_lower")
            upper = row.number("y_upper")
        else:
            raise Unusable(Reason.NO_VALUE, "y_lower and y_upper must come together")
        scale = row.number_or("scale", 1.0)
        if not 0 < scale < math.inf:
            raise Unusable(Reason.OUT_OF_RANGE, f"scale must be positive and finite, not {spell(scale)}")
        return Forecast(lower, upper, scale, probs)

    def complete(self, observation: Observation, forecast: Forecast) -> None:
        if len(forecast.probs):
            index = true_class(observation.label, forecast.probs)
            observation.class_scores = class_scores(self._measure, forecast.probs)
            observation.value = observation.class_scores[index]
        else:
            observation.value = interval_score(self._measure, forecast, observation.label)
        if math.isnan(observation.value):
            raise Unusable(Reason.NOT_A_NUMBER, "y_true and its prediction are both infinite")

    def what_is_missing(self) -> str:
        if not self._measure:
            return f"the entry has no {self.name}, nor y_true with y_pred, probs, or y_lower and y_upper"
        needs = (" or " if self.takes_predicted_classes else " and ").join(self._predicted_by)
        return f'the entry has no {self.name}, nor y_true with {needs}, which measure "{self._measure}" needs'

    def loss(self, observation: Observation, threshold: float) -> float:
        return 1.0 if observation.value > threshold else 0.0

    def size(self, observation: Observation, threshold: float) -> float:
        forecast = observation.forecast
        if forecast is None:
            return math.nan
        if not len(forecast.probs):
            return interval_width(self._measure, forecast, threshold)
        classes = 0.0
        for score in observation.class_scores:
            classes += 1.0 if score <= threshold else 0.0
        return classes

    def model_loss(self, observation: Observation, threshold: float, alpha: float) -> tuple[str, float]:
        forecast = observation.forecast
        if forecast is None:
            return self.value_name, observation.value
        if not len(forecast.probs):
            return forecast_loss(self._measure, forecast, observation.label, alpha)
        if self._measure == "adaptive":  # whose score is no loss
            return SET_SIZE, self.size(observation, threshold)
        return (self._measure or "probability") + " score", observation.value


class Loss(Score):
    """A score that is also a loss, so that L+ bounds its mean."""

    name = "loss"
    own_settings = PREDICTING | {"measure", "p_values", "budget"}
    value_fields = ("loss", "y_true", "scale", *_PREDICTIONS)
    value_name = "loss"

    def __init__(self, settings: KindSettings) -> None:
        super().__init__(settings)
        self.top = settings.max_loss

    def read_value(self, row: Row, observation: Observation) -> None:
        super().read_value(row, observation)
        _check_loss(observation.value)

    def complete(self, observation: Observation, forecast: Forecast) -> None:
        super().complete(observation, forecast)
        _check_loss(observation.value)

    def summarise(self, values: Floats, weights: Floats | None) -> Fields:
        settings = self.settings
        weighting: dict[str, Any] = {"weights": weights, "max_weight": settings.max_weight}
        fields: Fields = {}
        fields["lplus_mean"] = lplus_mean(values, settings.max_loss, **weighting)
        fields["lplus_bound"] = lplus_bound(values, settings.confidence, settings.max_loss, **weighting)
        fields["over_max"] = int(np.count_nonzero(values > settings.max_loss))
        if len(values):
            fields["mean"] = _mean(values, weights)
        if settings.budget is not None:
            fields["budget"] = settings.budget
            fields["budget_probability"] = lplus_probability(values, settings.budget, settings.max_loss, **weighting)
        return fields


def _check_loss(loss: float) -> None:
    if loss == -math.inf:
        raise Unusable(Reason.OUT_OF_RANGE, "a loss can't be -Infinity")


def _mean(values: Floats, weights: Floats | None) -> float:
    """Scaled by a power of two, which changes no digit and keeps the sum from overflowing."""
    scale = 2.0**-64
    if weights is None:
        return float((values * scale).sum() / len(values)) / scale
    return float(np.average(values * scale, weights=weights)) / scale
