"""Files and frames that are easy to misread, each with its right value or a message that names the cause."""

import json
import unicodedata
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from cpstream import Calibrator, Client, backtest, scores
from cpstream.events.files import open_rows
from cpstream.events.frames import entries_of, table_of
from cpstream.events.naming import Naming
from tests.ingest.ways import ALL, FILES, TABLES
from tests.support.storing import Owner
from tests.support.workers import Feed, toml

SCORES = list(range(1, 20))
ERRORS = np.array(SCORES) / 100
DOG_THEN_CAT = {"dog": ERRORS, "cat": 1 - ERRORS}


def on(ways):
    return pytest.mark.parametrize("way", ways, indirect=True)


def result(fields):
    return int(fields["n"]), round(float(fields["threshold:split:0.1"]), 12)


def recorded(table=None, settings=(), **fields):
    calibrator = Calibrator(kind="score", **dict(settings))
    calibrator.record(table, **fields)
    return result(calibrator.state().fields)


def lines_of(path):
    with open_rows(path, Naming({}), encoding="utf-8", date_order=None, quoting=True, warn=pytest.fail) as rows:
        return [line for batch in rows.batches(100, needs_time=True) for line in batch]


@pytest.fixture
def replay(cli, tmp_path):
    def run(text, *options, **settings):
        (tmp_path / "file").write_text(text)
        (tmp_path / "c.toml").write_text(toml({"m": {"kind": "score", **settings}}))
        return cli("replay", tmp_path / "file", "--config", tmp_path / "c.toml", "--json", *options)

    return run


def replayed(outcome):
    assert (outcome.exit_code, outcome.stderr) == (0, "")
    return result(json.loads(outcome.stdout))


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-05 10:00:00 UTC+02:00",
        "2024-03-05 10:00:00 GMT+0200",
        "2024-03-05 10:00:00 UTC +2",
        "2024-03-05T10:00:00UTC+02",
        "2024-03-05 10:00 (UTC+02:00)",
        "2024-03-05 2:30 AM GMT-5:30",
        "2024-03-05 03:00 UTC\u221205:00",
        "Tue Mar 05 2024 10:00:00 GMT+0200 (Eastern European Standard Time)",
        "Tue, 05 Mar 2024 10:00:00 +0200",
        "05-MAR-2024 08:00 GMT",
    ],
)
def test_an_offset_from_utc(text, tmp_path):
    (tmp_path / "file").write_text(f"time;loss\n{text};1\n")
    [line] = lines_of(tmp_path / "file")
    assert datetime.fromisoformat(line.fields["time"].decode()) == datetime(2024, 3, 5, 8, tzinfo=UTC)


def test_an_offset_from_another_zone_is_rejected(replay):
    assert "line 2: time" in replay("time,score\n2024-03-05 10:00 EST+5,1\n", max_age="1h").stderr


@pytest.mark.parametrize(
    "durations",
    [
        pd.Series(SCORES, dtype="timedelta64[ns]"),
        pd.Series(SCORES, dtype="duration[s][pyarrow]"),
        pl.Series(SCORES, dtype=pl.Duration("ns")),
        pa.array(SCORES, pa.duration("ms")),
        np.timedelta64(1, "ns"),
    ],
)
def test_durations_must_be_converted(durations):
    with pytest.raises(ValueError, match=r"y_true holds durations.*convert"):
        backtest({"y_true": durations, "y_pred": 0}, kind="score")
    with pytest.raises(ValueError, match=r"score holds durations.*convert"):
        recorded(score=durations)


def test_durations_in_parquet(tmp_path):
    pd.DataFrame({"y_true": pd.Series([1], dtype="timedelta64[ns]")}).to_parquet(tmp_path / "file")
    assert "y_true is a duration; convert it" in lines_of(tmp_path / "file")[0].problem


@pytest.mark.parametrize("save", ["to_parquet", "to_json"])
@pytest.mark.parametrize(
    ("column", "names"),
    [
        (pd.Series([7, None, 0]), [b"7", None, b"0"]),
        (pd.Series([7, None, 0], dtype="Int64"), [b"7", None, b"0"]),
        (pd.Series([True, None, False]), [b"1", None, b"0"]),
        (pd.Series([True, None, False], dtype="boolean"), [b"1", None, b"0"]),
    ],
)
def test_a_frame_and_its_file_have_the_same_names(column, names, save, tmp_path):
    frame = pd.DataFrame({"id": column, "group": column, "loss": 1})
    getattr(frame, save)(tmp_path / "file", **{"orient": "records"} if save == "to_json" else {})
    in_file = [line.fields for line in lines_of(tmp_path / "file")]
    entries = entries_of(table_of(frame, {}, Naming({})))
    in_frame = [dict(zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True)) for flat in entries]
    for events in (in_file, in_frame):
        assert [(event.get("id"), event.get("group")) for event in events] == [(name, name) for name in names]


def test_an_id_in_parquet_that_has_lost_digits(tmp_path):
    pd.DataFrame({"id": [2**60 + 1, None], "loss": 1}).to_parquet(tmp_path / "file")
    assert "lost digits" in lines_of(tmp_path / "file")[0].problem


def test_ids_of_21_digits(replay):
    ids = [10**20 + number for number in SCORES]
    rows = [{"id": id_, "y_pred": 0, "time": 1} for id_ in ids]
    rows += [{"id": id_, "y_true": score, "time": 1} for id_, score in zip(ids, SCORES, strict=True)]
    settings = {"label_timeout": "1h"}
    assert replayed(replay(json.dumps(rows), **settings)) == (19, 18)
    assert replayed(replay("\n".join(map(json.dumps, rows)), **settings)) == (19, 18)
    payloads = json.dumps([{"message": json.dumps(row)} for row in rows])
    assert replayed(replay(payloads, payload="message", **settings)) == (19, 18)
    for frame in (pd.DataFrame(rows), pl.DataFrame(rows), pd.DataFrame(rows).to_dict("list")):
        assert recorded(frame, settings) == (19, 18)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_of_probabilities_goes_by_its_classes(frame):
    probs = frame(DOG_THEN_CAT)
    settings = {"classes": ["cat", "dog"]}
    assert recorded(settings=settings, probs=probs, y_true="cat") == (19, 0.18)
    assert recorded({"probs": probs, "y_true": ["cat"] * 19}, settings) == (19, 0.18)
    assert recorded(probs=probs, y_true=pd.Series(["cat"] * 19)) == (19, 0.18)


@pytest.mark.parametrize("header", [[0, 1], ["column_0", "column_1"], ["p_cat", "p_dog"]])
def test_other_columns_of_probabilities_go_by_position(header):
    probs = pd.DataFrame(np.column_stack([1 - ERRORS, ERRORS]), columns=header)
    assert recorded(settings={"classes": ["cat", "dog"]}, probs=probs, y_true="cat") == (19, 0.18)
    assert recorded(probs=probs, y_true=0) == (19, 0.18)


@pytest.mark.parametrize(
    ("probs", "is_taken"),
    [(DOG_THEN_CAT, False), (DOG_THEN_CAT, True), ({"p_cat": 1 - ERRORS, "p_dog": ERRORS}, True)],
)
def test_a_frame_of_probabilities_whose_labels_come_later(probs, is_taken, server):
    settings = {"kind": "score", "classes": ["cat", "dog"], "label_timeout": "1h"}
    owner = Owner(server.url, **settings).catch_up() if is_taken else None
    with Client(server.url, timeout=10) as client:
        client.record("m", probs=pd.DataFrame(probs), id=SCORES)
        client.record("m", y_true="cat", id=SCORES)
    (owner or Owner(server.url, **settings)).catch_up()
    assert result(Feed(server.client).hash()) == (19, 0.18)


@on(ALL)
def test_fields_that_are_named_after_the_classes(way):
    columns = {"dog": ERRORS.tolist(), "cat": (1 - ERRORS).tolist(), "y_true": "cat"}
    assert result(way(columns, classes=["cat", "dog"], fields={"probs": ["dog", "cat"]})) == (19, 0.18)


def test_the_field_option_with_the_classes_in_another_order(replay):
    text = pd.DataFrame(DOG_THEN_CAT).assign(y_true="cat").to_csv()
    assert replayed(replay(text, "--field", "probs=dog,cat", classes=["cat", "dog"])) == (19, 0.18)


def test_series_with_one_index_in_two_orders(server):
    y_pred = pd.Series(SCORES) * 100
    y_true = (y_pred + SCORES)[::-1]
    with Client(server.url, timeout=10) as client:
        for call in (
            lambda: recorded(y_true=y_true, y_pred=y_pred),
            lambda: recorded(pd.DataFrame({"y_pred": y_pred}), y_true=y_true),
            lambda: backtest({"y_true": y_true, "y_pred": y_pred}, kind="score"),
            lambda: client.record("m", y_true=y_true, y_pred=y_pred),
        ):
            with pytest.raises(ValueError, match="different positions of their index"):
                call()
    assert recorded(y_true=y_true.reindex(y_pred.index), y_pred=y_pred) == (19, 18)


@pytest.mark.parametrize("texts", [{10: '"ten', 19: 'nineteen"'}, {10: '"ten'}, {10: '"ten" she said'}])
def test_quotes_that_are_plain_text(texts, replay, cli, tmp_path, server):
    text = "text\tscore\n" + "".join(f"{texts.get(score, 'plain')}\t{score}\n" for score in SCORES)
    refused = replay(text)
    assert refused.exit_code == 1
    assert all(words in refused.stderr for words in ("line 11", "quote", "--no-quoting"))
    assert replayed(replay(text, "--no-quoting")) == (19, 18)
    assert json.loads(cli("audit", tmp_path / "file", "--no-quoting", "--json").stdout)["n"] == 19
    assert "Sent 19 of 19" in cli("send", "m", tmp_path / "file", "--no-quoting", "--redis-url", server.url).stdout


def test_quotes_that_join_rows_between_commas_are_pointed_out(replay):
    assert "makes one row of lines 2 to 4" in replay('text,score\n"a,1\nb,2\nc",3\n').stderr


def test_a_quoted_cell_of_several_lines_in_a_tsv(replay):
    text = pd.DataFrame({"text": 'two "long"\nlines', "score": SCORES}).to_csv(sep="\t", index=False)
    assert replayed(replay(text)) == (19, 18)


@on(["CSV", "pandas"])
def test_rows_that_are_a_little_late_pass(way):
    way({"score": 1, "time": (np.arange(300) + np.random.default_rng(0).normal(0, 10, 300)).tolist()})
    assert not way.said


@on([*FILES, *TABLES])
@pytest.mark.parametrize(
    ("groups", "named"),
    [
        (["north", "south", "North", "north "], "'north', 'North', 'north '"),
        (["Zürich", unicodedata.normalize("NFD", "Zürich")], r"'Z\xfcrich', 'Zu\u0308rich'"),
    ],
)
def test_groups_that_look_alike_are_pointed_out(way, groups, named):
    assert way({"score": 1, "group": groups})["groups"] == str(len(groups))
    assert way.said.count(f"the groups {named} differ only") == 1


@pytest.mark.parametrize(
    ("cell", "label"),
    [
        (lambda error: np.array([error, 1 - error]), 1),
        (lambda error: np.array([error, 1 - error, *[1e-9] * 20]), 1),
        (lambda error: (error, 1 - error), 1),
        (lambda error: [error, 1 - error], 1),
        (lambda error: {"no": float(error), "yes": float(1 - error)}, "yes"),
        (lambda error: {np.str_("no"): error, np.str_("yes"): 1 - error}, "yes"),
        (lambda error: {"don't": error, "do": 1 - error}, "do"),
        (lambda error: {0: error, 1: 1 - error}, 1),
        (lambda error: [("no", error), ("yes", 1 - error)], "yes"),
    ],
)
def test_probabilities_as_pandas_writes_them_in_a_cell(cell, label, replay):
    frame = pd.DataFrame({"probs": list(map(cell, ERRORS)), "y_true": label})
    assert replayed(replay(frame.to_csv())) == (19, 0.18)


def test_an_array_that_numpy_has_cut_short_is_rejected(replay):
    assert "line 2: probs is not" in replay(pd.DataFrame({"probs": [np.zeros(2000)], "y_true": 0}).to_csv()).stderr


@pytest.mark.parametrize("types", [None, pd.ArrowDtype])
def test_a_pandas_column_of_arrow_maps(types):
    maps = pa.array([[("no", error), ("yes", 1 - error)] for error in ERRORS], pa.map_(pa.string(), pa.float64()))
    frame = pa.table({"probs": maps}).to_pandas(types_mapper=types)
    assert recorded(frame, y_true="yes") == recorded(probs=frame["probs"], y_true="yes") == (19, 0.18)


@on(["CSV", "JSON Lines", "client", "pandas"])
def test_files_and_frames_match_columns_alike(way):
    assert result(way({"score": SCORES, "Score": 0})) == (19, 18)
    assert result(way({"Score": SCORES, "Y True": 1}, fields={"y_pred": "SCORE"})) == (19, 17)


def test_a_last_row_that_sums_up_is_left_out(replay):
    rows = "".join(f"day {day},{error}\n" for day, error in enumerate(ERRORS))
    outcome = replay(f"day,score\n{rows}Total,1.9\n")
    assert (result(json.loads(outcome.stdout)), "left out" in outcome.stderr) == ((19, 0.18), True)
    assert json.loads(replay(f"day,score\nTotal,1\n{rows}Total,1.9\n").stdout)["n"] == "21"


@pytest.mark.parametrize(("header", "end"), [('"y_true","y_pred"', ""), ('"y_true","y_pred","note"', ",")])
def test_row_names_as_r_writes_them(replay, header, end):
    rows = "".join(f'"{row}",100,{100 + error}{end}\n' for row, error in enumerate(ERRORS, 1))
    assert result(json.loads(replay(f"{header}\n{rows}").stdout)) == (19, 0.18)


def test_a_folder_of_parquet_parts(cli, tmp_path):
    (folder := tmp_path / "events").mkdir()
    (folder / "_SUCCESS").touch()
    for part, errors in enumerate(np.array_split(ERRORS, 3)):
        pd.DataFrame({"loss": errors}).to_parquet(folder / f"part-{part}.parquet")
    assert result(json.loads(cli("replay", folder, "--json").stdout)) == (19, 0.18)


def test_several_columns_for_one_field_on_the_command_line(replay):
    rows = "".join(f"eu,web,{row},{1 - error},{error},0,1,0,0\n" for row, error in enumerate(ERRORS))
    fields = ["group=region,channel", "id=region,row", "probs=a,b,c", "y_true=is_a,is_b,is_c"]
    options = [word for field in fields for word in ("--field", field)]
    outcome = replay(f"region,channel,row,a,b,c,is_a,is_b,is_c\n{rows}", *options, "--group", "eu/web")
    assert result(json.loads(outcome.stdout)) == (19, 0.18)


def test_series_whose_dates_are_a_day_apart():
    days = pd.date_range("2026-01-01", periods=20)
    with pytest.raises(ValueError, match="index"):
        recorded(y_true=pd.Series(SCORES, days[1:]), y_pred=pd.Series(SCORES, days[:-1]))


def test_a_masked_value_is_never_scored():
    masked = np.ma.masked_equal([1.0, -9999.0], -9999)
    with pytest.raises(ValueError, match="masked"):
        scores.residual_score(masked, [1.0, 1.0])
    with pytest.raises(ValueError, match="masked"):
        recorded(score=masked)


@on([*FILES, *TABLES])
def test_a_column_called_reset_resets_only_if_asked_to(way):
    columns = {"score": SCORES, "reset": [int(score == 15) for score in SCORES]}
    assert "would empty the windows" in way.refusal(columns)
    assert way(columns, fields={"reset": "reset"})["n"] == "4"
    assert way(columns, fields={"reset": False})["n"] == "19"


@on([*FILES, *TABLES])
def test_a_weight_that_would_be_ignored(way):
    assert "max_weight" in way.refusal({"score": SCORES, "weight": 2})
    assert way({"score": SCORES, "weight": 2}, fields={"weight": False})["n"] == "19"


@on([*FILES, "Calibrator", "pandas"])
def test_points_and_quantiles_in_one_table(way):
    columns = {"y_true": 1, "y_pred": [1, None], "y_lower": [None, 0], "y_upper": [None, 2]}
    assert "set measure" in way.refusal(columns)


def test_a_groups_name_stays_text_in_the_output(replay, tmp_path):
    replay("score,group\n1,\x1b[31mred\n", "--output", tmp_path / "out.csv")
    written = (tmp_path / "out.csv").read_text()
    assert ("red" in written, "\x1b" in written) == (True, False)
