"""Signs that a file or a frame is not what its owner takes it for. Each is a warning, since the rows are legal."""

import math
import unicodedata
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import accumulate, pairwise

from cpstream.schema import MAX_NAME_BYTES

TIMES_COMPARED = 200
"""How many times `order_doubt` needs, picked at random from the whole table."""
NEWEST_FIRST = "the newest row comes first, so a window would keep the oldest rows; sort them by time, oldest first"
OUT_OF_ORDER = (
    "time jumps back, as when rows are sorted by series and then by time, so a window would keep the last rows "
    "and not the newest; sort them by time, oldest first"
)
_NAMES_COMPARED = 10_000


def order_doubt(times: Iterable[float | None]) -> str | None:
    """What is wrong with the order of some rows' times, if anything. None stands for a time that can't be read.

    The newest comes first if four steps in five go back. Otherwise the rows are out of order if one in twenty lies
    far behind an earlier row: by more than half of all the time that they span. So rows that are a little late pass.

    >>> order_doubt([3, 2, 1]) == NEWEST_FIRST, order_doubt([1, 2, 3] * 3) == OUT_OF_ORDER, order_doubt([1, 3, 2, 4])
    (True, True, None)
    """
    known = [time for time in times if time is not None and math.isfinite(time)]
    steps = [later - earlier for earlier, later in pairwise(known) if later != earlier]
    if not steps:
        return None
    if sum(step < 0 for step in steps) >= 0.8 * len(steps):
        return NEWEST_FIRST
    span = max(known) - min(known)
    far_behind = sum(latest - time > span / 2 for time, latest in zip(known, accumulate(known, max), strict=True))
    if far_behind >= max(2, len(known) / 20):
        return OUT_OF_ORDER
    return None


def seconds(text: str) -> float | None:
    """A time that is written as a number or in ISO 8601, and otherwise None."""
    try:
        return float(text)
    except ValueError:
        try:
            stamp = datetime.fromisoformat(text.strip().upper())
        except ValueError:
            return None
    return stamp.replace(tzinfo=stamp.tzinfo or UTC).timestamp()


class Lookalikes:
    """Finds groups whose names differ only in letter case, spaces or Unicode form, among the first 10,000."""

    def __init__(self) -> None:
        self._seen: set[bytes] = set()
        self._spellings: dict[str, list[str]] = {}

    def add(self, groups: Iterable[bytes]) -> None:
        for group in groups:
            if group in self._seen or len(group) > MAX_NAME_BYTES or len(self._seen) >= _NAMES_COMPARED:
                continue
            self._seen.add(group)
            name = group.decode(errors="surrogateescape")
            folded = "".join(unicodedata.normalize("NFKC", name).casefold().split())
            self._spellings.setdefault(folded, []).append(name)

    def doubt(self) -> str | None:
        """Names the first such groups, if there are any."""
        for names in self._spellings.values():
            if len(names) > 1:
                # Two Unicode forms of one letter look the same until they are escaped.
                composed = {unicodedata.normalize("NFC", name) for name in names}
                show = ascii if len(composed) < len(names) else repr
                return (
                    f"the groups {', '.join(map(show, names[:5]))} differ only in letter case, spaces or Unicode form, "
                    "and each gets a window of its own"
                )
        return None


# Noticing labels that are spelled otherwise than the classes in their predictions, such as `Yes` for `yes`.


_MISSES = 10  # a class may well be left out of a few predictions, as by a model that gives only its top three
_LABELS_WATCHED = 10_000


class LabelSpellings:
    """Without `classes` such a label can't be rejected, and counts as a class with no chance. So it draws a hint.

    >>> hints = set()
    >>> LabelSpellings().note("Yes", False, ["no", "yes"], hints)
    >>> len(hints)
    1
    """

    def __init__(self) -> None:
        self._found: set[str] = set()
        self._misses: dict[str, int] = {}
        self._hint = ""  # about the first such label

    def note(self, label: str, is_among: bool, classes: list[str], hints: set[str]) -> None:
        """`classes` are those that one prediction names, and `is_among` says whether its label is one of them."""
        if label in self._found or len(self._found) + len(self._misses) >= _LABELS_WATCHED:
            return
        if is_among:
            self._found.add(label)
            self._misses.pop(label, None)
            return
        self._misses[label] = self._misses.get(label, 0) + 1
        alike = [name for name in classes if _folded(name) == _folded(label)]
        if not self._hint and (alike or self._misses[label] >= _MISSES):
            example = (alike or classes)[0][:40]
            self._hint = (
                f"y_true {label!r} has never been among the classes that its prediction names, such as {example!r}, "
                "and so counts as wrong; spell the two alike, or set classes"
            )
        if self._hint:
            hints.add(self._hint)


def _folded(name: str) -> str:
    return name.strip(" \t\r\n\"'").casefold()
