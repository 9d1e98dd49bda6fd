"""One way to talk to Redis, whatever its topology.

Commands are written and replies read here, straight into hiredis. redis-py's connections won't do, since their public
interface can neither say how large a reply was nor give one up once it passes a size, and the bounds on a worker's
memory need both. Nothing is ever retried, since a retried write can land twice. Replies are plain RESP2: bytes,
integers and lists.

A `Server` sends each request to a `Node`, which keeps the open connections to one Redis process. A `SlotMap` knows
which node of a cluster has which key, and `Sentinels` finds the primary under Sentinel.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import hiredis

from cpstream.errors import Unavailable
from cpstream.store.address import Address
from cpstream.store.cluster import SlotMap
from cpstream.store.link import Link
from cpstream.store.node import Node
from cpstream.store.requests import Command, Key, NotNow, Request, meaning, request, unix_seconds, unless_failed

_HOPS = 4
_TIMEOUT = 5.0
_CLUSTER_PATIENCE = 0.75


class Server:
    """Safe to share between threads. It connects on first use, and every failure is an `Unavailable`."""

    def __init__(self, address: Address, timeout: float | None = None) -> None:
        """`timeout` is how many seconds of silence end a call.

        Without it that is 5 s, but 0.75 s in a cluster, where the caller has other nodes to attend to.
        """
        self.address = address
        self.is_cluster = address.topology == "cluster"
        patience = timeout or (_CLUSTER_PATIENCE if self.is_cluster else _TIMEOUT)
        new_node = partial(Node, address, timeout=timeout or _TIMEOUT, patience=patience)
        only = address.nodes[0] if address.topology == "standalone" else None
        self._target = SlotMap(address, new_node) if self.is_cluster else new_node(only)

    def call(self, one: Request) -> Any:
        return unless_failed(self.call_all([one])[0])

    def call_all(self, requests: Sequence[Request], limit: int | None = None) -> list[Any]:
        """One round trip to each node, all at once. A request that failed has its `Unavailable` in place of a reply.

        Raises `TooLarge` if one node's replies pass `limit` bytes.
        """
        replies: list[Any] = self._nodes_for(requests)
        by_node = defaultdict(list)
        for index, node in enumerate(replies):
            if isinstance(node, Node):
                by_node[node].append(index)
        sent = {}
        try:
            for node, indexes in by_node.items():
                sent[node] = node.send([requests[index].command for index in indexes])
            for node, indexes in by_node.items():
                link = sent.pop(node)
                answer = node.receive(link, len(indexes), limit) if isinstance(link, Link) else link
                theirs = self._replies(node, [requests[index] for index in indexes], answer)
                for index, reply in zip(indexes, theirs, strict=True):
                    replies[index] = reply
        finally:
            for unread in sent.values():
                if isinstance(unread, Link):
                    unread.close()
        return replies

    def exchange(self, node: Node, commands: Sequence[Command], limit: int | None = None) -> tuple[list[Any], int]:
        """The replies, among which errors are `hiredis.ReplyError`, and their size in bytes."""
        answer = node.exchange(commands, limit)
        if isinstance(answer, Unavailable):
            self._doubt_the_map()
        return unless_failed(answer)

    def time(self, near: Key) -> float:
        """The clock of the node that has this key, in Unix seconds."""
        return unix_seconds(self.call(Request(near, ("TIME",))))

    def reach(self, key: Key) -> None:
        """Connect to the key's node and send nothing."""
        self.exchange(self.node(key), [])

    def node(self, key: Key) -> Node:
        if isinstance(self._target, SlotMap):
            return unless_failed(self._target.node(key))
        return self._target

    def nodes(self, afresh: bool = False) -> list[Node]:
        """The primaries. With `afresh`, a cluster is first asked which they are now."""
        if isinstance(self._target, SlotMap):
            return unless_failed(self._target.primaries(afresh))
        return [self._target]

    def scan(self, near: str, pattern: str) -> set[bytes]:
        """The keys that match, on the node of the key `near`. Raises `NotNow` if its slot is migrating."""
        node = self.node(near)
        found: set[bytes] = set()
        for keys in self.scan_node(node, "MATCH", pattern, "COUNT", 10_000):
            found.update(keys)
        if self.is_cluster:
            self._check_slot_is_whole(node, near)
        return found

    def scan_node(self, node: Node, *options: str | int) -> Iterator[list[bytes]]:
        """The keys from one SCAN after another, until the node's keyspace is covered."""
        cursor = b"0"
        while True:
            [reply], _ = self.exchange(node, [("SCAN", cursor, *options)])
            if isinstance(reply, hiredis.ReplyError):
                raise node.failure(*meaning(str(reply)))
            cursor, keys = reply
            yield keys
            if cursor == b"0":
                return

    def scan_hash(self, key: str, pattern: str = "*") -> Iterator[list[bytes]]:
        """A hash's fields and values, a piece at a time, so that a large one doesn't hold up Redis.

        A cursor is good on one node only. So this is never redirected, and raises `NotNow` if the key moves or
        the scan of a whole hash comes out short.
        """
        length = self.call(request("HLEN", key))  # which is redirected, and so finds the node
        fields: set[bytes] = set()
        node = self.node(key)
        cursor = None
        while cursor != b"0":
            [reply], _ = self.exchange(node, [("HSCAN", key, cursor or 0, "MATCH", pattern, "COUNT", 512)])
            if isinstance(reply, hiredis.ReplyError):
                raise node.failure(*meaning(str(reply)))
            cursor, flat = reply
            fields.update(flat[::2])
            yield flat
        if pattern == "*" and len(fields) < length:
            raise node.failure(NotNow, f"{key} changed or moved while it was read")

    def close(self) -> None:
        self._target.close()

    def _check_slot_is_whole(self, node: Node, key: str) -> None:
        """SCAN is never redirected. A command on an absent key is, as soon as the slot starts to leave the node."""
        [reply], _ = self.exchange(node, [("EXISTS", f"{key}:absent")])
        if str(reply).startswith(("MOVED", "ASK")):
            self._doubt_the_map()
            raise node.failure(NotNow, f"the slot of {key} is moving to another node")

    def _nodes_for(self, requests: Sequence[Request]) -> list[Node | Unavailable]:
        target = self._target
        if not isinstance(target, SlotMap):
            return [target] * len(requests)
        if requests:
            first = target.node(requests[0].key)
            if isinstance(first, Unavailable) and not target.is_known:  # don't try to read the map for each request
                return [first] * len(requests)
        return [target.node(one.key) for one in requests]

    def _replies(
        self, node: Node, requests: Sequence[Request], answer: tuple[list[Any], int] | Unavailable
    ) -> list[Any]:
        if isinstance(answer, Unavailable):
            self._doubt_the_map()
            return [answer] * len(requests)
        replies, _ = answer
        for index, reply in enumerate(replies):
            if type(reply) is hiredis.ReplyError:
                replies[index] = self._after_error(node, requests[index], str(reply))
        return replies

    def _after_error(self, node: Node, one: Request, error: str) -> Any:
        """An error reply ran nothing, so for once it is safe to ask again: elsewhere, or with the script's text."""
        command = one.command
        if one.script:
            command = ("EVAL" + one.script.suffix, one.script.text, *one.command[2:])
        for _ in range(_HOPS):
            code = error.partition(" ")[0]
            if code in ("MOVED", "ASK") and isinstance(self._target, SlotMap):
                node = self._target.redirected(node, error)
            elif code != "NOSCRIPT":
                break
            commands = [("ASKING",), command] if code == "ASK" else [command]
            answer = node.exchange(commands)
            if isinstance(answer, Unavailable):
                self._doubt_the_map()
                return answer
            replies, _ = answer
            reply = replies[-1]
            if not isinstance(reply, hiredis.ReplyError):
                return reply
            error = str(reply)
        failure = node.failure(*meaning(error))
        if isinstance(failure, NotNow):
            self._doubt_the_map()
        return failure

    def _doubt_the_map(self) -> None:
        """A replica may be taking over from a node that failed, or the nodes' addresses may have changed."""
        if isinstance(self._target, SlotMap):
            self._target.refresh()
