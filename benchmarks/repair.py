"""What `export`, `import` and `rebuild` cost, with a window of 1,000,000 and as many waiting halves."""

import json
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from tests.support.release import python

from benchmarks.harness import CURRENT, STREAM, add_quickly, deployment, verdict
from tests.support.servers import until
from tests.support.workers import CPSTREAM

_SIZE = 1_000_000
_SETTINGS = {"kind": "score", "window": _SIZE, "label_timeout": "1d", "retain_bytes": "1GiB", "max_pending": 2 * _SIZE}
# A child's peak starts at its parent's size, so the command gets a small parent.
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def repair(runs):
    """One run, under a trickle of events. Memory is the command's peak, beside that for an empty calibrator."""
    calibrators = {"m": _SETTINGS, "copy": _SETTINGS, "empty": _SETTINGS}
    with deployment(calibrators) as (server, worker), tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "file")
        yield _run(server, "export", "empty", file)
        last_id = add_quickly(server, _entries(np.random.default_rng(0)))
        until(lambda: server.client.hget(CURRENT, "last_id") == last_id, 600)

        with _trickle(server) as waits:
            line = _run(server, "export", "m", file)
        yield f"{line}; {file.stat().st_size / 2**20:.0f} MiB of file; an event waited up to {max(waits):.1f} s"
        assert "the lease was lost" not in worker.log(), worker.log()
        yield _run(server, "import", file, "--as", "copy")
        until(lambda: server.client.hmget("cpstream:{copy}:current", "n", "pending") == [str(_SIZE)] * 2, 600)
        with _trickle(server) as waits:
            line = _run(server, "rebuild", "m", "--skip", f"{last_id}..{last_id}", "--yes")
        yield f"{line}; an event waited up to {max(waits):.1f} s"


def _entries(random):
    for start in range(0, _SIZE, 1000):
        numbers = random.random(1000).round(6).tolist()
        yield {"batch": json.dumps({"score": numbers})}
        yield {"batch": json.dumps({"id": [f"request-{start + row}" for row in range(1000)], "y_pred": numbers})}


def _run(server, *arguments):
    server.client.config_set("slowlog-log-slower-than", 1000, "slowlog-max-len", 100_000)
    server.client.slowlog_reset()
    began = time.perf_counter()
    peak = int(python("-c", _PEAK, *CPSTREAM, *arguments, "--redis-url", server.url))
    took = time.perf_counter() - began
    longest = max((entry["duration"] for entry in server.client.slowlog_get(100_000)), default=1000) / 1000
    name = " ".join(part for part in arguments[:2] if isinstance(part, str))
    return f"{name}: {took:.1f} s, {peak / 1024:.0f} MiB; longest script, ms {verdict(longest, 100, False)}"


@contextmanager
def _trickle(server):
    """Sends one event after another, and gives how long each waited to be published."""
    waits = []
    done = threading.Event()

    def send():
        while not done.wait(0.05):
            began = time.perf_counter()
            sent = server.client.xadd(STREAM, {"score": 0.5})
            until(lambda sent=sent: server.client.hget(CURRENT, "last_id") == sent, 600)
            waits.append(time.perf_counter() - began)

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield waits
    finally:
        done.set()
        sender.join()
