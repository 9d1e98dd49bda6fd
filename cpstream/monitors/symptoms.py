"""The rules by which a window's latest periods look unhealthy.

They are heuristics for paging, with no proof. docs/health.md gives their measured rates.
"""

import math
from typing import ClassVar, Final, final

from scipy import special

from cpstream.containers import Log
from cpstream.monitors.periods import CASES, KEPT, MEAN, START, THRESHOLD, Periods

LATEST: Final = 6  # periods, of which
_MOST: Final = 5  # must be bad

_FEWEST: Final = 10  # periods, for a rule that goes by their mean
_SHORT_RUN: Final = 20


@final
class Incident:
    """What has been observed since the trouble began, beside what is usual or aimed at."""

    stored: ClassVar[tuple[str, ...]] = (
        "onset",
        "cases",
        "threshold",
        "observed",
        "usual",
        "calm",
        "is_recorded",
        "periods",
    )
    is_stored_as_list: ClassVar[bool] = True

    def __init__(
        self,
        onset: float = 0.0,
        cases: float = 0.0,
        threshold: float = math.inf,
        observed: float = math.nan,
        usual: float = math.nan,
    ) -> None:
        self.onset = onset
        self.cases = cases
        self.threshold = threshold
        """The main one, before the onset."""
        self.observed = observed
        self.usual = usual
        self.calm = 0
        """How many periods in a row its rule has not held."""
        self.is_recorded = False
        self.periods = 0
        """How many have closed since it opened."""

    def extend(self, series: Log) -> None:
        """Take the series' last row into what has been observed since the onset."""
        cases = series.get(series.end - 1, CASES)
        total = self.observed * self.cases + series.get(series.end - 1, MEAN) * cases
        self.cases += cases
        self.observed = total / self.cases if self.cases else math.nan


def missing(risks: Log, tolerance: float) -> Incident | None:
    """Five of the last six risks are above twice their target, or the mean of many is surely above the limit."""
    if mostly_outside(risks, -math.inf, 2.0):
        return since_onset(risks, 1.0, LATEST)
    if _is_surely_above(risks, _SHORT_RUN, 3.0, 1 + tolerance):
        return since_onset(risks, 1.0, min(len(risks), _SHORT_RUN))
    if len(risks) >= KEPT and _is_surely_above(risks, KEPT, 2.0, 1 + tolerance):
        return since_onset(risks, 1.0, KEPT)
    return None


def wrong_decisions(periods: Periods) -> Incident | None:
    """The decisions that were last acted on are wrong far more often than twice the target would explain."""
    acted = periods.unrated
    cases = min(acted.effective_count(), periods.pace.cases)
    wrong = min(acted.mean() * periods.alpha, 1.0) * cases
    if not wrong > 0 or float(special.betainc(wrong, cases - wrong + 1, min(2 * periods.alpha, 1.0))) >= 0.001:
        return None
    start, threshold = periods.unrated_since
    return Incident(start, acted.effective_count(), threshold, acted.mean(), 1.0)


def over_budget(levels: Log, budget: float) -> Incident | None:
    """Five of the last six means are above twice the budget, or the mean of many is surely above it."""
    if mostly_outside(levels, -math.inf, 2 * budget):
        return since_onset(levels, budget, LATEST)
    for count in (_FEWEST, _SHORT_RUN, KEPT):
        if _is_surely_above(levels, count, 2.0, budget):
            return since_onset(levels, budget, min(len(levels), count))
    return None


def mostly_outside(series: Log, low: float, high: float) -> bool:
    """Whether five of the last six means are below or above these limits."""
    count = 0
    if len(series) >= LATEST:
        for index in range(series.end - LATEST, series.end):
            count += int(series.get(index, MEAN) > high or series.get(index, MEAN) < low)
    return count >= _MOST


def _is_surely_above(series: Log, most: int, standard_errors: float, limit: float) -> bool:
    """The mean of the last ten to `most` means. That of the last ten must be above too, so a mended fault ends."""
    count = min(len(series), most)
    if count < _FEWEST or not _mean_of_last(series, _FEWEST) > limit:
        return False
    mean = _mean_of_last(series, count)
    squares = 0.0
    for index in range(series.end - count, series.end):
        deviation = series.get(index, MEAN) - mean
        squares += deviation * deviation
    return mean - standard_errors * math.sqrt(squares / (count - 1) / count) > limit


def _mean_of_last(series: Log, count: int) -> float:
    total = 0.0
    for index in range(series.end - count, series.end):
        total += series.get(index, MEAN)
    return total / count


def since_onset(series: Log, usual: float, latest: int) -> Incident:
    """The onset is where the run of periods began that is furthest past halfway from usual to the `latest`."""
    midpoint = (usual + _mean_of_last(series, latest)) / 2
    direction = -1.0 if midpoint < usual else 1.0
    onset = series.end - LATEST
    excess = 0.0
    most = 0.0
    for index in range(series.end - 1, series.start - 1, -1):
        excess += direction * (series.get(index, MEAN) - midpoint)
        if excess > most:
            most = excess
            onset = index
    cases = 0.0
    total = 0.0
    for index in range(onset, series.end):
        cases += series.get(index, CASES)
        total += series.get(index, CASES) * series.get(index, MEAN)
    observed = total / cases if cases else math.nan
    return Incident(series.get(onset, START), cases, series.get(onset, THRESHOLD), observed, usual)
