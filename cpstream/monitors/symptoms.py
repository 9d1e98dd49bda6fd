"""The rules by which a window's latest periods look unhealthy.

They are heuristics for paging, with no proof. docs/health.md gives their measured rates.
"""

import math
from typing import ClassVar, Final, final

from librt.vecs import vec

from cpstream.containers import Log
from cpstream.monitors.periods import CASES, CHANGES, HIGH, KEPT, LOW, MEAN, START, THRESHOLD

LATEST: Final = 6  # periods, of which
_MOST: Final = 5  # must be bad

_USUAL: Final = 200  # earlier periods
_FEWEST_USUAL: Final = 10
_LONGEST_GAP: Final = 7 * 86_400 / 120  # between two of them, so that they come to span more than a week
_FEWEST_CHANGES: Final = 5  # in a usual period. Rarer losses may stay away for six periods by chance


@final
class Incident:
    """What has been observed since the trouble began, beside what is usual or aimed at."""

    stored: ClassVar[tuple[str, ...]] = ("onset", "cases", "threshold", "observed", "usual", "calm", "is_recorded")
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

    def extend(self, series: Log) -> None:
        """Take the series' last row into what has been observed since the onset."""
        cases = series.get(series.end - 1, CASES)
        total = self.observed * self.cases + series.get(series.end - 1, MEAN) * cases
        self.cases += cases
        self.observed = total / self.cases if self.cases else math.nan


def above_target(series: Log, target: float, tolerance: float) -> Incident | None:
    """Five of the last six means are above twice the target, or the mean of the last 60 is surely above the limit."""
    if _count_above(series, 2 * target) >= _MOST:
        return _since_onset(series, target, LATEST)
    if len(series) < KEPT:
        return None
    mean = _mean_of_last(series, KEPT)
    squares = 0.0
    for index in range(series.start, series.end):
        deviation = series.get(index, MEAN) - mean
        squares += deviation * deviation
    standard_error = math.sqrt(squares / (KEPT - 1) / KEPT)
    if mean - 2 * standard_error > target * (1 + tolerance):
        return _since_onset(series, target, KEPT)
    return None


@final
class Usual:
    """What a window's periods are usually like, from up to 200 earlier ones.

    On a fast stream it keeps only some: one in a tenth of the stream's age, and at least one in 84 minutes. So a daily
    cycle is usual once the stream is a few days old.
    """

    stored: ClassVar[tuple[str, ...]] = ("log",)

    def __init__(self) -> None:
        self.log = Log(["start", "origin", "mean", "low", "range", "changes"], name="usual")

    def consider(self, levels: Log) -> None:
        """A period has closed, so one has left the latest six."""
        if len(levels) <= LATEST:
            return
        row = levels.row(levels.end - 1 - LATEST)
        origin = row[START]
        if len(self.log):
            origin = self.log.get(self.log.end - 1, 1)
            gap = min((row[START] - origin) / 10, _LONGEST_GAP)
            if len(self.log) >= _FEWEST_USUAL and 0 <= row[START] - self.log.get(self.log.end - 1, 0) < gap:
                return
        if math.isfinite(row[MEAN]):
            for number in (row[START], origin, row[MEAN], row[LOW], row[HIGH] - row[LOW], row[CHANGES]):
                self.log.write(number)
            self.log.forget_before(max(self.log.start, self.log.end - _USUAL))

    def reset(self) -> None:
        self.log.forget_before(self.log.end)

    def worse(self, levels: Log) -> Incident | None:
        """Five of the last six means are above nine in ten of the usual ones, and well above their median."""
        if len(self.log) < _FEWEST_USUAL:
            return None
        means = self._sorted("mean")
        median = _quantile(means, 0.5)
        if _count_above(levels, _quantile(means, 0.9)) < _MOST:
            return None
        least = _quantile(self._sorted("low"), 0.5)
        if _count_above(levels, max(_quantile(means, 0.9), median + (median - least) / 2)) < _MOST:
            return None
        return _since_onset(levels, median, LATEST)

    def collapsed(self, levels: Log) -> Incident | None:
        """The range over the last six periods is under a tenth of one period's usual range."""
        if len(self.log) < _FEWEST_USUAL or len(levels) < LATEST:
            return None
        first = levels.end - LATEST
        low = math.inf
        high = -math.inf
        cases = 0.0
        for index in range(first, levels.end):
            low = min(low, levels.get(index, LOW))
            high = max(high, levels.get(index, HIGH))
            cases += levels.get(index, CASES)
        spread = max(high - low, 0.0)
        usual = _quantile(self._sorted("range"), 0.25)
        if not spread < usual / 10 or _quantile(self._sorted("changes"), 0.5) < _FEWEST_CHANGES:
            return None
        return Incident(levels.get(first, START), cases, levels.get(first, THRESHOLD), spread, usual)

    def _sorted(self, name: str) -> vec[float]:
        column = self.log.column(name, self.log.start, self.log.end).copy()
        column.sort()
        return vec[float](column)


def _quantile(ascending: vec[float], level: float) -> float:
    """The value whose index is this share of the count, rounded down."""
    return ascending[int(level * float(len(ascending)))]


def _count_above(series: Log, limit: float) -> int:
    """Among the last six means, once there are as many."""
    count = 0
    if len(series) >= LATEST:
        for index in range(series.end - LATEST, series.end):
            count += int(series.get(index, MEAN) > limit)
    return count


def _mean_of_last(series: Log, count: int) -> float:
    total = 0.0
    for index in range(series.end - count, series.end):
        total += series.get(index, MEAN)
    return total / count


def _since_onset(series: Log, usual: float, latest: int) -> Incident:
    """The onset is where the run of periods began that is most above the midpoint between usual and the `latest`."""
    midpoint = (usual + _mean_of_last(series, latest)) / 2
    onset = series.end - LATEST
    excess = 0.0
    most = 0.0
    for index in range(series.end - 1, series.start - 1, -1):
        excess += series.get(index, MEAN) - midpoint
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
