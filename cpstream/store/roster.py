"""Who is there: the live workers, and the calibrators that have been taken."""

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from cpstream.store.keys import Keys, calibrators_key, workers_key
from cpstream.store.requests import Script, request
from cpstream.store.server import Server

_ANNOUNCE = Script("announce", "allow-oom")
_REGISTER = Script("register", "allow-oom")


class Notice(NamedTuple):
    """What one worker tells the others."""

    wants: Mapping[str, int]
    """The calibrators that it could run, each with its revision."""
    holds: list[str]


def announce(server: Server, prefix: str, worker: str, notice: Notice, seconds: float) -> dict[str, Notice]:
    """Post a notice that stands for `seconds`, and return all that stand, by worker."""
    text = json.dumps(notice._asdict())
    return _notices(server.call(_ANNOUNCE([workers_key(prefix)], worker, round(seconds * 1000), text)))


def wanting(server: Server, keys: Keys) -> dict[str, Notice]:
    """The notices of the live workers that could run this calibrator."""
    key = workers_key(keys.prefix)
    now = server.time(key)
    flat = server.call(request("HGETALL", key))
    alive = []
    for worker, value in zip(flat[::2], flat[1::2], strict=True):
        expires, _, posted = value.partition(b" ")
        with suppress(ValueError):
            if float(expires) > now:
                alive.append((worker, posted))
    return {worker: notice for worker, notice in _notices(alive).items() if keys.name in notice.wants}


def register(server: Server, prefix: str, names: Collection[str]) -> None:
    listed = list(names)
    for start in range(0, len(listed), 1000):
        server.call(_REGISTER([calibrators_key(prefix)], *listed[start : start + 1000]))


def _notices(posts: Iterable[tuple[bytes, bytes]]) -> dict[str, Notice]:
    notices = {}
    for worker, posted in posts:
        with suppress(ValueError, KeyError, TypeError):  # leases keep a worker safe from what it can't read
            fields = json.loads(posted)
            notices[worker.decode()] = Notice(dict(fields["wants"]), list(fields["holds"]))
    return notices
