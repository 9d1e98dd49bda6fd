"""What `status` and the pages show of calibrators: reading it from Redis, and the cells of its tables."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from cpstream.client.explaining import Explanation, from_redis
from cpstream.client.state import View
from cpstream.errors import NotFound, Unavailable
from cpstream.schema import plain_alpha
from cpstream.store import inspection, peeking, published
from cpstream.store.keys import Keys
from cpstream.store.requests import unless_failed
from cpstream.store.server import Server
from cpstream.wording import duration, figures, number

FAR_BEHIND = 60.0  # seconds of lag from which the health is old news
_STREAMS_NAMED = 10
STANDINGS = ("in an incident", "out of date", "not yet seen to be well", "ok")


@dataclass
class Report:
    """One calibrator."""

    current: View
    """The live model's pooled window."""
    owner: str | None
    """None unless a worker holds the lease and shows life."""
    backlog: int | None = None
    """None if it is unknown."""
    models: dict[str, View] = field(default_factory=dict)
    """Each named model's pooled window, where there may be several."""
    groups: dict[str, View] = field(default_factory=dict)
    """The live model's, the worst first, if they have been read."""
    explanation: Explanation | None = None
    """Of the live model's incident, if that has been asked for and can be had."""

    @property
    def is_up_to_date(self) -> bool:
        return bool(self.owner) and self.current.lag < FAR_BEHIND

    @property
    def challengers(self) -> list[View]:
        """The models that are not live."""
        return [model for name, model in self.models.items() if name != self.current.model]

    @property
    def unhealthy_groups(self) -> list[View]:
        """Of those that have been read, less any that have fallen silent."""
        current = self.current
        recent = [
            group for group in self.groups.values() if current.updated_at - group.updated_at <= current.silence_limit
        ]
        return [group for group in recent if group.meaning.is_incident] if current.groups_unhealthy else []

    @property
    def standing(self) -> str:
        """One of `STANDINGS`. It is `ok` only if all was seen to be well."""
        current = self.current
        if not self.is_up_to_date:
            return "out of date"
        if current.meaning.is_incident or current.groups_unhealthy:
            return "in an incident"
        is_seen = current.health == "ok" and current.recent_risk is not None and not current.groups_overflow
        return "ok" if is_seen else "not yet seen to be well"

    @property
    def urgency(self) -> tuple[Any, ...]:
        """A key that sorts the worst first. Those that are well stay in the order of their names."""
        current = self.current
        is_troubled = self.standing == "in an incident"
        gravity = (not current.meaning.is_harm, not current.groups_harmed, *current.gravity[:2]) if is_troubled else ()
        return STANDINGS.index(self.standing), gravity, current.name

    def as_json(self, with_groups: bool) -> dict[str, Any]:
        found: dict[str, Any] = dict(self.current.fields)
        found |= {"owner": self.owner, "heartbeat_age": self.current.age, "backlog": self.backlog}
        if "models" in found:
            found["by_model"] = {name: dict(model.fields) for name, model in self.models.items()}
        if with_groups:
            found["by_group"] = {name: dict(group.fields) for name, group in self.groups.items()}
        return found

    def cells(self) -> dict[str, str]:
        """Its row in a table, by heading. The last cell has no heading, and holds any remarks."""
        lag = duration(self.current.lag) if self.owner else "-"
        return window_cells(self.current) | {"lag": lag, "": "; ".join(self._remarks())}

    def _remarks(self) -> Iterator[str]:
        if not self.owner:
            yield f"NO OWNER for {duration(self.current.age)}"
        if not self.owner and self.backlog:
            yield f"backlog {self.backlog}"
        if self.current.groups_unhealthy:
            yield f"{self.current.groups_unhealthy} of {self.current.groups} groups unhealthy"
        if self.current.health_cause:
            yield self.current.health_cause
        if self.current.groups_overflow:
            yield "groups past max_groups"


def overview(server: Server, prefix: str, names: Sequence[str] | None = None) -> dict[str, Report | Unavailable]:
    """Every calibrator, or these, with no details. One that can't be read has the reason in its place."""
    found: dict[str, Report | Unavailable] = {}
    for some in published.read_each(server, prefix, names):
        for (keys, hashes), lease in zip(some.items(), peeking.leases(server, list(some)), strict=True):
            try:
                read = unless_failed(hashes)
                current = View.parse(keys.name, read.current, None, read.heartbeat_age, read.lag)
                is_alive = current.age <= published.STALE_AFTER
                found[keys.name] = Report(current, lease.owner_at(read.now) if is_alive else None)
            except Unavailable as error:
                found[keys.name] = Unavailable(str(error))
    return found


def in_detail(server: Server, prefix: str, names: Sequence[str] | None = None) -> dict[str, Report]:
    """The same with each one's backlog and models. It raises for one that can't be read."""
    reports = {name: unless_failed(report) for name, report in overview(server, prefix, names).items()}
    for name, report in reports.items():
        keys = Keys(prefix, name)
        fields = report.current.fields
        report.backlog = peeking.backlog(server, keys, fields.get("stream", keys.events))
        models = published.model_hashes(server, keys, json.loads(fields.get("models", "[]")))
        report.models = {model: View.parse(name, hash_) for model, hash_ in models.items()}
    return reports


def report_on(server: Server, keys: Keys) -> Report:
    found = in_detail(server, keys.prefix, [keys.name])
    if not found:
        raise published.unknown(server, keys)
    return found[keys.name]


def in_full(server: Server, keys: Keys, with_groups: bool = False, explains: bool = True) -> Report:
    """With what it takes to explain an incident: the groups if any is unhealthy, and the segments."""
    report = report_on(server, keys)
    if with_groups:
        report.groups = read_groups(server, keys)
    elif report.current.groups_unhealthy:
        with suppress(Unavailable):  # as while a new owner is still listing them
            report.groups = read_groups(server, keys)
    troubled = next((window for window in (report.current, *report.unhealthy_groups) if window.has_changed), None)
    if troubled and explains:
        with suppress(NotFound, Unavailable):  # there may be no cases, or no right to read them
            report.explanation = from_redis(server, keys, troubled.health_onset, None, 5)
    return report


def unread_streams(server: Server, prefix: str) -> str:
    """A line about the events streams that no calibrator reads, as after a misspelt name. It scans every key."""
    names: set[str] = set()
    with suppress(Unavailable):  # a user may lack the right to SCAN, and a cluster's node may be away
        for some in inspection.stream_names(server, prefix):
            names.update(name for name in some if not _is_read(server, Keys(prefix, name)))
    if not names:
        return ""
    listed = ", ".join(sorted(names)[:_STREAMS_NAMED])
    if len(names) > _STREAMS_NAMED:
        listed += f" and {len(names) - _STREAMS_NAMED} more"
    return f"Streams with no calibrator: {listed}. Nobody reads their events; check the names and the settings."


def _is_read(server: Server, keys: Keys) -> bool:
    current = published.hash_or_nothing(server, keys.current())
    return bool(current) and "stream" not in current


def read_groups(server: Server, keys: Keys, model: str | None = None) -> dict[str, View]:
    """The groups of a model, by default the live one, the worst first."""
    hashes: Mapping[str, dict[str, str]] = published.read(
        server, keys, published.group_names(server, keys), model
    ).groups
    groups = {group: View.parse(keys.name, fields, group) for group, fields in hashes.items()}
    return dict(sorted(groups.items(), key=lambda item: item[1].gravity))


def window_cells(window: View) -> dict[str, str]:
    """Any window's row in a table, by heading."""
    size = "-" if window.recent_size is None else number(window.recent_size)
    if window.main in window.accepted:
        size = f"accepts {window.accepted[window.main]:.0%}"
    return {
        "health": window.health,
        "threshold": f"{number(window.main_threshold)} ({window.main[0]})",
        "recent risk": risk_text(window) or "-",
        "target": f"{plain_alpha(window.risk_target):f}",
        "size": size,
    }


def group_cells(group: View) -> dict[str, str]:
    """The last, with no heading, holds the figures of any incident."""
    incident = figures(group.meaning, group.health_observed, group.health_usual)
    return window_cells(group) | {"n": str(group.n), "": incident}


def risk_text(window: View) -> str:
    """The recent risk with its interval or, for want of that, the lifetime risk. Empty if nothing has been judged."""
    if window.risk is None:
        return ""
    if window.recent_risk_low is None or window.recent_risk_high is None:
        return f"{_share(window.risk)} (lifetime)"
    return f"{_share(window.risk)} ({_share(window.recent_risk_low)} to {_share(window.recent_risk_high)})"


def _share(risk: float) -> str:
    """Three decimals, unless those would hide a small risk."""
    return f"{risk:.2g}" if 0 < risk < 0.01 else f"{risk:.3f}"
