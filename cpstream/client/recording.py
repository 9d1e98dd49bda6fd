"""Appending a service's events to a calibrator's stream."""

import time
import warnings
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from cpstream.errors import OutcomeUnknown, Unavailable
from cpstream.events.frames import Table, column_names, doubts_about, entries_of, entries_packed, is_frame, table_of
from cpstream.events.naming import Naming, plain_name
from cpstream.store import published
from cpstream.store.keys import Keys
from cpstream.store.server import Server
from cpstream.wording import first_few

_ENTRIES = 1000  # in one round trip
_PACKED_ENTRIES = 4
_TRUST_SECONDS = 60.0
_UNKNOWN = published.Intake(False, False, Naming({}), "", None)


class Recorder:
    """It remembers for a minute how each calibrator reads its stream, so that most calls take one round trip."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[published.Intake, float]] = {}

    def record(
        self, server: Server, keys: Keys, frame: Any, fields: Mapping[str, Any], warm: bool, pack: bool
    ) -> list[str]:
        intake, until = self._known.get(keys.name, (_UNKNOWN, 0.0))
        # The caller's mistakes are raised before Redis is asked, but a frame's columns go by the calibrator's names.
        table = None
        if frame is None and not is_frame(fields.get("probs")):
            table = table_of(None, fields, intake.naming)
        weighted = fields.get("weight") is not None
        if until <= time.monotonic() or table is None or (weighted and not intake.takes_weights):
            intake = published.intake(server, keys)
            self._known[keys.name] = intake, time.monotonic() + _TRUST_SECONDS
        if weighted and intake.is_known and not intake.takes_weights:
            raise ValueError(f"{keys.name} would ignore weight, since it has no max_weight")
        if table is None:
            table = table_of(frame, fields, intake.naming)
        for doubt in _doubts(keys.name, frame, table, intake):
            warnings.warn(doubt, stacklevel=4)
        if warm:
            table.columns[intake.naming.name_for("cp_warm")] = [b"1"] * table.size
        entries = entries_packed(table, intake.naming) if pack else entries_of(table)
        return append_all(server, keys, entries, pack)


def append_all(server: Server, keys: Keys, entries: Iterator[list[bytes]], are_packed: bool = False) -> list[str]:
    """Append the entries, some at a time, and return their IDs. `Unavailable` means that none was written."""
    ids: list[str] = []
    while batch := list(islice(entries, _PACKED_ENTRIES if are_packed else _ENTRIES)):
        try:
            ids += published.append(server, keys, batch)
        except (Unavailable, OutcomeUnknown) as error:
            if not ids:
                raise
            what = "entries" if are_packed else "events"
            raise OutcomeUnknown(f"the first {len(ids)} {what} were added, and then: {error}") from None
    return ids


def _doubts(name: str, frame: Any, table: Table, intake: published.Intake) -> Iterator[str]:
    """Signs of a mistake that the worker could not see, or would only log."""
    ours = {intake.naming.ours.get(theirs, ""): column for theirs, column in table.columns.items()}
    yield from doubts_about(ours)
    if "weight" in ours and intake.is_known and not intake.takes_weights and frame is not None:
        yield f"{name} ignores the column weight, since it has no max_weight"
    if frame is not None and not intake.is_known:
        sent = set(map(plain_name, table.columns))
        others = [str(column) for column in column_names(frame) if plain_name(str(column)) not in sent]
        if others:
            left_out = first_few(others)
            yield f"no worker has taken {name} yet, so its setting fields is unknown; these were not sent: {left_out}"
