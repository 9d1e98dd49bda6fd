"""Models, classes and tables, on both clients."""

import asyncio
import inspect
import math

import numpy as np
import pandas as pd
import pytest

from cpstream import AsyncClient, Client, ConfigError, NotFound
from tests.support.storing import Owner


@pytest.fixture(params=[Client, AsyncClient])
def call(request, server):
    """Calls a method of the client about the calibrator m."""
    client = request.param(server.url, cache_for=0, timeout=10)

    def run(method, *arguments, **options):
        result = getattr(client, method)("m", *arguments, **options)
        return asyncio.run(result) if inspect.iscoroutine(result) else result

    return run


def test_each_model_has_its_own_thresholds(call, server):
    owner = Owner(server.url, kind="score", max_models=2).catch_up()
    call("record", score=range(1, 20), group="eu", model="v1")
    call("record", score=range(101, 120), group="eu", model="a:%2", warm=True)
    owner.catch_up()
    assert [call("threshold", group="eu", model=model) for model in (None, "v1", "a:%2")] == [18, 18, 118]
    assert call("lookup", group="us", model="a:%2", fallback=True).value == 118
    assert call("state", model="a:%2").fields["judged:split:0.1"] == "0"
    call("record", cp_promote="a:%2")
    owner.catch_up()
    assert [call("threshold", group="eu", model=model) for model in (None, "v1", "a:%2")] == [118, 18, 118]
    with pytest.raises(NotFound, match="no model 'v3'; it has 'v1', 'a:%2'"):
        call("threshold", model="v3", default=1)


@pytest.mark.parametrize("classes", [["cat", "dog", "eel"], None])
def test_a_threshold_for_each_class(classes, call, server):
    owner = Owner(server.url, kind="score", group_by="y_true", classes=classes).catch_up()
    call("record", probs=[0.75, 0.25, 0], y_true=(classes or [0, 1])[:2] * 9)
    owner.catch_up()
    named = {} if classes else {"classes": 3}
    assert call("class_thresholds", **named).tolist() == [0.25, 0.75, math.inf]
    assert call("class_thresholds", **named, fallback=True).tolist() == [0.25, 0.75, 0.75]
    if not classes:
        with pytest.raises(NotFound, match="give their names or their number"):
            call("class_thresholds")


@pytest.mark.parametrize(("pack", "entries"), [(False, 19), (True, 1)])
def test_a_frame_goes_by_the_calibrators_names(pack, entries, call, server):
    owner = Owner(server.url, kind="score", fields={"y_true": "price", "cp_warm": "holdout"}).catch_up()
    frame = pd.DataFrame({"Price": np.arange(1, 20), "y_pred": 0, "secret": "hunter2"})
    assert len(call("record", frame, group="eu", warm=True, pack=pack)) == entries
    owner.catch_up()
    assert (call("threshold", group="eu"), call("state").fields["judged:split:0.1"]) == (18, "0")
    assert "hunter2" not in str(server.client.xrange("cpstream:{m}:events"))


def test_columns_that_go_unread_are_pointed_out(call, server):
    with pytest.warns(UserWarning, match="no worker has taken m yet.* not sent: proba"):
        call("record", {"y_true": [0], "y_pred": [0], "proba": [0.25]})
    Owner(server.url).catch_up()
    with pytest.raises(ValueError, match="would ignore weight"):
        call("record", {"loss": [1], "weight": [2]})


def test_someone_elses_stream_is_never_written_to(call, server):
    Owner(server.url, stream="app").catch_up()
    with pytest.raises(ConfigError, match="never writes"):
        call("record", {"loss": [1]}, pack=True)
