"""`python -m soak`: calibrators with every feature, on a server, a Sentinel pair and a cluster, through faults.

The three deployments run at once, each in its own process, so that their waits overlap. The seed fixes the events and
the faults, though not how they interleave with the workers. Hashes are sampled all along, and at the end each sample is
compared with the oracle. One worker of each deployment is never ended, and its memory must level off.
"""

import multiprocessing
import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from soak import faults as all_faults
from soak.checking import by_eighth, leaks
from soak.deployments import DEPLOYMENTS
from soak.run import run


def soak(program, events, faults, seed):
    """Returns a summary, all that was wrong, and the deployments whose worker leaks."""
    plans = all_faults.plan(random.Random(seed), faults)
    with ProcessPoolExecutor(len(plans), multiprocessing.get_context("spawn")) as pool:
        share = events // len(DEPLOYMENTS)
        running = [pool.submit(run, program, name, plan, share, seed) for name, plan in plans.items()]
        reports = [future.result() for future in running]
    kinds = sum((report.faults for report in reports), Counter())
    sent, sampled = sum(report.entries for report in reports), sum(report.samples for report in reports)
    lines = [f"{sent:,} entries, {sampled:,} states sampled, {kinds.total()} faults: {dict(kinds)}"]
    for name, report in zip(plans, reports, strict=True):
        lines.append(f"{name}: MiB of the worker that is never ended, by eighth: {by_eighth(report.memory)}")
    leaking = [name for name, report in zip(plans, reports, strict=True) if leaks(report.memory)]
    return "\n".join(lines), [wrong for report in reports for wrong in report.wrong], leaking
