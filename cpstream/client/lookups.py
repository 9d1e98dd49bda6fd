"""The rules of a look-up. Both clients, `Calibrator` and `serve` answer from a `Snapshot`."""

import json
import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, TypedDict

import numpy as np

from cpstream._arrays import Floats
from cpstream.client.state import State, Target, target_text
from cpstream.errors import NotFound
from cpstream.events.frames import name_text

Name = str | int | None
"""Of a group or a model."""
Classes = int | Iterable[str | int] | None
"""Their names in the order of `probs`, or their number if they are named 0, 1, 2 and so on."""


class Fallbacks(TypedDict, total=False):
    """What a look-up gives for a window with too little data, or a group never seen. With neither, that is +∞."""

    fallback: bool
    """Whether to give the pooled threshold, if there is one."""
    default: float | None
    """What to give otherwise."""


@dataclass(frozen=True)
class Lookup:
    """A threshold, with where it came from and why."""

    value: float
    source: Literal["group", "pooled", "default", "none"]
    """`none` means +∞ for want of data."""
    reason: Literal["ok", "too_little_data", "unknown_group"]
    """Why the window that was asked for did not answer, or `ok` if it did."""
    age: float
    lag: float = 0.0
    """As in `State`."""


@dataclass(frozen=True)
class Snapshot:
    """Some windows of one model, as they stood together."""

    pooled: State
    groups: Mapping[str, State]
    current: Mapping[str, str]
    """The live model's pooled hash, which has the calibrator's own fields."""
    vouched_at: float | None = None
    """The last heartbeat, on this machine's monotonic clock. None where no worker is needed."""

    @property
    def age(self) -> float:
        return 0.0 if self.vouched_at is None else time.monotonic() - self.vouched_at

    def target(self, alpha: float | None, method: str | None) -> Target:
        """The threshold that is meant, where None stands for the main one's. Raises `NotFound` if there is none."""
        pooled = self.pooled
        method = pooled.main[0] if method is None else method
        alpha = pooled.main[1] if alpha is None else float(alpha)
        if (method, alpha) in pooled.thresholds:
            return method, alpha
        for target in pooled.thresholds:  # α may have come out of arithmetic, as 1 − 0.9 does
            if target[0] == method and math.isclose(target[1], alpha, rel_tol=1e-7):
                return target
        known = ", ".join(f"{method} at {alpha}" for method, alpha in sorted(pooled.thresholds))
        raise NotFound(f"{pooled.name} has no method {method!r} at alpha {alpha}; it has {known}")

    def lookup(
        self,
        alpha: float | None,
        method: str | None,
        group: str | None,
        *,
        default: float | None = None,
        fallback: bool = False,
    ) -> Lookup:
        target = self.target(alpha, method)
        pooled = self.pooled
        own = pooled if group is None else self.groups.get(group)
        if own and _has_enough(own, target):
            return Lookup(own.thresholds[target], "pooled" if group is None else "group", "ok", self.age, pooled.lag)

        reason: Literal["too_little_data", "unknown_group"] = "too_little_data" if own else "unknown_group"
        if fallback and _has_enough(pooled, target):
            return Lookup(pooled.thresholds[target], "pooled", reason, self.age, pooled.lag)
        if default is not None:
            return Lookup(default, "default", reason, self.age, pooled.lag)
        return Lookup(math.inf, "none", reason, self.age, pooled.lag)

    def thresholds(self, alpha: float | None, method: str | None, fallbacks: Fallbacks) -> dict[str | None, float]:
        """That of the pooled window, under None, and that of each group."""
        return {group: self.lookup(alpha, method, group, **fallbacks).value for group in (None, *self.groups)}

    def each(self, alpha: float | None, method: str | None, groups: Iterable[str], fallbacks: Fallbacks) -> Floats:
        """The thresholds of these groups, in order."""
        return np.array([self.lookup(alpha, method, group, **fallbacks).value for group in groups])

    def class_groups(self, classes: Classes) -> tuple[str, ...]:
        """The group of each class, in the order of `probs`."""
        name = self.pooled.name
        if self.current["group_by"] != "y_true":
            raise NotFound(f'{name} has no threshold for each class: set group_by = "y_true" for it')
        if classes is None:
            if "classes" not in self.current:
                raise NotFound(f"{name} has no setting classes, so give their names or their number as classes")
            classes = json.loads(self.current["classes"])
        return tuple(map(name_text, classes if isinstance(classes, Iterable) else range(classes)))

    def state(self, group: str | None) -> State:
        state = self.pooled if group is None else self.groups.get(group)
        if state is None:
            raise NotFound(f"{self.pooled.name} has no group {group!r}")
        return replace(state, age=self.age)


def as_name(name: Name) -> str | None:
    """As `record` would write it. None if it is absent."""
    if name is not None and type(name) is not str:
        if np.iterable(name) and not isinstance(name, str | bytes):
            raise TypeError("a look-up takes one group and one model, not a sequence of them; make a call for each")
        name = name_text(name)
    return name or None


def only(group: str | None) -> tuple[str, ...]:
    """The groups that a snapshot needs for a look-up: this one, or none for the pooled window."""
    return () if group is None else (group,)


def _has_enough(state: State, target: Target) -> bool:
    """A +∞ from a window that is large enough is a real answer, which no default may replace."""
    if target not in state.thresholds:  # a group's hash, just after the settings changed
        return False
    return state.thresholds[target] < math.inf or state.n >= int(state.fields[f"needs:{target_text(target)}"])
