"""One verdict on a window, from its main threshold and its periods.

Theory of operation
-------------------
Five kinds of *incident* may be open at once. The window's health is the first in `HEALTHS` that applies.

    missing, over_budget, collapsed, worse   open when a period closes and their rule in `symptoms` holds.
                                             They end after ten periods in which it doesn't.
    stalled                                  opens when the main threshold is +∞ and should not be.
                                             It ends once the threshold has stayed finite for a whole period.

An incident goes into the record of changes when it first becomes the window's health, and then so does its end. One
that stays hidden behind a graver one is never recorded, so one cause gives one entry.
"""

import math
from collections import defaultdict
from typing import TYPE_CHECKING, Final, final

from cpstream.config import CalibratorConfig
from cpstream.events.decoded import Observation
from cpstream.monitors.base import Change, Monitor, Outcome
from cpstream.monitors.periods import CASES, KEPT, Period, Periods, recent_fields
from cpstream.monitors.symptoms import Incident, Usual, above_target
from cpstream.schema import Fields
from cpstream.wording import HEALTHS

if TYPE_CHECKING:
    from cpstream.core.window import Window

_CALM_PERIODS: Final = 10


@final
class Health(Monitor):
    name = "health"
    stored = (
        *("main", "state", "since", "incidents", "periods", "usual"),
        *("threshold", "last_finite", "was_finite", "was_infinite", "budget_alarm_in"),
    )

    def __init__(self, config: CalibratorConfig, group: str | None, now: float) -> None:
        self._config = config
        main = config.targets.methods[config.targets.main]
        self._position = config.targets.positions[config.targets.main]
        self._needs = main.needs
        self._allows_brief_infinity = main.gives_brief_infinity
        self.main = main.key
        self.state = "warming"
        self.since = now
        self.incidents: dict[str, Incident] = defaultdict(Incident)
        """Those that are open, by their state."""
        self.periods = Periods(config)
        self.just_closed: Period | None = None
        """The period that the last observation closed, if it did."""
        self.usual = Usual()
        self.threshold = math.inf  # the main one, when it was last looked at
        self.last_finite = math.inf  # which stays +∞ until there has been one since the start or a reset
        self.was_finite = False  # at any time in the open period
        self.was_infinite = False
        self.budget_alarm_in = -KEPT  # the index of the period that had the last one
        self._recent: Fields | None = None  # until the next period closes

    def is_in_incident(self) -> bool:
        return self.state in self.incidents

    def is_harmful(self) -> bool:
        return HEALTHS[self.state].is_harm

    def verdict(self, window: "Window") -> str:
        """Where offers are made only now and then, the published threshold may be finite before any offer is."""
        if self.state == "warming" and window.engine.thresholds()[self.main] < math.inf:
            return "ok"
        return self.state

    def entered(self, window: "Window", observation: Observation, outcome: Outcome) -> None:
        if window.has_new_offer:
            self._note_threshold(window)
        if observation.is_holdout:
            self.just_closed = None
            return
        for change in window.records:
            if change.type == "budget_alarm":
                self.budget_alarm_in = self.periods.levels.end
        risks = self.periods.risks.end
        self.just_closed = self.periods.add(observation, outcome)
        if self.just_closed is not None:
            self._review(window, has_new_risk=self.periods.risks.end > risks)

    def ageing(self, window: "Window", first: int) -> None:
        """The moment at which the window became too small, or else empty, must not depend on when this is called."""
        last_needed = window.log.end - self._needs
        if window.engine.first <= last_needed < first:
            self._note_too_few(window, last_needed)
        if first == window.log.end and window.group is None:  # a group that is empty goes
            self._note_too_few(window, first - 1)

    def reset(self, window: "Window") -> None:
        self.threshold = math.inf
        for state in list(self.incidents):
            self._end(window, state)
        self.usual.reset()
        self._start_again()
        self._decide(window, window.updated_at)

    def wind_back(self, clock: float) -> None:
        self.since = min(self.since, clock)
        self.periods.open.start = min(self.periods.open.start, clock)

    def restored(self, window: "Window") -> None:
        """Under another main threshold, it starts afresh."""
        if self.main != self._config.main_key:
            self.main = self._config.main_key
            self.state = "warming"
            self.since = window.updated_at
            self.periods.alpha = self.periods.main_alpha
            self._start_again()

    def fields(self, window: "Window") -> Fields:
        if self._recent is None:
            config = self._config
            self._recent = recent_fields(self.periods.levels, config.confidence, config.rules.max_judged_loss)
        fields: Fields = {"health": self.verdict(window), "health_since": self.since}
        fields["recent_target"] = self.periods.alpha
        fields.update(self._recent)
        if self.is_in_incident():
            for name, value in self._figures(self.state).items():
                if name in ("observed", "usual"):
                    fields["health_" + name] = value
        return fields

    def _start_again(self) -> None:
        self.incidents.clear()
        self.periods.reset()
        self.threshold = math.inf
        self.last_finite = math.inf
        self.was_finite = False
        self.was_infinite = False
        self.budget_alarm_in = -KEPT
        self._recent = None

    def _note_threshold(self, window: "Window") -> None:
        self.threshold = window.engine.offer()[self._position]
        if self.threshold < math.inf:
            self.was_finite = True
            self.last_finite = self.threshold
            if self.state == "warming":
                self._decide(window, window.updated_at)
            return
        self.was_infinite = True
        if self.last_finite < math.inf:
            if not self._allows_brief_infinity:
                self._stall(window, window.updated_at)
        elif len(window) == window.size:
            self._stall(window, window.updated_at)

    def _note_too_few(self, window: "Window", leaving: int) -> None:
        """The window is too small for the main threshold once the observation of this index has aged out."""
        self.threshold = math.inf
        self.was_infinite = True
        if leaving == window.log.end - 1 or self.last_finite < math.inf:
            self._stall(window, window.leaves_at(leaving))

    def _review(self, window: "Window", has_new_risk: bool) -> None:
        """A period has closed."""
        levels = self.periods.levels
        self._recent = None
        self.usual.consider(levels)
        if has_new_risk:
            self._update(window, "missing", above_target(self.periods.risks, 1.0, self._config.risk_tolerance))
        self._update(window, "over_budget", self._over_budget())
        self._update(window, "collapsed", self.usual.collapsed(levels))
        self._update(window, "worse", self.usual.worse(levels))
        self._review_stall(window)
        self._decide(window, window.updated_at)

    def _over_budget(self) -> Incident | None:
        """It asks for a budget alarm within the last 60 periods too, where there is that alarm."""
        config = self._config
        levels = self.periods.levels
        if config.budget is None or config.budget <= 0:
            return None
        if config.risk_alarm and levels.end - self.budget_alarm_in > KEPT:
            return None
        return above_target(levels, config.budget, config.risk_tolerance)

    def _update(self, window: "Window", state: str, found: Incident | None) -> None:
        incident = self.incidents.get(state)
        if incident is None:
            if found is not None:
                self.incidents[state] = found
            return
        if state == "collapsed":  # whose figure is a range, and not a mean
            incident.cases += self.periods.levels.get(self.periods.levels.end - 1, CASES)
        else:
            incident.extend(self.periods.risks if state == "missing" else self.periods.levels)
        incident.calm = incident.calm + 1 if found is None else 0
        if incident.calm >= _CALM_PERIODS:
            self._end(window, state)

    def _stall(self, window: "Window", clock: float) -> None:
        if "stalled" not in self.incidents:
            self.incidents["stalled"] = Incident(clock, 0.0, self.last_finite)
            self._decide(window, clock)

    def _review_stall(self, window: "Window") -> None:
        incident = self.incidents.get("stalled")
        if incident is not None:
            incident.cases += self.periods.levels.get(self.periods.levels.end - 1, CASES)
            if self.was_finite and not self.was_infinite:
                self._end(window, "stalled")
        elif not self.was_finite and self.last_finite < math.inf:
            self._stall(window, window.updated_at)
        self.was_finite = self.threshold < math.inf
        self.was_infinite = not self.was_finite

    def _end(self, window: "Window", state: str) -> None:
        if self.incidents[state].is_recorded:
            self._record(window, "recovery", state, window.updated_at)
        del self.incidents[state]

    def _decide(self, window: "Window", clock: float) -> None:
        is_warming = self.last_finite == math.inf and "stalled" not in self.incidents
        state = "ok"
        for candidate in reversed(list(HEALTHS)):
            if candidate in self.incidents or (candidate == "warming" and is_warming):
                state = candidate
        if state != self.state:
            self.state = state
            self.since = clock
        incident = self.incidents.get(state)
        if incident is not None and not incident.is_recorded:
            incident.is_recorded = True
            self._record(window, "incident", state, clock)

    def _record(self, window: "Window", type_: str, state: str, clock: float) -> None:
        change = Change(type_, {self.main: self.incidents[state].threshold}, {self.main: self.threshold})
        change.at = clock
        change.figures = {"health": state, **self._figures(state)}
        window.records.append(change)

    def _figures(self, state: str) -> dict[str, float]:
        incident = self.incidents[state]
        figures = {"onset": incident.onset, "cases": float(round(incident.cases))}
        unit = self.periods.alpha if state == "missing" else 1.0  # as risks are kept as multiples of their target
        if not math.isnan(incident.observed):
            figures["observed"] = incident.observed * unit
            figures["usual"] = incident.usual * unit
        return figures
