"""A commit that goes wrong half way never passes for a whole one."""

import pytest

from cpstream.store.address import parse_address
from cpstream.store.keys import Keys
from cpstream.store.lease import Lease
from cpstream.store.records import STAMP
from cpstream.store.requests import Refused
from cpstream.store.server import Server
from tests.support.storing import Owner
from tests.support.workers import Feed, losses

KEYS = Keys("cpstream", "m")


def take_turns_until(owner, condition):
    for _ in range(1000):
        owner.turn()
        if condition():
            return
    pytest.fail("it never came about")


def test_a_journal_that_has_lost_a_slice_is_not_committed(server, small_scripts, rng):
    owner = Owner(server.url).catch_up()
    feed = Feed(server.client).send(losses(rng, 200))
    take_turns_until(owner, lambda: server.client.hlen(KEYS.journal) == 2)
    assert not server.client.hexists(KEYS.journal, STAMP)  # so the commit point is still to come
    assert server.client.hdel(KEYS.journal, "0")

    take_turns_until(owner, lambda: server.client.hexists(KEYS.journal, STAMP))
    successor = Owner(server.url).catch_up()  # which has only the journal to finish the commit from
    assert successor.loaded.rebuilding is None
    assert feed.wrong() == {}


def test_a_script_that_fails_after_its_first_write_voids_the_lease(server):
    connection = Server(parse_address(server.url))
    lease = Lease(KEYS)
    assert lease.acquire(connection, "worker", revision=0, seconds=600)

    with pytest.raises(Refused, match="WRONGTYPE"):
        connection.call(lease.fenced([("HSET", KEYS.current(), "n", "1"), ("ZADD", KEYS.current(), "0", "member")]))
    assert server.client.hget(KEYS.current(), "n") == "1"  # since Lua has no rollback

    reply = connection.call(lease.fenced([("HSET", KEYS.current(), "n", "2")]))
    assert lease.verdict(reply) == "lost"
    assert server.client.hget(KEYS.current(), "n") == "1"
