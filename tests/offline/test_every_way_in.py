"""The same events leave the same state, whichever way they come in and however they are cut into batches."""

import json
import random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from cpstream import Calibrator
from cpstream.cli.inputs import feed, open_file
from cpstream.cli.options import FileOptions
from cpstream.config import CalibratorConfig
from cpstream.core.feeder import Feeder
from cpstream.core.snapshot import hash_fields
from cpstream.events.frames import entries_packed, table_of
from cpstream.schema import EVENT_FIELDS
from tests.ingest.ways import write_csv
from tests.support import scenarios
from tests.support.engine import Engine, batches, fit_for_tables, raw

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def state(core):
    """Every hash and window, less the stream IDs, which only a stream has."""
    return {
        (model.name, window.group): (
            hash_fields(core, window.group, model.name) | {"last_id": "", "reset_id": ""},
            window.engine.values().tolist(),
        )
        for model in core.models.all
        for window in model.windows()
    }


def as_columns(rows):
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)}


def typed(name, text):
    """A field as the Python value that a program would have had, where it is a good one."""
    try:
        value = json.loads(text)
    except ValueError:
        return text
    if EVENT_FIELDS[name].type == "array":
        return value if isinstance(value, dict) or (isinstance(value, list) and len(value) > 1) else text
    return value if type(value) in (int, float) else text


def by_stream(rng, settings, events):
    engine, entries = Engine(**settings), [raw(f"{ms}-{serial}", row) for serial, (ms, row) in enumerate(events)]
    for batch in batches(entries, rng, [1, 5, 60]):
        engine.consume(batch)
    return engine.core


def by_packed_entries(rng, settings, events):
    """The events of one entry arrive together, so only those of one millisecond can share it."""
    engine, entries = Engine(**settings), []
    for ms in dict.fromkeys(ms for ms, _ in events):
        for rows in batches([row for at, row in events if at == ms], rng, [1, 4, 100]):
            columns = as_columns([{name: typed(name, text) for name, text in row.items()} for row in rows])
            naming = engine.config.naming
            flats = rng.choice(
                [[[b"batch", json.dumps(columns).encode()]], entries_packed(table_of(columns, {}, naming), naming)]
            )
            entries += [[b"%d-%d" % (ms, len(entries)), flat] for flat in flats]
    for batch in batches(entries, rng, [1, 5, 60]):
        engine.consume(batch)
    return engine.core


def by_file(rng, settings, rows, path):
    if rng.random() < 0.5:
        write_csv(path, as_columns(rows))
    else:
        path.write_text("\n".join(map(json.dumps, rows)))
    config = CalibratorConfig.of(settings)
    feeder = Feeder(config)
    with open_file(str(path), config, FileOptions({})) as opened:
        for _ in feed(feeder, opened, rng.choice([7, 50, 4096])):
            pass
    return feeder.core


def frame_of(rng, rows):
    """A column has numbers if all of it does, and is otherwise text."""
    columns = {
        name: [None if cell is None else cell if isinstance(cell, str) else json.dumps(cell) for cell in column]
        if not {*map(type, column)} <= {int, float, type(None)}
        else column
        for name, column in as_columns(rows).items()
    }
    return rng.choice([dict, pd.DataFrame, lambda table: pl.DataFrame(table, strict=False), pa.table])(columns)


def by_frames(rng, settings, rows):
    calibrator = Calibrator(**settings)
    for batch in batches(rows, rng, [2, 9, 70]):
        calibrator.record(frame_of(rng, batch), errors="count")
    return calibrator._feeder.core


def by_single_calls(settings, rows):
    calibrator = Calibrator(**settings)
    for row in rows:
        unread = {} if "max_weight" in settings else {"weight": None}  # which as an argument would be an error
        calibrator.record(**row | unread, errors="count")
    return calibrator._feeder.core


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(25))
def test_the_same_state_to_the_last_bit(seed, tmp_path):
    rng = random.Random(2000 + seed)
    settings = scenarios.settings(rng)
    events = scenarios.events(rng, settings, 160)
    if seed % 4 == 0:  # so that there is a long batch
        events[40:120] = [(events[40][0], row) for _, row in events[40:120]]
    settings, entries = fit_for_tables(settings, [(f"{ms}-{serial}", row) for serial, (ms, row) in enumerate(events)])
    events = [(int(id_.partition("-")[0]), row) for id_, row in entries]
    # Away from Redis an event arrives at its time.
    rows = [{name: typed(name, text) for name, text in row.items()} | {"time": ms / 1000} for ms, row in events]

    expected = state(by_stream(rng, settings, events))
    assert sum(fields["events"] for fields, _ in expected.values()) > 10
    assert state(by_packed_entries(rng, settings, events)) == expected, settings
    assert state(by_file(rng, settings, rows, tmp_path / "events")) == expected, settings
    assert state(by_frames(rng, settings, rows)) == expected, settings
    assert state(by_single_calls(settings, rows)) == expected, settings


def test_numbers_that_need_every_digit_lose_none(tmp_path):
    rng, scores = random.Random(0), np.random.default_rng(0).lognormal(0, 30, 100).tolist()
    settings, rows = {"kind": "score"}, [{"score": score, "time": 1} for score in scores]
    events = [(1000, {"score": repr(score)}) for score in scores]
    for core in (
        by_stream(rng, settings, events),
        by_packed_entries(rng, settings, events),
        by_file(rng, settings, rows, tmp_path / "events"),
        by_frames(rng, settings, rows),
        by_single_calls(settings, rows),
    ):
        assert core.models.live.pooled.engine.values().tolist() == scores
