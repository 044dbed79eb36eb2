"""The finished part of each pass, kept in a folder that may hold other things too."""

import logging
from contextlib import suppress

from streampca.core.stats.tree import Summary, Tree
from streampca.errors import InputError, PathError
from streampca.fs.failures import explain_write_errors
from streampca.fs.locations import Location
from streampca.store import archive

log = logging.getLogger("streampca")
_KIND = "checkpoint"


class Checkpoint:
    """One file a pass. A job's files are named after `job`, so stale ones are overwritten."""

    def __init__(self, folder: Location, job: str) -> None:
        self._folder, self._prefix = folder, f"streampca-{job[:16]}-"

    def holds(self, number: int, key: str) -> bool:
        with suppress(InputError), archive.opened(self._file(number), _KIND) as (header, _):
            return bool(header["key"] == key)
        return False

    def load(self, number: int, key: str, summary: type[Summary]) -> Tree[Summary]:
        """An empty tree unless the file is whole, and of this very input and these options."""
        file = self._file(number)
        try:
            with archive.opened(file, _KIND) as (header, arrays):
                if header["key"] != key:
                    log.warning("%s is of other data or options, so the pass starts afresh.", file)
                    return Tree()
                count = header["leaves"].bit_count()
                roots = [archive.restore(summary, arrays, f"{at}/") for at in range(count)]
                return Tree(header["leaves"], tuple(roots))
        except PathError:
            return Tree()
        except InputError:
            log.warning("%s cannot be read, so the pass starts afresh.", file)
            return Tree()

    def save(self, number: int, key: str, tree: Tree[Summary]) -> None:
        arrays = {}
        for at, root in enumerate(tree.roots):
            arrays.update(archive.flatten(root, f"{at}/"))
        archive.save(self._file(number), _KIND, {"key": key, "leaves": tree.leaves}, arrays)

    def clear(self) -> None:
        with explain_write_errors(self._folder), suppress(NotADirectoryError):
            for child in self._folder.children():
                if child.name.lstrip(".").startswith(self._prefix):
                    child.remove()

    def _file(self, number: int) -> Location:
        return self._folder / f"{self._prefix}{number}.npz"
