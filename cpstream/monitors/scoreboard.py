"""The monitors that only count: how a window's thresholds have fared, and how much of it is holdout data."""

import math
from typing import TYPE_CHECKING, ClassVar, final

from cpstream.config import CalibratorConfig
from cpstream.containers import Log
from cpstream.events.decoded import Observation
from cpstream.monitors.base import Monitor, Outcome
from cpstream.schema import Fields

if TYPE_CHECKING:
    from cpstream.core.window import Window


@final
class _Totals:
    """For one threshold: three weighted sums, each after the weight that went into it."""

    stored: ClassVar[tuple[str, ...]] = ("judged", "loss", "sized", "size", "judged_pooled", "pooled_loss")
    is_stored_as_list: ClassVar[bool] = True

    def __init__(self) -> None:
        self.judged = 0.0
        self.loss = 0.0
        self.sized = 0.0
        self.size = 0.0
        self.judged_pooled = 0.0
        self.pooled_loss = 0.0


@final
class Scoreboard(Monitor):
    """The lifetime totals of each threshold, and last of the one that was served."""

    name = "scoreboard"
    stored = ("totals",)

    def __init__(self, config: CalibratorConfig, group: str | None, now: float) -> None:
        self._judges_every_case = config.rules.judges_every_case
        self.totals = {key: _Totals() for key in config.targets.judged_keys}
        self._in_order = list(self.totals.values())

    def judged(self, window: "Window", observation: Observation, outcome: Outcome) -> None:
        weight = observation.weight
        pooled = outcome.pooled
        for index, totals in enumerate(self._in_order):
            if not math.isnan(outcome.losses[index]):
                totals.judged += weight
                totals.loss += outcome.losses[index] * weight
            if not math.isnan(outcome.sizes[index]):
                totals.sized += weight
                totals.size += outcome.sizes[index] * weight
            if pooled is not None and not math.isnan(pooled.losses[index]):
                totals.judged_pooled += weight
                totals.pooled_loss += pooled.losses[index] * weight

    def fields(self, window: "Window") -> Fields:
        fields: Fields = {}
        for key, totals in self.totals.items():
            is_served = totals is self._in_order[-1]
            if totals.judged or not is_served:
                fields["judged:" + key] = totals.judged
                fields["judged_loss:" + key] = totals.loss
            if totals.sized:
                fields["judged_sized:" + key] = totals.sized
                fields["judged_size:" + key] = totals.size
            if window.group is not None and not is_served:
                fields["judged_pooled_loss:" + key] = totals.pooled_loss
                if not self._judges_every_case:
                    fields["judged_pooled:" + key] = totals.judged_pooled
        return fields


@final
class Holdout(Monitor):
    """Holdout data comes in runs. In `edges`, an even row has the index at which one begins, and the next its end."""

    name = "holdout"
    stored = ("edges",)

    def __init__(self, config: CalibratorConfig, group: str | None, now: float) -> None:
        self.edges = Log(["index"], name="holdout")

    def entered(self, window: "Window", observation: Observation, outcome: Outcome) -> None:
        edges = self.edges
        if observation.is_holdout != (edges.end % 2 == 1):
            edges.write(float(window.log.end - 1))
        while edges.end - edges.start >= 2 and edges.get(edges.start + 1, 0) <= float(window.engine.first):
            edges.forget_before(edges.start + 2)

    def fields(self, window: "Window") -> Fields:
        if not len(self.edges):
            return {"holdout": 0}
        edges = self.edges.column("index", self.edges.start, self.edges.end).clip(window.engine.first)
        open_end: int = window.log.end if len(edges) % 2 else 0
        return {"holdout": int(edges[1::2].sum() - edges[::2].sum()) + open_end}
