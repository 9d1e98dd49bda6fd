"""A real `cpstream serve` process on loopback."""

import http.client
import json
import os
import signal
import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.support.servers import free_port, until
from tests.support.workers import CPSTREAM


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    def json(self):
        """As strict as JavaScript, which takes no bare Infinity or NaN."""

        def refuse(word):
            raise ValueError(f"{word} is not JSON")

        return json.loads(self.text, parse_constant=refuse)


class ServeProcess:
    def __init__(self, directory, redis_url, *arguments, env=None, cpstream=CPSTREAM):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._log = Path(directory, f"{self.port}.log")
        command = [*cpstream, "serve", "--listen", f"127.0.0.1:{self.port}", "--redis-url", redis_url, *arguments]
        with open(self._log, "ab") as log:
            self.process = subprocess.Popen(
                list(map(str, command)), stdout=log, stderr=log, env=os.environ | (env or {})
            )

    def listening(self):
        until(lambda: self.get("/healthz").status == 200, explain=self.log)
        return self

    def request(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read().decode())
        finally:
            connection.close()

    def get(self, path, headers=None):
        return self.request("GET", path, headers=headers)

    def memory(self):
        """Bytes, at the peak."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024

    def log(self):
        return self._log.read_text()

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(30)
