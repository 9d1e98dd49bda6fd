"""`judging`: how tight the bound with proxies is, and how often it fails."""

import numpy as np
import pandas as pd

from benchmarks.harness import verdict
from cpstream import stats
from tests.support.workers import ROOT

_RUNS = 1000
_PROXIES_A_LABEL = 20


def _populations(size=200_000):
    """Each is the losses and the proxies of all the cases that there could be, and the target for its margin."""
    random = np.random.default_rng(0)
    path = ROOT.parent / "shared" / "data" / "judged_answers.csv"
    if path.exists():
        answers = pd.read_csv(path)
        yield "real answers", answers["loss"].to_numpy(), answers["proxy"].to_numpy(), 0.85
    rare, common = (1.0 * (random.random(size) < share) for share in (0.03, 0.3))
    graded = random.beta(1, 4, size)

    def judge(losses, finds, clears):
        return 1.0 * (random.random(size) < np.where(losses, finds, 1 - clears))

    yield "3% errors", rare, judge(rare, 0.9, 0.98), None
    yield "graded losses", graded, np.clip(graded + random.normal(0, 0.1, size), 0, 1), None
    yield "a lenient judge", common, judge(common, 0.5, 0.99), None
    yield "a harsh judge", common, judge(common, 0.99, 0.6), None
    yield "a useless judge", common, judge(common, 0.3, 0.7), 1.03
    yield "a backwards judge", common, judge(common, 0.1, 0.1), 1.03


def judging(_):
    """`ppi-python`'s interval is beside it, if that is installed."""
    try:
        from ppi_py import ppi_mean_ci
    except ImportError:
        ppi_mean_ci = None
    random = np.random.default_rng(1)
    for title, losses, proxies, most in _populations():
        for labels in (50, 200, 1000):
            bounds = []
            for _ in range(_RUNS):
                cases = random.integers(len(losses), size=_PROXIES_A_LABEL * labels)
                own, guesses, every = losses[cases[:labels]], proxies[cases[:labels]], proxies[cases]
                normal = np.nan
                if ppi_mean_ci:
                    normal = np.ravel(ppi_mean_ci(own, guesses, every[labels:], alpha=0.1)[1])[0]
                bounds.append((stats.proxy_bound(own, guesses, every), stats.lplus_bound(own), normal))
            margins = np.array(bounds) - losses.mean()
            ratio = margins[:, 0].mean() / margins[:, 1].mean()
            theirs = f"; ppi-python's fails {np.mean(~(margins[:, 2] >= 0)):.3f}" if ppi_mean_ci else ""
            margin = verdict(ratio, most, False) if most else f"{ratio:.3g}"
            fails = verdict(np.mean(margins[:, 0] < 0), 0.065, False)
            yield f"{title}, {labels} labels: margin over L+'s {margin}; fails {fails}{theirs}"
