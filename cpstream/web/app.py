"""The application: every route, behind one check of the token."""

from functools import partial
from importlib import resources

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from cpstream.errors import Unavailable
from cpstream.store import connection
from cpstream.store.keys import calibrators_key
from cpstream.web import lookups
from cpstream.web.access import TokenCheck
from cpstream.web.pages import Pages
from cpstream.web.replies import ERROR_HANDLERS
from cpstream.web.service import Service, service_of
from cpstream.web.writing import Writer

_OPENAPI = (resources.files("cpstream.web") / "openapi.json").read_bytes()


def build_app(service: Service) -> Starlette:
    routes = [
        Route("/v1/calibrators/{name}/threshold", lookups.threshold),
        Route("/v1/calibrators/{name}/thresholds", lookups.thresholds),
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
    app.state.service = service
    return app


async def _openapi(request: Request) -> Response:
    return Response(_OPENAPI, media_type="application/json")


async def _healthz(request: Request) -> Response:
    return PlainTextResponse("ok\n")


async def _readyz(request: Request) -> Response:
    service = service_of(request)
    ask_the_time = connection.Request(calibrators_key(service.prefix), ("TIME",))  # a reader's ACL line has no PING
    try:
        await service.in_time(partial(service.server.call, ask_the_time))
    except Unavailable:
        if service.is_private:  # this route needs no token, and the reason has Redis's address
            raise Unavailable("Redis does not answer") from None
        raise
    return PlainTextResponse("ok\n")
