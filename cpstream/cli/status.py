"""`cpstream status`."""

import json
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

import click
from rich.console import Console, RenderableType
from rich.live import Live
from rich.text import Text

from cpstream.cli.options import Redis, json_option, option, redis_options, warn
from cpstream.client import reports, sentences
from cpstream.client.reports import Report, group_cells
from cpstream.client.state import Target, View
from cpstream.errors import NotFound, Unavailable
from cpstream.schema import plain_alpha, spell
from cpstream.wording import aligned, meaning_of, number, printable


@click.command()
@click.argument("name", required=False)
@option("--groups", "of_groups", is_flag=True, help="Rank the groups of NAME, the worst first.")
@option("--all", "of_all", is_flag=True, help="Show every model, method and alpha, with its lifetime risk.")
@option("--watch", is_flag=True, help="Keep it up to date until Ctrl-C. With --json, print a line a second.")
@json_option
@redis_options
def status(name: str | None, of_groups: bool, of_all: bool, watch: bool, as_json: bool, redis: Redis) -> None:
    """Show each calibrator's health on one line, the worst first. With NAME, explain that one."""
    if of_groups and (name is None or of_all):
        raise click.UsageError("--groups needs a calibrator's NAME, and does not go with --all")

    def shown() -> RenderableType:
        if name is None:
            found = reports.in_detail(redis.server, redis.prefix)
        else:
            found = {
                name: reports.in_full(redis.server, redis.keys(name), of_groups, not (of_groups or of_all or as_json))
            }
        if as_json:
            return json.dumps({name: report.as_json(of_groups) for name, report in found.items()})
        if not found:
            return Text("No worker has taken a calibrator here yet.")
        if of_all:
            return every_method(found)
        if name is None:
            return calibrators(found)
        if of_groups:
            return groups(found[name]) if found[name].groups else Text(f"{name} has no groups.")
        return Text("\n\n".join(printable(paragraph.text) for paragraph in sentences.status(found[name])))

    console = new_console()
    with suppress(KeyboardInterrupt):
        unread = reports.unread_streams(redis.server, redis.prefix) if name is None else ""
        if unread and as_json:
            warn(unread)
        elif unread:
            click.echo(unread)
        if watch and console.is_terminal and not as_json:
            _watch(console, shown)
        while True:
            if as_json:
                click.echo(shown())
            else:
                console.print(shown())
            if not watch:
                break
            time.sleep(1)


def _watch(console: Console, shown: Callable[[], RenderableType]) -> None:
    """Redraw in place until interrupted."""
    with Live(shown(), console=console, auto_refresh=False) as live:
        while True:
            time.sleep(1)
            try:
                live.update(shown(), refresh=True)
            except (Unavailable, NotFound) as error:
                live.update(Text(printable(str(error)), "red"), refresh=True)


# The tables of `status` and of the demo, for a terminal.


_ALARMING = "bold red"
_COUNTS = ("drift_alarms", "budget_alarms", "groups", "pending", "expired", "rejected", "skipped", "missed")
_ABOUT_THE_BOUND = (
    '"window bound" is about the cases now in the window, at that threshold. '
    "It does not bound the risk that a service runs, which is far higher while the errors grow."
)


def new_console() -> Console:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 10_000  # so that a line stays one line, for grep
    return console


def calibrators(reports: Mapping[str, Report]) -> Text:
    """A line for each, the worst first."""
    names = sorted(reports, key=lambda name: reports[name].urgency)
    return _table([{"calibrator": name, **reports[name].cells()} for name in names])


def groups(report: Report) -> Text:
    return _table([{"group": name, **group_cells(group)} for name, group in report.groups.items()])


def every_method(reports: Mapping[str, Report]) -> Text:
    """For each model, a line about its pooled window, and a table of its thresholds with their lifetime figures."""
    parts = []
    for name, report in reports.items():
        for model in (report.current, *report.challengers):
            words = list(_about_the_window(model))
            title = f"{name}, model {model.model}" if model.model else name
            if model is report.current:
                words += _about_the_worker(report)
                title += " (live)" if report.models else ""
            targets = sorted(model.judged, key=lambda target: target[::-1])  # by α, and then by method
            parts.append(Text.assemble((printable(title) + ": ", "bold"), Text(", ").join(words)))
            parts += [_table([_threshold_cells(model, target) for target in targets]), Text()]
    return Text("\n").join([*parts, Text(_ABOUT_THE_BOUND)])


def _table(rows: Sequence[Mapping[str, str]]) -> Text:
    """On a narrow terminal a line wraps."""
    headings, *body = aligned(rows)
    lines = [Text("  ".join(headings.values()), "bold")]
    lines += [Text("  ").join(Text(cell, _style(heading, cell)) for heading, cell in row.items()) for row in body]
    for line in lines:
        line.rstrip()
    return Text("\n").join(lines)


def _style(heading: str, cell: str) -> str:
    if heading == "health":
        meaning = meaning_of(cell.strip())
        if meaning.is_incident:
            return _ALARMING if meaning.is_harm else "yellow"
        return "green" if cell.strip() == "ok" else ""
    if heading == "risk alarms" or (heading == "lifetime risk" and cell.startswith("!")):
        return _ALARMING
    return {"calibrator": "bold", "group": "bold", "": "yellow"}.get(heading, "")


def _threshold_cells(model: View, target: Target) -> dict[str, str]:
    sized = model.judged_sized.get(target)
    alarms = model.risk_alarms.get(target)
    return {
        "method": target[0],
        "threshold": _number(model.thresholds.get(target)),
        "window bound": _number(model.risk_bounds.get(target)),
        "target": f"{plain_alpha(target[1]):f}",
        "lifetime risk": _lifetime_risk(model, target),
        "mean size": _number(model.judged_size[target] / sized if sized else None),
        "accepted": _number(model.accepted.get(target)),
        "risk alarms": spell(alarms) if alarms else "",
    }


def _number(value: float | None) -> str:
    return "" if value is None else number(value)


def _lifetime_risk(model: View, target: Target) -> str:
    """With a mark where chance doesn't explain it."""
    risk = model.lifetime_risk(target)
    if risk is None:
        return ""
    alpha = target[1]
    top = model.max_loss if model.kind == "curve" else 1.0
    chance = 3 * math.sqrt(2 * model.judged[target] * alpha * (top - alpha)) + 3 * top
    return f"! {risk:.4f}" if (risk - alpha) * model.judged[target] > chance else f"{risk:.4f}"


def _words(text: str, is_alarming: bool = False) -> Text:
    return Text(printable(text), _ALARMING if is_alarming else "")


def _about_the_window(model: View) -> Iterator[Text]:
    yield _words(model.health, model.health != "ok")
    yield _words(f"n {model.n}" + ("" if model.effective_n is None else f" (effective {model.effective_n:.0f})"))
    yield _words(f"events {model.events}")
    if model.mean is not None:
        yield _words(f"mean loss {number(model.mean)}")
    if model.lplus_bound is not None:
        budget = "" if model.budget is None else f" (budget {spell(model.budget)})"
        is_over = model.budget is not None and model.lplus_bound > model.budget
        yield _words(f"L+ bound {number(model.lplus_bound)}{budget}", is_over)
    if model.drifting:
        yield _words("DRIFTING", True)
    elif model.drift_evidence is not None:
        yield _words(f"drift evidence {model.drift_evidence:.2f}")
    if model.group_alarm_at:
        yield _words("a group has raised an alarm", True)
    for field in _COUNTS:
        if model.fields.get(field, "0") != "0":
            yield _words(f"{field.replace('_', ' ')} {model.fields[field]}")


def _about_the_worker(report: Report) -> Iterator[Text]:
    if report.current.lossy_rebuilds:
        yield _words(f"lossy rebuilds {report.current.lossy_rebuilds}", True)
    yield _words(f"backlog {'unknown' if report.backlog is None else report.backlog}")
    yield _words(f"owner {report.owner}") if report.owner else _words(f"NO OWNER for {report.current.age:.0f} s", True)
