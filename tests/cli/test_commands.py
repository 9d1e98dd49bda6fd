import csv
import json
import os
import pty
import re
import select
import signal
import subprocess
import time
from contextlib import suppress

import click
import numpy as np
import pytest

from cpstream.cli import main
from tests.support.servers import free_port, until
from tests.support.storing import Owner
from tests.support.workers import CPSTREAM, Feed, http_get

SCORES = "score\n" + "".join(f"{score}\n" for score in range(1, 20))


@pytest.fixture
def run(cli, server):
    return lambda *words, **options: cli(*words, env={"CPSTREAM_REDIS_URL": server.url}, **options)


def on_a_terminal(*words, columns=100):
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": str(columns), "LINES": "24"}
    process = subprocess.Popen([*CPSTREAM, *map(str, words)], stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    return process, ours


def read_until(terminal, text):
    """What is shown until the text is, or the process ends, without the terminal's control sequences."""
    seen, deadline = b"", time.monotonic() + 40
    with suppress(OSError):
        while text.encode() not in seen:
            assert select.select([terminal], [], [], max(deadline - time.monotonic(), 0))[0], seen[-3000:]
            assert time.monotonic() < deadline, seen[-3000:]
            if not (data := os.read(terminal, 65_536)):
                break
            seen += data
    return re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", seen.decode(errors="replace"))


def test_every_option_has_a_variable_but_those_that_one_would_set_by_accident():
    filters = ("--since", "--until", "--type", "--group", "--model", "--examples")
    others = {f"{name} {flag}": None for name in ("history", "explain", "report") for flag in filters}
    others |= dict.fromkeys(["reset --group", "rebuild --config", "rebuild --force", "check --against-redis"])
    others["serve --listen"] = "CPSTREAM_SERVE_LISTEN"
    context = click.Context(main)
    for name in main.list_commands(context):
        for parameter in main.get_command(context, name).params:
            if isinstance(parameter, click.Option):
                flag = parameter.opts[0]
                usual = "CPSTREAM_" + flag[2:].upper().replace("-", "_")
                assert parameter.envvar == others.get(f"{name} {flag}", usual)


def flags():
    context = click.Context(main)
    for name in main.list_commands(context):
        for parameter in main.get_command(context, name).params:
            if getattr(parameter, "is_flag", False) and parameter.envvar:
                yield pytest.param(parameter, id=f"{name} {parameter.opts[0]}")


@pytest.mark.parametrize("flag", list(flags()))
def test_a_flags_variable_means_what_it_says(flag, monkeypatch):
    def value(text):
        monkeypatch.setenv(flag.envvar, text)
        return click.Command("alone", params=[flag]).make_context("alone", []).params[flag.name]

    assert {value(text) for text in ("false", "False", "0", "no", "off", "")} == {False}
    assert {value(text) for text in ("true", "True", "1", "yes", "on")} == {True}
    with pytest.raises(click.BadParameter, match="not a valid boolean"):
        value("never")


def test_drop_asks_when_its_variable_says_false(cli, server):
    server.client.xadd("cpstream:{m}:events", {"loss": 0.5})
    result = cli("drop", "m", "--redis-url", server.url, env={"CPSTREAM_YES": "false"}, input="n\n")
    assert (result.exit_code, "Delete the windows" in result.output) == (1, True)
    assert server.client.xlen("cpstream:{m}:events") == 1


@pytest.mark.parametrize(
    ("words", "env", "code", "cause"),
    [
        (["get", "m"], {}, 1, "refused"),
        (["status"], {"CPSTREAM_WATCH": "maybe"}, 2, "CPSTREAM_WATCH"),
        (["status", "--groups"], {}, 2, "NAME"),
        (["history", "m", "--since", "nan"], {}, 2, "not a time"),
        (["get", "m", "--at", "yesterday"], {}, 2, "not a time"),
        (["get", "m", "--at", "1h", "--p-value", "1"], {}, 2, "--p-value"),
        (["get", "a b"], {}, 2, "calibrator name"),
        (["get", "m", "--prefix", "{x}"], {}, 2, "prefix"),
        (["get", "m", "redis://:hunter2@h"], {}, 2, "extra argument"),
        (["get", "m", "--redis-url", "h:1"], {}, 2, "redis://"),
        (["run", "--listen", "9877"], {}, 2, "HOST:PORT"),
        (["replay", "-", "--config", "absent.toml"], {}, 2, "absent.toml"),
        (["replay", "-", "--calibrator", "x"], {}, 2, "one of default"),
        (["send", "m", "absent.csv"], {}, 2, "absent.csv"),
        (["audit", "no/such.csv"], {}, 2, "neither a file"),
    ],
)
def test_failures(words, env, code, cause, cli):
    result = cli(*words, env=env)
    assert (result.exit_code, cause in result.stderr, "hunter2" in result.output) == (code, True, False)


def test_shipping_a_new_model(run, server):
    owner = Owner(server.url, kind="score").catch_up()
    run("send", "m", "-", input="score\n100\n")
    assert "resets at" in run("reset", "m", "--model", "v2").stdout
    sent = run("send", "m", "-", input=SCORES + "nan\n")
    assert (sent.stdout, sent.stderr) == (
        "Sent 20 of 20 rows to m; 1 can't be used.\n",
        "line 21: score is not a number: 'nan'\n",
    )
    owner.catch_up()
    fields = json.loads(run("get", "m", "--json").stdout)
    assert fields == server.client.hgetall("cpstream:{m}:current")
    assert fields.items() >= {"threshold:split:0.1": "18", "n": "19", "model": "v2", "rejected": "1"}.items()
    assert re.search(r"^threshold:split:0.1 +18$", run("get", "m").stdout, re.MULTILINE)


def test_send_before_any_worker_and_with_nothing_usable(run, server):
    assert "no worker has taken m yet" in run("send", "m", "-", input=SCORES).stderr
    Owner(server.url, kind="curve").catch_up()
    assert (run("send", "m", "-", input=SCORES).exit_code, server.client.xlen("cpstream:{m}:events")) == (1, 19)


def test_send_warns_of_rows_that_will_not_count(run, server):
    Feed(server.client).send([{"reset": 1, "model": "v2"}])
    Owner(server.url, max_age="1h").catch_up()
    said = run("send", "m", "-", input="loss,model,time\n1,v1,\n1,v2,2020-01-01\n1,v2,1600000000000000\n").stderr
    assert "1 rows name another model than 'v2'" in said
    assert "2 rows are older than max_age" in said


def test_send_says_how_far_it_got(run, server):
    result = run("send", "m", "-", input="loss\n" + "0.5\n" * 1500 + '"open\n')
    assert (result.exit_code, "through line 1001 were sent" in result.stderr) == (1, True)
    assert server.client.xlen("cpstream:{m}:events") == 1000


@pytest.mark.parametrize(
    "words", [["get", "x"], ["get", "m", "--group", "x"], ["reset", "x"], ["drop", "x"], ["audit", "x"]]
)
def test_a_name_that_is_not_there(words, run, server):
    Owner(server.url).catch_up()
    result = run(*words)
    assert (result.exit_code, "'x'" in result.stderr) == (1, True)


def test_drop_asks_first_and_takes_only_its_own(run, server):
    for name in ("m", "m2"):
        Feed(server.client, name).send([{"loss": 0.5, "group": "g"}, {"loss": "nan"}])
        Owner(server.url, name, p_values=True).catch_up()
    keys = set(server.client.keys())
    assert (run("drop", "m", input="n\n").exit_code, set(server.client.keys())) == (1, keys)
    run("drop", "m", "--keep-events", input="y\n")
    assert set(server.client.keys()) == {key for key in keys if "{m}" not in key} | {"cpstream:{m}:events"}
    run("drop", "m", "--yes")
    assert server.client.keys("*{m}*") == []


@pytest.mark.slow
def test_status_shows_a_dead_workers_backlog(run, server):
    assert "No worker" in run("status").stdout
    feed = Feed(server.client).send([{"loss": place / 1000} for place in range(200)])
    Owner(server.url, budget=0.05).catch_up()
    server.client.sadd("cpstream:calibrators", "m")
    assert re.search(r"split +0.18 +\S+ +0.1 +! 0.9550", run("status", "--all").stdout)
    feed.send([{"loss": 0}] * 7)
    server.client.hset(feed.base + "current", "heartbeat_at", 1)
    assert re.search(r"NO OWNER for .*; backlog 7", run("status").stdout)
    assert re.match(r"No worker has kept it current .* backlog is 7", run("status", "m").stdout)
    assert "backlog 7, NO OWNER" in run("status", "--all").stdout
    assert json.loads(run("status", "--json").stdout)["m"].items() >= {"backlog": 7, "owner": None, "n": "200"}.items()
    assert "no worker has kept m current" in run("get", "m").stderr

    process, terminal = on_a_terminal("status", "--watch", "--redis-url", server.url)
    assert "recent" in read_until(terminal, "recent")
    process.send_signal(signal.SIGINT)
    read_until(terminal, "never")
    assert process.wait() == 0


def test_the_prefix_may_come_before_the_command(run, server):
    run("--prefix", "team", "send", "m", "-", input=SCORES)
    assert server.client.keys() == ["team:{m}:events"]


@pytest.mark.slow
def test_replay_writes_the_trajectory_and_a_picture(cli, tmp_path):
    source, output, plot = tmp_path / "in.csv", tmp_path / "out.csv", tmp_path / "out.png"
    source.write_text("loss\n" + "".join(f"{k / 1000}\n" for k in range(1, 251)))
    final = json.loads(cli("replay", source, "--output", output, "--plot", plot, "--json").stdout)
    rows = list(csv.DictReader(output.read_text().splitlines()))
    assert [(row["line"], row["threshold:split:0.1"]) for row in rows[8:10]] == [("10", "Infinity"), ("11", "0.009")]
    assert (len(rows), rows[-1]["lplus_bound"], rows[-1]["running_risk:split:0.1"]) == (
        250,
        final["lplus_bound"],
        "0.964",
    )
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert cli("replay", source, "--output", source).exit_code == 2

    process, terminal = on_a_terminal("replay", source)
    assert "Reading" in read_until(terminal, "never")
    assert process.wait() == 0


def test_audit(run, server):
    values = np.random.default_rng(0).normal(size=600).round(9)
    healthy = json.loads(run("audit", "-", "--json", input="score\n" + "\n".join(map(str, values))).stdout)
    assert (healthy["verdict"], healthy["coverage"]) == (
        "no evidence against exchangeability",
        {"0.1": [0.9, 0.9 + 1 / 601]},
    )
    assert "too few to tell (n = 4, p = 0.25, exact)" in run("audit", "-", input="loss\n1\n2\n3\n4\n").stdout

    shifted = values + 4 * (np.arange(600) >= 500)
    Feed(server.client).send([{"score": float(value), "group": "g"} for value in shifted.round(1)], read=False)
    Owner(server.url, kind="score", window=400).catch_up()
    for words in ([], ["--group", "g"]):
        said = run("audit", "m", *words).stdout
        assert "not exchangeable (n = 400" in said
        assert "before and after observation 300" in said
        assert "from 90.00% to 100.00%" in said


@pytest.mark.slow
@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL])
def test_the_demo_prints_lines_that_work_and_leaves_no_process(ending, server):
    process, terminal = on_a_terminal("demo", "--seconds", 24 if ending is None else 100, columns=80)
    start = read_until(terminal, "Ctrl-C ends it")
    port = re.search(r"Redis is on port (\d+)", start)[1]
    until(lambda: "cpstream_threshold{" in http_get(re.search(r"metrics at (\S+)", start)[1])[1])
    address = re.search(r"In a browser: (http://[\d.:]+/)", start)[1]
    until(lambda: 'href="calibrators/demand"' in http_get(address)[1])
    if ending:
        process.send_signal(ending)
    rest = read_until(terminal, "never")
    assert process.wait() == (-9 if ending == signal.SIGKILL else 0)
    assert ending or re.search(r"demand +(missing|over_budget) ", rest)
    assert ending or re.search(r"delivery-eta: promotion at stream ID \S+ model 'v2': it replaces\s+'v1'", rest)
    until(lambda: subprocess.run([*CPSTREAM, "status", "--redis-url", f"redis://127.0.0.1:{port}"]).returncode == 1)


@pytest.mark.slow
def test_simulate_outlasts_a_server_that_is_away():
    command = [*CPSTREAM, "simulate", "--seconds", "1", "--redis-url", f"redis://127.0.0.1:{free_port()}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("carrying on")) == (0, 1)
