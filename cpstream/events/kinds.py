"""The kinds of calibrator. To add one, write a subclass of `Kind` and list it in `KINDS`."""

import math
from typing import Any, Final

import numpy as np
from librt.vecs import append, vec

from cpstream._arrays import Floats
from cpstream.containers import filled, numpy_sum
from cpstream.events.decoded import Forecast, LossCurve, Observation
from cpstream.events.kind import PREDICTING, TURNED_AWAY, Kind, KindSettings
from cpstream.events.measuring import (
    brier_loss,
    class_scores,
    forecast_loss,
    interval_score,
    interval_width,
    top_class,
    true_class,
)
from cpstream.events.row import Row
from cpstream.measures import MEASURES, MOST_MASS
from cpstream.methods.base import DecisionMethod, Method
from cpstream.schema import Fields, Mistake, Reason, Unusable, spell
from cpstream.stats import lplus_bound, lplus_mean, lplus_probability
from cpstream.stats._thresholds import LOSS_SLACK

# The kinds `score` and `loss`: an observation is one number, and it is a miss if it exceeds the threshold.


_PREDICTIONS: Final = ("probs", "y_pred", "y_lower", "y_upper")  # with no `measure`, an event's first is used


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
            if self._measure == "adaptive" and numpy_sum(probs) > MOST_MASS:
                raise Unusable(
                    Reason.OUT_OF_RANGE, 'probs sum to more than 1, and measure "adaptive" needs a distribution'
                )
            return self._as(Forecast(math.nan, math.nan, math.nan, probs), "probability")
        has_quantiles = row.has("y_lower") and row.has("y_upper")
        if self._reads_points and row.has("y_pred"):
            lower = row.number("y_pred")
            upper = lower
            measure = "absolute"
            if has_quantiles and not self._measure:
                raise Mistake('the event has both y_pred and quantiles; set measure = "absolute" or "quantile"')
        elif has_quantiles:
            lower = row.number("y_lower")
            upper = row.number("y_upper")
            measure = "quantile"
        else:
            raise Unusable(Reason.NO_VALUE, "y_lower and y_upper must come together")
        scale = row.number_or("scale", 1.0)
        if not 0 < scale < math.inf:
            raise Unusable(Reason.OUT_OF_RANGE, f"scale must be positive and finite, not {spell(scale)}")
        return self._as(Forecast(lower, upper, scale, probs), measure)

    def _as(self, forecast: Forecast, measure: str) -> Forecast:
        if not self._measure:
            forecast.measure = measure
        return forecast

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
        if self._measure in ("", "probability", "adaptive"):  # whose scores an overconfident model would lower
            return "brier score", brier_loss(forecast.probs, observation.label)
        return self._measure + " score", observation.value


class Loss(Score):
    """A score that is also a loss, so that L+ bounds its mean."""

    name = "loss"
    own_settings = PREDICTING | {"measure", "p_values", "budget", "proxy"}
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


# The kind `curve`: an observation is a loss that falls in steps as the threshold grows.


_BAD: Final = Reason.BAD_CURVE


class Curve(Kind):
    """An event gives its `steps` and their `weights`, or its `losses` at each point of the `grid`."""

    name = "curve"
    default_methods = ("crc", "hpd")
    own_settings = frozenset({"grid"})
    value_fields = ("steps", "weights", "losses")
    value_name = "mean step"

    def __init__(self, settings: KindSettings) -> None:
        super().__init__(settings)
        self.top = settings.max_loss
        self.max_judged_loss = settings.max_loss
        self._grid = vec[float](settings.grid)

    def takes(self, method: type[Method]) -> bool:
        return method.takes_curves

    def has_value(self, row: Row) -> bool:
        return True

    def read_value(self, row: Row, observation: Observation) -> None:
        if row.has("losses"):
            curve = self._from_grid(row)
        elif row.has("steps"):
            curve = self._from_steps(row)
        else:
            raise Unusable(Reason.NO_VALUE, "the entry has neither steps nor losses")
        observation.curve = curve
        observation.value = self._mean_step(curve)

    def loss(self, observation: Observation, threshold: float) -> float:
        curve = observation.curve
        assert curve is not None
        loss = 0.0
        for index in range(len(curve.steps)):
            if curve.steps[index] > threshold:
                loss += curve.heights[index]
        return min(loss + curve.floor, self.top)

    def _from_steps(self, row: Row) -> LossCurve:
        steps = row.array("steps", _BAD)
        if not row.has("weights"):
            return LossCurve(steps, filled(len(steps), self.top / max(float(len(steps)), 1.0)), 0.0)
        weights = row.array("weights", _BAD)
        if len(weights) != len(steps):
            raise Unusable(_BAD, f"there are {len(steps)} steps and {len(weights)} weights")
        if any(weight < 0 for weight in weights):
            raise Unusable(_BAD, "a weight is negative, so the curve rises")
        if sum(weights) > self.top * (1 + LOSS_SLACK):
            raise Unusable(_BAD, f"the weights sum to more than max_loss ({spell(self.top)})")
        return _without_flat_steps(steps, weights, 0.0)

    def _from_grid(self, row: Row) -> LossCurve:
        if row.has("steps") or row.has("weights"):
            raise Unusable(_BAD, "an entry has either steps and weights or losses, not both")
        losses = row.array("losses", _BAD)
        if not len(self._grid):
            raise Unusable(_BAD, "losses needs a grid in the calibrator's settings")
        if len(losses) != len(self._grid):
            raise Unusable(_BAD, f"there are {len(losses)} losses for a grid of {len(self._grid)}")
        if any(loss < 0 or loss > self.top for loss in losses):
            raise Unusable(_BAD, f"losses must be from 0 to max_loss ({spell(self.top)})")
        falls = vec[float]()
        previous = self.top
        for loss in losses:
            if loss > previous:
                raise Unusable(_BAD, "losses rise along the grid")
            falls = append(falls, previous - loss)
            previous = loss
        return _without_flat_steps(self._grid, falls, previous)

    def _mean_step(self, curve: LossCurve) -> float:
        """The weighted mean of the steps, or −∞ for no loss. A floor counts as a step at the grid's end."""
        total = curve.floor + numpy_sum(curve.heights)
        if not total:
            return -math.inf
        terms = filled(len(curve.steps), 0.0)
        for index in range(len(terms)):
            terms[index] = min(max(curve.steps[index], -1e300), 1e300) * (curve.heights[index] / total)
        mean = numpy_sum(terms)
        if curve.floor:
            mean += curve.floor / total * self._grid[-1]
        return mean


def _without_flat_steps(steps: vec[float], heights: vec[float], floor: float) -> LossCurve:
    curve = LossCurve(vec[float](), vec[float](), floor)
    for index in range(len(steps)):
        if heights[index] > 0:
            curve.steps = append(curve.steps, steps[index])
            curve.heights = append(curve.heights, heights[index])
    return curve


# The kind `decision`: a service acts where its certainty exceeds the threshold, and only those cases can lose.


class Decision(Kind):
    """An event gives a `certainty` with its `loss` or with `y_pred` and `y_true`, or else `probs` and `y_true`."""

    name = "decision"
    default_methods = ("ltt",)
    own_settings = PREDICTING | {"positive"}
    value_fields = ("certainty", "loss", "probs", "y_pred", "y_true")
    value_name = "certainty"

    def __init__(self, settings: KindSettings) -> None:
        super().__init__(settings)
        self.judges_every_case = False
        self.takes_late_losses = True

    def takes(self, method: type[Method]) -> bool:
        return issubclass(method, DecisionMethod)

    def has_value(self, row: Row) -> bool:
        return row.has("certainty") and row.has("loss")

    def read_value(self, row: Row, observation: Observation) -> None:
        observation.value = row.number("certainty")
        observation.loss = read_loss(row)

    def has_prediction(self, row: Row) -> bool:
        return row.has("certainty") or row.has("probs")

    def read_forecast(self, row: Row, probs: vec[float]) -> Forecast:
        certainty = row.number_or("certainty", math.nan)
        return Forecast(certainty, certainty, 1.0, probs)

    def complete(self, observation: Observation, forecast: Forecast) -> None:
        """A certainty or a loss that the event gives wins over what its `probs` would say."""
        observation.value = forecast.lower
        if len(forecast.probs):
            chosen = self._chosen_class(forecast.probs)
            if math.isnan(observation.value):
                observation.value = forecast.probs[chosen]
            if not math.isnan(observation.label):
                is_wrong = chosen != true_class(observation.label, forecast.probs)
                if math.isnan(observation.loss):
                    observation.loss = 1.0 if is_wrong else 0.0
        if math.isnan(observation.loss):
            raise Unusable(Reason.NO_VALUE, "a certainty needs a loss, and y_true needs probs or y_pred")

    def what_is_missing(self) -> str:
        return "the entry has no certainty with loss, nor probs with y_true"

    def loss(self, observation: Observation, threshold: float) -> float:
        return observation.loss if observation.value > threshold else math.nan

    def model_loss(self, observation: Observation, threshold: float, alpha: float) -> tuple[str, float]:
        return TURNED_AWAY, 0.0 if observation.value > threshold else 1.0

    def _chosen_class(self, probs: vec[float]) -> int:
        """The class that the service would act on."""
        positive = self.settings.positive
        if positive is None:
            return top_class(probs)
        if positive >= len(probs):
            raise Unusable(Reason.OUT_OF_RANGE, f"positive is class {positive}, and there are only {len(probs)} probs")
        return positive


def read_loss(row: Row) -> float:
    """The loss of acting, or NaN if the event gives none."""
    loss = row.number_or("loss", math.nan)
    if loss < 0 or loss > 1:
        raise Unusable(Reason.OUT_OF_RANGE, "a decision's loss must be from 0 to 1")
    return loss


KINDS: dict[str, type[Kind]] = {kind.name: kind for kind in (Score, Loss, Curve, Decision)}
