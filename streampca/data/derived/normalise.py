"""The arithmetic of "l2", "log1p" and "lognorm" on one block, dense or CSR."""

from dataclasses import replace
from typing import Any

import numpy as np

from streampca.core.kernels.sparse import entries_of
from streampca.core.tiles import Array, is_sparse
from streampca.data.derived.columns import take_columns
from streampca.data.schema import Schema
from streampca.data.source import Block
from streampca.errors import InputError

_ROW_TOTAL = 10_000.0  # the usual target in single-cell work
# Outside this range of lengths, the squares of a row's values overflow or vanish.
_SHORTEST_SAFE, _LONGEST_SAFE = 1e-140, 1e140


def l2(schema: Schema, block: Block) -> Block:
    """Scale each row to length 1."""
    values = block.values.astype(np.float64)
    with np.errstate(over="ignore"):
        lengths = np.sqrt(_row_sums(values, _cells(values) ** 2))
    if not is_sparse(values):
        extreme = (lengths > _LONGEST_SAFE) | (lengths < _SHORTEST_SAFE)
        lengths[extreme] = np.hypot.reduce(np.nan_to_num(values[extreme], posinf=np.inf), axis=1)
    _divide_rows(values, lengths)
    return replace(block, values=values)


def log1p(schema: Schema, block: Block, first_column: int = 0) -> Block:
    """Take log(1 + x) of each value. The block may hold only some columns, from the given one."""
    values = block.values.astype(np.float64)
    if (_cells(values) <= -1).any():
        raise _not_counts("log1p", schema, block, values <= -1, first_column)
    np.log1p(_cells(values), out=_cells(values))
    return replace(block, values=values)


def lognorm(
    schema: Schema, block: Block, features: Array | None = None, weight_column: int | None = None
) -> Block:
    """Scale each row to a fixed total, and return log(1 + x) of the `features`, or of all.

    The total runs over every column but that of the weights.
    """
    in_one_go = is_sparse(block.values) and weight_column is None
    if in_one_go and (values := _sparse_lognorm(block.values, features)) is not None:
        return replace(block, values=values)
    counts = block.values.astype(np.float64)
    chosen = replace(block, values=counts)
    if features is not None:
        chosen = take_columns(features, weight_column, chosen)
    if weight_column is not None:
        _clear_column(counts, weight_column)
    if (_cells(counts) < 0).any():
        raise _not_counts("lognorm", schema, block, counts < 0)
    totals = _row_sums(counts, _cells(counts))
    if np.isinf(totals).any() and np.isinf(_cells(counts)).any():  # perhaps in no chosen column
        raise _not_counts("lognorm", schema, block, counts == np.inf)
    _divide_rows(chosen.values, totals / _ROW_TOTAL)
    np.log1p(_cells(chosen.values), out=_cells(chosen.values))
    return chosen


def _sparse_lognorm(counts: Any, features: Array | None) -> Any:
    """Take the totals and choose the columns in one go. None if there are gaps or bad values."""
    from streampca.data.derived.count_loops import chosen_shares

    rows, width = counts.shape
    features = np.arange(width) if features is None else features
    slots = np.full(width, -1, np.int32)
    slots[features] = np.arange(len(features))
    *arrays, are_counts = chosen_shares(*entries_of(counts), slots, _ROW_TOTAL)
    if not are_counts:
        return None
    values = type(counts)(tuple(arrays), (rows, len(features)))
    np.log1p(values.data, out=values.data)
    if (np.diff(features) < 0).any():
        values.sort_indices()
    return values


def _cells(values: Any) -> Array:
    """Return the stored values, to be read or changed in place."""
    return np.asarray(values.data if is_sparse(values) else values)


def _clear_column(values: Any, column: int) -> None:
    if is_sparse(values):
        values.data[values.indices == column] = 0
    else:
        values[:, column] = 0


def _not_counts(
    name: str, schema: Schema, block: Block, is_wrong: Any, first_column: int = 0
) -> InputError:
    rows, columns = is_wrong.nonzero()
    row, column = int(rows[0]), int(columns[0])
    return InputError(
        f"{block.place(row)}: column {schema.describe(first_column + column)} is "
        f"{block.values[row, column]:g}, "
        f'but preprocess="{name}" needs counts. Is the data already scaled?'
    )


def _row_sums(values: Any, cells: Array) -> Array:
    """Sum `cells`, laid out like `values`, over those that are there: a gap stays one gap."""

    def add_up(cells: Array) -> Array:
        if not is_sparse(values):
            return np.asarray(cells.sum(axis=1))
        same = type(values)((cells, values.indices, values.indptr), values.shape)
        return np.asarray(same.sum(axis=1)).ravel()

    sums = add_up(cells)
    return add_up(np.where(np.isnan(cells), 0.0, cells)) if np.isnan(sums).any() else sums


def _divide_rows(values: Any, sizes: Array) -> None:
    # A row of zeros stays zero, and an infinity stays to be reported.
    sizes = np.where((sizes > 0) & (sizes < np.inf), sizes, 1.0)
    if is_sparse(values):
        values.data /= np.repeat(sizes, np.diff(values.indptr))
    else:
        values /= sizes[:, None]
