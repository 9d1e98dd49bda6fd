"""One deployment's soak: its workers, the entries that it is sent, and the samples taken of it."""

import random
import signal
import subprocess
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from soak import checking, traffic
from soak.deployments import DEPLOYMENTS
from tests.support.servers import RedisServer, until
from tests.support.storing import raw_client
from tests.support.workers import CPSTREAM, WorkerProcess, toml

_BURST = 25  # entries to each calibrator at a time
_LEASE = "1s"
_AS_DEPLOYED = {"MALLOC_ARENA_MAX": "1"}
_BY_PATTERN = "canary", "packed"


class Report(NamedTuple):
    entries: int
    samples: int
    faults: Counter
    memory: list
    wrong: list


class Run:
    def __init__(self, stack, program, deployment, seed):
        self.random, self._stack = random.Random(f"{deployment}{seed}"), stack
        self._folder, self._program = Path(stack.enter_context(tempfile.TemporaryDirectory())), program
        self.redis = DEPLOYMENTS[deployment](self._start_server, stack)

        shapes = traffic.CALIBRATORS
        self.keep_all = list(shapes)[::2]
        """These keep their whole stream, so they can be rebuilt from it."""
        self.calibrators = {
            name: settings | {"retain": 10**9 if name in self.keep_all else 200}
            for name, (settings, _) in shapes.items()
        }
        self._events = {name: event for name, (_, event) in shapes.items()}
        self.sent, self.samples = {name: [] for name in shapes}, {name: [] for name in shapes}
        self.workers = []
        self.skipped = {name: set() for name in shapes}
        """The stream IDs that rebuilds have left out."""
        self.sampled_after = dict.fromkeys(shapes, -1)
        """A hash whose last entry is no later than this one may still have skipped entries in it."""

    def start(self):
        """Start the workers one by one, under traffic."""
        for url in self.redis.urls:
            self.workers.append(self._start_worker(url))
            self.traffic()
            self.workers[-1].ready()
            self.traffic()

    def traffic(self):
        """One burst, and then a sample of every calibrator while the workers are at it."""
        for name, sent in self.sent.items():
            serials = range(len(sent), len(sent) + _BURST)
            sent += [traffic.entry(self.random, self._events[name], serial) for serial in serials]
            until(lambda name=name: self._deliver(name))
        for name, settings in self.calibrators.items():
            model = self.random.choice([None, *traffic.MODELS[:3]]) if "max_models" in settings else None
            group = self.random.choice([None, None, None, *traffic.GROUPS, "1", "dog"])
            sample = until(lambda n=name, m=model, g=group: checking.read(self.redis.node(n).client, n, m, g))
            last_id = sample.fields.get("last_id", "0-0")
            if last_id != "0-0" and traffic.serial_of(last_id) > self.sampled_after[name]:
                self.samples[name].append(sample)

    def append(self, name, fields):
        self.sent[name].append((traffic.stream_id(len(self.sent[name])), fields))
        until(lambda: self._deliver(name))

    def command(self, *arguments, meanwhile=lambda: None):
        """Run it until it succeeds, since an earlier fault may still be in its way."""
        command = [*CPSTREAM, *map(str, arguments), "--redis-url", self.redis.urls[-1]]
        for _ in range(10):
            process = subprocess.Popen(command, cwd=self._folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            meanwhile()
            said = process.communicate()[0].decode()
            assert "a bug" not in said, said
            assert "--force" not in said, said
            if process.returncode == 0:
                return
        raise AssertionError(said)

    def replicate(self, name):
        """So that no later failover takes back what a command has done."""
        client = self.redis.node(name).client
        if client.info("replication")["connected_slaves"]:
            until(lambda: client.pipeline(transaction=False).set("replicated", 1).wait(1, 1000).execute()[-1])

    def settle(self):
        for name, sent in self.sent.items():
            last_id = sent[-1][0]
            until(
                lambda n=name, i=last_id: self._deliver(n) and self.current(n).get("last_id") == i, 120, 0.02, self.logs
            )

    def wrong(self):
        for name, settings in self.calibrators.items():
            checker = checking.Checker(settings, self.skipped[name])
            yield from ((name, *wrong) for wrong in checker.wrong_samples(self.sent[name], self.samples[name]))
            client = self.redis.node(name).client
            try:
                until(lambda c=checker, r=client, n=name: not c.wrong_at_rest(r, n), 5, pause=0.25)
            except AssertionError:
                yield from ((name, "at rest", *wrong) for wrong in checker.wrong_at_rest(client, name))
            yield from ((name, *wrong) for wrong in checker.wrong_history(raw_client(self.redis.node(name)), name))
            promotions = checking.wrong_promotions(client, name, self.sent[name])
            yield from ((name, *wrong) for wrong in promotions)
        yield from (worker.log() for worker in self.workers if "Traceback" in worker.log())
        yield from (f"a worker ended:\n{w.log()[-2000:]}" for w in self.workers if w.process.poll() is not None)

    def current(self, name):
        return self.redis.node(name).client.hgetall(f"cpstream:{{{name}}}:current")

    def delete(self, name, key):
        self.redis.node(name).client.delete(f"cpstream:{{{name}}}:{key}")

    def any_node(self):
        return self.redis.node(self.random.choice(list(self.calibrators)))

    def write_settings(self, worker, text=None):
        draft = worker.config.with_suffix(".draft")
        draft.write_text(text or toml(self._tables(), lease=_LEASE))
        draft.replace(worker.config)

    def logs(self):
        return "\n".join(worker.log()[-2000:] for worker in self.workers)

    def _tables(self):
        """As the settings file has them: some by a pattern, so that workers have to find their streams."""
        return {name + "*" * (name in _BY_PATTERN): settings for name, settings in self.calibrators.items()}

    def _deliver(self, name):
        """Add what the stream lacks, which after a failover includes entries that were added before."""
        client, key = self.redis.node(name).client, self.calibrators[name].get("stream", f"cpstream:{{{name}}}:events")
        last_id = client.xinfo_stream(key)["last-generated-id"] if client.exists(key) else "0-0"
        pipeline = client.pipeline(transaction=True)
        for id_, fields in self.sent[name][traffic.serial_of(last_id) + 1 :]:
            pipeline.xadd(key, fields, id=id_)
        pipeline.execute()
        return True

    def _start_server(self, *arguments, **options):
        server = RedisServer(self._program, tempfile.mkdtemp(dir=self._folder), *arguments, **options)
        self._stack.callback(server.stop)
        return server.start()

    def _start_worker(self, url):
        worker = WorkerProcess(self._folder, url, self._tables(), lease=_LEASE, env=_AS_DEPLOYED)
        self._stack.callback(worker.stop, signal.SIGKILL)
        return worker


def run(program, deployment, faults, events, seed):
    with ExitStack() as stack:
        soak, kinds, memory = Run(stack, program, deployment, seed), Counter(), []
        soak.start()
        for place, fault in enumerate(faults, 1):
            soak.traffic()
            while sum(map(len, soak.sent.values())) < events * place / len(faults):
                soak.traffic()
            fault(soak)
            kinds[fault.__name__] += 1
            # Only now and then, so that faults hit workers that are at work, as well as each other's recoveries.
            if place % 3 == 0 or place == len(faults):
                soak.traffic()
                soak.settle()
            memory.append(soak.workers[0].memory("VmRSS"))
        wrong = [(deployment, each) for each in soak.wrong()]
        return Report(sum(map(len, soak.sent.values())), sum(map(len, soak.samples.values())), kinds, memory, wrong)
