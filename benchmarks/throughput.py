"""Draining a backlog through a real worker process, commits and trimming included."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import (
    STREAM,
    WORKER_ENV,
    backlog,
    baseline,
    cpu_seconds,
    deployment,
    drain_seconds,
    medians,
    seconds,
    verdict,
)
from tests.support.servers import until
from tests.support.workers import CPSTREAM

ENTRIES = 1_000_000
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


def _rate(settings):
    with deployment({"m": settings}, lease="1h") as (server, worker):
        return _drain(server, worker, _fill(server, worker))


def drain(runs):
    def measure():
        with deployment({"m": {"window": 10_000}}, lease="1h") as (server, worker):
            last_id = _fill(server, worker)
            bare, before = baseline("xread", server.port, STREAM), cpu_seconds(server.process)
            ours = _drain(server, worker, last_id)
            redis_cpu, crepes = cpu_seconds(server.process) - before, baseline("crepes", 10_000, 1)
        return ours, bare, crepes, ours / bare, ours / crepes, redis_cpu / ENTRIES

    ours, bare, crepes, to_bare, to_crepes, redis_cpu = medians(runs, measure)
    yield f"{ours:,.0f} entries/s; bare XREAD {bare:,.0f}; ratio {verdict(to_bare, 0.6)}"
    yield f"crepes {crepes:,.0f} events/s; ratio {verdict(to_crepes, 15)}"
    yield f"Redis CPU for reads, commits and trimming: {redis_cpu * 1e6:.2f} µs an entry"


def million(runs):
    def measure():
        small = _rate({"window": 10_000})
        with deployment({"m": {"window": ENTRIES}}, lease="1h") as (server, worker):
            empty = worker.memory("VmRSS")
            filling = _drain(server, worker, _fill(server, worker))
            full = _drain(server, worker, _fill(server, worker, seed=100))
            peak = worker.memory() - empty
            stored = sum(server.client.memory_usage(f"cpstream:{{m}}:{key}", 0) for key in ("state", "window"))
            worker.stop()
            worker.start().said(f"worker {os.uname().nodename}:{worker.process.pid}")
            recovery = seconds(lambda: until(lambda: worker.log().count("publishing") == 2, pause=0.002))
        return small, filling, full, min(filling, full) / small, peak / ENTRIES, stored / ENTRIES, recovery

    small, filling, full, ratio, in_worker, in_redis, recovery = medians(runs, measure)
    yield f"filling {filling:,.0f} and full {full:,.0f} entries/s; window 10,000 {small:,.0f}"
    yield f"ratio of the slower {verdict(ratio, 0.33)}"
    yield f"bytes an observation: worker's peak {verdict(in_worker, 100, False)}, Redis {verdict(in_redis, 24, False)}"
    yield f"from connecting to publishing a stored window: {recovery:.2f} s"


def groups(runs):
    def measure():
        with deployment({"m": {}}, lease="1h") as (server, worker):
            last_id = _fill(server, worker, groups=1000)
            bare = baseline("xread", server.port, STREAM)
            ours = _drain(server, worker, last_id)
        return ours, bare, ours / bare

    ours, bare, ratio = medians(runs, measure)
    yield f"1,000 groups {ours:,.0f} entries/s; bare XREAD {bare:,.0f}; ratio {verdict(ratio, 0.4)}"


def replay(runs):
    def cost(path):
        """Seconds and peak bytes. The peak is sampled, since a child's own figure starts from its parent's."""
        began, peak = time.perf_counter(), 0
        with subprocess.Popen(
            [*CPSTREAM, "replay", path], stdout=subprocess.DEVNULL, env=os.environ | WORKER_ENV
        ) as process:
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")
                peak = int(status[1].split()[0]) * 1024 if len(status) > 1 else peak
                time.sleep(0.02)
        return time.perf_counter() - began, peak

    with tempfile.TemporaryDirectory() as folder:
        for rows in (100_000, 1_000_000):
            np.savetxt(
                f"{folder}/{rows}.csv", np.random.default_rng(0).random(rows), "%.17g", header="loss", comments=""
            )
            took, peak = medians(runs, lambda rows=rows: cost(f"{folder}/{rows}.csv"))
            yield f"{rows:,} rows: {took:.1f} s with start-up, {peak / 2**20:.0f} MiB at the peak"
