import os
import random
import shutil
import signal

import pytest
from click.testing import CliRunner
from hypothesis import settings

from cpstream.cli import main
from cpstream.store import operations
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer, default_program, free_port
from tests.support.serving import ServeProcess
from tests.support.workers import ROOT, WorkerProcess

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--server", help="The redis-server or valkey-server to test on.")
    parser.addoption("--require-programs", action="store_true", help="Fail, not skip, when a program is missing.")


def pytest_configure():
    # A shell starts a background job with SIGINT ignored, and the processes that the tests start would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Or each of the hundreds of them would compile the package again, which takes as long as the rest of its start.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    """But the processes that a test starts run the same core as the test does, compiled or interpreted."""
    for name in list(os.environ):
        if name.startswith("CPSTREAM_") and name != "CPSTREAM_INTERPRETED":
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def missing(request):
    return pytest.fail if request.config.getoption("--require-programs") else pytest.skip


@pytest.fixture(scope="session")
def program(missing):
    return lambda name: shutil.which(name) or missing(f"{name} is not on PATH")


@pytest.fixture(scope="session")
def server_program(request):
    return request.config.getoption("--server") or default_program()


@pytest.fixture(scope="session")
def real_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real streams are not part of the project, and ../shared/data is absent")
    return folder


@pytest.fixture
def rng():
    return random.Random(0)


@pytest.fixture
def start_server(server_program, tmp_path):
    servers = []

    def start(*arguments, **options):
        servers.append(RedisServer(server_program, tmp_path / f"server{len(servers)}", *arguments, **options))
        return servers[-1].start()

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def server(start_server):
    # Without fsync in the background, every write reaches the file before its reply, so a kill loses none.
    return start_server("--appendonly", "yes", "--appendfsync", "no")


@pytest.fixture
def start_worker(tmp_path):
    workers = []

    def start(url, calibrators, *arguments, **options):
        workers.append(WorkerProcess(tmp_path, url, calibrators, *arguments, **options))
        return workers[-1]

    yield start
    for worker in workers:
        worker.stop(signal.SIGKILL)
    assert not [worker.log() for worker in workers if "Traceback" in worker.log() or "a bug" in worker.log()]


@pytest.fixture
def start_serve(tmp_path):
    """Starts `cpstream serve` on a Redis URL, and waits until it answers."""
    processes = []

    def start(url, *arguments, **options):
        processes.append(ServeProcess(tmp_path, url, *arguments, **options))
        return processes[-1].listening()

    yield start
    for process in processes:
        process.stop(signal.SIGKILL)
    assert not [process.log() for process in processes if "Traceback" in process.log() or "a bug" in process.log()]


@pytest.fixture
def cli():
    """Runs a command in this process. Unless it is given a URL, its Redis is a closed port."""
    closed = {"CPSTREAM_REDIS_URL": f"redis://127.0.0.1:{free_port()}"}

    def invoke(*arguments, env=None, **options):
        result = CliRunner().invoke(main, list(map(str, arguments)), env=closed | (env or {}), **options)
        assert "a bug in cpstream" not in result.output
        assert result.exception is None or isinstance(result.exception, SystemExit)
        return result

    return invoke


@pytest.fixture
def proxy(server):
    relay = Proxy(server.port)
    yield relay
    relay.close()


@pytest.fixture
def small_scripts(monkeypatch):
    """So small that nearly every commit goes through the journal, and the hashes wait for their turns."""
    monkeypatch.setattr(operations, "SCRIPT_COST", 35)
    monkeypatch.setattr(operations, "_ARGUMENTS", 6)


@pytest.fixture
def way(request):
    """Takes the name of one of `ways.ALL` as its parameter."""
    from tests.ingest.ways import Way  # only now, since it needs pandas

    return Way(request.param, request)
