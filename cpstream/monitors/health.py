"""One verdict on a window: the gravest of its open incidents.

Theory of operation
-------------------
An *incident* is named after the health that it gives or, for `blind`, after its cause. Several may be open at once.
This monitor opens those that go by the window's own periods and its main threshold. `feed`, `labels` and `shift` open
the others through it.

    most of them   open when their rule holds, and recover after ten periods in which it doesn't
    stalled        opens when the main threshold is +∞ and should not be, and recovers once it has stayed finite
    silent         recovers with the next event. Meanwhile, incidents that need events for their evidence stand back

An incident goes into the record of changes when it first becomes the window's health, and then so does its end. One
that stays hidden behind a graver one is never recorded, so one cause gives one entry.
"""

import math
from collections import defaultdict
from typing import TYPE_CHECKING, Final, final

from cpstream.config import CalibratorConfig
from cpstream.containers import Log
from cpstream.events.decoded import Observation
from cpstream.monitors import symptoms
from cpstream.monitors.base import Change, Monitor, Outcome
from cpstream.monitors.periods import CASES, KEPT, Period, Periods, recent_fields
from cpstream.monitors.symptoms import LATEST, Incident
from cpstream.monitors.usual import FEWEST_USUAL, Usual
from cpstream.schema import DAY, Fields
from cpstream.wording import BLIND_CAUSES, HEALTHS

if TYPE_CHECKING:
    from cpstream.core.window import Window

_CALM_PERIODS: Final = 10
_PERIODS_TO_NORMAL: Final = 200  # and a week
_GRAVEST_FIRST: Final = [name for health in HEALTHS for name in (BLIND_CAUSES if health == "blind" else [health])]
_OF_VALUES: Final = ("missing", "over_budget", "collapsed", "worse")


@final
class Health(Monitor):
    name = "health"
    stored = (
        *("main", "state", "since", "onset", "incidents", "periods", "usual", "borrowed_until"),
        *("threshold", "last_finite", "was_finite", "was_infinite", "budget_alarm_in", "unjudged"),
    )
    is_slow = True

    def __init__(self, config: CalibratorConfig, group: str | None, now: float) -> None:
        self._config = config
        main = config.targets.methods[config.targets.main]
        self._position = config.targets.positions[config.targets.main]
        self._needs = main.needs
        self._allows_brief_infinity = main.gives_brief_infinity
        self.main = main.key
        self.state = "warming"
        """`ok`, `warming`, or the name of an incident."""
        self.since = now
        self.onset = 0.0
        """Of the first in an unbroken run of incidents."""
        self.incidents: dict[str, Incident] = defaultdict(Incident)
        """Those that are open, by name."""
        self.periods = Periods(config)
        self.just_closed: Period | None = None
        """The period that the last observation closed, if it did."""
        self.usual = Usual("usual")
        self.borrowed_until = 0  # the index of the period up to which those are the last live model's, if they are
        self.threshold = math.inf
        """The main one, when it was last looked at."""
        self.last_finite = math.inf  # which stays +∞ until there has been one since the start or a reset
        self.was_finite = False  # at any time in the open period
        self.was_infinite = False
        self.budget_alarm_in = -KEPT  # the index of the period that had the last one
        self.unjudged = 0  # periods in a row that have had no risk at all
        self._recent: Fields | None = None  # until the next period closes

    def is_in_incident(self) -> bool:
        return self.state in self.incidents

    def is_silent(self) -> bool:
        """It is asked at every event, and there is seldom an incident to look among."""
        return len(self.incidents) > 0 and "silent" in self.incidents

    def is_harmful(self) -> bool:
        return HEALTHS[_health_of(self.state)].is_harm

    def verdict(self, window: "Window") -> str:
        """Where offers are made only now and then, the published threshold may be finite before any offer is."""
        if self.state == "warming" and window.engine.thresholds()[self.main] < math.inf:
            return "ok"
        return _health_of(self.state)

    # Incidents. After a call of any of these, call `decide`.

    def open(self, name: str, incident: Incident) -> None:
        """Its rule holds. If it is open already, that keeps it open."""
        self.incidents.setdefault(name, incident).calm = 0

    def review(self, window: "Window", name: str, found: Incident | None, clock: float) -> bool:
        """A period has closed, and the rule has `found` an incident or none. Says whether an open one has recovered."""
        incident = self.incidents.get(name)
        if incident is not None:
            incident.periods += 1
            incident.calm += 1
        if found is not None:
            self.open(name, found)
        if incident is None or incident.calm < _CALM_PERIODS:
            return False
        self.end(window, name, "recovery", clock)
        return True

    def review_change(
        self, window: "Window", name: str, found: Incident | None, usual: Usual, levels: Log, clock: float
    ) -> None:
        """The same, for a change from the usual periods."""
        self._extend(name, levels)
        if self.review(window, name, found, clock):
            usual.note_recovery(clock)
        elif self.ends_as_normal(window, name, clock):
            usual.become(usual.held)

    def ends_as_normal(self, window: "Window", name: str, clock: float) -> bool:
        """End the incident if it has lasted a week and 200 periods, and say whether it has."""
        incident = self.incidents.get(name)
        if incident is None or incident.periods < _PERIODS_TO_NORMAL or (clock and clock - incident.onset < 7 * DAY):
            return False
        self.end(window, name, "new_normal", clock)
        return True

    def end(self, window: "Window", name: str, type_: str, clock: float, why: str = "") -> None:
        if self.incidents[name].is_recorded:
            self._record(window, type_, name, clock).detail = why
        del self.incidents[name]

    def end_all(self, window: "Window", clock: float, why: str) -> None:
        for name in list(self.incidents):
            self.end(window, name, "ended", clock, why)

    def decide(self, window: "Window", clock: float) -> None:
        """Take the gravest incident for the window's health, and record it if it is new."""
        is_warming = self.last_finite == math.inf and "stalled" not in self.incidents
        state = "ok"
        for name in BLIND_CAUSES if self.is_silent() else _GRAVEST_FIRST:
            if state == "ok" and (name in self.incidents or (name == "warming" and is_warming)):
                state = name
        incident = self.incidents.get(state)
        self.onset = 0.0 if incident is None else self.onset or incident.onset
        if _health_of(state) != _health_of(self.state):
            self.since = clock
        self.state = state
        if incident is not None and not incident.is_recorded:
            incident.is_recorded = True
            self._record(window, "incident", state, clock)

    def take_over_from(self, old: "Health") -> None:
        """Its model has been promoted. Unless that is known to be no worse, it goes by the old one's usual periods."""
        levels = self.periods.levels
        if old.usual.is_known() and (len(levels) < LATEST or old.usual.worse(levels) is not None):
            self.usual.become(old.usual.log)
            self.borrowed_until = levels.end + FEWEST_USUAL

    # As a monitor

    def entered(self, window: "Window", observation: Observation, outcome: Outcome) -> None:
        if window.has_new_offer:
            self._note_threshold(window)
        if observation.is_holdout:
            self.just_closed = None
            return
        for change in window.records:
            if change.type == "budget_alarm":
                self.budget_alarm_in = self.periods.levels.end
        period = self.periods.add(observation, outcome)
        self.just_closed = period
        if period is not None:
            self._recent = None
            self._review_risk(window, period)
            self._review_budget(window, period)
            self._review_values(window)
            self._review_stall(window, period)
            self.decide(window, window.updated_at)

    def ageing(self, window: "Window", first: int) -> None:
        """The moment at which the window became too small, or else empty, must not depend on when this is called."""
        last_needed = window.log.end - self._needs
        if window.engine.first <= last_needed < first:
            self._note_too_few(window, last_needed)
        if first == window.log.end and window.group is None:  # a group that is empty goes
            self._note_too_few(window, first - 1)

    def reset(self, window: "Window") -> None:
        self.threshold = math.inf
        self.usual.reset()
        self._start_again(window, "it was reset")

    def wind_back(self, clock: float) -> None:
        self.since = min(self.since, clock)
        self.periods.open.start = min(self.periods.open.start, clock)

    def restored(self, window: "Window") -> None:
        """Under another main threshold, it starts afresh."""
        for name, monitor in (("shifted", "shift"), ("unlabelled", "labels")):
            if name in self.incidents and monitor not in window.monitors:
                self.end(window, name, "ended", window.updated_at, "the settings have changed")
        if self.main != self._config.main_key:
            self._start_again(window, "the main threshold has changed")
            self.main = self._config.main_key
            self.since = window.updated_at
            self.periods.alpha = self.periods.main_alpha
        self.decide(window, window.updated_at)

    def fields(self, window: "Window") -> Fields:
        if self._recent is None:
            config = self._config
            self._recent = recent_fields(self.periods.levels, config.confidence, config.rules.max_judged_loss)
        fields: Fields = {"health": self.verdict(window), "health_since": self.since, "health_onset": self.onset}
        fields["recent_target"] = self.periods.alpha
        fields.update(self._recent)
        if not math.isnan(self.periods.served):
            fields["served"] = self.periods.served
        if self.is_in_incident():
            fields.update({"health_" + name: value for name, value in self._figures(self.state).items()})
        return fields

    def _start_again(self, window: "Window", why: str) -> None:
        self.end_all(window, window.updated_at, why)
        self.periods.reset()
        self.threshold = math.inf
        self.last_finite = math.inf
        self.was_finite = False
        self.was_infinite = False
        self.budget_alarm_in = -KEPT
        self.borrowed_until = 0
        self.unjudged = 0
        self._recent = None
        self.decide(window, window.updated_at)

    # The rules that go by the window's periods

    def _review_risk(self, window: "Window", period: Period) -> None:
        periods = self.periods
        found = None if self._config.rules.judges_every_case else symptoms.wrong_decisions(periods)
        if periods.rate():
            self._extend("missing", periods.risks)
            found = symptoms.missing(periods.risks, self._config.risk_tolerance) or found
            self.review(window, "missing", found, window.updated_at)
        elif found is not None and period.risk().weight:
            self.open("missing", found)
        self.unjudged = 0 if period.risk().weight else self.unjudged + 1
        if self.unjudged >= _CALM_PERIODS and "missing" in self.incidents:
            self.end(window, "missing", "ended", window.updated_at, "no case has a risk any more")

    def _review_budget(self, window: "Window", period: Period) -> None:
        """It asks for a budget alarm within the last 60 periods too, where there is that alarm."""
        budget = self._config.budget or 0.0
        levels = self.periods.levels
        has_alarm = not self._config.risk_alarm or levels.end - self.budget_alarm_in <= KEPT
        found = symptoms.over_budget(levels, budget) if budget > 0 and has_alarm else None
        if found is None and period.has_infinity and budget > 0:
            found = self.incidents.get("over_budget")
        self._extend("over_budget", levels)
        self.review(window, "over_budget", found, window.updated_at)

    def _review_values(self, window: "Window") -> None:
        levels = self.periods.levels
        clock = window.updated_at
        if 0 < self.borrowed_until <= levels.end and "worse" not in self.incidents:
            self.usual.reset()
            self.borrowed_until = 0
        self.usual.consider(levels, self.borrowed_until > 0 or any(name in self.incidents for name in _OF_VALUES))
        if "collapsed" in self.incidents:  # whose figure is a range, and not a mean
            self.incidents["collapsed"].cases += levels.get(levels.end - 1, CASES)
        self.review(window, "collapsed", None if self.borrowed_until else self.usual.collapsed(levels), clock)
        self.review_change(window, "worse", self.usual.worse(levels), self.usual, levels, clock)

    def _extend(self, name: str, series: Log) -> None:
        if name in self.incidents:
            self.incidents[name].extend(series)

    # The rule that goes by the main threshold

    def _note_threshold(self, window: "Window") -> None:
        self.threshold = window.engine.offer()[self._position]
        if self.threshold < math.inf:
            was_warming = self.last_finite == math.inf
            self.was_finite = True
            self.last_finite = self.threshold
            if was_warming:
                self.decide(window, window.updated_at)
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

    def _stall(self, window: "Window", clock: float) -> None:
        if "stalled" not in self.incidents:
            self.open("stalled", Incident(clock, 0.0, self.last_finite))
            self.decide(window, clock)

    def _review_stall(self, window: "Window", period: Period) -> None:
        incident = self.incidents.get("stalled")
        if incident is not None:
            incident.cases += period.cases
            if self.was_finite and not self.was_infinite:
                self.end(window, "stalled", "recovery", window.updated_at)
        elif not self.was_finite and self.last_finite < math.inf:
            self._stall(window, window.updated_at)
        self.was_finite = self.threshold < math.inf
        self.was_infinite = not self.was_finite

    # What is said of an incident

    def _record(self, window: "Window", type_: str, name: str, clock: float) -> Change:
        incident = self.incidents[name]
        change = Change(type_, {self.main: incident.threshold}, {self.main: self.threshold})
        change.at = clock
        change.figures = {"health": _health_of(name), "onset": incident.onset, **self._figures(name)}
        window.records.append(change)
        return change

    def _figures(self, name: str) -> Fields:
        incident = self.incidents[name]
        figures: Fields = {"cases": float(round(incident.cases))}
        unit = self.periods.alpha if name == "missing" else 1.0  # as risks are kept as multiples of their target
        if not math.isnan(incident.observed):
            figures["observed"] = incident.observed * unit
            figures["usual"] = incident.usual * unit
        if name in BLIND_CAUSES:
            figures["cause"] = name
        return figures


def _health_of(state: str) -> str:
    return "blind" if state in BLIND_CAUSES else state
