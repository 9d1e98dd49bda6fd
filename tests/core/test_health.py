"""Long histories that go through every incident and its recovery, against the oracle."""

import math
import pickle
import random

import pytest

from cpstream import Calibrator
from cpstream.core.snapshot import hash_fields
from cpstream.errors import ConfigError
from cpstream.schema import INCIDENT_ENDS
from tests.support.engine import Engine, batches, raw
from tests.support.marks import slow_but
from tests.support.oracle import HEALTH_FIELDS, Oracle, differences
from tests.support.scenarios import FEATURES, KINDS, scenario, troubled


class Recording(Engine):
    """An engine that keeps a timeline, as a worker's does."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.timeline = []

    def consume(self, entries):
        for event in self.decoder.events([raw(*entry) for entry in entries]):
            self.core.take(event)
        changes = self.core.collect()
        self.changes += changes.records
        self.timeline += [entry.fields for entry in changes.entries if entry.stream == "timeline"]
        return self

    def incidents(self):
        return [change.fields() for change in self.changes if change.type in ("incident", *INCIDENT_ENDS)]


def follow_the_oracle(settings, entries):
    """Compare every hash after each batch, and then the records and the timeline."""
    engine = Recording(**settings)
    oracle = Oracle(**settings)
    for batch in batches(entries, random.Random(0), [1, 7, 30, 90]):
        engine.consume(batch)
        for entry in batch:
            oracle.take(*entry)
        for model in [None, *(name for name in oracle.models if name != oracle.live)]:
            for group, fields in engine.everything(model).items():
                expected = oracle.whole_hash(group, model=model)
                assert not differences(expected, fields), (model, group, batch[-1], settings)
                assert {name for name in fields if name.startswith(HEALTH_FIELDS)} <= {*expected, "health_since"}
    assert_same_entries(by_window(oracle.incidents), by_window(engine.incidents()))
    assert_same_entries(oracle.timeline(), engine.timeline)
    return engine


def by_window(records):
    """Only the order within one window is defined."""
    return sorted(records, key=lambda record: (record.get("group", ""), record["model"]))


def assert_same_entries(expected, found):
    for wanted, got in zip(expected, found, strict=False):
        assert not differences(wanted, got), got
        assert wanted.keys() | {"id"} == got.keys() - {"day_so_far", "unused", "unlabelled"}
    assert len(found) == len(expected)


def recovered(engine, **where):
    """The kinds of incident that have ended."""
    return {
        record["health"]
        for record in engine.incidents()
        if record["type"] in ("recovery", "ended") and where.items() <= record.items()
    }


@pytest.mark.parametrize("kind", slow_but({"loss"}, KINDS))
def test_every_incident_opens_and_ends_as_in_the_oracle(kind):
    engine = follow_the_oracle(*troubled(kind, []))
    expected = {"missing", "stalled", "collapsed", "over_budget" if kind == "loss" else "worse"}
    assert recovered(engine) == expected - ({"missing"} if kind == "decision" else set())  # `served` covers that
    assert engine["health"] == "ok"


def cases(kinds, features):
    """A curve has no label to come late, and `aci` takes neither curves nor decisions."""
    absent = {("curve", "late labels"), ("curve", "aci"), ("decision", "aci")}
    return [f"{kind}, {feature}" for kind in kinds for feature in features if (kind, feature) not in absent]


@pytest.mark.parametrize("case", slow_but({"score, served"}, cases(KINDS, FEATURES)))
def test_each_feature_with_each_kind(case):
    kind, feature = case.split(", ")
    engine = follow_the_oracle(*troubled(kind, [feature]))
    assert len(recovered(engine)) >= (2 if kind == "decision" else 3)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_mixes_of_features(seed):
    rng = random.Random(seed)
    kind = KINDS[seed % len(KINDS)]
    features = [case.split(", ")[1] for case in cases([kind], FEATURES) if rng.random() < 0.5]
    assert recovered(follow_the_oracle(*troubled(kind, features, seed)))


@pytest.mark.parametrize("seed", slow_but({4015}, [*range(4000, 4020), 4054]))
def test_messy_histories_under_any_settings(seed):
    rng, settings, entries = scenario(seed, 300)
    follow_the_oracle(settings | {"period": rng.choice(["0s", "2s"])}, entries)


@pytest.mark.parametrize("kind", slow_but({"score"}, KINDS))
def test_batching_changes_nothing_to_the_last_bit(kind, rng):
    settings, entries = troubled(kind, ["weights", "groups", "models", "served", "resets", "max_age"])
    whole = Recording(**settings).consume(entries)
    pieces = Recording(**settings)
    for batch in batches(entries, rng, [1, 1, 2, 9, 40]):
        pieces.consume(batch)
    assert recovered(whole)
    assert pieces.all_hashes() == whole.all_hashes()
    assert pieces.incidents() == whole.incidents()
    assert pieces.timeline == whole.timeline


@pytest.mark.parametrize("kind", slow_but({"loss"}, KINDS))
def test_a_pickled_calibrator_has_the_same_health(kind, rng):
    settings, entries = troubled(kind, ["groups", "served", "holdout"])
    rows = [fields | {"time": int(id_.partition("-")[0]) / 1000} for id_, fields in entries]
    kept = Calibrator(**settings)
    pickled = Calibrator(**settings)
    seen = set()
    for batch in batches(rows, rng, [1, 10, 60]):
        pickled = pickle.loads(pickle.dumps(pickled))
        table = {name: [row.get(name) for row in batch] for name in set().union(*batch)}
        for calibrator in (kept, pickled):
            calibrator.record(table)
        for group in (window.group for window in kept._feeder.core.windows()):
            assert hash_fields(pickled._feeder.core, group, None) == hash_fields(kept._feeder.core, group, None)
        seen.add(kept.state().health)
    assert seen >= {"ok", "collapsed", "stalled"}


def test_a_reset_that_renames_the_model_ends_its_incidents_under_the_old_name():
    engine = Recording(kind="score", window=5)  # which is too small for any threshold
    events = [{"reset": 1, "model": "old"}, *[{"score": 1, "group": "a"}] * 5, {"reset": 1, "model": "new"}]
    engine.consume((f"1000-{serial}", event) for serial, event in enumerate(events))
    found = [(record["type"], record["model"], record.get("group")) for record in engine.incidents()]
    assert found == [(type_, "old", group) for type_ in ("incident", "ended") for group in (None, "a")]


def test_a_group_that_ages_away_leaves_the_same_record_whenever_the_worker_looks():
    def records(looks_at):
        engine = Recording(kind="score", max_age="100s")
        engine.consume((f"{second}000-0", {"score": second, "group": "a"}) for second in range(1, 21))
        for second in looks_at:
            engine.wait_until(second)
        return [(record["health"], record["time"]) for record in engine.incidents() if "group" in record]

    assert records([500]) == records([115, 500]) == [("stalled", "112"), ("stalled", "120")]


def test_values_that_are_left_out_are_no_changes():
    """Each period has four changes after its −∞, which is one too few for `collapsed`."""
    period = ["-inf", *[1, 2, 1, 2], *[1] * 5]
    scores = period * 20 + [1] * 70
    entries = [(f"1000-{serial}", {"score": str(score)}) for serial, score in enumerate(scores)]
    engine = follow_the_oracle({"kind": "score", "alphas": [0.5], "window": 20, "period": "0s"}, entries)
    assert engine["health"] == "ok"


@pytest.mark.slow
def test_decisions_that_max_weight_keeps_from_acting_are_stalled(rng):
    certainties = [rng.random() for _ in range(5000)]
    cases = [{"certainty": certainty, "loss": int(certainty < 0.8), "weight": 1} for certainty in certainties]
    engine = Engine(kind="decision", alphas=[0.05], window=5000, max_weight=20)
    assert engine.feed(*cases[:-1])["health"] == "warming"
    engine.feed(cases[-1])
    assert (engine["threshold"], engine["health"]) == (math.inf, "stalled")
    assert Engine(kind="decision", alphas=[0.05], window=5000, max_weight=1).feed(*cases)["health"] == "ok"


@pytest.mark.parametrize(
    ("settings", "main"),
    [
        ({}, "split:0.1"),
        ({"methods": ["hpd", "split"], "alphas": [0.2, 0.1]}, "split:0.1"),
        ({"methods": ["hpd", "auto"], "alphas": [0.2, 0.05]}, "hpd:0.2"),
        ({"methods": ["split", "auto"], "alphas": [0.05, 0.1], "main": "auto"}, "auto:0.1"),
        ({"methods": ["split", "auto"], "alphas": [0.1, 0.05], "main": "auto:0.050"}, "auto:0.05"),
        ({"kind": "decision"}, "ltt:0.1"),
    ],
)
def test_which_threshold_is_the_main_one(settings, main):
    assert Engine(**settings)["main"] == Oracle(**settings).whole_hash()["main"] == main


@pytest.mark.parametrize(
    "main", ["auto", "served", "Split", "split:0.2", "split:high", "split:nan", "split:inf", "split:0.1:x", "0.1", 0.1]
)
def test_main_must_name_a_threshold_that_there_is(main):
    with pytest.raises(ConfigError, match="main"):
        Engine(main=main)


def test_a_leak_is_found_in_events_that_came_all_at_once(rng):
    calibrator = Calibrator(kind="score", period="0s")
    scores = [rng.random() for _ in range(1500)] + [0] * 600
    calibrator.record(score=scores, time=[1e9] * 60 + [1e9 + 0.001] * 2040)
    assert calibrator.state().health == "collapsed"
