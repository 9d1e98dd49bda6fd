"""Metric names and labels are public. A change to scrape.txt that does more than add lines breaks someone."""

import re
import subprocess
from pathlib import Path

import pytest
from prometheus_client import generate_latest

from cpstream._compiled import CORE
from cpstream.worker.metrics import StatusCollector
from docs import tables
from tests.support.histories import add
from tests.support.storing import Owner
from tests.support.workers import ROOT


@pytest.fixture
def scrape(server):
    events = [{"loss": place / 16, "group": "eu", "served": 0.5} for place in range(12)]
    events += [{"loss": "nan"}, {"id": "a", "y_pred": 1}, {"loss": 0, "group": "unexported"}]
    add(server.client, "m", [(f"4000000000000-{place}", event) for place, event in enumerate(events)])
    settings = {"budget": 0.5, "label_timeout": "1h", "methods": ["split", "hpd"], "max_exported_groups": 1}
    status = Owner(server.url, drift_groups=True, **settings).catch_up().status
    first = status.calibrators

    events = [{"certainty": 0.5, "loss": 0, "weight": 2, "model": model, "group": "eu"} for model in ("v1", "v2")]
    add(server.client, "d", [(f"4000000000000-{n}", event) for n, event in enumerate([*events, {"cp_promote": "v2"}])])
    settings = {"kind": "decision", "max_weight": 2, "max_models": 2, "drift": False, "risk_alarm": False}
    Owner(server.url, "d", status, **settings).catch_up()
    status.calibrators = {**first, **status.calibrators}
    status.turned_away = {"tenant-*": 0}
    return generate_latest(StatusCollector(status)).decode()


def steady(text):
    """Without what changes from run to run, or in the last digits from one processor to another."""
    text = re.sub(
        r"^(cpstream_(?:heartbeat|commit|\w*health_timestamp)\S+) \S+$", r"\1 VARIES", text, flags=re.MULTILINE
    )
    text = text.replace(f'core="{CORE}"', 'core="VARIES"')
    return re.sub(r'version="[^"]+"', 'version="VARIES"', re.sub(r"(\.\d{8})\d+", r"\1", text))


def test_the_whole_scrape(scrape):
    assert sorted(steady(scrape).splitlines()) == sorted(
        Path(__file__).with_name("scrape.txt").read_text().splitlines()
    )


@pytest.mark.parametrize("scope", ["group", "pooled", "challenger"])
def test_the_manual_gives_each_scopes_metrics_their_real_prefix(scrape, scope):
    _, (_, metric, _), *_ = tables.published(scope)
    assert f"# TYPE {metric.strip('`')} " in scrape


def test_promtool_finds_nothing(scrape, program):
    result = subprocess.run([program("promtool"), "check", "metrics"], input=scrape, capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_every_metric_and_field_is_documented(scrape, server):
    page = (ROOT / "docs/published.md").read_text()
    names = re.findall(r"^# TYPE (\S+)", scrape, re.MULTILINE)
    documented = set(re.findall(r"cpstream_\w+", page))
    # A group's or a model's metric may stand under the name that it has for the pooled window or the live model.
    prefixes = "cpstream_", "cpstream_group_", "cpstream_model_", "cpstream_model_group_"
    assert set(names) - {name.replace("cpstream_", prefix, 1) for name in documented for prefix in prefixes} == set()
    fields = {field.split(":")[0] for key in server.client.keys("*:current*") for field in server.client.hkeys(key)}
    assert [field for field in fields if not re.search(f"`{field}[`:]", page)] == []
