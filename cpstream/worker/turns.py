"""Turns for many calibrators at once.

With a trickle on each of many streams, round trips would cost more than the mathematics. So calibrators that have
little to do share them: one for their reads, and one for their commits. A busy calibrator has its own.

Those that share also take each step of their turns together. The step's code then stays in the processor's caches,
which saves about a quarter of the time.
"""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import TypeVar

from cpstream.store.requests import unless_failed
from cpstream.worker.runner import Runner, Shared

_SHARING = 32  # calibrators to a round trip

T = TypeVar("T")


def take_turns(
    shared: Shared, runners: Sequence[Runner], helper: Executor | None, idle_seconds: float
) -> dict[Runner, Exception]:
    """Give each a turn. Those that failed are returned, and must be dropped."""
    light = [runner for runner in runners if not runner.is_busy]
    busy = [runner for runner in runners if runner.is_busy]
    teams = [light[start : start + _SHARING] for start in range(0, len(light), _SHARING)]
    teams += [[runner] for runner in busy]
    # The busy ones share half an interval, which leaves the others time to publish within one.
    seconds = max(shared.publish_interval / 2 / max(len(busy), 1), 0.01)
    if len(runners) > 1:  # then Redis already has work while each takes its turn
        helper = None

    failures: dict[Runner, Exception] = {}
    for team in teams:
        failures |= _take_turns_together(shared, team, seconds, idle_seconds, helper)
    return failures


def _take_turns_together(
    shared: Shared, team: Sequence[Runner], seconds: float, idle_seconds: float, helper: Executor | None
) -> dict[Runner, Exception]:
    failures: dict[Runner, Exception] = {}

    def each(step: Callable[[Runner], T], runners: Sequence[Runner] = team) -> dict[Runner, T]:
        """A runner that fails takes no further step."""
        results = {}
        for runner in runners:
            try:
                if runner not in failures:
                    results[runner] = step(runner)
            except Exception as error:
                failures[runner] = error
            shared.status.turned_at = time.monotonic()
        return results

    light = [runner for runner in team if not runner.is_busy]  # one that is busy reads for itself
    reads = dict(zip(light, shared.server.call_all([runner.prefetch() for runner in light]), strict=True))
    each(lambda runner: runner.read(unless_failed(reads.pop(runner, None)), seconds, idle_seconds, helper))
    each(Runner.apply)
    each(Runner.begin_commit)
    scripts = {runner: script for runner, script in each(Runner.next_script).items() if script}
    if scripts:
        with shared.status.commit_seconds.time():
            replies = dict(zip(scripts, shared.server.call_all(list(scripts.values())), strict=True))
        each(lambda runner: runner.conclude(unless_failed(replies[runner])), list(scripts))
    return failures
