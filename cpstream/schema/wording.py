"""How numbers, times and an incident's figures are written for people."""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from rich.cells import cell_len

from cpstream.schema.healths import meaning_of


def printable(text: str) -> str:
    r"""Users' text, with whatever a terminal would act on, or a page would hide, spelled out.

    >>> print(printable("é\x1b[2J\n"))
    é\x1b[2J\n
    """
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def number(value: float | str, digits: int = 4) -> str:
    """
    >>> number("0.123456"), number("Infinity")
    ('0.1235', '+∞')
    """
    if math.isinf(float(value)):
        return "+∞" if float(value) > 0 else "−∞"
    return f"{float(value):.{digits}g}"


def moment(seconds: float | str) -> str:
    """
    >>> moment("1700000000.5")
    '2023-11-14T22:13:20Z'
    """
    try:
        return f"{datetime.fromtimestamp(float(seconds), UTC):%Y-%m-%dT%H:%M:%SZ}"
    except (ValueError, OverflowError, OSError):
        return "an unknown time"


def duration(seconds: float) -> str:
    """
    >>> duration(0.2), duration(251), duration(1e6)
    ('0 s', '4 min', '12 days')
    """
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "case"), counted(2000, "case")
    ('1 case', '2,000 cases')
    """
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def first_few(names: Sequence[str]) -> str:
    """Up to five names, and dots if there are more.

    >>> first_few(["a", "b"]), first_few(list("abcdef"))
    ('a, b', 'a, b, c, d, e, ...')
    """
    listed = ", ".join(names[:5])
    if len(names) > 5:
        listed += ", ..."
    return listed


def figures(health: str, observed: float | str | None, usual: float | str | None) -> str:
    """What an incident has observed, beside its target or usual level. Empty if it has no such figures.

    >>> figures("missing", 0.43, 0.1)
    'a risk of 0.43 against a target of 0.1'
    """
    if observed is None or usual is None:
        return ""
    return meaning_of(health).figures.format(number(observed, 3), number(usual, 3))


def aligned(rows: Sequence[Mapping[str, str]]) -> list[dict[str, str]]:
    """A table with a row of headings, and each cell printable and padded to its column's width on a terminal.

    Columns that are empty throughout are left out. No cell is cut short, since part of a number is another number.

    >>> ["|".join(row.values()) for row in aligned([{"a": "1.5", "b": ""}])]
    ['a  ', '1.5']
    """
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)] if rows else []
    table = [{heading: heading for heading in headings}]
    table += [{heading: printable(row[heading]) for heading in headings} for row in rows]
    for heading in headings:
        width = max(cell_len(row[heading]) for row in table)
        for row in table:
            row[heading] += " " * (width - cell_len(row[heading]))
    return table
