"""The decoder against the oracle's row parser."""

import json
import math
import random

import pytest

from cpstream.events import decoded
from tests.support import oracle, scenarios
from tests.support.engine import Engine, raw
from tests.support.oracle.decoding import Promotion, Reset

ODD = [
    *("", " 0.5 ", "1_0", "+1", "-0.0", "1e400", "-inf", "NaN", "null", "None", "TRUE", "false", "np.float64(0.25)"),
    *("0x1", "1,5", "2", "1.0", ".5", "cat", "[]", "[1]", "[0.25, 0.75]", "[0.5, 0.25, 0.25]", "[NaN, 1]", "[true, 0]"),
    *("[1e400, 0]", "[[0.5]]", '["0.5"]', "[np.float32(0.5), 0.5]", "[0.5,]", '{"cat": 1}', '{"eel": "1"}', "{}"),
    *("2026-01-02T03:04:05Z", "1700000000123", "é" * 65, b"\xff", b"1\0"),
]


def messy_rows(rng, settings):
    """Each has at most one odd cell, since the two need not pick the same one of several faults."""
    rows = [row for _, row in scenarios.events(rng, settings, 250, messy=0)]
    for row in rows:
        if rng.random() < 0.5:
            row[rng.choice([*row, *row, "time", "served", "reset", "cp_warm"])] = rng.choice(ODD)
    return rows


def by_the_oracle(row, settings):
    if str(row.get("probs")).startswith("{") and "y_true" not in row and not settings.classes:
        return "no_value"  # the oracle would let it wait, but the join stores no names
    try:
        event = oracle.decode(*oracle.rows(row), settings)
    except oracle.Rejected as rejected:
        return rejected.reason
    if isinstance(event, Reset | Promotion):
        return type(event).__name__.upper(), event.model
    role = "OBSERVATION" if event.value is not None else "PREDICTION" if event.prediction else "LABEL"
    found = {
        "role": role,
        "model": event.model,
        "served": event.served,
        "weight": event.weight,
        "warm": event.warm,
    }
    found |= {"time": event.time, "key": event.key, "group": event.group}
    if role == "OBSERVATION" and settings.kind != "curve":
        found["value"] = event.value[0] if settings.kind == "decision" else event.value
    return found | ({"label": event.label} if role == "LABEL" else {})


def by_the_decoder(event, kind):
    def given(number):
        return None if math.isnan(number) else number

    if isinstance(event, decoded.Rejected):
        return event.problem.reason
    role = type(event).__name__.upper()
    if role in ("RESET", "PROMOTION"):
        return role, event.model or ""
    found = {"role": role, "model": event.model or "", "served": given(event.served), "weight": given(event.weight)}
    found |= {"warm": event.is_holdout, "time": given(event.time), "group": event.group}
    found["key"] = None if role == "OBSERVATION" else event.key.decode()
    if role == "OBSERVATION" and kind != "curve":
        found["value"] = pytest.approx(event.value, rel=1e-15)
    return found | ({"label": event.value} if role == "LABEL" else {})


@pytest.mark.parametrize("seed", range(60))
def test_messy_rows_mean_what_they_mean_to_the_oracle(seed):
    rng = random.Random(seed)
    settings = scenarios.settings(rng)
    rows = messy_rows(rng, settings)
    events = Engine(**settings).decoder.events([raw(f"1-{k}", row) for k, row in enumerate(rows)])
    expected = [by_the_oracle(row, oracle.Settings(**settings)) for row in rows]
    found = [by_the_decoder(event, settings["kind"]) for event in events]
    assert [both for both in zip(rows, expected, found, strict=True) if both[1] != both[2]] == [], settings
    assert 20 < sum(isinstance(one, str) for one in expected) < 150


def shape(settings, make, field, odd, rejected):
    return pytest.param(settings, make, field, odd, rejected, id=f"{field}={odd}")


@pytest.mark.parametrize(
    ("settings", "make", "field", "odd", "rejected"),
    [
        shape({}, lambda x: {"loss": x}, "loss", "true", 0),
        shape({}, lambda x: {"loss": x}, "loss", "high", 1),
        shape({}, lambda x: {"y_true": x, "y_pred": 0.5, "scale": 2}, "y_pred", "np.float64(1)", 0),
        shape({}, lambda x: {"y_true": x, "y_lower": 0, "y_upper": x}, "y_upper", "1_0", 1),
        shape({}, lambda x: {"loss": x, "served": x}, "served", "high", 1),
        shape({"max_weight": 2}, lambda x: {"loss": x, "weight": 1 + x}, "weight", "true", 0),
        shape({"max_age": "1h"}, lambda x: {"loss": x, "time": x}, "time", "noon", 1),
        shape({}, lambda x: {"y_true": 1, "probs": [x, 1 - x]}, "probs", "[NaN, 1]", 1),
        shape({}, lambda x: {"y_true": 1, "probs": x}, "probs", "[NaN, 1]", 1),
        shape({"kind": "curve"}, lambda x: {"steps": [x, 0.5]}, "steps", "[Infinity]", 0),
        shape({"kind": "decision"}, lambda x: {"certainty": x, "loss": 0}, "loss", "false", 0),
        shape({"fields": {"probs": ["a", "b"]}}, lambda x: {"y_true": 1, "a": x, "b": 1 - x}, "a", "low", 1),
    ],
)
def test_an_odd_cell_costs_at_most_its_own_event(settings, make, field, odd, rejected):
    events = [make(k / 50) for k in range(50)]
    assert Engine(**settings).feed(*events)["events"] == 50
    events[25][field] = odd
    engine = Engine(**settings).feed(*events)
    assert (engine["events"], engine["rejected"]) == (50 - rejected, rejected)


def test_numbers_that_come_as_numbers_never_become_text():
    batch = {"y_true": [1, 0], "probs": [[0.25, 0.75], [0.5, 0.5]], "served": 0.125}
    events = Engine().decoder.events([raw("1-0", {"batch": json.dumps(batch)})])
    assert [event.origin.source for event in events] == [
        {"y_true": 1, "probs": [0.25, 0.75], "served": 0.125},
        {"y_true": 0, "probs": [0.5, 0.5], "served": 0.125},
    ]
