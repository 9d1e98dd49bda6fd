"""The routes of the pages, and of the replies that look back.

Making one takes far longer than a look-up. So they are made one at a time in a process of their own, and readers who
ask for the same one at the same time share it.
"""

import asyncio
import gzip
import hashlib
import multiprocessing
import os
import signal
import threading
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import cache, partial
from importlib import resources

import orjson
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from cpstream.errors import CpstreamError
from cpstream.store.address import Address
from cpstream.store.server import Server
from cpstream.web import rendering
from cpstream.web.rendering import Made
from cpstream.web.service import Service, pairs_of, problem_text, status_of
from cpstream.web.views import ROUTES, Asked

_MOST_WAITING = 50  # requests
_SCRIPTS = {"page.js": ("cpstream.web", "templates/page.js"), "plotly.js": ("plotly", "package_data/plotly.min.js")}


class Pages:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._process: ProcessPoolExecutor | None = None
        self._making: dict[tuple[str, Asked], asyncio.Future[Made]] = {}

    def routes(self) -> list[Route]:
        return [*(Route(route, partial(self._respond, route)) for route in ROUTES), Route("/static/{name}", _script)]

    async def _respond(self, route: str, request: Request) -> Response:
        offer = ROUTES[route]
        pairs = pairs_of(request.scope["query_string"], offer.parameters, is_strict=offer.template is None)
        name = request.path_params.get("name", "")
        asked = Asked(self._service.prefix, name, pairs, request.scope["has_token"](), bool(self._service.token))
        key = route, asked
        if key not in self._making:
            if len(self._making) >= _MOST_WAITING:
                raise HTTPException(503, "too many pages are being made; try again in a moment")
            self._making[key] = asyncio.ensure_future(self._make(route, asked))
            self._making[key].add_done_callback(lambda _: self._making.pop(key))
        made = await asyncio.shield(self._making[key])
        if offer.template:
            return HTMLResponse(made.body, made.status, rendering.HEADERS)
        media_type = "application/json" if made.status == 200 else "application/problem+json"
        return Response(made.body, made.status, {"Cache-Control": "no-store"}, media_type)

    async def _make(self, route: str, asked: Asked) -> Made:
        cache = self._service.cache
        if self._process is None:
            self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _settle_in)
        try:
            return await asyncio.wrap_future(self._process.submit(_made, cache.address, cache.timeout, route, asked))
        except BrokenExecutor:
            self._process = None
            raise HTTPException(
                503, "the process that makes the pages has died, and the next request starts another"
            ) from None


def _settle_in() -> None:
    """The new process makes way for look-ups, and ends with its server however that ends."""

    def end_with_the_server() -> None:
        server = multiprocessing.parent_process()
        assert server is not None
        server.join()
        os._exit(0)

    os.nice(10)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_the_server, daemon=True).start()


_servers: list[Server] = []  # the one that the process of the pages reads


def _made(address: Address, timeout: float, route: str, asked: Asked) -> Made:
    if not _servers:
        _servers.append(Server(address, timeout=max(timeout, 2)))
    offer = ROUTES[route]
    try:
        contents = offer.view(_servers[0], asked)
        if offer.template is None:
            return Made(200, orjson.dumps(contents))
        return rendering.page(offer.template, route, contents | {"asked": asked})
    except (CpstreamError, LookupError, ValueError) as error:
        if offer.template is None:
            return Made(status_of(error), problem_text(status_of(error), str(error)))
        return rendering.error_page(error, route)


async def _script(request: Request) -> Response:
    name = request.path_params["name"]
    if name not in _SCRIPTS:
        raise HTTPException(404, "there is no such script")
    packed, tag = await asyncio.to_thread(_packed, name)
    headers = {"Cache-Control": "no-cache", "ETag": tag, "Vary": "Accept-Encoding"}
    if tag in request.headers.get("If-None-Match", ""):
        return Response(status_code=304, headers=headers)
    if "gzip" not in request.headers.get("Accept-Encoding", ""):
        return Response(await asyncio.to_thread(gzip.decompress, packed), 200, headers, "text/javascript")
    return Response(packed, 200, headers | {"Content-Encoding": "gzip"}, "text/javascript")


@cache
def _packed(name: str) -> tuple[bytes, str]:
    """A script under gzip, and its ETag."""
    package, path = _SCRIPTS[name]
    script = (resources.files(package) / path).read_bytes()
    return gzip.compress(script, 6), f'W/"{hashlib.blake2b(script, digest_size=12).hexdigest()}"'
