"""Decoded events: all that the core ever sees, whatever their source.

    Event ─┬─ Case ─┬─ Observation   complete, so it can enter a window
           │        ├─ Prediction    waits for its label
           │        ├─ Label         waits for its prediction
           │        └─ LoneProxy     a judge's guess at a loss, which is only added up
           ├─ Reset, GroupReset, Promotion
           └─ Rejected

A number that an event doesn't have is NaN. These objects are many and short-lived, so `mypyc_attr` spares them the
garbage collector, and lets some reuse their memory.
"""

import math
from typing import final

from librt.vecs import vec
from mypy_extensions import mypyc_attr

from cpstream.schema import Problem, StreamId


@final
@mypyc_attr(acyclic=True, free_list_len=1)
class Origin:
    """Where an event came from."""

    def __init__(self, stream_id: StreamId, arrival: float, row: int = -1, source: object = None) -> None:
        self.stream_id = stream_id
        """For a row of a file or a frame, this is 0 and the row's own number."""
        self.arrival = arrival
        """In Unix seconds. In a stream, it is the time of the ID."""
        self.row = row
        """Its index in a packed entry or a table, or else −1."""
        self.source = source
        """Its fields as they came, for the copy that is kept if it is rejected."""


@final
@mypyc_attr(acyclic=True, free_list_len=1)
class Forecast:
    """What a model said before the label was known: two limits, or a probability for each class.

    A point prediction has `lower` equal to `upper`, and so does a decision's certainty.
    """

    def __init__(self, lower: float, upper: float, scale: float, probs: vec[float]) -> None:
        self.lower = lower
        self.upper = upper
        self.scale = scale
        self.probs = probs
        self.measure = ""
        """The one that its form calls for, where no setting gives one."""


@final
@mypyc_attr(acyclic=True, free_list_len=1)
class LossCurve:
    """A loss that at a threshold is `floor`, plus the heights of the steps above that threshold."""

    def __init__(self, steps: vec[float], heights: vec[float], floor: float) -> None:
        self.steps = steps
        self.heights = heights
        self.floor = floor


@mypyc_attr(acyclic=True)
class Event:
    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.model: str | None = None
        """The model that it names."""


@final
@mypyc_attr(acyclic=True)
class Reset(Event):
    """Empties a model's windows, and makes that model live."""


@final
@mypyc_attr(acyclic=True)
class GroupReset(Event):
    """Empties the window of one of a model's groups."""

    def __init__(self, origin: Origin, group: str) -> None:
        super().__init__(origin)
        self.group = group


@final
@mypyc_attr(acyclic=True)
class Promotion(Event):
    """Makes a model live."""


@final
@mypyc_attr(acyclic=True)
class Rejected(Event):
    """An event that can't be used."""

    def __init__(self, origin: Origin, problem: Problem) -> None:
        super().__init__(origin)
        self.problem = problem
        self.has_fields = False
        """Whether it was found to have any of ours."""


@mypyc_attr(acyclic=True)
class Case(Event):
    """A report about one prediction."""

    def __init__(self, origin: Origin) -> None:
        super().__init__(origin)
        self.key = b""
        """The field `id`."""
        self.group: str | None = None
        self.segments = b""
        """As in the field `SEGMENTS`, with the model that it names, if cases are kept."""
        self.time = math.nan
        """When it happened, which is what ages."""
        self.served = math.nan
        self.weight = math.nan
        self.proxy = math.nan
        self.is_holdout = False
        """Whether it is holdout data."""


@final
@mypyc_attr(acyclic=True)
class Prediction(Case):
    def __init__(self, origin: Origin, forecast: Forecast) -> None:
        super().__init__(origin)
        self.forecast = forecast


@final
@mypyc_attr(acyclic=True)
class Label(Case):
    def __init__(self, origin: Origin) -> None:
        super().__init__(origin)
        self.value = math.nan
        """A quantity, or the index of the true class."""
        self.is_loss = False
        """Whether `value` is a decision's loss instead."""


@final
@mypyc_attr(acyclic=True)
class LoneProxy(Case):
    pass


@final
@mypyc_attr(acyclic=True)
class Observation(Case):
    def __init__(self, origin: Origin) -> None:
        super().__init__(origin)
        self.value = math.nan
        """A score, a loss, a certainty, or the one number by which drift watches a curve."""
        self.loss = math.nan
        """For a decision: the loss of acting on it."""
        self.curve: LossCurve | None = None
        self.checksum = 0
        """Of all that it says, if it has an `id` and may be a retry."""

        # If it was made from a prediction and its label:
        self.forecast: Forecast | None = None
        self.label = math.nan
        self.class_scores = vec[float]()
        """The score that each class would have got, had it been the true one."""

        # The core fills these in, and completes `time` and `weight`:
        self.clock = math.nan
        """The stream's time at which it enters its windows."""
        self.serial = 0
        """How many observations its model had before it."""
        self.thresholds_at_prediction = vec[float]()
        """The offers that stood when its prediction arrived; see `Model.offers_for`."""
