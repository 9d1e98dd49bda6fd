"""The right to write one calibrator's keys, for a while.

A lease has a random token, new at every acquisition, and counts the scripts that it has run. The commit script checks
both, so neither a frozen worker nor a Redis that was wound back by a failover can fork a calibrator's history.
"""

import secrets
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple, cast

import msgpack

from cpstream.schema import spell
from cpstream.store.keys import Keys
from cpstream.store.operations import Operation
from cpstream.store.requests import Request, Script
from cpstream.store.server import Server

_ACQUIRE = Script("acquire", "allow-oom")
_RENEW = Script("renew", "allow-oom")
_COMMIT = Script("commit", "allow-oom")  # a full server must not block the commit that would drain it

Verdict = Literal["held", "paused", "damaged", "lost"]


class Outranked(Exception):
    """The stored revision is higher than ours."""


class _Renewal(NamedTuple):
    """What Redis said when the lease was last taken or extended."""

    good_until: float = 0.0
    verdict: Verdict = "held"
    scripts: int = 0
    """How many had landed by then."""
    heartbeat_at: float = 0.0


class Lease:
    """The thread that renews it replaces `_renewal`. All else is written only by the thread that commits."""

    def __init__(self, keys: Keys) -> None:
        self._keys = [keys.lease, keys.state, keys.window, keys.pending, keys.current(), keys.keep, keys.rebuild]
        self._token = secrets.token_hex(16)
        self._renewal = _Renewal()
        self._scripts = 0
        self._committed_at = 0.0
        self._given_up = False
        self.read_until = 0.0
        """The stream's time up to which the holder has read, or 0 if it has caught up. Each heartbeat shows the lag."""
        self.held_for = 0.0
        """How many seconds of that lag are due to an export or a rebuild."""

    @property
    def held(self) -> bool:
        """As far as this process can tell. It turns false no later than Redis lets another take it."""
        renewal = self._renewal
        return not self._given_up and renewal.verdict != "lost" and time.monotonic() < renewal.good_until

    @property
    def keys_look_damaged(self) -> bool:
        """Whether a renewal has found a key missing or replaced since our last script. A commit finds out which."""
        renewal = self._renewal
        return renewal.verdict == "damaged" and renewal.scripts == self._scripts

    @property
    def heartbeat_at(self) -> float:
        return max(self._committed_at, self._renewal.heartbeat_at)

    def acquire(self, server: Server, worker: str, revision: int, seconds: float) -> bool:
        asked = time.monotonic()
        reply = server.call(_ACQUIRE(self._keys[:4], worker, self._token, repr(seconds), revision))
        if reply[0] == b"outranked":
            raise Outranked(f"its stored revision is {reply[1].decode()}, and ours is {revision}")
        if reply[0] == b"taken":
            self._renewal = _Renewal(asked + seconds)
        return self.held

    def fenced(self, operations: Sequence[Operation], trusts_keys: bool = True) -> Request:
        """A request to run the operations, all or none. Give its reply to `verdict`."""
        keys = dict.fromkeys([*self._keys, *[operation[1] for operation in operations]])
        packed = msgpack.packb(operations, use_bin_type=False)  # which is the MessagePack that Redis reads
        return _COMMIT(list(keys), self._token, self._scripts, int(trusts_keys), self._progress(), packed)

    def _progress(self) -> str:
        """For `beat`, in lua/_shared.lua."""
        return f"{self.read_until!r} {spell(round(self.held_for, 3))}"

    def verdict(self, reply: list[bytes]) -> Verdict:
        """`held` if the operations ran."""
        if reply[0] == b"held":
            self._scripts += 1
            self._committed_at = float(reply[1])
        if reply[0] == b"lost":
            self._given_up = True
        return _verdict(reply)


def renew(server: Server, leases: Sequence[Lease], seconds: float) -> None:
    """Extend them in one round trip to each node. Those that can't be reached are left to run out."""
    asked = time.monotonic()
    counts = [lease._scripts for lease in leases]
    requests = [
        _RENEW(lease._keys[:5], lease._token, repr(seconds), count, lease._progress())
        for lease, count in zip(leases, counts, strict=True)
    ]
    for lease, count, reply in zip(leases, counts, server.call_all(requests), strict=True):
        if isinstance(reply, list):
            heartbeat_at = float(reply[1]) if len(reply) > 1 else lease._renewal.heartbeat_at
            lease._renewal = _Renewal(asked + seconds, _verdict(reply), count, heartbeat_at)


def release(server: Server, leases: Sequence[Lease]) -> None:
    """Let others take them now. Those that can't be reached run out by themselves."""
    for lease in leases:
        lease._given_up = True
    server.call_all([_RENEW(lease._keys[:5], lease._token, 0, -1) for lease in leases])


def _verdict(reply: list[bytes]) -> Verdict:
    return cast(Verdict, reply[0].decode())
