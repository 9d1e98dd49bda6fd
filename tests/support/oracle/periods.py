"""A period, which keeps all its cases, and the figures that follow from a run of periods."""

import math
from functools import cached_property, reduce
from itertools import pairwise
from operator import add
from typing import NamedTuple

from scipy import stats


class Case(NamedTuple):
    """One judged observation."""

    clock: float
    weight: float
    value: float
    threshold: float
    """The main one, at which it was judged."""
    loss: float | None
    """None for a decision that was not acted on, and at a threshold of +∞ that says nothing."""
    size: float | None = None
    has_served: bool = False
    served_loss: float | None = None
    served: float = math.nan
    was_infinite: bool = False


def total(numbers):
    """Added from left to right, unlike `sum`, since the last bit settles ties between periods."""
    return reduce(add, numbers, 0.0)


def weight_of(pairs):
    """Here and below, each pair is a number and its weight."""
    return total(weight for _, weight in pairs)


def sum_of(pairs):
    return total(number * weight for number, weight in pairs)


def mean_of(pairs):
    return sum_of(pairs) / weight_of(pairs) if pairs else math.nan


def effective_count(weights):
    return sum(weights) ** 2 / sum(weight**2 for weight in weights) if weights else 0


class Period:
    """A closed period."""

    def __init__(self, cases, settings):
        self.start = cases[0].clock
        self.threshold = cases[0].threshold
        self.cases = len(cases)
        self.served = [case.served for case in cases if math.isfinite(case.served)]
        self.has_infinity = any(case.was_infinite for case in cases)
        self.values = [(case.value, case.weight) for case in cases if case.value > -math.inf]
        self.sizes = [(case.size, case.weight) for case in cases if case.size is not None]
        if sum(case.has_served for case in cases) > len(cases) / 2:
            self.alpha = settings.served.alpha
            self.losses = [(case.served_loss, case.weight) for case in cases if case.served_loss is not None]
        else:
            self.alpha = settings.main.alpha
            self.losses = [(case.loss, case.weight) for case in cases if case.loss is not None]

    @cached_property
    def mean(self):
        return mean_of(self.values)

    @cached_property
    def least(self):
        return min(self.values)[0]

    @cached_property
    def range(self):
        return max(self.values)[0] - self.least

    @cached_property
    def changes(self):
        return sum(before != after for (before, _), (after, _) in pairwise(self.values))


class Risk:
    """The risk over one period or, for decisions, several. Its mean is a multiple of the target."""

    def __init__(self, periods):
        judging = [period for period in periods if period.losses] or periods
        weights = [weight for period in periods for _, weight in period.losses]
        self.start = judging[0].start
        self.threshold = judging[0].threshold
        self.cases = effective_count(weights)
        self.mean = total(sum_of(period.losses) / period.alpha for period in periods) / (total(weights) or math.nan)


def recent_figures(periods, settings):
    fields = {}
    if sizes := [pair for period in periods for pair in period.sizes]:
        fields["recent_size"] = mean_of(sizes)
    if losses := [pair for period in periods for pair in period.losses]:
        risk = mean_of(losses)
        ends = [*_clopper_pearson(periods, risk, settings), *_student(periods, risk, settings)]
        fields["recent_risk"] = risk
        fields["recent_risk_low"] = max(min(ends), 0.0)
        fields["recent_risk_high"] = min(max(ends), settings.top)
    return fields


def _clopper_pearson(periods, risk, settings):
    cases = sum(effective_count([weight for _, weight in period.losses]) for period in periods)
    lost = cases * risk / settings.top
    tail = (1 - settings.confidence) / 2
    low = stats.beta.ppf(tail, lost, cases - lost + 1) if lost > 0 else 0.0
    high = stats.beta.isf(tail, lost + 1, cases - lost) if lost < cases else 1.0
    return float(low * settings.top), float(high * settings.top)


def _student(periods, risk, settings):
    """The risk is a ratio of two sums over the periods, so its standard error is that of a ratio estimator."""
    count = len(periods)
    if count < 2:
        return risk, risk
    residuals = [sum_of(period.losses) - risk * weight_of(period.losses) for period in periods]
    mean_weight = sum(weight_of(period.losses) for period in periods) / count
    error = math.sqrt(sum(residual**2 for residual in residuals) / (count - 1) / count) / mean_weight
    margin = float(stats.t.isf((1 - settings.confidence) / 2, count - 1)) * error
    return risk - margin, risk + margin
