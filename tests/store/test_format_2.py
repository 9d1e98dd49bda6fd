"""format-2.json is an example of stored format 2. Every later version must open it. Never regenerate it.

For each calibrator it holds the settings, the stored hashes with fields and values in base64, what was published then,
the entries that came next, and what was published after them.
"""

import json
from base64 import b64decode
from pathlib import Path

import pytest

from tests.compatibility.comparing import with_relabelled_as_duplicates
from tests.support.histories import add
from tests.support.oracle import differences
from tests.support.storing import Owner, published

CASES = json.loads(Path(__file__).with_name("format-2.json").read_text())
WORDS = {"kind", "status", "model", "models", "last_id", "owner", "group_by", "classes", "main", "health"}
WORDS |= {"segments", "measure", "health_cause", "verdict_cause", "previous_model", "previous_verdict"}
WORDS |= {"verdict", "compared_by", "reset_id"}


def changes(expected, found):
    """Fields may be added."""
    assert found.keys() == expected.keys()
    found = with_relabelled_as_duplicates(found, expected)
    wrong = {}
    for key, value in expected.items():
        if key.startswith("scores"):
            assert [score for _, score in found[key]] == [score for _, score in value]
        else:
            fields = {name: text if name in WORDS else float(text) for name, text in value.items()}
            wrong |= {(key, name): values for name, values in differences(fields, found[key]).items()}
    return wrong


@pytest.mark.parametrize("name", CASES)
def test_it_opens_whole_and_carries_on(name, server):
    case = CASES[name]
    for key, fields in case["stored"].items():
        server.client.hset(f"cpstream:{{m}}:{key}", mapping=dict(map(b64decode, pair) for pair in fields.items()))
    add(server.client, "m", [(case["last_id"], {"consumed": 1})])
    server.client.execute_command("XSETID", "cpstream:{m}:events", case["last_id"], "ENTRIESADDED", case["consumed"])

    owner = Owner(server.url, **case["settings"]).catch_up()
    assert (owner.loaded.rebuilding, owner.loaded.new_settings) == (None, [])
    assert changes(case["published"], published(server.client)) == {}
    add(server.client, "m", case["next"])
    owner.catch_up()
    assert changes(case["published_next"], published(server.client)) == {}
