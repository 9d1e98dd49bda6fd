"""Whether every turn is bounded: `python -m benchmarks.turns [SCALE [CASE...]]`.

Each case sets off a great deal of work in the calibrator `m` of a real worker. Meanwhile the light calibrator beside it
is sent one event after another. The figures are the longest command in SLOWLOG, and the longest that one of those
events waited to be published. Where a small entry expands, there is also the worker's peak memory. Sizes are
multiplied by SCALE.
"""

import json
import signal
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.builds import HERE
from benchmarks.harness import BUILDS, Figures, verdict
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer, default_program, until
from tests.support.workers import WorkerProcess, toml

_BASE = "cpstream:{m}:"
_MIB = 1 << 20
_PATIENCE = 600
_MOST_MIB = 512


class _Watched(NamedTuple):
    """The figures for one piece of work."""

    name: str
    longest_script: float
    hold_up: float
    took: float
    peak: float | None = None

    def __str__(self):
        line = (
            f"{self.name}: longest script, ms {verdict(self.longest_script, 100, False)}; "
            f"longest hold-up, s {verdict(self.hold_up, 1, False)}; over in {self.took:.0f} s"
        )
        return line if self.peak is None else f"{line}; peak, MiB {verdict(self.peak, _MOST_MIB, False)}"

    def against(self, other):
        """The worst turn is a matter of chance, so only the whole time and the memory are compared."""
        figures = Figures([[self.took, self.peak or 0]], [[other.took, other.peak or 0]])
        return figures.against("s", "MiB" if self.peak else None)


class _Bench:
    """A server with no persistence, and a worker that runs `m` and `light`."""

    def __init__(self, build, folder):
        self.build = build
        self.folder, self.server, self.worker = folder, RedisServer(default_program(), folder).start(), None
        self.client, self.random, self.last_id = self.server.client, np.random.default_rng(0), "0-0"
        self.client.config_set("slowlog-log-slower-than", 1000, "slowlog-max-len", 100_000)

    def start(self, settings, url=None, build=None):
        cpstream = (build or self.build).cpstream
        self.worker = WorkerProcess(
            self.folder, url or self.server.url, {"m": settings, "light": {}}, cpstream=cpstream
        )
        until(lambda: self.client.exists("cpstream:{light}:current"), explain=self.worker.log)

    def reload(self, settings):
        self.worker.config.write_text(toml({"m": settings, "light": {}}))
        self.worker.process.send_signal(signal.SIGHUP)

    def close(self):
        if self.worker:
            self.worker.stop(signal.SIGKILL)
        self.server.stop()

    def add(self, fields, id_="*"):
        self.last_id = self.client.xadd(_BASE + "events", fields, id=id_)

    def add_scores(self, count, groups=0, **others):
        """A thousand to an entry, going round the groups."""
        for start in range(0, count, 1000):
            numbers = range(start, min(start + 1000, count))
            batch = {"score": self.random.random(len(numbers)).round(6).tolist(), **others}
            self.add({"batch": json.dumps(batch | ({"group": [str(n % groups) for n in numbers]} if groups else {}))})

    def wait(self, condition):
        until(condition, _PATIENCE, pause=0.05, explain=self.worker.log)

    def settle(self):
        """Until the last entry is published, and nothing more is being written."""
        self.wait(lambda: self.client.hget(_BASE + "current", "last_id") == self.last_id)
        before = None
        while (scripts := self.client.hget(_BASE + "lease", "commits")) != before:
            before = scripts
            time.sleep(0.7)
        self.wait(lambda: not self.client.exists(_BASE + "journal"))

    def traffic(self):
        """Bytes that the server has been sent."""
        return self.client.info("stats")["total_net_input_bytes"]

    def memory(self):
        """The worker's and the server's, in bytes."""
        return np.array([self.worker.memory("VmRSS"), self.client.info("memory")["used_memory"]])

    def watch(self, name, action):
        """The figures for what `action` sets off."""
        waits, done, began = [], threading.Event(), time.perf_counter()
        self.client.slowlog_reset()
        probe = threading.Thread(target=self._probe, args=(waits, done))
        probe.start()
        try:
            action()
            self.settle()
        finally:
            done.set()
            probe.join()
        longest = max((entry["duration"] for entry in self.client.slowlog_get(100_000)), default=1000) / 1000
        assert "the lease was lost" not in self.worker.log(), self.worker.log()
        return _Watched(name, longest, max(waits), time.perf_counter() - began)

    def watch_memory(self, name, action):
        """`watch`, with the most that the worker has ever held."""
        return self.watch(name, action)._replace(peak=self.worker.memory() / _MIB)

    def _probe(self, waits, done):
        while not waits or not done.wait(0.02):
            began, sent = time.perf_counter(), self.client.xadd("cpstream:{light}:events", {"loss": 0.5})
            until(lambda sent=sent: self.client.hget("cpstream:{light}:current", "last_id") == sent, _PATIENCE, 0.01)
            waits.append(time.perf_counter() - began)


@contextmanager
def _bench(build, settings=None):
    with tempfile.TemporaryDirectory() as folder:
        bench = _Bench(build, Path(folder))
        try:
            if settings is not None:
                bench.start(settings)
                bench.settle()
            yield bench
        finally:
            bench.close()


def alphas(build, scale):
    def warm_up():
        for _ in range(round(100 * scale)):
            bench.add({"score": bench.random.random()})
            time.sleep(0.01)
        bench.add_scores(round(1000 * scale))

    with _bench(build, {"kind": "score", "alphas": [step / 200 for step in range(1, 101)]}) as bench:
        yield bench.watch("100 alphas warming up", warm_up)


def expiry(build, scale):
    """The limits are the defaults, which a million such predictions just fit."""
    count = round(1_000_000 * scale)

    def predict():
        for start in range(0, count, 1000):
            ids = [f"request-{number:012}" for number in range(start, min(start + 1000, count))]
            bench.add({"batch": json.dumps({"id": ids, "y_pred": bench.random.random(len(ids)).round(4).tolist()})})

    with _bench(build, {"kind": "score", "label_timeout": "1h", "retain": 0}) as bench:
        before = bench.memory()
        yield bench.watch(f"{count:,} predictions arriving", predict)
        assert bench.client.hget(_BASE + "current", "pending") == str(count)
        worker, server = (bench.memory() - before) / _MIB
        counted = 256 * count / _MIB
        yield f"  MiB: {worker:.0f} in the worker and {server:.0f} in Redis; max_pending_bytes counts {counted:.0f}"
        later = f"{round(time.time() + 7200)}000-0"
        yield bench.watch("those expiring together", lambda: bench.add({"id": "stays", "y_pred": 1}, later))
        assert bench.client.hget(_BASE + "current", "expired") == str(count)


def stray(build, scale):
    size = round(2_000_000 * scale)

    def harm(*command):
        bench.client.execute_command(*command)
        bench.add({"score": 0.5})

    with _bench(build, {"kind": "score", "window": size, "retain": 0}) as bench:
        yield bench.watch(f"filling a window of {size:,}", lambda: bench.add_scores(size))
        before = bench.traffic()
        harm("HSET", _BASE + "current", "stray", 1)
        bench.settle()
        yield f"  a stray field in current and one event: {(bench.traffic() - before) / 1000:.0f} KB sent to Redis"
        yield bench.watch("that again", lambda: harm("HSET", _BASE + "current", "stray", 1))
        yield bench.watch("its pages deleted, and written again", lambda: harm("UNLINK", _BASE + "window"))


def p_values(build, scale):
    settings = {"kind": "score", "window": (size := round(1_000_000 * scale)), "retain": 0}

    def turn_on():
        bench.reload(settings | {"p_values": True})
        bench.wait(lambda: bench.client.zcard(_BASE + "scores") == size)

    with _bench(build, settings) as bench:
        bench.add_scores(size)
        bench.settle()
        yield bench.watch(f"p_values turned on at a window of {size:,}", turn_on)


def groups(build, scale):
    count = round(20_000 * scale)

    def fill():
        for model in ("a", "b"):
            bench.add_scores(2 * count, count, model=model)

    with _bench(build, {"kind": "score", "window": 100, "max_groups": count, "max_models": 2}) as bench:
        yield bench.watch(f"two models gaining {count:,} groups each", fill)
        yield bench.watch("a promotion", lambda: bench.add({"cp_promote": "b"}))
        assert bench.client.hget(f"{_BASE}current:{count - 1}", "model") == "b"
        yield bench.watch("a reset", lambda: bench.add({"reset": 1}))
        assert bench.client.hget(f"{_BASE}current:{count - 1}", "n") == "0"


def lag(build, scale):
    events = round(10_000 * scale)
    with _bench(build, {"kind": "score", "label_lag": events, "methods": ["split", "hpd", "aci"]}) as bench:
        yield bench.watch(f"label_lag = {events:,}", lambda: bench.add_scores(3 * events))
        before = bench.traffic()
        bench.add({"score": 0.5})
        bench.settle()
        yield f"  one event: {(bench.traffic() - before) / 1000:.0f} KB sent to Redis"


def ageing(build, scale):
    count, waits = round(20_000 * scale), []

    def trickle():
        for group in range(50):
            began = time.perf_counter()
            bench.add({"score": 0.5, "group": group})
            until(lambda: bench.client.hget(_BASE + "current", "last_id") == bench.last_id, pause=0.001)
            waits.append(time.perf_counter() - began)

    with _bench(build, {"kind": "score", "window": 100, "max_groups": count, "max_age": "1h"}) as bench:
        bench.add_scores(count, count)
        bench.settle()
        yield bench.watch(f"single events under max_age, with {count:,} groups", trickle)
        yield f"  from an event to its hash: a median of {np.median(waits) * 1000:.1f} ms"
        later = f"{round(time.time() + 7200)}000-0"
        yield bench.watch("those ageing out together", lambda: bench.add({"score": 1}, later))
        assert bench.client.keys(_BASE + "current:*") == []


def takeover(build, scale):
    """The state is stored by the baseline, if there is one. So where that has an older format, it is migrated."""
    size, count, halves = round(500_000 * scale), round(5000 * scale), round(100_000 * scale)
    settings = {"kind": "score", "window": size, "max_groups": count, "label_timeout": "1h", "retain": 0}
    fill = """
        for n = ARGV[1], ARGV[1] + 999 do
          redis.call('XADD', KEYS[1], '*', 'score', tostring(math.random()), 'group', math.floor(n * ARGV[2]))
          if n < tonumber(ARGV[3]) then redis.call('XADD', KEYS[1], '*', 'id', n, 'y_pred', tostring(math.random())) end
        end
    """

    def take_over():
        bench.client.delete(_BASE + "lease")
        bench.wait(lambda: f":{bench.worker.process.pid}:" in bench.client.hget(_BASE + "current", "owner"))

    with _bench(build) as bench:
        for start in range(0, size, 1000):
            bench.client.eval(fill, 1, _BASE + "events", start, count / size, halves)
        bench.add({"score": 0.5})
        bench.start(settings, build=BUILDS[-1])
        bench.settle()
        bench.worker.stop()
        bench.client.hset(_BASE + "lease", mapping={"owner": "bench", "expires": 1e12})  # until `light` is running
        bench.start(settings)
        bench.worker.ready()
        yield bench.watch(f"taking over {size:,} scores, {count:,} groups and {halves:,} predictions", take_over)
        assert bench.client.hmget(_BASE + "current", "n", "pending") == [str(size), str(halves)]


def curves(build, scale):
    """A step's cost is the growth from a quarter full to full, since the buffers for one batch don't grow."""
    size, steps = round(2000 * scale), 4000

    def fill(count):
        for _ in range(count):
            bench.add({"steps": json.dumps(bench.random.random(steps).round(6).tolist())})

    with _bench(build, {"kind": "curve", "window": size, "retain": 0}) as bench:
        empty = bench.memory()
        fill(size // 4)
        bench.settle()
        quarter = bench.memory()
        yield bench.watch(f"a window of {size:,} curves of {steps:,} steps", lambda: fill(size))
        worker, server = (bench.memory() - quarter) / ((size - size // 4) * steps)
        peak = (bench.worker.memory() - empty[0]) / (size * steps)
        yield f"  bytes a step: {worker:.0f} in the worker and {server:.0f} in Redis; the peak in all is {peak:.0f}"


def cuts(build, scale):
    size = round(300_000 * scale)

    def cut(times):
        for _ in range(times):
            proxy.lose_reply_to = _BASE.encode() + b"rejected"
            bench.add({"score": "nan"})
            bench.wait(lambda: proxy.lose_reply_to is None)
            bench.add({"score": 0.5})
            bench.wait(lambda: bench.client.hget(_BASE + "current", "last_id") == bench.last_id)
        return bench.worker.memory("VmRSS")

    with _bench(build) as bench:
        proxy = Proxy(bench.server.port)
        try:
            bench.start({"kind": "score", "window": size, "retain": 0}, proxy.url)
            bench.add_scores(size)
            bench.settle()
            before = cut(15)  # by when the allocator has settled
            yield f"MiB gained for each of 15 cut commits at a window of {size:,}: {(cut(15) - before) / 15 / _MIB:.2f}"
        finally:
            proxy.close()


def classes(build, scale):
    """One small `probs` object stands for every class, in every row."""
    rows = round(10_000 * scale)
    settings = {"kind": "score", "classes": [str(number) for number in range(10_000)]}
    shared = {"probs": {"0": 0.4, "1": 0.6}}

    def send(**columns):
        for _ in range(2):
            bench.add({"batch": json.dumps(shared | columns)})

    with _bench(build, settings) as bench:
        name = f"2 batches of {rows:,} labels, at 10,000 classes"
        yield bench.watch_memory(name, lambda: send(y_true=[row % 2 for row in range(rows)]))
        assert bench.client.hget(_BASE + "current", "events") == str(2 * rows)
    with _bench(build, settings | {"label_timeout": "1h"}) as bench:
        yield bench.watch_memory("the same as predictions that wait", lambda: send(id=list(range(rows))))


def product(build, scale):
    """Each class has its own thresholds, in each model, so a row is judged at classes × thresholds of them."""
    rows = round(1000 * scale)
    settings = {
        "kind": "score",
        "classes": [str(number) for number in range(100)],
        "group_by": "y_true",
        "alphas": [step / 200 for step in range(1, 101)],
        "max_models": 4,
        "label_timeout": "1h",
    }
    shared = {"probs": {"0": 0.4, "1": 0.6}, "model": [f"v{row // 100 % 4}" for row in range(rows)]}

    def send(**columns):
        bench.add({"batch": json.dumps(shared | columns)})

    with _bench(build, settings) as bench:
        name = f"{rows:,} rows at 100 classes, 300 thresholds and 4 models"
        yield bench.watch_memory(name, lambda: send(y_true=[row % 100 for row in range(rows)]))
    with _bench(build, settings) as bench:
        yield bench.watch_memory("the same as predictions that wait", lambda: send(id=list(range(rows))))


def resets(build, scale):
    count = round(10_000 * scale)
    with _bench(build, {"kind": "score"}) as bench:
        bench.add_scores(20_000, 1000)
        bench.settle()
        name = f"a batch of {count:,} resets, at 1,000 groups"
        yield bench.watch_memory(name, lambda: bench.add({"batch": json.dumps({"reset": [1] * count})}))
        bench.wait(lambda: bench.client.hget(f"{_BASE}current:999", "n") == "0")
    with _bench(build, {"kind": "score", "alphas": [step / 200 for step in range(1, 101)]}) as bench:
        name = "the same at 300 thresholds and no groups"
        yield bench.watch_memory(name, lambda: bench.add({"batch": json.dumps({"reset": [1] * count})}))


def long_curves(build, scale):
    """Each entry is 22 KB, and its one `steps` is shared by as many rows as the limit on a batch allows."""
    entries = round(4 * scale)
    steps = json.dumps([step % 10 for step in range(10_000)], separators=(",", ":"))

    def send():
        for _ in range(entries):
            bench.add({"steps": steps, "batch": json.dumps({"served": [5] * 800})})

    with _bench(build, {"kind": "curve", "window": 200}) as bench:
        yield bench.watch_memory(f"{entries} batches of 800 curves of 10,000 steps, in a window of 200", send)
        assert bench.client.hget(_BASE + "current", "events") == str(800 * entries)


def rejections(build, scale):
    entries = round(20 * scale)

    def send():
        for _ in range(entries):
            bench.add({"group": "g" * 1600, "batch": json.dumps({"score": ["x"] * 10_000})})

    with _bench(build, {"kind": "score"}) as bench:
        yield bench.watch_memory(f"{entries} batches of 10,000 rejected events", send)
        assert bench.client.hget(_BASE + "current", "rejected") == str(10_000 * entries)


_CASES = [
    *(alphas, expiry, stray, p_values, groups, lag, ageing, takeover, curves, cuts),
    *(classes, product, resets, long_curves, rejections),
]
ROWS = {case.__name__: case for case in _CASES}


def turns(runs, *names, scale=1.0):
    """Each case runs once, whatever `runs` is, since its figures are the worst of many turns."""
    for name in names or ROWS:
        baselines = [list(ROWS[name](build, scale)) for build in BUILDS[1:]]
        for line, *others in zip(ROWS[name](HERE, scale), *baselines, strict=True):
            yield str(line)
            for other in others:
                yield from line.against(other) if isinstance(line, _Watched) else [f"  the baseline: {other.strip()}"]


def main(scale=1.0, *names):
    for line in turns(1, *names, scale=float(scale)):
        print(line, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
