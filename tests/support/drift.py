"""Simulations of the drift alarm, for the tests and for the figures in the docs."""

from typing import NamedTuple

import numpy as np

from cpstream import codec
from cpstream.config import CalibratorConfig
from cpstream.containers import Log
from cpstream.monitors.drift import Drift


class Found(NamedTuple):
    """The indexes of the value that raised an alarm, and of the first value after the change."""

    at: int
    change: int


class Watch:
    """A drift alarm, with the log that its window would keep for it."""

    stored = ("log", "drift")

    def __init__(self, seed=0, window=1000, false_alarm_every=1e9):
        self.log = Log(["value"])
        self.config = CalibratorConfig(window=window, false_alarm_every=false_alarm_every)
        self.drift = Drift(self.config, None, 0.0)
        self.drift.seed = seed

    def alarms(self, values):
        found = []
        for index, value in enumerate(values.tolist(), self.log.end):
            if self.drift.observe(index, value, 0.0):
                found.append(Found(index, self.drift.change))
        self.log.extend(values[:, None])
        self.log.forget_before(self.log.end - self.drift.looks_back())
        return found

    def restarted(self):
        """A copy, made from what would be stored."""
        copy = Watch(window=self.config.window, false_alarm_every=self.config.false_alarm_every)
        codec.fill(copy, codec.unpack(codec.pack(self)))
        copy.drift.resume(copy.log, copy.config)
        return copy


def events_between_false_alarms(every, ties, events):
    random = np.random.default_rng(int(every))
    values = (random.random(events) < 0.05).astype(float) if ties else random.normal(size=events)
    return events / max(len(Watch(false_alarm_every=every).alarms(values)), 1)


def delays(healthy, shift, trials):
    """Events until a shift in the mean of normal scores raises an alarm; infinite if 2,000 don't."""
    random, watch, found = np.random.default_rng(healthy), Watch(), []
    assert not watch.alarms(random.normal(size=healthy))
    for _ in range(trials):
        trial = watch.restarted()
        trial.alarms(random.normal(size=random.integers(1000)))  # so that the change falls anywhere in the schedule
        start = trial.log.end
        alarms = trial.alarms(random.normal(shift, size=2000))
        found.append(alarms[0].at + 1 - start if alarms else np.inf)
    return np.array(found)
