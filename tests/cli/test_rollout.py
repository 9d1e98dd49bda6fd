"""The commands that ship a model, and what `status` shows meanwhile."""

import json
import random
import re

import pytest
from rich.console import Console

from cpstream.cli import rollout, status
from cpstream.client import reports
from tests.support.storing import Owner, send
from tests.support.workers import ROOT, Feed


def scores(first, count=40):
    return "score,group\n" + "".join(f"{score},eu\n" for score in range(first, first + count))


@pytest.fixture
def owner(server):
    server.client.sadd("cpstream:calibrators", "m")
    return Owner(server.url, kind="score", methods=["split"], max_models=3).catch_up()


@pytest.fixture
def run(cli, server, owner, monkeypatch):
    """Runs a command, and lets the worker read what it sent."""
    monkeypatch.setattr(rollout, "_SETTLING", 0)

    def command(*words, **options):
        result = cli(*words, "--redis-url", server.url, **options)
        owner.catch_up()
        return result

    command("send", "m", "-", "--model", "v1", input=scores(1))
    return command


def get(run, *words):
    return json.loads(run("get", "m", "--json", *words).stdout)


@pytest.mark.parametrize(("words", "entries"), [([], 40), (["--pack"], 1)])
def test_warm_promote_and_roll_back(words, entries, run, server):
    sent = run("send", "m", "-", "--warm", "--model", "v2", *words, input=scores(101))
    assert (sent.output, server.client.xlen("cpstream:{m}:events")) == ("Sent 40 of 40 rows to m.\n", 40 + entries)
    shadow = get(run, "--model", "v2", "--group", "eu")
    assert (shadow["threshold:split:0.1"], shadow["judged:split:0.1"], get(run)["model"]) == ("137", "0", "v1")
    assert re.search(r"(?s)v1 \(live\):.*\nsplit +37 .*v2:.*\nsplit +137 ", run("status", "--all").stdout)

    assert "To roll back, promote 'v1'" in run("promote", "m", "v2").stdout
    assert get(run, "--group", "eu")["threshold:split:0.1"] == "137"
    run("promote", "m", "v1")
    assert get(run)["threshold:split:0.1"] == "37"
    changes = [change for change in json.loads(run("history", "m", "--json").stdout) if change["type"] == "promotion"]
    assert [(c["model"], c["before:split:0.1"], c["after:split:0.1"]) for c in changes] == [
        ("v2", "37", "137"),
        ("v1", "137", "37"),
    ]
    assert re.search(r"Z  promotion at .* model 'v2'.* went from 37 to 137", run("history", "m").stdout)


@pytest.mark.parametrize(("model", "cause"), [("v2", "still warming, with 3"), ("v3", "has no model 'v3'")])
def test_promote_refuses_a_model_with_no_thresholds_unless_forced(model, cause, run):
    run("send", "m", "-", "--model", "v2", input=scores(1, 3))
    refused = run("promote", "m", model)
    assert (refused.exit_code, cause in refused.stderr, get(run)["model"]) == (1, True, "v1")
    assert run("promote", "m", model, "--force").exit_code == 0
    assert get(run).items() >= {"model": model, "threshold:split:0.1": "Infinity"}.items()


def test_promote_refuses_to_take_a_group_to_infinity(run):
    run("send", "m", "-", "--model", "v2", "--field", "group=", input=scores(1))
    refused = run("promote", "m", "v2")
    assert (refused.exit_code, "would take 1 group to +∞: 'eu'" in refused.stderr) == (1, True)
    assert run("promote", "m", "v2", "--force").exit_code == 0


def test_a_model_that_would_get_no_window_of_its_own(run, server):
    Owner(server.url, "single", kind="score").catch_up()
    assert "the rows join the live window" in run("send", "single", "-", "--model", "v2", input=scores(1)).stderr
    refused = run("promote", "single", "v2")
    assert (refused.exit_code, "max_models" in refused.stderr) == (2, True)
    said = [run("send", "m", "-", "--model", model, input=scores(1)).stderr for model in ("v2", "v3", "v4")]
    assert (["max_models is reached" in text for text in said], get(run)["skipped"]) == ([False, False, True], "40")


@pytest.mark.parametrize("words", [["get", "m", "--model", "x"], ["history", "x"], ["promote", "x", "v1"]])
def test_a_name_that_is_not_there(words, run):
    result = run(*words)
    assert (result.exit_code, "'x'" in result.stderr) == (1, True)


def test_status_shows_a_stream_that_nobody_reads(run, server):
    assert "no calibrator" not in run("status").output
    Feed(server.client, "typo").send([{"loss": 1}])
    assert "Streams with no calibrator: typo." in run("status").stdout
    assert list(json.loads(run("status", "--json").stdout)) == ["m"]


@pytest.mark.parametrize("width", [60, 80, 100, 160])
@pytest.mark.parametrize("render", [status.calibrators, status.every_method])
def test_a_narrow_terminal_loses_no_number(render, width, run, owner):
    rows = "y_true,y_pred\n" + "".join(f"{k * 123456.789},0\n" for k in range(400))
    run("send", "m", "-", "--model", "a-model-with-quite-a-long-name", input=rows)
    report = reports.in_detail(owner.shared.server, "cpstream")

    def words(width):
        console = Console(width=width, color_system=None)
        with console.capture() as captured:
            console.print(render(report))
        return captured.get().split()

    numbers = [word for word in words(300) if word[0].isdigit()]
    assert sorted(word for word in words(width) if word[0].isdigit()) == sorted(numbers)
    assert {"threshold", "target"} <= set(words(width))
    assert len(numbers) >= 3


def test_a_worse_model_needs_force_but_a_roll_back_does_not(server, cli, monkeypatch):
    monkeypatch.setattr(rollout, "_SETTLING", 0)
    draw = random.Random(0).random
    events = [{"score": draw() * size, "model": model} for _ in range(1000) for model, size in (("v1", 1), ("v2", 2))]
    settings = {"kind": "score", "period": "0s", "max_models": 2}
    send(server, "m", events, **settings)
    owner = Owner(server.url, **settings).catch_up()
    refused = cli("promote", "m", "v2", "--redis-url", server.url)
    assert (refused.exit_code, "is worse" in refused.stderr, "--force" in refused.stderr) == (1, True, True)
    for words in (["v2", "--force"], ["v1"], ["v2"]):
        assert cli("promote", "m", *words, "--redis-url", server.url).exit_code == 0
        owner.catch_up()


def test_the_manuals_gate_passes_an_equal_model_and_the_verdict_is_kept(server, cli):
    draw = random.Random(0).random
    sizes = {"v1": 1, "v2": 1, "v3": 2}
    events = [{"score": draw() * size, "model": model} for _ in range(3000) for model, size in sizes.items()]
    send(server, "price", events, max_models=4)
    [gate] = re.findall(r"cpstream (compare price v2 --margin [\d.]+)", (ROOT / "docs/recipes.md").read_text())

    def exit_code(command):
        return cli(*command.split(), "--redis-url", server.url).exit_code

    assert [exit_code(gate.replace("v2", model)) for model in ("v2", "v3", "v4")] == [0, 4, 3]
    assert [exit_code(f"compare price {words}") for words in ("v2", "v3 --margin 0.5", "v3 --margin 1")] == [3, 3, 0]
    assert exit_code("promote price v3 --force") == 0
    Owner(server.url, "price", kind="score", period="0s", max_silence="3650d", max_models=4).catch_up()
    assert "its verdict was `worse`" in cli("history", "price", "--redis-url", server.url).stdout
