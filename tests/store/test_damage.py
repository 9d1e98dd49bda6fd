"""Keys that were lost, altered or put back from another time never give a wrong number."""

import itertools
import time

import pytest

from cpstream import Client, Unavailable
from cpstream.store import operations
from cpstream.store.records import STAMP
from tests.support.histories import FUTURE, add
from tests.support.storing import Owner, published, raw_client, stored
from tests.support.workers import Feed, losses

DURABLE = ("state", "window", "pending")
JOINING = {"kind": "score", "window": 20, "label_timeout": "1h", "label_lag": 1}


def put(server, hashes):
    with raw_client(server) as client:
        for key, fields in hashes.items():
            client.delete(f"cpstream:{{m}}:{key}")
            if fields:
                client.hset(f"cpstream:{{m}}:{key}", mapping=fields)


def numbers(server):
    """All that is published, but for the mark that a rebuild leaves."""
    found = published(server.client)
    found["current"].pop("change_at:rebuild", None)
    return found


@pytest.fixture
def two_times(server):
    """The durable keys, and the same six events later. Each has as many fields at both times."""

    def entries(start, count, error):
        labels = ({"id": key - 1, "y_true": error + key / 1000} for key in range(start, start + count))
        predictions = ({"id": key, "y_pred": 0} for key in range(start, start + count))
        events = itertools.chain.from_iterable(zip(predictions, labels, strict=True))
        return [(f"{FUTURE + start}-{place}", event) for place, event in enumerate(events)]

    settings = JOINING | {"max_pending": 3}
    add(server.client, "m", entries(1, 30, 0.9))
    owner = Owner(server.url, **settings).catch_up()
    older = stored(server)
    add(server.client, "m", entries(31, 6, 0.07))
    owner.catch_up()
    newer = stored(server)
    assert [len(older[key]) for key in DURABLE] == [len(newer[key]) for key in DURABLE]
    return settings, owner, older, newer


def mixes(older, newer):
    for chosen in itertools.product((older, newer, {}), repeat=3):
        if not chosen[0] is chosen[1] is chosen[2]:
            yield {key: source.get(key) for key, source in zip(DURABLE, chosen, strict=True)}


def test_every_mix_of_older_newer_and_missing_keys_is_found_by_the_next_owner(server, two_times):
    settings, _, older, newer = two_times
    right = numbers(server)
    for mix in mixes(older, newer):
        put(server, mix)
        assert Owner(server.url, **settings).catch_up().loaded.rebuilding
        assert numbers(server) == right


def test_every_mix_is_mended_by_the_owner_of_the_time(server, two_times):
    settings, owner, older, newer = two_times
    for place, mix in enumerate([older, *mixes(older, newer)]):
        put(server, mix)
        add(server.client, "m", [(f"{FUTURE + 100}-{place}", {"score": place})])
        owner.catch_up()
        assert stored(server)["state"][STAMP] not in (older["state"][STAMP], newer["state"][STAMP])
        assert len({fields[STAMP] for fields in stored(server).values()}) == 1
    right = numbers(server)
    assert Owner(server.url, **settings).catch_up().loaded.rebuilding is None
    assert numbers(server) == right


def test_keys_that_are_all_older_are_carried_on_from(server, two_times):
    settings, _, older, _ = two_times
    right = numbers(server)
    put(server, older)
    server.client.hset("cpstream:{m}:current:later", "n", 5)
    assert Owner(server.url, **settings).catch_up().loaded.rebuilding is None
    assert numbers(server) == right


def test_a_key_that_was_copied_in_the_middle_of_a_commit_is_found(server, small_scripts):
    """Under `label_default` a label changes its prediction's record in place, so the count of fields shows nothing."""

    def entries(at, half):
        events = [event for key in range(100) for event in ({"score": key}, {"id": key, half: 1})]
        return [(f"{FUTURE + at}-{place}", event) for place, event in enumerate(events)]

    settings = JOINING | {"window": 300, "label_default": 0}
    add(server.client, "m", entries(0, "y_pred"))
    owner, copies = Owner(server.url, **settings).catch_up(), [stored(server)]
    add(server.client, "m", entries(1, "y_true"))
    while owner.turn() or owner.runner.is_busy:
        copies.append(stored(server))
    final = stored(server)
    for whole, key in itertools.product((copies[0], final), DURABLE):
        others = {tuple(copy[key].items()) for copy in copies if copy[key] != whole[key]}
        assert len(others) > 1
        for fields in others:
            put(server, whole | {key: dict(fields)})
            assert Owner(server.url, **settings).loaded.rebuilding, key


@pytest.mark.parametrize("harm", ["deleted", "altered", "of the wrong type"])
@pytest.mark.parametrize("dies", [False, True])
@pytest.mark.parametrize("committed", [False, True])
def test_the_journal_is_harmed(harm, dies, committed, server, rng, small_scripts):
    owner, feed = Owner(server.url).catch_up(), Feed(server.client).send(losses(rng, 40, groups="abcdefghijkl"))
    for _ in range(50):
        if not server.client.hexists(feed.base + "journal", "slices" if committed else "0"):
            owner.turn()
    assert server.client.hexists(feed.base + "journal", "0")
    if harm == "altered":
        server.client.hset(feed.base + "journal", "0", "garbage")
    else:
        server.client.delete(feed.base + "journal")
        if harm == "of the wrong type":
            server.client.set(feed.base + "journal", "oops")
    if not dies and harm == "of the wrong type":
        with pytest.raises(Unavailable, match="WRONGTYPE"):
            owner.catch_up()
        dies = True
    (Owner(server.url) if dies else owner).catch_up()
    assert feed.wrong() == {}
    assert Owner(server.url).catch_up().loaded.rebuilding is None
    assert feed.wrong() == {}
    assert not server.client.exists(feed.base + "journal")


@pytest.mark.parametrize("key", ["current", "state"])
def test_the_stream_is_wound_back_and_a_key_deleted_before_one_commit(key, server, rng):
    feed, owner = Feed(server.client).send(losses(rng, 20)), Owner(server.url).catch_up()
    server.client.copy(feed.stream, "earlier")
    last_id = feed.last_id
    feed.send(losses(rng, 1), read=False).last_id = last_id
    commit = owner.unsent_script()
    server.client.rename("earlier", feed.stream)
    server.client.delete(feed.base + key)
    owner.runner.conclude(owner.shared.server.call(commit))
    assert not owner.lease.held
    Owner(server.url).catch_up()
    assert (feed.wrong(), feed.hash()["events"]) == ({}, "20")


def test_a_rebuild_that_loses_something_says_so_in_the_hash_a_metric_and_the_changes(server, rng):
    feed = Feed(server.client).send(losses(rng, 100))
    Owner(server.url).catch_up()

    def rebuild():
        server.client.delete(feed.base + "window")
        owner = Owner(server.url, retain=10).catch_up()
        at = float(feed.hash()["lossy_rebuild_at"])
        assert owner.metric("lossy_rebuild_timestamp_seconds") == at
        return feed.hash()["n"], feed.hash()["lossy_rebuilds"], owner.metric("lossy_rebuilds_total"), at

    assert rebuild() == ("100", "0", 0, 0)
    assert rebuild() == ("10", "1", 1, pytest.approx(time.time(), abs=60))
    assert rebuild()[:3] == ("10", "2", 1)
    changes = [fields for _, fields in server.client.xrange(feed.base + "changes") if fields["type"] == "rebuild"]
    assert ["trimmed" in fields["detail"] for fields in changes] == [False, True, True]


def test_a_rebuild_from_a_stream_that_was_once_deleted_is_lossy(server, rng):
    feed, owner = Feed(server.client).send(losses(rng, 100)), Owner(server.url).catch_up()
    server.client.delete(feed.stream)
    feed.send(losses(rng, 5))
    owner.catch_up()
    server.client.delete(feed.base + "window")
    Owner(server.url).catch_up()
    assert (feed.hash()["events"], feed.hash()["lossy_rebuilds"]) == ("5", "1")


@pytest.mark.parametrize("harm", ["a stray field", "deleted", "of the wrong type"])
def test_harm_to_current_rewrites_nothing_else(harm, server, rng):
    feed = Feed(server.client).send(losses(rng, 3000, groups=[""]), read=False)
    owner = Owner(server.url, window=3000).catch_up()
    before, fields = stored(server)["window"], feed.hash().keys()
    if harm == "a stray field":
        server.client.hset(feed.base + "current", "stray", 1)
    else:
        server.client.delete(feed.base + "current")
        if harm == "of the wrong type":
            server.client.set(feed.base + "current", "oops")
    feed.send([{"loss": "nan"}])
    assert sum(owner.catch_up_counting_bytes()) < 6000
    assert (stored(server)["window"], feed.hash().keys()) == (before, fields)


def test_groups_follow_the_pooled_window_through_drift(server, rng):
    settings = {"kind": "score", "window": 400, "on_drift": "reset", "false_alarm_every": 1e4}
    feed = Feed(server.client).send([{"score": rng.random(), "group": "g"} for _ in range(400)], read=False)
    Owner(server.url, **settings).catch_up()
    feed.send([{"score": 5 + rng.random(), "group": "g"} for _ in range(35)], read=False)
    Owner(server.url, **settings).catch_up()
    pooled, group = ([fields["n"], fields["threshold:split:0.1"]] for fields in (feed.hash(), feed.hash("g")))
    assert pooled == group
    assert (int(group[0]) < 200, float(group[1]) > 5) == (True, True)


def test_a_group_that_comes_and_goes_within_one_commit_leaves_no_hash(server):
    add(server.client, "m", [(f"{FUTURE}-0", {"loss": 0.5, "group": "g"})])
    owner = Owner(server.url, max_age="1s").catch_up()
    # These are applied in several runs. The group ages out in the first, and comes back for a moment in the second.
    events = [{"loss": 0.5}] * 20 + [{"loss": 0.5, "group": "g"}] + [{"loss": 0.5}] * 200
    add(server.client, "m", [(f"{FUTURE + 2000 + 10 * place}-0", event) for place, event in enumerate(events)])
    owner.catch_up()
    assert published(server.client).keys() == {"current"}


def test_p_values_are_never_the_old_models_after_a_promotion(server, monkeypatch):
    settings = {"kind": "score", "max_models": 2, "p_values": True}
    scores = {"old": [0, 1, 1, 0], "new": [0, 9, 9, 0]}  # which are alike at both ends
    events = [{"score": s, "model": model, "group": group} for model in scores for group in "ab" for s in scores[model]]
    feed, owner = Feed(server.client).send(events, read=False), Owner(server.url, **settings).catch_up()
    feed.send([{"cp_promote": "new"}], read=False)
    with monkeypatch.context() as patch:
        patch.setattr(operations, "SCRIPT_COST", 1)  # one group's keys a commit
        while feed.hash()["model"] == "old":
            owner.turn()
    assert (feed.hash()["model"], feed.hash("b")["model"]) == ("new", "old")
    with Client(server.url, cache_for=0, timeout=10) as client:
        with pytest.raises(Unavailable, match="not whole yet"):
            client.p_value("m", 5, group="b")
        Owner(server.url, **settings).catch_up()
        assert client.p_value("m", 5, group="b") == 3 / 5


def test_a_rebuild_records_only_what_no_earlier_owner_did(server, rng):
    feed = Feed(server.client).send([*losses(rng, 30), {"loss": "old"}, {"reset": 1}, *losses(rng, 30)], read=False)
    Owner(server.url).catch_up()
    server.client.delete(feed.base + "window")
    feed.send([{"loss": "new"}, {"reset": 1}], read=False)
    Owner(server.url).catch_up()
    assert [copy["type"] for _, copy in server.client.xrange(feed.base + "changes")] == ["reset", "reset", "rebuild"]
    assert (server.client.xlen(feed.base + "rejected"), feed.hash()["rejected"]) == (2, "2")
