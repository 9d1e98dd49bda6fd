"""Adaptive conformal inference (Gibbs and Candès, 2021).

It is `split` at a working α that falls after a miss and rises after a hit. The working α may fall to 0,
which makes the threshold +∞; that is what bounds the long-run share of misses on any data. The threshold
never goes below the window's least score, and hits there only make up for earlier misses, so a model
that is nearly always right is not made to miss, and banks no credit against the day that it goes wrong.
"""

import math
from dataclasses import dataclass
from decimal import Decimal
from typing import final

from librt.vecs import vec
from mypy_extensions import mypyc_attr

from cpstream.containers import SortedValues
from cpstream.methods.base import AdaptiveMethod
from cpstream.methods.controller import Controller


@mypyc_attr(native_class=False)
@dataclass(frozen=True)
class Aci(AdaptiveMethod):
    name = "aci"
    gives_brief_infinity = True

    relative_step: Decimal = Decimal("0.2")
    """The step of the working α, as a share of α."""

    @property
    def step(self) -> float:
        return float(self.relative_step * self.alpha)

    def start(self) -> Controller:
        return _AciController(self)


@final
class _AciController(Controller):
    """It counts events and misses instead of adding up steps, so no rounding builds up."""

    stored = ("events", "misses")

    def __init__(self, method: Aci) -> None:
        self._alpha = float(method.alpha)
        self._step = method.step
        self.events = 0.0
        self.misses = 0.0

    def offer(self, scores: SortedValues) -> vec[float]:
        return vec[float]([self._threshold(scores)])

    def learn(self, scores: SortedValues, score: float, offer: vec[float]) -> None:
        if score > offer[0]:
            self.events += 1.0
            self.misses += 1.0
        elif self.misses > self._alpha * self.events or self._threshold(scores) > scores[0]:
            self.events += 1.0

    def _threshold(self, scores: SortedValues) -> float:
        n = len(scores)
        working_alpha = self._alpha + self._step * (self._alpha * self.events - self.misses)
        rank = math.ceil((1 - working_alpha) * (n + 1) - 1e-7)  # a whole number must not round up
        if rank > n:
            return math.inf
        return scores[max(rank - 1, 0)]
