"""From a view's contents to a page. Every error becomes a page too."""

import math
import re
import time
from functools import cache
from typing import Any, NamedTuple

import jinja2
import orjson
from markupsafe import Markup

from cpstream import wording
from cpstream.errors import ConfigError, CpstreamError, NotFound, Unavailable
from cpstream.store import history
from cpstream.store.requests import Refused

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; "
        "form-action 'self'; base-uri 'none'"
    ),
    "Cache-Control": "no-store",
}

# A quoted name is matched only so that the backticks in it are passed over.
_NAME_OR_CODE = re.compile(r"""(?<!\w)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`([^`]+)`""")


class Made(NamedTuple):
    status: int
    body: bytes


def page(template: str, path: str, variables: dict[str, Any], status: int = 200) -> Made:
    """Its links are relative, so that it works under any prefix that a proxy gives its `path`."""
    home = "../" * (path.count("/") - 1) or "./"
    html = _templates().get_template(template).render(variables, home=home, now=time.time(), status=status)
    return Made(status, html.encode())


def problem_page(status: int, title: str, detail: str, path: str) -> Made:
    return page("problem.html", path, {"title": title, "detail": detail}, status)


def error_page(error: Exception, path: str) -> Made:
    if isinstance(error, ConfigError):
        return problem_page(400, "This page can't be made", str(error), path)
    if isinstance(error, NotFound):
        return problem_page(404, "Not found", str(error), path)
    if isinstance(error, Refused):
        return problem_page(500, "Redis refused a request", str(error), path)
    if isinstance(error, Unavailable):
        return page("no_redis.html", path, {"title": "Redis can't be read", "detail": str(error)}, 503)
    detail = str(error) if isinstance(error, CpstreamError) else f"What Redis holds may be damaged: {error!r}"
    return problem_page(500, "This page can't be made", detail, path)


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("cpstream.web"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters.update(
        counted=wording.counted,
        describe=history.describe,
        json=lambda figure: orjson.dumps(figure).decode(),
        moment=wording.moment,
        number=lambda value: "" if math.isnan(float(value)) else wording.number(value),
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
