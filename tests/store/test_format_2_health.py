"""What version 0.3 stored: format 2 with health and comparisons. Every later version must open it.

For each case, format-2-health.json.gz holds the settings, the keys with their bytes as Latin-1 text, what a worker then
published, the entries that came next, and what it published after them. Never regenerate it.
"""

import gzip
import json
import pickle
from pathlib import Path

import pytest

from tests.store.test_format_2 import changes
from tests.support.histories import add
from tests.support.storing import Owner, published, raw_client

CASES = json.loads(gzip.decompress(Path(__file__).with_name("format-2-health.json.gz").read_bytes()))


def as_bytes(fields):
    return {name.encode("latin-1"): value.encode("latin-1") for name, value in fields.items()}


def put_back(server, case):
    with raw_client(server) as client, client.pipeline(transaction=False) as pipeline:
        for part, value in case["keys"].items():
            if isinstance(value, dict):
                pipeline.hset("cpstream:{m}:" + part, mapping=as_bytes(value))
            else:
                for id_, fields in value:
                    pipeline.xadd("cpstream:{m}:" + part, as_bytes(fields), id=id_)
        pipeline.execute()


def carries_on(server, case):
    owner = Owner(server.url, **case["settings"]).catch_up()
    assert not (owner.loaded.rebuilding and owner.loaded.rebuilding.damage)
    is_rebuilt = owner.loaded.rebuilding is not None
    for moment in ("published", "published_next"):
        case[moment]["current"].pop("change_at:rebuild", None)
        for (_, field), (old, new) in changes(case[moment], published(server.client)).items():
            if is_rebuilt and field.startswith("recent_risk"):  # which leaves out the cases that were judged at +∞
                continue
            assert field in ("difference_low", "difference_high"), moment  # whose method has been mended
            assert float(new) == pytest.approx(old, abs=0.001)
        add(server.client, "m", case["next"] if moment == "published" else [])
        Owner(server.url, **case["settings"]).catch_up()
    assert server.client.hget("cpstream:{m}:state", "format") == "3"


@pytest.mark.parametrize("name", CASES)
def test_it_opens_whole_and_carries_on(name, server):
    put_back(server, CASES[name])
    carries_on(server, CASES[name])


@pytest.mark.parametrize("turns", [1, 5, 20, 60, 150])
def test_a_migration_may_be_killed_at_any_point(turns, server, small_scripts):
    case = CASES["journal"]
    put_back(server, case)
    owner = Owner(server.url, **case["settings"])
    for _ in range(turns):
        owner.turn()
    carries_on(server, case)


def test_its_export_is_imported_and_carries_on(server, cli):
    result = cli("import", Path(__file__).with_name("format-2-health.export"), "--redis-url", server.url)
    assert result.exit_code == 0, result.output
    carries_on(server, CASES["models"])


def test_its_pickled_calibrator_carries_on():
    case = CASES["models"]
    calibrator = pickle.loads(case["pickle"].encode("latin-1"))
    rows = [fields | {"time": int(id_.partition("-")[0]) / 1000} for id_, fields in case["next"]]
    calibrator.record({name: [row.get(name) for row in rows] for name in set().union(*rows)})
    assert changes({"current": case["pickle_next"]}, {"current": calibrator.state().fields}) == {}
