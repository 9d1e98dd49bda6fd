"""What each page holds. These functions read Redis, and return the variables of a template."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from cpstream.client import explanation, reports
from cpstream.client.reports import Report
from cpstream.errors import Unavailable
from cpstream.schema.published import MAX_CHANGES
from cpstream.schema.spelling import parse_id
from cpstream.store import history
from cpstream.store.connection import Refused, Server
from cpstream.store.keys import Keys
from cpstream.views.folding import fold

_LISTED = 10  # groups, changes or rejected events
_MOST_ENTRIES = 30_000  # that are read of a timeline, which all the models share
_OUR_FIELDS = ("reason", "detail", "source_id", "batch_index")


class Row(NamedTuple):
    name: str
    cells: Mapping[str, str]
    """By heading. The one with no heading holds any remarks."""
    is_up_to_date: bool = True


class Rejected(NamedTuple):
    time: float
    why: Mapping[str, str]
    fields: Mapping[str, str]
    """The event's own."""


def index(server: Server, prefix: str) -> dict[str, Any]:
    """A calibrator that can't be read comes first, and hides none of the others."""
    unreadable = []
    ranked = []
    counts: Counter[str] = Counter()
    for name, report in reports.overview(server, prefix).items():
        if isinstance(report, Unavailable):
            unreadable.append((name, str(report)))
        else:
            ranked.append((report.urgency, Row(name, report.cells(), report.is_up_to_date)))
            counts[_standing(report)] += 1
    ranked.sort(key=lambda pair: pair[0])
    return {"rows": [row for _, row in ranked], "unreadable": unreadable, "counts": counts, "prefix": prefix}


def calibrator(server: Server, keys: Keys, periods: int) -> dict[str, Any]:
    report = reports.report_on(server, keys)
    if report.current.groups:
        with suppress(Unavailable):  # as while a new owner is still listing them
            report.groups = reports.read_groups(server, keys)
    worst = list(report.groups.items())[:_LISTED]
    contents = {
        "name": keys.name,
        "current": report.current,
        "standing": _standing(report),
        "is_up_to_date": report.is_up_to_date,
        "paragraphs": explanation.status(report),
        "groups": [Row(name, reports.group_cells(group), report.is_up_to_date) for name, group in worst],
        "models": _models(report),
    }
    try:
        return contents | _from_the_streams(server, keys, report, periods)
    except Refused as error:  # a user may lack the right to read them
        return contents | {"refusal": str(error)}


def _standing(report: Report) -> str:
    """A few words that the index counts calibrators by."""
    if not report.is_up_to_date:
        return "out of date"
    if report.current.meaning.is_incident or report.current.groups_unhealthy:
        return "in an incident"
    return report.current.health


def _models(report: Report) -> list[Row]:
    """The live one comes first."""
    if not report.models:
        return []
    found = [
        Row(
            report.current.model,
            {"verdict": "live", **reports.window_cells(report.current), "": ""},
            report.is_up_to_date,
        )
    ]
    for model in report.challengers:
        cells = {"verdict": model.verdict or "undecided", **reports.window_cells(model)}
        cells[""] = explanation.difference_of(model)
        found.append(Row(model.model, cells, report.is_up_to_date))
    return found


def _from_the_streams(server: Server, keys: Keys, report: Report, most: int) -> dict[str, Any]:
    from cpstream.web import graphs  # only now, so that a server of look-ups alone never loads Matplotlib

    changes = [change for _, change in history.latest(server, keys.changes, MAX_CHANGES)]
    current = report.current
    models = max(len(report.models), 1)
    timeline = [entry for _, entry in history.latest(server, keys.timeline, min(most * models, _MOST_ENTRIES))]
    periods = graphs.of_the_live_model(timeline, changes, current)[-most:]
    return {
        "periods": periods,
        "graphs": graphs.graphs(periods, changes, current) if periods else [],
        "changes": fold(changes)[::-1][:_LISTED],
        "rejected": _rejected(history.latest(server, keys.rejected, _LISTED)),
    }


def _rejected(entries: Sequence[tuple[str, Mapping[str, str]]]) -> list[Rejected]:
    """The latest first."""
    found = []
    for entry_id, entry in reversed(entries):
        milliseconds, _ = parse_id(entry_id)
        own = {name: value for name, value in entry.items() if name not in _OUR_FIELDS}
        found.append(Rejected(milliseconds / 1000, entry, own))
    return found
