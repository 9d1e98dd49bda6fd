"""One model's windows: the pooled one, which takes all its observations, and one for each group."""

import heapq
import math
from collections import defaultdict
from itertools import islice
from typing import ClassVar, Final, final

from librt.vecs import extend, vec

from cpstream.config import CalibratorConfig
from cpstream.containers import filled
from cpstream.core.changes import Changes, Judged
from cpstream.core.window import Window
from cpstream.events.decoded import Case, Forecast, Observation
from cpstream.events.kind import Kind
from cpstream.events.measuring import is_index, label_group
from cpstream.methods.targets import Targets
from cpstream.monitors.base import Outcome
from cpstream.monitors.comparison import Comparison
from cpstream.schema import Mistake, StreamId

LONG_AGO: Final = -1e300
_ALARMS_OF_HARM: Final = ("risk_alarm", "budget_alarm")  # which are those that `group_alarm_at` is about


@final
class Serials:
    """Numbers for a calibrator's windows, of which none is used twice."""

    stored: ClassVar[tuple[str, ...]] = ("last",)

    def __init__(self) -> None:
        self.last = 0

    def new(self) -> int:
        self.last += 1
        return self.last


@final
class Model:
    """One version of the deployed model, with its windows.

    Under `max_age` the groups' windows are also in a heap, each at a time no later than its oldest observation's. So
    ageing costs O(log groups) for each window that loses an observation, and nothing for the others.
    """

    stored: ClassVar[tuple[str, ...]] = (
        *("name", "serial", "epoch", "active_at", "latest"),
        *("groups_overflow", "group_alarm_at", "reset_id", "measure", "comparisons"),
    )

    def __init__(self, config: CalibratorConfig, serials: Serials, name: str, epoch: int, pooled: Window) -> None:
        self._config = config
        self._serials = serials
        self._kind = config.rules
        self._targets = config.targets
        self._groups_by_label = config.group_by == "y_true"
        self._most_groups = config.most_groups
        self._max_age: float = config.max_age or math.inf
        self.serial = pooled.serial
        self.name = name
        """Empty if it has none."""
        self.epoch = epoch
        """A number that is new at each reset, by which waiting predictions know whether they still belong here."""
        self.pooled = pooled
        self.groups: dict[str, Window] = {}
        self.groups_overflow = 0
        """Events whose group found no room."""
        self._heap: list[tuple[float, int, Window]] = []
        self._oldest_group = math.inf  # the time at the top of the heap
        self.active_at = LONG_AGO
        """When it last had an event."""
        self.measure = ""
        """That of its first prediction since the start or a reset, where no setting gives one."""
        self.group_alarm_at = 0.0
        self.reset_id: StreamId | None = None
        """The stream ID of its last reset. None of its windows has an earlier `last_id`, which readers rely on."""
        self.comparisons: dict[str, Comparison] = defaultdict(Comparison)
        """Its comparison with the live model, if it has one, under the key of the main threshold."""
        self.latest = LONG_AGO  # the time of its latest observation, which the next may not precede
        self._no_offer = filled(self._targets.offer_size, math.inf)  # which is that of a group with no window
        self._class_groups = list(config.class_names)

    def windows(self) -> list[Window]:
        return [self.pooled, *self.groups.values()]

    def window(self, group: str | None) -> Window | None:
        """A group's window, or for None the pooled one."""
        return self.pooled if group is None else self.groups.get(group)

    def live_groups(self) -> list[Window]:
        """Those that have not been silent for as long as would make the model so."""
        feed = self.pooled.feed
        if feed is None or self.pooled.health.is_silent():
            return []
        since = feed.heard_at - feed.silence_limit() if feed.heard_at < math.inf else LONG_AGO
        return [
            window for window in self.groups.values() if min(window.health.periods.last_at, window.updated_at) >= since
        ]

    def keep_measure(self, forecast: Forecast | None, changes: Changes) -> None:
        """Scores of two measures can't share a window. Raises `Unusable` for a prediction of another than the first."""
        if forecast is None or forecast.measure == self.measure or not forecast.measure:
            return
        if self.measure:
            advice = "set measure, or reset the model to change it"
            raise Mistake(f'its measure is "{forecast.measure}", and the model\'s is "{self.measure}"; {advice}')
        self.measure = forecast.measure
        changes.windows[self.pooled] = None

    def note_unlabelled(self, case: Case, clock: float, changes: Changes) -> None:
        """It has had a prediction, or a lone proxy."""
        self.pooled.note_arrival(case, clock)
        changes.note(self.pooled, self.name)
        group = None if math.isnan(case.proxy) else self._group_window(case.group, clock, min(clock, self.latest))
        if group is not None:
            group.note_arrival(case, clock)
            changes.note(group, self.name)

    def offers_for(self, forecast: Forecast, group: str | None) -> vec[float]:
        """The offers that stand now for a prediction, end to end, so that its label can be judged at them later.

        The pooled window's comes first, and then the group's. Where the group will be the label, which is not known
        yet, there is one for each class. Under `label_lag` there are none, since that chooses the offers instead.
        """
        if self.pooled.lag is not None:
            return vec[float]()
        offers = self.pooled.engine.offer()[:]
        for name in self._possible_groups(forecast, group):
            window = self.groups.get(name)
            offers = extend(offers, self._no_offer if window is None else window.engine.offer())
        return offers

    def observe(self, observation: Observation, changes: Changes) -> Outcome:
        """Judge an observation and take it in, first in the pooled window and then in its group's.

        Returns how it fared in the pooled window.
        """
        if self.reset_id is not None and _is_before(observation.origin.stream_id, self.reset_id):
            self.reset_id = None  # the stream has been replaced by one with lower IDs
        self._complete(observation, changes)
        pooled = self._observe_in(self.pooled, observation, None, changes)
        group = self._group_window(observation.group, observation.clock, observation.time)
        own = None if group is None else self._observe_in(group, observation, pooled, changes)
        if own is not None:
            pooled.group_threshold = own.thresholds[self._targets.main]
        if self.pooled.cut >= 0 and self._config.groups_follow_drift:
            for window in self.groups.values():
                window.follow_pooled_drift(self.pooled.cut, observation.clock)
                changes.note(window, self.name)
        if changes.judged is not None:
            changes.judged.append(Judged(self.name, observation, pooled, own))
        return pooled

    def oldest(self) -> float:
        """A time no later than the oldest that any of its windows goes by."""
        return min(self.pooled.oldest(), self._oldest_group)

    def expire_one(self, cutoff: float, changes: Changes) -> bool:
        """Drop from one window what is from before this time. False if no window was due."""
        if not self.pooled.expire(cutoff):
            if self._oldest_group >= cutoff:
                return False
            self._expire_oldest_group(cutoff, changes)
        changes.note(self.pooled, self.name)  # whose hash also counts the groups, and those that are unhealthy
        return True

    def wind_back(self, clock: float) -> None:
        """The stream's clock has gone back to this time, so nothing here may be later."""
        self.latest = min(self.latest, clock)
        self.active_at = min(self.active_at, clock)
        for window in self.windows():
            window.wind_back(clock)
        self.watch_groups()

    def watch_groups(self) -> None:
        """Make the heap anew, since the groups have been loaded or their times have gone back."""
        self._heap = []
        self._oldest_group = math.inf
        for place, window in enumerate(self.groups.values()):
            window.is_exported = place < self._config.max_exported_groups
            self._watch(window, min(window.oldest(), window.newest))

    def _watch(self, window: Window, oldest: float) -> None:
        """`oldest` is a time no later than that of any observation that the window holds, or will."""
        if self._max_age < math.inf:
            heapq.heappush(self._heap, (oldest, window.serial, window))
            self._oldest_group = min(self._oldest_group, oldest)

    def _expire_oldest_group(self, cutoff: float, changes: Changes) -> None:
        """Age the window at the top of the heap. If all of it is too old, the group goes."""
        window = heapq.heappop(self._heap)[2]
        self._oldest_group = self._heap[0][0] if self._heap else math.inf
        if window.expire(cutoff):
            changes.note(window, self.name)
        if window.newest < cutoff:
            del self.groups[window.group or ""]
            window.health.end_all(window, window.newest + self._max_age, "the group has aged away")
            changes.note(window, self.name)
            changes.remove(window)
            if window.is_exported:
                for other in islice(self.groups.values(), self._config.max_exported_groups):
                    other.is_exported = True
        else:
            self._watch(window, min(window.oldest(), window.newest))

    def _complete(self, observation: Observation, changes: Changes) -> None:
        """Give the observation its serial, weight and time, and its offers if the size of its set needs them.

        A time in the future is moved back to the clock. One before the previous observation's is moved up to that.
        """
        clock = observation.clock
        self.active_at = max(self.active_at, clock)
        observation.serial = self.pooled.log.end
        if math.isnan(observation.weight) or not self._kind.is_weighted:
            observation.weight = 1.0

        given = clock if observation.is_holdout or math.isnan(observation.time) else observation.time
        self.latest = max(min(given, clock), self.latest)
        observation.time = self.latest
        if abs(observation.time - given) > self._max_age:
            changes.retimed += 1

        forecast = observation.forecast
        if (
            forecast is not None
            and self._has_set_by_class(observation)
            and not len(observation.thresholds_at_prediction)
        ):
            class_names = self._config.class_names
            if observation.group == label_group(observation.label, class_names):  # unless `probs` named its own classes
                observation.thresholds_at_prediction = self.offers_for(forecast, None)

    def _observe_in(
        self, window: Window, observation: Observation, pooled: Outcome | None, changes: Changes
    ) -> Outcome:
        """For a group's window, `pooled` is how the observation fared in the pooled one."""
        offer = self._offer_for(window, observation)
        outcome = judge(self._kind, self._targets, observation, offer)
        outcome.pooled = pooled
        sizes = outcome.sizes
        if self._has_set_by_class(observation):
            sizes = sizes_by_class(self._targets, observation, outcome.sizes)
            outcome.sizes = outcome.sizes if pooled is None else sizes
        outcome.served_size = sizes[self._targets.main]
        window.observe(observation, offer, outcome)
        for change in window.records:
            if pooled is not None and change.type in _ALARMS_OF_HARM:
                self.group_alarm_at = max(self.group_alarm_at, window.updated_at)
        changes.note(window, self.name)
        return outcome

    def _offer_for(self, window: Window, observation: Observation) -> vec[float]:
        """What judges the observation in this window: a lagged offer, its prediction's, or else today's."""
        if window.lag is not None:
            return window.lag.delay(observation.serial, window.engine.offer())
        size = self._targets.offer_size
        offers = observation.thresholds_at_prediction
        if not len(offers):
            return window.engine.offer()
        if window is self.pooled:
            return offers[:size]
        slot = observation.label if self._groups_by_label else 0.0
        if not is_index(slot, len(offers) // size - 1):
            return window.engine.offer()
        start = (1 + int(slot)) * size
        return offers[start : start + size]

    def _group_window(self, name: str | None, clock: float, time: float) -> Window | None:
        """A group's window, which is made if there is room. `time` is that of the event that needs it."""
        if name is None:
            return None
        window = self.groups.get(name)
        if window is not None:
            return window
        if len(self.groups) >= self._most_groups:
            self.groups_overflow += 1
            return None
        window = Window(self._config, self.serial, name, self._serials.new(), clock)
        window.is_exported = len(self.groups) < self._config.max_exported_groups
        self.groups[name] = window
        self._watch(window, time)
        return window

    def _possible_groups(self, forecast: Forecast, group: str | None) -> list[str]:
        if not self._groups_by_label:
            return [] if group is None else [group]
        # With neither probs nor `classes`, the classes are taken to be 0 and 1.
        count = len(forecast.probs) or len(self._config.class_names) or 2
        while len(self._class_groups) < count:
            self._class_groups.append(str(len(self._class_groups)))
        return self._class_groups[:count]

    def _has_set_by_class(self, observation: Observation) -> bool:
        return len(observation.class_scores) > 0 and self._groups_by_label


def _is_before(one: StreamId, other: StreamId) -> bool:
    """`one < other`, for which compiled code would make two tuples."""
    return one[0] < other[0] or (one[0] == other[0] and one[1] < other[1])


# How an observation fares at the thresholds of an offer.


def judge(kind: Kind, targets: Targets, observation: Observation, offer: vec[float]) -> Outcome:
    """At each target's threshold, and then at the one that was served."""
    count = len(targets.positions)
    thresholds = filled(count + 1, observation.served)
    for index in range(count):
        thresholds[index] = offer[targets.positions[index]]
    losses = filled(count + 1, math.nan)
    sizes = filled(count + 1, math.nan)
    for index in range(count + 1):
        threshold = thresholds[index]
        if not math.isnan(threshold):
            losses[index] = kind.loss(observation, threshold)
            sizes[index] = kind.size(observation, threshold)
    return Outcome(thresholds, losses, sizes)


def sizes_by_class(targets: Targets, observation: Observation, plain: vec[float]) -> vec[float]:
    """In the stead of an outcome's `plain` sizes, those of sets that take each class at its own threshold.

    Those thresholds are the observation's `thresholds_at_prediction`. Without them, the sizes are unknown.
    """
    sizes = plain[:]
    scores = observation.class_scores
    offers = observation.thresholds_at_prediction
    for index in range(len(targets.positions)):
        if len(offers) <= len(scores) * targets.offer_size:
            sizes[index] = math.nan
            continue
        position = targets.positions[index]
        classes = 0.0
        for score in scores:
            position += targets.offer_size
            classes += 1.0 if score <= offers[position] else 0.0
        sizes[index] = classes
    return sizes
