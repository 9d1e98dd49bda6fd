"""The worker measures one event at a time, and a service whole arrays. They must agree to the bit."""

import math

import numpy as np
import pytest
from librt.vecs import vec

from cpstream import scores
from cpstream.events.decoded import Forecast
from cpstream.events.measuring import class_scores, interval_score, interval_width
from cpstream.measures import MEASURES

OF_CLASSES = {
    "probability": scores.probability_score,
    "adaptive": scores.aps_score,
    "log_loss": scores.log_loss,
    "brier": scores.brier_score,
    "zero_one": scores.zero_one_loss,
}
OF_QUANTITIES = {
    "absolute": scores.residual_score,
    "squared": scores.squared_score,
    "above": scores.above_score,
    "below": scores.below_score,
    "quantile": scores.quantile_score,
}
CLASS_COUNTS = [*range(2, 20), 31, 64, 127, 128, 129, 257, 999, 1000]  # NumPy changes its way of adding at 8 and 128


def bits(numbers):
    return [float(number).hex() for number in numbers]


def probabilities(count):
    """Rows that are flat, peaked, tied, rounded to single precision, certain and uniform."""
    random = np.random.default_rng(count)
    tied = random.integers(3, size=(4, count)) + np.eye(count)[0]
    return np.vstack(
        [
            random.dirichlet([1] * count, 4),
            random.dirichlet([0.02] * count, 4),
            tied / tied.sum(axis=1, keepdims=True),
            random.dirichlet([1] * count, 4).astype(np.float32),
            np.eye(count)[-1],
            np.full(count, 1 / count),
        ]
    )


def quantities(measure):
    """Labels, limits and scales of many sizes, with some labels that equal a limit."""
    random = np.random.default_rng(0)
    labels, lower, upper = random.normal(size=(3, 2000)) * 10.0 ** random.integers(-8, 9, 2000)
    if measure != "quantile":
        upper = lower
    labels[:100] = lower[:100]
    labels[100:200] = upper[100:200]
    scale = np.where(random.random(2000) < 0.3, 1.0, random.lognormal(size=2000))
    forecasts = [Forecast(*row, vec[float]()) for row in np.column_stack([lower, upper, scale]).tolist()]
    return labels, [lower, upper] if measure == "quantile" else [lower], scale, forecasts


def test_every_measure_is_here():
    assert {*OF_CLASSES, *OF_QUANTITIES} == MEASURES.keys()


@pytest.mark.parametrize("measure", OF_CLASSES)
def test_class_scores(measure):
    for count in CLASS_COUNTS:
        probs = probabilities(count)
        ours = np.array([list(class_scores(measure, vec[float](row))) for row in probs.tolist()])
        assert ours.tobytes() == MEASURES[measure].scores(probs).tobytes(), count
        for labels in (probs.argmax(axis=1), probs.argmin(axis=1), np.full(len(probs), count // 2)):
            expected = bits(ours[np.arange(len(probs)), labels])
            assert bits(OF_CLASSES[measure](probs, labels)) == expected, count
            assert bits(OF_CLASSES[measure](np.asfortranarray(probs), labels)) == expected, count  # as a frame has them
            assert bits([OF_CLASSES[measure](probs[0], labels[0])]) == expected[:1], count


@pytest.mark.parametrize("measure", OF_QUANTITIES)
def test_interval_scores(measure):
    labels, prediction, scale, forecasts = quantities(measure)
    labels[-2:] = [-math.inf, math.inf]
    ours = [interval_score(measure, *event) for event in zip(forecasts, labels.tolist(), strict=True)]
    assert bits(ours) == bits(OF_QUANTITIES[measure](labels, *prediction, scale))


@pytest.mark.parametrize("measure", OF_QUANTITIES)
@pytest.mark.parametrize("threshold", [-0.3, 0.0, 0.7, 1e6, math.inf])
def test_interval_widths(measure, threshold):
    """These go by the plain formula. `scores` then moves each end by its rounding error."""
    _, prediction, scale, forecasts = quantities(measure)
    lower, upper = MEASURES[measure].interval(prediction[0], prediction[-1], threshold, scale)
    expected = np.where(upper - lower < math.inf, np.maximum(upper - lower, 0.0), math.nan)
    assert bits(interval_width(measure, forecast, threshold) for forecast in forecasts) == bits(expected)
