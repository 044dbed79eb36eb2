"""Opening scores to rebuild rows from: all of a model's, or only the first few."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streampca.data.derived.columns import aligned
from streampca.data.options import Input, ReadOptions
from streampca.data.schema import Grid, Schema
from streampca.data.source import Source
from streampca.errors import InputError, listed
from streampca.formats.arrays.groups.row_dims import COMPONENT
from streampca.formats.format import Request
from streampca.formats.objects import is_frame
from streampca.formats.opening import open_input

_SCORE = re.compile(r"\s*pc([1-9]\d*)\s*", re.IGNORECASE)
# What a table of scores calls the rows' own labels. They go on to the rebuilt rows if it has them.
_OUR_LABELS = ReadOptions(keep=("obs_names", "index", "level_[0-9]"))


def open_scores(given: Input, names: Sequence[str]) -> Source:
    """Open the scores of a model whose components have these names.

    They are the columns pc1, pc2 and so on, else one column of vectors, else all of an array.
    """
    data, reading = given.data, replace(given.reading, preprocess=None)
    if reading.labelled:
        reading = reading.inherit(_OUR_LABELS, "keep")
    if is_frame(data) and reading.columns is None and not _names_its_scores(data):
        data = data.to_numpy()
    request = Request(
        reading=reading,
        # Of a labelled array, all the other dimensions are then rows.
        expected=Schema(width=len(names), layout=Grid(dims={COMPONENT: len(names)})),
        is_scored=True,
        default_columns=_score_columns,
    )
    source = open_input(Input(data), request)
    found = _score_names(source, reading)
    if found is None and source.schema.width > len(names):
        raise InputError(
            f"{source.name} has {source.schema.width:,} features, but a row of scores has at most "
            f"{len(names):,}. Give the scores of this model, with no other columns."
        )
    count = source.schema.width
    if found is not None:
        count = max(int(score[1]) for score in map(_SCORE.fullmatch, found) if score)
    wanted = tuple(names[:count])
    source = replace(source, schema=Schema(width=source.schema.width, names=found))
    return aligned(source, Schema(width=len(wanted), names=wanted), "a row of scores", to_add=False)


def _names_its_scores(frame: Any) -> bool:
    """Tell whether a data frame has a column that is named like a score, or one of vectors."""
    if any(_SCORE.fullmatch(str(name)) for name in frame.columns):
        return True
    return len(frame) > 0 and any(np.ndim(frame[name][:1].to_numpy()[0]) for name in frame.columns)


def _score_columns(header: Any) -> list[str] | None:
    """Return the columns of a table that hold scores, or None if nothing marks them."""
    from streampca.formats.tables.columns import is_vector

    if scores := list(filter(_SCORE.fullmatch, header.names)):
        return scores
    vectors = header.having(is_vector)
    if len(vectors) > 1:
        raise InputError(
            f"{header.name}: has several columns of vectors ({listed(vectors)}). Name the one "
            "that holds the scores with columns (--columns)."
        )
    return vectors or None


def _score_names(source: Source, reading: ReadOptions) -> tuple[str, ...] | None:
    """Return the features' names in our spelling, or None if the scores go by position."""
    names: Sequence[Any] = source.schema.names or ()
    grid = source.schema.grid
    if grid and COMPONENT in grid.coords:
        names = grid.at_each_cell(COMPONENT).tolist()
    if any(_SCORE.fullmatch(str(name)) for name in names):
        return tuple(name.strip().lower() for name in names)
    are_one_vector = all(str(name).endswith(f"[{index}]") for index, name in enumerate(names))
    if source.schema.names and reading.columns is None and not are_one_vector:
        raise InputError(
            f"{source.name}: lacks the column pc1, and has no column of vectors. Its numbers are "
            f"{listed(names, 20)}. Name those that are the scores with columns (--columns)."
        )
    return None
