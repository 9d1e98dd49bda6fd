"""What the timed benchmarks share."""

import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path

import hiredis
import numpy as np
import redis

from benchmarks.builds import HERE
from tests.support.servers import RedisServer, default_program
from tests.support.workers import WorkerProcess, python

STREAM, CURRENT = "cpstream:{m}:events", "cpstream:{m}:current"
BUILDS = [HERE]
"""`--against` adds the baseline."""

_MOST_COST = 1.1  # as a multiple of the baseline's
# A child's peak starts at its parent's size, so a command gets a small parent.
_WITH_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Rate(str):
    """The title of a figure of which more is better. Any other figure is a cost."""


class UnknownSettingsError(Exception):
    """The baseline lacks a feature that a benchmark uses."""


class Figures:
    """What `measure` returned in each run, for this checkout and for the baseline, if there is one."""

    def __init__(self, here, there=None):
        self.here = np.array(here)
        self.there = None if there is None else np.array(there)
        self.medians = np.median(self.here, axis=0)

    def against(self, *titles):
        """With a baseline, a line for each of the first figures, or none where its title is None.

        The line ends with our cost as a multiple of the baseline's, so below 1 is better, also for a rate.
        """
        if self.there is None:
            return
        for title, here, there in zip(titles, self.here.T, self.there.T, strict=False):
            if title is not None:
                cost = np.median(there / here if isinstance(title, Rate) else here / there)
                both = f"{_rounded(np.median(here))} against the baseline's {_rounded(np.median(there))}"
                yield f"  {title}: {both}; cost ratio {verdict(cost, _MOST_COST, False)}"


def _rounded(figure):
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def measured(runs, measure):
    """`measure` takes a build and returns some figures. The builds take turns, and take turns to go first."""
    found = [[] for _ in BUILDS]
    turns = list(zip(BUILDS, found, strict=True))
    for _ in range(runs):
        turns.reverse()
        for build, figures in turns:
            with suppress(UnknownSettingsError):
                figures.append(measure(build))
    return Figures(*filter(None, found))


@contextmanager
def deployment(build, calibrators, **worker_settings):
    """A server with no persistence, and a worker that is ready."""
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(default_program(), folder).start()
        worker = WorkerProcess(folder, server.url, calibrators, cpstream=build.cpstream, **worker_settings)
        try:
            check = [*build.cpstream, "check", "--config", worker.config]
            if build is not HERE and subprocess.run(check, capture_output=True).returncode:
                raise UnknownSettingsError
            yield server, worker.ready()
        finally:
            worker.stop(signal.SIGKILL)
            server.stop()


def baseline(name, *arguments):
    """The figure of a function in `baselines`, from a process of its own."""
    return float(python("-m", "benchmarks.baselines", name, *arguments))


def in_process(build, name, *arguments):
    """The figures of a function in `in_process`, with this build's cpstream."""
    script = Path(__file__).with_name("in_process.py")
    return list(map(float, subprocess.check_output([*build.python, script, name, *arguments]).split()))


def command_cost(build, *arguments):
    """The seconds that a command takes, with its start-up, and its MiB at the peak."""
    began = time.perf_counter()
    peak = int(python("-c", _WITH_PEAK, *build.cpstream, *arguments))
    return time.perf_counter() - began, peak / 1024


def backlog(server, worker, entries, stream=STREAM):
    """Add the entries while the worker is frozen, so that they and its start-up aren't timed. Returns the last ID."""
    worker.process.send_signal(signal.SIGSTOP)
    return add_quickly(server, entries, stream)


def add_quickly(server, entries, stream=STREAM):
    """Returns the last ID. A pipeline of redis-py would take longer over this than the worker takes to read them."""
    connection = redis.Connection(host="127.0.0.1", port=server.port, protocol=2, decode_responses=True)
    entries = iter(entries)
    last_id = None
    while part := list(islice(entries, 5000)):
        commands = [("XADD", stream, "*", *map(str, chain.from_iterable(entry.items()))) for entry in part]
        connection.send_packed_command([b"".join(map(hiredis.pack_command, commands))])
        for _ in part:
            last_id = connection.read_response()
    connection.disconnect()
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


def medians(runs, measure):
    """Of each figure that `measure` returns. A ratio is taken within a run, before the median."""
    return np.median([measure() for _ in range(runs)], axis=0)


def verdict(figure, target, at_least=True):
    met = figure >= target if at_least else figure <= target
    return f"{figure:.3g} (target {'≥' if at_least else '≤'} {target:g}: {'met' if met else 'SHORT'})"
