"""No legal value makes the arithmetic raise or give a NaN, on its way to a hash, to Redis and back, and to a scrape."""

import json
import math
import random
import sys

import pytest

from cpstream import Client
from cpstream.config import CalibratorConfig
from cpstream.errors import ConfigError
from cpstream.worker.metrics import StatusCollector
from tests.support.storing import Owner, published
from tests.support.workers import Feed

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LARGEST = sys.float_info.max
UP_TO_ONE = [5e-324, 1e-308, 1e-160, 1e-9, 0.5, 1 - 2**-53, 1.0]
POSITIVE = [*UP_TO_ONE, 1e9, 1e160, 1e290, 1e308, LARGEST]
FINITE = [0.0, -0.0, *POSITIVE, *(-number for number in POSITIVE)]
NUMBERS = [*FINITE, math.inf, -math.inf]
DURATIONS = ["5e-324s", "1ms", "3650d"]
LAST_MILLISECOND = 2**64 - 1

SETTINGS = {
    "window": [1, 2, 10, 10_000_000],
    "max_loss": POSITIVE,
    "confidence": [5e-324, 1e-160, 1e-9, 0.5, 0.999999],
    "alphas": [[1e-9], [0.5], [0.999999999999999], [1e-9, 0.5], [1e8], [9e289]],
    "max_weight": [1.0, 10.0, 1e9],
    "budget": FINITE,
    "grid": [[-LARGEST, 0.0, LARGEST], [-5e-324, 0.0, 5e-324]],
    "methods": [["split", "crc", "hpd"], ["crc", "hpd"], ["rcps"], ["aci", "pid", "auto"]],
    "measure": ["absolute", "squared", "quantile", "above", "below", "log_loss", "brier", "adaptive"],
    "judge_every": [1, 10**15],
    "max_age": DURATIONS,
    "label_timeout": DURATIONS,
    "label_default": FINITE,
    "label_lag": [1, 10_000],
    "max_pending": [1, 10**15],
    "max_pending_bytes": [0, 10**17],
    "max_predictions": [1, 1000],
    "max_groups": [0, 10**15],
    "max_exported_groups": [0, 10**15],
    "max_models": [2, 100],
    "retire_after": DURATIONS,
    "retain": [0, 10**15],
    "retain_bytes": [0, 10**17],
    "revision": [10**15],
    "risk_tolerance": [0.0, 5e-324, 100.0],
    "false_alarm_every": [10.0, 1e30],
    "on_drift": ["reset"],
    "p_values": [True],
}


def extreme_settings(rng, kind):
    """About half of the settings, less each that is refused beside those before it."""
    settings = {"kind": kind}
    for name, values in SETTINGS.items():
        trial = settings | {name: rng.choice(values)}
        if name == "max_loss" and trial[name] <= 0.1 and kind == "curve":
            trial["alphas"] = [1e-9]
        try:
            CalibratorConfig.of(trial).warnings()
        except ConfigError:
            continue
        if rng.random() < 0.5:
            settings = trial
    return settings


def extreme_event(rng, settings, numbers):
    event = rng.choice(_values(rng, settings, numbers))
    others = {
        "weight": settings.get("max_weight", 1) * rng.choice([*UP_TO_ONE, 1, 1, 1]),
        "served": rng.choice(NUMBERS),
        "time": rng.choice(FINITE),
        "group": rng.choice("ab"),
        "model": rng.choice("aab"),
    }
    return event | {name: value for name, value in others.items() if rng.random() < 0.5}


def _values(rng, settings, numbers):
    """One event of each form that the kind reads."""

    def some(*names):
        return {name: rng.choice(numbers) for name in names}

    def share():
        return rng.choice([0.0, *UP_TO_ONE])

    if settings["kind"] == "curve":
        top = settings.get("max_loss", 1.0)
        steps = json.dumps(rng.choices(numbers, k=2))
        return [
            {"steps": steps},
            {"steps": steps, "weights": json.dumps([top * share() / 2, top * share() / 2])},
            {"losses": json.dumps(sorted((top * share() for _ in range(3)), reverse=True))},
        ]
    probability = share()
    classified = {"probs": json.dumps([probability, 1 - probability]), "y_true": rng.randrange(2)}
    key = {"id": rng.randrange(4)}
    if settings["kind"] == "decision":
        return [some("certainty") | {"loss": share()}, classified, key | some("certainty"), key | {"loss": share()}]
    scale = {"scale": rng.choice(POSITIVE)}
    return [
        *[some(settings["kind"])] * 3,
        some("y_true", "y_pred") | scale,
        some("y_true", "y_lower", "y_upper") | scale,
        classified,
        key | some("y_pred"),
        key | some("y_true"),
    ]


def not_numbers(server, owner, name):
    hashes = [fields for fields in published(server.client, name).values() if isinstance(fields, dict)]
    samples = [sample for family in StatusCollector(owner.status).collect() for sample in family.samples]
    found = [field for fields in hashes for field, text in fields.items() if text.lower() == "nan"]
    return found + [sample.name for sample in samples if math.isnan(sample.value)]


def check(server, name, rng, kind):
    settings = extreme_settings(rng, kind)
    numbers = rng.sample(NUMBERS, rng.choice([2, 4, len(NUMBERS)]))
    print(settings, numbers)  # which pytest shows if the case fails
    start = rng.choice([1, 4 * 10**12, LAST_MILLISECOND - 40])
    for half in (range(20), range(20, 40)):
        pipeline = server.client.pipeline(transaction=False)
        for step in half:
            pipeline.xadd(f"cpstream:{{{name}}}:events", extreme_event(rng, settings, numbers), f"{start + step}-1")
        last_id = pipeline.execute()[-1]
        owner = Owner(server.url, name, **settings).catch_up()
        assert server.client.hget(f"cpstream:{{{name}}}:current", "last_id") == last_id
        assert not not_numbers(server, owner, name), not_numbers(server, owner, name)

    before = published(server.client, name)
    assert Owner(server.url, name, **settings).catch_up().loaded.rebuilding is None
    assert published(server.client, name) == before
    with Client(server.url, timeout=10) as client:
        assert client.state(name).n == int(before["current"]["n"])


@pytest.mark.parametrize("kind", ["score", "loss", "curve", "decision"])
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))])
def test_extreme_settings_and_fields(server, kind, seed):
    for case in range(12):
        check(server, f"m{case}", random.Random(f"{kind} {seed} {case}"), kind)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"kind": "curve", "max_loss": 1e308}, "max_loss must be at most 1e"), ({"confidence": 1e-160}, "confidence")],
)
def test_settings_that_the_arithmetic_cannot_serve_are_refused(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        CalibratorConfig.of(settings)


@pytest.mark.parametrize(("max_loss", "alpha"), [(100.0, 10.0), (1e290, 1e289)])
def test_a_large_max_loss_gives_the_usual_threshold_after_a_restart(server, max_loss, alpha):
    settings = {"kind": "curve", "max_loss": max_loss, "alphas": [alpha], "methods": ["crc"]}
    feed = Feed(server.client).send([{"steps": f"[{step}]"} for step in range(1, 20)], read=False)
    for _ in range(2):
        Owner(server.url, **settings).catch_up()
    assert [text for field, text in feed.hash().items() if field.startswith("threshold:")] == ["18"]


def test_the_first_weight_of_a_group_may_be_next_to_nothing(server):
    feed = Feed(server.client).send([{"score": 1, "weight": 1e-308, "group": "rare"}], read=False)
    Owner(server.url, kind="score", max_weight=10).catch_up()
    assert (feed.hash("rare")["n"], feed.hash("rare")["threshold:split:0.1"]) == ("1", "Infinity")


def test_a_total_that_has_overflowed_is_not_exported_as_nan(server):
    feed = Feed(server.client).send([{"y_true": 4e307, "y_pred": 0}] * 19, read=False)
    for _ in range(2):
        owner = Owner(server.url, kind="score").catch_up()
    assert feed.hash()["judged_size:split:0.1"] == "Infinity"
    assert owner.metric("judged_size_total", method="split") == 0
