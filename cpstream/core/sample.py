"""A random sample of the live model's judged cases, which `explain` reads.

The cases go to one of two streams. When an incident opens, new ones go to the other, and may fill only half of the
room. So the rest stay from before its onset, however long it lasts.
"""

import math
from typing import Any, ClassVar, Final, final

import msgpack

from cpstream.config import CalibratorConfig
from cpstream.core.changes import Changes, Entry
from cpstream.core.model import Model
from cpstream.events.decoded import Observation
from cpstream.monitors.base import Outcome
from cpstream.monitors.periods import CASES, START
from cpstream.schema import CASE_STREAMS

_A_PERIOD: Final = 500.0
_GOLDEN: Final = 0.6180339887498949
_PACK: Final[Any] = msgpack.packb


@final
class Sample:
    stored: ClassVar[tuple[str, ...]] = ("current", "room")

    def __init__(self, config: CalibratorConfig) -> None:
        self._most: int = config.cases
        self._kind = config.rules
        self._main = config.targets.main
        self.current = 0
        """Which of the two streams takes new cases."""
        self.room = 0  # that it has during an incident, and otherwise 0

    def offer(self, model: Model, observation: Observation, outcome: Outcome, changes: Changes) -> None:
        """Keep the case with a chance that gives about 500 a period. The same cases always give the same sample."""
        health = model.pooled.health
        levels = health.periods.levels
        expected = max(levels.get(levels.end - 1, CASES) if len(levels) else 0.0, health.periods.open.cases)
        if expected <= _A_PERIOD or _lot(observation.serial) * expected < _A_PERIOD:
            cap = min(self.room or self._most, self._most)
            case = {"case": _PACK(self._row(model, observation, outcome))}
            changes.entries.append(Entry(CASE_STREAMS[self.current], cap, observation.origin.stream_id, case))
        if health.just_closed is not None:
            self._follow_incidents(model, changes)

    def _row(self, model: Model, observation: Observation, outcome: Outcome) -> list[Any]:
        """As `explaining.Cases` reads it. Its threshold is the one served, or its group's, or the pooled one."""
        threshold = observation.served
        if math.isnan(threshold):
            is_own = outcome.group_threshold < math.inf
            threshold = outcome.group_threshold if is_own else outcome.thresholds[self._main]
        loss = self._kind.loss(observation, threshold) if self._kind.judges_every_case else observation.loss
        texts = [observation.key[:128], model.name, observation.group or "", observation.segments]
        return [
            observation.clock,
            observation.origin.row,
            observation.value,
            loss,
            threshold,
            observation.weight,
            *texts,
        ]

    def _follow_incidents(self, model: Model, changes: Changes) -> None:
        onsets = [
            window.health.onset
            for window in [model.pooled, *model.live_groups()]
            if window.health.state in ("missing", "over_budget", "stalled", "collapsed", "worse")
        ]
        if not onsets:
            self.room = 0
        elif not self.room:
            levels = model.pooled.health.periods.levels
            since = [index for index in range(levels.start, levels.end) if levels.get(index, START) >= min(onsets)]
            kept_since = sum(min(levels.get(index, CASES), _A_PERIOD) for index in since)
            self.room = max(self._most // 2 - int(kept_since), self._most // 4, 1)
            self.current = 1 - self.current
            changes.entries.append(Entry(CASE_STREAMS[self.current], 0, model.pooled.last_id, {"case": b""}))


def _lot(serial: int) -> float:
    """From 0 to 1, with no period that traffic could share."""
    mixed = (serial * 2_654_435_761) % 4_294_967_296
    return (float(mixed ^ (mixed >> 15)) * _GOLDEN) % 1.0
