"""Conformal prediction and risk bounds on plain arrays: no Redis, no clock, no state."""

from cpstream.stats._decisions import decision_threshold
from cpstream.stats._full import full_conformal_p_values, full_conformal_set, ridge_conformal_set
from cpstream.stats._lplus import lplus_bound, lplus_mean, lplus_probability
from cpstream.stats._permutation import Audit, audit, permutation_p_value
from cpstream.stats._proxy import proxy_bound
from cpstream.stats._thresholds import crc_threshold, hpd_threshold, p_value, split_threshold

__all__ = [
    "Audit",
    "audit",
    "crc_threshold",
    "decision_threshold",
    "full_conformal_p_values",
    "full_conformal_set",
    "hpd_threshold",
    "lplus_bound",
    "lplus_mean",
    "lplus_probability",
    "p_value",
    "permutation_p_value",
    "proxy_bound",
    "ridge_conformal_set",
    "split_threshold",
]
