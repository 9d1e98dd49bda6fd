"""`blind` and `shifted`, as docs/health.md defines them. Everything is kept, and each rule looks at it afresh."""

import math
import statistics
from dataclasses import dataclass

from tests.support.oracle.health import (
    DAY,
    FEWEST_USUAL,
    SHORT_RUN,
    Incident,
    Usual,
    collapsed,
    departure,
    is_mostly_outside,
    quantile,
)
from tests.support.oracle.mathematics import INF
from tests.support.oracle.periods import Case, Period


def third_longest(gaps, least):
    """Of the (end, length) of each gap, as of the last one's end. It is 0 unless it is over a third of `least`."""
    recent = sorted(length for end, length in gaps if end >= gaps[-1][0] - 30 * DAY and 3 * length > least)
    return recent[-3] if len(recent) >= 3 else 0


def too_long(gaps, least):
    return max(3 * third_longest(gaps, least), least)


def is_surely_above(periods, limit):
    """Of [bad, all] in each period, where each counts 5% less than the next."""
    bad, count = (sum(0.95**age * period[part] for age, period in enumerate(reversed(periods))) for part in (0, 1))
    return bad >= 10 and bad > limit * count + 3 * math.sqrt(count * limit * (1 - limit))


class Share:
    def __init__(self):
        self.periods = [[0, 0]]
        self.run = []  # (clock, bad, all) since the first bad one after a calm period

    def add(self, bad, count, clock):
        self.periods[-1] = [self.periods[-1][0] + bad, self.periods[-1][1] + count]
        self.run += [(clock, bad, count)] if bad or self.run else []

    def close(self, limit, is_in_incident):
        bad, count = self.periods[-1]
        self.periods.append([0, 0])
        self.run = self.run if is_in_incident or bad > limit * count else []
        return bad > limit * count

    def figures(self):
        cases = sum(count for *_, count in self.run)
        return {"cases": cases, "observed": sum(bad for _, bad, _ in self.run) / cases}


class Feed:
    """Events that are used, lost or absent."""

    def __init__(self, settings, health):
        self._settings, self._health = settings, health
        self._limit = max(settings.main.alpha / settings.top / 2, 0.005)
        self.heard_at = INF
        self._gaps, self._runs = [], []
        self.reset(INF)

    def reset(self, clock):
        self.heard_at = clock if self.heard_at < INF else INF
        self._shares = {"rejected": Share(), "dropped": Share()}
        self._open = []  # the clock of each event in the period
        self._skipped = 0
        self._said = {}

    @property
    def silence_limit(self):
        return self._settings.max_silence or too_long(self._gaps, 3600)

    @property
    def deadline(self):
        return INF if "silent" in self._health.incidents else self.heard_at + self.silence_limit

    def fall_silent(self):
        deadline = self.deadline
        self._health.open("silent", Incident(self.heard_at, self._health.threshold, lambda: {"cases": 0}))
        self._health.decide(deadline)

    def hear(self, clock):
        self._gaps.append((clock, clock - self.heard_at))
        self._runs.append((clock, self._skipped))
        self.heard_at, self._skipped = clock, 0
        if "silent" in self._health.incidents:
            self._health.end("silent", "recovery", clock)
            self._health.decide(clock)
        self.count(None, clock)

    def skip(self, clock):
        health, limit = self._health, too_long(self._runs, 10 * self._settings.period_cases)
        self._skipped += 1
        if self._skipped >= limit or "silent" in health.incidents:
            if "skipped" not in health.incidents:
                self._said["skipped"] = {"cases": 0, "usual": limit}
            said = self._said["skipped"]
            said["observed"] = said["cases"] = max(said["cases"], self._skipped)
            health.open("skipped", Incident(min(self.heard_at, clock), health.threshold, said.copy))
        health.decide(clock)

    def count(self, cause, clock):
        health = self._health
        self._open.append(clock)
        closes = self._settings.closes_period(min(self._open), len(self._open), clock)
        for name, share in self._shares.items():
            share.add(cause == name, 1, clock)
            if cause == name and name not in health.incidents and is_surely_above(share.periods, self._limit):
                said = self._said[name] = {"usual": self._limit}
                health.open(name, Incident(share.run[0][0], health.threshold, said.copy))
            if name in health.incidents and (closes or cause == name):
                self._said[name].update(share.figures())
            if closes:
                is_bad = share.close(self._limit, name in health.incidents)
                if health.review(name, is_bad and health.incidents.get(name), clock):
                    self._shares[name] = Share()
        if closes:
            self._open = []
            health.review("skipped", None, clock)
        health.decide(clock)


@dataclass
class Cohort:
    start: float
    size: int = 0
    labels: int = 0


class Labels:
    """Predictions, and the late labels that they get."""

    def __init__(self, settings, health):
        self._settings, self._health = settings, health
        self._gaps = []
        self.reset()

    def reset(self):
        self._predictions = []  # their clocks
        self._labels = []  # (clock, delay, how many predictions there had been)
        self._open, self._cohorts, self._usual = [], [], []
        self._share, self._is_low = Share(), False

    def predict(self, clock):
        cohorts = self._cohorts
        if self._settings.label_default is None:
            if not cohorts or (clock > self._predictions[-1] and self._is_full(cohorts[-1], clock)):
                cohorts.append(Cohort(clock))
            cohorts[-1].size += 1
        self._predictions.append(clock)
        self._open.append(clock)
        if self._settings.closes_period(min(self._open), len(self._open), clock):
            self._open = []
            self._review(clock)

    def label(self, predicted_at, clock):
        if self._labels:
            self._gaps.append((clock, clock - self._labels[-1][0]))
        self._labels.append((clock, None if predicted_at is None else clock - predicted_at, len(self._predictions)))
        for cohort in [each for each in self._cohorts if predicted_at is not None and each.start <= predicted_at][-1:]:
            cohort.labels += 1

    @property
    def _before_last_label(self):
        return self._labels[-1][2] if self._labels else 0

    @property
    def _rate(self):
        return (len(self._labels) + 1) / (self._before_last_label + 30)

    @property
    def _delay(self):
        settings, delays = self._settings, [delay for _, delay, _ in self._labels if delay is not None]
        if not delays:
            return settings.label_timeout
        pause = max(third_longest(self._gaps, 3600), settings.period)
        return min(statistics.fmean(delays) + 2 * statistics.pstdev(delays) + pause, settings.label_timeout)

    @property
    def _usual_share(self):
        return sum(min(each.labels, each.size) for each in self._usual) / sum(each.size for each in self._usual)

    def _is_full(self, cohort, clock):
        is_large = cohort.size >= 5000 or cohort.size * self._rate >= 50
        return is_large and len(self._cohorts) < 24 and clock - cohort.start >= self._delay / 8

    def _review(self, clock):
        settings, health = self._settings, self._health
        last = self._labels[-1][0] if self._labels else self._predictions[0] + settings.label_timeout
        mature = max(last - self._delay if self._labels else 0, clock - settings.label_timeout)
        while len(self._cohorts) > 1 and self._cohorts[1].start < mature:
            self._close(self._cohorts.pop(0))

        waiting = len(self._predictions) - self._before_last_label
        has_stopped = clock - last > (settings.max_silence or too_long(self._gaps, 3600)) and waiting * self._rate >= 15
        said = None
        if has_stopped:
            onset = last if self._labels else self._predictions[0]
            overall = min(len(self._labels) / max(self._before_last_label, 1), 1)
            said = {"cases": waiting, "observed": 0.0, "usual": self._usual_share if self._usual else overall}
        elif self._is_low:
            onset = self._share.run[0][0]
            said = self._share.figures() | {"usual": self._usual_share}
            said["observed"] = 1 - said["observed"]
        if said and "unlabelled" in health.incidents:
            self._said.update(cases=said["cases"], observed=said["observed"])
        elif said:
            self._said = said
        if health.review("unlabelled", said and Incident(onset, health.threshold, self._said.copy), clock):
            self._share = Share()
        elif said and not has_stopped and health.ends_as_normal("unlabelled", clock):
            self.reset()
        health.decide(clock)

    def _close(self, cohort):
        is_usual = len(self._usual) < 5
        if not is_usual:
            limit, is_open = 1 - 0.8 * self._usual_share, "unlabelled" in self._health.incidents
            self._share.add(max(cohort.size - cohort.labels, 0), cohort.size, cohort.start)
            is_above = is_surely_above(self._share.periods, limit)
            is_bad = self._share.close(limit, is_open)
            self._is_low = is_above and is_bad
            is_usual = not is_bad and not is_open
        if is_usual:
            self._usual.append(cohort)


class Shift:
    def __init__(self, settings, health):
        self._settings, self._health = settings, health
        self._usual = Usual()
        self.reset()

    def reset(self):
        self._open, self._periods = [], []
        self._usual.forget()

    def wind_back(self, clock):
        self._open = [case._replace(clock=min(case.clock, clock)) for case in self._open]

    def see(self, number, clock):
        self._open.append(Case(clock, 1, number, self._health.threshold, None))
        if self._settings.closes_period(self._open[0].clock, len(self._open), clock):
            self._periods.append(Period(self._open, self._settings))
            self._open = []
            self._usual.consider(self._periods, "shifted" in self._health.incidents)
            self._health.review_change("shifted", self._shifted(self._usual.kept), self._usual, clock)
            self._health.decide(clock)

    def _shifted(self, usual):
        if len(usual) < FEWEST_USUAL:
            return None
        low, median, high = (quantile([period.mean for period in usual], level) for level in (0.05, 0.5, 0.95))
        margin = max((high - low) / 2, quantile([period.range for period in usual], 0.5) / 10)
        if is_mostly_outside(self._periods, low - margin, high + margin) or collapsed(self._periods, usual):
            return departure(self._periods, median, SHORT_RUN)
        return None
