"""What a method is: a rule that turns a window into a threshold for one target risk."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from typing import ClassVar

from cpstream._arrays import Bools, Floats, Ints
from cpstream.methods.controller import Controller
from cpstream.methods.ranks import Ranks, shared_ranks
from cpstream.stats._checks import as_written


@dataclass(frozen=True)
class Method(ABC):
    """One method at one α. It holds no data, so all the windows of a calibrator share it."""

    alpha: Decimal
    confidence: float
    max_loss: float = 1.0
    """B of the loss curves: 1 for scalars."""
    max_weight: float | None = None
    """W, the greatest weight that an event may have, or None if events have no weights."""

    name: ClassVar[str]
    takes_curves: ClassVar[bool] = False
    takes_weights: ClassVar[bool] = False
    gives_brief_infinity: ClassVar[bool] = False
    """Whether +∞ is now and then a part of how it keeps its promise."""
    offer_size: ClassVar[int] = 1
    """How many numbers must be kept from a prediction's arrival until its label comes: see `Controller.offer`."""

    @cached_property
    def key(self) -> str:
        """`METHOD:ALPHA`, as in hash fields."""
        return f"{self.name}:{self.alpha:f}"

    @cached_property
    def share(self) -> Fraction:
        """α/B, exactly."""
        return as_written(self.alpha) / as_written(self.max_loss)

    @cached_property
    def needs(self) -> int:
        """The smallest window that can give a threshold below +∞. With weights, if every one is `max_weight`."""
        return math.ceil(1 / self.share) - 1

    def needs_with_light_weights(self, max_weight: float) -> int:
        """`needs` if every weight is 1, for a method that `takes_weights`."""
        raise NotImplementedError


class WindowMethod(Method):
    """A method whose threshold depends on the window's contents alone."""

    @abstractmethod
    def tolerates(self, misses: Ints, n: Ints) -> Bools:
        """Elementwise: does a threshold qualify when `misses` of n scores exceed it?

        Fewer misses, or a larger n, must never turn yes into no, and n misses of n never qualify.
        """

    def accepts(self, losses: Floats, weights: Floats | None = None) -> bool:
        """Does a threshold qualify when the window has these losses there? See `takes_curves` and `takes_weights`."""
        raise NotImplementedError

    @cached_property
    def needs(self) -> int:
        # The size at which no miss at all is unlikely enough: a guess, which the search corrects.
        return self.ranks.least_size(guess=math.ceil(math.log1p(-self.confidence) / math.log1p(-self.share)))

    @cached_property
    def ranks(self) -> Ranks:
        """Where its threshold stands in a sorted window of each size."""
        return shared_ranks(self)


class AdaptiveMethod(Method):
    """A method for scalars that also learns from its own misses, through one `Controller` for each window."""

    @abstractmethod
    def start(self) -> Controller:
        """A controller that has learnt nothing yet."""


class DecisionMethod(Method):
    """A method that finds the certainty above which a service may act."""

    @abstractmethod
    def threshold(self, certainty: Floats, losses: Floats, weights: Floats | None = None) -> float:
        """The threshold for these cases, which may be in any order. +∞ accepts nothing, and −∞ everything."""

    @abstractmethod
    def size_to_pass(self, certainty: Floats, losses: Floats, weights: Floats) -> int:
        """For cases whose threshold is +∞: how many of the same mix would give one, or 0 if they look too risky."""
