"""The events that a model has taken lately, by which a retry is known.

With the setting `deduplicate`, an event is a repeat if one with the same id, model and group is remembered. Without it,
the two must also say the same. If they don't, the ids are not those of single events but of users or series, say. Equal
events are then no retries either, so the calibrator *stands down*, and takes every event for a while.
"""

from hashlib import blake2b
from typing import ClassVar, Final, final

import numpy as np

from cpstream._compiled import sharing_the_interpreter
from cpstream.config import CalibratorConfig
from cpstream.containers import Log
from cpstream.events.decoded import Observation

STAND_DOWN: Final = 30 * 86_400.0
"""For how many seconds."""

_DEFAULT_SECONDS: Final = 600.0
_DEFAULT_MOST: Final = 100_000
_HALF_BITS: Final = 48  # of a fingerprint, which is stored as two doubles


@final
class Seen:
    """Their fingerprints, each remembered from its first arrival until it is too old or there are too many."""

    stored: ClassVar[tuple[str, ...]] = ("log",)

    def __init__(self, config: CalibratorConfig) -> None:
        self._seconds: float = config.deduplicate or _DEFAULT_SECONDS
        self._most = config.most_remembered if config.deduplicate else min(config.most_remembered, _DEFAULT_MOST)
        self.log = Log(["time", "high", "low", "checksum"], name="seen")
        self.log.absent = {"checksum": 0.0}
        self._checksums: dict[int, int] = {}  # by fingerprint

    def find(self, fingerprint: int, clock: float) -> int | None:
        """The checksum of the event that has this fingerprint, if one is remembered."""
        while len(self.log) and self.log.get(self.log.start, 0) + self._seconds < clock:
            self._forget_oldest()
        return self._checksums.get(fingerprint)

    def add(self, fingerprint: int, checksum: int, clock: float) -> None:
        self._checksums[fingerprint] = checksum
        self.log.write(clock)
        self.log.write(float(fingerprint >> _HALF_BITS))
        self.log.write(float(fingerprint % (1 << _HALF_BITS)))
        self.log.write(float(checksum))
        while len(self.log) > self._most:
            self._forget_oldest()

    def restored(self) -> None:
        """Its log has been loaded."""
        indexes = sharing_the_interpreter(range(self.log.start, self.log.end))
        self._checksums = {self._fingerprint_at(index): int(self.log.get(index, 3)) for index in indexes}

    def inherit(self, earlier: "Seen", left_out: set[int]) -> None:
        """After a rebuild: also remember what the earlier state did, but for these fingerprints."""
        indexes = range(earlier.log.start, earlier.log.end)
        unwanted = set(self._checksums) | left_out
        kept = np.array([earlier._fingerprint_at(index) not in unwanted for index in indexes], dtype=bool)
        own = self.log.rows(self.log.start, self.log.end)
        rows = np.concatenate([earlier.log.rows(earlier.log.start, earlier.log.end)[kept], own])
        self.log.forget_before(self.log.end)
        self.log.extend(rows[np.argsort(rows[:, 0], kind="stable")][-self._most :])
        self.restored()

    def _forget_oldest(self) -> None:
        self._checksums.pop(self._fingerprint_at(self.log.start), None)
        self.log.forget_before(self.log.start + 1)

    def _fingerprint_at(self, index: int) -> int:
        return (int(self.log.get(index, 1)) << _HALF_BITS) + int(self.log.get(index, 2))


def fingerprint_of(observation: Observation, model: str | None) -> int:
    """Of its id and group, under this model's name. The byte FF keeps them apart, since no UTF-8 holds it."""
    parts = [observation.key, (model or "").encode(), (observation.group or "").encode()]
    return int.from_bytes(blake2b(b"\xff".join(parts), digest_size=2 * _HALF_BITS // 8).digest())
