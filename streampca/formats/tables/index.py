"""The labels that say which row of a table is which: an index, or row names."""

from __future__ import annotations

import json
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from streampca.data.labels import NO_LABELS, ChosenRows, RowLabels

# What pandas, Dask and R write for an index that has no name, and what we call one in memory.
_UNNAMED = r"|unnamed: \d+|__index_level_\d+__|__null_dask_index__|__unnamed_level_\d+__"
UNNAMED = re.compile(_UNNAMED, re.IGNORECASE)
ROW_NAMES = re.compile(rf"{_UNNAMED}|row\.?names", re.IGNORECASE)
_UNNAMED_LEVEL = "__unnamed_level_"
_INDEX_COLUMNS = '"index_columns":'


@dataclass(frozen=True)
class TableLabels(RowLabels):
    """The names of a table's own labels. The table reads them itself, as kept columns."""

    names: tuple[str, ...]

    @property
    def own(self) -> Sequence[str]:
        return self.names

    def only(self, chosen: ChosenRows) -> RowLabels:
        return TableLabels(self.names)

    def followed_by(self, others: Sequence[RowLabels]) -> RowLabels:
        alike = all(tuple(other.own) == self.names for other in others)
        return TableLabels(self.names) if alike else NO_LABELS


@dataclass(frozen=True, kw_only=True)
class RangeIndex:
    """An index of evenly spaced integers, which pandas describes and does not store."""

    name: str
    values: range

    @classmethod
    def of(cls, declared: Sequence[Any], rows: int) -> RangeIndex | None:
        """Return the range among the declared levels, unless the rows have changed since."""
        if len(declared) != 1 or not isinstance(level := declared[0], dict):
            return None
        values = range(level["start"], level["stop"], level["step"])
        name = level["name"] if isinstance(level["name"], str) else unnamed_level(0)
        return cls(name=name, values=values) if len(values) == rows else None

    def column(self, start: int, stop: int) -> Any:
        """Return the labels of some rows."""
        values = self.values[start:stop]
        return pa.array(np.arange(values.start, values.stop, values.step, dtype=np.int64))


def unnamed_level(level: int) -> str:
    """Return the name under which we hold a level of an index that has none."""
    return f"{_UNNAMED_LEVEL}{level}__"


def is_unnamed_level(name: str) -> bool:
    """Tell whether a name is one that `unnamed_level` gave."""
    return name.startswith(_UNNAMED_LEVEL)


def declared_index(arrow_schema: Any) -> list[Any]:
    """Return what pandas says of its index: for each level a column's name, or a range."""
    # The rest of this JSON describes every column, and for a wide table is too large to parse.
    described = (arrow_schema.metadata or {}).get(b"pandas", b"").decode()
    _, found, rest = described.partition(_INDEX_COLUMNS)
    return json.JSONDecoder().raw_decode(rest.lstrip())[0] if found else []


def plain_names(levels: Sequence[str], taken: Container[str]) -> dict[str, str]:
    """Return each level's stored name by its plain one, much as `reset_index` would call it."""
    names = {}
    for level, stored in enumerate(levels):
        name = stored
        if UNNAMED.fullmatch(stored):
            name = "index" if len(levels) == 1 and "index" not in taken else f"level_{level}"
            while name in taken:
                name += "_"
        names[name] = stored
    return names


def counts_rows(column: Any) -> bool:
    """Tell whether an index is 0, 1, 2 and so on, which labels nothing."""
    if not pa.types.is_integer(column.type):
        return False
    return bool(np.array_equal(column.to_numpy(), np.arange(len(column))))
