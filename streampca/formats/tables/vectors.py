"""Columns that hold a vector in each row: lists, tensors and Spark ML vectors."""

from dataclasses import dataclass
from math import prod
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from streampca.core.tiles import Array
from streampca.data.derived.gaps import AS_STORED, Coding
from streampca.data.source import Place
from streampca.data.values import exact_float_type
from streampca.errors import InputError
from streampca.formats.tables.cells import as_mask, as_numbers, unwrapped
from streampca.formats.tables.columns import is_list, is_spark_vector, is_vector, plain_kind

# The length of each level of nested lists. It is empty for a column of single numbers.
Shape = tuple[int, ...]
_SPARK_SPARSE = 0  # in the "type" field


def declared_shape(kind: Any) -> Shape | None:
    """Return the shape of a column's rows, or None if only its values can tell."""
    kind = plain_kind(kind)
    if types.is_fixed_size_list(kind):
        inner = declared_shape(kind.value_type)
        return None if inner is None else (kind.list_size, *inner)
    return None if is_vector(kind) else ()


def usual_shape(column: Any) -> Shape | None:
    """Return the shape that most rows of a column have, or None if all are null or empty."""
    column = unwrapped(column)
    if not is_vector(column.type):
        return ()
    spark = is_spark_vector(column.type)
    lengths = _spark_lengths(column.drop_null()) if spark else pc.list_value_length(column)
    lengths = lengths.filter(pc.greater(lengths, 0))
    inner = () if spark else usual_shape(column.flatten())
    if not len(lengths) or inner is None:
        return None
    return (pc.mode(lengths)[0]["mode"].as_py(), *inner)


@dataclass(frozen=True, kw_only=True)
class VectorColumn:
    """Reads one batch of a column of vectors. A null vector is a row of gaps."""

    name: str
    shape: Shape
    coding: Coding
    place: Place

    def read(self, column: Any) -> Array:
        """Return a matrix with one row for each vector."""
        column, width = unwrapped(column), prod(self.shape)
        if column.null_count == len(column):
            return np.full((len(column), width), np.nan)
        present = column.drop_null() if column.null_count else column
        rows = np.flatnonzero(as_mask(column.is_valid()))
        if is_spark_vector(column.type) and len(self.shape) == 1:
            values = self._from_spark(present, rows)
        else:
            values = self._from_lists(present, rows)
        if not column.null_count:
            return values
        dtype = values.dtype if values.dtype.kind == "f" else exact_float_type(values)
        with_gaps = np.full((len(column), width), np.nan, dtype)
        with_gaps[rows] = values
        return with_gaps

    def _from_lists(self, column: Any, rows: Array) -> Array:
        stored = column.type
        for length in self.shape:
            if not is_list(column.type):
                self._refuse_kind(stored)
            self._check_lengths(pc.list_value_length(column), length, rows)
            column = unwrapped(column.flatten())  # unlike .values, this respects slicing
        if not is_vector(stored) or is_list(column.type):
            self._refuse_kind(stored)
        return self._numbers(column, self.coding).reshape(len(rows), -1)

    def _from_spark(self, column: Any, rows: Array) -> Array:
        (width,) = self.shape
        self._check_lengths(_spark_lengths(column), width, rows)
        sparse = as_mask(pc.equal(column.field("type"), _SPARK_SPARSE))
        stored = self._numbers(column.field("values").flatten(), AS_STORED)
        if not sparse.any():
            return self.coding.decode(stored.reshape(-1, width))
        counts, index_counts = (
            np.from_dlpack(pc.list_value_length(column.field(name)).fill_null(0))
            for name in ("values", "indices")
        )
        indices = self._numbers(column.field("indices").filter(sparse).flatten(), AS_STORED)
        owners = np.repeat(np.arange(len(column)), counts.astype(np.intp))
        in_sparse_row = sparse[owners]
        wrong = np.flatnonzero(sparse & (counts != index_counts))
        if not len(wrong):
            wrong = owners[in_sparse_row][~((indices >= 0) & (indices < width))]
        if len(wrong):
            raise InputError(
                f'{self.place(rows[wrong[0]])}: column "{self.name}" holds a sparse vector whose '
                "indices do not fit its size or its values. Correct the row."
            )
        values = np.zeros((len(column), width), stored.dtype)
        values[~sparse] = stored[~in_sparse_row].reshape(-1, width)
        values[owners[in_sparse_row], indices.astype(np.intp)] = stored[in_sparse_row]
        return self.coding.decode(values)

    def _numbers(self, cells: Any, coding: Coding) -> Array:
        return as_numbers(cells, coding, f'Column "{self.name}"')

    def _check_lengths(self, lengths: Any, wanted: int, rows: Array) -> None:
        """Refuse a list of another length. At an inner level, each row has several lists."""
        counts = np.nan_to_num(self._numbers(lengths, AS_STORED)).astype(np.int64)
        wrong = np.flatnonzero(counts != wanted)
        if len(wrong):
            row = rows[wrong[0] * len(rows) // len(counts)]
            raise InputError(
                f'{self.place(int(row))}: column "{self.name}" has {counts[wrong[0]]} values where '
                f"other rows have {wanted}. Correct the row, or leave the column out with "
                "exclude (--exclude)."
            )

    def _refuse_kind(self, kind: pa.DataType) -> NoReturn:
        raise InputError(
            f'{self.place(0)}: column "{self.name}" holds {kind}, where other rows hold vectors '
            f"of {prod(self.shape):,} numbers. Store it with one type."
        )


def _spark_lengths(column: Any) -> Any:
    """Return each vector's length, which only a sparse one states."""
    sparse = pc.equal(column.field("type"), _SPARK_SPARSE)
    return pc.if_else(sparse, column.field("size"), pc.list_value_length(column.field("values")))
