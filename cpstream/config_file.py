"""The TOML file: the worker's settings, the defaults, and the calibrators by name or by pattern."""

import io
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal, DecimalException
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self, TypeVar

from pydantic import Field, ValidationError

from cpstream.config import CalibratorConfig, Count, Duration, Section, explained
from cpstream.errors import ConfigError
from cpstream.events.kind import KindSettings
from cpstream.events.kinds import KINDS
from cpstream.measures import CLASS_MEASURES
from cpstream.methods import METHODS
from cpstream.schema import name_problem

_S = TypeVar("_S", bound=Section)


class WorkerConfig(Section):
    publish_interval: Annotated[Duration, Field(ge=0.001, le=10)] = 0.1
    """Under `[worker]`: the longest that an event should wait to be published."""
    lease: Annotated[Duration, Field(ge=1, le=3600)] = 5.0
    """Under `[worker]`: how long after an owner dies another takes over."""


class Pattern(NamedTuple):
    """Settings for every calibrator whose name matches, and whose events stream exists."""

    config: CalibratorConfig
    max_calibrators: int


@dataclass(frozen=True)
class Config:
    worker: WorkerConfig = field(default_factory=WorkerConfig)
    calibrators: Mapping[str, CalibratorConfig] = field(default_factory=lambda: {"default": CalibratorConfig()})
    patterns: Mapping[str, Pattern] = field(default_factory=dict)
    """In the order of the file."""

    def __eq__(self, other: object) -> bool:
        """The order of the patterns counts, as the first one that matches wins."""
        return isinstance(other, Config) and vars(self) == vars(other) and list(self.patterns) == list(other.patterns)

    @classmethod
    def of(cls, document: Mapping[str, Any]) -> Self:
        """From parsed TOML. Raises `ConfigError`."""
        tables = _validated(_Tables, document, "")
        _check_each(tables.defaults)
        calibrators = {}
        patterns = {}
        for name, table in tables.calibrators.items():
            place = f"calibrators.{name}"
            if name_problem(name.replace("*", "x")):  # a pattern's stars are allowed
                raise ConfigError(f"{place}: {name_problem(name)}")
            if "*" in name:
                patterns[name] = _pattern(table, tables.defaults, place)
            else:
                calibrators[name] = _inheriting(table, tables.defaults, place)
        return cls(_validated(WorkerConfig, tables.worker, "worker"), calibrators, patterns)

    def pattern_for(self, name: str) -> str | None:
        """The first pattern that matches a name that has no table of its own."""
        if name in self.calibrators or name_problem(name):
            return None
        return next((pattern for pattern in self.patterns if fnmatchcase(name, pattern)), None)

    def settings_for(self, name: str) -> CalibratorConfig | None:
        pattern = self.pattern_for(name)
        if pattern:
            return self.patterns[pattern].config
        return self.calibrators.get(name)

    @property
    def tables(self) -> dict[str, CalibratorConfig]:
        """The settings of each named calibrator, and then of each pattern."""
        tables = dict(self.calibrators)
        for name, pattern in self.patterns.items():
            tables[name] = pattern.config
        return tables

    def warnings(self) -> list[str]:
        return [f"{name}: {warning}" for name, config in self.tables.items() for warning in config.warnings()]


def load_config(path: Path | None) -> Config:
    """The settings in the file, or the defaults if there is none. Raises `ConfigError`."""
    if path is None:
        return Config()
    return parse_config(read_file(path), path)


def read_file(path: Path) -> bytes:
    """Raises `ConfigError`."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(f"{path} can't be opened: {error.strerror}") from None


def parse_config(data: bytes, path: Path) -> Config:
    """The settings in these bytes of a file. Raises `ConfigError`, which names the file."""
    try:
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
        return Config.of(tomllib.loads(text, parse_float=Decimal))
    except ConfigError as error:
        raise ConfigError(re.sub(r"\s+", " ", f"{path}: {error}")) from None
    except RecursionError:
        raise ConfigError(f"{path} can't be read as TOML: it is nested too deeply") from None
    except DecimalException:
        raise ConfigError(f"{path} can't be read as TOML: a number's exponent is out of range") from None
    except ValueError as error:
        raise ConfigError(f"{path} can't be read as UTF-8 TOML: {error}") from None


class _Tables(Section):
    worker: dict[str, Any] = {}  # noqa: RUF012, since pydantic copies it
    defaults: dict[str, Any] = {}  # noqa: RUF012
    calibrators: Annotated[dict[str, dict[str, Any]], Field(min_length=1)] = {"default": {}}  # noqa: RUF012


class PatternConfig(Section):
    max_calibrators: Annotated[Count, Field(ge=1, le=100_000)] = 1000
    """A pattern's: how many calibrators it may start."""


def _validated(section: type[_S], table: Mapping[str, Any], place: str) -> _S:
    try:
        return section.model_validate(table)
    except ValidationError as error:
        raise explained(error, place, section.model_fields) from None


def _check_each(defaults: Mapping[str, Any]) -> None:
    """Each default must be good by itself, used or not. Whether they fit together depends on who inherits them."""
    try:
        CalibratorConfig.model_validate(defaults)
    except ValidationError as error:
        if any(one["loc"] for one in error.errors()):
            raise explained(error, "defaults", CalibratorConfig.model_fields) from None


def _pattern(table: Mapping[str, Any], defaults: Mapping[str, Any], place: str) -> Pattern:
    """A pattern's table holds a calibrator's settings, and `max_calibrators`."""
    own = {key: value for key, value in table.items() if key not in PatternConfig.model_fields}
    cap = {key: value for key, value in table.items() if key in PatternConfig.model_fields}
    config = _inheriting(own, defaults, place)
    max_calibrators = _validated(PatternConfig, cap, place).max_calibrators
    if config.stream:
        raise ConfigError(f"{place}: a pattern matches cpstream's own streams, so it can't have a stream")
    return Pattern(config, max_calibrators)


def _inheriting(own: Mapping[str, Any], defaults: Mapping[str, Any], place: str) -> CalibratorConfig:
    """A table's own settings, and the defaults that apply to it. It inherits only the `methods` that it can use."""
    merged = {**defaults, **own}
    misplaced = CalibratorConfig.misplaced(merged)
    if "measure" not in misplaced and merged.get("measure") not in (None, *CLASS_MEASURES):
        misplaced["classes"] = "a measure of probs"
    inherited = {key: value for key, value in defaults.items() if key not in misplaced}
    names = inherited.get("methods")
    kind = KINDS.get(str(merged.get("kind", "loss")))
    if isinstance(names, list) and kind:
        unfit = [
            name
            for name, method in METHODS.items()
            if not kind(KindSettings()).takes(method) or ("max_weight" in merged and not method.takes_weights)
        ]
        inherited["methods"] = [name for name in names if name not in unfit] or None
    if "main" in inherited and not _has_main(inherited | dict(own)):
        del inherited["main"]
    return CalibratorConfig.of(inherited | dict(own), place)


def _has_main(table: Mapping[str, Any]) -> bool:
    """Whether the settings are good with this `main`."""
    try:
        CalibratorConfig.of(table)
    except ConfigError:
        return False
    return True
