"""The engine, which holds a window's observations and knows its thresholds, and the one for plain scores."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import ClassVar, Final, final

from librt.vecs import append, extend, vec
from mypy_extensions import i64

from cpstream._arrays import Floats
from cpstream.containers import Log, SortedValues, filled
from cpstream.events.decoded import Observation
from cpstream.methods.base import AdaptiveMethod, WindowMethod
from cpstream.methods.controller import Controller
from cpstream.methods.targets import Targets
from cpstream.stats._lplus import binary_bound

VALUE: Final = 0
TIME: Final = 1
"""The first two columns of every window's log."""


class Engine(ABC):
    """One window's observations, with whatever index over them makes its thresholds quick to find.

    The window is `log` from `first` to its end. The log may reach further back, for the drift alarm.
    """

    stored: ClassVar[tuple[str, ...]] = ("log", "first")

    def __init__(self, targets: Targets, columns: Sequence[str]) -> None:
        self.targets = targets
        self.log = Log(columns)
        self.log.absent = {"weight": 1.0, "serial": -1.0}
        self.first = 0
        self._has_weights = "weight" in columns
        self._has_serials = "serial" in columns

    def values(self) -> Floats:
        """In order of arrival. It is a view, good until the window next changes."""
        return self.log.column("value", self.first, self.log.end)

    def weights(self) -> Floats | None:
        return self.log.column("weight", self.first, self.log.end) if self._has_weights else None

    def push(self, observation: Observation) -> None:
        """Add an observation. A subclass that has columns of its own writes them next."""
        self.log.write(observation.value)
        self.log.write(observation.time)
        if self._has_weights:
            self.log.write(observation.weight)
        if self._has_serials:
            self.log.write(float(observation.serial))

    def drop_before(self, first: int) -> None:
        """Let the window begin at this index, which is not before `self.first`."""
        self.first = first

    def learn(self, observation: Observation, offer: vec[float]) -> None:
        """An observation that is about to be pushed was judged at this offer."""
        return

    def settle(self) -> bool:
        """An observation has been pushed, and what it pushed out dropped. Returns whether the offer is up to date."""
        return True

    @abstractmethod
    def offer(self) -> vec[float]:
        """What an observation would be judged at now; see `Targets`. The caller must not change it."""

    @abstractmethod
    def thresholds(self) -> dict[str, float]:
        """What is published for each target."""

    @abstractmethod
    def assess(self, threshold: float) -> dict[str, float]:
        """The published fields that describe the window at one of its thresholds, such as `risk_bound`."""

    @abstractmethod
    def forget(self) -> None:
        """Forget what it has learnt that the observations don't say."""

    @abstractmethod
    def restored(self) -> None:
        """Its `stored` attributes have been filled in. Work out the rest from them."""


# Thresholds of a window of equally weighted scores or losses, exact at every moment.


_binary_bound: Final = lru_cache(maxsize=4096)(binary_bound)


@final
class _Learner:
    """An adaptive target in one window."""

    def __init__(self, method: AdaptiveMethod, position: int) -> None:
        self.key = method.key
        self.needs = method.needs
        self.controller = method.start()
        self.start = position
        self.stop = position + method.offer_size
        """With `start`: its part of an offer."""


@final
class Scalars(Engine):
    """It keeps the values sorted. A window method's threshold is then one rank, and an adaptive one asks for a few."""

    stored = ("log", "first", "controllers")

    def __init__(self, targets: Targets, columns: Sequence[str]) -> None:
        super().__init__(targets, columns)
        self._confidence = targets.methods[0].confidence
        self._ranks = [method.ranks for method in targets.methods if isinstance(method, WindowMethod)]
        self._indexed_size = -1
        self._indexes = vec[i64]()  # of those methods' thresholds, in a window of that size
        self._sorted = SortedValues()
        self._offer = vec[float]()  # empty once the window has changed
        self._learners: list[_Learner] = []
        self.controllers: dict[str, Controller] = {}
        """Those of the learners, by `METHOD:ALPHA`."""
        self.forget()

    def push(self, observation: Observation) -> None:
        super().push(observation)
        self._sorted.add(observation.value)
        self._offer = vec[float]()

    def drop_before(self, first: int) -> None:
        if first - self.first > 64 + (self.log.end - first) // 16:  # it is quicker to sort the rest again
            self._sorted = SortedValues(self.log.column("value", first, self.log.end))
        else:
            for index in range(self.first, first):
                self._sorted.remove(self.log.get(index, VALUE))
        self.first = first
        self._offer = vec[float]()

    def learn(self, observation: Observation, offer: vec[float]) -> None:
        for learner in self._learners:
            if len(self._sorted) >= learner.needs:
                learner.controller.learn(self._sorted, observation.value, offer[learner.start : learner.stop])

    def offer(self) -> vec[float]:
        if not len(self._offer):
            self._offer = self._new_offer()
        return self._offer

    def thresholds(self) -> dict[str, float]:
        return self.targets.thresholds_in(self.offer())

    def assess(self, threshold: float) -> dict[str, float]:
        n = len(self._sorted)
        misses = n - int(self._sorted.bracket(threshold)[1])
        return {"risk_mean": (misses + 1) / (n + 1), "risk_bound": _binary_bound(misses, n, self._confidence)}

    def forget(self) -> None:
        self._learners = [
            _Learner(method, self.targets.positions[index])
            for index, method in enumerate(self.targets.methods)
            if isinstance(method, AdaptiveMethod)
        ]
        self.controllers = {learner.key: learner.controller for learner in self._learners}
        self._offer = vec[float]()

    def restored(self) -> None:
        self._sorted = SortedValues(self.values())

    def _new_offer(self) -> vec[float]:
        scores = self._sorted
        n = len(scores)
        if n != self._indexed_size:  # as it seldom is, once the window is full
            self._indexed_size = n
            self._indexes = vec[i64]([ranks.index(n) for ranks in self._ranks])
        offer = vec[float](capacity=self.targets.offer_size)
        for index in self._indexes:
            offer = append(offer, scores[index] if index < n else math.inf)
        for learner in self._learners:
            if n >= learner.needs:
                offer = extend(offer, learner.controller.offer(scores))
            else:
                offer = extend(offer, filled(learner.stop - learner.start, math.inf))
        return offer
