"""Classes are matched by name wherever there are names, on every way in."""

import numpy as np
import pandas as pd
import pytest

from cpstream import Calibrator, Client
from tests.ingest.test_known_cases import ERRORS, on, record, result  # noqa: F401
from tests.ingest.ways import ALL, FILES, STREAMS
from tests.support.storing import Owner

RIGHT = [1 - error for error in ERRORS]
BY_NAME = [{"no": error, "yes": 1 - error} for error in ERRORS]
ZERO_ONE = {"kind": "loss", "measure": "zero_one"}


@pytest.mark.parametrize(
    ("columns", "classes", "label"), [([1, 0], [0, 1], 0), (["p_dog", "p_cat"], ["cat", "dog"], "cat")]
)
def test_a_frames_columns_in_another_order_than_classes(record, columns, classes, label):  # noqa: F811
    probs = pd.DataFrame(np.column_stack([ERRORS, RIGHT]), columns=columns)
    assert result(record({"classes": classes}, probs=probs, y_true=[label] * 19)) == (19, 0.18)


@pytest.mark.parametrize("worker_is_known", [True, False])
def test_a_frame_whose_columns_are_the_classes_from_one(server, worker_is_known):
    labels = np.arange(1000) % 3 + 1
    probs = pd.DataFrame(np.where(labels[:, None] == [1, 2, 3], 0.9, 0.05), columns=np.array([1, 2, 3]))
    if worker_is_known:
        owner = Owner(server.url, kind="score").catch_up()
    with Client(server.url) as client:
        client.record("m", probs=probs, y_true=labels)
    if not worker_is_known:
        owner = Owner(server.url, kind="score")
    owner.catch_up()
    assert result(server.client.hgetall("cpstream:{m}:current")) == (1000, 0.1)


@on(ALL)
def test_a_column_for_each_class(way):
    columns = {"p_dog": ERRORS, "p_cat": RIGHT, "y_true": "cat"}
    assert result(way(columns, classes=["cat", "dog"], fields={"probs": ["p_dog", "p_cat"]})) == (19, 0.18)


@on(ALL)
@pytest.mark.parametrize("label", ["Yes", '"yes"'])
def test_a_label_that_is_spelled_otherwise(way, label):
    assert result(way({"probs": BY_NAME, "y_true": label})) == (19, 0.18)
    assert result(way({"probs": RIGHT, "y_true": label}, classes=["no", "yes"])) == (19, 0.18)
    assert not way.said


def test_a_spelling_that_two_classes_share_means_neither():
    calibrator = Calibrator(kind="score", classes=["us", "US"])
    calibrator.record(probs=[[0.5, 0.5]] * 3, y_true=["us", "US", "Us"], errors="count")
    assert (calibrator.state().n, calibrator.state().fields["rejected"]) == (2, "1")


@on(ALL)
def test_two_columns_that_spell_a_class_differently(way):
    columns = {"y_pred": ["PASS"] * 19, "y_true": "pass"}
    assert "set classes" in way.refusal(columns, **ZERO_ONE)
    assert way(columns, classes=["pass", "fail"], **ZERO_ONE)["mean"] == "0"


@on([*STREAMS, *FILES, "Calibrator"])
def test_labels_that_are_never_among_the_classes(way):
    assert "set classes" in way.refusal({"probs": BY_NAME * 3, "y_true": "positive"})


@on(ALL)
@pytest.mark.parametrize("classes", [[1, 2, 3], [-1, 1]])
def test_classes_that_are_not_numbered_from_zero(way, classes):
    labels = classes * 10
    rest = 0.1 / (len(classes) - 1)
    columns = {"y_true": labels, "probs": [[0.9 if one == label else rest for one in classes] for label in labels]}
    assert (result(way(columns, classes=classes)), way.said) == ((len(labels), 0.1), "")
    assert "the setting classes" in way.refusal(columns)


@on(ALL)
def test_the_top_label_alone_of_two_classes(way):
    tops = [[{"label": "POS", "score": 0.9}]] * 15 + [[{"label": "NEG", "score": 0.6}]] * 4
    assert result(way({"probs": tops, "y_true": "POS"}, classes=["NEG", "POS"])) == (19, 0.6)


@on(ALL)
def test_a_predicted_class_wins_over_the_probability(way):
    assert way({"y_pred": [1] * 3, "probs": 0.35, "y_true": 1}, **ZERO_ONE)["mean"] == "0"


@on(ALL)
def test_a_decision_is_wrong_where_its_class_is(way):
    columns = {"certainty": 0.9, "y_pred": "cat", "y_true": ["cat", "cat", "cat", "dog"]}
    columns["served"] = 0.5
    fields = way(columns, kind="decision", methods=["ltt"])
    assert (fields["judged:served:0.1"], fields["judged_loss:served:0.1"]) == ("4", "1")


@on([*STREAMS, *FILES, "Calibrator"])
def test_one_probability_where_positive_is_the_first_class(way):
    settings = {"kind": "decision", "methods": ["ltt"], "positive": "fraud"}
    assert way({"probs": ERRORS, "y_true": "ok"}, classes=["ok", "fraud"], **settings)["n"] == "19"
    assert "send both numbers" in way.refusal({"probs": ERRORS, "y_true": "ok"}, classes=["fraud", "ok"], **settings)


@on(["stream", "Calibrator"])
def test_the_adaptive_measure_needs_a_distribution(way):
    fields = way({"probs": [[0.9] * 4, [0.25] * 4], "y_true": 0}, measure="adaptive")
    assert (fields["n"], fields["rejected"]) == ("1", "1")
