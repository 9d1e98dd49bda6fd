"""Stored format 3: the fields of the three durable hashes, and their bytes. docs/architecture.md lays it out.

Every value ends in a CRC of its field's name and its bytes, so damage is found rather than published. Each hash also
has a *stamp*, which names the last commit that wrote to it. The head record lists all three stamps, so a key that was
put back from another time is found too.
"""

import json
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, Final, final

import numpy as np
import orjson

from cpstream import codec
from cpstream.containers import Log
from cpstream.store.keys import Keys

FORMAT = 3
HEAD = b"calibrator"
SETTINGS = b"settings"
CORE = b"core"
STAMP = b"\xffcommit"
"""No id starts with this byte, so the name is free in all three hashes."""
WINDOW_PREFIX = b"window:"

_PAGE_NUMBERS: Final = 126  # which with a CRC and Redis's header just fit an allocation of 1 KiB

Hash = Mapping[bytes, bytes]


class Damaged(Exception):
    """The stored state is not whole."""


@final
class Extent:
    """The part of a log that is stored, which is in the pages from `first_page` up to `stop_page`."""

    def __init__(self, start: int, end: int, width: int) -> None:
        self.start = start
        self.end = end
        rows = _page_rows(width)
        self.first_page = start // rows
        self.stop_page = (end - 1) // rows + 1 if start < end else self.first_page


def extent_of(log: Log) -> Extent:
    return Extent(log.start, log.end, log.width)


def seal(field: bytes, body: bytes) -> bytes:
    return body + zlib.crc32(body, zlib.crc32(field)).to_bytes(4, "little")


def unseal(stored: Hash, field: bytes) -> bytes:
    value = stored.get(field)
    if value is None or seal(field, value[:-4]) != value:
        raise Damaged(f"the field {field.decode(errors='replace')!r} is {'altered' if value else 'missing'}")
    return value[:-4]


def dump_record(field: bytes, record: Any) -> tuple[bytes, bytes]:
    return field, seal(field, orjson.dumps(record))


def load_record(stored: Hash, field: bytes) -> Any:
    return json.loads(unseal(stored, field))


def window_field(model: int, group: str | None) -> bytes:
    """`model` is the serial of the model's pooled window."""
    return WINDOW_PREFIX + (str(model) if group is None else f"{model}:{group}").encode()


def page_field(serial: int, log_name: str, page: int) -> bytes:
    return f"{serial}:{log_name}:{page}".encode()


def page_fields(serial: int, log: codec.LogRecord) -> list[bytes]:
    extent = Extent(log.start, log.end, len(log.columns))
    return [page_field(serial, log.name, page) for page in range(extent.first_page, extent.stop_page)]


def dump_page(field: bytes, log: Log, page: int) -> tuple[bytes, bytes]:
    """A page is whole rows of little-endian doubles. Only the log's oldest can lack its beginning."""
    rows = _page_rows(log.width)
    return field, seal(field, log.to_bytes(max(page * rows, int(log.start)), min((page + 1) * rows, int(log.end))))


def load_log(pages: Hash, serial: int, record: codec.LogRecord) -> Log:
    """It takes the rows that end at `end`, since the oldest page may hold some that have been forgotten since."""
    width = len(record.columns)
    count = record.end - record.start
    data = b"".join([unseal(pages, field) for field in page_fields(serial, record)])
    held, rest = divmod(len(data), 8 * width)
    if rest or not count <= held <= count + record.start % _page_rows(width):
        raise Damaged(f"the pages {serial}:{record.name}:* hold {held} rows, where the state has {count}")
    log = Log(record.columns, record.start, record.name)
    log.extend(np.frombuffer(data, dtype="<f8").reshape(held, width)[held - count :])
    return log


def load_window(packed: bytes, pages: Hash) -> tuple[Any, list[Log]]:
    """A window's record, with its logs in it, and a list of those."""
    logs: list[Log] = []
    serial = codec.unpack(packed, lambda record: None)["serial"]

    def read(record: codec.LogRecord) -> Log:
        logs.append(load_log(pages, serial, record))
        return logs[-1]

    return codec.unpack(packed, read), logs


def _page_rows(width: int) -> int:
    return max(_PAGE_NUMBERS // width, 1)


def check_parts(keys: Keys, head: Mapping[str, Any], stamps: Sequence[bytes | None], halves: int) -> None:
    """Raise `Damaged` unless the stamps of `state`, `window` and `pending`, and this count, are the head's."""
    for key, stamp, wanted in zip((keys.state, keys.window, keys.pending), stamps, head["stamps"], strict=True):
        if (stamp or b"") != (wanted or "").encode():
            raise Damaged(f"{key} is " + ("of another commit than the rest" if stamp else "missing or incomplete"))
    if halves != head["halves"]:
        raise Damaged("waiting halves are missing")
