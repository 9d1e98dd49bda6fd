"""The methods whose threshold depends on the window's contents alone."""

import math
from functools import cached_property

import numpy as np
from scipy import special

from cpstream._arrays import Bools, Floats, Ints
from cpstream.methods.base import DecisionMethod, WindowMethod
from cpstream.stats._checks import as_written, relative_weights
from cpstream.stats._decisions import cases_needed, decision_threshold, size_to_pass, size_with_no_loss
from cpstream.stats._thresholds import LOSS_SLACK, PROBABILITY_SLACK, binomial_cdf, crc_accepts, hpd_accepts


class Split(WindowMethod):
    """Split conformal prediction: the ⌈(1 − α)(n + 1)⌉-th smallest score."""

    name = "split"
    takes_weights = True

    def tolerates(self, misses: Ints, n: Ints) -> Bools:
        # (misses + 1)/(n + 1) ≤ α, in Python's integers, which neither round nor overflow.
        left = (misses.astype(object) + 1) * self.share.denominator
        return np.asarray(left <= (n.astype(object) + 1) * self.share.numerator, dtype=bool)

    @cached_property
    def needs(self) -> int:
        return math.ceil(1 / self.share) - 1

    def needs_with_light_weights(self, max_weight: float) -> int:
        return math.ceil((1 / self.share - 1) * as_written(max_weight))

    def accepts(self, losses: Floats, weights: Floats | None = None) -> bool:
        relative = relative_weights(weights, self.max_weight, len(losses))
        return crc_accepts(losses, float(self.alpha), self.max_loss, relative)


class Crc(Split):
    """Conformal risk control: the mean of L+ is at most α. On scalars that is `split`."""

    name = "crc"
    takes_curves = True


class Hpd(WindowMethod):
    """The highest-posterior-density rule: Pr(L+ ≤ α) is at least the confidence."""

    name = "hpd"
    takes_curves = True
    takes_weights = True

    def tolerates(self, misses: Ints, n: Ints) -> Bools:
        # L+ is Beta(misses + 1, n − misses), whose upper tail is a binomial's lower one.
        return binomial_cdf(misses, n, float(self.share)) <= 1 - self.confidence + PROBABILITY_SLACK

    def needs_with_light_weights(self, max_weight: float) -> int:
        # With no loss, each observation divides Pr(L+ > α) by 1 + odds/W.
        odds = float(self.share / (1 - self.share))
        return math.ceil(-math.log1p(-self.confidence) / math.log1p(odds / max_weight))

    def accepts(self, losses: Floats, weights: Floats | None = None) -> bool:
        relative = relative_weights(weights, self.max_weight, len(losses))
        return hpd_accepts(losses, float(self.alpha), self.confidence, self.max_loss, relative)


class Rcps(WindowMethod):
    """Risk-controlling prediction sets with the Hoeffding–Bentkus bound (Bates et al., 2021).

    A threshold qualifies when "its risk is at least α" is rejected at level 1 − confidence.
    """

    name = "rcps"
    takes_curves = True

    def tolerates(self, misses: Ints, n: Ints) -> Bools:
        return self._rejects(misses.astype(np.float64), n)

    def accepts(self, losses: Floats, weights: Floats | None = None) -> bool:
        if weights is not None:
            raise ValueError("rcps takes no weights")
        return bool(self._rejects(np.array([losses.sum() / self.max_loss]), np.array([len(losses)]))[0])

    def _rejects(self, total: Floats, n: Ints) -> Bools:
        risk = float(self.share)
        mean = np.minimum(total / np.maximum(n, 1), risk)
        hoeffding = np.exp(-n * (special.rel_entr(mean, risk) + special.rel_entr(1 - mean, 1 - risk)))
        bentkus = math.e * binomial_cdf(np.ceil(total - LOSS_SLACK).astype(np.int64), n, risk)
        rejected: Bools = np.minimum(hoeffding, bentkus) <= 1 - self.confidence + PROBABILITY_SLACK
        return rejected


class Ltt(DecisionMethod):
    """Learn then Test (Angelopoulos et al., 2021): the certainty above which at most α of actions are wrong.

    See `decision_threshold` for the tests, and for what their proof needs.
    """

    name = "ltt"
    takes_weights = True

    @cached_property
    def needs(self) -> int:
        return cases_needed(float(self.alpha), 1 - self.confidence)

    def needs_with_light_weights(self, max_weight: float) -> int:
        return size_with_no_loss(1 / max_weight, float(self.alpha), self.confidence)

    def size_to_pass(self, certainty: Floats, losses: Floats, weights: Floats) -> int:
        relative = relative_weights(weights, self.max_weight, len(losses))
        return size_to_pass(certainty, losses, relative, float(self.alpha), self.confidence)

    def threshold(self, certainty: Floats, losses: Floats, weights: Floats | None = None) -> float:
        return decision_threshold(
            certainty, losses, float(self.alpha), self.confidence, weights=weights, max_weight=self.max_weight
        )
