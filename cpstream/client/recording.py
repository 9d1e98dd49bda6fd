"""Appending a service's events to a calibrator's stream."""

import re
import time
import warnings
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from cpstream.errors import OutcomeUnknown, Unavailable
from cpstream.events.frames import (
    Column,
    Table,
    as_cells,
    column_names,
    entries_of,
    entries_packed,
    is_frame,
    lookalike_groups,
    table_of,
)
from cpstream.events.naming import Naming, plain_name
from cpstream.schema import EVENT_FIELDS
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
        if frame is None and not is_frame(fields.get("probs")) and fields.keys() <= EVENT_FIELDS.keys():
            table = table_of(None, fields, intake.naming)
        weighted = fields.get("weight") is not None
        if until <= time.monotonic() or table is None or (weighted and not intake.takes_weights):
            intake = published.intake(server, keys)
            self._known[keys.name] = intake, time.monotonic() + _TRUST_SECONDS
        if table is None:
            table = table_of(frame, fields, intake.naming)
        if intake.is_known:
            _check(keys.name, table, intake)
        for doubt in _doubts(keys.name, frame, table, intake):
            warnings.warn(doubt, stacklevel=4)
        if warm:
            table.columns[intake.naming.name_for("cp_warm")] = [b"1"] * table.size
        entries = entries_packed(table, intake.naming) if pack else entries_of(table)
        ids = append_all(server, keys, entries, pack)
        if table.order is None or pack:
            return ids
        return [id_ for _, id_ in sorted(zip(table.order, ids, strict=True))]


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


def _check(name: str, table: Table, intake: published.Intake) -> None:
    """Raise `ValueError` for a mistake that would give the worker a wrong number."""
    ours = {intake.naming.ours.get(theirs, ""): column for theirs, column in table.columns.items()}
    if "weight" in ours and not intake.takes_weights:
        raise ValueError(f"{name} would ignore weight; set its max_weight, or its fields = {{ weight = false }}")
    if "y_true" not in ours or intake.naming.classes or table.size == 1:
        return
    if isinstance(ours.get("y_pred"), list) and isinstance(ours["y_true"], list):
        for pair in dict.fromkeys(zip(ours["y_true"], ours["y_pred"], strict=True)):
            label, predicted = (cell.decode(errors="replace") for cell in pair)
            if label != predicted and label.casefold() == predicted.casefold():
                raise ValueError(f"y_true {label!r} and y_pred {predicted!r} may be one class or two; set classes")
    if "probs" in ours:
        count = _count_classes(ours["probs"])
        labels = set(as_cells(ours["y_true"])) if count else set()
        strange = sorted(
            int(label) for label in labels if re.fullmatch(rb"-?\d+", label) and not 0 <= int(label) < count
        )
        if strange:
            advice = f"unless the classes are numbered from 0, list them in the setting classes of {name}"
            raise ValueError(f"y_true {strange[0]} is not an index into {count} probs; {advice}")


def _count_classes(probs: Column) -> int:
    """The most that any row has, or 0 if some row names its classes."""
    if not isinstance(probs, list):
        return max(probs[0].size, 2)
    return 0 if any(b"{" in cell for cell in probs) else max(2, *(cell.count(b",") + 1 for cell in probs))


def _doubts(name: str, frame: Any, table: Table, intake: published.Intake) -> Iterator[str]:
    """Signs of a mistake that the worker could not see."""
    yield from lookalike_groups(table, intake.naming)
    if frame is not None and not intake.is_known:
        sent = set(map(plain_name, table.columns))
        others = [str(column) for column in column_names(frame) if plain_name(str(column)) not in sent]
        if others:
            left_out = first_few(others)
            yield f"no worker has taken {name} yet, so its setting fields is unknown; these were not sent: {left_out}"
