"""From an incident to the segment that causes it, through a real server."""

import json
import time

import numpy as np
import pandas as pd
import pytest

from cpstream import Client, NotFound, backtest
from tests.ingest.test_known_cases import on
from tests.ingest.ways import FILES, STREAMS
from tests.support.storing import START, Owner, send

SEGMENTS = ["app", "device", "age"]
SETTINGS = {"kind": "score", "period": "0s", "segments": SEGMENTS, "max_silence": "3650d", "drift": False}
BROKEN = {"app": "5.3", "device": "android"}


def traffic(before=2000, since=800, is_faulty=lambda cases: (cases.app == "5.3") & (cases.device == "android")):
    random, count = np.random.default_rng(0), before + since
    cases = pd.DataFrame(
        {
            "id": np.arange(count),
            "app": random.choice(["5.2", "5.3"], count),
            "device": random.choice(["android", "ios"], count),
            "age": random.integers(18, 90, count),
            "score": random.exponential(size=count),
        }
    )
    cases.loc[is_faulty(cases) & (cases.index >= before), "score"] *= 12
    return cases


def explained(cli, server, *words):
    result = cli("explain", "m", "--json", *words, "--redis-url", server.url)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_an_incident_is_traced_to_a_pair_of_values(server, cli):
    cases = traffic()
    send(server, "m", cases.to_dict("records"), **SETTINGS)
    found = explained(cli, server)
    [segment] = found["segments"]
    since = cases[cases.index >= found["since"] - START]
    assert found["since"] == pytest.approx(START + 2000, abs=100)
    assert (segment["where"], segment["cases"]) == (BROKEN, len(since.query("app == '5.3' and device == 'android'")))
    assert segment["risk"] > 0.6 > 0.15 > segment["usual_risk"]
    assert [int(case["id"]) for case in found["examples"]] == since.nlargest(3, "score")["id"].tolist()

    assert "The rest is as usual." in cli("explain", "m", "--redis-url", server.url).stdout
    assert "Where: app = 5.3 and device = android" in cli("status", "m", "--redis-url", server.url).stdout
    with Client(server.url, timeout=10) as client:
        assert client.explain("m", since=START + 2000).segments[0].where == BROKEN


def test_segments_wait_for_their_labels_through_a_restart_and_a_trim(server, cli):
    cases = traffic()
    settings = SETTINGS | {"label_timeout": "1d", "retain": 10}
    Owner(server.url, **settings).catch_up()
    with Client(server.url, timeout=10) as client:
        client.record("m", score=cases["score"][:1000], warm=True)
        client.record("m", cases.drop(columns="score").assign(y_pred=0), pack=True)
        Owner(server.url, **settings).catch_up()
        client.record("m", id=cases["id"][:2000], y_true=cases["score"][:2000], app="of the label")
        since = server.client.xadd("cpstream:{m}:events", {"score": 1}, id=f"{(int(time.time()) + 5) * 1000}-0")
        client.record("m", id=cases["id"][2000:], y_true=cases["score"][2000:])
    Owner(server.url, **settings).catch_up()
    assert explained(cli, server, "--since", since[:10])["segments"][0]["where"] == BROKEN


@on([*STREAMS, "send", "send --pack", "client", "client, packed"])
def test_every_way_in_carries_them_and_none_costs_an_event(way, server):
    odd = ["x" * 500, "a\x1fb", None, "<i>"] * 15
    fields = way({"score": list(range(60)), "app": odd, "device": 7, "group": "eu"}, segments=[*SEGMENTS, "group"])
    assert (fields["n"], fields["rejected"]) == ("60", "0")
    with Client(server.url, timeout=10) as client:
        examples = client.explain("m1", examples=4).examples
    assert [case["fields"].get("app") for case in examples] == ["<i>", None, "a b", "x" * 128]
    assert {(case["fields"]["device"], case["fields"]["group"]) for case in examples} == {("7", "eu")}


@on(FILES[:2])
def test_a_file_that_lacks_a_segment_is_read(way):
    assert way({"score": [1, 2], "app": "5.3"}, segments=SEGMENTS)["n"] == "2"


def test_half_of_the_cases_stay_from_before_the_onset(server, cli):
    send(server, "m", traffic(2000, 4000).to_dict("records"), **SETTINGS | {"cases": 2000})
    lengths = [server.client.xlen(f"cpstream:{{m}}:cases:{index}") for index in (0, 1)]
    assert sum(lengths) == 2000
    found = explained(cli, server)
    assert (found["segments"][0]["where"], found["cases"]) == (BROKEN, pytest.approx(1000, abs=100))


def test_it_says_when_the_cases_are_not_held(server, cli):
    send(server, "m", traffic(900, 0).to_dict("records"), **SETTINGS | {"cases": 300})
    send(server, "plain", [{"score": 1}])
    with Client(server.url) as client:
        with pytest.raises(NotFound, match="too few cases are held from before then"):
            client.explain("m", since=START + 100)
        with pytest.raises(NotFound, match="setting segments"):
            client.explain("plain")


def test_a_busy_period_keeps_about_500_cases_and_the_same_ones():
    cases = traffic(20_000, 0).assign(time=1e9 + np.arange(20_000) * 0.02)
    counts = {backtest(cases, kind="score", segments=SEGMENTS).explain(since=1e9 + 120).cases for _ in range(2)}
    assert [*counts] == [pytest.approx(500 * 280 / 60, rel=0.1)]


@pytest.mark.parametrize(
    ("is_faulty", "where", "says"),
    [
        (lambda cases: cases.id < 0, [], "No segment has risen"),
        (lambda cases: cases.id >= 0, [], "all rose alike"),
        (lambda cases: cases.device == "ios", [{"device": "ios"}], "The rest is as usual"),
        (lambda cases: cases.age >= 75, [{"age": "75 to 89"}], "of the rise"),
    ],
)
def test_a_backtest(is_faulty, where, says):
    found = backtest(traffic(is_faulty=is_faulty), **SETTINGS).explain(since=2000)
    assert ([segment.where for segment in found.segments][:1], says in repr(found)) == (where, True)


def test_a_value_that_is_new_and_the_parts_of_a_group():
    cases = traffic(is_faulty=lambda cases: cases.app == "5.3")
    cases.loc[:1999, "app"] = "5.2"
    found = backtest(cases, kind="score", fields={"group": ["app", "device"]}).explain(since=2000)
    assert found.segments[0].where == {"app": "5.3"}


def test_with_no_incident_it_gives_the_weakest_segment():
    cases = traffic(0, 3000, lambda cases: (cases.device == "ios") & (cases.id % 8 == 0))
    found = backtest(cases, **SETTINGS).explain()
    assert (found.since, found.segments[0].where) == (None, {"device": "ios"})


@pytest.mark.parametrize("kind", ["loss", "curve", "decision", "weights"])
def test_every_kind(kind):
    cases = traffic(3000, 1000)
    score = cases.pop("score")
    draw = np.random.default_rng(1).random(len(score))
    columns, settings = {
        "loss": ({"loss": score}, {"max_loss": 200}),
        "curve": ({"steps": [[each] for each in score]}, {"kind": "curve"}),
        "decision": ({"certainty": draw, "loss": 1 * (score > 3.5)}, {"kind": "decision"}),
        "weights": ({"score": score, "weight": 1 + (draw > 0.5)}, {"kind": "score", "max_weight": 2}),
    }[kind]
    assert backtest(cases.assign(**columns), segments=SEGMENTS, **settings).explain(3000).segments[0].where == BROKEN
