"""The stream of changes and the timeline: their entries, and reading them back."""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from cpstream.errors import NotFound
from cpstream.schema import INCIDENT_ENDS
from cpstream.store import published, streams
from cpstream.store.keys import Keys
from cpstream.store.server import Server
from cpstream.wording import counted, figures, meaning_of, moment, number

_DESCRIBED = 3
_OF_INCIDENTS = {
    "incident": "incident",
    "recovery": "recovery from",
    "new_normal": "new normal after",
    "ended": "end of",
}


def describe(entry: Mapping[str, str]) -> str:
    """An entry as one line, with its first few thresholds.

    >>> describe({"type": "reset", "id": "5-0", "before:split:0.1": "2", "after:split:0.1": "Infinity"})
    'reset at stream ID 5-0: split:0.1 went from 2 to +∞'
    """
    about = "".join(f", {name} {entry[name]!r}" for name in ("model", "group") if entry.get(name))
    if entry.get("type") in _OF_INCIDENTS:
        return _describe_incident(entry, about)
    if "method" in entry:
        about += f", {entry['method']} at alpha {entry['alpha']}"
    verdict = f"its verdict was `{entry['verdict']}`" if "verdict" in entry else ""
    what = f"{entry.get('type', 'change').replace('_', ' ')} at stream ID {entry.get('id')}{about}"
    return f"{what}: " + "; ".join(filter(None, (entry.get("detail"), verdict, _moves(entry))))


def _describe_incident(entry: Mapping[str, str], about: str) -> str:
    """Or its end, whose figures cover all of it."""
    cause = entry.get("cause", "")
    what = f"{_OF_INCIDENTS[entry['type']]} `{entry['health']}`" + (f" ({cause})" if cause else "")
    story = [entry.get("detail"), f"onset {moment(entry['onset'])}"]
    found = figures(meaning_of(entry["health"], cause), entry.get("observed"), entry.get("usual"))
    if found:
        story.append(f"since then {found}, in {counted(int(entry['cases']), 'case')}")
    return f"{what}{about}: {'; '.join(filter(None, story))}; its threshold {_moves(entry)}"


def _moves(entry: Mapping[str, str]) -> str:
    """What became of its thresholds. A risk alarm is about one alone."""
    keys = [name.removeprefix("after:") for name in entry if name.startswith("after:")]
    own = f"{entry.get('method')}:{entry.get('alpha')}"
    if own in keys:
        keys = [own]
    moves = []
    for key in keys[:_DESCRIBED]:
        new = number(entry[f"after:{key}"])
        old = number(entry.get(f"before:{key}", entry[f"after:{key}"]))
        moves.append(f"{key} is {new}" if old == new else f"{key} went from {old} to {new}")
    if len(keys) > _DESCRIBED:
        moves.append("...")
    return ", ".join(moves)


def timeline_at(server: Server, keys: Keys, time: float, model: str | None, group: str | None) -> dict[str, str]:
    """The timeline's entry for the period that holds this time, for one model: by default the one that was live then.

    For the period that is still open, it has the window's thresholds as they are now, and no `time`.
    """
    current = published.read(server, keys).current
    if model is None and "models" in current:
        model = live_at(list(read(server, keys)), time, current["model"])
    own = [entry for entry in streams.entries(server, keys.timeline_of(group)) if model in (None, entry["model"])]
    whose = f"the timeline of {keys.name}" + "".join(
        f" for the {what} {name!r}" for what, name in (("model", model), ("group", group)) if name
    )
    if not own:
        raise NotFound(f"{whose} is empty; it gains an entry when a period closes")
    begins = float(own[0].get("start", own[0]["time"]))
    if time < begins:
        raise NotFound(f"{whose} begins later, at {moment(begins)}")
    for entry in own:
        if float(entry["time"]) > time:
            return entry

    hashes = published.read(server, keys, [] if group is None else [group], model or None)
    now = hashes.pooled if group is None else hashes.groups.get(group)
    if now is None:
        raise NotFound(f"{whose} ends earlier, at {moment(own[-1]['time'])}")
    ends = sorted([now["threshold"], own[-1].get(f"threshold:{now['main']}", now["threshold"])], key=float)
    found = {name: text for name, text in now.items() if name.startswith("threshold:") or name in ("main", "model")}
    return found | {"start": own[-1]["time"], "threshold_low": ends[0], "threshold_high": ends[1]}


def of_the_live_model(
    entries: Iterable[Mapping[str, str]], changes: Sequence[Mapping[str, str]], current: Mapping[str, str]
) -> list[Mapping[str, str]]:
    """Of some periods or incidents, those whose model was live at their time. They come in order of time."""
    in_order = sorted(entries, key=_time)
    if "models" not in current:
        return in_order
    switches = sorted(filter(makes_a_model_live, changes), key=_time)
    live = [live_at(switches, -math.inf, current["model"]), *(switch["model"] for switch in switches)]
    times = list(map(_time, switches))
    return [entry for entry in in_order if entry["model"] == live[bisect.bisect(times, _time(entry))]]


def makes_a_model_live(change: Mapping[str, str]) -> bool:
    return change["type"] in ("reset", "promotion") and "group" not in change


def live_at(changes: Sequence[Mapping[str, str]], time: float, live_now: str) -> str:
    """The model that was live at this time."""
    return live_after(changes, lambda change: float(change["time"]) <= time, live_now)


def live_after(
    changes: Sequence[Mapping[str, str]], is_past: Callable[[Mapping[str, str]], bool], live_now: str
) -> str:
    """The model that was live after the changes for which `is_past` holds. It is empty if that had no name.

    It goes back from `live_now` through the later resets and promotions, each of which names the model it replaces.
    """
    from cpstream.store import migrate  # only now, since it needs the settings and SciPy

    live = live_now
    for change in filter(makes_a_model_live, reversed(changes)):
        if is_past(change):
            return change["model"]
        live = migrate.change(dict(change)).get("replaces", live)
    return live


def read(server: Server, keys: Keys) -> Iterator[dict[str, str]]:
    """Oldest first."""
    return streams.entries(server, keys.changes)


# Folding the alarms in a record of changes, so that one cause reads as one entry.


Recorded = Mapping[str, str]

ALARMS = ("drift_alarm", "risk_alarm", "budget_alarm")
_GAP = 3600.0  # seconds without an alarm, after which the next is no repeat


@dataclass
class Item:
    """An entry, with the alarms that are folded into it."""

    entry: Recorded
    alarms: list[Recorded] = field(default_factory=list)
    end: float = math.inf
    """For an incident, the time of its end."""

    def last_time(self) -> float:
        return _time(self.alarms[-1] if self.alarms else self.entry)

    def about_the_alarms(self) -> str:
        counts = Counter(alarm["type"].replace("_", " ") for alarm in self.alarms)
        listed = ", ".join(counted(count, noun) for noun, count in counts.items())
        lead = "with" if self.entry["type"] == "incident" else "then"
        return f"{lead} {listed}, until {moment(self.last_time())}"


def fold(entries: Sequence[Recorded]) -> list[Item]:
    """An alarm goes into the incident that it came in, or else into an earlier alarm of its window that it repeats."""
    items = [Item(entry) for entry in entries]
    incidents = _incidents(items)
    kept = []
    repeated: dict[tuple[str, str], Item] = {}  # by window
    for item in items:
        entry = item.entry
        if entry.get("type") not in ALARMS:
            if entry.get("type") not in _OF_INCIDENTS:  # such as a reset, after which an alarm is news
                repeated.clear()
            kept.append(item)
            continue
        model, group = _window(entry)
        home = _open_at(incidents[model, group], _time(entry)) or _open_at(incidents[model, ""], _time(entry))
        earlier = repeated.get((model, group))
        if home:
            home.alarms.append(entry)
        elif earlier and _time(entry) - earlier.last_time() <= _GAP:
            earlier.alarms.append(entry)
        else:
            repeated[model, group] = item
            kept.append(item)
    return kept


def incidents(entries: Sequence[Recorded]) -> list[Item]:
    """Each with its end, in the order in which they were recorded."""
    items = [Item(entry) for entry in entries]
    _incidents(items)
    return [item for item in items if item.entry.get("type") == "incident"]


def _incidents(items: Sequence[Item]) -> defaultdict[tuple[str, str], list[Item]]:
    """By window, each with its end. That is matched by its onset, since a reset may have renamed the model."""
    by_window = defaultdict(list)
    unended = defaultdict(list)
    for item in items:
        entry = item.entry
        identity = (entry.get("group"), entry.get("health"), entry.get("onset"))
        if entry.get("type") == "incident":
            by_window[_window(entry)].append(item)
            unended[identity].append(item)
        elif entry.get("type") in INCIDENT_ENDS and unended[identity]:
            unended[identity].pop(0).end = _time(entry)
        elif entry.get("type") == "rebuild":  # after which they may never have been
            for incident in chain.from_iterable(unended.values()):
                incident.end = min(incident.end, _time(entry))
    return by_window


def _open_at(incidents: Sequence[Item], time: float) -> Item | None:
    for incident in reversed(incidents):
        if float(incident.entry["onset"]) <= time <= incident.end:
            return incident
    return None


def _window(entry: Recorded) -> tuple[str, str]:
    return entry.get("model", ""), entry.get("group", "")


def _time(entry: Recorded) -> float:
    return float(entry.get("time", 0))
