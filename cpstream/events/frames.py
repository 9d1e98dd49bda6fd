"""Python values, NumPy arrays and frames, as a table. None of pandas, Polars and Arrow is imported."""

import math
import random
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import chain, compress
from typing import Any

import numpy as np
import orjson

from cpstream._arrays import Floats, as_floats, check_indexes, not_a_quantity
from cpstream.events import doubts, json_text
from cpstream.events.cells import COMPACT_DATE, as_cell
from cpstream.events.classes import class_names, find_class, in_class_order
from cpstream.events.naming import DATE, JOINED, PAYLOAD, Naming, find_columns, heads
from cpstream.schema import BATCH, EVENT_FIELDS, MAX_FIELD_BYTES, MAX_PACKED_ROWS, SEGMENTS, Unusable

_EXACT = 2**53  # from here on, floats skip some integers
_SINGLE = {str, bytes, int, float, bool, dict, type(None)}
_LEAST_TIMES = 6  # fewer may just be a service's requests that overtook each other


Cells = list[bytes]
"""Text as it would stand in a stream entry. An empty cell is an absent field."""

Column = Cells | Floats
"""Numbers with no gaps stay numbers. A matrix has an array for each event."""


@dataclass
class Table:
    """Many events, by column."""

    size: int
    columns: dict[str, Column]
    order: list[int] | None = None
    """Where its events have been sorted, the row that each had before."""


def as_cells(column: Column) -> Cells:
    """A column as text.

    >>> import numpy as np
    >>> as_cells(np.array([1.0, np.inf])), as_cells(np.array([[0.5, 1]]))
    ([b'1', b'Infinity'], [b'[0.5, 1.0]'])
    """
    if isinstance(column, list):
        return column
    return [as_cell(value) for value in column.tolist()]


def entries_packed(table: Table, naming: Naming) -> Iterator[list[bytes]]:
    """Entries that hold the table's events, each within the limits. An event too large to pack goes plainly."""
    spans = [(start, min(start + MAX_PACKED_ROWS, table.size)) for start in range(0, table.size, MAX_PACKED_ROWS)]
    while spans:
        start, stop = spans.pop(0)
        part = {name: column[start:stop] for name, column in table.columns.items()}
        try:
            text = orjson.dumps({name: _items(column) for name, column in part.items()})
        except UnicodeDecodeError:
            text = b""
        if 0 < len(text) <= MAX_FIELD_BYTES:
            yield [naming.name_for(BATCH).encode(), text]
        elif stop - start > 1:
            middle = (start + stop) // 2
            spans = [(start, middle), (middle, stop), *spans]
        else:
            yield list(chain.from_iterable((name.encode(), as_cells(column)[0]) for name, column in part.items()))


def _items(column: Column) -> list[Any]:
    """JSON has no infinity and no NaN, so a column that has one goes as text."""
    if isinstance(column, list) or not np.isfinite(column).all():
        return [cell.decode() or None for cell in as_cells(column)]
    items: list[Any] = column.tolist()
    return items


def table_of(frame: Any, fields: Mapping[str, Any], naming: Naming) -> Table:
    """The arguments of `record`, under the names that they would have in the stream.

    `frame` is a frame, a mapping of columns or None. `fields` are event fields, which win over its columns. A single
    value holds for every event. Raises `TypeError` and `ValueError` for the caller's mistakes.

    >>> list(entries_of(table_of(None, {"loss": np.array([0.5, 1.0]), "group": "eu"}, Naming({}))))
    [[b'loss', b'0.5', b'group', b'eu'], [b'loss', b'1', b'group', b'eu']]
    """
    unknown = fields.keys() - EVENT_FIELDS.keys() - set(naming.segments)
    if unknown:
        raise TypeError(f"{min(unknown)!r} is not an event field; they are {', '.join(EVENT_FIELDS)}")
    given = {name: value for name, value in fields.items() if value is not None}
    from_frame = {} if frame is None else _frame_columns(frame, naming, given)
    values = {name: value for name, (_, value) in from_frame.items()} | given
    field_in = {name: field for name, (field, _) in from_frame.items()}
    field_in |= {name: name if name in EVENT_FIELDS else f"part of {SEGMENTS}" for name in given}
    check_indexes(**values)

    labels = next((values[name] for name in values if field_in[name] == "y_true"), None)
    columns: dict[str, Column | bytes] = {}
    for name, value in values.items():
        if field_in[name] == "probs" and is_frame(value):
            value = _by_class(value, naming, labels)
        columns[name] = _column(field_in[name], name, value, in_frame=name not in given)

    sizes = {len(column) for column in columns.values() if not isinstance(column, bytes)}
    if len(sizes) > 1:
        raise ValueError(f"the fields have different lengths: {sorted(sizes)}")
    size = min(sizes, default=1)
    if "probs" in given and isinstance(columns["probs"], bytes):
        columns["probs"] = _for_one_or_for_each(given["probs"], size) or columns["probs"]
    filled = {name: [column] * size if isinstance(column, bytes) else column for name, column in columns.items()}
    present = {field_in[name] for name, cells in filled.items() if not isinstance(cells, list) or any(cells)}
    if size and not present:
        raise ValueError("an event needs at least one field with a value")
    if size and "weights" in present and not present & {"steps", "losses"}:
        raise ValueError("weights belongs to a curve's steps; a sampling weight is called weight, and needs max_weight")
    for name in [name for name in from_frame if field_in[name] == "reset" and not naming.takes_resets]:
        if any(map(doubts.is_on, as_cells(filled[name]))):
            raise ValueError(
                f'{doubts.UNASKED_RESET}; set fields = {{ reset = "reset" }} if that is meant, or else false'
            )
    return _in_order_of_time(Table(size, filled), field_in)


def entries_of(table: Table) -> Iterator[list[bytes]]:
    """One flat list of names and values for each event. One with no value keeps an empty field, to be counted."""
    names = [name.encode() for name in table.columns]
    for cells in zip(*map(as_cells, table.columns.values()), strict=True):
        flat = []
        for name, cell in zip(names, cells, strict=True):
            if cell:
                flat += [name, cell]
        yield flat or [names[0], b""]


def name_text(value: Any) -> str:
    """A group or a model, as `record` would write it. It is empty for a missing one."""
    return "" if _is_missing(value) or value != value else as_cell(value).decode()


def is_frame(value: Any) -> bool:
    """Whether this is a pandas, Polars or Arrow frame."""
    return hasattr(type(value), "columns")


def column_names(frame: Any) -> list[Any]:
    if isinstance(frame, Mapping):
        return list(frame)
    if hasattr(frame, "column_names"):
        return list(frame.column_names)
    if hasattr(frame, "columns"):
        return list(frame.columns)
    raise TypeError("a table must be a mapping of columns, or a pandas, Polars or Arrow frame")


def lookalike_groups(table: Table, naming: Naming) -> list[str]:
    """A warning, if two of its groups may be meant for one."""
    groups = next((column for name, column in table.columns.items() if naming.ours.get(name) == "group"), [])
    lookalikes = doubts.Lookalikes()
    lookalikes.add(dict.fromkeys(group for group in as_cells(groups) if group))
    doubt = lookalikes.doubt()
    return [doubt] if doubt else []


def _in_order_of_time(table: Table, field_in: Mapping[str, str]) -> Table:
    """Sorted stably. Where its rows may not be sorted, an order that is far out is refused."""
    name = next((name for name in table.columns if field_in[name] in ("time", DATE)), None)
    if name is None:
        return table
    column = table.columns.pop(name) if field_in[name] == DATE else table.columns[name]
    if isinstance(column, list):
        column = np.array([doubts.seconds(cell.decode(errors="replace")) for cell in column], dtype=float)
    if (np.diff(column) >= 0).all():
        return table

    column = np.array(list(map(doubts.sort_key, column.tolist())))
    if field_in[name] == DATE or np.isnan(column).any() or not _are_whole(table, field_in):
        rows = sorted(random.Random(0).sample(range(table.size), min(table.size, doubts.TIMES_COMPARED)))
        doubt = doubts.order_doubt(column[rows].tolist()) if table.size >= _LEAST_TIMES else None
        advice = (
            f'set fields = {{ time = "{name}" }} to have them sorted' if field_in[name] == DATE else doubts.UNSORTABLE
        )
        if doubt:
            raise ValueError(f"{doubt}; {advice}, or set fields = {{ time = false }} to keep their order")
        return table
    order = np.argsort(column, kind="stable").tolist()
    columns = {
        name: [cells[row] for row in order] if isinstance(cells, list) else cells[order]
        for name, cells in table.columns.items()
    }
    return Table(table.size, columns, order)


def _are_whole(table: Table, field_in: Mapping[str, str]) -> bool:
    fields = [field_in[name].removeprefix("part of ") for name in table.columns]
    has_cell = [
        map(doubts.is_on if field == "reset" else bool, as_cells(cells))
        if isinstance(cells, list) or field == "reset"
        else [True] * table.size
        for field, cells in zip(fields, table.columns.values(), strict=True)
    ]
    shapes = [set(compress(fields, row)) for row in set(zip(*has_cell, strict=True))]
    return all("reset" not in shape and doubts.may_move(shape) for shape in shapes)


def _frame_columns(frame: Any, naming: Naming, given: Mapping[str, Any]) -> dict[str, tuple[str, Any]]:
    """The field and the values of each column that is read, by its name in the stream. `given` fields are left out."""
    header = column_names(frame)
    inner = _path_columns(frame, naming)
    columns = {}
    for name, indexes in naming.match([*map(str, header), *inner]).items():
        field = naming.field_of[name]
        if field in given or (field == DATE and "time" in given):
            continue
        if len(indexes) > 1:
            raise ValueError(f"the table has the column {name} twice")
        values = inner[name] if name in inner else frame[header[indexes[0]]]
        if name == field and name in naming.holders and any(map(json_text.is_object, _each(values))):
            continue  # such as a `model` that has the path `model.name` in it
        columns[name] = (field if name in naming.ours or field in (PAYLOAD, DATE) else f"part of {field}"), values
    if all(field == DATE for field, _ in columns.values()):
        raise ValueError(f"none of the table's columns is an event field: {', '.join(map(str, header[:20]))}")
    return columns


def _path_columns(frame: Any, naming: Naming) -> dict[str, Any]:
    """The values at each dotted path that leads into a column, and is not itself the name of one."""
    header = column_names(frame)
    indexes = find_columns([*naming.paths, *naming.holders], list(map(str, header)))
    columns = {}
    for holder in naming.holders:
        if holder not in indexes:
            continue
        paths = [path for path in naming.paths if path not in indexes and holder in heads(path)]
        values = _plain_sequence(frame[header[indexes[holder][0]]])
        try:
            rows = [json_text.follow({holder: item}, paths, loosely=True) for item in _each(values)]
        except Unusable as why:
            raise ValueError(why.problem.detail) from None
        for path in paths:
            if any(path in row for row in rows):
                items = [row.get(path) for row in rows]
                columns[path] = items if isinstance(values, list | np.ndarray) else items[0]
    return columns


def _each(value: Any) -> Any:
    """The items of a column, or a single value as the only one."""
    value = _plain_sequence(value)
    return value if isinstance(value, list | np.ndarray) else [value]


def _by_class(probs: Any, naming: Naming, labels: Any) -> Floats | list[dict[str, float] | None]:
    """A frame of probabilities as rows by class name, where its columns have such names, or else as a matrix."""
    header = column_names(probs)
    names = list(map(str, header))
    if len(set(names)) < len(names):
        raise ValueError("probs has two columns for one class")
    columns = {str(name): _as_floats(_plain_sequence(probs[name]), "probs") for name in header}
    is_unnamed = len(names) < 2 or names == [f"column_{at}" for at in range(len(names))] or _is_a_range(probs.columns)
    if not is_unnamed:
        names = in_class_order(names, naming.classes or ())
    matrix = np.column_stack([columns[name] for name in names])
    if is_unnamed or len(naming.classes or ()) == len(names):
        return matrix

    written = (
        set() if labels is None else set(map(name_text, np.ravel(np.asarray(_plain_sequence(labels), dtype=object))))
    )
    known = naming.classes or sorted(written)
    own = class_names(names, known)
    # Until a worker has told us the classes, names are safer: the wrong ones are rejected, and never misread.
    are_names = any(find_class(tuple(known), name) is not None for name in own) or (
        not known and naming.classes is None
    )
    is_a_guess = own != names and not naming.classes and all(map(str.isdecimal, own))  # as for p1, p2 and p3
    if (
        own == list(map(str, range(len(own))))
        or not (are_names or all(map(str.isdecimal, names)))
        or (is_a_guess and "0" in written)
    ):
        return matrix
    return [None if all(map(math.isnan, row)) else dict(zip(own, row, strict=True)) for row in matrix.tolist()]


def _is_a_range(columns: Any) -> bool:
    """Whether pandas has numbered the columns itself."""
    return type(columns).__name__ == "RangeIndex" and columns.start == 0


def _column(field: str, name: str, value: Any, in_frame: bool) -> Column | bytes:
    """One cell, or a column with one for each event. In a frame, NaN marks a gap, as an empty cell does in a file."""
    if field == PAYLOAD:
        return [b"" if _is_missing(item) or item != item else as_cell(item) for item in _plain_sequence(value)]
    field = "time" if field == DATE else field
    if field in EVENT_FIELDS:
        field_type = EVENT_FIELDS[field].type
    else:
        field_type = "name" if field.removeprefix("part of ") in (*JOINED, SEGMENTS) else "number"
    if field_type == "time":
        seconds = _unix_seconds(value)
        if seconds is not None:
            return seconds

    value = _plain_sequence(value)
    gaps = in_frame or field_type == "name"  # elsewhere a NaN is sent, to be counted
    if not isinstance(value, list | np.ndarray):
        return _cell(value, name, field_type, gaps)
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        types = set()
        nested = value.ndim > 1
    else:
        types = {*map(type, value)}
        nested = not types <= _SINGLE and any(map(_is_sequence, value))

    if nested and (field == "probs" or field_type != "array"):
        single = _unwrapped(value)
        if single is not None:
            return _column(field, name, single, in_frame or field == "probs")
        if field_type != "array":
            raise ValueError(f"{name} must be one value or a flat sequence of them")
    is_one_array = not in_frame and not nested and not any(issubclass(kind, str | Mapping) for kind in types)
    if field_type == "array" and is_one_array:
        return _cell(value, name, field_type, gaps)

    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        numbers = _as_numbers(value, field_type, gaps)
        if numbers is not None:
            return numbers
        if value.dtype.kind in "iu" and not nested:
            types = {int}
        value = value.tolist()
    if types in ({str}, {int}):
        return [str(item).encode(errors="surrogatepass") for item in value]
    return [_cell(item, name, field_type, gaps) for item in value]


def _as_numbers(array: Any, field_type: str, gaps: bool) -> Column | None:
    """A numeric array as a column of floats, or None if only text keeps its meaning."""
    if field_type in ("name", "flag") or array.ndim > 2:
        return None
    numbers = np.array(array, dtype=np.float64)
    if field_type == "label" and (np.abs(numbers) >= _EXACT).any():
        return None
    if gaps and np.isnan(numbers).any():
        return None
    return numbers


def _unix_seconds(value: Any) -> Floats | None:
    """A NumPy, pandas or Polars column of times with no gap, as the numbers that their text would give."""
    if not str(getattr(value, "dtype", "")).lower().startswith("datetime"):
        return _compact_dates(_plain_sequence(value))
    moments = np.asarray(value, dtype="datetime64[us]")  # which is in UTC, whatever the column's zone
    return None if moments.ndim != 1 or np.isnat(moments).any() else moments.astype(np.int64) / 1e6


def _compact_dates(items: Any) -> Floats | None:
    """The Unix seconds of a column in which every item is a date such as 20240305."""
    if not isinstance(items, list | np.ndarray) or not all(re.fullmatch(COMPACT_DATE, str(item)) for item in items):
        return None
    return np.array([datetime.strptime(str(item), "%Y%m%d").replace(tzinfo=UTC).timestamp() for item in items])


def _plain_sequence(value: Any) -> Any:
    """A list or an array, or a single value as it is. No integer of a frame's column passes through a float."""
    if isinstance(value, str | bytes | Mapping):
        return value
    if hasattr(value, "to_pylist"):
        value = value.to_pylist()
    elif hasattr(value, "to_list") and not isinstance(getattr(value, "dtype", None), np.dtype):
        value = value.to_list()
    elif hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype.kind == "U":
            return array.tolist()
        if array.dtype != object or array.ndim != 1:
            return array[()]
        value = array
    if not np.iterable(value):
        return value
    items = list(value)
    types = {*map(type, items)}
    if types == {float}:
        return np.array(items)
    if list in types:
        return [dict(item) if _is_arrow_map(item) else item for item in items]
    return items


def _is_arrow_map(item: Any) -> bool:
    return type(item) is list and bool(item) and type(item[0]) is tuple and len(item[0]) == 2


def _is_sequence(item: Any) -> bool:
    return isinstance(item, list | tuple) or (type(item) not in _SINGLE and np.ndim(item) > 0)


def _unwrapped(rows: Any) -> Any:
    """The items of a sequence of the shape (n, 1), as Keras gives a model's one output. None for another shape."""
    if isinstance(rows, np.ndarray) and rows.ndim > 1:
        return rows[:, 0] if rows.shape[1:] == (1,) else None
    if all(_is_missing(row) or _is_one_value(row) for row in rows):
        return [None if _is_missing(row) else row[0] for row in rows]
    return None


def _is_one_value(row: Any) -> bool:
    return _is_sequence(row) and len(row) == 1 and not _is_sequence(row[0]) and not isinstance(row[0], Mapping)


def _cell(value: Any, name: str, field_type: str, gaps: bool) -> bytes:
    if type(value) in (str, int):
        return as_cell(value)
    if _is_missing(value):
        return b""
    if isinstance(value, timedelta | np.timedelta64) and field_type != "name":
        raise ValueError(not_a_quantity(name))
    if isinstance(value, float | np.floating):
        if gaps and math.isnan(value):
            return b""
        if field_type == "name" and _EXACT <= abs(float(value)) < math.inf:
            raise ValueError(f"{value} is a float that has lost digits; give ids and groups as integers or text")
    elif isinstance(value, Mapping):  # an Arrow struct gives None for a class that is left out
        if field_type == "number":
            raise ValueError(f"{name} must be one number for each event, not a mapping")
        if isinstance(value.get("label"), str):
            raise ValueError(f"{name} needs a list of labels and scores for each event, so a list of such lists")
        value = {name_text(label): float(chance) for label, chance in value.items() if chance is not None}
    elif _is_sequence(value) and len(value) and all(isinstance(item, Mapping) for item in value):
        value = [{key: _as_python(item[key]) for key in ("label", "score") if key in item} for item in value]
    elif _is_sequence(value):
        value = _as_floats(value, name).tolist()
        if gaps and value and np.isnan(value).all():
            return b""
    return as_cell(value)


def _as_python(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _as_floats(items: Any, name: str) -> Floats:
    plain: Any = [None if _is_missing(item) else item for item in items] if isinstance(items, list) else items
    return as_floats(plain, name)


def _is_missing(value: Any) -> bool:
    if isinstance(value, np.datetime64):
        return bool(np.isnat(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _for_one_or_for_each(probs: Any, events: int) -> Cells | None:
    """A flat `probs` beside as many events is each one's chance of the second class. Otherwise it holds for all."""
    probs = _plain_sequence(probs)
    if not isinstance(probs, list | np.ndarray) or (events <= 1 and len(probs) != events):
        return None
    is_distribution = len(probs) > 1 and math.isclose(_as_floats(probs, "probs").sum(), 1, abs_tol=0.01)
    if len(probs) != events:
        if not is_distribution:
            raise ValueError(f"the fields have different lengths: probs has {len(probs)} numbers for {events} events")
        return None
    if is_distribution:
        raise ValueError(
            f"probs could be one distribution over {events} classes, or one probability for each event; "
            "give it the shape (events, classes), or (events, 1) for the second of two classes"
        )
    return [_cell(item, "probs", "array", gaps=False) for item in probs]
