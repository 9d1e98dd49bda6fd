"""The drift alarm: CUSUM on bets against smoothed conformal p-values.

A value's p-value is its rank among a *reference* of earlier values, with ties broken at random. If the
reference grows from empty, these are independent and uniform on exchangeable data; against a sliding
window they are not. A reference that grew for ever would go numb, so there are two, each living for two
half-periods and starting one apart:

    half-period     0     1     2     3     4
    reference A     [-----------)[-----------)[---
    reference B     [----)[-----------)[-----------)

So at any time one is the `newer` half alone, and the other is the `older` and the `newer` together.

Each reference, direction and bet has its own CUSUM of log bets, which is at most the log of the
Shiryaev–Roberts statistic R of the same bets. R − t is a martingale, so by Doob's inequality it reaches h
within t events with probability at most t/h. For K statistics that makes the mean time to the first alarm
at least h/2K, and h is set from that.
"""

import math
import zlib
from typing import TYPE_CHECKING, Final, final

import numpy as np
from librt.vecs import vec
from mypy_extensions import i64

from cpstream.config import CalibratorConfig
from cpstream.containers import Log, SortedValues, filled
from cpstream.events.decoded import Observation
from cpstream.monitors.base import Monitor, Outcome, on_grid
from cpstream.schema import Fields

if TYPE_CHECKING:
    from cpstream.core.window import Window

_POWERS: Final = vec[float]([0.2, 0.5, 0.8])  # the bet on p pays ε·p^(ε−1), which has mean 1
_LOG_POWERS: Final = vec[float]([math.log(power) for power in _POWERS])
_STATISTICS: Final = 12  # for each bet: A low, B low, A high, B high
_DRAWS: Final = 512  # that are made at a time


@final
class Drift(Monitor):
    """Watches the values that enter one window. Indexes are those of the window's log."""

    name = "drift"
    stored = ("alarms", "alarm_at", "change", "seed", "half", "origin", "sums", "since")

    def __init__(self, config: CalibratorConfig, group: str | None, now: float) -> None:
        self._shortens = config.on_drift == "reset"
        self._bar = math.log(2 * _STATISTICS * config.false_alarm_every)
        self.half = _half_period(config)
        self.seed = zlib.crc32(f"{group}".encode())
        self._draws = vec[float]()
        self._first_draw = 0
        self.alarms = 0
        self.alarm_at = 0.0
        self.change = 0
        """The index of the first value after the last change, as far as the evidence shows."""
        self.origin = 0  # the index at which the half-periods began
        self._older = SortedValues()
        self._newer = SortedValues()
        self.sums = vec[float]()
        self.since = vec[float]()  # the index at which each CUSUM last left zero
        self.restart(0)

    @classmethod
    def applies(cls, config: CalibratorConfig, group: str | None) -> bool:
        return config.drift and (group is None or config.drift_groups)

    def judged(self, window: "Window", observation: Observation, outcome: Outcome) -> None:
        if self.observe(window.log.end, observation.value, observation.clock):
            window.raise_alarm("drift_alarm")
            if self._shortens:
                window.cut = self.change

    def entered(self, window: "Window", observation: Observation, outcome: Outcome) -> None:
        if observation.is_holdout:  # holdout data only joins the references
            self._move_sums(window.log.end - 1, filled(4, 0.0), stake=0.0)
            self._remember(observation.value)
        elif window.cut >= 0:
            for alarm in window.records:
                if alarm.type == "drift_alarm":
                    alarm.after = window.offered()

    def reset(self, window: "Window") -> None:
        self.restart(window.log.end)

    def restored(self, window: "Window") -> None:
        self.resume(window.log, window.config)

    def resume(self, log: Log, config: CalibratorConfig) -> None:
        """Take up the values that it looks back on."""
        if self.half != _half_period(config):  # the window was resized, so the half-periods begin anew
            self.half = _half_period(config)
            self.restart(log.end)
        middle = log.end - (log.end - self.origin) % self.half
        self._older = SortedValues(log.column("value", max(middle - self.half, self.origin), middle))
        self._newer = SortedValues(log.column("value", middle, log.end))

    def looks_back(self) -> i64:
        return len(self._older) + len(self._newer)

    def fields(self, window: "Window") -> Fields:
        return {
            "drift_alarms": self.alarms,
            "drift_alarm_at": self.alarm_at,
            "drift_evidence": min(max(self.sums) / self._bar, 1.0),
            "drifting": int(window.engine.first < self.change),
        }

    def observe(self, index: int, value: float, clock: float) -> bool:
        """Bet on a value, and say whether that raises an alarm."""
        highest = self._move_sums(index, self._log_p_values(index, value), stake=1.0)
        self._remember(value)
        if highest < self._bar:
            return False
        self.alarms += 1
        self.alarm_at = clock
        self.change = int(self.since[list(self.sums).index(highest)])
        self.restart(index + 1)
        return True

    def restart(self, index: int) -> None:
        """Forget the evidence and the references. The next value has this index."""
        self.origin = index
        self._older = SortedValues()
        self._newer = SortedValues()
        self.sums = filled(_STATISTICS, 0.0)
        self.since = filled(_STATISTICS, float(index))

    def _remember(self, value: float) -> None:
        self._newer.add(value)
        if len(self._newer) == self.half:
            self._older = self._newer
            self._newer = SortedValues()

    def _log_p_values(self, index: int, value: float) -> vec[float]:
        """The logarithms of its p-values: A low, B low, A high, B high."""
        draw = self._draw(index)
        below, up_to = self._newer.bracket(value)
        older_below, older_up_to = self._older.bracket(value)
        short_low, short_high = _log_p(float(below), float(up_to), float(len(self._newer)), draw)
        long_low, long_high = _log_p(
            float(below + older_below), float(up_to + older_up_to), float(self.looks_back()), draw
        )
        if (index - self.origin) // self.half % 2:
            return vec[float]([long_low, short_low, long_high, short_high])
        return vec[float]([short_low, long_low, short_high, long_high])

    def _move_sums(self, index: int, log_p_values: vec[float], stake: float) -> float:
        """Add each bet's log payoff to its CUSUM, and return the highest."""
        sums = self.sums
        since = self.since
        following = float(index + 1)
        highest = 0.0
        statistic: i64 = 0
        for bet in range(len(_POWERS)):
            slope = _POWERS[bet] - 1
            constant = _LOG_POWERS[bet]
            for log_p in log_p_values:
                total = max(sums[statistic] + stake * on_grid(log_p * slope + constant), 0.0)
                sums[statistic] = total
                since[statistic] = since[statistic] if total else following
                highest = max(highest, total)
                statistic += 1
        return highest

    def _draw(self, index: int) -> float:
        """A uniform number, never 0 or 1, that follows from the seed and the index alone."""
        if not 0 <= index - self._first_draw < len(self._draws):
            bits = np.random.PCG64(self.seed).advance(index).random_raw(_DRAWS)
            uniform = ((bits >> 12) + 0.5) * 2.0**-52
            self._draws = vec[float](uniform)
            self._first_draw = index
        return self._draws[index - self._first_draw]


def _half_period(config: CalibratorConfig) -> int:
    return math.ceil(max(config.window, 1000) / 2)


def _log_p(below: float, up_to: float, size: float, draw: float) -> tuple[float, float]:
    """The logarithms of a value's smoothed p-values for being low and for being high, in a reference of this size."""
    ties = up_to - below + 1
    low = (below + (1 - draw) * ties) / (size + 1)
    high = (size - up_to + draw * ties) / (size + 1)
    return math.log(low), math.log(high)
