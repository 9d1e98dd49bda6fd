import json
import time

import pytest

from cpstream import Unavailable
from tests.support.storing import Owner, published
from tests.support.workers import Feed, losses


def test_an_owner_whose_lease_was_taken_writes_nothing(server, rng):
    feed, old = Feed(server.client), Owner(server.url).catch_up()
    Owner(server.url).catch_up()
    feed.send(losses(rng, 5))
    old.turn()
    assert (old.lease.held, feed.hash()["events"]) == (False, "0")


def test_an_owner_that_is_ahead_of_redis_writes_nothing(server, rng):
    feed, owner = Feed(server.client), Owner(server.url).catch_up()
    server.client.hincrby(feed.base + "lease", "commits", -1)  # as after a failover
    feed.send(losses(rng, 5))
    owner.turn()
    assert (owner.lease.held, feed.hash()["events"]) == (False, "0")


def test_a_missing_right_fails_a_commit_before_its_first_write(server, rng):
    feed, owner = Feed(server.client), Owner(server.url).catch_up()
    feed.send([*losses(rng, 5), {"loss": "nan"}])
    server.client.execute_command("ACL", "SETUSER", "default", "-xadd")
    with pytest.raises(Unavailable, match="may not run XADD"):
        owner.turn()
    assert (feed.hash()["events"], server.client.exists(feed.base + "window")) == ("0", 0)


def test_sorted_sets_come_and_go_with_their_setting(server, rng):
    feed = Feed(server.client).send(losses(rng, 5000, groups=["g"]), read=False)
    for settings, size in [
        ({"window": 5000}, 0),
        ({"window": 5000, "p_values": True}, 5000),
        ({"p_values": True}, 1000),
        ({}, 0),
    ]:
        Owner(server.url, **settings).catch_up()
        assert [server.client.zcard(feed.base + key) for key in ("scores", "scores:g")] == [size] * 2


@pytest.mark.slow
def test_a_larger_window_takes_back_nothing_that_had_left(server, rng):
    feed = Feed(server.client).send(losses(rng, 500))
    Owner(server.url, window=100).catch_up()
    Owner(server.url, window=3000).catch_up()
    assert (feed.hash()["n"], Owner(server.url, window=3000).loaded.rebuilding) == ("100", None)


def test_halves_are_counted_as_expired_when_the_join_is_turned_off(server):
    feed = Feed(server.client).send([{"id": 1, "y_pred": 1}])
    Owner(server.url, label_timeout="1h").catch_up()
    Owner(server.url).catch_up()
    Owner(server.url, label_timeout="1h").catch_up()
    assert (feed.hash()["pending"], feed.hash()["expired"]) == ("0", "1")


def test_anothers_stream_that_is_wound_back_is_not_counted_twice(server, caplog):
    for id_ in range(1, 11):
        server.client.xadd("theirs", {"loss": 0.5}, id=f"{id_}-0")
    owner = Owner(server.url, stream="theirs").catch_up()
    server.client.delete("theirs")
    for id_ in (1, 2, 3, 20):
        server.client.xadd("theirs", {"loss": 0.5}, id=f"{id_}-0")
    owner.catch_up()
    assert server.client.hmget("cpstream:{m}:current", "events", "missed") == ["11", "0"]
    assert "wound back" in caplog.text


@pytest.mark.parametrize(("retain", "events", "skipped"), [(100, "2", "1"), (2, "1", "1")])
def test_a_rebuild_takes_the_model_from_the_old_hash_only_if_the_stream_was_trimmed(retain, events, skipped, server):
    old, new = {"loss": 0.5, "model": "v1"}, {"loss": 0.5, "model": "v2"}
    feed = Feed(server.client).send([old, {"reset": 1, "model": "v2"}, old, new])
    Owner(server.url, retain=retain).catch_up()
    server.client.delete(feed.base + "state")
    Owner(server.url, retain=retain).catch_up()
    assert feed.hash().items() >= {"model": "v2", "n": "1", "events": events, "skipped": skipped}.items()


@pytest.mark.parametrize("added_since", [0, 5])
def test_entries_that_redis_lost_between_the_read_and_the_commit_are_not_committed(added_since, server, rng):
    feed, owner = Feed(server.client).send(losses(rng, 20)), Owner(server.url).catch_up()
    server.client.copy(feed.stream, "earlier")
    feed.send(losses(rng, 1), read=False)
    commit = owner.unsent_script()
    server.client.rename("earlier", feed.stream)  # as a failover would leave it
    time.sleep(0.002)
    feed.send(losses(rng, added_since))
    owner.runner.conclude(owner.shared.server.call(commit))
    assert not owner.lease.held
    Owner(server.url).catch_up()
    assert feed.hash()["events"] == str(20 + added_since)


def test_a_stream_that_is_away_for_a_while_is_not_read_twice(server, rng):
    feed, owner = Feed(server.client).send(losses(rng, 20)), Owner(server.url).catch_up()
    server.client.rename(feed.stream, "aside")
    owner.catch_up()
    server.client.rename("aside", feed.stream)
    feed.send(losses(rng, 1))
    owner.catch_up()
    assert feed.wrong() == {}


def test_a_damaged_group_costs_only_itself_when_the_stream_cannot_give_it_back(server):
    feed = Feed(server.client).send([{"loss": 0.5, "group": group} for group in "ab" * 100])
    Owner(server.url, retain=10).catch_up()
    server.client.hdel(feed.base + "window", "1::0")
    assert "1 of 2 groups" in Owner(server.url, retain=10).catch_up().loaded.rebuilding.damage
    assert (feed.hash()["n"], feed.hash("a"), feed.hash("b")["n"]) == ("200", {}, "100")
    assert Owner(server.url, retain=10).loaded.rebuilding is None


@pytest.mark.parametrize("key", ["current:eu", "scores", "scores:eu"])
def test_a_quiet_windows_keys_are_put_back(key, server, rng):
    feed, owner = Feed(server.client).send(losses(rng, 20)), Owner(server.url, p_values=True).catch_up()
    before = published(server.client)
    server.client.delete(feed.base + key)
    owner.catch_up()
    assert published(server.client) == before


def test_a_reset_brings_the_clock_back_from_an_id_in_the_future(server, caplog):
    feed, owner = Feed(server.client), Owner(server.url, max_age="1ms")
    server.client.xadd(feed.stream, {"loss": 0.5, "group": "g"}, id=f"{time.time_ns() // 1000}-0")
    owner.catch_up()
    assert "far ahead of the Redis clock" in caplog.text
    server.client.delete(feed.stream)
    feed.send([{"reset": 1}, {"loss": 0.5}])
    time.sleep(0.01)
    owner.catch_up()
    assert server.client.hmget(feed.base + "current", "events", "n", "groups") == ["2", "0", "0"]


def test_a_batch_of_resets_is_all_recorded_and_only_its_end_is_logged(server, caplog):
    server.client.xadd("cpstream:{m}:events", {"batch": json.dumps({"reset": [1] * 250})})
    with caplog.at_level("INFO"):
        Owner(server.url).catch_up()
    assert server.client.xlen("cpstream:{m}:changes") == 250
    assert caplog.text.count("reset at stream ID") == 100
    assert "m: 150 earlier changes are in `cpstream history`" in caplog.text
