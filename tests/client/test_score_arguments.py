"""What `scores` and `stats` make of arrays as people have them, and the ends of an interval."""

import numpy as np
import pandas as pd
import pytest

from cpstream import scores, stats

INTERVALS = {
    "absolute": (scores.residual_score, scores.residual_interval),
    "squared": (scores.squared_score, scores.squared_interval),
    "above": (scores.above_score, scores.above_interval),
    "below": (scores.below_score, scores.below_interval),
    "quantile": (scores.quantile_score, scores.quantile_interval),
}
ERRORS = pd.Series(np.arange(1, 20) / 100)
PROBS = pd.DataFrame({"no": ERRORS, "yes": 1 - ERRORS})
ONES = pd.Series([1] * 19)


def test_an_interval_holds_the_value_that_gave_its_threshold():
    lower, upper = scores.residual_interval(0.9, scores.residual_score(0.2, 0.9))
    assert lower <= 0.2
    assert (lower, upper) == pytest.approx((0.2, 1.6), abs=1e-15)
    assert isinstance(lower, float)
    assert isinstance(upper, float)


@pytest.mark.parametrize("measure", INTERVALS)
@pytest.mark.parametrize("scaled", [False, True])
def test_an_interval_is_exact_to_the_last_bit(measure, scaled):
    score, interval = INTERVALS[measure]
    random = np.random.default_rng(0)
    truth, point = random.normal(size=(2, 20_000)) * 10.0 ** random.integers(-20, 20, (2, 20_000))
    truth[:10_000], point[:10_000] = random.normal(size=(2, 10_000)).round(2) + np.array([[0], [0.001]])
    scale = random.lognormal(0, 3, 20_000) if scaled else 1.0
    prediction = (point, point + 1) if measure == "quantile" else (point,)
    threshold = score(truth, *prediction, scale)

    lower, upper = interval(*prediction, threshold, scale)
    assert ((lower <= truth) & (truth <= upper)).all()
    for end, outwards in ((lower, -np.inf), (upper, np.inf)):
        if np.isfinite(end).all():
            assert (score(end, *prediction, scale) <= threshold).all()
            assert (score(np.nextafter(end, outwards), *prediction, scale) > threshold).all()


def test_a_column_beside_a_flat_array():
    column = np.array([[1.0], [2.0]])
    assert scores.residual_score([4, 8], column).tolist() == [3, 6]
    assert scores.quantile_score(column, [3, 3], [4, 4], scale=column).tolist() == [2, 0.5]
    assert scores.above_interval(column, 4, scale=[1, 2])[1].tolist() == pytest.approx([5, 10])
    assert scores.residual_score(column, column + 1).tolist() == [[1], [1]]
    assert scores.aps_score([[0.75, 0.25]] * 2, [[0], [1]], draw=[[1], [1]]).tolist() == [0, 1]


def test_a_column_of_probabilities_is_the_second_class():
    assert scores.probability_score([[0.25], [0.25]], [0, 1]).tolist() == [0.25, 0.75]
    assert scores.label_set([[0.25], [0.875]], 0.25).tolist() == [[True, False], [False, True]]


def test_a_probability_just_out_of_range_is_clipped():
    probs = [*PROBS.to_numpy(), [1.0000001, 0], [1.0001, -0.0001]]
    assert stats.split_threshold(scores.probability_score(probs, [1] * 21), 0.1) == 1
    assert scores.log_loss([1.0000001, -1e-7], 0) == 0
    with pytest.raises(ValueError, match="from 0 to 1"):
        scores.label_set([1.0002, 0], 0.5)


@pytest.mark.parametrize(
    "call",
    [
        lambda other: scores.residual_score(ERRORS, other),
        lambda other: scores.quantile_interval(ERRORS, other, 1),
        lambda other: scores.probability_score(PROBS, other),
        lambda other: scores.adaptive_score(PROBS, other),
        lambda other: scores.aps_score(PROBS, ONES, other),
        lambda other: scores.aps_set(PROBS, 0.5, other),
        lambda other: scores.false_negative_steps(ERRORS, other),
        lambda other: stats.split_threshold(ERRORS, 0.1, weights=other, max_weight=2),
        lambda other: stats.crc_threshold(ERRORS.to_frame(), [0], 0.5, weights=other, max_weight=2),
        lambda other: stats.hpd_threshold(ERRORS.to_frame(), [0], 0.5, weights=other, max_weight=2),
        lambda other: stats.lplus_mean(ERRORS, weights=other, max_weight=2),
        lambda other: stats.lplus_bound(ERRORS, weights=other, max_weight=2),
        lambda other: stats.lplus_probability(ERRORS, 0.5, weights=other, max_weight=2),
        lambda other: stats.decision_threshold(ERRORS, other, 0.1),
        lambda other: stats.ridge_conformal_set(PROBS, other, [0, 1], 0.1),
        lambda other: stats.full_conformal_set(PROBS, other, [0, 1], [1], lambda x, y: y, 0.1),
    ],
)
def test_the_same_index_in_another_order(call):
    with pytest.raises(ValueError, match="different positions of their index"):
        call(ONES[::-1])
    assert np.array_equal(call(ONES.set_axis(range(100, 119))), call(ONES.to_numpy()))


def test_durations_are_refused():
    durations = pd.to_timedelta(ERRORS, unit="s")
    with pytest.raises(ValueError, match=r"y_true holds durations.*convert"):
        scores.residual_score(durations, 0)
    with pytest.raises(ValueError, match=r"scores holds durations.*convert"):
        stats.split_threshold(durations, 0.1)
