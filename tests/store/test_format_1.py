"""format-1.json is what the first release stored. Every later version must open it. Never regenerate it.

For each calibrator it holds the settings, the stored hashes in base64, what was published then, the entries
that came next, and what was published after them.
"""

import json
from base64 import b64decode
from pathlib import Path

import pytest

from tests.compatibility.comparing import corrected_since_0_1
from tests.support.histories import add
from tests.support.oracle import differences
from tests.support.storing import Owner, published

CASES = json.loads(Path(__file__).with_name("format-1.json").read_text())


def changes(case, moment, found):
    """The file has `drift_evidence` to seven places, and as 0 where a hash had none."""
    wrong = {}
    for key, fields in case[moment].items():
        words = {"kind", "status", "model", "last_id", "owner"}
        names = [name for name in fields if not corrected_since_0_1(case["settings"], key, name)]
        expected = {name: fields[name] if name in words else float(fields[name]) for name in names}
        ours = found[key] | {"drift_evidence": f"{float(found[key].get('drift_evidence', 0)):.7f}"}
        wrong |= {(key, name): values for name, values in differences(expected, ours).items()}
    return wrong


@pytest.mark.parametrize("name", CASES)
def test_it_opens_whole_and_carries_on(name, server):
    case = CASES[name]
    for key, fields in case["stored"].items():
        server.client.hset(f"cpstream:{{m}}:{key}", mapping={field: b64decode(text) for field, text in fields.items()})
    add(server.client, "m", [(case["last_id"], {"consumed": 1})])
    server.client.execute_command("XSETID", "cpstream:{m}:events", case["last_id"], "ENTRIESADDED", case["consumed"])

    owner = Owner(server.url, **case["settings"]).catch_up()
    assert owner.loaded.rebuilding is None
    assert changes(case, "published", published(server.client)) == {}
    add(server.client, "m", case["next"])
    owner.catch_up()
    found = published(server.client)
    if name == "labels":  # whose predictions are of two measures, of which the second is now rejected
        expected = case["published_next"]["current"]
        assert (found["current"]["last_id"], found["current"]["rejected:out_of_range"]) == (expected["last_id"], "10")
    else:
        assert changes(case, "published_next", found) == {}
