"""What `status`, `history`, `get --at` and `audit` tell someone who has been paged."""

import json
import re

import numpy as np
import pytest

from cpstream.store.history import fold
from cpstream.wording import moment
from tests.support.storing import START, send

FAULT = 1500  # the event, and the second, from which one group's errors are five times as large
ODD = "eu\x1b[2J"


@pytest.fixture
def run(cli, server):
    def command(*words, **env):
        result = cli(*words, "--redis-url", server.url, env=env)
        assert result.exit_code == 0, result.output
        return result.stdout

    return command


@pytest.fixture
def fault(server):
    scores = np.random.default_rng(0).random(2700)
    groups = ["asia", ODD, "us"] * 900
    scores[FAULT + 1 :: 3] *= 5
    events = [{"score": float(score), "group": group} for score, group in zip(scores, groups, strict=True)]
    send(server, "m", events, window=2700, methods=["split", "hpd"])


@pytest.mark.slow
def test_status_leads_to_the_group_at_fault(run, server, fault):
    send(server, "a-calm-one", [{"score": score % 7} for score in range(100)])
    send(server, "a-new-one", [{"score": 1}])
    lines = run("status").splitlines()[1:]
    assert [line.split()[0] for line in lines] == ["m", "a-new-one", "a-calm-one"]
    current = server.client.hgetall("cpstream:{m}:current")
    assert f"{float(current['threshold']):.4g} (split)" in lines[0]
    assert f"{float(current['recent_risk']):.3f} ({float(current['recent_risk_low']):.3f} to" in lines[0]
    assert lines[0].endswith("1 of 3 groups unhealthy")

    own = server.client.hgetall(f"cpstream:{{m}}:current:{ODD}")
    explained = run("status", "m")
    assert r"The group 'eu\x1b[2J' is breaking its promise" in explained
    assert "What to do" in explained
    ranked = run("status", "m", "--groups")
    assert (ranked.splitlines()[1].split()[:2], len(ranked.splitlines())) == ([r"eu\x1b[2J", "missing"], 4)
    assert "\x1b" not in explained + ranked + run("history", "m")
    assert "bound" not in "".join(lines) + explained + ranked
    assert json.loads(run("status", "m", "--groups", "--json"))["m"]["by_group"][ODD] == own

    server.client.hset("cpstream:{a-calm-one}:current", "lag", 251)
    assert re.search(r"\na-calm-one .* 4 min\na-new-one", run("status"))
    assert "4 min behind" in run("status", "a-calm-one").splitlines()[0]


@pytest.mark.slow
def test_history_tells_of_the_incident(run, server, fault):
    recorded = [fields for _, fields in server.client.xrange("cpstream:{m}:changes")]
    assert json.loads(run("history", "m", "--json", CPSTREAM_GROUP="us", CPSTREAM_MODEL="v9")) == recorded
    [incident] = json.loads(run("history", "m", "--json", "--type", "incident", "--group", ODD))
    alarms = [fields for fields in recorded if fields["type"] == "risk_alarm" and fields.get("group") == ODD]
    assert (float(incident["onset"]) - START, len(alarms) > 2) == (pytest.approx(FAULT, abs=150), True)

    told, folded = run("history", "m", "--group", ODD).splitlines()
    assert f"onset {moment(incident['onset'])}; since then a risk of {float(incident['observed']):.3g}" in told
    assert told.endswith(f"to {float(incident['after:split:0.1']):.4g}")
    assert f"with {len(alarms)} risk alarms" in folded
    assert len(run("history", "m", "--group", ODD, "--type", "risk_alarm").splitlines()) == len(alarms)

    later = [fields for fields in recorded if float(fields["time"]) >= START + 2000]
    assert json.loads(run("history", "m", "--json", "--since", moment(START + 2000))) == later != []
    assert (
        run("history", "m", "--since", "2h") == run("history", "m", "--model", "x") == "No recorded change matches.\n"
    )


def test_what_is_folded():
    def entry(type_, time, **others):
        return {"type": type_, "time": str(time), "model": "v1", **others}

    entries = [
        entry("risk_alarm", 1),
        entry("drift_alarm", 2),  # a repeat
        entry("risk_alarm", 10),  # after the onset
        entry("incident", 20, health="missing", onset="9"),
        entry("risk_alarm", 21, group="eu"),
        entry("risk_alarm", 22, model="v2"),
        entry("recovery", 30, health="missing", onset="9", model="renamed"),
        entry("reset", 30),
        entry("risk_alarm", 31),
        entry("risk_alarm", 9999),
    ]
    folded = [(item.entry["time"], *(alarm["time"] for alarm in item.alarms)) for item in fold(entries)]
    assert folded == [("1", "2"), ("20", "10", "21"), ("22",), ("30",), ("30",), ("31",), ("9999",)]


def test_get_at_follows_the_model_that_was_live(run, cli, server):
    pairs = [{"score": score, "model": model} for _ in range(120) for score, model in ((1, "v1"), (2, "v2"))]
    send(server, "m", [*pairs, {"cp_promote": "v2"}, *pairs], max_models=2)

    def at(second, *words):
        entry = json.loads(run("get", "m", "--at", START + second, "--json", *words))
        return entry["model"], entry["threshold:split:0.1"], float(entry["time"]) - START

    assert [at(97), at(197), at(239)] == [("v1", "1", 98), ("v1", "1", 198), ("v1", "1", 299)]
    assert [at(240), at(240, "--model", "v1")] == [("v2", "2", 300), ("v1", "1", 299)]
    early = cli("get", "m", "--at", START - 1, "--redis-url", server.url)
    assert (early.exit_code, f"begins later, at {moment(START)}" in early.stderr) == (1, True)


def test_audit_gives_the_time_of_its_change_point(run, cli, server):
    scores = (np.random.default_rng(0).random(300) + (np.arange(300) >= 200)).tolist()
    send(server, "m", [{"score": score} for score in scores], window=250)
    assert f"observation 150, at {moment(START + 200)}" in run("audit", "m")
    rows = "score,time\n" + "".join(f"{score},{moment(START + k)}\n" for k, score in enumerate(scores))
    assert json.loads(cli("audit", "-", "--json", input=rows).stdout)["change_time"] == START + 200
    untimed = "score\n" + "\n".join(map(str, scores))
    assert json.loads(cli("audit", "-", "--json", input=untimed).stdout)["change_time"] is None


def test_a_rebuild_ends_the_incidents_that_alarms_are_folded_into():
    entries = [{"type": "incident", "time": "5", "onset": "1"}, {"type": "risk_alarm", "time": "6"}]
    entries += [{"type": "rebuild", "time": "7"}, {"type": "risk_alarm", "time": "8"}]
    assert [len(item.alarms) for item in fold(entries)] == [1, 0, 0]
