"""What a look-up gets when it leaves things out, and when the worker is behind."""

import math
import time

import pytest

from cpstream import Calibrator, Client, Unavailable
from cpstream.store.lease import renew
from tests.support.storing import Owner

SETTINGS = {"kind": "score", "methods": ["crc", "hpd"], "alphas": [0.2, 0.5]}


@pytest.mark.parametrize(
    ("main", "expected"),
    [(None, ("crc", 0.2)), ("hpd", ("hpd", 0.2)), ("hpd:0.50", ("hpd", 0.5)), (":0.5", ("crc", 0.5))],
)
def test_what_is_left_out_is_the_main_thresholds(main, expected, server):
    settings = SETTINGS | {"main": main}
    calibrator = Calibrator(**settings)
    calibrator.record(score=range(100))
    with Client(server.url) as client:
        client.record("m", score=range(100))
        Owner(server.url, **settings).catch_up()
        state = client.state("m")
        assert len(set(state.thresholds.values())) == 4
        assert (state.main, float(state.fields["threshold"])) == (expected, state.thresholds[expected])
        for wanted, target in [
            ({}, expected),
            ({"alpha": 0.5}, (expected[0], 0.5)),
            ({"method": "hpd"}, ("hpd", expected[1])),
        ]:
            assert client.threshold("m", **wanted) == calibrator.threshold(**wanted) == state.thresholds[target]


def test_a_reader_is_told_how_far_behind_the_worker_is(server):
    began = int(time.time() - 250) * 1000
    pipeline = server.client.pipeline(transaction=False)
    for number in range(1000):
        pipeline.xadd("cpstream:{m}:events", {"loss": 0.5, "group": "eu"}, id=f"{began}-{number}")
    pipeline.execute()
    owner = Owner(server.url)
    owner.turn()
    with Client(server.url, cache_for=0, max_lag=math.inf) as client, Client(server.url, cache_for=0) as strict:
        behind = client.lookup("m", group="eu")
        assert behind.age < 60 < 250 <= behind.lag
        with pytest.raises(Unavailable, match="behind, and max_lag is 60"):
            strict.threshold("m")

        time.sleep(0.01)
        renew(owner.shared.server, [owner.lease], 600)
        assert client.state("m").lag > behind.lag

        owner.catch_up()
        assert strict.lookup("m").lag == 0


def test_a_hash_with_no_main_asks_for_a_current_worker(server):
    Owner(server.url).catch_up()
    server.client.hdel("cpstream:{m}:current", "main")
    with Client(server.url, timeout=10) as client, pytest.raises(Unavailable, match="start a current worker"):
        client.threshold("m")


def test_an_export_does_not_count_towards_the_lag(server):
    Owner(server.url).catch_up()
    server.client.hset("cpstream:{m}:current", mapping={"lag": 250, "held_for": 240})
    with Client(server.url) as client, Client(server.url, max_lag=60) as strict:
        assert client.lookup("m").lag >= 250
        with pytest.raises(Unavailable, match="max_lag is 60"):
            strict.lookup("m")
