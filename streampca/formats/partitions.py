"""Ruling out files unread, where the conditions of `where` name the keys of their folders."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from streampca.data.where import Condition
from streampca.formats.format import File
from streampca.formats.snapshots import LoggedFile
from streampca.fs.hive import folder_keys

_INTEGER = re.compile(r"-?\d{1,18}")


def files_where(
    files: Sequence[File], conditions: Sequence[Condition] | None
) -> tuple[list[File], list[Condition]]:
    """Return the files that their keys do not rule out, and the conditions that are still open."""
    if not conditions:
        return list(files), []
    from streampca.data.comparisons import holds

    keys = [folder_keys(file.folder) for file in files]
    passing, still_open = np.ones(len(files), bool), []
    for condition in conditions:
        has_key = np.array([condition.name in each for each in keys])
        if has_key.any():
            kind = _declared_kind(files[int(has_key.argmax())], condition.name)
            column = _as_column([each.get(condition.name) for each in keys], kind)
            subject = files[0].listed_under or files[0].location
            passing &= holds(condition, column, subject) | ~has_key
        if not has_key.all():  # the others may hold it as a column
            still_open.append(condition)
    return [file for file, passes in zip(files, passing, strict=True) if passes], still_open


def _declared_kind(file: File, name: str) -> Any:
    """Return the Arrow type that the log of a file's table gives a key, or None."""
    return file.columns.field(name).type if isinstance(file, LoggedFile) else None


def _as_column(texts: list[str | None], kind: Any) -> Any:
    """Return a key's values in their kind, or else as integers if all are, so that 09 equals 9."""
    import pyarrow as pa

    if kind is not None:
        return pa.array(texts, pa.string()).cast(kind)
    if all(text is None or _INTEGER.fullmatch(text) for text in texts):
        return pa.array([None if text is None else int(text) for text in texts], pa.int64())
    return pa.array(texts, pa.string())
