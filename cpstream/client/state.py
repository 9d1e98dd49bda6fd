"""A published hash, typed. Whatever shows a window or looks one up reads it through this."""

import dataclasses
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cache
from types import MappingProxyType
from typing import Any, Self, cast

from cpstream.errors import Unavailable
from cpstream.schema import SCHEMA, plain_alpha
from cpstream.wording import HEALTHS, Meaning, meaning_of, percent

Target = tuple[str, float]
"""(method, α)."""

ByTarget = Mapping[Target, float]

_PLURALS = {"threshold": "thresholds", "risk_mean": "risk_means", "risk_bound": "risk_bounds"}
_PARSERS: dict[Any, Callable[[str], Any]] = {
    **dict.fromkeys((float, float | None), float),
    **dict.fromkeys((str, str | None), str),
    int: int,
    bool: lambda text: text == "1",
}


@dataclass(frozen=True)
class State:
    """One window as its worker last published it. An attribute is the published field of its name."""

    name: str
    group: str | None
    fields: Mapping[str, str]
    """The whole hash."""
    age: float
    """Seconds since a worker last vouched for it. A quiet stream does not make it older."""
    lag: float
    """Seconds by which the owner's reading is behind the stream."""
    main: Target
    kind: str
    status: str
    """`ok` or `warming`."""
    health: str
    """`ok`, `warming` or the kind of incident."""
    model: str
    n: int
    events: int
    updated_at: float
    last_id: str
    thresholds: ByTarget
    risk_means: ByTarget = field(default_factory=dict)
    risk_bounds: ByTarget = field(default_factory=dict)
    accepted: ByTarget = field(default_factory=dict)
    mean: float | None = None
    lplus_mean: float | None = None
    lplus_bound: float | None = None
    budget_probability: float | None = None
    drifting: bool = False
    effective_n: float | None = None
    recent_risk: float | None = None
    recent_risk_low: float | None = None
    recent_risk_high: float | None = None
    recent_size: float | None = None
    health_cause: str | None = None
    """Why it is `blind`, if it is."""
    health_onset: float = 0.0
    """When the trouble is estimated to have begun, or 0 if there is none."""
    verdict: str | None = None
    """For a model that isn't live: `better`, `worse` or `undecided`, against the live one."""
    difference: float | None = None
    difference_low: float | None = None
    difference_high: float | None = None
    compared: int = 0
    proxy_estimate: float | None = None
    proxy_bound: float | None = None
    proxy_n: int = 0

    @classmethod
    def parse(
        cls, name: str, fields: Mapping[str, str], group: str | None = None, age: float = 0.0, lag: float = 0.0
    ) -> Self:
        """From a hash of the calibrator `name`. Raises `Unavailable` if that can't be read."""
        if fields.get("schema", str(SCHEMA)) != str(SCHEMA):
            raise Unavailable(f"{name} is published in schema {fields['schema']}: upgrade this client")
        if "schema" in fields and "main" not in fields:
            raise Unavailable(f"{name} was last published by cpstream 0.2 or older: start a current worker")
        parsers, labelled = _attributes(cast(Hashable, cls))
        try:
            values = {key: parse(fields[key]) for key, parse in parsers.items() if key in fields}
            by_target: dict[str, dict[Target, float]] = {}
            for key, text in fields.items():
                head, _, target = key.partition(":")
                if target and head in labelled:
                    by_target.setdefault(labelled[head], {})[parse_target(target)] = float(text)
            values |= {key: MappingProxyType(numbers) for key, numbers in by_target.items()}
            return cls(name, group, MappingProxyType(fields), age, lag, parse_target(fields["main"]), **values)
        except (KeyError, TypeError, ValueError) as error:
            raise Unavailable(f"the hash of {name} is damaged: {error!r}") from None


@dataclass(frozen=True)
class View(State):
    """A `State` with the further fields that the commands and the pages show, and what follows from them."""

    needs: ByTarget = field(default_factory=dict)
    judged: ByTarget = field(default_factory=dict)
    judged_loss: ByTarget = field(default_factory=dict)
    judged_sized: ByTarget = field(default_factory=dict)
    judged_size: ByTarget = field(default_factory=dict)
    risk_alarms: ByTarget = field(default_factory=dict)
    health_since: float = 0.0
    health_observed: float | None = None
    health_usual: float | None = None
    health_cases: int = 0
    served: float | None = None
    previous_model: str = ""
    previous_verdict: str = ""
    silence_limit: float = math.inf
    groups_overflow: int = 0
    recent_target: float | None = None
    max_loss: float = 1.0
    budget: float | None = None
    over_max: int = 0
    holdout: int = 0
    mean_weight: float | None = None
    max_weight: float | None = None
    drift_evidence: float | None = None
    compared_by: str = ""
    verdict_cause: str = ""
    groups: int = 0
    groups_unhealthy: int = 0
    groups_harmed: int = 0
    group_alarm_at: float = 0.0
    heartbeat_at: float = 0.0
    lossy_rebuilds: int = 0

    @property
    def main_threshold(self) -> float:
        return self.thresholds[self.main]

    @property
    def meaning(self) -> Meaning:
        """That of its health."""
        return meaning_of(self.health, self.health_cause or "")

    @property
    def serves_another(self) -> bool:
        """Whether the threshold that services use is far from the main one."""
        return self.served is not None and not math.isclose(self.served, self.main_threshold, rel_tol=0.25)

    def as_share(self, risk: float) -> str:
        """A risk as a percentage of the most that it could be."""
        return percent(risk / (self.max_loss if self.kind == "curve" else 1))

    @property
    def has_classes(self) -> bool:
        """Whether its sets are of classes."""
        return self.fields.get("measure") in ("probability", "adaptive")

    @property
    def has_changed(self) -> bool:
        """Whether it is in an incident that its labelled cases can explain."""
        return self.meaning.is_incident and self.health not in ("blind", "shifted")

    @property
    def risk(self) -> float | None:
        """The recent risk or, for want of that, the lifetime risk. None if nothing has been judged."""
        if self.recent_risk is not None:
            return self.recent_risk
        return self.lifetime_risk(self.main)

    @property
    def risk_target(self) -> float:
        """The α to compare `risk` with."""
        return self.main[1] if self.recent_risk is None else self.recent_target or self.main[1]

    @property
    def gravity(self) -> tuple[bool, int, float]:
        """A key that sorts the worst window first: by health, and then by risk as a multiple of its target."""
        rank = list(HEALTHS).index(self.health) if self.health in HEALTHS else 0
        return not self.meaning.is_incident, rank, -(self.risk or 0) / self.risk_target

    def lifetime_risk(self, target: Target) -> float | None:
        return self.judged_loss[target] / self.judged[target] if self.judged.get(target) else None


def parse_target(text: str) -> Target:
    method, alpha = text.split(":")
    return method, float(alpha)


def target_text(target: Target) -> str:
    """`METHOD:ALPHA`, as in the names of a hash's fields."""
    return f"{target[0]}:{plain_alpha(target[1]):f}"


@cache
def _attributes(cls: Any) -> tuple[dict[str, Callable[[str], Any]], dict[str, str]]:
    """How to parse each plain field that the class has, and the attribute for each field that has a target."""
    own = dataclasses.fields(cls)[6:]  # the first six are no plain fields
    singulars = {plural: singular for singular, plural in _PLURALS.items()}
    parsers = {one.name: _PARSERS[one.type] for one in own if one.type != ByTarget}
    return parsers, {singulars.get(one.name, one.name): one.name for one in own if one.type == ByTarget}
