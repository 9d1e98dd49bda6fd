"""The forms in which classifiers and their logs give predictions, labels and names, on every way in."""

import csv
import json
import math
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import logit

from cpstream import Calibrator, ConfigError
from cpstream.config import CalibratorConfig
from tests.ingest.test_known_cases import ERRORS, LABELS, SCORES, SECOND_CLASS, on, result
from tests.ingest.ways import ALL, FILES, rows_of
from tests.support.workers import toml

PAYLOADS = ["stream", *FILES, "Calibrator", "pandas"]
BY_NAME = [{"no": error, "yes": 1 - error} for error in ERRORS]
SCORED = [[{"label": "yes", "score": 1 - error}, {"label": "no", "score": error}] for error in ERRORS]


@on(ALL)
def test_logits(way):
    arrays = [[math.log(error) + 900, math.log(1 - error) + 900] for error in ERRORS]
    objects = [{"no": no, "yes": yes} for no, yes in arrays]
    assert result(way({"probs": arrays, "y_true": 1}, logits=True)) == (19, 0.18)
    assert result(way({"probs": logit(SECOND_CLASS).tolist(), "y_true": LABELS}, logits=True)) == (19, 0.18)
    assert result(way({"probs": objects, "y_true": "yes"}, logits=True, classes=["no", "maybe", "yes"])) == (19, 0.18)
    assert not way.said


@on(["stream", "Calibrator"])
def test_logits_at_their_extremes(way):
    probs = ["[1e308, -1e308]", "[0, -Infinity]", "-Infinity", "Infinity", "[-Infinity, -Infinity]"]
    fields = way({"probs": probs, "y_true": 0}, kind="loss", logits=True)
    assert (fields["n"], fields["mean"], fields["rejected"]) == ("4", "0.25", "1")


@on(ALL)
def test_a_probability_just_outside_its_range_is_clipped(way):
    probs = [[error, 1 - error] for error in ERRORS] + [[1.0000001, 0], [1, -0.0000001], [1.001, 0]]
    fields = way({"probs": probs, "y_true": 1})
    assert (*result(fields), fields["rejected"]) == (21, 1.0, "1")
    assert "set logits = true" in way.said


@on(ALL)
def test_one_probability_in_brackets(way):
    assert (result(way({"probs": [[error] for error in ERRORS], "y_true": 0})), way.said) == ((19, 0.18), "")


@on(ALL)
def test_a_list_of_labels_and_scores(way):
    assert result(way({"probs": SCORED, "y_true": "yes"})) == (19, 0.18)
    assert result(way({"probs": SCORED, "y_true": "yes"}, classes=["no", "yes"])) == (19, 0.18)
    assert result(way({"probs": [scored[:1] for scored in SCORED], "y_true": "yes"})) == (19, 0.18)
    assert not way.said
    assert way({"probs": [SCORED[0], SCORED[0] * 2, [{"label": "yes"}]], "y_true": "yes"})["rejected"] == "2"


def test_labels_and_scores_that_could_be_one_event_or_several():
    with pytest.raises(ValueError, match="a list of such lists"):
        Calibrator().record(probs=SCORED[0], y_true="yes")


@on(["stream"])
def test_positive_among_classes_that_each_event_orders_for_itself(way):
    way({"probs": SCORED, "y_true": "yes"}, kind="decision", methods=["ltt"], positive=1)
    assert "set classes, and name positive" in way.said


@on(["Calibrator"])
def test_a_class_that_is_only_sometimes_left_out_draws_no_warning(way):
    way({"probs": [{"no": 0.9}] * 9 + [{"yes": 0.9}] + [{"no": 0.9}] * 30, "y_true": "yes"})
    assert not way.said


@on(ALL)
def test_predicted_classes(way):
    settings = {"kind": "loss", "measure": "zero_one"}
    names = {"y_pred": "cat", "y_true": ["cat"] * 18 + ["dog"] * 2}
    assert way(names, **settings)["mean"] == "0.1"
    assert way(names, classes=["dog", "cat"], **settings)["mean"] == "0.1"
    assert way({"y_pred": 7.0, "y_true": [7] * 18 + [3] * 2}, **settings)["mean"] == "0.1"
    assert way(names, "dog", group_by="y_true", **settings)["mean"] == "1"
    assert not way.said
    assert way({"y_pred": [1, 0.73], "y_true": 1}, **settings)["rejected"] == "1"
    assert "a probability belongs in probs" in way.said


@on(ALL)
def test_a_predicted_class_waits_for_its_label(way):
    columns = {"id": [1, 2, 2, 1], "y_pred": ["cat", "cat", None, None], "y_true": [None, None, "dog", "cat"]}
    settings = {"kind": "loss", "measure": "zero_one", "label_timeout": "1h"}
    assert way(columns | {"time": time.time()}, classes=["cat", "dog"], **settings)["mean"] == "0.5"


@on(["stream"])
def test_a_predicted_class_needs_classes_to_wait(way):
    assert way({"id": [1], "y_pred": 1}, measure="zero_one", label_timeout="1h")["rejected"] == "1"
    assert "only if classes is set" in way.said


@on(ALL)
def test_only_a_label_that_may_be_a_class_is_told_to_set_classes(way):
    assert way({"y_pred": 1, "y_true": [1, "NaN", "n/a", "soon"]})["rejected"] == "3"
    assert way({"probs": [0.5, 0.5, 0.25], "y_true": [1, "NaN", "n/a"]})["rejected"] == "2"
    assert "need classes" not in way.said
    way({"probs": [0.5, 0.25], "y_true": [1, "cat"]})
    assert "need classes" in way.said


@on(ALL)
def test_an_id_and_a_group_of_several_fields(way):
    """Joined with no escapes, the first two ids would be one. Parts also serve as the group and the model."""
    columns = {
        "place": ["a/b", "a", "a%2Fb"] * 2,
        "day": ["c", "b/c", "c"] * 2,
        "model": 7,
        "y_pred": [1, 2, 3, None, None, None],
        "y_true": [None, None, None, 1.5, 2.25, 3],
        "time": time.time(),
    }
    names = {"id": ["place", "day"], "group": ["place", "model"]}
    settings = {"kind": "loss", "label_timeout": "1h", "fields": names}
    fields = way(columns, **settings)
    assert (fields["n"], fields["mean"], fields["duplicates"], way.said) == ("3", "0.25", "0", "")
    assert way(columns, "a%2Fb/7", **settings)["mean"] == "0.5"
    assert way(columns, "a%252Fb/7", **settings)["mean"] == "0"


@on(ALL)
def test_a_part_that_is_missing(way):
    columns = {"score": [1, 2, 3], "region": ["eu", "eu", None], "tier": [1, None, None]}
    assert way(columns, fields={"group": ["region", "tier"]})["n"] == "3"
    assert not way.said
    assert way(columns, "eu/1", fields={"group": ["region", "tier"]})["n"] == "1"


@on(ALL)
def test_a_one_hot_label(way):
    columns = {"probs": SECOND_CLASS, "lost": [1 - label for label in LABELS], "won": list(map(bool, LABELS))}
    assert result(way(columns, fields={"y_true": ["lost", "won"]})) == (19, 0.18)
    assert result(way(columns, fields={"y_true": ["lost", "won"]}, classes=[1, 2])) == (19, 0.18)
    assert result(way(columns, fields={"y_true": ["won", "lost"]}, classes=["lost", "won"])) == (19, 0.18)
    assert not way.said
    bad = {"probs": 0.25, "lost": [1, 1, 0, 0.5], "won": [0, 1, 0, 0.5]}
    assert way(bad, fields={"y_true": ["lost", "won"]})["n"] == "1"
    assert "must be 1, and the others 0" in way.said


def test_the_world_cup_by_settings_alone(real_data, cli, tmp_path):
    path = real_data / "world_cup.csv"
    chances = ["prob1", "probtie", "prob2"]
    outcomes = [f"{name}_outcome" for name in chances]
    with open(path) as file:
        rows = list(csv.DictReader(file))
    squares = [(float(row[name]) - float(row[f"{name}_outcome"])) ** 2 for row in rows for name in chances]
    settings = {"measure": "brier", "fields": {"probs": chances, "y_true": outcomes, "time": "date"}}
    (config := tmp_path / "settings.toml").write_text(toml({"m": settings}))
    replayed = json.loads(cli("replay", path, "--config", config, "--json").stdout)
    (calibrator := Calibrator(**settings)).record(pd.read_csv(path))
    for fields in (replayed, calibrator.state().fields):
        assert (int(fields["n"]), float(fields["mean"])) == (len(rows), pytest.approx(sum(squares) / 2 / len(rows)))


@on(ALL)
@pytest.mark.parametrize("spelled", [json.dumps, dict])
def test_a_path_into_a_field(spelled, way):
    outputs = [spelled({"predictions": [{"score": error}, {"score": 9}]}) for error in ERRORS]
    assert result(way({"out": outputs}, fields={"score": "out.predictions.0.score"})) == (19, 0.18)
    assert not way.said


@on(ALL)
def test_a_field_of_ours_that_a_path_leads_into(way):
    names = {"score": "group.error"}
    fields = way({"group": [{"error": error, "note": "x" * 200} for error in ERRORS]}, fields=names)
    assert (*result(fields), fields["groups"]) == (19, 0.18, "0")
    assert way({"score": SCORES, "group": "eu"}, "eu", fields={"group": "group.name"})["n"] == "19"


@on(PAYLOADS)
def test_a_path_through_json_text_in_a_payload(way):
    messages = [json.dumps({"body": json.dumps({"out": [[0, error]]})}) for error in ERRORS]
    assert result(way({"message": messages}, payload="message", fields={"score": "body.out.0.1"})) == (19, 0.18)


@on(["stream", "batch", "CSV", "JSON Lines"])
def test_a_path_into_json_text_that_is_too_deep(way):
    fields = way({"out": ["[1]", "[" * 5000 + "]" * 5000, "[oops"]}, fields={"score": "out.0"})
    assert (fields["n"], fields["rejected"], "nested more than 32 deep" in way.said) == ("1", "2", True)


def test_nested_values_as_pandas_and_parquet_save_them(cli, tmp_path):
    columns = {"probs": SCORED, "out": [{"labels": ["yes"]}] * 19}
    pq.write_table(pa.Table.from_pylist(rows_of(columns)), tmp_path / "a.parquet")
    (calibrator := Calibrator(fields={"y_true": "out.labels.0"})).record(pd.read_parquet(tmp_path / "a.parquet"))
    assert result(calibrator.state().fields) == (19, 0.18)
    pd.DataFrame({"probs": SCORED, "out": '{"labels": ["yes"]}'}).to_csv(tmp_path / "a.csv")
    for name in ("a.parquet", "a.csv"):
        replayed = cli("replay", tmp_path / name, "--field", "y_true=out.labels.0", "--json")
        assert result(json.loads(replayed.stdout)) == (19, 0.18)


def long_ids(first):
    ids = [first + k for k in range(20)] * 2
    return {"id": ids, "y_pred": [0] * 20 + [None] * 20, "y_true": [None] * 20 + [1] * 20, "time": time.time()}


@on([name for name in ALL if name != "pandas"])  # which has no type for such integers
@pytest.mark.parametrize("first", [10**20, 2**127, -(2**63) - 20])
def test_ids_of_over_64_bits(first, way):
    fields = way(long_ids(first), label_timeout="1h")
    assert (fields["n"], fields["duplicates"]) == ("20", "0")


@on(PAYLOADS)
@pytest.mark.parametrize("spelled", [json.dumps, dict])
def test_ids_of_over_64_bits_in_a_payload(spelled, way):
    fields = way({"message": list(map(spelled, rows_of(long_ids(10**20))))}, label_timeout="1h", payload="message")
    assert (fields["n"], fields["duplicates"]) == ("20", "0")


def test_an_argument_wins_over_the_parts_in_a_frame():
    calibrator = Calibrator(payload="message", fields={"group": ["a", "b"]})
    row = {"loss": 0.5, "a": 1, "b": 2}
    calibrator.record({"message": [row]}, group="x")
    calibrator.record(pd.DataFrame([row]), group="x")
    calibrator.record(pd.DataFrame([row, row | {"a": np.nan, "b": np.nan}]))
    assert (calibrator.state("x").n, calibrator.state("1/2").n) == (2, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kind": "curve", "label_timeout": "1h"}, "send a curve once its labels are known"),
        ({"kind": "curve", "logits": True}, "logits applies only to kind"),
        ({"measure": "absolute", "logits": True}, "logits applies only to a measure of probs"),
        ({"fields": {"model": ["a", "b"]}}, "id, group, y_true and probs may be 2 to 1000 names"),
        ({"fields": {"id": ["a", "a"]}}, "twice"),
        ({"fields": {"y_true": ["a", "b"], "probs": ["a", "c"]}}, "twice"),
        ({"fields": {"y_true": ["a", "b"]}, "classes": [1, 2, 3]}, "y_true over 2 names, and there are 3 classes"),
        ({"fields": {"y_true": ["a", "b"], "probs": ["c", "d", "e"]}}, "y_true over 2 names, and there are 3"),
    ],
)
def test_settings_that_are_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        CalibratorConfig.of(settings)


def test_settings_that_have_no_effect():
    idle = {"retire_after": "5m", "max_pending": 10}
    assert CalibratorConfig.of(idle).warnings() == [
        "retire_after has no effect without max_models above 1",
    ]
    assert CalibratorConfig.of(idle | {"max_models": 2, "label_timeout": "1h"}).warnings() == []
