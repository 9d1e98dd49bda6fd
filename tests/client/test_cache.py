"""The client's cache at its limit, and a calibrator with thousands of groups."""

import pytest

from cpstream import Client, Unavailable
from cpstream.client import cache
from tests.support.storing import Owner


def with_groups(server, count, name="m"):
    with Client(server.url, timeout=10) as client:
        client.record(name, score=[1] * count, group=range(count), pack=True)
    return Owner(server.url, name, kind="score", methods=["split"], window=10, max_groups=count, drift=False).catch_up()


def test_it_is_bounded_in_bytes_and_keeps_what_is_in_use(server, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 400_000)
    for name in "abcdef":
        with_groups(server, 40, name)
    with Client(server.url, cache_for=0, timeout=10) as client:
        for name in "abcdef":
            client.threshold("a")
            client.thresholds(name)
        held = client._cache._entries
        assert sum(entry.size for entry in held.values()) == client._cache._bytes <= 400_000
        assert 1 < len(held) < 7
        assert ("a", (), None) in held


def test_new_groups_push_nothing_out_while_redis_is_away(server, monkeypatch):
    with_groups(server, 3)
    with Client(server.url, cache_for=0) as client:
        known = client.threshold("m", group=0)
        monkeypatch.setattr(cache, "_MOST_BYTES", client._cache._bytes)
        server.stop()
        for group in range(100, 120):
            with pytest.raises(Unavailable):
                client.threshold("m", group=group)
        assert client.threshold("m", group=0) == known


@pytest.mark.slow
def test_the_first_call_for_thousands_of_groups_is_answered(server):
    with_groups(server, 5000)
    with Client(server.url) as client:
        assert len(client.thresholds("m")) >= 5000
