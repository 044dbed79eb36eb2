"""Choosing the features of an opened array or table, with "lognorm" over all of its columns."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.derived.columns import aligned, choose_columns
from streampca.data.derived.preprocess import with_lognorm
from streampca.data.derived.row_fields import with_row_fields
from streampca.data.options import ReadOptions
from streampca.data.schema import Schema
from streampca.data.selectors import NoSuchColumnError
from streampca.data.source import Source
from streampca.errors import InputError, listed
from streampca.formats.format import Request


def array_features(source: Source, request: Request) -> Source:
    """Return the features of a source that holds every stored column."""
    reading, expected = request.reading, request.expected
    source, reading = with_row_fields(source, reading, is_scored=request.is_scored)
    reading.refuse(source.name, "an array whose rows have no labels", "keep")
    remembers_choice = not reading.inherited.isdisjoint(("columns", "exclude", "weights"))
    chooses_anew = reading.given("columns") or reading.given("exclude")
    if expected is not None and (remembers_choice or expected.subset) and not chooses_anew:
        # Names are matched later. Positions mean something only in data as wide as the first.
        as_wide = source.schema.width == expected.stored.width
        if expected.subset and not expected.is_table and as_wide:
            source = aligned(source, expected.stored, "the model", to_add=False)
        else:
            weights = reading.weights if _has_weights(source.schema, reading) else None
            columns = _chosen_again(source, reading, expected)
            reading = replace(reading, columns=columns, exclude=None, weights=weights)
    reading = _with_flags_resolved(source, reading)
    try:
        if not reading.totals_over_all:
            return choose_columns(source, reading)
        schema = source.schema
        return with_lognorm(source, *reading.positions(schema.names, schema.width, source.name))
    except NoSuchColumnError as error:
        if not source.feature_labels.fields:
            raise
        raise InputError(f"{error} {_flags_there(source)}") from None


def table_features(open_table: Callable[[Request], Source], request: Request) -> Source:
    """Open a table with the features that are asked for."""
    reading = request.reading
    chosen = open_table(request)
    if not reading.totals_over_all:
        return chosen
    if reading.columns is None:
        return with_lognorm(chosen, np.arange(chosen.schema.width))
    whole = open_table(replace(request, reading=replace(reading, columns=None), expected=None))
    source = with_lognorm(whole, _positions_among(chosen.schema, whole))
    schema = replace(chosen.schema, totals_width=whole.schema.width)
    return replace(source, schema=schema, notes=chosen.notes)


def _chosen_again(source: Source, reading: ReadOptions, expected: Schema) -> list[int] | None:
    """Return the positions of the named features that a model chose, so that no others are used."""
    names, wanted = source.schema.names, set(expected.names or ())
    if not names or (reading.columns is None and reading.exclude is None):
        return None
    positions = [position for position, name in enumerate(names) if name in wanted]
    if len(positions) > len({names[position] for position in positions}):
        # A name is there twice, as gene symbols may be. The same choice tells which was meant.
        with suppress(InputError):
            choice = _with_flags_resolved(source, replace(reading, weights=None))
            chosen = choice.positions(names, len(names), source.name)[0].tolist()
            if tuple(names[position] for position in chosen) == expected.names:
                return list(chosen)
    return positions or None


def _with_flags_resolved(source: Source, reading: ReadOptions) -> ReadOptions:
    """Put positions in place of any field in `columns` or `exclude`, such as highly_variable."""
    flags = set(source.feature_labels.fields).difference(source.schema.names or ())
    for option in ("columns", "exclude"):
        selectors = getattr(reading, option) or ()
        if flags.isdisjoint(selectors):
            continue
        resolved: Any = []
        for selector in selectors:
            resolved += _flagged(source, selector) if selector in flags else [selector]
        reading = replace(reading, **{option: resolved})
    return reading


def _flagged(source: Source, field: str) -> list[int]:
    """Return the positions of the features for which a boolean field is true."""
    import pyarrow as pa

    flags = source.feature_labels.recipe([field], 0, source.schema.width)()[field]
    if not pa.types.is_boolean(flags.type):
        raise InputError(
            f'{source.name}: the field "{field}" of its features does not hold True and False, so '
            f"it cannot choose columns. {_flags_there(source)}"
        )
    return [int(position) for position in np.flatnonzero(flags.fill_null(False))]


def _flags_there(source: Source) -> str:
    """Say which of the features' fields can choose columns."""
    labels = source.feature_labels
    kinds = labels.recipe(labels.fields, 0, 0)().schema
    flags = [field.name for field in kinds if field.type == "bool"]
    return f"Its fields of True and False are: {listed(flags, 20) or 'none'}."


def _has_weights(schema: Schema, reading: ReadOptions) -> bool:
    """Tell whether to look for the weights. Data that is scored need not have a model's."""
    return reading.given("weights") or reading.weights in (schema.names or ())


def _positions_among(chosen: Schema, whole: Source) -> Array:
    """Return where the chosen features are among a table's default ones."""
    position = {key: index for index, key in enumerate(_column_keys(whole.schema))}
    wanted = _column_keys(chosen)
    if lacking := [f'"{key}"' for key in wanted if key not in position]:
        raise InputError(
            f'{whole.name}: "lognorm" takes totals over the columns that are features by default, '
            f"and {listed(lacking)} is not among them. Rename it, or store it as numbers."
        )
    return np.array([position[key] for key in wanted])


def _column_keys(schema: Schema) -> list[str] | list[int]:
    """Return the features' names, or in a table with no header their positions."""
    if schema.names:
        return list(schema.names)
    return list(map(int, schema.subset.positions if schema.subset else range(schema.width)))
