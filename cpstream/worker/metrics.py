"""What this process shows to Prometheus. The worker's loop writes a `Status`, and each scrape is built from that.

A scrape only ever takes copies or whole values. A metric is a hash field under another name; see `schema`.
"""

import heapq
import math
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.metadata import version
from typing import NamedTuple

from prometheus_client import Histogram
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from cpstream._compiled import CORE
from cpstream.config import CalibratorConfig
from cpstream.schema import Fields, PublishedField, StreamId, split_field

_STALLED = 60.0  # seconds without a turn of the loop


class SeriesKey(NamedTuple):
    """Which series some fields are exported as."""

    model: str | None
    """None for the released names, which describe whichever model is live."""
    group: str | None
    of_calibrator: bool = False


OWN_FIELDS = SeriesKey(None, None, of_calibrator=True)


class Series(NamedTuple):
    serial: int
    """Of the window that it describes now."""
    fields: Fields
    offsets: Mapping[str, float]
    """For each counter, the part of its lifetime total that is not exported, since this process didn't commit it."""
    is_shown: bool = True

    def own(self, counter: str) -> float:
        return max(_total(self.fields, counter) - self.offsets.get(counter, 0), 0)

    def continuing(self, totals: Fields) -> dict[str, float]:
        """The offsets with which these totals would give the same counts."""
        names = filter(is_counter, {*self.fields, *self.offsets, *totals})
        return {name: _total(totals, name) - self.own(name) for name in names}


def _total(fields: Fields, counter: str) -> float:
    """A sum that has overflowed stands still, since ∞ less an offset of ∞ would be NaN."""
    return min(float(fields.get(counter, 0)), sys.float_info.max)


def is_counter(field: str) -> bool:
    row, _ = split_field(field)
    return row is not None and row.is_counter


class CalibratorStatus:
    """One calibrator's last committed fields. A counter counts what this process committed, and never falls."""

    def __init__(self, config: CalibratorConfig) -> None:
        self.config = config
        self.is_owned: Callable[[], bool] = lambda: False
        self.heartbeat_at: Callable[[], float] = lambda: 0.0
        self.series: dict[SeriesKey, Series] = {}
        self.live_model = ""
        self.backlog_entries = 0
        self.backlog_seconds = 0.0
        self.failed_by: StreamId | None = None
        """After an unexpected error, how far the stream had been read. None once the calibrator has got past that."""

    def resume(self, loaded: Mapping[SeriesKey, tuple[int, Fields]], last_commit_was_ours: bool) -> None:
        """The calibrator has been loaded with these totals. Counters carry on from where this process had got to.

        If the last commit was ours, any rise is a commit whose reply was lost, and counts. A fall means that
        Redis was wound back, which must not look like a counter's reset.
        """
        series = {}
        for key, (serial, totals) in loaded.items():
            old = self.series.get(key) or Series(serial, {}, {})
            fallen = any(
                float(totals.get(name, 0)) < float(old.fields[name]) for name in filter(is_counter, old.fields)
            )
            counts_on = last_commit_was_ours and key in self.series and old.serial == serial and not fallen
            series[key] = Series(serial, totals, old.offsets if counts_on else old.continuing(totals), is_shown=False)
        self.series = series

    def hide(self) -> None:
        """Show nothing until the next `resume` and `show`."""
        self.series = {key: series._replace(is_shown=False) for key, series in self.series.items()}

    def show(self, key: SeriesKey, serial: int, fields: Fields, model: str) -> None:
        """These fields of one of `model`'s windows have been committed. Its released series must be shown first."""
        old = self.series.get(key)
        if old and old.serial == serial:
            offsets = old.offsets
        else:  # the window is new, or its model has become live
            before = self.series.get(SeriesKey(model, key.group))
            if not before or before.serial != serial:
                before = Series(serial, {}, {})
            offsets = old.continuing(before.fields) if old else before.offsets
        self.series[key] = Series(serial, fields, offsets)

    def remove_window(self, key: SeriesKey, serial: int) -> None:
        """Remove a series, if it describes this window."""
        if key in self.series and self.series[key].serial == serial:
            del self.series[key]

    def remove(self, keys: Iterable[SeriesKey]) -> None:
        for key in keys:
            self.series.pop(key, None)


class Status:
    def __init__(self) -> None:
        self.calibrators: Mapping[str, CalibratorStatus] = {}
        self.started = False
        """Whether the worker has tried to take each calibrator that is assigned to it."""
        self.turned_at = time.monotonic()
        self.is_redis_up: Callable[[], bool] = lambda: False
        self.redis_problem = ""
        """What was wrong when Redis last failed. The loop writes it until the renewer's thread starts."""
        self.reloaded_well = True
        self.turned_away: Mapping[str, int] = {}
        """By pattern, the streams that are past its `max_calibrators`."""
        self.commit_seconds = Histogram(
            "cpstream_commit_duration_seconds",
            "Time of one round trip of commits.",
            buckets=(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, math.inf),
            registry=None,
        )

    def configure(self, calibrators: Mapping[str, CalibratorConfig]) -> None:
        """Show these from now on. One that was here before keeps its counters."""
        self.calibrators = {
            name: self.calibrators.get(name) or CalibratorStatus(config) for name, config in calibrators.items()
        }

    @property
    def redis_up(self) -> bool:
        return self.is_redis_up()

    @property
    def alive(self) -> bool:
        return time.monotonic() - self.turned_at < _STALLED

    @property
    def ready(self) -> bool:
        return self.alive and self.redis_up and self.started


Labels = dict[str, str]


class _Page:
    """The metrics of one scrape."""

    def __init__(self) -> None:
        self.metrics: dict[str, Metric] = {}

    def add(self, name: str, meaning: str, labels: Labels, value: float) -> None:
        name = f"cpstream_{name}"
        if name not in self.metrics:
            type_ = "counter" if name.endswith("_total") else "gauge"
            self.metrics[name] = Metric(name.removesuffix("_total"), meaning, type_)
        self.metrics[name].add_sample(name, labels, value)


class StatusCollector(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status
        self._build = {"version": version("cpstream"), "core": CORE}

    def collect(self) -> Iterator[Metric]:
        page = _Page()
        page.add("build_info", "The version of cpstream, and whether its core is compiled.", self._build, 1)
        _add_worker(page, self._status)
        for name, calibrator in self._status.calibrators.items():
            _add_calibrator(page, calibrator, {"calibrator": name})
        yield from page.metrics.values()
        for metric in self._status.commit_seconds.collect():
            metric.samples = [sample for sample in metric.samples if not sample.name.endswith("_created")]
            yield metric


def _add_worker(page: _Page, status: Status) -> None:
    page.add("redis_up", "1 if this worker can reach Redis.", {}, status.redis_up)
    page.add("config_last_reload_successful", "0 while the settings file is not in force.", {}, status.reloaded_well)
    for pattern, count in status.turned_away.items():
        page.add("calibrators_turned_away", "Streams that are past max_calibrators.", {"pattern": pattern}, count)


def _add_calibrator(page: _Page, status: CalibratorStatus, labels: Labels) -> None:
    series = status.series.copy()
    is_owned = status.is_owned() and OWN_FIELDS in series and series[OWN_FIELDS].is_shown
    page.add("owner", "1 if this worker owns the calibrator.", labels, is_owned)
    is_failing = status.failed_by is not None
    page.add("failing", "1 while an unexpected error keeps this worker from running it.", labels, is_failing)
    if not is_owned:
        return

    page.add("heartbeat_timestamp_seconds", "When the owner last showed life.", labels, status.heartbeat_at())
    page.add("backlog_entries", "Entries not yet read.", labels, status.backlog_entries)
    page.add("backlog_seconds", "How far reading is behind the stream.", labels, status.backlog_seconds)
    most = status.config.rules.max_judged_loss
    page.add("max_judged_loss", "The most loss that one judged observation can incur.", labels, most)
    for alpha in status.config.alphas:
        page.add("target_risk", "Alpha, as a number.", labels | {"alpha": f"{alpha:f}"}, float(alpha))
    live = status.live_model
    for model in sorted({live, *(key.model for key in series if key.model is not None)}):
        page.add("model_info", "1 for the live model, and 0 for the others.", labels | {"model": model}, model == live)
    for key in _exported(series, status.config.max_exported_groups):
        _add_series(page, key, series[key], labels)


def _exported(series: Mapping[SeriesKey, Series], most_groups: int) -> list[SeriesKey]:
    """Every pooled window, and of each model's groups the earliest seen, as far as they have been committed."""
    exported = []
    groups = defaultdict(list)
    for key in series:
        if key.group is None:
            exported.append(key)
        else:
            groups[key.model].append(key)
    for keys in groups.values():
        exported += heapq.nsmallest(most_groups, keys, key=lambda key: series[key].serial)
    return [key for key in exported if series[key].is_shown]


def _add_series(page: _Page, key: SeriesKey, series: Series, labels: Labels) -> None:
    prefix = ""
    if key.model is not None:
        prefix += "model_"
        labels = labels | {"model": key.model}
    if key.group is not None:
        prefix += "group_"
        labels = labels | {"group": key.group}
    for field in series.fields:
        row, label_values = split_field(field)
        assert row is not None, f"{field} is not in the table of published fields"
        if row.metric:
            own_labels = dict(zip(row.labels, label_values, strict=True)) | _text_labels(field, series)
            page.add(prefix + row.metric, row.meaning, labels | own_labels, _value(row, field, series))


def _text_labels(field: str, series: Series) -> Labels:
    """A field that holds text becomes labels of a series whose value is 1."""
    text = str(series.fields[field])
    if field == "health":
        cause = series.fields.get("health_cause")
        return {"state": text} | ({"cause": str(cause)} if cause else {})
    if field == "verdict":
        return {"verdict": text}
    if field == "main":
        return dict(zip(("method", "alpha"), text.split(":"), strict=True))
    return {}


def _value(row: PublishedField, field: str, series: Series) -> float:
    if row.is_counter:
        return series.own(field)
    value = series.fields[field]
    if field == "status":
        return value == "ok"
    return 1 if isinstance(value, str) else value
