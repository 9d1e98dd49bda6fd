"""Samples of what is published, and their comparison with the oracle."""

from collections import Counter, defaultdict
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from cpstream.core.snapshot import hash_fields
from cpstream.schema import CASE_STREAMS
from soak.traffic import serial_of
from tests.support.engine import Engine, raw
from tests.support.oracle import Oracle, differences

_READ = "return {redis.call('HGETALL', KEYS[1]), redis.call('ZRANGE', KEYS[2], 0, -1, 'WITHSCORES')}"
_UNKNOWN_TO_THE_ORACLE = "proxy", "segments", "cases"
_GROWTH = 0.45  # MiB in an eighth of a run, which at 1,000 faults is 11 KiB for each


class Sample(NamedTuple):
    model: str | None
    group: str | None
    fields: dict
    scores: list


def hash_name(model, group):
    name = "current" if model is None else "model:" + model.replace("%", "%25").replace(":", "%3A")
    return name if group is None else f"{name}:{group}"


def read(client, name, model=None, group=None):
    """One hash, and the sorted set as it is at the same moment."""
    keys = hash_name(model, group), "scores" if group is None else f"scores:{group}"
    flat, members = client.eval_ro(_READ, 2, *(f"cpstream:{{{name}}}:{key}" for key in keys))
    return Sample(model, group, dict(zip(flat[::2], flat[1::2], strict=True)), list(map(float, members[1::2])))


def by_eighth(memory):
    """The median of each eighth of these sizes, in MiB. With fewer than eight, it is each of them."""
    cuts = sorted({len(memory) * eighth // 8 for eighth in range(9)})
    return [round(median(memory[start:stop]) / 2**20, 1) for start, stop in pairwise(cuts)]


def leaks(memory):
    """Whether it grows in at least three of the last four eighths.

    A worker that warms up grows in a few steps, as when it first runs every calibrator at once. Those may come late
    and be large, so the total says little. A leak goes on all the time.
    """
    gains = [later - earlier for earlier, later in pairwise(by_eighth(memory)[3:])]
    return sum(gain > _GROWTH for gain in gains) >= 3


def wrong_promotions(client, name, entries):
    """Each is in the stream of changes once. A rebuild that finds no `current` hash may skip some."""
    changes = client.xrange(f"cpstream:{{{name}}}:changes")
    found = Counter(fields["id"] for _, fields in changes if fields["type"] == "promotion")
    sent = Counter(id_ for id_, fields in entries if "cp_promote" in fields)
    if found - sent:
        yield "promotions that were recorded too often", found - sent
    if sent - found and not any(fields["type"] == "rebuild" for _, fields in changes):
        yield "promotions that were not recorded", sent - found


class Unbroken(Engine):
    """A core that meets no fault, with all the history that it would have stored."""

    def __init__(self, settings):
        super().__init__(**settings)
        self.days, self.cases = {}, Counter()

    def take(self, id_, fields):
        for event in self.decoder.events([raw(id_, fields)]):
            self.core.take(event)
        changes = self.core.collect()
        self.days |= {b"%d" % day: totals.encode() for day, totals in changes.days.items()}
        self.cases.update(entry.fields["case"] for entry in changes.entries if entry.stream in CASE_STREAMS)


class Checker:
    """One calibrator's oracle. That lacks comparisons, proxies, days and cases, so those go by an unbroken core."""

    def __init__(self, settings, skipped):
        self._settings = settings
        self._oracle = Oracle(**{key: value for key, value in settings.items() if key not in _UNKNOWN_TO_THE_ORACLE})
        self._unbroken = Unbroken(settings)
        self._skipped = skipped

    def wrong_samples(self, entries, samples):
        """The `current` hash must be the oracle's at its own `last_id`.

        Any other must be the oracle's then or later, since a window can age and keep its `last_id`.
        """
        by_serial, unmatched = defaultdict(list), []
        for sample in samples:
            by_serial[serial_of(sample.fields["last_id"])].append(sample)
        for serial, entry in enumerate(entries):
            self._take(*entry)
            candidates, unmatched = unmatched + [(s, "no such state") for s in by_serial.pop(serial, ())], []
            for sample, why in candidates:
                if sample.model is None and sample.group is None:
                    if wrong := self._differences(sample):
                        yield "current", entry[0], wrong
                elif why := (self._differences(sample) if self._has_counts_of(sample) else why):
                    unmatched.append((sample, why))
        yield from ((hash_name(s.model, s.group), s.fields["last_id"], why) for s, why in unmatched)
        yield from ((serial, "no such entry was sent") for serial in by_serial)

    def wrong_at_rest(self, client, name):
        """After `wrong_samples`: exactly the oracle's hashes exist, and each is up to date, with its sorted set."""
        oracle, base = self._oracle, f"cpstream:{{{name}}}:"
        hashes = [(None, group) for group in oracle.windows]
        if oracle.settings.max_models > 1:
            hashes += [(model, group) for model, windows in oracle.models.items() if model for group in windows]
        found = {key.removeprefix(base) for part in ("current", "model:") for key in client.keys(f"{base}{part}*")}
        if odd := found ^ {hash_name(*each) for each in hashes}:
            return [("hashes that are missing or left over", odd)]
        wrong = {hash_name(*each): self._differences(read(client, name, *each), at_rest=True) for each in hashes}
        return [item for item in wrong.items() if item[1]]

    def wrong_history(self, client, name):
        """After `wrong_samples`, with a client that gives bytes. A rebuild keeps the history that came before it."""
        base = f"cpstream:{{{name}}}:"
        if any(fields[b"type"] == b"rebuild" for _, fields in client.xrange(base + "changes")):
            return
        if client.hgetall(base + "days") != self._unbroken.days:
            yield "days", self._unbroken.days, client.hgetall(base + "days")
        cases = Counter(fields[b"case"] for part in CASE_STREAMS for _, fields in client.xrange(base + part))
        if cases - self._unbroken.cases or bool(cases) != bool(self._unbroken.cases):
            yield "cases that are stored and should not be, or none", cases - self._unbroken.cases

    def _take(self, id_, fields):
        if id_ in self._skipped:
            self._oracle.last_id = id_
            return
        self._unbroken.take(id_, fields)
        self._oracle.take(id_, fields)

    def _comparison(self, sample):
        if sample.group is not None or sample.model in (None, self._oracle.live):
            return {}
        fields = hash_fields(self._unbroken.core, None, sample.model)
        return {name: value for name, value in fields.items() if name.startswith(("verdict", "difference", "compared"))}

    def _window(self, sample):
        windows = self._oracle.windows if sample.model is None else self._oracle.models.get(sample.model, {})
        return windows.get(sample.group)

    def _has_counts_of(self, sample):
        window = self._window(sample)
        return window and [window.events, len(window.rows)] == [int(sample.fields[name]) for name in ("events", "n")]

    def _differences(self, sample, at_rest=False):
        expected = self._oracle.whole_hash(sample.group, bounds=at_rest, model=sample.model)
        expected |= self._comparison(sample)
        if self._settings.get("proxy"):  # whose lone proxies the oracle rejects
            unbroken = self._unbroken.fields(sample.group)
            expected = {name: value for name, value in unbroken.items() if name in expected or "proxy" in name}
            if expected.get("health_since") == 0:  # a worker's calibrator began at the time of day
                del expected["health_since"]
        pooled = sample.model is None and sample.group is None
        wrong = differences(expected | ({"missed": 0} if pooled else {}), sample.fields)
        # Under load a group's hash may be behind its set, and readers refuse a set whose size isn't `n`.
        readable = at_rest or (pooled and len(sample.scores) == expected["n"])
        if self._settings.get("p_values") and sample.model is None and readable:
            scores = sorted(value for _, value in self._window(sample).items)
            wrong |= {} if sample.scores == scores else {"scores": (scores, sample.scores)}
        return wrong
