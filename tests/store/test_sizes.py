"""Whatever sets work off, no script is large, and a small change costs few bytes. benchmarks/turns.py times these."""

import json
import time

import pytest

from tests.support.storing import Owner
from tests.support.workers import Feed

SCRIPT_BYTES = 700_000
"""Of small items, such as ids and members, each of which costs Redis a step."""
BULK_SCRIPT_BYTES = 5_000_000
"""Of long values, which Redis only copies."""


def send(server, count, **columns):
    """`count` events, a thousand to an entry. A column is a function of the event's number."""
    parts = (range(start, min(start + 1000, count)) for start in range(0, count, 1000))
    batches = ({name: list(map(column, part)) for name, column in columns.items()} for part in parts)
    return Feed(server.client).send([{"batch": json.dumps(batch)} for batch in batches], read=False)


def score(number):
    return number * 0.618034 % 1


def test_one_event_costs_the_same_whatever_the_window_and_the_lag(server):
    feed = send(server, 30_000, score=score)
    owner = Owner(server.url, kind="score", window=30_000, label_lag=10_000).catch_up()
    feed.send([{"score": 0.5}], read=False)
    assert sum(owner.catch_up_counting_bytes()) < 8000


def test_turning_p_values_on(server):
    feed = send(server, 40_000, score=score)
    Owner(server.url, kind="score", window=40_000).catch_up()
    sizes = Owner(server.url, kind="score", window=40_000, p_values=True).catch_up_counting_bytes()
    assert (max(sizes) < SCRIPT_BYTES < sum(sizes), server.client.zcard(feed.base + "scores")) == (True, 40_000)


def test_a_reset_of_many_groups_and_one_event_among_them(server):
    settings = {"kind": "score", "window": 10, "max_groups": 1500, "max_age": "1h"}
    feed, owner = send(server, 1500, score=score, group=str), Owner(server.url, **settings).catch_up()
    feed.send([{"score": 0.5, "group": "7"}], read=False)
    assert sum(owner.catch_up_counting_bytes()) < 9000
    feed.send([{"reset": 1}], read=False)
    sizes = owner.catch_up_counting_bytes()
    assert max(sizes) < 1500 * 1000 + SCRIPT_BYTES < sum(sizes)  # every window's record, and a script of hashes
    assert {feed.hash(str(group))["n"] for group in range(0, 1500, 7)} == {"0"}


def test_predictions_that_expire_together(server):
    feed = send(server, 45_000, id=lambda number: f"{number:020}", y_pred=score)
    owner = Owner(server.url, kind="score", label_timeout="1h").catch_up()
    assert feed.hash()["pending"] == "45000"
    server.client.xadd(feed.stream, {"id": "later", "y_pred": 1}, id=f"{round(time.time() + 7200)}000-0")
    sizes = owner.catch_up_counting_bytes()
    assert max(sizes) < SCRIPT_BYTES < sum(sizes)
    assert (feed.hash()["expired"], server.client.hlen(feed.base + "pending")) == ("45000", 2)


@pytest.mark.slow
def test_a_rewrite_of_long_records(server):
    probs = json.dumps([1] + [0] * 1999)
    feed = Feed(server.client).send([{"id": number, "probs": probs} for number in range(900)], read=False)
    owner = Owner(server.url, kind="score", label_timeout="1h").catch_up()
    server.client.delete(feed.base + "pending")
    feed.send([{"score": 1}], read=False)
    sizes = owner.catch_up_counting_bytes()
    assert max(sizes) < BULK_SCRIPT_BYTES < sum(sizes)
    assert server.client.hlen(feed.base + "pending") == 901
