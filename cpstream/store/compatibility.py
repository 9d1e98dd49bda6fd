"""Whether some settings may be used on what is stored."""

from contextlib import suppress
from typing import NamedTuple

from cpstream.config import CalibratorConfig
from cpstream.errors import ConfigError
from cpstream.store import migrate, rebuilds, records
from cpstream.store.keys import Keys
from cpstream.store.records import Damaged, Hash
from cpstream.store.requests import Refused, request
from cpstream.store.server import Server

_ESSENTIAL = {
    "kind",
    "grid",
    "stream",
    "payload",
    "measure",
    "positive",
    "max_loss",
    "max_weight",
    "classes",
    "group_by",
    "alphas",
}


class StoredSettings(NamedTuple):
    config: CalibratorConfig
    names: list[str]
    """Those that were stored. Any others have their defaults."""

    def changes(self, config: CalibratorConfig) -> list[str]:
        """The names of the settings that are known to differ."""
        return [name for name in self.names if getattr(self.config, name) != getattr(config, name)]


def stored_format(state: Hash, keys: Keys) -> int:
    """Raises `ConfigError` for a format of the future."""
    version = state.get(b"format")
    if not version or not version.isdigit() or not int(version):
        raise Damaged("the field 'format' is missing or altered")
    if int(version) > records.FORMAT:
        raise ConfigError(
            f"{keys.name} is stored in format {int(version)}, and this cpstream reads up to {records.FORMAT}: "
            f"upgrade cpstream, or delete the stored state with `cpstream drop {keys.name}`"
        )
    return int(version)


def stored_settings(state: Hash, keys: Keys) -> StoredSettings:
    """Another version may have written settings that this one refuses. That is no damage, so they are left out.

    Raises `ConfigError` if they are among those that say what the stored observations mean.
    """
    version = stored_format(state, keys)
    table = migrate.settings(records.load_record(state, records.SETTINGS), version)
    known = {name: table[name] for name in CalibratorConfig.model_fields if name in table}
    with suppress(ConfigError):
        return StoredSettings(CalibratorConfig.of(known), list(known))
    try:
        essential = {name: known[name] for name in known.keys() & _ESSENTIAL}
        return StoredSettings(CalibratorConfig.of(essential), list(known))
    except ConfigError as error:
        raise ConfigError(
            f"{keys.name} was stored with settings that this cpstream doesn't know ({error}): "
            f"upgrade cpstream, or delete the stored state with `cpstream drop {keys.name}`"
        ) from None


def check_meaning(old: CalibratorConfig, new: CalibratorConfig, keys: Keys, waiting: int) -> None:
    """Raise `ConfigError` if what was stored under the old settings would mean something else under the new."""
    changed = {name: (old.meaning[name], ours) for name, ours in new.meaning.items() if old.meaning[name] != ours}
    if old.max_weight and (new.max_weight or 0) < old.max_weight:  # stored weights might exceed it
        changed["max_weight"] = old.max_weight, new.max_weight
    if waiting and old.class_names != new.class_names:
        changed["classes"] = old.classes, new.classes
    for setting, (theirs, ours) in changed.items():
        change = f"other {setting}" if setting == "classes" else f"{setting} = {theirs!r}, not {ours!r}"
        change = "another grid" if setting == "grid" else change
        wait = f"wait until its {waiting} waiting halves are gone, " if setting == "classes" else ""
        raise ConfigError(
            f"{keys.name} was stored with {change}: put the setting back, {wait}"
            f"or raise its revision and run `cpstream rebuild {keys.name} --config FILE`; "
            f"`cpstream drop {keys.name}` instead deletes the stored state"
        )


def check_compatible(server: Server, keys: Keys, config: CalibratorConfig) -> int:
    """Raise `ConfigError` if these settings may not be used on what is stored. Returns the stored revision.

    It needs no lease. Damage is left for the owner to report.
    """
    names = b"format", b"revision", records.SETTINGS
    is_to_be_rebuilt = any(asked.settings is not None for asked in rebuilds.due(server, keys, config))
    try:
        values = server.call(request("HMGET", keys.state, *names))
        state = {name: value for name, value in zip(names, values, strict=True) if value}
        revision = int(text) if (text := state.get(b"revision", b"")).isdigit() else 0
        if state and revision <= config.revision:  # otherwise it is not ours to run
            old = stored_settings(state, keys).config
            if not is_to_be_rebuilt:
                waiting = _waiting_halves(server, keys) if old.class_names != config.class_names else 0
                check_meaning(old, config, keys, waiting)
    except (Refused, Damaged):
        return 0
    return revision


def check_runnable(server: Server, keys: Keys, config: CalibratorConfig) -> None:
    """`check_compatible`, but it also raises where a worker would stand aside for a higher revision."""
    revision = check_compatible(server, keys, config)
    if revision > config.revision:
        raise ConfigError(
            f"{keys.name} is stored with revision {revision}, and these settings have {config.revision}: "
            f"set revision = {revision} or higher"
        )


def _waiting_halves(server: Server, keys: Keys) -> int:
    pending = server.call(request("HGET", keys.current(), "pending")) or b""
    return int(pending) if pending.isdigit() else 0


def groups_mean_otherwise(old: CalibratorConfig, new: CalibratorConfig) -> bool:
    """A group of labels is named by its class where `classes` is set, and otherwise by its place."""
    names_classes = bool(old.classes) != bool(new.classes)
    return old.group_by != new.group_by or (new.group_by == "y_true" and names_classes)
