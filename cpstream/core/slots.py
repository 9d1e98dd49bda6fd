"""The join's slots: where its halves are kept, and how much room they take.

An id's first slot is named by the id itself. Its others add the byte FF, which no UTF-8 holds, and their number.
"""

import math
import zlib
from collections.abc import Collection, Mapping
from itertools import islice
from typing import final

import numpy as np

from cpstream._compiled import sharing_the_interpreter
from cpstream.config import CalibratorConfig
from cpstream.core.changes import Changes
from cpstream.core.halves import Half, order_of, pack, since_of, unpack
from cpstream.schema import HALF_BYTES


@final
class Queue:
    """Packed halves by slot, oldest first.

    A plain dict takes half the memory of an OrderedDict, but is slow to find its first key after many removals. So
    the oldest keys are fetched from it a few hundred at a time.
    """

    def __init__(self) -> None:
        self.records: dict[bytes, bytes] = {}
        self._front: list[tuple[bytes, int]] = []  # slots with their orders, the oldest last. Some may have left
        self._earliest = math.inf  # no later than any record's `since`

    def add(self, slot: bytes, record: bytes) -> None:
        self.records[slot] = record
        self._earliest = min(self._earliest, since_of(record))

    def has_older_than(self, timeout: float, clock: float) -> bool:
        """Whether a record's time ran out before `clock`."""
        return self._earliest + timeout < clock and self.oldest_since() + timeout < clock

    def oldest_since(self) -> float:
        """When the oldest record's time-out began, or +∞ if there is none."""
        if self.records:
            self._earliest = since_of(self.records[self.oldest_slot()])
        else:
            self.records.clear()  # which gives back the memory of its table
            self._earliest = math.inf
        return self._earliest

    def oldest_slot(self) -> bytes:
        """There must be one."""
        while True:
            if not self._front:
                oldest = islice(self.records.items(), 256 + len(self.records) // 256)
                self._front = [(slot, order_of(record)) for slot, record in oldest]
                self._front.reverse()
            slot, order = self._front[-1]
            record = self.records.get(slot)
            if record is not None and order_of(record) == order:
                return slot
            self._front.pop()


@final
class Slots:
    """Each method that changes a slot notes that in `changes`, for the next commit."""

    def __init__(self, config: CalibratorConfig) -> None:
        self.timeout: float = config.label_timeout or 0.0
        self.max_predictions: int = config.max_predictions or config.max_models
        self._max_pending: int = config.max_pending
        self._max_pending_bytes = int(config.max_pending_bytes)
        self._most_remembered = config.most_remembered
        # A checksum that differs wherever stored `thresholds_at_prediction` would mean something else:
        self._layout = zlib.crc32(repr((config.targets.offer_names, config.group_by)).encode())
        self._suffixes = _suffixes(self.max_predictions)
        self._waiting = Queue()
        self._finished = Queue()
        self._last_order = 0
        self._bytes = 0  # of the waiting halves
        self._by_epoch: dict[int, int] = {}  # how many of them each has
        self._dropped: set[int] = set()  # epochs whose predictions stay in the queue, unseen, until they time out

    def __len__(self) -> int:
        return len(self._waiting.records) + len(self._finished.records)

    def pending(self) -> int:
        """How many halves wait."""
        return len(self._waiting.records) - sum(self._by_epoch[epoch] for epoch in self._dropped)

    def records(self) -> dict[bytes, bytes]:
        return self._waiting.records | self._finished.records

    # Finding

    def peek(self, key: bytes) -> dict[bytes, Half]:
        """What is in an id's slots."""
        held = {}
        for suffix in self._suffixes:
            slot = key + suffix
            record = self._waiting.records.get(slot) or self._finished.records.get(slot)
            if record is not None:
                held[slot] = unpack(record, self._layout)
        return held

    def of(self, key: bytes, changes: Changes) -> dict[bytes, Half]:
        """The same, once the predictions of models that have gone are freed."""
        held = self.peek(key)
        if self._dropped:
            for slot, half in list(held.items()):
                if self.is_dropped(half):
                    self.free(slot, held.pop(slot), changes)
        return held

    def for_prediction(self, key: bytes, held: dict[bytes, Half]) -> bytes:
        """The slot of a label that waits alone, or else the id's first free one."""
        for slot, half in held.items():
            if half.is_lone_label():
                return slot
        for suffix in self._suffixes:
            if key + suffix not in held:
                return key + suffix
        raise LookupError("the id has no free slot")

    def is_dropped(self, half: Half) -> bool:
        return half.epoch in self._dropped and not half.is_finished

    def has_room(self, half: Half, replaced: Half | None) -> bool:
        if replaced is None and len(self._waiting.records) >= self._max_pending:
            return False
        growth = _size(half, len(half.thresholds_at_prediction)) - (0 if replaced is None else HALF_BYTES)
        return growth == 0 or self._bytes + growth <= self._max_pending_bytes

    def has_room_for(self, halves: list[Half], thresholds: int) -> bool:
        """Whether all these could wait, each with this many `thresholds_at_prediction`."""
        if len(self._waiting.records) + len(halves) > self._max_pending:
            return False
        return self._bytes + sum(_size(half, thresholds) for half in halves) <= self._max_pending_bytes

    # Changing. `replaced` is the half that waited in the slot, if any did.

    def wait(self, slot: bytes, replaced: Half | None, half: Half, clock: float, changes: Changes) -> None:
        if replaced is not None:
            self.free(slot, replaced, changes)
        self._count(half, 1)
        self._write(self._waiting, slot, half, clock, changes)

    def update(self, slot: bytes, half: Half, changes: Changes) -> None:
        """A waiting prediction has gained its label."""
        record = pack(half, self._layout)
        self._waiting.records[slot] = record
        changes.halves[slot] = record

    def finish(self, slot: bytes, replaced: Half | None, half: Half, clock: float, changes: Changes) -> None:
        if replaced is not None:
            self.free(slot, replaced, changes)
        memory = Half(half.epoch, half.group, None, half.label)
        memory.is_finished = True
        self._write(self._finished, slot, memory, clock, changes)
        if len(self._finished.records) > self._most_remembered:
            self._forget_oldest(changes)

    def free(self, slot: bytes, half: Half, changes: Changes) -> None:
        del self._waiting.records[slot]
        changes.halves[slot] = None
        self._count(half, -1)

    def drop(self, epoch: int) -> int:
        """Give up on one model's predictions, in O(1), and return how many they were."""
        count = self._by_epoch.get(epoch, 0)
        if count:
            self._dropped.add(epoch)
        return count

    def clear(self, changes: Changes) -> None:
        self._waiting = Queue()
        self._finished = Queue()
        self._bytes = 0
        self._by_epoch = {}
        self._dropped = set()
        changes.clear_halves()

    # Time

    def deadline(self) -> float:
        """Until this time, nothing times out."""
        return min(self._waiting.oldest_since(), self._finished.oldest_since()) + self.timeout

    def next_due(self, clock: float) -> float:
        """When the oldest wait runs out, or `clock` if that is not before it."""
        if self._waiting.has_older_than(self.timeout, clock):
            return self._waiting.oldest_since() + self.timeout
        return clock

    def oldest_waiting(self) -> tuple[bytes, Half]:
        slot = self._waiting.oldest_slot()
        return slot, unpack(self._waiting.records[slot], self._layout)

    def forget_one(self, clock: float, changes: Changes) -> bool:
        """Free a finished slot whose time ran out before `clock`. False if there is none."""
        if not self._finished.has_older_than(self.timeout, clock):
            return False
        self._forget_oldest(changes)
        return True

    def wind_back(self, clock: float) -> None:
        """The stream's clock has gone back to this time, so no time-out may begin later."""
        for queue in (self._waiting, self._finished):
            for slot, record in sharing_the_interpreter(queue.records.items()):
                half = unpack(record, self._layout)
                if half.since > clock:
                    half.since = clock
                    queue.add(slot, pack(half, self._layout))

    def restore(self, records: Mapping[bytes, bytes], epochs: Collection[int]) -> None:
        """`epochs` are those that are still in use."""
        slots = list(records)
        by_age = np.argsort([order_of(record) for record in sharing_the_interpreter(records.values())])
        for index in sharing_the_interpreter(by_age):
            slot = slots[index]
            half = unpack(records[slot], self._layout)
            self._last_order = half.order
            if half.is_finished:
                self._finished.add(slot, records[slot])
            else:
                self._waiting.add(slot, records[slot])
                self._count(half, 1)
            number = int(slot.partition(b"\xff")[2] or 0)
            if number >= len(self._suffixes):  # max_predictions was lowered, and what it holds must still be found
                self._suffixes = _suffixes(number + 1)
        self._dropped = self._by_epoch.keys() - set(epochs)

    def _write(self, queue: Queue, slot: bytes, half: Half, clock: float, changes: Changes) -> None:
        self._last_order += 1
        half.order = self._last_order
        half.since = clock
        record = pack(half, self._layout)
        queue.add(slot, record)
        changes.halves[slot] = record

    def _forget_oldest(self, changes: Changes) -> None:
        slot = self._finished.oldest_slot()
        del self._finished.records[slot]
        changes.halves[slot] = None

    def _count(self, half: Half, change: int) -> None:
        """A half has begun to wait, or stopped."""
        self._bytes += change * _size(half, len(half.thresholds_at_prediction))
        count = self._by_epoch.get(half.epoch, 0) + change
        if count:
            self._by_epoch[half.epoch] = count
        else:  # so that models which have gone leave nothing behind
            del self._by_epoch[half.epoch]
            self._dropped.discard(half.epoch)


def id_of(slot: bytes) -> bytes:
    return slot.partition(b"\xff")[0]


def _suffixes(count: int) -> list[bytes]:
    return [b"", *(b"\xff%d" % number for number in range(1, count))]


def _size(half: Half, thresholds: int) -> int:
    """About the bytes that it takes in the worker, and again in Redis. The first two terms allow for some offers."""
    if half.prediction is None:
        return HALF_BYTES
    probs = len(half.prediction.forecast.probs)
    return HALF_BYTES + len(half.prediction.segments) + 24 * probs + 8 * max(thresholds - 16 - 3 * probs, 0)
