"""Draining a backlog through a real worker process, commits and trimming included."""

import os
import signal
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import shapes
from benchmarks.builds import HERE
from benchmarks.harness import (
    STREAM,
    Rate,
    add_quickly,
    backlog,
    baseline,
    command_cost,
    cpu_seconds,
    deployment,
    drain_seconds,
    measured,
    medians,
    seconds,
    verdict,
)
from tests.support.servers import until
from tests.support.workers import WorkerProcess

ENTRIES = 1_000_000
_EACH = 300_000  # events for each calibrator, in `workers`
_FILL = """
math.randomseed(ARGV[1])
local id
for _ = 1, 50000 do
  local fields = {'loss', string.format('%.17g', math.random())}
  if ARGV[2] ~= '0' then fields[3], fields[4] = 'group', 'g' .. math.random(ARGV[2]) end
  id = redis.call('XADD', KEYS[1], '*', unpack(fields))
end
return id
"""


def _fill(server, worker, groups=0, seed=0):
    backlog(server, worker, [])
    return [server.client.eval(_FILL, 1, STREAM, seed + part, groups) for part in range(ENTRIES // 50_000)][-1]


def _drain(server, worker, last_id):
    return ENTRIES / drain_seconds(server, worker, last_id)


def _rate(build, settings):
    with deployment(build, {"m": settings}, lease="1h") as (server, worker):
        return _drain(server, worker, _fill(server, worker))


def drain(runs):
    def measure(build):
        with deployment(build, {"m": {"window": 10_000}}, lease="1h") as (server, worker):
            last_id = _fill(server, worker)
            bare, before = baseline("xread", server.port, STREAM), cpu_seconds(server.process)
            ours = _drain(server, worker, last_id)
            redis_cpu, crepes = cpu_seconds(server.process) - before, baseline("crepes", 10_000, 1)
        return ours, redis_cpu / ENTRIES * 1e6, bare, crepes, ours / bare, ours / crepes

    found = measured(runs, measure)
    ours, redis_cpu, bare, crepes, to_bare, to_crepes = found.medians
    yield f"{ours:,.0f} entries/s; bare XREAD {bare:,.0f}; ratio {verdict(to_bare, 0.6)}"
    yield f"crepes {crepes:,.0f} events/s; ratio {verdict(to_crepes, 15)}"
    yield f"Redis CPU for reads, commits and trimming: {redis_cpu:.2f} µs an entry"
    yield from found.against(Rate("entries/s"), "µs of Redis's CPU an entry")


def million(runs):
    def measure(build):
        small = _rate(build, {"window": 10_000})
        with deployment(build, {"m": {"window": ENTRIES}}, lease="1h") as (server, worker):
            empty = worker.memory("VmRSS")
            filling = _drain(server, worker, _fill(server, worker))
            full = _drain(server, worker, _fill(server, worker, seed=100))
            peak = worker.memory() - empty
            stored = sum(server.client.memory_usage(f"cpstream:{{m}}:{key}", 0) for key in ("state", "window"))
            worker.stop()
            worker.start().said(f"worker {os.uname().nodename}:{worker.process.pid}")
            recovery = seconds(lambda: until(lambda: worker.log().count("publishing") == 2, pause=0.002))
        return filling, full, peak / ENTRIES, stored / ENTRIES, recovery, small, min(filling, full) / small

    found = measured(runs, measure)
    filling, full, in_worker, in_redis, recovery, small, ratio = found.medians
    yield f"filling {filling:,.0f} and full {full:,.0f} entries/s; window 10,000 {small:,.0f}"
    yield f"ratio of the slower {verdict(ratio, 0.33)}"
    yield f"bytes an observation: worker's peak {verdict(in_worker, 100, False)}, Redis {verdict(in_redis, 24, False)}"
    yield f"from connecting to publishing a stored window: {recovery:.2f} s"
    yield from found.against(
        Rate("entries/s filling"), Rate("entries/s full"), "bytes in the worker", "bytes in Redis", "s to publish"
    )


def groups(runs):
    def measure(build):
        with deployment(build, {"m": {}}, lease="1h") as (server, worker):
            last_id = _fill(server, worker, groups=1000)
            bare = baseline("xread", server.port, STREAM)
            cpu_before = cpu_seconds(worker.process)
            ours = _drain(server, worker, last_id)
            cpu = (cpu_seconds(worker.process) - cpu_before) / ENTRIES
        return ours, cpu * 1e6, bare, ours / bare

    found = measured(runs, measure)
    ours, _, bare, ratio = found.medians
    yield f"1,000 groups {ours:,.0f} entries/s; bare XREAD {bare:,.0f}; ratio {verdict(ratio, 0.4)}"
    yield from found.against(Rate("entries/s"), "µs of CPU an entry")


def workers(runs):
    """Two calibrators, each with a backlog, on one worker and on two."""

    def rate(count, packed):
        names = ["a", "b"]
        random = np.random.default_rng(0)
        with ExitStack() as stack:
            server, first = stack.enter_context(deployment(HERE, {name: {} for name in names}, lease="1h"))
            running = [first]
            for _ in range(count - 1):
                running.append(WorkerProcess(server.directory, server.url, {name: {} for name in names}, lease="1h"))
                stack.callback(running[-1].stop, signal.SIGKILL)

            def published(field):
                return [server.client.hget(f"cpstream:{{{name}}}:current", field) for name in names]

            until(lambda: len(set(published("owner")) - {None}) == count)
            for worker in running:
                worker.process.send_signal(signal.SIGSTOP)
            entries = shapes.ROWS["packed" if packed else "loss"].entries
            last_ids = [add_quickly(server, entries(random, _EACH), f"cpstream:{{{name}}}:events") for name in names]
            for worker in running:
                worker.process.send_signal(signal.SIGCONT)
            return len(names) * _EACH / seconds(lambda: until(lambda: published("last_id") == last_ids, 120))

    def measure(packed):
        one, two = rate(1, packed), rate(2, packed)
        return one, two, two / one

    for packed, title in ((False, "an event to an entry"), (True, "packed")):
        one, two, ratio = medians(runs, partial(measure, packed))
        yield f"{title}: one worker {one:,.0f} events/s, and two {two:,.0f}; ratio {ratio:.2f}"


def replay(runs):
    def measure(path, build):
        return command_cost(build, "replay", path)

    with tempfile.TemporaryDirectory() as folder:
        for rows in (100_000, 1_000_000):
            path = Path(folder, f"{rows}.csv")
            np.savetxt(path, np.random.default_rng(0).random(rows), "%.17g", header="loss", comments="")
            found = measured(runs, partial(measure, path))
            took, peak = found.medians
            yield f"{rows:,} rows: {took:.1f} s with start-up, {peak:.0f} MiB at the peak"
            yield from found.against("s", "MiB")
