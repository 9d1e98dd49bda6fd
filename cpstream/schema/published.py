"""The published fields.

The table below is the only list of them. A row gives a hash field its metric, and its line in
docs/published.md. A field that has labels is written NAME:LABEL:LABEL in the hash.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

SCHEMA = 1
"""The version of the published hashes. Adding a field does not change it."""

MAX_CHANGES = 10_000
"""Entries that the stream of changes keeps."""

Fields = dict[str, float | str]
"""Values by their full names in a hash."""

Scope = Literal["window", "group", "pooled", "rival", "calibrator"]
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
_COMPARED = {"loss": "mean loss", "risk": "risk", "size": "mean size", "infinite": "share of infinite losses"}
_F = PublishedField

# fmt: off
PUBLISHED_FIELDS = (
    _F("threshold", "threshold", "The current threshold; +Inf while none qualifies.", _TARGET),
    _F("threshold", None, "The main threshold."),
    _F("main", "main_info", "1, with the main threshold's method and alpha as labels."),
    _F("health", "health", "1, with the window's health as the label state."),
    _F("health_since", "health_timestamp_seconds", "When the health last changed."),
    _F("health_observed", "health_observed", "In an incident: the risk or level since its onset."),
    _F("health_usual", "health_usual", "In an incident: the target or usual level to compare that with."),
    _F("recent_risk", "recent_risk", "The risk over the last 20 periods."),
    _F("recent_risk_low", "recent_risk_low", "The lower end of its interval."),
    _F("recent_risk_high", "recent_risk_high", "The upper end of its interval."),
    _F("recent_target", "recent_target", "The alpha that the recent risk aims at."),
    _F("recent_size", "recent_size", "The mean size of the sets over the last 20 periods."),
    _F("needs", None, "The smallest window that can give a finite threshold.", _TARGET),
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
    _F("mean", "mean", "The plain mean of the window's losses."),
    _F("lplus_mean", "lplus_mean", "Mean of L+ for the window's losses."),
    _F("lplus_bound", "lplus_bound", "Upper bound on the mean loss, at the configured confidence."),
    _F("over_max", "window_over_max", "Losses above max_loss now in the window."),
    _F("budget", "budget", "The mean loss that the owner can accept."),
    _F("budget_probability", "budget_probability", "Probability that L+ is within the budget."),
    _F("budget_alarms", "budget_alarms_total", "Budget alarms raised."),
    _F("budget_alarm_at", "budget_alarm_timestamp_seconds", "When the budget alarm last went off; 0 if never."),
    _F("budget_evidence", "budget_evidence", "Evidence of a mean loss over budget, from 0 to 1."),
    _F("n", "window_observations", "Observations in the window."),
    _F("effective_n", "effective_n", "How many equally weighted observations the window is worth."),
    _F("mean_weight", None, "The mean weight of the window's observations."),
    _F("holdout", None, "How many of the window's observations are holdout data."),
    _F("events", "events_total", "Observations accepted."),
    _F("status", "calibrated", "1 once the window is large enough for its thresholds, 0 while it warms."),
    _F("updated_at", "updated_timestamp_seconds", "When the window last changed."),
    _F("last_id", None, "The last stream ID that the hash reflects."),
    _F("drift_alarms", "drift_alarms_total", "Drift alarms raised."),
    _F("drift_alarm_at", "drift_alarm_timestamp_seconds", "When drift last raised an alarm; 0 if never."),
    _F("drift_evidence", "drift_evidence", "Evidence of drift, from 0 to 1, where it raises an alarm."),
    _F("drifting", "drifting", "1 while observations from before a detected change remain in the window."),
    _F("schema", None, "The version of the hash's layout, which is 1."),
    _F("kind", None, "The setting."),
    _F("confidence", None, "The setting."),
    _F("max_loss", None, "The setting."),
    _F("max_weight", None, "The setting, if it is set."),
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
    _F("reset_id", None, "The stream ID of the model's last reset, if it has had one.", scope="pooled"),
    _F("verdict", "verdict", "1, with the model's verdict against the live one as a label.", scope="rival"),
    _F("difference", "difference", "The model's mean loss less the live model's.", scope="rival"),
    _F("difference_low", "difference_low", "The lower end of its interval.", scope="rival"),
    _F("difference_high", "difference_high", "The upper end of its interval.", scope="rival"),
    _F("compared", "compared", "How many of the model's cases have been compared.", scope="rival"),
    _F("compared_by", None, "The name of the loss.", scope="rival"),
    *(
        _F(f"compared_{side}{name}", None, f"The {whose} {meaning} in the periods that were compared.", scope="rival")
        for side, whose in (("", "model's"), ("live_", "live model's"))
        for name, meaning in _COMPARED.items()
    ),
    _F("heartbeat_at", None, "When the owner last showed life, by the Redis clock.", scope="calibrator"),
    _F("lag", None, "Seconds by which the owner's reading is behind the stream.", scope="calibrator"),
    _F("owner", None, "The last worker to commit.", scope="calibrator"),
    _F("revision", "revision", "The revision of the calibrator's settings.", scope="calibrator"),
    _F("stream", None, "The setting, if it is set.", scope="calibrator"),
    _F("fields", None, "The setting as JSON, if it is set.", scope="calibrator"),
    _F("classes", None, "The setting as JSON, if it is set.", scope="calibrator"),
    _F("measure", None, "The setting, if it is set.", scope="calibrator"),
    _F("group_by", None, "The setting.", scope="calibrator"),
    _F("models", None, "With max_models above 1, the models' names as a JSON array.", scope="calibrator"),
    _F("event_at", "event_timestamp_seconds", "When the last observation of any model arrived.", scope="calibrator"),
    _F("rejected", None, "Events that could not be used, for any reason.", scope="calibrator"),
    _F("rejected", "rejected_total", "Entries that could not be used.", ("reason",), "calibrator"),
    _F("rejected_at", "rejected_timestamp_seconds", "When an event was last rejected.", scope="calibrator"),
    _F("skipped", "skipped_total", "Entries from another model than the last reset named.", scope="calibrator"),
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
    _F("lossy_rebuilds", "lossy_rebuilds_total", "Rebuilds after damage that lost observations or counters.",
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
