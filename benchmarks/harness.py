"""What the timed benchmarks share."""

import atexit
import os
import shutil
import signal
import tempfile
import time
from contextlib import contextmanager
from functools import cache
from itertools import chain, islice
from pathlib import Path

import numpy as np
from tests.support.release import Release, python

from cpstream.store.address import parse_address
from cpstream.store.connection import Server, request
from tests.support.servers import RedisServer, default_program
from tests.support.workers import WorkerProcess

STREAM, CURRENT = "cpstream:{m}:events", "cpstream:{m}:current"
WORKER_ENV = {}
"""Added to each worker's environment. `--release` sets it, so that they run 0.2."""


@cache
def released_env():
    """The environment in which a worker runs 0.2."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    return Release(Path(folder), "0.2").env


@contextmanager
def deployment(calibrators, env=None, **worker_settings):
    """A server with no persistence, and a worker that is ready."""
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(default_program(), folder).start()
        worker = WorkerProcess(folder, server.url, calibrators, env=env or WORKER_ENV, **worker_settings)
        try:
            yield server, worker.ready()
        finally:
            worker.stop(signal.SIGKILL)
            server.stop()


def baseline(name, *arguments):
    """The figure of a function in `baselines`, from a process of its own."""
    return float(python("-m", "benchmarks.baselines", name, *arguments))


def backlog(server, worker, entries, stream=STREAM):
    """Add the entries while the worker is frozen, so that they and its start-up aren't timed. Returns the last ID."""
    worker.process.send_signal(signal.SIGSTOP)
    return add_quickly(server, entries, stream)


def add_quickly(server, entries, stream=STREAM):
    connection, entries, last_id = Server(parse_address(server.url), timeout=60), iter(entries), None
    while part := list(islice(entries, 5000)):
        requests = [request("XADD", stream, "*", *map(str, chain.from_iterable(entry.items()))) for entry in part]
        last_id = connection.call_all(requests)[-1].decode()
    return last_id


def drain_seconds(server, worker, last_id):
    """From waking the worker until its hash shows the ID, with a scrape every 5 s."""
    began = scraped = time.perf_counter()
    worker.process.send_signal(signal.SIGCONT)
    while server.client.hget(CURRENT, "last_id") != last_id:
        assert worker.process.poll() is None, worker.log()
        time.sleep(0.01)
        if time.perf_counter() - scraped >= 5:
            scraped = time.perf_counter()
            worker.get("/metrics")
    return time.perf_counter() - began


def seconds(work, repeats=1):
    began = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - began) / repeats


def cpu_seconds(process):
    """Of all its threads, from Linux's clock for the process. /proc would round it to a hundredth of a second."""
    return time.clock_gettime(~process.pid << 3 | 2)  # the ID that clock_getcpuclockid(3) gives


def stolen_seconds():
    """For which a virtual machine's cores were ready to run while its host ran something else."""
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def medians(runs, measure):
    """Of each figure that `measure` returns. A ratio is taken within a run, before the median."""
    return np.median([measure() for _ in range(runs)], axis=0)


def side_by_side(runs, measure):
    """The medians of 0.2's figures, of today's, and of today's over 0.2's. `measure` takes a worker's environment."""

    def both():
        released = np.array(measure(released_env()))
        today = np.array(measure(WORKER_ENV))
        return released, today, today / released

    return medians(runs, both)


def verdict(figure, target, at_least=True):
    met = figure >= target if at_least else figure <= target
    return f"{figure:.3g} (target {'≥' if at_least else '≤'} {target:g}: {'met' if met else 'SHORT'})"
