"""Today's worker on what 0.1 and 0.2 stored."""

import signal
from itertools import pairwise

import pytest

from tests.compatibility.comparing import CHANGE_TYPES
from tests.compatibility.pins import VERSIONS, Keyspace, connect, has_one_measure, pins
from tests.support.servers import RedisServer, until
from tests.support.workers import WorkerProcess

REASONS = {
    "0.1": "no_value not_a_number out_of_range bad_curve bad_time bad_name too_large pending_full",
    "0.2": "no_value not_a_number out_of_range bad_curve bad_json too_large pending_full",
}

CLOCK_MOVES_LAST = {("0.1", "grid", 330), ("0.2", "mixture-16", 360)}
"""Checkpoints just after an event that was not used. That moves today's clock past a time-out, and didn't then."""


@pytest.fixture(scope="module")
def running(request, server_program, tmp_path_factory):
    """One worker, with a calibrator from each stored checkpoint of each history."""
    version = request.param
    folder = tmp_path_factory.mktemp("pinned")
    server = RedisServer(server_program, folder).start()
    client, spaces = connect(server), {}
    for history, pin in pins(version).items():
        for checkpoint in pin["checkpoints"]:
            read = checkpoint["read"]
            name, settings = f"{history}.{read}", pin["settings"]
            if "stream" in settings:  # its name is part of what is stored, so these can't each have their own
                continue
            spaces[history, read] = Keyspace(client, name, settings, version)
            spaces[history, read].restore(pin["entries"], checkpoint)
    worker = WorkerProcess(folder, server.url, {space.name: space.settings for space in spaces.values()})
    try:
        yield worker.ready(), spaces, pins(version)
    finally:
        worker.stop(signal.SIGKILL)
        server.stop()
    assert "Traceback" not in worker.log()
    assert "damaged" not in worker.log()


def carries_on(worker, space, pin, start, checkpoint):
    space.add(pin["entries"][start : checkpoint["read"]])
    space.wait_for(checkpoint["public"]["current"]["last_id"], worker.log)
    if (space.version, space.name.partition(".")[0], checkpoint["read"]) not in CLOCK_MOVES_LAST:
        assert space.settled(checkpoint["public"]) == {}, f"from entry {start} to {checkpoint['read']}"


def opens(worker, space, checkpoint):
    """Once the worker has published it anew, nothing has changed."""
    until(lambda: space.client.hget(space.base + "current", "owner") != "released", explain=worker.log)
    assert space.settled(checkpoint["public"]) == {}, f"as opened at entry {checkpoint['read']}"


each_history_with_its_own_stream = pytest.mark.parametrize(
    ("running", "history"),
    [
        pytest.param(version, name, marks=pytest.mark.slow)
        for version in VERSIONS
        for name, pin in pins(version).items()
        if "stream" not in pin["settings"]
    ],
    indirect=["running"],
    scope="module",
)


@each_history_with_its_own_stream
def test_what_the_release_stored_opens_and_carries_on(running, history):
    worker, spaces, pinned = running
    pin = pinned[history]
    for checkpoint in pin["checkpoints"]:
        opens(worker, spaces[history, checkpoint["read"]], checkpoint)
    is_comparable = has_one_measure(spaces[history, checkpoint["read"]].version, history)
    for checkpoint, following in pairwise(pin["checkpoints"] if is_comparable else []):
        carries_on(worker, spaces[history, checkpoint["read"]], pin, checkpoint["read"], following)
    assert "damaged" not in worker.log()  # a rebuild from the stream would give the same numbers


@pytest.mark.slow
@pytest.mark.parametrize("version", VERSIONS)
def test_someone_elses_stream_is_read_as_the_release_read_it(version, server, start_worker):
    pin, client = pins(version)["their-stream"], connect(server)
    stored = pin["checkpoints"][1]
    fresh, opened = (Keyspace(client, name, pin["settings"], version) for name in ("fresh", "opened"))
    opened.restore(pin["entries"], stored)
    worker = start_worker(server.url, {"fresh": pin["settings"], "opened": pin["settings"]})
    opens(worker, opened, stored)
    for checkpoint, following in pairwise(pin["checkpoints"][1:] if has_one_measure(version, "their-stream") else []):
        carries_on(worker, opened, pin, checkpoint["read"], following)
        carries_on(worker, fresh, pin, following["read"], following)
    kept = client.xrange(fresh.stream)
    assert kept == list(map(tuple, pin["entries"][: max(len(kept), stored["read"])]))
    assert "damaged" not in worker.log()


@pytest.mark.parametrize(("version", "reasons"), REASONS.items())
def test_the_histories_reach_every_counter_and_every_reason(version, reasons):
    ends = [pin["checkpoints"][-1]["public"]["current"] for pin in pins(version).values()]
    counters = ["skipped", "groups_overflow", "pending", "expired", "defaulted", "duplicates", "drift_alarms"]
    counters += [f"rejected:{reason}" for reason in reasons.split()]
    assert [counter for counter in counters if not any(int(end.get(counter, 0)) for end in ends)] == []


def test_the_histories_reach_every_change_that_events_can_cause():
    records = [record for pin in pins("0.2").values() for record in pin["checkpoints"][-1]["public"]["changes"]]
    assert {record["type"] for record in records} == CHANGE_TYPES - {"settings", "rebuild"}
    assert {record["type"] for record in records if "group" in record} == {"drift_alarm", "risk_alarm", "budget_alarm"}
