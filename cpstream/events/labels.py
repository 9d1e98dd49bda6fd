"""A classifier's prediction and its label, in each of the forms that a log may have them."""

import math
from typing import Any, Final, final

from librt.vecs import vec

from cpstream.containers import filled
from cpstream.events import cells
from cpstream.events.classes import find_class, folded
from cpstream.events.measuring import true_class
from cpstream.events.row import Row, as_vector
from cpstream.measures import PROBABILITY_TOLERANCE
from cpstream.schema import Mistake, Reason, Unusable, spell

_GAPS: Final = frozenset({b"nan", b"-nan", b"na", b"n/a", b"#n/a", b"<na>", b"null", b"none", b"nil", b"undefined"})
_NOT_PROBABILITIES: Final = "probs must be probabilities, each from 0 to 1; for logits, set logits = true"
_MOST_STRANGERS: Final = 50  # labels in a row from the first, of which none is among the classes that its event names


@final
class Labels:
    """With `classes`, a label becomes the index of its class in `probs`. What can't be read raises `Unusable`."""

    def __init__(self, class_names: list[str], logits: bool, positive: int | None) -> None:
        self._class_names = class_names
        self._classes = tuple(class_names)
        self._indexes = {name.encode(): index for index, name in enumerate(class_names)}
        self._logits = logits
        self._positive = positive
        self._strangers = 0  # or −1, once a label has been among its event's classes

    def probs(self, row: Row, has_label: bool) -> vec[float]:
        """From an array, one number for the second of two classes, or numbers by class name."""
        numbers = row.plain_array("probs")
        if not len(numbers):
            numbers = self._other_numbers(row, has_label)
        if not len(numbers):
            raise Unusable(Reason.OUT_OF_RANGE, "probs is empty")
        if len(numbers) == 1 and row.true_class < 0:
            numbers = self._two_classes(numbers[0])
        probs = _softmax(numbers) if self._logits else _clipped(numbers)
        if self._class_names and len(probs) != len(self._class_names):
            raise Unusable(Reason.OUT_OF_RANGE, f"there are {len(probs)} probs for {len(self._class_names)} classes")
        return probs

    def predicted_class(self, row: Row) -> vec[float]:
        """Probabilities that give `y_pred` everything. It is one of `classes`, or else an index into `probs`."""
        if self._class_names:
            probs = filled(len(self._class_names), 0.0)
            probs[self._index(row, "y_pred")] = 1.0
        else:
            probs = filled(len(self.probs(row, has_label=False)), 0.0)
            probs[true_class(row.number("y_pred"), probs)] = 1.0
        return probs

    def compare_classes(self, row: Row, has_label: bool) -> None:
        """For want of `classes`, `y_pred` is class 0. The true class is 0 if `y_true` is the same, and otherwise 1."""
        if not has_label:
            raise Unusable(Reason.NO_VALUE, "a predicted class can wait for its label only if classes is set")
        predicted = _class_name(row, "y_pred")
        label = _class_name(row, "y_true")
        if label != predicted and folded(label) == folded(predicted):
            raise Mistake(
                f"y_true {label!r} and y_pred {predicted!r} may be one class or two; set classes to say which"
            )
        row.true_class = 0 if label == predicted else 1
        self._note(row, label, label == predicted)

    def as_number(self, row: Row, may_be_class: bool) -> float:
        """The label as a quantity, or as the index of its class. NaN if there is none."""
        if not row.has("y_true"):
            return math.nan
        if self._class_names:
            return float(self._index(row, "y_true"))
        if row.true_class >= 0:
            return float(row.true_class)
        try:
            return row.number("y_true")
        except Unusable as why:
            is_name = may_be_class and row.raw("y_true").strip().lower() not in _GAPS
            if why.problem.reason is not Reason.NOT_A_NUMBER or not is_name:
                raise
            raise Unusable(Reason.NOT_A_NUMBER, f"{why.problem.detail}; labels that are names need classes") from None

    def as_group(self, row: Row) -> str:
        """The label as the name of its group: a number plainly spelled, and anything else as it is written."""
        if self._class_names:
            return self._class_names[self._index(row, "y_true")]
        return _plain(row, "y_true")

    def _index(self, row: Row, field: str) -> int:
        raw = row.raw(field)
        index = self._indexes.get(raw)
        if index is None:
            index = find_class(self._classes, raw.decode(errors="replace"))
        if index is None:
            raise Unusable(Reason.OUT_OF_RANGE, f"{field} {cells.show(raw)} is not one of classes")
        return index

    def _note(self, row: Row, label: str, is_among: bool) -> None:
        """Without `classes`, labels that are all spelled otherwise than the predictions would all count as wrong."""
        self._strangers = -1 if is_among or self._strangers < 0 else self._strangers + 1
        if self._strangers >= _MOST_STRANGERS:
            row.mistake = f"no y_true, such as {label!r}, is among the classes that its prediction names; set classes"

    def _two_classes(self, second: float) -> vec[float]:
        if self._positive == 0:
            raise Mistake(
                "one number in probs could be that of the second class or of positive, which is the first; "
                "make positive the second of classes, or send both numbers"
            )
        return vec[float]([0.0 if self._logits else 1 - second, second])

    def _other_numbers(self, row: Row, has_label: bool) -> vec[float]:
        number = row.plain_number("probs")
        if not math.isnan(number):
            return vec[float]([number])
        raw = row.raw("probs")
        value = cells.json_value("probs", raw)
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = _by_label(value)
        if isinstance(value, dict):
            value = self._in_class_order(value) if self._class_names else self._in_own_order(value, row, has_label)
        elif not isinstance(value, list) and _is_number(raw):
            value = [_number(raw)]
        return as_vector(cells.checked_array("probs", value, raw, Reason.NOT_A_NUMBER))

    def _in_class_order(self, named: dict[str, Any]) -> list[Any]:
        numbers: list[Any] = [self._left_out()] * len(self._class_names)
        if (
            len(named) == 1 and len(numbers) == 2 and not self._logits
        ):  # the top label alone leaves the rest to the other
            numbers = [1 - number if isinstance(number, float) else number for number in named.values()] * 2
        for name, number in named.items():
            index = find_class(self._classes, name)
            if index is None:
                raise Unusable(Reason.OUT_OF_RANGE, f"probs names {name[:40]!r}, which is not one of classes")
            numbers[index] = number
        return numbers

    def _in_own_order(self, named: dict[str, Any], row: Row, has_label: bool) -> list[Any]:
        """An object's numbers, for want of `classes`. A true class that it leaves out comes last."""
        if not has_label or not row.has("y_true"):
            raise Unusable(Reason.NO_VALUE, "probs that is an object can wait for its label only if classes is set")
        label = row.raw("y_true")
        name = spell(_number(label)) if _is_number(label) else cells.text("y_true", label)
        numbers = list(named.values())
        if not numbers:
            return numbers
        if self._positive is not None:
            raise Mistake("probs names its classes, and positive is only a position; set classes, and name positive")
        index = find_class(tuple(named), name)
        if index is None and _is_number(label) and not any(_is_number(key.encode(errors="replace")) for key in named):
            raise Mistake("y_true is a number and the classes in probs have names; give y_true as a name")
        self._note(row, name, index is not None)
        if index is None:
            index = len(numbers)
            numbers.append(self._left_out())
        row.true_class = index
        return numbers

    def _left_out(self) -> float:
        """What stands for a probability of 0."""
        return -math.inf if self._logits else 0.0


def _by_label(items: list[Any]) -> dict[str, Any]:
    """A list of objects with `label` and `score`, as one object by class name."""
    named: dict[str, Any] = {}
    for item in items:
        if not isinstance(item, dict) or "score" not in item or not isinstance(item.get("label"), (str, float)):
            raise Unusable(Reason.NOT_A_NUMBER, "each object in the list probs needs a label and a score")
        name = spell(item["label"])
        if name in named:
            raise Unusable(Reason.OUT_OF_RANGE, f"probs has the label {name[:40]!r} twice")
        named[name] = item["score"]
    return named


def _clipped(probs: vec[float]) -> vec[float]:
    """A probability just outside its range is a model's rounding error."""
    for index in range(len(probs)):
        p = probs[index]
        if p < 0 or p > 1:
            if p < -PROBABILITY_TOLERANCE or p > 1 + PROBABILITY_TOLERANCE:
                raise Unusable(Reason.OUT_OF_RANGE, _NOT_PROBABILITIES)
            probs[index] = 0.0 if p < 0 else 1.0
    return probs


def _softmax(logits: vec[float]) -> vec[float]:
    top = -math.inf
    for logit in logits:
        top = max(top, logit)
    if top == -math.inf:
        raise Unusable(Reason.OUT_OF_RANGE, "every logit in probs is -Infinity")
    odds = vec[float]([1.0 if logit == top else math.exp(logit - top) for logit in logits])  # the top may be +∞
    total = 0.0
    for one in odds:
        total += one
    return vec[float]([one / total for one in odds])


def _class_name(row: Row, field: str) -> str:
    """A class where no `classes` lists them: a name or a whole number."""
    raw = row.raw(field)
    number = _number(raw)
    if abs(number) >= 2**53:  # where floats skip some integers
        return cells.text(field, raw)
    if not math.isnan(number) and number != math.floor(number):
        raise Unusable(Reason.OUT_OF_RANGE, f"{field} {spell(number)} is not a class; a probability belongs in probs")
    return _plain(row, field)


def _plain(row: Row, field: str) -> str:
    """A number plainly spelled, and other text as it is written. NaN is refused."""
    raw = row.raw(field)
    if _is_number(raw) or raw.strip().lower() == b"nan":
        return spell(cells.number(field, raw))
    return cells.text(field, raw)


def _is_number(raw: bytes) -> bool:
    return not math.isnan(_number(raw))


def _number(raw: bytes) -> float:
    try:
        return cells.number("", raw)
    except Unusable:
        return math.nan
