"""The kind `curve`: an observation is a loss that falls in steps as the threshold grows."""

import math
from typing import Final

from librt.vecs import append, vec

from cpstream.containers.vectors import filled, numpy_sum
from cpstream.events.decoded import LossCurve, Observation
from cpstream.events.row import Row
from cpstream.kinds.base import Kind, KindSettings
from cpstream.methods.base import Method
from cpstream.schema.events import Reason, Unusable
from cpstream.schema.spelling import spell
from cpstream.stats._thresholds import LOSS_SLACK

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
