"""What a kind is: the meaning of a calibrator's observations."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Final

from librt.vecs import vec

from cpstream._arrays import Floats
from cpstream.events.decoded import Forecast, Observation
from cpstream.events.row import Row
from cpstream.methods.base import Method
from cpstream.schema import Fields

PREDICTING: Final = frozenset({"label_timeout", "group_by", "classes", "logits"})
"""The settings of every kind that can make an observation from a prediction and its label."""

TURNED_AWAY: Final = "share turned away"
"""The loss of a decision model, which depends on its threshold, and so on its window."""


@dataclass(frozen=True)
class KindSettings:
    """The settings that some kind goes by."""

    max_weight: float | None = None
    max_loss: float = 1.0
    confidence: float = 0.95
    budget: float | None = None
    grid: Sequence[float] = ()
    measure: str | None = None
    positive: int | None = None
    """The index in `probs` of the class that a service flags."""


class Kind(ABC):
    """How an event is read, and what it loses at a threshold. It holds no data."""

    name: ClassVar[str] = ""
    default_methods: ClassVar[tuple[str, ...]] = ()
    own_settings: ClassVar[frozenset[str]] = frozenset()
    """Those that apply to it, among the settings that don't apply to every kind."""
    value_fields: ClassVar[tuple[str, ...]] = ()
    """The event fields that it reads, besides those that every kind does."""
    value_name: ClassVar[str] = ""
    """What an observation's one number is called."""

    def __init__(self, settings: KindSettings) -> None:
        self.settings = settings
        self.is_weighted = settings.max_weight is not None
        self.top = 1.0
        """B as it is published."""
        self.max_judged_loss = 1.0
        """The most that one observation can lose at a threshold."""
        self.is_scalar = False
        """Whether a threshold is a quantile of the observations' values."""
        self.is_periodic = True
        """Whether observations are judged at thresholds that are found only every `judge_every`."""
        self.judges_every_case = True
        """False if `loss` leaves some observations out."""
        self.takes_late_losses = False
        """Whether a late label may be a `loss` as well as a `y_true`."""
        self.reads_probs = True
        """Whether an event's `probs` is a part of its prediction."""
        self.takes_predicted_classes = False
        """Whether `y_pred` is a class, which an event may give in place of `probs`."""

    @abstractmethod
    def takes(self, method: type[Method]) -> bool:
        """Whether the method can give it thresholds."""

    # Decoding. What can't be used raises `Unusable`.

    @abstractmethod
    def has_value(self, row: Row) -> bool:
        """Whether the event carries its observation ready made."""

    @abstractmethod
    def read_value(self, row: Row, observation: Observation) -> None:
        """Fill in the observation from such an event."""

    def has_prediction(self, row: Row) -> bool:
        return False

    def read_forecast(self, row: Row, probs: vec[float]) -> Forecast:
        """The event's prediction. Its `probs` have been read already, and are empty if it has none to use."""
        raise NotImplementedError

    def complete(self, observation: Observation, forecast: Forecast) -> None:
        """Fill in an observation from its forecast and its `label`."""
        raise NotImplementedError

    def what_is_missing(self) -> str:
        """The detail for an event that has neither a value nor a prediction with its label."""
        raise NotImplementedError

    # Judging

    @abstractmethod
    def loss(self, observation: Observation, threshold: float) -> float:
        """What the observation loses at a threshold, or NaN if it doesn't count there."""

    def size(self, observation: Observation, threshold: float) -> float:
        """The width or size of its set at a threshold, or NaN if it has no bounded set."""
        return math.nan

    def model_loss(self, observation: Observation, threshold: float, alpha: float) -> tuple[str, float]:
        """A loss that is lower for a better model, and its name. `threshold` and `alpha` are the main ones."""
        return self.value_name, observation.value

    def summarise(self, values: Floats, weights: Floats | None) -> Fields:
        """What is published about a window's values, apart from its thresholds."""
        return {}
