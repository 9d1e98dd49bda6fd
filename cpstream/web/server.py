"""Running the application on Uvicorn, with limits on what a client can hold.

Uvicorn closes an idle connection, but waits for ever on a request that has begun or a reply that is not read. So a
`_Connection` stands between each socket and Uvicorn's protocol, and counts the seconds for which its client has kept it
waiting. It learns where a request begins and ends from the application's side, through ASGI.
"""

import asyncio
import socket
import time
from http import HTTPStatus
from typing import Any, Literal, cast

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from cpstream.web.service import problem_text

MAX_CONNECTIONS = 1000
HEADER_SECONDS = 5
EXCHANGE_SECONDS = 10
"""For a client to send a whole request, or to take a reply."""

_IDLE_SECONDS = 620  # longer than load balancers keep a connection, so that they are the ones to close it
_SHUTDOWN_SECONDS = 5
_BACKLOG = 512  # also how many are accepted at a time, which must not push out one that has had no turn yet
_MOST_HEADER_BYTES = 16 << 10
_MOST_BYTES_UNSENT = 64 << 20
"""Over all connections."""

_Connections = dict[Any, "_Connection"]
"""By the client's address and port."""


class HttpServer:
    """Serves an application on a listening socket. `run` may be called on any thread."""

    def __init__(self, app: ASGIApp, listening: socket.socket) -> None:
        self._app = app
        self._listening = listening
        self._connections: _Connections = {}
        config = uvicorn.Config(
            self._serve,
            interface="asgi3",
            http=cast(Any, self._connect),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Returns after `stop`. On the main thread, SIGTERM and SIGINT stop it too."""
        self._server.run([self._listening])

    def stop(self) -> None:
        self._server.should_exit = True

    def _connect(self, **arguments: Any) -> "_Connection":
        return _Connection(HttpToolsProtocol(**arguments), self._connections)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = self._connections.get(scope["client"])
        if connection is None:  # it has just been dropped
            return
        has_body = any(name in (b"content-length", b"transfer-encoding") for name, _ in scope["headers"])
        connection.awaits = "body" if has_body else "reply"
        connection.has_replied = False

        def is_open() -> bool:
            return self._connections.get(scope["client"]) is connection

        async def sending(message: Message) -> None:
            """Uvicorn learns only a moment later that a connection has gone, and of a pipelined request never."""
            try:
                if is_open():
                    await send(message)
            except RuntimeError:
                if is_open():
                    raise

        try:
            if has_body:
                await self._serve_with_body(connection, scope, receive, sending)
            else:
                await self._app(scope, receive, sending)
        finally:
            connection.rest()

    async def _serve_with_body(self, connection: "_Connection", scope: Scope, receive: Receive, send: Send) -> None:
        async def receiving() -> Message:
            message = await receive()
            if not message.get("more_body"):
                connection.awaits = "reply"
            return message

        async def sending(message: Message) -> None:
            """After a refusal the rest of the body is read, or closing would reset the connection and lose it."""
            connection.has_replied = True
            if message["type"] == "http.response.body" and connection.awaits == "body":
                await send({**message, "more_body": True})
                while connection.awaits == "body":
                    await receiving()
                message = {"type": "http.response.body"}
            await send(message)

        await self._app(scope, receiving, sending)


class _Connection(asyncio.Protocol):
    def __init__(self, protocol: asyncio.Protocol, connections: _Connections) -> None:
        self._protocol = protocol
        self._connections = connections
        self.awaits: Literal["request", "headers", "body", "reply"] = "headers"
        self.has_replied = False
        self._seconds_waited = 0
        self._header_bytes = 0
        self._served_at = time.monotonic()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._client = tuple((transport.get_extra_info("peername") or ())[:2])
        self._connections[self._client] = self
        self._timer = asyncio.get_running_loop().call_later(1, self._count_a_second)
        self._protocol.connection_made(transport)
        if len(self._connections) > MAX_CONNECTIONS:  # the one that has waited longest for its client makes room
            waiting = [other for other in self._connections.values() if other._is_up_to_the_client()]
            min(waiting, key=lambda other: other._served_at)._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._connections.pop(self._client, None)
        self._protocol.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self.awaits == "request":
            self.awaits = "headers"
            self.has_replied = False
        if self.awaits == "headers":
            head = data if self._header_bytes else data.lstrip(b"\r\n")
            end = head.find(b"\r\n\r\n")
            self._header_bytes += len(head) if end < 0 else end
            if self._header_bytes > _MOST_HEADER_BYTES:
                self._refuse(HTTPStatus.BAD_REQUEST, f"the headers are longer than {_MOST_HEADER_BYTES} bytes")
                return
            if end >= 0:  # what follows is no header, though the application may not have been called yet
                self.awaits = "body"
        self._protocol.data_received(data)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()
        if sum(other._transport.get_write_buffer_size() for other in self._connections.values()) > _MOST_BYTES_UNSENT:
            self._drop()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()

    def rest(self) -> None:
        """A reply has been written."""
        self.awaits = "request"
        self._seconds_waited = 0
        self._header_bytes = 0
        self._served_at = time.monotonic()

    def _is_up_to_the_client(self) -> bool:
        return self.awaits != "reply" or self._transport.get_write_buffer_size() > 0

    def _count_a_second(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(1, self._count_a_second)
        is_writing = self._transport.get_write_buffer_size() > 0
        if self.awaits in ("request", "reply") and not is_writing:
            return
        self._seconds_waited += 1
        limit = HEADER_SECONDS if self.awaits == "headers" and not is_writing else EXCHANGE_SECONDS
        if self._seconds_waited >= limit and (is_writing or self.has_replied):
            self._drop()
        elif self._seconds_waited >= limit:
            self._refuse(HTTPStatus.REQUEST_TIMEOUT, f"the request did not arrive within {limit} s")

    def _refuse(self, status: HTTPStatus, detail: str) -> None:
        body = problem_text(status.value, detail)
        headers = f"content-type: application/problem+json\r\ncontent-length: {len(body)}\r\nconnection: close\r\n"
        self._transport.write(f"HTTP/1.1 {status.value} {status.phrase}\r\n{headers}\r\n".encode() + body)
        self._drop()

    def _drop(self) -> None:
        self._connections.pop(self._client, None)  # at once, so that the next to arrive counts right
        self._transport.abort()
