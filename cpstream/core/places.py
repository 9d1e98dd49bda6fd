"""The join's places: where its halves are kept, and how much room they take.

An id's first place is named by the id itself. Its others add the byte FF, which no UTF-8 holds, and their number.
"""

import zlib
from collections.abc import Collection, Mapping
from typing import final

import numpy as np

from cpstream.config import CalibratorConfig
from cpstream.containers._threads import sharing_the_interpreter
from cpstream.core.changes import Changes
from cpstream.core.halves import Half, order_of, pack, unpack
from cpstream.core.queue import Queue
from cpstream.schema.events import HALF_BYTES


@final
class Places:
    """Each method that changes a place notes that in `changes`, for the next commit."""

    def __init__(self, config: CalibratorConfig) -> None:
        self.timeout: float = config.label_timeout or 0.0
        self.max_predictions: int = config.max_predictions or config.max_models
        self._max_pending: int = config.max_pending
        self._max_pending_bytes = int(config.max_pending_bytes)
        self._most_remembered = config.most_remembered
        # A checksum that differs wherever a stored ticket would mean something else:
        self._ticket_layout = zlib.crc32(repr((config.targets.offer_names, config.group_by)).encode())
        self._suffixes = _suffixes(self.max_predictions)
        self._waiting = Queue()
        self._finished = Queue()
        self._last_order = 0
        self._bytes = 0  # of the waiting halves
        self._by_generation: dict[int, int] = {}  # how many of them each has
        self._dropped: set[int] = set()  # generations whose predictions stay in the queue, unseen, until they time out

    def __len__(self) -> int:
        return len(self._waiting.records) + len(self._finished.records)

    def pending(self) -> int:
        """How many halves wait."""
        return len(self._waiting.records) - sum(self._by_generation[generation] for generation in self._dropped)

    def records(self) -> dict[bytes, bytes]:
        return self._waiting.records | self._finished.records

    # Finding

    def peek(self, key: bytes) -> dict[bytes, Half]:
        """What is in an id's places."""
        held = {}
        for suffix in self._suffixes:
            place = key + suffix
            record = self._waiting.records.get(place) or self._finished.records.get(place)
            if record is not None:
                held[place] = unpack(record, self._ticket_layout)
        return held

    def of(self, key: bytes, changes: Changes) -> dict[bytes, Half]:
        """The same, once the predictions of models that have gone are freed."""
        held = self.peek(key)
        if self._dropped:
            for place, half in list(held.items()):
                if self.is_dropped(half):
                    self.free(place, held.pop(place), changes)
        return held

    def for_prediction(self, key: bytes, held: dict[bytes, Half]) -> bytes:
        """The place of a label that waits alone, or else the id's first free one."""
        for place, half in held.items():
            if half.is_lone_label():
                return place
        for suffix in self._suffixes:
            if key + suffix not in held:
                return key + suffix
        raise LookupError("the id has no free place")

    def is_dropped(self, half: Half) -> bool:
        return half.generation in self._dropped and not half.is_finished

    def has_room(self, half: Half, replaced: Half | None) -> bool:
        if replaced is None and len(self._waiting.records) >= self._max_pending:
            return False
        growth = _size(half, len(half.ticket)) - (0 if replaced is None else HALF_BYTES)
        return growth == 0 or self._bytes + growth <= self._max_pending_bytes

    def has_room_for(self, halves: list[Half], ticket_numbers: int) -> bool:
        """Whether all these could wait, each with a ticket of this length."""
        if len(self._waiting.records) + len(halves) > self._max_pending:
            return False
        return self._bytes + sum(_size(half, ticket_numbers) for half in halves) <= self._max_pending_bytes

    # Changing. `replaced` is the half that waited in the place, if any did.

    def wait(self, place: bytes, replaced: Half | None, half: Half, clock: float, changes: Changes) -> None:
        if replaced is not None:
            self.free(place, replaced, changes)
        self._count(half, 1)
        self._write(self._waiting, place, half, clock, changes)

    def update(self, place: bytes, half: Half, changes: Changes) -> None:
        """A waiting prediction has gained its label."""
        record = pack(half, self._ticket_layout)
        self._waiting.records[place] = record
        changes.halves[place] = record

    def finish(self, place: bytes, replaced: Half | None, half: Half, clock: float, changes: Changes) -> None:
        if replaced is not None:
            self.free(place, replaced, changes)
        memory = Half(half.generation, half.group, None, half.label)
        memory.is_finished = True
        self._write(self._finished, place, memory, clock, changes)
        if len(self._finished.records) > self._most_remembered:
            self._forget_oldest(changes)

    def free(self, place: bytes, half: Half, changes: Changes) -> None:
        del self._waiting.records[place]
        changes.halves[place] = None
        self._count(half, -1)

    def drop(self, generation: int) -> int:
        """Give up on one model's predictions, in O(1), and return how many they were."""
        count = self._by_generation.get(generation, 0)
        if count:
            self._dropped.add(generation)
        return count

    def clear(self, changes: Changes) -> None:
        self._waiting = Queue()
        self._finished = Queue()
        self._bytes = 0
        self._by_generation = {}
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
        place = self._waiting.oldest_place()
        return place, unpack(self._waiting.records[place], self._ticket_layout)

    def forget_one(self, clock: float, changes: Changes) -> bool:
        """Free a finished place whose time ran out before `clock`. False if there is none."""
        if not self._finished.has_older_than(self.timeout, clock):
            return False
        self._forget_oldest(changes)
        return True

    def wind_back(self, clock: float) -> None:
        """The stream's clock has gone back to this time, so no time-out may begin later."""
        for queue in (self._waiting, self._finished):
            for place, record in sharing_the_interpreter(queue.records.items()):
                half = unpack(record, self._ticket_layout)
                if half.since > clock:
                    half.since = clock
                    queue.add(place, pack(half, self._ticket_layout))

    def restore(self, records: Mapping[bytes, bytes], generations: Collection[int]) -> None:
        """`generations` are those that are still in use."""
        places = list(records)
        by_age = np.argsort([order_of(record) for record in sharing_the_interpreter(records.values())])
        for index in sharing_the_interpreter(by_age):
            place = places[index]
            half = unpack(records[place], self._ticket_layout)
            self._last_order = half.order
            if half.is_finished:
                self._finished.add(place, records[place])
            else:
                self._waiting.add(place, records[place])
                self._count(half, 1)
            number = int(place.partition(b"\xff")[2] or 0)
            if number >= len(self._suffixes):  # max_predictions was lowered, and what it holds must still be found
                self._suffixes = _suffixes(number + 1)
        self._dropped = self._by_generation.keys() - set(generations)

    def _write(self, queue: Queue, place: bytes, half: Half, clock: float, changes: Changes) -> None:
        self._last_order += 1
        half.order = self._last_order
        half.since = clock
        record = pack(half, self._ticket_layout)
        queue.add(place, record)
        changes.halves[place] = record

    def _forget_oldest(self, changes: Changes) -> None:
        place = self._finished.oldest_place()
        del self._finished.records[place]
        changes.halves[place] = None

    def _count(self, half: Half, change: int) -> None:
        """A half has begun to wait, or stopped."""
        self._bytes += change * _size(half, len(half.ticket))
        count = self._by_generation.get(half.generation, 0) + change
        if count:
            self._by_generation[half.generation] = count
        else:  # so that models which have gone leave nothing behind
            del self._by_generation[half.generation]
            self._dropped.discard(half.generation)


def id_of(place: bytes) -> bytes:
    return place.partition(b"\xff")[0]


def _suffixes(count: int) -> list[bytes]:
    return [b"", *(b"\xff%d" % number for number in range(1, count))]


def _size(half: Half, ticket_numbers: int) -> int:
    """About the bytes that it takes in the worker, and again in Redis. The first two terms allow for a usual ticket."""
    if half.prediction is None:
        return HALF_BYTES
    probs = len(half.prediction.forecast.probs)
    return HALF_BYTES + 24 * probs + 8 * max(ticket_numbers - 16 - 3 * probs, 0)
