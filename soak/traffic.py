"""The calibrators, and their entries. Numbers are multiples of 1/64, so that no sum depends on its order."""

import json

from tests.support.histories import FUTURE

GROUPS, MODELS, CLASSES = ("a", "b", "c"), ("v1", "v2", "v:3", "v4"), ["cat", "dog", "eel"]


def _number(rng, serial):
    """Its distribution moves every 600 entries, which raises the alarms."""
    return (rng.randrange(32) + 32 * (serial // 600 % 2)) / 64


def _ready(rng, serial):
    return dict.fromkeys(["score", "loss"], _number(rng, serial)) | {"served": 0.75}


def _timed(rng, serial):
    time = FUTURE / 1000 + serial / 8 - rng.choice([0, 0, 2, 30])
    return _ready(rng, serial) | {"time": time, "group": rng.choice([*GROUPS, f"brief{serial // 100}"])}


def _curve(rng, serial):
    return rng.choice([{"steps": json.dumps([_number(rng, serial)])}, {"losses": "[0.75, 0.25, 0]"}])


def _regression(rng, serial):
    return {"y_pred": _number(rng, serial), "scale": rng.choice([1, 2]), "y_true": rng.choice([0, 1])}


def _binary(rng, serial):
    chance = _number(rng, serial)
    return {"probs": json.dumps([1 - chance, chance]), "y_true": int(rng.random() < chance)}


def _named(rng, serial):
    first = _number(rng, serial)
    probs = dict(zip(CLASSES, [first, (1 - first) / 4, 3 * (1 - first) / 4], strict=True))
    label = rng.choices(CLASSES, list(probs.values()))[0]
    return {"probs": json.dumps(rng.choice([probs, list(probs.values())])), "y_true": label}


def _apart(whole):
    def half(rng, serial):
        event = whole(rng, serial)
        label = {"y_true": event.pop("y_true")}
        return rng.choice([event, label]) | {"id": serial // 3 + rng.randrange(4)}

    return half


def _with(event, **choices):
    return lambda rng, serial: event(rng, serial) | {name: rng.choice(items) for name, items in choices.items()}


def _shadowed(rng, serial):
    """Two models at a time, of which one keeps changing, so that others go idle."""
    return _apart(_named)(rng, serial) | {"model": rng.choice(["", "v1", MODELS[1 + serial // 400 % 3]])}


def _packed(rng, serial):
    losses = [rng.choice([_number(rng, serial)] * 20 + [None, True]) for _ in range(rng.randrange(1, 5))]
    return {"batch": json.dumps({"loss": losses, "group": rng.choice(GROUPS)}), "group": ""}


def _shipped(rng, serial):
    event = {"result": {"score": _number(rng, serial)}, "group": rng.choice(GROUPS), "time": FUTURE + 125 * serial}
    return {"message": json.dumps(event), "group": ""}


def _retried(rng, serial):
    """An id comes several times, within `deduplicate` and after it."""
    return _ready(rng, serial) | {"id": serial // 40 * 10 + rng.randrange(20)}


def _judged(rng, serial):
    proxy = {"proxy": _number(rng, serial)}
    return rng.choice([proxy, proxy, proxy | _ready(rng, serial)])


_SCORE = {"kind": "score", "window": 40, "alphas": [0.2]}
_LATE = _SCORE | {"label_timeout": "3s"}
_CURVE = {"kind": "curve", "window": 8, "alphas": [0.5], "grid": [0, 0.5, 1], "judge_every": 50}
_DRIFT = {"window": 100, "false_alarm_every": 100, "on_drift": "reset"}
_SHIPPED = {"payload": "message", "fields": {"score": "result.score"}}
_WEIGHTS = {"weight": ["", 0.5, 2, 4]}
_HOLDOUT = {"cp_warm": [""] * 9 + [1]}

_PLAIN = {
    "scores": (_SCORE | {"methods": ["split", "crc", "hpd", "rcps"], "max_groups": 2, "p_values": True}, _ready),
    "ageing": ({"window": 60, "max_age": "6s", "budget": 0.5, "p_values": True}, _timed),
    "drifting": (_DRIFT | {"drift_groups": True}, _ready),
    "curves": (_CURVE | {"label_lag": 2}, _curve),
    "late": (_LATE | {"label_lag": 1, "max_pending": 6}, _apart(_regression)),
    "defaulted": (_LATE | {"label_lag": 3, "label_default": 0, "group_by": "y_true"}, _apart(_binary)),
}
_WITH_SHORT_PERIODS = {
    "adaptive": (_LATE | {"methods": ["split", "aci", "pid", "auto"]}, _apart(_regression)),
    "lagged": (_SCORE | {"methods": ["aci", "pid", "auto"], "label_lag": 5}, _with(_ready, **_HOLDOUT)),
    "following": (_DRIFT | {"budget": 0.4}, _ready),
    "squared": (_LATE | {"measure": "squared", "label_default": 0, "max_age": "9s"}, _apart(_regression)),
    "classes": (_LATE | {"classes": CLASSES, "measure": "adaptive", "group_by": "y_true"}, _apart(_named)),
    "weighted": (
        {"window": 20, "alphas": [0.4], "max_weight": 4, "judge_every": 25, "measure": "brier", "budget": 0.3},
        _with(_binary, **_WEIGHTS),
    ),
    "weighted-curves": (_CURVE | {"max_weight": 4}, _with(_curve, **_WEIGHTS)),
    "decisions": (
        _LATE | {"kind": "decision", "window": 80, "alphas": [0.25], "confidence": 0.8, "judge_every": 40},
        _apart(_binary),
    ),
    "models": (_LATE | {"classes": CLASSES, "max_models": 3, "retire_after": "20s", "p_values": True}, _shadowed),
    "canary": (_SCORE | {"max_models": 2, "max_age": "9s"}, _with(_ready, model=["", *MODELS[:3]], **_HOLDOUT)),
    "packed": ({"window": 50}, _packed),
    "shipped": (_SCORE | _SHIPPED | {"max_age": "5s"}, _shipped),
    "theirs": (_SCORE | _SHIPPED | {"stream": "logs:{theirs}"}, _shipped),
    "retried": (_SCORE | {"deduplicate": "3s"}, _retried),
    "compared": (_SCORE | {"max_models": 2}, _with(_ready, model=MODELS[:2])),
    "explained": (_LATE | {"segments": ["app"], "cases": 300}, _with(_apart(_regression), app=["5.2", "5.3", ""])),
    "judged": ({"window": 50, "proxy": True}, _judged),
    "watched": (_SCORE | {"max_silence": "1s"}, _with(_ready, score=[0.25] * 3 + ["n/a"])),
}
CALIBRATORS = _PLAIN | {
    name: (settings | {"period": "2s"}, event) for name, (settings, event) in _WITH_SHORT_PERIODS.items()
}
"""Each name's settings, and what makes its events."""


def entry(rng, event, serial):
    """The stream ID and the fields. IDs are in the future, so that the Redis clock never ages anything."""
    chance, fields = rng.random(), {"group": rng.choice(GROUPS)} | event(rng, serial)
    if chance < 0.0005:
        fields = {"reset": 1, "model": rng.choice(MODELS[:2])}
    elif chance < 0.002:
        fields = {"cp_reset_group": rng.choice(GROUPS)}
    elif chance < 0.01:
        fields = rng.choice([{"junk": 1}, {"model": "v1"} | fields])
    return stream_id(serial), fields


def stream_id(serial):
    return f"{FUTURE + 125 * serial}-0"


def serial_of(id_):
    """-1 for the ID that an empty stream or a new hash has."""
    return max((int(id_.partition("-")[0]) - FUTURE) // 125, -1)
