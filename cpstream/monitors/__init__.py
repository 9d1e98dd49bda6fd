"""The monitors, each of which watches one window. To add one, write a subclass of `Monitor` and list it here."""

from cpstream.monitors.base import Monitor
from cpstream.monitors.drift import Drift
from cpstream.monitors.feed import Feed
from cpstream.monitors.health import Health
from cpstream.monitors.labels import LateLabels
from cpstream.monitors.proxies import Proxies
from cpstream.monitors.risk import BudgetAlarm, RiskAlarm
from cpstream.monitors.scoreboard import Holdout, Scoreboard
from cpstream.monitors.shift import Shift
from cpstream.monitors.timeline import Timeline

MONITORS: list[type[Monitor]] = [
    Scoreboard,
    RiskAlarm,
    BudgetAlarm,
    Drift,
    Holdout,
    Health,
    Feed,
    LateLabels,
    Shift,
    Proxies,
    Timeline,
]
"""In the order in which they are shown each observation."""
