"""`make docs` fills in the manual's tables of settings, fields and commands, from the code.

Each such table follows a comment that names its function below and the arguments, as in
`<!-- settings kind budget -->`.
"""

import ast
import inspect
import re
from itertools import pairwise
from pathlib import Path

import click
from pydantic import ByteSize, TypeAdapter

from cpstream.cli import main
from cpstream.config import CalibratorConfig
from cpstream.config_file import PatternConfig, WorkerConfig
from cpstream.schema import EVENT_FIELDS, PUBLISHED_FIELDS

SECTIONS = CalibratorConfig, PatternConfig, WorkerConfig
_UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_NO_REAL_LIMIT = 10**9


def settings(first, last):
    """The settings from one to another, in the order of their classes."""
    rows = {}
    for section in SECTIONS:
        defaults = section()
        dumped = defaults.model_dump()
        for key, meaning in _docstrings(section).items():
            spell = _duration if isinstance(getattr(defaults, key), float) and isinstance(dumped[key], str) else _plain
            default = getattr(defaults, key)
            shown = "" if default in (None, [], {}) else f"`{spell(default)}`"
            rows[key] = f"`{key}`", shown, meaning + _limit(section.model_fields[key], spell)
    keys = list(rows)
    return [("key", "default", "meaning"), *(rows[key] for key in keys[keys.index(first) : keys.index(last) + 1])]


def _docstrings(section):
    [class_] = ast.parse(inspect.getsource(section)).body
    return {node.target.id: text.value.value for node, text in pairwise(class_.body) if isinstance(node, ast.AnnAssign)}


def _limit(field, spell):
    schema = TypeAdapter(field.rebuild_annotation()).json_schema()
    schema = schema.get("anyOf", [schema])[0]
    if "maxItems" in schema:
        return f" Up to {schema['maxItems']:,}."
    most = min(schema.get("maximum", _NO_REAL_LIMIT), schema.get("le", _NO_REAL_LIMIT))
    if most >= _NO_REAL_LIMIT or (schema["type"] == "number" and most > 86_400):  # a duration's ten years
        return ""
    return f" Up to `{spell(most)}`." if spell is _duration else f" Up to {most:,.15g}."


def _duration(seconds):
    unit = next(unit for unit, length in _UNITS.items() if seconds >= length)
    return f'"{seconds / _UNITS[unit]:g}{unit}"'


def _plain(value):
    """As TOML."""
    if isinstance(value, ByteSize):
        return f'"{value >> 20}MiB"'
    if isinstance(value, list):
        return f"[{', '.join(map(str, value))}]"
    if isinstance(value, float):
        return f"{value:g}"
    return f'"{value}"' if isinstance(value, str) else str(value).lower()


def event_fields():
    return [("field", "meaning"), *((f"`{field.name}`", field.meaning) for field in EVENT_FIELDS.values())]


def published(scope):
    """Fields that have no metric and the same meaning share a row."""
    prefix = {"group": "cpstream_group_", "challenger": "cpstream_model_"}.get(scope, "cpstream_")
    rows = {}
    for field in PUBLISHED_FIELDS:
        if field.scope == scope:
            metric = f"`{prefix}{field.metric}`" if field.metric else ""
            name = ":".join([field.name, *map(str.upper, field.labels)])
            rows.setdefault((metric, field.meaning), []).append(f"`{name}`")
    return [("field", "metric", "value"), *((", ".join(names), *rest) for rest, names in rows.items())]


def commands():
    """Each with the first sentence of its help."""
    context = click.Context(main)
    rows = [("command", "what it does")]
    for name in main.list_commands(context):
        command = main.get_command(context, name)
        usage = " ".join([name, *command.collect_usage_pieces(context)[1:]])
        rows.append((f"`{usage}`", re.match(r".*?\.(?=\s|$)", command.help, re.DOTALL)[0]))
    return rows


def filled_in(page):
    """The text of a page, with its tables made anew."""

    def table(match):
        name, *arguments = match[2].split()
        headings, *rows = globals()[name](*arguments)
        lines = [f"| {' | '.join(row)} |".replace("|  |", "| |") for row in (headings, *rows)]
        return "\n".join([match[1], lines[0], "|---" * len(headings) + "|", *lines[1:], ""])

    return re.sub(r"^(<!-- (.*) -->)\n(?:\|.*\n)*", table, page, flags=re.MULTILINE)


if __name__ == "__main__":
    for path in Path(__file__).parent.glob("*.md"):
        path.write_text(filled_in(path.read_text()))
