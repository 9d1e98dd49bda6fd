"""The rules for adding without breaking: released streams and ACL lines go on working."""

import json

import pytest

from tests.compatibility.pins import Keyspace, connect, has_one_measure, pins
from tests.support.servers import until
from tests.support.workers import python

RELEASED_USERS = {
    "worker": "~cpstream:* +eval +evalsha +eval_ro +evalsha_ro +time +info +type +exists +unlink +scan +pexpire +pttl "
    "+hget +hmget +hgetall +hscan +hlen +hexists +hset +hdel +sadd +xread +xrange +xlen +xinfo|stream +xadd +xtrim "
    "+zadd +zrem +zcard +cluster|slots +command +asking ~app:losses",
    "producer": "%W~cpstream:*:events %R~cpstream:*:current %R~cpstream:*:state +xadd +hget +hmget +cluster|slots "
    "+command +asking",
    "reader": "%R~cpstream:* +hgetall +time +smembers +hget +hmget +exists +xinfo|stream +zcount +zcard +eval_ro "
    "+evalsha_ro +cluster|slots +command +asking %R~app:losses",
    "service": "%R~cpstream:* +hgetall +time +smembers",
    "dropper": "~cpstream:* +exists +scan +hset +pexpire +unlink +srem +smembers",
}
"""The ACL lines of the release's manual. The worker, and `status`, also need the key of someone else's stream."""

SERVICE = """
import json, sys
from cpstream import Client

with Client(sys.argv[1], timeout=10) as client:
    state, found = client.state("m"), client.lookup("m", group="nowhere", fallback=True)
    print(json.dumps([
        client.threshold("m", alpha=0.1, method="split"), client.threshold("m", group="eu"), found.source, found.reason,
        state.n, state.events, state.status, state.model, state.thresholds["hpd", 0.1], state.lplus_mean,
        *([client.p_value("m", 0.5), client.p_value("m", 0.5, group="eu")] if "p_value" in sys.argv else []),
    ]))
"""
PRODUCER = """
import sys
from cpstream import Client

with Client(sys.argv[1], timeout=10) as client:
    client.record("m", loss=[place / 100 for place in range(1, 99)], group="eu", model="v2")
"""
SERVED = [0.9, 0.9, "pooled", "unknown_group", 99, 99, "ok", "v2", 0.95, pytest.approx(0.505)]
P_VALUES = [0.51, 0.51]


def serve_and_produce(server, urls):
    """What a team does with the commands, and with the client, on the calibrator `m`."""

    def command(role, *arguments, **options):
        return python("-m", "cpstream", *arguments, "--redis-url", urls(role), **options)

    until(lambda: server.client.exists("cpstream:{m}:current"))
    command("producer", "reset", "m", "--model", "v2")
    python("-c", PRODUCER, urls("producer"))
    command("producer", "send", "m", "-", input="loss,group\n0.99,eu\n")
    until(lambda: server.client.hget("cpstream:{m}:current:eu", "n") == "99")
    assert json.loads(python("-c", SERVICE, urls("reader"), "p_value")) == SERVED + P_VALUES
    return command


def reads_with_the_commands(command):
    assert json.loads(command("reader", "get", "m", "--json"))["threshold:split:0.1"] == "0.9"
    assert '"m"' in command("reader", "status", "--json")
    assert "99" in command("reader", "audit", "m")


@pytest.mark.slow
def test_new_fields_are_ignored_without_their_setting(server, start_worker, rng):
    client, spaces = connect(server), {}
    for history in ("steps", "grid"):
        pin = pins()[history]
        spaces[history] = Keyspace(client, history, pin["settings"])
        new = "weight", "certainty", "classes", "measure", "payload", "message", "warm", "promote", "positive"
        values = "1", "0.25", "7", "-1", "heavy", '{"loss": 0.9}'
        spaces[history].add(
            (id_, fields | {name: rng.choice(values) for name in new}) for id_, fields in pin["entries"]
        )
    worker = start_worker(server.url, {space.name: space.settings for space in spaces.values()})
    for history, space in spaces.items():
        released = pins()[history]["checkpoints"][-1]["public"]
        space.wait_for(released["current"]["last_id"], worker.log)
        assert space.settled(released | {"rejected": space.public()["rejected"]}) == {}  # copies have the new fields


def test_the_released_acl_lines_serve_every_released_feature(server, start_worker):
    for user, rights in RELEASED_USERS.items():
        server.client.execute_command("ACL", "SETUSER", user, "on", ">s3cret", *rights.split())

    def urls(role):
        return server.url.replace("://", f"://{role}:s3cret@")

    client = connect(server)
    spaces = [Keyspace(client, history, pin["settings"]) for history, pin in pins().items()]
    for space in spaces:  # from what the release stored, so the migration needs no more rights either
        pin = pins()[space.name]
        space.restore(pin["entries"], pin["checkpoints"][0])
        space.add(pin["entries"][pin["checkpoints"][0]["read"] :])
    worker = start_worker(urls("worker"), {s.name: s.settings for s in spaces} | {"m": {"p_values": True}})
    for space in spaces:
        released = pins()[space.name]["checkpoints"][-1]["public"]
        space.wait_for(released["current"]["last_id"], worker.log)
        assert not has_one_measure(space.version, space.name) or space.settled(released) == {}, space.name

    command = serve_and_produce(server, urls)
    reads_with_the_commands(command)
    assert json.loads(python("-c", SERVICE, urls("service"))) == SERVED
    client.delete("cpstream:{m}:scores", "cpstream:{m}:state", "cpstream:{m}:current:eu")
    until(lambda: client.zcard("cpstream:{m}:scores") == 99 and client.exists("cpstream:{m}:current:eu"))
    assert worker.stop() == 0
    command("dropper", "drop", "m", "--yes")
    assert client.keys("cpstream:{m}:*") == []
    refused = {(entry["username"], entry["object"]) for entry in server.client.acl_log()}
    assert refused <= {("reader", "scan")}  # without which `status` only can't name the streams that nobody reads
