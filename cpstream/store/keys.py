"""The name of every key."""

import re

from cpstream.errors import ConfigError
from cpstream.schema import CASE_STREAMS, name_problem

DEFAULT_PREFIX = "cpstream"


def checked_prefix(prefix: str) -> str:
    if not prefix or not prefix.isprintable() or re.search(r"[{}\s]", prefix):  # braces would move the hash tag
        raise ConfigError(f"the prefix {prefix!r} must be printable text without spaces or braces")
    return prefix


def calibrators_key(prefix: str) -> str:
    return f"{prefix}:calibrators"


def workers_key(prefix: str) -> str:
    return f"{prefix}:workers"


def literally(text: str) -> str:
    """As a pattern for SCAN that matches only itself."""
    return re.sub(r"([\\*?\[\]])", r"\\\1", text)


class Keys:
    """One calibrator's keys. The braces are a Cluster hash tag, so one script can write them all."""

    def __init__(self, prefix: str, name: str) -> None:
        if problem := name_problem(name):
            raise ConfigError(f"the calibrator name {problem}")
        self.prefix = checked_prefix(prefix)
        self.name = name
        self.base = f"{prefix}:{{{name}}}:"

        self.events = self.base + "events"
        self.rejected = self.base + "rejected"
        self.changes = self.base + "changes"
        self.timeline = self.base + "timeline"
        self.days = self.base + "days"
        self.cases = [self.base + part for part in CASE_STREAMS]
        self.groups = self.base + "groups"

        self.state = self.base + "state"
        self.window = self.base + "window"
        self.pending = self.base + "pending"
        self.journal = self.base + "journal"
        self.skipped = self.base + "skipped"

        self.lease = self.base + "lease"
        self.pause = self.base + "pause"
        self.keep = self.base + "keep"
        self.rebuild = self.base + "rebuild"

    def current(self, group: str | None = None) -> str:
        return self.base + ("current" if group is None else f"current:{group}")

    def timeline_of(self, group: str | None) -> str:
        return self.timeline if group is None else f"{self.timeline}:{group}"

    def scores(self, group: str | None = None) -> str:
        return self.base + ("scores" if group is None else f"scores:{group}")

    def model(self, model: str, group: str | None = None) -> str:
        """
        >>> Keys("cpstream", "eta").model("acme:v2", "eu:west")
        'cpstream:{eta}:model:acme%3Av2:eu:west'
        """
        key = f"{self.base}model:{model.replace('%', '%25').replace(':', '%3A')}"
        return key if group is None else f"{key}:{group}"

    def is_derived(self, key: bytes) -> bool:
        """Whether a key is a sorted set, or the hash of a group or a model: one of those that come and go."""
        return key.startswith(tuple((self.base + start).encode() for start in ("current:", "scores", "model:")))
