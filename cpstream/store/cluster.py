"""Which node of a cluster holds which key.

The map is first read on a caller's thread. It is read again in the background when a slot has moved or a node has
failed, from any node on it or any host in the URL. Whoever scans every primary has it read again first.
"""

import random
import threading
import time
from collections.abc import Callable
from functools import lru_cache

import hiredis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from cpstream.errors import Unavailable
from cpstream.store.address import Address
from cpstream.store.link import Endpoint
from cpstream.store.node import Node, in_background
from cpstream.store.requests import Denied, Key, NoAnswer, meaning

_PAUSE = 0.25  # between two readings
_WATCH_FOR = 30.0  # seconds after a failure, in which a replica may take over


class SlotMap:
    def __init__(self, address: Address, new_node: Callable[[Endpoint], Node]) -> None:
        self._address = address
        self._new_node = new_node
        self._nodes: dict[Endpoint, Node] = {}
        self._owners: list[Node | None] = []
        self._first_reading = threading.Lock()
        self._refreshing = threading.Lock()
        self._watch_until = 0.0

    @property
    def is_known(self) -> bool:
        return bool(self._owners)

    def node(self, key: Key) -> Node | Unavailable:
        failure = self._ensure_known()
        if failure:
            return failure
        slot = _slot(key)
        node = self._owners[slot]
        if node:
            return node
        self.refresh()
        return Unavailable(f"Redis at {self._address}: no node of the cluster has slot {slot}")

    def primaries(self, afresh: bool) -> list[Node] | Unavailable:
        if afresh and self._owners:
            self._read()  # if no node answers, the map that we have must do
        failure = self._ensure_known()
        if failure:
            return failure
        return [node for node in dict.fromkeys(self._owners) if node]

    def redirected(self, source: Node, error: str) -> Node:
        """The node that a MOVED or ASK reply points to."""
        code, slot, target = error.split(" ")[:3]
        host, _, port = target.rpartition(":")
        node = self._named(source, host, int(port))
        if code == "MOVED":
            self._owners[int(slot)] = node
            self.refresh()
        return node

    def refresh(self) -> None:
        """Have the map read again, and again for as long as one of its nodes is failing. It doesn't wait."""
        self._watch_until = time.monotonic() + _WATCH_FOR
        if self._refreshing.acquire(blocking=False):
            in_background(self._watch)

    def close(self) -> None:
        self._watch_until = 0.0
        for node in list(self._nodes.values()):
            node.close()

    def _watch(self) -> None:
        try:
            while time.monotonic() < self._watch_until:
                failure = self._read()
                time.sleep(_PAUSE)
                if not failure and not any(node and node.failing for node in set(self._owners)):
                    return
        finally:
            self._refreshing.release()

    def _ensure_known(self) -> Unavailable | None:
        """Read the map if it has never been read. Returns the failure, if that fails."""
        if self._owners:
            return None
        with self._first_reading:
            if self._owners:  # another thread has read it meanwhile
                return None
            return self._read()

    def _read(self) -> Unavailable | None:
        """Takes the first answer. The order is random, so that one node's stale view can't last."""
        nodes = list({*map(self._at, self._address.nodes), *self._nodes.copy().values()})
        failures = []
        for node in sorted(nodes, key=lambda node: (node.failing, random.SystemRandom().random())):
            failure = self._read_from(node)
            if not failure:
                return None
            failures.append(failure)
        return max(failures, key=lambda failure: isinstance(failure, Denied))

    def _read_from(self, source: Node) -> Unavailable | None:
        answer = source.exchange([("CLUSTER", "SLOTS")])
        if isinstance(answer, NoAnswer):
            return Unavailable(*answer.args)  # the caller's own request was never sent, so it is in no doubt
        if isinstance(answer, Unavailable):
            return answer
        [ranges], _ = answer
        if isinstance(ranges, hiredis.ReplyError):
            return source.failure(*meaning(str(ranges)))
        if not ranges:
            return source.failure(Unavailable, "its cluster has no slots assigned")
        owners: list[Node | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        known = set(self._address.nodes)
        for first, last, *holders in ranges:  # the primary, and then its replicas, which may be asked for the map
            nodes = [self._named(source, (host or b"").decode(), port) for host, port, *_ in holders]
            owners[first : last + 1] = nodes[:1] * (last + 1 - first)
            known.update(node.endpoint for node in nodes if node.endpoint)
        self._owners = owners
        for endpoint in self._nodes.copy().keys() - known:
            gone = self._nodes.pop(endpoint, None)
            if gone:
                gone.close()
        return None

    def _named(self, source: Node, host: str, port: int) -> Node:
        """A node that another has named. An empty host stands for that other's own."""
        assert source.endpoint
        return self._at((host or source.endpoint[0], port))

    def _at(self, endpoint: Endpoint) -> Node:
        return self._nodes.get(endpoint) or self._nodes.setdefault(endpoint, self._new_node(endpoint))


@lru_cache(maxsize=1 << 14)
def _slot(key: Key) -> int:
    return int(key_slot(key.encode() if isinstance(key, str) else key))
