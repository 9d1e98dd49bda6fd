"""Commands and scripts, each with the key that decides which node it goes to, and the ways that they can fail."""

import hashlib
from collections.abc import Sequence
from importlib import resources
from typing import Any, NamedTuple, TypeVar

from cpstream.errors import Unavailable

Key = str | bytes
Command = tuple[Any, ...]


class Script:
    """A file in `lua/`."""

    def __init__(self, name: str, flags: str) -> None:
        folder = resources.files("cpstream.store") / "lua"
        self.text = f"#!lua flags={flags}\n" + "".join((folder / f"{n}.lua").read_text() for n in ("_shared", name))
        self.suffix = "_RO" if flags == "no-writes" else ""  # which a user who may only read can run
        self._digest = hashlib.sha1(self.text.encode(), usedforsecurity=False).hexdigest()

    def __call__(self, keys: Sequence[Key], *args: Any) -> "Request":
        return Request(keys[0], ("EVALSHA" + self.suffix, self._digest, len(keys), *keys, *args), self)


class Request(NamedTuple):
    key: Key
    """What decides the node."""
    command: Command
    script: Script | None = None


def request(name: str, key: Key, *args: Any) -> Request:
    """A command whose first argument is its key."""
    return Request(key, (name, key, *args))


def unix_seconds(clock: Sequence[bytes]) -> float:
    """The reply of TIME, as one number."""
    seconds, microseconds = clock
    return int(seconds) + int(microseconds) / 1e6


# The ways that a request can fail.
#
# Failures are passed around as values, and only copies of them are raised. An exception that has been raised holds
# every frame that it passed through, and those frames hold the list that it came in. That cycle would keep the
# caller's data, perhaps a whole calibrator, until the next garbage collection, which a worker seldom runs.


T = TypeVar("T")

_NOT_NOW = (
    "READONLY",
    "LOADING",
    "BUSY",
    "MASTERDOWN",
    "CLUSTERDOWN",
    "TRYAGAIN",
    "MOVED",
    "ASK",
    "MISCONF",  # it takes no writes while it can't save to its disk
    "ERR max number of clients",
)


class NoAnswer(Unavailable):
    """A request was sent and its reply never came, so it may have run. No other failure leaves that in doubt."""


class Denied(Unavailable):
    """A login or a certificate is wrong, or a sentinel refuses to be asked. Waiting won't mend that."""


class Refused(Unavailable):
    """Redis answered a command with an error."""


class NotNow(Unavailable):
    """Redis answered that it can't run a command at present, as while it loads or a slot migrates."""


class TooLarge(Exception):
    """A reply passed its limit, and was abandoned."""


def unless_failed(reply: T | Unavailable) -> T:
    """One of `call_all`'s replies, raised if it is a failure."""
    if isinstance(reply, Unavailable):
        raise type(reply)(*reply.args) from None
    return reply


def meaning(error: str) -> tuple[type[Unavailable], str]:
    """The kind of failure that an error reply is, and how to say it."""
    if error.startswith("NOAUTH"):
        return Denied, "it needs a password"
    if error.startswith("NOREPLICAS"):
        return NotNow, "it takes no writes while it has fewer good replicas than min-replicas-to-write"
    if error.startswith(_NOT_NOW):
        return NotNow, error
    return Refused, error
