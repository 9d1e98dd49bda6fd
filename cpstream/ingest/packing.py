"""Many events in one entry, as the JSON of its field `batch`."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import orjson

from cpstream.events import cells
from cpstream.events.cells import Cell, as_cell
from cpstream.ingest import json_text
from cpstream.ingest.table import Column, Table, as_cells
from cpstream.schema.events import (
    BATCH,
    MAX_FIELD_BYTES,
    MAX_PACKED_ROWS,
    Reason,
    Unusable,
)
from cpstream.schema.naming import Naming

_BATCH_FIELD_BYTES = 16 * MAX_FIELD_BYTES


def open_batch(raw: bytes, others: Mapping[str, Cell], naming: Naming) -> tuple[int, dict[str, Any]]:
    """How many events a `batch` holds, and those of its values that are read. Raises `Unusable`.

    `others` are the entry's other fields, which hold for every event.
    """
    packed = json_object(BATCH, raw)
    sizes = {len(value) for value in packed.values() if isinstance(value, list)} or {1}
    if len(sizes) > 1:
        raise Unusable(Reason.BAD_JSON, f"the arrays in batch differ in length: from {min(sizes)} to {max(sizes)}")
    size = sizes.pop()
    if not size:
        raise Unusable(Reason.NO_VALUE, "batch holds no event")
    if size > MAX_PACKED_ROWS:
        raise Unusable(Reason.TOO_LARGE, f"batch holds {size} events, and the limit is {MAX_PACKED_ROWS}")

    values = {name: packed[name] for name in naming.wanted.values() if name in packed}
    shared = {name: cell for name, cell in others.items() if name not in values}
    shared |= {name: value for name, value in values.items() if not isinstance(value, list)}
    for name, value in shared.items():  # which is read again for each event
        if size * len(as_cell(value)) > _BATCH_FIELD_BYTES:
            raise Unusable(Reason.TOO_LARGE, f"{name} comes to more than {_BATCH_FIELD_BYTES} bytes over the batch")
    return size, values


def pack(table: Table, naming: Naming) -> Iterator[list[bytes]]:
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


def json_object(name: str, raw: bytes) -> dict[str, Any]:
    value = json_text.parse(name, raw)
    if not isinstance(value, dict):
        raise Unusable(Reason.BAD_JSON, f"{name} is not a JSON object: {cells.show(raw)}")
    return value
