"""Running one method over a stream of scores, with no calibrator."""

import csv
import math
from decimal import Decimal

import numpy as np
from librt.vecs import vec

from cpstream.containers import SortedValues
from cpstream.methods import METHODS
from cpstream.methods.base import AdaptiveMethod


def method(name, alpha, **parameters):
    return METHODS[name](Decimal(str(alpha)), 0.95, **parameters)


def cold_offer(rule):
    """That of a window which is too small."""
    return vec[float]([math.inf] * rule.offer_size)


def thresholds(rule, scores, window=1000, lag=0):
    """The threshold that judged each score, which is the one that stood `lag` events before it."""
    scores = np.asarray(scores, dtype=float).tolist()
    controller = rule.start() if isinstance(rule, AdaptiveMethod) else None
    ascending = SortedValues()
    cold = cold_offer(rule)
    offers = [cold] * lag
    for t, score in enumerate(scores):
        if len(ascending) < rule.needs:
            offers.append(cold)
        elif controller is None:
            offers.append((ascending[rule.ranks.index(len(ascending))],))
        else:
            offers.append(controller.offer(ascending))
            controller.learn(ascending, score, offers[t])
        ascending.add(score)
        if t >= window:
            ascending.remove(scores[t - window])
    return np.array([offer[0] for offer in offers[: len(scores)]])


def pinball(scores, found, alpha, skip=1000):
    """The mean pinball loss after the first `skip` events, with thresholds clipped to the stream's range."""
    excess = (scores - found.clip(scores.min(), scores.max()))[skip:]
    return np.maximum((1 - alpha) * excess, -alpha * excess).mean()


def worst_stretch(missed, length):
    """The greatest share missed in `length` consecutive events."""
    length = min(length, len(missed))
    totals = np.append(0, np.cumsum(missed))
    return (totals[length:] - totals[:-length]).max() / length


def real_streams(folder):
    streams = {path.stem: np.loadtxt(path, skiprows=1) for path in sorted((folder / "streams").glob("*.csv"))}
    with open(folder / "electricity_prices.csv") as file:
        errors = [abs(float(row["y_true"]) - float(row["y_pred"])) for row in csv.DictReader(file)]
    return streams | {"electricity_prices": np.array(errors)}


def synthetic_streams(seed=0, n=12_000):
    """Streams of the kinds that trouble adaptive methods. The constants of `auto` were chosen on these."""
    random, t = np.random.default_rng(seed), np.arange(n)

    def noise():
        return np.abs(random.normal(size=n))

    def wandering(memory):
        """A Gaussian AR(1) process of variance 1."""
        values = random.normal(size=n) * math.sqrt(1 - memory**2)
        for i in range(1, n):
            values[i] += memory * values[i - 1]
        return values

    bursts = np.convolve((random.random(n) < 0.002) * random.pareto(1.5, n) * 30, 0.8 ** np.arange(40))[:n]
    return {
        "shifts": noise() * np.exp(random.normal(size=n))[t // 1500],
        "slow volatility": noise() * np.exp(0.7 * wandering(0.998)),
        "fast volatility": noise() * np.exp(0.7 * wandering(0.95)),
        "correlated errors": np.abs(wandering(0.9)) * np.exp(0.4 * wandering(0.995)),
        "seasons": noise() * (1.2 + np.sin(t / 30)),
        "trend": noise() + t / 1000,
        "bursts": noise() * (1 + bursts),
        "spikes": noise() * np.where(random.random(n) < 0.002, 1000, 1),
        "ties": random.lognormal(size=n) * (wandering(0.8) > 1.13),  # 87% zeros
    }
