"""Real worker processes, and ways to feed and read them."""

import json
import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.oracle import Oracle, differences
from tests.support.servers import free_port, until

CPSTREAM = [sys.executable, "-m", "cpstream"]
ROOT = Path(__file__).parents[2]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def toml(calibrators, **worker):
    def value(item):
        if isinstance(item, dict):
            return "{" + ", ".join(f"{name} = {value(inner)}" for name, inner in item.items()) + "}"
        return json.dumps(item)

    sections = {"worker": worker} | {f'calibrators."{name}"': settings for name, settings in calibrators.items()}
    return "".join(
        f"[{section}]\n" + "".join(f"{name} = {value(item)}\n" for name, item in settings.items())
        for section, settings in sections.items()
    )


def http_get(url):
    try:
        with _DIRECT.open(url, timeout=10) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def python(*arguments, env=None, input=None):
    """What this environment's Python prints when run with these arguments. It must succeed."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | (env or {}), input=input, capture_output=True, text=True)
    assert done.returncode == 0, f"{command} exited with {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout


class WorkerProcess:
    def __init__(self, directory, url, calibrators, *arguments, env=None, cpstream=CPSTREAM, **worker):
        self.port = free_port()
        self.config, self._log = Path(directory, f"{self.port}.toml"), Path(directory, f"{self.port}.log")
        self.config.write_text(toml(calibrators, **worker))
        self._command = [*cpstream, "run", "--config", self.config, "--listen", f"127.0.0.1:{self.port}", *arguments]
        self._command += ["--redis-url", url] if url else []
        self._env = os.environ | (env or {})
        self.start()

    def start(self):
        with open(self._log, "ab") as log:
            self.process = subprocess.Popen(list(map(str, self._command)), stdout=log, stderr=log, env=self._env)
        return self

    def ready(self):
        until(lambda: self.get("/readyz")[0] == 200, explain=self.log)
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(30)

    def log(self):
        return self._log.read_text()

    def said(self, text):
        """How many times, once it has at all."""
        return until(lambda: self.log().count(text), explain=self.log)

    def get(self, path):
        return http_get(f"http://127.0.0.1:{self.port}{path}")

    def samples(self):
        return [s for family in text_string_to_metric_families(self.get("/metrics")[1]) for s in family.samples]

    def metric(self, name, **labels):
        found = [s.value for s in self.samples() if s.name == f"cpstream_{name}" and labels.items() <= s.labels.items()]
        return sum(found) if found else None

    def owned(self):
        return {s.labels["calibrator"] for s in self.samples() if s.name == "cpstream_owner" and s.value}

    def memory(self, line="VmHWM"):
        """Bytes, at the peak unless `line` is VmRSS."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{line}:")[1].split()[0]) * 1024


class Feed:
    """One calibrator's stream, with an oracle that is given the same entries."""

    def __init__(self, client, name="m", stream=None, prefix="cpstream", **settings):
        self.client, self.oracle, self.last_id = client, Oracle(**settings), "0-0"
        self.base = f"{prefix}:{{{name}}}:"
        self.stream = stream or self.base + "events"

    def send(self, events, read=True):
        """With `read` false, they are to be removed before the worker sees them."""
        pipeline = self.client.pipeline(transaction=False)
        for event in events:
            pipeline.xadd(self.stream, event)
        for self.last_id, event in zip(pipeline.execute(), events, strict=True):
            if read:
                self.oracle.take(self.last_id, {name: str(value) for name, value in event.items()})
        return self

    def hash(self, group=None):
        return self.client.hgetall(self.base + "current" + ("" if group is None else f":{group}"))

    def caught_up(self):
        return until(lambda: (fields := self.hash()).get("last_id") == self.last_id and fields, explain=self.hash)

    def wrong(self):
        """Once the worker has caught up, how each hash differs from the oracle."""
        self.caught_up()
        found = {group: differences(self.oracle.fields(group), self.hash(group)) for group in self.oracle.windows}
        return {group: fields for group, fields in found.items() if fields}


def losses(random, count, groups=("eu", "us", "")):
    return [{"loss": round(random.random(), 3), "group": random.choice(groups)} for _ in range(count)]
