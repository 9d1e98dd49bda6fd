"""Files as people really save them give the clean file's result, or a message that names the cause."""

import csv
import gzip
import io
import json
import re
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cpstream.errors import CpstreamError
from cpstream.events.files import open_rows
from cpstream.events.naming import Naming

START = datetime(2026, 3, 11, 9, 30)
CLEAN = "time,group,loss\n" + "".join(f"{START + timedelta(hours=3 * k)},g{k % 2},0.{k + 11}\n" for k in range(40))
CONFIG = '[calibrators.m]\nmax_age = "3d"\n'


def dates(spelling, text=CLEAN):
    return re.sub(r"2026-\S+ [\d:]+", lambda match: datetime.fromisoformat(match[0]).strftime(spelling), text)


def unix(text):
    return f"{datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp():.0f}"


def as_json_lines(text):
    return "".join(json.dumps(row | {"loss": float(row["loss"])}) + "\n" for row in csv.DictReader(text.splitlines()))


RECORDS = list(map(json.loads, as_json_lines(CLEAN).splitlines()))


def as_parquet(table):
    pq.write_table(table, file := io.BytesIO(), row_group_size=7)
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    """Gives each row's fields, or else its problem. The warnings gather in `read.warnings`."""

    def run(content, payload=None, **fields):
        (path := tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        options = {"encoding": "utf-8", "date_order": None, "warn": run.warnings.append}
        with open_rows(path, Naming(fields, payload), quoting=True, **options) as rows:
            lines = [line for batch in rows.batches(100, needs_time=False) for line in batch]
        return [line.problem or {name: value.decode() for name, value in line.fields.items()} for line in lines]

    run.warnings = []
    return run


@pytest.fixture
def replay(cli, tmp_path):
    (tmp_path / "c.toml").write_text(CONFIG)

    def run(content, *arguments):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        return cli("replay", tmp_path / "file", "--config", tmp_path / "c.toml", "--json", *arguments)

    return run


def state(result):
    assert (result.exit_code, result.stderr) == (0, "")
    return json.loads(result.stdout) | {"last_id": ""}


VARIANTS = {
    "byte order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": re.sub(r"0\.(\d+)", r'"0,\1"', CLEAN),
    "spaces after commas": CLEAN.replace(",", ", "),
    "letter case": CLEAN.replace("time,group,loss", " Time ,GROUP,Loss"),
    "empty rows": "\n\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "a title": "Loss\nExported 2026-03-20, by the risk team\n\n" + CLEAN,
    "a separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "a repeated header": CLEAN.replace("0.30\n", "0.30\ntime,group,loss\n"),
    "other columns": re.sub(rb"\n", b",caf\xe9\n", CLEAN.encode()),
    "day first": dates("%d/%m/%Y %H:%M"),
    "month first": dates("%m/%d/%Y %I:%M %p"),
    "dots": dates("%d.%m.%y %H:%M:%S"),
    "month names": dates("%d %b %Y %H:%M UTC"),
    "slashes": dates("%Y/%m/%d %H:%M"),
    **{
        f"Unix {unit}": re.sub(r"2026-\S+ [\d:]+", lambda match, zeros=zeros: unix(match[0]) + zeros, CLEAN)
        for unit, zeros in (("s", ""), ("ms", "000"), ("µs", "0" * 6), ("ns", "0" * 9))
    },
    "gzip": gzip.compress(CLEAN.encode()),
    "a JSON array": json.dumps(RECORDS),
    "an indented JSON array, in gzip": gzip.compress(json.dumps(RECORDS, indent=2).encode()),
    "Parquet": as_parquet(pa.Table.from_pylist(RECORDS)),
    "JSON Lines": as_json_lines(CLEAN),
    "JSON Lines with gaps and capitals": "\n" + as_json_lines(CLEAN).replace("loss", "Loss").replace("\n", "\n\n"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_same_result(variant, replay):
    assert state(replay(VARIANTS[variant])) == state(replay(CLEAN))
    assert state(replay(CLEAN))["n"] == "25"


def test_options_settle_what_is_ambiguous(replay):
    early = "".join(CLEAN.splitlines(keepends=True)[:9])
    assert state(replay(dates("%d/%m/%Y %H:%M", early), "--date-order", "dmy")) == state(replay(early))
    assert state(replay(CLEAN.encode("utf-16"), "--encoding", "utf-16")) == state(replay(CLEAN))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("0.1\n0.2\n", "header"),
        ('[{"loss": 1}', "cut short"),
        ('[{"loss": 1}] 2', "goes on"),
        ("[]", "empty"),
        ('[{"loss": 1},]', "comma after its last item"),
        ('// losses\n[\n{"loss": 1}]', "array starts on line 2"),
        ("price,guess\n1,2\n", "'price', 'guess', say which is which with --field"),
        pytest.param(gzip.compress(CLEAN.encode())[:-20], "cut short", id="gzip"),
        (b"PAR1\x15\x04", "Parquet file can't be read"),
        ('loss\n0.5\n"0,5"\n1.234\n', "decimals or thousands"),
        pytest.param(
            "loss\tgroup\n" + "1.010\ta\n" * 1000 + "0,5\ta\n", "line 1002: '0,5' has a decimal comma", id="late"
        ),
        pytest.param('[{"loss": ' + "[" * 100_000, "item 1", id="deep"),
        (CLEAN.encode("utf-16"), "--encoding"),
        ("loss,loss\n1,2\n", "twice"),
        ("LOSS,Loss\n1,2\n", "twice"),
        ("time,loss\n03/04/2026,1\n", "--date-order"),
        ('loss,group\n"1,234",a\n', "decimals or thousands"),
        ('loss,group\n0.1,"a\n0.2,b\n', "line 2 is not valid CSV"),
        ("score\n1\n", 'observation of kind "loss"'),
        ("loss\n", "no rows"),
        ('[\n  {"loss": 1},\n  {loss: 1}\n]', "item 2"),
        pytest.param("loss\n" + "1" * 9_000_000, "line 2 is longer than 8 MiB", id="long"),
    ],
)
def test_a_message_names_the_cause(content, cause, replay):
    result = replay(content)
    assert result.exit_code == 1
    assert cause in result.stderr.splitlines()[-1]


def test_rows_that_cannot_be_used_are_reported_by_line(replay):
    result = replay(
        'time,group,loss\n1,"two\nlines",0.5\n2,a,high\n\n3,a,0.5,9\n10:30,a,0.5\n2026-01-01 10:00 EST,a,1\n'
    )
    assert re.findall(r"line (\d+): (\w+)", result.stderr) == [("4", "loss"), ("6", "it"), ("7", "time"), ("8", "time")]
    assert (result.exit_code, json.loads(result.stdout)["rejected"]) == (0, "4")


def test_a_spreadsheets_day_numbers_are_pointed_out(replay):
    assert "day numbers" in replay("time,loss\n46091.25,0.5\n").stderr


def test_compact_dates_and_truth_values(replay):
    compact = replay("time,loss\n20260101,True\n20260104,FALSE\n20260105,true\n")
    assert state(compact) == state(replay("time,loss\n2026-01-01,1\n2026-01-04,0\n2026-01-05,1\n"))


def test_an_object_that_has_a_field_twice(read):
    assert read('{"LOSS": 1, "Loss": 2}\n{"loss": 3}') == ["the column loss is there twice", {"loss": "3"}]


def test_broken_json_lines(replay):
    result = replay('{"loss": 0.5, "time": 1}\n{"loss": \n[1]\n{"loss": [1]}\n{"loss": 1, "group": "\\ud800"}\n')
    assert re.findall(r"line (\d+)", result.stderr) == ["2", "3", "4", "5"]


@pytest.mark.parametrize("variant", ["CRLF", "gzip", "a JSON array"])
def test_standard_input(variant, cli, replay, tmp_path):
    piped = cli("replay", "-", "--config", tmp_path / "c.toml", "--json", input=VARIANTS[variant])
    assert state(piped) == state(replay(CLEAN))


@pytest.mark.parametrize("indent", [None, 1])
def test_a_json_array_longer_than_any_buffer(indent, read):
    records = [{"score": k, "served": float("nan"), "note": "]," * 2500} for k in range(2000)]
    assert read(json.dumps(records, indent=indent)) == [{"score": str(k), "served": "NaN"} for k in range(2000)]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1.010,12", "1.010", "1,010", "-2.000.000"], [1010.12, 1010, 1.01, -2e6]),
        (["1,010.12", "1.010", "1,010", "12,34,567.5"], [1010.12, 1.01, 1010, 1234567.5]),
        (["1 010,12", "1\u00a0010,12", "1\u202f010", "\u22120,5"], [1010.12, 1010.12, 1010, -0.5]),
        (["1'010.12", "1\u2019010.12", "0.125"], [1010.12, 1010.12, 0.125]),
        (["(1,010.5)", "0.5-", "\uff0d\uff12\uff0e\uff15"], [-1010.5, -0.5, -2.5]),
        (["1,010", "7"], [1.01, 7]),
    ],
)
def test_grouped_digits(cells, numbers, read):
    rows = read("score;group\n" + "".join(f"{cell};{cell}\n" for cell in cells))
    assert [float(row["score"]) for row in rows] == numbers
    assert [row["group"] for row in rows] == cells


def test_only_text_that_is_a_number_is_respelled(read):
    rows = read("y_true;probs;weight;certainty\nTrue;0,5;1,5;0,25\n1, or 2;[0,1];;\n")
    assert rows == [
        {"y_true": "True", "probs": "0.5", "weight": "1.5", "certainty": "0.25"},
        {"y_true": "1, or 2", "probs": "[0,1]"},
    ]
    assert read('{"score": "0,5", "served": 1.234}') == [{"score": "0.5", "served": "1.234"}]


def test_a_point_that_may_group_digits_is_refused_between_semicolons(read):
    with pytest.raises(CpstreamError, match="decimals or thousands"):
        read("score;group\n1.010;a\n987;a\n")


def test_whole_numbers_that_pandas_wrote_as_floats_for_a_gap(read):
    assert [row.get("group") for row in read("score,group\n1,2.0\n1,\n")] == ["2", None]
    assert [row.get("group") for row in read("score,group\n1,2.0\n1,2.5\n")] == ["2.0", "2.5"]


@pytest.mark.parametrize(
    "content",
    [
        "y_pred,Proba,reset,batch\n0,0.25,1,7\n0,,1,7\n",
        '{"proba": 0.25, "y_pred": 0, "reset": 1, "batch": 7}\n{"proba": null, "y_pred": 0}',
        as_parquet(pa.table({"proba": [0.25, None], "y_pred": [0, 0], "reset": [1, 1]})),
    ],
    ids=["CSV", "JSON", "Parquet"],
)
def test_a_mapped_column_wins_and_a_name_can_be_switched_off(content, read):
    assert read(content, y_pred="proba", reset=False) == [{"y_pred": "0.25"}, "it has none of the event fields"]
    assert not read.warnings


@pytest.mark.parametrize("content", ["y_true,guess\n1,2\n", '{"y_true": 1, "guess": 2}'])
def test_a_mapped_column_that_the_file_lacks(content, read):
    assert read(content, y_true="price", y_pred="gues") == [{"y_true": "1"}]
    assert read.warnings == ["Note: the file has no column 'gues' for y_pred; its columns are 'y_true', 'guess'."]


def test_probs_spread_over_columns(read):
    assert read("y_true;a;A;probs\nx;,25;0,75;9\ny;;;9\nz;1;;9\nz;1;high;9\n", probs=["A", "a"]) == [
        {"y_true": "x", "probs": "[0.75, 0.25]"},
        {"y_true": "y"},
        "A, one of the fields of probs, is missing",
        "A is not a number: 'high'",
    ]


def test_payloads_and_dotted_paths(read):
    event = {"result": {"score": 7}, "group": "a"}
    records = [{"message": event, "id": 1}, {"message": json.dumps(event)}, event | {"result.score": 8}, {"message": 3}]
    seven = {"score": "7", "group": "a"}
    rows = read("\n".join(map(json.dumps, records)), "message", score="result.score")
    assert rows == [seven, seven, seven | {"score": "8"}, "message is not a JSON object"]
    csv.writer(text := io.StringIO()).writerows([("message", "score"), (json.dumps(event), 1), ("", 2)])
    assert read(text.getvalue(), "message", score="result.score") == [seven, {"score": "2"}]
    assert not read.warnings


def test_parquet_types(read):
    columns = {
        "id": pa.array([2**60 + 1, None]),
        "group": pa.array(["a", None]).dictionary_encode(),
        "time": pa.array([86_400 * 10**9 + 1001, None], pa.timestamp("ns", "Europe/Paris")),
        "score": pa.array([0.1, 2], pa.float32()),
        "steps": pa.array([[0.5, 1], None]),
        "probs": pa.array([[("cat", 1.0)], None], pa.map_(pa.string(), pa.float64())),
        "out": pa.array([{"label": True, "at": Decimal("1.250")}, None]),
    }
    assert read(as_parquet(pa.table(columns)), y_true="out.label", served="out.at") == [
        {
            "id": "1152921504606846977",
            "group": "a",
            "time": "1970-01-02T00:00:00.000001+00:00",
            "score": "0.10000000149011612",
            "steps": "[0.5, 1.0]",
            "probs": '{"cat": 1.0}',
            "y_true": "true",
            "served": "1.250",
        },
        {"score": "2.0"},
    ]


def test_parquet_without_its_extra(replay, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "[parquet] extra" in replay(VARIANTS["Parquet"]).stderr


def test_the_field_option_overrides_the_settings(cli, tmp_path):
    (file := tmp_path / "f.csv").write_text(
        "k,a,b,reset\n" + "".join(f"1,{k / 100},{1 - k / 100},1\n" for k in range(1, 20))
    )
    (config := tmp_path / "c.toml").write_text('[calibrators.m]\nkind = "score"\nfields = {y_true = "a"}\n')
    options = ["--field", "y_true=k", "--field", "probs=a,b", "--field", "reset=", "--json"]
    assert float(state(cli("replay", file, "--config", config, *options))["threshold:split:0.1"]) == pytest.approx(0.18)
    assert json.loads(cli("audit", file, *options).stdout)["n"] == 19
    for wrong in ("truth=k", "y_true", "probs=a,a", "batch=k"):
        assert cli("replay", file, "--field", wrong).exit_code == 2
