"""How a published hash is compared with the oracle's."""

import math


def differences(expected, published, exact=True):
    """The fields that disagree. Counts and text must be exact, and so must thresholds unless `exact` is false.

    That is for scores with a logarithm or a long sum in them, as `auto` also has, whose last bit depends
    on who works them out.
    """

    def agrees(name, value):
        if name not in published:
            return False
        if isinstance(value, str):
            return published[name] == value
        got = float(published[name])
        method = expected.get("main", "") if name in ("threshold", "threshold_low", "threshold_high") else name
        if isinstance(value, int) or (exact and name.startswith("threshold") and "auto:" not in method):
            return got == value
        if name.partition(":")[0].endswith(("_at", "_since", "time", "onset")):
            return abs(got - value) < 1e-5
        return math.isclose(got, value, rel_tol=1e-9, abs_tol=1e-8)

    return {name: (value, published.get(name)) for name, value in expected.items() if not agrees(name, value)}
