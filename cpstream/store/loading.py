"""What a new owner starts from: the stored state, a state that `rebuild` has staged, or an empty core."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from cpstream import codec
from cpstream.config import CalibratorConfig
from cpstream.containers import Log
from cpstream.core.core import Core
from cpstream.core.halves import unpack
from cpstream.core.window import Window
from cpstream.schema import LAST_ID, StreamId, parse_id, spell_id
from cpstream.store import history, journal, migrate, peeking, published, rebuilds, records
from cpstream.store.commits import OnDisk
from cpstream.store.compatibility import (
    StoredSettings,
    check_compatible,
    check_meaning,
    groups_mean_otherwise,
    stored_format,
    stored_settings,
)
from cpstream.store.keys import Keys
from cpstream.store.lease import Lease
from cpstream.store.rebuilds import Asked, Skips
from cpstream.store.records import STAMP, Damaged
from cpstream.store.requests import Refused, request
from cpstream.store.server import Server
from cpstream.store.stream import Held, Position, inspect_stream

_SHAPE_DERIVED_KEYS = {"max_models", "p_values", "group_by", "classes"}


@dataclass
class Rebuilding:
    """Why the state is not simply what was stored: it was damaged, or a rebuild was asked for."""

    damage: str | None
    """What was found, if anything."""
    remedy: str
    is_lossy: bool
    """Whether observations or counters are known to be lost."""
    seen_until: StreamId = (0, 0)
    """The last entry that an earlier owner took, where the state is behind that. It is not recorded twice."""
    asked: list[Asked] = field(default_factory=list)


@dataclass
class Loaded:
    core: Core
    now: float
    """The Redis clock."""
    position: Position = field(default_factory=Position)
    on_disk: OnDisk = field(default_factory=OnDisk)
    rewrite: bool = False
    """Whether the first commit must replace all that is stored."""
    writer: str = ""
    """The worker that made the last commit."""
    rebuilding: Rebuilding | None = None
    skips: Skips = field(default_factory=Skips)
    new_settings: list[str] = field(default_factory=list)
    """The names of those that differ from the stored ones."""
    notes: list[str] = field(default_factory=list)
    """What those cost, for the log."""
    old_hash: Mapping[str, str] = field(default_factory=dict)
    """`current`, as the last owner left it."""
    orphans: set[bytes] = field(default_factory=set)
    """Keys to delete, but for those that belong to one of the core's windows."""


def load(server: Server, keys: Keys, config: CalibratorConfig, lease: Lease) -> Loaded | None:
    """The caller holds the lease, so nothing changes meanwhile. None if it was lost after all. O(stored state)."""
    now = server.time(keys.state)
    old_hash = published.hash_or_nothing(server, keys.current())
    try:
        for operations in journal.unfinished(server, keys):
            if lease.verdict(server.call(lease.fenced(operations, trusts_keys=False))) != "held":
                return None
        if not server.call(request("EXISTS", keys.state, keys.window, keys.pending, keys.current())):
            loaded = Loaded(Core(config, now), now)
            loaded.core.changes.windows[loaded.core.models.live.pooled] = None
        elif rebuilds.due(server, keys, config):
            loaded = _rebuild(server, keys, config, old_hash, damage=None)
            # Renewals beat once a script has landed, so readers go on taking the old hashes, which are sound.
            lease.verdict(server.call(lease.fenced([], trusts_keys=False)))
        else:
            loaded = restore(keys, config, now, read_hashes(server, keys))
            if loaded.rebuilding and not loaded.core.tallies.stream_replaced_at:
                _prefer_the_stream(loaded.rebuilding, inspect_stream(server, keys, config, old_hash))
    except Damaged as damage:
        loaded = _rebuild(server, keys, config, old_hash, str(damage))

    loaded.old_hash = old_hash
    loaded.skips = rebuilds.skipped(server, keys).after(loaded.rebuilding.asked if loaded.rebuilding else [])
    if _may_have_orphans(loaded):
        loaded.orphans = published.derived_keys(server, keys)
    if rebuilds.has_lapsed(server, keys):
        loaded.notes.append("a rebuild has lapsed, since the stream no longer holds all that came after it")
        loaded.orphans.add(keys.rebuild.encode())
    return loaded


def _prefer_the_stream(why: Rebuilding, held: Held) -> None:
    """A stream that is still whole gives everything back, which beats going on without some groups."""
    if held.is_whole:
        raise Damaged(why.damage)


def read_hashes(server: Server, keys: Keys) -> migrate.Hashes:
    return migrate.Hashes(*(read_hash(server, key) for key in (keys.state, keys.window, keys.pending)))


def read_hash(server: Server, key: str) -> dict[bytes, bytes]:
    stored: dict[bytes, bytes] = {}
    try:
        for flat in server.scan_hash(key):
            stored.update(zip(flat[::2], flat[1::2], strict=True))
    except Refused as refusal:
        if "WRONGTYPE" in str(refusal):
            raise Damaged(f"{key} is not a hash") from None
        raise
    return stored


def restore(keys: Keys, config: CalibratorConfig, now: float, hashes: migrate.Hashes) -> Loaded:
    """Groups that are not whole are left out, as `rebuilding` says. Other damage raises."""
    if not hashes.state:
        raise Damaged(f"{keys.state} is missing")
    version = stored_format(hashes.state, keys)
    stored = stored_settings(hashes.state, keys)
    check_meaning(stored.config, config, keys, waiting=0)
    state, pages, pending = migrate.hashes(hashes, version)
    head = records.load_record(state, records.HEAD)
    records.check_parts(keys, head, [state.get(STAMP), pages.get(STAMP), pending.pop(STAMP, None)], len(pending))

    loaded = Loaded(Core(config), now, Position(**head["position"]), writer=head["writer"])
    loaded.on_disk = OnDisk({}, head["stamps"][1], head["stamps"][2], has_settings=stored.config == config)
    loaded.rewrite = version < records.FORMAT
    windows = []
    for name in state:
        if name.startswith(records.WINDOW_PREFIX):
            try:
                windows.append(_window(loaded, *records.load_window(records.unseal(state, name), pages)))
            except Damaged:
                if name.count(b":") == 1:  # a pooled window
                    raise

    record = codec.unpack(records.unseal(state, records.CORE))
    pooled = {model["serial"] for model in record["models"]["all"]}
    if not pooled <= {window.serial for window in windows}:
        raise Damaged("a pooled window is missing or altered")
    lost = head["windows"] - len(windows)
    if lost:
        cause = f"{lost} of {head['windows'] - len(pooled)} groups are not whole"
        loaded.rebuilding = Rebuilding(cause, "they start empty, and the rest is kept", is_lossy=True)
        loaded.rewrite = True
    _fill(loaded, keys, stored, record, windows, {key: records.unseal(pending, key) for key in pending})
    return loaded


def _window(loaded: Loaded, record: Mapping[str, Any], logs: Sequence[Log]) -> Window:
    extents = {log.name: records.extent_of(log) for log in logs}
    window = Window.restore(loaded.core.config, record)
    loaded.on_disk.extents[window.serial] = extents
    packer = codec.Packer()
    packer.pack(window)
    if any(log.name not in packer.logs or packer.logs[log.name].names != log.names for log in logs):
        loaded.rewrite = True  # since the settings have changed what its pages hold
    return window


def _fill(
    loaded: Loaded,
    keys: Keys,
    stored: StoredSettings,
    record: Mapping[str, Any],
    windows: list[Window],
    halves: Mapping[bytes, bytes],
) -> None:
    """Give the core a state that was made under the `stored` settings, less what its own make meaningless."""
    core = loaded.core
    config = core.config
    groups = sum(window.group is not None for window in windows)
    if groups and groups_mean_otherwise(stored.config, config):
        windows = [window for window in windows if window.group is None]
        loaded.rewrite = True
        loaded.notes.append(f"its groups mean something else under the new settings, so all {groups} start empty")
    if halves and stored.config.class_names != config.class_names:  # a remembered label is an index of the old list
        halves = {key: half for key, half in halves.items() if not unpack(half, 0).is_finished}
        loaded.rewrite = True

    core.restore(record, windows, halves, loaded.now)
    check_meaning(stored.config, config, keys, core.count_waiting())
    expired = core.tallies.expired - record["tallies"].get("expired", 0)
    if core.join is None and expired:
        loaded.notes.append(f"label_timeout is no longer set, so {expired} halves stop waiting")
    loaded.new_settings = stored.changes(config)
    if loaded.new_settings:
        core.changes.windows.update(dict.fromkeys(core.windows()))


def _may_have_orphans(loaded: Loaded) -> bool:
    stopped_mirroring = "p_values" in loaded.old_hash and not loaded.core.config.p_values
    is_of_another_time = loaded.old_hash.get("last_id", "0-0") != spell_id(loaded.core.last_id)  # as after a restore
    has_other_keys = not _SHAPE_DERIVED_KEYS.isdisjoint(loaded.new_settings)
    return loaded.rebuilding is not None or stopped_mirroring or is_of_another_time or has_other_keys


def _rebuild(
    server: Server, keys: Keys, config: CalibratorConfig, old_hash: Mapping[str, str], damage: str | None
) -> Loaded:
    """The state that `rebuild` has staged or, for want of one, an empty core to be filled from the stream."""
    asked = rebuilds.due(server, keys, config)
    if asked:
        check_compatible(server, keys, config)
    loaded = Loaded(Core(config), server.time(keys.state), rewrite=True)
    held = inspect_stream(server, keys, config, old_hash)
    skips = [skip for one in asked for skip in one.skip]
    has_new_settings = any(one.settings is not None for one in asked)
    staged = rebuilds.staged(server, keys) if asked else None
    if staged is None:
        may_differ = bool(skips or rebuilds.skipped(server, keys).ranges or has_new_settings)
        loaded.core = empty_core(server, keys, config, old_hash, held, may_differ)
    else:
        loaded.position = staged.position
        record, windows, halves = codec.unpack(staged.core)
        staged = staged._replace(core=b"")  # so that a large state's earlier forms are freed
        halves = dict(halves)
        made_under = StoredSettings(staged.config, list(CalibratorConfig.model_fields))
        _fill(loaded, keys, made_under, record, [Window.restore(config, window) for window in windows], halves)

    remedy = "rebuilding everything from the stream"
    if not held.is_whole:
        remedy += ", which has been trimmed or replaced, so windows may be shorter and counters start again"
    if skips:
        remedy += "; skipping " + ", ".join(map(str, skips))
    if has_new_settings:
        remedy += f"; under the settings of revision {config.revision}"
    is_lossy = any(one.is_lossy for one in asked) or (staged is None and damage is not None and not held.is_whole)
    loaded.rebuilding = Rebuilding(damage, remedy, is_lossy, _seen_until(server, keys, old_hash, damage), asked)
    return loaded


def _seen_until(server: Server, keys: Keys, old_hash: Mapping[str, str], damage: str | None) -> StreamId:
    """How far earlier owners have read. If that is unknown, every entry counts as seen."""
    with suppress(Refused, Damaged, KeyError, ValueError):
        return parse_id(old_hash["last_id"] if damage else peeking.head(server, keys)["position"]["cursor"])
    return LAST_ID


def empty_core(
    server: Server, keys: Keys, config: CalibratorConfig, old_hash: Mapping[str, str], held: Held, may_differ: bool
) -> Core:
    """The start of a rebuild, with the little that outlasts one.

    `may_differ` is whether some entries will be left out, or read under other settings.
    """
    core = Core(config, server.time(keys.state))
    core.tallies.stream_replaced_at = held.replaced_at
    with suppress(KeyError, ValueError):
        core.tallies.lossy_rebuilds = int(old_hash["lossy_rebuilds"])
        core.tallies.lossy_rebuild_at = float(old_hash["lossy_rebuild_at"])
    # Of several models the first to be named becomes live, so an entry that is left out may be what chose it.
    if not held.is_whole or (may_differ and config.max_models > 1):
        name = _first_live_model(server, keys, old_hash, held)
        if name is not None:
            core.models.create(name, 0.0)
    return core


def _first_live_model(server: Server, keys: Keys, old_hash: Mapping[str, str], held: Held) -> str | None:
    """The model that was live before the stream's first entry, if that is known. It may have no name."""
    live_now = old_hash.get("model", "")
    if not live_now:
        has_others = old_hash.get("models", "[]") != "[]"
        return "" if has_others else None
    first_id = held.first_id
    if first_id is None or held.replaced_at:
        return live_now
    try:
        changes = list(history.read(server, keys))
        return history.live_after(changes, lambda change: parse_id(change["id"]) < first_id, live_now) or None
    except (Refused, KeyError, ValueError):  # the record of changes is damaged too
        return live_now
