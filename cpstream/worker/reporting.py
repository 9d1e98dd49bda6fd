"""What a runner tells people: log lines, and the series that scrapes see."""

import logging
import math
import time
from collections.abc import Hashable, Iterable, Sequence

from cpstream.config import CalibratorConfig
from cpstream.core.changes import RETIMED, Changes
from cpstream.core.core import Core
from cpstream.core.snapshot import calibrator_fields, model_fields
from cpstream.monitors.base import Change
from cpstream.schema import Fields, parse_id, spell_id
from cpstream.store import history
from cpstream.store.keys import Keys
from cpstream.store.lease import Lease
from cpstream.store.loading import Loaded
from cpstream.store.publisher import Published
from cpstream.store.stream import Reading
from cpstream.worker.batch import Rejection
from cpstream.worker.metrics import OWN_FIELDS, CalibratorStatus, SeriesKey

logger = logging.getLogger(__name__)

_HOUR = 3600
_MOST_LOGGED = 100  # changes other than alarms, for one commit
_ALARMS = {
    "drift_alarm": "the scores no longer look exchangeable",
    "risk_alarm": "the loss at the threshold is above its target",
    "budget_alarm": "the mean loss is above the budget",
}


class ThrottledLog:
    """Log lines for conditions that last or repeat. Any thread may use it: at worst, two say one thing at once."""

    def __init__(self) -> None:
        self._said: dict[Hashable, float] = {}

    def warn(
        self, topic: Hashable, message: str, again_after: float = math.inf, trace: bool | BaseException = False
    ) -> None:
        now = time.monotonic()
        if topic not in self._said or now - self._said[topic] >= again_after:
            self._said[topic] = now
            logger.warning("%s", message, exc_info=trace)

    def over(self, topic: Hashable) -> bool:
        """The condition has ended. Returns whether it had been reported."""
        return self._said.pop(topic, None) is not None


class Reporter:
    """For one calibrator, while this worker owns it. What may repeat is logged at most once a minute."""

    def __init__(self, keys: Keys, core: Core, config: CalibratorConfig, log: ThrottledLog) -> None:
        self._keys = keys
        self._name = keys.name
        self._core = core
        self._config = config
        self._log = log
        self._status = CalibratorStatus(config)
        self._names = self._model_names()  # of the models whose series are shown

    def start(self, status: CalibratorStatus, loaded: Loaded, lease: Lease, worker: str) -> None:
        """Report through `status` from now on, beginning with what was loaded."""
        why = loaded.rebuilding
        if why and why.damage:
            logger.error("%s: the stored state is damaged: %s; %s", self._name, why.damage, why.remedy)
        elif why:
            logger.info("%s: a rebuild was asked for; %s", self._name, why.remedy)
        for note in loaded.notes:
            logger.warning("%s: %s", self._name, note)
        self._status = status
        if why:
            status.hide()
        else:
            status.resume(self._totals(), loaded.writer == worker)
        status.config = self._config
        status.is_owned = lambda: lease.held
        status.heartbeat_at = lambda: lease.heartbeat_at

    def caught_up(self) -> None:
        """A rebuild has. The entries that it read again are not counted again."""
        self._status.resume(self._totals(), last_commit_was_ours=False)
        self._names = self._model_names()

    def read(self, reading: Reading, cursor: str) -> None:
        self._status.backlog_entries = reading.backlog
        self._status.backlog_seconds = 0.0
        if reading.backlog:
            self._status.backlog_seconds = max(reading.now - parse_id(cursor)[0] / 1000, 0.0)
        if reading.missed:
            self._warn("missed", f"{reading.missed} entries were removed before they were read")

    def applied(self, rejections: Sequence[Rejection], hints: set[str], now: float) -> None:
        """The core has taken a batch."""
        core = self._core
        for hint in hints:
            self._log.warn((self._name, hint), f"{self._name}: {hint}")
        if rejections:
            last = rejections[-1]
            self._warn("rejected", f"rejected {spell_id(last.id)}: {last.problem.detail}; see {self._keys.rejected}")
        if core.changes.retimed:
            self._warn("retimed", f"{core.changes.retimed} events {RETIMED}")
        if core.clock > now + _HOUR and (self._config.max_age or self._config.label_timeout):
            advice = "nothing ages until then; delete the stream and run `cpstream reset`"
            self._warn("future", f"a stream ID is far ahead of the Redis clock, and {advice}", _HOUR)
        if len(core.models.all) > 1 and not core.models.live.name:
            effect = "events that name a model go to windows of their own"
            advice = "`cpstream promote` makes one of those live"
            self._warn("unnamed", f"the live model has no name, so {effect}; {advice}", _HOUR)

    def committed(self, changes: Changes, published: Sequence[Published]) -> None:
        """Show what has landed, and log its changes."""
        status = self._status
        if status.failed_by is not None and (self._core.last_id >= status.failed_by or not status.backlog_entries):
            status.failed_by = None
        self._remove_old_series(changes)
        status.live_model = self._core.models.live.name
        for window in published:
            for key in self._keys_of(window.model, window.group):
                status.show(key, window.serial, window.fields, window.model)
            if self._config.max_weight is not None and window.fields["n"] == self._config.window:
                self._check_weights(window)
        status.show(OWN_FIELDS, 0, calibrator_fields(self._core), "")
        self._log_changes(changes.records)

    def _check_weights(self, window: Published) -> None:
        """Warn of a full window whose weights leave it too small. The settings' own warnings cover any other cause."""
        config = self._config
        for method in config.targets.methods:
            needs = int(window.fields["needs:" + method.key])
            if not method.needs <= config.window < needs:
                continue
            whose = "the full window"
            if window.group is not None:
                whose += f" of group {window.group!r}"
            if window.model:
                whose += f" of model {window.model!r}"
            problem = f"{whose} gives {method.name} no finite threshold at alpha {method.alpha:f}"
            cause = f"with weights like its own and a max_weight of {config.max_weight:g}"
            advice = f"that needs a window of about {needs}, not {config.window}"
            topic = "weights" if window.group is None else "weights of a group"
            self._warn(f"{topic} {method.key}", f"{problem}: {cause}, {advice}", _HOUR)

    def _totals(self) -> dict[SeriesKey, tuple[int, Fields]]:
        """For each series, its window's serial and lifetime counters."""
        totals = {OWN_FIELDS: (0, calibrator_fields(self._core))}
        for model in self._core.models.all:
            for window in model.windows():
                fields = window.totals()
                if window.group is None:
                    fields |= model_fields(model)
                for key in self._keys_of(model.name, window.group):
                    totals[key] = (window.serial, fields)
        return totals

    def _remove_old_series(self, changes: Changes) -> None:
        status = self._status
        for window in changes.removed:
            for model in (None, self._names.get(window.model)):
                status.remove_window(SeriesKey(model, window.group), window.serial)
        if changes.switched:
            live_groups = self._core.models.live.groups
            groups = [key for key in status.series if key.model is None and key.group is not None]
            status.remove(key for key in groups if key.group not in live_groups)
        names = self._model_names()
        if names != self._names:
            status.remove([key for key in status.series if key.model not in (None, *names.values())])
            self._names = names

    def _model_names(self) -> dict[int, str]:
        """By the serial of each one's pooled window."""
        return {model.serial: model.name for model in self._core.models.all}

    def _keys_of(self, model: str, group: str | None) -> list[SeriesKey]:
        keys = []
        if model == self._core.models.live.name:
            keys.append(SeriesKey(None, group))
        if not self._core.models.is_single:
            keys.append(SeriesKey(model, group))
        return keys

    def _log_changes(self, changes: Iterable[Change]) -> None:
        """One entry can make thousands, so a line is made only for those that will be shown."""
        others = []
        alarms: dict[str, Change] = {}
        for change in changes:
            if change.type in _ALARMS:
                alarms.setdefault(self._topic_of(change), change)
            else:
                others.append(change)
        if len(others) > _MOST_LOGGED:
            logger.info("%s: %d earlier changes are in `cpstream history`", self._name, len(others) - _MOST_LOGGED)
        for change in others[-_MOST_LOGGED:]:
            level = logging.WARNING if change.type == "incident" else logging.INFO
            logger.log(level, "%s: %s", self._name, history.describe(change.fields()))
        for topic, alarm in alarms.items():
            self._warn(topic, f"{history.describe(alarm.fields())}; {_ALARMS[alarm.type]}")

    def _topic_of(self, alarm: Change) -> str:
        """Groups share a topic, as there may be thousands. Neither they nor other models hide a live one's alarm."""
        if alarm.group:
            return f"{alarm.type} group"
        if alarm.model != self._core.models.live.name:
            return f"{alarm.type} model"
        return f"{alarm.type} {alarm.key}"

    def _warn(self, topic: str, message: str, again_after: float = 60) -> None:
        self._log.warn((self._name, topic), f"{self._name}: {message}", again_after)
