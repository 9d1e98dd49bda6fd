"""The thread that keeps a worker's place: its notice on the roster, and its leases.

It does nothing slow, so neither a long load nor a flooded calibrator can cost the worker a lease.
"""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from cpstream.errors import Unavailable
from cpstream.store import inspection, roster
from cpstream.store.address import Address
from cpstream.store.lease import Lease, release, renew
from cpstream.store.roster import Notice
from cpstream.store.server import Server
from cpstream.worker.metrics import Status
from cpstream.worker.reporting import ThrottledLog

logger = logging.getLogger(__name__)

_TICK = 0.3
_INSPECT_EVERY = 5.0


class Claim(NamedTuple):
    """What the loop asks to have kept up."""

    wants: Mapping[str, int]
    """The calibrators that this worker could run, each with its revision."""
    leases: Mapping[str, Lease]
    seconds: float
    """The setting `lease`."""


class LeaseRenewer:
    """Its thread alone writes its public attributes. It asks the loop for a fresh `Claim` at each tick."""

    def __init__(
        self, address: Address, prefix: str, worker: str, claim: Callable[[], Claim], status: Status, log: ThrottledLog
    ) -> None:
        self._address = address
        self._prefix = prefix
        self._worker = worker
        self._claim = claim
        self._status = status
        self._log = log
        self._seconds = claim().seconds
        self._server = self._connect()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="renewer", daemon=True)
        self._notices: dict[str, roster.Notice] = {}
        self._concerns: set[str] = set()
        self._renewed_at = 0.0
        self._inspected_at = 0.0
        self.redis_up = False
        self.held_by_others: frozenset[str] = frozenset()
        """The calibrators whose leases other workers say that they hold."""
        self.share: frozenset[str] | None = None
        """What this worker should run. None until it has heard from Redis."""

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Give up every lease and leave the roster, so that others take over at once."""
        self._stopping.set()
        self._thread.join()
        if self.redis_up:
            release(self._server, list(self._claim().leases.values()))
            with suppress(Unavailable):
                roster.announce(self._server, self._prefix, self._worker, roster.Notice({}, []), 0)
        self._server.close()

    def _connect(self) -> Server:
        """One silent node of a cluster must not take so long that the leases on the others run out."""
        return Server(self._address, timeout=min(max(self._seconds / 4, 0.5), 5))

    def _run(self) -> None:
        while True:
            try:
                if self._status.alive:  # a stalled worker lets its leases go
                    self._tick(self._claim())
            except Unavailable as error:
                self._status.redis_problem = str(error)
                self.redis_up = False
                self._log.warn("away", f"{error}; waiting for it")
            except Exception:
                self._log.warn("renewer", "unexpected error while renewing leases", 60, trace=True)
            if self._stopping.wait(min(_TICK, self._seconds / 5)):
                return

    def _tick(self, claim: Claim) -> None:
        now = time.monotonic()
        leases = {name: lease for name, lease in claim.leases.items() if lease.held}
        if claim.seconds != self._seconds:  # the settings were reloaded
            self._server.close()
            self._seconds = claim.seconds
            self._renewed_at = 0.0
            self._server = self._connect()
        if now - self._renewed_at >= min(claim.seconds / 5, 2):
            self._renewed_at = now
            renew(self._server, list(leases.values()), claim.seconds)

        notice = roster.Notice(claim.wants, sorted(leases))
        notices = roster.announce(self._server, self._prefix, self._worker, notice, claim.seconds)
        if notices != self._notices:
            self._notices = notices
            self.share = frozenset(name for name, worker in assign(notices).items() if worker == self._worker)
            others = [notice for worker, notice in notices.items() if worker != self._worker]
            self.held_by_others = frozenset(name for notice in others for name in notice.holds)
        if not self.redis_up and self._log.over("away"):
            logger.info("Redis at %s answers again", self._server.address)
        self.redis_up = True

        if now - self._inspected_at >= _INSPECT_EVERY:
            self._inspected_at = now
            with suppress(Unavailable):  # one node of a cluster; its calibrators say so
                self._inspect(list(leases))

    def _inspect(self, names: list[str]) -> None:
        roster.register(self._server, self._prefix, names)  # in case the set was deleted
        concerns = inspection.concerns(self._server)
        for concern in concerns - self._concerns:
            self._log.warn(concern, concern, again_after=600)
        self._concerns = concerns


# Who should run what. Every worker works this out from the same notices, so none has to lead.


def assign(notices: Mapping[str, Notice]) -> dict[str, str]:
    """Each calibrator's worker: one with its highest revision, evenly to within one, moving few.

    >>> wants = {"a": 0, "b": 0, "c": 0}
    >>> assign({"old": Notice(wants, holds=["a", "b", "c"]), "new": Notice(wants, holds=[])})
    {'a': 'new', 'b': 'old', 'c': 'old'}
    """
    workers = sorted(notices)
    holders = {name: worker for worker in workers for name in notices[worker].holds}
    able: dict[str, list[str]] = {}
    for name in sorted({name for notice in notices.values() for name in notice.wants}):
        revisions = {worker: notices[worker].wants.get(name, -1) for worker in workers}
        best = max(revisions.values())
        able[name] = [worker for worker in workers if revisions[worker] == best]

    owners = {name: holders[name] for name in able if holders.get(name) in able[name]}
    load = dict.fromkeys(workers, 0)
    for worker in owners.values():
        load[worker] += 1
    free = sorted(able.keys() - owners.keys(), key=lambda name: (len(able[name]), name))
    for name in free:
        owners[name] = min(able[name], key=load.__getitem__)
        load[owners[name]] += 1

    moved = True
    while moved:  # each move lowers the sum of the squared loads, so this ends
        moved = False
        for name in able:
            idlest = min(able[name], key=load.__getitem__)
            owner = owners[name]
            if load[owner] - load[idlest] > 1 and load[owner] == max(map(load.__getitem__, able[name])):
                load[owner] -= 1
                load[idlest] += 1
                owners[name] = idlest
                moved = True
    return owners
