"""Where a window method's threshold stands at each window size, found from its `tolerates` alone.

As a window grows, the method tolerates one more miss at a few sizes. Those sizes are searched for a chunk at a time,
and kept, so that a look-up is one bisection.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Final, final

import numpy as np
from librt.vecs import vec

from cpstream._arrays import Bools, Ints
from cpstream.containers import count_up_to

_SHORTEST_CHUNK: Final = 256
_LONGEST_CHUNK: Final = 4096
_KEPT_CHUNKS: Final = 256
_PROBES: Final = 8  # a call of `tolerates` costs about the same for a few values as for one

_Tolerates = Callable[[Ints, Ints], Bools]


@final
class _Chunk:
    """The ranks for the window sizes from `start` up to `stop`."""

    def __init__(self, tolerates: _Tolerates, start: int, stop: int) -> None:
        self.refused = _fewest_refused(tolerates, start)
        """The fewest misses that don't qualify at the first size."""
        misses = np.arange(self.refused, _fewest_refused(tolerates, stop - 1))
        evenly_spaced = start + (2 * np.arange(len(misses)) + 1) * (stop - start) // (2 * max(len(misses), 1))
        self.steps = vec[float](_sizes_needed(tolerates, misses, np.maximum(evenly_spaced, 1)).astype(np.float64))
        """The later sizes at which one more miss does."""


@final
class Ranks:
    """The ranks of one method."""

    def __init__(self, tolerates: _Tolerates) -> None:
        self._tolerates = tolerates
        self._chunks: dict[int, _Chunk] = {}

    def least_size(self, guess: int) -> int:
        """The smallest window in which a threshold with no misses qualifies."""
        return int(_sizes_needed(self._tolerates, np.array([0]), np.array([min(max(guess, 1), 2**61)]))[0])

    def index(self, n: int) -> int:
        """Where the threshold stands among n ascending scores. n itself means +∞."""
        chunk = self._chunk_for(n)
        return n - chunk.refused - count_up_to(chunk.steps, float(n))

    def _chunk_for(self, n: int) -> _Chunk:
        length = _SHORTEST_CHUNK if n < _LONGEST_CHUNK else _LONGEST_CHUNK
        start = n - n % length
        chunk = self._chunks.get(start)
        if chunk is None:
            if len(self._chunks) >= _KEPT_CHUNKS:
                self._chunks.clear()
            chunk = _Chunk(self._tolerates, start, start + length)
            self._chunks[start] = chunk
        return chunk


@lru_cache(maxsize=512)
def shared_ranks(method: Any) -> Ranks:
    """One table for equal methods. A method holds on to its own, so eviction from here costs it nothing."""
    return Ranks(method.tolerates)


def _fewest_refused(tolerates: _Tolerates, size: int) -> int:
    """The fewest misses that don't qualify in a window of this size. Each round narrows the range to an eighth."""
    tolerated = -1
    refused = size
    while refused - tolerated > 1:
        probes = np.unique(np.linspace(tolerated + 1, refused - 1, _PROBES).astype(np.int64))
        passed = tolerates(probes, np.full(len(probes), size))
        tolerated = int(probes[passed].max(initial=tolerated))
        refused = int(probes[~passed].min(initial=refused))
    return refused


def _sizes_needed(tolerates: _Tolerates, misses: Ints, guess: Ints) -> Ints:
    """Elementwise, the least n that tolerates `misses`: gallop away from the guess, then bisect."""
    passed = tolerates(misses, guess)
    too_small = np.where(passed, 0, guess)
    enough = np.where(passed, guess, 2**62)
    stride = 1
    while (enough - too_small > 1).any():
        unsettled = np.flatnonzero(enough - too_small > 1)
        middle = too_small + (enough - too_small) // 2
        probe = np.where(passed, np.maximum(enough - stride, middle), np.minimum(too_small + stride, middle))[unsettled]
        good = tolerates(misses[unsettled], probe)
        too_small[unsettled[~good]] = probe[~good]
        enough[unsettled[good]] = probe[good]
        stride = min(2 * stride, 2**61)
    return enough
