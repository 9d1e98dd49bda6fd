"""Each error that names a remedy, and that remedy followed. Those of a single command are beside its other tests."""

import gzip
import time

import pytest

from cpstream import Client, ConfigError, NotFound
from cpstream.store import backup, records
from cpstream.store.keys import Keys
from tests.support.histories import FUTURE
from tests.support.servers import Cluster, until
from tests.support.storing import Owner, raw_client
from tests.support.workers import Feed, toml

KEYS = Keys("cpstream", "m")
OLD = {"kind": "score", "measure": "absolute"}
NEW = {"kind": "score", "measure": "squared"}


def size(server, name="m"):
    return server.client.hget(f"cpstream:{{{name}}}:current", "n")


@pytest.fixture
def thirty(server):
    Feed(server.client).send([{"y_pred": 3, "y_true": 0, "group": "eu"}] * 30, read=False)
    return Owner(server.url, **OLD).catch_up()


@pytest.mark.slow
@pytest.mark.parametrize("remedy", ["put the setting back", "cpstream rebuild m --config FILE", "cpstream drop m"])
def test_a_refused_reload(remedy, server, start_worker, cli):
    worker = start_worker(server.url, {"m": OLD}).ready()
    feed = Feed(server.client).send([{"y_pred": 3, "y_true": 0}] * 30, read=False)
    feed.caught_up()
    worker.config.write_text(toml({"m": NEW}))
    worker.said(remedy)

    if "back" in remedy:
        worker.config.write_text(toml({"m": OLD}))
        expected = ["absolute", "30", "3"]
    elif "rebuild" in remedy:
        worker.config.write_text(toml({"m": NEW | {"revision": 1}}))
        cli("rebuild", "m", "--config", worker.config, "--yes", "--redis-url", server.url)
        expected = ["squared", "30", "9"]
    else:
        cli("drop", "m", "--yes", "--redis-url", server.url)
        expected = ["squared", "0", "Infinity"]
    until(lambda: server.client.hmget(KEYS.current(), "measure", "n", "threshold") == expected, explain=worker.log)
    until(lambda: worker.metric("config_last_reload_successful") == 1)


def test_other_classes_once_the_waiting_halves_are_gone(server):
    old = {"kind": "score", "classes": ["a", "b"], "label_timeout": "1h"}
    feed = Feed(server.client).send([{"id": 1, "probs": "[0.5, 0.5]"}], read=False)
    Owner(server.url, **old).catch_up()
    with pytest.raises(ConfigError, match="wait until its 1 waiting halves are gone"):
        Owner(server.url, **old | {"classes": ["b", "a"]})
    feed.send([{"id": 1, "y_true": "a"}], read=False)
    Owner(server.url, **old).catch_up()
    Owner(server.url, **old | {"classes": ["b", "a"]}).catch_up()
    assert size(server) == "1"


@pytest.mark.parametrize("field", ["format", "settings"])
def test_the_state_of_a_later_version_can_be_dropped(field, thirty, server, command):
    later = {"format": b"4", "settings": records.dump_record(records.SETTINGS, {"kind": "later"})[1]}
    with raw_client(server) as client:
        client.hset(KEYS.state, field, later[field])
    with pytest.raises(ConfigError, match="`cpstream drop m`"):
        Owner(server.url, **OLD)
    command("drop", "m", "--yes")
    Owner(server.url, **OLD).catch_up()
    assert size(server) == "0"


def test_a_revision_that_is_too_low(thirty, server, command, tmp_path):
    Owner(server.url, **OLD, revision=4).catch_up()
    path = tmp_path / "file"
    path.write_text(toml({"m": OLD}))
    assert "set revision = 4 or higher" in command("check", "--config", path, "--against-redis", exit_code=2)
    path.write_text(toml({"m": OLD | {"revision": 4}}))
    command("check", "--config", path, "--against-redis")


def test_a_name_that_has_events(thirty, server, command, tmp_path):
    command("export", "m", tmp_path / "file")
    said = command("import", tmp_path / "file", exit_code=1)
    assert "--as" in said
    assert "`cpstream drop m`" in said
    command("import", tmp_path / "file", "--as", "other")
    command("drop", "m", "--yes")
    command("import", tmp_path / "file")
    for name in ("m", "other"):
        Owner(server.url, name, **OLD).catch_up()
        assert size(server, name) == "30"


def test_an_import_under_a_worker_with_another_measure(thirty, server, command, tmp_path):
    command("export", "m", tmp_path / "file")
    Owner(server.url, "other", **NEW).catch_up()
    assert "`cpstream rebuild other --config FILE`" in command("import", tmp_path / "file", "--as", "other")
    (tmp_path / "new.toml").write_text(toml({"other": NEW | {"revision": 1}}))
    command("rebuild", "other", "--config", tmp_path / "new.toml", "--yes")
    Owner(server.url, "other", **NEW, revision=1).catch_up()
    assert server.client.hget("cpstream:{other}:current", "threshold") == "9"


def test_a_compressed_export(thirty, command, tmp_path):
    path = tmp_path / "file"
    command("export", "m", path)
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert "unpack it first" in command("import", path, "--as", "other", exit_code=1)
    path.write_bytes(gzip.decompress(path.read_bytes()))
    command("import", path, "--as", "other")


def test_an_export_of_a_later_stored_format_is_refused(command, tmp_path):
    with (tmp_path / "file").open("wb") as file:
        backup.write(file, [["about", {"name": "m", "format": 4}]])
    assert "holds stored format 4" in command("import", tmp_path / "file", exit_code=1)


@pytest.mark.parametrize(("key", "remedy"), [(KEYS.window, "restart its worker"), (KEYS.state, "start a worker")])
def test_a_damaged_state(key, remedy, thirty, server, command, tmp_path):
    server.client.delete(key)
    for arguments in (["export", "m", tmp_path / "file"], ["rebuild", "m", "--dry-run"]):
        assert remedy in command(*arguments, exit_code=1)
    Owner(server.url, **OLD).catch_up()
    command("export", "m", tmp_path / "file")
    assert "n 30 → 30" in command("rebuild", "m", "--dry-run")


def test_a_skipped_range_that_someone_misspelt(thirty, server, command):
    server.client.hset(KEYS.skipped, "tuesday", 1)
    assert "has a field that is not two stream IDs" in command("rebuild", "m", "--yes", exit_code=2)
    server.client.hdel(KEYS.skipped, "tuesday")
    command("rebuild", "m", "--yes")


def test_a_group_that_is_misspelt(thirty, command):
    assert "`cpstream status m --groups`" in command("reset", "m", "--group", "EU", exit_code=1)
    assert "eu " in command("status", "m", "--groups")


def test_a_stream_id_in_the_future(server, command, caplog):
    settings = OLD | {"max_age": "50ms"}
    server.client.xadd(KEYS.events, {"score": 1}, id=f"{FUTURE}-0")
    owner = Owner(server.url, **settings).catch_up()
    assert "delete the stream and run `cpstream reset`" in caplog.text
    server.client.delete(KEYS.events)
    command("reset", "m")
    server.client.xadd(KEYS.events, {"score": 1})
    owner.catch_up()
    time.sleep(0.1)
    owner.catch_up()
    assert server.client.hmget(KEYS.current(), "events", "n") == ["2", "0"]


def test_a_promotion_with_one_model(thirty, server, command):
    said = command("promote", "m", "v2", "--force", exit_code=2)
    assert "set max_models above 1, or use `cpstream reset`" in said
    command("reset", "m", "--model", "v2")
    thirty.catch_up()
    assert server.client.hget(KEYS.current(), "model") == "v2"
    owner = Owner(server.url, **OLD, max_models=2).catch_up()
    command("promote", "m", "v3", "--force")
    owner.catch_up()
    assert server.client.hget(KEYS.current(), "model") == "v3"


def test_a_live_model_with_no_name_and_a_rival_that_is_warming(thirty, server, command, caplog, tmp_path):
    server.client.xadd(KEYS.events, {"score": 1, "model": "v2"})
    owner = Owner(server.url, **OLD, max_models=2).catch_up()
    assert "`cpstream promote` makes one of those live" in caplog.text
    assert "`cpstream send --warm --model`" in command("promote", "m", "v2", exit_code=1)
    (tmp_path / "holdout.csv").write_text("score,group\n" + "1,eu\n" * 40)
    command("send", "m", tmp_path / "holdout.csv", "--warm", "--model", "v2")
    owner.catch_up()
    command("promote", "m", "v2")
    owner.catch_up()
    assert server.client.hmget(KEYS.current(), "model", "status") == ["v2", "ok"]


def test_p_values_and_thresholds_by_class_that_are_off(server):
    settings = {"kind": "score", "classes": ["a", "b"]}
    events = [{"probs": "[0.75, 0.25]", "y_true": "a"}] * 30
    Feed(server.client).send(events, read=False)
    Owner(server.url, **settings).catch_up()
    with Client(server.url, cache_for=0) as client:
        with pytest.raises(NotFound, match="set p_values = true"):
            client.p_value("m", 0.5)
        with pytest.raises(NotFound, match='set group_by = "y_true"'):
            client.class_thresholds("m")
        Feed(server.client).send(events, read=False)
        Owner(server.url, **settings, p_values=True, group_by="y_true").catch_up()
        assert (client.p_value("m", 0.5), client.class_thresholds("m")[0]) == (1 / 61, 0.25)


@pytest.mark.slow
def test_a_cluster_node_under_a_plain_url(start_server, start_worker):
    cluster = Cluster(start_server)
    refused = start_worker(cluster.nodes[0].url, {"m": {}})
    assert refused.process.wait(30)
    assert "the URL needs redis+cluster://" in refused.log()
    start_worker(cluster.nodes[0].url.replace("redis://", "redis+cluster://"), {"m": {}}).ready()
