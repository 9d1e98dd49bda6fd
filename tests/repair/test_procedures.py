"""The procedures on the operations page, run as written and with the operator's rights alone."""

import re
import shlex
from datetime import UTC, datetime

import pytest

from tests.support.histories import add
from tests.support.manual import DOCS, Reader, blocks
from tests.support.servers import until
from tests.support.storing import published
from tests.support.workers import Feed

PAGE = DOCS / "operations.md"
ETA = {"kind": "score"}
TUESDAY_AT_TWO = round(datetime(2026, 3, 3, 14, tzinfo=UTC).timestamp())


def as_operator(server):
    [rule] = re.findall(r"^ACL SETUSER operator (.*)$", (DOCS / "redis.md").read_text(), re.MULTILINE)
    server.client.execute_command("ACL", "SETUSER", "operator", *shlex.split(rule))
    return server.url.replace("://", "://operator:PASSWORD@")


def eta(server, name="eta"):
    hashes = published(server.client, name)
    return {field: value for field, value in hashes.get("current", {}).items() if field != "owner"}


@pytest.fixture
def tuesday(server):
    """An event a second, of which 594 just after 14:00 have a bad label."""
    entries = []
    for second in [*range(-1200, 594), *range(601, 900)]:
        label = 1940 if 0 <= second < 594 else second % 20 / 4
        entries.append((f"{(TUESDAY_AT_TWO + second) * 1000}-0", {"y_pred": 0, "y_true": label, "group": ""}))
    add(server.client, "eta", entries)


@pytest.fixture
def other(start_server):
    return start_server()


@pytest.fixture
def reader(server, other, program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Reader(server, program, CPSTREAM_REDIS_URL=as_operator(server), NEW_REDIS_URL=as_operator(other))


@pytest.fixture
def worker(server, start_worker, tuesday, tmp_path):
    (tmp_path / "cpstream.toml").write_text('[calibrators.eta]\nkind = "score"\n')
    started = start_worker(server.url, {}, "--config", tmp_path / "cpstream.toml").ready()
    until(lambda: eta(server).get("events") == "2093")
    return started


def test_bad_data_and_what_was_served_meanwhile(worker, reader, server):
    reader.follow(PAGE, "Bad data")
    assert [eta(server)[field] for field in ("threshold", "events")] == ["4.5", "1499"]
    [question] = [code for code in blocks("sh", PAGE) if "--at" in code]
    assert re.search(r"threshold:split:0.1\s+1940", reader.run("sh", question))
    assert "rebuild at stream ID" in reader.run("sh", "cpstream history eta --since 2026-03-03")


def test_the_reset_of_a_group_needs_no_more_rights(worker, reader, server):
    feed = Feed(server.client, "eta").send([{"score": 1, "group": "eu"}], read=False)
    until(lambda: feed.hash("eu"))
    reader.run("sh", "cpstream reset eta --group eu")
    until(lambda: feed.hash("eu")["n"] == "0")


def test_backup_and_restore(worker, reader, server):
    before = eta(server)
    reader.follow(PAGE, "Backup and restore")
    until(lambda: eta(server) == before)


def test_a_move(worker, reader, server, other, start_worker):
    start_worker(other.url, {"delivery-eta": ETA}).ready()
    reader.follow(PAGE, "A move")
    until(lambda: eta(other, "delivery-eta") == eta(server))


def test_a_change_of_meaning(worker, reader, server, tmp_path):
    [settings] = blocks("toml", PAGE)
    (tmp_path / "new.toml").write_text(settings)
    reader.follow(PAGE, "A change of meaning")
    until(lambda: [eta(server).get(field) for field in ("measure", "threshold", "n")] == ["squared", "3763600", "1000"])
