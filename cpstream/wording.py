"""How numbers, times, tables and healths are put into words for people."""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from rich.cells import cell_len

# What each health means, and what to do about it. This table is the only list of them.


class Meaning(NamedTuple):
    says: str
    """What is the matter with the window, to follow a colon."""
    advice: str = ""
    """What to do. `{name}` stands for the calibrator's."""
    figures: str = ""
    """How to say what an incident has observed, and then its target or usual level."""
    is_incident: bool = True
    is_harm: bool = False
    """Whether a promise is being broken."""


HEALTHS = {
    "missing": Meaning(
        "its promise is being broken",
        "Look in `cpstream history {name}` for what changed at the onset, and undo it if it is a fault: "
        "`cpstream rebuild {name} --skip FROM..TO` takes bad data out. If it is there to stay, "
        "the threshold catches up as the window turns over, and the method auto does so sooner.",
        "a risk of {} against a target of {}",
        is_harm=True,
    ),
    "over_budget": Meaning(
        "its mean loss is above the budget",
        "No threshold can mend the model's own loss. Look in `cpstream history {name}` for what changed "
        "at the onset, and roll back a recent promotion.",
        "a mean loss of {} against a budget of {}",
        is_harm=True,
    ),
    "warming": Meaning(
        "it has too little data for a threshold",
        "Wait for more events, or send holdout data with `cpstream send {name} FILE --warm`.",
        is_incident=False,
    ),
    "stalled": Meaning("it can't keep a finite threshold"),
    "collapsed": Meaning(
        "its values have all but stopped varying",
        "Check that the label has not leaked into the prediction, and that no producer sends a constant.",
        "a range of {} against a usual {}",
    ),
    "worse": Meaning(
        "its errors are well above their usual level",
        "Check the model and its inputs, and look in `cpstream history {name}` for what changed at the onset.",
        "a mean of {} against a usual {}",
    ),
    "ok": Meaning("", is_incident=False),
}
"""A window's health is the first of these that applies."""


def meaning_of(health: str) -> Meaning:
    """A health that only a later version knows counts as an incident."""
    return HEALTHS.get(health, Meaning(""))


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
