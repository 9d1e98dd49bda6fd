"""A worker's CPU time on traffic that comes a little at a time or has many groups."""

import json
import signal
import time
from itertools import count, islice

import numpy as np

from benchmarks.harness import (
    CURRENT,
    STREAM,
    add_quickly,
    backlog,
    cpu_seconds,
    deployment,
    measured,
    verdict,
)
from benchmarks.shapes import classified, losses
from tests.support.servers import until

SHADOWED = {"kind": "score", "methods": ["split", "auto"], "max_models": 2, "label_timeout": "1h"}
_BACKLOG = 50_000
_PACED_SECONDS = 4
_SATURATED = 0.8  # of a core. Such a worker falls behind and takes larger batches, which lowers its cost an event


def settle(server, last_id):
    """Wait until the last entry is published, and the hashes that follow it are too."""
    until(lambda: server.client.hget(CURRENT, "last_id") == last_id, 300)
    before = None
    while (commits := server.client.hget("cpstream:{m}:lease", "commits")) != before:
        before = commits
        time.sleep(0.4)


def paced(server, worker, bursts):
    """Send lists of entries at even intervals. Returns µs of CPU an entry, and the share of a core while sending."""
    cpu_before = cpu_seconds(worker.process)
    began = time.perf_counter()
    for sent, burst in enumerate(bursts, start=1):
        transaction = server.client.pipeline()
        for entry in burst:
            transaction.xadd(STREAM, entry)
        last_id = transaction.execute()[-1]
        time.sleep(max(0, began + _PACED_SECONDS * sent / len(bursts) - time.perf_counter()))
    share = (cpu_seconds(worker.process) - cpu_before) / (time.perf_counter() - began)
    settle(server, last_id)
    assert server.client.hget(CURRENT, "rejected") == "0"
    return (cpu_seconds(worker.process) - cpu_before) / sum(map(len, bursts)) * 1e6, share


def shadowed(random):
    """For each request, two models' predictions, and then the label of the request 100 earlier."""
    for request in count():
        group = f"g{random.integers(37)}"
        for model in ("v1", "v2"):
            yield {"id": request, "y_pred": random.random(), "group": group, "model": model}
        if request >= 100:
            yield {"id": request - 100, "y_true": random.random()}


def _traffic(build):
    entries = shadowed(np.random.default_rng(0))
    with deployment(build, {"m": SHADOWED}) as (server, worker):
        settle(server, add_quickly(server, islice(entries, 6000)))
        return paced(server, worker, [list(islice(entries, 45)) for _ in range(5 * _PACED_SECONDS)])


def _events_in_groups(server):
    pipeline = server.client.pipeline(transaction=False)
    for key in server.client.keys(f"{CURRENT}:*"):
        pipeline.hget(key, "events")
    return sum(map(int, pipeline.execute()))


def _groups(build):
    random = np.random.default_rng(0)
    entries = [entry | {"group": f"g{random.integers(5000)}"} for entry in losses(random, _BACKLOG)]
    with deployment(build, {"m": {"max_groups": 5000}}, lease="1h") as (server, worker):
        last_id = backlog(server, worker, entries)
        cpu_before = cpu_seconds(worker.process)
        worker.process.send_signal(signal.SIGCONT)
        settle(server, last_id)
        until(lambda: _events_in_groups(server) == len(entries), 300, pause=0.5)
        return [(cpu_seconds(worker.process) - cpu_before) / len(entries) * 1e6]


def _classes(build):
    """Each class starts with 30 scores, which is enough for every threshold."""
    random = np.random.default_rng(0)
    earlier = [{"score": random.random(1000).tolist(), "y_true": list(range(1000))} for _ in range(30)]
    with deployment(build, {"m": {"kind": "score", "group_by": "y_true"}}) as (server, worker):
        settle(server, add_quickly(server, ({"batch": json.dumps(batch)} for batch in earlier)))
        assert server.client.hget(CURRENT, "groups") == "1000"
        return paced(server, worker, [[entry] for entry in classified(random, 20 * _PACED_SECONDS, 1000)])


def _load(share):
    return f"{share:.0%} of a core" + (", SATURATED" if share > _SATURATED else "")


def traffic(runs):
    found = measured(runs, _traffic)
    cpu, share = found.medians
    yield "37 groups, two models, late labels, split and auto; 45 entries at a time, five times a second"
    yield f"  {cpu:.0f} µs an entry, {_load(share)}"
    yield from found.against("µs of CPU an entry")


def groups(runs):
    found = measured(runs, _groups)
    [cpu] = found.medians
    yield f"a backlog with 5,000 groups, until every hash is written: {cpu:.1f} µs an entry"
    yield from found.against("µs of CPU an entry")


def classes(runs):
    found = measured(runs, _classes)
    cpu, share = found.medians
    yield "1,000 classes with a window each, at 20 events a second"
    yield f"  ms an event {verdict(cpu / 1000, 5, False)}, {_load(share)}"
    yield from found.against("µs of CPU an event")


ROWS = {"traffic": traffic, "groups": groups, "classes": classes}


def live(runs, *names):
    for name in names or ROWS:
        yield from ROWS[name](runs)
