"""What a calibrator's state means, in plain sentences, for a terminal or a page to show.

Names of groups and models are users' text, which whoever shows it must escape.
"""

import math
from collections.abc import Iterator

from cpstream.client.reports import Report, risk_text
from cpstream.client.state import View, target_text
from cpstream.schema import plain_alpha, spell
from cpstream.wording import counted, duration, figures, moment, number

_GROUPS_NAMED = 3
_VERDICT_CAUSES = {
    "rejected": "more of its events are rejected, and those may be its hardest",
    "infinite": "more of its losses are infinite",
    "collapsed": "it is `collapsed`, so its label may have leaked",
}
_COMPARISONS = {"better": "is better than", "undecided": "can't yet be told from", "worse": "is worse than"}


def status(report: Report) -> list[str]:
    """`explain`, with a paragraph about the worker: the first if that is in trouble, and otherwise the last."""
    paragraphs = explain(report)
    backlog = "unknown" if report.backlog is None else f"{report.backlog:,}"
    lag = duration(report.current.lag)
    if not report.owner:
        trouble = f"NO OWNER for {duration(report.current.age)}, backlog {backlog}"
        return [f"{trouble}, so what follows is out of date. Start a worker that has it in its settings.", *paragraphs]
    if not report.is_up_to_date:
        trouble = f"The worker {report.owner} is {lag} BEHIND, backlog {backlog}"
        return [f"{trouble}, so what follows is out of date.", *paragraphs]
    return [*paragraphs, f"Worker {report.owner}: lag {lag}, backlog {backlog}."]


def explain(report: Report) -> list[str]:
    """Paragraphs about one calibrator."""
    current = report.current
    name = current.name
    now = current.heartbeat_at + current.age
    whose = f"{name} as a whole" if current.groups_unhealthy else name
    paragraphs = [_health(whose, current, now), _threshold(current), " ".join(_about_the_window(current))]
    if report.explanation and report.explanation.segments:
        paragraphs.insert(1, f"Where: {report.explanation.sentences[1]} `cpstream explain {name}` says more.")

    unhealthy = [group for group in report.groups.values() if group.meaning.is_incident]
    unhealthy = [group for group in unhealthy if now - group.updated_at <= current.silence_limit]
    if current.groups:
        count = f"{current.groups_unhealthy or 'none'} of {current.groups}"
        paragraphs.append(f"Groups in an incident: {count}. `cpstream status {name} --groups` ranks them all.")
    if current.groups_overflow:
        events = counted(current.groups_overflow, "event")
        paragraphs.append(f"The groups of {events} found no place, and always get +∞. Raise `max_groups`.")
    for group in unhealthy[:_GROUPS_NAMED]:
        paragraphs.append(f"{_health(f'The group {group.group!r}', group, now)} {_threshold(group)}")
    for model in report.challengers:
        health = _health(f"The model {model.model!r}, not live,", model, now)
        paragraphs.append(f"{comparison(model, current.model)} {health}")

    concern = current if current.meaning.is_incident or not unhealthy else unhealthy[0]
    can_never_warm = concern.health == "warming" and concern.status == "ok"
    if concern.meaning.advice and not can_never_warm:
        paragraphs.append("What to do: " + concern.meaning.advice.format(name=name, onset=moment(concern.health_onset)))
    if concern.meaning.is_incident and concern.health != "stalled" and concern.health_cause != "silent":
        paragraphs.append("The incident ends by itself after ten periods without its condition.")
    return paragraphs


def comparison(model: View, live: str) -> str:
    """The verdict on a model that isn't live."""
    other = repr(live) if live else "the live model"
    return f"{model.model!r} {_COMPARISONS[model.verdict or 'undecided']} {other}: {difference_of(model)}."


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


def _health(whose: str, window: View, now: float) -> str:
    since = window.health_since
    sentence = f"{whose} has been `{window.health}` for {duration(max(now - since, 0))}, since {moment(since)}"
    if window.meaning.says:
        sentence += f": {window.meaning.says}"
    if not window.meaning.is_incident:
        return sentence + "."
    sentence += f". The trouble began at {moment(window.health_onset)}"
    observed = figures(window.meaning, window.health_observed, window.health_usual)
    if observed:
        sentence += f", and it has had {observed}, in {counted(window.health_cases, 'case')}"
    if window.health_cause in ("rejected", "dropped"):
        sentence += f". In all: {_lost_events(window)}"
    return sentence + "."


def _lost_events(window: View) -> str:
    """By reason, over the calibrator's life."""
    counts = {
        name: int(text)
        for name, text in window.fields.items()
        if name.startswith(("rejected:", "missed")) and name != "missed_at"
    }
    most_first = sorted(filter(counts.get, counts), key=counts.__getitem__, reverse=True)
    return (
        ", ".join(f"{counts[name]:,} `{name.removeprefix('rejected:')}`" for name in most_first)
        or "see its rejected events"
    )


def _about_the_window(window: View) -> Iterator[str]:
    if window.risk is not None:
        recent = "" if window.recent_risk is None else "recent "
        yield f"Its {recent}risk is {risk_text(window)}, against a target of {plain_alpha(window.risk_target):f}."
    if window.health == "ok" and window.recent_risk is None:
        yield "It is too early for `ok` to say much, since health goes by periods and none has a risk yet."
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
