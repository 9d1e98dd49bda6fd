"""Pr(Σ aᵢEᵢ > 0) for independent Exp(1) variables Eᵢ, by contour integration.

The probability is (1/2πi) ∫ M(z)/z dz, with M(z) = Π(1 − z·aᵢ)⁻¹, along any path that runs upwards
between the pole at 0 and the pole at 1/max(a). The path taken here,

    z(u) = t + s·(i·sinh u + bend·(cosh u − 1)),

crosses the real axis at the integrand's saddle point t, where it hardly oscillates, and s is the
saddle's width. The trapezoid rule in u then converges geometrically, in some forty nodes.

No single bend suits every input, so nothing is taken on trust: a path is used only if the integrand
has died away at its last node and has no content left near the nodes' Nyquist frequency. Otherwise
another bend is tried, and then a finer step.

Lowering every aᵢ by δ multiplies the integrand by (1 − zδ)^(N−1), for N variables. So one set of nodes
serves a whole root search, and the O(N) work is done once.
"""

import math
from functools import cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from cpstream._arrays import Floats
from cpstream.stats._checks import greatest, least, pieces, sum_of_squares, total

_Complexes = NDArray[np.complex128]
_Number = TypeVar("_Number", np.float64, np.complex128)

_STEPS = (0.08, 0.04, 0.02, 0.01, 0.005)
_BEND = 0.3
_FARTHEST = 45.0  # u, by which even the integrand of three variables has died away
_NEGLIGIBLE = 1e-14  # a term at which the sum may stop
_UNRESOLVED = 1e-7  # content near the Nyquist frequency; the sum's error is of the order of its square
_SERIES_RADIUS = 0.7  # a variable goes into the power series if |z·a| stays below this
_FEW = 32  # variables that are quicker to take one by one than through the series
_ORDERS = np.arange(1.0, 33.0)


class Tail:
    """Pr(Σ (aᵢ − δ)·Eᵢ > 0) for δ near 0. Some aᵢ must be positive. It overwrites `a`.

    Its absolute error is below 1e-11. Building costs O(N), and each δ then costs O(1).
    """

    def __init__(self, a: Floats) -> None:
        self._unit = greatest(a)
        self._count = len(a)
        with np.errstate(all="ignore"):  # a path that overflows fails its checks
            a /= self._unit
            if least(a) < -1e100:
                np.maximum(a, -1e100, out=a)
            saddle, width, skew = _saddle(a)
            bend = math.copysign(_BEND, skew)
            for step in _STEPS:
                for side in (bend, -bend, 0.0):
                    self._z, self._terms = _integrand(a, saddle, width, side, step)
                    if _trustworthy(self._terms):
                        self.probability = min(max(float(self._terms.imag.sum()), 0.0), 1.0)
                        return
        raise ArithmeticError("the integral for L+ did not converge")

    def solve(self, probability: float) -> tuple[float, bool]:
        """The δ that gives `probability`, and whether it is exact or only a direction to look in."""
        near = self._solve_nearby(probability)
        if near is not None:
            return near * self._unit, True
        delta = 0.0
        power = self._count - 1
        terms = self._terms
        value = self.probability
        with np.errstate(all="ignore"):
            for _ in range(8):
                slope = -power * float((terms * self._z / (1 - self._z * delta)).imag.sum())
                if not (0 < value < 1 and slope < 0):
                    break
                miss = math.log(probability / value)
                delta += miss * value / slope  # Newton's step on the logarithm, which leaves about miss²
                if abs(miss) < 1e-5:
                    return delta * self._unit, terms is self._terms or _trustworthy(terms)
                terms = self._terms * np.exp(power * _log_one_minus(self._z * delta))
                value = float(terms.imag.sum())
        return delta * self._unit, False

    def _solve_nearby(self, probability: float) -> float | None:
        """The δ from the first terms of the binomial series of (1 − zδ)^(N−1), or None if it is too far for those."""
        power = self._count - 1
        radius = abs(self._z[-1])
        if radius > power:  # few variables, whose path runs far out
            return None
        series: list[float] = []
        factor = 1.0
        for k, moment in enumerate((_powers(self._z, 8) @ self._terms).imag.tolist()):
            factor *= (k - power) / (k + 1)
            series.append(factor * moment)
        series.reverse()
        delta = 0.0
        value = self.probability
        slope = series[-1]
        for _ in range(8):
            if not slope < 0:
                break
            miss = probability - value
            delta += miss / slope
            # Within this limit the series leaves out less than 1e-10 of any term, and far less of the large ones.
            if abs(delta) * power * radius > 0.3:
                break
            if abs(miss) < 1e-6 * probability:
                return delta
            value = 0.0
            slope = 0.0
            for coefficient in series:
                value += coefficient
                slope = slope * delta + value
                value = value * delta
            value += self.probability
        return None


def _saddle(a: Floats) -> tuple[float, float, float]:
    """Roughly where M(z)/z is least on (0, 1), how wide that dip is, and which way it leans."""
    low = 1 / (len(a) + 1)
    high = 1.0
    mean = total(a)
    variance = sum_of_squares(a)
    t = min(max((math.sqrt(mean * mean + 4 * variance) - mean) / (2 * variance), low), 0.5)
    while True:
        slope = -1.0
        curvature = 1.0
        skew = 0.0
        for piece in pieces(a):
            x = piece / (1 / t - piece)
            slope += total(x)
            curvature += float(x.dot(x))
            skew += float((x * x).dot(x))
        if slope * slope < 0.1 * curvature:
            return t, t / math.sqrt(curvature), skew
        if slope < 0:
            low = t
        else:
            high = t
        t -= t * slope / curvature
        if not low < t < high:
            t = (low + high) / 2


def _integrand(a: Floats, t: float, s: float, bend: float, step: float) -> tuple[_Complexes, _Complexes]:
    """Nodes on the upper half of the path, and terms whose imaginary parts sum to the probability."""
    # First go as far as a normal sum would need. With many variables, going too far is dear.
    reach = math.ceil(10 * math.asinh(10.5 / math.sqrt(max(1 - (s / t) ** 2, 0.1)))) / 10
    while True:
        shape, weights = _path(bend, step, reach)
        z = t + s * shape
        terms = _m(a, z) * (s * weights) / z
        # |M| only falls from a node straight upwards, so the path may be cut wherever it is negligible.
        sizes = np.abs(terms)
        last = int((sizes < 1e-20 * sizes[0]).argmax() or sizes.argmin())
        if sizes[last] < _NEGLIGIBLE or not greatest(sizes) < 1e3 or reach > _FARTHEST:
            return z[: last + 1], terms[: last + 1]
        reach = round(reach + 0.6, 1) if len(a) > 200 else 2 * math.ceil(reach)


@cache
def _path(bend: float, step: float, reach: float) -> tuple[_Complexes, _Complexes]:
    u = np.arange(0, reach + step, step)
    weights = (1j * np.cosh(u) + bend * np.sinh(u)) * (step / np.pi)
    weights[0] /= 2
    return 1j * np.sinh(u) + bend * (np.cosh(u) - 1), weights


def _m(a: Floats, z: _Complexes) -> _Complexes:
    """M at each node: the small aᵢ through their power sums, and the rest one by one."""
    log_m: _Complexes | float = 0.0
    if len(a) > _FEW:
        radius = abs(z[-1])
        sums = np.zeros((4, 8))
        large = []
        for piece in pieces(a):
            scaled = piece * radius
            sizes = np.abs(scaled)
            largest = greatest(sizes)
            if largest > _SERIES_RADIUS:
                (outside,) = (sizes > _SERIES_RADIUS).nonzero()
                large.append(piece[outside])
                scaled[outside] = 0.0
            # Orders up to 8, 16 or 32 keep the series' error times the integrand below 1e-12 at every node.
            if largest < 0.05:
                blocks = 1
            elif largest < 0.35:
                blocks = 2
            else:
                blocks = 4
            powers = _powers(scaled, 8)
            eighths = np.empty((blocks, len(piece)))
            eighths[0] = 1.0
            for block in range(1, blocks):
                np.multiply(eighths[block - 1], powers[7], out=eighths[block])
            sums[:blocks] += eighths @ powers.T
        # −Σᵢ log(1 − z·aᵢ) = Σₖ zᵏ·(Σᵢ aᵢᵏ)/k
        log_m = ((sums.ravel() / _ORDERS) @ _powers(z / radius, 32).view(np.float64)).view(np.complex128)
        a = np.concatenate(large) if large else a[:0]
    m: _Complexes
    if len(a) == 0:
        m = np.exp(log_m)
    elif len(a) <= _FEW and max(-least(a), 1.0) * abs(z[-1]) < 1e6:  # so the product can't overflow
        m = np.exp(log_m) / (1 - a[:, None] * z).prod(axis=0)
    else:
        values, counts = np.unique(a, return_counts=True)
        m = np.exp(log_m - (_log_one_minus(z[:, None] * values) * counts).sum(axis=1))
    return m


def _powers(values: NDArray[_Number], count: int) -> NDArray[_Number]:
    """A row for each power from 1 to `count`, which is a power of two."""
    rows = np.empty((count, len(values)), dtype=values.dtype)
    done = 1
    if len(values) <= 64:  # one call is then quicker than several that are vectorised
        rows[:] = values
        return np.multiply.accumulate(rows, out=rows)
    rows[0] = values
    while done < count:
        np.multiply(rows[:done], rows[done - 1], out=rows[done : 2 * done])
        done *= 2
    return rows


def _log_one_minus(w: _Complexes) -> _Complexes:
    """log(1 − w), which unlike NumPy's complex log1p keeps its digits when w is tiny."""
    x = w.real
    y = w.imag
    result = np.empty_like(w)
    result.real = 0.5 * np.log1p(x * (x - 2) + y * y)
    result.imag = np.arctan2(-y, 1 - x)
    return result


def _trustworthy(terms: _Complexes) -> bool:
    sizes = np.abs(terms)
    if not (sizes[-1] < 100 * _NEGLIGIBLE and greatest(sizes) < 10):
        return False
    return bool(max(map(abs, _waves(len(terms)).dot(terms.imag).tolist())) < _UNRESOLVED)


@cache
def _waves(length: int) -> Floats:
    waves: Floats = np.cos(np.pi * np.outer((1.0, 0.97, 0.94), np.arange(length)))
    return waves
