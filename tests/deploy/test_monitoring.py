"""The dashboard and the rules, against a real Prometheus."""

import math
import re
import subprocess

import pytest
import yaml

from tests.deploy.shipped import ALERTS, DASHBOARD, METRICS_USED, PANELS, PROMETHEUS, RULES, VARIABLES
from tests.support.servers import until
from tests.support.workers import ROOT, Feed, losses


@pytest.mark.parametrize(
    "words",
    [
        "check config prometheus.yml",
        "test rules rules.test.yml",
        "test rules rules.hours.test.yml",
        "test rules rules.days.test.yml",
    ],
)
def test_promtool(words, program):
    result = subprocess.run([program("promtool"), *words.split()], cwd=PROMETHEUS, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_a_case_that_fires_one_that_does_not_and_advice():
    tests = [test for file in PROMETHEUS.glob("*.test.yml") for test in yaml.safe_load(file.read_text())["tests"]]
    cases = {(case["alertname"], bool(case["exp_alerts"])) for test in tests for case in test["alert_rule_test"]}
    assert cases == {(alert, fires) for alert in ALERTS for fires in (False, True)}
    assert set(re.findall(r"^### (\w+)$", (ROOT / "docs/monitoring.md").read_text(), re.MULTILINE)) == ALERTS.keys()
    for name, rule in ALERTS.items():
        assert rule["annotations"]["runbook_url"].endswith("#" + name.lower())


def test_no_rule_looks_back_further_than_prometheus_keeps_by_default():
    days = {"d": 1, "w": 7, "y": 365}
    spans = [int(count) * days[unit] for rule in RULES for count, unit in re.findall(r"(\d+)([dwy])\b", rule["expr"])]
    assert max(spans) < 15


def test_the_relabelling_keeps_just_what_the_rules_and_the_dashboard_use():
    [scrape] = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())["scrape_configs"]
    [keep] = scrape["metric_relabel_configs"]
    names = re.fullmatch(r"cpstream_\((.*)\)", keep["regex"])[1].split("|")
    assert {f"cpstream_{name}" for name in names} == METRICS_USED


SETTINGS = {
    "broken": {"max_silence": "1h", "proxy": True},
    "m": {"budget": 0.6, "max_models": 2, "period": "0s"},
    "serving": {"label_timeout": "1h", "max_models": 2, "period": "0s"},
    "sampled": {"max_weight": 10},
    "approvals": {"kind": "decision"},
    "warming": {"budget": 0.1},
    "tenant-*": {"max_calibrators": 1},
}


def traffic(rng):
    """A round of entries for each stream of SETTINGS. Only `serving` does harm."""
    models = [
        {"y_true": rng.random(), "y_pred": 0.5, "group": rng.choice(["eu", "us"]), "model": model}
        for model in ["v1", "v2"] * 60
    ]
    pairs = []
    for group, served in [("covered", 0.6), ("missed", 0.4)] * 20:
        pair = {"id": rng.getrandbits(64)}
        pairs += [pair | {"y_pred": 0, "served": served, "group": group}, pair | {"y_true": 0.5}]
    return {
        "m": [*models, {"loss": "nan"}],
        "serving": pairs,
        "sampled": [event | {"weight": rng.choice([1, 10])} for event in losses(rng, 60)],
        "approvals": [{"certainty": rng.random(), "loss": 0, "group": "eu"} for _ in range(60)],
        "broken": [{"loss": "nan"}] * 20,
        "tenant-a": losses(rng, 1),
        "tenant-b": losses(rng, 1),
    }


def test_every_panel_annotation_and_rule_has_finite_data(server, start_worker, start_prometheus, rng):
    def send():
        pipeline = server.client.pipeline(transaction=False)
        for name, entries in traffic(rng).items():
            for entry in entries:
                pipeline.xadd(f"cpstream:{{{name}}}:events", entry)
        pipeline.execute()

    def wait_for(text):
        return until(lambda: query(text) or send(), 60, pause=0.25, explain=lambda: text)

    def labels(text, *names):
        return {tuple(one["metric"].get(name) for name in names) for one in wait_for(text)}

    for _ in range(20):  # enough periods for a group's incident
        send()
    server.client.xadd("cpstream:{m}:events", {"cp_promote": "v2"})
    worker = start_worker(server.url, SETTINGS).ready()
    query = start_prometheus(worker).query

    panels = [target["expr"] for panel in PANELS.values() for target in panel["targets"]]
    main_thresholds = panels.pop(1)  # the table shows them even when they are infinite
    changes, incidents, alarms = [annotation["expr"] for annotation in DASHBOARD["annotations"]["list"]]
    records = {rule["record"] for rule in RULES if "record" in rule}
    for text in [*panels, changes, incidents, alarms, *records]:
        assert all(math.isfinite(float(one["value"][1])) for one in wait_for(text)), text
    for metric in METRICS_USED:  # so that no alert waits on a metric that doesn't exist, or is dropped
        wait_for(metric)
    assert not query("cpstream_group_threshold")
    for name in ("job", "calibrator"):
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", VARIABLES[name]["query"]).groups()
        assert label in wait_for(selector)[0]["metric"]

    risks = PANELS["Observed risk and target"]["targets"][0]["expr"]
    wait_for(f'({risks}) and on (calibrator) cpstream_owner{{calibrator="approvals"}}')
    shown = {("m", "split"), ("sampled", "split"), ("approvals", "ltt"), ("serving", "served"), ("tenant-a", "split")}
    until(lambda: labels(risks, "calibrator", "method") == shown or send(), explain=lambda: query(risks))
    assert len(wait_for(main_thresholds)) == len(SETTINGS)
    by_model = PANELS["Observed risk by model"]["targets"][0]["expr"]
    assert labels(by_model.replace("$calibrator", "m"), "model") == {("v1",), ("v2",)}
    assert labels('cpstream_model_info{calibrator="m"} == 1', "model") == {("v2",)}
    assert ("m", "promotion") in labels(changes, "calibrator", "type")
    assert ("serving", "risk_alarm") in labels(alarms, "calibrator", "type")
    assert labels('ALERTS{alertname="CpstreamRiskAboveTarget"}', "calibrator") == {("serving",)}
    assert labels('ALERTS{alertname="CpstreamCalibratorsTurnedAway"}', "pattern") == {("tenant-*",)}


@pytest.mark.slow
def test_entries_missed_before_the_first_scrape_raise_the_alert(server, start_worker, start_prometheus, rng):
    worker, feed = start_worker(server.url, {"m": {}}).ready(), Feed(server.client)
    feed.send(losses(rng, 10)).caught_up()
    worker.stop()
    feed.send(losses(rng, 4000), read=False).send(losses(rng, 10))
    server.client.xtrim(feed.stream, maxlen=10, approximate=False)
    worker.start().ready()
    until(lambda: worker.metric("missed_total") == 4000, explain=worker.log)

    query = start_prometheus(worker).query
    [alert] = until(lambda: query('ALERTS{alertname="CpstreamEntriesMissed",alertstate="firing"}'), 30)
    assert alert["metric"]["calibrator"] == "m"
