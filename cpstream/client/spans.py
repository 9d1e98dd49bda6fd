"""Whether the promise was kept over a span of time, from the days' totals and the timeline."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np

from cpstream.client.state import View
from cpstream.errors import NotFound
from cpstream.monitors.periods import risk_interval
from cpstream.schema import DAY, GROUP_PERIODS, Totals, as_json
from cpstream.store import history, published, streams
from cpstream.store.keys import Keys
from cpstream.store.requests import request
from cpstream.store.server import Server
from cpstream.wording import counted, duration, failing, moment, number, percent

Entry = Mapping[str, str]

_MOST_UNSEEN = 0.1  # of the span, for a promise to count as kept


@dataclass
class Part:
    """What is held of one day within the span."""

    day: int
    totals: Totals
    thresholds: list[float]
    models: list[str]


@dataclass
class SpanReport:
    """Times are Unix seconds. A figure that doesn't apply is None."""

    name: str
    group: str | None
    since: float
    until: float
    verdict: Literal["kept", "broken", "unknown"] = "unknown"
    why: str = ""
    """For `unknown`."""
    cases: int = 0
    risk: float | None = None
    risk_low: float | None = None
    risk_high: float | None = None
    target: float | None = None
    size: float | None = None
    threshold_low: float | None = None
    threshold_high: float | None = None
    infinite: float | None = None
    """The share of the cases that met a threshold of +∞."""
    unused: int = 0
    unlabelled: int = 0
    seconds_blind: float = 0.0
    seconds_not_held: float = 0.0
    models: list[str] = field(default_factory=list)
    incidents: list[dict[str, Any]] = field(default_factory=list)
    days: list[dict[str, Any]] = field(default_factory=list)
    sentences: list[str] = field(default_factory=list)

    def as_json(self) -> Any:
        return as_json(asdict(self))

    def day_cells(self) -> list[dict[str, str]]:
        """A table of `days`, by heading."""
        return [
            {
                "day": day["day"],
                "cases": f"{day['cases']:,}",
                "risk": "-" if day["risk"] is None else number(day["risk"], 3),
                "size": "" if day["size"] is None else number(day["size"]),
                "not used": f"{day['unused']:,}" if self.unused else "",
                "no label": f"{day['unlabelled']:,}" if self.unlabelled else "",
            }
            for day in self.days
        ]


def report(server: Server, keys: Keys, since: float, until: float | None, group: str | None) -> SpanReport:
    """Whole days are exact. Within a day, each end of the span moves back to where a period last closed."""
    hashes = published.read(server, keys, [] if group is None else [group])
    current = View.parse(keys.name, hashes.current)
    now = max(hashes.now, current.updated_at + 0.001)
    found = SpanReport(keys.name, group, since, now if until is None else min(until, now))
    if found.until <= since:
        raise NotFound(f"the span from {moment(since)} to {moment(found.until)} is empty")
    changes = list(history.read(server, keys))
    timeline = history.of_the_live_model(streams.entries(server, keys.timeline_of(group)), changes, current.fields)
    if group is None:
        stored = published.decoded(server.call(request("HGETALL", keys.days)))
        days = {int(day): json.loads(text) for day, text in stored.items()}
        parts = list(_of_days(found, days, timeline, now))
    elif timeline or group in hashes.groups:
        is_whole = bool(timeline) and len(timeline) < GROUP_PERIODS and timeline[0]["n"] == timeline[0].get("cases")
        parts = list(_of_periods(found, timeline, is_whole))
    else:
        raise NotFound(f"{keys.name} has no group {group!r}")

    found.incidents = _incidents(changes, found, current)
    unseen_until = now - hashes.heartbeat_age - hashes.lag
    found.seconds_blind = _seconds_blind(found) + max(found.until - max(unseen_until, since), 0.0)
    _add_up(found, parts, current)
    found.sentences = list(_sentences(found, current))
    return found


def _of_days(span: SpanReport, days: Mapping[int, Any], timeline: Sequence[Entry], now: float) -> Iterator[Part]:
    first = days[min(days)] if days else {"is_first": False, "start": span.until}
    if not first["is_first"]:
        span.seconds_not_held += max(min(first["start"], span.until) - span.since, 0.0)
    for day, record in sorted(days.items()):
        start, end = max(day * DAY, span.since), min((day + 1) * DAY, span.until)
        if start >= end:
            continue
        closed = [entry for entry in timeline if "day_so_far" in entry and float(entry["time"]) // DAY == day]
        before = _so_far(record, closed, start) if start > record["start"] else Totals()
        through = _so_far(record, closed, end) if end < min((day + 1) * DAY, now) else Totals(*record["totals"])
        if before is None or through is None:
            span.seconds_not_held += end - start
            continue
        totals = Totals(*np.subtract(through, before).tolist())
        thresholds = [record["low"], record["high"]]
        if totals.cases < record["totals"][0]:
            thresholds = _thresholds(entry for entry in closed if start <= float(entry["time"]) < end)
        yield Part(day, totals, thresholds, record["models"])


def _so_far(record: Mapping[str, Any], closed: Sequence[Entry], time: float) -> Totals | None:
    """The day's totals when a period last closed before this time. None if the timeline no longer goes back so far."""
    totals = [Totals(*map(float, entry["day_so_far"].split())) for entry in closed]
    earlier = [each for each, entry in zip(totals, closed, strict=True) if float(entry["time"]) < time]
    has_its_first = totals[0].periods == 1 if totals else not Totals(*record["totals"]).periods
    return earlier[-1] if earlier else Totals() if has_its_first or time <= record["start"] else None


def _of_periods(span: SpanReport, timeline: Sequence[Entry], is_whole: bool) -> Iterator[Part]:
    """For a group, which has only its last periods."""
    if not is_whole:
        begins = float(timeline[0]["start"]) if timeline else span.until
        span.seconds_not_held = max(min(begins, span.until) - span.since, 0.0)
    for entry in timeline:
        if not span.since <= float(entry["time"]) < span.until:
            continue
        cases, weight, infinite = (float(entry[name]) for name in ("cases", "judged", "infinite"))
        loss = weight * float(entry.get("risk", 0))
        squared = weight**2 / float(entry.get("effective", weight)) if weight else 0.0
        sized = cases - infinite if "size" in entry else 0.0
        size = sized * float(entry.get("size", 0))
        sums = (cases, weight, squared, loss, weight * float(entry["target"]), sized, size, infinite)
        totals = Totals(*sums, 0, 0, 1, loss**2, loss * weight, weight**2)
        yield Part(int(float(entry["time"]) // DAY), totals, _thresholds([entry]), [entry["model"]])


def _thresholds(entries: Iterable[Entry]) -> list[float]:
    names = ("threshold_low", "threshold_high")
    return [float(entry[name]) for entry in entries for name in (("served",) if "served" in entry else names)]


def _incidents(changes: Sequence[Entry], span: SpanReport, current: View) -> list[dict[str, Any]]:
    """The live model's that overlap the span: of the group and the pooled window, or else of any window."""
    found = []
    for item in history.incidents(changes):
        entry = item.entry
        end = item.end if item.end < math.inf else None
        ever_live = {history.live_at(changes, time, current.model) for time in (float(entry["time"]), item.end - 1e-6)}
        is_ours = (span.group is None or entry.get("group") in (None, span.group)) and entry["model"] in ever_live
        if is_ours and float(entry["onset"]) < span.until and item.end > span.since:
            about = {name: entry.get(name) for name in ("health", "cause", "group", "model")}
            found.append(about | {"onset": float(entry["onset"]), "end": end})
    return found


def _seconds_blind(span: SpanReport) -> float:
    seconds = 0.0
    counted_until = span.since
    for incident in sorted(
        (each for each in span.incidents if each["health"] == "blind"), key=lambda each: each["onset"]
    ):
        end = min(incident["end"] or math.inf, span.until)
        seconds += max(end - max(incident["onset"], counted_until), 0.0)
        counted_until = max(counted_until, end)
    return seconds


def _add_up(found: SpanReport, parts: Sequence[Part], current: View) -> None:
    by_day: dict[int, Totals] = {}
    for part in parts:
        by_day[part.day] = _sum([by_day.get(part.day, Totals()), part.totals])
    found.days = [{"day": moment(day * DAY)[:10], **_figures(totals)} for day, totals in by_day.items()]
    totals = _sum(by_day.values())
    vars(found).update(_figures(totals))
    found.models = list(dict.fromkeys(model for part in parts for model in part.models if model))
    thresholds = [each for part in parts for each in part.thresholds if math.isfinite(each)]
    found.threshold_low, found.threshold_high = min(thresholds, default=None), max(thresholds, default=None)
    found.infinite = totals.infinite / totals.cases if totals.cases else None
    if found.risk is None:
        found.why = "no case that is held of it has a risk"
        return

    risk, top = found.risk, current.max_loss if current.kind == "curve" else 1.0
    spread = math.sqrt(max(totals.loss_loss - 2 * risk * totals.loss_weight + risk**2 * totals.weight_weight, 0))
    effective = totals.judged**2 / totals.squared_weight
    confidence = float(current.fields["confidence"])
    low, high = risk_interval(min(risk, top), effective, spread / totals.judged, int(totals.periods), confidence, top)
    target = round(totals.allowed / totals.judged, 12)
    found.risk_low, found.risk_high, found.target = low, high, target

    length = found.until - found.since
    doubts = {
        "the cases are too few, or their risk too near the limit, to tell": (
            high > target * (1 + float(current.fields.get("risk_tolerance", 0.2)))
        ),
        "too many events were not used": totals.unused > max(target / top / 2, 0.005) * (totals.cases + totals.unused),
        "its mean loss was over its budget for some of the span": any(
            (incident["health"], incident["group"]) == ("over_budget", found.group) for incident in found.incidents
        ),
        "it was blind for too much of the span": found.seconds_blind > _MOST_UNSEEN * length,
        "too much of the span is no longer held": found.seconds_not_held > _MOST_UNSEEN * length,
    }
    found.why = "" if low > target else ", and ".join(doubt for doubt, applies in doubts.items() if applies)
    found.verdict = "broken" if low > target else "unknown" if found.why else "kept"


def _sum(totals: Iterable[Totals]) -> Totals:
    return Totals(*np.sum([Totals(), *totals], axis=0).tolist())


def _figures(totals: Totals) -> dict[str, Any]:
    counts = {name: round(getattr(totals, name)) for name in ("cases", "unused", "unlabelled")}
    risk = totals.loss / totals.judged if totals.judged > 1e-9 else None
    return counts | {"risk": risk, "size": totals.size / totals.sized if totals.sized > 1e-9 else None}


def _sentences(found: SpanReport, current: View) -> Iterator[str]:
    whose = found.name if found.group is None else f"The group {found.group!r} of {found.name}"
    verdict = {"kept": "kept its promise", "broken": "did not keep its promise", "unknown": "can't be judged"}
    why = f": {found.why}" if found.why else ""
    yield f"{whose} {verdict[found.verdict]} from {moment(found.since)} to {moment(found.until)}{why}."
    if found.risk is not None and found.risk_low is not None and found.risk_high is not None:
        risk, low, high, target = map(
            current.as_share, (found.risk, found.risk_low, found.risk_high, found.target or 0)
        )
        confidence = percent(float(current.fields["confidence"]))
        what = failing(current.kind, current.has_classes)
        yield f"Cases in all: {found.cases:,}."
        yield f"{risk} of cases {what}, and {target} is allowed."
        yield f"With {confidence} confidence, the true share is from {low} to {high}."
    if found.threshold_low is not None and found.threshold_high is not None:
        size = "" if found.size is None else f" The mean size of a set was {number(found.size)}."
        yield f"The threshold was from {number(found.threshold_low)} to {number(found.threshold_high)}.{size}"
    if found.infinite:
        yield f"{percent(found.infinite)} of the cases met a threshold of +∞."
    unmeasured = {
        f"{counted(found.unused, 'event')} could not be used": found.unused,
        f"{counted(found.unlabelled, 'prediction')} got no label": found.unlabelled,
        f"it was blind or unattended for {duration(found.seconds_blind)}": found.seconds_blind >= 60,
        f"{duration(found.seconds_not_held)} of the span is no longer held": found.seconds_not_held,
    }
    if any(unmeasured.values()):
        yield f"Not measured: {'; '.join(what for what, amount in unmeasured.items() if amount)}."
    if found.models:
        yield f"Models: {', '.join(map(repr, found.models))}."
    for incident in found.incidents:
        cause = f" ({incident['cause']})" if incident["cause"] else ""
        group = f" in the group {incident['group']!r}" if incident["group"] else ""
        end = f"to {moment(incident['end'])}" if incident["end"] else "on"
        yield f"Incident: `{incident['health']}`{cause}{group}, from {moment(incident['onset'])} {end}."
