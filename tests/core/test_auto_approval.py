"""The auto-approval recipe, in the benchmark's closed loop."""

import pytest

from benchmarks.approval import ALPHA, RECIPE, Tags, closed_loop


@pytest.mark.slow
def test_an_audit_of_all_traffic_approves_most_of_what_is_possible_and_never_stalls(real_data):
    tags = Tags(real_data)
    shares, risks = tags.truth(closed_loop(tags, RECIPE, seed=0, blocks=200))  # the window turns over twice
    assert shares.min() > 0
    assert shares.mean() >= 0.85 * tags.possible
    assert (risks > ALPHA).mean() <= 0.05
