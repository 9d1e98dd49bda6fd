"""A window's judged observations, cut into periods.

Real misses come in bursts, so single events are the wrong unit for paging. A *period* closes at the observation with
which it holds enough cases to expect five misses, and has lasted long enough by the stream's clock.
"""

import math
from typing import ClassVar, Final, final

from scipy import special

from cpstream.config import CalibratorConfig
from cpstream.containers import Log, is_finite
from cpstream.events.decoded import Observation
from cpstream.monitors.base import Outcome
from cpstream.schema import Fields

KEPT: Final = 60  # closed periods
_MISSES: Final = 5  # that a period has when it is on target
_LONGEST: Final = 5000  # cases

# The columns of a log of periods. The first four are also those of a log of risks.
START: Final = 0
CASES: Final = 1
THRESHOLD: Final = 2  # the main one, before the period
MEAN: Final = 3
LOW: Final = 4
HIGH: Final = 5
CHANGES: Final = 6
_SERIES: Final = ["start", "cases", "threshold", "mean"]
SPREADS: Final = [*_SERIES, "low", "high", "changes"]
_COLUMNS: Final = [*SPREADS, "judged", "effective", "loss", "sized", "size"]


@final
class Sum:
    """Of weighted numbers."""

    stored: ClassVar[tuple[str, ...]] = ("weight", "squared_weight", "total")
    is_stored_as_list: ClassVar[bool] = True

    def __init__(self, weight: float = 0.0, squared_weight: float = 0.0, total: float = 0.0) -> None:
        self.weight = weight
        self.squared_weight = squared_weight
        self.total = total

    def add(self, number: float, weight: float) -> None:
        """NaN is left out."""
        if not math.isnan(number):
            self.weight += weight
            self.squared_weight += weight * weight
            self.total += number * weight

    def include(self, other: "Sum") -> None:
        self.weight += other.weight
        self.squared_weight += other.squared_weight
        self.total += other.total

    def mean(self) -> float:
        return self.total / self.weight if self.weight else math.nan

    def effective_count(self) -> float:
        """How many equally weighted numbers these are worth."""
        return self.weight * self.weight / self.squared_weight if self.squared_weight else 0.0


@final
class Pace:
    """Says when a period closes, by its count and the clock. With no clock, which is 0, the count alone decides."""

    stored: ClassVar[tuple[str, ...]] = ("start", "count")
    is_stored_as_list: ClassVar[bool] = True

    def __init__(self, config: CalibratorConfig) -> None:
        share = float(config.targets.methods[config.targets.main].share)
        self.cases = min(_MISSES / share, _LONGEST) - 1e-6  # so that rounding never asks one more
        self._seconds: float = config.period
        self.start = 0.0
        self.count = 0.0

    def is_over(self, start: float, count: float, clock: float) -> bool:
        return count >= self.cases and (clock - start >= self._seconds or clock == 0.0)

    def closes(self, count: float, clock: float) -> bool:
        """Count these events, and say whether a period closes with them."""
        self.start = min(self.start, clock) if self.count else clock
        self.count += count
        if not self.is_over(self.start, self.count, clock):
            return False
        self.count = 0.0
        return True


@final
class Period:
    """One period, as far as it has come."""

    stored: ClassVar[tuple[str, ...]] = (
        *("start", "threshold", "cases", "served_cases", "low", "high", "last", "changes"),
        *("weights", "values", "losses", "served_losses", "sizes", "has_infinity", "served"),
    )
    is_stored_as_list: ClassVar[bool] = True

    def __init__(self) -> None:
        self.start = 0.0
        """When its first case came."""
        self.threshold = 0.0
        """The main one, at which that case was judged."""
        self.cases = 0.0
        self.served_cases = 0.0
        self.low = math.inf
        self.high = -math.inf
        self.last = 0.0
        self.changes = 0.0
        """How many of its values differ from the one before."""
        self.weights = Sum()
        self.values = Sum()
        self.losses = Sum()
        self.served_losses = Sum()
        self.sizes = Sum()
        self.served = Sum()
        """The finite thresholds that its cases say were served."""
        self.has_infinity = False
        """Whether any of its values was +∞."""

    def add(self, value: float, weight: float, threshold: float, clock: float) -> None:
        """Count a case, with its value."""
        if not self.cases:
            self.start = clock
            self.threshold = threshold
        self.cases += 1.0
        self.weights.add(0.0, weight)
        if value > -math.inf:  # which a curve with no loss has
            if self.values.weight and value != self.last:
                self.changes += 1.0
            self.values.add(value, weight)
            self.low = min(self.low, value)
            self.high = max(self.high, value)
            self.last = value

    def spread(self) -> list[float]:
        """Its row in a log that has the columns `SPREADS`."""
        return [self.start, self.cases, self.threshold, self.values.mean(), self.low, self.high, self.changes]

    def is_served(self) -> bool:
        """Whether most of its cases say which threshold was served, so that its risk is theirs."""
        return 2 * self.served_cases > self.cases

    def risk(self) -> Sum:
        return self.served_losses if self.is_served() else self.losses


@final
class Periods:
    """The open period, and logs of the latest closed ones.

    `levels` has a row for each period. `risks` has one whenever enough cases have been judged for a risk. That is at
    each period, unless many are at +∞ or are decisions not acted on. Its mean is the risk as a multiple of its target.
    """

    stored: ClassVar[tuple[str, ...]] = (
        *("open", "levels", "risks", "alpha", "unrated", "unrated_since"),
        *("largest", "counts_infinity", "last_at", "served"),
    )

    def __init__(self, config: CalibratorConfig) -> None:
        self._main = config.targets.main
        main = config.targets.methods[self._main]
        self.main_alpha = float(main.alpha)
        self._gives_brief_infinity = main.gives_brief_infinity
        self._served_alpha = float(config.targets.served_alpha)
        self._of_decisions = not config.rules.judges_every_case
        self._least_largest: float = -math.inf if config.budget is None else config.max_loss
        self.pace = Pace(config)
        self.open = Period()
        self.levels = Log(_COLUMNS, name="periods")
        self.risks = Log(_SERIES, name="risks")
        self.alpha = self.main_alpha
        """The target of the last period's risk."""
        self.unrated = Sum()
        """The losses since the last row of `risks`, as multiples of their targets."""
        self.unrated_since = (0.0, 0.0)
        """The start and the threshold of the first period among them."""
        self.served = math.nan
        """The mean threshold that was served in the last period, if most of its cases say."""
        self.last_at = math.inf
        """When its last case came, if that is known."""
        self.largest = self._least_largest  # of the finite values, which stands in for +∞
        self.counts_infinity = False  # whether a threshold of +∞ is the method's own choice, and not for want of data

    def add(self, observation: Observation, outcome: Outcome) -> Period | None:
        """Returns the period, if the observation closes it."""
        self.last_at = observation.clock
        period = self.open
        weight = observation.weight
        threshold = outcome.thresholds[self._main]
        value = observation.loss if self._of_decisions else observation.value
        if value < math.inf:
            self.largest = max(self.largest, value)
        else:
            period.has_infinity = True
            value = self.largest
        period.add(value, weight, threshold, observation.clock)
        period.sizes.add(outcome.served_size, weight)
        if threshold < math.inf or self.counts_infinity:
            self.counts_infinity = self._gives_brief_infinity
            period.losses.add(outcome.losses[self._main], weight)
        if not math.isnan(observation.served):
            period.served_cases += 1.0
            period.served.add(observation.served if is_finite(observation.served) else math.nan, 1.0)
            period.served_losses.add(outcome.losses[-1], weight)

        if not self.pace.is_over(period.start, period.weights.effective_count(), observation.clock):
            return None
        self.open = Period()
        self.alpha = self._served_alpha if period.is_served() else self.main_alpha
        self.served = period.served.mean() if period.is_served() else math.nan
        risk = period.risk()
        sums = [risk.weight, risk.effective_count(), risk.total, period.sizes.weight, period.sizes.total]
        append_period(self.levels, period.spread() + sums)
        if not self.unrated.weight:
            self.unrated_since = (period.start, period.threshold)
        self.unrated.include(Sum(risk.weight, risk.squared_weight, risk.total / self.alpha))
        return period

    def rate(self) -> bool:
        """A period has closed. Give `risks` a row if enough cases have been judged, and say whether they have."""
        cases = self.unrated.effective_count()
        if cases < (self.pace.cases if self._of_decisions else self.pace.cases / 2):
            return False
        start, threshold = self.unrated_since
        append_period(self.risks, [start, cases, threshold, self.unrated.mean()])
        self.unrated = Sum()
        return True

    def reset(self) -> None:
        self.open = Period()
        self.unrated = Sum()
        self.largest = self._least_largest
        self.counts_infinity = False
        self.served = math.nan
        self.levels.forget_before(self.levels.end)
        self.risks.forget_before(self.risks.end)


def append_period(log: Log, row: list[float]) -> None:
    for number in row:
        log.write(number)
    log.forget_before(max(log.start, log.end - KEPT))


# The risk and the size of the sets over a window's last 20 periods, as they are published.


_PERIODS = 20


def recent_fields(levels: Log, confidence: float, max_loss: float) -> Fields:
    start = max(levels.start, levels.end - _PERIODS)
    rows = [dict(zip(levels.names, row, strict=True)) for row in levels.rows(start, levels.end).tolist()]
    fields: Fields = {}
    sized = sum(row["sized"] for row in rows)
    if sized and is_finite(sum(row["size"] for row in rows)):
        fields["recent_size"] = sum(row["size"] for row in rows) / sized
    judged = sum(row["judged"] for row in rows)
    if not judged:
        return fields

    risk = min(sum(row["loss"] for row in rows) / judged, max_loss)
    spread = math.hypot(*((row["loss"] - risk * row["judged"]) / judged for row in rows))
    low, high = risk_interval(risk, sum(row["effective"] for row in rows), spread, len(rows), confidence, max_loss)
    fields.update({"recent_risk": risk, "recent_risk_low": low, "recent_risk_high": high})
    return fields


def risk_interval(
    risk: float, cases: float, spread: float, periods: int, confidence: float, max_loss: float
) -> tuple[float, float]:
    """The wider of two: from the number of cases, and from the spread between the periods.

    `spread` is the root of the summed squares of each period's loss less its share, over the whole weight.
    """
    level = (1 + confidence) / 2
    low, high = _by_count(risk / max_loss, cases, level)
    margin = 0.0
    if periods > 1:
        margin = float(special.stdtrit(periods - 1, level)) * spread * math.sqrt(periods / (periods - 1))
    return max(min(low * max_loss, risk - margin), 0.0), min(max(high * max_loss, risk + margin), max_loss)


def _by_count(share: float, cases: float, level: float) -> tuple[float, float]:
    """The Clopper–Pearson interval."""
    lost = share * cases
    low = float(special.betaincinv(lost, cases - lost + 1, 1 - level)) if lost > 1e-9 else 0.0
    high = float(special.betaincinv(lost + 1, cases - lost, level)) if cases - lost > 1e-9 else 1.0
    return low, high
