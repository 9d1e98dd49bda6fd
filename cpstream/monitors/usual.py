"""What a series of periods is usually like, and the rules by which its latest ones are not."""

import math
from typing import ClassVar, Final, final

from librt.vecs import vec

from cpstream.containers import Log, is_finite
from cpstream.monitors.periods import CASES, CHANGES, HIGH, LOW, MEAN, START, THRESHOLD
from cpstream.monitors.symptoms import LATEST, Incident, mostly_outside, since_onset
from cpstream.schema import DAY

FEWEST_USUAL: Final = 10

_MOST_USUAL: Final = 200
_LONGEST_GAP: Final = 7 * DAY / 120  # between two of them, so that they come to span more than a week
_FEWEST_CHANGES: Final = 5  # in a usual period. Rarer losses may stay away for six periods by chance
_COLUMNS: Final = ["start", "origin", "mean", "low", "range", "changes"]


@final
class Usual:
    """Up to 200 earlier periods.

    On a fast stream it keeps only some: one in a tenth of the stream's age, and at least one in 84 minutes.

    The periods of an incident are held apart. They become usual only if it lasts so long as to be the new normal, or
    if it has come and gone on three days running, as the peak of a daily cycle does.
    """

    stored: ClassVar[tuple[str, ...]] = ("log", "held", "recovered_at", "days")

    def __init__(self, name: str) -> None:
        self.log = Log(_COLUMNS, name=name)
        self.held = Log(_COLUMNS, name="held_" + name)
        self.recovered_at = -math.inf
        self.days = 0  # in a row that have had a recovery

    def is_known(self) -> bool:
        return len(self.log) >= FEWEST_USUAL

    def consider(self, levels: Log, is_in_incident: bool) -> None:
        """A period has closed, so one has left the latest six."""
        if not is_in_incident:
            self.held.forget_before(self.held.end)
        if len(levels) <= LATEST:
            return
        log = self.held if is_in_incident else self.log
        row = levels.row(levels.end - 1 - LATEST)
        origin = self.log.get(self.log.end - 1, 1) if len(self.log) else row[START]
        gap = min((row[START] - origin) / 10, _LONGEST_GAP)
        is_too_soon = len(log) >= FEWEST_USUAL and 0 <= row[START] - log.get(log.end - 1, 0) < gap
        if is_finite(row[MEAN]) and not is_too_soon:
            for number in (row[START], origin, row[MEAN], row[LOW], row[HIGH] - row[LOW], row[CHANGES]):
                log.write(number)
            log.forget_before(max(log.start, log.end - _MOST_USUAL))

    def note_recovery(self, clock: float) -> None:
        if clock - self.recovered_at >= DAY / 2:
            self.days = self.days + 1 if clock - self.recovered_at < 2 * DAY else 1
            self.recovered_at = clock
        if self.days >= 3:
            self._add(self.held)
            self.held.forget_before(self.held.end)

    def become(self, periods: Log) -> None:
        """Take these for the usual ones: its own that are held, or another model's."""
        self.log.forget_before(self.log.end)
        self._add(periods)
        self.held.forget_before(self.held.end)

    def reset(self) -> None:
        self.log.forget_before(self.log.end)
        self.held.forget_before(self.held.end)
        self.days = 0

    def worse(self, levels: Log) -> Incident | None:
        """Five of the last six means are above nine in ten of the usual ones, and well above their median."""
        if not self.is_known():
            return None
        means = self._sorted("mean")
        if not mostly_outside(levels, -math.inf, _quantile(means, 0.9)):
            return None
        median = _quantile(means, 0.5)
        least = _quantile(self._sorted("low"), 0.5)
        if not mostly_outside(levels, -math.inf, max(_quantile(means, 0.9), median + (median - least) / 2)):
            return None
        return since_onset(levels, median, LATEST)

    def shifted(self, levels: Log) -> Incident | None:
        """Five of the last six means are well outside the middle 90% of the usual ones, or the range has collapsed."""
        if not self.is_known():
            return None
        means = self._sorted("mean")
        low = _quantile(means, 0.05)
        high = _quantile(means, 0.95)
        margin = max((high - low) / 2, _quantile(self._sorted("range"), 0.5) / 10)
        if not mostly_outside(levels, low - margin, high + margin) and self.collapsed(levels) is None:
            return None
        return since_onset(levels, _quantile(means, 0.5), LATEST)

    def collapsed(self, levels: Log) -> Incident | None:
        """The range over the last six periods is under a tenth of one period's usual range."""
        if not self.is_known() or len(levels) < LATEST:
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

    def _add(self, periods: Log) -> None:
        self.log.extend(periods.rows(periods.start, periods.end))
        self.log.forget_before(max(self.log.start, self.log.end - _MOST_USUAL))

    def _sorted(self, name: str) -> vec[float]:
        column = self.log.column(name, self.log.start, self.log.end).copy()
        column.sort()
        return vec[float](column)


def _quantile(ascending: vec[float], level: float) -> float:
    """The value whose index is this share of the count, rounded down."""
    return ascending[int(level * float(len(ascending)))]
