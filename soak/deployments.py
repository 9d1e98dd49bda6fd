"""The three ways that Redis is deployed. Each has its workers' `urls`, and finds the `node` that has a calibrator."""

import time

from tests.support.proxy import Proxy
from tests.support.servers import Cluster, until


class OneServer:
    def __init__(self, start, stack):
        self.server = start("--appendonly", "yes", "--appendfsync", "no")
        self.proxy = Proxy(self.server.port)
        stack.callback(self.proxy.close)
        self.urls = self.proxy.url, self.server.url, self.server.url

    def node(self, name):
        return self.server


class SentinelPair:
    def __init__(self, start, stack):
        self._primary = start()
        self._replica = start("--replicaof", "127.0.0.1", self._primary.port)
        until(lambda: self._replica.client.info()["master_link_status"] == "up")
        rules = f"monitor main 127.0.0.1 {self._primary.port} 1", "down-after-milliseconds main 1500"
        self._sentinel = start("--sentinel", config="".join(f"sentinel {rule}\n" for rule in rules)).client
        self._sentinel.sentinel_set("main", "failover-timeout", 3000)
        self.urls = (f"redis+sentinel://127.0.0.1:{self._sentinel.get_connection_kwargs()['port']}/main",) * 2

    def node(self, name):
        if self._sentinel.sentinel_master("main")["port"] != self._primary.port:
            self._primary, self._replica = self._replica, self._primary
        return self._primary

    def fail_over(self):
        """Kill the primary, which may lose its last writes, and bring it back as the replica."""
        until(lambda: [r for r in self._sentinel.sentinel_slaves("main") if r.get("master-link-status") == "ok"], 60)
        old = self.node(None)
        old.stop()
        until(lambda: self.node(None) is not old, 60)
        old.start().client.replicaof("127.0.0.1", self._primary.port)
        until(lambda: old.client.info().get("master_link_status") == "up")


class ThreePrimaries:
    def __init__(self, start, stack):
        self._cluster, self._nodes = Cluster(start), {}
        self.urls = (self._cluster.url,) * 2

    def node(self, name):
        if name not in self._nodes:
            self._nodes[name] = self._cluster.holder(f"{{{name}}}")
        return self._nodes[name]

    def migrate(self, name):
        self._nodes[name] = self._cluster.migrate(f"{{{name}}}", pause=0.01)
        time.sleep(0.2)  # for the nodes to agree


DEPLOYMENTS = {"server": OneServer, "sentinel": SentinelPair, "cluster": ThreePrimaries}
