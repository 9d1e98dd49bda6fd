"""Opening a connection, by way of the sentinels where there are any, and writing and reading on it."""

import select
import socket
import ssl
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import hiredis

from cpstream.errors import Unavailable
from cpstream.store.address import Address
from cpstream.store.requests import Command, Denied, NotNow, TooLarge, meaning

Endpoint = tuple[str, int]
ERRORS = (hiredis.ProtocolError, OSError)
"""What a connection that breaks may raise."""
_CHUNK = 1 << 16


def packed(commands: Sequence[Command]) -> bytes:
    return b"".join(map(hiredis.pack_command, commands))


class Link:
    """Its methods raise one of `ERRORS`, after which it must be closed. Its timeout is for silence, not a total."""

    def __init__(self, address: Address, endpoint: Endpoint | None, timeout: float) -> None:
        """`endpoint` is None for a Unix socket."""
        self.endpoint = endpoint
        self.role: bytes | None = None
        """`master` or `replica`, if the server said which at login. Under Sentinel it is always asked."""
        self.socket = _open_socket(address, endpoint, timeout)
        self._reader = hiredis.Reader()
        self._poll = select.poll() if hasattr(select, "poll") else None  # which Windows lacks
        if self._poll:
            self._poll.register(self.socket, select.POLLIN)

    def log_in(self, address: Address) -> None:
        """Raises `Unavailable` if the server turns us away.

        It always waits for one answer, so that a server that is full or frozen is found out before a write is sent.
        """
        login = address.login()
        if login:
            self._log_in_with(("AUTH", *login))
        if not login or address.topology == "sentinel":
            greeting = self._log_in_with(("HELLO",))  # which gives the role as ROLE does, and which any user may run
            self.role = dict(zip(greeting[::2], greeting[1::2], strict=True)).get(b"role")
        db = address.options.get("db")
        if db:
            self._log_in_with(("SELECT", db))

    def _log_in_with(self, command: Command) -> Any:
        reply = self.call(command)
        if not isinstance(reply, hiredis.ReplyError):
            return reply
        kind, problem = meaning(str(reply))
        if kind is NotNow or problem.startswith("DENIED"):
            raise kind(problem)
        if command[0] == "AUTH":  # the reply may quote the password
            raise Denied("the user name or password is wrong, or the server has no password")
        if command[0] == "HELLO" and kind is not Denied:  # a proxy may not know HELLO
            return []
        raise kind(problem)

    def call(self, command: Command) -> Any:
        self.send(packed([command]))
        [reply], _ = self.receive(1)
        return reply

    def is_spent(self) -> bool:
        """Whether the server closed it while it was idle."""
        if self._poll:
            return bool(self._poll.poll(0))
        readable, _, _ = select.select([self.socket], [], [], 0)
        return bool(readable)

    def send(self, data: bytes) -> None:
        for start in range(0, len(data), _CHUNK):
            self.socket.sendall(data[start : start + _CHUNK])

    def receive(self, count: int, limit: int | None = None) -> tuple[list[Any], int]:
        """That many replies, and their size in bytes. Raises `TooLarge` past `limit`."""
        reader = self._reader
        size = 0
        replies: list[Any] = []
        while len(replies) < count:
            data = self.socket.recv(_CHUNK)
            if not data:
                raise ConnectionError("the connection was closed")
            size += len(data)
            if limit is not None and size > limit:
                raise TooLarge
            reader.feed(data)
            while len(replies) < count:
                reply = reader.gets()
                if reply is False:  # the next reply is not whole yet
                    break
                replies.append(reply)
        return replies, size

    def close(self) -> None:
        self.socket.close()
        self._reader = hiredis.Reader()  # the old one may hold half a large reply


def connect(address: Address, endpoint: Endpoint | None, timeout: float) -> Link:
    """A new connection, logged in. Raises `Unavailable`."""
    with explained(timeout):
        link = Link(address, endpoint, timeout)
        try:
            link.log_in(address)
        except Exception:
            link.close()
            raise
    return link


@contextmanager
def explained(timeout: float) -> Iterator[None]:
    """Raise whatever goes wrong with a new connection as an `Unavailable` that names the cause."""
    try:
        yield
    except Unavailable:
        raise
    except TimeoutError:
        raise Unavailable(f"it did not answer within {timeout:g} s") from None
    except Exception as error:
        kind = Denied if "CERTIFICATE" in str(error) else Unavailable
        raise kind(str(error) or type(error).__name__) from None


def _open_socket(address: Address, endpoint: Endpoint | None, timeout: float) -> socket.socket:
    with ExitStack() as unless_opened:
        if endpoint is None:
            opened = unless_opened.enter_context(socket.socket(socket.AF_UNIX))
            opened.settimeout(timeout)
            opened.connect(address.path)
        else:
            opened = unless_opened.enter_context(socket.create_connection(endpoint, timeout))
            opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            if address.options.get("ssl"):
                opened = _tls_context(address.options).wrap_socket(opened, server_hostname=endpoint[0])
        unless_opened.pop_all()
    return opened


def _tls_context(options: dict[str, Any]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    verifies = options.get("ssl_cert_reqs") != "none"
    context.check_hostname = verifies and options.get("ssl_check_hostname", True)
    context.verify_mode = ssl.CERT_REQUIRED if verifies else ssl.CERT_NONE
    if "ssl_ca_certs" in options:
        context.load_verify_locations(options["ssl_ca_certs"])
    if "ssl_certfile" in options:
        context.load_cert_chain(options["ssl_certfile"], options.get("ssl_keyfile"), options.get("ssl_password"))
    return context


# Finding the primary through the sentinels, by the steps of Sentinel's client spec.
#
# For each new connection the sentinels are asked in turn, until one names a node that says that it is a primary.
# That sentinel is asked first from then on. This spares the wait for one that is away, and it keeps one that has yet
# to hear of a failover from sending us back to the former primary.


class Sentinels:
    """Safe to share between threads."""

    def __init__(self, address: Address, timeout: float) -> None:
        self._address = address
        self._timeout = timeout
        self._order = list(address.nodes)
        self._lock = threading.Lock()
        self.primary: Endpoint | None = None
        """Where the primary was last found."""

    def connect(self) -> Link:
        """A new connection to the primary. Raises `Unavailable`."""
        while True:
            known_before = self.primary
            link = self._find_primary()
            with self._lock:
                if self.primary in (known_before, link.endpoint):
                    self.primary = link.endpoint
                    return link
            link.close()  # another thread has found another primary meanwhile, and our answer may be the older one

    def _find_primary(self) -> Link:
        sentinel_failures: list[Unavailable] = []
        node_failures: dict[Endpoint, Unavailable] = {}
        for sentinel in self._order:
            try:
                endpoint = self._ask(sentinel)
            except Unavailable as error:
                sentinel_failures.append(_blaming("sentinel", sentinel, error))
                continue
            if endpoint in node_failures:
                continue
            try:
                link = self._connect_if_primary(endpoint)
            except Unavailable as error:
                node_failures[endpoint] = _blaming("node", endpoint, error)
                continue
            self._order = [sentinel, *(other for other in self._order if other != sentinel)]
            return link
        failures = list(node_failures.values()) or sentinel_failures
        raise max(failures, key=lambda failure: isinstance(failure, Denied))

    def _ask(self, sentinel: Endpoint) -> Endpoint:
        """Where this sentinel says that the primary is."""
        name = self._address.path
        timeout = self._timeout / len(self._order)  # so that a silent one leaves time for the others
        try:
            link = connect(self._address.for_sentinels(), sentinel, timeout)
        except Denied as error:
            if "password" not in str(error):
                raise
            raise Denied(f"{error} (a sentinel's login is sentinel_username and sentinel_password)") from None
        with closing(link), explained(timeout):
            reply = link.call(("SENTINEL", "GET-MASTER-ADDR-BY-NAME", name))
        if isinstance(reply, hiredis.ReplyError):
            kind, problem = meaning(str(reply))
            raise NotNow(problem) if kind is NotNow else Denied(problem)
        if reply is None:
            raise Unavailable(f"it knows no primary named {name!r}")
        host, port = reply
        return host.decode(), int(port)

    def _connect_if_primary(self, endpoint: Endpoint) -> Link:
        link = connect(self._address, endpoint, self._timeout)
        if link.role == b"replica":
            link.close()
            raise NotNow("a sentinel names it as the primary, but it is a replica")
        return link


def _blaming(what: str, endpoint: Endpoint, error: Unavailable) -> Unavailable:
    host, port = endpoint
    return type(error)(f"{what} {host}:{port}: {error}")
