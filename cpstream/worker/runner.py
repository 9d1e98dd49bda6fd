"""One calibrator while this worker owns it.

Theory of operation
-------------------
A runner goes round three phases. A *turn* does a bounded amount of work, in as many phases as it can.
It is a call each of `read`, `apply`, `begin_commit` and `next_script`.

    READING ──▶ APPLYING ──▶ WRITING ──▶ READING
                   └── nothing to write, or still rebuilding ──▶ READING

READING   takes the next entries from the stream. It always ends within the turn.
APPLYING  gives their events to the core. If that takes long, it stops and goes on in the next turn.
WRITING   stores what changed, by one script a turn. `conclude` takes the reply to `next_script`.
          A small commit is one script, and a large one is several; see `store.journal`.

So the core is either at rest and equal to what Redis holds, or ahead of it by one batch. What that batch changed is
shown to scrapes and logged only once the commit point has landed. A script ends in one of four ways:

held      It landed.
paused    A command is reading the whole state, so nothing ran. The script is sent again a little later.
damaged   Someone has deleted or replaced a durable key. WRITING starts again, as a rewrite of everything from memory.
lost      The lease is another's, or Redis was wound back. The lease is no longer held, and the loop drops the runner.

Nothing else is ever retried. If a turn raises, or a reply is lost, memory may be ahead of Redis: the loop drops the
runner, and the next one loads whatever Redis holds.
"""

import logging
import math
import time
import weakref
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import Any

from cpstream.core.changes import Changes
from cpstream.events.decode import Decoder, EntryDecoder
from cpstream.schema import MAX_REJECTED, parse_id, spell_id
from cpstream.store import published, rebuilds
from cpstream.store.commits import CommitBuilder, Slice
from cpstream.store.keys import Keys
from cpstream.store.lease import Lease
from cpstream.store.loading import Loaded
from cpstream.store.operations import Operation
from cpstream.store.publisher import Published, Publisher
from cpstream.store.records import Damaged
from cpstream.store.requests import Request, request
from cpstream.store.server import Server
from cpstream.store.stream import StreamReader
from cpstream.worker.batch import Batch, Rejection
from cpstream.worker.metrics import Status
from cpstream.worker.rebuild import Rebuild
from cpstream.worker.reporting import Reporter, ThrottledLog

# How the loop's time is shared out.


class TimeBudget:
    """Time for publishing groups' hashes. It builds up at half the rate of the clock, to a limit."""

    _LIMIT = 2.0

    def __init__(self) -> None:
        self._seconds = self._LIMIT
        self._as_of = time.monotonic()

    def available(self) -> float:
        now = time.monotonic()
        self._seconds = min(self._seconds + (now - self._as_of) / 2, self._LIMIT)
        self._as_of = now
        return self._seconds

    def spend(self, seconds: float) -> None:
        self._seconds -= seconds


class BatchSize:
    """How many things to take at once: as many as fit the time that is allowed, going by the last time."""

    _MOST = 65_536

    def __init__(self, first: int) -> None:
        self.size = first

    def adjust(self, taken: int, took: float, aim: float) -> None:
        if taken >= self.size or (taken and took > 2 * aim):
            fitting = taken * aim / max(took, 1e-6)
            self.size = int(min(max(fitting, self.size / 8, 1), 4 * self.size, self._MOST))


logger = logging.getLogger(__name__)

_LONGEST_TURN = 0.25  # seconds in one phase, after which the others have their turns
_PAUSE = 0.05  # seconds after which a commit that was turned away is sent again
_LARGE_WINDOW = 200_000  # from which reading ahead saves too little time to be worth a second batch in memory
_MIRRORED_ENTRIES = 4096  # in one batch under p_values, so that the sorted set keeps up within the commit


class Phase(Enum):
    READING = auto()
    APPLYING = auto()
    WRITING = auto()


@dataclass
class Shared:
    """What all the runners of a worker have in common."""

    server: Server
    worker: str
    publish_interval: float
    status: Status
    log: ThrottledLog
    group_time: TimeBudget


@dataclass
class _Read:
    """The last read of the stream, and the work on its entries."""

    entries: int = 0
    backlog: int = 0
    now: float = 0.0
    """The Redis clock at the read."""
    began: float = 0.0
    """The monotonic clock at the read."""
    aim: float = 0.0
    """How many seconds a batch should take."""
    took: float = 0.0
    idle_seconds: float = 0.0
    """How long to rest afterwards, if nothing else is due."""


@dataclass
class _Unsaved:
    """All that the next commit must store, besides the core's own changes."""

    rewrite: bool = False
    moved: bool = False
    """Whether the position in the stream has."""
    rejections: deque[Rejection] = field(default_factory=lambda: deque(maxlen=MAX_REJECTED))
    warning: str | None = None
    operations: list[Operation] = field(default_factory=list)


@dataclass
class _Commit:
    """The commit under way."""

    changes: Changes
    slices: Iterator[Slice]
    sent: Slice | None = None
    """The slice that is still to land."""


class Runner:
    """It is made on a loader thread. From `start` on, only the loop's thread touches it."""

    def __init__(self, shared: Shared, keys: Keys, lease: Lease, loaded: Loaded) -> None:
        config = loaded.core.config
        self._shared = shared
        self._core = loaded.core
        self._keys = keys
        self.name = keys.name
        self.config = config
        self.lease = lease
        self.reader = StreamReader(shared.server, keys, config, loaded.position)
        self._decoder = EntryDecoder(Decoder(config), config.naming)
        self._builder = CommitBuilder(keys, loaded.core, config, loaded.on_disk, self.reader, shared.worker)
        self._publisher = Publisher(keys, loaded.core, shared.worker, config.p_values, loaded.orphans)
        self._reporter = Reporter(keys, loaded.core, config, shared.log)
        self._rebuild = Rebuild(loaded, loaded.rebuilding) if loaded.rebuilding else None
        self._skips = loaded.skips
        self._loaded: Loaded | None = loaded

        self._phase = Phase.READING
        self._batch_size = BatchSize(256)
        self._read = _Read()
        self._batch: Batch | None = None
        self._commit: _Commit | None = None
        self._published: list[Published] = []  # by that commit
        self._unsaved = _Unsaved(rewrite=loaded.rewrite)
        self._spot_check_at = 0.0
        self._held_since = time.monotonic() if self._rebuild else math.inf
        self._committed_id = loaded.core.last_id
        self.has_committed = False
        self.due_at = 0.0
        """When it wants a turn even if no entry comes. It is 0 while it has work in hand."""

    @property
    def is_busy(self) -> bool:
        """Whether it has more to do than one small read and commit."""
        return self._phase is not Phase.READING or self._read.backlog > 0

    @property
    def found_entries(self) -> bool:
        """At its last read."""
        return self._read.entries > 0

    @property
    def is_writing(self) -> bool:
        return self._phase is Phase.WRITING

    def whereabouts(self) -> str:
        """Which entries it is working on, for the log of an error."""
        last_id = spell_id(self._core.last_id)
        if self._batch is not None:  # the core notes an event's ID only once it is decoded
            return f"at stream ID {last_id} or the next"
        return f"in the entries after stream ID {spell_id(self._committed_id)}, up to {last_id}"

    def start(self) -> None:
        """Take over from the loader thread."""
        loaded = self._loaded
        assert loaded is not None
        self._loaded = None
        self._reporter.start(self._shared.status.calibrators[self.name], loaded, self.lease, self._shared.worker)
        if loaded.new_settings:
            detail = "; ".join([f"changed {', '.join(loaded.new_settings)}", *loaded.notes])
            self._core.record("settings", loaded.now, published.thresholds(loaded.old_hash), detail)

    def prefetch(self) -> Request:
        """The next read, for one that is not busy, so that it can share a round trip. Give its reply to `read`."""
        return self.reader.prefetch(self._batch_size.size)

    def read(
        self, prefetched: list[Any] | None, seconds: float, idle_seconds: float, helper: Executor | None = None
    ) -> None:
        """Take a batch for about `seconds` of work, or a larger one where that would be mostly overhead.

        With a `helper`, the next batch of a backlog is read meanwhile.
        """
        self.due_at = 0.0
        if self._phase is Phase.READING and self.lease.held:
            self._begin_batch(prefetched, seconds, idle_seconds)
            if helper and len(self._core.models.live.pooled) < _LARGE_WINDOW:
                self.reader.read_ahead(self._most_entries(), helper)

    def apply(self) -> None:
        """Give the core more of the batch, if there is one."""
        batch = self._batch
        if batch is None or not self.lease.held:
            return
        began = time.monotonic()
        is_done = batch.work(began + _LONGEST_TURN)
        self._read.took += time.monotonic() - began
        if is_done:
            self._batch = None  # so that its entries and the commit's arrays aren't in memory together
            self._note_rejections(batch.rejections)

    def begin_commit(self) -> None:
        """If the batch is done, work out what is to be stored and published."""
        if self._phase is Phase.APPLYING and self._batch is None:
            self._end_batch()

    def next_script(self) -> Request | None:
        if self._commit is None or not self.lease.held:
            return None
        try:
            self._commit.sent = self._commit.sent or next(self._commit.slices)
        except Damaged:
            self._write_everything(Changes())  # the commit point has landed, so its records are not made twice
            return None
        return self.lease.fenced(self._commit.sent.operations, self._commit.sent.trusts_keys)

    def conclude(self, reply: list[bytes]) -> None:
        """Take the reply to the script that `next_script` returned."""
        commit = self._commit
        assert commit is not None
        assert commit.sent is not None
        verdict = self.lease.verdict(reply)
        if verdict == "damaged":
            self._write_everything(commit.changes)
        elif verdict == "paused":
            self.lease.read_until = self.lease.read_until or self._read.now
            self._hold_back()
            self.due_at = time.monotonic() + _PAUSE
        elif verdict == "held":
            if commit.sent.is_commit_point:
                self._landed(commit, refused_sets=reply[2:])
            if commit.sent.is_last:
                self._rest()
            commit.sent = None

    def finish(self, deadline: float) -> None:
        """Before the worker stops: store the batch under way and bring every hash up to date, as far as time allows."""
        while self.lease.held and time.monotonic() < deadline:
            if self._phase is Phase.READING:
                if not (self.has_committed and self._publisher.is_behind()):
                    return
                self._write(Changes(), hurry=True)
            self.due_at = 0.0
            self.apply()
            self.begin_commit()
            script = self.next_script()
            if script:
                self.conclude(self._shared.server.call(script))
            if self.is_writing and self.due_at:  # it is paused, and the next owner does this batch again
                return

    # READING

    def _begin_batch(self, prefetched: list[Any] | None, seconds: float, idle_seconds: float) -> None:
        began = time.monotonic()
        if self.has_committed and began >= self._spot_check_at:
            self._spot_check_at = began + idle_seconds
            self._spot_check()

        position = self.reader.position
        before = (position.cursor, position.count)
        reading = self.reader.read(self._most_entries(), prefetched)
        self.lease.read_until = self._rebuild.since if self._rebuild else self._read_until(reading.backlog)
        if self._rebuild:
            self._hold_back()
        elif not reading.backlog:
            self._held_since = math.inf
            self.lease.held_for = 0.0
        self._reporter.read(reading, position.cursor)
        self._unsaved.moved |= before != (position.cursor, position.count)
        if reading.warning:
            self._unsaved.warning = reading.warning
            self._core.tallies.stream_replaced_at = reading.now
        if reading.missed:
            next_at = parse_id(reading.entries[0][0])[0] / 1000 if reading.entries else reading.now
            self._core.miss(reading.missed, reading.now, next_at)

        took = time.monotonic() - began
        aim = max(seconds, self._worthwhile_seconds())
        self._read = _Read(len(reading.entries), reading.backlog, reading.now, began, aim, took, idle_seconds)
        whole_milliseconds = math.floor(reading.now * 1000) / 1000  # since the next entry's ID may be of this one
        quiet_until = None if reading.backlog else whole_milliseconds
        skips = self._skips if self._skips.reach_past(parse_id(before[0])) else None
        self._batch = Batch(self._core, self._decoder.events(reading.entries), quiet_until, skips)
        self._phase = Phase.APPLYING

    def _hold_back(self) -> None:
        """An export or a rebuild keeps it from publishing. Readers don't count that time against `max_lag`."""
        now = time.monotonic()
        self._held_since = min(self._held_since, now)
        self.lease.held_for = now - self._held_since

    def _read_until(self, backlog: int) -> float:
        return parse_id(self.reader.position.cursor)[0] / 1000 if backlog else 0.0

    def _most_entries(self) -> int:
        if self.config.p_values:
            return min(self._batch_size.size, _MIRRORED_ENTRIES)
        return self._batch_size.size

    def _worthwhile_seconds(self) -> float:
        """How long a batch must be to outweigh its commit, which costs something for each window that it touches."""
        groups = len(self._core.models.live.groups)
        return max(min(0.005 * groups, 5 * self._shared.publish_interval), 5 * self._publisher.pooled_seconds)

    def _spot_check(self) -> None:
        """Notice a quiet window's derived keys going missing. Commits and renewals check all the others."""
        windows = self._publisher.spot_check()
        keys = [key for own in windows.values() for key in own]
        if keys and self._shared.server.call(request("EXISTS", *keys)) < len(keys):
            self._publisher.write_again(windows)
        names = self._publisher.group_names
        if names.listed:
            [count] = self._shared.server.call_all([request("HLEN", names.key)])
            names.is_unknown |= count != len(names.listed)

    # APPLYING

    def _note_rejections(self, rejections: deque[Rejection]) -> None:
        news = [rejection for rejection in rejections if self._rebuild is None or self._rebuild.is_new(rejection.id)]
        self._unsaved.rejections.extend(news)
        decoder = self._decoder.decoder
        self._reporter.applied(news, {*decoder.hints, decoder.mistake} - {""}, self._read.now)

    def _end_batch(self) -> None:
        read = self._read
        rebuild = self._rebuild
        self._batch_size.adjust(read.entries, read.took, read.aim)
        if rebuild is not None:
            if not rebuild.has_caught_up(self.reader.position.count or 0, read.backlog):
                self._rest()
                return
            self._end_rebuild(rebuild)

        changes = self._core.collect()
        self._publisher.note(changes)
        self._unsaved.rewrite |= changes.rewrite
        has_news = self._unsaved.moved or self._unsaved.rewrite or not changes.is_empty()
        if has_news or self._publisher.is_behind() or self.lease.keys_look_damaged or not self.has_committed:
            self._write(changes)
        else:
            self._rest()

    def _end_rebuild(self, rebuild: Rebuild) -> None:
        self._reporter.caught_up()
        rebuild.finish(self._read.now)
        self._rebuild = None
        self._skips = self._skips._replace(served_until=min(self._skips.served_until, self._core.last_id))
        self._unsaved.operations = rebuilds.carried_out(self._keys, rebuild.why.asked, self._core.last_id)
        self.lease.read_until = self._read_until(self._read.backlog)
        self._publisher.take_stock()

    # WRITING

    def _write(self, changes: Changes, hurry: bool = False) -> None:
        """Begin a commit. In a `hurry`, the groups' hashes get all the time that a turn has."""
        self._publisher.prepare()
        rejected = [rejection.entry for rejection in self._unsaved.rejections]
        # A strong reference would make a cycle, which would keep a dropped runner and its windows in memory.
        publish = partial(Runner._publish, weakref.proxy(self), hurry or self._publisher.is_urgent)
        obsolete = self._publisher.obsolete
        besides = self._publisher.group_names.update() + self._unsaved.operations
        rewrite = self._unsaved.rewrite
        slices = self._builder.slices(self._shared.server, changes, rejected, obsolete, rewrite, besides, publish)
        self._commit = _Commit(changes, slices)
        self._phase = Phase.WRITING

    def _write_everything(self, changes: Changes) -> None:
        logger.error("%s: a stored key was deleted or replaced; writing them all again from memory", self.name)
        self._unsaved.rewrite = True
        self._publisher.start_over()
        self._write(changes)

    def _publish(self, hurry: bool) -> list[Operation]:
        seconds = _LONGEST_TURN
        if not hurry:
            seconds = min(seconds, self._shared.group_time.available())
            if self._read.backlog:
                seconds = min(seconds, self._read.took / 5)
        publication = self._publisher.publish(seconds)
        self._shared.group_time.spend(publication.others_seconds)
        self._published = publication.windows
        return publication.operations

    def _landed(self, commit: _Commit, refused_sets: list[bytes]) -> None:
        self.reader.confirm()
        self._publisher.landed(refused_sets)
        self._reporter.committed(commit.changes, self._published)
        if self._unsaved.warning:  # only now, since if the lease went with the stream, that is the news
            logger.warning("%s: %s", self.name, self._unsaved.warning)
        self._unsaved = _Unsaved()
        self._committed_id = self._core.last_id
        self.has_committed = True

    def _rest(self) -> None:
        """Go back to READING, and work out when the next turn is due."""
        self._commit = None
        self._phase = Phase.READING
        read = self._read
        interval = self._shared.publish_interval
        is_behind = self._publisher.is_behind()
        may_publish = self._publisher.is_urgent or self._shared.group_time.available() > 0
        if read.backlog or (is_behind and may_publish):
            return
        now = time.monotonic()
        until_deadline = (self._core.deadline() - read.now) - (now - read.began) + 0.002
        pause = interval if is_behind else read.idle_seconds
        self.due_at = now + min(pause, max(until_deadline, interval / 2))
