"""One way to talk to Redis, whatever its topology.

Commands are written and replies read here, straight into hiredis. redis-py's connections won't do, since their public
interface can neither say how large a reply was nor give one up once it passes a size, and the bounds on a worker's
memory need both. Nothing is ever retried, since a retried write can land twice. Replies are plain RESP2: bytes,
integers and lists.

A `Server` sends each request to a `Node`, which keeps the open connections to one Redis process. A `SlotMap` knows
which node of a cluster has which key, and `Sentinels` finds the primary under Sentinel.
"""

from cpstream.store.connection.failures import Denied, NoAnswer, NotNow, Refused, TooLarge, unless_failed
from cpstream.store.connection.requests import Command, Key, Request, Script, request, unix_seconds
from cpstream.store.connection.server import Server

__all__ = [
    "Command",
    "Denied",
    "Key",
    "NoAnswer",
    "NotNow",
    "Refused",
    "Request",
    "Script",
    "Server",
    "TooLarge",
    "request",
    "unix_seconds",
    "unless_failed",
]
