"""Small inputs of the sorts that people report against such tools, each with its right value, on every way in."""

import csv
import gzip
import json
import math
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cpstream import Calibrator, Client, scores, stats
from tests.ingest.ways import ALL, FILES, TABLES, rows_of, write_csv
from tests.support.servers import until
from tests.support.storing import Owner
from tests.support.workers import Feed, toml

SCORES = list(range(1, 20))
ERRORS = [score / 100 for score in SCORES]
LABELS = [score % 2 for score in SCORES]
SECOND_CLASS = [1 - error if label else error for error, label in zip(ERRORS, LABELS, strict=True)]


def on(ways):
    return pytest.mark.parametrize("way", ways, indirect=True)


def result(fields):
    return int(fields["n"]), round(float(fields["threshold:split:0.1"]), 12)


@pytest.fixture(params=["Calibrator", "client", "client, packed"])
def record(request):
    """Gives keyword arguments to `record`, and returns the pooled hash."""

    def run(settings=(), **fields):
        settings = {"kind": "score", **dict(settings)}
        if request.param == "Calibrator":
            (calibrator := Calibrator(**settings)).record(**fields)
            return calibrator.state().fields
        server = request.getfixturevalue("server")
        server.client.flushall()
        owner = Owner(server.url, **settings).catch_up()
        with Client(server.url, timeout=10) as client:
            client.record("m", pack="packed" in request.param, **fields)
        owner.catch_up()
        return Feed(server.client).hash()

    return run


@on(ALL)
def test_one_probability_is_that_of_the_second_class(way):
    assert result(way({"probs": SECOND_CLASS, "y_true": LABELS})) == (19, 0.18)
    assert not way.said


def test_a_flat_array_of_probabilities_is_one_for_each_event(record):
    column = np.array(SECOND_CLASS)[:, None]
    for probs in (SECOND_CLASS, column[:, 0], pd.Series(SECOND_CLASS, dtype="Float64"), column, column.tolist()):
        assert result(record(probs=probs, y_true=np.array(LABELS))) == (19, 0.18)
    assert record({"kind": "loss"}, probs=np.array([0.25]), y_true=0)["mean"] == "0.25"


def test_a_flat_array_that_could_be_one_distribution(record):
    with pytest.raises(ValueError, match=r"could be one distribution over 3 classes.*\(events, 1\)"):
        record(probs=[0.25, 0.25, 0.5], y_true=[0, 1, 1])
    assert record({"kind": "loss"}, probs=[0.25, 0.25, 0.5], y_true=[0, 2])["mean"] == "0.625"
    with pytest.raises(ValueError, match="probs has 18 numbers for 19 events"):
        record(probs=SECOND_CLASS[1:], y_true=LABELS)


@on(ALL)
def test_a_mapped_name_wins_over_our_own(way):
    assert result(way({"y_true": 0, "proba": ERRORS, "y_pred": 0}, fields={"y_pred": "proba"})) == (19, 0.18)


@on(["CSV", "send", *TABLES])
def test_a_gap_in_a_mapped_column_is_not_filled_from_our_own(way):
    fields = way({"y_true": 0, "proba": [*ERRORS, None], "y_pred": 0}, fields={"y_pred": "proba"})
    assert (*result(fields), fields["rejected"]) == (19, 0.18, "1")


@on(ALL)
def test_a_point_beside_quantiles(way):
    columns = {"y_true": list(range(100, 119)), "y_pred": 100, "y_lower": 90, "y_upper": 112}
    assert (result(way(columns, measure="quantile")), way.said) == ((19, 5), "")
    assert result(way(columns, measure="absolute")) == (19, 17)
    if "client" in way.name:  # which leaves it to the worker
        assert way(columns)["rejected"] == "19"
    assert "set measure" in (way.said or way.refusal(columns))


@on(ALL)
def test_ids_of_64_bits_beside_a_gap(way):
    ids = [2**60 + 1, 2**60 + 2, None, 2**60 + 2, 2**60 + 1]
    columns = {"id": ids, "y_pred": [1, 2, 0, None, None], "y_true": [None, None, 0, 2.5, 2], "time": time.time()}
    fields = way(columns, kind="loss", label_timeout="1h")
    assert (fields["n"], fields["mean"], fields["pending"], fields["duplicates"]) == ("3", "0.5", "0", "0")


def test_ids_in_a_nullable_column_as_an_argument(record):
    ids = pd.Series([2**60 + 1, 2**60 + 2, None, 2**60 + 2, 2**60 + 1], dtype="Int64")
    halves = {"y_pred": [1, 2, 0, None, None], "y_true": [None, None, 0, 2.5, 2], "time": time.time()}
    assert record({"label_timeout": "1h"}, id=ids, **halves)["n"] == "3"
    with pytest.raises(ValueError, match="lost digits"):
        record({"label_timeout": "1h"}, id=ids.astype(float), **halves)


def test_weights_for_weight_is_an_error(record):
    for arguments in ({"loss": [1, 0], "weights": [1, 9]}, {"table": {"loss": [1, 0], "weights": [1, 9]}}):
        with pytest.raises(ValueError, match="is called weight, and needs max_weight"):
            record({"kind": "loss"}, **arguments)
    with pytest.raises(ValueError, match="max_weight"):
        record({"kind": "loss"}, loss=[1, 0], weight=[1, 9])
    assert record({"kind": "loss", "max_weight": 9}, loss=[1, 0], weight=[1, 9])["mean"] == "0.1"


@on(["stream", "batch", *FILES])
def test_weights_for_weight_is_pointed_out_where_nothing_can_be_raised(way):
    way({"loss": [1, 0], "weights": [1, 9]}, kind="loss")
    assert "is called weight, and needs max_weight" in way.said


@on(ALL)
def test_times_in_smaller_units_age_out(way):
    now = round(time.time())
    times = [(now - 86_400) * unit for unit in (10**3, 10**6, 10**9)] + [now * 1000]
    fields = way({"score": [1, 2, 3, 4], "time": times}, max_age="1h")
    assert (fields["n"], fields["events"]) == ("1", "4")


@on(ALL)
def test_any_of_our_names_can_be_switched_off(way):
    foreign = {"stream": "app"} if way.name in ("stream", "batch", "CSV", "Calibrator") else {}
    assert result(way({"score": SCORES, "reset": 1}, fields={"reset": False}, **foreign)) == (19, 18)


def test_a_restart_with_another_group_by_empties_the_groups(server, start_worker):
    feed = Feed(server.client).send([{"probs": 0.25, "y_true": 0, "group": "1"}] * 19, read=False)
    Owner(server.url, kind="score").catch_up()
    assert feed.hash("1")["n"] == "19"
    server.client.delete(feed.base + "lease")
    worker = start_worker(server.url, {"m": {"kind": "score", "group_by": "y_true"}})
    feed.send([{"probs": 0.25, "y_true": 1}], read=False)
    until(lambda: feed.hash("1").get("last_id") == feed.last_id, explain=worker.log)
    assert (feed.hash("1")["n"], feed.caught_up()["n"]) == ("1", "20")
    assert worker.said("group_by")


@on(ALL)
def test_the_top_class_is_in_every_adaptive_set(way):
    probs = [[top, (1 - top) / 2, (1 - top) / 2] for top in np.linspace(0.8, 0.98, 19).tolist()]
    _, threshold = result(way({"probs": probs, "y_true": 0}, measure="adaptive"))
    assert threshold == stats.split_threshold(scores.aps_score(probs, [0] * 19), 0.1)
    assert scores.aps_set([[0.99, 0.007, 0.003], [1, 0, 0]], threshold).tolist() == [[True, False, False]] * 2


def test_the_released_adaptive_pair_keeps_its_results():
    probs = [[top, (1 - top) / 2, (1 - top) / 2] for top in np.linspace(0.8, 0.98, 19)]
    threshold = stats.split_threshold(scores.adaptive_score(probs, [0] * 19), 0.1)
    assert (threshold, scores.adaptive_set([0.99, 0.007, 0.003], threshold).any()) == (pytest.approx(0.97), False)


@on(ALL)
def test_a_served_that_is_missing_rejects_nothing(way):
    fields = way({"score": SCORES, "served": [math.nan, "null", "None", None, *[10] * 15]})
    assert (*result(fields), fields["judged:served:0.1"], fields["judged_loss:served:0.1"]) == (19, 18, "15", "9")


def test_a_served_array_with_gaps(record):
    assert result(record(score=SCORES, served=np.array([math.nan] * 4 + [10] * 15))) == (19, 18)


def test_an_alpha_that_came_out_of_arithmetic():
    (calibrator := Calibrator(kind="score", alphas=[1 - 0.9])).record(score=SCORES)
    assert stats.split_threshold(range(1, 20), 1 - 0.9) == calibrator.threshold(1 - 0.9) == calibrator.threshold() == 18


@on(["stream", *FILES, "Calibrator", "pandas"])
@pytest.mark.parametrize("spelled", [json.dumps, dict])
def test_a_payload(spelled, way):
    columns = {"message": [spelled({"result": {"score": score}}) for score in SCORES], "host": "a"}
    assert result(way(columns, payload="message", fields={"score": "result.score"})) == (19, 18)


@on(ALL)
def test_booleans(way):
    assert way({"loss": [True, False, "TRUE", "True"]}, kind="loss")["mean"] == "0.75"
    assert way({"y_true": [True, True], "probs": 0.75}, kind="loss")["mean"] == "0.25"


@on(ALL)
def test_named_classes_without_the_setting(way):
    assert result(way({"score": SCORES, "y_true": "cat"}, "cat", group_by="y_true")) == (19, 18)
    probs = [{"dog": error, "cat": 1 - error} for error in ERRORS]
    assert result(way({"probs": probs, "y_true": "cat"}, "cat", group_by="y_true")) == (19, 0.18)
    assert not way.said


def test_arrays_with_one_column(record):
    column = np.array(SCORES)[:, None]
    for scores_ in (column, column.tolist(), pd.DataFrame({"any": SCORES})):
        assert result(record(score=scores_)) == (19, 18)
    assert result(record(y_true=column, y_pred=np.zeros(19), group=np.full((19, 1), "a"))) == (19, 18)
    assert stats.split_threshold(column, 0.1) == 18
    assert stats.lplus_bound(column / 20) == stats.lplus_bound(column[:, 0] / 20)


@on(ALL)
def test_a_probability_beside_a_hard_prediction(way):
    columns = {"proba": SECOND_CLASS, "y_true": LABELS, "y_pred": LABELS}
    assert result(way(columns, fields={"probs": "proba"})) == (19, 0.18)


@pytest.mark.parametrize("command", ["replay", "send", "audit"])
def test_other_formats_and_other_names(command, cli, server, tmp_path):
    columns = {"price": [score + 1000.12 for score in SCORES], "guess": 1000.12}
    plain = write_csv(tmp_path / "plain.csv", columns).read_text()
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(plain.encode()))
    (tmp_path / "a.json").write_text(json.dumps(rows_of(columns)))
    pq.write_table(pa.Table.from_pylist(rows_of(columns)), tmp_path / "a.parquet")
    for name, gap in (("points.csv", "."), ("spaces.csv", " ")):
        (tmp_path / name).write_text("price;guess\n" + "".join(f"1{gap}{k:03},12;1000,12\n" for k in SCORES))

    for name in ("plain.csv", "a.csv.gz", "a.json", "a.parquet", "points.csv", "spaces.csv"):
        words = [tmp_path / name, "--field", "y_true=price", "--field", "y_pred=guess"]
        if command == "send":
            owner = Owner(server.url, name).catch_up()
            cli("send", name, *words, "--redis-url", server.url)
            owner.catch_up()
            assert result(Feed(server.client, name).hash()) == (19, 18)
        elif command == "replay":
            assert result(json.loads(cli("replay", *words, "--json").stdout)) == (19, 18)
        else:
            assert json.loads(cli("audit", *words, "--json").stdout)["n"] == 19


def test_send_reads_the_file_by_the_names_in_its_own_settings(cli, server, tmp_path):
    owner, config = Owner(server.url, kind="score").catch_up(), tmp_path / "settings.toml"
    config.write_text(toml({"m": {"kind": "score", "fields": {"score": "error"}}}))
    cli("send", "m", write_csv(tmp_path / "a.csv", {"error": SCORES}), "--config", config, "--redis-url", server.url)
    owner.catch_up()
    assert result(Feed(server.client).hash()) == (19, 18)


@pytest.mark.slow
def test_exam_questions_from_the_file_as_it_is_to_sets_by_subject(real_data, cli, server, start_worker):
    path, options = real_data / "mmlu.csv", [f"p_{letter}" for letter in "ABCD"]
    names = {"y_true": "answer", "group": "subject", "probs": options}
    settings = {"kind": "score", "window": 1000, "classes": list("ABCD"), "fields": names}
    worker = start_worker(server.url, {"m": settings}).ready()
    assert cli("send", "m", path, "--redis-url", server.url).stdout == "Sent 2886 of 2886 rows to m.\n"
    (calibrator := Calibrator(**settings)).record(pd.read_csv(path))
    client = Client(server.url, cache_for=0, timeout=10)
    until(lambda: client.state("m").events == 2886)

    def thresholds(subject=None):
        words = ["--config", worker.config, "--json", *(["--group", subject] if subject else [])]
        replayed = float(json.loads(cli("replay", path, *words).stdout)["threshold:split:0.1"])
        return {replayed, client.threshold("m", group=subject), calibrator.threshold(group=subject)}

    assert [round(threshold, 12) for threshold in thresholds()] == [0.82973043]
    rows = list(csv.DictReader(path.read_text().splitlines()))
    for subject in sorted({row["subject"] for row in rows}):
        own = [row for row in rows if row["subject"] == subject]
        probs = np.array([[float(row[option]) for option in options] for row in own])
        truth = np.arange(len(own)), ["ABCD".index(row["answer"]) for row in own]
        rank = -(-9 * (len(own) + 1) // 10)
        expected = sorted(1 - probs[truth])[rank - 1]
        until(lambda subject=subject, own=own: Feed(server.client).hash(subject).get("n") == str(len(own)))
        assert client.threshold("m", group=subject) == calibrator.threshold(group=subject) == expected
        assert scores.label_set(probs, expected)[truth].sum() == rank
    assert thresholds(subject) == {expected}
