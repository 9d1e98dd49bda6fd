"""What pages, with a real worker and a real Prometheus."""

import re

import pytest

from tests.support.servers import until
from tests.support.workers import Feed


def scores(rng, count, above=0):
    return [{"score": above + rng.random(), "group": rng.choice(["eu", "us"])} for _ in range(count)]


def rising_scores(rng, count):
    """Each is above all before it, so no threshold keeps up."""
    return [event | {"score": 10 + index} for index, event in enumerate(scores(rng, count))]


def send(feed, events):
    feed.send(events, read=False)
    return feed.caught_up()


def wait_for_rules(prometheus):
    """Until the rules have run on a scrape of an owner that began after this call."""
    [started] = until(lambda: prometheus.query("vector(time())"))
    now = float(started["value"][1])
    until(lambda: prometheus.query(f"cpstream:read_until:seconds > {now + 1}"), pause=0.25)


def critical_alerts(prometheus):
    """Those about harm that are pending or firing. One for an absent owner is pending whenever a scrape is late."""
    alerts = prometheus.alerts("critical")
    return [alert for alert in alerts if not alert["labels"]["alertname"].startswith("CpstreamNo")]


def pages_so_far(prometheus):
    fired = prometheus.query('last_over_time(ALERTS{severity="critical",alertstate="firing",calibrator="m"}[1h])')
    return [one["metric"]["alertname"] for one in fired]


def test_bursts_page_nobody_and_a_lasting_fault_pages_once(server, start_worker, start_prometheus, rng):
    settings = {"m": {"kind": "score", "period": "0s", "alphas": [0.1, 0.2], "methods": ["split", "hpd"]}}
    first = start_worker(server.url, settings).ready()
    second = start_worker(server.url, settings).ready()
    prometheus = start_prometheus(first, second)
    feed = Feed(server.client)

    for _ in range(3):
        send(feed, scores(rng, 2000))
        fields = send(feed, scores(rng, 70, above=1))
        wait_for_rules(prometheus)
        assert critical_alerts(prometheus) == []
    assert int(fields["risk_alarms:split:0.1"]) >= 3
    assert pages_so_far(prometheus) == []

    fields = send(feed, rising_scores(rng, 1000))
    assert fields["groups_harmed"] == "2"
    wait_for_rules(prometheus)
    [page] = critical_alerts(prometheus)
    figures = r"m has a risk of ([\d.]+), against a target of 0\.1\."
    said = until(lambda: re.fullmatch(figures, critical_alerts(prometheus)[0]["annotations"]["description"]))
    assert float(said[1]) == pytest.approx(float(fields["health_observed"]), rel=0.01)
    assert page["annotations"]["runbook_url"] == "docs/monitoring.md#cpstreamriskabovetarget"

    owner = first if first.owned() else second
    owner.stop()
    wait_for_rules(prometheus)
    [later] = critical_alerts(prometheus)
    assert later["activeAt"] == page["activeAt"]
    assert pages_so_far(prometheus) == ["CpstreamRiskAboveTarget"]


def test_what_cannot_be_seen_raises_its_alert(server, start_worker, start_prometheus, rng):
    late = {"kind": "score", "period": "0s", "label_timeout": "30d"}
    quiet = {"kind": "score", "max_silence": "1s"}
    worker = start_worker(server.url, {"m": {}, "quiet": quiet, "late": late, "crowded": {"max_groups": 1}}).ready()
    prometheus = start_prometheus(worker)
    send(Feed(server.client), [{"loss": "31,5"}] * 100)
    send(Feed(server.client, "quiet"), scores(rng, 20))
    send(Feed(server.client, "crowded"), [{"loss": 0, "group": group} for group in "ab"])
    predictions = [{"id": id_, "y_pred": rng.random() if id_ < 1500 else -999} for id_ in range(2000)]
    send(Feed(server.client, "late"), [event | {"cp_warm": 1} for event in scores(rng, 20)] + predictions)

    def raised():
        alerts = prometheus.alerts("critical") + prometheus.alerts("warning")
        return {(alert["labels"].get("calibrator"), alert["labels"]["alertname"]): alert for alert in alerts}

    expected = {("m", "CpstreamBlind"), ("quiet", "CpstreamBlind"), ("late", "CpstreamPredictionsShifted")}
    wait_for_rules(prometheus)
    until(lambda: expected | {("crowded", "CpstreamGroupsTurnedAway")} <= raised().keys(), explain=raised)
    assert raised()["m", "CpstreamBlind"]["annotations"]["description"].endswith('The cause is "rejected".')
