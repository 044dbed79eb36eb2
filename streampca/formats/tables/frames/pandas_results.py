"""Results for a pandas frame, or a partition of a Dask frame, with its index and kept columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from streampca.data.labels import ChosenRows, RowLabels
from streampca.data.schema import Schema
from streampca.errors import InputError
from streampca.formats.tables.index import TableLabels


@dataclass(frozen=True, eq=False)
class PandasLabels(TableLabels):
    """The rows of a frame in memory that are used, with only the columns that are kept."""

    rows: Any

    def only(self, chosen: ChosenRows) -> RowLabels:
        return replace(self, rows=self.rows[chosen.between(0, chosen.length)])

    def attach(self, values: Any, names: Sequence[str], schema: Schema | None) -> Any:
        return beside(self.rows, values, names)


def columns_named(frame: Any, names: Sequence[str]) -> Any:
    """Return some columns of a pandas or Dask frame. Any other name is that of its index."""
    stored = {str(column): column for column in frame.columns}
    return frame[[stored[name] for name in names if name in stored]]


def beside(kept: Any, values: Any, names: Sequence[str]) -> Any:
    """Return results with the index of a frame, after its columns. One field is a Series."""
    import pandas

    if values.ndim == 1:
        return pandas.Series(values, kept.index, name=names[0])
    refuse_clash(list(map(str, kept.columns)), names)
    results = pandas.DataFrame(values, kept.index, list(names), copy=False)
    for position, (name, column) in enumerate(kept.items()):
        results.insert(position, str(name), column.array)
    return results


def refuse_clash(kept: Sequence[str], results: Sequence[str]) -> None:
    """Refuse to keep a column that has the name of a result."""
    if clash := set(kept).intersection(results):
        raise InputError(f'The column "{min(clash)}" cannot be kept, as a result has that name.')
