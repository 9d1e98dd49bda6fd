"""The routes that look calibrators up. A `Snapshot` gives the answers, and these only write them as JSON.

Each reply is made from one snapshot, so its `model` is the one that its thresholds are of.
"""

import asyncio
import dataclasses
import hashlib
import time
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import urlencode

import numpy as np
import orjson
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from cpstream.client.answers import Question
from cpstream.client.lookups import Snapshot, as_name, only
from cpstream.client.state import State, target_text
from cpstream.errors import Unavailable
from cpstream.schema import as_json
from cpstream.store import published
from cpstream.store.requests import unless_failed
from cpstream.web.service import NO_CACHE, Query, Service, json_reply, parse_query, query_of, service_of

THRESHOLD_PARAMETERS = Query._fields
THRESHOLDS_PARAMETERS = tuple(name for name in Query._fields if name != "group")
STATE_PARAMETERS = ("group", "model")
MAX_PREDICT_BYTES = 128 << 10
"""So that working out one request's answers holds the others up for some milliseconds at most."""


async def threshold(request: Request) -> Response:
    query = query_of(request, THRESHOLD_PARAMETERS)
    snapshot = await _snapshot(request, only(query.group or None), query)
    content = _answer(snapshot, query.group or None, query) | _subject(snapshot, query)
    return json_reply(content | {"age": snapshot.age, "lag": snapshot.pooled.lag}, headers=NO_CACHE)


async def thresholds(request: Request) -> Response:
    query = query_of(request, THRESHOLDS_PARAMETERS)
    snapshot = await _snapshot(request, None, query)
    content = _subject(snapshot, query)
    content["pooled"] = _answer(snapshot, None, query)
    content["groups"] = {group: _answer(snapshot, group, query) for group in snapshot.groups}

    digest = hashlib.blake2b(orjson.dumps(content, option=orjson.OPT_SORT_KEYS), digest_size=16).hexdigest()
    headers = NO_CACHE | {"ETag": f'W/"{digest}"'}  # weak, since it leaves out age and lag
    held = request.headers.get("If-None-Match", "")
    if f'"{digest}"' in held or held.strip() == "*":
        return Response(status_code=304, headers=headers)
    return json_reply(content | {"age": snapshot.age, "lag": snapshot.pooled.lag}, headers=headers)


async def predict(request: Request) -> Response:
    """The body has the client's arguments."""
    query_of(request, ())
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_PREDICT_BYTES:
            raise HTTPException(413, f"the body is longer than {MAX_PREDICT_BYTES} bytes")
    try:
        fields = orjson.loads(body)
        if not isinstance(fields, dict):
            raise TypeError("the body must be a JSON object")
        named = {name: fields.pop(name) for name in Query._fields if fields.get(name) is not None}
        named |= {name: as_name(named[name]) or "" for name in ("group", "model") if name in named}
        query = parse_query(urlencode(named).encode(), THRESHOLD_PARAMETERS)
        inputs: Any = {name: value for name, value in fields.items() if value is not None}
        inputs |= {"fallback": query.fallback, "default": query.default}
        question = Question(await _snapshot(request, (), query), query.group or None, inputs)
        snapshot = await _snapshot(request, question.groups, query)
        answer = question.answer(snapshot, query.alpha, query.method)
    except (TypeError, ValueError) as error:
        raise HTTPException(400, str(error)) from None
    parts = {
        name: np.asarray(part).tolist() if name in ("lower", "upper", "act") else part
        for name, part in vars(answer).items()
    }
    content = as_json({name: part for name, part in parts.items() if part is not None}) | _subject(snapshot, query)
    return json_reply(content | {"age": snapshot.age, "lag": snapshot.pooled.lag}, headers=NO_CACHE)


async def state(request: Request) -> Response:
    query = query_of(request, STATE_PARAMETERS)
    found = (await _snapshot(request, only(query.group or None), query)).state(query.group or None)
    content = {field.name: _as_json(getattr(found, field.name)) for field in dataclasses.fields(found)}
    return json_reply(content, headers=NO_CACHE)


class Listing:
    """The list of calibrators is made at most once in `cache_for`, and the requests that come meanwhile share it."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._reading: asyncio.Task[bytes | Unavailable] | None = None
        self._fresh_until = 0.0

    async def calibrators(self, request: Request) -> Response:
        query_of(request, ())
        if self._reading is None or (self._reading.done() and time.monotonic() >= self._fresh_until):
            self._reading = asyncio.create_task(self._read())
        body = unless_failed(await asyncio.shield(self._reading))
        return Response(body, headers=NO_CACHE, media_type="application/json")

    async def _read(self) -> bytes | Unavailable:
        """Only the names must come within `timeout`. Thousands of hashes take longer, though Redis answers."""
        service = self._service
        try:
            names = await service.in_time(partial(published.names, service.server, service.prefix))
            return await asyncio.to_thread(self._body, names)
        except Unavailable as error:
            return Unavailable(str(error))
        finally:
            self._fresh_until = time.monotonic() + service.cache.cache_for

    def _body(self, names: list[str]) -> bytes:
        parts = published.read_each(self._service.server, self._service.prefix, names)
        rows = [self._row(keys.name, unless_failed(hashes)) for part in parts for keys, hashes in part.items()]
        return orjson.dumps({"calibrators": rows})

    def _row(self, name: str, hashes: published.Hashes) -> dict[str, Any]:
        state = State.parse(name, hashes.current, age=hashes.heartbeat_age)
        return {
            "name": name,
            "health": state.health,
            "threshold": as_json(state.thresholds[state.main]),
            "method": state.main[0],
            "alpha": state.main[1],
            "recent_risk": as_json(state.recent_risk),
            "age": state.age,
            "stale": state.age > self._service.cache.max_stale,
        }


async def _snapshot(request: Request, groups: tuple[str, ...] | None, query: Query) -> Snapshot:
    return await service_of(request).cache.get_async((request.path_params["name"], groups, query.model or None))


def _answer(snapshot: Snapshot, group: str | None, query: Query) -> dict[str, Any]:
    lookup = snapshot.lookup(query.alpha, query.method, group, default=query.default, fallback=query.fallback)
    return {"value": as_json(lookup.value), "source": lookup.source, "reason": lookup.reason}


def _subject(snapshot: Snapshot, query: Query) -> dict[str, Any]:
    """What the thresholds are of."""
    method, alpha = snapshot.target(query.alpha, query.method)
    return {
        "model": snapshot.pooled.model,
        "method": method,
        "alpha": alpha,
        "measure": snapshot.pooled.fields.get("measure"),
    }


def _as_json(value: Any) -> Any:
    """An attribute of a `State`. A pair (method, α) becomes the text `METHOD:ALPHA`, as in the hashes.

    >>> _as_json({("split", 1e-5): float("inf")})
    {'split:0.00001': 'Infinity'}
    """
    if isinstance(value, tuple):
        return target_text(value)
    if isinstance(value, Mapping):
        return {_as_json(key): _as_json(item) for key, item in value.items()}
    return as_json(value)
