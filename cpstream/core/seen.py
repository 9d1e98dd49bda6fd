"""`deduplicate`: the whole events that a model has taken lately."""

from hashlib import blake2b
from typing import ClassVar, Final, final

import numpy as np

from cpstream._compiled import sharing_the_interpreter
from cpstream.config import CalibratorConfig
from cpstream.containers import Log
from cpstream.events.decoded import Observation

_HALF_BITS: Final = 48  # of a fingerprint, which is stored as two doubles


@final
class Seen:
    """Their fingerprints, each remembered from its first arrival until it is too old or there are too many."""

    stored: ClassVar[tuple[str, ...]] = ("log",)

    def __init__(self, config: CalibratorConfig) -> None:
        self._seconds: float = config.deduplicate or 0.0
        self._most = config.most_remembered
        self.log = Log(["time", "high", "low"], name="seen")
        self._fingerprints: set[int] = set()

    def has(self, fingerprint: int, clock: float) -> bool:
        while len(self.log) and self.log.get(self.log.start, 0) + self._seconds < clock:
            self._forget_oldest()
        return fingerprint in self._fingerprints

    def add(self, fingerprint: int, clock: float) -> None:
        self._fingerprints.add(fingerprint)
        self.log.write(clock)
        self.log.write(float(fingerprint >> _HALF_BITS))
        self.log.write(float(fingerprint % (1 << _HALF_BITS)))
        while len(self.log) > self._most:
            self._forget_oldest()

    def restored(self) -> None:
        """Its log has been loaded."""
        indexes = sharing_the_interpreter(range(self.log.start, self.log.end))
        self._fingerprints = {self._fingerprint_at(index) for index in indexes}

    def inherit(self, earlier: "Seen", left_out: set[int]) -> None:
        """After a rebuild: also remember what the earlier state did, but for these fingerprints."""
        indexes = range(earlier.log.start, earlier.log.end)
        unwanted = self._fingerprints | left_out
        kept = np.array([earlier._fingerprint_at(index) not in unwanted for index in indexes], dtype=bool)
        own = self.log.rows(self.log.start, self.log.end)
        rows = np.concatenate([earlier.log.rows(earlier.log.start, earlier.log.end)[kept], own])
        self.log.forget_before(self.log.end)
        self.log.extend(rows[np.argsort(rows[:, 0], kind="stable")][-self._most :])
        self.restored()

    def _forget_oldest(self) -> None:
        self._fingerprints.discard(self._fingerprint_at(self.log.start))
        self.log.forget_before(self.log.start + 1)

    def _fingerprint_at(self, index: int) -> int:
        return (int(self.log.get(index, 1)) << _HALF_BITS) + int(self.log.get(index, 2))


def fingerprint_of(observation: Observation) -> int:
    """Of its id, model and group. The byte FF keeps them apart, since no UTF-8 holds it."""
    parts = [observation.key, (observation.model or "").encode(), (observation.group or "").encode()]
    return int.from_bytes(blake2b(b"\xff".join(parts), digest_size=2 * _HALF_BITS // 8).digest())
