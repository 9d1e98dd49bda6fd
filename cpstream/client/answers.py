"""Turning a threshold into the answer itself: an interval, a set of classes, or whether to act."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cpstream import scores
from cpstream._arrays import as_floats
from cpstream.client.lookups import Fallbacks, Snapshot
from cpstream.errors import ConfigError
from cpstream.events.frames import as_cells, is_frame, table_of
from cpstream.events.naming import Naming
from cpstream.measures import CLASS_MEASURES
from cpstream.schema import Unusable

_INTERVALS: dict[str, Callable[..., Any]] = {
    "absolute": scores.residual_interval,
    "squared": scores.squared_interval,
    "above": scores.above_interval,
    "below": scores.below_interval,
    "quantile": scores.quantile_interval,
}


class Inputs(Fallbacks, total=False):
    """A model's prediction for one case or for an array of them, and what a look-up falls back on."""

    y_pred: Any
    y_lower: Any
    y_upper: Any
    scale: Any
    probs: Any
    certainty: Any


@dataclass(frozen=True)
class Answer:
    """It has the attributes that its calibrator's measure gives, and None for the others.

    For arrays of cases, `lower`, `upper` and `act` are arrays, and `classes` has a list for each case.
    """

    threshold: Any
    """A number, to send back as `served`. Where each class has its own, it is a mapping, which can't be sent."""
    lower: Any = None
    upper: Any = None
    classes: Any = None
    """By name where they have names, and otherwise by index."""
    act: Any = None


class Question:
    """One call of `predict`. It needs a snapshot that has its `groups`, which `pooled` is enough to work out."""

    def __init__(self, pooled: Snapshot, group: str | None, inputs: Inputs) -> None:
        unknown = inputs.keys() - Inputs.__optional_keys__
        if unknown:
            raise TypeError(f"predict has no argument {min(unknown)!r}")
        given: dict[str, Any] = {name: value for name, value in inputs.items() if value is not None}
        self._fallbacks: Any = {name: given.pop(name) for name in Fallbacks.__optional_keys__ if name in given}
        self._given = given
        self._group = group
        self._current = pooled.current
        self.groups: tuple[str, ...] = () if group is None else (group,)
        self._cases = self._read_probs() if "probs" in given else []
        self._is_by_class = (
            pooled.current["group_by"] == "y_true" and pooled.pooled.kind != "decision" and group is None
        )
        if self._is_by_class and self._cases:
            self.groups = tuple(dict.fromkeys(str(name) for names, _ in self._cases for name in names))

    def answer(self, snapshot: Snapshot, alpha: float | None, method: str | None) -> Answer:
        """Raises `ValueError` for a prediction that doesn't fit, and `ConfigError` if the measure is unknown."""
        threshold = snapshot.lookup(alpha, method, self._group, **self._fallbacks).value
        if snapshot.pooled.kind == "decision":
            return Answer(threshold, act=self._certainties() > threshold)
        measure = self._measure(snapshot, threshold)
        if measure in CLASS_MEASURES:
            self._expect(measure, "probs")
            by_class = {name: snapshot.lookup(alpha, method, name, **self._fallbacks).value for name in self.groups}
            return self._sets(measure, by_class if self._is_by_class else threshold)
        names = self._expect(measure, *(("y_lower", "y_upper") if measure == "quantile" else ("y_pred",)))
        numbers = [as_floats(self._given[name], name) for name in names]
        if not all(np.isfinite(each).all() for each in numbers):
            raise ValueError(f"{' and '.join(names)} must be finite")
        lower, upper = _INTERVALS[measure](*numbers, threshold, self._given.get("scale", 1.0))
        return Answer(threshold, *(end if np.ndim(end) else float(end) for end in (lower, upper)))

    def _measure(self, snapshot: Snapshot, threshold: float) -> str:
        """Until a model has had an event, every measure gives the set of everything."""
        pooled = snapshot.pooled
        if "measure" in pooled.fields:
            return pooled.fields["measure"]
        if pooled.kind == "curve":
            raise ConfigError(f"{pooled.name} has curves, whose sets it can't know: use its threshold and label_set")
        if threshold < math.inf:
            raise ConfigError(f"{pooled.name} can't tell what its scores measure: set its measure, or send predictions")
        return "probability" if "probs" in self._given else "absolute" if "y_pred" in self._given else "quantile"

    def _expect(self, measure: str, *names: str) -> tuple[str, ...]:
        if self._given.keys() - ({"scale"} if "probs" not in names else set()) != set(names):
            given = ", ".join(self._given) or "nothing"
            raise ValueError(f'the measure "{measure}" needs {" and ".join(names)}, and was given {given}')
        return names

    def _read_probs(self) -> list[tuple[list[Any], Any]]:
        """Each case's classes and their probabilities, read by the worker's own code, and so equal to the bit."""
        from cpstream.events.labels import Labels  # only now, since it is compiled
        from cpstream.events.row import Row

        classes = json.loads(self._current.get("classes", "[]"))
        positive = int(self._current["positive"]) if "positive" in self._current else None
        given = self._given["probs"]
        table = table_of(
            None, {"probs": [given] if _is_labelled_list(given) else given}, Naming({}, classes=classes or None)
        )
        cases = []
        for cell in as_cells(table.columns["probs"]):
            names = classes or _own_names(cell)
            try:
                labels = Labels(list(map(str, names)), "logits" in self._current, positive)
                probs = labels.probs(Row({"probs": cell}), has_label=False)
            except Unusable as why:
                raise ValueError(why.problem.detail) from None
            cases.append((names or list(range(len(probs))), probs))
        return cases

    def _sets(self, measure: str, thresholds: float | Mapping[str, float]) -> Answer:
        from cpstream.events.measuring import class_scores

        sets = [
            [
                name
                for name, score in zip(names, class_scores(measure, probs), strict=True)
                if score <= (thresholds[str(name)] if isinstance(thresholds, Mapping) else thresholds)
            ]
            for names, probs in self._cases
        ]
        return Answer(thresholds, classes=sets if self._has_many() else sets[0])

    def _certainties(self) -> Any:
        if self._given.keys() == {"certainty"}:
            certainty = as_floats(self._given["certainty"], "certainty")
            return certainty if certainty.ndim else float(certainty)
        if self._given.keys() != {"probs"}:
            raise ValueError("a decision needs either certainty or probs")
        positive = self._current.get("positive")
        certainties = [max(probs) if positive is None else probs[int(positive)] for _, probs in self._cases]
        return np.array(certainties) if self._has_many() else certainties[0]

    def _has_many(self) -> bool:
        probs = self._given["probs"]
        if is_frame(probs) or len(self._cases) != 1:
            return True
        is_sequence = np.iterable(probs) and not isinstance(probs, Mapping) and not _is_labelled_list(probs)
        return is_sequence and np.iterable(next(iter(probs)))


def _is_labelled_list(probs: Any) -> bool:
    """Whether these are one case's, as a list of labels and scores."""
    return isinstance(probs, list) and bool(probs) and isinstance(probs[0], Mapping) and "score" in probs[0]


def _own_names(cell: bytes) -> list[Any]:
    """Those of an object by class name, or of a list of labels and scores."""
    if b"{" not in cell:
        return []
    value = json.loads(cell)
    return list(value) if isinstance(value, dict) else [item.get("label") for item in value]
