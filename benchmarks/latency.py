"""How soon things happen."""

import os
import signal
import time

import numpy as np

from benchmarks.harness import WORKER_ENV, cpu_seconds, deployment, seconds, side_by_side, stolen_seconds, verdict
from tests.support.servers import until
from tests.support.workers import Feed, WorkerProcess

_NAMES = [f"m{place}" for place in range(200)]
_RATE = 1000
_SECONDS = 4
_IDLE_SECONDS = 2.5  # one round of heartbeats
_INTERVAL = 0.1


def latency(runs):
    """Events come at random, to random calibrators with full windows. Each run has a 0.2 worker, and then today's."""
    notes = []

    def measure(env):
        with deployment({name: {} for name in _NAMES}, env) as (server, worker):
            _fill(server)
            _, idle, _ = _with_load(worker, lambda: time.sleep(_IDLE_SECONDS))
            delays, busy, stolen = _with_load(worker, lambda: _delays(server, np.random.default_rng(0)))
        median, p99 = np.quantile(delays, (0.5, 0.99))
        notes.append(f"{p99 * 1e3:.0f} ms {stolen:.0%}")
        return median, p99, idle, busy

    released, today, ratios = side_by_side(runs, measure)
    for name, figures, own_notes in (("0.2", released, notes[::2]), ("today", today, notes[1::2])):
        median, p99, idle, busy = figures
        yield f"{name}: median {median * 1e3:.0f} ms, p99 {p99 * 1e3:.0f} ms; {busy:.0%} of a core, and {idle:.1%} idle"
        yield f"  each run's p99, and CPU stolen by the host: {', '.join(own_notes)}"
    _, p99, idle, _ = today
    yield f"p99 in intervals {verdict(p99 / _INTERVAL, 1, False)}"
    yield f"CPU over 0.2's {verdict(ratios[-1], 0.5, False)}; % of a core when idle {verdict(idle * 100, 3, False)}"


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

    def measure(how):
        with deployment({"m": {}}) as (server, owner):
            standby = WorkerProcess(server.directory, server.url, {"m": {}}, env=WORKER_ENV).ready()
            try:
                feed = Feed(server.client).send([{"loss": 0.5}] * 1000)
                return seconds(lambda: (owner.stop(how), feed.send([{"loss": 0.5}]).caught_up()))
            finally:
                standby.stop(signal.SIGKILL)

    for how, target in ((signal.SIGKILL, 7), (signal.SIGTERM, 2)):
        yield f"seconds after {how.name}, the slowest: {verdict(max(measure(how) for _ in range(runs)), target, False)}"
