import math

import numpy as np
import pytest

from cpstream import codec
from cpstream.containers import SortedValues
from cpstream.store import migrate
from tests.methods.simulation import (
    cold_offer,
    method,
    pinball,
    real_streams,
    synthetic_streams,
    thresholds,
    worst_stretch,
)
from tests.support.slow_methods import SlowAci, SlowAuto, SlowPid

TWINS = {"aci": SlowAci, "pid": SlowPid, "auto": SlowAuto}
each_method = pytest.mark.parametrize("name", TWINS)


def troubled(seed):
    """Drift, a shift, an outlier, ties, a steady rise and infinite scores, one after another."""
    random = np.random.default_rng(seed)
    parts = [
        random.normal(size=300) + 3 * np.sin(np.arange(300) / 30),
        np.append(1e9, 10 + random.normal(size=150)),
        random.exponential(size=250) * (random.random(250) < 0.05),
        np.arange(400.0) ** 2,
        random.choice([-math.inf, 0.0, 1.0, 2.5, math.inf], 200, p=[0.05, 0.3, 0.3, 0.3, 0.05]),
    ]
    return np.concatenate(parts).tolist()


def in_order(scores):
    return SortedValues(np.array(scores, dtype=float))


def run(name, scores, alpha=0.1, **settings):
    return thresholds(method(name, alpha), scores, **settings)


def cost(name, scores, alpha, lag=0):
    """The pinball loss, as a multiple of `split`'s."""
    ours, split = (pinball(scores, run(each, scores, alpha, lag=lag), alpha) for each in (name, "split"))
    return ours / split


@each_method
@pytest.mark.parametrize(
    ("alpha", "window", "lag"), [(0.1, 49, 0), (0.1, 9, 5), (0.02, 120, 30), (0.5, 1, 0), (0.7, 30, 2)]
)
def test_every_offer_is_that_of_the_slow_twin(name, alpha, window, lag):
    rule, slow, scores = method(name, alpha), TWINS[name](alpha), troubled(lag)
    controller, cold = rule.start(), cold_offer(rule)
    offers = [(cold, tuple(cold))] * lag
    for t, score in enumerate(scores):
        ascending = sorted(scores[max(t - window, 0) : t])
        if len(ascending) < rule.needs:
            offers.append((cold, tuple(cold)))
            continue
        ours, theirs = controller.offer(in_order(ascending)), slow.offer(ascending)
        assert len(ours) == rule.offer_size
        assert all(math.isclose(a, b, rel_tol=1e-9) for a, b in zip(ours, theirs, strict=True)), t
        assert ours[0] >= ascending[0]
        offers.append((ours, theirs))
        controller.learn(in_order(ascending), score, offers[t][0])
        slow.learn(ascending, score, offers[t][1])


@each_method
def test_a_controller_continues_from_its_memory_and_an_offer_changes_nothing(name):
    rule, scores = method(name, 0.1), troubled(1)
    kept, restarted, offers = rule.start(), rule.start(), [cold_offer(rule)] * 3
    for t in range(9, len(scores)):
        ascending = in_order(scores[max(t - 40, 0) : t])
        restarted.offer(in_order([0.0] * 20))
        record = codec.unpack(codec.pack(restarted))
        restarted = rule.start()
        codec.fill(restarted, record)
        offers.append(kept.offer(ascending))
        assert list(restarted.offer(ascending)) == list(offers[-1])
        for controller in (kept, restarted):
            controller.learn(ascending, scores[t], offers[-4])


@each_method
def test_extreme_scores_in_a_window_that_grows_and_shrinks_give_no_nan(name, rng):
    rule, window = method(name, 0.2), [0.0] * 4
    controller, offers = rule.start(), [cold_offer(rule)]
    for _ in range(60):
        choices = rng.sample([math.inf, -math.inf, 1.7e308, -1.7e308, 0.0, 5e-324, 1.0], rng.randint(1, 4))
        for score in rng.choices(choices, k=80):
            ascending = in_order(window)
            offers.append(controller.offer(ascending))
            assert not any(map(math.isnan, offers[-1]))
            assert name != "auto" or math.isfinite(offers[-1][0]) or not all(map(math.isfinite, window))
            controller.learn(ascending, score, rng.choice(offers[-3:]))
            window.append(score)
        window = sorted(rng.sample(window, rng.randint(4, 20)))


@pytest.mark.parametrize(
    ("name", "alpha", "stored", "threshold"),
    [
        ("aci", 0.1, [100.0, 12.0], 94),  # the working α was 0.1 + 0.02·(10 − 12)
        ("aci", 0.02, [100.0, 1.0], 96),
        ("pid", 0.1, [77.5, 100.0, 10.0], 77.5),
    ],
)
def test_a_memory_of_format_1_keeps_its_threshold(name, alpha, stored, threshold):
    rule = method(name, alpha)
    controller = rule.start()
    codec.fill(controller, migrate._memory_1_to_2(rule.key, stored))
    assert list(controller.offer(in_order(range(1, 100)))) == [threshold]


@pytest.mark.parametrize("name", ["aci", "auto"])
def test_the_long_run_risk_holds_when_every_score_is_a_record(name):
    scores = np.arange(5000.0) ** 2
    assert (scores > run("split", scores, window=100)).mean() > 0.98
    assert (scores > run(name, scores, window=100)).mean() < 0.102


def test_when_every_score_is_a_record_pid_keeps_to_its_slow_bound():
    """Only the integrator can keep up, and it allows an excess of (π/4)/log(events)."""
    scores, events = np.arange(20_000.0) ** 2, np.arange(1, 20_001)
    excess = np.cumsum(scores > run("pid", scores, window=100)) - 0.1 * events
    assert (excess < math.pi / 4 * events / np.log(events + 1) + 1).all()


@pytest.mark.parametrize("name", ["aci", "auto"])
def test_the_long_run_risk_holds_when_the_scores_keep_rising_and_dropping_back(name):
    scores = np.arange(10_000.0) % 400 + 30 * np.random.default_rng(0).normal(size=10_000)
    assert (scores > run("split", scores, window=100)).mean() > 0.25
    assert (scores > run(name, scores, window=100)).mean() < 0.102


@pytest.mark.parametrize("name", ["aci", "pid"])
def test_the_long_run_risk_holds_on_drifting_streams(name):
    for stream, scores in synthetic_streams(seed=1).items():
        assert (scores > run(name, scores)).mean() < 0.11, stream


@pytest.mark.parametrize("alpha", [0.1, 0.01])
@pytest.mark.parametrize("window", [100, 1000])
def test_auto_keeps_its_promise_against_scores_that_are_chosen_to_miss(alpha, window):
    """Each score is the least that misses, as long as that is at most 1. The window's spread stays tiny."""
    rule, scores, misses = method("auto", alpha), [0.5] * window, []
    controller, ascending = rule.start(), in_order(scores)
    for t in range(20_000):
        offer = controller.offer(ascending)
        scores.append(math.nextafter(offer[0], 2) if offer[0] < 1 else 0.5)
        misses.append(scores[-1] > offer[0])
        controller.learn(ascending, scores[-1], offer)
        ascending.add(scores[-1])
        ascending.remove(scores[t])
    assert sum(misses) < alpha * 20_000 + 4 / 0.03 + 55  # the debt limit, and the doublings from one ulp to 1


@pytest.mark.parametrize("alpha", [0.1, 0.01])
def test_auto_keeps_its_promise_on_drifting_streams(alpha):
    for name, scores in synthetic_streams(seed=1, n=6000).items():
        found = run("auto", scores, alpha)
        assert (scores > found).sum() < alpha * len(scores) + 20, name
        assert np.isfinite(found[100:]).all(), name


@pytest.mark.parametrize(("alpha", "lag"), [(0.1, 0), (0.01, 0), (0.5, 0), (0.001, 0), (0.1, 1000), (0.5, 1000)])
def test_auto_costs_little_on_independent_scores(alpha, lag):
    scores = np.random.default_rng(2).exponential(size=15_000)
    assert cost("auto", scores, alpha, lag) < 1.03


@pytest.mark.parametrize("name", ["pid", "auto"])
def test_one_outlier_does_not_throw_the_threshold(name):
    scores = np.random.default_rng(0).random(3000)
    scores[1500] = 1e12
    assert run(name, scores)[1000:].max() < 1.2


def test_auto_still_tells_its_experts_apart_after_an_outlier():
    scores = synthetic_streams(n=5000)["correlated errors"]
    clean, spoilt = (run("auto", np.insert(scores, 100, first))[1:] for first in (0.0, 1e12))
    assert pinball(scores, spoilt, 0.1, skip=2000) < 1.1 * pinball(scores, clean, 0.1, skip=2000)


@each_method
def test_a_nearly_perfect_model_is_not_made_to_miss_and_banks_no_credit(name):
    random = np.random.default_rng(3)
    scores = np.append(random.random(8000) * (random.random(8000) < 0.005), random.random(1000))
    found = run(name, scores)
    assert (found[200:8000] == 0).all()
    assert (scores > found)[8000:].mean() < 0.15


def test_aci_is_seldom_infinite_at_a_small_alpha():
    scores = np.random.default_rng(4).random(20_000)
    assert np.isinf(run("aci", scores, 0.01)[1000:]).mean() < 0.01


def test_on_the_electricity_prices(real_data):
    scores = real_streams(real_data)["electricity_prices"]
    assert worst_stretch((scores > run("split", scores))[1000:], 500) == 0.226
    for name in TWINS:
        found = run(name, scores)
        assert (scores > found).mean() == pytest.approx(0.1, abs=0.003)
        assert worst_stretch((scores > found)[1000:], 500) <= 0.145
        assert name == "aci" or np.isfinite(found[100:]).all()
        assert (scores > run(name, scores, lag=24)).mean() == pytest.approx(0.1, abs=0.003)


@pytest.mark.slow
@pytest.mark.parametrize(("alpha", "lag", "target"), [(0.1, 0, 0.62), (0.1, 24, 1.05), (0.01, 0, 0.6)])
def test_auto_on_the_real_streams(real_data, alpha, lag, target):
    ratios = []
    for scores in real_streams(real_data).values():
        found = run("auto", scores, alpha, lag=lag)
        assert np.isfinite(found[1000:]).all()
        assert alpha < 0.1 or (scores > found)[1000:].mean() <= 1.05 * alpha
        ratios.append(pinball(scores, found, alpha) / pinball(scores, run("split", scores, alpha, lag=lag), alpha))
    assert np.exp(np.log(ratios).mean()) <= target
