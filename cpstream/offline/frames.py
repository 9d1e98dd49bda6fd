"""The rows of a table, by our names."""

from collections.abc import Collection, Iterator
from typing import Any, Final, final

from cpstream.events.cells import Cell
from cpstream.events.row import cell_of
from cpstream.ingest.renaming import Renamer
from cpstream.ingest.table import Table
from cpstream.offline.feeder import RowOrProblem
from cpstream.schema.events import EVENT_FIELDS, Unusable
from cpstream.schema.naming import Naming

_NUMBERS: Final = 65_536  # that are taken out of a table's arrays at a time
_QUANTITIES: Final = {name for name, field in EVENT_FIELDS.items() if field.type in ("number", "label", "time")}
_TEXTS: Final = {name for name, field in EVENT_FIELDS.items() if field.type in ("name", "label")}


@final
class TableReader:
    def __init__(self, naming: Naming) -> None:
        self._naming = naming
        self._payload = naming.payload
        self._field_named = naming.ours | naming.only_part_of
        self._renamer = Renamer(naming)

    def rows(self, table: Table, given: Collection[str], warm: bool) -> Iterator[RowOrProblem]:
        """`given` are the fields that the caller named, which win over a payload's. `warm` marks holdout data."""
        step = max(_NUMBERS // _numbers_in_a_row(table), 1)
        for start in range(0, table.size, step):
            columns = [(name, _items(column, start, start + step)) for name, column in table.columns.items()]
            for index in range(min(step, table.size - start)):
                try:
                    row = self._renamer.renamed(self._with_payload_opened(_row(columns, index), given))
                except Unusable as why:
                    yield why.problem
                    continue
                if warm:
                    row["cp_warm"] = b"1"
                yield row

    def plain_row(self, fields: dict[str, Any]) -> dict[str, Cell] | None:
        """The arguments of `record` as one row, if all are plain numbers and names. That spares making a table."""
        row: dict[str, Cell] = {}
        for name, value in fields.items():
            if isinstance(value, str) and value and name in _TEXTS:
                row[name] = value.encode(errors="surrogatepass")
            elif isinstance(value, (float, int)) and name in _QUANTITIES:
                row[name] = cell_of(value)
            else:
                return None
        return self._renamer.renamed(row) if row and not self._naming.spread else None

    def _with_payload_opened(self, row: dict[str, Cell], given: Collection[str]) -> dict[str, Cell]:
        if self._payload is None or self._payload not in row:
            return row
        inner = self._renamer.opened(row)
        opened = {name: cell for name, cell in inner.items() if self._field_named.get(name) not in given}
        return opened | {name: cell for name, cell in row.items() if name in given}


def _numbers_in_a_row(table: Table) -> int:
    columns: list[Any] = list(table.columns.values())
    return 1 + sum(column[:1].size for column in columns if not isinstance(column, list))


def _items(column: Any, start: int, stop: int) -> list[Any]:
    part = column[start:stop]
    items: list[Any] = part if isinstance(part, list) else part.tolist()
    return items


def _row(columns: list[tuple[str, list[Any]]], index: int) -> dict[str, Cell]:
    row: dict[str, Cell] = {}
    for name, items in columns:
        cell = cell_of(items[index])
        if not isinstance(cell, bytes) or len(cell):
            row[name] = cell
    return row
