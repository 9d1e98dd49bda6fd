"""Time and memory at the usual size of each thing that can grow, and at ten times that."""

import signal
import time
from functools import partial

import numpy as np

from benchmarks.harness import STREAM, backlog, deployment, measured
from benchmarks.shapes import classified, losses
from tests.support.servers import until


def _window(random, size):
    return {"m": {"window": size}}, {STREAM: losses(random, 300_000)}


def _groups(random, size):
    entries = (entry | {"group": f"g{random.integers(size)}"} for entry in losses(random, 300_000))
    return {"m": {"max_groups": size}}, {STREAM: entries}


def _classes(random, size):
    return {"m": {"kind": "score", "group_by": "y_true"}}, {STREAM: classified(random, 50_000, size)}


def _pending(random, size):
    entries = (
        {"id": f"request-{serial}", "y_pred": guess} for serial, guess in enumerate(random.random(size).tolist())
    )
    return {"m": {"kind": "score", "label_timeout": "1h"}}, {STREAM: entries}


def _calibrators(random, size):
    names = [f"m{place}" for place in range(size)]
    return {name: {} for name in names}, {
        f"cpstream:{{{name}}}:events": losses(random, 200_000 // size) for name in names
    }


_USUAL = {_window: 10_000, _groups: 1000, _classes: 10, _pending: 100_000, _calibrators: 200}


def _measure(case, size, build):
    """Microseconds an entry, and the MiB of the worker at its peak and of Redis without the streams."""
    calibrators, streams = case(np.random.default_rng(0), size)
    with deployment(build, calibrators, lease="1h") as (server, worker):
        last_ids = {
            stream.replace("events", "current"): backlog(server, worker, streams[stream], stream) for stream in streams
        }
        entries, began = sum(map(server.client.xlen, streams)), time.perf_counter()
        worker.process.send_signal(signal.SIGCONT)
        for key, last_id in last_ids.items():
            until(lambda key=key, last_id=last_id: server.client.hget(key, "last_id") == last_id, 300)
        took, peak = time.perf_counter() - began, worker.memory()
        worker.stop()
        server.client.delete(*streams)
        return took / entries * 1e6, peak / 2**20, server.client.info("memory")["used_memory"] / 2**20


def scale(runs):
    """One run each."""
    for case, usual in _USUAL.items():
        for size in (usual, 10 * usual):
            found = measured(1, partial(_measure, case, size))
            took, in_worker, in_redis = found.medians
            memory = f"worker {in_worker:.0f} MiB, Redis {in_redis:.0f} MiB"
            yield f"{case.__name__[1:]} {size:,}: {took:.1f} µs an entry; {memory}"
            yield from found.against("µs an entry", "MiB in the worker", "MiB in Redis")
