"""One field's value, read as a number, an array, a name or a time. What can't be read raises `Unusable`."""

import json
import math
import re
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from cpstream.schema import MAX_FIELD_BYTES, MAX_NAME_BYTES, MAX_STEPS, Reason, Unusable, spell

Cell = bytes | float | list[Any]
"""A field's text, as it stands in a stream entry.

A source that already has a finite number or a list may pass it as it is. It means what its text would.
"""

_JSON = json.JSONDecoder(parse_int=float)  # which, unlike orjson, reads NaN and Infinity
_NUMPY_SCALAR = re.compile(rb"(?:np|numpy)\.(?:float|int|uint)\d+\(([^()]*)\)")
COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_COMPACT_TIME = re.compile(COMPACT_DATE + r"([0-2]\d([0-5]\d){1,2})?")
_TRUTHS = {b"true": 1.0, b"false": 0.0, b"np.true_": 1.0, b"np.false_": 0.0}


def as_cell(value: Any) -> bytes:
    """One Python or JSON value as a producer would write it.

    >>> [as_cell(value) for value in (None, True, 2.0, "eu", [0.5], date(2026, 1, 2))]
    [b'', b'1', b'2', b'eu', b'[0.5]', b'2026-01-02']
    """
    if isinstance(value, bytes):
        return value
    if value is None:
        return b""
    if isinstance(value, np.datetime64):
        value = str(value.astype("datetime64[us]"))
    elif isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, list | dict):
        value = json.dumps(value)
    elif isinstance(value, date):
        value = value.isoformat()
    # Half a surrogate pair becomes bytes that are not UTF-8, which is refused where it matters.
    return spell(int(value) if isinstance(value, bool) else value).encode(errors="surrogatepass")


def number(name: str, raw: bytes) -> float:
    """A number as producers write them. It may be infinite, but is never NaN or −0.

    >>> [number("loss", raw) for raw in (b"1e-3", b" 0.5 ", b"+Inf", b"np.float64(0.3)", b"True")]
    [0.001, 0.5, inf, 0.3, 1.0]
    """
    check_size(name, raw)
    try:
        value = float(_unwrapped(raw))
    except ValueError:
        value = _TRUTHS.get(raw.strip().lower(), math.nan)
    else:
        value = math.nan if b"_" in raw else value  # only Python reads 1_0 as ten
    if math.isnan(value):
        raise Unusable(Reason.NOT_A_NUMBER, f"{name} is not a number: {show(raw)}")
    return value + 0.0


def json_value(name: str, raw: bytes) -> Any:
    """The JSON in a cell, with every number as a float; None if it is not JSON."""
    check_size(name, raw)
    try:
        return _JSON.decode(_unwrapped(raw).decode())
    except (ValueError, RecursionError):
        return None


def array(name: str, raw: bytes, reason: Reason) -> list[float]:
    """A JSON array of numbers. Anything else is refused for `reason`."""
    return checked_array(name, json_value(name, raw), raw, reason)


def checked_array(name: str, items: Any, raw: bytes, reason: Reason) -> list[float]:
    if not isinstance(items, list) or not {*map(type, items)} <= {float}:
        raise Unusable(reason, f"{name} is not a JSON array of numbers: {show(raw)}")
    if len(items) > MAX_STEPS:
        raise Unusable(Reason.TOO_LARGE, f"{name} has {len(items)} numbers, and the limit is {MAX_STEPS}")
    if any(map(math.isnan, items)):
        raise Unusable(Reason.NOT_A_NUMBER, f"{name} holds NaN")
    return items


def text(name: str, raw: bytes) -> str:
    """A group, a model or an id."""
    check_size(name, raw, MAX_NAME_BYTES)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        raise Unusable(Reason.BAD_NAME, f"{name} is not UTF-8: {show(raw)}") from None


def moment(name: str, raw: bytes) -> float:
    """A number as it stands, or an ISO 8601 time as Unix seconds.

    >>> [moment("time", raw) for raw in (b"1970-01-02 00:00:00", b"1970-01-01T01:00+01:00", b"12.5")]
    [86400.0, 0.0, 12.5]
    """
    check_size(name, raw)
    try:
        try:
            seconds = math.nan if b"_" in raw else float(_unwrapped(raw))
        except ValueError:
            stamp = datetime.fromisoformat(raw.decode().strip().upper())
            seconds = stamp.replace(tzinfo=stamp.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        seconds = math.nan
    if not math.isfinite(seconds):
        raise Unusable(Reason.BAD_TIME, f"{name} is neither a Unix time nor ISO 8601: {show(raw)}")
    return seconds


def unix_seconds(time: float) -> float:
    """From seconds, milliseconds, microseconds or nanoseconds. Raises `Unusable` for a date's digits run together."""
    is_long_enough = 1.9e7 < time < 2.1e7 or 1.9e11 < time < 2.1e11 or 1.9e13 < time < 2.1e13
    if is_long_enough and _COMPACT_TIME.fullmatch(spell(time)):
        raise Unusable(Reason.BAD_TIME, f"time {spell(time)} could be a date or a Unix time; write it in ISO 8601")
    if time > 1e17:
        return time / 1e9
    if time > 1e14:
        return time / 1e6
    return time / 1e3 if time > 1e11 else time


def check_size(name: str, raw: bytes, limit: int = MAX_FIELD_BYTES) -> None:
    if len(raw) > limit:
        raise Unusable(Reason.TOO_LARGE, f"{name} is longer than {limit} bytes")


def show(raw: bytes) -> str:
    """The start of a cell, for a message."""
    return repr(raw[:40].decode(errors="replace")) + ("..." if len(raw) > 40 else "")


def _unwrapped(raw: bytes) -> bytes:
    return _NUMPY_SCALAR.sub(rb"\1", raw) if b"(" in raw else raw
