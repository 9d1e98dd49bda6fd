"""What a monitor is, and what it is shown."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from cpstream.config import CalibratorConfig
from cpstream.events.decoded import Case, Observation
from cpstream.schema import Fields, StreamId, spell, spell_id

if TYPE_CHECKING:
    from cpstream.core.window import Window

_ROUNDER: Final = 98304.0  # 1.5 · 2¹⁶. Adding it to a small number, and taking it away again, rounds that to 2⁻³⁶


@final
@mypyc_attr(acyclic=True, free_list_len=1)
class Outcome:
    """How one observation fared in one window. Each vec has an item for each target, and a last one for `served`."""

    def __init__(self, thresholds: vec[float], losses: vec[float], sizes: vec[float]) -> None:
        self.thresholds = thresholds
        """NaN for `served`, if the event has none."""
        self.losses = losses
        """NaN where it was not judged: for want of `served`, or as a decision that was not acted on."""
        self.sizes = sizes
        """The width of its interval, or the number of classes in its set. NaN where it has no bounded set."""
        self.pooled: Outcome | None = None
        """In a group's window: how the same observation fared in the pooled one."""
        self.served_size = math.nan
        """The size of the set that a service makes at the main threshold, or with each class's own."""
        self.group_threshold = math.inf
        """In the pooled window: the main one at which the same observation was judged in its group's."""


@final
class Change:
    """An entry for the record of changes: a cause of a jump in a threshold, or an alarm."""

    def __init__(self, type_: str, before: Mapping[str, float], after: Mapping[str, float], detail: str = "") -> None:
        self.type = type_
        self.before = before
        self.after = after
        """With `before`: the thresholds by `METHOD:ALPHA`, of the group's window if there is a group."""
        self.detail = detail
        self.key = ""
        """`METHOD:ALPHA`, if it is about one threshold."""
        self.figures: Fields = {}
        """Further fields for its entry."""

        # The core fills these in as it records the change.
        self.id: StreamId = (0, 0)
        self.at = math.nan
        """When it happened. A monitor sets it only where that is not when the window last changed."""
        self.model = ""
        self.group: str | None = None

    def fields(self) -> dict[str, str]:
        """Its entry. What it doesn't have is left out, but for `model`."""
        method, _, alpha = self.key.partition(":")
        optional = {"group": self.group, "method": method, "alpha": alpha, "detail": self.detail}
        fields = {"type": self.type, "id": spell_id(self.id), "time": spell(self.at), "model": self.model}
        fields.update({name: value for name, value in optional.items() if value})
        fields.update({name: spell(value) for name, value in self.figures.items()})
        for side, thresholds in (("before", self.before), ("after", self.after)):
            fields.update({f"{side}:{key}": spell(threshold) for key, threshold in thresholds.items()})
        return fields


class Monitor:
    """Watches one window. Every method is optional.

    A monitor keeps no reference to its window, which comes with each call instead. So a calibrator that is dropped
    frees its memory at once, with no cycle to collect. To raise an alarm, call `window.raise_alarm`.
    """

    name: ClassVar[str] = ""
    """Its key in the window's stored record."""
    stored: ClassVar[tuple[str, ...]] = ()
    """The attributes that outlast a restart; see `codec`."""

    is_slow: ClassVar[bool] = False
    """Whether its fields cost more than O(1). None of them may then be a counter."""

    def __init__(self, config: CalibratorConfig, group: str | None, now: float) -> None:
        """For a new window: a group's, or for None the pooled one."""

    @classmethod
    def applies(cls, config: CalibratorConfig, group: str | None) -> bool:
        """Whether such a window has this monitor."""
        return True

    def arrived(self, window: "Window", case: Case, clock: float) -> None:
        """A pooled window's model has had an observation, a prediction or a lone proxy. A group's hears of proxies."""

    def labelled(self, window: "Window", predicted_at: float, clock: float) -> None:
        """For a pooled window: a late label has come, for a prediction of this time. That is NaN if it isn't known."""

    def lost(self, window: "Window", cause: str, count: int, clock: float) -> None:
        """For a pooled window: events were `rejected`, `dropped`, `skipped` or left `unlabelled`."""

    def judged(self, window: "Window", observation: Observation, outcome: Outcome) -> None:
        """An observation has been judged, and is about to enter the window. Holdout data never comes here."""

    def entered(self, window: "Window", observation: Observation, outcome: Outcome) -> None:
        """An observation has entered the window, whose thresholds now count it. Holdout data comes here too."""

    def ageing(self, window: "Window", first: int) -> None:
        """The observations before this index of the window's log are about to leave it, for their age."""

    def reset(self, window: "Window") -> None:
        """The window is about to be emptied. Forget what was learnt from it, and keep any counters."""

    def wind_back(self, clock: float) -> None:
        """The stream's clock has gone back to this time."""

    def restored(self, window: "Window") -> None:
        """The `stored` attributes have been filled in, under settings that may have changed."""

    def looks_back(self) -> i64:
        """How many of the latest observations the window's log must keep for it, even once they have left."""
        return 0

    def fields(self, window: "Window") -> Fields:
        """What it publishes. Each field needs a row in `PUBLISHED_FIELDS`."""
        return {}


def on_grid(gain: float) -> float:
    """A log payoff, rounded so that sums are exact, and so that a logarithm's last bit almost never matters."""
    return (gain + _ROUNDER) - _ROUNDER
