"""What the graphs hold, from the timelines of real calibrators."""

import math
from xml.etree import ElementTree

import numpy as np
import pytest

from cpstream import Calibrator
from cpstream.client.state import View
from cpstream.web import graphs
from tests.support.storing import START, send


def read(server):
    """The live model's periods, the changes and the `current` hash."""
    timeline, changes = (
        [fields for _, fields in server.client.xrange(f"cpstream:{{m}}:{key}")] for key in ("timeline", "changes")
    )
    current = View.parse("m", server.client.hgetall("cpstream:{m}:current"))
    return graphs.of_the_live_model(timeline, changes, current), changes, current


def test_they_follow_the_model_that_was_live(server):
    pairs = [{"score": score, "model": model} for _ in range(120) for score, model in ((1, "v1"), (2, "v2"))]
    send(server, "m", [*pairs, {"cp_promote": "v2"}, *pairs, {"cp_promote": "v1"}, *pairs], max_models=2)
    periods, changes, current = read(server)
    threshold, _ = graphs.panels(periods, current)
    assert threshold.lines[0].y.tolist() == [1, 1, 2, 2, 1, 1, 1]
    assert [(mark.time - START, mark.label) for mark in graphs.marks(changes, current)] == [
        (240, "v2 promoted"),
        (481, "v1 promoted"),
    ]


def test_a_shadows_incident_is_not_marked(server):
    events = []
    for case in range(1000):
        events += [{"score": case % 7, "model": "v1"}, {"score": case, "model": "v2"}]
    send(server, "m", events, max_models=2)
    periods, changes, current = read(server)
    assert [change["model"] for change in changes if change["type"] == "incident"] == ["v2"]
    assert (graphs.marks(changes, current), graphs.incidents(periods)) == ([], [])


def test_an_incident_is_where_it_was_recorded(server):
    scores = np.random.default_rng(0).random(6000)
    scores[3000:3400] *= 5
    send(server, "m", [{"score": float(score)} for score in scores], window=5000)
    periods, changes, current = read(server)
    opened, *_, ended = (change for change in changes if change["type"] in ("incident", "recovery"))
    assert graphs.incidents(periods) == [(float(opened["time"]), float(ended["time"]))]
    assert graphs.incidents(periods[:70]) == [(float(opened["time"]), math.inf)]
    assert graphs.marks(changes, current)[0][:2] == (pytest.approx(START + 3000, abs=50), "missing")

    _, risk = graphs.panels(periods, current)
    moving, each = (line.y for line in risk.lines)
    assert each.mean() == pytest.approx(current.judged_loss["split", 0.1] / 6000)
    assert moving == pytest.approx([each[max(end - 6, 0) : end].mean() for end in range(1, 121)])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seconds", [0, 0.01, 100, 7000, 170_000, 5e6, 6e7, 1e10])
@pytest.mark.parametrize("values", [("0", "0"), ("-1.7e308", "1.7e308"), ("-Infinity", "1e-320")])
def test_any_span_and_any_value_can_be_drawn(seconds, values):
    current = View.parse("m", Calibrator(kind="score").state().fields)
    periods = [
        {"time": str(time), "judged": "50", "threshold:split:0.1": value, "mean": value, "health": "ok"}
        for time, value in zip((START, START + seconds), values, strict=True)
    ]
    incident = {"type": "incident", "time": str(START), "onset": str(START), "health": "worse"}
    incident["group"] = "$_$\x00<東京>" + "x" * 100
    threshold, _ = graphs.graphs(periods, [incident], current)
    words = [text.text for text in ElementTree.fromstring(threshold.svg).iterfind(".//{*}text")]
    assert "$_$\\x00<東京>xxxx…: worse" in words
