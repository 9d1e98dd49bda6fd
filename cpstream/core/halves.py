"""What the join keeps in one slot: as a `Half` while it is worked on, and as bytes at all other times.

The same bytes are what Redis stores, so this layout is part of the stored format. All numbers are little-endian.

    header   u64 order, f64 since, f64 label, f64 the label's weight, u32 epoch, u32 the offers' layout,
             i16 the number of probs (or 0 or −1 for none), u8 flags, u8 the length of the group
    group    UTF-8
    body     for a prediction that waits: two u64 of its stream ID, then f64 served, weight, lower, upper, scale, probs
    offers   f64: its `thresholds_at_prediction`; see `Model.offers_for`
    proxy    f64, if a flag says so
    segments if a flag says so: their bytes, and then an i16 of how many those are
"""

import math
from typing import Final, final

from librt.strings import (
    BytesWriter,
    read_f64_le,
    read_i16_le,
    read_i64_le,
    read_u32_le,
    read_u64_le,
    write_f64_le,
    write_i16_le,
    write_i64_le,
    write_u32_le,
    write_u64_le,
)
from librt.vecs import append, vec
from mypy_extensions import i16, i64, mypyc_attr

from cpstream.events.decoded import Forecast, Label, Origin, Prediction

_HEADER: Final = 44  # bytes
_BEFORE_PROBS: Final = 56  # bytes of a body

_FINISHED: Final = 1
_WARM_PREDICTION: Final = 2
_WARM_LABEL: Final = 4
_LOSS_LABEL: Final = 8
_HAS_SEGMENTS: Final = 16
_HAS_PROXY: Final = 32


@final
@mypyc_attr(acyclic=True, free_list_len=1)
class Half:
    """A prediction, a label, or both. Once it is finished, it is only the memory that the two were joined."""

    def __init__(self, epoch: int, group: str | None, prediction: Prediction | None, label: Label | None) -> None:
        self.epoch = epoch
        """Of the prediction's model. It is 0 for a label alone."""
        self.group = group
        self.prediction = prediction
        self.label = label
        self.thresholds_at_prediction = vec[float]()
        self.is_finished = False
        self.order = 0
        """Its number among all the records that the join has written."""
        self.since = 0.0
        """When its time-out began."""

    def is_lone_label(self) -> bool:
        return self.prediction is None and not self.is_finished


def pack(half: Half, layout: int) -> bytes:
    prediction = half.prediction
    label = half.label
    group = half.group.encode() if half.group else b""
    probs = prediction.forecast.probs if prediction is not None else vec[float]()
    record = BytesWriter()
    write_i64_le(record, half.order)
    write_f64_le(record, half.since)
    write_f64_le(record, math.nan if label is None else label.value)
    write_f64_le(record, math.nan if label is None else label.weight)
    write_u32_le(record, half.epoch)
    write_u32_le(record, layout)
    write_i16_le(record, i16(len(probs)) if len(probs) else -1)
    record.append(_flags(half))
    record.append(len(group))
    record.write(group)
    if prediction is not None:
        forecast = prediction.forecast
        write_u64_le(record, prediction.origin.stream_id[0])
        write_u64_le(record, prediction.origin.stream_id[1])
        _write(
            record, vec[float]([prediction.served, prediction.weight, forecast.lower, forecast.upper, forecast.scale])
        )
        _write(record, probs)
        _write(record, half.thresholds_at_prediction)
        if not math.isnan(prediction.proxy):
            write_f64_le(record, prediction.proxy)
        if prediction.segments:
            record.write(prediction.segments)
            write_i16_le(record, i16(len(prediction.segments)))
    return record.getvalue()


def unpack(record: bytes, layout: int) -> Half:
    """Thresholds that were written under another layout are left out."""
    flags = record[42]
    body = _HEADER + record[43]
    half = Half(int(read_u32_le(record, 32)), record[_HEADER:body].decode() or None, None, None)
    half.order = order_of(record)
    half.since = since_of(record)
    half.is_finished = bool(flags & _FINISHED)
    if not math.isnan(read_f64_le(record, 16)):
        label = Label(Origin((0, 0), half.since))
        label.value = read_f64_le(record, 16)
        label.weight = read_f64_le(record, 24)
        label.is_holdout = bool(flags & _WARM_LABEL)
        label.is_loss = bool(flags & _LOSS_LABEL)
        half.label = label
    if len(record) > body:
        offers = body + _BEFORE_PROBS + 8 * max(int(read_i16_le(record, 40)), 0)
        half.prediction = _unpack_prediction(record, body, offers)
        half.prediction.group = half.group
        half.prediction.is_holdout = bool(flags & _WARM_PREDICTION)
        end = len(record)
        if flags & _HAS_SEGMENTS:
            end -= 2 + int(read_i16_le(record, end - 2))
            half.prediction.segments = record[end:-2]
        if flags & _HAS_PROXY:
            end -= 8
            half.prediction.proxy = read_f64_le(record, end)
        if int(read_u32_le(record, 36)) == layout:
            half.thresholds_at_prediction = _read(record, offers, end)
    return half


def order_of(record: bytes) -> int:
    return read_i64_le(record, 0)


def since_of(record: bytes) -> float:
    return read_f64_le(record, 8)


def _flags(half: Half) -> int:
    flags = _FINISHED if half.is_finished else 0
    if half.prediction is not None and half.prediction.is_holdout:
        flags |= _WARM_PREDICTION
    if half.prediction is not None and half.prediction.segments:
        flags |= _HAS_SEGMENTS
    if half.prediction is not None and not math.isnan(half.prediction.proxy):
        flags |= _HAS_PROXY
    if half.label is not None and half.label.is_holdout:
        flags |= _WARM_LABEL
    if half.label is not None and half.label.is_loss:
        flags |= _LOSS_LABEL
    return flags


def _unpack_prediction(record: bytes, start: int, stop: int) -> Prediction:
    stream_id = (int(read_u64_le(record, start)), int(read_u64_le(record, start + 8)))
    numbers = _read(record, start + 16, stop)
    prediction = Prediction(
        Origin(stream_id, since_of(record)), Forecast(numbers[2], numbers[3], numbers[4], numbers[5:])
    )
    prediction.served = numbers[0]
    prediction.weight = numbers[1]
    return prediction


def _write(record: BytesWriter, numbers: vec[float]) -> None:
    for number in numbers:
        write_f64_le(record, number)


def _read(record: bytes, start: i64, stop: i64) -> vec[float]:
    numbers = vec[float](capacity=(stop - start) // 8)
    for at in range(start, stop, 8):
        numbers = append(numbers, read_f64_le(record, at))
    return numbers
