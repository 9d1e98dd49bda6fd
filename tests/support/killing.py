"""Commands that are killed at chosen points."""

import itertools
import multiprocessing
import os
import signal

from cpstream.cli import main
from cpstream.store.server import Server

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["cpstream.cli.rebuild", "cpstream.cli.manage", "tests.support.killing"])


def killed_at_each_point(*arguments):
    """Run a command again and again, with SIGKILL after ever more round trips, until it gets to its end."""
    for round_trips in itertools.count():
        process = _FORKS.Process(target=_run, args=(round_trips, list(map(str, arguments))))
        process.start()
        process.join()
        if process.exitcode != -signal.SIGKILL:
            assert round_trips > 5
            return
        yield


def _run(round_trips, arguments):
    made = itertools.count()
    call_all = Server.call_all

    def counted(*arguments):
        if next(made) == round_trips:
            os.kill(os.getpid(), signal.SIGKILL)
        return call_all(*arguments)

    Server.call_all = counted
    main(arguments)
