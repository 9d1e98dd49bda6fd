"""The bound that uses a judge's proxies."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from cpstream import Calibrator, ConfigError, stats
from tests.support import oracle
from tests.support.engine import Engine


def slow_bound(losses, proxies, every):
    """As docs/methods.md gives it, for a `max_loss` of 1."""
    pairs = [*zip(losses, proxies, strict=True), (1, 0), (0, 1)]
    slope = np.polyfit([proxy for _, proxy in pairs], [loss for loss, _ in pairs], 1)[0]
    trust = min(max(slope / (1 + len(losses) / len(every)), 0), 1)
    left = [loss - trust * proxy for loss, proxy in pairs[:-2]]
    quantile = oracle.lplus_bound([min(each + trust, 1 + trust) for each in left], 0.95, 1 + trust) - trust
    middle, every = (sum(left) + 1) / (len(left) + 1), [*every, 1]
    own = (trust * norm.ppf(0.95) * np.std(every)) ** 2 / (len(every) + 1)
    return min(middle + trust * np.mean(every) + math.sqrt((quantile - middle) ** 2 + own), 1)


@pytest.mark.parametrize("seed", range(8))
def test_it_is_the_slow_one(seed):
    random = np.random.default_rng(seed)
    every = random.integers(0, 5, 200) / 4
    losses = np.where(random.random(12) < 0.2 * (seed % 4), 1 - every[:12], every[:12])
    bound = stats.proxy_bound(5 * losses, 5 * every[:12], 5 * every, max_loss=5)
    assert bound == pytest.approx(5 * slow_bound(losses, every[:12], every), abs=1e-6)


def test_real_answers(real_data):
    answers = pd.read_csv(real_data / "judged_answers.csv")
    calibrator = Calibrator(proxy=True)
    calibrator.record(answers[["proxy"]])
    calibrator.record(answers[["loss", "proxy"]][:200])
    state = calibrator.state()
    assert (state.proxy_bound, state.lplus_bound) == pytest.approx((0.49036, 0.50061), abs=1e-5)
    assert (state.proxy_n, state.n, state.fields["rejected"]) == (1486, 200, "0")


@pytest.mark.parametrize("settings", [{}, {"max_age": "150s"}, {"max_models": 2}, {"label_timeout": "1h"}], ids=str)
def test_a_window_equals_the_function_through_restarts_ageing_and_resets(settings):
    random, calibrator = np.random.default_rng(0), Calibrator(proxy=True, window=25, max_loss=2, **settings)
    events = []
    for case in range(900):
        proxy, about = 2 * random.random(), {"group": random.choice(["eu", "us"]), "time": 1000 + case, "model": "v1"}
        loss = float(np.clip(proxy + random.normal(0, 0.3), 0, 2)) if random.random() < 0.15 else None
        halves = {"id": case, "y_pred": 0} if "label_timeout" in settings else {}
        calibrator.record(proxy=proxy, **halves, **about)
        if loss is not None:
            calibrator.record(**{"id": case, "y_true": loss} if halves else {"loss": loss, "proxy": proxy}, **about)
        events.append((about["group"], proxy, loss))
        if case == 500:
            calibrator.record(reset=True, **about)
            events = []
        if case % 70 == 69:
            calibrator = pickle.loads(pickle.dumps(calibrator))
            for group in (None, "eu"):
                state = calibrator.state(group)
                own = [event for event in events if group in (None, event[0])]
                left = [index for index, event in enumerate(own) if event[2] is not None][: -state.n or None]
                own = own[left[-1] + 1 if left else 0 :]
                labelled = [event for event in own if event[2] is not None]
                columns = [each[2] for each in labelled], [each[1] for each in labelled], [each[1] for each in own]
                assert (state.proxy_n, state.proxy_bound) == (len(own), pytest.approx(stats.proxy_bound(*columns, 2)))


def test_lone_proxies_take_no_memory_and_are_watched():
    random, engine = np.random.default_rng(0), Engine(proxy=True, period="0s")
    engine.values([0.5] * 20).feed(*({"proxy": each} for each in random.random(15_000)))
    size = len(engine.core.pack())
    assert engine.feed(*({"proxy": each} for each in random.random(15_000)))["health"] == "ok"
    assert len(engine.core.pack()) < size + 50
    assert engine.feed(*[{"proxy": 0}] * 400)["health"] == "shifted"


def test_it_is_blind_when_the_proxies_go_on_and_the_labels_stop():
    engine = Engine(proxy=True)
    for minute in range(200):
        engine.feed(*[{"proxy": 0}] * 10, *[{"proxy": 0, "loss": 0}] * (minute < 100), at=1e9 + 60 * minute)
    assert engine["health_cause"] == "unlabelled"


def test_what_is_refused():
    engine = Engine(proxy=True).feed({"proxy": 1.5}, {"proxy": -1, "loss": 0}, {"proxy": "high"})
    assert (engine["rejected:out_of_range"], engine["rejected:not_a_number"], engine["proxy_n"]) == (2, 1, 0)
    assert Engine().feed({"proxy": "high", "loss": 0})["n"] == 1
    for settings in ({"kind": "score"}, {"max_weight": 2}):
        with pytest.raises(ConfigError, match="proxy applies only"):
            Calibrator(proxy=True, **settings)
    with pytest.raises(ValueError, match="from 0 to max_loss"):
        stats.proxy_bound([0], [2], [0])
