"""What `export`, `import` and `rebuild` cost, with a window of 1,000,000 and as many waiting halves.

A trickle of events goes on meanwhile.
"""

import json
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.harness import CURRENT, STREAM, add_quickly, command_cost, deployment, measured, verdict
from tests.support.servers import until

_SIZE = 1_000_000
_ROWS = 1000  # in an entry
_SETTINGS = {"kind": "score", "window": _SIZE, "label_timeout": "1d", "retain_bytes": "1GiB", "max_pending": 2 * _SIZE}


def backup(runs):
    """One run. Memory is the command's peak, beside that for an empty calibrator."""

    def measure(build):
        calibrators = dict.fromkeys(["m", "copy", "empty"], _SETTINGS)
        with deployment(build, calibrators) as (server, worker):
            file = server.directory / "file"
            _, at_least, _ = _run(build, server, "export", "empty", file)
            _fill(server)
            with _trickle(server) as waits:
                exporting = _run(build, server, "export", "m", file)
            assert "the lease was lost" not in worker.log(), worker.log()
            importing = _run(build, server, "import", file, "--as", "copy")
            until(lambda: server.client.hmget("cpstream:{copy}:current", "n", "pending") == [str(_SIZE)] * 2, 600)
            return *exporting, *importing, file.stat().st_size / 2**20, max(waits), at_least

    found = measured(1, measure)
    *costs, size, wait, at_least = found.medians
    yield f"export: {_line(*costs[:3])}; {size:.0f} MiB of file; an event waited up to {wait:.1f} s"
    yield f"import: {_line(*costs[3:])}"
    yield f"the export of an empty calibrator: {at_least:.0f} MiB"
    yield from found.against("s to export", "MiB to export", None, "s to import", "MiB to import", None, "MiB of file")


def rebuild(runs):
    """One run, timed until the owner has published the new state. Memory is the command's peak plus the owner's."""

    def measure(build):
        with deployment(build, {"m": _SETTINGS}) as (server, worker):
            last_id = _fill(server)
            at_rest = worker.memory("VmRSS") / 2**20
            Path(f"/proc/{worker.process.pid}/clear_refs").write_text("5")  # its peak starts again from here
            with _trickle(server) as waits:
                began = time.perf_counter()
                _, in_command, longest = _run(build, server, "rebuild", "m", "--skip", f"{last_id}..{last_id}", "--yes")
                until(lambda: server.client.hget(CURRENT, "pending") == str(_SIZE - _ROWS), 600)
            took = time.perf_counter() - began  # by now the owner has taken up the trickle again
            assert server.client.hget(CURRENT, "n") == str(_SIZE)
            in_owner = worker.memory() / 2**20
        return took, in_command + in_owner, in_command, in_owner, max(waits), at_rest, longest

    found = measured(1, measure)
    took, peak, in_command, in_owner, wait, at_rest, longest = found.medians
    yield f"{_line(took, peak, longest)}; an event waited up to {wait:.1f} s"
    yield f"MiB at the peak: {in_command:.0f} in the command, and {in_owner:.0f} in the owner, which had {at_rest:.0f}"
    yield from found.against("s", "MiB in all", "MiB in the command", "MiB in the owner", "s that an event waited")


def _fill(server):
    """Returns the ID of the last entry, which holds predictions."""
    last_id = add_quickly(server, _entries(np.random.default_rng(0)))
    until(lambda: server.client.hget(CURRENT, "last_id") == last_id, 600)
    return last_id


def _entries(random):
    for start in range(0, _SIZE, _ROWS):
        numbers = random.random(_ROWS).round(6).tolist()
        yield {"batch": json.dumps({"score": numbers})}
        yield {"batch": json.dumps({"id": [f"request-{start + row}" for row in range(_ROWS)], "y_pred": numbers})}


def _run(build, server, *arguments):
    """The command's seconds and peak MiB, and the milliseconds of the longest script meanwhile."""
    server.client.config_set("slowlog-log-slower-than", 1000, "slowlog-max-len", 100_000)
    server.client.slowlog_reset()
    took, peak = command_cost(build, *arguments, "--redis-url", server.url)
    longest = max((entry["duration"] for entry in server.client.slowlog_get(100_000)), default=1000) / 1000
    return took, peak, longest


def _line(took, peak, longest):
    return f"{took:.1f} s, {peak:.0f} MiB; longest script, ms {verdict(longest, 100, False)}"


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
