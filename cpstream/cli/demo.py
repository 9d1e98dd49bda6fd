"""`cpstream demo` and `cpstream simulate`."""

import logging
import shlex
import socket
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click
import numpy as np
from rich.console import Group, RenderableType
from rich.live import Live

from cpstream import Client, OutcomeUnknown, Unavailable
from cpstream.cli import status
from cpstream.cli.get import describe
from cpstream.cli.options import Redis, host_and_port, option, prefix_option, redis_options, warn
from cpstream.cli.run import has_web_extra, log_to_stderr, stop_on_signals
from cpstream.client import reports
from cpstream.client.cache import Cache
from cpstream.client.sentences import comparison
from cpstream.config import CalibratorConfig
from cpstream.config_file import Config
from cpstream.store import history
from cpstream.store.address import DEFAULT_URL
from cpstream.store.embedded import embedded_server
from cpstream.worker import Worker
from cpstream.worker.http import listening_on, serving
from cpstream.worker.metrics import StatusCollector

_TICK = 0.25
_SECONDS = click.FloatRange(min=0, min_open=True)


@click.command()
@option("--seconds", type=_SECONDS, default=240, help="How long to run. Ctrl-C stops it sooner.")
@option(
    "--listen", default="127.0.0.1:0", metavar="HOST:PORT", callback=host_and_port, help="For metrics; 0 is any port."
)
@prefix_option
def demo(seconds: float, listen: tuple[str, int], prefix: str) -> None:
    """Watch simulated models, of which one drifts and one is replaced, in the terminal and in a browser."""
    log_to_stderr(logging.ERROR)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    redis = Redis(f"redis://127.0.0.1:{port}", None, prefix)
    console = status.new_console()
    # A period would otherwise last a minute, which is too slow to watch.
    hurried = {name: config.model_copy(update={"period": 0.0}) for name, config in CONFIG.calibrators.items()}
    worker = Worker(Config(calibrators=hurried), redis.address, prefix)
    drift_at = min(seconds / 2, 15)
    promote_at = min(seconds * 0.6, 45)
    ticks = _simulation(redis, seconds, drift_at, promote_at)
    with ExitStack() as stack:
        metrics_port = stack.enter_context(serving(worker.status, StatusCollector(worker.status), *listen))
        stack.enter_context(embedded_server(Path(stack.enter_context(tempfile.TemporaryDirectory())), port))
        running = stack.enter_context(ThreadPoolExecutor(1)).submit(worker.run)
        stack.callback(worker.stop)
        if has_web_extra():
            console.print(f"See it in a browser, with graphs: {stack.enter_context(_pages(redis))}\n", style="bold")
        else:
            console.print("To see it in a browser too, with graphs: pip install 'cpstream[web]'\n")
        console.print(
            "While this runs, read the same numbers from another terminal:",
            f"  redis-cli -p {port} HGET {shlex.quote(redis.keys(DRIFTS).current())} threshold:split:0.1",
            f"  curl -s http://{listen[0] or '127.0.0.1'}:{metrics_port}/metrics | grep ^cpstream_threshold",
            f"The errors of the model '{DRIFTS}' grow at {drift_at:g} s.",
            f"A better '{ROLLS_OUT}', v2, runs as a shadow and is promoted at {promote_at:g} s.\n",
            sep="\n",
            soft_wrap=True,
        )
        with Live(console=console, auto_refresh=False) as live:
            for elapsed in ticks:
                if running.done():
                    running.result()
                live.update(Group(f"{elapsed:.0f} of {seconds:g} s", *_screen(redis)), refresh=True)
        if not console.is_terminal:
            console.print()


@click.command()
@option("--seconds", type=_SECONDS, default=float("inf"), help="How long to run.")
@option("--drift-after", type=_SECONDS, default=600, metavar="SECONDS", help="When one model's errors grow.")
@option("--promote-after", type=_SECONDS, default=300, metavar="SECONDS", help="When one model is replaced.")
@redis_options
def simulate(seconds: float, drift_after: float, promote_after: float, redis: Redis) -> None:
    """Send the demo's simulated models to a server, to try out dashboards and alerts."""
    for _ in _simulation(redis, seconds, drift_after, promote_after):
        pass


@contextmanager
def _pages(redis: Redis) -> Iterator[str]:
    """Runs `serve` on a thread and a free port, and gives its address."""
    from cpstream.web.app import build_app
    from cpstream.web.server import HttpServer
    from cpstream.web.service import Service

    service = Service(Cache(redis.address, redis.prefix))
    with listening_on("127.0.0.1", 0) as listening, ThreadPoolExecutor(1) as thread:
        server = HttpServer(build_app(service), listening)
        running = thread.submit(server.run)
        try:
            yield f"http://127.0.0.1:{listening.getsockname()[1]}/"
        finally:
            server.stop()
            running.result()


def _screen(redis: Redis) -> Iterator[RenderableType]:
    """What `status` shows, then any verdict on a model, and then the news from `history`."""
    calibrators = reports.in_detail(redis.server, redis.prefix)
    if calibrators:
        yield status.calibrators(calibrators)
    for name, report in calibrators.items():
        for model in report.challengers:
            yield f"{name}: {comparison(model, report.current.model)}"
    for name in (DRIFTS, ROLLS_OUT):
        for change in history.read(redis.server, redis.keys(name)):
            if change["type"] in ("incident", "recovery", "promotion"):
                yield f"{name}: {describe(change)}"


def _simulation(redis: Redis, seconds: float, drift_at: float, promote_at: float) -> Iterator[float]:
    """Sends events as it is iterated, and yields the seconds so far. From this call on, a signal ends it."""
    stopped: list[bool] = []
    stop_on_signals(lambda: stopped.append(True))
    client = Client(redis.url or DEFAULT_URL, prefix=redis.prefix, password=redis.password, timeout=5)

    def ticks() -> Iterator[float]:
        random = np.random.default_rng(0)
        began = time.monotonic()
        failing = False
        promoted = False
        while not stopped:
            elapsed = time.monotonic() - began
            if elapsed >= seconds:
                break
            try:
                for name, fields in events(random, round(RATE * _TICK), elapsed >= drift_at):
                    client.record(name, **fields)
                if elapsed >= promote_at and not promoted:
                    client.record(ROLLS_OUT, cp_promote="v2")
                    promoted = True
                failing = False
            except (Unavailable, OutcomeUnknown) as error:
                if not failing:
                    warn(f"{error}; carrying on")
                failing = True
            time.sleep(_TICK - (time.monotonic() - began) % _TICK)
            yield min(time.monotonic() - began, seconds)

    return ticks()


# Three simulated models. deploy/compose/cpstream.toml holds the same settings.


CONFIG = Config(
    calibrators={
        "delivery-eta": CalibratorConfig(kind="score", window=2000, methods=["split", "hpd"], max_models=2),
        "demand": CalibratorConfig(kind="loss", window=2000, budget=0.15, methods=["split", "hpd", "auto"]),
        "tagger": CalibratorConfig(kind="curve"),
    }
)
DRIFTS = "demand"
ROLLS_OUT = "delivery-eta"
RATE = 200
"""Events a second from each model."""

_CITIES = {"Lisbon": 3.0, "Osaka": 2.0, "Lagos": 6.0}  # minutes of spread in the delivery time


def events(random: np.random.Generator, count: int, drifted: bool) -> list[tuple[str, dict[str, Any]]]:
    """Arguments for `Client.record`: a calibrator's name, and the fields."""
    cities = random.choice(list(_CITIES), count)
    promised = random.uniform(15, 45, count)
    arrived = promised + random.normal(0, [_CITIES[city] for city in cities])
    errors = np.abs(random.normal(0, 0.28 if drifted else 0.12, count))
    tags = [1 - random.beta(5, 2, random.integers(1, 5)) for _ in range(count)]
    return [
        ("delivery-eta", {"y_true": arrived, "y_pred": promised, "group": cities, "model": "v1"}),
        ("delivery-eta", {"y_true": arrived, "y_pred": 0.6 * promised + 0.4 * arrived, "group": cities, "model": "v2"}),
        ("demand", {"loss": np.minimum(errors, 1.0)}),
        ("tagger", {"steps": tags}),
    ]
