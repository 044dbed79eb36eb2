"""Some of a source's columns, chosen by the user or put in the order of fitted data."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.tiles import Array, densify, is_sparse
from streampca.data.align import LACKING, align
from streampca.data.derived.weights import checked_weights
from streampca.data.options import ReadOptions
from streampca.data.schema import Schema
from streampca.data.source import Block, Part, PartSizing, Source
from streampca.data.values import exact_float_type

# Gaps are put into this many cells at a time, since a block may lack many more than it holds.
_PIECE_CELLS = 1 << 18
# For each cell of a piece: its value and index, as they are joined, ordered and later filled.
_PIECE_CELL_BYTES = 48


def choose_columns(source: Source, reading: ReadOptions) -> Source:
    """Apply `columns`, `exclude` and `weights` to a source that reads every feature anyway."""
    if reading.columns is None and reading.exclude is None and reading.weights is None:
        return source
    schema = source.schema
    positions, weight_column = reading.positions(schema.names, schema.width, source.name)
    source = source.map_blocks(partial(take_columns, positions, weight_column))
    return replace(source, schema=schema.take(positions))


def aligned(
    source: Source,
    fitted: Schema,
    fitted_name: str,
    *,
    to_add: bool,
    lacking_are_gaps: bool | None = None,
) -> Source:
    """Return the source with the fitted features, in their order. See `align`."""
    positions = align(
        source.schema,
        fitted,
        source.name,
        fitted_name,
        to_add=to_add,
        lacking_are_gaps=lacking_are_gaps,
    )
    if positions is not None and LACKING in positions:
        source = _with_lacking_as_gaps(source, positions)
    elif positions is not None:
        source = source.map_blocks(partial(take_columns, positions, None))
    return source if source.schema is fitted else replace(source, schema=fitted)


def take_columns(positions: Array, weight_column: int | None, block: Block) -> Block:
    """Return a copy of some of a block's columns, with the row weights from another."""
    values = block.values[:, positions]
    if is_sparse(values):
        values.sort_indices()
    if weight_column is None:
        return replace(block, values=values)
    weights = densify(block.values[:, [weight_column]])[:, 0]
    return replace(block, values=values, weights=checked_weights(weights, block.place))


def _with_lacking_as_gaps(source: Source, positions: Array) -> Source:
    """Return the columns at `positions`, with a column of gaps for each that is LACKING."""
    width, lacking = len(positions), np.count_nonzero(positions == LACKING)
    row_cells = lacking + (width - lacking) * (1.0 if source.density is None else source.density)
    rows = max(int(_PIECE_CELLS / row_cells), 1)

    def parts(sizing: PartSizing) -> Iterator[Part]:
        for part in source.parts(sizing):
            piece_bytes = int(min(rows, part.rows or rows) * row_cells * _PIECE_CELL_BYTES)
            read = partial(_read_with_gaps, positions, rows, part.read)
            yield replace(part, read=read, memory=part.memory + piece_bytes)

    return replace(
        source,
        parts=parts,
        narrowed=None,
        dtype=source.dtype if source.dtype.kind == "f" else np.dtype(np.float64),
        density=None if source.density is None else row_cells / width,
    )


def _read_with_gaps(
    positions: Array, piece_rows: int, read: Callable[..., Iterator[Block]], *chunks: Any
) -> Iterator[Block]:
    """Read a part in pieces, and give each the fitted columns."""
    for block in read(*chunks):
        for piece in block.split(piece_rows):
            yield replace(piece, values=_take_with_gaps(piece.values, positions))


def _take_with_gaps(values: Any, positions: Array) -> Any:
    """Return the columns at `positions` as floats, with NaN in those that are LACKING."""
    lacking = positions == LACKING
    taken = values[:, np.where(lacking, 0, positions)]  # any column holds the place of a gap
    if taken.dtype.kind != "f":
        taken = taken.astype(exact_float_type(taken.data if is_sparse(taken) else taken))
    if not is_sparse(taken):
        taken[:, lacking] = np.nan
        return taken
    rows, columns = taken.shape[0], np.flatnonzero(lacking)
    cells = np.full(rows * len(columns), np.nan, taken.dtype)
    starts = np.arange(rows + 1) * len(columns)
    taken.sort_indices()
    return taken + type(taken)((cells, np.tile(columns, rows), starts), taken.shape)
