"""`ltt` beside MAPIE's BinaryClassificationController, each on the same 1,000 cases at a confidence of 0.95.

A data set stands for all traffic, and the cases are drawn from it with replacement, so the true risk is known.
"""

import csv
import math
import warnings
from functools import partial

import numpy as np

from benchmarks.harness import medians, seconds
from cpstream.stats import decision_threshold
from tests.support.workers import ROOT

_TRIALS = 300


def _problems():
    """Each is a name, the certainties, the losses and α."""
    random = np.random.default_rng(0)
    certainty = random.beta(5, 1, 100_000)
    yield "a calibrated model", certainty, 1.0 * (random.random(100_000) > certainty), 0.1
    folder = ROOT.parent / "shared" / "data"
    if folder.is_dir():
        with open(folder / "mmlu.csv") as file:
            rows = list(csv.DictReader(file))
        probs = np.array([[float(row[f"p_{option}"]) for option in "ABCD"] for row in rows])
        answers = np.array(["ABCD".index(row["answer"]) for row in rows])
        yield "MMLU", probs.max(axis=1), 1.0 * (probs.argmax(axis=1) != answers), 0.3
        with np.load(folder / "coco.npz") as coco:
            yield "MS-COCO, person", coco["sgmd"][:, 0].astype(float), 1.0 - coco["labels"][:, 0], 0.02


def _mapie(certainty, losses, alpha, trimmed=False):
    """Its defaults: Holm's correction on a grid of 100. It acts at or above its threshold.

    A grid point that accepts no case gets a p-value of NaN, and then none passes. `trimmed` leaves those out.
    """
    from mapie.risk_control import BinaryClassificationController

    grid = np.linspace(0, 0.99, 100)
    controller = BinaryClassificationController(
        lambda x: np.column_stack((1 - x, x)),
        "precision",
        target_level=1 - alpha,
        confidence_level=0.95,
        list_predict_params=grid[grid < certainty.max()] if trimmed else grid,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it warns when no threshold passes
        found = controller.calibrate(certainty, (1 - losses).astype(int)).best_predict_param
    return math.inf if found is None else np.nextafter(found, -1)


def decisions(runs):
    random = np.random.default_rng(1)
    rules = {"ltt": decision_threshold, "MAPIE": _mapie, "MAPIE, grid trimmed": partial(_mapie, trimmed=True)}
    for name, certainty, losses, alpha in _problems():
        samples, shares = random.integers(len(losses), size=(_TRIALS, 1000)), []
        yield f"{name}, α = {alpha}, {_TRIALS} trials"
        for label, rule in rules.items():
            accepted = [certainty > rule(certainty[cases], losses[cases], alpha) for cases in samples]
            broken = np.mean([each.any() and losses[each].mean() > alpha for each in accepted])
            shares.append(np.mean(accepted))
            yield f"  {label}: accepts {shares[-1]:.1%}; true risk above α in {broken:.1%} of trials"
        yield f"  ltt accepts more: {'met' if shares[0] > max(shares[1:]) else 'SHORT'}"
    certainty = random.random(10_000)
    for label, losses in (("0 or 1", 1.0 * (random.random(10_000) > certainty)), ("fractional", 1 - certainty)):
        taken = medians(runs, lambda losses=losses: seconds(lambda: decision_threshold(certainty, losses, 0.1), 20))
        yield f"10,000 cases, losses {label}: {taken * 1e3:.2f} ms"
