"""One look-up for all the groups, and the list of their names that it reads."""

import asyncio
import math
import re
import shlex
import time

import pytest

from cpstream import AsyncClient, Calibrator, Client, NotFound, Unavailable
from tests.support.storing import Owner
from tests.support.workers import ROOT

LIST = "cpstream:{m}:groups"
EVENTS = {"score": range(1, 41), "group": ["eu"] * 19 + ["us: é"] * 19 + ["rare"] * 2}
EXPECTED = {None: 37, "eu": 18, "rare": math.inf, "us: é": 37}


@pytest.fixture
def client(server):
    with Client(server.url, cache_for=0) as client:
        yield client


def own(server, **settings):
    return Owner(server.url, kind="score", **settings).catch_up()


@pytest.mark.parametrize(
    "options", [{}, {"fallback": True}, {"default": 99}, {"alpha": 0.5, "method": "hpd"}, {"model": "v2"}]
)
def test_each_is_what_a_look_up_of_its_own_gives(options, server, client):
    settings = {"alphas": [0.1, 0.5], "max_models": 2}
    calibrator = Calibrator(kind="score", **settings)
    for events in (EVENTS | {"model": "v1"}, {"score": range(20), "group": ["eu", "asia"] * 10, "model": "v2"}):
        client.record("m", events)
        calibrator.record(events)
    own(server, **settings)

    async def ask():
        async with AsyncClient(server.url) as other:
            return await other.thresholds("m", **options)

    groups = [None, "asia", "eu"] if "model" in options else EXPECTED
    expected = {group: client.threshold("m", group=group, **options) for group in groups}
    assert client.thresholds("m", **options) == asyncio.run(ask()) == calibrator.thresholds(**options) == expected


def test_with_no_groups_and_with_unknown_names(server, client):
    own(server)
    assert client.thresholds("m") == {None: math.inf}
    for name, options in [("other", {}), ("m", {"model": "v9"}), ("m", {"alpha": 0.3})]:
        with pytest.raises(NotFound):
            client.thresholds(name, **options)


def test_it_is_cached(server):
    with Client(server.url, cache_for=30) as client:
        client.record("m", EVENTS)
        own(server)
        client.thresholds("m").clear()
        server.client.flushall()
        assert client.thresholds("m") == EXPECTED


def test_the_list_follows_the_groups_under_the_documented_rights(server, client):
    for user, rule in re.findall(r"^ACL SETUSER (\w+) (.*)$", (ROOT / "docs/redis.md").read_text(), re.MULTILINE):
        server.client.execute_command("ACL", "SETUSER", user, *shlex.split(rule))
    client.record("m", EVENTS)
    owner = Owner(server.url.replace("://", "://worker:PASSWORD@"), kind="score", max_age="1h").catch_up()
    with Client(server.url.replace("://", "://reader:PASSWORD@"), cache_for=0) as reader:
        assert reader.thresholds("m") == EXPECTED

        server.client.hset(LIST, "eu", "untouched")
        client.record("m", score=1, group=["eu", "new"])
        owner.catch_up()
        assert server.client.hmget(LIST, "eu", "new") == ["untouched", "1"]

        server.client.xadd("cpstream:{m}:events", {"score": 1, "group": "us: é"}, id=f"{int(time.time() + 7200)}000-0")
        owner.catch_up()
        assert list(reader.thresholds("m")) == [None, "us: é"]
        assert server.client.hkeys(LIST) == ["us: é"]
    assert server.client.acl_log() == []


def test_a_name_stays_until_the_last_model_that_has_it_is_retired(server, client):
    client.record("m", score=1, group=["both", "both", "its own"], model=["v1", "v2", "v2"])
    owner = own(server, max_models=2, retire_after="1s")
    server.client.xadd("cpstream:{m}:events", {"score": 1, "model": "v3"}, id=f"{int(time.time() + 60)}000-0")
    owner.catch_up()
    assert server.client.hkeys(LIST) == ["both"]


def test_a_damaged_list_is_refused_and_then_mended(server, client):
    client.record("m", EVENTS)
    owner = own(server)
    server.client.hdel(LIST, "eu")
    with pytest.raises(Unavailable, match="not whole yet"):
        client.thresholds("m")
    owner.catch_up()
    assert client.thresholds("m") == EXPECTED


def test_drop_and_a_fresh_start_delete_the_list(server, client, cli):
    client.record("m", EVENTS)
    own(server)
    assert cli("drop", "m", "--yes", "--redis-url", server.url).exit_code == 0
    assert server.client.keys("cpstream:{m}:*") == []

    server.client.hset(LIST, "eu", 1)  # a list with no state behind it
    own(server)
    assert not server.client.exists(LIST)
