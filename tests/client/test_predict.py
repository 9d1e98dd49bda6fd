"""An answer holds the label exactly when the worker judges that it does."""

import asyncio
import math

import numpy as np
import pandas as pd
import pytest

from cpstream import AsyncClient, Calibrator, Client, ConfigError
from cpstream.measures import CLASS_MEASURES, INTERVAL_MEASURES
from tests.support.api import call
from tests.support.storing import Owner

ERRORS = np.arange(1, 20) / 100


def is_missed(calibrator, target="split:0.1", group=None, **event):
    """Has the calibrator judge the event."""

    def loss():
        return float(calibrator.state(group).fields[f"judged_loss:{target}"])

    before = loss()
    calibrator.record(**event)
    return loss() > before


@pytest.mark.parametrize("measure", INTERVAL_MEASURES)
def test_an_interval_to_the_last_bit(measure):
    random, calibrator = np.random.default_rng(0), Calibrator(kind="score", window=30, measure=measure)
    for case in range(300):
        point, scale = random.normal(0, 100), random.lognormal()
        given = {"y_lower": point, "y_upper": point + scale} if measure == "quantile" else {"y_pred": point}
        answer = calibrator.predict(scale=scale, **given)
        edges = [np.nextafter(end, to) for end in (answer.lower, answer.upper) for to in (-math.inf, end, math.inf)]
        label = random.choice([point + 3 * random.normal(), *(edge for edge in edges if abs(edge) < 1e9 and case > 30)])
        assert is_missed(calibrator, y_true=label, scale=scale, **given) != (answer.lower <= label <= answer.upper)


@pytest.mark.parametrize("measure", CLASS_MEASURES)
@pytest.mark.parametrize("more", [{}, {"logits": True}, {"group_by": "y_true"}], ids=str)
def test_a_set_of_classes_with_many_ties(measure, more):
    random, classes = np.random.default_rng(0), ["cat", "dog", 7]
    calibrator = Calibrator(kind="score", window=30, measure=measure, classes=classes, **more)
    calibrator.record(probs=[[0.5, 0.25, 0.25]] * 3, y_true=classes)
    rows = random.dirichlet([2] * 3, 8)
    for _ in range(200):
        probs = rows[random.integers(8)]
        label = classes[random.choice(3, p=probs)]
        is_held = label in calibrator.predict(probs=probs).classes
        assert is_missed(calibrator, group=label if "group_by" in more else None, probs=probs, y_true=label) != is_held


@pytest.mark.parametrize("positive", [None, 1])
def test_a_decision(positive):
    random, calibrator = np.random.default_rng(0), Calibrator(kind="decision", positive=positive, judge_every=1)
    chances = random.beta(0.3, 0.3, 500).round(2)
    calibrator.record(probs=chances[:, None], y_true=1 * (random.random(500) < chances))
    answer = calibrator.predict(probs=chances[:, None])
    assert 0 < answer.act.mean() == float(calibrator.state().fields["accepted:ltt:0.1"]) < 1
    assert [calibrator.predict(certainty=each).act for each in (answer.threshold, 1)] == [False, True]


def test_the_shape_of_the_answer_follows_the_question():
    (calibrator := Calibrator(kind="score")).record(probs=1 - ERRORS[:, None], y_true=[1] * 19)
    named = {"no": 0.1, "yes": 0.9}
    assert calibrator.predict(probs=0.9).classes == calibrator.predict(probs=[0.1, 0.9]).classes == [1]
    assert calibrator.predict(probs=[[0.1, 0.9]]).classes == [[1]]
    assert calibrator.predict(probs=named).classes == ["yes"]
    assert calibrator.predict(probs=[{"label": "yes", "score": 0.9}, {"label": "no", "score": 0.1}]).classes == ["yes"]
    assert (
        calibrator.predict(probs=[named]).classes
        == calibrator.predict(probs=pd.DataFrame([named])).classes
        == [["yes"]]
    )


def test_what_does_not_fit_says_why():
    ready, points = Calibrator(kind="score"), Calibrator(kind="score")
    assert ready.predict(y_pred=1).upper == math.inf
    ready.record(score=ERRORS)
    points.record(y_pred=0, y_true=ERRORS)
    with pytest.raises(ConfigError, match="set its measure"):
        ready.predict(y_pred=1)
    with pytest.raises(ValueError, match='"absolute" needs y_pred, and was given y_lower, y_upper'):
        points.predict(y_lower=0, y_upper=1)
    with pytest.raises(ValueError, match="finite"):
        points.predict(y_pred=math.nan)
    with pytest.raises(TypeError, match="y_hat"):
        points.predict(y_hat=1)


@pytest.mark.parametrize("groups", [["1h", "6h"], ("1h",), np.array(["1h", "6h"]), pd.Series(["1h", "6h"])])
def test_several_groups_are_not_taken_for_one_unknown_group(groups):
    (calibrator := Calibrator(kind="score")).record(y_pred=0, y_true=ERRORS, group="1h")
    with pytest.raises(TypeError, match="one group"):
        calibrator.predict(y_pred=[1, 2], group=groups, fallback=True)
    with pytest.raises(TypeError, match="one group"):
        calibrator.threshold(group=groups, fallback=True)


def test_thresholds_by_class_are_refused_as_served_before_anything_is_sent(server):
    with Client(server.url) as client, pytest.raises(ValueError, match="served must be one number"):
        client.record("m", probs=[0.9, 0.1], y_true="cat", served={"cat": 0.5, "dog": 0.7})
    assert not server.client.exists("cpstream:{m}:events")


def test_both_clients_and_http(server, start_serve):
    with Client(server.url, cache_for=30) as client:
        client.record("m", y_pred=0, y_true=np.arange(1, 20), group="eu")
        Owner(server.url, kind="score").catch_up()
        assert client.predict("m", y_pred=[100, 200], group="eu").upper.tolist() == [118, 218]
        commands = server.commands()
        assert client.predict("m", y_pred=100, scale=2, group="eu").lower == 64
        assert server.commands() <= commands + 1

    async def ask():
        async with AsyncClient(server.url) as client:
            return await client.predict("m", y_pred=100, group="asia", fallback=True)

    assert asyncio.run(ask()).threshold == 18

    serve = start_serve(server.url)

    def post(body):
        return call(serve, "POST", "/v1/calibrators/m/predict", body)

    assert post('{"y_pred": [100], "group": "eu"}').json().items() >= {"lower": [82], "upper": [118]}.items()
    assert post('{"y_pred": 100, "group": "asia"}').json()["upper"] == "Infinity"
    assert post('{"y_pred": 100, "group": "asia", "default": 1}').json()["upper"] == 101
    bad = ['{"probs": [1, 0]}', '{"y_pred": "x"}', '{"y_pred": 1, "alpha": "x"}', '{"y_hat": 1}', "[", "[1]"]
    assert {post(body).status for body in bad} == {400}
    assert "one group" in post('{"y_pred": [1, 2], "group": ["eu", "us"], "fallback": true}').json()["detail"]
    assert post(" " * 200_000).status == 413
