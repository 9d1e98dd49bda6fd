import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cpstream.schema import EVENT_FIELDS
from tests.support.engine import Engine


@pytest.mark.parametrize(
    ("event", "value"),
    [
        ({"score": "1e-3"}, 0.001),
        ({"score": " 0.5 "}, 0.5),
        ({"score": "+Inf"}, math.inf),
        ({"score": "-Infinity"}, -math.inf),
        ({"score": "np.float64(0.3)"}, 0.3),
        ({"score": "np.int64(3)"}, 3),
        ({"score": 2, "y_true": 9, "y_pred": 1}, 2),
        ({"score": "", "y_true": 9, "y_pred": 1}, 8),
        ({"y_true": 1, "y_pred": 9, "scale": 4}, 2),
        ({"y_true": 1, "y_lower": 3, "y_upper": 8}, 2),
        ({"y_true": 4, "y_lower": 3, "y_upper": 8, "scale": 2}, -0.5),
        ({"y_true": 1, "probs": "[0.75, 0.25]"}, 0.75),
        ({"score": 1, "reset": "0", "time": "never", "other": "x" * 2_000_000}, 1),
    ],
)
def test_values(event, value):
    assert Engine(kind="score").feed(event).window() == [value]
    assert Engine(kind="score").feed(*[event] * 20).window() == [value] * 20


@pytest.mark.parametrize(
    ("settings", "event", "reason"),
    [
        ({}, {"loss": "nan"}, "not_a_number"),
        ({}, {"loss": "high"}, "not_a_number"),
        ({}, {"loss": "1_0"}, "not_a_number"),
        ({}, {"loss": "0,5"}, "not_a_number"),
        ({}, {"y_true": "inf", "y_pred": "inf"}, "not_a_number"),
        ({}, {"loss": 1, "served": "x"}, "not_a_number"),
        ({}, {"loss": "-inf"}, "out_of_range"),
        ({}, {"y_true": 1, "y_pred": 2, "scale": 0}, "out_of_range"),
        ({}, {"y_true": 2, "probs": "[0.5, 0.5]"}, "out_of_range"),
        ({}, {"y_true": 0, "probs": "[2.5, -1]"}, "out_of_range"),
        ({}, {"score": 1}, "no_value"),
        ({}, {"loss": ""}, "no_value"),
        ({}, {"y_true": 1, "y_lower": 0}, "no_value"),
        ({}, {"id": "a", "y_pred": 1}, "no_value"),
        ({}, {"loss": 1, "group": b"\xff"}, "bad_name"),
        ({}, {"loss": 1, "group": "é" * 65}, "too_large"),
        ({}, {"reset": 1, "model": "m" * 129}, "too_large"),
        ({}, {"loss": "0" * (2**20 + 1)}, "too_large"),
        ({"max_age": "1h"}, {"loss": 1, "time": "noon"}, "bad_time"),
        ({"max_age": "1h"}, {"loss": 1, "time": "inf"}, "bad_time"),
        ({"kind": "curve"}, {"loss": 1}, "no_value"),
        ({"kind": "curve"}, {"steps": [0.5] * 10_001}, "too_large"),
        ({"kind": "curve"}, {"steps": "[NaN]"}, "not_a_number"),
        ({"kind": "curve"}, {"steps": "[true]"}, "bad_curve"),
        ({"kind": "curve"}, {"steps": "[" * 100_000}, "bad_curve"),
        ({"kind": "curve"}, {"steps": [1], "weights": [-0.1]}, "bad_curve"),
        ({"kind": "curve"}, {"steps": [1, 2], "weights": [0.6, 0.6]}, "bad_curve"),
        ({"kind": "curve"}, {"steps": [1, 2], "weights": [1]}, "bad_curve"),
        ({"kind": "curve"}, {"losses": [1]}, "bad_curve"),
        ({"kind": "curve", "grid": [0, 1]}, {"losses": [0.2, 0.3]}, "bad_curve"),
        ({"kind": "curve", "grid": [0, 1]}, {"losses": [1.2, 0]}, "bad_curve"),
        ({"kind": "curve", "grid": [0, 1]}, {"losses": [1, 0], "steps": [1]}, "bad_curve"),
    ],
)
def test_rejections(settings, event, reason):
    engine = Engine(**settings).feed(event).feed(*[event] * 10)
    assert (engine["events"], engine["rejected"], engine[f"rejected:{reason}"]) == (0, 11, 11)
    assert sum(len(p.encode() if isinstance(p, str) else p) for p in engine.rejections[0].entry) < 4096 - 64


def test_minus_zero_is_zero():
    assert str(Engine().values(["-0.0"] * 9)["threshold:split:0.1"]) == "0.0"


def test_another_streams_names():
    engine = Engine(stream="app", fields={"loss": "err", "group": "region"})
    engine.feed({"err": 0.5, "region": "eu", "loss": 0.9, "group": "theirs"})
    assert (engine.window("eu"), engine["groups"]) == ([0.5], 1)


def test_a_reset_names_the_model_and_counters_go_on():
    engine = Engine().values([0.1] * 30, group="eu").feed({"reset": "true", "model": "v2", "loss": 0.9})
    assert (engine["n"], engine["events"], engine["model"], engine.fields("eu")["n"]) == (0, 30, "v2", 0)
    engine.values([0.2] * 10, model="v1").values([0.3] * 10, model="v2").values([0.4])
    assert (engine.window(), engine["skipped"]) == ([0.3] * 10 + [0.4], 10)


def test_time_is_held_between_the_observation_before_and_the_stream_id():
    engine = Engine(max_age="10s").feed({"loss": 0.1, "time": "2999-01-01"}, at=100)
    engine.feed({"loss": 0.2, "time": "1970-01-01T00:00:01Z"}, {"loss": 0.3, "time": 103}, at=105)
    for now, window in ((110, [0.1, 0.2, 0.3]), (110.001, [0.3]), (113.001, [])):
        engine.wait_until(now)
        assert engine.window() == window


def test_served_thresholds_are_judged_too():
    engine = Engine(alphas=[0.1, 0.2], served_alpha=0.2).values([0.5])
    assert "judged:served:0.2" not in engine.fields()
    engine.feed({"loss": 0.5, "served": 0.4}, {"loss": 0.5, "served": 0.5}, {"loss": 0.5}, {"loss": 1, "served": "inf"})
    assert (engine["judged:served:0.2"], engine["judged_loss:served:0.2"]) == (3, 1)


_NUMBERS = st.floats() | st.integers(-1, 3) | st.sampled_from([0.0, 0.5, 1.0])
_TEXTS = st.one_of(
    _NUMBERS.map(str),
    st.lists(_NUMBERS, max_size=3).map(lambda items: str(items).replace("inf", "Infinity").replace("nan", "NaN")),
    st.datetimes().map(str),
    st.text(max_size=8),
)
_PAIRS = st.tuples(st.sampled_from(list(EVENT_FIELDS)).map(str.encode), _TEXTS.map(str.encode) | st.binary(max_size=8))
_SETTINGS = [
    {"kind": "score", "max_age": "1h", "methods": ["split", "aci", "pid"], "alphas": [0.5]},
    {"kind": "loss", "budget": 0.5, "group_by": "y_true"},
    {"kind": "loss", "label_timeout": "1ms", "label_default": 0},
    {"kind": "curve", "grid": [0, 1], "alphas": [0.6], "judge_every": 1},
]


@pytest.mark.slow
@settings(max_examples=500)
@given(st.sampled_from(_SETTINGS), st.lists(st.lists(_PAIRS, min_size=1, max_size=5), min_size=1, max_size=6))
def test_any_entry_is_accounted_for_and_none_raises(config, events):
    one_by_one, at_once = Engine(**config), Engine(**config)
    flats = [[part for pair in event for part in pair] for event in events for _ in range(9)]
    entries = [[b"%d-0" % (1 + place), flat] for place, flat in enumerate(flats)]
    for entry in entries:
        one_by_one.consume([entry])
    for start in range(0, len(entries), 9):
        at_once.consume(entries[start : start + 9])
    fields = at_once.fields()
    assert one_by_one.fields() == fields  # which no NaN would pass
    if "label_timeout" not in config:
        resets = [change for change in at_once.changes if change.type == "reset"]
        assert fields["events"] + fields["rejected"] + fields["skipped"] + fields.get("duplicates", 0) + len(
            resets
        ) == len(entries)
