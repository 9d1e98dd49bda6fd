"""Numbers, arrays and dates as people and spreadsheets write them, respelled as programs do."""

import ast
import json
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from dateutil import parser as dates

from cpstream.errors import CpstreamError
from cpstream.events import doubts
from cpstream.events.cells import COMPACT_DATE
from cpstream.events.columns import Exact

# Numbers with a decimal comma or grouped digits, respelled as programs write them.
#
# Most such numbers can be read only one way. `1,234` and `1.234` can be read in two, but a file is consistent with
# itself, so the other numbers in its first rows settle it: those of the same column, or else those of the rest.


_GAPS = " \u00a0\u202f\u2009'\u2019"
UNUSUAL = re.compile(rf"[,(\u2212\uff0b-\uff19{_GAPS}]|\.\d{{3}}(?!\d)|-$")
"""Text without a match needs no respelling."""
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
# For each decimal mark, the numbers written with it. Digits are grouped in threes, or as in India.
_WRITTEN_WITH = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}(?P<gap>[{other}{_GAPS}])((\d{{3}}(?P=gap))*|(\d\d(?P=gap))+)\d{{3}})"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_PLAIN = {mark: str.maketrans(mark, ".", other + _GAPS) for mark, other in (".,", ",.")}
_ASCII = {0x2212: "-"} | {0xFEE0 + ord(sign): sign for sign in "+,-.0123456789"}  # a true minus, and full-width signs
_ACCOUNTANTS_NEGATIVE = re.compile(r"\((\d[^.]*\.\d+|\d[^,]*,\d+)\)|(\d[^.]*\.\d+|\d[^,]*,\d+)-")  # "2-" may be a class
_WORDS = {".": "point", ",": "comma"}
_LONGEST = 400


class Numbers:
    def __init__(self, sample: Iterable[tuple[str, str]], separator: str | None) -> None:
        """`sample` has the field and the text of each number in the first rows."""
        self._marks: dict[str, set[str]] = {}
        doubtful: dict[str, str] = {}
        for name, text in sample:
            text = _trimmed(text)
            marks = _possible_marks(text)
            if len(marks) == 1:
                self._marks.setdefault(name, set()).update(marks)
                continue
            either = _EITHER.fullmatch(text)
            if either:
                doubtful.setdefault(either[1], text)
        self._file_marks: set[str] = set().union(*self._marks.values())
        self._semicolons = separator == ";"
        self._guessed = ""
        if not self._file_marks and len(doubtful) == 2:
            self._file_marks = {".", ","}
        elif not self._file_marks and "." in doubtful:
            self._file_marks = {".", ","} if self._semicolons else {"."}  # where commas are the usual decimal mark
            self._guessed = "" if self._semicolons else "."

    def has_points(self, name: str) -> bool:
        """Whether it is settled that a field has decimal points, so that digits and a point need no closer look."""
        return (self._marks.get(name) or self._file_marks) == {"."}

    def respelled(self, name: str, text: str, line: int) -> str:
        """Text that is no number, such as a class's name, stays as it is."""
        if isinstance(text, Exact):
            return text
        number = _trimmed(text)
        marks = _possible_marks(number)
        if not marks:
            return text
        either = _EITHER.fullmatch(number)
        if either:
            marks = self._marks.get(name) or self._file_marks
            if not marks and (either[1] == "." or self._semicolons):
                self._guessed = either[1]
                self._file_marks = {either[1]}
                marks = self._file_marks
            if len(marks) != 1:
                raise _unclear(line, f"the {_WORDS[either[1]]} in {text!r} could mark decimals or thousands")
        elif self._guessed and self._guessed not in marks:
            raise _unclear(line, f"{text!r} has a decimal {_WORDS[max(marks)]}, unlike the numbers before it")
        return number.translate(_PLAIN[max(marks)])


def _unclear(line: int, why: str) -> CpstreamError:
    return CpstreamError(f"line {line}: {why}; write every number with a decimal point and no grouping, between commas")


def _trimmed(text: str) -> str:
    text = text.strip().translate(_ASCII)
    negative = _ACCOUNTANTS_NEGATIVE.fullmatch(text)
    if negative:
        return "-" + (negative[1] or negative[2])
    return text


def _possible_marks(text: str) -> set[str]:
    """The decimal marks with which the text is a number.

    >>> [sorted(_possible_marks(text)) for text in ("1.010,12", "0.123", "1,234", "cat")]
    [[','], ['.'], [',', '.'], []]
    """
    return {mark for mark, pattern in _WRITTEN_WITH.items() if len(text) < _LONGEST and pattern.fullmatch(text)}


# Arrays and dicts as NumPy and Python print them, respelled as JSON. pandas writes them so in a CSV file.


_NUMPY_SCALAR = re.compile(r"(?:np|numpy)\.(?:float\d+|u?int\d+|str_)\(([^()]*)\)")
_NUMPY_ARRAY = re.compile(r"\[[-+.\deinfa\s]+\]")
_PYTHON_START = re.compile(r"""\(|\[\(|\[\{'|\{(?!\s*")|\{[^']*'""")
_LONGEST_ARRAY = 1 << 18  # Python's parser takes hundreds of bytes for each character


def as_json(text: str) -> str:
    """Other text stays as it is, for the calibrator to read or to reject.

    >>> [as_json(text) for text in ("[0.25 1.  ]", "{'no': np.float64(0.25)}", "(0.25, 0.75)", "[0.1 ... 0.2]")]
    ['[0.25, 1.0]', '{"no": 0.25}', '[0.25, 0.75]', '[0.1 ... 0.2]']
    """
    printed = text.strip()
    if len(printed) > _LONGEST_ARRAY:
        return text
    try:
        if "," not in printed and _NUMPY_ARRAY.fullmatch(printed):
            return json.dumps([float(number) for number in printed[1:-1].split()])
        if _PYTHON_START.match(printed):
            value = ast.literal_eval(_NUMPY_SCALAR.sub(r"\1", printed))
            if printed.startswith("[("):  # an Arrow map, as pairs
                value = dict(value)
            if isinstance(value, dict | list | tuple):
                return json.dumps(value)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        pass
    return text


# Dates as people write them, respelled as ISO 8601, and the order that they come in.
#
# The file's first rows settle whether the day or the month comes first. Where they don't, nothing is guessed.


_SERIAL_DAY = re.compile(r"\s*[3-5]\d{4}([.,]\d+)?\s*")  # 1982 to 2064
_COMPACT_DATE = re.compile(rf"\s*{COMPACT_DATE}\s*")
_DAY_AND_MONTH = re.compile(r"\s*(\d\d?)([/.-])(\d\d?)\2\d{2,4}\b")
# dateutil reads UTC+2 as POSIX does, as two hours behind. People, Java and JavaScript mean two hours ahead.
_UTC_BEFORE_OFFSET = re.compile(r"\(?(?<![A-Z/])(?:UTC?|GMT|Z) ?([-+][\d:]+)\)?(?: \(.*\))?", re.IGNORECASE)
_ZONE_BEFORE_OFFSET = re.compile(r":[\d.]+ ?(?:[AP]M )?[A-Z]{3,5}[-+]\d")


class Times:
    def __init__(self, sample: Sequence[str], date_order: str | None) -> None:
        self.are_day_numbers = bool(sample) and all(map(_SERIAL_DAY.fullmatch, sample))
        self._compact_dates = bool(sample) and all(map(_COMPACT_DATE.fullmatch, sample))
        orders = set()
        for match in map(_DAY_AND_MONTH.match, sample):
            if match and int(match[1]) > 12:
                orders.add("dmy")
            if match and int(match[3]) > 12:
                orders.add("mdy")
        self._date_order = date_order
        if not date_order and len(orders) == 1:
            self._date_order = orders.pop()

    def respelled(self, text: str, line: int) -> str:
        if self._compact_dates and _COMPACT_DATE.fullmatch(text):
            return _as_iso(text, None)
        if not self._date_order:
            match = _DAY_AND_MONTH.match(text)
            if match:
                doubt = f"{match[0]!r} could have the day or the month first"
                raise CpstreamError(f"line {line}: {doubt}; give --date-order")
        if doubts.seconds(text) is not None:
            return text
        return _as_iso(text, self._date_order)

    def seconds(self, text: str) -> float | None:
        """None if the time can't be read, or could be read in two ways."""
        if not self._date_order and _DAY_AND_MONTH.match(text):
            return None
        return self._seconds(text, self._date_order or "dmy")

    def order_doubt(self, texts: Sequence[str]) -> str | None:
        """What is wrong with the order of these times, however an ambiguous date is read."""
        date_orders = [self._date_order] if self._date_order else ["dmy", "mdy"]
        found = [doubts.order_doubt(self._seconds(text, date_order) for text in texts) for date_order in date_orders]
        return found[0] if all(found) else None

    def _seconds(self, text: str, date_order: str) -> float | None:
        plain = doubts.seconds(text.replace(",", "."))
        if plain is None or self._compact_dates:
            return doubts.seconds(_as_iso(text, date_order))
        return plain


def _as_iso(text: str, date_order: str | None) -> str:
    """A date in ISO 8601. Text that does not name one whole date stays as it is, for the calibrator to reject.

    >>> _as_iso("Tue Mar 05 2024 10:00:00 GMT+0200 (Eastern European Standard Time)", None)
    '2024-03-05T10:00:00+02:00'
    """

    def zone(name: str | None, offset: int | None) -> int | None:
        if name and offset is None:
            raise ValueError("an abbreviation can mean several zones")
        return offset

    plain = _UTC_BEFORE_OFFSET.sub(r"\1", text[:100].replace("\u2212", "-"))
    if _ZONE_BEFORE_OFFSET.search(plain):  # such as EST+5, whose sign could mean either
        return text
    match = _DAY_AND_MONTH.match(text)
    day_first = bool(match) and date_order == "dmy"
    try:
        # What the text leaves out comes from the default, so with two defaults it shows as a difference.
        one = dates.parse(plain, default=datetime(2000, 1, 1), dayfirst=day_first, tzinfos=zone)
        other = dates.parse(plain, default=datetime(2004, 3, 3), dayfirst=day_first, tzinfos=zone)
        first_number = one.day if day_first else one.month
        swapped = match and int(match[1]) != first_number
        if one != other or swapped:
            return text
        return one.replace(tzinfo=one.tzinfo or UTC).isoformat()
    except (ValueError, ArithmeticError):
        return text
