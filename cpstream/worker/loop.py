"""The worker's loop: settle who owns what, wait for entries, give each calibrator that has some a turn."""

import gc
import logging
import os
import secrets
import socket
import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from cpstream.config import CalibratorConfig
from cpstream.config_file import Config
from cpstream.errors import ConfigError, Unavailable
from cpstream.schema import parse_id
from cpstream.store import inspection, loading, roster
from cpstream.store.address import Address
from cpstream.store.compatibility import check_compatible
from cpstream.store.keys import Keys, workers_key
from cpstream.store.lease import Lease, Outranked, release
from cpstream.store.requests import Denied, Refused, Request, request
from cpstream.store.server import Server
from cpstream.store.stream import Waiter
from cpstream.worker.fleet import Fleet
from cpstream.worker.metrics import Status
from cpstream.worker.renewer import Claim, LeaseRenewer
from cpstream.worker.reporting import ThrottledLog
from cpstream.worker.runner import Runner, Shared, TimeBudget
from cpstream.worker.turns import take_turns

logger = logging.getLogger(__name__)

_WAIT = 0.25  # the longest that the loop goes without looking up, and between tries for a lease
_BACK_OFF = 5.0  # how long a calibrator that failed is left to others
_MOST_DELAY = 0.8  # of `publish_interval`, from an event's arrival to the end of the round that publishes it
_MOST_REST = 50  # times as long as a round took, beyond which a rest saves too little
_STOP_SECONDS = 10.0  # for bringing the hashes up to date before the worker stops


class Worker:
    """All its attributes belong to the thread that calls `run`. The renewer's thread takes copies, through `_claim`."""

    def __init__(self, config: Config, address: Address, prefix: str, config_path: Path | None = None) -> None:
        self._prefix = prefix
        self._id = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(2)}"
        self._server = Server(address)
        self._log = ThrottledLog()
        self.status = Status()
        self._waiter = Waiter(self._server)
        self._fleet = Fleet(config, config_path, address, prefix, self._log)
        interval = config.worker.publish_interval
        self._shared = Shared(self._server, self._id, interval, self.status, self._log, TimeBudget())
        self._runners: dict[str, Runner] = {}
        self._loads: dict[str, Future[Runner | None]] = {}
        self._leases: dict[str, Lease] = {}  # of the runners and the loads
        self._retry_at: dict[str, float] = {}
        self._backed_off: dict[str, float] = {}  # calibrators to leave to others, each until a time
        self._failures: dict[str, str] = {}
        self._next_round_at = 0.0
        self._stopping = False
        self._adopt_plan()
        self._renewer = renewer = LeaseRenewer(address, prefix, self._id, self._claim, self.status, self._log)
        self.status.is_redis_up = lambda: renewer.redis_up

    def stop(self) -> None:
        """Ask `run` to return. It takes no lock, so a signal handler may call it."""
        self._stopping = True

    def reload(self) -> None:
        """Ask for the settings file to be read again. A signal handler may call this too."""
        self._fleet.reload()

    def run(self) -> None:
        """Work until `stop`. Only at the start does it raise, for what waiting would not mend."""
        if not self._await_redis():
            return
        logger.info("worker %s is using Redis at %s", self._id, self._server.address)
        self._renewer.start()
        self._fleet.start()
        with ThreadPoolExecutor(2, "loader") as loader, ThreadPoolExecutor(1, "reader") as helper:
            try:
                while not self._stopping:
                    self._settle(loader)
                    self._take_turns(self._wait(), helper)
                self._finish()
            finally:
                self._fleet.stop()
                loader.shutdown(cancel_futures=True)
                self._renewer.stop()
                self._server.close()
        logger.info("worker %s has stopped", self._id)

    def _await_redis(self) -> bool:
        while not self._stopping:
            self.status.turned_at = time.monotonic()
            try:
                self._server.call(Request(workers_key(self._prefix), ("TIME",)))
                inspection.check_version(self._server)
                for name, config in self._plan.calibrators.items():
                    check_compatible(self._server, Keys(self._prefix, name), config)
                return True
            except (Denied, Refused):
                raise
            except Unavailable as error:
                self.status.redis_problem = str(error)
                self._log.warn("away", f"{error}; waiting for it")
                time.sleep(_WAIT)
        return False

    def _claim(self) -> Claim:
        plan = self._plan
        now = time.monotonic()
        wants = {
            name: config.revision for name, config in plan.calibrators.items() if self._backed_off.get(name, 0) < now
        }
        return Claim(wants, self._leases.copy(), plan.config.worker.lease)

    def _adopt_plan(self) -> None:
        plan = self._fleet.plan
        self._plan = plan
        self._shared.publish_interval = plan.config.worker.publish_interval
        self.status.configure(plan.calibrators)
        self.status.turned_away = plan.turned_away
        for name in list(self._runners):
            self._drop_if_outdated(name)
        for times in (self._retry_at, self._backed_off):
            for name in times.keys() - plan.calibrators.keys():
                del times[name]
        for name in self._failures.keys() - plan.calibrators.keys():
            self._log.over((name, self._failures.pop(name)))

    def _drop_if_outdated(self, name: str) -> None:
        """New settings take effect by loading again. The lease is kept meanwhile, so nobody else takes it."""
        wanted = self._plan.calibrators.get(name)
        if wanted is None:
            self._hand_over(name, "it is no longer in the settings, or its stream has gone")
        elif wanted != self._runners[name].config:
            del self._runners[name]
            self._retry_at[name] = 0

    def _settle(self, loader: ThreadPoolExecutor) -> None:
        """Bring what this worker runs into line with its share."""
        now = time.monotonic()
        self.status.turned_at = now
        if self._fleet.plan is not self._plan:
            self._adopt_plan()
        self.status.reloaded_well = self._fleet.reloaded_well
        for name in self._renewer.held_by_others & self.status.calibrators.keys():
            self.status.calibrators[name].failed_by = None
        share = self._renewer.share
        for name in [name for name, load in self._loads.items() if load.done()]:
            self._retry_at[name] = now + _WAIT
            self._start(name, self._loads.pop(name))
        for name, runner in list(self._runners.items()):
            if not runner.lease.held:
                if self._renewer.redis_up:
                    logger.warning("%s: the lease was lost, or a command took it; the next owner loads again", name)
                self._drop(name)
            elif share is not None and name not in share:
                self._hand_over(name, "handed over to another worker")
        for name in self._leases.keys() - self._runners.keys() - self._loads.keys() - (share or set()):
            self._hand_over(name, "handed over to another worker")
        if share is not None and self._renewer.redis_up:
            for name in sorted(share - self._runners.keys() - self._loads.keys()):
                config = self._plan.calibrators.get(name)
                if config and self._retry_at.get(name, 0) <= now:
                    self._loads[name] = loader.submit(self._take, name, config, self._new_lease(name))

    def _new_lease(self, name: str) -> Lease:
        """One that is still held, from before new settings, is used again."""
        if name not in self._leases or not self._leases[name].held:
            self._leases[name] = Lease(Keys(self._prefix, name))
        return self._leases[name]

    def _take(self, name: str, config: CalibratorConfig, lease: Lease) -> Runner | None:
        """Runs on a loader thread, and changes nothing of the worker's."""
        keys = Keys(self._prefix, name)
        plan = self._plan
        if not (lease.held or lease.acquire(self._server, self._id, config.revision, plan.config.worker.lease)):
            return None
        if name not in plan.config.calibrators and not self._server.call(request("EXISTS", keys.events)):
            return None  # a pattern found it, and it has been dropped since
        if self._fleet.has_other_settings_for(name, config) and not self._server.call(request("EXISTS", keys.state)):
            self._log.warn((name, "dropped"), f"{name}: it starts afresh once the new settings are in force", 60)
            return None
        loaded = loading.load(self._server, keys, config, lease)
        if loaded is None:
            return None
        roster.register(self._server, self._prefix, [name])
        return Runner(self._shared, keys, lease, loaded)

    def _start(self, name: str, load: Future[Runner | None]) -> None:
        try:
            runner = load.result()
            if runner and name in self._plan.calibrators:
                runner.start()
                self._runners[name] = runner
                self._drop_if_outdated(name)
            else:
                self._release(self._drop(name))
        except Exception as error:
            self._fail(name, error)

    def _wait(self) -> list[Runner]:
        """The calibrators that need a turn, as soon as there is one."""
        now = time.monotonic()
        if now < self._next_round_at and all(runner.due_at for runner in self._runners.values()):
            time.sleep(min(self._next_round_at - now, _WAIT))
            return []
        due = []
        later = []
        for runner in self._runners.values():
            if runner.due_at <= now or (runner.lease.keys_look_damaged and not runner.is_writing):
                due.append(runner)
            else:
                later.append(runner)

        seconds = 0.0 if due else self._longest_wait(later, now)
        idle = {runner.reader: runner for runner in later if not runner.is_writing}  # the others are paused
        if not idle:
            time.sleep(seconds)
            return due
        due += [idle[reader] for reader in self._waiter.wait(list(idle), seconds)]
        if not due and self._waiter.polls:
            time.sleep(min(seconds, self._shared.publish_interval / 2))
        return due

    def _longest_wait(self, later: Iterable[Runner], now: float) -> float:
        is_starting = bool(self._loads) or self._renewer.share is None
        return min([0.01 if is_starting else _WAIT, *(runner.due_at - now for runner in later)])

    def _take_turns(self, runners: list[Runner], helper: ThreadPoolExecutor) -> None:
        new = [runner for runner in runners if not runner.has_committed]
        idle_seconds = max(1.0, 0.05 * len(self._runners))  # a stream that was replaced wakes nobody
        began = time.monotonic()
        gc.disable()  # a read makes two lists an entry and frees them all by counting, so it would look in vain
        try:
            failures = take_turns(self._shared, runners, helper, idle_seconds)
        finally:
            gc.enable()
        if any(runner.found_entries for runner in runners):
            self._plan_next_round(began)
        for runner, error in failures.items():
            self._fail(runner.name, error)
            error.__traceback__ = None  # whose frames hold the failures, and that cycle would keep the runner alive
        for runner in new:
            if runner.has_committed:
                logger.info("%s: publishing, from stream ID %s", runner.name, runner.reader.position.cursor)
                self._log.over((runner.name, self._failures.pop(runner.name, "")))
                if self._renewer.redis_up:
                    self._log.over("away")
        share = self._renewer.share
        if not self.status.started and share is not None:
            is_writing = any(runner.is_writing and not runner.has_committed for runner in self._runners.values())
            self.status.started = self._retry_at.keys() >= share & self._plan.calibrators.keys() and not is_writing

    def _plan_next_round(self, began: float) -> None:
        """A commit costs far more than an event does. So under steady traffic, events gather between rounds."""
        took = time.monotonic() - began
        self._next_round_at = began + min(_MOST_DELAY * self._shared.publish_interval - took, _MOST_REST * took)

    def _finish(self) -> None:
        deadline = time.monotonic() + _STOP_SECONDS
        for name, runner in list(self._runners.items()):
            try:
                runner.finish(deadline)
            except Exception as error:
                self._fail(name, error)

    def _hand_over(self, name: str, why: str) -> None:
        """Whatever it had not committed, the next owner does again."""
        self._release(self._drop(name))
        logger.info("%s: %s", name, why)

    def _fail(self, name: str, error: Exception) -> None:
        """One calibrator's trouble drops its runner, and nothing else."""
        runner = self._runners.get(name)
        lease = self._drop(name)
        if isinstance(error, Unavailable) and not isinstance(error, Refused):
            self._log.warn("away", f"{error}; waiting for it")
            self._retry_at[name] = time.monotonic() + _WAIT
            return
        self._retry_at[name] = time.monotonic() + _BACK_OFF
        self._backed_off[name] = self._retry_at[name]
        self._release(lease)
        if isinstance(error, Refused | Outranked | ConfigError):
            self._failures[name] = str(error)
            self._log.warn((name, str(error)), f"{name}: not running it for now: {error}")
        else:
            self._report_unexpected(name, error, runner)

    def _report_unexpected(self, name: str, error: Exception, runner: Runner | None) -> None:
        """There is no runner if the error came while the calibrator was being loaded."""
        problem = f"unexpected {type(error).__name__}"
        self._failures[name] = problem
        where = runner.whereabouts() if runner else "while loading it"
        self._log.warn((name, problem), f"{name}: not running it for now: {problem} {where}", trace=error)
        if name in self.status.calibrators:
            self.status.calibrators[name].failed_by = parse_id(runner.reader.position.cursor) if runner else (0, 0)

    def _release(self, lease: Lease | None) -> None:
        if lease and lease.held:
            release(self._server, [lease])

    def _drop(self, name: str) -> Lease | None:
        self._runners.pop(name, None)
        if name in self.status.calibrators:
            self.status.calibrators[name].is_owned = lambda: False
        return self._leases.pop(name, None)
