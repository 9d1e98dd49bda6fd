"""`cpstream check`."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import click

from cpstream.cli.options import Redis, option, redis_options, warn
from cpstream.config import CalibratorConfig
from cpstream.config_file import Config, load_config
from cpstream.errors import ConfigError
from cpstream.store import peeking, published, rebuilds
from cpstream.store.compatibility import check_runnable, groups_mean_otherwise
from cpstream.wording import printable


@click.command()
@option("--config", "config_path", type=click.Path(path_type=Path), required=True, help="The TOML settings.")
# It reads no variable, since that would make a check that needs no Redis depend on one.
@click.option(
    "--against-redis", is_flag=True, help="Also say what a worker would refuse or lose, given what is stored."
)
@partial(redis_options, flag="against_redis")
def check(config_path: Path, redis: Redis | None) -> None:
    """Validate a settings file. The exit code is 0 if it is good, and 2 if not."""
    config = load_config(config_path)
    for warning in config.warnings():
        warn(f"Warning: {warning}")
    if redis is not None:
        _check_against(redis, config, config_path)
    click.echo(printable(f"{config_path} is valid: {', '.join([*config.calibrators, *config.patterns])}"))


def _check_against(redis: Redis, config: Config, path: Path) -> None:
    refused = []
    for name in sorted({*config.calibrators, *published.names(redis.server, redis.prefix)}):
        keys = redis.keys(name)
        new = config.settings_for(name)
        if new is None:
            warn(f"Warning: {name}: it is not in the file, so it stops; its keys stay")
            continue
        try:
            check_runnable(redis.server, keys, new)
        except ConfigError as error:
            warn(f"Refused: {error}")
            refused.append(name)
            continue
        old = peeking.settings(redis.server, keys)
        if rebuilds.due(redis.server, keys, new):
            warn(f"Warning: {name}: a rebuild has been asked for, which a worker with this file carries out")
        elif old is not None:
            for loss in _losses(old, new, published.hash_or_nothing(redis.server, keys.current())):
                warn(f"Warning: {name}: {loss}")
    if refused:
        raise ConfigError(f"a worker with {path} would not run {', '.join(refused)}")


def _losses(old: CalibratorConfig, new: CalibratorConfig, current: Mapping[str, str]) -> Iterator[str]:
    """What a worker gives up when it puts the new settings in force."""
    size = int(current.get("n", 0))
    groups = int(current.get("groups", 0))
    pending = int(current.get("pending", 0))
    models = len(json.loads(current.get("models", "[]")))
    kept = {method.key for method in new.targets.methods}
    gone = [method.key for method in old.targets.methods if method.key not in kept]

    if size > new.window:
        yield f"the pooled window drops its oldest {size - new.window:,} of {size:,} observations"
    if size and new.max_age is not None and (old.max_age is None or new.max_age < old.max_age):
        yield "the windows drop what is older than the new max_age"
    if groups and groups_mean_otherwise(old, new):
        yield f"its groups mean something else, so all {groups:,} start empty"
    if models > new.max_models:
        yield f"the idlest {models - new.max_models} of its {models} models are retired"
    if pending and new.label_timeout is None:
        yield f"its {pending:,} waiting halves expire"
    elif pending and old.label_timeout and new.label_timeout and new.label_timeout < old.label_timeout:
        yield "halves that have waited longer than the new label_timeout time out"
    if old.label_timeout is not None and old.class_names != new.class_names:
        yield "the ids that were already joined are forgotten"
    if gone:
        yield f"look-ups of {', '.join(gone)} will fail, and their totals are lost"
    if old.p_values and not new.p_values:
        yield "look-ups of p-values will fail"
    if new.timeline < old.timeline:
        yield "the timeline keeps fewer entries"
    if not new.stream and (new.retain < old.retain or new.retain_bytes < old.retain_bytes):
        yield "the stream keeps fewer entries, so a rebuild reaches back less far"
