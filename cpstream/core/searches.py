"""The engines whose thresholds cost a search: for curves, for weighted scores and for decisions."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, final

import numpy as np
from librt.vecs import vec

from cpstream._arrays import Floats, Ints
from cpstream.containers import Log, filled
from cpstream.core.engines import Engine
from cpstream.core.sorted_steps import SortedSteps
from cpstream.events.decoded import Observation
from cpstream.methods.base import DecisionMethod, WindowMethod
from cpstream.methods.targets import Targets
from cpstream.stats import lplus_bound, lplus_mean


class Periodic(Engine):
    """It offers the thresholds from when the window's event count last reached a multiple of `judge_every`."""

    stored: ClassVar[tuple[str, ...]] = ("log", "first", "standing")

    def __init__(self, targets: Targets, columns: Sequence[str], judge_every: int) -> None:
        super().__init__(targets, columns)
        self._judge_every = judge_every
        self.standing = dict.fromkeys(targets.keys, math.inf)
        """The thresholds that it offers, by `METHOD:ALPHA`."""
        self._offer = filled(len(targets.keys), math.inf)
        self._found = vec[float]()
        self._found_for = (-1, -1)  # the window's two ends at the last search

    def settle(self) -> bool:
        if self.log.end % self._judge_every:
            return False
        self._offer = self._exact()
        self.standing = self.targets.thresholds_in(self._offer)
        return True

    def offer(self) -> vec[float]:
        return self._offer

    def thresholds(self) -> dict[str, float]:
        return self.targets.thresholds_in(self._exact())

    def forget(self) -> None:
        self.standing = dict.fromkeys(self.standing, math.inf)
        self.restored()

    def restored(self) -> None:
        self._offer = vec[float](list(self.standing.values()))

    @abstractmethod
    def search(self) -> list[float]:
        """Each target's threshold for the window as it is."""

    def risk_fields(self, losses: Floats, weights: Floats | None) -> dict[str, float]:
        """What L+ says of the risk at a threshold where the window has these losses."""
        method = self.targets.methods[0]
        weighting: dict[str, Any] = {"weights": weights, "max_weight": method.max_weight}
        return {
            "risk_mean": lplus_mean(losses, method.max_loss, **weighting),
            "risk_bound": lplus_bound(losses, method.confidence, method.max_loss, **weighting),
        }

    def _exact(self) -> vec[float]:
        ends = (self.first, int(self.log.end))
        if ends != self._found_for:
            self._found = vec[float](self.search())
            self._found_for = ends
        return self._found


# Thresholds of a window of step functions: loss curves, and weighted scores, which are curves of one step.


class _Steps(Periodic):
    def __init__(self, targets: Targets, columns: Sequence[str], judge_every: int) -> None:
        super().__init__(targets, columns, judge_every)
        self._sorted = SortedSteps([method for method in targets.methods if isinstance(method, WindowMethod)])

    def search(self) -> list[float]:
        self._catch_up()
        return self._sorted.thresholds(self.floors(), self.weights())

    def assess(self, threshold: float) -> dict[str, float]:
        self._catch_up()
        return self.risk_fields(self._sorted.losses_at(threshold, self.floors()), self.weights())

    @abstractmethod
    def steps_from(self, start: int) -> tuple[Floats, Floats, Ints]:
        """For the observations from this index on: their steps, the steps' heights, and how many steps each has."""

    def floors(self) -> Floats | float:
        """The loss that each observation has at any threshold."""
        return 0.0

    def _catch_up(self) -> None:
        self._sorted.drop_before(self.first)
        if self._sorted.end < self.log.end:
            steps, heights, counts = self.steps_from(self._sorted.end)
            self._sorted.add(steps, heights, counts)


@final
class WeightedScalars(_Steps):
    """A score is a step of height 1."""

    def steps_from(self, start: int) -> tuple[Floats, Floats, Ints]:
        scores = self.log.column("value", start, self.log.end)
        return scores, np.ones(len(scores)), np.ones(len(scores), dtype=np.int64)


@final
class Curves(_Steps):
    """All the curves' steps lie end to end in a second log, and each observation notes where its own begin."""

    stored = ("log", "first", "standing", "steps")

    def __init__(self, targets: Targets, columns: Sequence[str], judge_every: int) -> None:
        super().__init__(targets, [*columns, "floor", "first_step"], judge_every)
        self.steps = Log(["step", "height"], name="steps")

    def push(self, observation: Observation) -> None:
        curve = observation.curve
        assert curve is not None
        super().push(observation)
        self.log.write(curve.floor)
        self.log.write(float(self.steps.end))
        for index in range(len(curve.steps)):
            self.steps.write(curve.steps[index])
            self.steps.write(curve.heights[index])

    def drop_before(self, first: int) -> None:
        self.first = first
        if first < self.log.end:
            self.steps.forget_before(int(self.log.get(first, self.log.width - 1)))
        else:
            self.steps.forget_before(self.steps.end)

    def steps_from(self, start: int) -> tuple[Floats, Floats, Ints]:
        starts = self.log.column("first_step", start, self.log.end).astype(np.int64)
        rows = self.steps.rows(int(starts[0]), self.steps.end)
        return rows[:, 0], rows[:, 1], np.diff(np.append(starts, starts[0] + len(rows)))

    def floors(self) -> Floats | float:
        return self.log.column("floor", self.first, self.log.end)


# Thresholds of a window of decisions: above which certainty a service may act.


@final
class Decisions(Periodic):
    """An observation's value is its certainty."""

    def __init__(self, targets: Targets, columns: Sequence[str], judge_every: int) -> None:
        super().__init__(targets, [*columns, "loss"], judge_every)

    def push(self, observation: Observation) -> None:
        super().push(observation)
        self.log.write(observation.loss)

    def search(self) -> list[float]:
        return [
            method.threshold(self.values(), self.losses(), self.weights())
            for method in self.targets.methods
            if isinstance(method, DecisionMethod)
        ]

    def assess(self, threshold: float) -> dict[str, float]:
        """The risk is that of the cases that would be acted on."""
        above = self.values() > threshold
        weights = self.weights()
        if not len(above):
            accepted = 0.0
        elif weights is None:
            accepted = float(above.mean())
        else:
            accepted = float(weights[above].sum() / weights.sum())
        risk = self.risk_fields(self.losses()[above], None if weights is None else weights[above])
        return {"accepted": accepted, **risk}

    def losses(self) -> Floats:
        return self.log.column("loss", self.first, self.log.end)
