"""What is timed inside a user's own process. Each function prints its figures, and uses only cpstream's public names.

`harness.in_process` runs this file as a script with a build's Python, so it imports nothing from its neighbours.
"""

import sys
import time

import numpy as np

from cpstream import Calibrator, Client


def _seconds(work, repeats=1):
    began = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - began) / repeats


def lookup(url):
    """Seconds for a cached look-up, and for one that reads Redis."""
    with Client(url) as cached, Client(url, cache_for=0) as uncached:
        return [
            _seconds(lambda: cached.threshold("m"), 400_000),  # long enough to take in refreshes
            _seconds(lambda: uncached.threshold("m"), 3000),
        ]


def calibrator():
    """Events a second on arrays, and one at a time with a threshold after each."""
    scores = np.random.default_rng(0).random(1_000_000)
    ours = Calibrator(kind="score", window=10_000)
    singles = iter(scores.tolist())
    return [
        len(scores) / _seconds(lambda: ours.record(score=scores)),
        1 / _seconds(lambda: (ours.record(score=next(singles)), ours.threshold()), 3000),
    ]


if __name__ == "__main__":
    print(*globals()[sys.argv[1]](*sys.argv[2:]))
