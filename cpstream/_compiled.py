"""Which modules mypyc compiles, and whether this installation runs them compiled.

The build puts an extension beside each one's source, and notes a checksum of those sources. Python prefers the
extension. So where the sources have been edited since, they are imported instead, and no stale code ever runs.
"""

import os
import sys
import zlib
from importlib.machinery import EXTENSION_SUFFIXES, SOURCE_SUFFIXES, FileFinder, SourceFileLoader
from pathlib import Path

PACKAGE = Path(__file__).parent
CHECKSUM_FILE = "_compiled.crc"

_PATTERNS = (
    "codec.py",
    "containers/[a-z]*.py",
    "core/[a-z]*.py",
    "engines/[a-z]*.py",
    "events/decoded.py",
    "events/row.py",
    "ingest/decode.py",
    "ingest/entries.py",
    "ingest/labels.py",
    "ingest/renaming.py",
    "kinds/[a-z]*.py",
    "methods/_ranks.py",
    "methods/aci.py",
    "methods/auto.py",
    "methods/controller.py",
    "methods/pid.py",
    "methods/targets.py",
    "monitors/[a-z]*.py",
    "offline/feeder.py",
    "offline/frames.py",
    "offline/tally.py",
    "store/commits.py",
    "store/operations.py",
    "store/publisher.py",
    "store/records.py",
    "worker/batch.py",
)
_LEFT_OUT = ("engines/sorted_steps.py", "monitors/recent.py")  # whose time goes to NumPy and SciPy


def sources() -> list[Path]:
    found = {path for pattern in _PATTERNS for path in PACKAGE.glob(pattern)}
    return sorted(found - {PACKAGE / name for name in _LEFT_OUT})


def checksum() -> str:
    return str(zlib.crc32(b"".join(path.read_bytes() for path in sources())))


def why_interpreted() -> str | None:
    """None if the core is compiled."""
    if os.environ.get("CPSTREAM_INTERPRETED", "0") not in ("", "0"):
        return "CPSTREAM_INTERPRETED is set"
    noted = PACKAGE / CHECKSUM_FILE
    if not (noted.exists() and (PACKAGE / f"core/core{EXTENSION_SUFFIXES[0]}").exists()):
        return "it was installed where there was no C compiler, or for another Python"
    if noted.read_text() != checksum():
        return "its source has changed since it was compiled; `make install` compiles it again"
    return None


def ignore_extensions() -> None:
    """Have the modules that could be compiled imported from their sources."""
    for folder in {str(path.parent) for path in sources()}:
        sys.path_importer_cache[folder] = FileFinder(folder, (SourceFileLoader, SOURCE_SUFFIXES))


WHY_INTERPRETED = why_interpreted()
CORE = "interpreted" if WHY_INTERPRETED else "compiled"

if __name__ == "__main__":  # for the Makefile
    print(*map(os.path.relpath, sources()))
