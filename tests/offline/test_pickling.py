import pickle

import pytest

from cpstream import Calibrator, codec
from cpstream.core.halves import order_of
from cpstream.core.snapshot import hash_fields
from tests.support.engine import batches, fit_for_tables
from tests.support.marks import slow_but
from tests.support.scenarios import scenario


def everything(calibrator):
    """Each hash, each window's values, and the halves that wait."""
    core = calibrator._feeder.core
    hashes = {
        (model.name, window.group): (hash_fields(core, window.group, model.name), window.engine.values().tolist())
        for model in core.models.all
        for window in model.windows()
    }
    # A record opens with its serial number, of which only the order matters.
    halves = [
        (place, record[8:]) for place, record in sorted(core.halves().items(), key=lambda item: order_of(item[1]))
    ]
    return hashes, halves, codec.pack(core)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", slow_but(range(3000, 3006), range(3000, 3030)))
def test_a_pickled_calibrator_carries_on_to_the_same_state(seed):
    rng, settings, entries = scenario(seed, 250)
    settings, entries = fit_for_tables(settings, entries)
    rows = [fields | {"time": int(id_.partition("-")[0]) / 1000} for id_, fields in entries]
    kept = Calibrator(**settings)
    pickled = Calibrator(**settings)
    for batch in batches(rows, rng, [1, 10, 60]):
        pickled = pickle.loads(pickle.dumps(pickled))
        table = {name: [row.get(name) for row in batch] for name in sorted(set().union(*batch))}
        for calibrator in (kept, pickled):
            calibrator.record(table, errors="count")
        assert everything(pickled) == everything(kept), settings
    assert kept.state().events > 0


def test_a_copy_shares_nothing_with_the_original():
    original = Calibrator(kind="score")
    original.record(score=range(1, 20))
    copy = pickle.loads(pickle.dumps(original))
    copy.record(score=range(20, 40))
    assert (original.threshold(), copy.threshold()) == (18, 36)
