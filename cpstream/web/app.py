"""The application: every route, behind one check of the token."""

import base64
import hashlib
import hmac
from functools import partial
from importlib import resources

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from cpstream.errors import Unavailable
from cpstream.store import requests
from cpstream.store.keys import calibrators_key
from cpstream.web import lookups
from cpstream.web.pages import Pages
from cpstream.web.service import ERROR_HANDLERS, Service, problem, service_of
from cpstream.web.writing import Writer

_OPENAPI = (resources.files("cpstream.web") / "openapi.json").read_bytes()


def build_app(service: Service) -> Starlette:
    routes = [
        Route("/v1/calibrators/{name}/threshold", lookups.threshold),
        Route("/v1/calibrators/{name}/thresholds", lookups.thresholds),
        Route("/v1/calibrators/{name}/predict", lookups.predict, methods=["POST"]),
        Route("/v1/calibrators/{name}/events", Writer(service).events, methods=["POST"]),
        Route("/v1/calibrators/{name}", lookups.state),
        Route("/v1/calibrators", lookups.Listing(service).calibrators),
        Route("/openapi.json", _openapi),
        Route("/healthz", _healthz),
        Route("/readyz", _readyz),
        *Pages(service).routes(),
    ]
    token_check = Middleware(TokenCheck, token=service.token, is_private=service.is_private)
    app = Starlette(routes=routes, middleware=[token_check], exception_handlers=ERROR_HANDLERS)
    app.router.redirect_slashes = False  # behind a proxy, the redirect would go to http:// and lose its path
    app.state.service = service
    return app


async def _openapi(request: Request) -> Response:
    return Response(_OPENAPI, media_type="application/json")


async def _healthz(request: Request) -> Response:
    return PlainTextResponse("ok\n")


def _check_redis(service: Service) -> None:
    """A reader's ACL line has no PING, but any user may run HELLO. A proxy may not know that."""
    server = service.server
    key = calibrators_key(service.prefix)
    clock, greeting = server.call_all([requests.Request(key, ("TIME",)), requests.Request(key, ("HELLO",))])
    requests.unless_failed(clock)
    if isinstance(greeting, list) and b"cluster" in greeting and not server.is_cluster:
        raise Unavailable(f"Redis at {server.address} is a cluster node, so the URL needs redis+cluster://")


async def _readyz(request: Request) -> Response:
    service = service_of(request)
    try:
        await service.in_time(partial(_check_redis, service))
    except Unavailable:
        if service.is_private:  # this route needs no token, and the reason has Redis's address
            raise Unavailable("Redis does not answer") from None
        raise
    return PlainTextResponse("ok\n")


# The check of the token, which every request passes before it is routed.


_READS = ("GET", "HEAD")
_PROBES = ("/healthz", "/readyz", "/static/page.js")  # which tell nothing about any calibrator


class TokenCheck:
    """A write needs the token, and so does a read if `is_private`. With no token, nothing can be written."""

    def __init__(self, app: ASGIApp, token: bytes | None, is_private: bool) -> None:
        self._app = app
        self._digest = _digest(token) if token else None
        self._is_private = is_private

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_read = scope["method"] in _READS or scope["path"].endswith("/predict")
        scope["has_token"] = partial(self._has_token, scope, is_read)  # for what shows more with it
        asks_to_sign_in = b"sign-in" in scope["query_string"] and "sign-in" in Request(scope).query_params
        is_open = is_read and ((not self._is_private and not asks_to_sign_in) or scope["path"] in _PROBES)
        if is_open or self._has_token(scope, is_read):
            await self._app(scope, receive, send)
        else:
            await self._refusal(Request(scope), is_read)(scope, receive, send)

    def _has_token(self, scope: Scope, is_read: bool) -> bool:
        given = _given_token(Headers(scope=scope).get("Authorization", ""), is_read)
        return self._digest is not None and hmac.compare_digest(_digest(given), self._digest)

    def _refusal(self, request: Request, is_read: bool) -> Response:
        if self._digest is None:
            detail = "this needs a token, and the server has no --token-file"
        else:
            detail = "this needs the server's token, in the header Authorization: Bearer TOKEN"
            detail += ". In a browser, reload and give it as the password, with any user name" * is_read
        refusal = problem(request, 401, detail, {"WWW-Authenticate": 'Bearer realm="cpstream"'})
        if is_read:
            refusal.headers.append("WWW-Authenticate", 'Basic realm="cpstream"')
        return refusal


def _given_token(authorization: str, is_read: bool) -> bytes:
    """The bearer token or, from a browser, the password.

    A browser repeats a password unasked, even in a request that another site's page makes. So it serves only to read.
    """
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip().encode()
    if scheme.lower() == "basic" and is_read:
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return b""


def _digest(token: bytes) -> bytes:
    """Digests are of one length, so the time that it takes to compare them doesn't even tell the token's."""
    return hashlib.sha256(token).digest()
