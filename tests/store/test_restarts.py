"""Whoever owns a calibrator, and wherever the owners die, Redis ends up as after one unbroken run."""

import random

import pytest

from cpstream.schema import spell
from cpstream.store.records import STAMP
from tests.support.engine import Engine, batches, raw
from tests.support.histories import SETTINGS, add, history, scenario
from tests.support.marks import slow_but
from tests.support.storing import Owner, published, stored


def assert_as_if_unbroken(server, settings, entries):
    add(server.client, "whole", entries)
    Owner(server.url, "whole", **settings).catch_up()
    assert published(server.client) == published(server.client, "whole"), settings
    ours, whole = stored(server, "m"), stored(server, "whole")
    for key in ours:  # the fields' names may differ, since windows are numbered in the order of the work
        assert len(ours[key].keys() - {STAMP}) == len(whole[key].keys() - {STAMP}), settings
    for stream in ("changes", "rejected"):
        ours, whole = (
            sorted(sorted(fields.items()) for _, fields in server.client.xrange(f"cpstream:{{{name}}}:{stream}"))
            for name in ("m", "whole")
        )
        assert ours == whole, settings

    in_memory = Engine(**settings).consume([raw(*entry) for entry in entries]).everything()
    for group, fields in in_memory.items():
        found = server.client.hgetall("cpstream:{m}:current" + (f":{group}" if group else ""))
        assert found.items() >= {name: spell(value) for name, value in fields.items()}.items(), settings


def restart_between_commits(server, rng, settings, entries, sizes):
    owner = Owner(server.url, **settings)
    for batch in batches(entries, rng, sizes):
        add(server.client, "m", batch)
        owner.catch_up()
        if rng.random() < 0.6:
            owner = Owner(server.url, **settings)
            assert (owner.loaded.rebuilding, owner.loaded.new_settings, owner.loaded.rewrite) == (None, [], False), (
                settings
            )
    assert_as_if_unbroken(server, settings, entries)


@pytest.mark.slow
@pytest.mark.parametrize("name", SETTINGS)
def test_restarts_over_windows_of_many_pages(name, server, rng):
    restart_between_commits(server, rng, SETTINGS[name], history(rng, name, 600), [1, 2, 10, 70])


@pytest.mark.parametrize("seed", slow_but(range(4), range(14)))
def test_restarts_under_any_settings(seed, server):
    rng = random.Random(seed)
    restart_between_commits(server, rng, *scenario(rng, 200), [1, 2, 10, 40])


@pytest.mark.parametrize("seed", slow_but(range(100, 104), range(100, 114)))
def test_owners_die_after_any_script(seed, server, small_scripts):
    rng = random.Random(seed)
    settings, entries = scenario(rng, 200)
    owner, journals_left = Owner(server.url, **settings), 0
    for batch in batches(entries, rng, [1, 5, 20]):
        add(server.client, "m", batch)
        for _ in range(rng.choice([1, 2, 3, 4, 5, 7, 10, 20])):
            owner.turn()
        if rng.random() < 0.7:
            journals_left += server.client.exists("cpstream:{m}:journal")
            owner = Owner(server.url, **settings)
            assert owner.loaded.rebuilding is None, settings
    owner.catch_up().catch_up()
    assert journals_left
    assert not server.client.exists("cpstream:{m}:journal")
    assert_as_if_unbroken(server, settings, entries)
