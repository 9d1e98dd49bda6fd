"""Saving and restoring the state of any part of a calibrator, as MessagePack.

A *part* is an object whose class lists, in `stored`, the attributes that must outlast a restart. Each may hold a plain
value, a `vec`, a `Log`, another part, or a list or a dict of parts. The part needs no further code to be saved.

To restore a part, make a new one under today's settings and `fill` it. What the record lacks keeps its first value,
and what the part no longer has is passed over. So a new attribute or a new setting needs no migration. To rename an
attribute does need one, in `store/migrate.py`.

A small part of which there are many may set `is_stored_as_list`, which leaves the names out. Its `stored` may then only
grow at the end.

>>> class Counter:
...     stored = ("count",)
...     count = 0
>>> old, new = Counter(), Counter()
>>> old.count = 7
>>> fill(new, unpack(pack(old)))
>>> new.count
7
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, final

import msgpack
import numpy as np
from librt.vecs import vec

from cpstream.containers import Log


class LogRecord(NamedTuple):
    """What a record says of one log."""

    name: str
    columns: Sequence[str]
    start: int
    end: int
    rows: bytes = b""
    """Little-endian doubles. Empty where the rows are kept apart from the record, as they are in Redis."""

    def packed(self) -> Any:
        return msgpack.ExtType(0, msgpack.packb(self))


@final
class Packer:
    """Packs parts without their logs' rows, and says which logs it met."""

    def __init__(self) -> None:
        self.logs: dict[str, Log] = {}
        """Those of the last part that was packed, by name."""

    def pack(self, part: object) -> bytes:
        self.logs = {}
        packed: bytes = msgpack.packb(part, default=self._plain)
        return packed

    def _plain(self, value: Any) -> Any:
        if not isinstance(value, Log):
            return _plain(value)
        self.logs[value.name] = value
        return LogRecord(value.name, value.names, value.start, value.end).packed() if value.end else None


def pack(part: object) -> bytes:
    """A part with all its logs' rows."""
    packed: bytes = msgpack.packb(part, default=_plain)
    return packed


def unpack(packed: bytes, read_log: Callable[[LogRecord], object] | None = None) -> Any:
    """The record, for `fill`. `read_log` gives each log whose rows are kept apart."""
    return msgpack.unpackb(packed, use_list=False, ext_hook=partial(_unpack_log, read_log or _log_with_rows))


def fill(part: Any, record: Mapping[str, Any]) -> None:
    """Give a new part the values in a record."""
    for name in part.stored:
        if record.get(name) is not None:
            setattr(part, name, _filled(getattr(part, name), record[name]))


def _filled(new: Any, stored: Any) -> Any:
    """The value of an attribute that is `new` in a new part."""
    if isinstance(stored, Log):
        new.load(stored)
    elif hasattr(new, "stored"):
        fill(new, stored if isinstance(stored, dict) else dict(zip(new.stored, stored, strict=False)))
    elif isinstance(new, dict):  # its keys follow from the settings, unless it is one that makes its own items
        for key, item in stored.items():
            if key in new or isinstance(new, defaultdict):
                new[key] = _filled(new[key], item)
    elif isinstance(stored, dict):  # a part that is now switched off
        return new
    elif isinstance(stored, tuple) and not isinstance(new, tuple) and new is not None:
        return _filled_items(new, stored)
    else:
        return float(stored) if isinstance(new, float) else stored
    return new


def _filled_items(new: Any, stored: Sequence[Any]) -> Any:
    """A list or a vec keeps its length, which follows from the settings. Only an empty vec takes any number."""
    if not len(new):
        return vec[float]([float(number) for number in stored])
    for index in range(min(len(new), len(stored))):
        new[index] = _filled(new[index], stored[index])
    return new


def _plain(value: Any) -> Any:
    """For what MessagePack has no type."""
    if isinstance(value, Log):
        rows = value.to_bytes(value.start, value.end)
        return LogRecord(value.name, value.names, value.start, value.end, rows).packed()
    if not hasattr(value, "stored"):
        return [_short(item) for item in value]
    if hasattr(value, "is_stored_as_list"):
        return [_short(getattr(value, name)) for name in value.stored]
    return {name: _short(getattr(value, name)) for name in value.stored}


def _short(value: object) -> object:
    """Most floats are counts, which as integers take a byte or three instead of nine. `fill` turns them back."""
    if isinstance(value, float) and 0 <= value < 1e9 and value == float(int(value)):
        return int(value)
    return value


def _unpack_log(read_log: Callable[[LogRecord], object], code: int, packed: bytes) -> object:
    return read_log(LogRecord(*msgpack.unpackb(packed)))


def _log_with_rows(record: LogRecord) -> Log:
    log = Log(record.columns, record.start, record.name)
    log.extend(np.frombuffer(record.rows, dtype="<f8").reshape(-1, len(record.columns)))
    return log
