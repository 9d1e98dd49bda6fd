"""The one rule by which classes are matched: by name wherever there are names, and otherwise by position.

A name means the class that is spelled just so. Failing that, it means the only class that is the same number, or the
same text apart from letter case, spaces and quotes. Labels, keys, columns and settings all go by this.
"""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from os.path import commonprefix

from cpstream.events import cells
from cpstream.schema import Unusable, spell


def find_class(classes: tuple[str, ...], name: str) -> int | None:
    """The index of the class that a name means, if it means one.

    >>> find_class(("no", "yes"), '"Yes"'), find_class(("1", "2"), "2.0"), find_class(("Ab", "aB"), "ab")
    (1, 1, None)
    """
    exact, alike = _indexes(classes)
    return exact[name] if name in exact else alike.get(folded(name))


def class_names(columns: Sequence[str], classes: Sequence[str]) -> list[str]:
    """The columns' names, less a start and an end that all share, unless they name some of these classes as they are.

    >>> class_names(["p_cat", "p_cow"], []), class_names(["P(up)", "P(down)"], [])
    (['cat', 'cow'], ['up', 'down'])
    """
    if any(find_class(tuple(classes), column) is not None for column in columns):
        return list(columns)
    start = re.sub(r"[^\W_]*$", "", commonprefix(list(columns)))  # noqa: RUF071 (these are no paths)
    backwards = [column[len(start) :][::-1] for column in columns]
    end = re.sub(r"[^\W_]*$", "", commonprefix(backwards))  # noqa: RUF071
    return [column[len(start) : len(column) - len(end)] for column in columns]


def in_class_order(columns: Sequence[str], classes: Sequence[str]) -> list[str]:
    """Columns that each hold one class, in the order of `classes` or, with none, of the classes 0, 1, 2 and so on.

    Columns that name no class stay as they are. Raises `ValueError` if only some do.

    >>> in_class_order(["p_dog", "p_cat"], ["cat", "dog"]), in_class_order(["a", "b"], ["cat", "dog"])
    (['p_cat', 'p_dog'], ['a', 'b'])
    """
    positions = tuple(map(str, range(len(columns))))
    names = class_names(columns, classes)
    found = [find_class(tuple(classes) or positions, name) for name in names]
    if set(found) == set(range(len(columns))):
        return [columns[found.index(index)] for index in range(len(columns))]
    if classes and set(found) != {None} and tuple(names) != positions and len(columns) == len(classes):
        raise ValueError(f"only some of the columns {', '.join(columns)} are named after classes; name all or none so")
    return list(columns)


def folded(name: str) -> str:
    """What two spellings of one class have in common."""
    text = name.strip(" \t\r\n\"'")
    try:
        number = cells.number("", text.encode(errors="replace"))
    except Unusable:
        number = math.nan
    return spell(number) if abs(number) < 2**53 else re.sub(r"[\s_]+", " ", text.casefold())


@lru_cache(maxsize=64)
def _indexes(classes: tuple[str, ...]) -> tuple[dict[str, int], dict[str, int | None]]:
    """By name, and by folded name. Where two classes fold alike, that means neither."""
    alike: dict[str, int | None] = {}
    for index, name in enumerate(classes):
        alike[folded(name)] = None if folded(name) in alike else index
    return {name: index for index, name in enumerate(classes)}, alike
