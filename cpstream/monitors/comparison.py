"""A model against the live one, on live traffic of the same periods.

1. Each period gives the difference of its two means, with the weight n₁n₂/(n₁ + n₂). With `weight`, the n are sums of
   weights. A drift that both models share cancels out.
2. From the tenth period on, a t e-process runs on those differences (Wang and Ramdas, 2023), so it may be looked at
   after every period. The interval holds each value that it has not rejected. Each is tested by the weighted spread
   around itself, so one busy period can't pass for many that agree.
3. For a canary, the spread between periods is taken to be at least what the cases' own variance implies. Otherwise a
   canary that had met no rare error yet would look better.
"""

import math
from typing import ClassVar, Final, final

from cpstream.containers import is_finite
from cpstream.monitors.periods import Sum
from cpstream.schema import Fields

_FEWEST_PERIODS: Final = 10
_PRIOR: Final = 4.0  # the precision of the e-process's prior on the effect, in periods
_LARGEST: Final = 1e100  # losses are clipped to it, so that their squares stay finite
_STRAY_REJECTIONS: Final = 0.002  # the share of its events by which a better model may exceed the live one's
_SHOWN: Final = ("loss", "risk", "size")


@final
class Side:
    """One model's cases in the open period, or its means over the closed ones."""

    stored: ClassVar[tuple[str, ...]] = ("cases", "rejected", "sums")

    def __init__(self) -> None:
        self.cases = 0
        self.rejected = 0
        self.sums = {name: Sum() for name in (*_SHOWN, "square", "infinite")}

    def add(self, loss: float, risk: float, size: float, weight: float) -> None:
        self.cases += 1
        self.sums["risk"].add(risk, weight)
        self.sums["size"].add(size, weight)
        self.sums["infinite"].add(0.0 if loss < math.inf else 1.0, weight)
        if is_finite(loss):
            clipped = min(max(loss, -_LARGEST), _LARGEST)
            self.sums["loss"].add(clipped, weight)
            self.sums["square"].add(clipped * clipped, weight)

    def include(self, period: "Side", weight: float) -> None:
        """Take in a closed period. Its finite losses count with `weight`."""
        self.cases += period.cases
        self.sums["loss"].add(period.sums["loss"].mean(), weight)
        for name in ("risk", "size", "infinite"):
            self.sums[name].include(period.sums[name])

    def rejected_share(self) -> float:
        return self.rejected / max(self.cases + self.rejected, 1)

    def fields(self, prefix: str) -> Fields:
        means = {prefix + name: self.sums[name].mean() for name in (*_SHOWN, "infinite")}
        means[prefix + "rejected"] = self.rejected_share()
        return {name: mean for name, mean in means.items() if not math.isnan(mean)}


@final
class Comparison:
    stored: ClassVar[tuple[str, ...]] = (
        *("by", "own", "live", "own_closed", "live_closed"),
        *("periods", "differences", "reweighted", "squares", "least_spread"),
    )

    def __init__(self) -> None:
        self._start("")

    def _start(self, by: str) -> None:
        self.by = by
        """The name of the loss."""
        self.own = Side()
        self.live = Side()
        self.own_closed = Side()
        self.live_closed = Side()
        self.periods = 0
        self.differences = Sum()  # by each period's weight
        self.reweighted = Sum()  # the same by the squared weights, which with their squares gives their spread
        self.squares = Sum()
        self.least_spread = 0.0

    def side(self, by: str, is_live: bool) -> Side | None:
        """Where a case with a loss of this name goes. Losses of different names can't be compared.

        The live model's first case in a period names the loss. If the name is new, the comparison starts again.
        """
        if not self.by:
            self.by = by
        elif by != self.by and is_live and not self.live.cases:
            self._start(by)
        if by != self.by:
            return None
        return self.live if is_live else self.own

    def close_period(self) -> None:
        own = self.own
        live = self.live
        self.own = Side()
        self.live = Side()
        if not own.cases or not live.cases:
            return
        ours = own.sums["loss"]
        theirs = live.sums["loss"]
        weight = ours.weight * theirs.weight / (ours.weight + theirs.weight) if ours.weight else 0.0
        self.own_closed.include(own, weight)
        self.live_closed.include(live, weight)
        if not weight * weight:
            return
        difference = ours.mean() - theirs.mean()
        self.periods += 1
        self.differences.add(difference, weight)
        self.reweighted.add(difference, weight * weight)
        self.squares.add(difference * difference, weight * weight)
        if abs(own.cases - live.cases) > 1:  # a shadow has the same cases, but for the one that closed a period
            self.least_spread += weight * weight * _variance_of_difference(own, live)

    def fields(self, confidence: float) -> Fields:
        fields: Fields = {"verdict": "undecided", "compared": self.own_closed.cases}
        if self.own_closed.cases:
            fields["compared_by"] = self.by
            fields.update(self.own_closed.fields("compared_"))
            fields.update(self.live_closed.fields("compared_live_"))
        if self.own_closed.rejected_share() > self.live_closed.rejected_share() + _STRAY_REJECTIONS:
            fields["verdict_cause"] = "rejected"
        elif self.own_closed.sums["infinite"].mean() > self.live_closed.sums["infinite"].mean():
            fields["verdict_cause"] = "infinite"
        if self.periods:
            low, high = self._interval(confidence)
            fields.update({"difference": self.differences.mean(), "difference_low": low, "difference_high": high})
            if low > 0:
                fields["verdict"] = "worse"
            elif high < 0 and "verdict_cause" not in fields:
                fields["verdict"] = "better"
        return fields

    def _interval(self, confidence: float) -> tuple[float, float]:
        """The differences μ for which the e-process has not reached 1/(1 − confidence).

        Those have (Σw(d − μ))² ≤ limit · Σw²(d − μ)², a quadratic in μ. Each is judged by the spread around itself. So
        one period of great weight can't pass for many that agree, as it would by the spread around the mean.
        """
        count = float(self.periods)
        limit = (count + _PRIOR) * (1 - math.pow((1 - confidence) ** 2 * _PRIOR / (count + _PRIOR), 1 / count))
        squared = self.reweighted
        curvature = self.differences.weight**2 - limit * squared.weight
        if count < _FEWEST_PERIODS or curvature <= 0:
            return -math.inf, math.inf
        mean = self.differences.mean()
        spread = max(self.squares.total - 2 * mean * squared.total + mean * mean * squared.weight, self.least_spread)
        shift = limit * (squared.total - mean * squared.weight) / curvature
        margin = math.sqrt(shift * shift + limit * spread / curvature)
        return mean - shift - margin, mean - shift + margin


def _variance_of_difference(own: Side, live: Side) -> float:
    """Of the two means, if each model's cases were drawn at random from those of both."""
    losses = Sum()
    squares = Sum()
    for side in (own, live):
        losses.include(side.sums["loss"])
        squares.include(side.sums["square"])
    variance = max(squares.mean() - losses.mean() * losses.mean(), 0.0)
    return sum(variance / max(side.sums["loss"].effective_count(), 1.0) for side in (own, live))
