"""`cpstream serve`: its rate of look-ups, its answers with no Redis, and its memory. The load comes from `wrk`."""

import json
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks.harness import cpu_seconds, deployment, medians, verdict
from cpstream.web.bodies import MAX_BRACKETS, MAX_EVENTS, MAX_FIELDS
from cpstream.web.writing import MAX_BODY_BYTES
from tests.support.api import BEARER, token_option
from tests.support.servers import free_port, until
from tests.support.serving import ServeProcess
from tests.support.workers import Feed, http_get

_CALIBRATOR = "/v1/calibrators/m"
_LOOK_UP = f"{_CALIBRATOR}/threshold?alpha=0.1&group=eu&fallback=true"
_TIMEOUT = 0.5
_AT_ONCE = 16
_MIB = 1 << 20


def serving(runs, *rows):
    for row in rows or ROWS:
        yield from ROWS[row](runs)


@contextmanager
def _served():
    with deployment({"m": {}}) as (server, _):
        Feed(server.client).send([{"loss": n / 1000, "group": "eu"} for n in range(1000)]).caught_up()
        serve = ServeProcess(server.directory, server.url, *token_option(server.directory))
        try:
            until(lambda: '"source":"group"' in serve.get(_LOOK_UP).text)
            yield server, serve
        finally:
            serve.stop(signal.SIGKILL)


def _rate(runs):
    port = free_port()
    empty = subprocess.Popen([sys.executable, "-m", "benchmarks.empty_route", str(port)])
    try:
        with _served() as (_, serve):
            until(lambda: http_get(f"http://127.0.0.1:{port}/"))

            def measure():
                base_rate, base_cpu = _load(empty, f"http://127.0.0.1:{port}/")
                rate, cpu = _load(serve.process, serve.url + _LOOK_UP)
                return rate, base_rate, rate / base_rate, cpu, base_cpu, base_cpu / cpu

            rate, base_rate, ratio, cpu, base_cpu, cpu_ratio = medians(runs, measure)
    finally:
        empty.kill()
    yield f"cached look-ups {rate:,.0f} a second, an empty route {base_rate:,.0f}: {verdict(ratio, 0.7)}"
    yield f"  CPU for each: {cpu * 1e6:.0f} and {base_cpu * 1e6:.0f} µs, so {cpu_ratio:.2f} of the rate on a core"


def _load(process, url):
    """Requests a second, and the server's CPU seconds for each."""
    cpu_before = cpu_seconds(process)
    report = subprocess.check_output(["wrk", "-t1", f"-c{_AT_ONCE}", "-d2s", url], text=True)
    assert "Non-2xx" not in report, report
    requests = int(re.search(r"(\d+) requests in", report)[1])
    return float(re.search(r"Requests/sec: *([\d.]+)", report)[1]), (cpu_seconds(process) - cpu_before) / requests


def _outage(runs):
    """The slowest of many requests at once to each route. Only one look-up has a last value."""
    paths = [_LOOK_UP, _CALIBRATOR, f"{_CALIBRATOR}/thresholds", "/v1/calibrators", "/readyz"]
    requests = [("GET", path) for path in paths] + [("POST", f"{_CALIBRATOR}/events", '{"loss": 0}', BEARER)]
    for fault, how in (("away", signal.SIGKILL), ("frozen", signal.SIGSTOP)):
        with _served() as (server, serve), ThreadPoolExecutor(_AT_ONCE) as threads:

            def seconds_for(request, serve=serve):
                began = time.perf_counter()
                assert serve.request(*request).status == (200 if request[1] == _LOOK_UP else 503)
                return time.perf_counter() - began

            server.process.send_signal(how)
            time.sleep(1)  # for the cached copy to run out
            slowest = max(max(threads.map(seconds_for, [one] * _AT_ONCE)) for one in requests * runs)
        yield f"Redis {fault}: the slowest answer took {slowest:.3f} s, with a timeout of {_TIMEOUT} s"


def _memory(runs):
    """The peak after each kind of load in turn, in one server."""
    bodies = {
        "the most events": json.dumps([{"y_true": 0.123456789, "y_pred": 0.123456789, "group": "eu"}] * MAX_EVENTS),
        "the most brackets": '{"a":[' + '{"a":"bcdefgh"},' * (MAX_BRACKETS - 3) + "{}]}",
        "the most numbers": '{"a":[' + "0.5," * (MAX_BODY_BYTES // 4 - 3) + "0]}",
        "the most fields": json.dumps([dict.fromkeys(range(MAX_FIELDS), 0)] * 75),
    }
    with _served() as (_, serve), ThreadPoolExecutor(_AT_ONCE) as threads:
        yield f"MiB at the start: {serve.memory() / _MIB:.0f}"
        list(threads.map(serve.get, [f"{_CALIBRATOR}/threshold?group={n}" for n in range(30_000)]))
        yield f"  after look-ups of 30,000 different groups: {serve.memory() / _MIB:.0f}"
        for name, body in bodies.items():
            replies = threads.map(
                lambda text: serve.request("POST", f"{_CALIBRATOR}/events", text, BEARER), [body] * _AT_ONCE
            )
            taken = sum(reply.status == 202 for reply in replies)
            yield f"  after {_AT_ONCE} bodies at once with {name}, {taken} taken: {serve.memory() / _MIB:.0f}"


ROWS = {"rate": _rate, "outage": _outage, "memory": _memory}
