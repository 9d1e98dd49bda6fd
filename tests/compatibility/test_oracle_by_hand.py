"""The oracle on what the release didn't have, against answers that are worked out by hand."""

import json
import math

import pytest

from tests.support.oracle import Oracle, Rejected, Settings, decode, differences, lplus_cdf, rows

HALF = {"kind": "score", "alphas": [0.5], "methods": ["split"]}  # one score is enough for a threshold
JOIN = HALF | {"label_timeout": "10s"}


def fed(events, oracle=None, at=0, **settings):
    """The oracle after these events, all at `at` seconds."""
    oracle = oracle or Oracle(**settings)
    for event in events:
        oracle.take(f"{at * 1000}-{int(oracle.last_id.partition('-')[2]) + 1}", event)
    return oracle


def values(oracle, group=None, model=None):
    return [value for _, value in (oracle.models[model] if model else oracle.windows)[group].items]


def has(fields, **expected):
    """A name stands for the first field that starts with it, whatever its method and α."""
    return {name: next(v for k, v in fields.items() if k.partition(":")[0] == name) for name in expected} == expected


POINT, CLASSES = {"y_true": 1, "y_pred": 4, "y_lower": 2, "y_upper": 5, "scale": 2}, {"classes": ["cat", "dog", 7]}
THREE = {"y_true": 1, "probs": "[0.625, 0.25, 0.125]"}


@pytest.mark.parametrize(
    ("settings", "event", "expected"),
    [
        *[
            ({"measure": m}, POINT, v)
            for m, v in [("absolute", 1.5), (None, "out_of_range"), ("squared", 2.25), ("above", -1.5), ("below", 1.5)]
        ],
        ({"measure": "quantile"}, POINT, 0.5),
        ({"measure": "brier"}, POINT, "no_value"),
        *[({"measure": m}, THREE, v) for m, v in [("adaptive", 0.625), ("log_loss", math.log(4)), ("zero_one", 1)]],
        ({"measure": "brier"}, {"y_true": "TRUE", "probs": 0.25}, 0.5625),
        (CLASSES, THREE | {"y_true": "dog"}, 0.75),
        (CLASSES, THREE | {"y_true": "7.0"}, 0.875),
        (CLASSES, THREE, "out_of_range"),
        (CLASSES, {"y_true": "cat", "probs": '{"dog": 0.5, "7": 0.5}'}, 1),
        ({}, {"y_true": "dog", "probs": '{"dog": 0.75}'}, 0.25),
        ({"fields": {"probs": ["p0", "p1"]}}, {"y_true": 0, "p0": 0.75, "p1": 0.25}, 0.25),
        ({"fields": {"y_pred": "proba"}}, {"y_true": 0, "proba": 0.25, "y_pred": 0}, 0.25),
        ({"payload": "m", "fields": {"score": "a.b"}}, {"m": '{"a": {"b": 7}, "served": null}'}, 7),
        ({}, {"score": b"false", "served": "NaN", "weight": -1}, 0),
        ({"max_weight": 2}, {"score": 1, "weight": 3}, "out_of_range"),
        ({}, {"cp_promote": "v2"}, "out_of_range"),
        ({"kind": "decision"}, THREE, (0.625, 1)),
        ({"kind": "decision", "positive": 1}, THREE, (0.25, 0)),
    ],
)
def test_an_entry_gives_its_value_or_its_reason(settings, event, expected):
    try:
        found = decode(rows(event)[0], Settings(**{"kind": "score"} | settings)).value
    except Rejected as why:
        found = why.reason
    assert found == expected


def test_a_batch_is_its_rows_and_a_bad_row_is_rejected_alone():
    oracle = fed([{"batch": json.dumps({"score": [1, None, True, "x", 3], "group": "eu"})}], **HALF)
    assert values(oracle, "eu") == [1, 1, 3]
    assert oracle.rejections == [("0-1", "no_value"), ("0-1", "not_a_number")]


@pytest.mark.parametrize("unit", [1, 10**3, 10**6, 10**9])
def test_a_time_is_read_in_its_own_unit(unit):
    oracle = fed([{"score": 1, "time": 1_700_000_000 * unit}], at=1_700_000_005, max_age="9s", **HALF)
    oracle.wait_until(1_700_000_009_000)
    assert values(oracle) == [1]
    oracle.wait_until(1_700_000_009_001)
    assert values(oracle) == []


def test_a_pair_is_judged_and_sized_at_its_predictions_threshold_and_warm_events_are_not():
    events = [{"score": 1, "cp_warm": 1}, {"id": 1, "y_pred": 0}, *[{"score": 9, "cp_warm": 1}] * 3]
    fields = fed([*events, {"id": 1, "y_true": 5}], **JOIN).fields()
    assert has(fields, events=5, threshold=9, judged=1, judged_loss=1, judged_size=2, judged_sized=1)


def test_a_class_conditional_set_takes_each_class_at_its_own_threshold():
    warm = [{"score": 0.125, "y_true": 0, "cp_warm": 1}, {"score": 0.875, "y_true": 1, "cp_warm": 1}]
    oracle = fed([*warm, {"id": 1, "probs": 0.5}, {"id": 1, "y_true": 0}], group_by="y_true", **JOIN)
    assert has(oracle.fields("0"), judged_loss=1, judged_size=1, judged_pooled_loss=0)
    assert has(oracle.fields(), judged_loss=0, judged_size=2)


def test_weights_describe_all_traffic():
    events = [{"loss": 0.25, "weight": 4}, {"loss": 0.5, "weight": 2}, {"loss": 0.75}, {"loss": 1}]
    fields = fed(events, **HALF | {"kind": "loss", "max_weight": 4, "judge_every": 1}).fields()
    assert has(fields, threshold=0.5, risk_mean=0.5, mean=15 / 32, effective_n=64 / 22, judged=8, judged_loss=4)
    assert lplus_cdf([0], 0.5, weights=[1], max_weight=3) == 0.25  # Pr(3E ≤ E')


def test_the_risk_alarm_fires_when_the_mean_of_its_bets_reaches_the_bar():
    events, settings = [{"score": 1, "served": 0}] * 3, {"kind": "score", "risk_tolerance": 0, "false_alarm_every": 10}
    # One miss pays 1.27, 1.81, 2.8 and 4.6. The mean of their squares is 8.5, and of their cubes 31.8.
    assert fed(events[:1], **settings).fields()["risk_evidence:served:0.1"] == pytest.approx(math.log10(10.48 / 4))
    assert fed(events, at=5, **settings).fields().items() >= {
        ("risk_alarms:served:0.1", 1),
        ("risk_alarm_at:served:0.1", 5),
        ("risk_evidence:served:0.1", 0),
        ("risk_alarms:split:0.1", 0),
    }


def test_one_label_resolves_every_models_prediction_before_or_after_it():
    predictions = [{"id": 1, "y_pred": place, "model": model} for place, model in enumerate("abac")]
    label = {"id": 1, "y_true": 5}
    oracle = fed([*predictions[:3], label, predictions[3], label], max_models=3, **JOIN)
    assert [values(oracle, model=model) for model in "abc"] == [[5], [4], [2]]
    assert has(oracle.fields(), duplicates=2, pending=0, n=1)


def test_models_are_promoted_skipped_and_retired():
    first = [{"score": 1, "model": "a", "group": "g"}, {"score": 2, "model": "b", "group": "g"}, {"id": 1, "y_pred": 0}]
    oracle = fed(first, max_models=2, retire_after="5s", **JOIN)
    fed([{"cp_promote": "b"}], oracle, at=1)
    assert has(oracle.whole_hash("g"), model="b", threshold=2, last_id="1000-4")
    fed([{"score": 3, "model": "c"}], oracle, at=5)
    assert (list(oracle.models), oracle.skipped) == (["a", "b"], 1)
    fed([{"score": 3, "model": "c"}], oracle, at=6)
    assert (list(oracle.models), oracle.live, oracle.fields()["expired"]) == (["b", "c"], "b", 1)
    fed([{"reset": 1, "model": "d"}], oracle, at=6)
    assert (list(oracle.models), oracle.live, values(oracle, model="b")) == (["b", "d"], "d", [2])


def test_differences_names_what_is_wrong_or_missing():
    expected = {"n": 3, "threshold:split:0.1": 0.1, "model": "a", "updated_at": 4e9, "risk_mean:split:0.1": 0.5}
    published = {"threshold:split:0.1": "0.10000000000000002", "model": "b", "updated_at": "4000000001"}
    assert differences(expected, published | {"risk_mean:split:0.1": "0.500000001"}).keys() == {"n", *published}
