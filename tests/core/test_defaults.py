"""What counts once, what is judged against what, and what shares a window, with no setting to say so."""

import random

import pytest

from tests.support.engine import Engine

DAY = 86_400


def test_a_retry_within_ten_minutes_counts_once():
    event = {"id": "a", "loss": 0.5}
    engine = Engine().feed(event, at=1000).feed(event, at=1599)
    assert (engine["n"], engine["duplicates"]) == (1, 1)
    assert engine.feed(event, at=1601)["n"] == 2
    assert Engine(deduplicate="0s").feed(event, event)["n"] == 2
    assert Engine().feed({"loss": 0.5}, {"loss": 0.5})["n"] == 2


def test_ids_of_users_make_the_default_stand_down_for_30_days():
    draw = random.Random(0)
    events = [{"id": draw.randrange(20), "loss": int(draw.random() < 0.05)} for _ in range(20_000)]
    engine = Engine(window=20_000).feed(*events, at=1000)
    assert engine["mean"] == pytest.approx(0.05, abs=0.005)
    assert ["other values" in change.detail for change in engine.changes if change.type == "settings"] == [True]

    retried = [{"id": "new", "loss": 0}] * 2
    duplicates = engine["duplicates"]
    assert engine.feed(*retried, at=29 * DAY)["duplicates"] == duplicates
    assert engine.feed(*retried, at=31 * DAY)["duplicates"] == duplicates + 1


def test_an_id_counts_once_whether_it_comes_whole_or_in_halves():
    engine = Engine(kind="score", window=2000, label_timeout="1h", deduplicate="1h")
    engine.feed(*({"id": id_, "y_pred": 0, "y_true": 1} for id_ in range(1000)))
    engine.feed(*({"id": id_, half: 1} for half in ("y_pred", "y_true") for id_ in range(900, 1100)))
    assert engine["n"] == 1100


def test_a_second_label_that_differs_is_rejected_unless_the_first_was_the_default():
    engine = Engine(kind="score", label_timeout="10s", label_default=0)
    engine.feed({"id": 1, "y_pred": 0}, {"id": 2, "y_pred": 0}, {"id": 1, "y_true": 3}, {"id": 1, "y_true": 4}, at=1)
    assert (engine["rejected:relabelled"], engine["duplicates"]) == (1, 0)
    engine.feed({"id": 2, "y_true": 5}, at=12)
    assert (engine["rejected:relabelled"], engine["duplicates"], engine.window()) == (1, 1, [3, 0])


@pytest.mark.parametrize(
    ("settings", "missed", "health"),
    [({"alphas": [0.2, 0.1, 0.05], "main": "split:0.05"}, 0.2, "missing"), ({"alphas": [0.01, 0.1]}, 0.1, "ok")],
)
def test_served_thresholds_are_held_to_the_main_alpha(settings, missed, health):
    draw = random.Random(0)
    events = [{"score": draw.random(), "served": 1 - missed} for _ in range(3000)]
    assert Engine(kind="score", **settings).feed(*events)["health"] == health


def test_a_model_keeps_its_first_measure_until_a_reset():
    point = {"y_true": 1, "y_pred": 3}
    quantiles = {"y_true": 1, "y_lower": 0, "y_upper": 3}
    engine = Engine(kind="score").feed(point, quantiles, {"score": 7}, point)
    assert (engine.window(), engine["rejected"], engine["measure"]) == ([2, 7, 2], 1, "absolute")
    engine.feed({"reset": 1}, quantiles, point)
    assert (engine.window(), engine["rejected"], engine["measure"]) == ([-1], 2, "quantile")
