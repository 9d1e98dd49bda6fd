"""A calibrator's turns on a real server, one at a time and in this process."""

import math
from unittest import mock

import redis

from cpstream.config import CalibratorConfig
from cpstream.store import loading
from cpstream.store.address import parse_address
from cpstream.store.keys import Keys
from cpstream.store.lease import Lease
from cpstream.store.requests import request
from cpstream.store.server import Server
from cpstream.worker.metrics import Status, StatusCollector
from cpstream.worker.reporting import ThrottledLog
from cpstream.worker.runner import Runner, Shared, TimeBudget
from cpstream.worker.turns import take_turns

START = 1_700_000_000


class Owner:
    """Making another for the same name is a restart or, with the same `status`, a new load in the same process."""

    def __init__(self, url, name="m", status=None, worker="worker", **settings):
        server, keys, config = Server(parse_address(url)), Keys("cpstream", name), CalibratorConfig.of(settings)
        self.status, self.lease = status or Status(), Lease(keys)
        self.status.configure({name: config})
        server.call(request("HDEL", keys.lease, "expires"))  # rather than wait for another worker's to run out
        assert self.lease.acquire(server, worker, config.revision, 600)
        self.loaded = loading.load(server, keys, config, self.lease)
        self.shared = Shared(server, worker, 0.1, self.status, ThrottledLog(), TimeBudget())
        self.runner = Runner(self.shared, keys, self.lease, self.loaded)
        self.runner.start()

    def turn(self):
        for error in take_turns(self.shared, [self.runner], None, idle_seconds=0).values():
            raise error

    def unsent_script(self):
        """A turn, up to the moment at which its script would go to Redis."""
        self.runner.read(None, 1, 1)
        self.runner.apply()
        self.runner.begin_commit()
        return self.runner.next_script()

    def catch_up(self):
        while self.turn() or (self.runner.is_busy and self.lease.held):
            pass
        self.runner.finish(math.inf)
        return self

    def catch_up_counting_bytes(self):
        """The size of the operations in each script that it takes."""
        sizes, fenced = [], self.lease.fenced

        def counted(*arguments):
            request = fenced(*arguments)
            sizes.append(len(request.command[-1]))
            return request

        with mock.patch.object(self.lease, "fenced", counted):
            self.catch_up()
        return sizes

    def metric(self, name, **labels):
        """The sum of the samples that have these labels, or None."""
        samples = [sample for family in StatusCollector(self.status).collect() for sample in family.samples]
        found = [s.value for s in samples if s.name == f"cpstream_{name}" and labels.items() <= s.labels.items()]
        return sum(found) if found else None


def send(server, name, events, **settings):
    """One event a second from `START`, all taken by a new calibrator, which doesn't mind that they are old."""
    pipeline = server.client.pipeline(transaction=False)
    for second, event in enumerate(events):
        pipeline.xadd(f"cpstream:{{{name}}}:events", event, id=f"{(START + second) * 1000}-0")
    pipeline.sadd("cpstream:calibrators", name)
    pipeline.execute()
    Owner(server.url, name, **{"kind": "score", "period": "0s", "max_silence": "3650d"} | settings).catch_up()


def raw_client(server):
    """One that leaves bytes as they are."""
    return redis.Redis("127.0.0.1", server.port, protocol=2)


def stored(server, name="m"):
    """The three durable hashes, as bytes."""
    with raw_client(server) as client:
        return {key: client.hgetall(f"cpstream:{{{name}}}:{key}") for key in ("state", "window", "pending")}


def published(client, name="m"):
    """Every hash and sorted set, less what depends on the moment of the commit."""
    found = {key: client.hgetall(key) for key in client.keys(f"cpstream:{{{name}}}:[cm][uo]*")}  # current, model
    for fields in found.values():
        fields.pop("heartbeat_at", None)
        fields.pop("held_for", None)
    found |= {key: client.zrange(key, 0, -1, withscores=True) for key in client.keys(f"cpstream:{{{name}}}:scores*")}
    return {key.partition("}:")[2]: value for key, value in found.items()}
