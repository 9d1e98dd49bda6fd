"""Every way by which events can reach a calibrator, behind one call.

Events are given as columns of Python values. Each way spells them as its own users would.
"""

import csv
import json
import warnings

import pandas as pd
import pytest

from cpstream import Calibrator, Client
from tests.support.storing import Owner
from tests.support.workers import toml

STREAMS = ["stream", "batch"]
FILES = ["CSV", "JSON Lines", "send", "send --pack"]
TABLES = ["client", "client, packed", "Calibrator", "pandas"]
ALL = [*STREAMS, *FILES, *TABLES]


def rows_of(columns):
    """A value that is no list holds for every row, and None is left out."""
    size = max(len(column) for column in columns.values() if isinstance(column, list))
    filled = [column if isinstance(column, list) else [column] * size for column in columns.values()]
    return [
        {name: value for name, value in zip(columns, row, strict=True) if value is not None}
        for row in zip(*filled, strict=True)
    ]


def as_text(value):
    """As a producer in JavaScript would write it."""
    return value if isinstance(value, str) else json.dumps(value)


def write_csv(path, columns):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, list(columns))
        writer.writeheader()
        writer.writerows({name: as_text(value) for name, value in row.items()} for row in rows_of(columns))
    return path


def _nullable(values):
    """With the type that pandas has for integers beside a gap."""
    whole = {*map(type, values)} <= {int, type(None)}
    return pd.Series(values, dtype="Int64" if whole else None)


class Stopped(Exception):
    """A command failed."""


class Way:
    """Calling it gives the pooled hash, or a group's, after the events. `said` is all that the user was told."""

    def __init__(self, name, request):
        self.name, self._fixture, self.said = name, request.getfixturevalue, ""
        self._folder, self._calls = self._fixture("tmp_path"), 0

    def __call__(self, columns, group=None, **settings):
        settings, self._calls = {"kind": "score", "methods": ["split"]} | settings, self._calls + 1
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            if self.name in ("CSV", "JSON Lines"):
                fields = self._replay(columns, group, settings)
            elif self.name in ("Calibrator", "pandas"):
                fields = self._in_process(columns, group, settings)
            else:
                fields = self._through_redis(f"m{self._calls}", columns, group, settings)
        self.said += "".join(f"{warning.message}\n" for warning in caught if warning.category is UserWarning)
        return fields

    def refusal(self, columns, **settings):
        """What the user is told of events that are at fault as a whole.

        A stream can only reject them one by one. Every other way must stop, with nothing taken.
        """
        self.said = ""
        if self.name in STREAMS:
            self(columns, **settings)
            return self.said
        with pytest.raises((ValueError, Stopped)) as refusal:
            self(columns, **settings)
        if "send" in self.name or "client" in self.name:
            assert not self._fixture("server").client.xlen(f"cpstream:{{m{self._calls}}}:events")
        return str(refusal.value)

    def _file(self, columns):
        if self.name != "JSON Lines":
            return write_csv(self._folder / "events.csv", columns)
        (path := self._folder / "events.jsonl").write_text("\n".join(map(json.dumps, rows_of(columns))))
        return path

    def _command(self, *words):
        result = self._fixture("cli")(*words)
        self.said += result.stderr
        if result.exit_code:
            raise Stopped(result.stderr)
        return result.stdout

    def _replay(self, columns, group, settings):
        (config := self._folder / "settings.toml").write_text(toml({"m": settings}))
        words = ["--config", config, "--json", *(["--group", group] if group else [])]
        return json.loads(self._command("replay", self._file(columns), *words))

    def _in_process(self, columns, group, settings):
        calibrator, table = Calibrator(**settings), columns
        if self.name == "pandas":
            rows = rows_of(columns)
            table = pd.DataFrame({name: _nullable([row.get(name) for row in rows]) for name in columns})
        try:
            calibrator.record(table)
        except ValueError as error:
            self.said += str(error)
            calibrator.record(table, errors="count")
        return dict(calibrator.state(group).fields)

    def _through_redis(self, name, columns, group, settings):
        server, caplog = self._fixture("server"), self._fixture("caplog")
        owner, base = Owner(server.url, name, **settings).catch_up(), f"cpstream:{{{name}}}:"
        stream, rows = settings.get("stream", base + "events"), rows_of(columns)
        if self.name == "stream":
            for row in rows:
                server.client.xadd(stream, {field: as_text(value) for field, value in row.items()})
        elif self.name == "batch":
            server.client.xadd(stream, {"batch": json.dumps(columns)})
        elif self.name.startswith("send"):
            self._command(*self.name.split(), name, self._file(columns), "--redis-url", server.url)
        else:
            with Client(server.url, timeout=10) as client:
                client.record(name, columns, pack="packed" in self.name)
        owner.catch_up()
        self.said += caplog.text + "".join(str(entry) for _, entry in server.client.xrange(base + "rejected"))
        return server.client.hgetall(base + "current" + (f":{group}" if group else ""))
