"""One field's bytes, read as a number, an array, a name or a time."""

import json
import math
import re
from datetime import UTC, datetime

MAX_FIELD_BYTES, MAX_NAME_BYTES, MAX_NUMBERS = 1 << 20, 128, 10_000
REASONS = "no_value", "not_a_number", "out_of_range", "bad_curve", "bad_time", "bad_name", "too_large"
REASONS += "pending_full", "bad_json", "relabelled"

_NUMPY_SCALAR = re.compile(rb"(?:np|numpy)\.(?:float|int|uint)\d+\(([^()]*)\)")


class Rejected(Exception):
    model = ""
    """The one that its event names, if it got as far as that."""
    is_empty = False

    def __init__(self, reason):
        assert reason in REASONS
        super().__init__(reason)
        self.reason = reason


def require(condition, reason):
    if not condition:
        raise Rejected(reason)


def as_bytes(value):
    return value if isinstance(value, bytes) else str(value).encode()


def spell(value):
    """A number as the name of a group."""
    return {math.inf: "Infinity", -math.inf: "-Infinity"}.get(value) or str(float(value)).removesuffix(".0")


def is_on(raw):
    return raw.strip().lower() in (b"1", b"true")


def maybe_number(raw):
    """The number, which may be NaN, or None if this is other text."""
    require(len(raw) <= MAX_FIELD_BYTES, "too_large")
    if raw.strip().lower() in (b"true", b"false"):
        return float(is_on(raw))
    try:
        return None if b"_" in raw else float(_NUMPY_SCALAR.sub(rb"\1", raw)) + 0.0
    except ValueError:
        return None


def number(raw):
    value = maybe_number(raw)
    require(value is not None and not math.isnan(value), "not_a_number")
    return value


def parsed(raw):
    """The JSON value, with every number a float, or None if it isn't JSON."""
    require(len(raw) <= MAX_FIELD_BYTES, "too_large")
    try:
        return json.loads(_NUMPY_SCALAR.sub(rb"\1", raw).decode(), parse_int=float)
    except (ValueError, RecursionError):
        return None


def numbers(items, reason):
    require(isinstance(items, list) and all(isinstance(item, float) for item in items), reason)
    require(len(items) <= MAX_NUMBERS, "too_large")
    require(not any(map(math.isnan, items)), "not_a_number")
    return [item + 0.0 for item in items]


def name(raw):
    require(len(raw) <= MAX_NAME_BYTES, "too_large")
    try:
        return raw.decode()
    except UnicodeDecodeError:
        raise Rejected("bad_name") from None


def moment(raw):
    """Unix seconds."""
    value = maybe_number(raw)
    if value is not None:
        require(math.isfinite(value) and raw.strip().lower() not in (b"true", b"false"), "bad_time")
        return value / (1e9 if value > 1e17 else 1e6 if value > 1e14 else 1e3 if value > 1e11 else 1)
    try:
        stamp = datetime.fromisoformat(raw.decode().strip().upper())
        return stamp.replace(tzinfo=stamp.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        raise Rejected("bad_time") from None
