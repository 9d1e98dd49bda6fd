"""Engines whose thresholds cost a search, and so are not found anew for every observation."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from librt.vecs import vec

from cpstream._arrays import Floats
from cpstream.containers.vectors import filled
from cpstream.engines.base import Engine
from cpstream.methods.targets import Targets
from cpstream.stats import lplus_bound, lplus_mean


class Periodic(Engine):
    """It offers the thresholds from when the window's event count last reached a multiple of `judge_every`."""

    stored: ClassVar[tuple[str, ...]] = ("log", "first", "standing")

    def __init__(self, targets: Targets, columns: Sequence[str], judge_every: int) -> None:
        super().__init__(targets, columns)
        self._judge_every = judge_every
        self.standing = dict.fromkeys(targets.keys, math.inf)
        """The thresholds that it offers, by `METHOD:ALPHA`."""
        self._offer = filled(len(targets.keys), math.inf)
        self._found = vec[float]()
        self._found_for = (-1, -1)  # the window's two ends at the last search

    def settle(self) -> bool:
        if self.log.end % self._judge_every:
            return False
        self._offer = self._exact()
        self.standing = self.targets.thresholds_in(self._offer)
        return True

    def offer(self) -> vec[float]:
        return self._offer

    def thresholds(self) -> dict[str, float]:
        return self.targets.thresholds_in(self._exact())

    def forget(self) -> None:
        self.standing = dict.fromkeys(self.standing, math.inf)
        self.restored()

    def restored(self) -> None:
        self._offer = vec[float](list(self.standing.values()))

    @abstractmethod
    def search(self) -> list[float]:
        """Each target's threshold for the window as it is."""

    def risk_fields(self, losses: Floats, weights: Floats | None) -> dict[str, float]:
        """What L+ says of the risk at a threshold where the window has these losses."""
        method = self.targets.methods[0]
        weighting: dict[str, Any] = {"weights": weights, "max_weight": method.max_weight}
        return {
            "risk_mean": lplus_mean(losses, method.max_loss, **weighting),
            "risk_bound": lplus_bound(losses, method.confidence, method.max_loss, **weighting),
        }

    def _exact(self) -> vec[float]:
        ends = (self.first, int(self.log.end))
        if ends != self._found_for:
            self._found = vec[float](self.search())
            self._found_for = ends
        return self._found
