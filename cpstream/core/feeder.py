"""Giving the rows of a file or a frame to a core, in place of a stream."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Final, final

from cpstream.config import CalibratorConfig
from cpstream.core.changes import RETIMED, Judged
from cpstream.core.core import Core
from cpstream.core.tally import Tallies
from cpstream.events.cells import Cell
from cpstream.events.decode import Decoder
from cpstream.events.decoded import Event, Observation, Origin, Prediction, Rejected
from cpstream.events.frames import Table
from cpstream.events.naming import Naming
from cpstream.events.renaming import Renamer
from cpstream.events.row import Row, cell_of
from cpstream.schema import EVENT_FIELDS, Problem, Unusable

RowOrProblem = dict[str, Cell] | Problem
"""An event's cells by our names, or why its source could not give them."""

_FEW_ROWS: Final = 10_000
_NO_TIME: Final = "events have no time, so nothing ages or times out until some do, and then these count as from 1970"
_SKIPPED: Final = (
    "events are skipped, since their model is not the one that a reset named, or finds no room; raise max_models"
)
_MIXED: Final = "events of several models share one window; raise max_models to keep them apart"


@final
class Fed:
    """What became of some rows."""

    def __init__(self) -> None:
        self.rejections: list[tuple[int, Problem]] = []
        """With the index of each one's row."""
        self.judged: list[Judged] = []
        self.retimed = 0
        self.hints: list[str] = []
        """Signs of a mistake that have not been given before."""
        self.mistake = ""
        """What is wrong with the rows as a whole, if anything; see `Mistake`."""


@final
class Feeder:
    """A row's stream ID is 0 and its number, and it arrives at its `time`, or else when the row before it did."""

    def __init__(self, config: CalibratorConfig) -> None:
        self.core = Core(config.model_copy(update={"timeline": 0}))  # which nothing here reads
        self._decoder = Decoder(config)
        self._ages_or_waits = any((config.max_age, config.label_timeout, config.deduplicate))
        self.needs_time = self._ages_or_waits or config.max_models > 1
        self.tallies: Tallies | None = None
        """Where to add up how the observations fare."""
        self.keeps_judged = False
        """Whether each `Fed` is to say how its own observations fared."""
        self.rows = 0
        """How many it has been given."""
        self.arrival = 0.0
        """Of the last of them."""
        self._hinted: set[str] = set()
        self._first_model: str | None = None  # that was named while the only window had no name

    def feed(self, rows: Iterable[RowOrProblem], numbers: Sequence[int] | None = None) -> Fed:
        """Take rows, and count those that can't be used. `numbers` are their own, such as their lines in a file."""
        return self._take(self._events(rows, numbers, None), strict=False)

    def feed_table(self, rows: Iterable[RowOrProblem], count: int, order: list[int] | None, strict: bool) -> Fed:
        """Take all the rows or none. A mistake raises `ValueError`, and if `strict` so does any row that can't be used.

        A few rows are checked first. Many, or any that the core might refuse, are tried on a copy of the state.
        `order` has each row's own index, where they have been sorted.
        """
        before = (self.core, self.rows, self.arrival)
        events: Iterable[Event] = self._events(rows, None, order)
        fed = Fed()
        if count > max(_FEW_ROWS, self.core.config.window // 4):
            self._work_on_a_copy()
        else:
            decoded = list(events)
            events = decoded
            fed.mistake = self._decoder.mistake
            if strict:
                fed.rejections = [(event.origin.row, event.problem) for event in decoded if isinstance(event, Rejected)]
            if not fed.rejections and not fed.mistake and self._could_refuse(decoded):
                self._work_on_a_copy()
        if not fed.rejections and not fed.mistake:
            fed = self._take(events, strict)

        if fed.mistake or (strict and fed.rejections):
            self.core, self.rows, self.arrival = before
            self._hinted.difference_update(fed.hints)
            self._decoder = Decoder(self.core.config)
            raise _refusal(fed)
        return fed

    def _could_refuse(self, events: list[Event]) -> bool:
        measures = {model.measure for model in self.core.models.all}
        for event in events:
            if isinstance(event, (Observation, Prediction)) and event.forecast is not None:
                measures.add(event.forecast.measure)
        measures.discard("")
        return len(measures) > 1 or (self.core.join is not None and self.core.join.could_refuse(events))

    def _work_on_a_copy(self) -> None:
        self.core = Core.unpack(self.core.config, self.core.pack())

    def _events(
        self, rows: Iterable[RowOrProblem], numbers: Sequence[int] | None, order: list[int] | None
    ) -> Iterator[Event]:
        for at, row in enumerate(rows):
            index = at if order is None else order[at]
            self.rows += 1
            stream_id = (0, self.rows if numbers is None else numbers[index])
            if isinstance(row, dict):
                self._note_arrival(row)
                yield self._decoder.decode(row, Origin(stream_id, self.arrival, index))
            else:
                yield Rejected(Origin(stream_id, self.arrival, index), row)

    def _note_arrival(self, fields: dict[str, Cell]) -> None:
        if "time" not in fields:
            return
        row = Row(fields)
        try:
            if row.has("time"):
                self.arrival = row.time("time")
        except Unusable:  # the decoder rejects it, if the calibrator needs it
            return

    def _take(self, events: Iterable[Event], strict: bool) -> Fed:
        core = self.core
        fed = Fed()
        skipped = core.tallies.skipped
        judged: list[Judged] = []
        tallies = self.tallies
        if tallies is not None or self.keeps_judged:
            core.changes.judged = judged
            core.changes.records = deque()  # with no cap, so that all are counted
        for event in events:
            problem = event.problem if strict and isinstance(event, Rejected) else core.take(event)
            if problem is not None:
                fed.rejections.append((event.origin.row, problem))
                fed.mistake = fed.mistake or (problem.detail if problem.is_mistake else "")
            if event.model is not None:
                self._note_model(event.model)
            if judged:
                self._hand_out(judged, fed)
        changes = core.collect()
        fed.retimed = changes.retimed
        fed.mistake = fed.mistake or self._decoder.mistake
        if tallies is not None:
            for change in changes.records:
                tallies.count(change)
            tallies.keep_cases(changes.entries)

        hints = self._decoder.hints
        if self._ages_or_waits and not self.arrival:
            hints.add(_NO_TIME)
        if core.tallies.skipped > skipped:
            hints.add(_SKIPPED)
        if hints:
            fed.hints = sorted(hints - self._hinted)
            self._hinted.update(hints)
        return fed

    def _hand_out(self, judged: list[Judged], fed: Fed) -> None:
        if self.tallies is not None:
            for one in judged:
                self.tallies.add(one)
        if self.keeps_judged:
            fed.judged.extend(judged)
        judged.clear()

    def _note_model(self, name: str) -> None:
        if self.core.models.is_single and not self.core.models.live.name:
            self._first_model = self._first_model or name
            if name != self._first_model:
                self._decoder.hints.add(_MIXED)


def retimed_warning(count: int) -> str:
    return f"{count} rows {RETIMED}"


def _refusal(fed: Fed) -> ValueError:
    if fed.mistake:
        return ValueError(f"{fed.mistake}. Nothing was recorded")
    rejections = fed.rejections
    row, problem = rejections[0]
    others = f", nor can {len(rejections) - 1} more" if len(rejections) > 1 else ""
    advice = 'Nothing was recorded; errors="count" counts such rows as rejected and takes the rest'
    return ValueError(f"row {row} can't be used{others}: {problem.detail}. {advice}")


# The rows of a table, by our names.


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
