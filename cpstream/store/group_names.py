"""The list of a calibrator's groups, which lets a reader find their hashes without a scan.

It is a hash with a field for each group that any model has, so a promotion leaves it alone. It is no set, since a
worker's rights include HDEL but not SREM. Like the other derived keys, a new owner writes it again.
"""

from collections.abc import Iterable

from cpstream.core.core import Core
from cpstream.core.window import Window
from cpstream.store.operations import Operation, set_fields, split


class GroupNames:
    def __init__(self, key: str, core: Core) -> None:
        self.key = key
        self._core = core
        self.listed: set[str] = set()
        """What the key holds, once the last `update` has landed."""
        self.is_unknown = True
        """Whether the key may hold anything, so that the next `update` must replace it."""
        self._touched: set[str] = set()

    def note(self, windows: Iterable[Window]) -> None:
        """These windows have come or gone."""
        self._touched.update(window.group for window in windows if window.group is not None)

    def update(self) -> list[Operation]:
        """The operations that bring the key up to date. There are none unless a name has come or gone."""
        operations: list[Operation] = []
        if self.is_unknown:
            operations.append(("UNLINK", self.key))
            self.is_unknown = False
            self.listed = set()
            self.note(self._core.windows())
        present = {group for group in self._touched if self._exists(group)}
        gone = (self._touched - present) & self.listed
        new = present - self.listed
        self._touched = set()
        self.listed -= gone
        self.listed |= new
        operations += split("HDEL", self.key, sorted(gone))
        operations += set_fields(self.key, ((group.encode(), b"1") for group in sorted(new)))
        return operations

    def _exists(self, group: str) -> bool:
        return any(group in model.groups for model in self._core.models.all)
