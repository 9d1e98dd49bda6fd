"""The pages: one that lists the calibrators, and one for each. They only read, and have no script.

Making a page takes far longer than a look-up, and both run in one process. So the pages are made one at a time, on a
thread, and readers who ask for the same page within a moment share one copy.
"""

import asyncio
import base64
import re
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse
from starlette.routing import Route

from cpstream import wording
from cpstream.client import reports, sentences
from cpstream.client.reports import Report
from cpstream.errors import ConfigError, NotFound, Unavailable
from cpstream.schema import MAX_CHANGES, parse_id
from cpstream.store import history
from cpstream.store.history import fold
from cpstream.store.keys import Keys
from cpstream.store.requests import Refused
from cpstream.store.server import Server
from cpstream.web.service import Service
from cpstream.wording import HEALTHS

_REFRESH = 10  # seconds
_SHARED_FOR = 1.0  # seconds
_MOST_WAITING = 50  # requests
_PERIODS = ("100", "1000", "10000")  # how far back the graphs may go
_DEFAULT_PERIODS = "1000"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    "Cache-Control": "no-store",
}
# A quoted name is matched only so that the backticks in it are passed over.
_NAME_OR_CODE = re.compile(r"""(?<!\w)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`([^`]+)`""")


class _Page(NamedTuple):
    status: int
    html: bytes
    made_at: float


class Pages:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._templates = _templates()
        self._thread = ThreadPoolExecutor(1, "pages")
        self._recent: dict[tuple[str, ...], _Page] = {}
        self._waiting = 0

    def routes(self) -> list[Route]:
        return [Route("/", self._index), Route("/calibrators/{name}", self._calibrator)]

    async def _index(self, request: Request) -> HTMLResponse:
        read = partial(index, self._service.server, self._service.prefix)
        return await self._respond((), "index.html", read, home="./")

    async def _calibrator(self, request: Request) -> HTMLResponse:
        name = request.path_params["name"]
        has_token = request.scope["has_token"]
        periods = request.query_params.get("periods", _DEFAULT_PERIODS)

        def read() -> dict[str, Any]:
            if periods not in _PERIODS:
                raise ConfigError(f"periods must be one of {', '.join(_PERIODS)}")
            found = calibrator(self._service.server, Keys(self._service.prefix, name), int(periods))
            return found | {"choices": _PERIODS, "chosen": periods, "has_token": has_token}

        return await self._respond((name, periods, str(has_token)), "calibrator.html", read, home="../")

    async def _respond(
        self, key: tuple[str, ...], template: str, read: Callable[[], dict[str, Any]], home: str
    ) -> HTMLResponse:
        """`home` is the index's address. It is relative, so that the pages work under any path of a proxy."""

        def shared() -> _Page:
            oldest = time.monotonic() - _SHARED_FOR
            self._recent = {other: page for other, page in self._recent.items() if page.made_at > oldest}
            if key not in self._recent:
                self._recent[key] = self._make(template, read, home)
            return self._recent[key]

        if self._waiting >= _MOST_WAITING:
            page = self._problem(503, "Too many pages are being made", "This page will try again.", home)
            return HTMLResponse(page.html, page.status, _HEADERS)
        self._waiting += 1
        try:
            page = await asyncio.get_running_loop().run_in_executor(self._thread, shared)
        finally:
            self._waiting -= 1
        return HTMLResponse(page.html, page.status, _HEADERS)

    def _make(self, template: str, read: Callable[[], dict[str, Any]], home: str) -> _Page:
        try:
            return self._render(200, template, read(), home)
        except ConfigError as error:
            return self._problem(400, "No such page", str(error), home)
        except NotFound as error:
            return self._problem(404, "No such calibrator", str(error), home)
        except Refused as error:
            return self._problem(500, "Redis refused a request", str(error), home)
        except Unavailable as error:
            return self._render(503, "no_redis.html", {"title": "Redis can't be read", "detail": str(error)}, home)
        except (LookupError, ValueError) as error:
            return self._problem(500, "This page can't be made", f"What Redis holds may be damaged: {error!r}", home)

    def _problem(self, status: int, title: str, detail: str, home: str) -> _Page:
        return self._render(status, "problem.html", {"title": title, "detail": detail}, home)

    def _render(self, status: int, template: str, variables: dict[str, Any], home: str) -> _Page:
        html = self._templates.get_template(template).render(variables, home=home, now=time.time(), status=status)
        return _Page(status, html.encode(), time.monotonic())


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("cpstream.web"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals.update(refresh=_REFRESH, harmful=[name for name, meaning in HEALTHS.items() if meaning.is_harm])
    templates.filters.update(
        base64=lambda data: base64.b64encode(data).decode(),
        counted=wording.counted,
        describe=history.describe,
        duration=wording.duration,
        moment=wording.moment,
        printable=wording.printable,
        prose=_prose,
    )
    return templates


def _prose(sentence: str) -> Markup:
    """One of our sentences as HTML, where backticks mean code, except within a user's name for something.

    >>> print(_prose("The group '`<b>`' can't be `ok`"))
    The group &#39;`&lt;b&gt;`&#39; can&#39;t be <code>ok</code>
    """
    sentence = wording.printable(sentence)
    html = Markup()
    done = 0
    for match in _NAME_OR_CODE.finditer(sentence):
        if match[1]:
            html += Markup("{}<code>{}</code>").format(sentence[done : match.start()], match[1])
            done = match.end()
    return html + sentence[done:]


# What each page holds. These functions read Redis, and return the variables of a template.


_LISTED = 10  # groups, changes or rejected events
_MOST_ENTRIES = 30_000  # that are read of a timeline, which all the models share
_OUR_FIELDS = ("reason", "detail", "source_id", "batch_index")


class TableRow(NamedTuple):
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
            ranked.append((report.urgency, TableRow(name, report.cells(), report.is_up_to_date)))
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
        "paragraphs": sentences.status(report),
        "groups": [TableRow(name, reports.group_cells(group), report.is_up_to_date) for name, group in worst],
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


def _models(report: Report) -> list[TableRow]:
    """The live one comes first."""
    if not report.models:
        return []
    found = [
        TableRow(
            report.current.model,
            {"verdict": "live", **reports.window_cells(report.current), "": ""},
            report.is_up_to_date,
        )
    ]
    for model in report.challengers:
        cells = {"verdict": model.verdict or "undecided", **reports.window_cells(model)}
        cells[""] = sentences.difference_of(model)
        found.append(TableRow(model.model, cells, report.is_up_to_date))
    return found


def _from_the_streams(server: Server, keys: Keys, report: Report, most: int) -> dict[str, Any]:
    from cpstream.web import graphs  # only now, so that a server of look-ups alone never loads Matplotlib

    changes = [change for _, change in history.latest(server, keys.changes, MAX_CHANGES)]
    current = report.current
    models = max(len(report.models), 1)
    timeline = [entry for _, entry in history.latest(server, keys.timeline, min(most * models, _MOST_ENTRIES))]
    periods = history.of_the_live_model(timeline, changes, current.fields)[-most:]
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
