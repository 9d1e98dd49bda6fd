"""Signs that a file or a frame is not what its owner takes it for, and which of its rows may be put in order."""

import math
import unicodedata
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from itertools import accumulate, pairwise

from cpstream.events import cells
from cpstream.schema import MAX_NAME_BYTES, Unusable

TIMES_COMPARED = 200
"""How many times `order_doubt` needs, picked at random from the whole table."""
NEWEST_FIRST = "the newest row comes first, so a window would keep the oldest rows"
OUT_OF_ORDER = "time jumps back, as when rows are sorted by series, so a window would not keep the newest rows"
UNSORTABLE = "only whole events that all have a time are sorted, so sort the rows yourself, oldest first"
UNASKED_RESET = "the column reset would empty the windows"

_PREDICTIONS = frozenset({"y_pred", "y_lower", "y_upper", "probs", "certainty"})
_VALUES = frozenset({"score", "loss", "steps", "losses"})
_COMMANDS = frozenset({"cp_promote", "cp_reset_group"})
_NAMES_COMPARED = 10_000


def may_move(fields: Collection[str]) -> bool:
    """Whether an event with these fields is whole. The order of halves and of commands is theirs to say."""
    is_half = "id" in fields and _VALUES.isdisjoint(fields) and ("y_true" in fields) == _PREDICTIONS.isdisjoint(fields)
    return not is_half and _COMMANDS.isdisjoint(fields)


def is_on(flag: bytes) -> bool:
    return flag.strip().lower() in (b"1", b"true")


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


def sort_key(time: float) -> float:
    """Unix seconds, whatever the unit. The digits of a date and a time that are run together sort as they are."""
    try:
        return cells.unix_seconds(time)
    except Unusable:
        return time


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
