"""`ok` must mean that it was seen to be well. Each history also goes through the oracle, and through restarts."""

import math
import random
from itertools import islice

import pytest

from cpstream.core.core import Core
from tests.core.test_health import Recording, follow_the_oracle
from tests.support.engine import batches

START = 1_700_000_000
HOUR = 3600
DAY = 24 * HOUR
SMALL = {"kind": "score", "methods": ["split"], "window": 40, "alphas": [0.25], "drift": False}
"""Its periods have 20 cases."""


def stream(timed):
    """Entries, from (seconds, event)."""
    in_order = sorted(timed, key=lambda pair: pair[0])
    return [
        (f"{round((START + at) * 1000)}-{serial}", {name: str(value) for name, value in event.items()})
        for serial, (at, event) in enumerate(in_order)
    ]


def run(timed, is_slow=False, **settings):
    """The engine after these events. It must agree with the oracle, unless that `is_slow`, and with restarts."""
    settings, entries = SMALL | settings, stream(timed)
    engine = Recording(**settings).consume(entries) if is_slow else follow_the_oracle(settings, entries)
    restarted = Recording(**settings)
    for batch in batches(entries, random.Random(0), [1, len(entries) // 7 + 1]):
        restarted.wait_until(int(batch[0][0].partition("-")[0]) / 1000)
        restarted.core = Core.unpack(restarted.config, restarted.core.pack())
        restarted.consume(batch)
    assert (restarted.all_hashes(), story(restarted)) == (engine.all_hashes(), story(engine))
    return engine


def story(engine):
    return [f"{each['type']} {each.get('cause', each['health'])}" for each in engine.incidents() if "group" not in each]


def verdict(engine):
    return engine.fields().get("health_cause", engine["health"])


def scores(first, count, every=5, scale=1, **fields):
    draw = random.Random(first)
    return [(first + every * at, {"score": scale * draw.random(), **fields}) for at in range(count)]


def pairs(count, every, label_at, predict=lambda draw, _: draw.random()):
    """`label_at` gives the time of a label from that of its prediction and its error, or None if it has none."""
    draw = random.Random(0)
    for case in range(count):
        at, error = case * every, draw.random()
        prediction = predict(draw, at)
        yield at, {"id": case, "y_pred": prediction}
        if (when := label_at(at, error)) is not None and when < count * every:
            yield when, {"id": case, "y_true": prediction + error}


# Events that are not used


@pytest.mark.parametrize("every", [1, 3])
def test_rejected_events_and_the_recovery(every):
    bad = [
        (at, {"score": "31,5"} if place % every == 0 else event) for place, (at, event) in enumerate(scores(2000, 300))
    ]
    engine = run([*scores(0, 400), *bad])
    assert (engine["health"], verdict(engine), engine["health_onset"]) == ("blind", "rejected", START + 2000)
    assert engine["health_observed"] == pytest.approx(1 / every, abs=0.01)
    assert story(run([*scores(0, 400), *bad, *scores(3500, 250)])) == ["incident rejected", "recovery rejected"]


def test_a_new_calibrator_whose_events_are_all_rejected():
    for settings in ({}, {"max_models": 2}):
        assert verdict(run([(0, {"loss": 1, "model": "v1"})] * 500, **settings)) == "rejected"


def test_what_does_not_count_as_rejected():
    assert verdict(run(scores(0, 50) + [(300, {"level": "debug"})] * 500, stream="theirs")) == "ok"
    relabelled = [(300, {"id": 0, "y_true": 9})] * 500
    assert verdict(run([*pairs(50, 5, lambda at, _: at), *relabelled], label_timeout="1h")) == "ok"
    shadow = [(300, {"score": "nan", "model": "v2"})] * 500
    assert verdict(run(scores(0, 50, model="v1") + shadow, max_models=2)) == "ok"


def test_events_of_a_model_that_has_no_window():
    reset = [(0, {"reset": 1, "model": "v2"})]
    assert verdict(run(reset + scores(1, 500, every=0, model="v3"))) == "skipped"
    assert verdict(run(reset + scores(1, 300, model="v2") + scores(2, 900, every=5 / 3, model="v3"))) == "ok"
    slow = run(reset + scores(1, 50, model="v2") + scores(300, 20, every=600, model="v3"))
    assert story(slow) == ["incident silent", "incident skipped"]


def test_predictions_that_find_no_room():
    events = [(at, {"id": at, "y_pred": 0}) for at in range(500)]
    assert verdict(run(events, label_timeout="100s", max_pending=70)) == "dropped"


def test_entries_that_were_trimmed_unread():
    engine = run(scores(0, 101))
    engine.core.miss(400, START + 600, START + 600)
    assert (verdict(engine), engine["health_observed"]) == ("dropped", 1)


# Silence


def test_a_silence_begins_by_itself_and_ends_with_the_next_event():
    engine = run(scores(0, 100))
    assert engine.core.deadline() == START + 495 + HOUR
    engine.wait_until(START + 89 * DAY)
    assert (verdict(engine), engine["health_onset"], engine["health_since"]) == ("silent", START + 495, START + 4095)
    assert story(run(scores(0, 100) + scores(89 * DAY, 1))) == ["incident silent", "recovery silent"]
    assert story(run(scores(0, 100) + scores(600, 1), max_silence="1m")) == ["incident silent", "recovery silent"]


def test_waiting_leaves_a_backfill_its_own_times():
    engine = Recording(**SMALL).consume(stream(scores(0, 50)))
    engine.wait_until(START + 89 * DAY)
    assert engine.consume(stream(scores(250, 50)))["updated_at"] == START + 495


def test_a_nightly_feed_is_soon_usual_and_one_outage_is_not():
    nights = [event for night in range(9) for event in scores(night * DAY, 20)]
    assert story(run(nights)).count("incident silent") == 3
    twice = scores(0, 20) + scores(5 * DAY, 20) + scores(6 * DAY, 20)
    assert story(run(twice)).count("incident silent") == 2
    assert story(run(nights + scores(13 * DAY, 1))).count("incident silent") == 4


def test_a_harm_that_has_no_evidence_left_hides_nothing():
    engine = run(scores(0, 300, served=0.1, group="eu"))
    assert (engine["health"], engine["groups_harmed"]) == ("missing", 1)
    engine.wait_until(START + DAY)
    assert (verdict(engine), engine["groups_harmed"]) == ("silent", 0)
    others = run(scores(0, 300, served=0.1, group="eu") + scores(1500, 700, every=20))
    assert (others["health"], others["groups_harmed"], others["groups_unhealthy"]) == ("ok", 0, 0)


# Late labels


@pytest.mark.parametrize("default", [None, 0])
def test_labels_that_stop(default):
    events = pairs(700, 600, lambda at, _: at + 60 if at < 2 * DAY else None)
    engine = run(list(events), label_timeout="30d", label_default=default)
    assert (verdict(engine), engine["health_onset"]) == ("unlabelled", START + 2 * DAY - 540)


def test_the_labels_of_large_errors_stop_and_come_back():
    events = list(pairs(2400, 20, lambda at, error: None if error > 0.5 and 10_000 < at < 36_000 else at + 30))
    assert verdict(run(events[:2500], label_timeout="30d")) == "unlabelled"
    assert [each for each in story(run(events, is_slow=True, label_timeout="30d")) if "unlabelled" in each] == [
        "incident unlabelled",
        "recovery unlabelled",
    ]


def test_a_lower_share_of_labels_becomes_the_new_normal():
    events = pairs(7000, 200, lambda at, _: None if at > 2 * DAY and at % 400 else at + 30)
    assert story(run(list(events), is_slow=True, label_timeout="1d")) == [
        "incident unlabelled",
        "new_normal unlabelled",
    ]


def test_a_cold_start_with_very_late_labels_has_no_recent_risk():
    engine = run(list(pairs(400, 3 * HOUR, lambda at, _: at + 30 * DAY)), label_timeout="40d", max_silence="1d")
    assert (engine["n"], verdict(engine), "recent_risk" in engine.fields()) == (40, "ok", False)


def test_garbage_predictions_show_before_their_labels():
    holdout = scores(0, 40, every=0, cp_warm=1)
    events = pairs(1200, 300, lambda *_: None, lambda draw, at: -999 if 2 * DAY <= at < 3 * DAY else draw.random())
    events = holdout + list(events)
    engine = run(events[:900], label_timeout="40d")
    assert (verdict(engine), engine["health_onset"]) == ("shifted", pytest.approx(START + 2 * DAY, abs=20 * 300))
    assert story(run(events, label_timeout="40d")) == ["incident shifted", "recovery shifted"]


# Incidents end honestly


def test_a_leak_never_recovers_by_itself():
    engine = run(scores(0, 400) + scores(2000, 5000, every=200, scale=0), is_slow=True)
    assert (story(engine), engine["health"]) == (["incident collapsed"], "collapsed")


def test_errors_that_stay_high_are_one_incident_until_they_are_the_new_normal():
    events = scores(0, 400) + scores(2000, 5000, every=150, scale=3)
    assert story(run(events[:1600])) == ["incident worse"]
    engine = run(events, is_slow=True)
    assert (story(engine), engine["health"]) == (["incident worse", "new_normal worse"], "ok")


def test_the_peak_of_a_daily_cycle_becomes_usual():
    draw = random.Random(0)
    events = [(at, {"score": draw.random() * (3 if at % DAY > 18 * HOUR else 1)}) for at in range(0, 14 * DAY, 80)]
    records = run(events, is_slow=True).incidents()
    days = [(float(each["time"]) - START) // DAY for each in records if each["type"] == "incident"]
    assert days[:3] == [0, 1, 2]
    assert sum(day >= 7 for day in days) <= 2, days


def test_the_onset_stays_put_as_one_incident_turns_into_another():
    engine = run(scores(0, 1000) + scores(5000, 900, scale=3), window=400, is_slow=True)
    assert story(engine) == ["incident missing", "recovery missing", "incident worse"]
    assert engine["health_onset"] == START + 5000


@pytest.mark.parametrize(("scale", "health"), [(3, "worse"), (1, "ok"), (0.01, "ok")])
@pytest.mark.parametrize("is_shadow", [True, False])
def test_a_promoted_model_is_held_to_the_old_ones_errors(scale, health, is_shadow):
    before = scores(0, 400, model="v1") + scores(1, 400 * is_shadow, scale=scale, model="v2")
    after = scores(2005, 400, scale=scale, model="v2")
    assert run([*before, (2000, {"cp_promote": "v2"}), *after], max_models=2)["health"] == health


def test_every_incident_gets_an_end():
    harmed = scores(0, 300, served=0.1, model="v2")
    retired = [(-1, {"score": 1, "model": "v1"}), *harmed, (1600, {"reset": 1, "model": "v3"})]
    assert story(run(retired, max_models=2)) == ["incident missing", "ended missing"]


def test_decisions_that_go_wrong_page_before_the_threshold_shuts_them_out():
    draw = random.Random(0)
    cases = [
        {"certainty": draw.random(), "loss": int(draw.random() < (0.01 if at < 3000 else 0.4))} for at in range(5000)
    ]
    settings = {"kind": "decision", "methods": ["ltt"], "window": 1000, "alphas": [0.05], "period": "0s"}
    found = story(run(list(enumerate(cases)), is_slow=True, **settings))
    assert sorted(found) == ["ended missing", "incident missing", "incident stalled"]


def first_over_budget(losses, **settings):
    """The tolerance keeps `missing` from hiding it."""
    engine = Recording(**{"period": "0s", "drift": False, "alphas": [0.5], "risk_tolerance": 1} | settings)
    entries = iter(stream((0, {"loss": loss}) for loss in losses))
    while batch := list(islice(entries, 50)):
        if engine.consume(batch)["health"] == "over_budget":
            return engine["events"]
    return math.inf


@pytest.mark.parametrize(("mean", "within"), [(7.5, 1000), (5.8, 3000)])
@pytest.mark.parametrize("healthy", [0, 3000])
def test_a_mean_loss_above_the_budget(mean, within, healthy):
    draw = random.Random(0)
    losses = [abs(draw.gauss(0, 1.2533 * (3.1 if at < healthy else mean))) for at in range(healthy + within)]
    assert healthy < first_over_budget(losses, max_loss=60, budget=5) <= healthy + within


def test_an_infinite_loss_neither_hides_an_overspend_nor_ends_it():
    draw = random.Random(0)
    losses = [math.inf if at % 2000 == 100 else draw.expovariate(2) for at in range(6000)]
    engine = run([(0, {"loss": loss}) for loss in losses], True, kind="loss", alphas=[0.1], budget=0.3, period="0s")
    assert story(engine) == ["incident over_budget"]
