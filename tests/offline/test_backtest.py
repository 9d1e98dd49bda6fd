"""`backtest` and `replay`, against a plain computation."""

import collections
import csv
import json
import math

import numpy as np
import pandas as pd
import pytest

from cpstream import backtest
from tests.support.workers import toml

SETTINGS = {"kind": "score", "window": 40, "alphas": [0.25], "methods": ["split"], "max_models": 2}
RANDOM, SIZE = np.random.default_rng(0), 1500
FRAME = pd.DataFrame(
    {
        "y_true": (RANDOM.normal(size=SIZE) * np.linspace(1, 4, SIZE)).round(6),
        "y_pred": 0,
        "group": RANDOM.choice(["a", "b"], SIZE),
        "model": ["v1", *RANDOM.choice(["v1", "v2"], SIZE - 1)],
        "time": 1_700_000_000 + np.arange(SIZE) // 3,
        "id": [f"order-{k}" for k in range(SIZE)],
    }
)


def plainly(model, group):
    """One window's rows, the threshold that each met, and its summary."""
    rows = FRAME.index[(FRAME["model"] == model) & ((FRAME["group"] == group) | (group is None))].tolist()
    scores, thresholds = FRAME["y_true"].abs()[rows].tolist(), []
    for place in range(len(scores)):
        window = sorted(scores[max(place - 40, 0) : place])
        thresholds.append([*window, math.inf][math.ceil(0.75 * (len(window) + 1)) - 1])
    pairs = list(zip(scores, thresholds, strict=True))
    missed, finite = [score > t for score, t in pairs], [(score, t) for score, t in pairs if t < math.inf]
    summary = {"model": model, "group": group, "method": "split", "alpha": 0.25, "judged": len(rows)} | {
        "risk": np.mean(missed),
        "worst_stretch": max(np.mean(missed[start : start + 200]) for start in range(len(rows) - 199)),
        "mean_size": np.mean([2 * t for _, t in finite]),
        "infinite": 1 - len(finite) / len(rows),
        "pinball": np.mean([0.75 * (score - t) if score > t else 0.25 * (t - score) for score, t in finite]),
    }
    return rows, thresholds, pytest.approx(summary)


WINDOWS = [(model, group) for model in ("v1", "v2") for group in (None, "a", "b")]


@pytest.fixture
def replay(cli, tmp_path):
    FRAME.to_csv(tmp_path / "events.csv", index=False)
    (tmp_path / "settings.toml").write_text(toml({"m": SETTINGS}))
    return lambda *words: cli("replay", tmp_path / "events.csv", "--config", tmp_path / "settings.toml", *words)


def test_backtest():
    result = backtest(FRAME, **SETTINGS)
    assert (result.rows.tolist(), result.models.tolist()) == (list(range(SIZE)), FRAME["model"].tolist())
    assert result.values.tolist() == FRAME["y_true"].abs().tolist()
    for (model, group), row in zip(WINDOWS, result.summary, strict=True):
        rows, thresholds, summary = plainly(model, group)
        assert (result.group_thresholds if group else result.thresholds)["split", 0.25][rows].tolist() == thresholds
        assert row._asdict() == summary


def test_holdout_rows_late_labels_and_bad_rows():
    table = {
        "id": [None, None, None, 1, None, None, 1],
        "y_pred": [0, 0, 0, 0, 0, "high", None],
        "y_true": [1, 2, 3, None, 9, 1, 5],
        "cp_warm": [1, 1, 1, 0, 0, 0, 0],
        "time": 1,
    }
    with pytest.raises(ValueError, match="row 5"):
        backtest(table, **SETTINGS, label_timeout="1h")
    result = backtest(table, **SETTINGS, label_timeout="1h", errors="count")
    assert (result.rows.tolist(), result.summary[0].judged, result.summary[0].risk) == ([0, 1, 2, 4, 6], 2, 1)
    np.testing.assert_equal(result.thresholds["split", 0.25], [np.nan] * 3 + [3, 3])  # as when the prediction came


@pytest.mark.parametrize(
    ("settings", "table"),
    [
        ({"max_weight": 5}, {"loss": RANDOM.random(400), "weight": RANDOM.uniform(1, 5, 400)}),
        ({"kind": "decision", "alphas": [0.3]}, {"certainty": RANDOM.random(400), "loss": RANDOM.random(400) < 0.1}),
        ({"kind": "curve"}, {"steps": RANDOM.random((400, 3))}),
    ],
)
def test_the_summary_has_the_risk_that_the_daemon_publishes(settings, table):
    result = backtest(table, window=200, **settings)
    fields = result.calibrator.state().fields
    for row in result.summary:
        judged, loss = (float(fields[f"{name}:{row.method}:{row.alpha}"]) for name in ("judged", "judged_loss"))
        assert (row.judged, row.risk) == pytest.approx((judged, loss / judged))
    assert result.summary


def test_the_rows_stay_in_order_where_a_reset_winds_the_clock_back():
    table = {"score": [1, 2, None, 3], "reset": [0, 0, 1, 0], "model": ["v1", "v2", "v1", "v1"], "time": [8, 9, 1, 2]}
    assert backtest(table, fields={"reset": "reset"}, **SETTINGS).rows.tolist() == [0, 1, 3]


def test_incidents_and_alarms_are_counted_past_the_cap_on_the_record(monkeypatch):
    monkeypatch.setattr("cpstream.core.changes.deque", lambda maxlen: collections.deque(maxlen=1))
    scores = np.random.default_rng(0).random(2400) * np.repeat([1, 3], 1200)
    result = backtest({"score": scores, "group": "g", "served": 0.9}, kind="score", methods=["hpd", "split"])
    for row in result.details:
        fields = result.calibrator.state(row.group).fields
        assert row.alarms["risk"] == int(fields[f"risk_alarms:{row.method}:0.1"])
        if row.method == "split":
            assert row.alarms["served"] == int(fields["risk_alarms:served:0.1"])
            assert row.alarms.get("drift", 0) == int(fields.get("drift_alarms", 0))
    assert [row.incidents for row in result.details] == [None, {"missing": 1}] * 2
    assert "1 missing" in repr(result)


def test_the_share_of_decisions_that_were_accepted():
    certainty = np.random.default_rng(0).random(600)
    result = backtest({"certainty": certainty, "loss": certainty < 0.5}, kind="decision")
    accepted = np.mean(certainty > result.thresholds["ltt", 0.1])
    assert 0.2 < result.details[0].accepted == pytest.approx(accepted)
    assert "accepted" in repr(result)
    assert "accepted" not in repr(backtest({"loss": certainty}))


def test_only_an_adaptive_method_with_no_label_delay_is_said_to_be_flattered():
    whole = {"y_pred": 0, "y_true": [1, 2], "time": 1}
    late = {"id": [1, 2, 1, 2], "y_pred": [0, 0, None, None], "y_true": [None, None, 1, 2], "time": 1}
    adaptive = {"kind": "score", "methods": ["split", "auto"]}
    assert "flatters auto" in repr(backtest(whole, **adaptive))
    assert backtest(whole, **adaptive, label_timeout="1h").caveats
    assert not backtest(late, **adaptive, label_timeout="1h").caveats
    assert not backtest(whole, **adaptive, label_lag=5).caveats
    assert not backtest(whole, kind="score", methods=["split"]).caveats


def test_nothing_to_judge():
    assert repr(backtest({"loss": []})) == "No observation was judged."


def test_replay_prints_the_same_summary(replay):
    def released_keys(*words):
        rows = json.loads(replay("--summary", "--json", *words).stdout)
        return [dict(list(row.items())[:10]) for row in rows]

    assert released_keys() == [plainly(*window)[2] for window in WINDOWS]
    assert released_keys("--model", "v2", "--group", "b") == [plainly("v2", "b")[2]]
    assert replay("--summary").stdout == f"{backtest(FRAME, **SETTINGS)}\n"
    for option in ("--model", "--group"):
        result = replay(option, "x")
        assert (result.exit_code, f"no {option[2:]} 'x'" in result.stderr) == (1, True)


def test_replay_follows_one_window(replay, tmp_path):
    words = "--output", tmp_path / "out.csv", "--plot", tmp_path / "out.svg", "--json"
    final = json.loads(replay("--model", "v2", "--group", "b", *words).stdout)
    rows, thresholds, summary = plainly("v2", "b")
    written = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [float(row["threshold:split:0.25"]) for row in written] == thresholds
    assert [(int(row["line"]) - 2, row["id"], int(row["time"]), row["group"], row["model"]) for row in written] == [
        (row, f"order-{row}", FRAME["time"][row], "b", "v2") for row in rows
    ]
    assert float(written[-1]["running_risk:split:0.25"]) == pytest.approx(summary.expected["risk"])
    assert (final["model"], final["events"]) == ("v2", str(len(rows)))
    assert "split:0.25" in (tmp_path / "out.svg").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"kind": "decision"}, "certainty,loss\n" + "0.9,0\n" * 60),
        ({"kind": "curve"}, "steps\n" + "[0.5]\n" * 30),
        ({"max_weight": 2}, "loss,weight,cp_warm\n0.5,2,1\n"),
        ({"label_timeout": "1s", "label_default": 0}, "id,y_pred,time\n=1,0.5,1\nb,0.5,9\n"),
    ],
)
def test_every_kind_can_be_written_and_drawn(settings, text, cli, tmp_path):
    (config := tmp_path / "settings.toml").write_text(toml({"m": settings}))
    words = "--config", config, "--output", tmp_path / "out.csv", "--plot", tmp_path / "out.svg", "--json"
    final = json.loads(cli("replay", "-", *words, input=text).stdout)
    written = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert (str(len(written)), (tmp_path / "out.svg").exists()) == (final["events"], True)
    assert written[0]["id"] == ("'=1" if "id" in text else "")
