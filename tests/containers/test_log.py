"""Seeded random operations, against a plain list of rows."""

import math
import random

import numpy as np
import pytest

from cpstream.containers import Log

NAMES = ["time", "value", "weight"]


def new_row(rng, rows, width):
    """Its time never falls, and is often tied."""
    time = (rows[-1][0] if rows else 0.0) + rng.choice([0, 0, 1])
    return [time, *(rng.choice([-math.inf, math.inf, rng.random()]) for _ in range(width - 1))]


def check(rng, log, start, rows):
    end = start + len(rows)
    assert (log.start, log.end, len(log)) == (start, end, len(rows))
    assert log.rows(start, end).tolist() == rows
    if not rows:
        assert log.first_from(start, 0, 0.0) == end
        return
    at = rng.randrange(len(rows))
    column = rng.randrange(log.width)
    assert log.get(start + at, column) == rows[at][column]
    assert list(log.row(start + at)) == rows[at]
    assert log.column(NAMES[column], start + at, end).tolist() == [row[column] for row in rows[at:]]
    least = rng.choice(rows)[0] + rng.choice([0, 0, 0.5, -math.inf, math.inf])
    assert log.first_from(start + at, 0, least) == start + at + sum(row[0] < least for row in rows[at:])


@pytest.mark.parametrize("seed", range(12))
def test_random_operations(seed):
    rng = random.Random(seed)
    width = 1 + seed % 3
    start = rng.choice([0, 7, 2**40])
    log = Log(NAMES[:width], start)
    rows = []
    for _ in range(600):
        [operation] = rng.choices(["write", "extend", "forget", "lower", "load"], [10, 3, 6, 1, 1])
        if operation == "write":
            row = new_row(rng, rows, width)
            for number in row:
                assert len(log) == len(rows)  # half a row doesn't count
                log.write(number)
            rows.append(row)
        elif operation == "extend":
            before = len(rows)
            for _ in range(rng.choice([0, 1, 40])):
                rows.append(new_row(rng, rows, width))
            log.extend(np.array(rows[before:]).reshape(-1, width))
        elif operation == "forget":
            count = min(rng.choice([0, 1, 1, 1, 5, 20, len(rows)]), len(rows))
            start += count
            del rows[:count]
            log.forget_before(start)
        elif operation == "lower" and rows:
            column = rng.randrange(width)
            most = rng.choice(rows)[column]
            log.lower_to(column, most)
            for row in rows:
                row[column] = min(row[column], most)
        elif operation == "load":
            stored = log
            log = Log(stored.names)
            log.load(stored)
        check(rng, log, start, rows)


def test_a_stored_log_with_other_columns_is_matched_by_name():
    stored = Log(["value", "serial", "time"], 10)
    stored.extend(np.arange(9.0).reshape(3, 3))
    stored.forget_before(11)
    log = Log(NAMES)
    log.absent = {"weight": 1.0}
    log.load(stored)
    log.extend(np.array([[9.0, 0.5, 2.0]]))
    assert (log.start, log.end) == (11, 14)
    assert log.rows(11, 14).tolist() == [[5, 3, 1], [8, 6, 1], [9, 0.5, 2]]


def test_what_is_forgotten_is_freed():
    log = Log(["value"])
    for index in range(10_000):
        log.write(float(index))
        log.forget_before(max(log.end - 100, 0))
        assert len(log._numbers) < 150
