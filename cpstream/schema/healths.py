"""What each health means, and what to do about it. This table is the only list of them."""

from typing import NamedTuple


class Meaning(NamedTuple):
    says: str
    """What is the matter with the window, to follow a colon."""
    advice: str = ""
    """What to do. `{name}` stands for the calibrator's."""
    figures: str = ""
    """How to say what an incident has observed, and then its target or usual level."""
    is_incident: bool = True
    is_harm: bool = False
    """Whether a promise is being broken."""


HEALTHS = {
    "missing": Meaning(
        "its promise is being broken",
        "Look in `cpstream history {name}` for what changed at the onset, and undo it if it is a fault: "
        "`cpstream rebuild {name} --skip FROM..TO` takes bad data out. If it is there to stay, "
        "the threshold catches up as the window turns over, and the method auto does so sooner.",
        "a risk of {} against a target of {}",
        is_harm=True,
    ),
    "over_budget": Meaning(
        "its mean loss is above the budget",
        "No threshold can mend the model's own loss. Look in `cpstream history {name}` for what changed "
        "at the onset, and roll back a recent promotion.",
        "a mean loss of {} against a budget of {}",
        is_harm=True,
    ),
    "warming": Meaning(
        "it has too little data for a threshold",
        "Wait for more events, or send holdout data with `cpstream send {name} FILE --warm`.",
        is_incident=False,
    ),
    "stalled": Meaning("it can't keep a finite threshold"),
    "collapsed": Meaning(
        "its values have all but stopped varying",
        "Check that the label has not leaked into the prediction, and that no producer sends a constant.",
        "a range of {} against a usual {}",
    ),
    "worse": Meaning(
        "its errors are well above their usual level",
        "Check the model and its inputs, and look in `cpstream history {name}` for what changed at the onset.",
        "a mean of {} against a usual {}",
    ),
    "ok": Meaning("", is_incident=False),
}
"""A window's health is the first of these that applies."""


def meaning_of(health: str) -> Meaning:
    """A health that only a later version knows counts as an incident."""
    return HEALTHS.get(health, Meaning(""))
