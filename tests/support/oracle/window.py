"""One rolling window: its observations, its thresholds, and how they have fared.

An *offer* is a tuple that starts with a threshold. An adaptive method adds what it needs to learn from it later.
"""

import math
from collections import Counter
from typing import Any, NamedTuple

from tests.support import slow_methods
from tests.support.oracle import mathematics
from tests.support.oracle.alarms import DriftAlarm, RiskAlarm
from tests.support.oracle.health import Health
from tests.support.oracle.mathematics import INF, StepCurve, curve_threshold, scalar_threshold
from tests.support.oracle.periods import Case, effective_count, mean_of, weight_of
from tests.support.oracle.settings import ADAPTIVE

NO_OFFER = (INF,) * 16  # longer than any method's own


class Row(NamedTuple):
    serial: int
    """Its place among all of its model's observations."""
    time: float
    value: Any
    weight: float


def too_old(time, clock, settings):
    return settings.max_age is not None and time < clock - (settings.max_age + 1e-6)


class Window:
    def __init__(self, settings, record, group=None, clock=None):
        """`record` is called with the group and the fields of each incident and recovery."""
        self._settings, self.group = settings, group
        self.health = Health(settings, lambda fields: record(group, fields), clock)
        self.events, self.newest, self.last_id, self.updated_at = 0, None, "0-0", None
        self._infinite = 0  # since the last period closed
        self._totals = Counter()  # by (field, target)
        watched = settings.drift and (group is None or settings.drift_groups)
        self.drift = DriftAlarm(group, settings) if watched else None
        limits = {
            target: target.alpha * (1 + settings.risk_tolerance) for target in [*settings.targets, settings.served]
        }
        if settings.budget is not None and settings.budget > 0:
            limits["budget"] = settings.budget
        self._alarms = {
            key: RiskAlarm(limit, settings.max_loss if key == "budget" else settings.top, settings)
            for key, limit in limits.items()
            if settings.risk_alarm
        }
        self.empty()

    @property
    def items(self):
        return [(row.time, row.value) for row in self.rows]

    def empty(self):
        self.rows, self._history = [], []
        self._standing = dict.fromkeys(self._settings.targets, NO_OFFER)
        self._adaptive = {
            target: getattr(slow_methods, f"Slow{target.method.title()}")(target.alpha)
            for target in self._settings.targets
            if target.method in ADAPTIVE
        }
        for alarm in self._alarms.values():
            alarm.clear()
        if self.drift:
            self.drift.restart(self.events)

    def age(self, clock):
        while self.rows and too_old(self.rows[0].time, clock, self._settings):
            left_at = self.rows.pop(0).time + self._settings.max_age
            self.updated_at = max(self.updated_at, left_at)
            if len(self.rows) == self._settings.main_needs - 1 or (self.group is None and not self.rows):
                self.health.see_too_few(not self.rows, left_at)

    def offers(self):
        """What an event would be judged at now."""
        return self._standing if self._settings.judges_periodically else self._exact_offers()

    def lagged_offers(self, serial):
        """Note the offers now, and return those of `label_lag` of the model's events ago."""
        self._history.append((serial, self.offers()))
        self._history = [(at, offers) for at, offers in self._history if at >= serial - self._settings.label_lag]
        return self._history[0][1]

    def judge(self, event, clock, offers, sizes, pooled_offers=None):
        """Count the event's loss and size at each offer and at `served`, and learn from it. Returns its case."""
        weight = event.weight or 1
        thresholds = {target: offer[0] for target, offer in offers.items()}
        if event.served is not None:
            thresholds[self._settings.served] = event.served
        for target, threshold in thresholds.items():
            if (loss := self._loss(event.value, threshold)) is not None:
                self._totals["judged", target] += weight
                self._totals["judged_loss", target] += weight * loss
                if self._alarms:
                    self._alarms[target].observe(loss, weight, clock)
            if (size := sizes(target, threshold)) is not None:
                self._totals["judged_sized", target] += weight
                self._totals["judged_size", target] += weight * size
        for target, offer in (pooled_offers or {}).items():
            if (loss := self._loss(event.value, offer[0])) is not None:
                self._totals["judged_pooled", target] += weight
                self._totals["judged_pooled_loss", target] += weight * loss
        if "budget" in self._alarms:
            alarms = self._alarms["budget"].alarms
            self._alarms["budget"].observe(max(event.value, 0), weight, clock)
            if self._alarms["budget"].alarms > alarms:
                self.health.see_budget_alarm()
        for target, method in self._adaptive.items():
            if len(self.rows) >= self._settings.needs(target):
                method.learn(sorted(row.value for row in self.rows), event.value, offers[target])
        return self._case(event, clock, thresholds[self._settings.main], sizes)

    def enter(self, row, source_id, clock, warm):
        """Take the row in. Under `on_drift = "reset"`, returns the index at which drift began, if it just showed."""
        settings, change = self._settings, None
        self.rows = [*self.rows, row][-settings.window :]
        self.events, self.newest, self.last_id, self.updated_at = self.events + 1, row.time, source_id, clock
        if self.drift:
            value = row.value[0] if settings.kind == "decision" else row.value
            value = value.centre() if settings.kind == "curve" else value
            if self.drift.observe(self.events - 1, value, clock, warm) and settings.on_drift == "reset":
                change = self.drift.change
                self.keep_latest(self.events - change)
        if settings.judges_periodically and self.events % settings.judge_every == 0:
            self._standing = self._exact_offers()
        if not settings.judges_periodically or self.events % settings.judge_every == 0:
            self.health.see_threshold(self._main_threshold(), len(self.rows) == settings.window, clock)
        self.health.stood.append(self.health.threshold)
        return change

    def timeline_entry(self, period):
        """For a period that has just closed. The bound is slow, so it is left as a function to call."""
        settings = self._settings
        entry = {"time": self.updated_at, "id": self.last_id, "n": len(self.rows), "judged": weight_of(period.losses)}
        means = {"risk": mean_of(period.losses), "mean": period.mean, "size": mean_of(period.sizes)}
        entry |= {name: mean for name, mean in means.items() if not math.isnan(mean)}
        entry["health"] = self.health.verdict(self._main_threshold())
        entry |= {f"threshold:{target}": offer[0] for target, offer in self._exact_offers().items()}
        stood = [*period.thresholds, entry[f"threshold:{settings.main}"]]
        entry |= {"threshold_low": min(stood), "threshold_high": max(stood), "start": period.start}
        entry |= {"cases": period.cases, "main": str(settings.main), "target": period.alpha}
        if settings.weighted:
            entry["effective"] = float(effective_count([weight for _, weight in period.losses]))
        served = period.served
        entry |= {"infinite": self._infinite} | ({"served": sum(served) / len(served)} if served else {})
        self._infinite = 0
        if settings.budget is not None:
            entry["budget"] = settings.budget
        if settings.kind == "loss":
            losses = [row.value for row in self.rows]
            rest = settings.max_loss, [row.weight for row in self.rows], settings.max_weight
            entry["lplus_bound"] = lambda: mathematics.lplus_bound(losses, settings.confidence, *rest)
        return entry

    def keep_latest(self, count):
        """Drop the others, unless the thresholds need them."""
        self.rows = self.rows[max(len(self.rows) - max(count, self._settings.warm_at), 0) :]

    def fields(self, bounds):
        settings, fields = self._settings, {"n": len(self.rows), "events": self.events}
        for target, offer in self._exact_offers().items():
            fields |= {f"{name}:{target}": value for name, value in self._assess(offer[0], bounds).items()}
            fields |= self._judged(target)
        if self._totals["judged", settings.served]:
            fields |= self._judged(settings.served)
        if settings.kind == "loss":
            fields |= self._mean_loss(bounds)
        if settings.weighted:
            weights = [row.weight for row in self.rows]
            fields["effective_n"] = sum(weights) ** 2 / sum(w * w for w in weights) if weights else 0
        if "budget" in self._alarms:
            fields |= self._alarms["budget"].fields("budget")
        return fields

    def details(self):
        settings, fields = self._settings, {"last_id": self.last_id}
        threshold = self._main_threshold()
        fields |= {"main": str(settings.main), "threshold": threshold} | self.health.fields(threshold)
        if self.updated_at is not None:
            fields["updated_at"] = self.updated_at
        if settings.kind != "decision" and not settings.weighted:
            fields["status"] = "ok" if len(self.rows) >= settings.warm_at else "warming"
            fields |= {f"needs:{target}": settings.needs(target) for target in settings.targets}
        if drift := self.drift:
            fields |= {"drift_alarms": drift.alarms, "drift_alarm_at": drift.alarm_at, "drift_evidence": drift.evidence}
            fields["drifting"] = int(self.events - len(self.rows) < drift.change)
        return fields

    def _case(self, event, clock, threshold, sizes):
        value = event.value[1] if self._settings.kind == "decision" else event.value
        has_served = event.served is not None
        self._infinite += (event.served if has_served else threshold) == INF
        return Case(
            clock=clock,
            weight=event.weight or 1,
            value=value.centre() if self._settings.kind == "curve" else value,
            threshold=threshold,
            loss=self._loss(event.value, threshold),
            size=sizes(self._settings.main, threshold),
            has_served=has_served,
            served=event.served if has_served else math.nan,
            served_loss=self._loss(event.value, event.served) if has_served else None,
        )

    def _main_threshold(self):
        main = self._settings.main
        return self._exact_offers([main])[main][0]

    def _loss(self, value, threshold):
        """None for a decision that would not have been acted on."""
        if self._settings.kind == "decision":
            return value[1] if value[0] > threshold else None
        return min(value(threshold), self._settings.top) if self._settings.kind == "curve" else int(value > threshold)

    def _exact_offers(self, targets=None):
        settings, offers = self._settings, {}
        values, weights = [row.value for row in self.rows], [row.weight for row in self.rows]
        ascending = sorted(values) if settings.kind in ("score", "loss") else None
        beta, cap = settings.confidence, settings.max_weight
        for target in targets or settings.targets:
            method, alpha = target
            if method in ADAPTIVE:
                warm = len(values) >= settings.needs(target)
                offers[target] = self._adaptive[target].offer(ascending) if warm else NO_OFFER
            elif settings.kind == "decision":
                certainties, losses = [value[0] for value in values], [value[1] for value in values]
                offers[target] = (slow_methods.slow_ltt(certainties, losses, alpha, beta, weights, cap),)
            elif settings.kind == "curve" or settings.weighted:
                curves = values if settings.kind == "curve" else [StepCurve([value], [1]) for value in values]
                offers[target] = (curve_threshold(method, curves, alpha, beta, settings.top, weights, cap),)
            else:
                offers[target] = (scalar_threshold(method, ascending, alpha, beta),)
        return offers

    def _assess(self, threshold, bounds):
        settings = self._settings
        pairs = [(loss, row.weight) for row in self.rows if (loss := self._loss(row.value, threshold)) is not None]
        losses, weights = [loss for loss, _ in pairs], [weight for _, weight in pairs]
        rest = settings.top, weights, settings.max_weight
        fields = {"threshold": threshold, "risk_mean": mathematics.lplus_mean(losses, *rest)}
        if bounds:
            fields["risk_bound"] = mathematics.lplus_bound(losses, settings.confidence, *rest)
        if settings.kind == "decision":
            fields["accepted"] = sum(weights) / sum(row.weight for row in self.rows) if self.rows else 0
        return fields

    def _judged(self, target):
        names = ["judged", "judged_loss"]
        if self._totals["judged_sized", target]:
            names += "judged_size", "judged_sized"
        if self.group is not None and target.method != "served":
            names += ["judged_pooled_loss"] + ["judged_pooled"] * (self._settings.kind == "decision")
        fields = {f"{name}:{target}": self._totals[name, target] for name in names}
        return fields | (self._alarms[target].fields("risk", f":{target}") if self._alarms else {})

    def _mean_loss(self, bounds):
        settings, losses, weights = self._settings, [row.value for row in self.rows], [row.weight for row in self.rows]
        rest, over = (settings.max_loss, weights, settings.max_weight), sum(x > settings.max_loss for x in losses)
        fields = {"over_max": over, "lplus_mean": mathematics.lplus_mean(losses, *rest)}
        if losses:
            fields["mean"] = sum(row.value * row.weight for row in self.rows) / sum(weights)
        if bounds:
            fields["lplus_bound"] = mathematics.lplus_bound(losses, settings.confidence, *rest)
        if bounds and settings.budget is not None:
            fields["budget_probability"] = 0 if over else mathematics.lplus_cdf(losses, settings.budget, *rest)
        return fields
