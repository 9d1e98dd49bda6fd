import math
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from cpstream import Calibrator, ConfigError, Lookup, NotFound, scores

BIG = [2**60 + 1, 2**60 + 2, None]
START = datetime(2026, 1, 1, tzinfo=UTC)


def test_settings_may_be_python_and_numpy_values():
    classes = np.array(["cat", "dog"])
    calibrator = Calibrator(window=np.int64(50), alphas=(0.2,), max_age=timedelta(hours=1), classes=classes)
    calibrator.record(probs=0.75, y_true=classes, time=[START, START + timedelta(hours=2)])
    assert (calibrator.state().n, calibrator.state().mean) == (1, 0.25)
    with pytest.raises(ConfigError, match="did you mean window"):
        Calibrator(windows=5)


def test_look_ups():
    calibrator = Calibrator(kind="score", max_models=2)
    calibrator.record(score=range(1, 20), group=["small"] * 3 + ["big"] * 16, model="v1")
    calibrator.record(score=range(101, 120), model="v2", warm=True)
    assert (calibrator.threshold(), calibrator.threshold(group="big"), calibrator.threshold(model="v2")) == (
        18,
        19,
        118,
    )
    assert calibrator.lookup(group="small") == Lookup(math.inf, "none", "too_little_data", 0)
    assert calibrator.lookup(group="new", fallback=True) == Lookup(18, "pooled", "unknown_group", 0)
    assert (calibrator.p_value(18), calibrator.p_value(3, "small"), calibrator.p_value(3, "new")) == (0.15, 0.5, 1)
    assert calibrator.state(model="v2").fields["judged:split:0.1"] == "0"
    calibrator.record(cp_promote="v2")
    assert (calibrator.state().model, calibrator.threshold(), calibrator.threshold(model="v1")) == ("v2", 118, 18)
    for wrong, listed in (({"model": "v3"}, "'v1', 'v2'"), ({"alpha": 0.2}, "split at 0.1")):
        with pytest.raises(NotFound, match=listed):
            calibrator.threshold(**wrong)


def test_a_threshold_for_each_class():
    calibrator = Calibrator(kind="score", classes=["cat", "dog", "eel"], group_by="y_true")
    calibrator.record(probs=[0.75, 0.25, 0], y_true=["cat", "dog"] * 9)
    assert calibrator.class_thresholds().tolist() == [0.25, 0.75, math.inf]
    assert scores.label_set([0.7, 0.3, 0], calibrator.class_thresholds(default=0)).tolist() == [False, True, False]
    with pytest.raises(NotFound, match="group_by"):
        Calibrator().class_thresholds(classes=2)


@pytest.mark.parametrize(
    ("settings", "earlier", "bad", "cause"),
    [
        ({}, {"loss": 0.5}, {"loss": [0.1, math.nan, "high"]}, "row 1 can't be used, nor can 1 more"),
        ({}, {"loss": 0.5}, {"reset": [1, 0], "loss": [None, "high"]}, "row 1 .* not a number"),
        ({}, {"id": [1, 2], "probs": [[0.5, 0.5]] * 2}, {"id": [1, 2], "y_true": [0, 0.5]}, "row 1 .* not an index"),
        ({}, {"id": [1, 2], "y_true": [0, 0.5]}, {"id": [1, 2], "probs": [[0.5, 0.5]] * 2}, "row 1 .* index"),
        ({}, {"id": [1, 2], "y_pred": [0, math.inf]}, {"id": [1, 2], "y_true": [0, math.inf]}, "row 1 .* infinite"),
        ({"max_pending": 3}, {"id": [1, 2], "y_pred": 0}, {"id": [3, 4], "y_pred": 0}, "row 1 .*max_pending"),
    ],
)
def test_a_bad_row_raises_and_changes_nothing_unless_it_is_to_be_counted(settings, earlier, bad, cause):
    calibrator, twin = (Calibrator(label_timeout="1h", **settings) for _ in range(2))
    for one in (calibrator, twin):
        one.record(**earlier, time=1)
    with pytest.raises(ValueError, match=cause):
        calibrator.record(**bad, time=2)
    assert calibrator.state() == twin.state()
    for one in (calibrator, twin):
        one.record(**bad, time=2, errors="count")
    assert calibrator.state() == twin.state()
    assert int(calibrator.state().fields["rejected"]) > 0


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"los": 1}, TypeError, "not an event field"),
        ({"table": [1, 2]}, TypeError, "mapping of columns"),
        ({"table": {"error": [1]}}, ValueError, "none of the table's columns.*error"),
        ({"table": {"Loss": [1], "LOSS": [2]}}, ValueError, "twice"),
        ({"loss": np.zeros((2, 2))}, ValueError, "flat sequence"),
        ({"loss": 1, "errors": "ignore"}, ValueError, "errors must be"),
    ],
)
def test_the_callers_mistakes(arguments, error, cause):
    with pytest.raises(error, match=cause):
        Calibrator().record(**arguments)


def test_no_events_are_no_mistake():
    calibrator = Calibrator()
    calibrator.record(loss=[])
    calibrator.record(probs=np.empty((0, 3)), y_true=[])
    calibrator.record(pd.DataFrame({"loss": [0.5], "group": ["a"]}).iloc[:0])
    assert calibrator.state().events == 0


@pytest.mark.parametrize(
    ("settings", "events", "hint"),
    [
        ({"max_age": "1h"}, {"loss": [1, 1]}, "events have no time"),
        ({}, {"loss": [1, 1], "model": ["v1", "v2"]}, "several models share one window"),
        ({}, {"reset": [1, 0], "loss": 1, "model": ["v1", "v2"]}, "events are skipped"),
    ],
)
def test_a_likely_mistake_is_pointed_out_once(settings, events, hint):
    calibrator = Calibrator(**settings)
    with pytest.warns(UserWarning, match=hint) as caught:
        calibrator.record(**events) or calibrator.record(**events)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"Group": pd.array(BIG, "Int64"), "loss": pd.array([0.25, 0.5, 1], "Float32"), "x": "?"}),
        pd.DataFrame({"group": pd.Categorical(pd.array(BIG, "UInt64")), "loss": [0.25, 0.5, 1]}, index=[5, 3, 1]),
        pd.DataFrame({"group": pd.array(BIG, "int64[pyarrow]"), "loss": pd.array([0.25, 0.5, 1], "double[pyarrow]")}),
        pd.DataFrame({"group": pd.Categorical([*map(str, BIG[:2]), None]), "loss": ["0.25", 0.5, True]}),
        pl.DataFrame({"group": pl.Series(BIG, dtype=pl.UInt64), "loss": pl.Series([0.25, 0.5, 1], dtype=pl.Float32)}),
        pl.DataFrame({"group": pl.Series([*map(str, BIG[:2]), None], dtype=pl.Categorical), "loss": [0.25, 0.5, 1.0]}),
        pa.table({"group": pa.chunked_array([BIG[:1], BIG[1:]]), "loss": [0.25, 0.5, 1]}),
        pa.record_batch({"group": pa.array(BIG).dictionary_encode(), "loss": [0.25, 0.5, 1]}),
    ],
)
def test_frames_with_nullable_categorical_and_64_bit_columns(frame):
    (calibrator := Calibrator()).record(frame)
    assert [calibrator.state(group).mean for group in BIG] == [0.25, 0.5, 1.75 / 3]
    assert calibrator.state().fields["groups"] == "2"


@pytest.mark.parametrize(
    "probs",
    [
        pd.Series([np.array([0.25, 0.75]), [1, 0], np.nan]),
        pd.Series([0.75, 0, None], dtype="Float64"),
        pl.Series([[0.25, 0.75], [1, 0], None], dtype=pl.Array(pl.Float32, 2)),
        pl.Series([{"a": 0.25, "b": 0.75}, {"a": 1.0, "b": None}, None]),
        pa.array([[0.75], [0], None]),
        pa.array([[("b", 0.75), ("a", 0.25)], [("a", 1)], None], pa.map_(pa.string(), pa.float64())),
    ],
)
def test_probs_in_each_type_of_column(probs):
    calibrator = Calibrator(classes=["a", "b"])
    calibrator.record({"probs": probs, "y_true": pd.Categorical(["b", "a", "a"])}, errors="count")
    assert (calibrator.state().mean, calibrator.state().fields["rejected:no_value"]) == (0.125, "1")


@pytest.mark.parametrize(
    "times",
    [
        pd.Series(pd.to_datetime(["2026-01-01 00:00", "2026-01-02 00:00", None])),
        pd.Series(pd.to_datetime(["2026-01-01 01:00", "2026-01-02 01:00", None]).tz_localize("Europe/Paris")),
        pl.Series([START.date(), (START + timedelta(days=1)).date(), None]),
        pl.Series([START, START + timedelta(days=1), None], dtype=pl.Datetime("ns", "UTC")).dt.convert_time_zone("EST"),
        pa.array([1767225600 * 10**9, 1767312000 * 10**9, None], pa.timestamp("ns", "Asia/Tokyo")),
    ],
)
def test_times_in_each_type_of_column(times):
    for count in (2, 3):  # without its gap, and with it
        (calibrator := Calibrator(max_age="1h")).record({"time": times[:count], "loss": 0.5})
        assert (calibrator.state().n, calibrator.state().updated_at) == (count - 1, 1767312000)


def test_columns_that_differ_only_in_letter_case():
    calibrator = Calibrator(fields={"probs": ["a", "A"]})
    calibrator.record(pd.DataFrame({"A": [0.75], "a": [0.25], "probs": "?"}), y_true=1)
    assert calibrator.state().mean == 0.25


def test_our_own_names_work_under_settings_for_someone_elses_stream():
    calibrator = Calibrator(stream="app", fields={"loss": "err"})
    calibrator.record(loss=0.25)
    calibrator.record({"err": [0.75], "loss": [9]})
    assert calibrator.state().mean == 0.5


def test_it_keeps_no_hold_on_the_callers_arrays():
    losses, calibrator = np.full(30, 0.5), Calibrator()
    calibrator.record(loss=losses)
    losses[:] = 1
    assert (calibrator.threshold(), calibrator.state().mean) == (0.5, 0.5)
