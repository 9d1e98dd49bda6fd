"""What each page holds, and each reply that looks back. These functions read Redis, and may take a second."""

import json
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlencode

from cpstream.client import explaining, reports, sentences, spans
from cpstream.client.reports import Report
from cpstream.client.state import View
from cpstream.errors import ConfigError, NotFound, Unavailable
from cpstream.schema import DAY, MAX_CHANGES, REJECTION_FIELDS, as_json, parse_id
from cpstream.store import history, published, streams
from cpstream.store.keys import Keys
from cpstream.store.requests import Refused
from cpstream.store.server import Server
from cpstream.web import graphs
from cpstream.wording import figures, moment, parse_time

_ROWS = 100  # of calibrators or groups
_CHANGES = 10
_USUAL_PERIODS = 1000
_MOST_PERIODS = 30_000  # that are read of a timeline
_MOST_EXAMPLES = 100


@dataclass(frozen=True)
class Asked:
    """A request, as far as a view needs it."""

    prefix: str
    name: str
    query: tuple[tuple[str, str], ...]
    has_token: bool
    """Without it, nothing that a producer sent is shown but the names of groups, models and segments."""
    can_sign_in: bool = False
    """Whether the server has a token."""

    @property
    def keys(self) -> Keys:
        return Keys(self.prefix, self.name)

    def text(self, parameter: str) -> str | None:
        return dict(self.query).get(parameter) or None

    def time(self, parameter: str) -> float | None:
        text = self.text(parameter)
        try:
            return None if text is None else parse_time(text, time.time(), is_end=parameter == "until")
        except ValueError as error:
            raise ConfigError(f"{parameter}: {error}") from None


class TableRow(NamedTuple):
    name: str
    link: str
    cells: Mapping[str, str]
    """By heading. The one with no heading holds any remarks."""
    tone: str


def index(server: Server, asked: Asked) -> dict[str, Any]:
    """A calibrator that can't be read comes first, and hides none of the others."""
    wanted = (asked.text("q") or "").strip().casefold()
    names = [name for name in published.names(server, asked.prefix) if wanted in name.casefold()]
    found = reports.overview(server, asked.prefix, names)
    readable = sorted((each for each in found.values() if isinstance(each, Report)), key=lambda each: each.urgency)
    rows = [
        TableRow(each.current.name, f"calibrators/{each.current.name}", each.cells() | {"": _why(each)}, tone(each))
        for each in readable[:_ROWS]
    ]
    return {
        "rows": rows,
        "count": len(readable),
        "unreadable": [(name, str(each)) for name, each in found.items() if isinstance(each, Unavailable)][:_ROWS],
        "standings": Counter(each.standing for each in readable),
        "has_no_worker": bool(readable) and not any(each.owner for each in readable),
        "unread": reports.unread_streams(server, asked.prefix),
    }


def tone(report: Report, window: View | None = None) -> str:
    """The colour of a window, by default the whole calibrator. It is `good` only if all was seen to be well."""
    window = window or report.current
    if not report.is_up_to_date:
        return "outdated"
    if window.meaning.is_harm or window.groups_harmed or window.health == "blind":
        return "bad"
    if window.meaning.is_incident or window.groups_unhealthy or window.groups_overflow:
        return "warn"
    return "good" if window.health == "ok" and window.recent_risk is not None else ""


def _why(report: Report) -> str:
    """Why its row is not green."""
    current = report.current
    if not report.is_up_to_date:
        return "its worker is far behind" if report.owner else "no worker is running it"
    since = f"since {moment(current.health_onset or current.health_since)}" * current.meaning.is_incident
    observed = figures(current.meaning, current.health_observed, current.health_usual)
    reasons = [
        ", ".join(filter(None, (current.meaning.says, observed and f"with {observed}", since))),
        "it is too early to tell" * (current.health == "ok" and current.recent_risk is None),
    ]
    if current.groups_unhealthy:
        reasons.append(f"{current.groups_unhealthy} of {current.groups} groups are in an incident")
    if current.groups_overflow:
        reasons.append("some groups have no window")
    return "; ".join(filter(None, reasons))


def calibrator(server: Server, asked: Asked) -> dict[str, Any]:
    """Or one of its groups or models."""
    keys, group, model = asked.keys, asked.text("group"), asked.text("model")
    report = reports.in_full(server, keys, explains=group is None and model is None)
    current = report.current
    model = None if model == current.model else model
    window = current
    if group is not None or model is not None:
        window = _window(server, keys, group, model)
    if group is None and window.groups and (model is not None or not report.groups):
        with suppress(Unavailable):  # as while a new owner is still listing them
            report.groups = reports.read_groups(server, keys, model)
    if model is None and report.explanation is None and window.has_changed:
        with suppress(NotFound, Unavailable):  # there may be no cases, or no right to read them
            report.explanation = explaining.from_redis(server, keys, None, group, 5)

    def link(**changed: str | None) -> str:
        return "?" + urlencode({name: text for name, text in ({"model": model} | changed).items() if text})

    groups = [] if group is not None else list(report.groups.items())[:_ROWS]
    contents = {
        "current": current,
        "window": window,
        "tone": tone(report, window),
        "paragraphs": sentences.status(report, window),
        "explanation": report.explanation,
        "groups": [
            TableRow(name, link(group=name), reports.group_cells(each), tone(report, each)) for name, each in groups
        ],
        "models": [_model_row(report, each, link(model=each.model)) for each in [current, *report.challengers]]
        if report.challengers and group is None
        else [],
        "lost": sentences.lost_events(current) if window is current else {},
    }
    try:
        return contents | _from_the_streams(server, asked, current, window, model)
    except Refused as error:  # a user may lack the right to read them
        return contents | {"refusal": str(error)}


def _window(server: Server, keys: Keys, group: str | None, model: str | None) -> View:
    hashes = published.read(server, keys, [] if group is None else [group], model)
    if hashes.pooled is None:
        raise published.no_such_model(keys.name, hashes.current, model or "")
    fields = hashes.pooled if group is None else hashes.groups.get(group)
    if fields is None:
        raise NotFound(f"{keys.name} has no group {group!r}")
    return View.parse(keys.name, fields, group)


def _model_row(report: Report, model: View, link: str) -> TableRow:
    is_live = model is report.current
    cells = {"verdict": "live" if is_live else model.verdict or "undecided", **reports.window_cells(model)}
    cells[""] = "" if is_live else sentences.whether_to_promote(model)
    return TableRow(model.model, link, cells, tone(report, model))


def _from_the_streams(server: Server, asked: Asked, current: View, window: View, model: str | None) -> dict[str, Any]:
    changes = [change for _, change in streams.latest(server, asked.keys.changes, MAX_CHANGES)]
    periods = _periods(server, asked, current, changes, model)
    now = max(time.time(), current.updated_at)
    first = float(periods[0].get("start", periods[0]["time"])) if periods else now
    last = float(periods[-1]["time"]) if periods else now
    usual_end = min(now, last + max(last - first, 60))  # so that a long silence doesn't squeeze the rest
    span = [asked.time("since") or first, asked.time("until") or (now if asked.text("since") else usual_end)]

    own = [change for change in changes if change.get("group") == window.group and model in (None, change["model"])]
    actions = [
        change
        for change in changes
        if change["type"] in ("promotion", "reset", "rebuild", "settings")
        and change.get("group") in (None, window.group)
    ]
    shown = set(map(id, history.of_the_live_model(own, changes, current.fields) if model is None else own))
    incidents = [item for item in history.incidents(changes) if id(item.entry) in shown]
    return {
        "graphs": graphs.graphs(periods, incidents, actions, window, span),
        "changes": history.fold(changes if window is current else own)[::-1][:_CHANGES],
        "rejected": _latest_by_reason(streams.latest(server, asked.keys.rejected, 200)) if window is current else {},
    }


def _periods(
    server: Server, asked: Asked, current: View, changes: Sequence[Mapping[str, str]], model: str | None
) -> list[Mapping[str, str]]:
    """Within the span that is asked for, or else the latest. With no model, each is of the one that was live."""
    since, until = asked.time("since"), asked.time("until")
    is_usual = since is None and until is None
    models = len(json.loads(current.fields.get("models", "[]"))) or 1
    most = _USUAL_PERIODS * models if is_usual else _MOST_PERIODS
    entries = [entry for _, entry in streams.latest(server, asked.keys.timeline_of(asked.text("group")), most)]
    own = history.of_the_live_model(entries, changes, current.fields) if model is None else entries
    return [
        entry
        for entry in own
        if model in (None, entry["model"]) and (since or -math.inf) <= float(entry["time"]) <= (until or math.inf)
    ]


class Rejected(NamedTuple):
    time: float
    why: Mapping[str, str]
    fields: Mapping[str, str]
    """The event's own."""


def _latest_by_reason(entries: Sequence[tuple[str, Mapping[str, str]]]) -> dict[str, Rejected]:
    return {
        entry["reason"]: Rejected(
            parse_id(entry_id)[0] / 1000,
            entry,
            {name: text for name, text in entry.items() if name not in REJECTION_FIELDS},
        )
        for entry_id, entry in entries
    }


def report(server: Server, asked: Asked) -> dict[str, Any]:
    """By default, of the last 30 days."""
    since = asked.time("since")
    since = time.time() - 30 * DAY if since is None else since
    return {"report": spans.report(server, asked.keys, since, asked.time("until"), asked.text("group"))}


def report_json(server: Server, asked: Asked) -> Any:
    return report(server, asked)["report"].as_json()


def explanation_json(server: Server, asked: Asked) -> Any:
    count = asked.text("examples") or "5"
    if not count.isdecimal() or int(count) > _MOST_EXAMPLES:
        raise ConfigError(f"examples must be a whole number up to {_MOST_EXAMPLES}")
    found = explaining.from_redis(server, asked.keys, asked.time("since"), asked.text("group"), int(count)).as_json()
    return found if asked.has_token else found | {"examples": [case | {"id": None} for case in found["examples"]]}


def timeline_json(server: Server, asked: Asked) -> Any:
    current = View.parse(asked.name, published.read(server, asked.keys).current)
    changes = list(history.read(server, asked.keys)) if "models" in current.fields else []
    texts = ("id", "model", "health", "main")
    periods = [
        {name: text if name in texts else float(text) for name, text in entry.items() if name != "day_so_far"}
        for entry in _periods(server, asked, current, changes, asked.text("model"))
    ]
    return as_json({"periods": periods})


class Offer(NamedTuple):
    """What a route serves."""

    view: Callable[[Server, Asked], Any]
    parameters: tuple[str, ...]
    template: str | None = None
    """None for JSON."""


ROUTES = {
    "/": Offer(index, ("q",), "index.html"),
    "/calibrators/{name}": Offer(calibrator, ("group", "model", "since", "until"), "calibrator.html"),
    "/calibrators/{name}/report": Offer(report, ("group", "since", "until"), "report.html"),
    "/v1/calibrators/{name}/explain": Offer(explanation_json, ("since", "group", "examples")),
    "/v1/calibrators/{name}/report": Offer(report_json, ("since", "until", "group")),
    "/v1/calibrators/{name}/timeline": Offer(timeline_json, ("since", "until", "group", "model")),
}
