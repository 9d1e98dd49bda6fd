"""What version 0.4 stored. Every later version must open it, so never regenerate it.

format-3.json.gz has the layout that test_format_2_health.py describes.
"""

import gzip
import json
from pathlib import Path

import pytest

from cpstream import Client
from tests.store.test_format_2_health import carries_on, put_back

CASES = json.loads(gzip.decompress(Path(__file__).with_name("format-3.json.gz").read_bytes()))


@pytest.mark.parametrize("name", CASES)
def test_it_opens_whole_and_carries_on(name, server):
    put_back(server, CASES[name])
    carries_on(server, CASES[name])


def test_its_export_is_imported_with_its_cases(server, cli):
    result = cli("import", Path(__file__).with_name("format-3.export"), "--redis-url", server.url)
    assert result.exit_code == 0, result.output
    carries_on(server, CASES["loss"])
    with Client(server.url) as client:
        found = client.explain("m")
    assert found.risk > 3 * found.usual_risk
