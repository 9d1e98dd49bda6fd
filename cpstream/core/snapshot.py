"""What is published, read from the core. Hashes, metrics and views are all made from this."""

import json

from cpstream.config import CalibratorConfig
from cpstream.core.core import Core
from cpstream.core.model import Model
from cpstream.core.window import Window
from cpstream.schema import SCHEMA, Fields, spell_id


def window_fields(core: Core, model: Model, window: Window) -> Fields:
    """One window, as its model's own hash describes it. O(n), unless it is a pooled window that has not changed."""
    fields = {**_settings_fields(core.config), "model": model.name, **window.fields()}
    if window.group is None:
        fields.update(model_fields(model))
        if core.config.measure or model.measure:
            fields["measure"] = core.config.measure or model.measure
        if model is not core.models.live:
            fields.update(model.comparisons[core.config.main_key].fields(core.config.confidence))
            if "collapsed" in window.health.incidents:
                fields["verdict_cause"] = "collapsed"
    return fields


def model_fields(model: Model) -> Fields:
    groups = model.live_groups()
    fields: Fields = {
        "groups": len(model.groups),
        "groups_unhealthy": sum(window.health.is_in_incident() for window in groups),
        "groups_harmed": sum(window.health.is_harmful() for window in groups),
        "groups_overflow": model.groups_overflow,
        "group_alarm_at": model.group_alarm_at,
    }
    if model.reset_id is not None:
        fields["reset_id"] = spell_id(model.reset_id)
    return fields


def calibrator_fields(core: Core) -> Fields:
    """What `current` has besides the live model's pooled window. O(1)."""
    config = core.config
    fields = core.tallies.fields(has_late_labels=core.join is not None)
    fields.update({"last_id": spell_id(core.last_id), "revision": config.revision, "group_by": config.group_by})
    fields["risk_tolerance"] = config.risk_tolerance
    for name in ("stream", "fields", "classes", "segments"):
        setting = getattr(config, name)
        if setting:
            fields[name] = setting if isinstance(setting, str) else json.dumps(setting)
    if config.logits:
        fields["logits"] = 1
    if config.positive_index is not None:
        fields["positive"] = config.positive_index
    if core.join is not None:
        fields["pending"] = core.count_waiting()
    if config.deduplicate or core.tallies.duplicates:
        fields["duplicates"] = core.tallies.duplicates
    if not core.models.is_single:
        fields["models"] = json.dumps([model.name for model in core.models.all if model.name])
    if core.models.previous:
        fields["previous_model"] = core.models.previous
        fields["previous_verdict"] = core.models.verdict
    return fields


def as_current(core: Core, window: Window, fields: Fields) -> Fields:
    """The `current` hash of one of the live model's windows, from its `window_fields`.

    A group's hash says that it is as of the promotion at least, since until then it described another model.
    """
    if window.group is None:
        return fields | calibrator_fields(core)
    if window.last_id < core.models.promoted_at:
        return {**fields, "last_id": spell_id(core.models.promoted_at)}
    return fields


def hash_fields(core: Core, group: str | None = None, model: str | None = None) -> Fields | None:
    """The hash that a client would read about a model's window, by default the live model's. None if there is none."""
    owner = core.models.find(model)
    window = None if owner is None else owner.window(group)
    if owner is None or window is None:
        return None
    fields = window_fields(core, owner, window)
    return as_current(core, window, fields) if owner is core.models.live else fields


def _settings_fields(config: CalibratorConfig) -> Fields:
    """The settings that every hash has."""
    fields: Fields = {
        "schema": SCHEMA,
        "kind": config.kind,
        "main": config.main_key,
        "confidence": config.confidence,
        "max_loss": config.rules.top,
    }
    if config.max_weight:
        fields["max_weight"] = config.max_weight
    if config.p_values:
        fields["p_values"] = 1
    return fields
