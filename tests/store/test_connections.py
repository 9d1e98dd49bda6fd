"""Connections under strain, as a service's client and a real worker meet them."""

import gc
import signal
import socket
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier

import pytest

from cpstream import Client, OutcomeUnknown, Unavailable
from cpstream.store.address import parse_address
from cpstream.store.requests import NotNow, request, unless_failed
from cpstream.store.server import Server
from tests.support.proxy import Proxy
from tests.support.servers import Cluster, free_port, until
from tests.support.workers import Feed, losses

SMALL = {"window": 50}
EVENTS = "cpstream:{m}:events"


def recorded(client, name="m"):
    """Whether an event went in. `OutcomeUnknown` is no `Unavailable`, and fails the test."""
    try:
        return bool(client.record(name, loss=0.5))
    except Unavailable:
        return False


def test_a_client_shared_by_200_threads(server):
    together = Barrier(200, action=lambda: server.client.client_pause(1000, all=False))

    def record(_):
        together.wait()
        return client.record("m", loss=0.5)[0]

    with Client(server.url, timeout=30) as client, ThreadPoolExecutor(200) as threads:
        assert len(set(threads.map(record, range(200)))) == server.client.xlen(EVENTS) == 200


def test_the_outcome_is_unknown_only_if_something_was_sent(server, proxy):
    with Client(proxy.url, timeout=0.5) as client:
        until(lambda: recorded(client))
        proxy.lose_reply_to = b"XADD"
        with pytest.raises(OutcomeUnknown):
            client.record("m", loss=0.5)
        server.process.send_signal(signal.SIGSTOP)  # its port still accepts connections
        assert not recorded(client)
        server.process.send_signal(signal.SIGCONT)
    assert server.client.xlen(EVENTS) == 2


def test_a_client_of_a_full_server(server):
    with Client(server.url, timeout=10) as client:
        assert recorded(client)
        server.client.config_set("maxclients", 1)
        server.client.client_kill_filter(_type="normal", skipme=True)
        with pytest.raises(Unavailable, match="max number of clients"):
            client.record("m", loss=0.5)
        server.client.config_set("maxclients", 100)
        assert recorded(client)
    assert server.client.xlen(EVENTS) == 2


@pytest.mark.slow
def test_a_worker_waits_for_a_full_server(server, start_worker, rng):
    server.client.config_set("maxclients", 1)
    worker = start_worker(server.url, {"m": SMALL})
    assert worker.said("max number of clients reached") == 1
    server.client.config_set("maxclients", 100)
    worker.ready()
    assert Feed(server.client, **SMALL).send(losses(rng, 9)).wrong() == {}


@pytest.mark.slow
def test_too_few_replicas_are_named_and_waited_for(server, start_worker, rng):
    server.client.config_set("min-replicas-to-write", 1)
    with Client(server.url, timeout=10) as client, pytest.raises(Unavailable, match="min-replicas-to-write"):
        client.record("m", loss=0.5)
    worker = start_worker(server.url, {"m": SMALL})
    assert worker.said("min-replicas-to-write; waiting for it") == 1
    assert worker.get("/readyz")[0] == 503
    server.client.config_set("min-replicas-to-write", 0)
    assert Feed(server.client, **SMALL).send(losses(rng, 9)).wrong() == {}


def test_a_server_that_cannot_save_is_one_to_wait_for(start_server):
    server = start_server()
    (server.directory / "dump.rdb").mkdir()  # which no file can replace
    server.client.config_set("save", "3600 1")
    server.client.bgsave()
    until(lambda: server.client.info()["rdb_last_bgsave_status"] == "err")
    with closing(Server(parse_address(server.url))) as redis, pytest.raises(NotNow, match="MISCONF"):
        redis.call(request("XADD", EVENTS, "*", "loss", 0.5))


def rotate(server, password):
    server.client.execute_command("ACL", "SETUSER", "app", "reset", "on", f">{password}", "~*", "+@all")
    server.client.client_kill_filter(user="app")


def test_a_password_function_is_asked_at_each_connect(server):
    passwords = ["s3cret-1"]

    def password():
        if not passwords:
            raise RuntimeError("s3cret-2 has expired")
        return passwords[-1]

    rotate(server, "s3cret-1")
    with Client(server.url.replace("://", "://app@"), password=password, timeout=10) as client:
        assert recorded(client)
        rotate(server, "s3cret-2")
        with pytest.raises(Unavailable, match="password is wrong") as wrong:
            client.record("m", loss=0.5)
        passwords.clear()
        with pytest.raises(Unavailable, match="password function raised RuntimeError") as broken:
            client.record("m", loss=0.5)
        passwords.append("s3cret-2")
        assert recorded(client)
    assert "s3cret" not in f"{wrong.value} {broken.value}"


def test_a_server_that_quotes_the_password_back(start_server):
    server = start_server("--rename-command", "AUTH", "")
    with Client(server.url, password=lambda: "s3cret", timeout=10) as client, pytest.raises(Unavailable) as caught:
        client.record("m", loss=0.5)
    assert "s3cret" not in str(caught.value)


@pytest.mark.slow
def test_a_rotated_password_file(server, start_worker, tmp_path, rng):
    (file := tmp_path / "password").write_text("s3cret-1\n")
    rotate(server, "s3cret-1")
    worker = start_worker(server.url.replace("://", "://app@"), {"m": SMALL}, "--redis-password-file", file).ready()
    file.unlink()
    rotate(server, "s3cret-2")
    until(lambda: worker.get("/readyz")[0] == 503)
    file.write_text("s3cret-2\n")
    assert Feed(server.client, **SMALL).send(losses(rng, 9)).wrong() == {}
    assert "s3cret" not in worker.ready().log() + worker.get("/metrics")[1]


@pytest.mark.slow
def test_a_cluster_is_found_again_through_the_urls_host(start_server):
    """The URL's host is a relay, which stands for a name that comes to point at nodes with other addresses."""
    old, new = Cluster(start_server), Cluster(start_server)
    name = Proxy(old.nodes[0].port)
    with Client(name.url.replace("redis", "redis+cluster"), timeout=10) as client:
        assert recorded(client)
        name.target = new.nodes[0].port
        for node in old.nodes:
            node.stop()
        until(lambda: recorded(client))
    name.close()
    assert new.client.xlen(EVENTS) == 1


@pytest.mark.slow
def test_a_frozen_cluster_node_is_named_and_waited_for_only_once(start_server, start_worker, rng):
    cluster, names = Cluster(start_server), "abcdef"
    feeds = {name: Feed(cluster.holder(f"{{{name}}}").client, name, **SMALL) for name in names}
    worker = start_worker(cluster.url, dict.fromkeys(names, SMALL)).ready()
    frozen = next(node for node in cluster.nodes if node is not cluster.holder("cpstream:workers"))
    healthy = [name for name in names if feeds[name].client is not frozen.client]
    [stuck, *_] = set(names).difference(healthy)
    with Client(cluster.url, timeout=1) as client:
        until(lambda: recorded(client, stuck))
        feeds.pop(stuck)
        frozen.process.send_signal(signal.SIGSTOP)
        with pytest.raises(OutcomeUnknown, match=f"node 127.0.0.1:{frozen.port}: it did not answer within 1 s"):
            client.record(stuck, loss=0.5)
        with pytest.raises(Unavailable, match=f"node 127.0.0.1:{frozen.port}: it is not answering"):
            client.record(stuck, loss=0.5)
        assert worker.said(f"node 127.0.0.1:{frozen.port}")
        assert [feeds[name].send(losses(rng, 9)).wrong() for name in healthy] == [{}] * len(healthy)
        frozen.process.send_signal(signal.SIGCONT)
        until(lambda: recorded(client, stuck))
    assert [feed.send(losses(rng, 9)).wrong() for feed in feeds.values()] == [{}] * len(feeds)


@pytest.mark.slow
def test_a_new_primarys_stream_is_found_by_a_running_worker(start_server, start_worker, rng):
    cluster = Cluster(start_server)
    worker = start_worker(cluster.url, {"tenant-*": SMALL}).ready()
    assert Feed(cluster.client, "tenant-a", **SMALL).send(losses(rng, 9)).wrong() == {}  # so it has scanned

    bus = free_port()
    new = start_server("--cluster-enabled", "yes", "--cluster-port", bus)
    cluster.nodes[0].client.execute_command("CLUSTER", "MEET", "127.0.0.1", new.port, bus)
    new_id = node_id(new)
    until(lambda: all(new_id in node.client.execute_command("CLUSTER", "NODES") for node in cluster.nodes))
    until(lambda: "cluster_state:ok" in new.client.execute_command("CLUSTER", "INFO"))
    slot = cluster.client.keyslot("{tenant-b}")
    new.client.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", node_id(cluster.holder("{tenant-b}")))
    for node in (new, *cluster.nodes):
        node.client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", new_id)

    assert Feed(new.client, "tenant-b", **SMALL).send(losses(rng, 9)).wrong() == {}
    assert worker.owned() == {"tenant-a", "tenant-b"}


def node_id(node):
    return node.client.execute_command("CLUSTER", "MYID")


@pytest.mark.slow
def test_a_scan_of_a_slot_gives_all_its_keys_or_fails(start_server):
    cluster = Cluster(start_server)
    source = cluster.holder("{m}")
    target = next(node for node in cluster.nodes if node is not source)
    slot = cluster.client.keyslot("{m}")
    source.client.mset({"{m}:a": 1, "{m}:b": 1})

    def scan():
        try:
            return redis.scan("{m}:a", "{m}:*")
        except NotNow as error:
            return str(error)

    with closing(Server(parse_address(cluster.url), timeout=10)) as redis:
        assert scan() == {b"{m}:a", b"{m}:b"}
        target.client.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", node_id(source))
        source.client.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", node_id(target))
        source.client.migrate("127.0.0.1", target.port, "{m}:b", 0, 5000)
        assert "is moving to another node" in scan()
        source.client.migrate("127.0.0.1", target.port, "{m}:a", 0, 5000)
        for node in (target, *cluster.nodes):
            node.client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", node_id(target))
        assert until(lambda: isinstance(found := scan(), set) and [found]) == [{b"{m}:a", b"{m}:b"}]


class Data:
    """Stands for a calibrator."""


@pytest.mark.parametrize("trouble", ["cut", "closed", "silent", "refused", "no sentinel", "no cluster"])
@pytest.mark.parametrize("way", ["call", "call_all"])
def test_a_failure_keeps_nothing_of_its_callers_alive(trouble, way, server, proxy):
    def caller(data):
        one = request("HGET", "wrong number of arguments")
        try:
            replies = [redis.call(one)] if way == "call" else redis.call_all([one])
            unless_failed(replies[0])
        except Unavailable:
            return weakref.ref(data)

    proxy.lose_reply_to = b"HGET"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = {
            "cut": proxy.url,
            "closed": f"redis://127.0.0.1:{free_port()}",
            "silent": f"redis://127.0.0.1:{silent.getsockname()[1]}",
            "refused": server.url,
            "no sentinel": f"redis+sentinel://127.0.0.1:{free_port()}/main",
            "no cluster": f"redis+cluster://127.0.0.1:{free_port()}",
        }[trouble]
        redis = Server(parse_address(url), timeout=0.1 if trouble == "silent" else 10)
        gc.disable()
        try:
            reference = caller(Data())
            assert reference() is None
        finally:
            gc.enable()
            redis.close()


@pytest.mark.slow
def test_commits_on_cut_connections_leak_no_calibrator(server, proxy, start_worker, rng):
    worker = start_worker(proxy.url, {"m": {"window": 100_000, "drift": False}}, lease="1s").ready()
    feed = Feed(server.client)
    with Client(server.url, timeout=10) as client:
        feed.last_id = client.record("m", loss=[rng.random() for _ in range(100_000)])[-1]
    feed.caught_up()

    def cut():
        loads = worker.log().count("publishing, from")
        proxy.lose_reply_to = b"last_id"
        feed.send([{"loss": 0.5}], read=False)
        until(lambda: worker.log().count("publishing, from") > loads, explain=worker.log)
        return worker.memory("VmRSS")

    sizes = [cut() for _ in range(8)]
    assert min(sizes[-2:]) - max(sizes[:3]) < 6 << 20  # a leaked calibrator is about 2.4 MiB
