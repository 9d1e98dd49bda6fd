"""The daemon's own core in this process, with no Redis: `Calibrator`, and `backtest`, which runs one over a table."""

import math
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np

from cpstream._arrays import Floats, Ints, Objects
from cpstream.client.answers import Answer, Inputs, Question
from cpstream.client.clients import When
from cpstream.client.explaining import Cases, Explanation, explain
from cpstream.client.lookups import Classes, Fallbacks, Lookup, Name, Snapshot, as_name, only
from cpstream.client.sentences import comparison
from cpstream.client.state import State, Target, View
from cpstream.config import CalibratorConfig
from cpstream.core.core import Core
from cpstream.core.feeder import Feeder, TableReader, retimed_warning
from cpstream.core.model import Model
from cpstream.core.snapshot import calibrator_fields, hash_fields
from cpstream.core.tally import Tallies
from cpstream.errors import NotFound
from cpstream.events.frames import lookalike_groups, table_of
from cpstream.events.naming import Naming
from cpstream.methods.base import AdaptiveMethod
from cpstream.schema import spell
from cpstream.store import migrate
from cpstream.store.published import no_such_model
from cpstream.wording import aligned, parse_time

Errors = Literal["raise", "count"]

_NAME = "the calibrator"

sys.modules[f"{__name__}.calibrator"] = sys.modules[__name__]  # which a pickle of format 2 names as its module


class Calibrator:
    """One calibrator in this process. The same events give the numbers that the daemon would publish, bit for bit.

    Its arguments are the keys of a calibrator's TOML table, and its methods are those of `Client`, without the name.
    Its clock is the events' `time`. It is not safe to share between threads.

    >>> calibrator = Calibrator(kind="score", window=500)
    >>> calibrator.record(score=range(1, 20))
    >>> calibrator.threshold(alpha=0.1)
    18.0
    """

    def __init__(self, **settings: Any) -> None:
        """Raises `ConfigError` for a setting that is unknown or wrong."""
        config = CalibratorConfig.of(_as_toml(settings))
        for warning in config.warnings():
            warnings.warn(warning, stacklevel=2)
        self._set_up(config)

    @classmethod
    def _of(cls, config: CalibratorConfig) -> "Calibrator":
        """For a command, which has validated the settings and given their warnings."""
        calibrator = cls.__new__(cls)
        calibrator._set_up(config)
        return calibrator

    def __getstate__(self) -> dict[str, Any]:
        feeder = self._feeder
        position = (feeder.rows, feeder.arrival)
        return {"settings": self._config.model_dump(), "core": feeder.core.pack(), "position": position}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        self._set_up(CalibratorConfig.of(state["settings"]))
        feeder = self._feeder
        feeder.core = Core.unpack(feeder.core.config, migrate.pickled_core(state["core"]))
        feeder.rows, feeder.arrival = state["position"]

    def record(self, table: Any = None, *, warm: bool = False, errors: Errors = "raise", **fields: Any) -> None:
        """Take one event, or one for each item where the values are sequences.

        `table` is a mapping of columns, or a pandas, Polars or Arrow frame. `warm` marks the events as holdout data.
        A row that can't be used raises `ValueError`, and then nothing has changed. With `errors="count"` it is
        counted as rejected instead, as the daemon would count it.
        """
        self._record(table, fields, warm, errors)

    def threshold(
        self,
        alpha: float | None = None,
        method: str | None = None,
        group: Name = None,
        *,
        model: Name = None,
        **fallbacks: Unpack[Fallbacks],
    ) -> float:
        """The current threshold; see `Client.threshold`."""
        return self.lookup(alpha, method, group, model=model, **fallbacks).value

    def lookup(
        self,
        alpha: float | None = None,
        method: str | None = None,
        group: Name = None,
        *,
        model: Name = None,
        **fallbacks: Unpack[Fallbacks],
    ) -> Lookup:
        """`threshold`, with where the value came from and why."""
        group = as_name(group)
        window = self._model(model).window(group)
        key = self._keys.get((self._main[0] if method is None else method, self._main[1] if alpha is None else alpha))
        if window is not None and key and fallbacks.keys() <= Fallbacks.__optional_keys__:
            value = window.engine.thresholds()[key]
            if value < math.inf:  # which needs no more said about it, and spares working out the bounds
                return Lookup(value, "pooled" if group is None else "group", "ok", 0.0)
        return self._snapshot(only(group), model).lookup(alpha, method, group, **fallbacks)

    def thresholds(
        self,
        alpha: float | None = None,
        method: str | None = None,
        *,
        model: Name = None,
        **fallbacks: Unpack[Fallbacks],
    ) -> dict[str | None, float]:
        """The `threshold` of the pooled window, under None, and that of every group."""
        groups = [None, *sorted(self._model(model).groups)]
        return {group: self.threshold(alpha, method, group, model=model, **fallbacks) for group in groups}

    def class_thresholds(
        self,
        alpha: float | None = None,
        method: str | None = None,
        *,
        classes: Classes = None,
        model: Name = None,
        **fallbacks: Unpack[Fallbacks],
    ) -> Floats:
        """Each class's `threshold`, for `scores.label_set`; see `Client.class_thresholds`."""
        groups = self._snapshot((), model).class_groups(classes)
        return np.array([self.threshold(alpha, method, group, model=model, **fallbacks) for group in groups])

    def predict(
        self,
        alpha: float | None = None,
        method: str | None = None,
        group: Name = None,
        *,
        model: Name = None,
        **inputs: Unpack[Inputs],
    ) -> Answer:
        """Apply the `threshold` to a prediction; see `Client.predict`."""
        question = Question(self._snapshot((), model), as_name(group), inputs)
        return question.answer(self._snapshot(question.groups, model), alpha, method)

    def state(self, group: Name = None, *, model: Name = None) -> State:
        """All that the daemon would publish about one window. A group never seen raises `NotFound`."""
        group = as_name(group)
        return self._snapshot(only(group), model).state(group)

    def p_value(self, score: float, group: Name = None, *, model: Name = None) -> float:
        """The conformal p-value of a score, which is 1 for a group never seen. It needs no `p_values = true`."""
        config = self._config
        where = config.misplaced(vars(config)).get("p_values")
        if where:
            raise NotFound(f"p-values apply only to {where}")
        if math.isnan(score):
            raise ValueError("the score must not be NaN")
        window = self._model(model).window(as_name(group))
        if window is None:
            return 1.0
        at_least = int(np.count_nonzero(window.engine.values() >= score))
        return (1 + at_least) / (1 + len(window))

    def _set_up(self, config: CalibratorConfig) -> None:
        self._config = config
        self._feeder = Feeder(config)
        # Our own names work here, whoever's stream it would read.
        self._naming = Naming(config.fields, config.payload, classes=config.classes or (), segments=config.segments)
        self._reader = TableReader(self._naming)
        self._keys = {(method.name, float(method.alpha)): method.key for method in config.targets.methods}
        self._main = list(self._keys)[config.targets.main]

    def _record(self, frame: Any, fields: dict[str, Any], warm: bool, errors: Errors) -> None:
        if errors not in ("raise", "count"):
            raise ValueError(f'errors must be "raise" or "count", not {errors!r}')
        row = self._reader.plain_row(fields) if frame is None and not warm else None
        if row is None:
            table = table_of(frame, fields, self._naming)
            rows = self._reader.rows(table, fields.keys(), warm)
            fed = self._feeder.feed_table(rows, table.size, table.order, errors == "raise")
            hints = fed.hints + lookalike_groups(table, self._naming)
        else:
            fed = self._feeder.feed_table([row], 1, None, errors == "raise")
            hints = fed.hints
        if fed.retimed:
            hints.append(retimed_warning(fed.retimed))
        for hint in hints:
            warnings.warn(hint, stacklevel=3)

    def _snapshot(self, groups: Iterable[str], name: Name) -> Snapshot:
        model = self._model(name)
        states = {
            group: State.parse(_NAME, self._hash(group, model), group) for group in groups if group in model.groups
        }
        current = {name: spell(value) for name, value in calibrator_fields(self._feeder.core).items()}
        return Snapshot(State.parse(_NAME, self._hash(None, model)), states, current)

    def _hash(self, group: str | None, model: Model) -> dict[str, str]:
        fields = hash_fields(self._feeder.core, group, model.name) or {}
        return {name: spell(value) for name, value in fields.items()}

    def _model(self, name: Name) -> Model:
        core = self._feeder.core
        model = core.models.find(as_name(name))
        if model is None:
            raise no_such_model(_NAME, calibrator_fields(core) | {"model": core.models.live.name}, str(name))
        return model


def _as_toml(value: Any) -> Any:
    """A setting in the types that TOML has."""
    if isinstance(value, Mapping):
        return {name: _as_toml(item) for name, item in value.items()}
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    if isinstance(value, np.generic):
        return value.item()
    if np.iterable(value) and not isinstance(value, str):
        return [_as_toml(item) for item in value]
    return value


# How each threshold fared over a run of events: `cpstream.backtest` for a table, and `replay` for a file.


class SummaryRow(NamedTuple):
    """One method at one α, in one window. Means are weighted, and a figure that doesn't apply is NaN."""

    model: str
    group: str | None
    """None for the pooled window."""
    method: str
    alpha: float
    judged: float
    """How many observations were judged, or the sum of their weights."""
    risk: float
    """Their mean loss, which for scores is the share missed."""
    worst_stretch: float
    """The highest risk of any 50/α of them in a row."""
    mean_size: float
    """The mean width or number of classes of the sets that were bounded."""
    infinite: float
    """The share of observations that met a threshold of +∞."""
    pinball: float
    """The mean pinball loss of the finite thresholds, as estimates of the scores' 1 − α quantile."""


class DetailRow(NamedTuple):
    """More about a `SummaryRow`, which can gain no field since programs unpack it."""

    model: str
    group: str | None
    method: str
    alpha: float
    accepted: float
    """For decisions, the share of cases that were acted on."""
    alarms: Mapping[str, int]
    """How many `risk` alarms it raised. The main threshold's row also has `served`, `drift` and `budget` ones."""
    incidents: Mapping[str, int] | None
    """How many there were of each health. None except for the main threshold."""


@dataclass(frozen=True, eq=False, repr=False)
class Backtest:
    """What `backtest` found. It prints as its summary.

    Each array has an item for each observation, in the order in which they were judged. But where every row of the
    table is one observation, the arrays line up with the table, however it was sorted.
    """

    summary: Sequence[SummaryRow]
    """For each model, window, method and α. `pandas.DataFrame(result.summary)` makes a frame of it."""
    thresholds: Mapping[Target, Floats]
    """By (method, α), the pooled threshold that judged each observation. NaN for holdout data."""
    group_thresholds: Mapping[Target, Floats]
    """The same for the threshold of its own group. NaN if it has none."""
    rows: Ints
    """Its row in the table, from 0. A late pair has the row that completed it, or −1 if a time-out did."""
    values: Floats
    """Its score, loss or certainty."""
    models: Objects
    calibrator: Calibrator
    """As it stands after the last row."""
    details: Sequence[DetailRow]
    """For each row of `summary`: its alarms, its incidents, and for decisions the share accepted."""
    caveats: Sequence[str]
    """Why the figures may be better than they will be in service."""
    comparisons: Sequence[str]
    """Each other model's verdict against the live one. `calibrator.state(model=...)` has the figures."""
    _cases: Sequence[bytes] = ()

    def explain(self, since: int | When = None, group: Name = None, *, examples: int = 5) -> Explanation:
        """As `Client.explain`, over the whole table. An integer `since` is a row."""
        current = self.calibrator.state().fields
        window = View.parse(_NAME, self.calibrator.state(group).fields)
        cases = Cases(self._cases, current, as_name(group))
        if isinstance(since, int | np.integer):
            return explain(cases, current, cases.rows >= since, None, examples)
        if since is None and not window.has_changed:
            return explain(cases, current, None, None, examples)
        seconds = window.health_onset if since is None else parse_time(since, float(current["updated_at"]))
        if since is None and not seconds:  # the events have no time
            is_since = np.arange(len(cases.times)) >= len(cases.times) - window.health_cases
            return explain(cases, current, is_since, None, examples)
        return explain(cases, current, cases.times >= seconds, seconds, examples)

    def __repr__(self) -> str:
        lines = [*as_text(merged(self)), *self.comparisons, *self.caveats]
        return "\n".join(lines) or "No observation was judged."


def backtest(table: Any, /, *, errors: Errors = "raise", **settings: Any) -> Backtest:
    """Run a new `Calibrator` over a table of events, and say how its thresholds would have fared.

    `table` is a mapping of columns, or a pandas, Polars or Arrow frame. Each row is judged at the thresholds that the
    daemon would have served before it. `errors` is as for `Calibrator.record`.

    >>> result = backtest({"score": [*range(1, 10), 4, 20]}, kind="score", methods=["split"])
    >>> result.thresholds["split", 0.1][-3:]
    array([inf,  9.,  9.])
    """
    calibrator = Calibrator(**settings)
    tallies = Tallies(calibrator._config, keeps_rows=True)
    calibrator._feeder.tallies = tallies
    calibrator._record(table, {}, False, errors)
    calibrator._feeder.tallies = None
    return result_of(calibrator, tallies)


def result_of(calibrator: Calibrator, tallies: Tallies) -> Backtest:
    """The calibrator has taken some events, which these tallies have added up."""
    config = calibrator._config
    targets = config.targets
    summary = []
    details = []
    for model, group in sorted(tallies.by_window):
        for method, tally in zip(targets.methods, tallies.by_window[model, group], strict=True):
            subject = (model, group or None, method.name, float(method.alpha))
            means = (tally.size.mean(), tally.infinite.mean(), tally.pinball.mean())
            summary.append(SummaryRow(*subject, tally.risk.weight, tally.risk.mean(), tally.worst_stretch, *means))
            accepted = math.nan if config.rules.judges_every_case else tally.judged_share()
            incidents = tally.incidents if method.key == config.main_key else None
            details.append(DetailRow(*subject, accepted, tally.alarms, incidents))

    caveats = []
    flattered = " and ".join(sorted({method.name for method in targets.methods if isinstance(method, AdaptiveMethod)}))
    has_delay = config.label_lag or (config.label_timeout is not None and tallies.has_late_labels)
    if flattered and summary and not has_delay:
        caveats.append(f"Each label came with no delay, which flatters {flattered}. If yours come late, set label_lag.")

    models = calibrator._feeder.core.models
    challengers = [calibrator._hash(None, model) for model in models.all if model is not models.live]

    rows = tallies.rows.column("row", 0, tallies.rows.end)
    lines_up = np.array_equal(np.sort(rows), np.arange(len(rows)))
    order = np.argsort(rows) if lines_up else np.arange(len(rows))

    def column(name: str) -> Floats:
        return tallies.rows.column(name, 0, tallies.rows.end)[order]

    return Backtest(
        summary=summary,
        thresholds={target: column(key) for target, key in calibrator._keys.items()},
        group_thresholds={target: column(f"group {key}") for target, key in calibrator._keys.items()},
        rows=column("row").astype(np.int64),
        values=column("value"),
        models=np.array(tallies.models, dtype=object)[order],
        calibrator=calibrator,
        details=details,
        caveats=caveats,
        comparisons=[comparison(View.parse("", fields), models.live.name) for fields in challengers],
        _cases=tallies.cases,
    )


def merged(result: Backtest) -> list[dict[str, Any]]:
    """Each row of the summary, with its details."""
    return [row._asdict() | more._asdict() for row, more in zip(result.summary, result.details, strict=True)]


def as_text(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """The lines of a table of `merged` rows."""
    cells = [{name.replace("_", " "): _cell(name, value) for name, value in row.items()} for row in rows]
    return ["  ".join(line.values()).rstrip() for line in aligned(cells)] if rows else []


def _cell(name: str, value: float | str | Mapping[str, int] | None) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{count} {what}" for what, count in value.items()) or "none"
    if not isinstance(value, float | int):
        return value or ""
    if math.isnan(value):
        return ""
    return f"{value:.0f}" if name == "judged" else f"{value:.4g}"
