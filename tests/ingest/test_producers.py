"""Payloads, packed entries and holdout data."""

import json
import tracemalloc

import numpy as np
import pytest

from cpstream.events.frames import entries_packed, table_of
from cpstream.events.naming import Naming
from tests.ingest.ways import ALL
from tests.support.engine import Engine, raw
from tests.support.storing import Owner
from tests.support.workers import Feed

DEEP = '{"score": 1, "other": ' + "[" * 40 + "]" * 40 + "}"


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"message": "{"}, "bad_json"),
        ({"message": "[1]"}, "bad_json"),
        ({"message": b'{"score": "\xff"}'}, "bad_json"),
        ({"message": DEEP}, "too_large"),
        ({"message": json.dumps({"score": 1, "other": "x" * 2**20})}, "too_large"),
        ({"message": '{"score": null}'}, "no_value"),
        ({"batch": "7"}, "bad_json"),
        ({"batch": '{"score": [1, 2], "group": ["a"]}'}, "bad_json"),
        ({"batch": '{"score": []}'}, "no_value"),
        ({"batch": DEEP}, "too_large"),
        ({"batch": json.dumps({"score": [1] * 10_001})}, "too_large"),
        ({"batch": json.dumps({"score": [1] * 10_000, "group": "g" * 2000})}, "too_large"),
    ],
)
def test_one_past_its_limits_is_rejected_whole_and_alone(entry, reason):
    engine = Engine(kind="score", payload="message").feed({"score": 1}, entry, {"message": '{"score": 2}'})
    assert (engine.window(), engine["rejected"], engine[f"rejected:{reason}"]) == ([1, 2], 1, 1)


def test_a_payload_of_json_values():
    fields = {"y_true": "label", "probs": "out.p", "group": "user.region"}
    event = {"label": True, "out": {"p": [0.25, 0.75]}, "user": {"region": 7}, "served": None, "note": "[" * 99}
    engine = Engine(stream="logs", payload="message", fields=fields)
    engine.feed({"message": json.dumps(event), "reset": 1}, {"loss": 0.5})
    assert (engine.window("7"), engine["rejected:no_value"], engine.changes) == ([0.25], 1, [])


@pytest.mark.parametrize("size", [5, 500])
def test_a_bad_row_of_a_batch_is_rejected_alone_with_its_place(size, server):
    scores = [*range(3), "high", *range(4, size)]
    feed = Feed(server.client).send([{"batch": json.dumps({"score": scores, "group": "eu"})}], read=False)
    Owner(server.url, kind="score").catch_up()
    assert (feed.hash("eu")["n"], feed.hash()["rejected"], feed.hash()["last_id"]) == (str(size - 1), "1", feed.last_id)
    [(_, copy)] = server.client.xrange(feed.base + "rejected")
    assert {"high", "eu", "3", "not_a_number", feed.last_id} <= set(copy.values())


def test_a_rejected_row_names_its_own_batch_among_many():
    numbers = [*range(100)]
    flawed = [*range(100, 150), "high", *range(151, 200)]
    batches = [numbers, numbers, flawed, flawed, [7], numbers]
    entries = [raw(f"1-{place}", {"batch": json.dumps({"score": scores})}) for place, scores in enumerate(batches)]
    engine = Engine(kind="score").consume(entries)
    assert engine.window() == [score for scores in batches for score in scores if score != "high"]
    assert [rejection.id for rejection in engine.rejections] == [(1, 2), (1, 3)]
    assert engine.rejections[1].entry[-4:] == ["batch_index", "50", b"score", b"high"]


def test_a_long_value_that_holds_for_a_batch_is_not_multiplied_by_its_rows():
    entry = {"batch": json.dumps({"score": [1] * 100}), "group": "g" * 50_000}
    entries = [raw(f"1-{place}", entry) for place in range(5)]
    decoder = Engine(kind="score").decoder
    tracemalloc.start()
    try:
        events = list(decoder.events(entries))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(events) == 500
    assert peak < 500 * 50_000 / 10


def test_packing_stays_within_the_limits():
    rng, engine = np.random.default_rng(0), Engine(kind="score", window=30_000, drift=False)
    probs = rng.dirichlet([1] * 8, 25_000)
    table = table_of(None, {"probs": probs, "y_true": 0, "served": np.full(25_000, np.inf)}, Naming({}))
    flats = list(entries_packed(table, Naming({})))
    engine.consume([[b"1-%d" % place, flat] for place, flat in enumerate(flats)])
    assert (3 < len(flats) < 10, engine.window() == (1 - probs[:, 0]).tolist()) == (True, True)


@pytest.mark.parametrize("way", ALL, indirect=True)
def test_holdout_data_fills_the_window_and_is_not_judged(way):
    scores, warm = [*range(1, 20), 0, 30], [True] * 19 + [False, None]
    fields = way({"score": scores, "cp_warm": warm}, methods=["split", "aci"], false_alarm_every=10)
    assert (fields["events"], fields["judged:split:0.1"], fields["judged_loss:split:0.1"]) == ("21", "2", "1")
    assert (fields["judged:aci:0.1"], fields["drift_alarms"], fields["risk_alarms:split:0.1"]) == ("2", "0", "0")


def test_holdout_data_ages_from_its_arrival():
    engine = Engine(max_age="10s").feed({"loss": 0.5, "time": 1, "cp_warm": 1}, at=100)
    assert (engine.wait_until(109).window(), engine.wait_until(111).window()) == ([0.5], [])


@pytest.mark.parametrize(
    ("settings", "event", "hint"),
    [
        ({}, {"score": 1}, 'score, which kind "loss" never reads'),
        ({}, {"probs": '{"cat": 1}', "y_true": 0}, "give y_true as a name"),
        ({}, {"probs": "[0.5, 0.5]", "y_true": "cat"}, "labels that are names need classes"),
        ({"classes": ["a", "b"]}, {"probs": "[0.5, 0.5]", "y_true": "c"}, "'c' is not one of classes"),
        ({"classes": ["a", "b"]}, {"probs": "[0.5, 0.25, 0.25]", "y_true": "a"}, "3 probs for 2 classes"),
        ({"label_timeout": "1h"}, {"probs": '{"cat": 1}', "id": 1}, "only if classes is set"),
        ({"measure": "quantile"}, {"y_true": 1, "y_pred": 1}, 'which measure "quantile" needs'),
    ],
)
def test_a_known_mistake_is_named_with_its_remedy(settings, event, hint):
    engine = Engine(**settings).feed(event)
    assert hint in " ".join([*engine.hints, *(rejection.problem.detail for rejection in engine.rejections)])
