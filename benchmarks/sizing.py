"""What to plan for: the entries that a core takes, and what one more group costs."""

import json
import time
from functools import partial
from itertools import islice

import numpy as np

from benchmarks.harness import Rate, add_quickly, backlog, deployment, drain_seconds, measured
from benchmarks.live import SHADOWED, paced, settle, shadowed

_RATES = (100, 1000, 10_000)
_BACKLOG = 200_000
_GROUPS = 500


def sizing(runs):
    yield "37 groups, two models, late labels, split and auto, sent 20 times a second"
    found = measured(runs, _traffic)
    *shares, most = found.medians
    for rate, share in zip(_RATES, shares, strict=True):
        yield f"  {rate:,} entries a second: {share:.0%} of a core"
    yield f"  a backlog: {most:,.0f} entries a second"
    yield from found.against(*(f"cores at {rate:,} a second" for rate in _RATES), Rate("entries/s of a backlog"))
    for kind in ("score", "loss"):
        found = measured(1, partial(_group, kind))
        series, in_worker, in_redis = found.medians
        memory = f"{in_worker / 1000:.0f} KB in the worker, {in_redis / 1000:.0f} KB in Redis"
        yield f"a group of kind {kind}, with the defaults and a full window: {series:.0f} series, {memory}"
        yield from found.against("series", "bytes in the worker", "bytes in Redis")


def _traffic(build):
    entries = shadowed(np.random.default_rng(0))
    with deployment(build, {"m": SHADOWED}, lease="1h") as (server, worker):
        settle(server, add_quickly(server, islice(entries, 120_000)))  # which fills every window
        shares = [paced(server, worker, [list(islice(entries, rate // 20)) for _ in range(80)])[1] for rate in _RATES]
        last_id = backlog(server, worker, islice(entries, _BACKLOG))
        return *shares, _BACKLOG / drain_seconds(server, worker, last_id)


def _group(kind, build):
    """The growth from some groups to twice as many, for each."""
    random = np.random.default_rng(0)
    settings = {"kind": kind, "max_groups": 2 * _GROUPS, "max_exported_groups": 2 * _GROUPS, "retain": 0}
    figures = []
    with deployment(build, {"m": settings}) as (server, worker):
        for first in (0, _GROUPS):
            for group in range(first, first + _GROUPS):
                batch = {kind: random.random(1000).tolist(), "group": f"g{group}"}
                last_id = add_quickly(server, [{"batch": json.dumps(batch)}])
                time.sleep(0.01)  # so that no backlog adds to the worker's memory
            settle(server, last_id)
            figures.append([0, worker.memory("VmRSS"), server.client.info("memory")["used_memory"]])
        figures[1][0] = sum("group" in sample.labels for sample in worker.samples()) / 2
    return (np.array(figures[1]) - figures[0]) / _GROUPS
