"""The listener: /metrics, /healthz and /readyz.

One thread reads every request and answers the health checks itself, so neither clients that never finish a request
nor a slow scrape can keep them waiting. Scrapes are built on two more threads.
"""

import asyncio
import logging
import math
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Protocol

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app
from prometheus_client.registry import Collector

from cpstream.errors import CpstreamError

logger = logging.getLogger(__name__)

_MOST_CONNECTIONS = 128
_BACKLOG = 64  # also how many are accepted at a time, which must not push out one that has had no turn yet
_REQUEST_SECONDS = 5.0
_REPLY_SECONDS = 60.0
_LONGEST_LINE = 16 << 10
_LOG_EVERY = 60.0

_Reply = tuple[str, list[tuple[str, str]], bytes]
"""The status, the headers and the body."""


class Health(Protocol):
    @property
    def alive(self) -> bool: ...
    @property
    def ready(self) -> bool: ...
    @property
    def redis_up(self) -> bool: ...
    @property
    def redis_problem(self) -> str: ...


def listening_on(host: str, port: int) -> socket.socket:
    """A socket that listens there, on a free port if `port` is 0."""
    try:
        return socket.create_server(
            (host, port),
            family=socket.AF_INET6 if ":" in host else socket.AF_INET,
            dualstack_ipv6=host == "::" and socket.has_dualstack_ipv6(),
        )
    except OSError as error:
        raise CpstreamError(f"can't listen on {host}:{port}: {error.strerror}; choose another --listen") from None


@contextmanager
def serving(status: Health, collector: Collector, host: str, port: int) -> Iterator[int]:
    """Serve from a thread, and yield the port, which is a free one if `port` is 0."""
    with listening_on(host, port) as listening, ThreadPoolExecutor(2, "scrape") as scrapers:
        listener = _Listener(status, collector, scrapers)
        loop = asyncio.new_event_loop()
        stop = asyncio.Event()
        serve = listener.serve(listening, stop)
        thread = threading.Thread(target=loop.run_until_complete, args=(serve,), name="http", daemon=True)
        thread.start()
        try:
            yield listening.getsockname()[1]
        finally:
            loop.call_soon_threadsafe(stop.set)
            thread.join()
            loop.close()


class _Listener:
    def __init__(self, status: Health, collector: Collector, scrapers: ThreadPoolExecutor) -> None:
        registry = CollectorRegistry()
        registry.register(collector)
        ProcessCollector(registry=registry)
        self._status = status
        self._scrapers = scrapers
        self._app = make_wsgi_app(registry)
        self._open: dict[asyncio.Task[None], bool] = {}
        """Each connection, oldest first, and whether its whole request has come."""
        self._logged_at = -math.inf

    async def serve(self, listening: socket.socket, stop: asyncio.Event) -> None:
        server = await asyncio.start_server(self._accept, sock=listening, limit=_LONGEST_LINE, backlog=_BACKLOG)
        await stop.wait()
        server.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """With no room left, the oldest connection that is still sending makes way, or else the oldest of all."""
        if len(self._open) >= _MOST_CONNECTIONS:
            oldest = min(self._open, key=lambda task: self._open[task])
            del self._open[oldest]
            oldest.cancel()

        def forget(task: asyncio.Task[None]) -> None:
            self._open.pop(task, None)
            writer.transport.abort()

        task = asyncio.create_task(self._converse(reader, writer))
        task.add_done_callback(forget)
        self._open[task] = False

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, ValueError):  # a client that hangs up, dawdles or doesn't speak HTTP
            async with asyncio.timeout(_REQUEST_SECONDS):
                request = await _request(reader)
            task = asyncio.current_task()
            if task in self._open:
                self._open[task] = True
            async with asyncio.timeout(_REPLY_SECONDS):
                status, headers, body = await self._reply(request)
                lines = [f"HTTP/1.0 {status}", *map(": ".join, headers), f"Content-Length: {len(body)}", "", ""]
                writer.write("\r\n".join(lines).encode() + (b"" if request["REQUEST_METHOD"] == "HEAD" else body))
                writer.close()
                await writer.wait_closed()

    async def _reply(self, request: dict[str, str]) -> _Reply:
        status = self._status
        path = request["PATH_INFO"]
        if request["REQUEST_METHOD"] not in ("GET", "HEAD"):
            return _text("501 Not Implemented", "only GET and HEAD are served")
        if path == "/metrics":
            return await asyncio.get_running_loop().run_in_executor(self._scrapers, self._scrape, request)
        if path not in ("/healthz", "/readyz"):
            return _text("404 Not Found", "try /metrics, /healthz or /readyz")
        is_well = status.alive if path == "/healthz" else status.ready
        if is_well:
            return _text("200 OK", "ok")
        return _text("503 Service Unavailable", _why_not_ready(status))

    def _scrape(self, request: dict[str, str]) -> _Reply:
        started = []
        try:
            body = b"".join(
                self._app(
                    request | {"REQUEST_METHOD": "GET"}, lambda status, headers: started.append((status, headers))
                )
            )
        except Exception:
            if time.monotonic() - self._logged_at >= _LOG_EVERY:
                self._logged_at = time.monotonic()
                logger.exception("the metrics could not be gathered, so a scrape got status 500")
            return _text("500 Internal Server Error", "the metrics could not be gathered; the log says why")
        status, headers = started[0]
        return status, headers, body


async def _request(reader: asyncio.StreamReader) -> dict[str, str]:
    """The parts of a request that matter here, under WSGI's names."""
    method, target, _ = (await reader.readline()).decode("latin-1").split()
    path, _, query = target.partition("?")
    request = {"REQUEST_METHOD": method, "PATH_INFO": path, "QUERY_STRING": query}
    while line := (await reader.readline()).decode("latin-1").strip():
        name, _, value = line.partition(":")
        name = name.upper().replace("-", "_")
        if name in ("ACCEPT", "ACCEPT_ENCODING"):
            request[f"HTTP_{name}"] = value.strip()
    return request


def _why_not_ready(status: Health) -> str:
    if not status.alive:
        return "the loop has stalled"
    if not status.redis_up and status.redis_problem:
        return status.redis_problem
    return "starting"


def _text(status: str, text: str) -> _Reply:
    return status, [("Content-Type", "text/plain; charset=utf-8")], f"{text}\n".encode()
