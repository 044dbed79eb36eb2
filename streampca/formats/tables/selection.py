"""Which columns of a table are features, which holds the weights, and which are kept."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from streampca.data.derived.gaps import AS_STORED, Coding
from streampca.data.options import ReadOptions
from streampca.data.schema import Schema, Table
from streampca.data.selectors import match
from streampca.data.source import Place
from streampca.errors import InputError, listed
from streampca.formats.format import Request
from streampca.formats.tables.cells import as_numbers
from streampca.formats.tables.columns import (
    feature_dtype,
    is_number_kind,
    is_text,
    is_untyped,
    is_vector,
    plain_kind,
)
from streampca.formats.tables.header import Header, folded
from streampca.formats.tables.unused import refuse_stray_words, refuse_unused_numbers
from streampca.formats.tables.vectors import Shape, declared_shape, usual_shape

# Every feature has a name, and this many take a gigabyte.
_MOST_FEATURES = 10_000_000
_SHAPE_SAMPLE_ROWS = 64
_ELEMENT = re.compile(r"\[\d+\]$")


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Columns are read in this order: features, then the weights, then those that are kept."""

    columns: tuple[str, ...]
    shapes: tuple[Shape, ...]
    weights: str | None
    keep: Any  # an Arrow schema
    dtype: np.dtype
    coding: Coding  # of the features
    origin: str  # the table or model that the columns were chosen from
    # Folded names of the columns that need no decision in a later file. None if the user chose
    # the features, so that no other column is in question.
    settled: frozenset[str] | None = field(repr=False)
    exclude: tuple[Any, ...]

    @property
    def numeric(self) -> list[str]:
        """The columns that are read as numbers."""
        return list(self.columns) if self.weights is None else [*self.columns, self.weights]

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
        """Return the columns to read from this table, or from another of the same input."""
        found = header.find([*self.numeric, *(self.keep.names if self.keep else ())], self.origin)
        for name in self.unsettled(header, header.default_features()):
            # A text column with nothing in it comes as floats from pandas, and is no news.
            if name in header.blank or is_untyped(header.kind_of[name]):
                continue
            if not header.scan or header.first_answer(name, _has_value):
                raise self.new_column(header.name, name)
        return found

    def unsettled(self, header: Header, names: Sequence[str]) -> list[str]:
        """Return those of some columns that would be left out unasked if they held numbers."""
        if self.settled is None:
            return []
        new = [name for name in names if folded(name) not in self.settled]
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


def select(header: Header, request: Request) -> tuple[Selection, Schema, str]:
    """Return the selection, its features, and one line on what was used and what was not."""
    reading, expected = request.reading, request.expected
    reading.refuse(header.name, "a table", "key", "sample_dims", "absent")
    keep = header.pick(reading.keep, required=reading.given("keep"))
    position = reading.weight_column(header.names, len(header.names), header.name)
    weights = None if position is None else header.names[position]
    aside = {*keep, *([] if weights is None else [weights])}
    asked = reading.given("columns") or reading.given("exclude")
    if expected is not None and expected.names and header.named and not asked:
        origin = "the model"
        columns, settled = _as_expected(header, reading, expected, aside)
    else:
        origin = header.name
        if not asked and expected is not None and not _same_positions(header, expected):
            reading = replace(reading, columns=None, exclude=None)
        columns, settled = _choose(header, reading, expected, aside)
    found = header.find([*columns, *keep], origin)[: len(columns)]
    selection = Selection(
        columns=tuple(columns),
        shapes=_shapes(header, found, expected),
        weights=weights,
        keep=pa.schema([(name, kept_kind(header.kind_of[name])) for name in keep])
        if keep
        else None,
        dtype=feature_dtype(header.kind_of[name] for name in found),
        coding=AS_STORED.overruled_by(reading),
        origin=origin,
        settled=None if settled is None else frozenset(map(folded, settled)),
        exclude=tuple(reading.exclude or ()),
    )
    if selection.width > _MOST_FEATURES:
        raise InputError(
            f"{header.name}: its vectors make {selection.width:,} features, and streampca reads "
            f"at most {_MOST_FEATURES:,} from a table. Pass them as an array or a sparse matrix."
        )
    used = set(found)
    unused = [name for name in header.names if name not in used]
    if header.named:
        others = None if settled is None else tuple(sorted(set(unused).intersection(settled)))
        features = Schema(
            width=selection.width,
            names=selection.feature_names(),
            layout=Table(other_columns=others),
        )
    else:  # the columns are named by their positions
        stored = {name: position for position, name in enumerate(header.names)}
        positions = np.array([stored[name] for name in found])
        features = Schema(width=len(header.names), layout=Table()).take(positions)
    return selection, features, _note(header, selection, unused)


def kept_kind(kind: Any) -> Any:
    """Return the kind in which a column is copied beside the scores.

    Each batch has a dictionary of its own, and few of Arrow's functions take string views.
    """
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        kind = kind.value_type
    return pa.large_string() if types.is_string_view(kind) else kind


def _same_positions(header: Header, expected: Schema) -> bool:
    """Tell whether remembered positions mean here what they meant in the first table."""
    as_wide = expected.stored.width == len(header.names)
    return expected.is_table and expected.subset is not None and as_wide


def _other_columns(expected: Schema | None) -> tuple[str, ...] | None:
    if expected is not None and isinstance(expected.layout, Table):
        return expected.layout.other_columns
    return None


def _as_expected(
    header: Header, reading: ReadOptions, expected: Schema, aside: set[str]
) -> tuple[list[str], list[str] | None]:
    """Return the columns that hold the expected features, and those that are settled."""
    names = (
        name if name in header.kind_of else _ELEMENT.sub("", name) for name in expected.names or ()
    )
    columns = list(dict.fromkeys(names))
    others = _other_columns(expected)
    if others is None:
        return columns, None
    settled = [*columns, *others]
    refuse_stray_words(header, {*settled, *aside, *header.pick(reading.exclude, required=False)})
    return columns, settled


def _choose(
    header: Header, reading: ReadOptions, expected: Schema | None, aside: set[str]
) -> tuple[list[str], list[str] | None]:
    """Return the columns that the options make features, and those that are settled."""
    left_out = {*aside, *header.pick(reading.exclude, required=reading.given("exclude"))}
    settled = None
    if reading.columns is None:
        columns = header.default_features()
        if expected is not None and expected.names and header.named:
            left_out |= _unknown_to_model(header, expected)
            refuse_stray_words(header, left_out)
        else:
            refuse_unused_numbers(header, left_out)
        # Text or nulls here may be numbers in the next file: one stray word is all it takes.
        undecided = set(header.having(lambda kind: is_text(plain_kind(kind)) or is_untyped(kind)))
        undecided -= {*aside, *header.labels}
        settled = [name for name in header.names if name not in undecided]
        settled += [name for name in columns if name in undecided]
    else:  # a glob may sweep up text, but a name or a position means it
        exact = [selector for selector in reading.columns if not re.search(r"[*?]", str(selector))]
        usable = {*header.pick(exact), *header.having(header.could_be_numeric)}
        columns = [name for name in header.pick(reading.columns) if name in usable]
    columns = [name for name in columns if name not in left_out]
    if not columns:
        raise InputError(
            f"{header.name}: has no numeric column to use among {listed(header.names, 20)}. "
            "Name the features with columns (--columns)."
        )
    return columns, settled


def _unknown_to_model(header: Header, expected: Schema) -> set[str]:
    """Return the columns that an earlier fit saw and did not use, or has no use for."""
    used = {folded(_ELEMENT.sub("", name)) for name in expected.names or ()}
    untyped = [name for name in header.having(is_untyped) if folded(name) not in used]
    return {*(_other_columns(expected) or ()), *untyped}


def _shapes(header: Header, columns: list[str], expected: Schema | None) -> tuple[Shape, ...]:
    """Return each column's shape. One with no value here has the length that is expected."""
    unsure = set(header.having(lambda kind: is_vector(kind) or is_untyped(kind)))
    shapes: dict[str, Shape] = {}
    for name in filter(unsure.__contains__, columns):
        kind = header.kind_of[name]
        shape = None if is_untyped(kind) else declared_shape(kind)
        if shape is None and is_vector(kind):
            shape = header.first_answer(name, _usual_shape, _SHAPE_SAMPLE_ROWS)
        if shape is None and expected is not None:
            elements = filter(_ELEMENT.search, expected.names or ())
            length = Counter(_ELEMENT.sub("", element) for element in elements)[name]
            shape = (length,) if length else None
        if is_vector(kind) and not (shape and prod(shape)):
            raise InputError(
                f'{header.name}: the list column "{name}" has no values, so its length is not '
                "known. Leave it out with exclude (--exclude)."
            )
        shapes[name] = shape or ()
    return tuple(shapes.get(name, ()) for name in columns)


def _usual_shape(column: Any, place: Place) -> Shape | None:
    return usual_shape(column) or None


def _has_value(column: Any, place: Place) -> bool | None:
    if is_number_kind(column.type):
        return None if np.isnan(as_numbers(column, AS_STORED, place(0))).all() else True
    return None if column.null_count == len(column) else True


def _note(header: Header, selection: Selection, unused: list[str]) -> str:
    noun = "feature" if selection.width == 1 else "features"
    note = f"{header.name}: using {selection.width:,} {noun} ({listed(selection.columns)})"
    if shown := [name or "an unnamed column" for name in unused if name != selection.weights]:
        note += f"; not using {listed(shown, 20)}"
    return f"{note}." if header.named else f"{note}. It has no header row."
