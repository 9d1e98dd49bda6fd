"""The graphs of a window's page, as figures that Plotly draws in the browser."""

import html
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cpstream._arrays import Floats
from cpstream.client.state import View
from cpstream.store.history import Item
from cpstream.wording import printable

Recorded = Mapping[str, str]
Figure = dict[str, Any]

_BLUE, _GREY, _RED, _AMBER, _PURPLE = "#2f7ed8", "#8b949e", "#d9453d", "#d98e04", "#9a5fd6"
_MOST_POINTS = 1500
_MOST_MARKS = 40
_LONGEST_NAME = 16  # characters, in a mark's label
_SMOOTHING = 6  # periods, as in the rule for `missing`
_LAST_TIME = 2.5e11  # where the calendar ends


class Graph(NamedTuple):
    title: str
    figure: Figure
    rows: list[tuple[float, list[float]]]
    """The last points of its lines, for those who can't point at them."""


class _Series:
    """Periods by column. Where they are too many, neighbours are merged."""

    def __init__(self, periods: Sequence[Recorded]) -> None:
        self._periods = periods
        self._starts = np.unique(np.linspace(0, len(periods), _MOST_POINTS, endpoint=False).astype(int))
        ends = self._column("time")
        self.times: Floats = np.maximum.reduceat(ends, self._starts)
        # The time that each stands for, which is since the period before it closed.
        self.lengths = np.diff(self.times, prepend=float(periods[0].get("start", ends[0])))
        pauses = np.minimum.reduceat(np.fmin(self._column("start"), ends), self._starts)[1:] - self.times[:-1]
        self._gaps = 1 + np.flatnonzero(pauses > max(5 * float(np.median(self.lengths)), 5))

    def total(self, name: str) -> Floats:
        return np.add.reduceat(np.nan_to_num(self._column(name), posinf=math.inf, neginf=-math.inf), self._starts)

    def mean(self, name: str) -> Floats:
        counts = np.add.reduceat(~np.isnan(self._column(name)), self._starts)
        return self.total(name) / np.where(counts, counts, np.nan)

    def line(self, label: str, values: Floats, colour: str, **style: Any) -> Figure:
        """It has a gap wherever the events paused, and wherever a value is infinite."""
        x = np.insert(1000 * self.times, self._gaps, 1000 * self.times[self._gaps - 1])
        y = np.insert(np.where(np.abs(values) <= 1e300, values, np.nan), self._gaps, np.nan)
        mode = "markers" if style.pop("is_dots", False) else "lines+markers" if len(x) < 30 else "lines"
        drawn = {"line": {"color": colour, "width": 1.8, **style}, "marker": {"color": colour, "size": 3.5}}
        return {
            "name": label,
            "x": x.round().tolist(),
            "y": [float(f"{each:.6g}") for each in y],
            "mode": mode,
            **drawn,
        }

    def _column(self, name: str) -> Floats:
        """Each period's `threshold` is that of the main method of its own time."""
        return np.array([float(entry.get(_field(entry, name), "nan")) for entry in self._periods])


def _field(entry: Recorded, name: str) -> str:
    return f"threshold:{entry.get('main')}" if name == "threshold" else name


def graphs(
    periods: Sequence[Recorded], incidents: Sequence[Item], changes: Sequence[Recorded], window: View, span: list[float]
) -> list[Graph]:
    """`span` is the first and the last time to show. A graph that would be empty is left out."""
    as_now = {"main": window.fields["main"], "target": str(window.risk_target)}  # for entries that don't say
    periods = [as_now | dict(entry) for entry in periods if 0 <= float(entry["time"]) < _LAST_TIME]
    if not periods:
        return []
    series = _Series(periods)
    thresholds = series.mean("threshold")
    risks = series.mean("risk")
    per_minute = 60 / np.maximum(series.lengths, 1e-3)
    dotted = {"dash": "dot", "shape": "vh"}
    panels = {
        "Share of cases that went wrong": [
            series.line("one period", risks, _GREY, is_dots=True),
            series.line(f"mean of {_SMOOTHING}", _moving_mean(risks, series.total("judged")), _BLUE),
            series.line("allowed", series.mean("target"), _RED, **dotted),
        ],
        "Mean loss" if window.kind in ("loss", "decision") else "Mean error": [
            series.line("one period", series.mean("mean"), _BLUE),
            series.line("L+ bound", series.mean("lplus_bound"), _GREY),
            series.line("bound with proxies", series.mean("proxy_bound"), _PURPLE),
            series.line("budget", series.mean("budget"), _RED, **dotted),
        ],
        "Threshold": [
            series.line("published", thresholds, _BLUE),
            series.line("served", series.mean("served"), _AMBER),
        ],
        "Size of the sets": [series.line("one period", series.mean("size"), _BLUE)],
        "Events a minute": [
            series.line(label, series.total(name) * per_minute, colour)
            for name, label, colour in (
                ("cases", "used", _BLUE),
                ("unused", "not used", _RED),
                ("unlabelled", "no label", _AMBER),
            )
            if series.total(name).any()
        ],
    }
    marks = _marks(incidents, changes, span)
    found = []
    for title, lines in panels.items():
        lines = [line for line in lines if not np.isnan(line["y"]).all()]
        axis = _axis(lines, is_share=title.startswith("Share") and window.kind != "curve")
        if title == "Threshold" and np.isposinf(thresholds).any():
            top = np.where(np.isposinf(thresholds), 0.97 * axis["range"][1], np.nan)
            lines.append(series.line("+∞", top, _RED, is_dots=True) | {"hovertemplate": "+∞<extra></extra>"})
        if lines:
            layout = {"xaxis": {"type": "date", "range": [1000 * end for end in span]}, "yaxis": axis, **marks}
            found.append(Graph(title, {"data": lines, "layout": layout}, _last_points(lines)))
    return found


def _moving_mean(risks: Floats, weights: Floats) -> Floats:
    def recent(values: Floats) -> Floats:
        return np.convolve(np.nan_to_num(values), np.ones(_SMOOTHING))[: len(values)]

    return recent(risks * weights) / np.where(recent(weights) > 0, recent(weights), np.nan)


def _axis(lines: Sequence[Figure], is_share: bool) -> Figure:
    """A few values that are far beyond all the others go off the scale, so that they don't flatten the rest."""
    values = np.array([value for line in lines for value in line["y"] if not math.isnan(value)] or [0.0])
    usual = np.quantile(np.abs(values), 0.8)
    shown = values[np.abs(values) <= 20 * usual] if usual else values
    low, high = min(float(shown.min()), 0.0), max(float(shown.max()), 0.0)
    room = high - low or 1.0
    formats = {"tickformat": ".2~%", "hoverformat": ".1%"} if is_share else {"hoverformat": ",.5~r"}
    return {"range": [low - 0.03 * room, high + 0.08 * room], **formats}


def _marks(incidents: Sequence[Item], changes: Sequence[Recorded], span: list[float]) -> Figure:
    """Incidents are shaded from their onsets, and what people did is a dashed line."""
    start, end = span
    shapes: list[Figure] = []
    labels = []
    for item in [item for item in incidents if item.end > start and float(item.entry["onset"]) < end][-_MOST_MARKS:]:
        onset = max(float(item.entry["onset"]), start)
        shapes.append(
            {
                "type": "rect",
                "x0": onset,
                "x1": min(item.end, end),
                "fillcolor": _RED,
                "opacity": 0.12,
                "line": {"width": 0},
            }
        )
        labels.append((onset, item.entry["health"], _RED))
    for change in [change for change in changes if start <= float(change["time"]) <= end][-_MOST_MARKS:]:
        time = float(change["time"])
        shapes.append({"type": "line", "x0": time, "x1": time, "line": {"color": _PURPLE, "dash": "dash", "width": 1}})
        labels.append(
            (time, f"{_short(change['model'])} promoted" if change["type"] == "promotion" else change["type"], _PURPLE)
        )

    annotations = []
    free_from = -math.inf
    for time, text, colour in sorted(labels):  # where they would overlap, the earliest is the likeliest cause
        if time >= free_from:
            anchor = "right" if time > start + 0.7 * (end - start) else "left"
            place = {
                "x": 1000 * time,
                "y": 1,
                "yref": "paper",
                "xanchor": anchor,
                "yanchor": "bottom",
                "showarrow": False,
            }
            plain = html.escape(text, quote=False).replace("$", "&#36;")  # or Plotly would take it for HTML or TeX
            annotations.append({"text": plain, "font": {"color": colour}, **place})
            free_from = math.inf if anchor == "right" else time + 0.05 * len(text) * (end - start)
    full_height = {"y0": 0, "y1": 1, "yref": "paper", "layer": "below"}
    return {
        "shapes": [shape | full_height | {edge: 1000 * shape[edge] for edge in ("x0", "x1")} for shape in shapes],
        "annotations": annotations,
    }


def _last_points(lines: Sequence[Figure], count: int = 20) -> list[tuple[float, list[float]]]:
    points = [(x / 1000, values) for x, *values in zip(lines[0]["x"], *(line["y"] for line in lines), strict=True)]
    return [point for point in points if not np.isnan(point[1]).all()][: -count - 1 : -1]


def _short(name: str) -> str:
    shown = printable(name)
    return shown if len(shown) <= _LONGEST_NAME else shown[: _LONGEST_NAME - 1] + "…"
