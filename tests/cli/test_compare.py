"""`compare`, and the verdict wherever else it is shown."""

import json

import numpy as np
import pytest

from tests.support.servers import until
from tests.support.storing import Owner
from tests.support.workers import Feed

SETTINGS = {"kind": "score", "methods": ["split"], "max_models": 2, "period": "0s"}


def shadowed(count, factor):
    scores = np.random.default_rng(0).random((count, 2)) * [1, factor]
    return [{"batch": json.dumps({"score": scores.ravel().tolist(), "model": ["v1", "v2"] * count})}]


@pytest.fixture
def run(cli, server):
    return lambda *words: cli(*words, "--redis-url", server.url)


@pytest.mark.parametrize(
    ("factor", "code", "words"), [(0.5, 0, "is better than"), (1, 3, "can't yet be told from"), (2, 4, "is worse than")]
)
def test_the_exit_code_is_the_verdict_and_a_restart_loses_nothing(factor, code, words, run, server):
    for count in (425, 400):
        Feed(server.client).send(shadowed(count, factor), read=False)
        Owner(server.url, **SETTINGS).catch_up()
    result = run("compare", "m", "v2")
    assert (result.exit_code, result.stdout.startswith(f"'v2' {words} 'v1': its mean score differs by")) == (code, True)
    assert json.loads(run("compare", "m", "v2", "--json").stdout)["compared"] == "799"
    assert f"'v2' {words} 'v1'" in " ".join(run("status", "m").stdout.split())
    assert ("is worse than 'v1'" in run("promote", "m", "v2").stderr) == (code == 4)


@pytest.mark.parametrize(("model", "code", "why"), [("v1", 1, "is the live model"), ("v3", 3, "'v3'")])
def test_a_model_that_cannot_be_compared(model, code, why, run, server):
    Feed(server.client).send(shadowed(10, 1), read=False)
    Owner(server.url, **SETTINGS).catch_up()
    result = run("compare", "m", model)
    assert (result.exit_code, why in result.output) == (code, True)


@pytest.mark.slow
def test_the_metric_follows_a_promotion(server, start_worker):
    def verdicts():
        found = (labels for name, labels, *_ in worker.samples() if name == "cpstream_model_verdict")
        return {(labels["model"], labels["verdict"]) for labels in found}

    worker = start_worker(server.url, {"m": SETTINGS}).ready()
    feed = Feed(server.client).send(shadowed(800, 2), read=False)
    until(lambda: verdicts() == {("v2", "worse")})
    feed.send([{"cp_promote": "v2"}], read=False)
    until(lambda: verdicts() == {("v1", "undecided")})
    assert "verdict" not in feed.hash()
