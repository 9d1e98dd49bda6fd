"""How numbers, times, tables and healths are put into words for people, and how people write a time."""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime
from typing import NamedTuple

from rich.cells import cell_len

# What each health means, and what to do about it. This table is the only list of them.


class Meaning(NamedTuple):
    says: str
    """What is the matter with the window, to follow a colon."""
    advice: str = ""
    """What to do. `{name}` stands for the calibrator's, and `{onset}` for when the trouble began."""
    figures: str = ""
    """How to say an incident's `observed` and `usual` figures, or the same as a `share` and a `usual_share`."""
    is_incident: bool = True
    is_harm: bool = False
    """Whether a promise is being broken."""
    is_unfit: bool = False
    """Whether a model in this state may be promoted only by force."""


HEALTHS = {
    "missing": Meaning(
        "its promise is being broken",
        "Look for a release or a change of the inputs at about {onset}, and undo it if it is a fault. Then "
        "`cpstream rebuild {name} --skip {onset}..now` takes the bad data out. If it is there to stay, "
        "the threshold catches up as the window turns over, and the method `auto` does so sooner.",
        "a risk of {observed} against a target of {usual}",
        is_harm=True,
        is_unfit=True,
    ),
    "over_budget": Meaning(
        "its mean loss is above the budget",
        "No threshold can mend the model's own loss. Look for a change of the model or of its inputs at about {onset}, "
        "and tell the team that owns it.",
        "a mean loss of {observed} against a budget of {usual}",
        is_harm=True,
        is_unfit=True,
    ),
    "blind": Meaning("too little is being measured to tell how it is"),
    "warming": Meaning(
        "it has too little data for a threshold",
        "Wait for more events, or send holdout data with `cpstream send {name} FILE --warm`.",
        is_incident=False,
        is_unfit=True,
    ),
    "stalled": Meaning("it can't keep a finite threshold", is_unfit=True),
    "collapsed": Meaning(
        "its errors have all but stopped varying",
        "Check that the label has not leaked into the prediction, and that no producer sends a constant. "
        "Once that is mended, `cpstream rebuild {name} --skip {onset}..now` takes the bad data out.",
        "a range of {observed} against a usual {usual}",
        is_unfit=True,
    ),
    "worse": Meaning(
        "its errors are well above their usual level",
        "Look for a change of the model or of its inputs at about {onset}.",
        "a mean error of {observed} against a usual {usual}",
    ),
    "shifted": Meaning(
        "its predictions have changed, and their labels are still to come",
        "Check the model's inputs, and any release from about {onset}: a feature may be missing, or in another unit.",
        "a mean prediction of {observed} against a usual {usual}",
    ),
    "ok": Meaning("", is_incident=False),
}
"""A window's health is the first of these that applies."""

BLIND_CAUSES = {
    "rejected": Meaning(
        "too many of its events can't be used",
        "Mend the producer. `redis-cli XREVRANGE 'cpstream:{{{name}}}:rejected' + - COUNT 5` shows the latest.",
        "{share} of its events rejected, where {usual_share} is the limit",
    ),
    "dropped": Meaning(
        "too many of its events are lost before they count",
        "If they are `pending_full`, raise `max_pending` and `max_pending_bytes`, or shorten `label_timeout`. "
        "If they are `missed`, stop the producer from trimming the stream.",
        "{share} of its events lost, where {usual_share} is the limit",
    ),
    "skipped": Meaning(
        "its own events have stopped, and those of a model with no window go on",
        "If the events name the wrong model, mend the producer. Otherwise raise `max_models`, "
        "or run `cpstream reset {name} --model MODEL` with the model that they name.",
        "{observed} events skipped in a row",
    ),
    "unlabelled": Meaning(
        "its predictions go on, but their labels have stopped or grown fewer",
        "Check the job that sends the labels, and that each has the `id` of its prediction.",
        "labels for {share} of its predictions against a usual {usual_share}",
    ),
    "silent": Meaning(
        "no event has come for too long",
        "Check that the producer is running, and which model its events name. "
        "If such a pause is normal, set `max_silence`.",
    ),
}
"""Why a window is `blind`. It is the first of these that applies."""


def meaning_of(health: str, cause: str = "") -> Meaning:
    """A health that only a later version knows counts as an incident."""
    return BLIND_CAUSES.get(cause) or HEALTHS.get(health, Meaning(""))


def printable(text: str) -> str:
    r"""Users' text, with whatever a terminal would act on, or a page would hide, spelled out.

    >>> print(printable("é\x1b[2J\n"))
    é\x1b[2J\n
    """
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def number(value: float | str, digits: int = 4) -> str:
    """
    >>> number("0.123456"), number(42970.2), number("Infinity")
    ('0.1235', '42,970', '+∞')
    """
    if math.isinf(float(value)):
        return "+∞" if float(value) > 0 else "−∞"
    if 10 ** (digits - 1) <= abs(float(value)) < 1e15:
        return f"{float(value):,.0f}"
    return f"{float(value):.{digits}g}"


def percent(share: float) -> str:
    """
    >>> percent(0.354), percent(0.0123), percent(0.1)
    ('35%', '1.2%', '10%')
    """
    return f"{share:.0%}" if share >= 0.995 or share == 0 else f"{float(f'{100 * share:.2g}'):g}%"


def failing(kind: str, of_classes: bool = False) -> str:
    """What a case does that counts against the promise, to follow "10% of cases"."""
    if kind == "decision":
        return "were wrong, of those acted on"
    if kind == "curve":
        return "went wrong, counting a partial loss in part"
    if kind == "loss":
        return "had a loss above the threshold"
    return "had their true class left out" if of_classes else "fell outside their interval"


def moment(seconds: float | str) -> str:
    """
    >>> moment("1700000000.5")
    '2023-11-14T22:13:20Z'
    """
    try:
        return f"{datetime.fromtimestamp(float(seconds), UTC):%Y-%m-%dT%H:%M:%SZ}"
    except (ValueError, OverflowError, OSError):
        return "an unknown time"


def parse_time(when: str | float | date, now: float, is_end: bool = False) -> float:
    """Unix seconds, from those, from ISO 8601, from `now`, or from a duration that says how long ago.

    A time with no zone is in UTC. A date with no time is its start or, if it `is_end` of a range, its end.

    >>> parse_time("2h", 10_000), parse_time("1970-01-02", 0), parse_time("1970-01-02", 0, is_end=True)
    (2800.0, 86400.0, 172800.0)
    """
    text = when.isoformat() if isinstance(when, date) else str(when).strip()
    ago = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", "0s" if text == "now" else text)
    if ago:
        return now - float(ago[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86_400}[ago[2]]
    if re.fullmatch(r"-?\d+(\.\d*)?", text):
        return float(text)
    try:
        stamp = datetime.fromisoformat(text.upper())
    except ValueError:
        raise ValueError(f"{text!r} is not a time such as 2026-03-01T12:00, nor how long ago, such as 2h") from None
    return stamp.replace(tzinfo=stamp.tzinfo or UTC).timestamp() + 86_400 * (is_end and len(text) <= 10)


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


def figures(meaning: Meaning, observed: float | str | None, usual: float | str | None) -> str:
    """What an incident has observed, beside its target or usual level. Empty if it has no such figures.

    >>> figures(HEALTHS["missing"], 0.43, 0.1)
    'a risk of 0.43 against a target of 0.1'
    """
    if observed is None or usual is None:
        return ""
    shares = {"share": percent(float(observed)), "usual_share": percent(float(usual))}
    return meaning.figures.format(observed=number(observed, 3), usual=number(usual, 3), **shares)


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
