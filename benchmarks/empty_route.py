"""`python -m benchmarks.empty_route PORT`: a Starlette route that does nothing, on the server that `serve` runs."""

import socket
import sys

from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from cpstream.web.server import HttpServer


async def empty(request):
    return Response()


HttpServer(Starlette(routes=[Route("/", empty)]), socket.create_server(("127.0.0.1", int(sys.argv[1])))).run()
