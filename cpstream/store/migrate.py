"""From what earlier releases stored to format 3, by way of each format between: 1 → 2 → 3.

These are pure functions on raw hashes. The loader calls them, and its first commit then rewrites everything through the
journal. So a migration can be killed at any point. A window that is damaged is left out, for the loader to miss.

    format 1   state    `settings`, `calibrator` with the pooled window's record in it, and `group:GROUP`, all JSON
               window   `SERIAL:PAGE`: up to 63 (value, time) pairs. `SERIAL:curve:INDEX`: floor, steps, weights
               pending  one JSON record for each id
    format 2   as format 3, but the core's record is inside `calibrator`, and all records are JSON of other shapes
"""

import ast
import json
import math
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from librt.vecs import vec

from cpstream import codec
from cpstream.containers import Log
from cpstream.core.halves import Half, pack
from cpstream.events.decoded import Forecast, Label, Origin, Prediction
from cpstream.monitors.base import on_grid
from cpstream.schema import parse_id
from cpstream.store import records
from cpstream.store.records import CORE, HEAD, SETTINGS, Damaged, Hash, load_record, seal, unseal

Record = dict[str, Any]


class Hashes(NamedTuple):
    """A calibrator's three durable keys."""

    state: dict[bytes, bytes]
    window: dict[bytes, bytes]
    pending: dict[bytes, bytes]


def hashes(stored: Hashes, version: int) -> Hashes:
    """The same state in format 3. The fields `format` and `settings` stay as they are."""
    if version == 1:
        stored = _hashes_1_to_2(stored)
    if version <= 2:
        stored = _hashes_2_to_3(stored)
    return stored


def settings(record: Record, version: int) -> Record:
    """The stored settings, as `CalibratorConfig` takes them. Format 1 kept only some."""
    if version > 1:
        return record
    kept = "kind", "grid", "stream", "alphas", "fields", "label_default", "group_by", "max_loss"
    durations = {name: record[name] and f"{record[name]!r}s" for name in ("max_age", "label_timeout")}
    return {name: record[name] for name in kept} | durations


def change(entry: dict[str, str]) -> dict[str, str]:
    """An entry of the record of changes. Up to format 2, only its sentence named the model that it replaces."""
    replaced = re.match(r"""it replaces ((['"])(?:\\.|.)*?\2)(?:;|$)""", entry.get("detail", ""))
    if replaced:
        entry.setdefault("replaces", ast.literal_eval(replaced[1]))
    elif entry.get("type") == "promotion":
        entry.setdefault("replaces", "")
    return entry


def pickled_core(core: Record | bytes) -> bytes:
    """The core in a pickled `Calibrator`, for `Core.unpack`."""
    if isinstance(core, bytes):
        return core
    windows = []
    for window in core["windows"]:
        logs = {
            name: codec.LogRecord(name, columns, start, start + len(rows), rows.astype("<f8").tobytes()).packed()
            for name, (columns, start, rows) in window["logs"].items()
        }
        identity = dict(zip(("model", "group", "serial"), window["identity"], strict=True))
        windows.append(identity | _window_2_to_3(window["state"], logs))
    return codec.pack([_core_2_to_3(core["state"]), windows, list(core["halves"].items())])


# Format 1 to format 2


def _hashes_1_to_2(old: Hashes) -> Hashes:
    head = load_record(old.state, HEAD)
    is_curve = load_record(old.state, SETTINGS)["kind"] == "curve"
    halves = {key: seal(key, pack(_half_1_to_2(*load_record(old.pending, key)), 0)) for key in old.pending}
    new = Hashes({}, {}, halves)

    def add_window(record: Record, group: str | None) -> None:
        serial = record["serial"]
        state, logs = _window_1_to_2(record, old.window, is_curve)
        for log in logs:
            extent = records.extent_of(log)
            for page in range(extent.first_page, extent.stop_page):
                new.window.update([records.dump_page(records.page_field(serial, log.name, page), log, page)])
        extents = {log.name: {"start": log.start, "end": log.end, "columns": log.names} for log in logs}
        window = {"serial": serial, "model": 0, "group": group, "logs": extents, "state": state}
        field = records.window_field(0, group)
        new.state[field] = seal(field, json.dumps(window).encode())

    add_window(head["pooled"], None)
    for field in old.state:
        if field.startswith(b"group:"):
            with suppress(Damaged):
                add_window(load_record(old.state, field), field.removeprefix(b"group:").decode(errors="replace"))
    new.state[HEAD] = seal(HEAD, json.dumps(_head_1_to_2(head)).encode())
    return new


def _head_1_to_2(head: Record) -> Record:
    state = head["state"]
    is_used = state["model"] or state["clock"] > -1e300
    model = {
        "name": state["model"],
        "serial": 0,
        "generation": 1,
        "active_at": state["clock"] if is_used else None,
        "latest": state["latest"],
        "groups_overflow": state["groups_overflow"],
    }
    event_at = head["pooled"]["window"]["updated_at"] if head["pooled"]["end"] else 0.0
    core = {
        "last_id": parse_id(state["last_id"]),
        "clock": state["clock"],
        "tallies": {name: state[name] for name in ("rejected", "skipped", "missed")} | {"event_at": event_at},
        "join": state["join"],
        "models": [model],
        "live": 0,
        "promoted_at": (0, 0),
        "last_serial": state["groups_created"],
        "last_generation": 1,
    }
    counts = {"windows": 1 + head["groups"], "halves": head["pending"]}
    return {"core": core, "position": head["position"], "writer": head["writer"], "stamps": [None] * 3, **counts}


def _window_1_to_2(record: Record, pages: Hash, is_curve: bool) -> tuple[Record, list[Log]]:
    serial = record["serial"]
    old = record["window"]
    extent = codec.LogRecord("", ("value", "time"), record["start"], record["end"])
    fields = {field: field.replace(b"::", b":") for field in records.page_fields(serial, extent)}
    log = records.load_log({new: seal(new, unseal(pages, was)) for new, was in fields.items()}, serial, extent)
    # Format 1 has no stamps, but pages that are newer than the state show in what they hold.
    ends_otherwise = log.end > old["first"] and log.get(log.end - 1, 1) != old["newest"]
    if ends_otherwise or b"%d:%d" % (serial, -(-log.end // 63)) in pages:
        raise Damaged(f"window {serial} has observations that the state does not know of")

    logs = _curves_1_to_2(log, old["first"], pages, serial) if is_curve else [log]
    lag = old["engine"].get("lag")
    if lag:
        logs.append(Log(["serial", *lag["keys"]], name="lag"))
        logs[-1].extend(np.array([[at, *thresholds] for at, thresholds in lag["history"]]))
    if is_curve:
        engine = {"standing": {key: threshold for key, threshold in old["engine"].items() if key != "lag"}}
    else:
        engine = {key: _memory_1_to_2(key, memory) for key, memory in old["engine"].items() if key != "lag" and memory}
    state = {
        "first": old["first"],
        "last_id": parse_id(old["last_id"]),
        "updated_at": old["updated_at"],
        "newest": old["newest"],
        "scoreboard": {key: [n, loss, 0, 0, n, pooled] for key, (n, loss, pooled) in old["judged"].items()},
        "engine": engine,
        "monitors": {"drift": {name: old[name] for name in ("alarms", "alarm_at", "change")} | (old["drift"] or {})},
    }
    return state, logs


def _memory_1_to_2(key: str, memory: list[float]) -> Record:
    method, alpha = key.split(":")
    if method == "pid":
        tracked, events, misses = memory
        return {"tracked": tracked, "events": events, "excess": misses - float(alpha) * events}
    scale = 0.02 / float(Decimal("0.2") * Decimal(alpha))  # aci's step was 0.02 at every α; this keeps its working α
    return {"events": memory[0] * scale, "misses": memory[1] * scale}


def _curves_1_to_2(plain: Log, first: int, pages: Hash, serial: int) -> list[Log]:
    """Observations before `first` are kept only for drift, and have no curve any more."""
    steps = Log(["step", "height"], name="steps")
    floors = np.zeros(len(plain))
    starts = np.zeros(len(plain))
    for index in range(first, plain.end):
        numbers = np.frombuffer(unseal(pages, b"%d:curve:%d" % (serial, index)), dtype="<f8")
        floors[index - plain.start] = numbers[0]
        starts[index - plain.start] = steps.end
        steps.extend(numbers[1:].reshape(2, -1).T)
    log = Log([*plain.names, "floor", "first_step"], plain.start)
    log.extend(np.column_stack((plain.rows(plain.start, plain.end), floors, starts)))
    return [log, steps]


def _half_1_to_2(order: int, since: float, prediction: list[Any] | None, label: float | None) -> Half:
    """Its prediction noted no thresholds, so it is judged when its label comes, as it would have been."""
    half = Half(0, None, None, None)
    half.order = order
    half.since = since
    half.is_finished = not prediction and label is None
    if label is not None:
        half.label = Label(Origin((0, 0), since))
        half.label.value = float(label)
    if prediction:
        stream_id, group, served, lower, upper, scale, probs = prediction
        if probs is None:
            forecast = Forecast(lower, upper, scale, vec[float]())
        else:
            forecast = Forecast(math.nan, math.nan, math.nan, vec[float](probs))
        half.epoch = 1
        half.group = group
        half.prediction = Prediction(Origin(parse_id(stream_id), since), forecast)
        half.prediction.served = math.nan if served is None else served
    return half


# Format 2 to format 3


def _hashes_2_to_3(old: Hashes) -> Hashes:
    state = {field: value for field, value in old.state.items() if not field.startswith(records.WINDOW_PREFIX)}
    for field in old.state.keys() - state.keys():
        with suppress(Damaged):
            record = load_record(old.state, field)
            logs = {name: codec.LogRecord(name, **extent).packed() for name, extent in record.pop("logs").items()}
            record |= _window_2_to_3(record.pop("state"), logs)
            state[field] = seal(field, codec.pack(record))
    head = load_record(old.state, HEAD)
    state[CORE] = seal(CORE, codec.pack(_core_2_to_3(head.pop("core"))))
    state.update([records.dump_record(HEAD, head)])
    return Hashes(state, old.window, old.pending)


def _core_2_to_3(core: Record) -> Record:
    models = []
    for model in core["models"]:
        comparisons = {main: _comparison_2_to_3(stored) for main, stored in model.get("comparison", {}).items()}
        models.append(model | {"epoch": model["generation"], "comparisons": comparisons})
    return {
        "last_id": core["last_id"],
        "clock": core["clock"],
        "tallies": core["tallies"] | core["join"],
        "models": {
            "all": models,
            "live_serial": core["live"],
            "promoted_at": core["promoted_at"],
            "serials": {"last": core["last_serial"]},
            "last_epoch": core["last_generation"],
        },
    }


def _comparison_2_to_3(old: Record) -> Record:
    sides = [{"cases": side["cases"], "sums": side} for side in old["sides"]]
    sums = _named("differences reweighted squares", old["sums"])
    return {**old, **_named("own live own_closed live_closed", sides), **sums}


def _window_2_to_3(old: Record, logs: Record) -> Record:
    engine = {"log": logs[""], "steps": logs.get("steps"), "first": old["first"]}
    if "standing" in old["engine"]:
        engine["standing"] = old["engine"]["standing"]
    else:
        engine["controllers"] = {key: _memory_2_to_3(memory) for key, memory in old["engine"].items()}

    monitors = {"scoreboard": {"totals": old["scoreboard"]}, "holdout": {"edges": logs.get("holdout")}}
    for name, state in old["monitors"].items():
        if name == "risk":
            monitors[name] = {"detectors": {key: detector | {"has_judged": True} for key, detector in state.items()}}
        elif name == "budget":
            monitors[name] = {"detector": state[""]}
        else:
            monitors[name] = {"half": 0, **state, "sums": list(map(on_grid, state.get("sums", ())))}
    if "health" in old:
        monitors["health"] = _health_2_to_3(old["health"], logs)

    parts = {"engine": engine, "monitors": monitors, "lag": {"log": logs.get("lag")}, "seen": {"log": logs.get("seen")}}
    return {name: old[name] for name in ("last_id", "updated_at", "newest")} | parts


def _memory_2_to_3(memory: Record) -> Record:
    if "offsets" not in memory:
        return memory
    experts = zip(memory["offsets"], memory["averages"], memory["losses"], strict=True)
    return {**memory, "experts": list(experts)}


def _health_2_to_3(old: Record, logs: Record) -> Record:
    numbers = old["periods"]
    sums = [numbers[at : at + 3] for at in range(14, 29, 3)]
    periods = {
        "alpha": numbers[0],
        "unrated_since": numbers[1:3],
        "unrated": numbers[3:6],
        "open": [*numbers[6:14], *sums],
        "levels": logs.get("periods"),
        "risks": logs.get("risks"),
    }
    thresholds = _named("threshold last_finite was_finite was_infinite", [*old["thresholds"], *old["seen"]])
    return {**old, **thresholds, "periods": periods, "usual": {"log": logs.get("usual")}}


def _named(names: str, values: Any) -> dict[str, Any]:
    """Format 2 kept many records as plain lists."""
    return dict(zip(names.split(), values, strict=True))
