"""Drawing graphs, for `replay --plot`.

A `Panel` says what a graph holds, and `draw` puts it on Matplotlib's axes. Matplotlib is an extra, so only a caller
that makes a figure imports it.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpstream._arrays import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Style = Literal["solid", "dashed", "thin", "dots"]

_STYLES: dict[Style, dict[str, Any]] = {
    "solid": {"linewidth": 1.4},
    "dashed": {"linewidth": 1.4, "linestyle": "--"},
    "thin": {"linewidth": 0.5, "alpha": 0.7, "zorder": 1.5},
    "dots": {"linestyle": "", "marker": ".", "markersize": 4, "markeredgewidth": 0, "zorder": 1},
}
# crc often lies on the line of split. The adaptive methods move at every event, and would paint over the others.
_METHOD_STYLES: dict[str, Style] = {"crc": "dashed", "aci": "thin", "pid": "thin", "auto": "thin"}
_MANY = 1000  # dots, beyond which an SVG holds them as an image
_LARGEST = 1e300  # Matplotlib overflows as it lays out an axis much longer than this

GREY = "0.66"


class Line(NamedTuple):
    label: str
    """For the legend, which leaves out a line that has none."""
    x: NDArray[Any]
    y: Floats
    """A NaN leaves a gap. So does +∞, which is also marked along the top."""
    colour: str = "C0"
    style: Style = "solid"


@dataclass
class Panel:
    title: str
    lines: list[Line]
    levels: dict[str, float] = field(default_factory=dict)
    """Targets or budgets, by their labels. Each is a dotted line."""
    from_zero: bool = False
    hides_outliers: bool = False
    """Whether the few most extreme of thousands of values may fall outside, so that they don't flatten the rest."""
    when_empty: str = "no data yet"
    """What to write where no line has a finite value."""


class Course(NamedTuple):
    """How one window fared, at some moments `x`. Where there are several thresholds, each goes by its label."""

    x: Floats
    thresholds: dict[str, Floats]
    values: Line | None
    """What the thresholds are quantiles of."""
    risks: list[Line]
    targets: dict[str, float]
    bounds: dict[str, Floats]
    """Those of L+: on the mean loss for kind `loss`, and otherwise on the risk at each threshold."""
    is_of_losses: bool
    budget: float | None

    def panels(self) -> list[Panel]:
        """The graphs of a replay."""
        values = [self.values] if self.values else []
        empty = "no finite threshold"
        panels = [
            Panel("Threshold", [*lines(self.x, self.thresholds), *values], hides_outliers=True, when_empty=empty),
            Panel("Risk against its target", self.risks, self.targets, from_zero=True, when_empty="no case was judged"),
        ]
        if self.bounds:
            budget = {f"budget {self.budget:g}": self.budget} if self.budget else {}
            about, levels = ("mean loss", budget) if self.is_of_losses else ("risk at each threshold", self.targets)
            empty = "too few events, or losses above max_loss"
            bounds = lines(self.x, self.bounds)
            panels.append(Panel(f"Upper bound on the {about}", bounds, levels, from_zero=True, when_empty=empty))
        return panels


def lines(x: Floats, by_label: dict[str, Floats]) -> list[Line]:
    """One in each colour. Where there are several, a label that starts with a method's name picks its style."""
    styles = _METHOD_STYLES if len(by_label) > 1 else {}
    return [
        Line(label, x, y, f"C{index}", styles.get(label.partition(":")[0], "solid"))
        for index, (label, y) in enumerate(by_label.items())
    ]


def draw(axes: "Axes", panel: Panel) -> None:
    """All but the title and the legend, whose places are the caller's choice."""
    finite = []
    for line in panel.lines:
        y = np.where(np.abs(line.y) <= _LARGEST, line.y, np.nan)
        finite.append(y[~np.isnan(y)])
        [drawn] = axes.plot(line.x, y, color=line.colour, label=line.label, **_STYLES[line.style])
        if line.style == "dots":
            drawn.set_rasterized(len(y) > _MANY)
        elif _alone(y).any():
            drawn.set(marker=".", markevery=_alone(y))
    for label, level in panel.levels.items():
        axes.axhline(level, color="k", linewidth=1, linestyle=":", label=label)
    _mark_infinities(axes, panel)

    values = np.concatenate([[], *finite])
    if not len(values):
        write(axes, 0.5, 0.6, panel.when_empty, transform=axes.transAxes, ha="center", color="0.3")
    _set_range(axes, panel, values)


def write(axes: "Axes", x: Any, y: float, text: str, **style: Any) -> None:
    """Write text as it is. Matplotlib would otherwise take what is between two `$` for a formula."""
    axes.text(x, y, text, parse_math=False, **style)


def moving_risk(judged: Floats, losses: Floats, back: int) -> Floats:
    """The mean loss over the last `back` steps, from running totals. It has `back` fewer items than they do.

    >>> moving_risk(np.array([0.0, 10, 20, 20, 20]), np.array([0.0, 1, 4, 4, 4]), back=2).tolist()
    [0.2, 0.3, nan]
    """
    cases = judged[back:] - judged[:-back]
    risk: Floats = (losses[back:] - losses[:-back]) / np.where(cases > 0, cases, np.nan)
    return risk


def _alone(y: Floats) -> NDArray[np.bool_]:
    """The points that have a gap on both sides, which a line would not show."""
    has_value = np.pad(~np.isnan(y), 1)
    alone: NDArray[np.bool_] = has_value[1:-1] & ~has_value[:-2] & ~has_value[2:]
    return alone


def _mark_infinities(axes: "Axes", panel: Panel) -> None:
    label = "+∞"
    for line in panel.lines:
        x = line.x[line.y == np.inf]
        if len(x) and line.style != "dots":
            [marks] = axes.plot(x, np.full(len(x), 0.98), "^", transform=axes.get_xaxis_transform(), label=label)
            marks.set(color=line.colour, markersize=4, rasterized=len(x) > _MANY)
            label = ""  # the legend needs it once


def _set_range(axes: "Axes", panel: Panel, values: Floats) -> None:
    """The vertical axis takes in the values and the levels, and leaves room above them for the marks of +∞."""
    shown = list(panel.levels.values())
    if panel.from_zero:
        shown.append(0)
    if len(values) and panel.hides_outliers:
        shown += [np.quantile(values, 0.001, method="lower"), np.quantile(values, 0.998, method="higher")]
    elif len(values):
        shown += [values.min(), values.max()]
    elif not panel.levels:
        axes.set_yticks([])
    low = min(shown, default=0)
    high = max(shown, default=0)
    room = high - low
    if room <= 1e-9 * abs(high):  # a flat line
        room = abs(high) or 1
    axes.set_ylim(low - 0.04 * room, high + 0.15 * room)
