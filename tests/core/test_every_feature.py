"""Random mixes of every feature, against the oracle and against other batchings of the same events."""

import pytest

from tests.support.engine import Engine, batches, raw
from tests.support.marks import slow_but
from tests.support.oracle import Oracle, differences
from tests.support.scenarios import scenario

QUICK_SEEDS = {*range(40), 187, 335}  # the last two catch a wrong comparison of times that the others let through


@pytest.mark.parametrize("seed", slow_but(QUICK_SEEDS, range(500)))
def test_the_core_gives_what_the_oracle_gives(seed):
    follow_the_oracle(*scenario(seed, 200))


def test_a_prediction_in_the_place_of_one_that_timed_out_enters_first():
    follow_the_oracle(*scenario(4035, 300))


@pytest.mark.parametrize("seed", slow_but(range(2000, 2008), range(2000, 2040)))
def test_repeats_are_ignored_as_the_oracle_ignores_them(seed):
    rng, settings, entries = scenario(seed, 200)
    for serial, (_, fields) in enumerate(entries):
        fields.setdefault("id", rng.choice(["", f"whole{serial // 25}", f"whole{serial // 25}"]))
    engine = follow_the_oracle(rng, settings | {"deduplicate": rng.choice(["1s", "5s"])}, entries)
    assert engine["duplicates"] > 0


@pytest.mark.parametrize("seed", slow_but(range(3000, 3008), range(3000, 3060)))
def test_a_group_is_reset_as_the_oracle_resets_it(seed):
    rng, settings, entries = scenario(seed, 200)
    for _, fields in rng.sample(entries, 12):
        fields["cp_reset_group"] = rng.choice(["a", "a", "b", "0", "cat", "nowhere"])
    follow_the_oracle(rng, settings, entries)


def follow_the_oracle(rng, settings, entries):
    engine, oracle = Engine(**settings), Oracle(**settings)
    for batch in batches(entries, rng, [1, 3, 20, 70]):
        engine.consume([raw(*entry) for entry in batch])
        for entry in batch:
            oracle.take(*entry)
        where, others = (batch[-1], settings), [name for name in oracle.models if name != oracle.live]
        assert {model.name for model in engine.core.models.all} == {*oracle.models, oracle.live or ""}, where
        for model in [None, *others]:
            windows = oracle.windows if model is None else oracle.models[model]
            assert engine.everything(model).keys() == windows.keys(), where
            for group in windows:
                expected = oracle.whole_hash(group, model=model)
                assert not differences(expected, engine.fields(group, model)), (model, group, *where)
    return engine


@pytest.mark.parametrize("seed", slow_but(range(1000, 1010), range(1000, 1040)))
def test_batching_changes_nothing_to_the_last_bit(seed):
    rng, settings, entries = scenario(seed, 400)
    whole, pieces = Engine(**settings).consume([raw(*entry) for entry in entries]), Engine(**settings)
    for batch in batches(entries, rng, [1, 1, 2, 9, 40]):
        pieces.consume([raw(*entry) for entry in batch])
    assert pieces.all_hashes() == whole.all_hashes(), settings
    assert sorted(str(one.fields()) for one in pieces.changes) == sorted(str(one.fields()) for one in whole.changes), (
        settings
    )
    assert pieces.core.halves() == whole.core.halves()
