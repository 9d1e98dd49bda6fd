"""Health and the timeline on a real server: through restarts, rebuilds and new settings."""

import pytest

from tests.support.engine import batches
from tests.support.histories import FUTURE, add
from tests.support.marks import slow_but
from tests.support.oracle import Oracle, differences
from tests.support.scenarios import KINDS, troubled
from tests.support.storing import Owner, published

BASE = "cpstream:{m}:"
SHORT_PERIODS = {"kind": "score", "alphas": [0.5], "window": 20, "period": "0s"}  # of ten cases


def in_the_future(entries):
    start = int(entries[0][0].partition("-")[0])
    stamps = [int(id_.partition("-")[0]) - start + FUTURE for id_, _ in entries]
    return [(f"{stamps[serial]}-{serial}", fields) for serial, (_, fields) in enumerate(entries)]


def scores(first, last):
    return [(f"{FUTURE + serial}-0", {"score": serial % 7}) for serial in range(first, last + 1)]


def stream(server, key, name="m"):
    return [fields for _, fields in server.client.xrange(f"cpstream:{{{name}}}:{key}")]


def incidents(server, name="m"):
    return [fields for fields in stream(server, "changes", name) if fields["type"] in ("incident", "recovery")]


def closed_at(server):
    """For each entry of the timeline, which of `scores` closed its period."""
    return [int(entry["id"].partition("-")[0]) - FUTURE for entry in stream(server, "timeline")]


MIXES = {"plain": [], "mixed": ["weights", "groups", "models", "served", "holdout", "resets", "max_age"]}


@pytest.mark.parametrize("case", slow_but({"score, plain"}, [f"{kind}, {mix}" for kind in KINDS for mix in MIXES]))
def test_restarts_change_neither_health_nor_the_timeline(case, server, rng):
    kind, mix = case.split(", ")
    settings, entries = troubled(kind, MIXES[mix])
    entries = in_the_future(entries)
    for batch in batches(entries, rng, [1, 10, 40, 90]):
        add(server.client, "m", batch)
        assert Owner(server.url, **settings).catch_up().loaded.rebuilding is None
    add(server.client, "whole", entries)
    Owner(server.url, "whole", **settings).catch_up()

    assert published(server.client) == published(server.client, "whole")
    assert stream(server, "timeline") == stream(server, "timeline", "whole")
    assert sorted(incidents(server), key=str) == sorted(incidents(server, "whole"), key=str)
    assert any(record["type"] == "recovery" for record in incidents(server))

    oracle = Oracle(**settings)
    for entry in entries:
        oracle.take(*entry)
    assert not differences(oracle.whole_hash(), server.client.hgetall(BASE + "current"))
    for expected, found in zip(oracle.timeline(), stream(server, "timeline"), strict=True):
        assert not differences(expected, found)


def test_a_rebuild_writes_no_timeline_entry_twice(server):
    add(server.client, "m", scores(1, 30))
    Owner(server.url, **SHORT_PERIODS).catch_up()
    server.client.delete(BASE + "window")
    add(server.client, "m", scores(31, 55))
    assert Owner(server.url, **SHORT_PERIODS).catch_up().loaded.rebuilding
    add(server.client, "m", scores(56, 60))
    Owner(server.url, **SHORT_PERIODS).catch_up()
    assert closed_at(server) == [10, 20, 30, 40, 50, 60]


def test_a_rebuild_that_cannot_tell_what_is_new_repeats_nothing(server):
    add(server.client, "m", scores(1, 30))
    Owner(server.url, **SHORT_PERIODS).catch_up()
    server.client.delete(BASE + "window", BASE + "current")
    assert Owner(server.url, **SHORT_PERIODS).catch_up().loaded.rebuilding
    assert closed_at(server) == [10, 20, 30]


@pytest.mark.parametrize(("timeline", "kept"), [(0, []), (2, [40, 50])])
def test_the_timeline_keeps_as_many_as_its_setting(timeline, kept, server):
    for first in (1, 26):
        add(server.client, "m", scores(first, first + 24))
        Owner(server.url, timeline=timeline, **SHORT_PERIODS).catch_up()
    assert closed_at(server) == kept


def test_another_main_starts_the_periods_afresh(server):
    add(server.client, "m", scores(1, 25))
    Owner(server.url, **SHORT_PERIODS).catch_up()
    assert server.client.hexists(BASE + "current", "recent_risk")
    owner = Owner(server.url, main="crc", **SHORT_PERIODS).catch_up()
    assert server.client.hmget(BASE + "current", "main", "health", "recent_risk") == ["crc:0.5", "ok", None]
    add(server.client, "m", scores(26, 40))
    owner.catch_up()
    assert closed_at(server) == [10, 20, 35]
