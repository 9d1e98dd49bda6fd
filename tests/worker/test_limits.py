import subprocess

import pytest

from tests.support.servers import until
from tests.support.workers import Feed, losses

pytestmark = pytest.mark.slow

SMALL = {"window": 50}
NAMES = ['a"b\\', "{x}", "two\nlines", "\x1b[31mred", "[bold]", "東京", "' or 1", "a:b*", " ", "\0"]


def test_a_flood_of_garbage(server, start_worker, rng):
    worker = start_worker(server.url, {"m": SMALL})
    feed = Feed(server.client, **SMALL).send([{"loss": "nan"}, {"junk": "\x1b[2J"}] * 12_000 + losses(rng, 9))
    assert feed.wrong() == {}
    assert server.client.xlen(feed.base + "rejected") == 10_000
    assert (worker.log().count("WARNING"), worker.said("incident `blind` (rejected)")) == (2, 1)


def test_huge_fields_amid_a_backlog(server, start_worker, rng):
    feed = Feed(server.client, **SMALL).send(losses(rng, 2000))
    for _ in range(20):
        feed.send([{"loss": 0.5, "image": "x" * 3_000_000}])
        feed.send([{"loss": "1" * 3_000_000}], read=False).oracle.rejected += 1
    feed.send(losses(rng, 2000))
    start_worker(server.url, {"m": SMALL | {"retain_bytes": "1MiB"}})
    assert feed.wrong() == {}
    assert feed.hash()["rejected:too_large"] == "20"
    assert 0 < server.client.xlen(feed.stream) <= 2000


def test_retain_bytes(server, start_worker):
    start_worker(server.url, {"m": {"retain_bytes": "200KB"}}).ready()
    feed = Feed(server.client)
    for _ in range(30):
        feed.send([{"loss": 0.5, "note": "x" * 1000}] * 20).caught_up()
    assert 150 < server.client.xlen(feed.stream) <= 200


def test_a_flood_of_new_groups(server, start_worker):
    settings = SMALL | {"max_groups": 30}
    worker = start_worker(server.url, {"m": settings | {"max_exported_groups": 4}})
    feed = Feed(server.client, **settings).send([{"loss": 0.5, "group": f"user{place}"} for place in range(5000)])
    assert (feed.wrong(), feed.hash()["groups_overflow"]) == ({}, "4970")
    assert len(server.client.keys(feed.base + "current:*")) == 30
    until(lambda: {s.labels.get("group") for s in worker.samples()} == {None, "user0", "user1", "user2", "user3"})


def test_group_names_stay_text(server, start_worker, cli, program):
    worker = start_worker(server.url, {"m": SMALL})
    feed = Feed(server.client, **SMALL).send([{"reset": 1, "model": "\x1b[2J[red]"}])
    assert feed.send([{"loss": 0.5, "group": name} for name in NAMES]).wrong() == {}
    worker.stop()
    worker.start().ready()
    assert {sample.labels.get("group") for sample in worker.samples()} == {None, *NAMES}
    subprocess.run([program("promtool"), "check", "metrics"], input=worker.get("/metrics")[1].encode(), check=True)
    for command in (
        ["status", "--all"],
        ["status", "m"],
        ["status", "m", "--groups"],
        ["get", "m", "--group", NAMES[2]],
        ["get", "m", "--group", "\x1b[0m"],
    ):
        output = cli(*command, "--redis-url", server.url, color=True).output
        assert "\x1b" not in output
        assert "\\x1b[" in output
