"""What a calibrator's state means, in plain sentences, for a terminal or a page to show.

Names of groups and models are users' text, which whoever shows it must escape.
"""

import math
import shlex
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from cpstream.client.reports import Report
from cpstream.client.state import View, target_text
from cpstream.schema import DAY, plain_alpha, spell
from cpstream.wording import counted, duration, failing, figures, moment, number

_GROUPS_NAMED = 3
_SOON = DAY  # seconds after a promotion, within which it is the first suspect
_VERDICT_CAUSES = {
    "rejected": "more of its events are rejected, and those may be its hardest",
    "infinite": "more of its losses are infinite",
    "collapsed": "it is `collapsed`, so its label may have leaked",
}
_COMPARISONS = {"better": "is better than", "undecided": "can't yet be told from", "worse": "is worse than"}


class Paragraph(NamedTuple):
    role: Literal["outdated", "lead", "detail", "advice"]
    text: str


def status(report: Report, window: View | None = None) -> list[Paragraph]:
    """What is promised, how that stands, since when, where, and what to do.

    It is about the whole calibrator, or one `window` of a group or of a model that isn't live.
    """
    current = report.current
    backlog = "unknown" if report.backlog is None else f"{report.backlog:,}"
    paragraphs = [Paragraph(*each) for each in _story(report, window or current) if each[1]]
    if not report.owner:
        trouble = f"No worker has kept it current for {duration(current.age)}, so what follows is out of date."
        advice = f"Start one that has it in its settings, with `cpstream run`. Its backlog is {backlog}."
        return [Paragraph("outdated", f"{trouble} {advice}"), *paragraphs]
    if not report.is_up_to_date:
        trouble = f"The worker {report.owner} is {duration(current.lag)} behind, so what follows is out of date."
        return [Paragraph("outdated", f"{trouble} Its backlog is {backlog}."), *paragraphs]
    return [*paragraphs, Paragraph("detail", f"Worker {report.owner}: lag {duration(current.lag)}, backlog {backlog}.")]


def _story(report: Report, window: View) -> Iterator[tuple[Any, str]]:
    current = report.current
    name = current.name
    now = current.heartbeat_at + current.age
    unhealthy = report.unhealthy_groups if window is current else []
    whose = f"The model {window.model!r}" if window is not current else f"{name} as a whole" if unhealthy else name
    whose = whose if window.group is None else f"The group {window.group!r}"
    lead = _headline(whose, window, current.has_classes)
    if unhealthy and not window.meaning.is_incident:
        lead = f"{name} is in trouble in {current.groups_unhealthy} of its {counted(current.groups, 'group')}. {lead}"
    yield "lead", lead
    yield "detail", _since(window, now)
    if report.explanation and report.explanation.segments:
        yield "detail", f"Where: {report.explanation.sentences[1]} `cpstream explain {name}` says more."
    for group in unhealthy[:_GROUPS_NAMED]:
        yield "detail", f"{_headline(f'The group {group.group!r}', group, current.has_classes)} {_since(group, now)}"
    if len(unhealthy) > _GROUPS_NAMED:
        yield "detail", f"{len(unhealthy)} groups are in an incident. `cpstream status {name} --groups` ranks them all."
    if window.groups_overflow:
        events = counted(window.groups_overflow, "event")
        yield "detail", f"The groups of {events} found no place, and always get +∞. Raise `max_groups`."
    yield "advice", _advice(window if window.meaning.is_incident or not unhealthy else unhealthy[0], report)

    yield "detail", f"{_promise(window, current.has_classes)} {_threshold(window)}"
    yield "detail", " ".join(_about_the_window(window))
    for model in report.challengers:
        if window is current or (window.group is None and window.model == model.model):
            trouble = (
                f" {_headline('It', model, current.has_classes)}" if window is current and model.health != "ok" else ""
            )
            yield "detail", f"{comparison(model, current.model)} {whether_to_promote(model)}{trouble}"


def _headline(whose: str, window: View, has_classes: bool) -> str:
    state = f"(`{window.health}`)"
    if window.health == "ok" and window.recent_risk is None:
        return f"{whose} has a threshold {state}, but it is too early to tell whether that keeps its promise."
    if window.health == "ok":
        return f"{whose} is keeping its promise {state}."
    observed = figures(window.meaning, window.health_observed, window.health_usual)
    if window.health == "missing" and window.health_observed is not None and window.health_usual is not None:
        failed = f"{window.as_share(window.health_observed)} of cases {failing(window.kind, has_classes)}"
        return f"{whose} is breaking its promise {state}: {failed}; {window.as_share(window.health_usual)} is allowed."
    trouble = {"blind": "can't be judged", "warming": "is not ready"}.get(window.health, "is in trouble")
    return f"{whose} {trouble} {state}: {window.meaning.says}" + (f", with {observed}." if observed else ".")


def _since(window: View, now: float) -> str:
    if not window.meaning.is_incident:
        return ""
    onset = window.health_onset or window.health_since
    sentence = f"The trouble began at {moment(onset)}, {duration(max(now - onset, 0))} ago."
    if window.health == "shifted" or window.health_cause == "unlabelled":
        waiting = int(window.fields.get("pending", 0))
        sentence += f" {waiting:,} are waiting for their labels, and are in none of the figures below." * bool(waiting)
    counts = lost_events(window)
    if window.health_cause in ("rejected", "dropped") and counts:
        sentence += f" In all: {', '.join(f'{count:,} `{reason}`' for reason, count in counts.items())}."
    return sentence


def lost_events(window: View) -> dict[str, int]:
    """By reason, over the calibrator's life, the most first."""
    fields = window.fields.items()
    counts = {
        name.rpartition(":")[2]: int(text) for name, text in fields if name.startswith("rejected:") or name == "missed"
    }
    return dict(sorted((item for item in counts.items() if item[1]), key=lambda item: -item[1]))


def _advice(window: View, report: Report) -> str:
    current = report.current
    name = current.name
    promoted_at = float(current.fields.get("change_at:promotion", 0))
    can_never_warm = window.health == "warming" and window.status == "ok"
    if window.health == "missing" and window.serves_another:
        return "What to do: mend the services' look-up. They use a threshold that is stale, fixed or another group's."
    is_since_promotion = window.model == current.model and window.health_onset < promoted_at + _SOON
    was_worse = any(old.model == current.previous_model and old.verdict == "worse" for old in report.challengers)
    if window.has_changed and current.previous_model and is_since_promotion and not was_worse:
        return (
            f"What to do: {current.model!r} was promoted at {moment(promoted_at)}, when its verdict was "
            f"`{current.previous_verdict}`. To roll back, run `{_promote(name, current.previous_model)}`."
        )
    if not window.meaning.advice or can_never_warm:
        return ""
    return "What to do: " + window.meaning.advice.format(name=name, onset=moment(window.health_onset))


def _promise(window: View, has_classes: bool) -> str:
    what = failing(window.kind, has_classes)
    allowed = window.as_share(window.risk_target)
    if window.recent_risk is None or window.recent_risk_low is None or window.recent_risk_high is None:
        return f"The promise is kept if at most {allowed} of cases {what}."
    low, high = window.as_share(window.recent_risk_low), window.as_share(window.recent_risk_high)
    return f"Lately {window.as_share(window.recent_risk)} of cases {what} ({low} to {high}); {allowed} is allowed."


def comparison(model: View, live: str) -> str:
    """The verdict on a model that isn't live."""
    other = repr(live) if live else "the live model"
    return f"{model.model!r} {_COMPARISONS[model.verdict or 'undecided']} {other}: {difference_of(model)}."


def whether_to_promote(model: View) -> str:
    if model.verdict == "worse" or (model.meaning.is_unfit and model.meaning.is_incident):
        return "Don't promote it."
    if model.verdict == "better" and not model.meaning.is_unfit:
        return f"Promote it with `{_promote(model.name, model.model)}`."
    return "Wait before you promote it."


def _promote(name: str, model: str) -> str:
    return f"cpstream promote {name} {shlex.quote(model)}"


def difference_of(model: View) -> str:
    """The grounds for that verdict."""
    cause = _VERDICT_CAUSES.get(model.verdict_cause)
    doubt = f"; it can't be `better`, since {cause}" if cause else ""
    if model.difference is None:
        return "no period has had comparable cases of both" + doubt
    return (
        f"its mean {model.compared_by} differs by {model.difference:+.3g} "
        f"({model.difference_low:+.3g} to {model.difference_high:+.3g}), over {model.compared:,} of its cases{doubt}"
    )


def _about_the_window(window: View) -> Iterator[str]:
    if window.recent_size is not None:
        yield f"The mean size of its sets is {number(window.recent_size)}."
    if window.mean is not None and window.lplus_bound is not None:
        budget = "" if window.budget is None else f", against a budget of {spell(window.budget)}"
        yield f"The window's mean loss is {number(window.mean)}{budget}."
        cause = f", since max_loss is exceeded by {counted(window.over_max, 'observation')}" if window.over_max else ""
        yield f"Its L+ bound is {number(window.lplus_bound)}{cause}."
    if window.proxy_estimate is not None and window.proxy_bound is not None:
        yield (
            f"With the judge's {window.proxy_n:,} proxies, the mean loss is {number(window.proxy_estimate)}, "
            f"and at most {number(window.proxy_bound)}."
        )

    sentence = f"The window has {counted(window.n, 'observation')}"
    if window.model:
        sentence += f" of the model {window.model!r}"
    if window.holdout:
        sentence += f", and holdout data is {window.holdout:,} of them ({window.holdout / window.n:.0%})"
    yield sentence + "."


def _threshold(window: View) -> str:
    sentence = f"Its threshold ({target_text(window.main)}) is {number(window.main_threshold)}"
    if window.served is not None:
        but = "but its" if window.serves_another else "and its"
        sentence = f"Services use {number(window.served)} on average, {but}{sentence.removeprefix('Its')}"
    if window.main_threshold == math.inf:
        effect = "no case is acted on" if window.kind == "decision" else "its sets hold everything"
        return f"{sentence}, so {effect}. {_why_infinite(window)}"
    if window.main in window.accepted:
        sentence += f", which accepts {window.accepted[window.main]:.1%} of the window"
    if window.health == "stalled":
        return f"{sentence}. The stall ends once it has stayed finite for a whole period."
    return sentence + "."


def _why_infinite(window: View) -> str:
    method, alpha = window.main
    needs = int(window.needs[window.main])
    if window.n < needs:
        why = f"It needs {counted(needs, 'observation')}, and has {window.n:,}."
        if window.status == "ok":  # which it is when not even a full window would do
            why += " That is more than the setting `window` allows, so raise that."
        elif window.health == "stalled":
            why += " The others have aged out: check that events still come, or raise `max_age`."
    elif window.kind == "decision":
        why = f"The window can't show that even the most certain cases have a risk within {plain_alpha(alpha):f}."
        if not _light_weights(window):
            why += " Either the model is wrong too often where it is sure, or `window` is too small."
    elif method == "aci":
        why = "After many misses, aci asks for more than any value in the window. The method auto stays finite."
    else:
        why = "Too many of the window's cases are missed at any finite threshold, as when their scores are +∞."
    return why + _light_weights(window)


def _light_weights(window: View) -> str:
    """An observation is worth its weight's share of `max_weight`. Empty unless that wastes most of the window."""
    if window.mean_weight is None or window.max_weight is None or window.mean_weight >= window.max_weight / 2:
        return ""
    worth = window.n * window.mean_weight / window.max_weight
    return (
        f" The likely cause is `max_weight`: it is {number(window.max_weight)} while the mean weight is "
        f"{number(window.mean_weight)}, so {counted(window.n, 'observation')} count as {worth:,.0f}. "
        "Lower it to the greatest weight that can occur, or raise `window`."
    )
