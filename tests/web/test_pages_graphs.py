"""What the graphs and the JSON routes that look back hold, from the timelines of real calibrators."""

import math

import numpy as np
import orjson
import pytest

from cpstream import Calibrator
from cpstream.client.state import View
from cpstream.store.address import parse_address
from cpstream.store.history import Item
from cpstream.store.server import Server
from cpstream.web import graphs, views
from tests.support.api import BEARER, get, token_option
from tests.support.storing import START, send

RISK = "Share of cases that went wrong"


def figures(server, **query):
    """By title."""
    redis = Server(parse_address(server.url))
    contents = views.calibrator(redis, views.Asked("cpstream", "m", tuple(query.items()), False))
    redis.close()
    return {graph.title: graph.figure for graph in contents["graphs"]}


def line(figure, name):
    return next(each["y"] for each in figure["data"] if each["name"] == name)


def marks(figure, kind):
    """In seconds from the start."""
    shapes = [shape for shape in figure["layout"]["shapes"] if shape["type"] == kind]
    return [(shape["x0"] / 1000 - START, shape["x1"] / 1000 - START) for shape in shapes]


def test_they_follow_the_model_that_was_live(server):
    pairs = [{"score": score, "model": model} for _ in range(120) for score, model in ((1, "v1"), (2, "v2"))]
    send(server, "m", [*pairs, {"cp_promote": "v2"}, *pairs, {"cp_promote": "v1"}, *pairs], max_models=2)
    threshold = figures(server)["Threshold"]
    assert line(threshold, "published") == [1, 1, 2, 2, 1, 1, 1]
    assert marks(threshold, "line") == [(240, 240), (481, 481)]
    assert set(line(figures(server, model="v2")["Threshold"], "published")) == {2}


def test_a_shadows_incident_is_marked_only_on_its_own_page(server):
    events = []
    for case in range(1000):
        events += [{"score": case % 7, "model": "v1"}, {"score": case, "model": "v2"}]
    send(server, "m", events, max_models=2)
    assert marks(figures(server)[RISK], "rect") == []
    assert marks(figures(server, model="v2")[RISK], "rect") != []


def test_a_group_has_its_own_lines(server):
    send(server, "m", [{"score": score, "group": group} for _ in range(300) for score, group in ((1, "a"), (5, "b"))])
    assert set(line(figures(server, group="a")["Threshold"], "published")) == {1}
    assert set(line(figures(server)["Threshold"], "published")) == {5}


def test_an_incident_is_shaded_from_its_onset(server):
    scores = np.random.default_rng(0).random(6000)
    scores[3000:3400] *= 5
    send(server, "m", [{"score": float(score)} for score in scores], window=5000)
    risk = figures(server)[RISK]
    onset, end = marks(risk, "rect")[0]
    assert (onset, 3400 <= end < 6000) == (pytest.approx(3000, abs=50), True)
    each = np.array(line(risk, "one period"))
    assert line(risk, "mean of 6")[6:] == pytest.approx(
        [each[at - 5 : at + 1].mean() for at in range(6, 120)], abs=1e-5
    )

    later = figures(server, since=str(START + 5000), until=str(START + 5500))[RISK]
    assert len(line(later, "one period")) == 10


def test_one_outlier_does_not_flatten_the_rest(server):
    scores = 40_000 + np.random.default_rng(0).random(2000)
    scores[1000] = 4e9
    send(server, "m", [{"score": float(score)} for score in scores])
    assert figures(server)["Mean error"]["layout"]["yaxis"]["range"][1] < 50_000


@pytest.mark.parametrize("seconds", [0, 0.01, 7000, 1e10])
@pytest.mark.parametrize("values", [("0", "0"), ("-1e300", "1e300"), ("-1.7e308", "1.7e308"), ("-Infinity", "1e-320")])
def test_any_span_and_any_value_can_be_drawn(seconds, values):
    window = View.parse("m", Calibrator(kind="score").state().fields)
    periods = [
        {"time": str(time), "judged": "50", "threshold:split:0.1": value, "mean": value, "health": "ok"}
        for time, value in zip((START, START + seconds), values, strict=True)
    ]
    promotion = {"type": "promotion", "time": str(START), "model": "\x00<東京>" + "x" * 100}
    incident = Item({"onset": str(START + seconds / 2), "health": "worse"})
    for graph in graphs.graphs(periods, [incident] if seconds else [], [promotion], window, [START, START + seconds]):
        layout = orjson.loads(orjson.dumps(graph.figure))["layout"]
        assert all(map(math.isfinite, layout["yaxis"]["range"]))
        assert layout["annotations"][0]["text"] == "\\x00&lt;東京&gt;xxxxxxx… promoted"


def test_the_json_routes(server, start_serve, tmp_path):
    random = np.random.default_rng(0)
    events = [
        {"id": f"case-{case}", "app": case % 2, "score": random.random() * (4 if case > 3000 and case % 2 else 1)}
        for case in range(4000)
    ]
    send(server, "m", events, segments=["app"], window=4000)
    serve = start_serve(server.url, *token_option(tmp_path))

    found = get(serve, "/m/explain", examples=2).json()
    assert (found["segments"][0]["where"], [case["id"] for case in found["examples"]]) == ({"app": "1"}, [None, None])
    assert get(serve, "/m/explain", BEARER).json()["examples"][0]["id"].startswith("case-3")
    report = get(serve, "/m/report", since=START, until=START + 5000).json()
    assert (report["verdict"], report["incidents"][0]["health"]) == ("broken", "missing")
    periods = get(serve, "/m/timeline").json()["periods"]
    assert sum(period["cases"] for period in periods) == 4000

    assert get(serve, "/m/report", since="soon").status == 400
    assert get(serve, "/m/timeline", periods=5).status == 400
    assert get(serve, "/other/explain").status == 404
