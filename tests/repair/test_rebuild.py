"""`cpstream rebuild` gives the state of a run that never had the skipped entries."""

import json
import random
import threading
import time

import pytest

from cpstream import Client, ConfigError
from cpstream.store import lease
from cpstream.store.keys import Keys
from cpstream.store.records import STAMP
from tests.support.histories import FUTURE, add, is_command, scenario
from tests.support.marks import slow_but
from tests.support.oracle import Oracle, differences
from tests.support.servers import until
from tests.support.storing import Owner, published, stored
from tests.support.workers import Feed, losses, toml

KEYS = Keys("cpstream", "m")
SCORES = {"kind": "score", "window": 50}


def numbered(events, start=0):
    return [(f"{FUTURE + 1000 * serial}-0", event) for serial, event in enumerate(events, start)]


def scores(count, value=None, **others):
    return [{"score": (serial % 7) / 8 if value is None else value, **others} for serial in range(count)]


def skip(entries):
    return "--skip", f"{entries[0][0]}..{entries[-1][0]}"


def comparable(hashes):
    """Less the times of the rebuild and of the start, and the members' names in the sorted sets."""
    hashes["current"].pop("change_at:rebuild", None)
    for fields in hashes.values():
        if isinstance(fields, dict) and float(fields["health_since"]) < FUTURE / 1000:
            del fields["health_since"]
    return {key: [score for _, score in value] if key.startswith("scores") else value for key, value in hashes.items()}


def assert_as_if_never_sent(server, settings, entries, bad):
    add(server.client, "clean", [entry for entry in entries if entry not in bad or is_command(entry[1], settings)])
    Owner(server.url, "clean", **settings).catch_up()
    ours, clean = (comparable(published(server.client, name)) for name in ("m", "clean"))
    if "max_pending" in settings:  # where a rebuild may have to be forced
        ours["current"] |= {name: clean["current"][name] for name in ("lossy_rebuilds", "lossy_rebuild_at")}
    assert ours["current"] == clean["current"], settings
    assert ours == clean, settings
    ours, clean = (stored(server, name)["pending"] for name in ("m", "clean"))
    assert {**ours, STAMP: b""} == {**clean, STAMP: b""}


@pytest.mark.parametrize("seed", slow_but(range(6), range(40)))
def test_the_result_is_that_of_a_run_that_never_had_the_entries(seed, server, command):
    rng = random.Random(seed)
    settings, entries = scenario(rng, 200)
    first, second = entries[rng.randrange(20, 50) : 60], entries[120 : rng.randrange(130, 199)]
    add(server.client, "m", entries)
    Owner(server.url, **settings).catch_up()

    for bad in (first, second):  # the first range stays skipped
        if "max_pending" in settings:  # then other halves may find no room, which is announced as a loss
            command("rebuild", "m", *skip(bad), "--yes", "--force")
        else:
            assert "It loses nothing else." in command("rebuild", "m", *skip(bad), "--yes")
        Owner(server.url, **settings).catch_up()
    assert_as_if_never_sent(server, settings, entries, first + second)
    assert not server.client.exists(KEYS.rebuild)


def test_it_shows_what_would_change_and_asks(server, command):
    entries = numbered(scores(60, group="eu") + scores(20, 1940, group="us") + scores(10, group="eu"))
    add(server.client, "m", entries)
    Owner(server.url, **SCORES).catch_up()
    before = stored(server), server.client.hgetall(KEYS.lease)

    assert command("rebuild", "m", *skip(entries[60:80]), "--dry-run").splitlines()[1:] == [
        "That leaves out 20 events.",
        "The stream holds every entry.",
        f"As of stream ID {entries[-1][0]}, the rebuild changes this:",
        "  pooled: threshold 1,940 → 0.75, n 50 → 50",
        "  group 'us': threshold 1,940 → +∞, n 20 → 0",
        "It loses nothing else.",
    ]
    assert "Rebuild m?" in command("rebuild", "m", *skip(entries[60:80]), input="n\n", exit_code=1)
    assert (stored(server), server.client.hgetall(KEYS.lease)) == before
    assert not server.client.exists(KEYS.rebuild, KEYS.pause)

    command("rebuild", "m", *skip(entries[60:80]), input="y\n")
    Owner(server.url, **SCORES).catch_up()
    assert server.client.hget(KEYS.current(), "threshold") == "0.75"
    assert not server.client.exists(KEYS.current("us"))


def test_the_record_and_the_timeline_are_kept_and_nothing_is_counted_twice(server, command):
    settings = SCORES | {"period": "0s"}
    entries = numbered([*scores(200), {"reset": 1}, {"junk": 1}, *scores(200), *scores(20, 1940), *scores(1)])
    add(server.client, "m", entries)
    owner = Owner(server.url, **settings).catch_up()
    kept = [server.client.xrange(key) for key in (KEYS.changes, KEYS.timeline, KEYS.rejected)]

    command("rebuild", "m", *skip(entries[-21:-1]), "--yes")
    owner = Owner(server.url, status=owner.status, **settings).catch_up()
    *changes, (_, rebuild) = server.client.xrange(KEYS.changes)
    assert [changes, server.client.xrange(KEYS.timeline), server.client.xrange(KEYS.rejected)] == kept
    assert (rebuild["type"], rebuild["before:split:0.1"], rebuild["after:split:0.1"]) == ("rebuild", "1940", "0.75")
    assert rebuild["detail"].endswith("skipping " + skip(entries[-21:-1])[1])
    assert (owner.metric("events_total"), owner.metric("lossy_rebuilds_total")) == (421, 0)


def test_a_range_stays_skipped_after_damage_until_it_is_deleted(server, command):
    entries = numbered(scores(40) + scores(20, 1940))
    add(server.client, "m", entries)
    Owner(server.url, **SCORES).catch_up()
    command("rebuild", "m", *skip(entries[40:]), "--yes")
    Owner(server.url, **SCORES).catch_up()

    server.client.delete(KEYS.window)
    Owner(server.url, **SCORES).catch_up()
    assert server.client.hmget(KEYS.current(), "n", "lossy_rebuilds", "last_id") == ["40", "0", entries[-1][0]]

    assert server.client.hdel(KEYS.skipped, skip(entries[40:])[1])
    command("rebuild", "m", "--yes", "--force")  # since the entries that come back push others out
    Owner(server.url, **SCORES).catch_up()
    assert server.client.hget(KEYS.current(), "threshold") == "1940"


def test_the_model_that_a_skipped_entry_made_live_stays_live(server, command):
    settings = SCORES | {"max_models": 2}
    entries = numbered(scores(5, 1940, model="v1") + scores(20, model="v2") + scores(30, model="v1") + scores(3))
    add(server.client, "m", entries)
    Owner(server.url, **settings).catch_up()
    command("rebuild", "m", *skip(entries[:5]), "--yes")
    Owner(server.url, **settings).catch_up()
    assert server.client.hmget(KEYS.current(), "model", "n") == ["v1", "33"]


@pytest.mark.parametrize("old", ["v1", 'it\'s "v1"; 2 waiting'])
def test_in_a_trimmed_stream_events_that_name_no_model_go_to_the_one_that_was_live_then(old, server, command):
    settings = SCORES | {"max_models": 2, "retain": 100}
    events = scores(1, model=old) + scores(150, 5) + scores(20, model="v2") + [{"cp_promote": "v2"}] + scores(10)
    add(server.client, "m", numbered(events))
    Owner(server.url, **settings).catch_up()
    assert "no longer holds what came before" in command("rebuild", "m", "--yes")
    Owner(server.url, **settings).catch_up()
    assert server.client.hmget(KEYS.current(), "model", "n", "threshold") == ["v2", "30", "0.75"]
    assert server.client.hmget(KEYS.model(old), "n", "threshold") == ["50", "5"]


def test_it_needs_force_to_lose_observations_and_then_counts_the_loss(server, command):
    settings = SCORES | {"retain": 60}
    add(server.client, "m", numbered(scores(15, group="rare") + scores(60)))
    Owner(server.url, **settings).catch_up()

    assert "would lose 15 observations, so it needs --force" in command("rebuild", "m", "--yes", exit_code=1)
    assert not server.client.exists(KEYS.rebuild)
    command("rebuild", "m", "--yes", "--force")
    Owner(server.url, **settings).catch_up()
    assert server.client.hmget(KEYS.current(), "n", "groups", "lossy_rebuilds") == ["50", "0", "1"]


def test_what_the_stream_has_lost_needs_no_force_if_it_is_skipped(server, command):
    entries = numbered(scores(30) + scores(10, 1940) + scores(5))
    add(server.client, "m", entries)
    Owner(server.url, **SCORES).catch_up()
    server.client.xdel(KEYS.events, *[id_ for id_, _ in entries[30:40]])
    assert "would lose 10 observations" in command("rebuild", "m", "--yes", exit_code=1)
    command("rebuild", "m", *skip(entries[30:40]), "--yes")
    Owner(server.url, **SCORES).catch_up()
    assert server.client.hmget(KEYS.current(), "n", "threshold", "lossy_rebuilds") == ["35", "0.75", "0"]


def test_it_needs_force_to_lose_waiting_halves_although_the_window_stays_full(server, command):
    settings = SCORES | {"retain": 60, "label_timeout": "1d"}
    add(server.client, "m", numbered([{"id": "a", "y_pred": 1}, {"id": "b", "y_pred": 1}, *scores(60)]))
    Owner(server.url, **settings).catch_up()
    assert "would lose 2 of the waiting halves, so" in command("rebuild", "m", "--yes", exit_code=1)


def test_it_says_how_many_predictions_would_get_the_default_label(server, command):
    settings = SCORES | {"label_timeout": "30s", "label_default": 0}
    predictions = [{"id": serial, "y_pred": 1} for serial in range(10)]
    entries = numbered(predictions + [{"id": serial, "y_true": 99} for serial in (0, 1, 2, 3, 3)] + scores(40))
    add(server.client, "m", entries)
    Owner(server.url, **settings).catch_up()
    said = command("rebuild", "m", *skip(entries[10:14]), "--yes")  # the id 3 has another label
    assert "3 predictions would get label_default" in said
    Owner(server.url, **settings).catch_up()
    assert server.client.hget(KEYS.current(), "defaulted") == "9"  # with the six that never had one


def test_a_range_may_be_times_and_ends_at_the_last_entry(server, command):
    for second, event in enumerate(scores(30)):
        server.client.xadd(KEYS.events, event, id=f"{1_700_000_000_000 + 1000 * second}-{second}")
    Owner(server.url, **SCORES).catch_up()
    for text, count in {
        "2023-11-14T22:13:25..2023-11-14T22:13:29": 5,
        "2023-11-14 23:13:25+01:00 .. 1700000006": 2,
        "1700000010000-11..now": 19,
        "1700000028000..1h": 2,
    }.items():
        assert f"That leaves out {count} events." in command("rebuild", "m", "--skip", text, "--dry-run")
    assert "..1700000029000-29," in command("rebuild", "m", "--skip", "0-0..now", "--dry-run")

    for text, cause in {
        "1700000000": "is not FROM..TO",
        "tuesday..now": "is not a time",
        "..": "is not a time",
        "1h..2h": "ends before it begins",
        "1700000000..2999-01-01": "ends in the future",
        "1h..now": "begins after the last entry",
    }.items():
        assert cause in command("rebuild", "m", "--skip", text, "--yes", exit_code=2)
    assert not server.client.exists(KEYS.rebuild)


def test_it_works_on_someone_elses_stream_and_leaves_it_alone(server, command):
    settings = SCORES | {"stream": "theirs"}
    ids = [server.client.xadd("theirs", event) for event in scores(30) + scores(10, 1940)]
    Owner(server.url, **settings).catch_up()
    command("rebuild", "m", "--skip", f"{ids[30]}..{ids[-1]}", "--yes")
    Owner(server.url, **settings).catch_up()
    assert (server.client.hget(KEYS.current(), "n"), server.client.xlen("theirs")) == ("30", 40)


def test_every_owner_may_be_killed_after_any_script(server, command, small_scripts):
    """Each gets one turn more than the one before, until one has finished."""
    settings = SCORES | {"label_timeout": "1d", "p_values": True}
    pairs = [
        {"id": serial // 2, "y_true" if serial % 2 else "y_pred": serial % 5, "group": "a"} for serial in range(41)
    ]
    entries = numbered(pairs + scores(10, 1940, group="b") + scores(5, group="a"))
    add(server.client, "m", entries)
    Owner(server.url, **settings).catch_up()
    old = published(server.client)["current"]["threshold"]
    command("rebuild", "m", *skip(entries[41:51]), "--yes")

    seen = []
    while server.client.exists(KEYS.rebuild):
        owner = Owner(server.url, **settings)
        for _ in range(len(seen)):
            owner.turn()
        seen.append(published(server.client)["current"]["threshold"])
    Owner(server.url, **settings).catch_up()
    assert len(seen) > 5
    assert set(seen) == {old, published(server.client)["current"]["threshold"]}
    assert_as_if_never_sent(server, settings, entries, entries[41:51])
    assert [fields["type"] for _, fields in server.client.xrange(KEYS.changes)].count("rebuild") == 1


def test_a_request_that_comes_during_a_rebuild_is_carried_out_too(server, command):
    entries = numbered(scores(600))
    add(server.client, "m", entries)
    Owner(server.url, **SCORES).catch_up()
    command("rebuild", "m", *skip(entries[:10]), "--yes")
    add(server.client, "m", numbered(scores(600), start=600))
    first = Owner(server.url, **SCORES)
    first.turn()
    command("rebuild", "m", *skip(entries[20:25]), "--yes")
    assert not first.catch_up().lease.held
    Owner(server.url, **SCORES).catch_up()
    assert server.client.hget(KEYS.current(), "events") == "1185"


@pytest.mark.slow
def test_under_traffic_a_reader_sees_the_old_state_and_then_the_new(server, start_worker, cli, rng):
    """The window holds every event, so each state on the way would show in `n`."""
    settings = {"window": 200_000, "retain": 200_000}
    worker = start_worker(server.url, {"m": settings}).ready()
    feed = Feed(server.client).send(losses(rng, 60_000), read=False)
    good = feed.last_id
    first = server.client.xadd(KEYS.events, {"loss": 1, "group": "eu"})
    last = feed.send([{"loss": 1, "group": "eu"}] * 9_999, read=False).last_id
    feed.caught_up()
    assert good < first

    done = threading.Event()
    sizes = {None: [], "eu": []}

    def read_and_send():
        with Client(server.url, cache_for=0) as client:
            while not done.is_set():
                for group, seen in sizes.items():
                    seen.append(client.state("m", group=group).n)
                feed.send([{"loss": 0.5, "group": "us"}], read=False)
                time.sleep(0.005)

    until(lambda: feed.hash("eu")["last_id"] == last)
    eu = int(feed.hash("eu")["n"])
    thread = threading.Thread(target=read_and_send)
    thread.start()
    result = cli("rebuild", "m", "--skip", f"{first}..{last}", "--yes", "--redis-url", server.url)
    until(lambda: sizes["eu"][-1] < eu and sizes[None][-1] < 70_000)
    done.set()
    thread.join()

    assert result.output.endswith("Rebuilt m.\n")
    assert list(dict.fromkeys(sizes["eu"])) == [eu, eu - 10_000]
    falls = [earlier - later for earlier, later in zip(sizes[None], sizes[None][1:], strict=False) if later < earlier]
    assert len(falls) == 1
    assert min(sizes[None]) >= 60_000
    assert int(feed.caught_up()["n"]) == 60_000 + len(sizes[None])
    assert "ERROR" not in worker.log()


def test_the_heartbeat_goes_on_meanwhile_and_the_lag_grows(server, command):
    add(server.client, "m", numbered(scores(600)))
    Owner(server.url, **SCORES).catch_up()
    before = server.client.hgetall(KEYS.current())
    command("rebuild", "m", "--yes")
    add(server.client, "m", numbered(scores(600), start=600))
    owner = Owner(server.url, **SCORES)
    owner.turn()
    time.sleep(0.01)
    lease.renew(owner.shared.server, [owner.lease], 600)
    during = server.client.hgetall(KEYS.current())
    assert {name for name in before if during[name] != before[name]} == {"heartbeat_at", "lag", "held_for"}
    assert 0 < float(during["lag"]) < 60
    owner.catch_up()
    assert server.client.hget(KEYS.current(), "lag") == "0"


@pytest.mark.slow
@pytest.mark.parametrize("file_first", [True, False])
def test_another_measure_under_the_same_name(file_first, server, start_worker, cli, tmp_path):
    old = SCORES | {"measure": "absolute", "label_timeout": "1d"}
    new = old | {"measure": "squared", "revision": 1}
    staying, changing = (start_worker(server.url, {"m": old}).ready() for _ in range(2))
    events = [{"y_pred": serial % 9, "y_true": 0} for serial in range(70)] + [{"id": "late", "y_pred": 30}]
    feed = Feed(server.client, **new).send(events)
    assert feed.caught_up()["threshold"] == "8"
    (tmp_path / "new.toml").write_text(toml({"m": new}))

    if file_first:
        changing.config.write_text(toml({"m": new}))
        changing.said("raise its revision and run `cpstream rebuild m --config FILE`")
    result = cli("rebuild", "m", "--config", tmp_path / "new.toml", "--yes", "--redis-url", server.url)
    assert "pooled: threshold 8 → 64, n 50 → 50" in result.output
    if file_first:
        assert result.output.endswith("Rebuilt m.\n")
    else:
        assert "as soon as a worker has the settings of" in result.output
        assert feed.send(events[:3]).caught_up()["measure"] == "absolute"
        changing.stop()
        changing.config.write_text(toml({"m": new}))
        changing.start()

    until(lambda: feed.hash()["measure"] == "squared")
    assert feed.send([{"id": "late", "y_true": 0}]).wrong() == {}
    assert (staying.owned(), changing.owned()) == (set(), {"m"})


def test_new_settings_must_raise_the_revision_and_approve_no_others(server, command, tmp_path):
    add(server.client, "m", numbered([{"y_pred": 0.5, "y_true": 0}] * 30))
    Owner(server.url, **SCORES).catch_up()
    path = tmp_path / "new.toml"
    new = {"kind": "loss", "measure": "squared", "window": 50}
    path.write_text(toml({"m": new}))
    assert "set revision = 1" in command("rebuild", "m", "--config", path, "--yes", exit_code=2)
    path.write_text(toml({"other": new}))
    assert "has no calibrator m" in command("rebuild", "m", "--config", path, "--yes", exit_code=2)

    new["revision"] = 1
    path.write_text(toml({"m": new}))
    command("rebuild", "m", "--yes", env={"CPSTREAM_CONFIG": str(path)})  # which it doesn't read
    with pytest.raises(ConfigError, match="was stored with kind"):
        Owner(server.url, **new)
    command("rebuild", "m", "--config", path, "--yes")
    with pytest.raises(ConfigError, match="was stored with kind"):
        Owner(server.url, **new | {"measure": "absolute"})

    Owner(server.url, **new).catch_up()
    oracle = Oracle(**new)
    for entry in server.client.xrange(KEYS.events):
        oracle.take(*entry)
    assert not differences(oracle.fields(), server.client.hgetall(KEYS.current()))
    assert json.loads(stored(server)["state"][b"settings"][:-4])["kind"] == "loss"


def test_settings_that_reject_the_old_events_need_force(server, command, tmp_path):
    add(server.client, "m", numbered(scores(30)))
    Owner(server.url, **SCORES).catch_up()
    (tmp_path / "new.toml").write_text(toml({"m": {"kind": "loss", "revision": 1}}))
    said = command("rebuild", "m", "--config", tmp_path / "new.toml", "--yes", exit_code=1)
    assert "reject 30 events" in said
    assert "would lose 30 observations" in said


def with_settings(tmp_path, settings):
    (tmp_path / "new.toml").write_text(toml({"m": settings}))
    return "--config", tmp_path / "new.toml"


SQUARED = SCORES | {"measure": "squared", "revision": 1}


def test_ready_scores_cannot_take_a_new_meaning_unless_they_are_skipped(server, command, tmp_path):
    entries = numbered([{"y_pred": 3, "y_true": 0}] * 30 + scores(5))
    add(server.client, "m", entries)
    Owner(server.url, **SCORES).catch_up()
    squared = with_settings(tmp_path, SQUARED)
    assert "would keep the old meaning of 5 events" in command("rebuild", "m", *squared, "--yes", exit_code=1)
    command("rebuild", "m", *squared, *skip(entries[30:]), "--yes")
    Owner(server.url, **SQUARED).catch_up()
    assert server.client.hmget(KEYS.current(), "n", "threshold") == ["30", "9"]


def test_what_was_served_under_the_old_meaning_is_never_judged_under_the_new(server, command, tmp_path):
    entries = numbered([{"y_pred": 3, "y_true": 0, "served": served} for served in [4] * 30 + [16] * 5])
    add(server.client, "m", entries[:30])
    Owner(server.url, **SCORES).catch_up()
    command("rebuild", "m", *with_settings(tmp_path, SQUARED), "--yes")
    Owner(server.url, **SQUARED).catch_up()
    add(server.client, "m", entries[30:])
    Owner(server.url, **SQUARED).catch_up()
    judged = server.client.hmget(KEYS.current(), "judged:served:0.1", "judged_loss:served:0.1")
    assert judged == ["5", "0"]

    command("rebuild", "m", *with_settings(tmp_path, SQUARED), "--yes")  # which are the stored settings by now
    Owner(server.url, **SQUARED).catch_up()
    assert not server.client.exists(KEYS.rebuild)
    assert server.client.hmget(KEYS.current(), "judged:served:0.1", "judged_loss:served:0.1") == judged


def test_settings_that_empty_the_groups_or_stop_the_waiting_need_force(server, command, tmp_path):
    events = [{"y_pred": 3, "y_true": 0, "group": "eu"}] * 30 + [{"id": 1, "y_pred": 3}]
    add(server.client, "m", numbered(events))
    Owner(server.url, **SCORES, label_timeout="1d").catch_up()
    said = command("rebuild", "m", *with_settings(tmp_path, SQUARED | {"group_by": "y_true"}), "--yes", exit_code=1)
    assert "would lose 30 observations, and lose 1 of the waiting halves" in said


def test_a_request_waits_for_its_settings_for_an_hour(server, command, tmp_path):
    add(server.client, "m", numbered([{"y_pred": 3, "y_true": 0}] * 30))
    Owner(server.url, **SCORES).catch_up()
    squared = with_settings(tmp_path, SQUARED)
    command("rebuild", "m", *squared, "--yes")
    assert "a rebuild has been asked for" in command("check", *squared, "--against-redis")

    assert 3500 < server.client.ttl(KEYS.rebuild) <= 3600
    server.client.delete(KEYS.rebuild)  # as its expiry does
    assert "was stored with measure" in command("check", *squared, "--against-redis", exit_code=2)


def test_straight_after_an_import_the_live_model_is_kept(server, command, tmp_path):
    settings = SCORES | {"max_models": 2, "retain": 100}
    add(server.client, "m", numbered(scores(1, model="v1") + scores(100, model="v2") + scores(50, model="v1")))
    Owner(server.url, **settings).catch_up()
    command("export", "m", tmp_path / "file")
    command("import", tmp_path / "file", "--as", "copy")
    command("rebuild", "copy", "--yes")
    Owner(server.url, "copy", **settings).catch_up()
    assert server.client.hget("cpstream:{copy}:current", "model") == "v1"


def test_halves_that_came_while_others_timed_out_are_not_taken_for_lost(server, command):
    """An entry may get the ID of a millisecond in which the owner has already let time pass."""
    owner = Owner(server.url, **SCORES, label_timeout="1d", max_age="1ms").catch_up()
    for serial in range(300):
        server.client.xadd(KEYS.events, {"score": 1})
        owner.turn()
        server.client.xadd(KEYS.events, {"id": serial, "y_pred": 1})
    owner.catch_up()
    assert "It loses nothing else." in command("rebuild", "m", "--dry-run")


def test_it_counts_skipped_entries_that_are_still_unread_and_they_outlast_a_drop_that_keeps_the_events(server, command):
    entries = numbered(scores(40))
    add(server.client, "m", entries[:30])
    Owner(server.url, **SCORES).catch_up()
    add(server.client, "m", entries[30:])
    assert "That leaves out 20 events." in command("rebuild", "m", *skip(entries[20:]), "--yes")
    Owner(server.url, **SCORES).catch_up()
    command("drop", "m", "--keep-events", "--yes")
    Owner(server.url, **SCORES).catch_up()
    assert server.client.hget(KEYS.current(), "events") == "20"
    command("drop", "m", "--yes")
    assert not server.client.exists(KEYS.skipped)


def test_a_rare_group_survives_the_traffic_that_comes_while_a_rebuild_waits(server, command, tmp_path):
    old = SCORES | {"retain": 1000}
    new = old | {"measure": "squared", "revision": 1}
    pair = {"y_pred": 3, "y_true": 0}
    add(server.client, "m", numbered([pair | {"group": "rare"}] * 50))
    Owner(server.url, **old).catch_up()
    assert "It loses nothing else." in command("rebuild", "m", *with_settings(tmp_path, new), "--yes")
    add(server.client, "m", numbered([pair] * 2000, start=50))
    Owner(server.url, **old).catch_up()
    timeline = server.client.xrange(KEYS.timeline)

    Owner(server.url, **new).catch_up()
    assert server.client.hmget(KEYS.current("rare"), "n", "threshold") == ["50", "9"]
    assert server.client.hmget(KEYS.current(), "events", "missed", "lossy_rebuilds") == ["2050", "0", "0"]
    assert server.client.xrange(KEYS.timeline) == timeline != []
    add(server.client, "m", numbered([pair], start=2050))
    Owner(server.url, **new).catch_up()
    assert server.client.xlen(KEYS.events) == 1000


def test_nothing_is_trimmed_during_the_prompt(server, command, monkeypatch):
    settings = SCORES | {"retain": 100}
    entries = numbered(scores(20, group="rare") + scores(10, 1940) + scores(500))
    add(server.client, "m", entries[:40])
    owner = Owner(server.url, **settings).catch_up()

    def traffic(*_, **__):
        add(server.client, "m", entries[40:])
        owner.catch_up()

    monkeypatch.setattr("click.confirm", traffic)
    command("rebuild", "m", *skip(entries[20:30]))
    Owner(server.url, **settings).catch_up()
    assert server.client.hget(KEYS.current("rare"), "n") == "20"
    assert server.client.hmget(KEYS.current(), "events", "missed") == ["520", "0"]


@pytest.mark.parametrize("when", ["at the prompt", "while it waits"])
def test_it_is_refused_or_lapses_if_later_entries_are_gone(when, server, command, monkeypatch):
    entries = numbered(scores(10, 1940) + scores(70))
    add(server.client, "m", entries[:40])
    owner = Owner(server.url, **SCORES).catch_up()

    def trim(*_, **__):
        add(server.client, "m", entries[40:])
        owner.catch_up()
        server.client.xtrim(KEYS.events, maxlen=10, approximate=False)

    if when == "at the prompt":
        monkeypatch.setattr("click.confirm", trim)
        assert "trimmed past the new state" in command("rebuild", "m", *skip(entries[:10]), exit_code=1)
    else:
        command("rebuild", "m", *skip(entries[:10]), "--yes")
        trim()
    Owner(server.url, **SCORES).catch_up()
    assert not server.client.exists(KEYS.rebuild, KEYS.skipped)
    assert not server.client.hexists(KEYS.current(), "change_at:rebuild")


def test_ids_are_remembered_further_back_than_the_stream_but_for_those_that_are_skipped(server, command):
    settings = SCORES | {"retain": 1000, "deduplicate": "30d"}
    entries = numbered([{"id": serial, "score": 1} for serial in range(3000)])
    add(server.client, "m", entries)
    Owner(server.url, **settings).catch_up()
    command("rebuild", "m", *skip(entries[2500:2510]), "--yes")
    add(server.client, "m", numbered([event for _, event in entries[:50] + entries[2500:2510]], start=3000))
    Owner(server.url, **settings).catch_up()
    assert server.client.hmget(KEYS.current(), "duplicates", "events") == ["50", "1000"]


def test_labels_can_be_skipped_alone_and_sent_again(server, command):
    settings = SCORES | {"label_timeout": "1d"}
    halves = [half for key in range(20) for half in ({"id": key, "y_pred": 1}, {"id": key, "y_true": 1940})]
    entries = numbered(halves)
    add(server.client, "m", entries)
    Owner(server.url, **settings).catch_up()
    assert "waiting halves: 0 → 20" in command("rebuild", "m", "--skip-labels", skip(entries)[1], "--yes")
    add(server.client, "m", numbered([{"id": key, "y_true": 3} for key in range(20)], start=40))
    Owner(server.url, **settings).catch_up()
    assert server.client.hmget(KEYS.current(), "n", "threshold", "pending") == ["20", "2", "0"]
