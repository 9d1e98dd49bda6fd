"""Models side by side, with answers that can be worked out by hand. Of 1 to 19, `split` at 0.1 takes 18."""

import gc
import math
import tracemalloc

import pytest

from tests.support.engine import Engine

SPLIT = "threshold:split:0.1"


def two_models(**settings):
    """v1 is live, with a threshold of 18, and v2 has 118."""
    engine = Engine(**{"kind": "score", "methods": ["split"], "max_models": 2, "drift": False} | settings)
    return engine.values(range(1, 20), model="v1", group="eu").values(range(101, 120), model="v2", group="us")


def joining(**settings):
    return Engine(**{"kind": "score", "max_models": 2, "label_timeout": "1h"} | settings)


def names(engine):
    return [model.name for model in engine.core.models.all]


def history(engine):
    return [(c.type, c.model, c.before["split:0.1"], c.after["split:0.1"]) for c in engine.changes]


def test_the_first_model_is_live_and_takes_the_events_that_name_none():
    engine = two_models().values([20])
    assert (engine["model"], engine.window(), engine.window(model="v2")[0]) == ("v1", [*range(1, 21)], 101)
    assert (list(engine.everything()), list(engine.everything("v2"))) == ([None, "eu"], [None, "us"])
    assert (engine[SPLIT], engine.fields(model="v2")[SPLIT], engine.changes) == (19, 118, [])


def test_a_promotion_takes_effect_at_its_place_and_a_rollback_has_its_window():
    engine = two_models().feed({"score": 20}, {"cp_promote": "v2"}, {"score": 120})
    assert (engine["model"], engine[SPLIT], list(engine.everything())) == ("v2", 119, [None, "us"])
    engine.feed({"cp_promote": "v1"})
    assert (engine["model"], engine.window(), engine.fields("eu")[SPLIT]) == ("v1", [*range(1, 21)], 18)
    assert history(engine) == [("promotion", "v2", 19, 118), ("promotion", "v1", 119, 19)]
    assert [change.id for change in engine.changes] == [(0, 40), (0, 42)]


def test_with_one_model_a_promotion_is_rejected():
    engine = Engine(kind="score").values(range(1, 20)).feed({"cp_promote": "v2"})
    assert (engine[SPLIT], engine["model"], engine["rejected"], engine.changes) == (18, "", 1, [])


@pytest.mark.parametrize(("named", "emptied", "spared"), [({"model": "v2"}, "v2", "v1"), ({}, "v1", "v2")])
def test_a_reset_empties_one_model_and_makes_it_live(named, emptied, spared):
    engine = two_models()
    before = engine.window(model=spared)
    engine.feed({"reset": 1} | named)
    assert (engine["model"], [fields["n"] for fields in engine.everything().values()]) == (emptied, [0, 0])
    assert (engine.window(model=spared), history(engine)) == (before, [("reset", emptied, 18, math.inf)])


def test_past_the_cap_a_model_is_skipped_until_another_has_been_idle_for_retire_after():
    engine = two_models().feed({"score": 7, "model": "v3"}, at=3599.999)
    assert (names(engine), engine["skipped"], engine.changes) == (["v1", "v2"], 1, [])
    engine.feed({"score": 8, "model": "v3"}, {"score": 9, "model": "v2"}, at=3600)
    assert (names(engine), engine["skipped"], engine.window(model="v3")) == (["v1", "v3"], 2, [8])
    assert (engine[SPLIT], history(engine)) == (18, [("retirement", "v2", 18, 18)])  # v1 was idler, but is live


def test_the_model_that_has_gone_longest_without_an_event_is_retired_and_comes_back_empty():
    engine = two_models(max_models=3, retire_after="10s").feed({"score": 1, "model": "v3"}, at=1)
    engine.feed({"score": 1, "model": "v2"}, at=2).feed({"score": 1, "model": "v4"}, at=20)
    assert names(engine) == ["v1", "v2", "v4"]
    engine.feed({"score": 5, "model": "v3"}, at=20)
    assert (names(engine), engine.window(model="v3")) == (["v1", "v4", "v3"], [5])


def test_the_model_to_roll_back_to_is_kept_for_retire_after_from_the_promotion():
    engine = two_models().feed({"cp_promote": "v2"}, at=5000).feed({"score": 1, "model": "v3"}, at=8599)
    assert (engine.feed({"cp_promote": "v1"}, at=8599)[SPLIT], engine["skipped"]) == (18, 1)


@pytest.mark.parametrize("place", range(5))
def test_one_label_resolves_every_model_and_horizon_wherever_it_comes(place):
    guesses = {("v1", "1h"): 9, ("v1", "2h"): 7, ("v2", "1h"): 10.5, ("v2", "2h"): 14}
    events = [{"id": 1, "model": model, "group": group, "y_pred": guess} for (model, group), guess in guesses.items()]
    events.insert(place, {"id": 1, "y_true": 10})
    engine = joining(max_predictions=4).feed(*events)
    assert [engine.window(group, model) for model, group in guesses] == [[1], [3], [0.5], [4]]
    assert (engine["pending"], engine["duplicates"]) == (0, 0)


def test_predictions_of_one_id_must_differ_and_are_at_most_max_predictions():
    targets = ("v1", ""), ("v1", ""), ("v2", ""), ("v2", "2h")
    engine = joining().feed(*({"id": 1, "model": m, "group": g, "y_pred": at} for at, (m, g) in enumerate(targets)))
    engine.feed({"id": 1, "y_true": 10}, {"id": 1, "y_true": 10})
    assert (engine.window(model="v1"), engine.window(model="v2"), engine["duplicates"]) == ([10], [8], 3)


def test_a_waiting_prediction_stays_with_the_model_that_was_live_when_it_came():
    engine = joining().feed({"score": 1, "model": "v1"}, {"id": 1, "y_pred": 3}, {"cp_promote": "v2"})
    engine.feed({"id": 1, "y_true": 10})
    assert (engine["model"], engine.window(), engine.window(model="v1")) == ("v2", [], [1, 7])


@pytest.mark.parametrize("end", [{"reset": 1, "model": "v2"}, {"score": 1, "model": "v3"}], ids=["reset", "retired"])
def test_the_waiting_predictions_of_a_model_that_ends_count_as_expired_and_the_others_wait_on(end):
    engine = joining(retire_after="1s").feed(*({"id": 1, "model": model, "y_pred": 3} for model in ("v1", "v2")))
    engine.feed(end, at=2)
    assert (engine["pending"], engine["expired"]) == (1, 1)
    assert "1 waiting" in engine.changes[0].detail
    engine.feed({"id": 1, "y_true": 10}, at=3)
    assert (engine.window(model="v1"), 7 in engine.window(model=names(engine)[1])) == ([7], False)


@pytest.mark.parametrize("retire_after", ["1ms", "1h"], ids=["retiring", "skipping"])
def test_memory_is_bounded_whatever_model_names_arrive(retire_after):
    engine = joining(max_models=3, retire_after=retire_after, label_timeout="5s")

    def bytes_after(numbers):
        for number in numbers:
            own = {"model": f"model-{number}", "group": f"group-{number % 2}"}
            engine.feed(own | {"score": 1}, own | {"id": number, "y_pred": 1}, at=number)
            engine.changes.clear()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    bytes_after(range(20))
    tracemalloc.start()
    try:
        before, after = bytes_after(range(20, 120)), bytes_after(range(120, 300))
    finally:
        tracemalloc.stop()
    assert len(names(engine)) == 3
    assert after - before < 180 * 75  # less than even one set entry and one counter for each name


def test_a_run_of_resets_leaves_every_group_empty_as_of_the_last():
    engine = Engine(max_models=2).feed(*({"loss": 0.5, "group": group, "model": "v1"} for group in range(40)))
    engine.feed({"reset": 1}, {"reset": 1, "model": "v1"}, {"reset": 1}, {"reset": 1, "model": "v2"})
    hashes = engine.everything("v1").values()
    assert len(hashes) == 41
    assert {(fields["n"], fields["last_id"]) for fields in hashes} == {(0, engine.fields(model="v1")["reset_id"])}
