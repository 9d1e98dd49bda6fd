"""The live model's totals for each UTC day, which outlast the timeline and are what a report adds up."""

import json
import math
from typing import ClassVar, Final, final

from cpstream.config import CalibratorConfig
from cpstream.containers import filled, is_finite
from cpstream.core.changes import Changes
from cpstream.core.model import Model
from cpstream.events.decoded import Observation
from cpstream.monitors.base import Outcome
from cpstream.schema import DAY, DAYS_KEPT, Totals, spell

# The places in `Totals`.
_CASES: Final = 0
_JUDGED: Final = 1
_SQUARED_WEIGHT: Final = 2
_LOSS: Final = 3
_ALLOWED: Final = 4
_SIZED: Final = 5
_SIZE: Final = 6
_INFINITE: Final = 7
_UNUSED: Final = 8
_UNLABELLED: Final = 9
_PERIODS: Final = 10
_LOSS_LOSS: Final = 11
_LOSS_WEIGHT: Final = 12
_WEIGHT_WEIGHT: Final = 13

_MOST_MODELS: Final = 20  # that a day names


@final
class Ledger:
    """It holds only the day that is open. A case counts at the threshold that was served, if it says which that was."""

    stored: ClassVar[tuple[str, ...]] = ("day", "oldest", "start", "is_first", "sums", "low", "high", "models")

    def __init__(self, config: CalibratorConfig) -> None:
        self._main = config.targets.main
        self._main_alpha = float(config.targets.methods[self._main].alpha)
        self._served_alpha = float(config.targets.served_alpha)
        self._has_changed = False
        self.day = -1  # its number since 1970
        self.oldest = 0  # of the days that are kept
        self._begin = 0.0  # with `_end`: of that day
        self._end = -math.inf
        self._open(0.0, False)

    def _open(self, clock: float, is_first: bool) -> None:
        self.start = clock  # of its first event
        self.is_first = is_first  # whether the calibrator had no observation before it
        self.sums = filled(len(Totals._fields), 0.0)
        self.low = math.inf
        self.high = -math.inf
        self.models: tuple[str, ...] = ()

    def turn_to(self, clock: float, is_new: bool, changes: Changes) -> None:
        """Call it before counting anything of this time. `is_new` says that there has been no observation yet."""
        if self._begin <= clock < self._end:
            return
        day = int(max(clock, 0.0) // DAY)
        self._begin = day * DAY
        self._end = self._begin + DAY
        if day == self.day:
            return
        self.write(changes)
        if self.day < 0:
            self.oldest = day
        for old in range(self.oldest, min(day - DAYS_KEPT, self.day) + 1):
            changes.days[old] = None
        self.oldest = min(max(self.oldest, day - DAYS_KEPT + 1), day)
        self._open(clock, is_new and self.day < 0)
        self.day = day
        self._has_changed = True

    def count_lost(self, cause: str, count: int) -> None:
        self.sums[_UNLABELLED if cause == "unlabelled" else _UNUSED] += float(count)
        self._has_changed = True

    def count_case(self, model: Model, observation: Observation, outcome: Outcome, changes: Changes) -> None:
        sums = self.sums
        health = model.pooled.health
        is_served = not math.isnan(observation.served)
        index = -1 if is_served else self._main
        threshold = outcome.thresholds[index]
        weight = observation.weight
        sums[_CASES] += 1.0
        if threshold == math.inf:
            sums[_INFINITE] += 1.0
        else:
            self.low = min(self.low, threshold)
            self.high = max(self.high, threshold)
        if not math.isnan(outcome.losses[index]) and (
            is_served or threshold < math.inf or health.periods.counts_infinity
        ):
            sums[_JUDGED] += weight
            sums[_SQUARED_WEIGHT] += weight * weight
            sums[_LOSS] += weight * outcome.losses[index]
            sums[_ALLOWED] += weight * (self._served_alpha if is_served else self._main_alpha)
        size = outcome.sizes[index] if is_served else outcome.served_size
        if is_finite(size):
            sums[_SIZED] += weight
            sums[_SIZE] += weight * size
        if model.name and model.name not in self.models and len(self.models) < _MOST_MODELS:
            self.models = (*self.models, model.name)
        self._has_changed = True

        if health.just_closed is not None:
            risk = health.just_closed.risk()
            sums[_PERIODS] += 1.0
            sums[_LOSS_LOSS] += risk.total * risk.total
            sums[_LOSS_WEIGHT] += risk.total * risk.weight
            sums[_WEIGHT_WEIGHT] += risk.weight * risk.weight
            for entry in changes.entries[-2:]:  # of which one may be its group's
                if entry.stream == "timeline" and entry.fields["model"] == model.name:
                    entry.fields.setdefault("day_so_far", " ".join([spell(number) for number in sums]))

    def write(self, changes: Changes) -> None:
        """Have the next commit store the open day, if that has changed."""
        if self._has_changed:
            self._has_changed = False
            about = {"start": self.start, "is_first": self.is_first, "low": self.low, "high": self.high}
            changes.days[self.day] = json.dumps({**about, "models": self.models, "totals": list(self.sums)})
