"""A bound on the mean loss that also uses a cheap guess at each loss, such as an automatic judge's."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from cpstream._arrays import Floats, check_indexes
from cpstream.stats._checks import flat
from cpstream.stats._lplus import lplus_bound


class ProxySums(NamedTuple):
    """Of all the cases' proxies, as shares of the largest loss."""

    n: float
    total: float
    squares: float


def proxy_bound(
    losses: ArrayLike, proxies: ArrayLike, all_proxies: ArrayLike, max_loss: float = 1.0, confidence: float = 0.95
) -> float:
    """An upper bound on the mean loss, from a few labelled cases and the proxies of many.

    `losses` and `proxies` are those of a random few of the cases, and `all_proxies` are those of all of them. A proxy
    is from 0 to `max_loss`. It joins L+ to prediction-powered inference, and is an approximation with no proof.

    >>> losses = [1] * 20 + [0] * 80
    >>> round(proxy_bound(losses, losses, losses * 50), 3), round(lplus_bound(losses), 3)
    (0.231, 0.277)
    """
    check_indexes(losses=losses, proxies=proxies)
    labelled, guesses, every = flat(losses, "losses"), flat(proxies, "proxies"), flat(all_proxies, "all_proxies")
    if len(labelled) != len(guesses):
        raise ValueError(f"there are {len(labelled)} losses and {len(guesses)} proxies, and each needs the other")
    if not all(((each >= 0) & (each <= max_loss)).all() for each in (guesses, every)):
        raise ValueError("a proxy must be from 0 to max_loss")
    shares = every / max_loss
    sums = ProxySums(len(shares), float(shares.sum()), float(shares @ shares))
    return estimate_and_bound(labelled, guesses, sums, max_loss, confidence)[1]


def estimate_and_bound(
    losses: Floats, proxies: Floats, every: ProxySums, max_loss: float, confidence: float
) -> tuple[float, float]:
    """docs/methods.md has the steps. The estimate is NaN with no loss, and both are +∞ if one is above `max_loss`."""
    if (losses > max_loss).any():
        return math.inf, math.inf
    losses, proxies = losses / max_loss, proxies / max_loss
    n = len(losses)
    # Two cases in which the judge is as wrong as can be keep a few lucky ones from earning it full trust.
    covariance = np.cov(np.append(losses, [1, 0]), np.append(proxies, [0, 1]))
    trust = min(max(float(covariance[0, 1] / covariance[1, 1]) * every.n / max(every.n + n, 1), 0.0), 1.0)

    left = losses - trust * proxies
    middle = (float(left.sum()) + 1) / (n + 1)
    margin = lplus_bound(np.minimum(left + trust, 1 + trust), confidence, 1 + trust) - trust - middle

    mean = (every.total + 1) / (every.n + 1)
    variance = max((every.squares + 1) / (every.n + 1) - mean * mean, 0.0)
    own_margin = trust * float(special.ndtri(confidence)) * math.sqrt(variance / (every.n + 2))
    bound = middle + trust * mean + math.copysign(math.hypot(margin, own_margin), margin)
    estimate = float(left.mean()) + trust * every.total / max(every.n, 1) if n else math.nan
    return estimate * max_loss, min(bound, 1.0) * max_loss
