"""Finding the segments of traffic in which the risk has risen, beyond chance.

1. Try each value of each field, and each pair of values. A number with many values is also cut into five ranges.
2. Keep a segment whose odds against the other cases have grown, at a level of 5% divided by the number tried. Its rise
   must also be clearly over twice that of the others. A new value is compared with everyone's earlier risk.
3. Name the one with the best likelihood ratio, where a pair pays the logarithm of the number tried.
4. Look again among the cases that are left, for further segments that each have a tenth of the rise.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from cpstream._arrays import Floats, Ints
from cpstream.wording import number

_FEWEST = 20  # cases of a segment, on a side
_MOST_NAMED = 5
_MANY_VALUES = 20  # from which a number is also cut into ranges
_RANGES = 5
_LEVEL = 0.05


class Segment(NamedTuple):
    where: Mapping[str, str]
    """One field or two, each with its value or its range."""
    cases: int
    risk: float
    usual_risk: float
    """Its own before or, where it had too few cases, everyone's. With no time to compare, that of the other cases."""
    share_of_rise: float | None = None


class Field(NamedTuple):
    name: str
    codes: Ints
    """For each case, the index of its value, or −1 if that is absent or rare."""
    values: list[str]


def fields_of(columns: Mapping[str, Sequence[str]], is_since: Any) -> list[Field]:
    """Each column by its values and, if it has many that are all numbers, again by ranges."""
    fields = []
    for name, texts in columns.items():
        indexes: dict[str, int] = {"": -1}
        codes = np.array([indexes.setdefault(text, len(indexes) - 1) for text in texts])
        values = list(indexes)[1:]
        is_common = np.append(np.bincount(codes[is_since & (codes >= 0)], minlength=len(values)) >= _FEWEST, False)
        fields.append(Field(name, np.where(is_common[codes], codes, -1), values))
        if len(values) > _MANY_VALUES and (ranges := _ranges(name, codes, values)):
            fields.append(ranges)
    return [field for field in fields if field.codes.max() >= 0]


def _ranges(name: str, codes: Ints, values: list[str]) -> Field | None:
    try:
        numbers = np.array([*map(float, values), math.nan])[codes]
    except ValueError:
        return None
    is_known = np.isfinite(numbers)
    edges = np.unique(np.quantile(numbers[is_known], np.linspace(0, 1, _RANGES + 1)[1:-1], method="higher"))
    bins = np.where(is_known, np.searchsorted(edges, numbers, side="right"), -1)
    held = [numbers[bins == index] for index in range(len(edges) + 1)]
    return Field(name, bins, [f"{number(each.min())} to {number(each.max())}" if len(each) else "" for each in held])


class Rates(NamedTuple):
    """For each of some segments: its effective number of cases, and their risk."""

    cases: Floats
    risk: Floats

    @classmethod
    def of(cls, sums: Floats) -> "Rates":
        """From rows of the summed weights, squared weights and weighted losses."""
        weight = np.maximum(sums[0], 1e-12)
        return cls(weight**2 / np.maximum(sums[1], 1e-12), np.clip(sums[2] / weight, 0, 1))

    @property
    def smoothed(self) -> Floats:
        """With half a case added of each outcome."""
        return (self.risk * self.cases + 0.5) / (self.cases + 1)

    @property
    def log_odds(self) -> Floats:
        return np.log(self.smoothed / (1 - self.smoothed))

    @property
    def log_odds_variance(self) -> Floats:
        return 1 / ((self.cases + 1) * self.smoothed * (1 - self.smoothed))

    @property
    def variance(self) -> Floats:
        return self.smoothed * (1 - self.smoothed) / (self.cases + 1)

    def evidence_against(self, usual: "Rates") -> Floats:
        """The log-likelihood ratio of its own risk to the usual one."""
        own, other = self.smoothed, usual.smoothed
        return self.cases * (self.risk * np.log(own / other) + (1 - self.risk) * np.log((1 - own) / (1 - other)))


def find(
    fields: Sequence[Field], losses: Floats, weights: Floats, is_since: Any
) -> tuple[list[tuple[Segment, Any]], Any]:
    """The segments that stand out, best first, each with the mask of its cases; and the mask of all other cases.

    Each is looked for among the cases that the earlier ones leave. Losses are from 0 to 1. If every case `is_since`,
    it finds where the risk is highest instead.
    """
    found: list[tuple[Segment, Any]] = []
    is_left = np.ones(len(losses), dtype=bool)
    while len(found) < _MOST_NAMED and (best := _best(fields, losses, weights * is_left, is_since)):
        segment, mask = best
        found.append((segment._replace(cases=int(np.sum(mask & is_left & is_since))), mask & is_left))
        is_left &= ~mask
    return found, is_left


def _best(fields: Sequence[Field], losses: Floats, weights: Floats, is_since: Any) -> tuple[Segment, Any] | None:
    parts = np.stack([weights, weights**2, weights * losses])
    tried = list(_candidates(fields, parts, is_since))
    if not tried:
        return None
    before, since = np.concatenate([sums for _, _, sums in tried], axis=2)
    own, rest = Rates.of(since), Rates.of(parts[:, is_since].sum(axis=1)[:, None] - since)
    is_pair = np.concatenate([np.full(len(codes), len(among) - 1) for among, codes, _ in tried])

    if is_since.all():
        usual = rest
        overall = Rates.of(parts.sum(axis=1)[:, None])
        growth = (own.log_odds - rest.log_odds) / np.sqrt(own.log_odds_variance + rest.log_odds_variance)
        evidence = own.evidence_against(overall) + rest.evidence_against(overall)
        stands_out = own.risk > 1.25 * rest.risk
    else:
        all_before = parts[:, ~is_since].sum(axis=1)[:, None]
        usual, usual_rest = (
            Rates.of(np.where(Rates.of(sums).cases < _FEWEST, all_before, sums))
            for sums in (before, all_before - before)
        )
        growth = (own.log_odds - rest.log_odds) - (usual.log_odds - usual_rest.log_odds)
        growth /= np.sqrt(sum(rates.log_odds_variance for rates in (own, rest, usual, usual_rest)))
        evidence = own.evidence_against(usual) + rest.evidence_against(usual_rest)
        excess = (own.risk - usual.risk) - 2 * np.maximum(rest.risk - usual_rest.risk, 0)
        stands_out = excess > 2 * np.sqrt(own.variance + usual.variance + 4 * (rest.variance + usual_rest.variance))

    stands_out &= (growth > NormalDist().inv_cdf(1 - _LEVEL / len(growth))) & (rest.cases >= _FEWEST)
    if not stands_out.any():
        return None
    index = int(np.argmax(np.where(stands_out, evidence - is_pair * math.log(len(growth)), -math.inf)))
    among, codes = [(among, row) for among, rows, _ in tried for row in rows][index]
    where = {field.name: field.values[code] for field, code in zip(among, codes, strict=True)}
    mask = np.all([field.codes == code for field, code in zip(among, codes, strict=True)], axis=0)
    return Segment(where, 0, float(own.risk[index]), float(usual.risk[index])), mask


def _candidates(fields: Sequence[Field], parts: Floats, is_since: Any) -> Iterator[tuple[Sequence[Field], Any, Any]]:
    """For each field and pair of fields: the codes of its segments, and their sums before and since."""
    dense = {id(field): np.unique(np.append(field.codes, -1), return_inverse=True) for field in fields}
    for among in (*combinations(fields, 1), *combinations(fields, 2)):
        if len({field.name for field in among}) < len(among):
            continue
        codes, places = zip(*(dense[id(field)] for field in among), strict=True)
        shape = [len(each) for each in codes]
        cells = np.ravel_multi_index([place[:-1] for place in places], shape)
        present = np.arange(min(math.prod(shape), len(cells) + 1))
        if len(present) > len(cells):  # more cells than cases, so only those that have any are counted
            present, cells = np.unique(cells, return_inverse=True)
        sums = np.array([np.bincount(2 * cells + is_since, part, 2 * len(present)) for part in parts])
        sums = sums.reshape(3, -1, 2).transpose(2, 0, 1)
        rows = np.column_stack([each[at] for each, at in zip(codes, np.unravel_index(present, shape), strict=True)])
        is_tried = (rows >= 0).all(axis=1) & (Rates.of(sums[1]).cases >= _FEWEST)
        if is_tried.any():
            yield among, rows[is_tried], sums[:, :, is_tried]
