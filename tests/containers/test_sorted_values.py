"""Seeded random operations, against a plain sorted list."""

import math
from bisect import bisect_left, bisect_right, insort
from collections import deque

import numpy as np
import pytest
from sortedcontainers import SortedList

from cpstream.containers import SortedValues

SHAPES = {
    "steady": lambda rng, step: rng.random(),
    "ties": lambda rng, step: float(rng.randrange(4)),
    "all equal": lambda rng, step: 1.0,
    "infinities": lambda rng, step: rng.choice([-math.inf, math.inf, 1.7e308, 5e-324, rng.random()]),
    "rising": lambda rng, step: step + 3 * rng.random(),
    "falling": lambda rng, step: -float(step),
}
each_shape = pytest.mark.parametrize("draw", SHAPES.values(), ids=SHAPES)


def check_near(values, expected, value):
    """The length, and the ranks of a value and of its two neighbours among the floats."""
    assert len(values) == len(expected)
    for probe in (math.nextafter(value, -math.inf), value, math.nextafter(value, math.inf)):
        below = bisect_left(expected, probe)
        assert values.bracket(probe) == (below, bisect_right(expected, probe))
        if below < len(expected):
            assert values[below] == expected[below]


def check_all(values, expected):
    assert [values[rank] for rank in range(len(values))] == expected
    for value in (-math.inf, *expected[::17], math.inf):
        check_near(values, expected, value)


@each_shape
@pytest.mark.parametrize("leaves", ["oldest", "any"])
def test_it_grows_and_empties_again_and_again(draw, leaves, rng):
    values = SortedValues()
    expected = []
    arrived = deque()
    step = 0
    for size in (1, 0, 70, 0, 1200, 40, 300, 0):
        while len(expected) != size:
            step += 1
            chance_of_adding = 0.75 if len(expected) < size else 0.25
            if not expected or rng.random() < chance_of_adding:
                value = draw(rng, step)
                values.add(value)
                insort(expected, value)
                arrived.append(value)
            else:
                if leaves == "any":
                    arrived.rotate(rng.randrange(len(arrived)))
                value = arrived.popleft()
                values.remove(value)
                del expected[bisect_left(expected, value)]
            check_near(values, expected, value)
            if step % 250 == 0:
                check_all(values, expected)
        check_all(values, expected)


@each_shape
@pytest.mark.parametrize("size", [0, 1, 31, 32, 33, 64, 65, 20_000])
def test_it_starts_from_an_array_and_slides(draw, size, rng):
    """At the largest size there are hundreds of runs, and they are longer than the shortest."""
    arrived = deque(draw(rng, step) for step in range(size))
    array = np.array(arrived, dtype=float)
    values = SortedValues(array)
    assert array.tolist() == list(arrived)
    expected = sorted(arrived)
    for step in range(size, size + 500):
        arrived.append(draw(rng, step))
        values.add(arrived[-1])
        insort(expected, arrived[-1])
        check_near(values, expected, arrived[-1])
        oldest = arrived.popleft()
        values.remove(oldest)
        del expected[bisect_left(expected, oldest)]
        check_near(values, expected, oldest)
    check_all(values, expected)


def test_it_agrees_with_sortedcontainers_on_a_rolling_window(rng):
    arrivals = [round(rng.gauss(0, 1), 2) for _ in range(5000)]
    ours, theirs = SortedValues(), SortedList()
    for index, value in enumerate(arrivals):
        for values in (ours, theirs):
            values.add(value)
            if index >= 700:
                values.remove(arrivals[index - 700])
        rank = rng.randrange(len(theirs))
        assert ours[rank] == theirs[rank]
        assert ours.bracket(value) == (theirs.bisect_left(value), theirs.bisect_right(value))
