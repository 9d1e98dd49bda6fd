"""Driving the core with stream entries and no Redis."""

from cpstream.config import CalibratorConfig
from cpstream.core.core import Core
from cpstream.core.snapshot import hash_fields
from cpstream.events.decode import Decoder, EntryDecoder
from cpstream.schema import spell_id
from cpstream.worker.batch import rejection_of


def raw(id_, fields):
    parts = [part for pair in fields.items() for part in pair]
    return [id_.encode(), [part if isinstance(part, bytes) else str(part).encode() for part in parts]]


class Engine:
    def __init__(self, **settings):
        self.config = CalibratorConfig.of(settings)
        self.core = Core(self.config)
        self.decoder = EntryDecoder(Decoder(self.config), self.config.naming)
        self.hints = self.decoder.decoder.hints
        self.rejections = []
        self.changes = []
        self._count = 0

    def consume(self, entries):
        """One batch of entries, as `raw` makes them."""
        for event in self.decoder.events(list(entries)):
            if problem := self.core.take(event):
                self.rejections.append(rejection_of(event.origin, problem))
        self.changes += self.core.collect().records
        return self

    def feed(self, *events, at=0):
        """One batch of events, all at `at` seconds."""
        ids = [f"{round(at * 1000)}-{self._count + place}" for place in range(1, len(events) + 1)]
        self._count += len(events)
        return self.consume(list(map(raw, ids, events)))

    def values(self, values, **others):
        return self.feed(*({self.config.kind: value, **others} for value in values))

    def wait_until(self, now):
        self.core.wait_until(now)
        self.changes += self.core.collect().records
        return self

    def fields(self, group=None, model=None):
        return hash_fields(self.core, group, model)

    def everything(self, model=None):
        """Each of a model's hashes, by group."""
        return {window.group: self.fields(window.group, model) for window in self.core.models.find(model).windows()}

    def all_hashes(self):
        """Those of every model, by its name."""
        return {model.name: self.everything(model.name) for model in self.core.models.all}

    def window(self, group=None, model=None):
        return self.core.models.find(model).window(group).engine.values().tolist()

    def __getitem__(self, field):
        return self.fields()[field]


def batches(items, random, sizes):
    at = 0
    while at < len(items):
        size = random.choice(sizes)
        yield items[at : at + size]
        at += size


def fit_for_tables(settings, entries):
    """The settings and the entries, changed so that a file or a frame of them is not refused as a whole."""
    settings = settings | {"fields": {"reset": "reset", "weight": "weight" if "max_weight" in settings else False}}
    while True:
        rejections = Engine(**settings).consume([raw(*entry) for entry in entries]).rejections
        mistaken = {spell_id(each.id) for each in rejections if each.problem.is_mistake}
        if not mistaken:
            return settings, entries
        entries = [entry for entry in entries if entry[0] not in mistaken]
