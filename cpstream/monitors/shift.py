"""Whether a model's predictions have changed, which shows long before their labels come."""

import math
from typing import TYPE_CHECKING, Final, final

from cpstream.config import CalibratorConfig
from cpstream.containers import Log
from cpstream.events.decoded import Case, Forecast, Observation, Prediction
from cpstream.monitors.base import Monitor
from cpstream.monitors.periods import SPREADS, Pace, Period, append_period
from cpstream.monitors.usual import Usual

if TYPE_CHECKING:
    from cpstream.core.window import Window

_LARGEST: Final = 1e100  # predictions are clipped to it, so that their means stay finite


@final
class Shift(Monitor):
    """Opens the incident `shifted`. It watches one number of each prediction, or each proxy, in periods of its own."""

    name = "shift"
    stored = ("open", "levels", "usual")

    def __init__(self, config: CalibratorConfig, group: str | None, now: float) -> None:
        self._pace = Pace(config)
        self._of_certainty = not config.rules.judges_every_case
        self._of_proxies: bool = config.proxy
        self.open = Period()
        self.levels = Log(SPREADS, name="predictions")
        self.usual = Usual("usual_predictions")

    @classmethod
    def applies(cls, config: CalibratorConfig, group: str | None) -> bool:
        return group is None and (config.label_timeout is not None or config.proxy)

    def arrived(self, window: "Window", case: Case, clock: float) -> None:
        watched = math.nan if isinstance(case, Observation) else case.proxy
        if not self._of_proxies and isinstance(case, (Prediction, Observation)) and case.forecast is not None:
            watched = self._watched(case.forecast)
        if math.isnan(watched) or case.is_holdout:
            return
        health = window.health
        period = self.open
        period.add(watched, 1.0, health.threshold, clock)
        if self._pace.is_over(period.start, period.cases, clock):
            self.open = Period()
            append_period(self.levels, period.spread())
            self.usual.consider(self.levels, "shifted" in health.incidents)
            health.review_change(window, "shifted", self.usual.shifted(self.levels), self.usual, self.levels, clock)
            health.decide(window, clock)

    def reset(self, window: "Window") -> None:
        self.open = Period()
        self.levels.forget_before(self.levels.end)
        self.usual.reset()

    def wind_back(self, clock: float) -> None:
        self.open.start = min(self.open.start, clock)

    def _watched(self, forecast: Forecast) -> float:
        """The point, the middle of two quantiles, the certainty, the second of two probabilities, or the top one."""
        probs = forecast.probs
        if self._of_certainty or not len(probs):
            return _clipped(forecast.lower) / 2 + _clipped(forecast.upper) / 2
        if len(probs) == 2:
            return probs[1]
        top = -math.inf
        for chance in probs:
            top = max(top, chance)
        return top


def _clipped(number: float) -> float:
    return min(max(number, -_LARGEST), _LARGEST)
