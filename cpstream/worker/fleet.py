"""The threads that keep the list of calibrators current: one follows the settings file, and one looks for streams."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cpstream.config import CalibratorConfig
from cpstream.config_file import Config, parse_config, read_file
from cpstream.errors import ConfigError, Unavailable
from cpstream.store import inspection
from cpstream.store.address import Address
from cpstream.store.compatibility import check_compatible
from cpstream.store.keys import Keys
from cpstream.store.requests import Refused, request
from cpstream.store.server import Server
from cpstream.wording import first_few
from cpstream.worker.reporting import ThrottledLog

logger = logging.getLogger(__name__)

_TICK = 0.2
_READ_FILE_EVERY = 1.0
_SCAN_PAUSE = 0.005  # between two SCANs, so that a large keyspace keeps Redis busy for a small share of its time
_SCAN_EVERY = 4.0
_NOTHING = object()


class Plan(NamedTuple):
    """What should be running. It is replaced whole, and never changed."""

    config: Config
    calibrators: Mapping[str, CalibratorConfig]
    """Those that the settings name, and those that a pattern has found."""
    turned_away: Mapping[str, int]


class _Blocked(NamedTuple):
    """A valid file that can't be put in force, because of what these calibrators have stored."""

    config: Config
    names: frozenset[str]


class Fleet:
    """`plan` is replaced under a lock by either thread. `reloaded_well` and `_blocked` are the file thread's alone."""

    def __init__(self, config: Config, path: Path | None, address: Address, prefix: str, log: ThrottledLog) -> None:
        self._path = path if path and path.is_file() else None  # a pipe can be read only once
        self._prefix = prefix
        self._log = log
        self._server = Server(address, timeout=5)
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._streams: dict[str, bool] = {}  # the names that match a pattern, and whether each has stored state
        self._asked = False
        self._scan_now = False
        self._blocked: _Blocked | None = None
        self.plan = Plan(config, config.calibrators, dict.fromkeys(config.patterns, 0))
        self.reloaded_well = True

    def start(self) -> None:
        for name, step in (("settings", self._follow_file), ("discovery", self._look_for_streams)):
            threading.Thread(target=self._repeat, args=(step,), name=name, daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def reload(self) -> None:
        """Read the file again soon. It takes no lock, so a signal handler may call it."""
        self._asked = True

    def has_other_settings_for(self, name: str, config: CalibratorConfig) -> bool:
        """Whether `config` is outdated, or is in force only because the calibrator's stored state blocks the file."""
        blocked = self._blocked
        return (blocked is not None and name in blocked.names) or self.plan.calibrators.get(name) != config

    def _repeat(self, step: Callable[[], None]) -> None:
        while not self._stopping.is_set():
            try:
                step()
            except Exception:
                self._log.warn("fleet", "unexpected error while keeping the list of calibrators", 60, trace=True)
                self._stopping.wait(_SCAN_EVERY)

    def _follow_file(self) -> None:
        """Reload once the file's bytes have changed and then stayed the same for one tick. A swapped symlink counts.

        The first look always loads the file, since it may have changed while the worker waited for Redis.
        """
        judged: object = _NOTHING  # the bytes that were last put in force or refused
        read_at = 0.0
        previous = None
        while not self._stopping.wait(_TICK):
            asked = self._asked
            self._asked = False
            if self._path is None:
                if asked:
                    logger.info("there is no settings file to read again")
                continue
            is_settled = previous == judged
            if is_settled and not asked and time.monotonic() - read_at < _READ_FILE_EVERY:
                continue
            read_at = time.monotonic()
            data = _bytes_of(self._path)
            if asked or (data != judged and data == previous):
                was_judged = self._try_file(self._path, data, asked)
                judged = data if was_judged else _NOTHING
            elif data == judged and self._blocked is not None:
                self._try_again(self._path, self._blocked.config)
            previous = data

    def _try_file(self, path: Path, data: bytes | None, asked: bool) -> bool:
        """Put these bytes of the file in force, or say why not. False means to try again, as Redis is away."""
        try:
            if data is None:
                data = read_file(path)  # which says why it can't be read
            if not data.strip() and self.plan.config != Config():  # as a file is while it is being written
                raise ConfigError(f"{path} is empty")
            config = parse_config(data, path)
        except ConfigError as error:
            self._refuse(str(error), None)
            return True
        try:
            conflicts = self._conflicts(config)
        except Unavailable as error:
            self._log.warn("reload", f"the settings can't be checked yet, and the old ones stay in force: {error}")
            self.reloaded_well = False
            return False
        if conflicts:
            still_blocked = frozenset[str]()
            if self._blocked is not None and self._blocked.config == config:
                still_blocked = self._blocked.names  # one that has been dropped goes on waiting for the others
            self._refuse(conflicts[min(conflicts)], _Blocked(config, still_blocked.union(conflicts)))
        else:
            self._put_in_force(path, config, asked)
        return True

    def _try_again(self, path: Path, config: Config) -> None:
        """The stored state that blocked these settings may have been dropped since."""
        with suppress(Unavailable):
            if not self._conflicts(config):
                self._put_in_force(path, config, asked=False)

    def _refuse(self, why: str, blocked: _Blocked | None) -> None:
        logger.error("the settings were not reloaded, and the old ones stay in force: %s", why)
        self._blocked = blocked
        self.reloaded_well = False

    def _put_in_force(self, path: Path, config: Config, asked: bool) -> None:
        old = self.plan
        self._log.over("reload")
        if config != old.config or asked or not self.reloaded_well:
            logger.info("the settings were reloaded from %s", path)
        for warning in sorted(set(config.warnings()) - set(old.config.warnings())):
            logger.warning("%s", warning)
        self._replan(config=config)
        self._blocked = None
        self.reloaded_well = True
        if config != old.config:
            self._scan_now = True

    def _conflicts(self, config: Config) -> dict[str, str]:
        """By calibrator, why these settings may not be used on what it has stored."""
        running = self.plan.calibrators
        conflicts = {}
        for name in {*config.calibrators, *running}:
            try:
                self._check(name, running.get(name), config.settings_for(name))
            except ConfigError as error:
                conflicts[name] = str(error)
        return conflicts

    def _check(self, name: str, old: CalibratorConfig | None, new: CalibratorConfig | None) -> None:
        if new is not None and new != old:
            stored = check_compatible(self._server, Keys(self._prefix, name), new)
            if old is not None and new.revision < stored <= old.revision:
                raise ConfigError(
                    f"{name} is stored with revision {stored}, so its revision can't go back to {new.revision}"
                )

    def _look_for_streams(self) -> None:
        """One pass over the keyspace, and then a rest."""
        self._scan_now = False
        if self.plan.config.patterns:
            found = self._scan()
            # A scan misses what is on a node that is away, and may miss a key that is moving between nodes.
            unseen = {name: Keys(self._prefix, name).events for name in self._streams.keys() - found}
            found |= {name for name, exists in self._exist(unseen).items() if exists}
            self._replan(streams=self._with_state(found))
        rested_at = time.monotonic() + _SCAN_EVERY
        while not self._scan_now and time.monotonic() < rested_at:
            if self._stopping.wait(_TICK):
                return

    def _scan(self) -> set[str]:
        """The names of the events streams that match a pattern, as far as Redis tells."""
        found: set[str] = set()
        try:
            for names in inspection.stream_names(self._server, self._prefix):
                found.update(filter(self.plan.config.pattern_for, names))
                if self._stopping.wait(_SCAN_PAUSE):
                    break
        except Refused as error:
            self._log.warn("scan", f"patterns can find no streams: {error}", 600)
        except Unavailable:
            pass  # which the renewer and the calibrators report
        return found

    def _with_state(self, names: Iterable[str]) -> dict[str, bool]:
        """For each name that matches a pattern, whether it has stored state.

        Redis is asked only about a pattern with too many streams. The others' names all get False.
        """
        config = self.plan.config
        streams: dict[str, bool] = {}
        for pattern, matching in _by_pattern(config, names).items():
            if len(matching) > config.patterns[pattern].max_calibrators:
                streams |= self._exist({name: Keys(self._prefix, name).state for name in matching})
            else:
                streams |= dict.fromkeys(matching, False)
        return streams

    def _exist(self, keys: Mapping[str, str]) -> dict[str, bool]:
        """By calibrator, whether its key exists. If Redis doesn't answer, a calibrator in the plan counts as yes."""
        requests = [request("EXISTS", key) for key in keys.values()]
        replies = []
        for start in range(0, len(requests), 1000):
            replies += self._server.call_all(requests[start : start + 1000])
        exists = {}
        for name, reply in zip(keys, replies, strict=True):
            if isinstance(reply, int):
                exists[name] = reply == 1
            else:
                exists[name] = name in self.plan.calibrators
        return exists

    def _replan(self, config: Config | None = None, streams: dict[str, bool] | None = None) -> None:
        """Replace the plan, for new settings or newly found streams."""
        with self._lock:
            old = self.plan
            config = config or old.config
            if streams is None:
                # A calibrator that loses its own table to a pattern runs on until the next scan.
                now_matched = {name: True for name in old.config.calibrators if config.pattern_for(name)}
                streams = self._streams | now_matched
            self._streams = streams
            plan = _plan(config, streams, old)
            if plan != old:
                self.plan = plan


def _plan(config: Config, streams: Mapping[str, bool], old: Plan) -> Plan:
    """The calibrators to run. It warns when a pattern turns more away than it did in the old plan.

    Under a cap, those with stored state come first and then the rest by name, so that all workers agree.
    """
    calibrators = dict(config.calibrators)
    turned_away = {}
    matching = _by_pattern(config, sorted(streams, key=lambda name: (not streams[name], name)))
    for pattern, (settings, most) in config.patterns.items():
        calibrators |= dict.fromkeys(matching[pattern][:most], settings)
        refused = matching[pattern][most:]
        turned_away[pattern] = len(refused)
        if len(refused) > old.turned_away.get(pattern, 0):
            names = first_few(refused)
            logger.warning("%s has its max_calibrators of %d, so these are turned away: %s", pattern, most, names)
    return Plan(config, calibrators, turned_away)


def _by_pattern(config: Config, names: Iterable[str]) -> defaultdict[str, list[str]]:
    matching = defaultdict(list)
    for name in names:
        pattern = config.pattern_for(name)
        if pattern:
            matching[pattern].append(name)
    return matching


def _bytes_of(path: Path) -> bytes | None:
    with suppress(OSError):
        return path.read_bytes()
    return None
