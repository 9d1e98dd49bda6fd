"""The models of one calibrator: which there are, which is live, whose an event is, and how the others compare."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, final

from cpstream import codec
from cpstream.config import CalibratorConfig
from cpstream.core.changes import Changes
from cpstream.core.model import LONG_AGO, Model, Serials
from cpstream.core.window import Window
from cpstream.events.decoded import Observation
from cpstream.events.kind import TURNED_AWAY
from cpstream.monitors.base import Outcome
from cpstream.schema import StreamId


@final
class Models:
    """There is always a live model. At first it has no name, and the first one that is named takes its place."""

    stored: ClassVar[tuple[str, ...]] = (
        "all",
        "live_serial",
        "promoted_at",
        "previous",
        "verdict",
        "serials",
        "last_epoch",
    )

    def __init__(self, config: CalibratorConfig, now: float) -> None:
        self._config = config
        self._most: int = config.max_models
        self._main = config.main_key
        self.serials = Serials()
        self.last_epoch = 1
        self.is_single = self._most == 1
        """Whether all models' events share one set of windows."""
        self.live = Model(config, self.serials, "", 1, Window(config, 0, None, 0, now))
        self.live_serial = 0
        self.all = [self.live]
        """Oldest first."""
        self.promoted_at: StreamId = (0, 0)
        """The stream ID at which the live model last took over from another."""
        self.previous = ""
        """The name of that other, unless the take-over was itself a roll-back."""
        self.verdict = ""
        """The live model's against that other, as it stood then."""

    def find(self, name: str | None) -> Model | None:
        """The model of that name, or for None the live one."""
        if name is None:
            return self.live
        for model in self.all:
            if model.name == name:
                return model
        return None

    def for_event(self, name: str | None) -> Model | None:
        """The model that takes an event which names this one, if it has windows already."""
        if self.is_single and not self.live.name:
            return self.live
        return self.find(name)

    def of_epoch(self, epoch: int) -> Model:
        for model in self.all:
            if model.epoch == epoch:
                return model
        raise LookupError(f"no model has the epoch {epoch}")

    def of_window(self, window: Window) -> Model | None:
        """The window's model, unless that has been retired."""
        for model in self.all:
            if model.serial == window.model:
                return model
        return None

    def is_full(self) -> bool:
        return len(self.all) >= self._most

    def idlest(self) -> Model | None:
        """The model, other than the live one, that has gone longest without an event."""
        others = [model for model in self.all if model is not self.live]
        return min(others, key=lambda model: model.active_at, default=None)

    def can_make_room(self, clock: float) -> bool:
        """Whether a new model would find room, or one that has been idle for long enough to be retired."""
        if not self.is_full():
            return True
        idlest = self.idlest()
        return idlest is not None and clock - idlest.active_at >= self._config.retire_after - 1e-6

    def create(self, name: str, clock: float) -> Model:
        """Make a model, for which there must be room."""
        if self.live.active_at == LONG_AGO:
            model = self.live
            model.name = name
        else:
            serial = self.serials.new()
            pooled = Window(self._config, serial, None, serial, clock)
            model = Model(self._config, self.serials, name, self.new_epoch(), pooled)
            self.all.append(model)
        model.active_at = clock
        return model

    def new_epoch(self) -> int:
        self.last_epoch += 1
        return self.last_epoch

    def observe(self, model: Model, observation: Observation, changes: Changes) -> Outcome:
        """Give an observation to its model, and to the comparisons that the model is a side of."""
        outcome = model.observe(observation, changes)
        if observation.is_holdout or len(self.all) == 1:
            return outcome
        if model is not self.live and "collapsed" in model.pooled.health.incidents:
            model.comparisons.clear()  # since a label that has leaked would pass for a low loss
            return outcome
        for challenger in self.all:
            if challenger is not self.live and (model is challenger or model is self.live):
                self._compare(challenger, model, observation, outcome)
                if model is self.live and model.pooled.health.just_closed is not None:
                    challenger.comparisons[self._main].close_period()
                    changes.windows[challenger.pooled] = None
        return outcome

    def note_rejected(self, model: Model) -> None:
        """An event of this model can't be used. A model that fails on its hardest cases must not look better for it."""
        for challenger in self.all:
            if challenger is not self.live and (model is challenger or model is self.live):
                comparison = challenger.comparisons[self._main]
                (comparison.live_closed if model is self.live else comparison.own_closed).rejected += 1

    def restart_comparisons(self, changes: Changes) -> None:
        for model in self.all:
            model.comparisons.clear()
            changes.windows[model.pooled] = None

    def make_live(self, model: Model, stream_id: StreamId) -> None:
        self.verdict = str(model.comparisons[self._main].fields(self._config.confidence)["verdict"])
        self.previous = "" if model.name == self.previous else self.live.name
        if model.measure == self.live.measure or not model.measure:
            model.pooled.health.take_over_from(self.live.pooled.health)
        self.live = model
        self.live_serial = model.serial
        self.promoted_at = stream_id

    def restore(self, record: Mapping[str, Any], windows: Sequence[Window]) -> None:
        """Replace the models with those of a stored record, and give each its windows."""
        pooled = {window.serial: window for window in windows if window.group is None}
        self.all = [Model(self._config, self.serials, "", 0, pooled[model["serial"]]) for model in record["all"]]
        codec.fill(self, record)
        in_order = sorted(windows, key=lambda window: window.serial)
        for model in self.all:
            model.groups = {
                window.group: window for window in in_order if window.group and window.model == model.serial
            }
            model.watch_groups()
            for main in model.comparisons.keys() - {self._main}:
                del model.comparisons[main]
            if model.serial == self.live_serial:
                self.live = model

    def _compare(self, challenger: Model, model: Model, observation: Observation, outcome: Outcome) -> None:
        """`model` is the challenger or the live one."""
        pooled = model.pooled
        main = pooled.engine.targets.main
        by, loss = pooled.kind.model_loss(observation, outcome.thresholds[main], pooled.health.periods.main_alpha)
        if by == TURNED_AWAY and min(len(challenger.pooled), len(self.live.pooled)) < pooled.size:
            return
        side = challenger.comparisons[self._main].side(by, model is self.live)
        if side is not None:
            side.add(loss, outcome.losses[main], outcome.sizes[main], observation.weight)
