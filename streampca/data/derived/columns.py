"""Some of a source's columns, chosen by the user or put in the order of fitted data."""

from dataclasses import replace
from functools import partial

from streampca.core.tiles import Array, densify, is_sparse
from streampca.data.align import align
from streampca.data.derived.weights import checked_weights
from streampca.data.options import ReadOptions
from streampca.data.schema import Schema
from streampca.data.source import Block, Source


def choose_columns(source: Source, reading: ReadOptions) -> Source:
    """Apply `columns`, `exclude` and `weights` to a source that reads every feature anyway."""
    if reading.columns is None and reading.exclude is None and reading.weights is None:
        return source
    schema = source.schema
    positions, weight_column = reading.positions(schema.names, schema.width, source.name)
    source = source.map_blocks(partial(take_columns, positions, weight_column))
    return replace(source, schema=schema.take(positions))


def aligned(source: Source, fitted: Schema, fitted_name: str, *, to_add: bool) -> Source:
    """Return the source with the fitted features, in their order. See `align`."""
    positions = align(source.schema, fitted, source.name, fitted_name, to_add=to_add)
    if positions is not None:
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
