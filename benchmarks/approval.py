"""Auto-approval in a closed loop, where the threshold decides which cases get labels.

A person reviews every case that is not approved, and a random audit of the others. The designs differ in which of
those labels they send. The cases are drawn with replacement from the tags of MS-COCO that the model gives a probability
above 0.3, so each threshold's true risk is known.
"""

from typing import NamedTuple

import numpy as np

from cpstream import Calibrator
from tests.support.workers import ROOT

ALPHA = 0.05
_AUDIT = 0.05
_BLOCK = 1000  # cases that are served at one threshold, and whose labels are then sent together
_BLOCKS = 300
_RUNS = 20


class Design(NamedTuple):
    sends: str
    """`audit`, `all`, or `weighted` for all with weights."""
    window: int
    starts_full: bool = True
    """Whether a window's worth of reviewed cases is sent first."""


RECIPE = Design("audit", 5000)
_DESIGNS = {
    "the audit alone": RECIPE,
    "the audit alone, from an empty window": Design("audit", 5000, starts_full=False),
    "the audit alone, in a small window": Design("audit", 1000),
    "every label": Design("all", 5000),
    "every label, with weights": Design("weighted", 5000),
    "every label, with weights, in a large window": Design("weighted", 30_000),
}


class Tags:
    """All traffic, the most certain case first."""

    def __init__(self, folder):
        with np.load(folder / "coco.npz") as coco:
            probs = coco["sgmd"].astype(float)
            labels = coco["labels"]
        offered = probs > 0.3
        order = np.argsort(-probs[offered])
        self.certainty = probs[offered][order]
        self.wrong = 1.0 - labels[offered][order]
        risks = self.wrong.cumsum() / np.arange(1, len(order) + 1)
        self._risks = np.append(0, risks)
        self.possible = np.flatnonzero(self._risks <= ALPHA)[-1] / len(order)
        """The largest share that any threshold approves with a risk within α."""

    def truth(self, thresholds):
        """The share of all traffic that each threshold approves, and the risk among those cases."""
        counts = np.searchsorted(-self.certainty, -thresholds)
        return counts / len(self.certainty), self._risks[counts]


def closed_loop(tags, design, seed, blocks=_BLOCKS):
    """The threshold that each block of cases was served."""
    random = np.random.default_rng(seed)
    max_weight = 1 / _AUDIT if design.sends == "weighted" else None
    calibrator = Calibrator(
        kind="decision", alphas=[ALPHA], window=design.window, max_weight=max_weight, judge_every=design.window
    )

    def send(cases, **fields):
        calibrator.record(certainty=tags.certainty[cases], loss=tags.wrong[cases], **fields)

    if design.starts_full:
        send(random.integers(len(tags.wrong), size=design.window), warm=True)
    thresholds = []
    for _ in range(blocks):
        thresholds.append(calibrator.threshold(ALPHA, "ltt"))
        cases = random.integers(len(tags.wrong), size=_BLOCK)
        approved = tags.certainty[cases] > thresholds[-1]
        audited = random.random(_BLOCK) < _AUDIT
        reviewed = audited | ~approved
        if design.sends == "audit":
            send(cases[audited])
        elif design.sends == "all":
            send(cases[reviewed])
        else:
            send(cases[reviewed], weight=np.where(approved, max_weight, 1)[reviewed])
    return np.array(thresholds)


def stalls(shares):
    """How often approval stopped, along the last axis."""
    is_on = shares > 0
    return (is_on[..., :-1] & ~is_on[..., 1:]).sum(axis=-1)


def approval(runs):
    folder = ROOT.parent / "shared" / "data"
    if not (folder / "coco.npz").exists():
        yield "skipped: MS-COCO is not part of the project, and ../shared/data/coco.npz is absent"
        return
    tags = Tags(folder)
    yield f"α = {ALPHA}, {_RUNS} runs of {_BLOCKS * _BLOCK:,} cases; {tags.possible:.1%} could be approved"
    for name, design in _DESIGNS.items():
        shares, risks = tags.truth(np.array([closed_loop(tags, design, seed) for seed in range(_RUNS)]))
        yield f"{name} ({design.window:,}): approves {shares.mean():.1%}, and stalls {stalls(shares).mean():.1f} a run"
        if shares.any():
            risk = np.average(risks, weights=shares)
            yield f"  {risk:.1%} of those are wrong; the true risk is above α in {(risks > ALPHA).mean():.1%} of blocks"
        if design is RECIPE:
            worst = shares.mean(axis=1).min() / tags.possible
            is_met = worst >= 0.85 and (risks > ALPHA).mean() <= 0.05 and not stalls(shares).any()
            yield f"  its worst run approves {worst:.0%} of what is possible: {'met' if is_met else 'SHORT'}"
