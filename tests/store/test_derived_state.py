"""After a reset, a rebuild or a drop, a reader gets the right value or is told that there is none."""

import math

import pytest

from cpstream import Client, NotFound, Unavailable
from cpstream.store import operations, published
from cpstream.store.address import parse_address
from cpstream.store.keys import Keys
from cpstream.store.server import Server
from tests.support.histories import FUTURE, add
from tests.support.storing import Owner, stored
from tests.support.workers import Feed

SCORES = {"kind": "score", "p_values": True}
TWO_MODELS = {"kind": "score", "max_models": 2}


def scores(count=19, groups="abc", **others):
    return [{"score": score, "group": group, **others} for group in groups for score in range(1, count + 1)]


@pytest.mark.parametrize("max_models", [1, 2])
def test_a_groups_hash_from_before_a_reset_is_not_read(server, cli, monkeypatch, max_models):
    settings = SCORES | {"max_models": max_models}
    feed = Feed(server.client).send([{"reset": 1, "model": "v1"}, *scores(model="v1")], read=False)
    owner = Owner(server.url, **settings).catch_up()
    with Client(server.url, cache_for=0, timeout=10) as client:
        assert (client.threshold("m", group="c"), client.p_value("m", 100, group="c")) == (18, 1 / 20)

        feed.send([{"reset": 1, "model": "v1"}], read=False)
        with monkeypatch.context() as patch:
            patch.setattr(operations, "SCRIPT_COST", 1)  # one group's keys a commit
            while feed.hash()["last_id"] != feed.last_id:
                owner.turn()
        assert (feed.hash()["reset_id"], feed.hash("c")["n"]) == (feed.last_id, "19")
        assert client.threshold("m", group="c") == client.threshold("m", group="c", model="v1") == math.inf
        assert client.p_value("m", 100, group="c") == 1
        with pytest.raises(NotFound):
            client.state("m", group="c")
        assert "has no group 'c'" in cli("get", "m", "--group", "c", "--redis-url", server.url).output

        reset_id = feed.last_id
        feed.send(scores(9, model="v1"), read=False)
        Owner(server.url, **settings).catch_up()
        assert feed.hash()["reset_id"] == reset_id
        assert (client.threshold("m", group="c"), client.p_value("m", 100, group="c")) == (9, 1 / 10)


@pytest.mark.parametrize(("reset_id", "next_id"), [("9-9", "9-10"), ("9-9", "10-0"), (f"{2**60}-5", f"{2**60 + 1}-0")])
def test_a_group_counts_from_the_first_id_after_a_reset(server, reset_id, next_id):
    add(server.client, "m", [(reset_id, {"reset": 1}), (next_id, {"score": 1, "group": "a"})])
    Owner(server.url, **SCORES).catch_up()
    with Client(server.url, timeout=10) as client:
        assert (client.state("m", group="a").n, client.p_value("m", 2, group="a")) == (1, 1 / 2)


def test_a_reset_does_not_hide_the_groups_of_a_new_stream_with_lower_ids(server):
    add(server.client, "m", [(f"{FUTURE}-0", {"reset": 1})])
    feed = Feed(server.client)
    owner = Owner(server.url, **SCORES).catch_up()
    server.client.delete(feed.stream)
    feed.send(scores(), read=False)
    owner.catch_up()
    with Client(server.url, timeout=10) as client:
        assert (client.threshold("m", group="c"), client.p_value("m", 100, group="c")) == (18, 1 / 20)


@pytest.fixture
def replaced(server):
    """v2 was promoted in a stream that has been deleted. The new one has 20 events for each model, all unread."""
    old = [*scores(50, "ab", model="v1"), *scores(50, "ab", model="v2"), {"cp_promote": "v2"}]
    add(server.client, "m", [(f"1-{number}", event) for number, event in enumerate(old)])
    Owner(server.url, **TWO_MODELS).catch_up()
    feed = Feed(server.client)
    server.client.delete(feed.stream)
    return feed.send([*scores(10, "ab", model="v1"), *scores(10, "ab", model="v2")], read=False)


@pytest.mark.parametrize(("was_read", "in_the_lost_group"), [(True, None), (False, "10")])
def test_a_lost_group_starts_empty_if_the_stream_was_replaced(server, replaced, was_read, in_the_lost_group):
    if was_read:
        Owner(server.url, **TWO_MODELS).catch_up()
    [record] = [field for field in stored(server)["state"] if field.endswith(b":a") and field != b"window:0:a"]  # v2's
    server.client.hdel(replaced.base + "state", record)
    Owner(server.url, **TWO_MODELS).catch_up()
    assert [replaced.hash()[field] for field in ("model", "n", "lossy_rebuilds")] == ["v2", "120", "1"]
    assert (replaced.hash("a").get("n"), replaced.hash("b")["n"]) == (in_the_lost_group, "60")


@pytest.mark.parametrize("was_read", [True, False])
def test_rebuilds_from_a_replaced_stream_keep_the_live_model_and_count_as_lossy(server, replaced, was_read):
    if was_read:
        Owner(server.url, **TWO_MODELS).catch_up()
    for count in ("1", "2"):
        server.client.delete(replaced.base + "state")
        Owner(server.url, **TWO_MODELS).catch_up()
        assert [replaced.hash()[field] for field in ("model", "n", "lossy_rebuilds")] == ["v2", "20", count]


def test_a_drop_that_fails_lets_its_lease_go(server):
    feed = Feed(server.client).send(scores(), read=False)
    Owner(server.url, **SCORES).catch_up()
    server.client.execute_command("ACL", "SETUSER", "default", "-scan")
    with pytest.raises(Unavailable, match="scan"):
        published.drop(Server(parse_address(server.url)), Keys("cpstream", "m"), keep_events=False)
    assert not server.client.exists(feed.base + "lease")
    assert Owner(server.url, **SCORES).catch_up().loaded.rebuilding is None
    assert feed.hash()["n"] == "57"
