"""The bound on a window's mean loss that also uses an automatic judge's guesses, which are called proxies."""

import math
from typing import TYPE_CHECKING, final

import numpy as np

from cpstream.config import CalibratorConfig
from cpstream.containers import Log
from cpstream.events.decoded import Case, Observation
from cpstream.monitors.base import Monitor, Outcome
from cpstream.schema import Fields
from cpstream.stats._proxy import ProxySums, estimate_and_bound

if TYPE_CHECKING:
    from cpstream.core.window import Window


@final
class Proxies(Monitor):
    """Each observation has a row: its own proxy, and the sums of the lone ones that came since the one before it.

    So those leave the window with it, and take no memory each.
    """

    name = "proxies"
    stored = ("log", "count", "total", "squares")
    is_slow = True

    def __init__(self, config: CalibratorConfig, group: str | None, now: float) -> None:
        self._max_loss: float = config.max_loss
        self.log = Log(["proxy", "count", "total", "squares"], name="proxies")
        self._start()

    def _start(self) -> None:
        self.count = 0.0
        self.total = 0.0
        self.squares = 0.0

    @classmethod
    def applies(cls, config: CalibratorConfig, group: str | None) -> bool:
        return config.proxy

    def arrived(self, window: "Window", case: Case, clock: float) -> None:
        if not isinstance(case, Observation) and not math.isnan(case.proxy):
            share = case.proxy / self._max_loss
            self.count += 1.0
            self.total += share
            self.squares += share * share

    def entered(self, window: "Window", observation: Observation, outcome: Outcome) -> None:
        for number in (observation.proxy, self.count, self.total, self.squares):
            self.log.write(number)
        self.log.forget_before(max(self.log.start, self.log.end - len(window)))
        self._start()

    def reset(self, window: "Window") -> None:
        self.log.forget_before(self.log.end)
        self._start()

    def fields(self, window: "Window") -> Fields:
        count = min(len(window), len(self.log))
        rows = self.log.rows(self.log.end - count, self.log.end)
        lone = rows[:, 1:].sum(axis=0) + np.array([self.count, self.total, self.squares])
        has_proxy = ~np.isnan(rows[:, 0])
        losses = window.engine.values()[len(window) - count :][has_proxy]
        estimate, bound = estimate_and_bound(
            losses, rows[has_proxy, 0], ProxySums(*lone.tolist()), self._max_loss, window.config.confidence
        )
        fields: Fields = {"proxy_n": int(lone[0]), "proxy_bound": bound}
        if not math.isnan(estimate):
            fields["proxy_estimate"] = estimate
        return fields
