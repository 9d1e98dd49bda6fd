"""Conformal thresholds and risk bounds, kept current from a Redis stream of losses.

The public API is the names below, `cpstream.scores` and `cpstream.stats`. Every other module is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from cpstream import _compiled
from cpstream.client.answers import Answer
from cpstream.client.clients import AsyncClient, Client
from cpstream.client.explaining import Explanation
from cpstream.client.lookups import Lookup
from cpstream.client.state import State
from cpstream.errors import ConfigError, CpstreamError, NotFound, OutcomeUnknown, Unavailable

if _compiled.WHY_INTERPRETED:  # the client imports nothing that is compiled, so this is in time
    _compiled.ignore_extensions()

if TYPE_CHECKING:
    from cpstream.offline import Backtest, Calibrator, backtest

__all__ = [
    "Answer",
    "AsyncClient",
    "Backtest",
    "Calibrator",
    "Client",
    "ConfigError",
    "CpstreamError",
    "Explanation",
    "Lookup",
    "NotFound",
    "OutcomeUnknown",
    "State",
    "Unavailable",
    "backtest",
]


def __getattr__(name: str) -> Any:
    """`Calibrator` and `backtest` are imported on first use, so that a service never waits for SciPy."""
    if name in __all__:
        return getattr(importlib.import_module("cpstream.offline"), name)
    raise AttributeError(f"module 'cpstream' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
