import json
import re
from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cpstream import ConfigError
from cpstream.config import CalibratorConfig
from cpstream.config_file import Config, WorkerConfig, load_config
from cpstream.events.kinds import KINDS
from cpstream.store.keys import Keys
from tests.support.workers import ROOT


@pytest.fixture
def load(tmp_path):
    def read(text):
        (tmp_path / "c.toml").write_text(text)
        return load_config(tmp_path / "c.toml")

    return read


def test_with_no_file_there_is_one_calibrator_of_losses():
    [(name, config)] = load_config(None).calibrators.items()
    assert (name, config.kind, config.window, config.most_groups) == ("default", "loss", 1000, 1000)
    assert config.targets.keys == ["split:0.1", "crc:0.1", "hpd:0.1"]


def test_spellings(load):
    text = '\ufeff[calibrators.a]\nwindow = 1e6\nalphas = [0.10, 5e-2]\nmax_age = "1.5h"\nretain_bytes = "1MiB"'
    text += "\r\nmax_pending_bytes = 2e6"
    config = load(text).calibrators["a"]
    assert (config.window, config.max_age, config.retain_bytes, config.most_groups) == (
        10**6,
        5400,
        2**20,
        20,
    )
    assert config.targets.keys[:2] == ["split:0.1", "split:0.05"]
    assert config.max_pending_bytes == 2_000_000


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("windw = 5", "calibrators.a.windw: unknown key (did you mean window?)"),
        ("window = 0", "window"),
        ("window = 10000001", "window"),
        ("window = 1.5", "window"),
        ("window = true", "window"),
        ('kind = "scores"', "kind"),
        ("alphas = [1]", "alphas"),
        ("alphas = [0]", "alphas"),
        ("alphas = [nan]", "alphas"),
        ("alphas = []", "alphas"),
        ("alphas = 0.1", "alphas"),
        ("alphas = [0.1, 0.10]", "twice"),
        ("confidence = 1.0", "confidence"),
        ("max_loss = inf", "max_loss"),
        ("max_age = 60", "max_age: must be a duration"),
        ('methods = ["spilt"]', "spilt"),
        ('kind = "curve"\nmethods = ["split"]', "not 'split'"),
        ('kind = "curve"\ngrid = [1, 0]', "increasing"),
        ('kind = "score"\nbudget = 0.1', "budget applies only"),
        ("grid = [0, 1]", "grid applies only"),
        ("label_default = 0", "label_default applies only"),
        ("served_alpha = 0.3", "served_alpha"),
        ('fields = { los = "err" }', "'los'"),
        ('[calibrators."a b"]', "'a b' is not 1 to 64"),
        ("[worker]\nlease = '10ms'", "worker.lease"),
        ("[workers]", "did you mean worker?"),
        ("window = ", "TOML"),
        ("window = 1e99999999999999999999", "exponent is out of range"),
        ("alphas = [1e999999999]", "exponent is out of range"),
        ("classes = [true, 1]", "calibrators.a.classes.0: Input should be a valid string"),
        ("max_calibrators = 5", "calibrators.a.max_calibrators: applies only to a pattern"),
        ("[defaults]\nwindw = 5", "defaults.windw: unknown key (did you mean window?)"),
        ("window = 5\n[defaults]\nwindow = 0", "defaults.window"),
        ('kind = "score"\n[defaults]\nbudget = "low"', "defaults.budget"),
        ('[defaults]\nmethods = ["spilt"]', "spilt"),
        ('[calibrators."a?*"]', "'a?*' is not 1 to 64"),
        ('[calibrators."a*"]\nmax_calibrators = 0', "calibrators.a*.max_calibrators"),
        ('[calibrators."a*"]\nstream = "theirs"', "can't have a stream"),
    ],
)
def test_a_bad_setting_is_named_in_one_line(load, text, cause):
    with pytest.raises(ConfigError, match=re.escape(cause)) as caught:
        load(f"[calibrators.a]\n{text}")
    assert "\n" not in str(caught.value)


def test_a_window_that_is_too_small_is_told_the_size_it_needs():
    assert CalibratorConfig(window=20).warnings() == [
        "a window of 20 never gives hpd a finite threshold at alpha 0.1: that needs 29 observations"
    ]


def test_defaults_are_inherited_where_they_apply(load):
    found = load("""
        [defaults]
        window = 50
        budget = 0.3
        methods = ["split", "crc"]
        measure = "squared"
        classes = ["cat", "dog"]
        label_timeout = "1h"
        max_predictions = 3
        [calibrators]
        losses = {window = 70}
        scores = {kind = "score", measure = "adaptive"}
        curves = {kind = "curve"}
        decisions = {kind = "decision"}
    """).calibrators
    late, classes = {"label_timeout": "1h", "max_predictions": 3}, ["cat", "dog"]
    assert found == {
        "losses": CalibratorConfig(window=70, budget=0.3, methods=["split", "crc"], measure="squared", **late),
        "scores": CalibratorConfig(
            kind="score", window=50, methods=["split", "crc"], measure="adaptive", classes=classes, **late
        ),
        "curves": CalibratorConfig(kind="curve", window=50, methods=["crc"]),
        "decisions": CalibratorConfig(kind="decision", window=50, classes=classes, **late),
    }


def test_an_exact_name_wins_and_then_the_first_pattern(load):
    tables = '"eu-*" = {window = 1}', '"*-big" = {window = 2, max_calibrators = 7}', "eu-big = {window = 3}"
    config = load("\n".join(["[defaults]\nalphas = [0.2]\n[calibrators]", *tables]))
    windows = {"eu-": 1, "eu-west-big": 1, "us-big": 2, "eu-big": 3, "EU-west": None, "us-bigger": None, "eu- ": None}
    assert {name: getattr(config.settings_for(name), "window", None) for name in windows} == windows
    assert config.settings_for("us-big") == CalibratorConfig(window=2, alphas=[0.2])
    assert [pattern.max_calibrators for pattern in config.patterns.values()] == [1000, 7]

    reordered = load("\n".join(["[defaults]\nalphas = [0.2]\n[calibrators]", *reversed(tables)]))
    assert (reordered.settings_for("eu-west-big").window, reordered == config) == (2, False)


@pytest.mark.parametrize(
    ("text", "code", "said"),
    [
        ('[calibrators.a]\n[calibrators."b-*"]', 0, "is valid: a, b-*"),
        ("[calibrators.a]\nwindow = 5", 0, "never gives split a finite threshold"),
        ("[calibrators.a]\nwindow = 0", 2, "calibrators.a.window"),
        ("a = " + "[" * 5000 + "]" * 5000, 2, "nested too deeply"),
        ("[calibrators.a]\nkind" + ".x" * 1500 + " = 1", 2, "c.toml"),
        (None, 2, "can't be opened"),
    ],
    ids=["good", "doubtful", "bad", "nested arrays", "nested tables", "absent"],
)
def test_check_exits_with_0_or_2(cli, tmp_path, text, code, said):
    if text:
        (tmp_path / "c.toml").write_text(text)
    result = cli("check", "--config", tmp_path / "c.toml")
    assert (result.exit_code, said in result.output) == (code, True), result.output


_NAMES = st.text(min_size=1, max_size=5)
_DURATIONS = st.builds("{}{}".format, st.decimals("0.001", 999, places=3), st.sampled_from(["ms", "s", "m", "h", "d"]))
_ALPHAS = st.sampled_from([0.1, 1 - 0.9, 1e-7, Decimal("0.250")]) | st.floats(1e-9, 0.99)
_VALUES = {
    "window": st.integers(1, 10**6) | st.just(1e3),
    "alphas": st.lists(_ALPHAS, min_size=1, max_size=3),
    "methods": st.lists(st.sampled_from(["split", "crc", "hpd", "auto", "ltt"]), min_size=1, max_size=2),
    "confidence": st.floats(0.01, 0.999),
    "grid": st.sets(st.floats(-1e9, 1e9), min_size=1, max_size=3).map(sorted),
    "served_alpha": st.just(0.1),
    "measure": st.sampled_from(["adaptive", "squared"]),
    "classes": st.just([1, "cat"]) | st.lists(_NAMES | st.integers(), min_size=2, max_size=3),
    "positive": st.sampled_from([1, "cat"]),
    "label_default": st.sampled_from([1, 0.5, "cat"]),
    "group_by": st.just("y_true"),
    "on_drift": st.just("reset"),
    "fields": st.dictionaries(st.sampled_from(["probs", "reset"]), _NAMES | st.sampled_from([False, ["p", "q"]])),
    "main": st.sampled_from(["conformal:0.1", "hpd:0.1"]),
    "period": st.integers(10, 1000) | _DURATIONS,
    **dict.fromkeys(["max_age", "retire_after", "label_timeout", "deduplicate"], _DURATIONS),
    **dict.fromkeys(["max_loss", "budget", "max_weight", "risk_tolerance", "false_alarm_every"], st.floats(10, 100)),
    **dict.fromkeys(["stream", "payload"], _NAMES),
    **dict.fromkeys(["retain_bytes", "max_pending_bytes"], st.sampled_from(["1.5MiB", "2GB", 12345])),
    **dict.fromkeys(["drift", "drift_groups", "risk_alarm", "p_values", "logits"], st.booleans()),
    **dict.fromkeys(["judge_every", "revision", "max_groups", "max_exported_groups", "retain"], st.integers(1, 10**15)),
    **dict.fromkeys(["max_models", "label_lag", "max_predictions", "max_pending", "timeline"], st.integers(1, 100)),
    "cases": st.integers(0, 1000),
    "segments": st.just(["app", "country"]),
    "proxy": st.booleans(),
    "max_silence": st.just("2h"),
}


@settings(max_examples=50)
@given(st.sampled_from(list(KINDS)), st.fixed_dictionaries(_VALUES), st.permutations(list(_VALUES)))
def test_settings_round_trip_through_their_own_dump(kind, values, order):
    assert {"kind", *_VALUES} == CalibratorConfig.model_fields.keys()
    table = {"kind": kind}
    for key in order:  # each is kept if it goes with those before it
        with suppress(ConfigError):
            config = CalibratorConfig.of(table | {key: values[key]})
            table[key] = values[key]
    assert CalibratorConfig(**config.model_dump()) == config
    assert CalibratorConfig.of(json.loads(config.model_dump_json())) == config
    assert Config.of({"defaults": table}).calibrators == {"default": config}


@given(st.integers(1, 10_000), st.integers(1, 60))
def test_the_workers_settings_round_trip_too(milliseconds, minutes):
    config = WorkerConfig(publish_interval=f"{milliseconds}ms", lease=f"{minutes}m")
    assert WorkerConfig(**config.model_dump()) == config


def test_every_setting_is_documented():
    page = (ROOT / "docs/configuration.md").read_text()
    assert [key for key in CalibratorConfig.model_fields | WorkerConfig.model_fields if f"`{key}`" not in page] == []


@pytest.mark.parametrize("name", [".", ".."])
def test_a_name_that_no_url_can_hold(name):
    with pytest.raises(ConfigError, match="only dots"):
        Keys("cpstream", name)
