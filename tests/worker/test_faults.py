"""After each fault, the state equals an unbroken run over the entries that Redis kept."""

import gc
import logging
import signal
import threading
import time
from collections import Counter

import pytest
import redis

from cpstream.config import CalibratorConfig
from cpstream.config_file import Config
from cpstream.core.core import Core
from cpstream.core.window import Window
from cpstream.store import loading
from cpstream.store.address import parse_address
from cpstream.worker.loop import Worker
from tests.support.servers import until
from tests.support.storing import raw_client, stored
from tests.support.workers import Feed, losses

pytestmark = pytest.mark.slow

SMALL = {"window": 100}


@pytest.fixture
def feed(server):
    return Feed(server.client, **SMALL)


@pytest.fixture
def worker(server, start_worker, feed, rng):
    started = start_worker(server.url, {"m": SMALL | {"p_values": True}}, lease="2s").ready()
    feed.send(losses(rng, 300)).caught_up()
    return started


def complaints(worker):
    return [line for line in worker.log().splitlines() if " INFO " not in line and "runs interpreted" not in line]


def is_calm(server):
    """An idle worker makes a few dozen commands a second, counting those inside its scripts."""
    before, began = server.commands(), time.monotonic()
    time.sleep(0.7)
    return server.commands() - before < 300 * (time.monotonic() - began)


def test_redis_is_down_at_the_start(server, start_worker, feed, rng):
    server.stop()
    worker = start_worker(server.url, {"m": SMALL})
    worker.said("waiting for it")
    assert (worker.get("/healthz")[0], worker.get("/readyz")[0], worker.metric("redis_up")) == (200, 503, 0)
    time.sleep(1)
    server.start()
    assert feed.send(losses(rng, 50)).wrong() == {}
    assert len(complaints(worker)) == 1


def test_sigterm_while_redis_is_down(server, worker):
    server.stop()
    worker.said("waiting for it")
    assert worker.stop() == 0


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_redis_is_restarted(how, server, worker, feed, rng):
    feed.send(losses(rng, 2000))
    server.stop(how)
    until(lambda: worker.metric("redis_up") == 0 and worker.metric("threshold") is None)
    assert (worker.get("/healthz")[0], worker.get("/readyz")[0]) == (200, 503)
    time.sleep(1)
    server.start()
    assert feed.send(losses(rng, 50)).wrong() == {}
    assert worker.ready().said("waiting for it") == len(complaints(worker)) == 1
    until(lambda: worker.metric("events_total") == 2350)


def test_redis_is_paused_past_the_socket_time_out(server, worker, feed, rng):
    feed.send(losses(rng, 2000))
    server.process.send_signal(signal.SIGSTOP)
    time.sleep(6)
    assert (worker.get("/healthz")[0], worker.get("/readyz")[0], worker.metric("redis_up")) == (200, 503, 0)
    server.process.send_signal(signal.SIGCONT)
    assert feed.send(losses(rng, 50)).wrong() == {}
    assert worker.said("waiting for it") == 1


def test_a_commit_lands_and_its_reply_is_lost(proxy, start_worker, feed, rng):
    worker = start_worker(proxy.url, {"m": SMALL}).ready()
    for _ in range(3):
        proxy.lose_reply_to = b"threshold:split"
        feed.send(losses(rng, 40))
        until(lambda: proxy.lose_reply_to is None)
        assert feed.send(losses(rng, 40)).wrong() == {}
    until(lambda: worker.metric("events_total") == 240)


def test_a_failed_commit_leaves_no_calibrator_in_memory(proxy, feed, rng, monkeypatch):
    """The collector is off, since it may not come to a large old object for a long time."""
    loads = []
    load = loading.load

    def load_and_note(*arguments):
        loads.append(arguments[1].name)
        return load(*arguments)

    def alive():
        return Counter(type(thing) for thing in gc.get_objects() if type(thing) in (Core, Window))

    gc.collect()
    others = alive()
    monkeypatch.setattr(loading, "load", load_and_note)
    monkeypatch.setattr(gc, "enable", lambda: None)  # or the worker's loop would turn it on again
    monkeypatch.setattr(logging.getLogger("cpstream"), "propagate", False)  # pytest keeps log records
    worker = Worker(Config(calibrators={"m": CalibratorConfig.of(SMALL)}), parse_address(proxy.url), "cpstream")
    thread = threading.Thread(target=worker.run)
    gc.disable()
    thread.start()
    try:
        for _ in range(4):
            feed.send(losses(rng, 10)).caught_up()
            proxy.lose_reply_to = b"threshold:split"
            feed.send(losses(rng, 10))
            until(lambda: proxy.lose_reply_to is None)
        groups = int(feed.send(losses(rng, 10)).caught_up()["groups"])
        assert len(loads) >= 5
        until(lambda: alive() - others == {Core: 1, Window: 1 + groups}, 5, explain=alive)
    finally:
        worker.stop()
        thread.join()
        monkeypatch.undo()
        gc.enable()


@pytest.mark.parametrize("policy", ["noeviction", "volatile-lru"])
def test_a_full_server_is_drained(policy, server, start_worker, feed, rng):
    server.client.config_set("maxmemory-policy", policy)
    feed.send([event | {"padding": "x" * 1000} for event in losses(rng, 5000)])
    server.client.config_set("maxmemory", server.client.info()["used_memory"] - 2_000_000)
    with pytest.raises(redis.OutOfMemoryError):
        server.client.xadd(feed.stream, {"loss": 1})
    start_worker(server.url, {"m": SMALL | {"retain": 10}})
    assert feed.wrong() == {}
    until(lambda: server.client.set("room", 1))
    assert feed.send(losses(rng, 10)).wrong() == {}


def test_maxmemory_and_an_eviction_policy_are_reported(server, worker):
    server.client.config_set("maxmemory", 1)
    assert worker.said("near maxmemory") == 1
    server.client.config_set("maxmemory", 0, "maxmemory-policy", "allkeys-lru")
    assert worker.said("allkeys-lru") == 1
    assert len(complaints(worker)) == 2


def test_flushall(server, worker, rng):
    server.client.flushall()
    assert Feed(server.client, **SMALL).send(losses(rng, 50)).wrong() == {}
    assert server.client.smembers("cpstream:calibrators") == {"m"}
    assert len(complaints(worker)) == worker.said("the lease was lost") == 1
    assert is_calm(server)


HARMS = {
    "deleted": lambda client, key: client.delete(key),
    "of the wrong type": lambda client, key: client.set(key, "oops"),
    "a field short": lambda client, key: client.hdel(key, min(client.hkeys(key))),
    "altered": lambda client, key: client.hset(key, min(client.hkeys(key)), "garbage"),
}


def do_harm(harm, server, key):
    with raw_client(server) as client:
        HARMS[harm](client, key)


@pytest.mark.parametrize(
    ("key", "harm"),
    [("state", "deleted"), ("window", "of the wrong type"), ("window", "a field short")],
)
def test_a_key_is_harmed_under_its_owner(key, harm, server, worker, feed, rng):
    server.client.xtrim(feed.stream, 0, approximate=False)  # so that only memory can mend it
    do_harm(harm, server, feed.base + key)
    assert worker.said("writing them all again") == 1
    assert feed.send(losses(rng, 5)).wrong() == {}
    worker.stop()
    worker.start()
    assert feed.send(losses(rng, 5)).wrong() == {}
    assert len(complaints(worker)) == 1


def test_current_is_deleted_while_the_stream_is_quiet(server, worker, feed):
    before = stored(server)["window"]
    server.client.delete(feed.base + "current")
    assert feed.wrong() == {}
    assert (stored(server)["window"], complaints(worker)) == (before, [])


def test_a_sorted_set_is_deleted(server, worker, feed):
    server.client.delete(feed.base + "scores:eu")
    assert feed.send([{"loss": "nan"}, {"loss": 0.5, "group": "eu"}]).wrong() == {}
    assert server.client.zcard(feed.base + "scores:eu") == int(feed.hash("eu")["n"])
    assert server.client.xlen(feed.base + "rejected") == 1


@pytest.mark.parametrize("key", ["state", "window"])
@pytest.mark.parametrize("harm", HARMS)
def test_a_key_is_harmed_between_owners(key, harm, server, worker, feed, rng):
    feed.send(losses(rng, 3000)).caught_up()
    worker.stop()
    do_harm(harm, server, feed.base + key)
    server.client.hset(feed.base + "current:stray", "n", 5)
    feed.send(losses(rng, 5))
    worker.start()
    seen = set()
    until(lambda: seen.add(feed.hash()["events"]) or "3305" in seen, pause=0.001)
    assert seen <= {"3300", "3305"}  # never a number from half a window
    assert feed.wrong() == {}
    assert not feed.hash("stray")
    assert len(complaints(worker)) == worker.said("the stored state is damaged") == 1


@pytest.mark.parametrize("unread", [30, 3000])
def test_a_producer_trims_unread_entries(unread, server, worker, feed, rng):
    worker.stop()
    feed.send(losses(rng, 77), read=False).send(losses(rng, unread))
    server.client.xtrim(feed.stream, unread, approximate=False)
    worker.start()
    assert feed.wrong() == {}
    until(lambda: worker.metric("missed_total") == int(feed.hash()["missed"]) == 77)
    assert ["incident `blind` (dropped)" in line for line in complaints(worker)] == [False, True]


def test_an_unread_entry_is_deleted(server, worker, feed, rng):
    worker.stop()
    server.client.xdel(feed.stream, feed.send(losses(rng, 5)).send(losses(rng, 1), read=False).last_id)
    feed.send(losses(rng, 5))
    worker.start()
    assert (feed.wrong(), feed.hash()["missed"]) == ({}, "1")


@pytest.mark.parametrize("entries", [5, 1000])
def test_the_stream_is_deleted_and_recreated(entries, server, worker, feed, rng):
    worker.process.send_signal(signal.SIGSTOP)
    server.client.delete(feed.stream)
    feed.send(losses(rng, entries))
    worker.process.send_signal(signal.SIGCONT)
    assert (feed.wrong(), feed.hash()["missed"]) == ({}, "0")
    assert worker.said("was deleted") == 1


def test_the_stream_is_recreated_with_lower_ids(server, worker, feed):
    server.client.delete(feed.stream)
    feed.last_id = server.client.xadd(feed.stream, {"loss": 0.5}, id="1-1")
    assert feed.caught_up()["events"] == "301"


def test_a_broken_calibrator_stalls_no_other(server, start_worker, feed, rng):
    server.client.set("cpstream:{broken}:events", "oops")
    worker = start_worker(server.url, {"m": SMALL, "broken": SMALL}).ready()
    assert feed.send(losses(rng, 50)).wrong() == {}
    assert is_calm(server)
    assert worker.owned() == {"m"}
    server.client.delete("cpstream:{broken}:events")
    assert Feed(server.client, "broken", **SMALL).send(losses(rng, 5)).wrong() == {}
    assert len(complaints(worker)) == worker.said("holds a string, not a stream") == 1


def test_public_keys_of_the_wrong_type_are_replaced(server, worker, feed):
    for key in (feed.base + "rejected", feed.base + "current:eu", "cpstream:workers", "cpstream:calibrators"):
        server.client.set(key, "oops")
    assert feed.send([{"loss": "nan"}, {"loss": 0.5, "group": "eu"}]).wrong() == {}
    assert server.client.xlen(feed.base + "rejected") == 1
    until(lambda: server.client.smembers("cpstream:calibrators") == {"m"})


def test_readyz_says_that_redis_has_too_few_replicas(server, start_worker):
    worker = start_worker(server.url, {"m": {}}).ready()
    server.client.config_set("min-replicas-to-write", 1)
    until(lambda: worker.get("/readyz")[0] == 503)
    assert "fewer good replicas than min-replicas-to-write" in worker.get("/readyz")[1]
    server.client.config_set("min-replicas-to-write", 0)
    worker.ready()
