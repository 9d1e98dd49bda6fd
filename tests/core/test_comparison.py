"""A model against the live one."""

import math
import pickle

import numpy as np
import pytest
from scipy.optimize import brentq

from cpstream import Calibrator, backtest
from cpstream.monitors.comparison import Comparison


def two_models(**settings):
    return Calibrator(**{"kind": "score", "methods": ["split"], "window": 100, "max_models": 2} | settings)


def shadow(calibrator, count, **columns):
    """Each column is a pair: the live model's, and the new one's."""
    both = {name: [each[i] for i in range(count) for each in pair] for name, pair in columns.items()}
    calibrator.record(model=["old", "new"] * count, **both)
    return calibrator.state(model="new")


def slow_interval(cases, confidence=0.95):
    """From (is_new, loss, weight), by solving for where the e-process reaches 1/(1 − confidence)."""
    periods, sides = [], ([], [])
    for is_new, loss, weight in cases:
        sides[is_new].append((loss, weight))
        weights = np.array([weight for _, weight in sides[0]])
        if not is_new and weights.sum() ** 2 / (weights**2).sum() >= 50:
            periods += [[np.array(side).T for side in sides]] if sides[1] else []
            sides = ([], [])
    h = np.array([1 / (1 / old[1].sum() + 1 / new[1].sum()) for old, new in periods])
    d = np.array([np.average(new[0], weights=new[1]) - np.average(old[0], weights=old[1]) for old, new in periods])
    floor = 0.0
    for share, (old, new) in zip(h, periods, strict=True):
        if abs(old.shape[1] - new.shape[1]) > 1:
            losses, weights = np.hstack([old, new])
            variance = np.cov(losses, aweights=weights, bias=True)
            floor += share**2 * variance * sum((side[1] ** 2).sum() / side[1].sum() ** 2 for side in (old, new))
    mean, n = np.average(d, weights=h), len(h)

    def log_evidence(mu):
        total, squares = h @ (d - mu), ((h * (d - mu)) ** 2).sum()
        squares += max(floor - ((h * (d - mean)) ** 2).sum(), 0)
        left = 1 - total**2 / ((n + 4) * squares)
        return math.log(4 / (n + 4)) / 2 - n / 2 * math.log(left) + math.log(1 - confidence)

    return brentq(log_evidence, -1e3, mean, xtol=1e-14), mean, brentq(log_evidence, mean, 1e3, xtol=1e-14)


@pytest.mark.parametrize("seed", range(6))
def test_the_interval_is_the_slow_one_whatever_the_batches_and_restarts(seed):
    random, count = np.random.default_rng(seed), 3000
    is_new = np.arange(count) % 2 if seed < 2 else 1 * (random.random(count) < 0.1)
    losses = random.lognormal(size=count) * (1 + is_new)
    weights = random.choice([1.0, 3.0], count) if seed % 2 else np.ones(count)
    calibrator = two_models(max_weight=3)
    calibrator.record(score=[0, 0], model=["old", "new"], warm=True)
    for part in np.split(np.arange(count), np.sort(random.choice(range(1, count), 5, replace=False))):
        calibrator.record(score=losses[part], weight=weights[part], model=np.where(is_new[part], "new", "old"))
        calibrator = pickle.loads(pickle.dumps(calibrator))
    state = calibrator.state(model="new")
    expected = slow_interval(zip(is_new, losses, weights, strict=True))
    assert (state.difference_low, state.difference, state.difference_high) == pytest.approx(expected, rel=1e-9)
    assert state.verdict == ("worse" if expected[0] > 0 else "undecided")


def test_holdout_data_counts_for_nothing():
    random, calibrator = np.random.default_rng(0), two_models(window=10_000)
    calibrator.record(score=[1], model="old")
    calibrator.record(score=np.zeros(6000), model="new", warm=True)
    assert calibrator.state(model="new").compared == 0
    state = shadow(calibrator, 1000, score=(random.random(1000), 1.33 * random.random(1000)))
    assert (state.verdict, calibrator.state().verdict) == ("worse", None)
    fields = state.fields
    assert float(fields["compared_loss"]) - float(fields["compared_live_loss"]) == pytest.approx(state.difference)


def test_a_backtest_reports_the_verdict():
    scores = np.random.default_rng(0).random((1000, 2)) * [1, 2]
    result = backtest({"score": scores.ravel(), "model": ["old", "new"] * 1000}, kind="score", max_models=2)
    assert "'new' is worse than 'old': its mean score differs by +0.4" in repr(result)


def test_no_verdict_before_the_tenth_period():
    calibrator, noise = two_models(), np.random.default_rng(0).random(500)
    assert shadow(calibrator, 499, score=(noise + 9, noise)).difference_high == math.inf
    assert shadow(calibrator, 1, score=([9], [0])).verdict == "better"


@pytest.mark.parametrize(
    ("measure", "event", "by", "loss"),
    [
        ("absolute", {"y_pred": 7, "scale": 5}, "absolute error", 3),
        ("squared", {"y_pred": 7, "scale": 5}, "squared error", 9),
        ("above", {"y_pred": 7}, "pinball loss", 0.9 * 3),
        ("below", {"y_pred": 7}, "pinball loss", 0.1 * 3),
        ("quantile", {"y_lower": 4, "y_upper": 8, "scale": 2}, "interval score", 4 + 20 * 2),
        (None, {"y_lower": 4, "y_upper": 12}, "interval score", 8),
        (None, {"probs": [0.75, 0.25], "y_true": 1}, "brier score", 0.5625),
    ],
)
def test_the_loss_is_one_that_a_better_model_has_less_of(measure, event, by, loss):
    columns = {name: ([value] * 50,) * 2 for name, value in ({"y_true": 10} | event).items()}
    fields = shadow(two_models(measure=measure), 50, **columns).fields
    assert (fields["compared_by"], float(fields["compared_loss"])) == (by, pytest.approx(loss))


def test_losses_of_different_names_are_never_compared():
    calibrator = two_models()
    for _ in range(12):
        calibrator.record(y_true=[0] * 50, y_pred=[1] * 50, model="old")
        calibrator.record(y_true=[0] * 50, y_lower=[-1] * 50, y_upper=[1] * 50, model="new")
    assert calibrator.state(model="new").compared == 0


def test_more_infinite_losses_are_never_better():
    noise = np.random.default_rng(0).random(1000)
    state = shadow(two_models(), 1000, score=(noise + 1, np.where(noise < 0.01, math.inf, noise)))
    assert (state.difference_high < 0, state.verdict) == (True, "undecided")
    assert float(state.fields["compared_infinite"]) == pytest.approx((noise < 0.01).mean(), rel=0.01)


def test_decisions_are_compared_only_once_both_windows_are_full():
    random = np.random.default_rng(0)
    calibrator = two_models(kind="decision", methods=["ltt"], window=1000)
    certainty = random.random(3000)
    loss = 1.0 * (random.random(3000) > certainty**0.3)
    assert shadow(calibrator, 990, certainty=(certainty, certainty), loss=(loss, loss)).compared == 0
    state = shadow(calibrator, 3000, certainty=(certainty, random.random(3000)), loss=(loss, loss))
    assert (state.verdict, state.fields["compared_by"]) == ("worse", "share turned away")


@pytest.mark.parametrize(
    ("command", "other", "starts_again"),
    [({"cp_promote": "new"}, "old", True), ({"reset": 1}, "new", True), ({"cp_promote": "old"}, "new", False)],
)
def test_it_starts_again_at_a_reset_or_a_new_live_model(command, other, starts_again):
    calibrator = two_models()
    shadow(calibrator, 100, score=(range(100), range(100)))
    calibrator.record(**command)
    assert (calibrator.state(model=other).compared == 0) == starts_again


def verdict_of(periods, random, effect=0.0):
    """The first verdict, if any, after periods with these numbers of cases. Only their means matter."""
    comparison = Comparison()
    for size in periods:
        for is_live in (True, False):
            mean = random.normal(effect * (not is_live), size**-0.5)
            comparison.side("score", is_live).add(mean, 0.0, 0.0, size)
        comparison.close_period()
        if (verdict := comparison.fields(0.95)["verdict"]) != "undecided":
            return verdict
    return None


@pytest.mark.parametrize("periods", [[50] * 30 + [3000] * 30, [50] * 12 + [20_000], [50] * 60], ids=len)
def test_equal_models_seldom_get_a_verdict_however_uneven_the_traffic(periods):
    random = np.random.default_rng(0)
    assert np.mean([verdict_of(periods, random) is not None for _ in range(400)]) <= 0.05


def test_a_worse_model_is_found_under_uneven_traffic():
    random = np.random.default_rng(0)
    assert {verdict_of([50] * 30 + [3000] * 30, random, effect=0.1) for _ in range(20)} == {"worse"}


def test_an_overconfident_copy_is_worse():
    random = np.random.default_rng(0)
    probs = random.dirichlet([1] * 5, 3000)
    labels = [random.choice(5, p=row) for row in probs]
    state = shadow(two_models(), 3000, probs=(probs, np.eye(5)[probs.argmax(axis=1)]), y_true=(labels, labels))
    assert state.verdict == "worse"


def test_a_canary_that_fails_on_its_hardest_cases_is_never_better():
    scores = np.random.default_rng(0).random(6000)
    is_new = np.arange(6000) % 2 == 1
    calibrator = two_models()
    scores[is_new & (scores > 2 / 3)] = math.nan
    calibrator.record(score=scores, model=np.where(is_new, "new", "old"), errors="count")
    state = calibrator.state(model="new")
    assert (state.difference_high < 0, state.verdict, state.fields["verdict_cause"]) == (True, "undecided", "rejected")
    assert "rejected" in repr(state)


def test_a_canary_whose_label_has_leaked_is_never_better():
    labels = np.random.default_rng(0).normal(size=3000)
    state = shadow(
        two_models(), 3000, y_true=(labels, labels), y_pred=(np.zeros(3000), labels * (np.arange(3000) > 2000))
    )
    assert (state.health, state.verdict, state.fields["verdict_cause"]) == ("collapsed", "undecided", "collapsed")
