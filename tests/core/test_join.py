import random

import pytest

from tests.support.engine import Engine, batches, raw


def joining(**settings):
    return Engine(kind="score", label_timeout="10s", **settings)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("prediction", "score"),
    [({"y_pred": 5, "scale": 2}, 2), ({"y_lower": 4, "y_upper": 6}, 3), ({"probs": [0.75, 0.25]}, 0.75)],
)
def test_halves_meet_in_either_order(order, prediction, score):
    halves = [{"id": "a", "group": "eu", "served": 0.5, **prediction}, {"id": "a", "y_true": 1, "group": "no"}][::order]
    engine = joining().feed(halves[0], at=1)
    assert (engine["pending"], engine["events"]) == (1, 0)
    engine.feed(halves[1], at=11)
    assert (engine["pending"], engine.window("eu"), engine["groups"]) == (0, [score], 1)
    assert engine["judged_loss:served:0.1"] == 1


def test_halves_that_wait_too_long_expire():
    engine = joining().feed({"id": "a", "y_pred": 1}, {"id": "b", "y_true": 1}, at=1)
    engine.feed({"id": "a", "y_true": 1}, at=11.001)
    assert (engine["expired"], engine["pending"], engine["events"]) == (2, 1, 0)
    engine.wait_until(30)
    assert (engine["expired"], engine["pending"]) == (3, 0)


def test_the_first_of_each_half_counts_even_after_the_pair_is_made():
    predictions, labels = [{"id": "a", "y_pred": p} for p in (1, 2, 3)], [{"id": "a", "y_true": t} for t in (9, 8)]
    engine = joining().feed(*predictions[:2], *labels, predictions[2], at=1)
    assert (engine.window(), engine["duplicates"], engine["rejected:relabelled"], engine["pending"]) == ([8], 2, 1, 0)
    assert engine.feed(predictions[1], labels[0], at=20).window() == [8, 7]


def test_with_a_default_every_pair_enters_at_its_time_out():
    engine = joining(label_default=0, group_by="y_true").feed({"id": "early", "y_true": "1.0"}, at=0.5)
    engine.feed({"id": "quiet", "probs": [0.875, 0.125]}, {"id": "fraud", "probs": [0.75, 0.25]}, at=1)
    engine.feed({"id": "fraud", "y_true": 1}, {"id": "early", "probs": [0.5, 0.5]}, {"id": "stray", "y_true": 1}, at=2)
    engine.wait_until(10.9)
    assert engine["events"] == 0
    engine.wait_until(11.5)
    assert (engine.window("0"), engine.window("1")) == ([0.125], [0.75])
    engine.wait_until(12.5)
    assert (engine.window(), engine["defaulted"], engine["expired"]) == ([0.125, 0.75, 0.5], 1, 1)


def test_the_predictions_model_counts_and_a_reset_clears_the_waiting():
    engine = joining().feed({"id": "old", "y_pred": 1}, {"reset": 1, "model": "v2"})
    assert engine["pending"] == 0
    engine.feed({"id": "a", "y_pred": 1, "model": "v1"}, {"id": "b", "y_pred": 2, "model": "v2"})
    engine.feed(*({"id": key, "y_true": 5, "model": "labeller"} for key in ("old", "a", "b")))
    assert (engine.window(), engine["skipped"]) == ([3], 1)


@pytest.mark.parametrize("cap", [{"max_pending": 2}, {"max_pending_bytes": 600}])
def test_past_the_cap_new_halves_are_rejected_but_pairs_still_complete(cap):
    engine = joining(**cap).feed(*({"id": key, "y_pred": 1} for key in "abc"), {"id": "a", "y_true": 3})
    assert (engine["rejected:pending_full"], engine["pending"], engine.window()) == (1, 1, [2])


def test_a_label_that_does_not_fit_leaves_the_prediction_waiting():
    engine = joining().feed({"id": "a", "probs": [0.5, 0.5]}, {"id": "a", "y_true": 7})
    assert (engine["rejected"], engine["pending"]) == (1, 1)
    assert engine.feed({"id": "a", "y_true": 1}).window() == [0.5]


@pytest.mark.parametrize("seed", range(10))
def test_neither_batching_nor_quiet_moments_change_anything(seed):
    rng, entries, clock = random.Random(seed), [], 0
    for serial in range(600):
        clock += rng.choice([0, 100, 900])
        half = rng.choice([{"y_pred": rng.random(), "group": rng.choice("ab")}, {"y_true": rng.random()}])
        entries.append(raw(f"{clock}-{serial}", {"id": serial // 5 + rng.randrange(9), **half}))
    settings = {"window": 20, "max_age": "25s", "drift": False, "label_default": (None, 0)[seed % 2]}
    whole, pieces = joining(**settings), joining(**settings)
    whole.consume(entries)
    for batch in batches(entries, rng, [1, 4, 30]):
        pieces.wait_until(int(batch[0][0].split(b"-")[0]) / 1000 - 0.05)
        pieces.consume(batch)
    assert whole["events"] > 50
    assert pieces.everything() == whole.everything()
