"""Whether a model's predictions still get their late labels. If not, it is `blind`, for the cause `unlabelled`.

Labels have *stopped* if none has come for too long, over so many predictions that 15 were to be expected.

With `proxy`, a lone proxy stands for a prediction, and a loss for a label.

Their *share* goes by cohorts, which are runs of predictions. A cohort is mature once labels are coming for predictions
that are younger than it by more than the usual delay. Its share then counts as final.
"""

import math
from typing import TYPE_CHECKING, Final, final

from librt.vecs import append, vec

from cpstream.config import CalibratorConfig
from cpstream.events.decoded import Case, Observation
from cpstream.monitors.base import Monitor
from cpstream.monitors.feed import HOUR, Rhythm, Share
from cpstream.monitors.periods import Pace, Sum
from cpstream.monitors.symptoms import Incident

if TYPE_CHECKING:
    from cpstream.core.window import Window

_EXPECTED: Final = 15  # labels, so that none comes by chance once in three million times
_COHORT_LABELS: Final = 50
_LARGEST_COHORT: Final = 5000  # predictions, for the sake of those labels
_MOST_COHORTS: Final = 24
_FIRST_COHORTS: Final = 5  # which set the usual share, whatever theirs is
_FALL: Final = 0.8


@final
class LateLabels(Monitor):
    name = "labels"
    stored = (
        *("pace", "pauses", "label_at", "labels", "predictions", "since_label", "delays", "squares"),
        *("starts", "sizes", "found", "predicted_at", "usual", "cohorts", "share", "is_low"),
    )

    def __init__(self, config: CalibratorConfig, group: str | None, now: float) -> None:
        self._config = config
        self._timeout: float = config.label_timeout or 0.0
        self._max_silence: float = config.max_silence or 0.0
        self._period: float = config.period
        self._goes_by_share = config.label_default is None and not config.proxy
        self._of_proxies: bool = config.proxy
        self.pauses = Rhythm(HOUR)
        self._start()

    def _start(self) -> None:
        self.pace = Pace(self._config)
        self.label_at = math.inf  # or until there is one, when the first prediction times out
        self.labels = 0.0
        self.predictions = 0.0  # up to the last label
        self.since_label = 0.0
        self.delays = Sum()
        self.squares = Sum()
        self.starts = vec[float]()  # of the cohorts that are not yet mature
        self.sizes = vec[float]()
        self.found = vec[float]()  # labels
        self.predicted_at = 0.0
        self.usual = Sum()  # the share
        self.cohorts = 0  # that are in that
        self.share = Share()  # of the mature predictions that have no label
        self.is_low = False

    @classmethod
    def applies(cls, config: CalibratorConfig, group: str | None) -> bool:
        return group is None and (config.label_timeout is not None or config.proxy)

    def arrived(self, window: "Window", case: Case, clock: float) -> None:
        if isinstance(case, Observation) and self._of_proxies:
            self.labelled(window, math.nan, clock)
        if isinstance(case, Observation) or not clock:
            return
        if self.label_at == math.inf:
            self.label_at = clock + self._timeout
        self.since_label += 1.0
        if self._goes_by_share:
            self._join_cohort(clock)
        if self.pace.closes(1.0, clock):
            self._review(window, clock)

    def labelled(self, window: "Window", predicted_at: float, clock: float) -> None:
        if self.labels:
            self.pauses.note(clock - self.label_at, clock)
        self.label_at = clock
        self.labels += 1.0
        self.predictions += self.since_label
        self.since_label = 0.0
        self.delays.add(clock - predicted_at, 1.0)
        self.squares.add((clock - predicted_at) * (clock - predicted_at), 1.0)
        index = len(self.starts) - 1
        while index >= 0 and not self.starts[index] <= predicted_at:
            index -= 1
        if index >= 0:
            self.found[index] += 1.0

    def reset(self, window: "Window") -> None:
        self._start()

    def _usual_delay(self) -> float:
        """By which nearly every label has come, also where they come in batches."""
        if not self.delays.weight:
            return self._timeout
        mean = self.delays.mean()
        deviation = math.sqrt(max(self.squares.mean() - mean * mean, 0.0))
        return min(mean + 2 * deviation + max(self.pauses.usual, self._period), self._timeout)

    def _join_cohort(self, clock: float) -> None:
        if not len(self.starts) or (clock > self.predicted_at and self._is_last_cohort_full(clock)):
            self.starts = append(self.starts, clock)
            self.sizes = append(self.sizes, 0.0)
            self.found = append(self.found, 0.0)
        self.sizes[-1] += 1.0
        self.predicted_at = clock

    def _is_last_cohort_full(self, clock: float) -> bool:
        size = self.sizes[-1]
        if size < _LARGEST_COHORT and size * self._rate() < _COHORT_LABELS:
            return False
        return len(self.starts) < _MOST_COHORTS and clock - self.starts[-1] >= self._usual_delay() / 8

    def _rate(self) -> float:
        """Labels for each prediction. Until some have come, it errs low."""
        return (self.labels + 1) / (self.predictions + 30)

    def _review(self, window: "Window", clock: float) -> None:
        health = window.health
        mature_before = max(self.label_at - self._usual_delay() if self.labels else 0.0, clock - self._timeout)
        while len(self.starts) > 1 and self.starts[1] < mature_before:
            self._close_cohort("unlabelled" in health.incidents)

        found = None
        is_overdue = clock - self.label_at > (self._max_silence or self.pauses.limit())
        has_stopped = is_overdue and self.since_label * self._rate() >= _EXPECTED
        if has_stopped:
            usual = self.usual.mean() if self.cohorts else min(self.labels / max(self.predictions, 1.0), 1.0)
            onset = self.label_at if self.labels else self.label_at - self._timeout
            found = Incident(onset, self.since_label, health.threshold, 0.0, usual)
        elif self.is_low:
            share = self.share
            labelled = 1 - share.bad_since / share.all_since
            found = Incident(share.onset, share.all_since, health.threshold, labelled, self.usual.mean())

        if health.review(window, "unlabelled", found, clock):
            self.share = Share()
        elif found is not None:
            incident = health.incidents["unlabelled"]
            incident.cases = found.cases
            incident.observed = found.observed
            if not has_stopped and health.ends_as_normal(window, "unlabelled", clock):
                self._start()
        health.decide(window, clock)

    def _close_cohort(self, is_in_incident: bool) -> None:
        size = self.sizes[0]
        found = min(self.found[0], size)
        if self.cohorts >= _FIRST_COHORTS:
            limit = 1 - _FALL * self.usual.mean()
            self.share.add(size - found, size, self.starts[0])
            is_above = self.share.is_above(limit)
            is_bad = self.share.close_period(limit, is_in_incident)
            self.is_low = is_above and is_bad
            is_in_incident = is_in_incident or is_bad
        if not is_in_incident or self.cohorts < _FIRST_COHORTS:
            self.usual.add(found / size, size)
            self.cohorts += 1
        self.starts = self.starts[1:]
        self.sizes = self.sizes[1:]
        self.found = self.found[1:]
