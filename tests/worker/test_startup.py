"""What stops a worker from starting gets one clear line."""

import socket

import pytest

from tests.support.workers import Feed


def last_words(worker):
    code = worker.process.wait(30)
    [line] = [line for line in worker.log().splitlines() if " INFO " not in line and "runs interpreted" not in line]
    return code, line


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"kind": "loss"}, "kind"),
        ({"max_loss": 2}, "max_loss"),
        ({"grid": [0, 2]}, "grid"),
        ({"stream": "s"}, "stream"),
    ],
)
def test_a_change_of_meaning_is_refused_with_the_way_out(change, named, server, start_worker, cli):
    settings = {"kind": "curve"} | ({} if "kind" in change else {"grid": [0, 1]})
    start_worker(server.url, {"m": settings}).ready().stop()
    stored = server.client.dump("cpstream:{m}:current")
    refused = start_worker(server.url, {"m": settings | change})
    code, line = last_words(refused)
    assert (code, named in line, "cpstream drop m" in line) == (2, True, True)
    assert server.client.dump("cpstream:{m}:current") == stored
    assert cli("drop", "m", "--redis-url", server.url, input="y\n").exit_code == 0
    assert refused.start().ready().owned() == {"m"}


def test_a_newer_format_is_refused(server, start_worker):
    server.client.hset("cpstream:{m}:state", "format", 4)
    code, line = last_words(start_worker(server.url, {"m": {}}))
    assert (code, "format 4" in line, "upgrade" in line) == (2, True, True)


def test_a_bad_setting(server, start_worker):
    code, line = last_words(start_worker(server.url, {"m": {"windows": 5}}))
    assert (code, "calibrators.m.windows" in line) == (2, True)


def test_a_port_in_use(server, start_worker):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        code, line = last_words(start_worker(server.url, {"m": {}}, "--listen", listen))
    assert (code, listen in line, "in use" in line) == (1, True, True)


@pytest.mark.slow
@pytest.mark.parametrize("login", ["", ":hunter2@"])
def test_a_wrong_or_missing_password(login, start_server, start_worker):
    server = start_server("--requirepass", "right", password="right")
    code, line = last_words(start_worker(f"redis://{login}127.0.0.1:{server.port}", {"m": {}}))
    assert (code, "hunter2" in line) == (1, False)
    assert "password" in line


def test_a_server_that_is_too_old(server, start_worker, proxy):
    """The server is real, and only the version that it reports is changed on the way."""
    version = server.client.info()["redis_version"]
    proxy.rewrite = f"redis_version:{version}".encode(), f"redis_version:6{version[1:]}".encode()
    code, line = last_words(start_worker(proxy.url, {"m": {}}))
    assert (code, "needs 7.0 or later" in line) == (1, True)


def test_a_window_that_is_too_small_is_only_a_warning(server, start_worker):
    worker = start_worker(server.url, {"m": {"window": 10}}).ready()
    assert worker.said("needs 29 observations") == 1
    assert Feed(server.client).send([{"loss": 0.5}] * 9).caught_up()["status"] == "ok"
