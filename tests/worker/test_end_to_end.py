"""A real worker process on a real server."""

import json
import math
import signal
import threading
import time

import pytest

from tests.support.servers import until
from tests.support.workers import Feed, losses

SMALL = {"window": 60}


@pytest.mark.parametrize("file", ["electricity_prices.csv", "yeast_false_negatives.jsonl"])
def test_the_real_streams_in_the_hash_the_scrape_and_replay(file, real_data, server, start_worker, cli):
    expected = json.loads((real_data / "expected.json").read_text())[file]
    settings = expected.pop("config") | {"period": "0s"}  # as a replay of rows with no time goes by counts alone
    worker = start_worker(server.url, {"m": settings}).ready()
    assert cli("send", "m", real_data / file, "--redis-url", server.url).exit_code == 0
    until(lambda: worker.metric("events_total") == expected["events"])

    published = server.client.hgetall("cpstream:{m}:current")
    replayed = json.loads(cli("replay", real_data / file, "--config", worker.config, "--json").stdout)
    for field, value in expected.items():
        head, *labels = field.split(":")
        metric = head + ("_total" if head in ("events", "judged_loss") else "")
        scraped = worker.metric(metric, **dict(zip(("method", "alpha"), labels, strict=False)))
        assert float(published[field]) == scraped == pytest.approx(value, abs=1e-10 * head.startswith("risk"), rel=0)
    for field in replayed.keys() - {"last_id", "drift_evidence", "health_since", "silence_limit"}:
        assert replayed[field] == published[field] or field.partition(":")[0].endswith("_at"), field


def test_before_any_event(server, start_worker):
    worker = start_worker(server.url, {"m": {}}).ready()
    fields = server.client.hgetall("cpstream:{m}:current")
    assert fields.items() >= {"n": "0", "status": "warming", "threshold:split:0.1": "Infinity", "schema": "1"}.items()
    assert server.client.smembers("cpstream:calibrators") == {"m"}
    assert worker.metric("threshold", method="hpd") == math.inf
    assert worker.metric("rejected_total", reason="no_value") == 0
    assert [worker.get(path)[0] for path in ("/healthz", "/readyz", "/metrics", "/other")] == [200, 200, 200, 404]
    until(lambda: server.client.hget("cpstream:{m}:current", "heartbeat_at") > fields["heartbeat_at"])
    assert server.client.hget("cpstream:{m}:current", "updated_at") == fields["updated_at"]


def test_sigkill_at_random_moments_loses_nothing_and_counts_nothing_twice(server, start_worker, rng):
    feed, done = Feed(server.client, **SMALL), threading.Event()
    worker = start_worker(server.url, {"m": SMALL | {"retain": 50, "p_values": True}}, lease="1s")

    def produce():
        while not done.wait(0.003):
            feed.send(losses(rng, rng.choice([1, 5, 20])))

    producer = threading.Thread(target=produce)
    producer.start()
    try:
        for _ in range(10):
            pid = worker.process.pid
            until(lambda pid=pid: f":{pid}:" in feed.hash().get("owner", ""), explain=worker.log)
            time.sleep(rng.random() * 0.2)
            worker.stop(signal.SIGKILL)
            worker.start()
    finally:
        done.set()
        producer.join()
    assert feed.wrong() == {}
    mirrored = [score for _, score in server.client.zrange(feed.base + "scores", 0, -1, withscores=True)]
    assert mirrored == sorted(item for _, item in feed.oracle.windows[None].items)


def test_sigterm_releases_the_lease_and_exits_zero(server, start_worker, rng):
    worker, feed = start_worker(server.url, {"m": SMALL}).ready(), Feed(server.client, **SMALL)
    feed.send(losses(rng, 100)).caught_up()
    assert worker.stop() == 0
    assert not server.client.exists(feed.base + "lease")
    assert not server.client.hlen("cpstream:workers")
    assert feed.wrong() == {}


@pytest.mark.parametrize("retain", [0, 70])
def test_the_own_stream_is_trimmed_exactly(retain, server, start_worker, rng):
    feed = Feed(server.client, **SMALL).send(losses(rng, 15_000))
    start_worker(server.url, {"m": SMALL | {"retain": retain}})
    assert feed.send(losses(rng, 10)).wrong() == {}
    assert (server.client.xlen(feed.stream), feed.hash()["missed"]) == (retain, "0")


def test_someone_elses_stream_is_only_read(server, start_worker, cli, tmp_path):
    for place in range(50):
        last = server.client.xadd("app:losses", {"err": place / 100, "region": "eu"}, maxlen=40, approximate=False)
    settings = {"stream": "app:losses", "fields": {"loss": "err", "group": "region"}, "retain": 1}
    start_worker(server.url, {"m": settings, "twin": settings})
    for name in ("m", "twin"):
        until(lambda name=name: server.client.hget(f"cpstream:{{{name}}}:current", "last_id") == last)
        assert server.client.hmget(f"cpstream:{{{name}}}:current", "n", "missed") == ["40", "0"]
    assert server.client.hget("cpstream:{m}:current:eu", "threshold:split:0.1") == "0.46"

    for command in (["reset", "m"], ["send", "m", "-"]):
        result = cli(*command, "--redis-url", server.url, input="loss\n0.5\n")
        assert (result.exit_code, "app:losses" in result.stderr) == (2, True)
    assert cli("drop", "m", "--yes", "--redis-url", server.url).exit_code == 0
    assert (server.client.xlen("app:losses"), server.client.exists("cpstream:{m}:events")) == (40, 0)


def test_rejected_entries_are_copied_with_their_reason(server, start_worker):
    start_worker(server.url, {"m": {}})
    feed = Feed(server.client).send([{"loss": 0.5}, {"loss": "nan", "reason": "mine", "note": "x" * 10_000}])
    assert feed.wrong() == {}
    [(_, copy)] = server.client.xrange(feed.base + "rejected")
    expected = {"reason": "not_a_number", "source_id": feed.last_id, "loss": "nan", "field:reason": "mine"}
    assert copy.items() >= expected.items()
    assert copy["detail"] == "loss is not a number: 'nan'"
    assert sum(len(name) + len(value) for name, value in copy.items()) <= 4096


def test_a_restart_with_other_settings_keeps_the_observations(server, start_worker):
    first = start_worker(server.url, {"m": {"kind": "score", "window": 200, "retain": 0}})
    feed = Feed(server.client).send([{"score": score, "group": "g"} for score in range(1, 201)])
    feed.caught_up()
    first.stop()
    start_worker(server.url, {"m": {"kind": "score", "window": 99, "alphas": [0.45], "methods": ["crc"]}}).ready()
    for fields in (feed.hash(), feed.hash("g")):
        assert (fields["n"], fields["events"], fields["threshold:crc:0.45"]) == ("99", "200", "156")
        assert "threshold:split:0.1" not in fields


def test_windows_and_groups_age_while_the_stream_is_quiet(server, start_worker):
    worker = start_worker(server.url, {"m": {"max_age": "1s", "max_groups": 1, "p_values": True}}).ready()
    feed = Feed(server.client).send([{"loss": 0.5, "group": "old"}, {"loss": 0.5, "group": "late"}])
    until(lambda: (fields := feed.hash())["events"] == "2" and fields["n"] == "0" and fields["groups"] == "0")
    assert feed.hash()["groups_overflow"] == "1"
    assert server.client.keys("*old*") == []
    assert not server.client.hexists(feed.base + "state", "window:0:old")
    until(lambda: worker.metric("group_events_total") is None)
    feed.send([{"loss": 0.5, "group": "late"}]).caught_up()
    assert feed.hash()["groups_overflow"] == "1"


def test_late_labels_wait_in_redis_through_a_kill(server, start_worker):
    settings = {"kind": "score", "label_timeout": "1h"}
    worker = start_worker(server.url, {"m": settings, "brief": settings | {"label_timeout": "200ms"}}, lease="1s")
    feed = Feed(server.client).send([{"id": key, "y_pred": key} for key in range(30)])
    assert feed.caught_up()["pending"] == "30"
    worker.stop(signal.SIGKILL)
    feed.send([{"id": key, "y_true": 2 * key} for key in [*range(1, 20), 5]])
    server.client.xadd("cpstream:{brief}:events", {"id": "a", "y_pred": 1})
    worker.start()
    assert feed.caught_up().items() >= {"pending": "11", "duplicates": "1", "threshold:split:0.1": "18"}.items()
    until(lambda: worker.metric("expired_total", calibrator="brief") == 1)
    until(lambda: (worker.metric("pending", calibrator="m"), worker.metric("duplicates_total")) == (11, 1))
    feed.send([{"reset": 1}]).caught_up()
    assert not server.client.exists(feed.base + "pending")


def test_prefixes_keep_teams_apart(server, start_worker, rng):
    feeds = [Feed(server.client, prefix=prefix, **SMALL).send(losses(rng, 50)) for prefix in ("a", "b*:c")]
    start_worker(server.url, {"m": SMALL}, "--prefix", "a")
    start_worker(server.url, {"m": SMALL}, env={"CPSTREAM_PREFIX": "b*:c"})
    assert [feed.wrong() for feed in feeds] == [{}, {}]
    assert server.client.keys("cpstream*") == []
