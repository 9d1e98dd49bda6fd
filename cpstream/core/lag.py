"""`label_lag`: judging each observation at the offer of some events earlier."""

import math
from typing import ClassVar, final

from librt.vecs import vec

from cpstream.config import CalibratorConfig
from cpstream.containers import Log


@final
class Lag:
    """A window's recent offers, each after the serial of the observation that it was made for."""

    stored: ClassVar[tuple[str, ...]] = ("log",)

    def __init__(self, config: CalibratorConfig) -> None:
        self._events: int = config.label_lag
        self.log = Log(["serial", *config.targets.offer_names], name="lag")
        self.log.absent = dict.fromkeys(config.targets.offer_names, math.inf)

    def delay(self, serial: int, offer: vec[float]) -> vec[float]:
        """Note the offer that stands now, and return the oldest that is within the lag."""
        self.log.write(float(serial))
        for number in offer:
            self.log.write(number)
        self.log.forget_before(self.log.first_from(self.log.start, 0, float(serial - self._events)))
        return self.log.row(self.log.start)[1:]

    def reset(self) -> None:
        self.log.forget_before(self.log.end)
