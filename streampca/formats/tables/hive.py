"""Hive partition keys, such as events/day=2024-05-01/, as columns that hold one value."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from streampca.formats.format import File
from streampca.formats.snapshots import Deleted, LoggedFile
from streampca.formats.tables.header import Header, folded
from streampca.fs import hive

# The name of a column that no file has. It is 1 where a table's log has deleted the row, else 0.
DELETED = "(deleted)"
# An int64 that is written back as the same text, so that no leading zero is lost.
_PLAIN_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")


@dataclass(frozen=True, kw_only=True)
class Keys:
    """One file's partition keys."""

    texts: Mapping[str, str | None]
    kinds: Mapping[str, Any]
    inside_input: frozenset[str]  # the others come from folders above the input
    # Whether `kinds` are all the columns of a table with a log. Those that are neither keys nor
    # stored were added to it later, and are null.
    from_log: bool = False
    deleted: Deleted | None = None  # the rows that the log takes out

    @classmethod
    def of_each(cls, files: Sequence[File]) -> list["Keys"]:
        """Return the keys of each file, from its table's log or else from its path."""
        in_paths = iter(cls._in_paths([file for file in files if not isinstance(file, LoggedFile)]))
        kinds_of: dict[int, dict[str, Any]] = {}  # the files of one table share these

        def in_log(file: LoggedFile) -> Keys:
            table, texts = id(file.columns), hive.folder_keys(file.folder)
            if table not in kinds_of:
                kinds_of[table] = dict(zip(file.columns.names, file.columns.types, strict=True))
            kinds = kinds_of[table]
            return cls(
                texts=texts,
                kinds=kinds,
                inside_input=frozenset(texts),
                from_log=True,
                deleted=file.deleted,
            )

        return [in_log(file) if isinstance(file, LoggedFile) else next(in_paths) for file in files]

    @classmethod
    def _in_paths(cls, files: Sequence[File]) -> list["Keys"]:
        """Return the keys in each file's path. A key that only other files have is null."""
        places = [(file.location.path.rpartition("/")[0], file.folder) for file in files]
        found = {place: hive.folder_keys(place[0]) for place in dict.fromkeys(places)}
        kinds = {}
        for name in dict.fromkeys(name for keys in found.values() for name in keys):
            texts = (keys.get(name) for keys in found.values())
            whole = all(text is None or _PLAIN_INTEGER.fullmatch(text) for text in texts)
            kinds[name] = pa.int64() if whole else pa.string()
        of_folder = {
            (path, folder): cls(
                texts={name: keys.get(name) for name in kinds},
                kinds=kinds,
                inside_input=frozenset(hive.folder_keys(folder)),
            )
            for (path, folder), keys in found.items()
        }
        return [of_folder[place] for place in places]

    def added_to(self, header: Header) -> Header:
        """Return a file's header with its keys as labels.

        A folder above the input does not turn a stored column into a key.
        """
        if not self.kinds:
            return header
        if self.from_log:  # whose names match the file's whatever their case
            spelt = {folded(name): name for name in header.names if name not in self.kinds}
            names = [spelt.get(folded(name), name) for name in self.kinds]
            labels = {*header.labels, *self.inside_input}
            return replace(header, names=names, kinds=list(self.kinds.values()), labels=labels)
        added = [name for name in self.kinds if name not in header.kind_of]
        return replace(
            header,
            names=[*header.names, *added],
            kinds=[*header.kinds, *(self.kinds[name] for name in added)],
            labels={*header.labels, *added, *self.inside_input},
        )

    def columns(self, batch: Any, names: list[str]) -> Any:
        """Return a batch of these columns in this order, stored, keys, or else nulls."""
        if batch.schema.names == names:
            return batch
        stored = dict(zip(batch.schema.names, batch.columns, strict=True))
        arrays = [
            stored[name] if name in stored else self.column(name, len(batch)) for name in names
        ]
        return pa.RecordBatch.from_arrays(arrays, names)

    def deleted_column(self, start: int, stop: int) -> Any:
        """Return the column DELETED of these rows of the file."""
        flags = self.deleted.between(start, stop) if self.deleted else np.zeros(stop - start, bool)
        return pa.array(flags.view(np.int8))

    def column(self, name: str, rows: int) -> Any:
        """Return a key's value, repeated. What is no key is a column that the file lacks."""
        if self.texts.get(name) is None:
            return pa.nulls(rows, self.kinds.get(name))
        return pa.repeat(pa.scalar(self.texts[name], pa.string()).cast(self.kinds[name]), rows)


NO_KEYS = Keys(texts={}, kinds={}, inside_input=frozenset())
