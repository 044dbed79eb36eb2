"""Which rows of a batch meet the conditions of `where`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampca.core.tiles import Array
from streampca.data.comparisons import holds
from streampca.data.derived.gaps import AS_STORED, Coding
from streampca.data.source import Place, place_among
from streampca.data.where import Condition
from streampca.errors import InputError
from streampca.formats.tables.cells import as_numbers, unwrapped
from streampca.formats.tables.columns import is_number_kind, is_text, plain_kind
from streampca.formats.tables.numbers import (
    MISSING_WORDS,
    PLAIN_NOTATION,
    Notation,
    is_code,
    is_number,
    is_truth,
)


@dataclass(frozen=True, kw_only=True)
class Filter:
    """A condition, and how the cells of its column are read for the comparison."""

    condition: Condition
    column: str  # as it is stored
    subject: str  # the table, for messages
    coding: Coding | None = None  # None unless the column is a feature
    # What cells of text stand for: float64, bool, or string for words among spellings of a gap.
    # None leaves them as they are.
    meant_kind: Any = None
    by_rank: bool = False  # whether the order of the column's categories decides

    def in_text_file(self, kind: Any, subject: str) -> Self:
        """Return the filter for a text file whose first rows show this kind in the column."""
        words = [value for value in self.condition.values if isinstance(value, str)]
        # A column of codes may begin with nothing but digits, or with nothing at all.
        asks_for_words = any(
            is_code(word) or not (is_number(word) or is_truth(word)) for word in words
        )
        is_ordered = self.condition.operator.startswith(("<", ">"))
        if self.coding is None and (is_text(kind) or (asks_for_words and not is_ordered)):
            kind = pa.string()
        elif kind != pa.bool_():
            kind = pa.float64()
        return replace(self, meant_kind=kind, subject=subject)

    def passing(self, cells: Any, place: Place, notation: Notation) -> Array:
        """Return whether each cell meets the condition."""
        if self.by_rank:
            return holds(self.condition, self._ordered(cells), self.subject)
        if not pa.types.is_dictionary(cells.type) or self.meant_kind is not None:
            cells = unwrapped(cells)
        if self.meant_kind is not None and is_text(cells.type):
            cells = self._meant(cells.cast(pa.large_string()), place, notation)
        has_markers = self.coding is not None and self.coding.markers
        if is_number_kind(cells.type) and (has_markers or pa.types.is_floating(cells.type)):
            gaps = np.isnan(as_numbers(cells, self.coding or AS_STORED, self.subject))
            if gaps.any():
                cells = cells.take(pa.array(np.arange(len(cells)), mask=gaps))
        return holds(self.condition, cells, self.subject)

    def _ordered(self, cells: Any) -> Any:
        """Mark categories as ordered again. Parquet's reader keeps the order, not the mark."""
        if not pa.types.is_dictionary(cells.type):
            raise InputError(
                f"{self.subject}: cannot tell where {self.condition}: the order of its categories "
                'is not stored with all the rows. Name the categories with "in".'
            )
        return cells.cast(pa.dictionary(cells.type.index_type, cells.type.value_type, True))

    def _meant(self, cells: Any, place: Place, notation: Notation) -> Any:
        """Return text as the kind that it stands for, with nulls for gaps."""
        cells = pc.utf8_trim_whitespace(cells)
        # "NA" is a gap, unless it is Namibia that is asked for.
        asked = {str(value).lower() for value in self.condition.values}
        gaps = pa.array([word for word in MISSING_WORDS if word not in asked])
        cells = pc.if_else(pc.is_in(pc.utf8_lower(cells), gaps), None, cells)
        if is_text(self.meant_kind):
            return cells
        if self.meant_kind == pa.float64():
            with suppress(pa.ArrowInvalid):  # floats would round long ids
                return cells.cast(pa.int64())
        values = notation.parse(cells, lambda row: f'{place(row)}: column "{self.condition.name}"')
        return pa.array(values.astype(np.float64), from_pandas=True).cast(self.meant_kind)


def passing_rows(
    filters: Sequence[Filter],
    columns: Sequence[Any],
    place: Place,
    notation: Notation = PLAIN_NOTATION,
) -> Array:
    """Return whether each row meets all the conditions, given an Arrow column for each filter.

    A cell that cannot be compared is refused only if no other condition rules its row out.
    """
    passing, postponed = np.ones(len(columns[0]), bool), []
    for each, cells in zip(filters, columns, strict=True):
        try:
            passing &= each.passing(cells, str, notation)  # a true place takes long to find
        except InputError:
            postponed.append((each, cells))
    for each, cells in postponed:
        cells = cells.filter(passing) if each.by_rank else filtered(unwrapped(cells), passing)
        passing[passing.copy()] = each.passing(cells, place_among(place, passing), notation)
    return passing


def filtered(column: Any, passing: Array) -> Any:
    """Return the cells of an Arrow column that pass."""
    if pa.types.is_string_view(plain_kind(column.type)):  # Arrow cannot take from views
        column = unwrapped(column).cast(pa.large_string())
    return column.filter(passing)


def filtered_batch(batch: Any, passing: Array) -> Any:
    """Return the rows of an Arrow batch that pass."""
    if passing.all():
        return batch
    flags = pa.array(passing)
    columns = [filtered(column, flags) for column in batch.columns]
    return pa.RecordBatch.from_arrays(columns, batch.schema.names)
