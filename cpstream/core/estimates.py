"""A window's thresholds and bounds, as they are published. They are worked out once a commit, not once an event."""

import math
from typing import Final

from cpstream._arrays import Floats
from cpstream.config import CalibratorConfig
from cpstream.core.engines import Engine
from cpstream.core.searches import Decisions
from cpstream.methods.base import DecisionMethod, Method
from cpstream.schema import Fields

_MOST_NEEDED: Final = 1e15  # where `needs` stops, as weights may be next to nothing


def estimate(config: CalibratorConfig, engine: Engine) -> Fields:
    n = int(engine.log.end) - engine.first
    weights = engine.weights()
    thresholds = engine.thresholds()
    assessed = {threshold: engine.assess(threshold) for threshold in set(thresholds.values())}

    fields: Fields = {"n": n, "status": "ok"}
    for method in config.targets.methods:
        threshold = thresholds[method.key]
        least = _needs_by_weight(method, threshold, weights)
        needs = max(least, _needs_to_decide(method, threshold, engine))
        if least <= config.window and n < min(needs, config.window):
            fields["status"] = "warming"
        fields["threshold:" + method.key] = threshold
        fields["needs:" + method.key] = needs
        for name, value in assessed[threshold].items():
            fields[f"{name}:{method.key}"] = value
    if weights is not None:
        fields["effective_n"] = _effective_n(weights)
        if len(weights):
            fields["mean_weight"] = float(weights.mean())
    fields.update(config.rules.summarise(engine.values(), weights))
    return fields


def _needs_by_weight(method: Method, threshold: float, weights: Floats | None) -> int:
    """The smallest window that can give a finite threshold. An observation is worth its share of `max_weight`."""
    if weights is None or not len(weights) or threshold < math.inf:
        return method.needs
    needed = method.needs * (method.max_weight or 1.0) / float(weights.mean())
    return max(method.needs, math.ceil(min(needed, _MOST_NEEDED) - 1e-9))


def _needs_to_decide(method: Method, threshold: float, engine: Engine) -> int:
    """Weighted decisions may need far more, since only the most certain cases count.

    It is 0 for a model that looks too bad to act on, so that readers take that +∞ as a real answer.
    """
    weights = engine.weights()
    if weights is None or threshold < math.inf:
        return 0
    if isinstance(engine, Decisions) and isinstance(method, DecisionMethod):
        return method.size_to_pass(engine.values(), engine.losses(), weights)
    return 0


def _effective_n(weights: Floats) -> float:
    if not len(weights):
        return 0.0
    shares = weights / weights.max()
    return float(shares.sum() ** 2 / (shares * shares).sum())
