"""How soon things happen."""

import json
import signal
import time
from functools import partial

import numpy as np

from benchmarks.harness import (
    cpu_seconds,
    deployment,
    measured,
    seconds,
    verdict,
)
from tests.support.servers import until
from tests.support.workers import Feed, WorkerProcess

_SECONDS = 4
_INTERVAL = 0.1

ROWS = {"one": (1, 0, 1000), "groups": (1, 37, 1000), "many": (200, 0, 1000), "trickle": (200, 0, 200)}
"""The numbers of calibrators, of groups and of events a second."""


def latency(runs, *rows):
    """Events come one by one at random times, to calibrators of kind `loss` with full windows."""
    for row in rows or ROWS:
        found = measured(runs, partial(_steady, *ROWS[row]))
        worker, redis, sent, median, p99 = found.medians
        yield "{:,} calibrators, {} groups, {:,} events a second".format(*ROWS[row])
        yield f"  the worker {worker:.1%} of a core, Redis {redis:.1%}; {sent:,.0f} bytes to Redis an event"
        yield f"  median {median:.0f} ms, p99 {p99:.0f} ms; in intervals {verdict(p99 / 1e3 / _INTERVAL, 1, False)}"
        yield from found.against("cores of the worker", "cores of Redis", "bytes", "median ms", "p99 ms")


def _steady(calibrators, groups, rate, build):
    random = np.random.default_rng(0)
    streams = [f"cpstream:{{m{place}}}:events" for place in range(calibrators)]

    def event():
        fields = {"loss": random.random()} | ({"group": int(random.integers(groups))} if groups else {})
        return streams[random.integers(calibrators)], fields

    with deployment(build, {f"m{place}": {} for place in range(calibrators)}) as (server, worker):
        _fill(server, streams, groups)
        due = np.cumsum(random.exponential(1 / rate, rate * _SECONDS)).tolist()
        before = _used(server, worker)
        began = time.perf_counter()
        for moment in due:
            time.sleep(max(began + moment - time.perf_counter(), 0))
            server.client.xadd(*event())
        used = (_used(server, worker) - before) / [due[-1], due[-1], len(due)]
        return *used, *np.quantile(_delays(server, due[::-1], event), (0.5, 0.99)) * 1e3


def _fill(server, streams, groups):
    for stream in streams:
        batch = {"loss": np.random.default_rng(1).random(1000).tolist()}
        for group in range(groups) or [None]:
            last_id = server.client.xadd(stream, {"batch": json.dumps(batch | {"group": group})})
    until(lambda: server.client.hget(_hash_of(streams[-1]), "last_id") == last_id)
    time.sleep(1)


def _used(server, worker):
    """The CPU seconds of the worker and of Redis so far, and the bytes that Redis has been sent."""
    received = server.client.info("stats")["total_net_input_bytes"]
    return np.array([cpu_seconds(worker.process), cpu_seconds(server.process), received])


def _hash_of(stream):
    return stream.replace(":events", ":current")


def _delays(server, due, event):
    """From each XADD until a poll of the hashes with unpublished events first shows it: at most 5 ms too long."""
    waiting, delays, began = {}, [], time.perf_counter()
    poll = server.client.register_script(
        "local ids = {} for i, key in ipairs(KEYS) do ids[i] = redis.call('HGET', key, 'last_id') end return ids"
    )
    while due or waiting:
        pipeline, names, now = server.client.pipeline(transaction=False), [], time.perf_counter()
        while due and due[-1] <= now - began:
            due.pop()
            stream, fields = event()
            names.append(_hash_of(stream))
            pipeline.xadd(stream, fields)
        for name, id_ in zip(names, pipeline.execute(), strict=True):
            waiting.setdefault(name, []).append((_ordered(id_), now))
        shown, now = poll(list(waiting)), time.perf_counter()
        for name, last in zip(list(waiting), map(_ordered, shown), strict=True):
            delays += [now - sent for id_, sent in waiting[name] if id_ <= last]
            if left := [item for item in waiting.pop(name) if item[0] > last]:
                waiting[name] = left
        time.sleep(0.004)
    return delays


def _ordered(id_):
    return tuple(map(int, id_.split("-")))


def takeover(runs):
    """With the default lease of 5 s, from the signal until a standby has published a new event."""

    def measure(how, build):
        with deployment(build, {"m": {}}) as (server, owner):
            standby = WorkerProcess(server.directory, server.url, {"m": {}}, cpstream=build.cpstream).ready()
            try:
                feed = Feed(server.client).send([{"loss": 0.5}] * 1000, read=False)
                return [seconds(lambda: (owner.stop(how), feed.send([{"loss": 0.5}], read=False).caught_up()))]
            finally:
                standby.stop(signal.SIGKILL)

    for how, target in ((signal.SIGKILL, 7), (signal.SIGTERM, 2)):
        found = measured(runs, partial(measure, how))
        yield f"seconds after {how.name}, the slowest: {verdict(found.here.max(), target, False)}"
        yield from found.against("median s")
