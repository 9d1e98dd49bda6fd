"""The graphs on a calibrator's page. They follow whichever model was live at each time, as its services did."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from datetime import UTC
from itertools import groupby
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cpstream import plots
from cpstream._arrays import Floats
from cpstream.client.state import View, target_text
from cpstream.plots import Course, Line, Panel
from cpstream.schema import plain_alpha
from cpstream.store import history
from cpstream.wording import meaning_of, printable

Recorded = Mapping[str, str]

_RED = "#c62828"
_PURPLE = "#7b3fb3"
_MOST_MARKS = 40
_LONGEST_NAME = 16  # characters, in a mark's label
_LABEL_WIDTH = 0.023  # of one character, as a share of the axes' width
_SMOOTHING = 6  # periods at least, as in the rule for `missing`
_DAY = 86_400
_LAST_TIME = 2.5e11  # Matplotlib's calendar ends in the year 9999


class Graph(NamedTuple):
    title: str
    svg: bytes


class Mark(NamedTuple):
    """A moment, which is a vertical line on every graph."""

    time: float
    label: str
    colour: str


def graphs(periods: Sequence[Recorded], changes: Sequence[Recorded], current: View) -> list[Graph]:
    """There must be at least one period. Matplotlib has global settings, so only one thread may call this at a time."""
    start = _time(periods[0])
    shown = [mark for mark in marks(changes, current) if start <= mark.time < _LAST_TIME][-_MOST_MARKS:]
    end = max([_time(periods[-1]), *(mark.time for mark in shown)])
    margin = max(0.02 * (end - start), 1)
    limits = (start - margin, end + margin)
    spans = incidents(periods)
    return [Graph(panel.title, _svg(panel, shown, spans, limits)) for panel in panels(periods, current)]


def panels(periods: Sequence[Recorded], current: View) -> list[Panel]:
    days = _column(periods, "time") / _DAY
    main = target_text(current.main)
    means = Line("period's mean", days, _column(periods, "mean"), plots.GREY, "dots")
    risks = _column(periods, "risk")
    back = max(_SMOOTHING, len(periods) // 50)
    smooth = Line(f"mean of {back}", days, _moving_risk(_column(periods, "judged"), risks, back))
    course = Course(
        x=days,
        thresholds={main: _column(periods, f"threshold:{main}")},
        values=means if current.kind in ("score", "loss") else None,  # other kinds' are not on the threshold's scale
        risks=[smooth, Line("one period", days, risks, plots.GREY, "dots")],
        targets={f"target {plain_alpha(current.risk_target):f}": current.risk_target},
        bounds={"L+ bound": _column(periods, "lplus_bound")} if current.kind == "loss" else {},
        is_of_losses=current.kind == "loss",
        budget=current.budget,
        sizes=_column(periods, "size"),
    )
    return course.panels()


def marks(changes: Sequence[Recorded], current: View) -> list[Mark]:
    """The onsets of incidents, and what people did, in order of time."""
    found = []
    opened = [change for change in changes if change["type"] == "incident"]
    for incident in history.of_the_live_model(opened, changes, current.fields):
        found.append(Mark(float(incident["onset"]), _whose(incident) + incident["health"], _RED))
    for change in changes:
        if change["type"] == "promotion":
            found.append(Mark(_time(change), f"{_short(change['model'])} promoted", _PURPLE))
        elif change["type"] in ("reset", "rebuild", "settings"):
            found.append(Mark(_time(change), _whose(change) + change["type"], _PURPLE))
    return sorted(found)


def incidents(periods: Sequence[Recorded]) -> list[tuple[float, float]]:
    """The spans of time in which the pooled window was in an incident. The last may have no end."""
    starts = []
    for is_incident, run in groupby(periods, lambda period: meaning_of(period["health"]).is_incident):
        starts.append((_time(next(run)), is_incident))
    ends = [*(start for start, _ in starts[1:]), math.inf]
    return [(start, end) for (start, is_incident), end in zip(starts, ends, strict=True) if is_incident]


def _svg(
    panel: Panel, marks: Sequence[Mark], spans: Sequence[tuple[float, float]], limits: tuple[float, float]
) -> bytes:
    """Small enough to read on a phone. The margins are fixed, so that the graphs' times line up."""
    figure = Figure(figsize=(4.5, 2.8))
    axes = figure.add_axes((0.14, 0.23, 0.79, 0.68))
    plots.draw(axes, panel)
    for start, end in spans:
        axes.axvspan(start / _DAY, min(end, limits[1]) / _DAY, color=_RED, alpha=0.1, linewidth=0, zorder=0)
    _draw_marks(axes, marks, limits)

    axes.set_xlim(limits[0] / _DAY, limits[1] / _DAY)
    locator = dates.AutoDateLocator(tz=UTC, minticks=2, maxticks=6)
    axes.xaxis.set_major_locator(locator)
    formats = ["%Y", "%b", "%b %d", "%H:%M", "%H:%M", "%H:%M:%S"]
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, UTC, formats, show_offset=False))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)
    spacing = {"handlelength": 1.2, "handletextpad": 0.4, "columnspacing": 0.8}
    figure.legend(loc="lower center", ncols=4, frameon=False, fontsize=9.5, markerscale=1.5, **spacing)

    file = io.BytesIO()
    # Text stays text, which the browser draws in its own fonts. So a glyph that Matplotlib's font lacks is no matter.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(file, format="svg", dpi=200, metadata={"Date": None})
    return file.getvalue()


def _draw_marks(axes: Axes, marks: Sequence[Mark], limits: tuple[float, float]) -> None:
    """Where labels would overlap, the earliest is kept, since it is the likeliest cause of the others."""
    free_from = 0.0
    for mark in marks:
        axes.axvline(mark.time / _DAY, color=mark.colour, linewidth=0.9, linestyle="--", zorder=0.5)
        width = len(mark.label) * _LABEL_WIDTH
        middle = (mark.time - limits[0]) / (limits[1] - limits[0])
        left = min(max(middle - width / 2, 0), 1 - width)
        if left >= free_from:
            plots.write(
                axes, left + width / 2, 1.02, mark.label, transform=axes.transAxes, color=mark.colour, ha="center"
            )
            free_from = left + width + _LABEL_WIDTH


def _moving_risk(judged: Floats, risks: Floats, back: int) -> Floats:
    """At each period, over the last `back`, or over as many as there have been."""
    before = np.zeros(back)
    total_judged = np.append(before, np.cumsum(judged))
    total_losses = np.append(before, np.nancumsum(judged * risks))
    return plots.moving_risk(total_judged, total_losses, back)


def _whose(change: Recorded) -> str:
    return f"{_short(change['group'])}: " if "group" in change else ""


def _short(name: str) -> str:
    shown = printable(name)
    return shown if len(shown) <= _LONGEST_NAME else shown[: _LONGEST_NAME - 1] + "…"


def _column(periods: Sequence[Recorded], name: str) -> Floats:
    return np.array([float(entry.get(name, "nan")) for entry in periods])


def _time(entry: Recorded) -> float:
    return float(entry["time"])
