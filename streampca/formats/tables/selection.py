"""The columns of a table that are read, and where each file of an input has them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from streampca.data.derived.gaps import AS_STORED, Coding
from streampca.data.selectors import match
from streampca.data.source import Place
from streampca.errors import InputError
from streampca.formats.tables.cells import as_numbers
from streampca.formats.tables.columns import (
    is_number_kind,
    is_untyped,
)
from streampca.formats.tables.filtering import Filter
from streampca.formats.tables.header import Header, folded
from streampca.formats.tables.index import TableLabels
from streampca.formats.tables.vectors import Shape


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Columns are read in this order: features, weights, kept ones, and others for `where`."""

    columns: tuple[str, ...]
    shapes: tuple[Shape, ...]
    weights: str | None
    keep: Any  # an Arrow schema, with the names that results have
    kept: tuple[str, ...]  # the same columns, as they are stored
    own: tuple[str, ...]  # the first names of `keep`, which say which row is which
    filters: tuple[Filter, ...]
    dtype: np.dtype
    coding: Coding  # of the features
    origin: str  # the table or model that the columns were chosen from
    # The columns that need no decision in a later file. None if the user chose the features, so
    # that no other column is in question.
    settled: frozenset[str] | None = field(repr=False)
    exclude: tuple[Any, ...]
    # Columns that are no features, and so must not pass for other spellings of those.
    spoken_for: frozenset[str]
    lacking_are_gaps: bool
    passes_over_new_columns: bool
    passed_over: tuple[str, ...] = ()  # those new columns, of all the input's files

    @property
    def numeric(self) -> list[str]:
        """The columns that are read as numbers."""
        return list(self.columns) if self.weights is None else [*self.columns, self.weights]

    @cached_property
    def wanted(self) -> list[str]:
        """All the columns that are read, in order."""
        used = [*self.numeric, *self.kept]
        compared = dict.fromkeys(each.column for each in self.filters)
        return [*used, *(name for name in compared if name not in used)]

    @cached_property
    def compared(self) -> list[int]:
        """For each filter, the position of its column among those that are read."""
        return [self.wanted.index(each.column) for each in self.filters]

    @property
    def labels(self) -> TableLabels:
        """The rows' own labels."""
        return TableLabels(self.own)

    @cached_property
    def width(self) -> int:
        """The number of features."""
        return sum(map(prod, self.shapes))

    @property
    def row_bytes(self) -> int:
        """The size of one row of features."""
        return self.width * self.dtype.itemsize

    def feature_names(self) -> tuple[str, ...]:
        """Return the features' names. Those of a vector v are v[0], v[1] and so on."""
        names: list[str] = []
        for name, shape in zip(self.columns, self.shapes, strict=True):
            names += [f"{name}[{index}]" for index in range(prod(shape))] if shape else [name]
        return tuple(names)

    def locate(self, header: Header) -> list[str]:
        """Return the columns to read from this table, or from another of the same input.

        One that the table may lack keeps its name, and is to be read as nulls.
        """
        # Each writer has its own name for an unnamed index, and some files may have none.
        lacking_labels = header.lacks(self.kept[: len(self.own)])
        stand_ins = {name: header.levels.get(plain, name) for plain, name in self._own_as_stored}
        wanted = [stand_ins[name] if name in lacking_labels else name for name in self.wanted]
        lacking = [*self.lacking(header), *lacking_labels]
        padded = header.with_nulls(lacking) if lacking else header
        found = padded.find(wanted, self.origin, self.spoken_for)
        if not self.passes_over_new_columns:
            for name in self.new_columns(header):
                raise self.new_column(header.name, name)
        return found

    @property
    def _own_as_stored(self) -> Iterator[tuple[str, str]]:
        return zip(self.own, self.kept, strict=False)

    def lacking(self, header: Header) -> list[str]:
        """Return the feature columns that are gaps in this table, as it does not have them."""
        lacking = header.lacks(self.columns, self.spoken_for) if self.lacking_are_gaps else []
        if len(lacking) == len(self.columns):
            raise header.refusal(lacking, self.origin, "It has none of the features.")
        return lacking

    def new_columns(self, header: Header) -> Iterator[str]:
        """Yield this table's columns of numbers that are neither used nor known to be left out."""
        for name in self.unsettled(header, header.default_features()):
            # A text column with nothing in it comes as floats from pandas, and is no news.
            if name in header.blank or is_untyped(header.kind_of[name]):
                continue
            if not header.scan or header.first_answer(name, _has_value):
                yield name

    def unsettled(self, header: Header, names: Sequence[str]) -> list[str]:
        """Return those of some columns that would be left out unasked if they held numbers."""
        if self.settled is None:
            return []
        new = [name for name in names if name not in self.settled]
        if new:  # another spelling stands in only for a column that this table lacks
            lacking = set(map(folded, self.settled.difference(header.names)))
            new = [name for name in new if folded(name) not in lacking]
        patterns = [selector for selector in self.exclude if isinstance(selector, str)]
        excluded = set(match(patterns, new, 0, header.name, required=False))
        return [name for position, name in enumerate(new) if position not in excluded]

    def new_column(self, subject: object, name: str) -> InputError:
        """Return the error for numbers in a column that was not taken for a feature."""
        return InputError(
            f'{subject}: has the numeric column "{name}", which {self.origin} lacks, leaves empty '
            "at first or holds as text. Leave it out (--exclude), or name it in columns "
            "(--columns) from the start."
        )


def kept_kind(kind: Any) -> Any:
    """Return the kind in which a column is copied beside the scores.

    Each batch has a dictionary of its own, and few of Arrow's functions take string views.
    """
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        kind = kind.value_type
    return _without_views(kind)


def _without_views(kind: Any) -> Any:
    """Return a kind with plain text for views of text, also inside structs and lists."""
    if types.is_struct(kind):
        return pa.struct([each.with_type(_without_views(each.type)) for each in kind])
    if types.is_large_list(kind):  # as Polars has all its lists
        return pa.large_list(kind.value_field.with_type(_without_views(kind.value_type)))
    return pa.large_string() if types.is_string_view(kind) else kind


def _has_value(column: Any, place: Place) -> bool | None:
    if is_number_kind(column.type):
        return None if np.isnan(as_numbers(column, AS_STORED, place(0))).all() else True
    return None if column.null_count == len(column) else True
