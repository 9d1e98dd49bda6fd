"""An exported counter never falls, and counts only what this process committed."""

import pytest

from cpstream.config import CalibratorConfig
from cpstream.worker.metrics import CalibratorStatus, SeriesKey
from tests.support.storing import Owner
from tests.support.workers import Feed, losses


@pytest.mark.parametrize("loads", [1, 2])
@pytest.mark.parametrize(
    ("loaded", "ours", "exported"),
    [
        pytest.param(170, False, 51, id="another worker committed"),
        pytest.param(170, True, 71, id="our reply was lost"),
        pytest.param(120, True, 51, id="Redis was wound back"),
        pytest.param(0, False, 51, id="Redis was flushed"),
    ],
)
def test_after_a_load(loaded, ours, exported, loads):
    status, key = CalibratorStatus(CalibratorConfig()), SeriesKey(None, None)
    status.resume({key: (0, {"events": 100})}, last_commit_was_ours=False)
    status.show(key, 0, {"events": 150}, "")
    for _ in range(loads):
        status.resume({key: (0, {"events": loaded})}, ours)
    status.show(key, 0, {"events": loaded + 1}, "")
    assert status.series[key].own("events") == exported


def test_two_loads_with_no_commit_between_them(server, rng):
    feed = Feed(server.client).send(losses(rng, 50, groups=["g"]))
    status = Owner(server.url).catch_up().status
    feed.send(losses(rng, 30, groups=["g"]))
    Owner(server.url, worker="another").catch_up()
    Owner(server.url, status=status)
    feed.send(losses(rng, 1, groups=["g"]))
    owner = Owner(server.url, status=status).catch_up()
    assert (owner.metric("events_total"), owner.metric("group_events_total")) == (51, 51)


def test_through_a_promotion_and_a_rollback(server):
    def send(**counts):
        events = [{"loss": 0.5, "model": m, "group": g} for m, n in counts.items() for g in ("both", m) * n]
        feed.send(events, read=False)

    def promote(model):
        feed.send([{"cp_promote": model}], read=False)

    def counts():
        owner.catch_up()
        groups = (owner.metric("group_events_total", group=group) for group in ("both", "a"))
        return owner.metric("events_total"), *groups, owner.metric("model_events_total", model="b")

    feed = Feed(server.client)
    send(a=100, b=10)
    Owner(server.url, worker="another", max_models=2).catch_up()
    owner = Owner(server.url, max_models=2)
    send(a=5, b=1)
    assert counts() == (10, 5, 5, 2)
    promote("b")
    assert counts() == (10, 5, None, 2)
    send(a=1, b=3)
    assert counts() == (16, 8, None, 8)
    promote("a")
    assert counts() == (16, 8, 6, 8)
