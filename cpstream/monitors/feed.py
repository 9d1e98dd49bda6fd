"""Whether a model's events still reach its window. If too few do, it is `blind`."""

import math
from typing import TYPE_CHECKING, ClassVar, Final, final

from librt.vecs import vec

from cpstream.config import CalibratorConfig
from cpstream.events.decoded import Case
from cpstream.monitors.base import Monitor
from cpstream.monitors.periods import Pace
from cpstream.monitors.symptoms import Incident
from cpstream.schema import DAY, Fields

if TYPE_CHECKING:
    from cpstream.core.window import Window

HOUR: Final = 3600.0

_FADE: Final = 0.95  # at each period, so that about the last 20 count
_FEWEST_BAD: Final = 10
_LEAST_LIMIT: Final = 0.005


@final
class Rhythm:
    """Learns how long a gap may be: three times the third longest of the last 30 days, and at least `least`.

    So a nightly pause is soon usual, and one outage never is.
    """

    stored: ClassVar[tuple[str, ...]] = ("ends", "lengths", "usual")
    is_stored_as_list: ClassVar[bool] = True

    def __init__(self, least: float) -> None:
        self._least = least
        self.ends = vec[float]()  # of the gaps that are among the three longest, or may come to be
        self.lengths = vec[float]()
        self.usual = 0.0
        """The third longest, if that is long enough to matter."""

    def limit(self) -> float:
        return max(3 * self.usual, self._least)

    def note(self, length: float, clock: float) -> None:
        """A gap has ended."""
        if 3 * length <= self._least and not (len(self.ends) and self.ends[0] < clock - 30 * DAY):
            return
        longest = [self._least / 3] * 3  # of the later ones, in ascending order
        kept = []
        for end, gap in reversed([*zip(self.ends, self.lengths, strict=True), (clock, length)]):
            if gap > longest[0] and end >= clock - 30 * DAY:
                longest = sorted([gap, *longest[1:]])
                kept.append((end, gap))
        self.ends = vec[float]([end for end, _ in reversed(kept)])
        self.lengths = vec[float]([gap for _, gap in reversed(kept)])
        self.usual = longest[0] if len(kept) >= 3 else 0.0


@final
class Share:
    """The share of some events that are bad: lately, in the open period, and since the trouble began."""

    stored: ClassVar[tuple[str, ...]] = ("bad", "all", "open_bad", "open_all", "onset", "bad_since", "all_since")
    is_stored_as_list: ClassVar[bool] = True

    def __init__(self) -> None:
        self.bad = 0.0
        self.all = 0.0
        self.open_bad = 0.0
        self.open_all = 0.0
        self.onset = 0.0
        self.bad_since = 0.0
        self.all_since = 0.0

    def add(self, bad: float, count: float, clock: float) -> None:
        self.bad += bad
        self.all += count
        self.open_bad += bad
        self.open_all += count
        if not self.bad_since:
            self.onset = clock
            self.all_since = 0.0
        self.bad_since += bad
        self.all_since += count

    def is_above(self, limit: float) -> bool:
        """Whether the recent share is, by three standard errors."""
        expected = limit * self.all
        return self.bad >= _FEWEST_BAD and self.bad > expected + 3 * math.sqrt(expected * (1 - limit))

    def close_period(self, limit: float, is_in_incident: bool) -> bool:
        """Says whether the period's own share was above the limit."""
        is_bad = self.open_bad > limit * self.open_all
        self.bad *= _FADE
        self.all *= _FADE
        self.open_bad = 0.0
        self.open_all = 0.0
        if not is_bad and not is_in_incident:
            self.bad_since = 0.0
        return is_bad


@final
class Feed(Monitor):
    """Opens the incidents `rejected`, `dropped`, `skipped` and `silent`. Its periods count events, used or not."""

    name = "feed"
    stored = ("heard_at", "pauses", "pace", "shares", "skipped", "runs")

    def __init__(self, config: CalibratorConfig, group: str | None, now: float) -> None:
        self._max_silence: float = config.max_silence or 0.0
        self._limit = max(float(config.targets.methods[config.targets.main].share) / 2, _LEAST_LIMIT)
        self.heard_at = math.inf
        """When its model last had an event that was used. It is +∞ until it has had one."""
        self.pauses = Rhythm(HOUR)
        self.pace = Pace(config)
        self.shares = [Share(), Share()]  # of `rejected`, and of `dropped`
        self.skipped = 0.0  # events in a row, since the last of its own
        self.runs = Rhythm(10 * self.pace.cases)  # of those

    @classmethod
    def applies(cls, config: CalibratorConfig, group: str | None) -> bool:
        return group is None

    def silence_limit(self) -> float:
        return self._max_silence or self.pauses.limit()

    def deadline(self, window: "Window") -> float:
        """When it falls silent, unless an event comes."""
        return math.inf if window.health.is_silent() else self.heard_at + self.silence_limit()

    def fall_silent(self, window: "Window") -> None:
        """The deadline has passed."""
        deadline = self.deadline(window)
        window.health.open("silent", Incident(self.heard_at, 0.0, window.health.threshold))
        window.health.decide(window, deadline)

    def arrived(self, window: "Window", case: Case, clock: float) -> None:
        self._hear(window, clock)

    def labelled(self, window: "Window", predicted_at: float, clock: float) -> None:
        if not math.isnan(predicted_at):
            self._hear(window, clock)

    def lost(self, window: "Window", cause: str, count: int, clock: float) -> None:
        health = window.health
        if cause == "skipped":
            self.skipped += float(count)
            if self.skipped >= self.runs.limit() or health.is_silent():
                health.open(cause, Incident(min(self.heard_at, clock), 0.0, health.threshold, 0.0, self.runs.limit()))
                incident = health.incidents[cause]
                incident.cases = max(incident.cases, self.skipped)
                incident.observed = incident.cases
        elif cause != "unlabelled":  # of which a steady share is usual
            self._count(window, cause, float(count), clock)
        health.decide(window, clock)

    def reset(self, window: "Window") -> None:
        """What it has learnt of the feed's rhythm still holds."""
        if window.log.end or self.heard_at < math.inf:
            self.heard_at = window.updated_at or math.inf
        self.pace.count = 0.0
        self.shares = [Share(), Share()]
        self.skipped = 0.0

    def wind_back(self, clock: float) -> None:
        if self.heard_at < math.inf:
            self.heard_at = min(self.heard_at, clock)

    def fields(self, window: "Window") -> Fields:
        fields: Fields = {"silence_limit": self.silence_limit()}
        if self._max_silence:
            fields["max_silence"] = self._max_silence
        return fields

    def _hear(self, window: "Window", clock: float) -> None:
        self.pauses.note(clock - self.heard_at, clock)
        self.runs.note(self.skipped, clock)
        self.heard_at = clock or math.inf  # where events have no time, there is no silence
        self.skipped = 0.0
        health = window.health
        if health.is_silent():
            health.end(window, "silent", "recovery", clock)
            health.decide(window, clock)
        self._count(window, "", 1.0, clock)

    def _count(self, window: "Window", cause: str, count: float, clock: float) -> None:
        """Events were lost for this cause or, with none, were used."""
        health = window.health
        closes = self.pace.closes(count, clock)
        for index in range(2):
            name = "dropped" if index else "rejected"
            share = self.shares[index]
            share.add(count if cause == name else 0.0, count, clock)
            if cause != name and not closes:
                continue
            if name not in health.incidents and cause == name and share.is_above(self._limit):
                health.open(name, Incident(share.onset, 0.0, health.threshold, 0.0, self._limit))
            incident = health.incidents.get(name)
            if incident is not None:
                incident.cases = share.all_since
                incident.observed = share.bad_since / share.all_since
            if closes:
                is_bad = share.close_period(self._limit, incident is not None)
                if health.review(window, name, incident if is_bad else None, clock):
                    self.shares[index] = Share()
        if closes:
            health.review(window, "skipped", None, clock)
            health.decide(window, clock)
