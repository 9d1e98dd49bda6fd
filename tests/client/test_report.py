"""A report equals a count by brute force, and says what it can't tell."""

import json
import math
import random
import re

import pytest

from cpstream.wording import moment
from tests.ingest.ways import write_csv
from tests.support.histories import add
from tests.support.storing import START, Owner, send
from tests.support.workers import ROOT

DAY = 86_400
FIRST = 19_700 * DAY
SETTINGS = {"kind": "score", "methods": ["split"], "window": 200, "period": "0s", "segments": ["app"]}


def days_of_events(days, every=200, missed=lambda day: 0.1, extra=lambda at: {}):
    """By their times. Services use a threshold of 1."""
    draw = random.Random(0)
    return {
        at: {"score": draw.random() + missed((at - FIRST) // DAY), "served": 1, "group": "eu" if at % 3 else "us"}
        | extra(at)
        for at in range(FIRST + 7, FIRST + days * DAY, every)
    }


@pytest.fixture
def run(server, cli):
    def command(*words, exit_code=0):
        result = cli(*words, "--redis-url", server.url)
        assert result.exit_code == exit_code, result.output
        return json.loads(result.stdout) if "--json" in words else result.output

    return command


def feed(server, events, **settings):
    """Through several owners."""
    entries = [(f"{at * 1000}-0", event) for at, event in events.items()]
    for start in range(0, len(entries), 1000):
        add(server.client, "m", entries[start : start + 1000])
        Owner(server.url, **SETTINGS | {"max_silence": "3650d"} | settings).catch_up()


def counted(events, since, until, group=None):
    missed = [
        each["score"] > 1 for at, each in events.items() if since <= at < until and group in (None, each["group"])
    ]
    return len(missed), pytest.approx(sum(missed) / len(missed))


def date(day):
    return moment(FIRST + day * DAY)[:10]


def test_whole_days_are_exact_though_the_timeline_has_gone(server, run):
    events = days_of_events(9, missed=lambda day: 0.3 if day >= 7 else 0.1)
    feed(server, events, timeline=5)
    found = run("report", "m", "--since", date(1), "--until", date(6), "--json")
    assert (found["cases"], found["risk"]) == counted(events, FIRST + DAY, FIRST + 7 * DAY)
    assert (found["verdict"], found["target"], found["threshold_high"], len(found["days"])) == ("kept", 0.1, 1, 6)

    broken = run("report", "m", "--since", date(7), "--until", date(8), exit_code=4)
    assert ("did not keep its promise" in broken, "Incident: `missing`" in broken, date(8) in broken) == (True,) * 3
    gone = run("report", "m", "--since", FIRST + 3600, "--until", date(1), "--json", exit_code=3)
    assert ("no longer held" in gone["why"], gone["cases"]) == (True, DAY // 200)


def test_a_risk_is_not_said_to_be_of_cases_that_have_none(server, run):
    """The first nine meet +∞, and the other two miss."""
    feed(server, {FIRST + at: {"score": at} for at in range(1, 12)})
    said = run("report", "m", "--since", date(0), "--until", date(0), exit_code=4)
    assert "Cases in all: 11.\n100% of cases fell outside" in said


def test_part_of_a_day_goes_by_its_periods(server, run):
    events = days_of_events(9)
    feed(server, events)
    since, until = FIRST + 40_000, FIRST + 8 * DAY + 50_000
    found = run("report", "m", "--since", since, "--until", until, "--json")
    closes = [float(entry["time"]) + 1 for _, entry in server.client.xrange("cpstream:{m}:timeline")]
    ends = [max(close for close in closes if close <= end) for end in (since, until)]
    assert (found["cases"], found["risk"]) == counted(events, *ends)


def test_a_group_and_its_timeline(server, run):
    events = days_of_events(3, every=80)
    feed(server, events, max_exported_groups=1)
    found = run("report", "m", "--since", date(0), "--until", date(2), "--group", "eu", "--json", exit_code=0)
    closes = [float(entry["time"]) for _, entry in server.client.xrange("cpstream:{m}:timeline:eu")]
    assert (found["cases"], found["risk"]) == counted(events, 0, closes[-1] + 1, "eu")
    assert run("get", "m", "--group", "eu", "--at", closes[3] - 1, "--json")["time"] == str(int(closes[3]))
    assert "no longer held" in run("report", "m", "--since", date(0), "--group", "us", exit_code=3)


def test_too_few_cases_or_too_many_unused_are_unknown(server, run):
    feed(server, days_of_events(8, extra=lambda at: {"score": "nan"} if at > FIRST + DAY and at % 7 == 0 else {}))
    assert "too few" in run("report", "m", "--since", date(0), "--until", date(0), "--json", exit_code=3)["why"]
    found = run("report", "m", "--since", date(0), "--until", date(7), "--json", exit_code=3)
    assert ("not used" in found["why"], found["unused"]) == (True, 7 * DAY // 1400)


def test_the_threshold_of_a_moment_is_within_its_periods_range(server, run):
    draw = random.Random(0)
    events = {FIRST + at: {"score": draw.random() * (1 if at < 510 else 9)} for at in range(720)}
    feed(server, events, window=20)
    for at in (505, 530, 710):
        scores = sorted(event["score"] for event in list(events.values())[at - 19 : at + 1])
        period = run("get", "m", "--at", FIRST + at + 0.5, "--json")
        assert at > 700 or float(period["threshold_low"]) <= scores[-2] <= float(period["threshold_high"])
        assert ("time" in period) == (at < 700)
    assert "in the future" in run("get", "m", "--at", "2999-01-01", exit_code=2)


def test_days_are_kept_for_800_and_history_stops_at_until(server, run):
    feed(server, {FIRST + day * DAY: {"score": 1, "reset": day // 900} for day in (0, 1, 5, 803, 900)})
    assert sorted(map(int, server.client.hkeys("cpstream:{m}:days"))) == [19_705, 20_503]
    assert len(run("history", "m", "--until", date(900), "--json")) == 1
    assert run("history", "m", "--until", date(899), "--json") == []


def test_all_of_it_outlasts_a_rebuild_and_goes_with_export_and_drop(server, run, tmp_path, monkeypatch):
    monkeypatch.setattr("cpstream.cli.rebuild._PATIENCE", 0.0)
    feed(server, days_of_events(2, extra=lambda at: {"app": "5.3"}))

    def everything(name):
        span = "--since", date(0), "--until", date(1), "--json"
        reports = [run("report", name, *span, *words, exit_code=3) for words in ([], ["--group", "eu"])]
        return [(each["cases"], each["risk"]) for each in reports], run("explain", name, "--json")

    before = everything("m")
    assert math.isfinite(before[0][1][1])
    run("rebuild", "m", "--skip", f"{date(1)}..{date(1)}", "--yes")
    Owner(server.url, **SETTINGS, max_silence="3650d").catch_up()
    assert (everything("m"), server.client.hget("cpstream:{m}:current", "events")) == (before, str(DAY // 200))
    run("export", "m", tmp_path / "file")
    run("import", tmp_path / "file", "--as", "copy")
    Owner(server.url, "copy", **SETTINGS, max_silence="3650d").catch_up()
    assert everything("copy") == before
    run("drop", "m", "--yes")
    assert server.client.keys("cpstream:{m}:*") == []


def test_the_manuals_report_and_backfill(server, run, tmp_path):
    page = (ROOT / "docs/explaining.md").read_text()
    add(
        server.client,
        "eta",
        [(f"{1_772_323_200_000 + at * 600_000}-0", {"score": at * 0.618 % 1}) for at in range(4464)],
    )
    owner = Owner(server.url, "eta", kind="score", deduplicate="1d", max_silence="3650d").catch_up()
    [command] = re.findall(r"^cpstream (report .*)$", page, re.MULTILINE)
    assert "eta kept its promise from 2026-03-01T00:00:00Z to 2026-04-01T00:00:00Z" in run(*command.split())

    def log(first, last):
        return write_csv(tmp_path / "past.csv", {"id": list(range(first, last)), "score": 0.5})

    run("send", "eta", log(0, 100))
    for id_ in range(110, 130):
        server.client.xadd("cpstream:{eta}:events", {"id": id_, "score": 0.5})
    run("send", "eta", log(90, 120))
    owner.catch_up()
    assert server.client.hmget("cpstream:{eta}:current", "events", "duplicates") == [str(4464 + 130), "20"]


def test_a_span_with_a_loss_over_budget_is_not_called_kept(server, cli):
    send(server, "m", [{"loss": case % 2} for case in range(3000)], kind="loss", budget=0.2)
    result = cli("report", "m", "--since", START, "--until", START + 3000, "--redis-url", server.url)
    assert (result.exit_code, "over its budget" in result.output) == (3, True)
