"""The event fields, their limits, and the reasons for which an event is rejected.

The table below is the only list of the fields. Streams, files, frames, the clients and the `fields` setting all
take their names and types from it.
"""

from enum import StrEnum
from typing import Literal, NamedTuple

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

BATCH = "batch"
"""The field of a packed entry. It holds events, and is not itself an event field."""


class EventField(NamedTuple):
    name: str
    type: Literal["number", "array", "label", "name", "time", "flag"]
    nulls: frozenset[bytes] = frozenset()
    """Texts that mean that the field is absent, besides the empty one."""


_NULLS = frozenset({b"null", b"NULL", b"None", b"nil", b"undefined"})
_NANS = frozenset({b"nan", b"NaN", b"NAN", b"-nan", b"np.float64(nan)", b"np.float32(nan)"})

EVENT_FIELDS = {
    field.name: field
    for field in (
        EventField("score", "number"),
        EventField("loss", "number"),
        EventField("certainty", "number"),
        EventField("steps", "array"),
        EventField("weights", "array", _NULLS),
        EventField("losses", "array"),
        EventField("y_true", "label"),
        EventField("y_pred", "number"),
        EventField("y_lower", "number"),
        EventField("y_upper", "number"),
        EventField("scale", "number", _NULLS),
        EventField("probs", "array"),
        EventField("group", "name"),
        EventField("time", "time", _NULLS),
        EventField("model", "name"),
        EventField("id", "name"),
        EventField("served", "number", _NULLS | _NANS),
        EventField("weight", "number", _NULLS),
        EventField("reset", "flag"),
        EventField("cp_warm", "flag"),
        EventField("cp_promote", "name"),
        EventField("cp_reset_group", "name"),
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


class Problem(NamedTuple):
    """What is wrong with one event."""

    reason: Reason
    detail: str


class Unusable(Exception):
    """One event can't be used. This is bad remote input, never a bug, and it stops nothing."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.problem = Problem(reason, detail)
