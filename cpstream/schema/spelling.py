"""How names, numbers and stream IDs are written in keys and hashes."""

import math
import re
from decimal import Decimal

NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")

StreamId = tuple[int, int]
"""(milliseconds, sequence number), which sort as Redis sorts them."""
LAST_ID = (2**64, 0)
"""It comes after every entry's."""


def name_problem(name: str) -> str | None:
    """Why `name` can't be a calibrator's, if it can't."""
    return None if NAME.fullmatch(name) else f"{name!r} is not 1 to 64 of the characters A-Z a-z 0-9 _ . -"


def spell(value: float | str) -> str:
    """A hash value: the shortest decimal that round-trips, or an infinity that every language parses.

    >>> [spell(x) for x in (3, 15.0, 0.1, -math.inf, "ok")]
    ['3', '15', '0.1', '-Infinity', 'ok']
    """
    if isinstance(value, float):
        if math.isinf(value):
            return "Infinity" if value > 0 else "-Infinity"
        return str(value).removesuffix(".0")
    return str(value)


def plain_alpha(alpha: float | Decimal | str) -> Decimal:
    """α as it was written, less trailing zeros. Format it with `:f`.

    >>> f"{plain_alpha(1e-5):f} {plain_alpha('0.10'):f}"
    '0.00001 0.1'
    """
    return Decimal(str(alpha)).normalize()


def parse_id(text: str | bytes) -> StreamId:
    """
    >>> parse_id(b"1700000000000-3")
    (1700000000000, 3)
    """
    milliseconds, sequence = text.split("-") if isinstance(text, str) else text.split(b"-")
    return int(milliseconds), int(sequence)


def spell_id(stream_id: StreamId) -> str:
    return f"{stream_id[0]}-{stream_id[1]}"
