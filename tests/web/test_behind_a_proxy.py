"""What caches, load balancers and probes rely on."""

from urllib.request import Request, urlopen

import pytest

from tests.support.servers import Cluster
from tests.support.storing import send


def test_errors_slashes_and_validators(server, start_serve):
    send(server, "m", [{"score": 1}])
    serve = start_serve(server.url, "--max-stale", 3600)
    missing = serve.get("/v1/calibrators/nobody/threshold")
    assert (missing.status, missing.headers["Cache-Control"]) == (404, "no-store")
    assert serve.get("/v1/calibrators/m/threshold/").status == 404
    assert serve.get("/v1/calibrators/m/thresholds", {"If-None-Match": "*"}).status == 304


def test_a_workers_probe_answers_head(server, start_worker):
    worker = start_worker(server.url, {"m": {}}).ready()
    with urlopen(Request(f"http://127.0.0.1:{worker.port}/healthz", method="HEAD")) as reply:
        assert (reply.status, reply.read()) == (200, b"")


@pytest.mark.slow
def test_a_plain_url_that_names_a_cluster_node_is_not_ready(start_server, start_serve):
    cluster = Cluster(start_server)
    refused = start_serve(cluster.nodes[0].url).get("/readyz")
    assert (refused.status, "redis+cluster://" in refused.text) == (503, True)
    assert start_serve(cluster.url).get("/readyz").status == 200
