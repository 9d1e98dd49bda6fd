"""What every registered method must do. A new method is covered by being registered.

The contract asks that a method keep its promise, and not that it be sharp. Three cautious methods here show that.
"""

import math
from decimal import Decimal

import numpy as np
import pytest

from cpstream.methods import METHODS
from cpstream.methods.aci import Aci
from cpstream.methods.base import AdaptiveMethod, DecisionMethod, WindowMethod
from cpstream.methods.ranks import Ranks, shared_ranks
from cpstream.methods.rules import Split
from tests.methods.simulation import method
from tests.support import oracle
from tests.support.engine import Engine


class Timid(WindowMethod):
    """It is `split` at a tenth of α."""

    name = "timid"

    def tolerates(self, misses, n):
        return Split(self.alpha / 10, self.confidence).tolerates(misses, n)


class Patient(WindowMethod):
    """It is `split`, once the window has 250 scores."""

    name = "patient"

    def tolerates(self, misses, n):
        return (n >= 250) & Split(self.alpha, self.confidence).tolerates(misses, n)


class Indebted(AdaptiveMethod):
    """It is `aci` with ten misses to make up for, so its threshold stays +∞ well past its `needs`."""

    name = "indebted"

    def start(self):
        controller = Aci(self.alpha, self.confidence).start()
        controller.misses = 10.0
        return controller


class Reckless(WindowMethod):
    """It is `split` at 1.2 α, which breaks the promise."""

    name = "reckless"

    def tolerates(self, misses, n):
        return Split(self.alpha * Decimal("1.2"), self.confidence).tolerates(misses, n)


RULES = METHODS | {rule.name: rule for rule in (Timid, Patient, Indebted)}
SCALAR_METHODS = [name for name, rule in RULES.items() if not issubclass(rule, DecisionMethod)]
WINDOW_METHODS = [name for name, rule in RULES.items() if issubclass(rule, WindowMethod)]

KNOWN_TO_THE_ORACLE = ["split", "crc", "hpd", "rcps"]
SHARP = [*KNOWN_TO_THE_ORACLE, "aci", "pid", "auto"]
"""These promise more than the contract asks."""


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    for rule in (Timid, Patient, Indebted, Reckless):
        monkeypatch.setitem(METHODS, rule.name, rule)


def engine(name, window=1000):
    """Its window is made larger if the method needs that."""
    return Engine(kind="score", methods=[name], window=max(window, method(name, 0.1).needs))


def share_missed(name):
    subject = engine(name, window=200).values(np.random.default_rng(0).exponential(size=20_000))
    return subject[f"judged_loss:{name}:0.1"] / 20_000


def indexes(rule, sizes):
    return np.array([rule.ranks.index(n) for n in sizes.tolist()])


@pytest.mark.parametrize("name", SCALAR_METHODS)
def test_the_threshold_is_infinite_until_the_window_is_large_enough_and_not_for_ever(name):
    subject = engine(name)
    for n in range(subject[f"needs:{name}:0.1"]):
        assert (subject[f"threshold:{name}:0.1"], subject["status"]) == (math.inf, "warming")
        subject.values([n])
    assert subject["status"] == "ok"
    if name in SHARP or name in WINDOW_METHODS:
        assert math.isfinite(subject[f"threshold:{name}:0.1"])
    subject.values(np.random.default_rng(0).random(5000))
    assert math.isfinite(subject[f"threshold:{name}:0.1"])


@pytest.mark.parametrize("name", SCALAR_METHODS)
def test_the_promise_holds_on_exchangeable_scores(name):
    missed = share_missed(name)
    assert missed < 0.105
    if name in SHARP:
        assert missed > 0.03


def test_the_cautious_methods_are_cautious():
    assert share_missed("timid") < 0.02
    assert method("patient", 0.1).needs == 250
    assert engine("indebted").values(np.zeros(50))["threshold:indebted:0.1"] == math.inf


def test_a_method_that_misses_too_often_fails_the_contract():
    with pytest.raises(AssertionError):
        test_the_promise_holds_on_exchangeable_scores("reckless")


@pytest.mark.parametrize("name", SCALAR_METHODS)
def test_the_scale_of_the_scores_does_not_matter(name):
    scores = np.random.default_rng(1).normal(size=2000)
    small, large = (engine(name, window=100).values(scores * scale) for scale in (2.0**-30, 2.0**40))
    assert small[f"judged_loss:{name}:0.1"] == large[f"judged_loss:{name}:0.1"]
    assert small[f"threshold:{name}:0.1"] * 2.0**70 == large[f"threshold:{name}:0.1"]


@pytest.mark.parametrize("name", SCALAR_METHODS)
def test_extreme_scores_never_give_nan(name, rng):
    subject = engine(name, window=40)
    for _ in range(60):
        subject.values(rng.choices([math.inf, -math.inf, 1.7e308, -1.7e308, 0, 5e-324], k=rng.choice([1, 50])))
        assert not math.isnan(subject[f"threshold:{name}:0.1"])


@pytest.mark.parametrize("name", SCALAR_METHODS)
def test_a_reset_forgets_everything(name):
    scores = np.random.default_rng(2).random(300)
    used = engine(name).values(np.arange(500)).feed({"reset": 1}).values(scores)
    assert used[f"threshold:{name}:0.1"] == engine(name).values(scores)[f"threshold:{name}:0.1"]


@pytest.mark.parametrize("name", KNOWN_TO_THE_ORACLE)
@pytest.mark.parametrize(
    ("alpha", "beta"),
    [(0.1, 0.95), (0.45, 0.5), (0.5, 0.75), (0.015, 0.99), pytest.param(0.9, 0.9, marks=pytest.mark.slow)],
)
def test_ranks_match_exact_arithmetic(name, alpha, beta):
    rule = METHODS[name](Decimal(str(alpha)), beta)
    expected = [n - 1 - oracle.most_misses(name, n, alpha, beta) for n in range(90)]
    assert indexes(rule, np.arange(90)).tolist() == expected


@pytest.mark.parametrize("name", WINDOW_METHODS)
@pytest.mark.parametrize("alpha", ["0.1", "0.0003", "0.123456789012345678"])
def test_ranks_in_large_windows_are_the_last_that_the_method_tolerates(name, alpha):
    rule = METHODS[name](Decimal(alpha), 0.95)
    sizes = np.concatenate([np.arange(start - 50, start + 50) for start in (4096 * 5, 1_000_000, 9_999_951)])
    misses = sizes - 1 - indexes(rule, sizes)
    assert rule.tolerates(misses, sizes).all()
    assert not rule.tolerates(misses + 1, sizes).any()


@pytest.mark.slow
@pytest.mark.parametrize("name", WINDOW_METHODS)
@pytest.mark.parametrize("alpha", [0.001, 0.1, 0.97])
def test_ranks_are_the_same_in_a_run_and_far_apart_and_in_any_order(name, alpha):
    rule, random = method(name, alpha), np.random.default_rng(0)
    for sizes in (np.arange(70_000), np.full(3, 5000), random.integers(0, 10**7, 20), np.array([255, 256, 0])):
        found = indexes(rule, sizes)
        misses, finite = sizes - 1 - found, found < sizes
        assert (finite == (sizes >= rule.needs)).all()
        assert rule.tolerates(misses[finite], sizes[finite]).all()
        assert not rule.tolerates(misses + 1, sizes).any()
        assert indexes(rule, sizes[::-1]).tolist() == found[::-1].tolist()


def test_many_alphas_do_not_push_out_each_others_ranks():
    rules = [method(name, i / 2000) for name in ("hpd", "rcps") for i in range(1, 301)]
    assert len(rules) > shared_ranks.cache_info().maxsize
    tables = [rule.ranks for rule in rules]
    assert all(rule.ranks is table for rule, table in zip(rules, tables, strict=True))


def test_a_rank_is_searched_for_once_but_the_table_of_ranks_is_bounded():
    calls = []

    def tolerates(misses, n):
        calls.append(1)
        return (misses + 1) * 1000 <= n

    def searches_for(n):
        calls.clear()
        ranks.index(n)
        return bool(calls)

    ranks = Ranks(tolerates)
    assert [searches_for(n) for n in (1000, 5000, 1000, 5000)] == [True, True, False, False]
    for chunk in range(2, 258):
        ranks.index(4096 * chunk)
    assert searches_for(1000)


@pytest.mark.parametrize("name", [name for name in WINDOW_METHODS if RULES[name].takes_weights])
def test_with_every_weight_at_its_cap_a_method_accepts_what_it_tolerates(name):
    rule = method(name, 0.1, max_weight=4.0)
    for n in (rule.needs - 1, rule.needs, 99, 200):
        for misses in range(min(n, 25)):
            accepted = rule.accepts(1.0 * (np.arange(n) < misses), np.full(n, 4.0))
            assert accepted == (misses <= n - 1 - rule.ranks.index(n))


@pytest.mark.parametrize("name", [name for name, rule in RULES.items() if rule.takes_curves])
def test_a_curve_of_one_step_is_a_scalar(name):
    scores = np.random.default_rng(3).random(150).round(2)
    curves = Engine(kind="curve", methods=[name]).feed(*({"steps": [float(score)]} for score in scores))
    scalars = engine(name).values(scores)
    for field in ("threshold", "risk_mean", "risk_bound"):
        assert curves[f"{field}:{name}:0.1"] == pytest.approx(scalars[f"{field}:{name}:0.1"], abs=1e-12)
