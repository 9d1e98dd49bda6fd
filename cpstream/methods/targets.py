"""All the thresholds that a calibrator keeps."""

from collections.abc import Sequence
from decimal import Decimal
from typing import final

from librt.vecs import append, vec
from mypy_extensions import i64

from cpstream.methods.base import AdaptiveMethod, Method


@final
class Targets:
    """A *target* is one method at one α. The adaptive ones come last.

    An *offer* is the row of numbers that a window hands out at one moment. It has each target's threshold, followed by
    whatever that target will want back when it learns how the threshold fared.
    """

    def __init__(self, methods: Sequence[Method], served_alpha: Decimal, main: str) -> None:
        self.methods = sorted(methods, key=lambda method: isinstance(method, AdaptiveMethod))
        self.keys = [method.key for method in self.methods]
        """`METHOD:ALPHA` for each."""
        self.main = self.keys.index(main)
        """The index of the one that services use, and that verdicts go by."""
        self.served_alpha = served_alpha
        self.judged_keys = [*self.keys, f"served:{served_alpha:f}"]
        """The same for all that is judged: each target, and last the threshold that an event says was served."""
        self.offer_names: list[str] = []
        """A name for each number in an offer."""
        self.positions = vec[i64]()
        """Where each target's threshold stands in an offer."""
        for method in self.methods:
            self.positions = append(self.positions, len(self.offer_names))
            self.offer_names.append(method.key)
            self.offer_names.extend(f"{method.key}:{extra}" for extra in range(1, method.offer_size))
        self.offer_size = len(self.offer_names)

    def thresholds_in(self, offer: vec[float]) -> dict[str, float]:
        return {key: offer[self.positions[index]] for index, key in enumerate(self.keys)}
