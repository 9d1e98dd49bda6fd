"""Conformal PID control (Angelopoulos, Candès and Tibshirani, 2023): quantile tracking with an integrator.

The tracker steps up after a miss and down after a hit. The integrator adds a push that grows with the
running excess of misses over α, and that turns infinite if the excess is ever out of all proportion,
which bounds the long-run share of misses on any data. Both are in units of the window's range without its
most extreme scores, so neither needs tuning to the scale of the scores, and an outlier can't set them.

The threshold never goes below the window's least score, and hits there only make up for earlier misses, so a
model that is nearly always right is not made to miss, and banks no credit against the day that it goes wrong.
"""

import math
from dataclasses import dataclass
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import mypyc_attr

from cpstream.containers import SortedValues
from cpstream.methods.base import AdaptiveMethod
from cpstream.methods.controller import Controller

_RIGHT_ANGLE: Final = math.pi / 2
_LARGEST: Final = 1e300  # scores are held to this, so that sums of them can't overflow


@mypyc_attr(native_class=False)
@dataclass(frozen=True)
class Pid(AdaptiveMethod):
    name = "pid"

    step: float = 0.05
    """The tracker's step, in ranges."""
    gain: float = 0.1
    """The integrator's gain, in ranges."""
    saturation: float = 0.5
    """The threshold is +∞ while the share missed is above α by (π/2)·saturation/log(events)."""
    trim: float = 0.1
    """The range leaves out a share trim·α of the scores at each end, and at least one if there are four."""

    def start(self) -> Controller:
        return _PidController(self)


@final
class _PidController(Controller):
    stored = ("tracked", "events", "excess")

    def __init__(self, method: Pid) -> None:
        self._share = method.share
        self._alpha = float(method.alpha)
        self._step = method.step
        self._gain = method.gain
        self._saturation = method.saturation
        self._trim = method.trim * self._alpha

        self.tracked = math.nan  # NaN until it has learnt anything
        self.events = 0.0
        self.excess = 0.0  # of misses over α

    def offer(self, scores: SortedValues) -> vec[float]:
        if math.isnan(self.tracked):
            return vec[float]([self._split(scores)])
        low, high = self._range(scores)
        return vec[float]([max(scores[0], self._pushed(self.tracked, high - low))])

    def learn(self, scores: SortedValues, score: float, offer: vec[float]) -> None:
        tracked = self._split(scores) if math.isnan(self.tracked) else self.tracked
        if math.isinf(tracked):
            return
        low, high = self._range(scores)
        span = high - low
        missed = score > offer[0]
        if missed or self.excess > 0.0 or self._pushed(tracked, span) > scores[0]:
            error = 1.0 - self._alpha if missed else -self._alpha
            tracked += self._step * span * error
            self.excess += error
        self.events += 1.0

        # When the scores move away faster than the tracker can step, this brings it along.
        top = scores[len(scores) - 1]
        ceiling = top + (top - low) if span else high
        self.tracked = max(low - span, min(tracked, ceiling))

    def _pushed(self, tracked: float, span: float) -> float:
        push = self._integrator()
        return push if math.isinf(push) else tracked + span * push

    def _integrator(self) -> float:
        """The push, in ranges."""
        if not self.events:
            return 0.0
        angle = self.excess * math.log(self.events) / (self.events * self._saturation)
        if abs(angle) >= _RIGHT_ANGLE:
            return math.copysign(math.inf, angle)
        return self._gain * math.tan(angle)

    def _split(self, scores: SortedValues) -> float:
        return scores[math.ceil((1 - self._share) * (len(scores) + 1)) - 1]

    def _range(self, scores: SortedValues) -> tuple[float, float]:
        """The least and the greatest finite score that are left after trimming."""
        n = len(scores)
        trimmed = int(self._trim * n) + int(n >= 4)
        low = scores[trimmed]
        high = scores[n - 1 - trimmed]
        if low > -_LARGEST and high < _LARGEST:
            return low, high
        first = max(int(scores.bracket(-math.inf)[1]), trimmed)
        stop = min(int(scores.bracket(math.inf)[0]), n - trimmed)
        if first >= stop:
            return 0.0, 0.0
        return _held(scores[first]), _held(scores[stop - 1])


def _held(score: float) -> float:
    return min(max(score, -_LARGEST), _LARGEST)
