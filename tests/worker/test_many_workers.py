"""How long a takeover takes is a benchmark's to say; these check who owns what, and that nothing is lost."""

import signal
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cpstream.store.roster import Notice
from cpstream.worker.renewer import assign
from tests.support.servers import until
from tests.support.workers import Feed, losses

SMALL = {"window": 50}
SEVEN = {f"m{place}": SMALL for place in range(7)}


def shares(*workers):
    owned = [worker.owned() for worker in workers]
    return sorted(map(len, owned)) if len(set().union(*owned)) == sum(map(len, owned)) else None


@given(st.lists(st.integers(-1, 4), min_size=1, max_size=30), st.integers(1, 5))
def test_assignment_is_even_moves_few_and_then_stays(holders, count):
    wants = {f"m{place}": 0 for place in range(len(holders))}
    held = dict(zip(wants, map(str, holders), strict=True))

    def notices(owners):
        return {str(w): Notice(wants, [name for name in wants if owners[name] == str(w)]) for w in range(count)}

    owners = assign(notices(held))
    loads = [len(notice.holds) for notice in notices(owners).values()]
    assert (sum(loads), max(loads) - min(loads) <= 1) == (len(wants), True)
    assert assign(notices(owners)) == owners
    for worker, notice in notices(held).items():
        assert sum(owners[name] == worker for name in notice.holds) >= min(len(notice.holds), min(loads))


def test_assignment_prefers_the_highest_revision():
    notices = {"old": Notice({"a": 1, "b": 0, "c": 0}, ["a"]), "new": Notice({"a": 2, "b": 0}, ["b"])}
    assert assign(notices) == {"a": "new", "b": "new", "c": "old"}


@pytest.mark.slow
def test_workers_join_and_leave(server, start_worker, rng):
    feeds = [Feed(server.client, name, **SMALL) for name in SEVEN]
    workers = []

    def settles_at(expected, alive):
        until(lambda: [feed.send(losses(rng, 3)) for feed in feeds] and shares(*alive) == expected)

    for expected in ([7], [3, 4], [2, 2, 3]):
        workers.append(start_worker(server.url, SEVEN, lease="2s").ready())
        settles_at(expected, workers)
    workers[0].stop(signal.SIGKILL)
    settles_at([3, 4], workers[1:])
    assert workers[1].stop() == 0
    settles_at([7], workers[2:])
    assert [feed.wrong() for feed in feeds] == [{}] * 7


def test_sigterm_hands_over_without_waiting_for_the_lease(server, start_worker, rng):
    feed = Feed(server.client, **SMALL)
    owner = start_worker(server.url, {"m": SMALL}, lease="1h").ready()
    standby = start_worker(server.url, {"m": SMALL}, lease="1h").ready()
    feed.send(losses(rng, 30)).caught_up()
    until(lambda: (owner.metric("events_total"), standby.metric("events_total")) == (30, None))
    owner.stop()
    assert feed.send(losses(rng, 12)).wrong() == {}
    until(lambda: standby.metric("events_total") == 12)  # what this process committed, not the lifetime's 42


def test_a_frozen_worker_commits_nothing_when_it_wakes(server, start_worker, rng):
    feed = Feed(server.client, **SMALL)
    frozen = start_worker(server.url, {"m": SMALL}, lease="1s").ready()
    standby = start_worker(server.url, {"m": SMALL}, lease="4s").ready()
    feed.send(losses(rng, 3000))
    frozen.process.send_signal(signal.SIGSTOP)
    until(standby.owned)
    feed.send(losses(rng, 100)).caught_up()
    frozen.process.send_signal(signal.SIGCONT)
    assert frozen.metric("threshold") is None
    for _ in range(20):
        assert f":{standby.process.pid}:" in feed.send(losses(rng, 5)).caught_up()["owner"]
        time.sleep(0.05)
    assert (feed.wrong(), frozen.owned()) == ({}, set())


@pytest.mark.slow
def test_an_old_revision_never_takes_a_calibrator_back(server, start_worker):
    old = start_worker(server.url, {"m": {"revision": 1}}, lease="1s").ready()
    new = start_worker(server.url, {"m": {"revision": 2, "alphas": [0.2]}}, lease="1s")
    feed = Feed(server.client)
    until(lambda: feed.hash()["revision"] == "2")
    new.stop()
    assert old.said("its stored revision is 2, and ours is 1") == 1
    assert "threshold:split:0.2" in feed.hash()
    old.stop()
    assert old.start().ready().owned() == set()


@pytest.mark.slow
def test_a_flood_and_the_load_of_a_million_cost_no_other_lease(server, start_worker, rng):
    settings = {"big": {"kind": "score", "window": 1_000_000, "retain": 0}, "m": SMALL}
    fill = "for i = 1, 100000 do redis.call('XADD', KEYS[1], '*', 'score', tostring(math.random())) end"
    for _ in range(10):
        server.client.eval(fill, 1, "cpstream:{big}:events")
    worker, feed = start_worker(server.url, settings, lease="2s").ready(), Feed(server.client, **SMALL)
    feed.send(losses(rng, 5)).caught_up()
    assert int(server.client.hget("cpstream:{big}:current", "n")) < 1_000_000  # it did not have to wait its turn
    until(lambda: server.client.hget("cpstream:{big}:current", "n") == "1000000", 120)

    before, token = server.client.hgetall("cpstream:{big}:current"), server.client.hget(feed.base + "lease", "token")
    server.client.delete("cpstream:{big}:lease")
    until(lambda: feed.send(losses(rng, 1)) and worker.log().count("big: publishing") == 2)
    assert server.client.hget(feed.base + "lease", "token") == token
    assert server.client.hgetall("cpstream:{big}:current") | {"heartbeat_at": 0} == before | {"heartbeat_at": 0}
    assert feed.wrong() == {}
