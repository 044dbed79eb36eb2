"""Which columns of a table are features, which holds the weights, and which are kept."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from streampca.data.align import SCORE_WITH_GAPS, warn_of_lacking
from streampca.data.comparisons import goes_by_rank, refuse_unknown
from streampca.data.derived.gaps import AS_STORED, Coding
from streampca.data.options import ReadOptions
from streampca.data.schema import Schema, Table
from streampca.data.source import Place, row_place
from streampca.errors import InputError, listed
from streampca.formats.format import Request
from streampca.formats.tables.choosing.features import (
    ELEMENT,
    feature_columns,
    known_as_no_features,
)
from streampca.formats.tables.columns import (
    feature_dtype,
    is_period_or_interval,
    is_untyped,
    is_vector,
    plain_kind,
)
from streampca.formats.tables.filtering import Filter, filtered, passing_rows
from streampca.formats.tables.header import Header, folded
from streampca.formats.tables.index import UNNAMED
from streampca.formats.tables.selection import Selection, kept_kind
from streampca.formats.tables.vectors import Shape, declared_shape, usual_shape

# Every feature has a name, and this many take a gigabyte.
_MOST_FEATURES = 10_000_000
_SHAPE_SAMPLE_ROWS, _FILTERED_SAMPLE_ROWS = 64, 1024


def select(header: Header, request: Request) -> tuple[Selection, Schema, tuple[str, ...]]:
    """Return the selection, its features, and notes on what was used and what was not."""
    if request.default_columns and request.reading.columns is None:
        default = request.default_columns(header)
        request = replace(request, reading=replace(request.reading, columns=default))
    reading, expected = request.reading, request.expected
    reading.refuse(header.name, "a table", "key", "sample_dims", "absent")
    keep = _columns_to_keep(header, reading)
    position = reading.weight_column(header.names, len(header.names), header.name)
    weights = None if position is None else header.names[position]
    aside = {*keep.values(), *([] if weights is None else [weights])}
    by_name = expected is not None and bool(expected.names) and header.named
    if not by_name:
        request = replace(request, lacking_are_gaps=False, passes_over_new_columns=False)
    columns, settled, origin = feature_columns(header, request, aside)

    no_features = aside | known_as_no_features(request)
    lacking = header.lacks(columns, no_features)
    if lacking and not request.lacking_are_gaps:
        is_for_model = request.is_scored and expected is not None and expected.is_table
        can_score = is_for_model and len(lacking) < len(columns)
        raise header.refusal(lacking, origin, SCORE_WITH_GAPS if can_score else "")
    padded = header.with_nulls(lacking) if lacking else header
    found = padded.find(columns, origin, no_features)
    used = set(found)
    unused = [name for name in header.names if name not in used]
    own = _own_labels(header, keep) if reading.labelled else {}
    keep = own | {name: stored for name, stored in keep.items() if stored not in own.values()}
    kinds = {
        name: _kind_beside_scores(header, stored, name in own) for name, stored in keep.items()
    }
    coding = AS_STORED.overruled_by(reading)
    filters = _filters(padded, reading, dict(zip(found, columns, strict=True)), coding)
    selection = Selection(
        columns=tuple(columns),
        shapes=_shapes(padded, found, expected, filters),
        weights=weights,
        keep=pa.schema(kinds) if kinds else None,
        kept=tuple(keep.values()),
        own=tuple(own),
        filters=filters,
        dtype=feature_dtype(header.kind_of[name] for name in found if name in header.kind_of),
        coding=coding,
        origin=origin,
        settled=None if settled is None else frozenset(settled),
        exclude=tuple(reading.exclude or ()),
        spoken_for=_spelt_like([*columns, *aside], no_features.union(unused)),
        lacking_are_gaps=request.lacking_are_gaps,
        passes_over_new_columns=request.passes_over_new_columns,
    )
    if selection.width > _MOST_FEATURES:
        raise InputError(
            f"{header.name}: its vectors make {selection.width:,} features, and streampca reads "
            f"at most {_MOST_FEATURES:,} from a table. Pass them as an array or a sparse matrix."
        )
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
    first_to_lack, new = _differences(header, selection)
    notes = _tell_of_lacking(selection, first_to_lack, request)
    if not (by_name and request.is_scored):  # where the model names the features, we chose nothing
        notes.insert(0, _note(header, selection, unused))
    return replace(selection, passed_over=new), features, tuple(notes)


def _spelt_like(read: Sequence[str], others: set[str]) -> frozenset[str]:
    """Return those of some other names that could pass for one that is read."""
    forms = set(map(folded, read)) if others else set()
    return frozenset(name for name in others if folded(name) in forms)


def _columns_to_keep(header: Header, reading: ReadOptions) -> dict[str, str]:
    """Return the stored name of each column that `keep` names. An index has its plain name."""
    selectors = reading.keep or ()
    levels = [name for name in header.levels if name in selectors and name not in header.names]
    if levels:
        selectors = [selector for selector in selectors if selector not in levels]
    columns = header.pick(selectors, required=reading.given("keep"))
    return {name: header.levels[name] for name in levels} | {name: name for name in columns}


def _own_labels(header: Header, keep: dict[str, str]) -> dict[str, str]:
    """Return the stored name of each label, by the name that `keep` gives it or its plain one."""
    if header.has_default_index:
        return {}
    given = {stored: name for name, stored in keep.items() if name}
    return {
        given.get(stored, name): stored
        for name, stored in header.levels.items()
        if not plain_kind(header.kind_of[stored]).num_fields  # not every output can hold those
    }


def _kind_beside_scores(header: Header, name: str, is_own: bool) -> Any:
    kind = kept_kind(header.kind_of[name])
    return pa.string() if is_own and is_period_or_interval(kind) else kind


def _filters(
    header: Header, reading: ReadOptions, features: dict[str, str], coding: Coding
) -> tuple[Filter, ...]:
    """Return a filter for each condition. `features` maps stored names to the selection's."""
    if not reading.where:
        return ()
    named = (name for name in header.kind_of if not UNNAMED.fullmatch(name))
    stored = {name: name for name in named} | header.levels
    is_known = [each.name in header.kind_of for each in reading.where]
    others = [each for each, known in zip(reading.where, is_known, strict=True) if not known]
    refuse_unknown(others, list(stored), header.name)
    filters = []
    for condition in reading.where:
        column = stored.get(condition.name, condition.name)
        by_rank = goes_by_rank(condition, header.kind_of[column])
        each = Filter(condition=condition, column=column, subject=header.name, by_rank=by_rank)
        if column in features:  # which holds numbers, even if it is stored as text
            each = replace(each, column=features[column], coding=coding, meant_kind=pa.float64())
        filters.append(each)
    return tuple(filters)


def _differences(header: Header, selection: Selection) -> tuple[dict[str, str], tuple[str, ...]]:
    """Return the first file that lacks each expected column, and the new numeric columns."""
    lacking: dict[str, str] = {}
    new: set[str] = set()
    if selection.lacking_are_gaps or selection.passes_over_new_columns:
        for each in chain([header], header.other_files()):
            lacking = dict.fromkeys(selection.lacking(each), each.name) | lacking
            if selection.passes_over_new_columns:
                new.update(selection.new_columns(each))
    return lacking, tuple(sorted(new))


def _tell_of_lacking(selection: Selection, lacking: dict[str, str], request: Request) -> list[str]:
    """Return a note on how many features are gaps. Rows that are scored get a warning instead."""
    if not lacking:
        return []
    pairs = zip(selection.columns, selection.shapes, strict=True)
    columns, shapes = zip(*(pair for pair in pairs if pair[0] in lacking), strict=True)
    names = replace(selection, columns=columns, shapes=shapes).feature_names()
    subject = listed(sorted(set(lacking.values())))
    if request.is_scored:
        warn_of_lacking(subject, names, selection.width)
        return []
    return [
        f"{subject}: lacks {len(names):,} of the {selection.width:,} features "
        f"({listed(columns)}), which are gaps there."
    ]


def _shapes(
    header: Header, columns: list[str], expected: Schema | None, filters: Sequence[Filter]
) -> tuple[Shape, ...]:
    """Return each column's shape. One with no value here has the length that is expected."""
    unsure = {*header.having(lambda kind: is_vector(kind) or is_untyped(kind)), *header.unlisted}
    shapes: dict[str, Shape] = {}
    for name in filter(unsure.__contains__, columns):
        kind = header.kind_of[name]
        shape = None if is_untyped(kind) else declared_shape(kind)
        if shape is None and is_vector(kind) and filters:
            shape = _shape_where(header, name, filters)
        if shape is None and is_vector(kind):
            shape = header.first_answer(name, _usual_shape, _SHAPE_SAMPLE_ROWS)
        if shape is None and expected is not None:
            elements = filter(ELEMENT.search, expected.names or ())
            length = Counter(ELEMENT.sub("", element) for element in elements)[name]
            shape = (length,) if length else None
        if is_vector(kind) and not (shape and prod(shape)):
            raise InputError(
                f'{header.name}: the list column "{name}" has no values, so its length is not '
                "known. Leave it out with exclude (--exclude)."
            )
        shapes[name] = shape or ()
    return tuple(shapes.get(name, ()) for name in columns)


def _shape_where(header: Header, name: str, filters: Sequence[Filter]) -> Shape | None:
    """Return the shape of those of the first vectors that meet `where`, if any do.

    A table may hold the embeddings of several models, each with its own length.
    """
    compared = [each.column for each in filters]
    if not header.peek or not set(compared) <= set(header.names):
        return None
    first = header.peek(list(dict.fromkeys([name, *compared])), _FILTERED_SAMPLE_ROWS)
    columns = [first[column] for column in compared]
    passing = passing_rows(filters, columns, row_place(header.name, 0))
    return usual_shape(filtered(first[name], passing)) if passing.any() else None


def _usual_shape(column: Any, place: Place) -> Shape | None:
    return usual_shape(column) or None


def _note(header: Header, selection: Selection, unused: list[str]) -> str:
    """Say which columns are the features, and which are not used."""
    noun = "feature" if selection.width == 1 else "features"
    subject = header.folder or header.name
    note = f"{subject}: using {selection.width:,} {noun} ({listed(selection.columns)})"
    read = {selection.weights, *selection.kept}
    if shown := [name or "an unnamed column" for name in unused if name not in read]:
        note += f"; not using {listed(shown, 20)}"
    return f"{note}." if header.named else f"{note}. It has no header row."
