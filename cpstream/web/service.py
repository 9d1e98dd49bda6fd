"""What the routes work with."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from starlette.requests import Request

from cpstream.client.cache import Cache
from cpstream.config import Config
from cpstream.errors import Unavailable
from cpstream.store.connection import Server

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
