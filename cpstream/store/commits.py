"""From what the core has changed to the scripts that store it. The cost follows the change, not the state."""

import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from cpstream import codec
from cpstream.config import CalibratorConfig
from cpstream.containers import Log
from cpstream.core.changes import Changes
from cpstream.core.core import Core
from cpstream.core.window import Window
from cpstream.schema import CASE_STREAMS, MAX_CHANGES, MAX_REJECTED, spell
from cpstream.store import journal, operations, records
from cpstream.store.keys import Keys
from cpstream.store.operations import Operation, set_fields, split
from cpstream.store.records import STAMP, Extent, extent_of
from cpstream.store.server import Server
from cpstream.store.stream import StreamReader


@dataclass
class OnDisk:
    """What the durable keys hold, as far as the next commit needs to know."""

    extents: dict[int, dict[str, Extent]] = field(default_factory=dict)
    """By a window's serial, and then by the name of its log."""
    window_stamp: str | None = None
    pending_stamp: str | None = None
    has_settings: bool = False
    """Whether the stored settings are today's."""


class Slice(NamedTuple):
    """One script's worth of a commit."""

    operations: list[Operation]
    is_commit_point: bool
    is_last: bool
    trusts_keys: bool
    """False where the durable keys are known to be damaged, and are about to be replaced."""


class CommitBuilder:
    """Each commit assumes that the one before it landed. If that was refused, the next must be a `rewrite`."""

    def __init__(
        self, keys: Keys, core: Core, config: CalibratorConfig, on_disk: OnDisk, reader: StreamReader, worker: str
    ) -> None:
        self._keys = keys
        self._core = core
        self._config = config
        self._on_disk = on_disk
        self._reader = reader
        self._worker = worker
        self._owner = secrets.token_hex(6)
        self._number = 0

    def slices(
        self,
        server: Server,
        changes: Changes,
        rejected: Sequence[list[Any]],
        obsolete: Iterable[bytes],
        rewrite: bool,
        besides: Sequence[Operation],
        publish: Callable[[], list[Operation]],
    ) -> Iterator[Slice]:
        """The scripts of one commit, to be run in order; see `journal`. The core must not change meanwhile.

        `rejected` are entries for that stream, and `obsolete` are derived keys to delete. With `rewrite`, all that is
        stored is replaced. `besides` are further operations, which may take more than one script. `publish` gives
        the operations on derived keys that go with the commit point. Raises `Damaged` if the journal is.
        """
        keys = self._keys
        self._number += 1
        stamp = f"{self._owner}-{self._number}"
        remaining = self._durable(changes, rejected, obsolete, rewrite, besides, stamp)
        first, used_up = self._take(remaining)

        staged = 0
        while not used_up:
            part, used_up = self._take(remaining)
            staging = journal.stage(keys, staged, part)
            staged += 1
            yield Slice(staging, is_commit_point=False, is_last=False, trusts_keys=not rewrite)

        marks = journal.mark(keys, stamp, staged) if staged else []
        point = [operations.wait_for(keys.pause), *self._reader.checks(), *marks, *first, *publish()]
        yield Slice(point, is_commit_point=True, is_last=not staged, trusts_keys=not rewrite)

        for number in range(staged):
            applying = journal.apply(keys, number, staged, journal.read(server, keys, number))
            yield Slice(applying, is_commit_point=False, is_last=number + 1 == staged, trusts_keys=True)

    def _take(self, remaining: Iterator[Operation]) -> tuple[list[Operation], bool]:
        """A key's stamp follows its last write. A key that a slice leaves half written is stamped as such."""
        part, used_up = operations.take(remaining)
        if not used_up:
            last = part[-1]
            if last[1] in (self._keys.window, self._keys.pending) and last[0] != "UNLINK" and STAMP not in last[-2:]:
                part.append(("HSET", last[1], STAMP, "unfinished"))
        return part, used_up

    def _durable(
        self,
        changes: Changes,
        rejected: Sequence[list[Any]],
        obsolete: Iterable[bytes],
        rewrite: bool,
        besides: Sequence[Operation],
        stamp: str,
    ) -> Iterator[Operation]:
        """The state's stamp comes first and the head record last, so the two agree only once all between has landed."""
        keys = self._keys
        if rewrite:
            self._on_disk = OnDisk()
            for durable in (keys.state, keys.window, keys.pending):
                yield ("UNLINK", durable)
        yield ("HSET", keys.state, STAMP, stamp, *self._new_settings())
        yield from besides
        for change in changes.records:
            yield operations.append(keys.changes, MAX_CHANGES, chain.from_iterable(change.fields().items()))

        changed = self._core.windows() if rewrite else list(changes.windows)
        yield from self._windows(changed, changes.removed, stamp)
        if rewrite:
            yield from self._halves(self._core.halves(), False, stamp)
        elif changes.halves or changes.halves_cleared:
            yield from self._halves(changes.halves, changes.halves_cleared, stamp)

        for key in obsolete:
            yield ("UNLINK", key)
        yield from self._history(changes)
        for flat in rejected:
            yield operations.append(keys.rejected, MAX_REJECTED, flat)
        yield ("HSET", keys.state, *self._head(stamp))
        yield from self._reader.trimming()

    def _history(self, changes: Changes) -> Iterator[Operation]:
        """The timelines, the sample of cases and the days' totals."""
        keys = self._keys
        core = self._core
        later = Counter(entry.stream for entry in changes.entries)
        has_cases = any(stream in later for stream in CASE_STREAMS)
        for entry in changes.entries:
            later[entry.stream] -= 1
            if not entry.cap or later[entry.stream] < entry.cap:  # or the later ones would push it out at once
                flat = [part if isinstance(part, bytes) else spell(part) for part in chain(*entry.fields.items())]
                yield operations.append(keys.base + entry.stream, entry.cap, flat)
        if has_cases and core.sample is not None:
            current = core.sample.current
            yield operations.share_room(keys.cases[1 - current], keys.cases[current], self._config.cases)
        for group in {window.group for window in changes.removed}:
            if group is not None and not any(group in model.groups for model in core.models.all):
                yield ("UNLINK", keys.timeline_of(group))
        for day, totals in changes.days.items():
            if totals is not None:
                yield operations.put(keys.days, str(day), totals)
        yield from split("HDEL", keys.days, [str(day) for day, totals in changes.days.items() if totals is None])

    def _new_settings(self) -> list[str | bytes]:
        """The fields and values that hold the settings, unless they are stored already."""
        if self._on_disk.has_settings:
            return []
        self._on_disk.has_settings = True
        settings = records.dump_record(records.SETTINGS, self._config.model_dump(mode="json"))
        return ["format", str(records.FORMAT), "revision", str(self._config.revision), *settings]

    def _head(self, stamp: str) -> list[bytes]:
        """The fields and values of the head record and of the core's."""
        head = {
            "stamps": [stamp, self._on_disk.window_stamp, self._on_disk.pending_stamp],
            "windows": len(self._on_disk.extents),
            "halves": self._core.count_halves(),
            "writer": self._worker,
            "position": vars(self._reader.position),
        }
        core = records.seal(records.CORE, codec.pack(self._core))
        return [records.CORE, core, *records.dump_record(records.HEAD, head)]

    def _windows(self, changed: list[Window], removed: list[Window], stamp: str) -> Iterator[Operation]:
        """Removals come first, in case a group has come back under the same name."""
        keys = self._keys
        gone = [window for window in removed if window.serial in self._on_disk.extents]
        yield from split("HDEL", keys.state, [records.window_field(window.model, window.group) for window in gone])

        packer = codec.Packer()
        stored = []
        logs = {}
        for window in changed:
            name = records.window_field(window.model, window.group)
            stored.append((name, records.seal(name, packer.pack(window))))
            logs[window.serial] = packer.logs

        has_pages = False
        deleting = split("HDEL", keys.window, self._old_pages(gone, logs))
        for operation in chain(deleting, set_fields(keys.window, self._new_pages(logs))):
            has_pages = True
            yield operation
        if has_pages:
            self._on_disk.window_stamp = stamp
            yield ("HSET", keys.window, STAMP, stamp)
        yield from set_fields(keys.state, stored)

    def _old_pages(self, gone: list[Window], changed: dict[int, dict[str, Log]]) -> Iterator[bytes]:
        """The fields of the pages that hold nothing that is still needed."""
        extents = self._on_disk.extents
        for window in gone:
            for name, old in extents.pop(window.serial).items():
                for page in range(old.first_page, old.stop_page):
                    yield records.page_field(window.serial, name, page)
        for serial, logs in changed.items():
            for name, old in extents.get(serial, {}).items():
                kept = extent_of(logs[name])
                stop = min(old.stop_page, kept.first_page) if kept.start < kept.end else old.stop_page
                for page in range(old.first_page, stop):
                    yield records.page_field(serial, name, page)

    def _new_pages(self, changed: dict[int, dict[str, Log]]) -> Iterator[tuple[bytes, bytes]]:
        """`changed` has each window's logs, by its serial."""
        for serial, logs in changed.items():
            extents = self._on_disk.extents.setdefault(serial, {})
            for name, log in logs.items():
                stored = extents.get(name)
                new = Extent(log.start if stored is None else max(stored.end, int(log.start)), log.end, log.width)
                for page in range(new.first_page, new.stop_page):
                    yield records.dump_page(records.page_field(serial, name, page), log, page)
                extents[name] = extent_of(log)

    def _halves(self, halves: Mapping[bytes, bytes | None], cleared: bool, stamp: str) -> Iterator[Operation]:
        key = self._keys.pending
        is_empty = not self._core.count_halves()
        self._on_disk.pending_stamp = None if is_empty else stamp
        if cleared or is_empty:
            yield ("UNLINK", key)
        if not is_empty:
            yield from split("HDEL", key, [slot for slot, record in halves.items() if record is None])
            yield from set_fields(key, _sealed(halves, stamp))


def _sealed(halves: Mapping[bytes, bytes | None], stamp: str) -> Iterator[tuple[bytes, bytes]]:
    """The records that were written, and then the key's stamp."""
    for slot, record in halves.items():
        if record is not None:
            yield slot, records.seal(slot, record)
    yield STAMP, stamp.encode()
