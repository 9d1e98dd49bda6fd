"""`cpstream export` and `cpstream import`."""

import gzip
import random
import re
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from cpstream import Client, NotFound
from cpstream.store import backup, peeking
from cpstream.store.address import parse_address
from cpstream.store.keys import Keys
from cpstream.store.records import STAMP
from cpstream.store.requests import NotNow
from cpstream.store.server import Server
from tests.support.histories import FUTURE, add, scenario
from tests.support.killing import killed_at_each_point
from tests.support.marks import slow_but
from tests.support.oracle import Oracle, differences
from tests.support.servers import Cluster, until
from tests.support.storing import Owner, published, raw_client, stored
from tests.support.workers import Feed, losses

KEYS = Keys("cpstream", "m")
FIXTURE = Path(__file__).with_name("version-1.export")
LATE = {"kind": "score", "window": 30, "label_timeout": "1d", "period": "0s", "max_models": 2, "retain": 150}


def late_entries(count):
    """Predictions of which two in three get their label a little later."""
    events = []
    for serial in range(count):
        events.append({"id": serial, "y_pred": serial % 11 / 8, "group": "aé"[serial % 2], "model": "v1"})
        if serial % 3:
            events.append({"id": serial - 1, "y_true": serial % 5 / 4})
    return [(f"{FUTURE + 10 * place}-0", event) for place, event in enumerate(events)]


def streams(client, name):
    return [client.xrange(f"cpstream:{{{name}}}:{part}") for part in ("events", "changes", "timeline")]


def everything(server):
    with raw_client(server) as client:
        hashes = {key: client.hgetall(key) for key in client.scan_iter(_type="hash")}
        return hashes | {key: client.xrange(key) for key in client.scan_iter(_type="stream")}


@pytest.fixture
def exported(server, command, tmp_path):
    add(server.client, "m", late_entries(200))
    Owner(server.url, **LATE).catch_up()
    command("export", "m", tmp_path / "m.export")
    return tmp_path / "m.export"


@pytest.mark.parametrize("seed", slow_but(range(4), range(20)))
def test_a_copy_that_is_fed_the_rest_equals_an_unbroken_run(seed, server, start_server, command, tmp_path):
    rng = random.Random(seed)
    settings, entries = scenario(rng, 240)
    settings |= {"retain": rng.choice([0, 30, 1000]), "period": "0s"}
    add(server.client, "m", entries[:150])
    owner = Owner(server.url, **settings).catch_up()
    add(server.client, "m", entries[150:170])  # which are still unread
    assert f"up to stream ID {entries[169][0]}." in command("export", "m", tmp_path / "file")

    other = start_server()
    command("import", tmp_path / "file", "--as", "copy", url=other.url)
    assert streams(other.client, "copy") == streams(server.client, "m")
    assert all(key.startswith("cpstream:{copy}:") and other.client.ttl(key) == -1 for key in other.client.scan_iter())
    add(server.client, "m", entries[170:])
    add(other.client, "copy", entries[170:])
    owner.catch_up()
    assert Owner(other.url, "copy", **settings).catch_up().loaded.rebuilding is None
    assert published(other.client, "copy") == published(server.client), settings


def test_a_stream_that_is_trimmed_to_nothing_keeps_its_counts(server, command, tmp_path, rng):
    Feed(server.client).send(losses(rng, 40))
    Owner(server.url, retain=0).catch_up()
    command("export", "m", tmp_path / "file")
    command("import", tmp_path / "file", "--as", "copy")
    Feed(server.client, "copy").send(losses(rng, 5))
    Owner(server.url, "copy", retain=0).catch_up()
    copy = server.client.hgetall("cpstream:{copy}:current")
    assert (copy["n"], copy["missed"], copy.get("stream_replaced_at")) == ("45", "0", None)


def test_skipped_ranges_and_large_entries_go_along(server, command, tmp_path):
    ids = [
        server.client.xadd(KEYS.events, {"loss": 0.5, "note": b"\xff" * (serial > 20) * 2**20}) for serial in range(40)
    ]
    Owner(server.url).catch_up()
    command("rebuild", "m", "--skip", f"{ids[0]}..{ids[9]}", "--yes")
    Owner(server.url).catch_up()
    command("export", "m", tmp_path / "file")
    command("import", tmp_path / "file", "--as", "copy")
    command("rebuild", "copy", "--yes")
    Owner(server.url, "copy").catch_up()
    assert server.client.hget("cpstream:{copy}:current", "n") == "30"
    with raw_client(server) as client:
        assert client.xrange("cpstream:{copy}:events") == client.xrange(KEYS.events)


@pytest.mark.slow
def test_an_export_under_traffic_goes_on_in_a_cluster(server, start_server, start_worker, command, tmp_path):
    entries = late_entries(6000)
    source = start_worker(server.url, {"m": LATE}).ready()
    cluster = Cluster(start_server)
    start_worker(cluster.url, {"copy": LATE}).ready()  # which holds the empty calibrator
    add(server.client, "m", entries[:8000])

    def send():
        for entry in entries[8000:]:
            add(server.client, "m", [entry])
            time.sleep(0.001)

    sender = threading.Thread(target=send)
    sender.start()
    until(lambda: server.client.hget(KEYS.current(), "last_id") > entries[8100][0])
    last_id = command("export", "m", tmp_path / "file").split()[-1].rstrip(".")
    assert sender.is_alive()
    sender.join()

    assert "Warning" not in command("import", tmp_path / "file", "--as", "copy", url=cluster.url)
    holder = cluster.holder("{copy}").client
    add(holder, "copy", [entry for entry in entries if entry[0] > last_id])

    def hashes(client, name):
        found = published(client, name)
        assert found["current"].pop("owner")
        return found["current"]["last_id"] == entries[-1][0] and found

    until(lambda: hashes(holder, "copy") and hashes(holder, "copy") == hashes(server.client, "m"))
    assert "lease was lost" not in source.log()


def test_a_commit_waits_while_the_state_is_read(server, rng):
    feed = Feed(server.client).send(losses(rng, 10))
    owner = Owner(server.url).catch_up()

    def read():
        before = stored(server)
        feed.send(losses(rng, 10))
        owner.turn()
        owner.turn()
        return stored(server) == before and owner.runner.is_writing

    assert peeking.at_rest(Server(parse_address(server.url)), KEYS, read)
    owner.catch_up()
    assert feed.wrong() == {}


def test_the_state_is_read_again_if_a_commit_lands_all_the_same(server, rng):
    owner = Owner(server.url).catch_up()
    sizes = []

    def read():
        sizes.append(server.client.hget(KEYS.current(), "n"))
        if len(sizes) == 1:
            server.client.delete(KEYS.pause)  # as a full server may
            Feed(server.client).send(losses(rng, 10))
            owner.catch_up()
        return sizes[-1]

    assert peeking.at_rest(Server(parse_address(server.url)), KEYS, read) == "10"


def test_a_full_server_can_be_exported(server, command, exported):
    server.client.config_set("maxmemory", 1)
    command("export", "m", exported.with_name("again"))
    assert list(backup.read(exported.with_name("again")))[1:] == list(backup.read(exported))[1:]


def test_a_damaged_state_is_not_exported_and_an_earlier_file_stands(server, command, exported):
    before = exported.read_bytes()
    server.client.delete(KEYS.window)
    assert "is damaged: cpstream:{m}:window is missing" in command("export", "m", exported, exit_code=1)
    assert exported.read_bytes() == before
    assert not list(exported.parent.glob("*.partial"))


def test_the_file_holds_no_password(server, command, exported):
    server.client.config_set("requirepass", "hunter2")
    command("export", "m", exported, url=server.url.replace("://", "://:hunter2@"))
    assert b"hunter2" not in exported.read_bytes()


def test_a_cut_altered_or_foreign_file_is_refused_with_its_cause(server, command, exported, rng):
    whole = exported.read_bytes()
    before = everything(server)
    cases = [(whole[:size], "cut short or altered") for size in (18, 19, 50, len(whole) // 2, len(whole) - 1)]
    for at in (18, *rng.sample(range(18, len(whole)), 10), len(whole) - 1):
        cases.append((whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :], "cut short or altered"))
    cases += [(whole + b"\n", "cut short or altered"), (whole.replace(b"\n", b"\r\n"), "cut short or altered")]
    cases += [
        (data, "is not a file that `cpstream export` wrote") for data in (b"", b"loss\n1\n", gzip.compress(whole))
    ]
    cases.append((whole.replace(b"export 1", b"export 2"), "is an export of version 2"))
    for data, cause in cases:
        exported.write_bytes(data)
        assert cause in command("import", exported, "--as", "copy", exit_code=1)
    assert everything(server) == before


def test_a_name_that_has_events_is_refused_whether_they_are_read_or_not(server, command, exported):
    server.client.xadd("cpstream:{unread}:events", {"loss": 0})
    server.client.xadd("theirs", {"loss": 0})
    Owner(server.url, "foreign", stream="theirs").catch_up()
    before = everything(server)
    for name in ("m", "unread", "foreign"):
        assert f"{name} has events" in command("import", exported, "--as", name, exit_code=1)
    assert everything(server) == before


def test_an_event_that_comes_during_an_import_is_not_lost(server, command, exported, monkeypatch):
    writes = backup._writes
    monkeypatch.setattr(
        backup, "_writes", lambda *record: server.client.xadd("cpstream:{copy}:events", {"a": 1}) and writes(*record)
    )
    assert "copy has events" in command("import", exported, "--as", "copy", exit_code=1)
    assert server.client.keys("cpstream:{copy}:*") == ["cpstream:{copy}:events"]


def test_an_import_that_redis_loses_a_part_of_changes_nothing(server, command, exported, monkeypatch):
    writes = backup._writes

    def forgetful(key, record):
        if record[:2] == ["counts", "events"]:
            server.client.delete(key.replace(":events", ":pending"))
        return writes(key, record)

    with monkeypatch.context() as patched:
        patched.setattr(backup, "_writes", forgetful)
        assert "try again" in command("import", exported, "--as", "copy", exit_code=1)
    assert not server.client.keys("cpstream:{copy}:*")
    command("import", exported, "--as", "copy")


@pytest.mark.slow
def test_each_command_may_be_killed_at_any_point(server, start_worker, command, tmp_path):
    settings = LATE | {"retain": 1000}
    entries = late_entries(80)
    redis = "--redis-url", server.url
    path = tmp_path / "file"
    add(server.client, "m", entries[:100])
    start_worker(server.url, {"m": settings, "copy": settings}).ready()
    command("export", "m", path)
    for _ in killed_at_each_point("export", "m", path, *redis):
        assert len(list(backup.read(path))) > 10
    command("export", "m", path)
    assert not list(tmp_path.glob("*.partial"))

    for _ in killed_at_each_point("import", path, "--as", "copy", *redis):
        if server.client.exists("cpstream:{copy}:events"):  # the last script has run
            break
        assert server.client.hget("cpstream:{copy}:current", "n") == "0"
    assert {server.client.ttl(key) > 0 for key in server.client.scan_iter("*:import:*")} == {True}

    for _ in killed_at_each_point("rebuild", "m", "--skip", f"{entries[10][0]}..{entries[19][0]}", "--yes", *redis):
        if server.client.exists(KEYS.rebuild, KEYS.skipped):
            break

    for name, kept in {"m": entries[:10] + entries[20:], "copy": entries}.items():
        oracle = Oracle(**settings)
        for entry in kept:
            oracle.take(*entry)
        add(server.client, name, entries[100:])
        key = f"cpstream:{{{name}}}:current"
        until(lambda key=key, oracle=oracle: not differences(oracle.whole_hash(), server.client.hgetall(key)))


def test_a_commit_that_is_half_applied_is_not_exported_until_it_is_finished(server, command, exported, small_scripts):
    owner = Owner(server.url, **LATE).catch_up()
    add(server.client, "m", late_entries(250)[len(late_entries(200)) :])
    while not server.client.hexists(KEYS.journal, STAMP):
        owner.turn()
    assert "half applied: start a worker" in command("export", "m", exported, exit_code=1)
    Owner(server.url, **LATE).catch_up()
    command("export", "m", exported)


def test_the_export_of_version_1_opens(server, command):
    """The fixture was made from `late_entries(200)` under `LATE`. It must never be made again."""
    command("import", FIXTURE)
    entries = late_entries(260)
    add(server.client, "m", entries[len(late_entries(200)) :])
    assert Owner(server.url, **LATE).catch_up().loaded.rebuilding is None
    oracle = Oracle(**LATE)
    for entry in entries:
        oracle.take(*entry)
    for group in oracle.windows:
        found = differences(oracle.whole_hash(group), server.client.hgetall(KEYS.current(group)))
        # Its first period, as stored, counts the cases that were judged at +∞.
        assert found.keys() <= {"recent_risk", "recent_risk_low", "recent_risk_high"}
    assert server.client.xlen(KEYS.timeline) == len(oracle.timeline())


def test_an_export_replaces_only_an_earlier_export(exported, command, tmp_path):
    command("export", "m", exported)
    settings = tmp_path / "cpstream.toml"
    settings.write_text("[calibrators.m]")
    for target, cause in {
        settings: "is no earlier export",
        "-": "is not a regular file",
        tmp_path / "absent/m.export": "there is no folder",
    }.items():
        assert cause in command("export", "m", target, exit_code=1)
    assert settings.read_text() == "[calibrators.m]"
    assert "the calibrator name '' is not" in command("import", exported, "--as", "", exit_code=2)


def test_an_import_whose_keys_are_evicted_names_the_cause(server, command, exported):
    server.client.flushall()
    server.client.config_set("maxmemory-policy", "volatile-lru")
    server.client.config_set("maxmemory", server.client.info("memory")["used_memory"] + 20_000)
    assert re.search("maxmemory|out of memory", command("import", exported, exit_code=1))
    assert not server.client.exists(KEYS.state, KEYS.events)


@pytest.mark.slow
def test_a_scan_is_whole_or_fails_if_its_slot_moves(start_server):
    """Exports and loads both read the state so."""
    cluster = Cluster(start_server)
    cluster.client.hset(KEYS.pending, mapping=dict.fromkeys(range(20_000), "half"))
    with closing(Server(parse_address(cluster.url), timeout=10)) as redis:
        pieces = redis.scan_hash(KEYS.pending)
        next(pieces)
        cluster.migrate(KEYS.pending, pause=0)
        with pytest.raises(NotNow):
            list(pieces)
        assert len({field for flat in redis.scan_hash(KEYS.pending) for field in flat[::2]}) == 20_000


@pytest.mark.slow
def test_a_killed_drop_leaves_the_true_threshold_or_none(server):
    with Client(server.url, cache_for=0, timeout=10) as client:
        client.record("m", score=[1] * 1500, group=range(1500), pack=True)
        Owner(server.url, kind="score", alphas=[0.5], methods=["split"], max_groups=1500).catch_up()
        for _ in killed_at_each_point("drop", "m", "--yes", "--redis-url", server.url):
            with suppress(NotFound):
                assert {client.threshold("m", group=group) for group in range(0, 1500, 50)} == {1}
