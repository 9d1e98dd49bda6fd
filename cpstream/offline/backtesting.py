"""How each threshold fared over a run of events: `cpstream.backtest` for a table, and `replay` for a file."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cpstream._arrays import Floats, Ints, Objects
from cpstream.client.explanation import comparison
from cpstream.client.state import Target, View
from cpstream.methods.base import AdaptiveMethod
from cpstream.offline.calibrator import Calibrator, Errors
from cpstream.offline.tally import Tallies
from cpstream.schema.wording import aligned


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

    Each array has an item for each observation, in the order in which they were judged. Where every row of the table
    is one observation, the arrays line up with the table.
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

    def __repr__(self) -> str:
        lines = [*as_text(merged(self)), *self.comparisons, *self.caveats]
        return "\n".join(lines) or "No observation was judged."


def backtest(table: Any, /, *, errors: Errors = "raise", **settings: Any) -> Backtest:
    """Run a new `Calibrator` over a table of events, oldest first, and say how its thresholds would have fared.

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
    has_delay = config.label_lag or (config.label_timeout is not None and tallies.has_tickets)
    if flattered and summary and not has_delay:
        caveats.append(f"Each label came with no delay, which flatters {flattered}. If yours come late, set label_lag.")

    models = calibrator._feeder.core.models
    challengers = [calibrator._hash(None, model) for model in models.all if model is not models.live]

    def column(name: str) -> Floats:
        return tallies.rows.column(name, 0, tallies.rows.end).copy()

    return Backtest(
        summary=summary,
        thresholds={target: column(key) for target, key in calibrator._keys.items()},
        group_thresholds={target: column(f"group {key}") for target, key in calibrator._keys.items()},
        rows=column("row").astype(np.int64),
        values=column("value"),
        models=np.array(tallies.models, dtype=object),
        calibrator=calibrator,
        details=details,
        caveats=caveats,
        comparisons=[comparison(View.parse("", fields), models.live.name) for fields in challengers],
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
