"""The timeline: an entry for each of a window's periods, with what it takes to draw it under later settings."""

import math
from typing import TYPE_CHECKING, final

from cpstream.config import CalibratorConfig
from cpstream.events.decoded import Observation
from cpstream.monitors.base import Monitor, Outcome
from cpstream.monitors.periods import Period
from cpstream.schema import Fields, spell_id

if TYPE_CHECKING:
    from cpstream.core.window import Window


@final
class Timeline(Monitor):
    """It follows `Health`, which cuts the periods. For a pooled window of kind `loss`, an entry costs O(n).

    A group has entries if it is exported, or has had an incident. All that it counts is since the last period closed.
    """

    name = "timeline"
    stored = ("low", "high", "infinite", "unused", "unlabelled", "has_had_incident")

    def __init__(self, config: CalibratorConfig, group: str | None, now: float) -> None:
        self._main = config.targets.main
        self.has_had_incident = False
        self._start(math.inf, -math.inf)

    def _start(self, low: float, high: float) -> None:
        self.low = low
        self.high = high  # with `low`: of the main thresholds that have stood
        self.infinite = 0.0
        self.unused = 0.0
        self.unlabelled = 0.0

    @classmethod
    def applies(cls, config: CalibratorConfig, group: str | None) -> bool:
        return config.timeline > 0

    def lost(self, window: "Window", cause: str, count: int, clock: float) -> None:
        if cause == "unlabelled":
            self.unlabelled += float(count)
        else:
            self.unused += float(count)

    def judged(self, window: "Window", observation: Observation, outcome: Outcome) -> None:
        judged_at = outcome.thresholds[self._main] if math.isnan(observation.served) else observation.served
        self.infinite += 1.0 if judged_at == math.inf else 0.0

    def entered(self, window: "Window", observation: Observation, outcome: Outcome) -> None:
        health = window.health
        self.low = min(self.low, health.threshold)
        self.high = max(self.high, health.threshold)
        period = health.just_closed
        if period is None:
            return
        self.has_had_incident = self.has_had_incident or health.is_in_incident()
        if window.is_exported or self.has_had_incident:
            window.timeline.append(self._entry(window, period))
        self._start(health.threshold, health.threshold)

    def reset(self, window: "Window") -> None:
        self.high = math.inf

    def _entry(self, window: "Window", period: Period) -> Fields:
        health = window.health
        risk = period.risk()
        entry: Fields = {"start": period.start, "time": window.updated_at, "id": spell_id(window.last_id)}
        entry.update({"n": len(window), "cases": period.cases, "judged": risk.weight, "infinite": self.infinite})
        entry.update({"health": health.verdict(window), "main": health.main, "target": health.periods.alpha})
        means = {"risk": risk, "mean": period.values, "size": period.sizes, "served": period.served}
        entry.update({name: total.mean() for name, total in means.items() if not math.isnan(total.mean())})
        if window.kind.is_weighted:
            entry["effective"] = risk.effective_count()

        thresholds = window.engine.thresholds()
        entry.update({"threshold:" + key: threshold for key, threshold in thresholds.items()})
        entry["threshold_low"] = min(self.low, thresholds[health.main])
        entry["threshold_high"] = max(self.high, thresholds[health.main])
        if window.group is None:
            entry.update({"unused": self.unused, "unlabelled": self.unlabelled})
            summary = window.kind.summarise(window.engine.values(), window.engine.weights())
            entry.update({name: summary[name] for name in ("lplus_bound", "budget") if name in summary})
            if window.config.proxy:
                entry["proxy_bound"] = window.monitors["proxies"].fields(window)["proxy_bound"]
        return entry
