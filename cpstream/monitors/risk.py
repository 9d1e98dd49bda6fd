"""The risk and budget alarms: e-detectors that bet on too high a mean loss (Shin, Ramdas and Rinaldo, 2022).

A bet of λ on a loss x ≥ 0 pays 1 + λ(x/m − 1). While the mean of x, given the past, is at most the limit m, no bet
pays more than 1 on average, whether or not the losses are independent. A CUSUM of the log payoffs is the log of the
best capital over all starting times, which is at most their total capital, and that total grows by at most 1 an
event on average. The same holds for the average over several λ. So the mean time until that average reaches h is at
least h, and h is `false_alarm_every`.

On losses that are 0 or B, the best bet against a mean of r is (r − m)/(B − m), and one that is much larger loses
money although r is above m. So the rarer a loss is, the smaller the bets must go: see `Bets`.

An event of weight w, out of at most W, stakes w/W of the bet, which makes it a bet on the mean loss of all traffic.
"""

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import vec

from cpstream.config import CalibratorConfig
from cpstream.containers import filled
from cpstream.events.decoded import Observation
from cpstream.monitors.base import Monitor, Outcome, on_grid
from cpstream.schema import Fields

if TYPE_CHECKING:
    from cpstream.core.window import Window

_BETS: Final = [0.4, 0.2, 0.09, 0.03, 0.01, 0.003, 0.001, 0.0003, 0.0001, 0.00003]
_FEWEST_BETS: Final = 4


@final
class Bets:
    """The settings of one detector, which all of a calibrator's windows share.

    It makes the four largest bets, and more until one is at most a third of the limit's share of `max_loss`. That only
    chooses the bets: the promise holds also for losses above it.

    >>> len(Bets(0.12, 1.0, 1e9).sizes), len(Bets(0.012, 1.0, 1e9).sizes)
    (4, 6)
    """

    def __init__(self, limit: float, max_loss: float, false_alarm_every: float, max_weight: float = 1.0) -> None:
        too_large = sum(3 * bet > limit / max_loss for bet in _BETS[:-1])
        self.sizes = vec[float](_BETS[: max(too_large + 1, _FEWEST_BETS)])
        self.limit = limit
        self.bar = math.log(false_alarm_every)
        self._max_weight = max_weight
        self._without_loss = self._log_payoffs(0.0, max_weight)

    def gains(self, loss: float, weight: float) -> vec[float]:
        """Each bet's log payoff."""
        if loss == 0.0 and weight == self._max_weight:  # as most observations are
            return self._without_loss
        return self._log_payoffs(loss, weight)

    def _log_payoffs(self, loss: float, weight: float) -> vec[float]:
        excess = (loss / self.limit - 1) * (weight / self._max_weight)
        return vec[float]([on_grid(math.log(1 + size * excess)) for size in self.sizes])


_shared_bets: Final[Any] = lru_cache(maxsize=1024)(Bets)


@final
class Detector:
    """The CUSUMs of one set of bets, in one window."""

    stored: ClassVar[tuple[str, ...]] = ("sums", "alarms", "alarm_at", "has_judged")
    is_stored_as_list: ClassVar[bool] = True

    def __init__(self, bets: Bets) -> None:
        self._bets = bets
        self.sums = filled(len(bets.sizes), 0.0)
        self.alarms = 0
        self.alarm_at = 0.0
        self.has_judged = False

    def observe(self, loss: float, weight: float, clock: float) -> bool:
        """Bet on a loss, and say whether that raises an alarm."""
        self.has_judged = True
        gains = self._bets.gains(loss, weight)
        sums = self.sums
        highest = 0.0
        for bet in range(len(sums)):
            sums[bet] = max(sums[bet] + gains[bet], 0.0)
            highest = max(highest, sums[bet])
        # The mean capital can't reach the bar before the largest does.
        if highest < self._bets.bar or self._log_capital() < self._bets.bar:
            return False
        self.alarms += 1
        self.alarm_at = clock
        self.reset()
        return True

    def evidence(self) -> float:
        """From 0, for none, to 1, for an alarm."""
        return self._log_capital() / self._bets.bar

    def reset(self) -> None:
        self.sums = filled(len(self.sums), 0.0)

    def _log_capital(self) -> float:
        capital = 0.0
        for total in self.sums:
            capital += math.exp(min(total, 2 * self._bets.bar))
        return math.log(capital / float(len(self.sums)))


@final
class RiskAlarm(Monitor):
    """Watches the loss at each threshold, and last at the one that was served."""

    name = "risk"
    stored = ("detectors",)

    def __init__(self, config: CalibratorConfig, group: str | None, now: float) -> None:
        self._keys = config.targets.judged_keys
        self.detectors: dict[str, Detector] = {}
        for key in self._keys:
            limit = float(key.partition(":")[2]) * (1 + config.risk_tolerance)
            bets = _shared_bets(limit, config.rules.max_judged_loss, config.false_alarm_every, config.max_weight or 1.0)
            self.detectors[key] = Detector(bets)
        self._in_order = list(self.detectors.values())

    @classmethod
    def applies(cls, config: CalibratorConfig, group: str | None) -> bool:
        return config.risk_alarm

    def judged(self, window: "Window", observation: Observation, outcome: Outcome) -> None:
        for index, detector in enumerate(self._in_order):
            loss = outcome.losses[index]
            if not math.isnan(loss) and detector.observe(loss, observation.weight, observation.clock):
                window.raise_alarm("risk_alarm").key = self._keys[index]

    def reset(self, window: "Window") -> None:
        for detector in self._in_order:
            detector.reset()

    def fields(self, window: "Window") -> Fields:
        fields: Fields = {}
        for key, detector in self.detectors.items():
            if detector.has_judged or detector is not self._in_order[-1]:
                fields["risk_alarms:" + key] = detector.alarms
                fields["risk_alarm_at:" + key] = detector.alarm_at
                fields["risk_evidence:" + key] = detector.evidence()
        return fields


@final
class BudgetAlarm(Monitor):
    """Watches the losses themselves, which need no upper bound. A negative loss counts as 0."""

    name = "budget"
    stored = ("detector",)

    def __init__(self, config: CalibratorConfig, group: str | None, now: float) -> None:
        bets: Bets = _shared_bets(config.budget, config.max_loss, config.false_alarm_every, config.max_weight or 1.0)
        self.detector = Detector(bets)
        self._huge = min(bets.limit * 1e100, 1e300)  # which raises an alarm as surely as +∞, and can't make a NaN

    @classmethod
    def applies(cls, config: CalibratorConfig, group: str | None) -> bool:
        return config.risk_alarm and config.budget is not None and config.budget > 0

    def judged(self, window: "Window", observation: Observation, outcome: Outcome) -> None:
        loss = min(max(observation.value, 0.0), self._huge)
        if self.detector.observe(loss, observation.weight, observation.clock):
            window.raise_alarm("budget_alarm")

    def reset(self, window: "Window") -> None:
        self.detector.reset()

    def fields(self, window: "Window") -> Fields:
        return {
            "budget_alarms": self.detector.alarms,
            "budget_alarm_at": self.detector.alarm_at,
            "budget_evidence": self.detector.evidence(),
        }
