"""A calibrator that meets a bug says which it is and where, for as long as that lasts."""

import threading

import pytest

from cpstream.config_file import parse_config
from cpstream.events.decoded import Rejected
from cpstream.store.address import parse_address
from cpstream.worker import Worker, loop
from cpstream.worker.batch import Batch
from cpstream.worker.metrics import StatusCollector
from cpstream.worker.reporting import Reporter
from tests.support.servers import until
from tests.support.workers import Feed, losses, toml

SMALL = {"window": 50}
CALIBRATORS = {"m": SMALL, "other": SMALL}


@pytest.fixture
def worker(server, monkeypatch, tmp_path):
    """One in this process, so that it can be given a bug."""
    monkeypatch.setattr(loop, "_BACK_OFF", 0.2)
    config = parse_config(toml(CALIBRATORS).encode(), tmp_path / "cpstream.toml")
    worker = Worker(config, parse_address(server.url), "cpstream")
    thread = threading.Thread(target=worker.run)
    thread.start()
    until(lambda: worker.status.ready)
    yield worker
    worker.stop()
    thread.join()


def failing(worker):
    [family] = [family for family in StatusCollector(worker.status).collect() if family.name == "cpstream_failing"]
    return {sample.labels["calibrator"]: sample.value for sample in family.samples}


def raise_at_rejections(*_):
    raise OverflowError


def buggy(events):
    for event in events:
        yield event
        if isinstance(event, Rejected):
            raise_at_rejections()


def test_it_is_failing_until_it_commits_past_the_entry(server, worker, monkeypatch, caplog, rng):
    feed = Feed(server.client, **SMALL).send(losses(rng, 5))
    feed.caught_up()
    assert failing(worker) == {"m": 0, "other": 0}
    with monkeypatch.context() as patch:
        patch.setattr("cpstream.worker.runner.Batch", lambda core, events, *rest: Batch(core, buggy(events), *rest))
        bad_id = feed.send([*losses(rng, 300), {"loss": "x"}]).last_id
        feed.send(losses(rng, 5))
        until(lambda: failing(worker)["m"])
        assert f"m: not running it for now: unexpected OverflowError at stream ID {bad_id} " in caplog.text

        tokens = set()
        while len(tokens - {None}) < 2:  # it is taken again, and may commit what comes before the entry
            tokens.add(server.client.hget(feed.base + "lease", "token"))
            assert failing(worker) == {"m": 1, "other": 0}
    assert feed.wrong() == {}
    until(lambda: failing(worker) == {"m": 0, "other": 0})


@pytest.mark.slow
def test_it_is_no_longer_failing_here_once_another_worker_has_it(server, worker, monkeypatch, caplog, start_worker):
    feed = Feed(server.client, **SMALL)
    first_id = feed.send([{"loss": 0.5}]).caught_up()["last_id"]
    monkeypatch.setattr(loop, "_BACK_OFF", 60)
    monkeypatch.setattr(Reporter, "applied", lambda _, rejections, *__: rejections and raise_at_rejections())
    feed.send([{"loss": "x"}])
    until(lambda: failing(worker)["m"])
    assert f"in the entries after stream ID {first_id}, up to {feed.last_id}" in caplog.text
    start_worker(server.url, CALIBRATORS)
    assert feed.wrong() == {}
    until(lambda: failing(worker) == {"m": 0, "other": 0})
