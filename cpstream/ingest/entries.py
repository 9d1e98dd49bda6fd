"""The events in stream entries."""

from collections.abc import Iterator
from typing import Any, Final, final

from mypy_extensions import u64

from cpstream.events.cells import Cell, as_cell
from cpstream.events.decoded import Event, Origin, Rejected
from cpstream.events.row import cell_of, cells_of
from cpstream.ingest.decode import Decoder
from cpstream.ingest.packing import open_batch
from cpstream.ingest.renaming import Renamer
from cpstream.schema.events import BATCH, Unusable
from cpstream.schema.naming import Naming
from cpstream.schema.spelling import StreamId

Entry = Any
"""[stream ID, [name, value, name, value, ...]], all in bytes, as Redis replies."""

_DASH: Final = 45
_ZERO: Final = 48


@final
class EntryDecoder:
    """An entry holds one event, in its fields or in a JSON payload, or many in a `batch`."""

    def __init__(self, decoder: Decoder, naming: Naming) -> None:
        self.decoder = decoder
        self._naming = naming
        self._renamer = Renamer(naming)
        self._wanted = naming.wanted
        self._batch_names = naming.sources.get(BATCH, [])

    def events(self, entries: list[Entry]) -> Iterator[Event]:
        """Each is decoded only when it is asked for, so a large `batch` takes little memory."""
        for entry in entries:
            stream_id = _parse_id(entry[0])
            origin = Origin(stream_id, float(stream_id[0]) / 1000, -1, entry[1])
            try:
                fields = self._fields(entry[1])
                batch = self._take_batch(fields)
            except Unusable as why:
                yield Rejected(origin, why.problem)
                continue
            if batch is None:
                yield self._decode(fields, origin)
                continue
            for index in range(batch.size):
                row = batch.row(index)
                yield self._decode(row, Origin(stream_id, origin.arrival, index, row))

    def _fields(self, flat: list[bytes]) -> dict[str, Cell]:
        """The fields that matter, by the source's names. Of a name given twice, the last value counts."""
        fields: dict[str, Cell] = {}
        for at in range(0, len(flat), 2):
            name = self._wanted.get(flat[at])
            value = flat[at + 1]
            if name is not None and len(value):
                fields[name] = value
        return self._renamer.opened(fields)

    def _take_batch(self, fields: dict[str, Cell]) -> "_Batch | None":
        for name in self._batch_names:
            if name in fields:
                size, values = open_batch(as_cell(fields.pop(name)), fields, self._naming)
                return _Batch(size, values, fields)
        return None

    def _decode(self, theirs: dict[str, Cell], origin: Origin) -> Event:
        try:
            return self.decoder.decode(self._renamer.renamed(theirs), origin)
        except Unusable as why:
            return Rejected(origin, why.problem)


@final
class _Batch:
    """The events of a packed entry."""

    def __init__(self, size: int, values: dict[str, Any], others: dict[str, Cell]) -> None:
        """Each of `values` is a list with an item for each event, or one value for all. They win over `others`."""
        self.size = size
        self._columns = [(name, items) for name, items in values.items() if isinstance(items, list)]
        self._shared = {name: cell for name, cell in others.items() if name not in values}
        self._shared.update(cells_of({name: value for name, value in values.items() if not isinstance(value, list)}))

    def row(self, index: int) -> dict[str, Cell]:
        row = self._shared.copy()
        for name, items in self._columns:
            cell = cell_of(items[index])
            if not isinstance(cell, bytes) or len(cell):
                row[name] = cell
        return row


def original(origin: Origin) -> list[bytes]:
    """The names and values that an event came from."""
    source: Any = origin.source
    if isinstance(source, list):
        return source
    return [part for name, cell in source.items() for part in (name.encode(), as_cell(cell))]


def _parse_id(text: bytes) -> StreamId:
    """`spelling.parse_id`, without making an object for each part."""
    milliseconds: u64 = 0
    number: u64 = 0
    for at in range(len(text)):
        character = u64(text[at])
        if character == _DASH:
            milliseconds = number
            number = 0
        else:
            number = 10 * number + character - _ZERO
    return int(milliseconds), int(number)
