"""The timeline: an entry for each period of a model's pooled window."""

import math
from typing import TYPE_CHECKING, final

from cpstream.config import CalibratorConfig
from cpstream.events.decoded import Observation
from cpstream.monitors.base import Monitor, Outcome
from cpstream.schema import Fields, spell_id

if TYPE_CHECKING:
    from cpstream.core.window import Window


@final
class Timeline(Monitor):
    """It follows `Health`, which cuts the periods. For kind `loss` an entry costs O(n)."""

    name = "timeline"

    @classmethod
    def applies(cls, config: CalibratorConfig, group: str | None) -> bool:
        return group is None and config.timeline > 0

    def entered(self, window: "Window", observation: Observation, outcome: Outcome) -> None:
        period = window.health.just_closed
        if period is None:
            return
        risk = period.risk()
        entry: Fields = {
            "time": window.updated_at,
            "id": spell_id(window.last_id),
            "n": len(window),
            "judged": risk.weight,
            "health": window.health.verdict(window),
        }
        for name, mean in (("risk", risk.mean()), ("mean", period.values.mean()), ("size", period.sizes.mean())):
            if not math.isnan(mean):
                entry[name] = mean
        for key, threshold in window.engine.thresholds().items():
            entry["threshold:" + key] = threshold
        summary = window.kind.summarise(window.engine.values(), window.engine.weights())
        if "lplus_bound" in summary:
            entry["lplus_bound"] = summary["lplus_bound"]
        window.timeline.append(entry)
