"""A great deal of work that falls due at once is done in bounded slices, with the result of doing it in one go."""

from itertools import pairwise

import pytest

from tests.support.engine import Engine, raw
from tests.support.marks import slow_but
from tests.support.scenarios import scenario

COUNT = 600
SLICE = 16
LATER = 7200


def predictions():
    return [{"id": k, "y_pred": k, "group": k % 7} for k in range(COUNT)]


def groups():
    return [{"score": k, "group": k} for k in range(COUNT)]


def waiting(core):
    return core.join.slots.pending()


def filled_groups(core):
    return sum(len(window) > 0 for window in core.windows() if window.group is not None)


DUE_IN_TIME = {
    "expiry": ({"label_timeout": "1h"}, predictions, waiting),
    "default labels": ({"label_timeout": "1h", "label_default": 0, "max_age": "30m"}, predictions, waiting),
    "ageing": ({"max_age": "1h"}, groups, filled_groups),
}


def twins(settings, events):
    """Two equal engines, whose events came a millisecond apart."""
    entries = [raw(f"{1000 + k}-0", event) for k, event in enumerate(events)]
    return [Engine(kind="score", **settings).consume(entries) for _ in range(2)]


def decoded(engine, fields, at=LATER):
    [event] = engine.decoder.events([raw(f"{at}000-0", fields)])
    return event


def check_slices(do_slice, left):
    """`do_slice` says whether it is done, and `left` counts what it has still to do."""
    counts = [left()]
    is_done = False
    while not is_done:
        is_done = do_slice()
        counts.append(left())
        assert len(counts) < COUNT
    assert (counts[0], counts[-1]) == (COUNT, 0)
    assert max(before - after for before, after in pairwise(counts)) <= SLICE


def outcome(engine):
    """The state, and all that a commit would be told."""
    core = engine.core
    changes = core.collect()
    serials = [[window.serial for window in windows] for windows in (changes.windows, changes.removed)]
    return core.pack(), engine.all_hashes(), serials, changes.halves, [change.fields() for change in changes.records]


@pytest.mark.parametrize(("settings", "events", "left"), DUE_IN_TIME.values(), ids=DUE_IN_TIME)
def test_chores_before_an_event(settings, events, left):
    sliced, whole = twins(settings, events())
    event = decoded(sliced, {"score": 0.5, "group": 3})
    check_slices(lambda: sliced.core.prepare(event), lambda: left(sliced.core))
    sliced.core.take(event)
    whole.core.take(decoded(whole, {"score": 0.5, "group": 3}))
    assert outcome(sliced) == outcome(whole)
    assert sliced.window("3") == [0.5]


@pytest.mark.parametrize(("settings", "events", "left"), DUE_IN_TIME.values(), ids=DUE_IN_TIME)
def test_chores_in_a_quiet_moment(settings, events, left):
    sliced, whole = twins(settings, events())
    sliced.core.wait_until(LATER - 1)
    check_slices(sliced.core.catch_up, lambda: left(sliced.core))
    for engine in (sliced, whole):
        engine.core.take(decoded(engine, {"score": 0.5}))
    assert outcome(sliced) == outcome(whole)


def test_a_reset_of_many_groups():
    sliced, whole = twins({}, groups())
    for engine in (sliced, whole):
        engine.core.take(decoded(engine, {"reset": 1}, at=5))
    check_slices(sliced.core.catch_up, lambda: filled_groups(sliced.core))
    for engine in (sliced, whole):
        engine.core.take(decoded(engine, {"score": 0.5, "group": 0}))
    assert outcome(sliced) == outcome(whole)
    assert (whole.window("0"), filled_groups(whole.core)) == ([0.5], 1)


@pytest.mark.parametrize("seed", slow_but(range(2000, 2005), range(2000, 2015)))
def test_slices_at_random_moments_change_nothing(seed):
    rng, settings, entries = scenario(seed, 300)
    entries = [raw(*entry) for entry in entries]
    sliced = Engine(**settings)
    for event in sliced.decoder.events(entries):
        if rng.random() < 0.5:
            sliced.core.prepare(event)
        sliced.core.take(event)
        if rng.random() < 0.5:
            sliced.core.catch_up()
    whole = Engine(**settings)
    for event in whole.decoder.events(entries):
        whole.core.take(event)
    assert outcome(sliced) == outcome(whole), settings
