"""From a stream's entries, or from any source's cells, to events.

An event is a reset, a promotion, an observation with its value ready, a prediction with its label, or one of those two
alone. If it can't be used, it is rejected for the first thing that is wrong with it.
"""

import math
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Final, final

from librt.strings import BytesWriter, write_f64_le
from librt.vecs import vec
from mypy_extensions import u64

from cpstream.events.cells import Cell, as_cell
from cpstream.events.decoded import (
    Case,
    Event,
    Forecast,
    GroupReset,
    Label,
    LoneProxy,
    Observation,
    Origin,
    Prediction,
    Promotion,
    Rejected,
    Reset,
)
from cpstream.events.json_text import open_batch
from cpstream.events.kind import Kind
from cpstream.events.kinds import KINDS, read_loss
from cpstream.events.labels import Labels
from cpstream.events.naming import Naming
from cpstream.events.renaming import Renamer, segment_value
from cpstream.events.row import Row, cell_of, cells_of
from cpstream.schema import (
    BATCH,
    EVENT_FIELDS,
    MAX_NAME_BYTES,
    MAX_SEGMENTS,
    SEGMENT_MARK,
    SEGMENTS,
    Reason,
    StreamId,
    Unusable,
    spell,
)

if TYPE_CHECKING:
    from cpstream.config import CalibratorConfig

_VALUE_FIELDS: Final = frozenset(name for kind in KINDS.values() for name in kind.value_fields)
_LONGEST_SEGMENTS: Final = 2 * MAX_SEGMENTS * (MAX_NAME_BYTES + 1)


@final
class Decoder:
    def __init__(self, config: "CalibratorConfig") -> None:
        self._kind = config.rules
        self._max_weight = config.max_weight
        self._labels = Labels(config.class_names, config.logits, config.positive_index)
        self._has_classes = bool(config.classes)
        self._groups_by_label = config.group_by == "y_true"
        self._reads_time = config.max_age is not None
        self._joins = config.label_timeout is not None
        self._deduplicates = bool(config.deduplicate)
        self._finds_retries = config.deduplicate is None
        self._keeps_cases = config.keeps_cases
        self._most_proxy: float = config.max_loss if config.proxy else math.nan
        self._promotes = config.max_models > 1
        self._unread = _unread_fields(config.rules)
        self.hints: set[str] = set()
        """Signs of a wrong setting that change no number, each with its advice."""
        self.mistake = ""
        """The first thing that was found to be wrong with the source as a whole; see `Mistake`."""

    def decode(self, fields: dict[str, Cell], origin: Origin) -> Event:
        """`fields` are by our names, and none is empty."""
        row = Row(fields)
        for name in fields:
            if name in self._unread and row.has(name):
                self.hints.add(self._unread[name])
        if self._max_weight is None and row.has("weight"):
            row.mistake = "the field weight would be ignored; set max_weight, or fields = { weight = false }"
        try:
            event = self._event(row, origin)
            self.mistake = self.mistake or row.mistake
            return event
        except Unusable as why:
            if why.problem.is_mistake:
                self.mistake = self.mistake or why.problem.detail
            rejected = Rejected(origin, why.problem)
            rejected.model = row.model
            rejected.has_fields = any(name in EVENT_FIELDS and name != SEGMENTS for name in fields)
            return rejected

    def _event(self, row: Row, origin: Origin) -> Event:
        if row.flag("reset"):
            reset = Reset(origin)
            reset.model = row.text("model")
            return reset
        if row.has("cp_promote"):
            return self._promotion(row, origin)
        if row.has("cp_reset_group"):
            group_reset = GroupReset(origin, row.text("cp_reset_group") or "")
            group_reset.model = row.text("model")
            return group_reset

        warm = row.flag("cp_warm")
        time = math.nan
        if self._reads_time and not warm and row.has("time"):
            time = row.time("time")
        case = self._ready(row, origin) if self._kind.has_value(row) else self._from_halves(row, origin)
        if self._deduplicates and row.has("id"):
            case.key = row.key("id")
        elif self._finds_retries and isinstance(case, Observation) and row.has("id"):
            case.key = row.raw("id")
            case.checksum = _checksum(case, row)
        if self._keeps_cases:
            _keep_for_explaining(case, row)
        case.is_holdout = warm
        case.time = time
        return case

    def _promotion(self, row: Row, origin: Origin) -> Promotion:
        promotion = Promotion(origin)
        promotion.model = row.text("cp_promote")
        if not self._promotes:
            raise Unusable(Reason.OUT_OF_RANGE, "cp_promote needs max_models above 1")
        return promotion

    def _ready(self, row: Row, origin: Origin) -> Case:
        """An event that carries its own value."""
        observation = Observation(origin)
        self._read_context(row, observation)
        if self._groups_by_label and row.has("y_true"):
            observation.group = self._labels.as_group(row)
        self._kind.read_value(row, observation)
        return observation

    def _from_halves(self, row: Row, origin: Origin) -> Case:
        """An event that has a prediction, a label, or both."""
        has_prediction = self._kind.has_prediction(row)
        has_label = row.has("y_true") or (self._kind.takes_late_losses and row.has("loss"))
        if has_prediction and has_label:
            return self._complete(row, origin)
        if not has_prediction and not has_label and self._has_proxy(row):
            lone = LoneProxy(origin)
            self._read_context(row, lone)
            return lone
        may_wait = self._joins and row.has("id")
        key = row.key("id") if may_wait else b""
        case: Case
        if may_wait and has_label:
            case = self._label(row, origin)
        elif may_wait and has_prediction:
            case = self._prediction(row, origin)
        else:
            self._read_context(row, Case(origin))
            also = ", nor an id with one of those halves" if self._joins else ""
            raise Unusable(Reason.NO_VALUE, self._kind.what_is_missing() + also)
        case.key = key
        return case

    def _complete(self, row: Row, origin: Origin) -> Observation:
        observation = Observation(origin)
        self._read_context(row, observation)
        forecast = self._forecast(row, has_label=True)
        observation.forecast = forecast
        observation.label = self._labels.as_number(row, may_be_class=len(forecast.probs) > 0)
        if self._kind.takes_late_losses:
            observation.loss = read_loss(row)
        self._kind.complete(observation, forecast)
        if self._groups_by_label and row.has("y_true"):
            observation.group = self._labels.as_group(row)
        return observation

    def _prediction(self, row: Row, origin: Origin) -> Prediction:
        prediction = Prediction(origin, _NO_FORECAST)
        self._read_context(row, prediction)
        prediction.forecast = self._forecast(row, has_label=False)
        return prediction

    def _label(self, row: Row, origin: Origin) -> Label:
        """A late label comes from a service that knows no model, group or threshold, so those are not read."""
        label = Label(origin)
        label.value = self._labels.as_number(row, may_be_class=self._kind.reads_probs)
        if self._kind.takes_late_losses and row.has("loss"):
            label.value = read_loss(row)
            label.is_loss = True
        label.weight = self._weight(row)
        return label

    def _forecast(self, row: Row, has_label: bool) -> Forecast:
        kind = self._kind
        if kind.takes_predicted_classes and row.has("y_pred"):
            return self._predicted_class(row, has_label)
        if kind.reads_probs and row.has("probs"):
            return kind.read_forecast(row, self._labels.probs(row, has_label))
        is_decided = kind.takes_late_losses and kind.settings.positive is None and row.has("y_pred")
        if is_decided and (self._has_classes or row.has("y_true")):
            return self._predicted_class(row, has_label)
        if self._has_classes and not row.has("certainty"):
            raise Unusable(Reason.NO_VALUE, "classes is set, so it needs probs")
        return kind.read_forecast(row, vec[float]())

    def _predicted_class(self, row: Row, has_label: bool) -> Forecast:
        if self._has_classes or (row.has("probs") and not has_label):
            return self._kind.read_forecast(row, self._labels.predicted_class(row))
        self._labels.compare_classes(row, has_label)
        if self._kind.takes_late_losses:
            return self._kind.read_forecast(row, vec[float]([1.0, 0.0]))
        return Forecast(0.0, 0.0, 1.0, vec[float]())  # a point at class 0, so the label is 0 or 1 away

    def _read_context(self, row: Row, case: Case) -> None:
        """The fields that say whose prediction it was, and how it was served."""
        case.model = row.text("model")
        row.model = case.model
        if not self._groups_by_label:
            case.group = row.text("group")
        case.served = row.number_or("served", math.nan)
        case.weight = self._weight(row)
        if self._has_proxy(row):
            case.proxy = row.number("proxy")
            if not 0 <= case.proxy <= self._most_proxy:
                limits = f"from 0 to max_loss ({spell(self._most_proxy)})"
                raise Unusable(Reason.OUT_OF_RANGE, f"proxy must be {limits}, not {spell(case.proxy)}")

    def _has_proxy(self, row: Row) -> bool:
        return not math.isnan(self._most_proxy) and row.has("proxy")

    def _weight(self, row: Row) -> float:
        if self._max_weight is None or not row.has("weight"):
            return math.nan
        weight = row.number("weight")
        if not 0 < weight <= self._max_weight:
            limits = f"above 0 and at most max_weight ({spell(self._max_weight)})"
            raise Unusable(Reason.OUT_OF_RANGE, f"weight must be {limits}, not {spell(weight)}")
        return weight


_NO_FORECAST: Final = Forecast(math.nan, math.nan, math.nan, vec[float]())


def _keep_for_explaining(case: Case, row: Row) -> None:
    if row.has(SEGMENTS):
        case.segments = row.raw(SEGMENTS)[:_LONGEST_SEGMENTS]
    if case.model is not None:
        model = b"model" + SEGMENT_MARK + segment_value(row.raw("model"))
        case.segments = model + SEGMENT_MARK + case.segments if case.segments else model
    if not case.key and row.has("id"):
        case.key = row.raw("id")


def _checksum(observation: Observation, row: Row) -> int:
    """It is the same for an event's retry, from whatever source."""
    numbers = [observation.value, observation.loss, observation.label, observation.served, observation.weight]
    if not math.isnan(observation.proxy):
        numbers.append(observation.proxy)
    forecast = observation.forecast
    if forecast is not None:
        numbers += [forecast.lower, forecast.upper, forecast.scale, *forecast.probs]
    if observation.curve is not None:
        numbers += [*observation.curve.steps, *observation.curve.heights]
    data = BytesWriter()
    for number in numbers:
        write_f64_le(data, -1e308 if math.isnan(number) else number)
    data.append(int(row.flag("cp_warm")))
    if row.has("time"):  # which may be read for nothing else, and so need not be readable
        time = row.plain_number("time")
        data.write(row.raw("time") if math.isnan(time) else repr(time).encode())
    return zlib.crc32(data.getvalue())


def _unread_fields(kind: Kind) -> dict[str, str]:
    """The fields that an event would only have by mistake, each with its hint."""
    hints = {}
    for name in _VALUE_FIELDS.difference(kind.value_fields):
        advice = "a sampling weight is called weight, and needs max_weight" if name == "weights" else "is kind right?"
        hints[name] = f'events have the field {name}, which kind "{kind.name}" never reads; {advice}'
    return hints


Entry = list[Any]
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
