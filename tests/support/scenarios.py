"""Random settings that mix every feature, each with a history to suit it.

Numbers are multiples of a power of 1/2, so that no sum depends on its order and the oracle can be matched exactly.
"""

import json
import random

CLASSES = ["cat", "dog", "eel"]
_BAD = ["nan", "high", "-1", "7", "[", "[0.5]", "inf", "null", "true"]


def scenario(seed, count):
    """A random generator, the settings that it chose, and stream entries to suit them."""
    rng = random.Random(seed)
    table = settings(rng)
    return rng, table, [(f"{ms}-{serial}", fields) for serial, (ms, fields) in enumerate(events(rng, table, count))]


def settings(rng):
    kind = rng.choice(["score", "score", "loss", "curve", "decision"])
    table = {"kind": kind, "window": rng.choice([7, 25]), "alphas": rng.choice([[0.4], [0.25, 0.5]]), "confidence": 0.7}

    def perhaps(chance, **some):
        if chosen := rng.random() < chance:
            table.update(some)
        return chosen

    weighted = perhaps(0.2, max_weight=4, window=7)
    if weighted or kind in ("curve", "decision"):
        table |= {"judge_every": rng.choice([3, 20]), "window": min(table["window"], 25 if kind == "decision" else 7)}
    else:
        perhaps(0.6, methods=rng.choice([["split", "aci", "pid", "auto"], ["auto", "hpd", "rcps"]]))
    perhaps(0.4, max_age=rng.choice(["2s", "8s"]))
    perhaps(0.4, max_models=rng.choice([2, 3]), retire_after=rng.choice(["1s", "4s"]))
    perhaps(0.2, label_lag=rng.choice([1, 6]))
    perhaps(0.3, max_groups=2)
    perhaps(0.7, false_alarm_every=10, on_drift=rng.choice(["report", "reset"]), drift_groups=rng.random() < 0.5)
    if kind == "curve":
        return table | {"grid": [0, 0.5, 1]}
    perhaps(0.5 * (kind == "loss"), budget=0.3)
    classified = kind == "decision" or rng.random() < 0.5
    named = classified and perhaps(0.5, classes=CLASSES)
    if kind == "decision":
        perhaps(0.4, positive="dog" if named else 1)
    else:
        measures = ["probability", "adaptive", "brier", "zero_one"] if classified else ["absolute", "squared", "above"]
        perhaps(0.6, measure=rng.choice(measures))
    perhaps(0.5 * classified, group_by="y_true")
    if perhaps(0.6, label_timeout=rng.choice(["1s", "3s"])):
        perhaps(0.3, label_default="cat" if named else 0)
        perhaps(0.3, max_predictions=rng.choice([1, 3]))
        perhaps(0.3 * ("max_models" not in table), max_pending=5)
    return table


def events(rng, table, count, messy=0.03):
    """(milliseconds, fields as text) for each, with the milliseconds never falling."""
    clock, found = 1_700_000_000_000, []
    for serial in range(count):
        clock += rng.choice([0, 0, 125, 250]) + 3000 * (rng.random() < 0.01)
        fields = _event(rng, table, serial)
        if rng.random() < messy:
            fields[rng.choice([name for name in fields if name not in ("group", "model", "id")])] = rng.choice(_BAD)
        if rng.random() < 0.012:
            command = {"cp_promote": f"v{rng.randrange(4)}"}
            fields = rng.choice([command, command, {"reset": 1}, {"reset": 1, "model": f"v{rng.randrange(2)}"}])
        found.append((clock, {name: str(value) for name, value in fields.items() if value != ""}))
    return found


def _event(rng, table, serial):
    def number():
        return (rng.randrange(32) + 32 * (serial // 70 % 2)) / 64

    kind = table["kind"]
    fields = {
        "group": rng.choice(["a", "a", "b", "", f"brief{serial // 40}"]),
        "model": rng.choice(["", "v0", "v0", f"v{1 + serial // 60 % 3}"]),
        "served": rng.choice(["", 0.5]),
        "weight": rng.choice(["", 2, 4, 4]),
        "cp_warm": rng.choice([""] * 12 + [1]),
    }
    if kind == "curve":
        steps = {"steps": json.dumps([number() for _ in range(rng.choice([1, 2, 4]))])}
        return fields | rng.choice([steps, steps, {"losses": "[0.75, 0.25, 0]"}])
    if rng.random() < 0.15:
        return fields | (
            {"certainty": number(), "loss": rng.choice([0, 0, 1])} if kind == "decision" else {kind: number()}
        )
    of_classes = table.get("measure") in ("probability", "adaptive", "brier", "zero_one")
    if of_classes or kind == "decision" or {"classes", "group_by"} & table.keys():
        first = number()
        probs = [first, (1 - first) / 4, 3 * (1 - first) / 4]
        [place] = rng.choices(range(3), probs)
        spelled = dict(zip(CLASSES, probs, strict=True)) if "classes" in table and rng.random() < 0.3 else probs
        prediction, label = {"probs": json.dumps(spelled)}, CLASSES[place] if "classes" in table else place
    else:
        prediction, label = {"y_pred": number(), "scale": rng.choice(["", 2])}, rng.choice([0, 1])
    if "label_timeout" not in table or rng.random() < 0.1:
        return fields | prediction | {"y_true": label}
    return fields | rng.choice([prediction, prediction, {"y_true": label}]) | {"id": serial // 4 + rng.randrange(3)}


# Long histories for health: a stream that is well, goes wrong in one way after another, and gets well between.

KINDS = "score", "loss", "curve", "decision"
FEATURES = "aci", "weights", "groups", "models", "late labels", "served", "holdout", "resets", "max_age"
TROUBLES = [("well", 175), ("hopeless", 25), ("well", 100), ("flat", 110), ("well", 190)]
TROUBLES += [("raised", 330), ("high", 100), ("rising", 100), ("well", 380)]
"""How many events each stretch has, where a period takes about 13."""


def troubled(kind, features, seed=0):
    """Settings with these of `FEATURES`, and entries to suit them."""
    rng = random.Random(f"{kind} {features} {seed}")
    table = _troubled_settings(rng, kind, features)
    stretches = [name for name, count in TROUBLES for _ in range(count)]
    clock = 1_700_000_000_000
    timed = []
    for serial, stretch in enumerate(stretches):
        clock += rng.choice([0, 125, 250])
        if "max_age" in features and rng.random() < 0.003:
            clock += rng.choice([7000, 7750, 9000])
        fields = _troubled_value(rng, kind, stretch, serial) | _extras(rng, features, stretch)
        if "late labels" in features:
            timed.append((clock + rng.choice([0, 500, 1000]), {"id": serial, "y_true": fields.pop("y_true")}))
            fields["id"] = serial
        timed.append((clock, fields))
        if "models" in features and serial % 400 == 399:
            timed.append((clock, {"cp_promote": f"v{serial // 400 % 2}"}))
        if "resets" in features and serial == len(stretches) - 350:
            timed.append((clock, {"reset": 1, "model": "v1"}))
    timed.sort(key=lambda pair: pair[0])
    texts = [(ms, {name: str(value) for name, value in fields.items() if value != ""}) for ms, fields in timed]
    return table, [(f"{ms}-{serial}", fields) for serial, (ms, fields) in enumerate(texts)]


def _troubled_settings(rng, kind, features):
    table = {"kind": kind, "window": 16, "alphas": [0.4], "confidence": 0.7, "period": rng.choice(["0s", "1s"])}
    table |= {"false_alarm_every": 10, "drift": False}
    if "weights" in features or kind in ("curve", "decision"):
        table |= {"methods": ["crc"], "judge_every": 8}
    else:
        table |= {"methods": ["split", "aci"], "main": "aci" if "aci" in features else "split:0.4"}
    if kind == "decision":  # with a threshold that is slow to follow, since it would stop acting before it was missing
        table |= {"methods": ["ltt"], "judge_every": 100}
    if kind == "loss":
        table |= {"budget": 0.3, "risk_alarm": rng.random() < 0.7}
    own = {
        "weights": {"max_weight": 4},
        "models": {"max_models": 2},
        "late labels": {"label_timeout": "3s"},
        "served": {"alphas": [0.4, 0.25], "served_alpha": 0.25},
        "max_age": {"max_age": "8s"},
    }
    for feature in features:
        table |= own.get(feature, {})
    return table


def _troubled_value(rng, kind, stretch, serial):
    """In `rising` each value is a record, so that a threshold can't follow. In `hopeless` no threshold will do."""
    value = rng.randrange(24) / 64
    if stretch == "flat":
        value = 0.0
    if stretch == "raised":
        value = rng.randrange(24, 36) / 64
    if stretch == "high":
        value = rng.randrange(40, 56) / 64
    if stretch == "rising":
        value = (serial - 230) / 512 - 0.625
    if kind == "decision":
        is_wrong = serial % 4 < {"flat": 0, "well": 1, "raised": 2}.get(stretch, 4)
        has_doubts = is_wrong and stretch in ("well", "raised")
        sure = rng.randrange(33, 48) / 64 if has_doubts else rng.randrange(48, 63) / 64
        return {"probs": json.dumps([sure, 1 - sure]), "y_true": int(is_wrong)}
    if kind == "curve":
        return {"steps": json.dumps([float("inf")] if stretch == "hopeless" else [value, value + 1 / 64])}
    return {"y_pred": 0, "y_true": "inf" if stretch == "hopeless" else value}


def _extras(rng, features, stretch):
    choices = {
        "weights": ("weight", [2, 4, 4, 4]),
        "groups": ("group", ["a"] * 9 + ["b", ""]),
        "models": ("model", ["v0"] * 9 + ["v1"]),
        "served": ("served", [0.5] * 7 + [""] * (9 if stretch == "high" else 3)),
        "holdout": ("cp_warm", [""] * 12 + [1]),
    }
    return {name: rng.choice(values) for feature, (name, values) in choices.items() if feature in features}
