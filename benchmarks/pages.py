"""How long `serve` takes to make the index of 5,000 calibrators, and the page of one with a full timeline."""

import tempfile
import time
from functools import partial

import numpy as np

from benchmarks.harness import baseline, medians, seconds
from tests.support.servers import RedisServer, default_program
from tests.support.serving import ServeProcess
from tests.support.storing import send

_CALIBRATORS = 5000
_PERIODS = 10_000


def _fill(server):
    """One real calibrator, whose hash and whose periods are then copied."""
    losses = np.random.default_rng(0).random(5000)
    send(server, "m", [{"loss": float(loss)} for loss in losses], kind="loss", budget=0.6)
    timeline = [fields for _, fields in server.client.xrange("cpstream:{m}:timeline")]
    pipeline = server.client.pipeline(transaction=False)
    for period in range(len(timeline), _PERIODS):
        closed = float(timeline[0]["time"]) + 50 * period
        pipeline.xadd("cpstream:{m}:timeline", timeline[period % len(timeline)] | {"time": closed})
    for number in range(1, _CALIBRATORS):
        pipeline.copy("cpstream:{m}:current", f"cpstream:{{m{number}}}:current")
        pipeline.sadd("cpstream:calibrators", f"m{number}")
    pipeline.execute()


def pages(runs):
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(default_program(), folder).start()
        serve = ServeProcess(folder, server.url)

        def fetch(path):
            assert serve.get(path).status == 200

        def afresh(path):
            time.sleep(1.1)  # until the last copy is no longer shared
            return seconds(partial(fetch, path))

        def index():
            ours = afresh("/")
            bare = baseline("every_hash", server.port)
            return ours, bare, ours / bare

        try:
            _fill(server)
            serve.listening()
            ours, bare, ratio = medians(runs, index)
            yield f"the index of {_CALIBRATORS:,}: {ours:.2f} s; only reading their hashes: {bare:.2f} s; {ratio:.1f} ×"
            fetch("/calibrators/m")  # which loads Matplotlib
            for periods in (1000, _PERIODS):
                took = medians(runs, partial(afresh, f"/calibrators/m?periods={periods}"))
                yield f"a calibrator's page with {periods:,} periods: {took:.2f} s"
        finally:
            serve.stop()
            server.stop()
