"""`cpstream.Calibrator`."""

import math
import warnings
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, Literal, Unpack

import numpy as np

from cpstream._arrays import Floats
from cpstream.client.lookups import Classes, Fallbacks, Lookup, Name, Snapshot, as_name, only
from cpstream.client.state import State
from cpstream.config import CalibratorConfig
from cpstream.core.core import Core
from cpstream.core.model import Model
from cpstream.core.snapshot import calibrator_fields, hash_fields
from cpstream.errors import NotFound
from cpstream.ingest.values import doubts_about, table_of
from cpstream.offline.feeder import Fed, Feeder, RowOrProblem, retimed_warning
from cpstream.offline.frames import TableReader
from cpstream.schema.doubts import NEWEST_FIRST
from cpstream.schema.naming import Naming
from cpstream.schema.spelling import spell
from cpstream.store import migrate
from cpstream.store.published import no_such_model

Errors = Literal["raise", "count"]

_NAME = "the calibrator"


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
        self._naming = Naming(config.fields, config.payload, classes=config.classes or ())
        self._reader = TableReader(self._naming)
        self._keys = {(method.name, float(method.alpha)): method.key for method in config.targets.methods}
        self._main = list(self._keys)[config.targets.main]

    def _record(self, frame: Any, fields: dict[str, Any], warm: bool, errors: Errors) -> None:
        if errors not in ("raise", "count"):
            raise ValueError(f'errors must be "raise" or "count", not {errors!r}')
        if fields.get("weight") is not None and not self._config.max_weight:
            raise ValueError("weight would be ignored, since the calibrator has no max_weight")
        row = self._reader.plain_row(fields) if frame is None and not warm else None
        if row is None:
            table = table_of(frame, fields, self._naming)
            fed = self._feed(self._reader.rows(table, fields.keys(), warm), table.size, errors)
            columns = {self._naming.ours.get(name, name): cells for name, cells in table.columns.items()}
            hints = fed.hints + doubts_about(columns)
        else:
            fed = self._feed([row], 1, errors)
            hints = fed.hints
        if fed.retimed and NEWEST_FIRST not in hints:
            hints.append(retimed_warning(fed.retimed))
        for hint in hints:
            warnings.warn(hint, stacklevel=3)

    def _feed(self, rows: Iterable[RowOrProblem], count: int, errors: Errors) -> Fed:
        return self._feeder.feed_strictly(rows, count) if errors == "raise" else self._feeder.feed(rows)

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
