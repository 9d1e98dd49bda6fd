"""`cpstream serve`: its rate of look-ups, its answers with no Redis, and its memory. The load comes from `wrk`."""

import json
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

from benchmarks.harness import BUILDS, Rate, cpu_seconds, deployment, measured, verdict
from tests.support.api import BEARER, token_option
from tests.support.servers import free_port, until
from tests.support.serving import ServeProcess
from tests.support.workers import Feed, http_get

_CALIBRATOR = "/v1/calibrators/m"
_LOOK_UP = f"{_CALIBRATOR}/threshold?alpha=0.1&group=eu&fallback=true"
_TIMEOUT = 0.5
_AT_ONCE = 16
_TURNS_A_RUN = 3
_MIB = 1 << 20
# The limits on a body, from docs/http.md.
_MAX_BODY_BYTES = 8 * _MIB
_MAX_EVENTS = 100_000
_MAX_FIELDS = 10_000
_MAX_BRACKETS = 500_000


def serving(runs, *rows):
    for row in rows or ROWS:
        yield from ROWS[row](runs)


@contextmanager
def _served(build):
    with deployment(build, {"m": {}}) as (server, _):
        Feed(server.client).send([{"loss": n / 1000, "group": "eu"} for n in range(1000)], read=False).caught_up()
        serve = ServeProcess(server.directory, server.url, *token_option(server.directory), cpstream=build.cpstream)
        try:
            until(lambda: '"source":"group"' in serve.get(_LOOK_UP).text)
            yield server, serve
        finally:
            serve.stop(signal.SIGKILL)


def _rate(runs):
    """The servers stay up and take short turns, since the machine's speed drifts."""

    def measure(build):
        base_rate, base_cpu = _load(empty, empty_url)
        rate, cpu = _load(serves[build].process, serves[build].url + _LOOK_UP)
        return rate, cpu * 1e6, base_rate, base_cpu * 1e6, rate / base_rate, base_cpu / cpu

    port = free_port()
    empty_url = f"http://127.0.0.1:{port}/"
    with ExitStack() as stack:
        empty = stack.enter_context(subprocess.Popen([sys.executable, "-m", "benchmarks.empty_route", str(port)]))
        stack.callback(empty.kill)
        serves = {build: stack.enter_context(_served(build))[1] for build in BUILDS}
        until(lambda: http_get(empty_url))
        found = measured(_TURNS_A_RUN * runs, measure)
    rate, cpu, base_rate, base_cpu, ratio, cpu_ratio = found.medians
    yield f"cached look-ups {rate:,.0f} a second, an empty route {base_rate:,.0f}: {verdict(ratio, 0.7)}"
    yield f"  CPU for each: {cpu:.0f} and {base_cpu:.0f} µs, so {cpu_ratio:.2f} of the rate on a core"
    yield from found.against(Rate("look-ups/s"), "µs of CPU a look-up")


def _load(process, url):
    """Requests a second, and the server's CPU seconds for each."""
    cpu_before = cpu_seconds(process)
    report = subprocess.check_output(["wrk", "-t1", f"-c{_AT_ONCE}", "-d1s", url], text=True)
    assert "Non-2xx" not in report, report
    requests = int(re.search(r"(\d+) requests in", report)[1])
    return float(re.search(r"Requests/sec: *([\d.]+)", report)[1]), (cpu_seconds(process) - cpu_before) / requests


def _outage(runs):
    """The slowest of many requests at once to each route. Only one look-up has a last value."""
    paths = [_LOOK_UP, _CALIBRATOR, f"{_CALIBRATOR}/thresholds", "/v1/calibrators", "/readyz"]
    requests = [("GET", path) for path in paths] + [("POST", f"{_CALIBRATOR}/events", '{"loss": 0}', BEARER)]

    def measure(how, build):
        with _served(build) as (server, serve), ThreadPoolExecutor(_AT_ONCE) as threads:

            def seconds_for(request):
                began = time.perf_counter()
                assert serve.request(*request).status == (200 if request[1] == _LOOK_UP else 503)
                return time.perf_counter() - began

            server.process.send_signal(how)
            time.sleep(1)  # for the cached copy to run out
            return [max(max(threads.map(seconds_for, [one] * _AT_ONCE)) for one in requests * runs)]

    for fault, how in (("away", signal.SIGKILL), ("frozen", signal.SIGSTOP)):
        found = measured(1, partial(measure, how))
        [slowest] = found.medians
        yield f"Redis {fault}: the slowest answer took {slowest:.3f} s, with a timeout of {_TIMEOUT} s"
        yield from found.against("s")


def _memory(runs):
    """The peak after each kind of load in turn, in one server."""
    bodies = {
        "the most events": json.dumps([{"y_true": 0.123456789, "y_pred": 0.123456789, "group": "eu"}] * _MAX_EVENTS),
        "the most brackets": '{"a":[' + '{"a":"bcdefgh"},' * (_MAX_BRACKETS - 3) + "{}]}",
        "the most numbers": '{"a":[' + "0.5," * (_MAX_BODY_BYTES // 4 - 3) + "0]}",
        "the most fields": json.dumps([dict.fromkeys(range(_MAX_FIELDS), 0)] * 75),
    }

    def measure(build):
        taken = []
        with _served(build) as (_, serve), ThreadPoolExecutor(_AT_ONCE) as threads:
            peaks = [serve.memory() / _MIB]
            list(threads.map(serve.get, [f"{_CALIBRATOR}/threshold?group={n}" for n in range(30_000)]))
            peaks.append(serve.memory() / _MIB)
            post = partial(serve.request, "POST", f"{_CALIBRATOR}/events", headers=BEARER)
            for body in bodies.values():
                taken.append(sum(reply.status == 202 for reply in threads.map(post, [body] * _AT_ONCE)))
                peaks.append(serve.memory() / _MIB)
        return peaks + taken

    found = measured(1, measure)
    at_start, cache_full, *rest = found.medians
    yield f"MiB at the start: {at_start:.0f}"
    yield f"  after look-ups of 30,000 different groups: {cache_full:.0f}"
    for name, peak, taken in zip(bodies, rest[: len(bodies)], rest[len(bodies) :], strict=True):
        yield f"  after {_AT_ONCE} bodies at once with {name}, {taken:.0f} taken: {peak:.0f}"
    yield from found.against("MiB at the start", "MiB after the look-ups", *(f"MiB after {name}" for name in bodies))


ROWS = {"rate": _rate, "outage": _outage, "memory": _memory}
