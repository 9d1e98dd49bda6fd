"""Shipping a model on a real worker: what readers get meanwhile, and the record that it leaves."""

import json
import math
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from tests.support.oracle import Oracle, differences
from tests.support.servers import until
from tests.support.workers import Feed

pytestmark = pytest.mark.slow

BASE = "cpstream:{m}:"
SETTINGS = {"kind": "score", "window": 40, "alphas": [0.2], "max_models": 2, "label_timeout": "1h"}
GROUPS = "eu", "us"
ERRORS = {"v1": (100, 200), "v2": (1, 2)}  # far apart, so that a mix of the two would show
LATE = 20  # requests between a prediction and its label

READER = """
import json, sys, time
from cpstream import Client

client, last = Client(sys.argv[1], cache_for=0, timeout=30), {}
while True:
    for group in (None, "eu", "us"):
        state = client.state("m", group)
        seen = [group, state.last_id, state.thresholds["split", 0.2], client.threshold("m", 0.2, group=group)]
        if seen != last.get(group):
            print(json.dumps([*seen, dict(state.fields)]), flush=True)
        last[group] = seen
    time.sleep(0.005)
"""


class Service:
    """Answers requests with each of its `models`, and gets each label a while later."""

    def __init__(self, client):
        self.models, self.stopping = ["v1"], threading.Event()
        self._client, self._random = client, random.Random(1)

    def warm(self, model):
        for group in GROUPS * 20:
            score = self._random.uniform(*ERRORS[model])
            self._client.xadd(BASE + "events", {"score": score, "model": model, "group": group, "cp_warm": 1})

    def run(self):
        for request in count():
            group = self._random.choice(GROUPS)
            for model in self.models:
                prediction = {"id": request, "y_pred": self._random.uniform(*ERRORS[model])}
                self._client.xadd(BASE + "events", prediction | {"model": model, "group": group})
            if request >= LATE:
                self._client.xadd(BASE + "events", {"id": request - LATE, "y_true": 0})
            if self.stopping.wait(0.025):
                return


def lines_of(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


def id_parts(id_):
    return tuple(map(int, id_.split("-")))


def test_a_client_reads_the_live_model_through_a_rollout_a_rollback_and_kills(server, start_worker, cli, tmp_path, rng):
    client, service, output = server.client, Service(server.client), tmp_path / "read.jsonl"

    def reader_catches_up():
        newest = id_parts(client.xinfo_stream(BASE + "events")["last-generated-id"])
        until(lambda: any(id_parts(line[1]) >= newest for line in lines_of(output)[-10:]), 60, 0.1, worker.log)

    def kill(within):
        time.sleep(rng.uniform(0, within))
        worker.stop(signal.SIGKILL)
        worker.start()

    def promote(model):
        result = cli("promote", "m", model, "--redis-url", server.url)
        assert result.exit_code == 0, result.output

    service.warm("v1")
    worker = start_worker(server.url, {"m": SETTINGS}, lease="1s", publish_interval="20ms")
    until(lambda: [client.hget(f"{BASE}current:{group}", "events") for group in GROUPS] == ["20", "20"])
    command = [sys.executable, "-c", READER, server.url]
    with (
        open(output, "w") as file,
        subprocess.Popen(command, stdout=file) as reader,
        ThreadPoolExecutor() as pool,
    ):
        serving = pool.submit(service.run)
        try:
            reader_catches_up()
            service.warm("v2")
            service.models = ["v1", "v2"]
            kill(within=0.05)
            for model in ("v2", "v1"):
                reader_catches_up()
                promote(model)
                kill(within=0.05)  # before, during or after the commit that switches
                reader_catches_up()
                kill(within=1)
            service.stopping.set()
            serving.result()
            reader_catches_up()
            assert reader.poll() is None
        finally:
            service.stopping.set()
            reader.kill()

    lines, oracle, wrong, promotions = lines_of(output), Oracle(**SETTINGS), [], []
    unchecked, thresholds = {}, {group: set() for group in (None, *GROUPS)}
    for line in lines:
        unchecked.setdefault(line[1], []).append(line)
    for id_, entry in client.xrange(BASE + "events"):
        oracle.take(id_, entry)
        promotions += [id_] * ("cp_promote" in entry)
        for group in oracle.windows:
            thresholds[group].add(oracle.fields(group)["threshold:split:0.2"])
        for group, _, threshold, _, fields in unchecked.pop(id_, ()):
            wrong += filter(None, [differences(oracle.whole_hash(group), fields)])
            low, high = ERRORS[oracle.live]
            assert low <= threshold <= high
    assert (wrong, unchecked) == ([], {})
    assert all(math.isfinite(value) and value in thresholds[group] for group, _, _, value, _ in lines)
    for group in thresholds:
        models = [fields["model"] for own, *_, fields in lines if own == group]
        assert [model for model, last in zip(models, ["", *models], strict=False) if model != last] == [
            "v1",
            "v2",
            "v1",
        ]

    for model in ERRORS:  # neither lost its window or a waiting prediction
        until(lambda m=model: not differences(oracle.whole_hash(model=m), client.hgetall(f"{BASE}model:{m}")))
    assert client.hmget(BASE + "current", "pending", "expired", "skipped") == [str(2 * LATE), "0", "0"]
    assert [c["id"] for _, c in client.xrange(BASE + "changes") if c["type"] == "promotion"] == promotions


def scores(model, values, **others):
    return [{"score": value, "model": model, **others} for value in values]


def test_each_model_has_its_hashes_and_series_and_each_switch_is_recorded(server, start_worker, cli):
    settings = {"kind": "score", "methods": ["split"], "max_models": 2, "retire_after": "1ms"}
    settings |= {"drift": False, "risk_alarm": False}
    worker, feed = start_worker(server.url, {"m": settings}).ready(), Feed(server.client, **settings)
    odd, odd_key = "a:b%", "model:a%3Ab%25"

    def shows(name, expected, label="model"):
        def found():
            return {s.labels.get(label): s.value for s in worker.samples() if s.name == f"cpstream_{name}"}

        until(lambda: found() == expected, explain=lambda: str(found()))

    def has_hashes(*names):
        def found():
            return {
                key.removeprefix(BASE) for part in ("current:", "model:") for key in feed.client.keys(f"{BASE}{part}*")
            }

        until(lambda: found() == set(names), explain=lambda: str(found()))

    feed.send(scores("v1", range(1, 20), group="eu") + scores(odd, range(101, 130), group="x:y")).caught_up()
    has_hashes("current:eu", "model:v1", "model:v1:eu", odd_key, f"{odd_key}:x:y")
    assert server.client.hmget(BASE + odd_key, "model", "threshold:split:0.1") == [odd, "127"]
    shows("model_threshold", {"v1": 18, odd: 127})
    shows("model_group_window_observations", {"v1": 19, odd: 29})
    shows("model_info", {"v1": 1, odd: 0})
    shows("threshold", {None: 18})

    promoted = feed.send([{"cp_promote": odd}]).last_id
    has_hashes("current:x:y", "model:v1", "model:v1:eu", odd_key, f"{odd_key}:x:y")
    shows("model_info", {"v1": 0, odd: 1})
    shows("threshold", {None: 127})
    shows("group_threshold", {"x:y": 127}, "group")
    shows("events_total", {None: 19})  # a counter doesn't jump to the other model's total

    retired = feed.send(scores("v3", [5])).last_id
    has_hashes("current:x:y", "model:v3", odd_key, f"{odd_key}:x:y")
    shows("model_events_total", {odd: 29, "v3": 1})
    shows("model_group_threshold", {odd: 127})

    reset = feed.send([{"reset": 1}]).last_id
    shows("model_window_observations", {odd: 0, "v3": 1})
    changes = json.loads(cli("history", "m", "--json", "--redis-url", server.url).stdout)
    assert len(changes) == 3
    recorded = [entry for _, entry in server.client.xrange(BASE + "changes")]
    assert [[c[name] for name in ("type", "id", "model", "before:split:0.1", "after:split:0.1")] for c in recorded] == [
        ["promotion", promoted, odd, "18", "127"],
        ["retirement", retired, "v1", "127", "127"],
        ["reset", reset, odd, "127", "Infinity"],
    ]
    for line in (
        f"promotion at stream ID {promoted}, model 'a:b%': it replaces 'v1'; its verdict was `undecided`; split",
        f"retirement at stream ID {retired}, model 'v1': to make room for 'v3'; split:0.1 is 127",
        f"reset at stream ID {reset}, model 'a:b%': split:0.1 went from 127 to +∞",
    ):
        assert worker.said(f"m: {line}") == 1
    for change in recorded:
        assert worker.metric("change_timestamp_seconds", type=change["type"]) == float(change["time"])


def test_alarms_and_a_rebuild_are_recorded_and_logged(server, start_worker):
    settings = {"window": 300, "methods": ["split"], "budget": 0.2, "false_alarm_every": 1000}
    worker, feed = start_worker(server.url, {"m": settings}).ready(), Feed(server.client, **settings)
    rng = random.Random(0)
    feed.send([{"loss": rng.random() / 10, "group": "eu"} for _ in range(300)])
    fields = feed.send([{"loss": 0.5 + step / 1000, "group": "eu"} for step in range(60)]).caught_up()

    changes = [entry for _, entry in server.client.xrange(BASE + "changes")]
    for type_, counter in ("drift", "drift_alarms"), ("risk", "risk_alarms:split:0.1"), ("budget", "budget_alarms"):
        pooled = [change for change in changes if change["type"] == f"{type_}_alarm" and "group" not in change]
        assert len(pooled) == int(fields[counter]) == feed.oracle.whole_hash()[counter] > 0
        assert {"before:split:0.1", "after:split:0.1"} <= pooled[0].keys()
        about = ", split at alpha 0.1:" if type_ == "risk" else ":"
        assert worker.said(f"m: {type_} alarm at stream ID {pooled[0]['id']}{about}") == 1
    assert worker.said("group 'eu', split at alpha 0.1") == 1

    worker.stop()
    server.client.delete(BASE + "window")
    assert worker.start().said(f"m: rebuild at stream ID {feed.last_id}") == 1
    *earlier, rebuild = (entry for _, entry in server.client.xrange(BASE + "changes"))
    assert (earlier, rebuild["type"]) == (changes, "rebuild")  # the alarms that it met again are not recorded again
    assert rebuild["before:split:0.1"] == rebuild["after:split:0.1"] == fields["threshold:split:0.1"]
