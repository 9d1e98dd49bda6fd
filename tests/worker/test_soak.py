import pytest

from soak import soak
from soak.checking import leaks


@pytest.mark.slow
def test_a_short_soak_with_each_kind_of_fault(server_program):
    summary, wrong, leaking = soak(server_program, events=20_000, faults=20, seed=1)
    assert (wrong, leaking) == ([], []), summary


@pytest.mark.parametrize(("leak", "fails"), [(0, False), (15 << 10, True)])
def test_the_soak_fails_on_a_leak_of_15_kib_a_fault_but_not_on_warming_up(leak, fails):
    warming = [min(fault, 50) * (300 << 10) + (4 << 20) * (fault > 200) for fault in range(333)]  # with one late step
    memory = [(70 << 20) + size + fault * leak for fault, size in enumerate(warming)]
    assert leaks(memory) == fails
