"""A table whose log lists its files: one version of it, and its files as those of an input."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.labels import ChosenRows
from streampca.errors import PathError
from streampca.formats.format import REFUSED, File
from streampca.fs.entries import Root
from streampca.fs.locations import natural_order
from streampca.fs.pool import at_once


@dataclass(frozen=True, kw_only=True)
class Deleted:
    """The rows of a file that its table's log marks as deleted."""

    stamp: str  # differs when the rows do, though the file stays as it is
    rows: ChosenRows = field(compare=False, repr=False)  # it may end before the file does

    def between(self, start: int, stop: int) -> Array:
        """Return whether each of these rows is deleted."""
        flags = self.rows.between(start, stop)
        return np.pad(flags, (0, stop - start - len(flags)))


@dataclass(frozen=True, kw_only=True)
class LoggedFile(File):
    """A file of such a table. Its keys are those of its `folder`, whatever its path says."""

    # The table's Arrow schema, keys included. A column that the file lacks is null in it.
    columns: Any = field(compare=False, repr=False)
    deleted: Deleted | None = None


@dataclass(frozen=True, kw_only=True)
class LiveFile:
    """What a log says of one Parquet file."""

    path: str  # relative to the table
    folder: str  # its partition values, spelt as hive folders
    deleted: Deleted | None = None


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """One version of a table. Later commits add files, and never change these."""

    name: str  # for messages
    columns: Any  # an Arrow schema
    files: Sequence[LiveFile]

    def files_in(self, table: Root) -> list[File]:
        """Return the files with their stamps, in the natural order of their partitions."""
        root = table.location
        if not self.files:
            raise PathError(f"{root}: {self.name} has no rows.")
        listed = {} if root.local else {path: (size, stamp) for path, size, stamp in table.walk()}

        def as_file(live: LiveFile) -> File:
            location, stat = root / live.path, listed.get(live.path)
            with suppress(FileNotFoundError):  # a store was listed before its log was read
                stat = stat or location.stat()
            problem = ""
            if stat is None:
                problem = (
                    f"belongs to {self.name}, but is not there. If it was vacuumed, read a later "
                    "version. If not, restore it or repair the table."
                )
            # With no stamp, a refused file does not pass for what was read on an earlier night.
            size, stamp = stat or (0, "")
            return LoggedFile(
                location=location.as_seen(size, stamp),
                kind=REFUSED if problem else "parquet",
                size=size,
                stamp=stamp,
                folder=live.folder,
                listed_under=root,
                problem=problem,
                columns=self.columns,
                deleted=live.deleted,
            )

        ordered = sorted(self.files, key=lambda live: natural_order(live.folder))
        unlisted = any(live.path not in listed for live in ordered)
        return at_once(as_file, ordered, remote=unlisted and not root.local)
