"""The route that appends events."""

import asyncio
import gzip
import io
import json
import zlib
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import chain
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from cpstream.client.recording import append_all
from cpstream.config import CalibratorConfig
from cpstream.errors import NotFound, OutcomeUnknown, Unavailable
from cpstream.events import json_text
from cpstream.events.cells import as_cell
from cpstream.events.decode import Decoder, EntryDecoder
from cpstream.events.decoded import Case, Rejected
from cpstream.events.naming import LONGEST_NAME, Naming, plain_name
from cpstream.schema import BATCH, MAX_NESTING, Problem, Unusable
from cpstream.store import peeking, published
from cpstream.store.keys import Keys
from cpstream.web.service import Service, json_reply, query_of

MAX_BODY_BYTES = 8 << 20
_MOST_BYTES_HELD = 20 << 20
"""Of all the bodies that are in hand."""
_LARGE_BYTES = 256 << 10
"""Parsed, a body may take twenty times its size. So those that are larger than this take turns."""


class Writer:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._bytes_held = 0
        self._turn = asyncio.Lock()

    async def events(self, request: Request) -> Response:
        query_of(request, ())
        keys = Keys(self._service.prefix, request.path_params["name"])
        _check_size(int(request.headers.get("Content-Length", 0)))
        encoding = request.headers.get("Content-Encoding", "identity").strip().lower()
        if encoding not in ("identity", "gzip"):
            raise HTTPException(415, "the body must be plain, or have the Content-Encoding gzip")
        body = bytearray()
        has_begun = False
        try:
            await self._receive(request, body)
            settings = await self._service.in_time(partial(self._settings, keys))
            async with self._turn if len(body) > _LARGE_BYTES or encoding == "gzip" else nullcontext():
                entries = await asyncio.to_thread(entries_in, body, encoding == "gzip", settings)
                has_begun = True
                ids = await asyncio.to_thread(append_all, self._service.server, keys, iter(entries))
        except asyncio.CancelledError:  # the server is stopping, and has waited for as long as it will
            if has_begun:
                raise OutcomeUnknown("the server stopped while it was writing the events") from None
            raise Unavailable("the server is stopping, and nothing was written") from None
        finally:
            self._bytes_held -= len(body)
        return json_reply({"ids": ids}, 202)

    async def _receive(self, request: Request, body: bytearray) -> None:
        """Read the request into `body`, and count its bytes as held."""
        try:
            async for chunk in request.stream():
                _check_size(len(body) + len(chunk))
                if self._bytes_held + len(chunk) > _MOST_BYTES_HELD:
                    raise Unavailable("the server is busy with other large writes, and nothing was written")
                body += chunk
                self._bytes_held += len(chunk)
        except ClientDisconnect:
            raise HTTPException(400, "the body was cut short") from None

    def _settings(self, keys: Keys) -> list[CalibratorConfig]:
        """Those that a worker may read the events with: the stored ones, and those of `--config`.

        They are read afresh for each request, since they say under which names a reset could come.
        """
        service = self._service
        intake = published.intake(service.server, keys)
        stored = peeking.settings(service.server, keys)
        if intake.is_known and (stored is None or stored.naming.sources != intake.naming.sources):
            raise Unavailable(f"the stored settings of {keys.name} can't be read, so its events can't be checked")
        given = service.config.settings_for(keys.name) if service.config else None
        settings = [config for config in (stored, given) if config]
        if not settings:
            raise NotFound(f"no worker has taken {keys.name!r}, and no --config of this server has it")
        for config in settings:
            if config.stream:
                raise published.not_ours(keys, config.stream)
        return settings


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"the body is longer than {MAX_BODY_BYTES} bytes")


# From a request's body to stream entries that hold only data.
#
# Each JSON object becomes the entry that a producer would `XADD`. A *command* is an event that resets or promotes, and
# none gets through. The worker's own decoder reads each entry first, so a command is found under whatever name, path or
# packing the settings allow. A field that is merely named like a command is refused too, since other settings might
# read it as one.


MAX_EVENTS = 100_000
"""In one request, counting each one in a `batch`."""
MAX_FIELDS = 10_000
"""Of one event. Redis is held while it hands an entry's fields to a worker."""
MAX_BRACKETS = 500_000
"""Three bytes of JSON make an object of seventy, so these are counted before any is made."""

_ONLY_DATA = "resets and promotions are not taken over HTTP"

Record = dict[str, Any]


def entries_in(body: bytearray, is_gzip: bool, settings: Sequence[CalibratorConfig]) -> list[list[bytes]]:
    """A flat list of names and values for each object. Raises `HTTPException` unless all are fit to append."""
    records = _records(_inflated(body) if is_gzip else body)
    entries = [[as_cell(part) for pair in record.items() for part in pair] for record in records]
    for config in settings:
        _check_names(records, config.naming)
        _check_events(entries, config)
    return entries


def _inflated(body: bytearray) -> bytes:
    try:
        inflated = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise HTTPException(400, f"the body is not whole gzip: {error}") from None
    _check_size(len(inflated))
    return inflated


def _parsed(text: str) -> Any:
    """One JSON value, or for JSON Lines a list of them. orjson would round a long integer, which may be an id."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
    _check_count(text.strip().count("\n") + 1)
    return [json.loads(line) for line in text.split("\n") if line.strip()]


def _records(body: bytes | bytearray) -> list[Record]:
    if body.count(b"{") + body.count(b"[") > MAX_BRACKETS:
        raise HTTPException(413, f"the body has more than {MAX_BRACKETS} objects and arrays")
    too_deep = f"the body is nested more than {MAX_NESTING} deep"
    try:
        parsed = _parsed(body.decode("utf-8-sig"))
    except RecursionError:
        raise HTTPException(400, too_deep) from None
    except ValueError as error:
        raise HTTPException(400, f"the body is not JSON: {error}") from None

    records = parsed if isinstance(parsed, list) else [parsed]
    _check_count(len(records))
    if _is_too_deep(parsed):
        raise HTTPException(400, too_deep)
    for index, record in enumerate(records):
        if not (isinstance(record, dict) and record):
            raise HTTPException(400, f"event {index} is not a JSON object with at least one field")
        if len(record) > MAX_FIELDS:
            raise HTTPException(413, f"event {index} has more than {MAX_FIELDS} fields")
    return records


def _is_too_deep(value: Any) -> bool:
    level: Iterable[Any] = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = chain.from_iterable(item.values() if isinstance(item, dict) else item for item in containers)
    return True


def _check_count(events: int) -> None:
    if events > MAX_EVENTS:
        raise HTTPException(413, f"the body has more than {MAX_EVENTS} events")


def _check_events(entries: list[list[bytes]], config: CalibratorConfig) -> None:
    """An event that the worker will reject passes, so that it is counted and its copy is kept, unless all are such."""
    decoder = EntryDecoder(Decoder(config), config.naming)
    count = 0
    problems: list[Problem] = []
    for index, entry in enumerate(entries):
        for event in decoder.events([[b"0-0", entry]]):
            count += 1
            _check_count(count)
            if not isinstance(event, Case | Rejected):
                raise HTTPException(400, f"event {index} is a command, and {_ONLY_DATA}")
            if isinstance(event, Rejected) and len(problems) == count - 1:
                problems.append(event.problem)
    if decoder.decoder.mistake:
        raise HTTPException(400, decoder.decoder.mistake)
    if problems and len(problems) == count:
        raise HTTPException(400, f"no event can be used. The first is {problems[0].reason}: {problems[0].detail}")


def _check_names(records: list[Record], naming: Naming) -> None:
    mapped = {plain_name(theirs) for theirs, ours in naming.ours.items() if _is_command(ours)}
    packings = {BATCH, *naming.sources.get(BATCH, ()), *filter(None, [naming.payload])}
    for index, record in enumerate(records):
        for name in _names(record, packings, depth=2):  # a payload may hold a batch
            plain = plain_name(name[:LONGEST_NAME])
            if plain in mapped or _is_command(plain):
                raise HTTPException(400, f"event {index} has the field {name[:LONGEST_NAME]!r}, and {_ONLY_DATA}")


def _is_command(field: str) -> bool:
    """Every reserved name but that of holdout data counts, so a command that only a newer worker knows is one too."""
    return field == "reset" or (field.startswith("cp_") and field != "cp_warm")


def _names(record: Record, packings: set[str], depth: int) -> list[str]:
    """The record's names, and those inside its fields that hold events."""
    names = list(record)
    if depth:
        for packing in packings.intersection(record):
            names += _names(_unpacked(packing, record[packing]), packings, depth - 1)
    return names


def _unpacked(name: str, value: Any) -> Record:
    """The object that a value is, or is the text of. It is empty if there is none that a worker could open."""
    try:
        inner = json_text.parse(name, as_cell(value)) if isinstance(value, str) else value
    except Unusable:
        return {}
    return inner if isinstance(inner, dict) else {}
