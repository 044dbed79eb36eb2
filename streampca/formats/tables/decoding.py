"""Turning Arrow batches of the selected columns into blocks."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from streampca.core.tiles import Array
from streampca.data.derived.gaps import AS_STORED, Coding
from streampca.data.derived.weights import checked_weights
from streampca.data.source import Block, Place, place_among
from streampca.errors import InputError
from streampca.formats.tables.cells import as_mask, as_matrix, as_numbers, side_by_side, unwrapped
from streampca.formats.tables.columns import (
    is_number_kind,
    is_period_or_interval,
    is_text,
    is_untyped,
)
from streampca.formats.tables.filtering import filtered_batch, passing_rows
from streampca.formats.tables.numbers import PLAIN_NOTATION, Notation
from streampca.formats.tables.selection import Selection
from streampca.formats.tables.vectors import VectorColumn

# Kept columns that are dictionary-coded can grow a thousandfold. So much is decoded at a time.
KEPT_BYTES = 2 << 20


def decode(
    selection: Selection, batch: Any, place: Place, notation: Notation = PLAIN_NOTATION
) -> Iterator[Block]:
    """Yield the rows of a batch that has the columns that `selection.locate` names."""
    if selection.filters:
        compared = [batch.column(position) for position in selection.compared]
        passing = passing_rows(selection.filters, compared, place, notation)
        if not passing.any():
            return
        used = batch.select(range(len(selection.numeric) + len(selection.kept)))
        batch, place = filtered_batch(used, passing), place_among(place, passing)
    count = len(selection.columns)
    if batch.num_columns == count:
        yield Block(values=decode_features(selection, batch, place, notation), place=place)
        return
    values = decode_features(selection, batch.select(range(count)), place, notation)
    others = [batch.column(index) for index in range(count, batch.num_columns)]
    yield from with_other_columns(selection, Block(values=values, place=place), others, notation)


def decode_features(
    selection: Selection, batch: Any, place: Place, notation: Notation = PLAIN_NOTATION
) -> Array:
    """Return the matrix for a batch of the feature columns alone."""
    kinds = batch.schema.types
    one_float_kind = kinds[0] in (pa.float64(), pa.float32()) and kinds.count(kinds[0]) == len(
        kinds
    )
    if one_float_kind and not any(selection.shapes):
        return selection.coding.decode(as_matrix(batch))
    pieces = []
    for column, name, shape in zip(batch.columns, selection.columns, selection.shapes, strict=True):
        if shape:
            vectors = VectorColumn(name=name, shape=shape, coding=selection.coding, place=place)
            pieces.append(vectors.read(column))
        else:
            pieces.append(_numbers(column, name, place, notation=notation, coding=selection.coding))
    return side_by_side(pieces)


def with_other_columns(
    selection: Selection, block: Block, others: Sequence[Any], notation: Notation = PLAIN_NOTATION
) -> Iterator[Block]:
    """Yield a block's rows with their weights and kept columns, which `others` holds in order."""
    weights = None
    if selection.weights is not None:
        column, *others = others
        weights = _numbers(column, selection.weights, block.place, notation=notation)
        weights = weights.astype(np.float64)
        lacking = np.flatnonzero(np.isnan(weights))
        # An empty row has no weight either, and is left to the rule for gaps.
        weights[lacking[np.isnan(block.values[lacking]).all(axis=1)]] = 0
        weights = checked_weights(weights, block.place)
    whole = Block(values=block.values, place=block.place, weights=weights)
    if not selection.keep:
        yield whole
        return
    step = max(KEPT_BYTES // max(sum(map(_longest_coded_value, others)), 1), 1)
    for start in range(0, len(block.values), step):
        rows = whole.rows(start, start + step)
        kept = _kept(selection, [column[start : start + step] for column in others], rows.place)
        yield Block(values=rows.values, place=rows.place, weights=rows.weights, keep=kept)


def _numbers(
    column: Any, name: str, place: Place, *, notation: Notation, coding: Coding = AS_STORED
) -> Array:
    if is_number_kind(column.type):
        return as_numbers(column, coding, f'Column "{name}"')
    column = unwrapped(column)
    if is_untyped(column.type) or column.null_count == len(column):
        return np.full(len(column), np.nan)
    if is_text(column.type):
        return coding.decode(notation.parse(column, lambda row: f'{place(row)}: column "{name}"'))
    raise InputError(
        f'{place(0)}: column "{name}" holds {column.type}, not one number a row. '
        "Convert it, or leave it out with exclude (--exclude)."
    )


def _longest_coded_value(column: Any) -> int:
    """Return the most bytes that one row of a dictionary-coded column can grow to, else 0."""
    if not types.is_dictionary(column.type):
        return 0
    values = column.dictionary
    if not (
        is_text(values.type) or types.is_binary(values.type) or types.is_large_binary(values.type)
    ):
        return 0
    return pc.max(pc.binary_length(values.cast(pa.large_binary()))).as_py() or 0


def _kept(selection: Selection, columns: list[Any], place: Place) -> Any:
    coded = (types.is_dictionary, types.is_run_end_encoded)
    plain = [
        unwrapped(column) if any(test(column.type) for test in coded) else column
        for column in columns
    ]
    for position, column in enumerate(plain[: len(selection.own)]):
        if is_period_or_interval(column.type):
            spelt = column.to_pandas().astype(str).to_numpy(object)
            plain[position] = pa.array(spelt, mask=as_mask(column.is_null()))
    try:
        return pa.table(plain, names=selection.keep.names).cast(selection.keep)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"{place(0)}: from here on, a column to keep does not fit the type that it "
            f"has in {selection.origin} ({error}). Store it with one type."
        ) from error
