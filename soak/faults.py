"""What goes wrong, each as a function of the `Run` that it happens to."""

import math
import signal
import time

from soak.deployments import DEPLOYMENTS
from soak.traffic import MODELS
from tests.support.histories import is_command
from tests.support.servers import until


def worker_killed(run, how=signal.SIGKILL):
    worker = run.random.choice(run.workers[1:])  # the first lives on, to show whether its memory grows
    worker.stop(how)
    run.traffic()
    worker.start()


def worker_stopped(run):
    worker_killed(run, signal.SIGTERM)


def worker_frozen(run):
    _freeze(run.random.choice(run.workers).process, run.traffic)


def connections_cut(run):
    run.any_node().client.client_kill_filter(_type="normal")


def scripts_flushed(run):
    run.any_node().client.script_flush()


def redis_full(run):
    client = run.any_node().client
    client.config_set("maxmemory", 1)
    time.sleep(0.5)
    client.config_set("maxmemory", 0)


def lease_deleted(run):
    run.delete(run.random.choice(list(run.calibrators)), "lease")


def key_deleted(run):
    run.delete(run.random.choice(run.keep_all), run.random.choice(["state", "window", "pending", "current", "scores"]))


def redis_killed(run, how=signal.SIGKILL):
    run.redis.server.stop(how)
    run.redis.server.start()


def redis_restarted(run):
    redis_killed(run, signal.SIGTERM)


def redis_paused(run):
    _freeze(run.redis.server.process, lambda: None)


def reply_lost(run):
    run.redis.proxy.lose_reply_to = b"threshold:"


def failover(run):
    run.redis.fail_over()


def slot_migrated(run):
    run.redis.migrate(run.random.choice(list(run.calibrators)))


def promotion(run):
    for name, settings in run.calibrators.items():
        if settings.get("max_models", 1) > 1:
            run.append(name, {"cp_promote": run.random.choice(MODELS)})


def file_rewritten(run, then=None):
    """One calibrator gets a new revision and another `retain`, which change none of its numbers."""
    name = run.random.choice(list(run.calibrators))
    settings = run.calibrators[name]
    settings |= {"revision": settings.get("revision", 0) + 1, "retain": settings["retain"] + 1}
    for worker in run.workers:
        run.write_settings(worker.ready())
        if then:
            worker.process.send_signal(then)
    until(lambda: run.current(name).get("revision") == str(settings["revision"]), 60, explain=run.logs)


def sighup(run):
    file_rewritten(run, then=signal.SIGHUP)


def bad_file(run):
    worker = run.random.choice(run.workers).ready()
    for text, succeeded in (("[calibrators.scores]\nwindow = 0\n", 0), (None, 1)):
        run.write_settings(worker, text)
        worker.process.send_signal(signal.SIGHUP)
        until(lambda want=succeeded: worker.metric("config_last_reload_successful") == want, explain=worker.log)


def bad_data_undone(run):
    """Any entries will do as bad ones, since the oracle is never given them. A worker dies during the rebuild."""
    name = run.random.choice(run.keep_all)
    sent = run.sent[name]
    run.sampled_after[name] = math.inf
    first = len(sent)
    run.traffic()
    bad = sent[first:]
    run.skipped[name] |= {id_ for id_, fields in bad if not is_command(fields, run.calibrators[name])}
    run.traffic()
    run.command("rebuild", name, "--skip", f"{bad[0][0]}..{bad[-1][0]}", "--yes", meanwhile=lambda: worker_killed(run))
    until(lambda: not run.redis.node(name).client.exists(f"cpstream:{{{name}}}:rebuild"), 60, explain=run.logs)
    run.replicate(name)
    run.sampled_after[name] = len(sent)


def restored_from_an_export(run):
    """The entries that came after the export are then delivered again."""
    name = run.random.choice([name for name, settings in run.calibrators.items() if "stream" not in settings])
    run.command("export", name, "file", meanwhile=run.traffic)
    run.command("drop", name, "--yes")
    run.command("import", "file")
    run.replicate(name)


def _freeze(process, meanwhile):
    process.send_signal(signal.SIGSTOP)
    try:
        meanwhile()
        time.sleep(1.3)
    finally:
        process.send_signal(signal.SIGCONT)


_ANYWHERE = [
    *(worker_killed, worker_stopped, worker_frozen, connections_cut),
    *(scripts_flushed, redis_full, lease_deleted, key_deleted),
    *(promotion, file_rewritten, sighup, bad_file),
    *(bad_data_undone, restored_from_an_export),
]
_ONLY = {
    "server": [redis_killed, redis_restarted, redis_paused, reply_lost],
    "sentinel": [failover],
    "cluster": [slot_migrated],
}


def plan(rng, count):
    """Each deployment's faults, in order. Every kind comes once, and then they are drawn at random."""
    names = list(DEPLOYMENTS)
    plans = {name: _ONLY[name] + _ANYWHERE[place :: len(names)] for place, name in enumerate(names)}
    for place in range(count - sum(map(len, plans.values()))):
        name = names[place % len(names)]
        plans[name].append(rng.choice(_ANYWHERE + _ONLY[name]))
    return {name: rng.sample(faults, len(faults)) for name, faults in plans.items()}
