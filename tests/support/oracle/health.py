"""A window's health, as docs/health.md defines it. Every period is kept, and each rule looks at them afresh."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

from scipy import stats

from tests.support.oracle.mathematics import INF
from tests.support.oracle.periods import Period, Risk, effective_count, mean_of, recent_figures, total

RECENT = 20
SHORT_RUN = 6
BAD_IN_SHORT_RUN = 5
LONG_RUN = 60
FEWEST_USUAL = 10
MOST_USUAL = 200
CALM_PERIODS = 10
DAY = 86_400

HARMFUL = "missing", "over_budget"
CAUSES = "rejected", "dropped", "skipped", "unlabelled", "silent"
INCIDENTS = *HARMFUL, *CAUSES, "stalled", "collapsed", "worse", "shifted"
GRAVEST_FIRST = *HARMFUL, *CAUSES, "warming", "stalled", "collapsed", "worse", "shifted", "ok"

HEALTH_FIELDS = "health", "recent_", "groups_unhealthy", "groups_harmed"
"""How the names of the published fields begin that follow from periods."""


@dataclass
class Incident:
    onset: float
    threshold: float
    """The main one, before the onset."""
    figures: Callable[[], dict]
    """What is said of it now."""
    calm: int = 0
    periods: int = 0
    is_recorded: bool = False


class Usual:
    """The usual periods, and those that are held apart during an incident."""

    def __init__(self):
        self.periods, self.held, self.origin = [], [], None
        self.recovered_at, self.days = -INF, 0

    def consider(self, periods, is_in_incident):
        self.held = self.held if is_in_incident else []
        if len(periods) <= SHORT_RUN or not math.isfinite((period := periods[-1 - SHORT_RUN]).mean):
            return
        origin = self.periods[-1][1] if self.periods else period.start
        into = self.held if is_in_incident else self.periods
        if len(into) < FEWEST_USUAL or not 0 <= period.start - into[-1][0].start < min(
            (period.start - origin) / 10, 5040
        ):
            into.append((period, origin))

    def note_recovery(self, clock):
        if clock - self.recovered_at >= DAY / 2:
            self.days = 1 + self.days * (clock - self.recovered_at < 2 * DAY)
            self.recovered_at = clock
        if self.days >= 3:
            self.periods, self.held = self.periods + self.held, []

    def forget(self):
        self.periods, self.held, self.days = [], [], 0

    @property
    def kept(self):
        return [period for period, _ in self.periods[-MOST_USUAL:]]


class Health:
    """`record` is called with the fields of each incident, and of its end."""

    def __init__(self, settings, record, since=None):
        self._settings = settings
        self._record = record
        self._alpha = settings.main.alpha  # the target of the last period's risk
        self.incidents = {}
        self.state = "warming"
        self.since = since
        """None while it is the moment at which a worker made the window."""
        self.onset = 0
        self.last_case_at = INF
        self.stood = []
        """The main threshold after each observation since the last period closed."""
        self._usual = Usual()
        self._forget()

    @property
    def threshold(self):
        return self._thresholds[-1] if self._thresholds else INF

    def see_threshold(self, threshold, is_full, clock):
        """The main threshold, after an observation."""
        self._thresholds.append(threshold)
        if threshold < INF:
            self._last_finite = threshold
        elif self._has_been_finite:
            if self._settings.main.method != "aci":
                self._stall(clock)
        elif is_full:
            self._stall(clock)
        self.decide(clock)

    def see_too_few(self, is_empty, clock):
        """`max_age` has left fewer observations than the main threshold needs."""
        self._thresholds.append(INF)
        if is_empty or self._has_been_finite:
            self._stall(clock)
        self.decide(clock)

    def see_budget_alarm(self):
        self._budget_alarms.append(len(self._periods))

    def see_case(self, case):
        """Returns the period, if the case closes it."""
        self.last_case_at = case.clock
        self._has_judged |= case.threshold < INF
        if case.threshold == INF and not (self._has_judged and self._settings.main.method == "aci"):
            case = case._replace(loss=None)
        if case.value == INF:
            case = case._replace(value=self._largest, was_infinite=True)
        self._largest = max(self._largest, case.value)
        self._open.append(case)
        cases = effective_count([each.weight for each in self._open])
        if not self._settings.closes_period(self._open[0].clock, cases, case.clock):
            return None
        period = Period(self._open, self._settings)
        period.thresholds, self.stood = self.stood, [self.threshold]
        self._open = []
        self._close(period, case.clock)
        return period

    def take_over_from(self, old):
        usual = old._usual.kept
        if len(usual) >= FEWEST_USUAL and (len(self._periods) < SHORT_RUN or _worse(self._periods, usual)):
            self._usual.periods, self._usual.held = list(old._usual.periods), []
            self._borrowed_until = len(self._periods) + FEWEST_USUAL

    def reset(self, clock):
        self._thresholds.append(INF)
        self.stood.append(INF)
        self.end_all(clock, "it was reset")
        self._usual.forget()
        self._forget()
        self.decide(clock)

    def wind_back(self, clock):
        self.since = self.since and min(self.since, clock)
        self._open = [case._replace(clock=min(case.clock, clock)) for case in self._open]

    def verdict(self, threshold):
        """A threshold that is looked at only now and then may be published before it has been seen."""
        return "ok" if self.state == "warming" and threshold < INF else _health(self.state)

    def fields(self, threshold):
        fields = {"health": self.verdict(threshold), "recent_target": self._alpha, "health_onset": float(self.onset)}
        if self.since is not None:
            fields["health_since"] = self.since
        if self.state in INCIDENTS:
            fields |= {f"health_{name}": value for name, value in self._figures(self.state).items()}
        return fields | recent_figures(self._periods[-RECENT:], self._settings)

    def open(self, name, incident):
        self.incidents.setdefault(name, incident).calm = 0

    def review(self, name, found, clock):
        """`found` is the incident that would open now, or None. Says whether an open one has recovered."""
        if name in self.incidents:
            self.incidents[name].periods += 1
            self.incidents[name].calm += 1
        if found:
            self.open(name, found)
        has_recovered = name in self.incidents and self.incidents[name].calm == CALM_PERIODS
        if has_recovered:
            self.end(name, "recovery", clock)
        return has_recovered

    def review_change(self, name, found, usual, clock):
        if self.review(name, found, clock):
            usual.note_recovery(clock)
        elif self.ends_as_normal(name, clock):
            usual.periods, usual.held = usual.held, []

    def ends_as_normal(self, name, clock):
        incident = self.incidents.get(name)
        is_normal = incident and incident.periods >= 200 and clock - incident.onset >= 7 * DAY
        if is_normal:
            self.end(name, "new_normal", clock)
        return is_normal

    def end(self, name, type_, clock, **more):
        if self.incidents[name].is_recorded:
            self._write(type_, name, clock, **more)
        del self.incidents[name]

    def end_all(self, clock, why):
        for name in list(self.incidents):
            self.end(name, "ended", clock, detail=why)

    def decide(self, clock):
        applying = {*self.incidents, "ok"}
        if not self._has_been_finite and "stalled" not in self.incidents:
            applying.add("warming")
        state = min(applying & {*CAUSES} if "silent" in applying else applying, key=GRAVEST_FIRST.index)
        if _health(state) != _health(self.state):
            self.since = clock
        if state not in INCIDENTS or self.state not in INCIDENTS:
            self.onset = self.incidents[state].onset if state in INCIDENTS else 0
        self.state = state
        if state in INCIDENTS and not self.incidents[state].is_recorded:
            self.incidents[state].is_recorded = True
            self._write("incident", state, clock)

    @property
    def _has_been_finite(self):
        return self._last_finite < INF

    def _forget(self):
        self._open = []
        self._periods = []
        self._risks = []
        self._unrated = []  # the periods since the last risk
        self._budget_alarms = []  # the index of each one's period
        self._thresholds = []  # all that have stood since the last period closed
        self._last_finite = INF
        self._largest = -INF if self._settings.budget is None else self._settings.max_loss
        self._has_judged = False  # at a finite threshold
        self._borrowed_until = None

    def _close(self, period, clock):
        self._periods.append(period)
        self._alpha = period.alpha
        self._review_risk(period, clock)
        self.review("over_budget", self._over_budget(period), clock)

        if self._borrowed_until and self._borrowed_until <= len(self._periods) and "worse" not in self.incidents:
            self._usual.forget()
            self._borrowed_until = None
        is_held = self._borrowed_until or not {*HARMFUL, "collapsed", "worse"}.isdisjoint(self.incidents)
        self._usual.consider(self._periods, is_held)
        self.review("collapsed", not self._borrowed_until and collapsed(self._periods, self._usual.kept), clock)
        self.review_change("worse", _worse(self._periods, self._usual.kept), self._usual, clock)

        finite = [threshold < INF for threshold in self._thresholds]
        if "stalled" in self.incidents and finite and all(finite):
            self.end("stalled", "recovery", clock)
        elif self._has_been_finite and not any(finite):
            self._stall(clock)
        self._thresholds = self._thresholds[-1:] or [INF]
        self.decide(clock)

    def _review_risk(self, period, clock):
        settings = self._settings
        self._unrated.append(period)
        risk = Risk(self._unrated)
        is_rated = risk.cases >= settings.period_cases / (1 if settings.kind == "decision" else 2)
        if is_rated:
            self._risks.append(risk)
            self._unrated = []
        found = self._wrong_decisions(risk) if settings.kind == "decision" else None
        if is_rated:
            self.review("missing", _missing(self._risks, settings.risk_tolerance) or found, clock)
        elif found and period.losses:
            self.open("missing", found)
        latest = self._periods[-CALM_PERIODS:]
        if "missing" in self.incidents and len(latest) == CALM_PERIODS and not any(each.losses for each in latest):
            self.end("missing", "ended", clock, detail="no case has a risk any more")

    def _wrong_decisions(self, risk):
        cases = min(risk.cases, self._settings.period_cases)
        wrong = min(risk.mean * self._alpha, 1) * cases
        if not wrong > 0 or stats.beta.cdf(min(2 * self._alpha, 1), wrong, cases - wrong + 1) >= 0.001:
            return None
        later = len(self._risks)
        return Incident(risk.start, risk.threshold, lambda: _mean_figures([risk, *self._risks[later:]], 1))

    def _over_budget(self, period):
        settings = self._settings
        if settings.budget is None or settings.budget <= 0:
            return None
        if period.has_infinity and "over_budget" in self.incidents:
            return self.incidents["over_budget"]
        if settings.risk_alarm and not any(index >= len(self._periods) - LONG_RUN for index in self._budget_alarms):
            return None
        if is_mostly_outside(self._periods, -INF, 2 * settings.budget):
            return departure(self._periods, settings.budget, SHORT_RUN)
        runs = [run for run in (10, 20, LONG_RUN) if _is_surely_above(self._periods[-run:], 2, settings.budget)]
        return departure(self._periods, settings.budget, runs[0]) if runs else None

    def _stall(self, clock):
        periods, first = self._periods, len(self._periods)
        self.incidents.setdefault("stalled", Incident(clock, self._last_finite, lambda: _count(periods[first:])))

    def _write(self, type_, name, clock, **more):
        incident = self.incidents[name]
        main = self._settings.main
        fields = {"type": type_, "health": _health(name), "time": clock, "onset": incident.onset}
        fields |= {f"before:{main}": incident.threshold, f"after:{main}": self.threshold}
        self._record(fields | self._figures(name) | more)

    def _figures(self, name):
        figures = self.incidents[name].figures()
        if name == "missing":  # whose risks are multiples of their target
            figures |= {key: figures[key] * self._alpha for key in ("observed", "usual") if key in figures}
        return figures | {"cases": round(figures["cases"])} | ({"cause": name} if name in CAUSES else {})


def _health(state):
    return "blind" if state in CAUSES else state


def quantile(numbers, level):
    ascending = sorted(numbers)
    return ascending[math.floor(level * len(ascending))]


def is_mostly_outside(series, low, high):
    outside = [each.mean < low or each.mean > high for each in series[-SHORT_RUN:]]
    return len(series) >= SHORT_RUN and sum(outside) >= BAD_IN_SHORT_RUN


def _level(series):
    return total(each.mean for each in series) / len(series)


def _is_surely_above(series, standard_errors, limit):
    if len(series) < 10 or not _level(series[-10:]) > limit:
        return False
    variance = sum((each.mean - _level(series)) ** 2 for each in series) / (len(series) - 1)
    return _level(series) - standard_errors * math.sqrt(variance / len(series)) > limit


def _missing(risks, tolerance):
    if is_mostly_outside(risks, -INF, 2):
        return departure(risks, 1.0, SHORT_RUN)
    if _is_surely_above(risks[-20:], 3, 1 + tolerance):
        return departure(risks, 1.0, 20)
    if len(risks) >= LONG_RUN and _is_surely_above(risks[-LONG_RUN:], 2, 1 + tolerance):
        return departure(risks, 1.0, LONG_RUN)
    return None


def _worse(periods, usual):
    if len(usual) < FEWEST_USUAL:
        return None
    means = [period.mean for period in usual]
    median = quantile(means, 0.5)
    distance = median - quantile([period.least for period in usual], 0.5)
    if is_mostly_outside(periods, -INF, max(quantile(means, 0.9), median + distance / 2)):
        return departure(periods, median, SHORT_RUN)
    return None


def collapsed(periods, usual):
    if len(usual) < FEWEST_USUAL or len(periods) < SHORT_RUN or quantile([each.changes for each in usual], 0.5) < 5:
        return None
    values = [value for period in periods[-SHORT_RUN:] for value, _ in period.values] or [0.0]
    figures = {"observed": max(values) - min(values), "usual": quantile([period.range for period in usual], 0.25)}
    if figures["observed"] >= figures["usual"] / 10:
        return None
    first = len(periods) - SHORT_RUN
    return Incident(periods[first].start, periods[first].threshold, lambda: figures | _count(periods[first:]))


def departure(series, usual, latest):
    """An incident that began with the run of periods that is furthest past halfway from `usual` to the `latest`."""
    halfway = (usual + _level(series[-latest:])) / 2
    sign = -1 if halfway < usual else 1
    excesses = accumulate(sign * (each.mean - halfway) for each in reversed(series[-LONG_RUN:]))
    runs = {length: excess for length, excess in enumerate(excesses, 1) if excess > 0}
    first = len(series) - max(runs, key=runs.get, default=SHORT_RUN)
    return Incident(series[first].start, series[first].threshold, lambda: _mean_figures(series[first:], usual))


def _count(series):
    return {"cases": total(each.cases for each in series)}


def _mean_figures(series, usual):
    observed = mean_of([(each.mean, each.cases) for each in series])
    return _count(series) | ({} if math.isnan(observed) else {"observed": observed, "usual": usual})
