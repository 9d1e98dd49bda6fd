"""Thresholds of a window of step functions: loss curves, and weighted scores, which are curves of one step."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import final

import numpy as np

from cpstream._arrays import Floats, Ints
from cpstream.containers.log import Log
from cpstream.engines.periodic import Periodic
from cpstream.engines.sorted_steps import SortedSteps
from cpstream.events.decoded import Observation
from cpstream.methods.base import WindowMethod
from cpstream.methods.targets import Targets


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
