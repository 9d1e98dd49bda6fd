"""How soon things happen."""

import os
import signal
import time
from functools import partial

import numpy as np

from benchmarks.harness import (
    cpu_seconds,
    deployment,
    measured,
    seconds,
    stolen_seconds,
    verdict,
)
from tests.support.servers import until
from tests.support.workers import Feed, WorkerProcess

_NAMES = [f"m{place}" for place in range(200)]
_RATE = 1000
_SECONDS = 4
_IDLE_SECONDS = 2.5  # one round of heartbeats
_INTERVAL = 0.1


def latency(runs):
    """Events come at random, to random calibrators with full windows."""

    def measure(build):
        with deployment(build, {name: {} for name in _NAMES}) as (server, worker):
            _fill(server)
            _, idle, _ = _with_load(worker, lambda: time.sleep(_IDLE_SECONDS))
            delays, busy, stolen = _with_load(worker, lambda: _delays(server, np.random.default_rng(0)))
        median, p99 = np.quantile(delays, (0.5, 0.99))
        return median * 1e3, p99 * 1e3, busy * 100, idle * 100, stolen

    found = measured(runs, measure)
    median, p99, busy, idle, _ = found.medians
    notes = [f"{own_p99:.0f} ms {stolen:.0%}" for _, own_p99, *_, stolen in found.here]
    yield f"median {median:.0f} ms, p99 {p99:.0f} ms; {busy:.0f}% of a core"
    yield f"  each run's p99, and CPU stolen by the host: {', '.join(notes)}"
    yield f"p99 in intervals {verdict(p99 / 1e3 / _INTERVAL, 1, False)}"
    yield f"% of a core when idle {verdict(idle, 3, False)}"
    yield from found.against("median ms", "p99 ms", "% of a core", "% of a core when idle")


def _fill(server):
    script = "for _ = 1, 1000 do redis.call('XADD', KEYS[1], '*', 'loss', tostring(math.random())) end"
    for name in _NAMES:
        server.client.eval(script, 1, f"cpstream:{{{name}}}:events")
    until(lambda: {server.client.hget(f"cpstream:{{{n}}}:current", "n") for n in _NAMES} == {"1000"}, pause=0.5)


def _with_load(worker, work):
    """The result of `work`, the share of a core that the worker used meanwhile, and the share that the host stole."""
    cpu_before = cpu_seconds(worker.process)
    stolen_before = stolen_seconds()
    began = time.perf_counter()
    result = work()
    took = time.perf_counter() - began
    stolen = (stolen_seconds() - stolen_before) / os.cpu_count()
    return result, (cpu_seconds(worker.process) - cpu_before) / took, stolen / took


def _delays(server, random):
    """From each XADD until a poll of the hashes with unpublished events first shows it: at most 5 ms too long."""
    due = np.cumsum(random.exponential(1 / _RATE, _RATE * _SECONDS)).tolist()[::-1]
    waiting, delays, began = {}, [], time.perf_counter()
    poll = server.client.register_script(
        "local ids = {} for i, key in ipairs(KEYS) do ids[i] = redis.call('HGET', key, 'last_id') end return ids"
    )
    while due or waiting:
        pipeline, names, now = server.client.pipeline(transaction=False), [], time.perf_counter()
        while due and due[-1] <= now - began:
            due.pop()
            names.append(_NAMES[random.integers(len(_NAMES))])
            pipeline.xadd(f"cpstream:{{{names[-1]}}}:events", {"loss": random.random()})
        for name, id_ in zip(names, pipeline.execute(), strict=True):
            waiting.setdefault(name, []).append((_ordered(id_), now))
        shown, now = poll([f"cpstream:{{{name}}}:current" for name in waiting]), time.perf_counter()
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
