"""One calibrator's settings, validated, and what follows from them. The manual's tables are made from these."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from difflib import get_close_matches
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    field_validator,
    model_validator,
)

from cpstream.errors import ConfigError
from cpstream.events.classes import find_class
from cpstream.events.kind import Kind, KindSettings
from cpstream.events.kinds import KINDS
from cpstream.events.naming import BY_CLASS, JOINED, FieldMap, Naming
from cpstream.measures import CLASS_MEASURES, MEASURES
from cpstream.methods import METHODS
from cpstream.methods.targets import Targets
from cpstream.schema import BATCH, EVENT_FIELDS, HALF_BYTES, MAX_NAME_BYTES, MAX_SEGMENTS, MAX_STEPS, plain_alpha

# The types of settings, and their errors in a user's words. Each type reads what it dumps.


_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_NOT_KEYS = "[key]", "constrained-str", "int", "float"  # what pydantic adds to the place of an error
_DECIMAL = r"\d+(?:\.\d+)?(?:[eE][-+]?\d{1,3})?"


def _seconds(text: object) -> float:
    match = re.fullmatch(f"({_DECIMAL}) ?(ms|s|m|h|d)", text.strip()) if isinstance(text, str) else None
    if not match:
        raise ValueError('must be a duration in ms, s, m, h or d, such as "100ms" or "24h"')
    return float(match[1]) * _SECONDS[match[2]]


def _alpha(number: object) -> Decimal:
    """JSON has no exact decimals, so a dump writes α as text."""
    if isinstance(number, str) and re.fullmatch(_DECIMAL, number):
        return plain_alpha(number)
    if isinstance(number, bool) or not isinstance(number, int | float | Decimal):
        raise ValueError("must be a number")
    if isinstance(number, float):
        return plain_alpha(f"{number:.15g}")  # so that 1 − 0.9 is 0.1
    return plain_alpha(number)


def _whole(number: object) -> object:
    """TOML and Python both read 1e6 as a float."""
    if isinstance(number, Decimal | float) and Decimal(number).is_finite() and abs(float(number)) < 1e18:
        return int(number) if number == int(number) else number
    return number


DurationOrZero = Annotated[
    float, Field(ge=0, le=3650 * 86_400), BeforeValidator(_seconds), PlainSerializer(lambda seconds: f"{seconds!r}s")
]
Duration = Annotated[DurationOrZero, Field(gt=0)]
Alpha = Annotated[Decimal, Field(ge=Decimal("1e-9")), BeforeValidator(_alpha)]
Count = Annotated[int, Field(ge=0, le=10**15), BeforeValidator(_whole)]
Bytes = Annotated[ByteSize, BeforeValidator(_whole)]
Text = Annotated[str, Field(min_length=1)]


class Section(BaseModel):
    """A table of settings. `type(section)(**section.model_dump())` equals `section`."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


def explained(error: ValidationError, place: str, known: Collection[str]) -> ConfigError:
    """One line that names each bad key of the table at `place`, whose keys may be those `known`."""
    return ConfigError("; ".join(_describe(one, place, known) for one in error.errors()[:5]))


def _describe(error: Any, place: str, known: Collection[str]) -> str:
    keys = [str(part) for part in error["loc"] if part not in _NOT_KEYS or error["type"] == "extra_forbidden"]
    message = error["msg"].removeprefix("Value error, ")
    if keys == ["max_calibrators"] and error["type"] == "extra_forbidden":
        message = 'applies only to a pattern, such as [calibrators."tenant-*"]'
    elif error["type"] == "extra_forbidden":
        close = get_close_matches(keys[-1].lower(), known, n=1)
        message = "unknown key"
        if close:
            message += f" (did you mean {close[0]}?)"
        elif place.startswith("calibrators.") and isinstance(error["input"], dict):
            message += " (a name with a dot needs quotes)"
    where = ".".join(part for part in (place, *keys) if part)
    return f"{where}: {message}" if where else str(message)


_GROUP_OBSERVATIONS = 20_000_000  # what all of a model's groups may hold, unless max_groups is given
_MIRRORED = 1_000_000  # a larger sorted set takes over 100 MB of Redis, and many seconds to fill
_MOST_JUDGED_LOSS = 1e290  # so that the sum of a window's weighted losses can't overflow
_OF_SOME_KINDS = frozenset().union(*(kind.own_settings for kind in KINDS.values()))


class CalibratorConfig(Section):
    """One table under `calibrators`."""

    kind: str = "loss"
    """What is observed: `score`, `loss`, `curve` or `decision`."""
    alphas: Annotated[list[Alpha], Field(min_length=1, max_length=100)] = [Decimal("0.1")]
    """The risks to aim at. With 0.1, intervals miss 10% of the time."""
    window: Annotated[Count, Field(ge=1, le=10_000_000)] = 1000
    """How many of the latest observations to go by."""
    methods: Annotated[list[str], Field(min_length=1)] | None = None
    """Each gives a threshold at each α. By default, the kind's."""
    main: str | None = None
    """The threshold that services use, as `"auto"` or `"auto:0.05"`."""
    max_loss: Annotated[float, Field(gt=0)] = 1.0
    """Kinds `loss` and `curve`: the largest loss that can occur."""
    budget: float | None = None
    """Kind `loss`: the mean loss that you can accept."""

    confidence: Annotated[float, Field(ge=1e-9, le=0.999999)] = 0.95
    """Of `hpd`, `rcps`, `ltt` and every bound."""
    max_age: Duration | None = None
    """Also drop observations older than this."""
    grid: Annotated[list[float], Field(min_length=1, max_length=MAX_STEPS)] | None = None
    """Kind `curve`: the increasing thresholds at which events give their `losses`."""
    proxy: bool = False
    """Kind `loss`, without weights: read a judge's guess at each loss."""
    max_weight: Annotated[float, Field(ge=1, le=1e9)] | None = None
    """Turns on weights, and is the largest allowed."""
    judge_every: Annotated[Count, Field(ge=1)] | None = None
    """Curves, decisions and weights: events between searches for the threshold that judges. By default, window/10."""
    label_lag: Annotated[Count, Field(le=10_000)] = 0
    """Judge at the thresholds of this many events earlier."""
    served_alpha: Alpha | None = None
    """The α that `served` thresholds aim at. By default, the main one."""

    measure: str | None = None
    """Kinds `score` and `loss`: how a prediction and its label become a value."""
    classes: Annotated[list[Text | int], Field(min_length=2, max_length=MAX_STEPS)] | None = None
    """Their names, as text or integers, in the order of `probs`."""
    logits: bool = False
    """`probs` holds logits."""
    positive: Text | int | None = None
    """Kind `decision`: the class that the service flags, so that 1 − α is a precision."""
    group_by: Literal["group", "y_true"] = "group"
    """Or `"y_true"`, to give each class a window."""
    label_timeout: Duration | None = None
    """Lets a prediction wait this long for its label."""
    label_default: float | Text | None = None
    """The label of a prediction whose time runs out."""
    max_predictions: Annotated[Count, Field(ge=1, le=1000)] | None = None
    """How many may share an `id`. By default, `max_models`."""

    stream: Text | None = None
    """Read this existing stream, which cpstream never writes to or trims."""
    fields: FieldMap = {}
    """Your names for the event fields."""
    payload: Text | None = None
    """The field that holds the whole event as JSON."""
    deduplicate: DurationOrZero | None = None
    """For this long, ignore any event whose `id` has come. By default, only equal events are ignored."""
    max_models: Annotated[Count, Field(ge=1, le=100)] = 1
    """How many models have windows of their own."""
    retire_after: Duration = 3600.0
    """How long a model must be idle before a new one may take its place."""

    period: DurationOrZero = 60.0
    """The least time that a period lasts. It may be `"0s"`."""
    max_silence: Duration | None = None
    """After how long with no event, or no label, a model is `blind` and pages."""
    risk_tolerance: Annotated[float, Field(ge=0, le=100)] = 0.2
    """`missing` and the risk alarm look for a risk above α × (1 + this)."""
    risk_alarm: bool = True
    """Watch the risk at each threshold, and any budget."""
    drift: bool = True
    """Watch the pooled window for drift."""
    drift_groups: bool = False
    """Watch each group's too."""
    on_drift: Literal["report", "reset"] = "report"
    """Or `"reset"`, to drop the observations from before the change."""
    false_alarm_every: Annotated[float, Field(ge=10, le=1e30)] = 1e9
    """The least mean number of events between an alarm's false ones."""
    segments: Annotated[list[Text], Field(max_length=MAX_SEGMENTS)] = []
    """The event fields by which `explain` tells cases apart."""
    p_values: bool = False
    """Kinds `score` and `loss`, without weights: let readers ask for p-values."""

    max_groups: Count | None = None
    """Of each model. By default 1,000, or as many as hold 20,000,000 observations. Lowering it removes none."""
    max_exported_groups: Count = 100
    """Each model's groups that get metrics and a timeline, the earliest seen."""
    max_pending: Annotated[Count, Field(ge=1)] = 1_000_000
    """The predictions and labels that wait for each other."""
    max_pending_bytes: Bytes = ByteSize(256 << 20)
    """Their size."""
    retain: Count = 100_000
    """The entries that cpstream's own stream keeps once they are read."""
    retain_bytes: Bytes = ByteSize(64 << 20)
    """Their size, as sent."""
    timeline: Annotated[Count, Field(le=1_000_000)] = 10_000
    """The timeline's entries; 0 writes none."""
    cases: Annotated[Count, Field(le=1_000_000)] = 50_000
    """The sample that `explain` reads."""

    revision: Count = 0
    """A calibrator's: says which of two workers' settings are newer."""

    @classmethod
    def of(cls, table: Mapping[str, Any], place: str = "") -> Self:
        """Raises `ConfigError`, which names the bad keys as being at `place`."""
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            raise explained(error, place, cls.model_fields) from None

    @classmethod
    def misplaced(cls, table: Mapping[str, Any]) -> dict[str, str]:
        """The settings that don't apply beside the others in this table, each with where it would."""
        kind = KINDS.get(str(table.get("kind", "loss")), KINDS["loss"])
        weighted = table.get("max_weight") is not None
        found = {}
        for key in _OF_SOME_KINDS - kind.own_settings:
            owners = [f'"{other.name}"' for other in KINDS.values() if key in other.own_settings]
            found[key] = "kind " + " or ".join(owners)
        if kind.name == "curve":
            found["label_timeout"] += "; send a curve once its labels are known"
        if table.get("measure") not in (None, *CLASS_MEASURES):
            found["logits"] = "a measure of probs"
        if not kind(KindSettings(max_weight=1.0 if weighted else None)).is_periodic:
            found["judge_every"] = "curves, decisions and weights"
        if weighted:
            found["p_values"] = "a calibrator without max_weight"
            found["proxy"] = "a calibrator without max_weight"
        if table.get("label_timeout") is None or "label_timeout" in found:
            found["label_default"] = "label_timeout"
            found["max_predictions"] = "label_timeout"
        if not table.get("drift", True):
            found["on_drift"] = "a calibrator with drift = true"
            found["drift_groups"] = "a calibrator with drift = true"
        return found

    @cached_property
    def rules(self) -> Kind:
        """The kind, with its settings."""
        settings = KindSettings(
            max_weight=self.max_weight,
            max_loss=self.max_loss,
            confidence=self.confidence,
            budget=self.budget,
            grid=self.grid or (),
            measure=self.measure,
            positive=self.positive_index,
        )
        return KINDS[self.kind](settings)

    @cached_property
    def targets(self) -> Targets:
        """Each method at each α: one for every published threshold."""
        methods = [
            METHODS[name](alpha, self.confidence, self.rules.max_judged_loss, self.max_weight)
            for name in self.method_names
            for alpha in self.alphas
        ]
        return Targets(methods, self.served_alpha or Decimal(self.main_key.partition(":")[2]), self.main_key)

    @property
    def method_names(self) -> Sequence[str]:
        return self.methods or self.rules.default_methods

    @cached_property
    def main_key(self) -> str:
        """The main threshold, as `METHOD:ALPHA`. Raises `ValueError` if `main` names none that there is."""
        method, _, alpha = (self.main or "").partition(":")
        alphas = [f"{alpha:f}" for alpha in self.alphas]
        if alpha:
            with suppress(ArithmeticError):
                alpha = f"{plain_alpha(alpha):f}"
        method = method or ("split" if "split" in self.method_names else self.method_names[0])
        alpha = alpha or ("0.1" if "0.1" in alphas else alphas[0])
        if method not in self.method_names or alpha not in alphas:
            known = f"methods ({', '.join(self.method_names)}), and may add a colon and one of alphas"
            raise ValueError(f"main must be one of {known}, not {self.main!r}")
        return f"{method}:{alpha}"

    @cached_property
    def naming(self) -> Naming:
        return Naming(self.fields, self.payload, self.stream is None, self.classes or (), self.segments)

    @property
    def keeps_cases(self) -> bool:
        """Whether it keeps a sample of its cases, for `explain`."""
        return self.cases > 0 and bool(self.segments or isinstance(self.fields.get("group"), list))

    @cached_property
    def class_names(self) -> list[str]:
        return list(map(str, self.classes or ()))

    @cached_property
    def positive_index(self) -> int | None:
        return None if self.positive is None else int(self._label(self.positive, "positive"))

    @cached_property
    def default_label(self) -> float | None:
        """`label_default` as a quantity, or as the index of its class."""
        return None if self.label_default is None else self._label(self.label_default, "label_default")

    @property
    def most_remembered(self) -> int:
        """How many ids may be remembered, to recognise duplicates."""
        return min(self.max_pending, self.max_pending_bytes // HALF_BYTES)

    @property
    def most_groups(self) -> int:
        """`max_groups`, or its default."""
        if self.max_groups is None:
            return min(1000, _GROUP_OBSERVATIONS // self.window)
        return self.max_groups

    @property
    def lifetime(self) -> float:
        """How long an observation stays in its window. Rounding never drops one that is exactly `max_age` old."""
        return self.max_age + 1e-6 if self.max_age else math.inf

    @property
    def groups_follow_drift(self) -> bool:
        """Whether the pooled window's drift alarm shortens the groups' windows too, as they have none of their own."""
        return self.on_drift == "reset" and not self.drift_groups

    @cached_property
    def meaning(self) -> dict[str, Any]:
        """The settings that give stored observations their meaning, and so can't change."""
        names = "kind", "grid", "stream", "measure", "positive"
        return {name: getattr(self, name) for name in names} | {"max_loss": self.rules.top}

    def warnings(self) -> list[str]:
        found = [
            f"{key} has no effect without {needed}"
            for key, needed in self._idle().items()
            if getattr(self, key) != type(self).model_fields[key].default
        ]
        if self.budget is not None and self.budget >= self.max_loss:
            found.append(f"budget is not below max_loss ({self.max_loss:g}), so only the budget alarm can judge it")
        for method in self.targets.methods:
            never = f"a window of {self.window} never gives {method.name} a finite threshold at alpha {method.alpha:f}"
            if method.needs > self.window:
                found.append(f"{never}: that needs {method.needs} observations")
            elif self.max_weight is not None:
                needs = method.needs_with_light_weights(self.max_weight)
                if needs > self.window:
                    cause = f"from weights near 1, since max_weight is {self.max_weight:g}"
                    found.append(f"{never} {cause}: that needs at least {needs} observations")
        return found

    def _idle(self) -> dict[str, str]:
        """The settings that are allowed but do nothing beside the others, each with what it needs."""
        found = {}
        if self.max_models == 1:
            found["retire_after"] = "max_models above 1"
        if self.label_timeout is None and self.deduplicate == 0:
            found["max_pending"] = "label_timeout or deduplicate"
            found["max_pending_bytes"] = "label_timeout or deduplicate"
        return found

    def _label(self, label: str | float, key: str) -> float:
        """The label in the setting `key`, as a number. A class's name becomes its index."""
        if self.class_names:
            index = find_class(tuple(self.class_names), str(label))
            if index is None:
                raise ValueError(f"{key} must be one of classes")
            return float(index)
        if isinstance(label, str) or (key == "positive" and label < 0):
            raise ValueError(f"{key} must be a place in probs, unless classes names them")
        return float(label)

    @field_validator("kind", "measure")
    @classmethod
    def _listed(cls, name: str | None, info: Any) -> str | None:
        known = KINDS if info.field_name == "kind" else MEASURES
        if name is not None and name not in known:
            raise ValueError(f"must be one of {', '.join(known)}, not {name!r}")
        return name

    @field_validator("alphas", "methods", "classes", "segments")
    @classmethod
    def _distinct(cls, items: list[Any] | None) -> list[Any] | None:
        if items and len(set(map(str, items))) < len(items):
            raise ValueError("lists the same value twice")
        if items and max(len(str(item).encode()) for item in items) > MAX_NAME_BYTES:
            raise ValueError(f"has a name of more than {MAX_NAME_BYTES} bytes")
        return items

    @field_validator("grid")
    @classmethod
    def _increasing(cls, grid: list[float] | None) -> list[float] | None:
        if any(left >= right for left, right in pairwise(grid or ())):
            raise ValueError("must be strictly increasing")
        return grid

    @field_validator("fields", mode="before")
    @classmethod
    def _one_to_one(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields  # for pydantic to refuse
        taken: list[str] = []
        for ours, theirs in fields.items():
            if ours not in (*EVENT_FIELDS, BATCH):
                raise ValueError(f"{ours!r} is not one of the event fields: {', '.join(EVENT_FIELDS)}")
            spread = ours in BY_CLASS + JOINED and isinstance(theirs, list) and 1 < len(theirs) <= 1000
            if spread:
                names = theirs
            elif theirs is False:
                names = []
            else:
                names = [theirs]
            if not all(isinstance(name, str) and name for name in names):
                raise ValueError(
                    f"{ours} must be a name, or false to switch it off; "
                    "id, group, y_true and probs may be 2 to 1000 names"
                )
            if len(set(names)) < len(names):
                raise ValueError("lists the same value twice")
            if not (spread and ours in JOINED):
                taken += names
        if len(set(taken)) < len(taken):
            raise ValueError("lists the same value twice")
        return fields

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        for key, where in sorted(self.misplaced(vars(self)).items()):
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} applies only to {where}")
        _ = self.default_label, self.positive_index  # which raise unless they name a class
        top = self.rules.max_judged_loss
        if top > _MOST_JUDGED_LOSS:
            raise ValueError(f'max_loss must be at most {_MOST_JUDGED_LOSS:g} for kind "{self.kind}"')
        too_high = [alpha for alpha in self.alphas if float(alpha) >= top]
        if too_high:
            raise ValueError(f"alphas must be below {top:g}, and {float(too_high[0]):g} is not")
        if self.p_values and self.window > _MIRRORED:
            raise ValueError(f"p_values needs a window of at most {_MIRRORED}")
        if self.served_alpha not in (None, *self.alphas):
            raise ValueError("served_alpha must be one of alphas")
        if self.classes and self.measure not in (None, *CLASS_MEASURES):
            raise ValueError(f"classes needs a measure of probs: {', '.join(CLASS_MEASURES)}")
        self._check_class_counts()
        self._check_methods()
        _ = self.main_key  # which raises unless `main` names a threshold
        return self

    def _check_methods(self) -> None:
        usable = [name for name, method in METHODS.items() if self.rules.takes(method)]
        if self.max_weight:
            usable = [name for name in usable if METHODS[name].takes_weights]
        for name in self.methods or ():
            if name not in usable:
                weighted = " with max_weight" if self.max_weight else ""
                raise ValueError(f'methods: kind "{self.kind}"{weighted} has {", ".join(usable)}, not {name!r}')

    def _check_class_counts(self) -> None:
        counts = {ours: len(names) for ours, names in self.naming.spread.items() if ours in BY_CLASS}
        for ours, count in counts.items():
            classes = len(self.classes) if self.classes else counts.get("probs", count)
            if count != classes:
                raise ValueError(f"fields spreads {ours} over {count} names, and there are {classes} classes")
