"""How long `serve` takes to make the index of 5,000 calibrators, and the page of one with a full timeline."""

import time
from functools import partial

import numpy as np

from benchmarks.harness import CURRENT, STREAM, baseline, deployment, measured, seconds
from tests.support.servers import until
from tests.support.serving import ServeProcess

_CALIBRATORS = 5000
_PERIODS = 10_000
_SETTINGS = {"kind": "loss", "budget": 0.6, "period": "0s"}


def _fill(server, worker):
    """One real calibrator, whose hash and whose periods are then copied."""
    for loss in np.random.default_rng(0).random(5000).tolist():
        last_id = server.client.xadd(STREAM, {"loss": loss})
    until(lambda: server.client.hget(CURRENT, "last_id") == last_id)
    worker.stop()
    timeline = [fields for _, fields in server.client.xrange("cpstream:{m}:timeline")]
    pipeline = server.client.pipeline(transaction=False)
    for period in range(len(timeline), _PERIODS):
        closed = float(timeline[0]["time"]) + 50 * period
        pipeline.xadd("cpstream:{m}:timeline", timeline[period % len(timeline)] | {"time": closed})
    for number in range(1, _CALIBRATORS):
        pipeline.copy("cpstream:{m}:current", f"cpstream:{{m{number}}}:current")
        pipeline.sadd("cpstream:calibrators", f"m{number}")
    pipeline.execute()


def _measure(build):
    def fetch(path):
        assert serve.get(path).status == 200

    def afresh(path):
        time.sleep(1.1)  # until the last copy is no longer shared
        return seconds(partial(fetch, path))

    with deployment(build, {"m": _SETTINGS}) as (server, worker):
        _fill(server, worker)
        serve = ServeProcess(server.directory, server.url, cpstream=build.cpstream)
        try:
            serve.listening()
            fetch("/calibrators/m")  # which starts the process that makes the pages
            index = afresh("/")
            bare = baseline("every_hash", server.port)
            short, long = (afresh(f"/calibrators/m{span}") for span in ("", "?since=2000-01-01&until=2100-01-01"))
        finally:
            serve.stop()
    return index, short, long, bare, index / bare


def pages(runs):
    found = measured(runs, _measure)
    index, short, long, bare, ratio = found.medians
    yield f"the index of {_CALIBRATORS:,}: {index:.2f} s; only reading their hashes: {bare:.2f} s; {ratio:.1f} ×"
    yield f"a calibrator's page with 1,000 periods: {short:.2f} s; with {_PERIODS:,}: {long:.2f} s"
    yield from found.against("s for the index", "s for 1,000 periods", f"s for {_PERIODS:,}")
