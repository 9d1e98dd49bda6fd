"""One adaptive method that needs no tuning: a mix of experts that adapt at different speeds.

Everything works on the log-odds of the level, the share of the window that lies above the threshold. So the
scale of the scores doesn't matter, and the level never leaves (0, 1).

- A level becomes a threshold through the window's order statistics. Past the largest score the tail goes on
  logarithmically, scaled by the spread of the top tenth.
- Each expert has an offset from the log-odds of α, which falls after its own miss and rises after its own hit.
  Some add a moving average of where the latest scores stood in the window, and so follow a burst at once.
- The experts' offsets are averaged, with weights that favour a low recent pinball loss. Each is scored at the
  threshold that it had when the prediction was made, so with late labels the slow ones take over.
- One more offset, the correction, follows the misses of the threshold that was served.
- A step that is quick enough for prompt labels overshoots and oscillates when they are late. So each offer
  carries the count of events, from which the delay is measured, and the steps shrink as it grows.

The promise comes from the correction, which falls in step with the excess of misses over α. While it is below
`debt_limit`, the threshold stands above all the scores seen since then, by as much as their range. Each
further miss doubles that range, so on bounded scores the misses stop until the excess is paid off.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Final, final

from librt.vecs import append, vec
from mypy_extensions import mypyc_attr

from cpstream.containers import SortedValues, is_finite
from cpstream.methods.base import AdaptiveMethod
from cpstream.methods.controller import Controller

_LARGEST: Final = 1.7976931348623157e308  # the largest float
_EXPERTS: Final = [(0.03, 0.0), (0.3, 0.0), (0.1, 0.05), (0.1, 0.3), (0.1, 0.9)]
"""Each expert's step, and the rate of its moving average."""


@mypyc_attr(native_class=False)
@dataclass(frozen=True)
class Auto(AdaptiveMethod):
    name = "auto"
    offer_size = len(_EXPERTS) + 2

    sharpness: float = 30.0
    """An expert's weight is exp(−sharpness·(its loss/the least loss − 1))."""
    forgetting: float = 0.02
    """The experts' losses are discounted by forgetting·α an event."""
    min_offset: float = -10.0
    max_offset: float = 4.0
    """The experts' offsets stay within these, so a long run of misses or of hits is soon forgotten."""
    correction_step: float = 0.03
    max_credit: float = 30.0
    """The most misses that may be saved up by staying below α."""
    debt_limit: float = -4.0
    """The correction below which the threshold leaves the window behind."""
    damping: float = 8.0
    """All steps are divided by 1 + damping·correction_step·α(1 − α)·delay."""
    delay_rate: float = 0.02
    """The rate of the moving average of the delay."""

    def start(self) -> Controller:
        return _AutoController(self)


@final
class _Expert:
    stored: ClassVar[tuple[str, ...]] = ("offset", "average", "loss")
    is_stored_as_list: ClassVar[bool] = True

    def __init__(self, step: float, rate: float) -> None:
        self.step = step
        self.rate = rate
        self.offset = 0.0
        self.average = 0.0
        """Of the log-odds at which the latest scores stood in the window."""
        self.loss = 0.0
        """Its discounted pinball loss."""


@final
class _AutoController(Controller):
    stored = ("experts", "events", "delay", "excess", "debt_range")

    def __init__(self, method: Auto) -> None:
        alpha = float(method.alpha)
        self._alpha = alpha
        self._sharpness = method.sharpness
        self._discount = 1 - method.forgetting * alpha
        self._min_offset = method.min_offset
        self._max_offset = method.max_offset
        self._correction_step = method.correction_step
        self._max_credit = method.max_credit
        self._debt_limit = method.debt_limit
        self._damping = method.damping * method.correction_step * alpha * (1 - alpha)
        self._delay_rate = method.delay_rate

        self.experts = [_Expert(step, rate) for step, rate in _EXPERTS]
        self.events = 0.0
        self.delay = 0.0
        self.excess = 0.0
        self.debt_range = vec[float]()  # of the scores since the limit was passed

    def offer(self, scores: SortedValues) -> vec[float]:
        """The threshold, each expert's own, and the count of events."""
        threshold = self._threshold(scores, self._mixed_offset() + self._correction())
        if len(self.debt_range):
            low = self.debt_range[0]
            high = self.debt_range[1]
            threshold = max(threshold, min(high + (high - low), _LARGEST))
        offer = vec[float]([threshold], capacity=len(self.experts) + 2)
        for expert in self.experts:
            offer = append(offer, self._threshold(scores, expert.offset + expert.average))
        return append(offer, self.events)

    def learn(self, scores: SortedValues, score: float, offer: vec[float]) -> None:
        delay = self.events - offer[-1]
        self.events += 1.0
        if math.isinf(delay):  # the window was too small then, so the hit says nothing
            return
        self.delay += self._delay_rate * (max(delay, 0.0) - self.delay)
        self._teach_experts(scores, score, offer[1:-1])

        missed = 1.0 if score > offer[0] else 0.0
        self.excess = max(self.excess + missed - self._alpha, -self._max_credit)
        if self._correction() >= self._debt_limit:
            self.debt_range = vec[float]()
        elif is_finite(score):
            seen = self.debt_range if len(self.debt_range) else vec[float]([score, score])
            self.debt_range = vec[float]([min(seen[0], score), max(seen[1], score)])

    def _correction(self) -> float:
        return -self._correction_step * self.excess / (1 + self._damping * self.delay)

    def _least_loss(self) -> float:
        least = math.inf
        for expert in self.experts:
            least = min(least, expert.loss)
        return least

    def _mixed_offset(self) -> float:
        best = self._least_loss()
        weights = 0.0
        total = 0.0
        for expert in self.experts:
            if expert.loss == best:
                weight = 1.0
            elif best:
                weight = math.exp(self._sharpness * (1 - expert.loss / best))
            else:
                weight = 0.0
            weights += weight
            total += weight * (expert.offset + expert.average)
        return total / weights

    def _threshold(self, scores: SortedValues, offset: float) -> float:
        """The threshold at this offset from the log-odds of α."""
        n = len(scores)
        odds = (1 - self._alpha) / self._alpha
        # The level, in ranks from the top. A whole number must not round down, and exp must not overflow.
        ranks = (n + 1.0) / (1.0 + odds * math.exp(min(-offset, 50.0))) + 1e-9
        if ranks >= 1.0:
            return scores[max(n - int(ranks), 0)]
        top = scores[n - 1]
        spread = top - scores[max(n - 2 - n // 10, 0)]
        if not is_finite(spread):
            return top
        return min(top - spread * math.log(ranks), _LARGEST)

    def _teach_experts(self, scores: SortedValues, score: float, thresholds: vec[float]) -> None:
        below, up_to = scores.bracket(score)
        rank = float(below + up_to + 1) / 2
        log_odds = math.log((len(scores) + 1 - rank) / rank)
        pace = 1 / (1 + self._damping * self.delay)
        # One event adds no more than the least loss so far, or an outlier would drown all that tells them apart.
        most_added = self._least_loss() or _LARGEST
        total = 0.0
        for threshold in thresholds:
            total += threshold
        all_finite = is_finite(total - score)

        for index, expert in enumerate(self.experts):
            threshold = thresholds[index]
            error = self._alpha - 1 if score > threshold else self._alpha
            expert.offset = min(max(expert.offset + pace * expert.step * error, self._min_offset), self._max_offset)
            expert.average += expert.rate * (log_odds - expert.average)
            if all_finite:
                pinball = error * (threshold - score)
                expert.loss = min(self._discount * expert.loss + min(pinball, most_added), _LARGEST)
