"""What one stream entry means, a row at a time. Where a row has several faults, the order here picks the reason."""

import json
import math
from typing import Any, NamedTuple

from tests.support.oracle import values as read
from tests.support.oracle.mathematics import GridCurve, StepCurve
from tests.support.oracle.predictions import Interval, Probabilities
from tests.support.oracle.values import Rejected, require

FIELDS = {
    *("score", "loss", "steps", "weights", "losses", "y_true", "y_pred", "y_lower", "y_upper", "scale", "probs"),
    *("group", "time", "model", "reset", "id", "served", "weight", "certainty", "cp_warm", "cp_promote"),
    "cp_reset_group",
}
_NULLS = b"null", b"NULL", b"None", b"nil", b"undefined"
_OF_PROBS = "probability", "adaptive", "log_loss", "brier", "zero_one"


class Reset(NamedTuple):
    model: str


class GroupReset(NamedTuple):
    model: str
    group: str


class Promotion(NamedTuple):
    model: str


class Event(NamedTuple):
    """An observation if it has a `value`. Otherwise it is a half: a `prediction` or a `label`, under its `key`."""

    value: Any = None
    """A number, a curve, or a decision's (certainty, loss)."""
    prediction: Interval | Probabilities | None = None
    label: float | str | None = None
    """With `classes`, the class's place among them."""
    key: str | None = None
    model: str = ""
    group: str | None = None
    time: float | None = None
    served: float | None = None
    weight: float | None = None
    warm: bool = False
    stated_time: bytes | None = None
    """The field `time`, whether or not it is read."""


class _Number(str):
    """A JSON number as it was written, so that a long id keeps its digits."""


def rows(entry):
    """The entry as {name: bytes}, or each row of its batch. Raises `Rejected` if the batch as a whole is bad."""
    fields = {read.as_bytes(name).decode(errors="replace"): read.as_bytes(value) for name, value in entry.items()}
    if not (batch := fields.pop("batch", None)):
        return [fields]
    columns = _json_object(batch)
    lengths = {len(column) for column in columns.values() if isinstance(column, list)} or {1}
    require(len(lengths) == 1, "bad_json")
    return [
        fields | {name: _as_field(item[row] if isinstance(item, list) else item) for name, item in columns.items()}
        for row in range(lengths.pop())
    ]


def decode(row, settings, only_model=""):
    """A reset, a `Promotion`, an `Event`, or None if it names another model than `only_model`. Raises `Rejected`."""
    fields = _by_our_names(row, settings)
    if read.is_on(fields.get("reset", b"")):
        return Reset(read.name(fields.get("model", b"")))
    if "cp_promote" in fields:
        require(settings.max_models > 1, "out_of_range")
        return Promotion(read.name(fields["cp_promote"]))
    if "cp_reset_group" in fields:
        group = read.name(fields["cp_reset_group"])
        return GroupReset(read.name(fields.get("model", b"")), group)

    ready = {"curve": set(), "decision": {"certainty", "loss"}}.get(settings.kind, {settings.kind}) <= fields.keys()
    predicts = bool(fields.keys() & {"y_pred", "probs", "y_lower", "y_upper"})
    joins = settings.label_timeout is not None and "id" in fields and not ready
    event = Event(warm=read.is_on(fields.get("cp_warm", b"")))
    if settings.max_age and "time" in fields and not event.warm:
        event = event._replace(time=read.moment(fields["time"]))
    if joins and "y_true" in fields and not predicts:
        key, label = read.name(fields["id"]), label_of(fields["y_true"], settings)
        return event._replace(key=key, label=label, weight=_weight(fields, settings))

    model = read.name(fields.get("model", b""))
    if model and only_model and model != only_model:
        return None
    try:
        return _case(event._replace(model=model), fields, settings, ready, predicts, joins)
    except read.Rejected as why:
        why.model, why.is_empty = model, not fields
        raise


def _case(event, fields, settings, ready, predicts, joins):
    group = read.name(fields["group"]) if "group" in fields and settings.group_by == "group" else None
    event = event._replace(group=group, served=_served(fields), weight=_weight(fields, settings))
    if settings.deduplicate and "id" in fields:
        event = event._replace(key=read.name(fields["id"]))
    elif settings.deduplicate is None and "id" in fields:
        event = event._replace(key=fields["id"].decode(errors="surrogateescape"), stated_time=fields.get("time"))
    if ready:
        if settings.group_by == "y_true" and "y_true" in fields:
            event = event._replace(group=group_of(label_of(fields["y_true"], settings, may_be_text=True), settings))
        return event._replace(value=_ready_value(fields, settings))

    require(predicts and (joins or "y_true" in fields), "no_value")
    event = event._replace(prediction=_prediction(fields, settings))
    if "y_true" not in fields:
        return event._replace(key=read.name(fields["id"]))
    may_be_text = bool(getattr(event.prediction, "names", None))
    return labelled(event, label_of(fields["y_true"], settings, may_be_text), settings)


def labelled(event, label, settings):
    """The observation that a prediction makes with its label. Raises `Rejected` if the label doesn't fit."""
    if settings.kind == "decision":
        positive = None if settings.positive is None else label_of(read.as_bytes(settings.positive), settings, True)
        value = event.prediction.decision(label, positive)
    else:
        value = _scalar(event.prediction.value(label), settings)
    group = group_of(label, settings) if settings.group_by == "y_true" else event.group
    return event._replace(value=value, label=label, group=group)


def label_of(raw, settings, may_be_text=False):
    number = read.maybe_number(raw)
    if settings.classes:
        places = [place for place, name in enumerate(settings.classes) if read.as_bytes(name) == raw or name == number]
        require(places, "out_of_range")
        return float(places[0])
    return read.name(raw) if number is None and may_be_text else read.number(raw)


def group_of(label, settings):
    if settings.classes:
        return str(settings.classes[int(label)])
    return label if isinstance(label, str) else read.spell(label)


def _by_our_names(row, settings):
    """The fields that aren't empty. A mapped name wins over ours, which in someone else's stream isn't read at all."""
    payload = _json_object(row[settings.payload]) if row.get(settings.payload) else None
    if settings.payload and settings.stream:  # beside the payload, someone else's stream has only the shipper's fields
        require(payload is not None, "no_value")

    def find(name):
        if payload is None:
            return row.get(name, b"")
        item = payload
        for step in name.split("."):
            item = item.get(step) if isinstance(item, dict) else None
        return _as_field(item)

    def present(ours, raw):
        return ours not in ("weights", "scale", "time", "weight") or raw not in _NULLS

    taken = {name for theirs in settings.fields.values() for name in (theirs if isinstance(theirs, list) else [theirs])}
    fields = {}
    for ours in FIELDS & {*(row if payload is None else payload), *settings.fields}:
        theirs = settings.fields.get(ours)
        if theirs is False:  # switched off
            continue
        if isinstance(theirs, list):
            parts = list(map(find, theirs))
            found = parts if any(parts) else None
        else:
            found = theirs and find(theirs)
        if not found and ours not in taken and not (theirs and settings.stream):
            found = find(ours)
        if found and present(ours, found):
            fields[ours] = found
    return fields


def _json_object(raw):
    require(len(raw) <= read.MAX_FIELD_BYTES, "too_large")
    try:
        found = json.loads(raw.decode(), parse_int=_Number, parse_float=_Number, parse_constant=_Number)
    except (ValueError, RecursionError):
        found = None
    require(isinstance(found, dict), "bad_json")
    return found


def _as_field(item):
    """A JSON value as a producer would have written it in a field of its own."""

    def text(item):
        if isinstance(item, list):
            return "[" + ", ".join(map(text, item)) + "]"
        if isinstance(item, dict):
            return "{" + ", ".join(f"{json.dumps(name)}: {text(inner)}" for name, inner in item.items()) + "}"
        return item if isinstance(item, _Number) else json.dumps(item)

    return b"" if item is None else (item if isinstance(item, str) else text(item)).encode(errors="surrogatepass")


def _served(fields):
    raw = fields.get("served", b"null")
    if raw.strip().lower() in (b"null", b"none"):
        return None
    value = read.maybe_number(raw)
    require(value is not None, "not_a_number")
    return None if math.isnan(value) else value


def _weight(fields, settings):
    if not settings.weighted or "weight" not in fields:
        return None
    weight = read.number(fields["weight"])
    require(0 < weight <= settings.max_weight, "out_of_range")
    return weight


def _scalar(value, settings):
    require(settings.kind == "score" or value > -math.inf, "out_of_range")
    return value


def _ready_value(fields, settings):
    if settings.kind == "curve":
        return _grid_curve(fields, settings) if "losses" in fields else _step_curve(fields, settings)
    if settings.kind == "decision":
        certainty, loss = read.number(fields["certainty"]), read.number(fields["loss"])
        require(0 <= loss <= 1, "out_of_range")
        return certainty, loss
    return _scalar(read.number(fields[settings.kind]), settings)


def _prediction(fields, settings):
    by_order = "probability" if "probs" in fields else "absolute" if "y_pred" in fields else "quantile"
    measure = "probability" if settings.kind == "decision" else settings.measure or by_order
    needed = ["probs"] if measure in _OF_PROBS else ["y_lower", "y_upper"] if measure == "quantile" else ["y_pred"]
    require(all(name in fields for name in needed), "no_value")
    require(settings.measure or measure != "absolute" or not {"y_lower", "y_upper"} <= fields.keys(), "out_of_range")
    if measure in _OF_PROBS:
        return Probabilities(measure, *_probs(fields["probs"], fields.get("y_true", b""), settings))
    lower, upper = read.number(fields[needed[0]]), read.number(fields[needed[-1]])
    scale = read.number(fields.get("scale", b"1"))
    require(0 < scale < math.inf, "out_of_range")
    return Interval(measure, lower, upper, scale)


def _probs(raw, label, settings):
    """The probabilities, and their names where only the entry has any."""
    names = None
    if isinstance(raw, list):
        require(all(raw), "no_value")
        probs = list(map(read.number, raw))
    elif read.maybe_number(raw) is not None:
        probs = [read.number(raw)]
    elif isinstance(found := read.parsed(raw), dict):
        require(settings.classes or settings.positive is None, "out_of_range")
        require(settings.classes or not label.strip().isdigit() or any(map(str.isdigit, found)), "out_of_range")
        names, probs = list(found), read.numbers(list(found.values()), "not_a_number")
        if settings.classes:
            require(set(names) <= set(map(str, settings.classes)), "out_of_range")
            rest = 1 - probs[0] if len(names) == 1 and len(settings.classes) == 2 else 0.0
            names, probs = None, [found.get(str(name), rest) for name in settings.classes]
    else:
        probs = read.numbers(found, "not_a_number")
    if len(probs) == 1 and not names:
        require(settings.positive is None or label_of(read.as_bytes(settings.positive), settings), "out_of_range")
        probs = [1 - probs[0], probs[0]]
    require(probs and all(-1e-4 <= p <= 1 + 1e-4 for p in probs), "out_of_range")
    probs = [min(max(p, 0.0), 1.0) for p in probs]
    require(not settings.classes or len(probs) == len(settings.classes), "out_of_range")
    require(settings.measure != "adaptive" or sum(probs) <= 1.05, "out_of_range")
    return probs, names


def _array(raw):
    return read.numbers(read.parsed(raw), "bad_curve")


def _step_curve(fields, settings):
    require("steps" in fields, "no_value")
    steps = _array(fields["steps"])
    if "weights" not in fields:
        return StepCurve(steps, [settings.max_loss / len(steps) for _ in steps])
    weights = _array(fields["weights"])
    require(len(weights) == len(steps) and min(weights, default=0) >= 0, "bad_curve")
    require(sum(weights) <= settings.max_loss * (1 + 1e-9), "bad_curve")
    return StepCurve(steps, weights)


def _grid_curve(fields, settings):
    if "steps" in fields or "weights" in fields:
        raise Rejected("bad_curve")
    losses = _array(fields["losses"])
    require(settings.grid and len(losses) == len(settings.grid), "bad_curve")
    require(losses == sorted(losses, reverse=True) and losses[-1] >= 0 and losses[0] <= settings.max_loss, "bad_curve")
    return GridCurve(list(map(float, settings.grid)), losses, settings.max_loss)
