"""The sentences of `status NAME`, from the hashes of real calibrators."""

import pickle
import re

import numpy as np
import pytest

from cpstream import Calibrator
from cpstream.client.reports import Report
from cpstream.client.sentences import status
from cpstream.client.state import View

CERTAINTY = np.random.default_rng(0).random(5000)
DECISION = {"kind": "decision", "alphas": [0.05], "window": 5000, "judge_every": 1000}


def explained(calibrator):
    return "\n".join(each.text for each in status(Report(View.parse("m", calibrator.state().fields), None)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("settings", "events", "said", "unsaid"),
    [
        ({}, {"loss": [0.5] * 3}, ["`warming`", "needs 9 observations, and has 3", "--warm"], "raise"),
        ({"window": 5}, {"loss": [0.5] * 3}, ["more than the setting `window` allows"], "Wait"),
        ({"window": 5}, {"loss": [0.5] * 9}, ["`stalled`", "more than the setting `window` allows"], "max_age"),
        ({"max_age": "1m"}, {"loss": 0.5, "time": [1] * 20 + [999]}, ["`stalled`", "and has 1", "max_age"], "allows"),
        ({"kind": "score", "window": 20}, {"score": [np.inf] * 20}, ["`stalled`", "scores are +∞"], "needs"),
        (DECISION, {"certainty": CERTAINTY, "loss": 1}, ["`stalled`", "wrong too often"], "max_weight"),
        (
            DECISION | {"max_weight": 20},
            {"certainty": CERTAINTY, "loss": CERTAINTY < 0.8, "weight": 1},
            ["`stalled`", "no case is acted on", "cause is `max_weight`", "5,000 observations count as 250"],
            "wrong too often",
        ),
        (
            DECISION | {"max_weight": 20},
            {"certainty": CERTAINTY, "loss": 1, "weight": 20},
            ["wrong too often"],
            "max_weight",
        ),
    ],
)
def test_why_a_threshold_is_infinite(settings, events, said, unsaid):
    calibrator = Calibrator(**settings)
    calibrator.record(**events)
    text = explained(calibrator)
    assert [words for words in said if words not in text] == [], text
    assert unsaid not in text


def test_the_count_of_holdout_data_follows_the_window(rng):
    calibrator = Calibrator(window=40, drift=False)
    is_holdout = []
    for step in range(150):
        warm = rng.random() < 0.5
        count = rng.choice([1, 1, 2, 7, 45])
        calibrator.record(loss=[0.5] * count, warm=warm)
        is_holdout += [warm] * count
        if step % 7 == 0:
            calibrator = pickle.loads(pickle.dumps(calibrator))
        if step % 31 == 0:
            calibrator.record(reset=1)
            is_holdout = []
        assert int(calibrator.state().fields["holdout"]) == sum(is_holdout[-40:])

    calibrator.record(loss=[0.5] * 40, warm=True)
    calibrator.record(loss=[0.5] * 10)
    assert "holdout data is 30 of them (75%)" in explained(calibrator)


def test_it_gives_the_bound_and_says_when_health_has_had_nothing_to_judge():
    calibrator = Calibrator(max_loss=2)
    calibrator.record(loss=[0.5] * 30)
    assert "too early to tell" in explained(calibrator)
    assert f"Its L+ bound is {calibrator.state().lplus_bound:.4g}." in explained(calibrator)

    calibrator.record(loss=[0.5] * 30 + [3])
    assert "too early" not in explained(calibrator)
    assert "Its L+ bound is +∞, since max_loss is exceeded by 1 observation." in explained(calibrator)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ({"y_true": 30}, ["breaking its promise", "% of cases fell outside their interval", "cpstream rebuild m"]),
        ({"y_true": 0}, ["`collapsed`", "leak"]),
        ({"served": 0.01}, ["Services use 0.01 on average, but", "mend the services' look-up"]),
        ({"y_true": "n/a"}, ["can't be judged", "`not_a_number`"]),
    ],
)
def test_a_fault_is_told_with_its_onset_and_its_remedy(fault, said):
    calibrator = Calibrator(kind="score", window=10_000)
    errors = np.random.default_rng(0).normal(size=3500)
    calibrator.record(y_pred=0, y_true=errors[:3000], time=range(3000))
    calibrator.record({"y_pred": 0, "y_true": errors[3000:], "time": range(3000, 3500)} | fault, errors="count")
    text = explained(calibrator)
    assert [words for words in [*said, "What to do: "] if words not in text] == [], text
    assert re.search("The trouble began at 1970-01-01T00:(49|50)", text), text
