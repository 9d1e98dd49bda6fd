import math

import numpy as np
import pytest

from cpstream.core.core import Core
from tests.support.drift import Watch, delays, events_between_false_alarms
from tests.support.engine import Engine, batches


def phases(*means, length=1500, seed=0):
    random = np.random.default_rng(seed)
    return np.concatenate([random.normal(mean, size=length) for mean in means])


def slow_alarms(values, draws, every):
    """The two references and twelve CUSUMs, one event at a time."""
    alarms, origin, sums = [], 0, {}
    bar = math.log(24 * every)
    for t, (value, draw) in enumerate(zip(values, draws, strict=True)):
        for stagger in (0, 500):
            reference = values[max(t - (t - origin + stagger) % 1000, origin) : t]
            high = ((reference > value).sum() + draw * ((reference == value).sum() + 1)) / (len(reference) + 1)
            for side, p in enumerate((high, 1 - high)):
                for power in (0.2, 0.5, 0.8):
                    key = stagger, side, power
                    sums[key] = max(sums.get(key, 0) + math.log(power * p ** (power - 1)), 0)
        if max(sums.values()) >= bar:
            alarms, origin, sums = [*alarms, t], t + 1, {}
    return alarms, max(sums.values()) / bar


@pytest.mark.slow
@pytest.mark.parametrize("digits", [0, 9])
@pytest.mark.parametrize("sizes", [[1, 3], [130, 700], [10**6]])
def test_it_matches_the_definition_however_often_it_is_restarted(digits, sizes, rng):
    values = phases(0, 0.7, 0, length=1700).round(digits)
    draws = np.random.Generator(np.random.PCG64(5)).random(len(values))
    alarms, evidence = slow_alarms(values, draws, every=100)
    watch = Watch(seed=5, false_alarm_every=100)
    found = []
    for batch in batches(values, rng, sizes):
        found += [alarm.at for alarm in watch.alarms(batch)]
        watch = watch.restarted()
    assert found == alarms
    assert len(alarms) >= 2
    assert watch.drift.fields(Core(watch.config, 0.0).models.live.pooled)["drift_evidence"] == pytest.approx(
        evidence, abs=1e-9
    )


@pytest.mark.slow
@pytest.mark.parametrize("every", [1e3, 1e4])
@pytest.mark.parametrize("ties", [False, True])
def test_false_alarms_are_no_more_frequent_than_promised(every, ties):
    assert events_between_false_alarms(every, ties, 1_000_000) >= every


@pytest.mark.parametrize("healthy", [3000, 200_000])
@pytest.mark.parametrize("shift", [1, -1])
def test_a_one_sigma_shift_is_found_soon_however_long_the_calm(healthy, shift):
    assert np.median(delays(healthy, shift, trials=60)) <= 100


@pytest.mark.parametrize("seed", range(5))
def test_drift_recovery_and_drift_again_each_raise_one_alarm(seed):
    alarms = Watch().alarms(phases(0, 2, 0, 2, seed=seed))
    assert [alarm.at // 1500 for alarm in alarms] == [1, 2, 3]
    assert all(abs(alarm.change - 1500 * (alarm.at // 1500)) < 25 for alarm in alarms)


def test_drifting_lasts_while_older_observations_remain():
    values, engine = phases(0, 3), Engine(kind="score")
    assert engine.values(values[:1500])["drifting"] == 0
    engine.feed(*({"score": value} for value in values[1500:1600]), at=7)
    assert (engine["drifting"], engine["drift_alarms"], engine["drift_alarm_at"], engine["status"]) == (1, 1, 7, "ok")
    assert engine.values(values[1600:2450])["drifting"] == 1
    assert (engine.values(values[2450:])["drifting"], engine["drift_alarms"]) == (0, 1)


def test_on_drift_reset_drops_the_older_observations_but_never_the_status():
    values = phases(0, 4)[:1600]
    engine = Engine(kind="score", on_drift="reset").values(values[:1500])
    assert {engine.values([value])["status"] for value in values[1500:]} == {"ok"}
    assert 100 <= engine["n"] <= 120
    assert engine.fields() == pytest.approx(Engine(kind="score", on_drift="reset").values(values).fields())


def test_groups_are_watched_only_on_request_and_all_can_be_turned_off():
    values = phases(0, 3)
    assert "drift_alarms" not in Engine(kind="score").values(values, group="a").fields("a")
    assert Engine(kind="score", drift_groups=True).values(values, group="a").fields("a")["drift_alarms"] == 1
    assert "drift_alarms" not in Engine(kind="score", drift=False).values(values).fields()


def test_a_reset_is_no_drift():
    assert Engine(kind="score").values(phases(0)).feed({"reset": 1}).values(phases(5))["drift_alarms"] == 0


def test_curves_are_watched_through_their_mean_step():
    engine = Engine(kind="curve", judge_every=1000)
    assert engine.feed(*({"steps": [value, 0.0]} for value in phases(0, 2).tolist()))["drift_alarms"] == 1
