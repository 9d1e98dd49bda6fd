"""Where a rise in the risk comes from, going by a calibrator's sample of cases."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import msgpack
import numpy as np

from cpstream._arrays import Floats
from cpstream.client.segments import Segment, fields_of, find
from cpstream.client.state import View
from cpstream.errors import NotFound
from cpstream.schema import SEGMENT_MARK, as_json
from cpstream.store import published, streams
from cpstream.store.keys import Keys
from cpstream.store.server import Server
from cpstream.wording import counted, failing, moment, percent

_FEWEST = 50  # cases on each side
_LEAST_SHARE = 0.1  # of the rise, for a segment other than the first


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `explain` found. It prints as sentences."""

    since: float | None
    """In Unix seconds. None where there was no time to compare, and then `segments` are the weakest ones."""
    cases: int
    """How many of the sample there have been since."""
    risk: float
    usual_risk: float | None
    segments: Sequence[Segment]
    """Best first."""
    examples: Sequence[Mapping[str, Any]]
    """The worst cases of the first segment, or with none of all."""
    sentences: Sequence[str]

    def __repr__(self) -> str:
        return "\n".join(self.sentences)

    def as_json(self) -> Any:
        return as_json(vars(self) | {"segments": [segment._asdict() for segment in self.segments]})


class Cases:
    """A sample, by column, in order of time."""

    def __init__(self, packed: Iterable[bytes], current: Mapping[str, str], group: str | None = None) -> None:
        """`current` is the calibrator's hash."""
        rows = [row for row in map(msgpack.unpackb, packed) if group in (None, row[8])]
        rows.sort(key=lambda row: row[0])
        numbers = np.array([row[:6] for row in rows], dtype=float).reshape(-1, 6)
        self.thresholds: Floats
        self.times, self.rows, self.values, self.losses, self.thresholds, self.weights = numbers.T
        self.ids: list[bytes] = [row[6] for row in rows]
        self.groups: list[str] = [row[8] for row in rows]

        self.columns: dict[str, list[str]] = {"model": [row[7] for row in rows]}
        """The text of each field that a segment may be made of."""
        parts = json.loads(current.get("fields", "{}")).get("group")
        if isinstance(parts, list):
            split = {name: [*map(unquote, name.split("/")), *[""] * len(parts)] for name in set(self.groups)}
            self.columns |= {part: [split[name][at] for name in self.groups] for at, part in enumerate(parts)}
        if not isinstance(parts, list) or len(parts) > 2:  # or else a pair of the parts is the same
            self.columns["group"] = self.groups
        mark = SEGMENT_MARK.decode()
        named = [row[9].decode(errors="replace").split(mark) for row in rows]
        segments = [dict(zip(texts[::2], texts[1::2], strict=False)) for texts in named]
        for name in ["model", *json.loads(current.get("segments", "[]"))]:
            others = self.columns.get(name, [""] * len(rows))
            self.columns[name] = [own.get(name, other) for own, other in zip(segments, others, strict=True)]

    def thresholds_before(self, is_since: Any) -> Floats:
        """For each case, the median threshold of its group's earlier cases, or of all of them."""
        is_earlier = ~is_since & (self.thresholds < math.inf)
        if not is_earlier.any():
            return self.thresholds
        by_group: dict[str, list[float]] = {}
        for index in np.flatnonzero(is_earlier).tolist():
            by_group.setdefault(self.groups[index], []).append(self.thresholds[index])
        medians = {group: sorted(each)[len(each) // 2] for group, each in by_group.items()}
        overall = float(np.median(self.thresholds[is_earlier]))
        return np.array([medians.get(group, overall) for group in self.groups])

    def example(self, index: int) -> dict[str, Any]:
        numbers = {"time": self.times, "value": self.values, "loss": self.losses, "threshold": self.thresholds}
        found: dict[str, Any] = {"id": self.ids[index].decode(errors="replace") or None}
        found |= {name: float(column[index]) for name, column in numbers.items()}
        return found | {"fields": {name: texts[index] for name, texts in self.columns.items() if texts[index]}}


def from_redis(server: Server, keys: Keys, since: float | None, group: str | None, examples: int) -> Explanation:
    """Without `since`, it goes by the onset of the window's open incident. Raises `NotFound` if it can't tell."""
    hashes = published.read(server, keys, [] if group is None else [group])
    window = View.parse(keys.name, hashes.groups.get(group or "", hashes.current), group)
    packed = [case for key in keys.cases for case in streams.values(server, key)]
    if since is None and window.has_changed:
        since = window.health_onset
    cases = Cases(packed, hashes.current, group)
    return explain(cases, hashes.current, None if since is None else cases.times >= since, since, examples)


def explain(cases: Cases, current: Mapping[str, str], is_since: Any, since: float | None, examples: int) -> Explanation:
    """`is_since` is the mask of the later cases, or None to find where the promise is weakest."""
    if not len(cases.times):
        raise NotFound(_why_none(current))
    compares = is_since is not None
    is_since = is_since if compares else np.ones(len(cases.times), dtype=bool)
    losses, weights = _losses(cases, current, cases.thresholds_before(is_since))
    for side, mask in (("since", is_since), *([("from before", ~is_since)] if compares else [])):
        if np.count_nonzero(weights[mask]) < _FEWEST:
            held = f"those that are held are from {moment(cases.times[0])} to {moment(cases.times[-1])}"
            raise NotFound(f"too few cases are held {side + ' then' if compares else 'yet'} to tell; {held}")

    def risk_of(mask: Any) -> float:
        return float(weights[mask] @ losses[mask] / weights[mask].sum()) if weights[mask].any() else math.nan

    found, is_rest = find(fields_of(cases.columns, is_since & (weights > 0)), losses, weights, is_since)
    is_since = is_since & (weights > 0)
    risk = risk_of(is_since)
    usual = risk_of(~is_since) if compares else None
    segments: list[Segment] = []
    for segment, mask in found:
        rise = (segment.risk - segment.usual_risk) * weights[mask & is_since].sum() / weights[is_since].sum()
        share = min(float(rise) / (risk - usual), 1.0) if usual is not None and risk > usual else None
        if segments and share is not None and share < _LEAST_SHARE:
            is_rest |= mask
        else:
            segments.append(segment._replace(cases=int(np.sum(mask & is_since)), share_of_rise=share))

    among = np.flatnonzero(is_since & found[0][1] if found else is_since)
    worst = among[np.lexsort((-cases.values[among], -losses[among]))][:examples]
    rest = (int(np.sum(is_rest & is_since)), risk_of(is_rest & is_since), risk_of(is_rest & ~is_since))
    what = failing(current["kind"], current.get("measure") in ("probability", "adaptive"))
    opening = f"{percent(risk)} of {counted(int(is_since.sum()), 'case')} {what}"
    sentences = _weakest(opening, segments) if usual is None else _risen(opening, since, usual, segments, *rest)
    return Explanation(since, int(is_since.sum()), risk, usual, segments, list(map(cases.example, worst)), sentences)


def _losses(cases: Cases, current: Mapping[str, str], thresholds: Floats) -> tuple[Floats, Floats]:
    """From 0 to 1, with their weights. A threshold catches up with a fault, so these are at the earlier ones."""
    if current["kind"] == "curve":  # whose loss at another threshold isn't known
        return cases.losses / float(current["max_loss"]), cases.weights * (cases.thresholds < math.inf)
    if current["kind"] == "decision":
        return cases.losses, cases.weights * (cases.values > thresholds)
    return 1.0 * (cases.values > thresholds), cases.weights * (thresholds < math.inf)


def _why_none(current: Mapping[str, str]) -> str:
    if "segments" in current or isinstance(json.loads(current.get("fields", "{}")).get("group"), list):
        return "no such case is held; there are none until some are judged, nor with the setting cases = 0"
    return 'no cases are kept; name some of the events\' fields in the setting segments, such as ["country", "app"]'


def _named(segment: Segment) -> str:
    where = " and ".join(f"{name} = {value}" for name, value in segment.where.items())
    return f"{where}: {percent(segment.risk)} of {counted(segment.cases, 'case')}"


def _weakest(opening: str, segments: Sequence[Segment]) -> list[str]:
    lines = [f"{_named(segment)}, against {percent(segment.usual_risk)} of the others." for segment in segments]
    return [f"Of those that are held, {opening}.", *(lines or ["No segment fares clearly worse than the others."])]


def _risen(
    opening: str, since: float | None, usual: float, segments: Sequence[Segment], left: int, rest: float, before: float
) -> list[str]:
    """`left` cases are in no segment. Their risk is `rest`, and was `before`."""
    when = f"Since {moment(since)}" if since else "Since then"
    lines = [f"{when}, at the threshold of before, {opening}. Before that, {percent(usual)} did."]
    for segment in segments:
        share = "" if segment.share_of_rise is None else f" That is {percent(segment.share_of_rise)} of the rise."
        lines.append(f"{_named(segment)}, up from {percent(segment.usual_risk)}.{share}")
    has_risen = left and rest - before > 3 * math.sqrt(max(before * (1 - before), 0.01) / left) + before / 10
    if segments:
        return [*lines, f"The rest rose too, to {percent(rest)}." if has_risen else "The rest is as usual."]
    return [*lines, "No segment stands out: all rose alike." if has_risen else "No segment has risen beyond chance."]
