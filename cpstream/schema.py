"""What producers, workers and readers must agree on: the event fields, the published fields and their spellings."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from enum import StrEnum
from typing import Any, Literal, NamedTuple

# How names, numbers and stream IDs are written in keys and hashes.


NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")

StreamId = tuple[int, int]
"""(milliseconds, sequence number), which sort as Redis sorts them."""
LAST_ID = (2**64, 0)
"""It comes after every entry's."""


def name_problem(name: str) -> str | None:
    """Why `name` can't be a calibrator's, if it can't."""
    if name in (".", ".."):  # which no URL can have in its path
        return f"{name!r} is only dots"
    return None if NAME.fullmatch(name) else f"{name!r} is not 1 to 64 of the characters A-Z a-z 0-9 _ . -"


def spell(value: float | str) -> str:
    """A hash value: the shortest decimal that round-trips, or an infinity that every language parses.

    >>> [spell(x) for x in (3, 15.0, 0.1, -math.inf, "ok")]
    ['3', '15', '0.1', '-Infinity', 'ok']
    """
    if isinstance(value, float):
        if math.isinf(value):
            return "Infinity" if value > 0 else "-Infinity"
        return str(value).removesuffix(".0")
    return str(value)


def as_json(value: Any) -> Any:
    """JSON has no infinity, and JavaScript compares null as 0. So each infinite number in this value becomes text.

    >>> as_json({"thresholds": [0.5, -math.inf]})
    {'thresholds': [0.5, '-Infinity']}
    """
    if isinstance(value, Mapping):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_json(item) for item in value]
    return spell(value) if isinstance(value, float) and math.isinf(value) else value


def plain_alpha(alpha: float | Decimal | str) -> Decimal:
    """α as it was written, less trailing zeros. Format it with `:f`.

    >>> f"{plain_alpha(1e-5):f} {plain_alpha('0.10'):f}"
    '0.00001 0.1'
    """
    return Decimal(str(alpha)).normalize()


def parse_id(text: str | bytes) -> StreamId:
    """
    >>> parse_id(b"1700000000000-3")
    (1700000000000, 3)
    """
    milliseconds, sequence = text.split("-") if isinstance(text, str) else text.split(b"-")
    return int(milliseconds), int(sequence)


def spell_id(stream_id: StreamId) -> str:
    return f"{stream_id[0]}-{stream_id[1]}"


# The event fields, their limits, and the reasons for which an event is rejected.
#
# The table below is the only list of the fields. Streams, files, frames, the clients, the `fields` setting and the
# manual all take their names and types from it.


MAX_FIELD_BYTES = 1 << 20
MAX_NAME_BYTES = 128
"""Of a group, a model or an id, in UTF-8."""
MAX_STEPS = 10_000
"""Numbers in one array."""
MAX_PACKED_ROWS = 10_000
MAX_NESTING = 32
"""Of the JSON in a payload or a packed entry."""
HALF_BYTES = 256
"""What a waiting prediction or label counts towards `max_pending_bytes`, apart from its arrays."""
MAX_REJECTED = 10_000
MAX_REJECTED_BYTES = 4096
REJECTION_FIELDS = ("source_id", "reason", "detail", "batch_index")
"""What the copy of a rejected event has, besides the event's own fields."""

BATCH = "batch"
"""The field of a packed entry. It holds events, and is not itself an event field."""


SEGMENTS = "cp_segments"
"""The field that holds all of an event's segments: their names and values in turn, with `SEGMENT_MARK` between."""
SEGMENT_MARK = b"\x1f"
MAX_SEGMENTS = 20


class EventField(NamedTuple):
    name: str
    type: Literal["number", "array", "label", "name", "time", "flag"]
    meaning: str
    nulls: frozenset[bytes] = frozenset()
    """Texts that mean that the field is absent, besides the empty one."""


_NULLS = frozenset({b"null", b"NULL", b"None", b"nil", b"undefined"})
_NANS = frozenset({b"nan", b"NaN", b"NAN", b"-nan", b"np.float64(nan)", b"np.float32(nan)"})

EVENT_FIELDS = {
    field.name: field
    for field in (
        EventField("score", "number", "How wrong a prediction was. It may be ±∞."),
        EventField("loss", "number", "It may be negative or +∞. A decision's is from 0 to 1, if it is acted on."),
        EventField("certainty", "number", "How sure the model was of a decision."),
        EventField("steps", "array", "A curve, whose loss is the weight of the steps above the threshold."),
        EventField("weights", "array", "Those of the steps. By default they share `max_loss` equally.", _NULLS),
        EventField("losses", "array", "A curve's loss from each point of `grid` to the next."),
        EventField("y_true", "label", "The label: a quantity or a class."),
        EventField("y_pred", "number", "A predicted quantity or class."),
        EventField("y_lower", "number", "A predicted lower quantile."),
        EventField("y_upper", "number", "A predicted upper quantile."),
        EventField("scale", "number", "What the error is divided by. By default, 1.", _NULLS),
        EventField("probs", "array", "Each class's probability."),
        EventField("group", "name", "The event also feeds this group's window."),
        EventField("time", "time", "When it happened.", _NULLS),
        EventField("model", "name", "The model that made the prediction."),
        EventField("id", "name", "Pairs a prediction with its late label, and marks a retry."),
        EventField("served", "number", "The threshold that the service really used.", _NULLS | _NANS),
        EventField("weight", "number", "1 over its chance of being sampled, up to `max_weight`. By default 1.", _NULLS),
        EventField("proxy", "number", "A judge's guess at the loss, from 0 to `max_loss`.", _NULLS),
        EventField("reset", "flag", "Empties the windows."),
        EventField("cp_warm", "flag", "Marks holdout data."),
        EventField("cp_promote", "name", "The model to make live."),
        EventField("cp_reset_group", "name", "The group whose window to empty."),
        EventField("cp_segments", "name", "The fields in `segments`, as `send` packs them."),
    )
}


class Reason(StrEnum):
    """Why an event was rejected. The values are public: they label a metric."""

    NO_VALUE = "no_value"
    NOT_A_NUMBER = "not_a_number"
    OUT_OF_RANGE = "out_of_range"
    BAD_CURVE = "bad_curve"
    BAD_TIME = "bad_time"
    BAD_NAME = "bad_name"
    TOO_LARGE = "too_large"
    PENDING_FULL = "pending_full"
    BAD_JSON = "bad_json"
    RELABELLED = "relabelled"


class Problem(NamedTuple):
    """What is wrong with one event."""

    reason: Reason
    detail: str
    is_mistake: bool = False
    """See `Mistake`."""


class Unusable(Exception):
    """One event can't be used. This is bad remote input, never a bug, and it stops nothing."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.problem = Problem(reason, detail)


class Mistake(Unusable):
    """An event can't be used, for a cause that makes the others from its source wrong too.

    A stream goes on, and rejects the event. A file, a frame or a request is refused as a whole.
    """

    def __init__(self, detail: str) -> None:
        super().__init__(Reason.OUT_OF_RANGE, detail)
        self.problem = self.problem._replace(is_mistake=True)


# The published fields.
#
# The table below is the only list of them. A row gives a hash field its metric, and its line in
# docs/published.md. A field that has labels is written NAME:LABEL:LABEL in the hash.


SCHEMA = 1
"""The version of the published hashes. Adding a field does not change it."""

INCIDENT_ENDS = ("recovery", "new_normal", "ended")
"""The types of change with which an incident may end."""

CASE_STREAMS = ("cases:0", "cases:1")
"""The last parts of the keys that hold the sample of cases."""

GROUP_PERIODS = 200
"""Entries that a group's timeline keeps, for each model that there may be."""

MAX_CHANGES = 10_000
"""Entries that the stream of changes keeps."""

Fields = dict[str, float | str]
"""Values by their full names in a hash."""

Scope = Literal["window", "group", "pooled", "challenger", "calibrator"]
"""Which hashes have a field: all, the groups', the pooled ones, those of these that aren't live, or only `current`."""


class PublishedField(NamedTuple):
    name: str
    metric: str | None
    """Without the prefix `cpstream_`. One that ends in `_total` is a counter."""
    meaning: str
    labels: tuple[str, ...] = ()
    scope: Scope = "window"

    @property
    def is_counter(self) -> bool:
        return self.metric is not None and self.metric.endswith("_total")


_TARGET = ("method", "alpha")
_COMPARED = "mean loss, risk, mean size, and shares of infinite losses and rejected events"
_F = PublishedField

# fmt: off
PUBLISHED_FIELDS = (
    _F("threshold", "threshold", "The current threshold; +Inf while none qualifies.", _TARGET),
    _F("threshold", None, "The main threshold."),
    _F("main", "main_info", "The main threshold's method and alpha. The metric is 1, with those as labels."),
    _F("health", "health", "The window's health. The metric is 1, with the labels state and cause."),
    _F("health_since", "health_timestamp_seconds", "When the health last changed."),
    _F("health_onset", "health_onset_timestamp_seconds", "When the trouble is estimated to have begun; 0 if none."),
    _F("health_cause", None, "Why it is blind, if it is."),
    _F("health_cases", None, "In an incident: how many cases there have been since its onset."),
    _F("health_observed", "health_observed", "In an incident: the risk or level since its onset."),
    _F("health_usual", "health_usual", "In an incident: the target or usual level to compare that with."),
    _F("recent_risk", "recent_risk", "The risk over the last 20 periods."),
    _F("recent_risk_low", "recent_risk_low", "The lower end of its interval."),
    _F("recent_risk_high", "recent_risk_high", "The upper end of its interval."),
    _F("recent_target", "recent_target", "The alpha that the recent risk aims at."),
    _F("recent_size", "recent_size", "The mean size of the sets over the last 20 periods."),
    _F("served", None, "The mean threshold that was served in the last period, if most of its cases say."),
    _F("needs", None, "The smallest window that can give a finite threshold; with weights, an estimate.", _TARGET),
    _F("risk_mean", "risk_mean", "Mean of L+ for the window's loss curves at the threshold.", _TARGET),
    _F("risk_bound", "risk_bound", "Bound of L+ for the window's loss curves at the threshold.", _TARGET),
    _F("accepted", "accepted", "The share of a decision window that is above the threshold.", _TARGET),
    _F("judged", "judged_total", "Observations judged before they entered the window.", _TARGET),
    _F("judged_loss", "judged_loss_total", "Loss incurred by the observations judged.", _TARGET),
    _F("judged_size", "judged_size_total", "Sum of the widths or sizes of the sets that were judged.", _TARGET),
    _F("judged_sized", "judged_sized_total", "Observations whose set had a finite width or size.", _TARGET),
    _F("risk_alarms", "risk_alarms_total", "Risk alarms raised.", _TARGET),
    _F("risk_alarm_at", "risk_alarm_timestamp_seconds", "When the risk alarm last went off; 0 if never.", _TARGET),
    _F("risk_evidence", "risk_evidence", "Evidence of too much risk, from 0 to 1, where it raises an alarm.", _TARGET),
    _F("mean", "mean", "The mean of the window's losses, by their weights if they have any."),
    _F("lplus_mean", "lplus_mean", "Mean of L+ for the window's losses."),
    _F("lplus_bound", "lplus_bound", "Upper bound on the mean loss, at the configured confidence."),
    _F("proxy_estimate", "proxy_estimate", "The mean loss, as estimated from the losses and the proxies."),
    _F("proxy_bound", "proxy_bound", "Upper bound on the mean loss, from the losses and the proxies."),
    _F("proxy_n", "proxy_n", "Proxies that arrived over the window's span."),
    _F("over_max", "window_over_max", "Losses above max_loss now in the window."),
    _F("budget", "budget", "The mean loss that is acceptable."),
    _F("budget_probability", "budget_probability", "Probability that L+ is within the budget."),
    _F("budget_alarms", "budget_alarms_total", "Budget alarms raised."),
    _F("budget_alarm_at", "budget_alarm_timestamp_seconds", "When the budget alarm last went off; 0 if never."),
    _F("budget_evidence", "budget_evidence", "Evidence of a mean loss over budget, from 0 to 1."),
    _F("n", "window_observations", "Observations in the window."),
    _F("effective_n", "effective_n", "How many equally weighted observations the window is worth."),
    _F("mean_weight", None, "The mean weight of the window's observations."),
    _F("holdout", None, "How many of the window's observations are holdout data."),
    _F("events", "events_total", "Observations accepted."),
    _F("status", "calibrated", "ok (1), or warming (0) while it lacks a threshold that it could have."),
    _F("updated_at", "updated_timestamp_seconds", "When the window last changed."),
    _F("last_id", None, "The last stream ID that the hash reflects; in current, even a rejected one."),
    _F("drift_alarms", "drift_alarms_total", "Drift alarms raised."),
    _F("drift_alarm_at", "drift_alarm_timestamp_seconds", "When drift last raised an alarm; 0 if never."),
    _F("drift_evidence", "drift_evidence", "Evidence of drift, from 0 to 1, where it raises an alarm."),
    _F("drifting", "drifting", "1 while observations from before a detected change remain in the window."),
    _F("schema", None, "The version of the hash's layout, which is 1."),
    _F("kind", None, "The setting."),
    _F("confidence", None, "The setting."),
    _F("max_loss", None, "The setting."),
    _F("max_weight", None, "The setting."),
    _F("p_values", None, "1, if the setting is on."),
    _F("model", None, "The model that the hash describes; empty if it has no name."),
    _F("judged_pooled_loss", "judged_pooled_loss_total", "Loss incurred at the pooled window's threshold.", _TARGET,
       "group"),
    _F("judged_pooled", "judged_pooled_total", "Decisions that were above the pooled window's threshold.", _TARGET,
       "group"),
    _F("groups", "groups", "Groups that have a window.", scope="pooled"),
    _F("groups_unhealthy", "groups_unhealthy", "Groups that are in an incident.", scope="pooled"),
    _F("groups_harmed", "groups_harmed", "Groups whose health is missing or over_budget.", scope="pooled"),
    _F("groups_overflow", "groups_overflow_total", "Events whose group found no place under max_groups.",
       scope="pooled"),
    _F("group_alarm_at", "any_group_alarm_timestamp_seconds", "When any group last raised a risk or budget alarm.",
       scope="pooled"),
    _F("silence_limit", None, "After how many seconds with no event it is blind.", scope="pooled"),
    _F("max_silence", "max_silence_seconds", "The setting, if it is set.", scope="pooled"),
    _F("measure", None, "The setting, or else the measure of the model's first prediction.", scope="pooled"),
    _F("reset_id", None, "The stream ID of the model's last reset, if it has had one.", scope="pooled"),
    _F("verdict", "verdict", "better, worse or undecided. The metric is 1, with it as a label.", scope="challenger"),
    _F("difference", "difference", "The model's mean loss less the live model's.", scope="challenger"),
    _F("difference_low", "difference_low", "The lower end of its interval.", scope="challenger"),
    _F("difference_high", "difference_high", "The upper end of its interval.", scope="challenger"),
    _F("compared", "compared", "How many of the model's cases have been compared.", scope="challenger"),
    _F("verdict_cause", None, "Why a lower loss would not make it better, if so.", scope="challenger"),
    _F("compared_by", None, "The name of the loss.", scope="challenger"),
    *(
        _F(f"compared_{side}{name}", None, f"The {whose} {_COMPARED}, in the compared periods.", scope="challenger")
        for side, whose in (("", "model's"), ("live_", "live model's"))
        for name in ("loss", "risk", "size", "infinite", "rejected")
    ),
    _F("heartbeat_at", None, "When the owner last showed life, at least every 2.5 s.", scope="calibrator"),
    _F("lag", None, "Seconds by which the owner's reading is behind the stream.", scope="calibrator"),
    _F("held_for", None, "How many seconds of the lag are due to an export or a rebuild.", scope="calibrator"),
    _F("previous_model", None, "The model that a roll-back would make live, if any.", scope="calibrator"),
    _F("previous_verdict", None, "The live model's verdict against that, at its promotion.", scope="calibrator"),
    _F("owner", None, "The last worker to commit.", scope="calibrator"),
    _F("revision", "revision", "The revision of the calibrator's settings.", scope="calibrator"),
    _F("stream", None, "The setting.", scope="calibrator"),
    _F("fields", None, "The setting, as JSON.", scope="calibrator"),
    _F("logits", None, "1, if the setting is on.", scope="calibrator"),
    _F("positive", None, "The setting, as the index of its class.", scope="calibrator"),
    _F("segments", None, "The setting, as JSON.", scope="calibrator"),
    _F("classes", None, "The setting, as JSON.", scope="calibrator"),
    _F("risk_tolerance", None, "The setting.", scope="calibrator"),
    _F("group_by", None, "The setting.", scope="calibrator"),
    _F("models", None, "With max_models above 1, the models' names as a JSON array.", scope="calibrator"),
    _F("event_at", "event_timestamp_seconds", "When the last observation of any model arrived.", scope="calibrator"),
    _F("rejected", None, "Events that could not be used, for any reason.", scope="calibrator"),
    _F("rejected", "rejected_total", "Entries that could not be used.", ("reason",), "calibrator"),
    _F("rejected_at", "rejected_timestamp_seconds", "When an event was last rejected.", scope="calibrator"),
    _F("skipped", "skipped_total", "Events of a model that has no window.", scope="calibrator"),
    _F("skipped_at", "skipped_timestamp_seconds", "When an event was last skipped.", scope="calibrator"),
    _F("missed", "missed_total", "Entries removed from the stream before they were read.", scope="calibrator"),
    _F("missed_at", "missed_timestamp_seconds", "When entries were last found to be missed.", scope="calibrator"),
    _F("stream_replaced_at", None, "When the stream was last found to be a new one, if ever.", scope="calibrator"),
    _F("pending", "pending", "Predictions and labels waiting for their other half.", scope="calibrator"),
    _F("label_at", "label_timestamp_seconds", "When the last late label arrived.", scope="calibrator"),
    _F("expired", "expired_total", "Predictions and labels dropped because the other half never came.",
       scope="calibrator"),
    _F("expired_at", "expired_timestamp_seconds", "When a prediction or a label last expired.", scope="calibrator"),
    _F("defaulted", "defaulted_total", "Predictions that were given label_default.", scope="calibrator"),
    _F("duplicates", "duplicates_total", "Events ignored because their id had come already.",
       scope="calibrator"),
    _F("lossy_rebuilds", "lossy_rebuilds_total", "Rebuilds that lost observations or counters.",
       scope="calibrator"),
    _F("lossy_rebuild_at", "lossy_rebuild_timestamp_seconds", "When a rebuild last lost something; 0 if never.",
       scope="calibrator"),
    _F("change_at", "change_timestamp_seconds", "When a change of this type was last recorded.", ("type",),
       "calibrator"),
)
# fmt: on

_BY_SHAPE: Mapping[tuple[str, int], PublishedField] = {(row.name, len(row.labels)): row for row in PUBLISHED_FIELDS}


def split_field(field: str) -> tuple[PublishedField | None, list[str]]:
    """A hash field's row in the table, and the values of its labels. A later version's field has no row.

    >>> row, labels = split_field("threshold:split:0.1")
    >>> row.metric, dict(zip(row.labels, labels))
    ('threshold', {'method': 'split', 'alpha': '0.1'})
    """
    name, *labels = field.split(":")
    return _BY_SHAPE.get((name, len(labels))), labels


# The totals of a day, which the core adds up and a report reads.


DAY = 86_400.0
DAYS_KEPT = 800


class Totals(NamedTuple):
    """Sums over some of the live model's cases. Those of two spans add up."""

    cases: float = 0.0
    judged: float = 0.0
    """The weight of the cases that have a risk."""
    squared_weight: float = 0.0
    loss: float = 0.0
    allowed: float = 0.0
    """The loss that their targets allow."""
    sized: float = 0.0
    size: float = 0.0
    infinite: float = 0.0
    """Cases that met a threshold of +∞."""
    unused: float = 0.0
    """Events that were rejected, lost or skipped."""
    unlabelled: float = 0.0
    """Predictions whose time ran out."""
    periods: float = 0.0
    loss_loss: float = 0.0
    loss_weight: float = 0.0
    weight_weight: float = 0.0
    """With the two before it: products of each period's loss and weight, which give the spread between periods."""
