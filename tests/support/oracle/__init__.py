"""The contract, written out the slow and obvious way. It shares no code with the product.

`decoding` reads one entry, `join` pairs predictions with labels, `window` judges and keeps observations, `alarms`
watches them, `periods`, `health` and `feed` give the verdict, `mathematics` has the thresholds and L+, and `calibrator`
puts these together as `Oracle`.
"""

from tests.support.oracle.calibrator import Oracle
from tests.support.oracle.comparing import differences
from tests.support.oracle.decoding import Rejected, decode, rows
from tests.support.oracle.health import HEALTH_FIELDS
from tests.support.oracle.mathematics import (
    INF,
    GridCurve,
    StepCurve,
    binomial_cdf,
    curve_threshold,
    hoeffding_bentkus,
    lplus_bound,
    lplus_cdf,
    lplus_mean,
    most_misses,
    scalar_threshold,
)
from tests.support.oracle.settings import Settings

__all__ = [
    "HEALTH_FIELDS",
    "INF",
    "GridCurve",
    "Oracle",
    "Rejected",
    "Settings",
    "StepCurve",
    "binomial_cdf",
    "curve_threshold",
    "decode",
    "differences",
    "hoeffding_bentkus",
    "lplus_bound",
    "lplus_cdf",
    "lplus_mean",
    "most_misses",
    "rows",
    "scalar_threshold",
]
