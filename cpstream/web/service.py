"""What the routes share: the service that they work with, a URL's parameters, and replies in JSON."""

import asyncio
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl

import orjson
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from cpstream.client.cache import Cache
from cpstream.config_file import Config
from cpstream.errors import ConfigError, NotFound, OutcomeUnknown, Unavailable
from cpstream.store.server import Server
from cpstream.web import rendering

_T = TypeVar("_T")


@dataclass(frozen=True)
class Service:
    cache: Cache
    token: bytes | None = field(default=None, repr=False)
    """Without one, nothing can be written."""
    is_private: bool = False
    """Whether reading needs the token too."""
    config: Config | None = None
    """Its calibrators take events even before a worker has taken them."""

    @property
    def server(self) -> Server:
        """For what the cache doesn't read. Its calls block, so they belong on a thread."""
        return self.cache.server

    @property
    def prefix(self) -> str:
        return self.cache.prefix

    async def in_time(self, read: Callable[[], _T]) -> _T:
        """Run a short read of Redis on a thread. Raises `Unavailable` once the client's `timeout` has passed."""
        timeout = self.cache.timeout
        try:
            return await asyncio.wait_for(asyncio.to_thread(read), timeout)
        except TimeoutError:
            raise Unavailable(f"Redis at {self.server.address} did not answer within {timeout:g} s") from None


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


# The parameters in a look-up's URL.


MAX_QUERY_BYTES = 2048
"""The names in a query become keys of the client's cache."""

_FLAGS = {"true": True, "1": True, "false": False, "0": False}


class Query(NamedTuple):
    """The client's arguments of the same names."""

    alpha: float | None = None
    method: str | None = None
    group: str | None = None
    model: str | None = None
    fallback: bool = False
    default: float | None = None


def query_of(request: Request, allowed: tuple[str, ...]) -> Query:
    """A parameter that is unknown or given twice is refused, since passing over it would answer another question."""
    return parse_query(request.scope["query_string"], allowed)


@lru_cache(maxsize=4096)  # parsing takes longer than a cached look-up does
def parse_query(raw: bytes, allowed: tuple[str, ...]) -> Query:
    values: dict[str, Any] = dict(pairs_of(raw, allowed))
    return Query(**values | {name: parse(name, values[name]) for name, parse in _PARSERS.items() if name in values})


def pairs_of(raw: bytes, allowed: tuple[str, ...], is_strict: bool = True) -> tuple[tuple[str, str], ...]:
    """A query's names and values. Unless it `is_strict`, those that are not `allowed` are passed over."""
    if len(raw) > MAX_QUERY_BYTES:
        raise HTTPException(400, f"the query is longer than {MAX_QUERY_BYTES} bytes")
    try:
        pairs = parse_qsl(raw.decode(), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise HTTPException(400, "the query is not UTF-8") from None
    values: dict[str, str] = {}
    for name, text in pairs:
        if name not in allowed and is_strict:
            raise HTTPException(400, f"there is no parameter {name!r}; this route takes {', '.join(allowed) or 'none'}")
        if name in values:
            raise HTTPException(400, f"{name} is given twice")
        if name in allowed:
            values[name] = text
    return tuple(values.items())


def _number(name: str, text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if math.isnan(value):
        raise HTTPException(400, f"{name} must be a number, not {text!r}")
    return value


def _flag(name: str, text: str) -> bool:
    if text.lower() not in _FLAGS:
        raise HTTPException(400, f"{name} must be true or false, not {text!r}")
    return _FLAGS[text.lower()]


_PARSERS: dict[str, Callable[[str, str], Any]] = {"alpha": _number, "default": _number, "fallback": _flag}


# Replies in JSON, and errors as the problem details of RFC 9457.


logger = logging.getLogger(__name__)

NO_CACHE = {"Cache-Control": "no-cache"}
"""A proxy must ask again each time, or it would serve a threshold past `max_stale`."""

_STATUSES = {ConfigError: 400, NotFound: 404, Unavailable: 503, OutcomeUnknown: 504}


def json_reply(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Any float that may be infinite must have gone through `as_json`."""
    return Response(orjson.dumps(content), status, headers, "application/json")


def problem_text(status: int, detail: str) -> bytes:
    return orjson.dumps({"title": HTTPStatus(status).phrase, "status": status, "detail": detail})


def problem(request: Request, status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    """For a browser it is a page."""
    if "text/html" in request.headers.get("Accept", "") and not request.scope["path"].startswith("/v1/"):
        made = rendering.problem_page(status, HTTPStatus(status).phrase, detail, request.scope["path"])
        return HTMLResponse(made.body, status, {**rendering.HEADERS, **(headers or {})})
    headers = {"Cache-Control": "no-store", **(headers or {})}
    return Response(problem_text(status, detail), status, headers, "application/problem+json")


def status_of(error: Exception) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)


async def _refused(request: Request, error: HTTPException) -> Response:
    detail = "there is nothing at this address" if error.detail == "Not Found" else error.detail
    return problem(request, error.status_code, detail, error.headers)


async def _failed(request: Request, error: Exception) -> Response:
    return problem(request, status_of(error), str(error))


async def _broke(request: Request, error: Exception) -> Response:
    logger.error("a bug in cpstream, which we would like to hear of", exc_info=error)
    return problem(request, 500, "a bug in cpstream; the server's log has the details")


ERROR_HANDLERS: dict[Any, Any] = {HTTPException: _refused, **dict.fromkeys(_STATUSES, _failed), Exception: _broke}
"""For Starlette: the reply to each kind of exception."""
