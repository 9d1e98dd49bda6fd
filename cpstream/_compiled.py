"""Which modules mypyc compiles, and whether this installation runs them compiled.

The build puts an extension beside each one's source, and notes a checksum of those sources. Python prefers the
extension. So where the sources have been edited since, they are imported instead, and no stale code ever runs.
"""

import os
import sys
import zlib
from collections.abc import Iterable, Iterator
from importlib.machinery import EXTENSION_SUFFIXES, SOURCE_SUFFIXES, FileFinder, SourceFileLoader
from pathlib import Path
from typing import TypeVar

PACKAGE = Path(__file__).parent
CHECKSUM_FILE = "_compiled.crc"

_PATTERNS = (
    "codec.py",
    "containers.py",
    "core/[a-z]*.py",
    "events/decode*.py",
    "events/kind*.py",
    "events/labels.py",
    "events/measuring.py",
    "events/renaming.py",
    "events/row.py",
    "methods/aci.py",
    "methods/auto.py",
    "methods/controller.py",
    "methods/pid.py",
    "methods/ranks.py",
    "methods/targets.py",
    "monitors/[a-z]*.py",
    "store/commits.py",
    "store/operations.py",
    "store/publisher.py",
    "store/records.py",
    "worker/batch.py",
)
_LEFT_OUT = ("core/sorted_steps.py",)  # whose time goes to NumPy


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
    if noted.exists() and not noted.read_text().isdecimal():  # the build has left its reason instead
        return f"when it was installed, {noted.read_text()}"
    if not (noted.exists() and (PACKAGE / f"core/core{EXTENSION_SUFFIXES[0]}").exists()):
        return "it was not compiled for this Python"
    if noted.read_text() != checksum():
        return "its source has changed since it was compiled; `make install` compiles it again"
    return None


def ignore_extensions() -> None:
    """Have the modules that could be compiled imported from their sources."""
    for folder in {str(path.parent) for path in sources()}:
        sys.path_importer_cache[folder] = FileFinder(folder, (SourceFileLoader, SOURCE_SUFFIXES))


WHY_INTERPRETED = why_interpreted()
CORE = "interpreted" if WHY_INTERPRETED else "compiled"

T = TypeVar("T")


def sharing_the_interpreter(items: Iterable[T]) -> Iterator[T]:
    """The same items, for a long loop in compiled code, which by itself never lets another thread run.

    This generator is not compiled, so between any two items a lease can be renewed.
    """
    for item in items:  # noqa: UP028, since `yield from` would run no bytecode
        yield item


if __name__ == "__main__":  # for the Makefile
    print(*map(os.path.relpath, sources()))
