"""A file or a frame gives the result of its rows in order of time, or stops."""

import numpy as np
import pandas as pd
import pytest

from cpstream import Calibrator, Client, backtest
from tests.ingest.test_known_cases import on, result
from tests.ingest.ways import FILES, TABLES, write_csv

DAYS = pd.date_range("2025-01-01", periods=300).strftime("%Y-%m-%d").tolist()
NEWEST_FIRST = list(range(300))[::-1]
BY_SERIES = [*range(0, 300, 2), *range(1, 300, 2)]


def growing(order, name="time"):
    return {"score": order, name: [DAYS[day] for day in order]}


@on([*FILES, *TABLES])
@pytest.mark.parametrize("order", [NEWEST_FIRST, BY_SERIES], ids=["newest first", "by series"])
def test_rows_are_taken_in_order_of_time(way, order):
    assert result(way(growing(order), window=19, drift=False, risk_alarm=False)) == (19, 298)
    assert not way.said
    assert result(way(growing(order), window=19, fields={"time": False})) == (19, sorted(order[-19:])[-2])


@on([*FILES, *TABLES])
@pytest.mark.parametrize("name", ["date", "ds", "Timestamp"])
def test_an_unmapped_date_that_is_out_of_order(way, name):
    assert result(way(growing(sorted(BY_SERIES), name), window=19)) == (19, 298)
    message = way.refusal(growing(NEWEST_FIRST, name))
    assert ("--field time=" if way.name in FILES else "fields = { time = ") in message
    assert result(way(growing(NEWEST_FIRST, name), window=19, fields={"time": name})) == (19, 298)


@on([*FILES, *TABLES])
def test_rows_that_may_not_be_moved_are_refused_if_far_out_of_order(way):
    halves = {"id": NEWEST_FIRST, "y_pred": 1, "time": DAYS[::-1]}
    assert "sort the rows yourself" in way.refusal(halves, label_timeout="1d")
    assert "sort the rows yourself" in way.refusal({"score": 1, "time": [None, *DAYS[::-1]]})


def test_rows_of_one_time_keep_their_order_and_their_numbers():
    replayed = backtest({"score": [1, 2, 3, 4], "time": [9, 5, 9, 5]}, kind="score", alphas=[0.5])
    assert replayed.values.tolist() == [1, 2, 3, 4]
    assert replayed.thresholds["split", 0.5].tolist() == [4, np.inf, 2, 2]


def test_each_row_gets_its_own_stream_id(server):
    with Client(server.url) as client:
        ids = client.record("m", score=[1, 2, 3], time=[30, 10, 20])
    scores = dict(server.client.xrange("cpstream:{m}:events"))
    assert [scores[one]["score"] for one in ids] == ["1", "2", "3"]


def test_a_file_that_is_longer_than_a_batch(cli, tmp_path):
    times = np.random.default_rng(0).permutation(5000).tolist()
    path = write_csv(tmp_path / "events.csv", {"loss": [time / 5000 for time in times], "time": times})
    assert '"threshold:split:0.1": "0.98"' in cli("replay", path, "--json").stdout


@on(["CSV", "JSON Lines", "Calibrator", "pandas"])
def test_dates_whose_digits_are_run_together(way):
    assert way({"score": [1, 2, 3], "time": [20240228, 20240229, 20240301]}, max_age="36h")["n"] == "2"


def test_one_such_date_in_a_stream_is_ambiguous():
    with pytest.raises(ValueError, match="could be a date or a Unix time"):
        Calibrator(max_age="1d").record(loss=0, time=20240305)
