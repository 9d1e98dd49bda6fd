"""`cpstream demo` and `cpstream simulate`."""

import logging
import math
import socket
import tempfile
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click
import numpy as np
from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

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
@option("--seconds", type=_SECONDS, default=math.inf, help="How long to run. By default, until Ctrl-C.")
@option(
    "--listen", default="127.0.0.1:0", metavar="HOST:PORT", callback=host_and_port, help="For metrics; 0 is any port."
)
@prefix_option
def demo(seconds: float, listen: tuple[str, int], prefix: str) -> None:
    """Watch simulated models go wrong, in the terminal and in a browser."""
    log_to_stderr(logging.ERROR)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    redis = Redis(f"redis://127.0.0.1:{port}", None, prefix)
    console = status.new_console()
    hurry = {"period": 1.0, "max_silence": 10.0}  # since a minute and an hour are too slow to watch
    hurried = {name: config.model_copy(update=hurry) for name, config in CONFIG.calibrators.items()}
    worker = Worker(Config(calibrators=hurried), redis.address, prefix)
    fault_at = min(seconds / 2, 30)
    promote_at = min(seconds * 0.8, 90)
    ticks = _simulation(redis, seconds, fault_at, promote_at)
    with ExitStack() as stack:
        metrics_port = stack.enter_context(serving(worker.status, StatusCollector(worker.status), *listen))
        stack.enter_context(embedded_server(Path(stack.enter_context(tempfile.TemporaryDirectory())), port))
        running = stack.enter_context(ThreadPoolExecutor(1)).submit(worker.run)
        stack.callback(worker.stop)
        pages = stack.enter_context(_pages(redis)) if has_web_extra() else "needs pip install 'cpstream[web]'"
        heading = [
            Text(f"In a browser: {pages}", "bold"),
            Text(
                f"Redis is on port {port}, and the metrics at http://{listen[0] or '127.0.0.1'}:{metrics_port}/metrics"
            ),
            Text(f"At {fault_at:g} s, '{BREAKS}' breaks in one app, and the labels of '{GOES_BLIND}' stop."),
            Text(f"'{ROLLS_OUT}' has a canary, which is promoted at {promote_at:g} s. Ctrl-C ends it.\n"),
        ]
        if not console.is_terminal:
            console.print(Group(*heading))
            heading = []
        with Live(console=console, auto_refresh=False, vertical_overflow="crop") as live:
            for elapsed in ticks:
                if running.done():
                    running.result()
                live.update(Group(*heading, f"{elapsed:.0f} s", *_screen(redis)), refresh=True)
        if not console.is_terminal:
            console.print()


@click.command()
@option("--seconds", type=_SECONDS, default=math.inf, help="How long to run.")
@option(
    "--drift-after",
    type=_SECONDS,
    default=600,
    metavar="SECONDS",
    help="When one model breaks, and another's labels stop.",
)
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
    for name in calibrators:
        changes = history.read(redis.server, redis.keys(name))
        news = [change for change in changes if change["type"] in ("incident", "promotion") and "group" not in change]
        for change in news[-1:]:
            yield Text(f"{name}: {describe(change)}")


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
                for name, fields in events(random, round(RATE * _TICK), elapsed >= drift_at, promoted):
                    with warnings.catch_warnings(
                        action="ignore"
                    ):  # of columns that are left out until the worker starts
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


# Four simulated models. deploy/compose/cpstream.toml holds the same settings.


CONFIG = Config(
    calibrators={
        "delivery-eta": CalibratorConfig(kind="score", window=2000, methods=["split", "hpd"], max_models=2),
        "demand": CalibratorConfig(window=10_000, budget=0.15, methods=["split", "auto"], segments=["app", "device"]),
        "churn": CalibratorConfig.of({"kind": "score", "label_timeout": "2m"}),
        "tagger": CalibratorConfig(kind="curve"),
    }
)
BREAKS = "demand"
GOES_BLIND = "churn"
ROLLS_OUT = "delivery-eta"
RATE = 200
"""Events a second from each model."""

_CITIES = {"Lisbon": 3.0, "Osaka": 2.0, "Lagos": 6.0}  # minutes of spread in the delivery time


def events(random: np.random.Generator, count: int, is_broken: bool, is_promoted: bool) -> Iterator[tuple[str, Any]]:
    """Arguments for `Client.record`: a calibrator's name, and the fields."""
    cities = random.choice(list(_CITIES), count)
    is_new = random.random(count) < (0.8 if is_promoted else 0.2)
    promised = random.uniform(15, 45, count)
    arrived = promised + random.normal(0, [_CITIES[city] for city in cities]) * np.where(is_new, 0.7, 1)
    models = np.where(is_new, "v2", "v1")
    order = np.argsort(is_new, kind="stable")  # so that v1 is seen first, and is live
    yield (
        ROLLS_OUT,
        {"y_true": arrived[order], "y_pred": promised[order], "group": cities[order], "model": models[order]},
    )

    app, device = random.choice(["5.2", "5.3"], count), random.choice(["android", "ios"], count, p=[0.6, 0.4])
    errors = np.abs(random.normal(0, np.where(is_broken & (app == "5.3") & (device == "android"), 0.6, 0.12)))
    ids = random.integers(2**48, size=count)
    yield BREAKS, {"table": {"loss": np.minimum(errors, 1.0), "app": app, "device": device, "id": ids}}

    chances = random.beta(1, 3, count)
    yield GOES_BLIND, {"id": ids, "probs": chances[:, None]}
    if not is_broken:
        yield GOES_BLIND, {"id": ids, "y_true": 1 * (random.random(count) < chances)}
    yield "tagger", {"steps": [1 - random.beta(5, 2, random.integers(1, 5)) for _ in range(count)]}
