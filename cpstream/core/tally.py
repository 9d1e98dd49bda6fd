"""How each threshold fared over a run of observations, added up in constant memory."""

import math
from typing import Final, final

from cpstream.config import CalibratorConfig
from cpstream.containers import Log, is_finite
from cpstream.core.changes import Entry, Judged
from cpstream.events.decoded import Observation
from cpstream.monitors.base import Change, Outcome
from cpstream.monitors.periods import Sum

_STRETCH_MISSES: Final = 50  # that a stretch has when it is on target
_LONGEST_STRETCH: Final = 50_000


@final
class Tally:
    """For the target of this index, whose α is `share` of the greatest loss."""

    def __init__(self, index: int, share: float, is_scalar: bool) -> None:
        self._index = index
        self._share = share
        self._is_scalar = is_scalar
        self.risk = Sum()
        self.size = Sum()
        self.infinite = Sum()
        self.pinball = Sum()
        self.worst_stretch = math.nan
        self.alarms: dict[str, int] = {}
        self.incidents: dict[str, int] = {}
        """With `alarms`: how many of each kind."""
        self._stretch = min(math.ceil(_STRETCH_MISSES / share - 1e-6), _LONGEST_STRETCH)
        self._before = Log(["weight", "total"])  # `risk` as it stood before each of the last observations

    def add(self, observation: Observation, outcome: Outcome) -> None:
        weight = observation.weight
        threshold = outcome.thresholds[self._index]
        self.size.add(outcome.sizes[self._index], weight)
        self.infinite.add(1.0 if threshold == math.inf else 0.0, weight)
        excess = observation.value - threshold
        if self._is_scalar and is_finite(excess):
            self.pinball.add(max((1 - self._share) * excess, -self._share * excess), weight)
        if not math.isnan(outcome.losses[self._index]):
            self._add_loss(outcome.losses[self._index], weight)

    def judged_share(self) -> float:
        """The share of the observations that were judged, which for decisions are those acted on."""
        return self.risk.weight / self.infinite.weight if self.infinite.weight else math.nan

    def _add_loss(self, loss: float, weight: float) -> None:
        before = self._before
        before.write(self.risk.weight)
        before.write(self.risk.total)
        self.risk.add(loss, weight)
        if len(before) < self._stretch:
            return
        stretch_weight = self.risk.weight - before.get(before.start, 0)
        stretch_loss = self.risk.total - before.get(before.start, 1)
        if stretch_weight > 0 and not stretch_loss / stretch_weight <= self.worst_stretch:
            self.worst_stretch = stretch_loss / stretch_weight
        before.forget_before(before.start + 1)


@final
class Tallies:
    """A tally for each model, window and target. With `keeps_rows`, also how each observation was judged."""

    def __init__(self, config: CalibratorConfig, keeps_rows: bool = False) -> None:
        self._targets = config.targets
        self._is_scalar = config.rules.is_scalar
        self._keeps_rows = keeps_rows
        self.by_window: dict[tuple[str, str], list[Tally]] = {}
        """By model and group, which is empty for the pooled window."""
        self.has_late_labels = False
        """Whether any observation was judged at thresholds that were kept from its prediction."""
        keys = config.targets.keys
        self.rows = Log(["row", "value", *keys, *("group " + key for key in keys)])
        """For each observation: its row in the table, its value, and the thresholds that judged it."""
        self.models: list[str] = []
        self.cases: list[bytes] = []
        """With `keeps_rows`, the whole sample of them."""

    def add(self, judged: Judged) -> None:
        observation = judged.observation
        if len(observation.thresholds_at_prediction):
            self.has_late_labels = True
        if self._keeps_rows:
            self.models.append(judged.model)
            self.rows.write(float(observation.origin.row))
            self.rows.write(observation.value)
        self._add(judged.model, "", observation, judged.pooled)
        self._add(judged.model, observation.group or "", observation, judged.own)

    def keep_cases(self, entries: list[Entry]) -> None:
        for entry in entries if self._keeps_rows else []:
            case = entry.fields.get("case")
            if case and isinstance(case, bytes):
                self.cases.append(case)

    def count(self, change: Change) -> None:
        """Count an incident or an alarm. What is about no one target goes to the main one."""
        if change.type != "incident" and not change.type.endswith("_alarm"):
            return
        targets = self._targets
        index = targets.keys.index(change.key) if change.key in targets.keys else targets.main
        tally = self._of_window(change.model, change.group or "")[index]
        counts = tally.alarms
        kind = change.type.removesuffix("_alarm")
        if change.type == "incident":
            counts = tally.incidents
            kind = str(change.figures["health"])
        elif change.key.startswith("served:"):
            kind = "served"
        counts[kind] = counts.get(kind, 0) + 1

    def _add(self, model: str, group: str, observation: Observation, outcome: Outcome | None) -> None:
        """`outcome` is None where the observation went to no such window."""
        if outcome is not None:
            for tally in self._of_window(model, group):
                if not observation.is_holdout:
                    tally.add(observation, outcome)
        if self._keeps_rows:
            for index in range(len(self._targets.keys)):
                self.rows.write(math.nan if outcome is None or observation.is_holdout else outcome.thresholds[index])

    def _of_window(self, model: str, group: str) -> list[Tally]:
        tallies = self.by_window.get((model, group))
        if tallies is None:
            methods = enumerate(self._targets.methods)
            tallies = [Tally(index, float(method.share), self._is_scalar) for index, method in methods]
            self.by_window[model, group] = tallies
        return tallies
