"""The commands that keep running: `cpstream run` and `cpstream serve`."""

import gc
import importlib.util
import logging
import re
import resource
import signal
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import click
import platformdirs

from cpstream._compiled import WHY_INTERPRETED
from cpstream.cli.options import Redis, config_option, host_and_port, option, redis_options
from cpstream.client.cache import Cache
from cpstream.config_file import load_config
from cpstream.errors import ConfigError, CpstreamError
from cpstream.store.address import EMBEDDED_PORT
from cpstream.store.embedded import embedded_server
from cpstream.wording import printable
from cpstream.worker import Worker
from cpstream.worker.http import listening_on, serving
from cpstream.worker.metrics import StatusCollector

logger = logging.getLogger(__name__)


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def log_to_stderr(level: int) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(asctime)s %(levelname)s %(message)s"))
    logging.getLogger("cpstream").addHandler(handler)
    logging.getLogger("cpstream").setLevel(level)
    logging.getLogger().addHandler(logging.NullHandler())  # the libraries would repeat what we report


def stop_on_signals(stop: Callable[[], None]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop())


@click.command()
@config_option
@redis_options
@option("--listen", default="127.0.0.1:9877", metavar="HOST:PORT", callback=host_and_port, help="For metrics.")
@option(
    "--data-dir", type=click.Path(file_okay=False, path_type=Path), help="Where the embedded server keeps its data."
)
@option("--embedded-port", type=click.IntRange(1, 65_535), default=EMBEDDED_PORT, help="The embedded server's port.")
def run(
    config_path: Path | None, redis: Redis, listen: tuple[str, int], data_dir: Path | None, embedded_port: int
) -> None:
    """Run a worker. With no URL, it starts a durable server of its own.

    It reads the settings again when their file changes, and on SIGHUP.
    """
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the worker reads the file once more when it has started
    log_to_stderr(logging.INFO)
    if WHY_INTERPRETED:
        logger.warning("the core runs interpreted, many times slower than compiled, since %s", WHY_INTERPRETED)
    config = load_config(config_path)
    for warning in config.warnings():
        logger.warning("%s", warning)
    embedded = redis.url is None
    if embedded:
        redis = replace(redis, url=f"redis://127.0.0.1:{embedded_port}", password=None)
    worker = Worker(config, redis.address, redis.prefix, config_path)
    stop_on_signals(worker.stop)
    signal.signal(signal.SIGHUP, lambda *_: worker.reload())
    gc.freeze()  # so that no collection looks through the libraries again
    with ExitStack() as stack:
        port = stack.enter_context(serving(worker.status, StatusCollector(worker.status), *listen))
        if embedded:
            stack.enter_context(embedded_server(data_dir or platformdirs.user_data_path("cpstream"), embedded_port))
        logger.info("metrics are at http://%s:%d/metrics", f"[{listen[0]}]" if ":" in listen[0] else listen[0], port)
        worker.run()


_WEB_EXTRA = ("starlette", "uvicorn", "httptools", "uvloop", "jinja2", "plotly")
_OPEN_FILES = 4096  # for the most connections, with those that are just being accepted and those to Redis


def has_web_extra() -> bool:
    return all(map(importlib.util.find_spec, _WEB_EXTRA))


@click.command()
@click.option(
    "--listen",
    default="127.0.0.1:9878",
    metavar="HOST:PORT",
    callback=host_and_port,
    envvar="CPSTREAM_SERVE_LISTEN",  # CPSTREAM_LISTEN is the worker's, and a deployment may set it for both
    show_envvar=True,
    show_default=True,
    help="The address to serve on.",
)
@option("--token-file", type=click.Path(path_type=Path), help="Holds the bearer token. Without it, writing is off.")
@option("--private", is_flag=True, help="Ask for the token on reads too.")
@option("--config", "config_path", type=click.Path(path_type=Path), help="Take events for these calibrators too.")
@option("--cache-for", default=1.0, metavar="SECONDS", help="How long a hash is used before it is read again.")
@option("--timeout", default=0.5, metavar="SECONDS", help="The longest that a look-up waits for Redis.")
@option("--max-stale", default=60.0, metavar="SECONDS", help="How long after the last heartbeat a value still serves.")
@option(
    "--max-lag",
    type=float,
    metavar="SECONDS",
    help="How far behind its stream a worker may be. By default, --max-stale.",
)
@redis_options
def serve(
    listen: tuple[str, int],
    token_file: Path | None,
    private: bool,
    config_path: Path | None,
    cache_for: float,
    timeout: float,
    max_stale: float,
    max_lag: float | None,
    redis: Redis,
) -> None:
    """Serve look-ups over HTTP, and a page for each calibrator."""
    if not has_web_extra():
        raise CpstreamError("serve needs the [web] extra: in cpstream's folder, run pip install '.[web]'")
    from cpstream.web.app import build_app
    from cpstream.web.server import HttpServer
    from cpstream.web.service import Service

    if private and token_file is None:
        raise click.UsageError("--private needs --token-file")
    service = Service(
        Cache(redis.address, redis.prefix, cache_for, max_stale, timeout, max_lag),
        token=_read_token(token_file) if token_file else None,
        is_private=private,
        config=load_config(config_path) if config_path else None,
    )
    log_to_stderr(logging.INFO)
    _allow_open_files()
    with listening_on(*listen) as listening:
        server = HttpServer(build_app(service), listening)
        stop_on_signals(server.stop)
        gc.freeze()  # so that no collection looks through the libraries again
        host = f"[{listen[0]}]" if ":" in listen[0] else listen[0]
        writing = "on" if service.token else "off"
        logger.info("serving at http://%s:%d/, with writing %s", host, listening.getsockname()[1], writing)
        server.run()


def _read_token(path: Path) -> bytes:
    """No message quotes the path, which may be the token itself, given by mistake."""
    try:
        token = path.read_bytes().strip()
    except OSError as error:
        raise ConfigError(f"the file of --token-file can't be read: {error.strerror}") from None
    if not re.fullmatch(rb"[!-~]+", token):
        raise ConfigError("the file of --token-file must hold one word of printable ASCII")
    return token


def _allow_open_files() -> None:
    """A shell's usual limit is 1,024, or 256 on macOS."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
