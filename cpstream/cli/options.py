"""What several commands share. An `option` also reads the variable CPSTREAM_ and its name."""

import codecs
import functools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import click

from cpstream.errors import Unavailable
from cpstream.events.naming import BY_CLASS, JOINED, FieldMap
from cpstream.schema import EVENT_FIELDS, MAX_NAME_BYTES
from cpstream.store.address import DEFAULT_URL, Address, Password, parse_address
from cpstream.store.keys import DEFAULT_PREFIX, Keys, checked_prefix
from cpstream.store.requests import Denied, NotNow, Refused
from cpstream.store.server import Server
from cpstream.wording import parse_time, printable

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def option(flag: str, *names: str, **settings: Any) -> Decorator:
    variable = "CPSTREAM_" + flag.removeprefix("--").upper().replace("-", "_")
    return click.option(flag, *names, envvar=variable, show_envvar=True, show_default=True, **settings)


def warn(message: str) -> None:
    click.echo(printable(message), err=True)


@dataclass(frozen=True)
class Redis:
    """Where the keys are."""

    url: str | None
    password: Password
    prefix: str

    @property
    def address(self) -> Address:
        return parse_address(self.url or DEFAULT_URL, self.password)

    @functools.cached_property
    def server(self) -> Server:
        return Server(self.address, timeout=5)

    def keys(self, name: str) -> Keys:
        return Keys(self.prefix, name)


def redis_options(command: Callable[..., Any], flag: str | None = None) -> Callable[..., Any]:
    """Gives the command one argument, `redis`. With a `flag`, that is None unless the command was given the flag."""

    @option("--redis-url", metavar="URL", help=f"The server. Without it, the embedded one at {DEFAULT_URL}.")
    @option(
        "--redis-password-file",
        type=click.Path(exists=flag is None, dir_okay=False, path_type=Path),
        help="A file that holds the password, read at each connect. Or set CPSTREAM_REDIS_PASSWORD.",
    )
    @prefix_option
    @functools.wraps(command)
    def wrapped(redis_url: str | None, redis_password_file: Path | None, prefix: str, **others: Any) -> Any:
        if flag is not None and not others.pop(flag):
            return command(redis=None, **others)
        password: Password = os.environ.get("CPSTREAM_REDIS_PASSWORD")
        if redis_password_file:
            password = _read_password(redis_password_file)
            if redis_password_file.is_file():  # a pipe can be read only once
                password = functools.partial(_read_password, redis_password_file)
        try:
            return command(redis=Redis(redis_url, password, checked_prefix(prefix)), **others)
        except Unavailable as error:
            if redis_url is None and not isinstance(error, Denied | Refused | NotNow):
                raise Unavailable(f"{error} Is `cpstream run` running? Otherwise give a --redis-url.") from None
            raise

    return wrapped


def _read_password(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise Unavailable(f"the password file {path} can't be read: {why}") from None


def host_and_port(context: click.Context, parameter: click.Parameter, value: str) -> tuple[str, int]:
    host, colon, port = value.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 65_536):
        raise click.BadParameter(f"{value!r} is not HOST:PORT")
    return host.strip("[]"), int(port)


def model_name(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    if value and len(value.encode()) > MAX_NAME_BYTES:
        raise click.BadParameter(f"is longer than {MAX_NAME_BYTES} bytes")
    return value or None


def past_time(context: click.Context, parameter: click.Parameter, value: str | None) -> float | None:
    return None if value is None else seconds_of(value, time.time())


def end_time(context: click.Context, parameter: click.Parameter, value: str | None) -> float | None:
    return None if value is None else seconds_of(value, time.time(), is_end=True)


def seconds_of(text: str, now: float, is_end: bool = False) -> float:
    try:
        return parse_time(text, now, is_end)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _encoding(context: click.Context, parameter: click.Parameter, value: str) -> str:
    try:
        name = codecs.lookup(value).name
    except LookupError:
        raise click.BadParameter(f"{value!r} is not an encoding that Python knows") from None
    return "utf-8-sig" if name == "utf-8" else name


def _fields(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> FieldMap:
    fields: FieldMap = {}
    for pair in pairs:
        ours, equals, theirs = map(str.strip, pair.partition("="))
        if not equals or ours not in EVENT_FIELDS:
            raise click.BadParameter(f"{pair!r} is not OURS=THEIRS, where OURS is one of {', '.join(EVENT_FIELDS)}")
        if ours in fields:
            raise click.BadParameter(f"{ours} is given twice")
        if ours in BY_CLASS + JOINED and "," in theirs:
            spread = [name.strip() for name in theirs.split(",")]
            if not all(spread) or len(set(spread)) < len(spread):
                raise click.BadParameter(f"{pair!r} must name each column once")
            fields[ours] = spread
        else:
            fields[ours] = theirs or False
    return fields


class FileOptions(NamedTuple):
    """How to read a file."""

    fields: FieldMap
    encoding: str = "utf-8-sig"
    date_order: str | None = None
    no_quoting: bool = False


def file_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives the command one argument, `reading`."""

    @functools.wraps(command)
    def wrapped(**others: Any) -> Any:
        reading = FileOptions(*map(others.pop, FileOptions._fields))
        return command(reading=reading, **others)

    fields = option(
        "--field",
        "fields",
        metavar="OURS=THEIRS",
        multiple=True,
        callback=_fields,
        help="The file's name for an event field. group=a,b makes it of two columns, and time= switches it off.",
    )
    encoding = option("--encoding", default="utf-8", callback=_encoding, help="The file's text encoding.")
    order = option("--date-order", type=click.Choice(["dmy", "mdy"]), help="How to read dates such as 03/04/2026.")
    quoting = option("--no-quoting", is_flag=True, help="Quotes in the file are plain text, as in most TSV files.")
    return fields(encoding(order(quoting(wrapped))))


prefix_option = option("--prefix", default=DEFAULT_PREFIX, help="The first part of every key.")
config_option = option("--config", "config_path", type=click.Path(path_type=Path), help="The TOML settings.")
calibrator_option = option("--calibrator", metavar="NAME", help="Which of the settings' calibrators, if several.")
group_option = option("--group", metavar="GROUP", help="One group's window, rather than the pooled one.")
model_option = option("--model", metavar="MODEL", callback=model_name, help="One model, rather than the live one.")
json_option = option("--json", "as_json", is_flag=True, help="Print JSON.")
