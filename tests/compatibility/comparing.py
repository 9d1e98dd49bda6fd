"""How today's public keys may differ from a release's. Whatever is not named here must be equal to the bit."""

import math

_OF_THE_MOMENT = {"heartbeat_at", "owner"}
_BOUNDS = {"risk_mean", "risk_bound", "lplus_mean", "lplus_bound", "budget_probability"}
_EVIDENCE = {"drift_evidence", "risk_evidence", "budget_evidence"}
_SUMS = {"judged_loss", "judged_pooled_loss", "judged_size"}
_WEIGHTED_SUMS = {"judged", "judged_sized", "judged_pooled", "effective_n", "accepted", "mean"}

CHANGE_TYPES = {"reset", "promotion", "retirement", "settings", "rebuild", "drift_alarm", "risk_alarm", "budget_alarm"}
_CHANGE_FIELDS = "type", "id", "time", "model", "group", "method", "alpha"


def corrected_since_0_1(settings, key, field=""):
    """Whether 0.1's value was wrong, so that today's may differ. This is the whole list."""
    name, method, *_ = *field.split(":"), ""
    if method in ("aci", "pid"):  # their steps and their floor
        return name not in ("needs", "judged")
    if settings.get("on_drift") == "reset" and not settings.get("drift_groups") and ":" in key:
        return True  # a group without a drift alarm of its own
    if "label_timeout" in settings and not settings.get("label_lag"):  # pairs are judged as of their prediction
        return name in ("judged_loss", "judged_pooled_loss") and method != "served"
    return False


def with_relabelled_as_duplicates(today, released):
    """The public keys, with a second label that differs counted as the releases counted it."""
    current = today["current"]
    count = int(current.get("rejected:relabelled", 0))
    if not count:
        return today
    counts = {"rejected": str(int(current["rejected"]) - count), "duplicates": str(int(current["duplicates"]) + count)}
    today = today | {"current": current | counts | {"rejected_at": released["current"].get("rejected_at")}}
    if "rejected" in today:
        today["rejected"] = [copy for copy in today["rejected"] if copy["reason"] != "relabelled"]
    return today


def _corrected_since_0_2(settings, released, key, field, now):
    """Whether 0.2's value was wrong, and today's differs in the right direction. `_changes` has one more correction."""
    fields = released[key]
    name, _, target = field.partition(":")
    if name == "needs" and ("max_weight" in settings or settings.get("kind") == "decision"):
        return fields[f"threshold:{target}"] == "Infinity" and float(now) > float(fields[field])
    if name == "status" and "max_weight" in settings and settings.get("kind") == "decision":  # which follows `needs`
        return now == "warming" and any(fields[each] == "Infinity" for each in fields if each.startswith("threshold:"))
    if name == "groups" and fields["model"] != released["current"]["model"]:  # it stayed up when a group aged out
        return int(now) < int(fields[field])
    return False


def differences(version, settings, released, today):
    """Where two results of `Keyspace.public` disagree, as {(key, field): (released, today)}. Fields may be added."""
    found = {}
    for key in released.keys() | today.keys():
        if key not in released or key not in today:
            found[key, "exists"] = key in released, key in today
        elif isinstance(released[key], dict):
            found |= _hash_differences(version, settings, released, key, today[key])
        elif version != "0.1" or not corrected_since_0_1(settings, key):
            old = _essence(key, released[key])
            new = _essence(key, today[key])
            if old != new:
                only_old = [item for item in old if item not in new]
                only_new = [item for item in new if item not in old]
                found[key, f"{len(old)} items, now {len(new)}"] = only_old, only_new
    return found


def _hash_differences(version, settings, released, key, today):
    def is_allowed(field, old, new):
        if new is None:
            return False
        if _same(settings, field, old, new):
            return True
        if version == "0.1":
            return corrected_since_0_1(settings, key, field)
        return _corrected_since_0_2(settings, released, key, field, new)

    pairs = {field: (old, today.get(field)) for field, old in released[key].items()}
    return {(key, field): pair for field, pair in pairs.items() if not is_allowed(field, *pair)}


def _same(settings, field, old, new):
    name = field.partition(":")[0]
    if old == new or name in _OF_THE_MOMENT:
        return True
    if name in _BOUNDS | _EVIDENCE:
        return math.isclose(float(old), float(new), rel_tol=0, abs_tol=1e-8)
    is_sum = name in _SUMS or (name in _WEIGHTED_SUMS and "max_weight" in settings)
    if is_sum and "." in old + new:  # the order of its terms may change
        return math.isclose(float(old), float(new), rel_tol=1e-12)
    return False


def _essence(key, items):
    """A rejection's `detail` is a sentence for people, and a sorted set's members only keep its scores apart."""
    if key == "rejected":
        return [fields | {"detail": bool(fields["detail"])} for fields in items]
    if key == "changes":
        return _changes(items)
    return [score for _, score in items]


def _changes(records):
    """The records of 0.2's types, in one order. A group's alarm held the pooled thresholds, and now holds its own."""
    found = []
    for record in records:
        if record["type"] not in CHANGE_TYPES:
            continue
        thresholds = {name: value for name, value in record.items() if name.startswith(("before:", "after:"))}
        if "group" in record:
            thresholds = dict.fromkeys(thresholds, "any")
        found.append([record.get(name, "") for name in _CHANGE_FIELDS] + sorted(thresholds.items()))
    return sorted(found, key=repr)
