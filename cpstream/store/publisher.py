"""The derived keys: the published hashes, the list of groups, and the sorted sets behind p-values.

They can always be made again from the core, so they are kept apart from the durable state, and harm to one is mended
by writing that one. `current` is written whole at every commit point. The others take turns, as time and the size of
a script allow, and a new owner writes them all again.
"""

import time
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, Final, NamedTuple

from cpstream.core.changes import Changes
from cpstream.core.core import Core
from cpstream.core.model import Model
from cpstream.core.snapshot import as_current, window_fields
from cpstream.core.window import Window
from cpstream.schema import Fields, spell
from cpstream.store import operations
from cpstream.store.keys import Keys
from cpstream.store.operations import Operation, expect_members, set_fields, split

_MEMBER_COST: Final = 6  # of adding one to a large sorted set, and removing another
_SPOT_CHECKED: Final = 500  # windows whose keys are looked for at a time


class Published(NamedTuple):
    """One window, as a commit shows it."""

    serial: int
    model: str
    group: str | None
    fields: Fields


class Publication:
    """What goes with one commit point."""

    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self.cost = 0
        self.windows: list[Published] = []
        self.others_seconds = 0.0
        """The time that went to windows other than `current`."""

    def add(self, more: Iterable[Operation]) -> None:
        for operation in more:
            self.operations.append(operation)
            self.cost += operations.cost(operation)

    def add_hash(self, key: str, fields: Fields) -> None:
        flat: list[Any] = []
        for name, value in fields.items():
            flat.append(name)
            flat.append(spell(value))
        self.operations.append(("UNLINK", key))
        self.operations.extend(split("HSET", key, flat))
        self.cost += 20 + len(flat)


class Publisher:
    def __init__(self, keys: Keys, core: Core, worker: str, p_values: bool, orphans: Iterable[bytes]) -> None:
        """`orphans` are derived keys that were found in Redis. Those that no window has are deleted."""
        self._keys = keys
        self._core = core
        self._worker = worker
        self._mirror = Mirror(keys, core.models.live.windows()) if p_values else None
        self.group_names = GroupNames(keys.groups, core)
        self._owned: dict[Window, list[bytes]] = {}  # the keys that each window may have in Redis
        self._stale: dict[Window, None] = {}  # whose keys are behind, the longest waiting first
        self._unchecked: list[Window] = []
        self.obsolete = set(orphans)
        """Keys that no window has any more. The commit deletes them, so that a crash can't leave them behind."""
        self.is_urgent = False
        """Whether some `current` hash may still show a model that has been reset or replaced."""
        self.pooled_seconds = 0.0
        """How long `current` last took to work out."""
        self.take_stock()

    def take_stock(self) -> None:
        """Go by the windows that the core has now, whatever became of the earlier ones, and write every key again."""
        for keys in self._owned.values():
            self.obsolete.update(keys)
        self._owned = {}
        self._assign_keys(self._core.windows())
        self.start_over()

    def is_behind(self) -> bool:
        return bool(self._stale) or self.group_names.is_unknown

    def start_over(self) -> None:
        """Write every key again, the live model's first."""
        self._stale = dict.fromkeys([*self._core.models.live.windows(), *self._core.windows()])
        self.group_names.is_unknown = True

    def write_again(self, windows: Iterable[Window]) -> None:
        for window in windows:
            self._stale[window] = None

    def note(self, changes: Changes) -> None:
        """Take in what the core has done, before the commit that stores it."""
        self.group_names.note(changes.removed)
        self.group_names.note([window for window in changes.windows if window not in self._owned])
        for window in changes.removed:
            self._stale.pop(window, None)
            self.obsolete.update(self._owned.pop(window, ()))
        self.write_again(changes.windows)
        if changes.switched:
            self._assign_keys(self._core.windows())
            self._stale = dict.fromkeys(self._core.models.live.windows()) | self._stale
            self.is_urgent = True
        else:  # a pooled window's keys change when its model gets a name
            self._assign_keys([w for w in changes.windows if w.group is None or w not in self._owned])

    def prepare(self) -> None:
        """Work out the costly part of `current`, which its window keeps for `publish`."""
        began = time.monotonic()
        self._core.models.live.pooled.estimates()
        self.pooled_seconds = time.monotonic() - began

    def publish(self, seconds: float) -> Publication:
        """`current`, and then as many stale windows as fit in the time and in one script, and at least one."""
        publication = Publication()
        pooled = self._core.models.live.pooled
        self._write(pooled, publication)
        began = time.monotonic()
        while self._stale:
            window = next(iter(self._stale))
            if window is pooled or not self._write(window, publication):
                break
            if publication.cost >= operations.SCRIPT_COST or time.monotonic() - began > seconds:
                break
        publication.others_seconds = time.monotonic() - began
        return publication

    def landed(self, refused_sets: Iterable[bytes]) -> None:
        """The commit point has landed, but for these sorted sets, which were not as expected and are now empty."""
        if self._mirror is not None:
            for key in self.obsolete:
                self._mirror.forget(key.decode(errors="replace"))
            for key in refused_sets:
                window = self._mirror.forget(key.decode())
                assert window is not None
                self._stale[window] = None
        self.obsolete.clear()
        self.is_urgent = self.is_urgent and self.is_behind()

    def spot_check(self) -> dict[Window, list[bytes]]:
        """The next few windows, round and round, with the keys that each should have. `current` is not among them."""
        if not self._unchecked:
            self._unchecked = list(self._owned)
        windows = self._unchecked[:_SPOT_CHECKED]
        del self._unchecked[:_SPOT_CHECKED]
        found = {}
        for window in windows:
            if window in self._owned and window not in self._stale:
                spared = {self._keys.current().encode()}
                if not len(window):  # Redis has no empty sets
                    spared.add(self._keys.scores(window.group).encode())
                found[window] = [key for key in self._owned[window] if key not in spared]
        return found

    def _assign_keys(self, windows: list[Window]) -> None:
        """The keys that these windows had become obsolete, but for those that one of them has now."""
        for window in windows:
            self.obsolete.update(self._owned.get(window, ()))
        for window in windows:
            self._owned[window] = [key.encode() for key in self._keys_of(window)]
            self.obsolete.difference_update(self._owned[window])

    def _keys_of(self, window: Window) -> list[str]:
        model = self._model_of(window)
        keys = []
        if self._has_own_hashes(model):
            keys.append(self._keys.model(model.name, window.group))
        if model is self._core.models.live:
            keys.append(self._keys.current(window.group))
            if self._mirror is not None:
                keys.append(self._keys.scores(window.group))
        return keys

    def _write(self, window: Window, publication: Publication) -> bool:
        """Add the operations for one window's keys. False if its sorted set needs another turn."""
        self._stale.pop(window, None)
        model = self._model_of(window)
        is_whole = True
        if self._mirror is not None and model is self._core.models.live:
            room = max(operations.SCRIPT_COST - publication.cost, operations.SCRIPT_COST // 10)
            publication.add(self._mirror.update(window, max(room // _MEMBER_COST, 1)))
            is_whole = self._mirror.is_whole(window)
        if not is_whole:
            self._stale[window] = None
        if is_whole or window.group is None:  # a group's hash waits for its set
            self._write_hashes(model, window, publication)
        return is_whole

    def _write_hashes(self, model: Model, window: Window, publication: Publication) -> None:
        fields = window_fields(self._core, model, window)
        publication.windows.append(Published(window.serial, model.name, window.group, fields))
        if self._has_own_hashes(model):
            publication.add_hash(self._keys.model(model.name, window.group), fields)
        if model is not self._core.models.live:
            return
        key = self._keys.current(window.group)
        current = as_current(self._core, window, fields)
        if window.group is None:
            publication.add_hash(key, {**current, "owner": self._worker})
            publication.add([operations.heartbeat(key)])
        else:
            publication.add_hash(key, current)

    def _has_own_hashes(self, model: Model) -> bool:
        return bool(model.name) and not self._core.models.is_single

    def _model_of(self, window: Window) -> Model:
        model = self._core.models.of_window(window)
        assert model is not None
        return model


# The sorted sets behind p-values. Each mirrors one of the live model's windows.
#
# A member is an observation's index in its window's log, and its score is the observation's value.


class _Held(NamedTuple):
    """What a sorted set holds: a run of one window's log."""

    window: Window
    start: int
    end: int
    ends: list[str]
    """The score and the member of the first and of the last, by which the set is recognised."""


class Mirror:
    def __init__(self, keys: Keys, windows: Iterable[Window]) -> None:
        """The sets of these windows are taken to be as the last owner would have left them. Each write checks that."""
        self._keys = keys
        self._held = {keys.scores(window.group): _held(window, window.log.end) for window in windows}

    def is_whole(self, window: Window) -> bool:
        """Whether the window's set will equal it, once the last `update` has landed."""
        return self._held[self._keys.scores(window.group)].end == window.log.end

    def update(self, window: Window, most: int) -> list[Operation]:
        """Bring the set nearer to the window, adding `most` members at most. It never holds a score that has left."""
        key = self._keys.scores(window.group)
        first = window.engine.first
        held = self._held.get(key)
        if held and held.window is window and first < held.end and first - held.start <= most:
            operations = [expect_members(key, held.end - held.start, held.ends)]
            operations += split("ZREM", key, _members(window, held.start, first))
            start = held.end
        else:
            operations = [("UNLINK", key)]
            start = first
        stop = min(int(window.log.end), start + most)
        operations += split("ZADD", key, _scored_members(window, start, stop))
        self._held[key] = _held(window, stop)
        return operations

    def forget(self, key: str) -> Window | None:
        """This key is gone from Redis. Returns the window that it mirrored, if it was a set."""
        held = self._held.pop(key, None)
        return held.window if held else None


def _held(window: Window, end: int) -> _Held:
    start = window.engine.first
    ends = []
    if start < end:
        ends = [*_scored_members(window, start, start + 1), *_scored_members(window, end - 1, end)]
    return _Held(window, start, end, ends)


def _scored_members(window: Window, start: int, stop: int) -> Iterator[str]:
    scores = map(repr, window.log.column("value", start, stop).tolist())
    return chain.from_iterable(zip(scores, _members(window, start, stop), strict=True))


def _members(window: Window, start: int, stop: int) -> Iterator[str]:
    """For these log indexes. Each model has its own numbers, so that one's set is never taken for another's."""
    base = window.model << 40
    return map(str, range(base + start, base + stop))


# The list of a calibrator's groups, which lets a reader find their hashes without a scan.
#
# It is a hash with a field for each group that any model has, so a promotion leaves it alone. It is no set, since a
# worker's rights include HDEL but not SREM. Like the other derived keys, a new owner writes it again.


class GroupNames:
    def __init__(self, key: str, core: Core) -> None:
        self.key = key
        self._core = core
        self.listed: set[str] = set()
        """What the key holds, once the last `update` has landed."""
        self.is_unknown = True
        """Whether the key may hold anything, so that the next `update` must replace it."""
        self._touched: set[str] = set()

    def note(self, windows: Iterable[Window]) -> None:
        """These windows have come or gone."""
        self._touched.update(window.group for window in windows if window.group is not None)

    def update(self) -> list[Operation]:
        """The operations that bring the key up to date. There are none unless a name has come or gone."""
        operations: list[Operation] = []
        if self.is_unknown:
            operations.append(("UNLINK", self.key))
            self.is_unknown = False
            self.listed = set()
            self.note(self._core.windows())
        present = {group for group in self._touched if self._exists(group)}
        gone = (self._touched - present) & self.listed
        new = present - self.listed
        self._touched = set()
        self.listed -= gone
        self.listed |= new
        operations += split("HDEL", self.key, sorted(gone))
        operations += set_fields(self.key, ((group.encode(), b"1") for group in sorted(new)))
        return operations

    def _exists(self, group: str) -> bool:
        return any(group in model.groups for model in self._core.models.all)
