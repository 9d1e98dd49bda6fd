"""The listener answers its health checks whatever other clients and the scrape do."""

import gzip
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest
from prometheus_client.core import GaugeMetricFamily

from cpstream.worker import http
from tests.support.workers import http_get

WELL = SimpleNamespace(alive=True, ready=True, redis_up=True)


def collecting(value):
    return type("Collector", (), {"collect": lambda _: [GaugeMetricFamily("cpstream_one", "One.", value())]})()


def half_sent(port):
    connection = socket.create_connection(("127.0.0.1", port), timeout=20)
    connection.sendall(b"GET /metrics HTTP/1.1\r\nHost: ")
    return connection


@pytest.mark.slow
def test_half_sent_requests_take_no_threads_and_few_descriptors(server, start_worker):
    worker = start_worker(server.url, {"m": {}}).ready()
    with ExitStack() as stack:
        for _ in range(400):
            stack.enter_context(half_sent(worker.port))
        assert (worker.get("/healthz")[0], worker.get("/metrics")[0]) == (200, 200)
        assert next(sample.value for sample in worker.samples() if sample.name == "process_open_fds") < 200
        assert worker.memory("Threads") / 1024 < 30


def test_a_request_that_trickles_in_has_a_deadline(monkeypatch):
    monkeypatch.setattr(http, "_REQUEST_SECONDS", 0.2)
    with http.serving(WELL, collecting(lambda: 1), "127.0.0.1", 0) as port, half_sent(port) as connection:
        connection.settimeout(0.02)

        def trickle():
            for _ in range(500):
                connection.sendall(b"x")
                with suppress(TimeoutError):
                    connection.recv(1)

        with pytest.raises(ConnectionError):
            trickle()


def test_slow_scrapes_do_not_hold_up_the_health_checks():
    begun, done = threading.Event(), threading.Event()
    collector = collecting(lambda: begun.set() or done.wait(20))
    with http.serving(WELL, collector, "127.0.0.1", 0) as port, ThreadPoolExecutor(5) as threads:
        scrapes = [threads.submit(http_get, f"http://127.0.0.1:{port}/metrics") for _ in range(5)]
        begun.wait(20)
        assert http_get(f"http://127.0.0.1:{port}/healthz") == (200, "ok\n")
        done.set()
        assert [scrape.result()[0] for scrape in scrapes] == [200] * 5


def test_a_scrape_that_fails_gets_500_and_one_log_line(caplog):
    with http.serving(WELL, collecting(lambda: 1 / 0), "127.0.0.1", 0) as port:
        assert [http_get(f"http://127.0.0.1:{port}/{path}")[0] for path in ("metrics", "metrics", "readyz")] == [
            500,
            500,
            200,
        ]
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]


def test_a_scrape_can_be_compressed_and_in_openmetrics():
    headers = b"Accept: application/openmetrics-text; version=1.0.0\r\nAccept-Encoding: gzip\r\n"
    with (
        http.serving(WELL, collecting(lambda: 1), "127.0.0.1", 0) as port,
        socket.create_connection(("127.0.0.1", port), timeout=20) as connection,
    ):
        connection.sendall(b"GET /metrics HTTP/1.1\r\n" + headers + b"\r\n")
        with connection.makefile("rb") as reply:
            body = gzip.decompress(reply.read().partition(b"\r\n\r\n")[2])
    assert (body.endswith(b"# EOF\n"), b"cpstream_one 1" in body) == (True, True)
