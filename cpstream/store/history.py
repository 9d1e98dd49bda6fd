"""The stream of changes and the timeline: their entries, and reading them back."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from cpstream.errors import NotFound
from cpstream.schema.wording import counted, figures, moment, number
from cpstream.store import published
from cpstream.store.connection import Server, request
from cpstream.store.keys import Keys

_DESCRIBED = 3


def describe(entry: Mapping[str, str]) -> str:
    """An entry as one line, with its first few thresholds.

    >>> describe({"type": "reset", "id": "5-0", "before:split:0.1": "2", "after:split:0.1": "Infinity"})
    'reset at stream ID 5-0: split:0.1 went from 2 to +∞'
    """
    about = "".join(f", {name} {entry[name]!r}" for name in ("model", "group") if entry.get(name))
    if entry.get("type") in ("incident", "recovery"):
        return _describe_incident(entry, about)
    if "method" in entry:
        about += f", {entry['method']} at alpha {entry['alpha']}"
    what = f"{entry.get('type', 'change').replace('_', ' ')} at stream ID {entry.get('id')}{about}"
    return f"{what}: " + "; ".join(filter(None, (entry.get("detail"), _moves(entry))))


def _describe_incident(entry: Mapping[str, str], about: str) -> str:
    """Or its recovery, whose figures cover all of it."""
    what = "incident" if entry["type"] == "incident" else "recovery from"
    story = f"onset {moment(entry['onset'])}"
    found = figures(entry["health"], entry.get("observed"), entry.get("usual"))
    if found:
        story += f"; since then {found}, in {counted(int(entry['cases']), 'case')}"
    return f"{what} `{entry['health']}`{about}: {story}; its threshold {_moves(entry)}"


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


def timeline_at(server: Server, keys: Keys, time: float, model: str | None) -> dict[str, str]:
    """The timeline's last entry up to this time, for one model: by default the one that was live then."""
    current = published.read(server, keys).current
    timeline = list(entries(server, keys.timeline))
    if model is None and "models" in current:
        model = live_at(list(read(server, keys)), time, current["model"])
        if model != current["model"] and all(entry["model"] != model for entry in timeline):
            raise NotFound(f"the timeline of {keys.name} has no entry of the model that was live then; name a model")
    own = [entry for entry in timeline if model in (None, entry["model"])]
    earlier = [entry for entry in own if float(entry["time"]) <= time]
    if earlier:
        return earlier[-1]
    whose = f"the timeline of {keys.name}" + (f" for the model {model!r}" if model else "")
    if own:
        raise NotFound(f"{whose} begins later, at {moment(own[0]['time'])}")
    raise NotFound(f"{whose} is empty; it gains an entry when a period closes")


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
    return entries(server, keys.changes)


def entries(server: Server, key: str) -> Iterator[dict[str, str]]:
    """All of a stream's, oldest first."""
    start = b"-"
    while found := server.call(request("XRANGE", key, start, "+", "COUNT", 500)):
        for _, flat in found:
            yield published.decoded(flat)
        start = b"(" + found[-1][0]


def latest(server: Server, key: str, most: int) -> list[tuple[str, dict[str, str]]]:
    """A stream's last entries with their IDs, oldest first."""
    found: list[tuple[str, dict[str, str]]] = []
    end = b"+"
    while len(found) < most:
        some = server.call(request("XREVRANGE", key, end, "-", "COUNT", min(most - len(found), 500)))
        if not some:
            break
        found += [(entry_id.decode(), published.decoded(flat)) for entry_id, flat in some]
        end = b"(" + some[-1][0]
    return found[::-1]
