"""`python -m benchmarks.empty_route PORT`: a Starlette route that does nothing, on Uvicorn."""

import sys

import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route


async def empty(request):
    return Response()


uvicorn.run(Starlette(routes=[Route("/", empty)]), host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
