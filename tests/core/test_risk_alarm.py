"""The risk and budget alarms: they go off when harm is done, and seldom otherwise."""

import pickle

import numpy as np
import pytest

from cpstream import Calibrator, codec
from cpstream.monitors.risk import Bets, Detector
from tests.support.engine import batches
from tests.support.risk import TOLERANCE, alarm_rows, delays, events_between_false_alarms

each_alpha = pytest.mark.parametrize("alpha", [0.1, 0.01])


def number(calibrator, field, group=None, model=None):
    return float(calibrator.state(group, model=model).fields[field])


def risk(calibrator, key, group=None):
    return number(calibrator, f"judged_loss:{key}", group) / number(calibrator, f"judged:{key}", group)


def test_a_class_that_misses_often_alarms_although_the_pooled_risk_is_on_target():
    random, n = np.random.default_rng(0), 20_000
    rare = random.random(n) < 0.05
    scores = random.random(n) * np.where(rare, 0.9 / 0.58, 0.9 / 0.914)  # 42% and 8.6% of them are above 0.9
    calibrator = Calibrator(kind="score", methods=["split"], group_by="y_true", max_age="1d")
    calibrator.record(score=scores, y_true=rare.astype(int), served=0.9, time=np.arange(n))

    assert risk(calibrator, "served:0.1") == pytest.approx(0.103, abs=0.005)
    assert risk(calibrator, "served:0.1", "1") == pytest.approx(0.42, abs=0.04)
    assert [number(calibrator, "risk_alarms:served:0.1", group) > 0 for group in (None, "0", "1")] == [0, 0, 1]
    assert number(calibrator, "group_alarm_at") == number(calibrator, "risk_alarm_at:served:0.1", "1") > 0
    assert number(calibrator, "risk_alarms:split:0.1", "1") == 0  # its own threshold would have served it well


@each_alpha
def test_after_a_shift_only_the_threshold_and_the_model_that_miss_too_much_alarm(alpha):
    random = np.random.default_rng(1)
    calibrator = Calibrator(kind="score", alphas=[alpha], methods=["split", "auto"], window=5000, max_models=2)
    calibrator.record(score=random.normal(size=10_000), model=["steady", "shifts"] * 5000, warm=True)
    calibrator.record(score=random.normal([0, 1.5] * 1500), model=["steady", "shifts"] * 1500)
    assert number(calibrator, f"risk_alarms:split:{alpha}", model="shifts") > 0
    assert number(calibrator, f"risk_alarms:auto:{alpha}", model="shifts") == 0
    assert number(calibrator, f"risk_alarms:split:{alpha}", model="steady") == 0


@pytest.mark.slow
def test_a_healthy_log_loss_raises_no_budget_alarm_and_a_worse_one_does():
    random = np.random.default_rng(2)
    calibrator = Calibrator(kind="loss", measure="log_loss", budget=0.55, methods=["split"])
    chances = random.random(100_000)  # a calibrated model, whose mean log loss is 0.5
    calibrator.record(probs=chances, y_true=random.random(100_000) < chances)
    assert calibrator.state().lplus_bound == np.inf
    assert number(calibrator, "budget_alarms") == 0

    calibrator.record(probs=random.random(300), y_true=random.random(300) < 0.5)  # a guess, with a mean of 1
    assert number(calibrator, "budget_alarms") > 0


def test_a_budget_for_a_rare_loss_notices_when_it_is_doubled():
    random, calibrator = np.random.default_rng(3), Calibrator(budget=0.002, methods=["split"], drift=False)
    calibrator.record(loss=1.0 * (random.random(100_000) < 0.002))
    assert number(calibrator, "budget_alarms") == 0
    calibrator.record(loss=1.0 * (random.random(100_000) < 0.004))
    assert number(calibrator, "budget_alarms") > 0


def test_negative_losses_hide_no_excess_and_an_infinite_one_alarms_at_once():
    calibrator = Calibrator(budget=0.5, max_loss=10)
    calibrator.record(loss=np.inf)
    assert (number(calibrator, "budget_alarms"), number(calibrator, "budget_evidence")) == (1, 0)
    calibrator.record(loss=[-100, 2] * 100)
    assert number(calibrator, "budget_alarms") > 1


@pytest.mark.parametrize(("easy", "hard", "harmed"), [(0.3, 0.05, False), (0.02, 0.4, True)])
def test_with_weights_it_watches_all_traffic_and_not_the_sample(easy, hard, harmed):
    """A fifth of the traffic is easy, and makes up 69% of the sample."""
    random, n = np.random.default_rng(4), 30_000
    is_easy = random.random(n) < 0.2
    wrong, rates = random.random(n) < np.where(is_easy, easy, hard), np.where(is_easy, 0.9, 0.1)
    labelled = random.random(n) < rates
    calibrator = Calibrator(budget=0.15, methods=["split"], max_weight=10)
    calibrator.record(loss=1.0 * wrong[labelled], weight=1 / rates[labelled], served=0.5)
    assert (wrong.mean() > 0.15, wrong[labelled].mean() > 0.15) == (harmed, not harmed)
    assert (number(calibrator, "budget_alarms") > 0) == harmed
    assert (number(calibrator, "risk_alarms:served:0.1") > 0) == harmed


def test_for_decisions_it_watches_only_the_cases_acted_on():
    random, calibrator = np.random.default_rng(5), Calibrator(kind="decision")
    certainty = random.random(10_000)
    calibrator.record(certainty=certainty, loss=random.random(10_000) > certainty, served=0.85)
    assert number(calibrator, "risk_alarms:served:0.1") == number(calibrator, "risk_alarms:ltt:0.1") == 0
    certainty = random.random(2000)  # now 40% of the actions are wrong, which is 6% of all cases
    calibrator.record(certainty=certainty, loss=random.random(2000) > 0.65 * certainty, served=0.85)
    assert number(calibrator, "risk_alarms:served:0.1") > 0


def test_a_reset_clears_the_evidence_and_keeps_the_count_and_it_can_be_turned_off():
    calibrator, without = Calibrator(budget=0.1), Calibrator(budget=0.1, risk_alarm=False)
    for each in (calibrator, without):
        each.record(loss=[1.0] * 25, served=0.5)
    assert number(calibrator, "risk_evidence:served:0.1") > 0
    calibrator.record(reset=True)
    assert (number(calibrator, "risk_alarms:served:0.1"), number(calibrator, "risk_evidence:served:0.1")) == (1, 0)
    assert not [name for name in without.state().fields if name.startswith(("risk_alarm", "budget_alarm"))]


@each_alpha
@pytest.mark.parametrize("every", [10, 1000])
def test_false_alarms_at_the_limit_are_no_more_frequent_than_promised(alpha, every):
    assert every <= events_between_false_alarms(every, alpha, TOLERANCE * alpha, 300_000) < 300_000


def test_false_alarms_stay_rare_when_each_miss_depends_on_the_last():
    """The chance of a miss is at the limit but for a while after each miss, when it is lower."""
    missed, since = [], 0
    for draw in np.random.default_rng(6).random(200_000).tolist():
        missed.append(draw < (0.12 if since > 1 else 0.1))
        since = 0 if missed[-1] else since + 1
    assert len(alarm_rows(np.array(missed), false_alarm_every=100)) <= 2000


@pytest.mark.parametrize(
    ("alpha", "true_risk", "most"), [(0.1, 0.2, 850), (0.1, 0.3, 190), (0.1, 0.42, 80), (0.01, 0.02, 11_000)]
)
def test_harm_is_found_soon(alpha, true_risk, most):
    assert np.median(delays(alpha, true_risk, trials=200 if alpha == 0.1 else 30)) <= most


def test_neither_restarts_nor_other_alphas_change_an_alarm(rng):
    losses = 1.0 * (np.random.default_rng(7).random(5000) < 0.17)
    calibrator = Calibrator(kind="score", alphas=[0.1, 0.01], methods=["split"], false_alarm_every=100)
    expected = alarm_rows(losses, false_alarm_every=100)
    for rows in batches(list(range(len(losses))), rng, [1, 7, 300]):
        calibrator = pickle.loads(pickle.dumps(calibrator))
        calibrator.record(score=losses[rows], served=0.5)
        assert number(calibrator, "risk_alarms:served:0.1") == sum(row <= rows[-1] for row in expected)
    assert len(expected) > 3


@pytest.mark.parametrize(("before", "after"), [(0.12, 0.012), (0.012, 0.12)])
def test_evidence_survives_a_change_of_the_limit(before, after):
    old = Detector(Bets(before, 1.0, 1e9))
    new = Detector(Bets(after, 1.0, 1e9))
    for _ in range(3):
        old.observe(1.0, 1.0, 0.0)
    assert old.evidence() > 0.1
    codec.fill(new, dict(zip(Detector.stored, codec.unpack(codec.pack(old)), strict=True)))
    assert new.evidence() == pytest.approx(old.evidence(), abs=0.03)


def test_no_monitor_sees_holdout_data():
    """As events that are judged, the same losses raise every alarm."""
    losses = np.append(np.zeros(500), np.linspace(0.5, 1, 500))

    def monitored(warm):
        calibrator = Calibrator(budget=0.1, methods=["split", "aci"], drift_groups=True)
        calibrator.record(loss=losses, served=0.25, group="a", warm=warm)
        assert number(calibrator, "n") == 1000
        return {
            (group, name): float(value)
            for group in (None, "a")
            for name, value in calibrator.state(group).fields.items()
            if name.partition(":")[0].endswith(("_alarms", "_evidence"))
        }

    judged = monitored(warm=False)
    for name in ("risk_alarms:split:0.1", "risk_alarms:served:0.1", "budget_alarms", "drift_alarms"):
        assert judged[None, name] > 0
        assert judged["a", name] > 0
    assert set(monitored(warm=True).values()) == {0}


def test_holdout_data_takes_no_evidence_away():
    calibrator = Calibrator(budget=0.1)
    calibrator.record(loss=[1.0] * 5, served=0.5)
    names = ("budget_evidence", "risk_evidence:served:0.1", "drift_evidence")
    before = [number(calibrator, name) for name in names]
    calibrator.record(loss=[0.0] * 200, served=0.5, warm=True)
    assert [number(calibrator, name) for name in names] == before
    assert min(before[:2]) > 0
