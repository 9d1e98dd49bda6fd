"""A calibrator's TOML table, with its defaults filled in."""

import re
from decimal import Decimal
from functools import cached_property
from itertools import count
from typing import NamedTuple

from tests.support.oracle.mathematics import INF, needs
from tests.support.slow_methods import slow_ltt

ADAPTIVE = "aci", "pid", "auto"

_DEFAULTS = (
    {"kind": "loss", "window": 1000, "alphas": [0.1], "confidence": 0.95, "max_loss": 1.0, "label_lag": 0}
    | {"fields": {}, "group_by": "group", "max_pending": 1_000_000, "max_pending_bytes": "256MiB"}
    | {"drift": True, "drift_groups": False, "false_alarm_every": 1e9, "on_drift": "report"}
    | {"risk_alarm": True, "risk_tolerance": 0.2, "max_models": 1, "retire_after": "1h", "max_predictions": None}
    | dict.fromkeys(["methods", "max_age", "budget", "grid", "judge_every", "max_groups", "stream", "served_alpha"])
    | dict.fromkeys(["label_timeout", "label_default", "classes", "measure", "payload", "positive", "max_weight"])
    | {"deduplicate": None, "main": None, "period": "1m", "max_silence": None}
)
_METHODS = {"curve": ["crc", "hpd"], "decision": ["ltt"]}
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_BYTES = {"": 1, "B": 1, "KB": 10**3, "MB": 10**6, "GB": 10**9, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


class Target(NamedTuple):
    method: str
    alpha: float

    def __str__(self):
        return f"{self.method}:{Decimal(str(self.alpha)).normalize():f}"


class Settings:
    """Each setting is an attribute. Durations are in seconds. Those that change no number are unused."""

    def __init__(self, max_age_ms=None, **table):
        vars(self).update(_DEFAULTS | {name: value for name, value in table.items() if value is not None})
        self.max_age = _amount(f"{max_age_ms}ms" if max_age_ms else self.max_age, _SECONDS)
        self.label_timeout = _amount(self.label_timeout, _SECONDS)
        self.deduplicate = _amount(self.deduplicate, _SECONDS)
        self.period = _amount(self.period, _SECONDS)
        self.max_silence = _amount(self.max_silence, _SECONDS)
        self.retire_after = _amount(self.retire_after, _SECONDS)
        self.max_pending_bytes = _amount(self.max_pending_bytes, _BYTES)
        self.judge_every = self.judge_every or max(1, self.window // 10)
        self.max_predictions = self.max_predictions or self.max_models
        if self.max_groups is None:
            self.max_groups = min(1000, 20_000_000 // self.window)

        methods = self.methods or _METHODS.get(self.kind, ["split", "crc", "hpd"])
        self.targets = [Target(method, alpha) for method in methods for alpha in self.alphas]
        self.main = _main(self.main or "", methods, self.alphas)
        self.served = Target("served", self.served_alpha or self.main.alpha)
        self.top = self.max_loss if self.kind == "curve" else 1.0
        """The most that one observation can lose at a threshold."""
        self.weighted, self.max_weight = self.max_weight is not None, self.max_weight or 1
        self.judges_periodically = self.weighted or self.kind in ("curve", "decision")

    @property
    def period_cases(self):
        return min(5 * self.top / self.main.alpha, 5000) - 1e-6

    def closes_period(self, start, cases, clock):
        return cases >= self.period_cases and clock - start >= self.period

    def needs(self, target):
        if target.method == "ltt":  # the fewest cases, none of them wrong, on which it would act
            return next(n for n in count(1) if slow_ltt(list(range(n)), [0] * n, target.alpha, self.confidence) < INF)
        return needs(*target, self.confidence, self.top)

    @cached_property
    def main_needs(self):
        return self.needs(self.main)

    @cached_property
    def warm_at(self):
        """The size at which a window has every threshold that it can have when full."""
        return max((n for n in map(self.needs, self.targets) if n <= self.window), default=0)


def _main(text, methods, alphas):
    method, _, alpha = text.partition(":")
    if not method:
        method = "split" if "split" in methods else methods[0]
    if not alpha:
        alpha = 0.1 if 0.1 in alphas else alphas[0]
    return Target(method, float(alpha))


def _amount(text, units):
    if not isinstance(text, str):
        return text
    number, unit = re.fullmatch(r"([\d.]+) ?(\w*)", text).groups()
    return float(number) * units[unit]
