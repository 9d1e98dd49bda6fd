"""What a window needs from the part that holds its observations and knows its thresholds."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Final

from librt.vecs import vec

from cpstream._arrays import Floats
from cpstream.containers.log import Log
from cpstream.events.decoded import Observation
from cpstream.methods.targets import Targets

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
