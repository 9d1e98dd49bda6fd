"""The kind `decision`: a service acts where its certainty exceeds the threshold, and only those cases can lose."""

import math

from librt.vecs import vec

from cpstream.events.decoded import Forecast, Observation
from cpstream.events.row import Row
from cpstream.kinds.base import PREDICTING, TURNED_AWAY, Kind, KindSettings
from cpstream.kinds.classes import top_class, true_class
from cpstream.methods.base import DecisionMethod, Method
from cpstream.schema.events import Reason, Unusable


class Decision(Kind):
    """An event gives a `certainty` and a `loss`, or `probs` and `y_true`."""

    name = "decision"
    default_methods = ("ltt",)
    own_settings = PREDICTING | {"positive"}
    value_fields = ("certainty", "loss", "probs", "y_true")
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
            raise Unusable(Reason.NO_VALUE, "a certainty needs a loss, and y_true needs probs")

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
