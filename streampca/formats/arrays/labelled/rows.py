"""The coordinates along the rows of a labelled array, as the labels of those rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np
import xarray

from streampca.core.tiles import Array
from streampca.data.labels import NO_LABELS, ChosenRows, Recipe, RowLabels
from streampca.data.schema import Schema
from streampca.formats.arrays.labelled.attributes import as_texts, is_grid_mapping
from streampca.formats.arrays.labelled.frames import (
    CELLS_AT_ONCE,
    Frame,
    as_scenes,
    fit_together,
    is_same,
    joined,
    times_with_scalars,
    without_index,
)
from streampca.formats.arrays.labelled.results import (
    ResultVariable,
    feature_variables,
    laid_out,
    score_variable,
)


class RowCoordinates(RowLabels):
    """The labels of one or more arrays whose frames fit together. See RowLabels for its methods."""

    def __init__(self, *frames: Frame) -> None:
        self._frames = frames

    @cached_property
    def whole(self) -> Frame:
        """The frame of all the arrays, with the cells that a filter has left empty."""
        return joined(self._frames)

    @cached_property
    def frame(self) -> Frame:
        """The frame on which results are laid out."""
        return self.whole.cropped()

    @property
    def dims(self) -> Sequence[str]:
        return [str(dim) for dim in self._frames[0].sizes]

    @cached_property
    def fields(self) -> Sequence[str]:
        """The coordinates, and the dimensions. One that has no coordinate counts from 0."""
        first = self._frames[0]
        shared = [
            name
            for name, coordinate in first.coords.items()
            if not is_grid_mapping(coordinate) and all(name in each.coords for each in self._frames)
        ]
        return [str(name) for name in dict.fromkeys([*first.sizes, *shared])]

    @cached_property
    def own(self) -> Sequence[str]:
        varying = {str(name) for name, each in self.whole.coords.items() if each.dims}
        return [name for name in self.fields if name in varying]

    @property
    def repeated_times(self) -> int:
        of_each = [times_with_scalars(frame) for frame in self._frames]
        return sum(map(len, of_each)) - len(set().union(*of_each))

    def recipe(self, names: Sequence[str], start: int, stop: int) -> Recipe:
        frame, chosen = self.whole, None
        if frame.present and stop > start:
            start, stop = self._cell_of(start), self._cell_of(stop - 1) + 1
            chosen = ChosenRows.of([frame.present.between(start, stop)])
        # The recipe carries only the layers of the first dimension that these rows lie in.
        dim, layer = next(iter(frame.sizes)), max(prod(frame.shape[1:]), 1)
        layers = range(start // layer, -(-stop // layer))
        spans = {name: range(length) for name, length in frame.sizes.items()} | {dim: layers}
        some = {dim: slice(layers.start, layers.stop)}
        coords = {str(name): each for name, each in frame.coords.items()}
        labels = {
            name: coords[name].isel(some, missing_dims="ignore") for name in names if name in coords
        }
        skipped = layers.start * layer
        return partial(_table, names, labels, spans, range(start - skipped, stop - skipped), chosen)

    def only(self, chosen: ChosenRows) -> RowLabels:
        frame = self.whole
        if frame.present:
            chosen = _chosen_among(frame.present, chosen)
        return RowCoordinates(replace(frame, present=chosen))

    def followed_by(self, others: Sequence[RowLabels]) -> RowLabels:
        several = [each for each in (self, *others) if isinstance(each, RowCoordinates)]
        frames = [frame for each in several for frame in each._frames]
        frames = [frame for frame in frames if frame.rows] or frames
        if len(several) <= len(others) or not fit_together(frames):
            return NO_LABELS
        return RowCoordinates(*as_scenes(frames))

    def difference_from(self, other: RowCoordinates) -> str | None:
        """Say how another variable's rows differ from these, if they do."""
        here, there = self.whole, other.whole
        if here.shape != there.shape:
            return f"one has the shape {here.shape} along them, and the other {there.shape}"
        for name in self.own:
            mine, theirs = here.coords.get(name), there.coords.get(name)
            if mine is None or theirs is None or mine.dims != theirs.dims:
                continue
            # Other coordinates may describe the variable, such as its version at each time.
            tells_rows_apart = name in here.sizes or not set(mine.dims) <= here.coords.keys()
            if tells_rows_apart and not is_same(mine, theirs):
                return f'their "{name}" coordinates differ'
        mine, theirs = (
            list(filter(is_grid_mapping, each.coords.values())) for each in (here, there)
        )
        if not all(map(is_same, mine, theirs)):
            return "their grid mappings differ"
        return None

    def beside(self, other: RowCoordinates) -> RowCoordinates:
        """Return the labels that hold for another variable on the same rows too."""
        here, there = self.whole, other.whole
        coords = {
            name: each
            for name, each in {**there.coords, **here.coords}.items()
            if name in here.sizes
            or is_grid_mapping(each)
            or (name in here.coords and name in there.coords and is_same(each, there.coords[name]))
        }
        return RowCoordinates(replace(here, coords=coords))

    def attach(self, values: Any, names: Sequence[str], schema: Schema | None) -> Any:
        """Return a DataArray of scores, of one statistic or of features, or a Dataset of them."""
        if values.ndim == 1:
            variables = [ResultVariable(name=names[0], columns=slice(0, 1))]
            values = values[:, None]
        elif schema is None:
            variables = [score_variable(names)]
        else:
            variables = feature_variables(schema, self.frame)
        return laid_out(values, self.frame, variables)

    @cached_property
    def _rows_before(self) -> Array:
        """How many rows are present before each stretch of cells."""
        assert self.whole.present
        bits, step = self.whole.present.bits, CELLS_AT_ONCE // 8
        stretches = (bits[start : start + step] for start in range(0, len(bits), step))
        return np.cumsum([0, *(int(np.bitwise_count(each).sum()) for each in stretches)])

    def _cell_of(self, row: int) -> int:
        """Return the cell of one of the rows that are present."""
        present = self.whole.present
        assert present
        stretch = int(np.searchsorted(self._rows_before, row, "right")) - 1
        start = stretch * CELLS_AT_ONCE
        flags = present.between(start, min(start + CELLS_AT_ONCE, present.length))
        return start + int(np.flatnonzero(flags)[row - self._rows_before[stretch]])


def _chosen_among(present: ChosenRows, chosen: ChosenRows) -> ChosenRows:
    """Return the cells of those rows that are chosen, out of the rows that are present."""
    row = 0

    def narrowed(start: int) -> Array:
        nonlocal row
        flags = present.between(start, min(start + CELLS_AT_ONCE, present.length))
        cells = np.flatnonzero(flags)
        flags[cells] = chosen.between(row, row + len(cells))
        row += len(cells)
        return flags

    return ChosenRows.of(map(narrowed, range(0, present.length, CELLS_AT_ONCE)))


def _table(
    names: Sequence[str],
    labels: Mapping[str, Any],
    spans: Mapping[Any, range],
    cells: range,
    chosen: ChosenRows | None,
) -> Any:
    """Return the labels of some cells as an Arrow table. `spans` are the box that holds them."""
    import pyarrow as pa

    columns = {}
    for name in names:
        if name in labels:
            label = without_index(labels[name]).compute(scheduler="synchronous")
        else:
            dim = next(dim for dim in spans if str(dim) == name)
            label = xarray.Variable([dim], np.arange(spans[dim].start, spans[dim].stop))
        values = _as_arrow_holds(label.set_dims(list(spans)).values)
        column = _at_cells(values, [len(span) for span in spans.values()], cells)
        if chosen:
            column = column[chosen.between(0, chosen.length)]
        columns[name] = pa.array(column, pa.string() if column.dtype == object else None)
    return pa.table(columns)


def _at_cells(values: Array, shape: Sequence[int], cells: range) -> Array:
    """Return a stretch of the flattened values, once they are broadcast to a shape."""
    box = np.broadcast_to(values, shape)
    if box.size <= 2 * len(cells) + CELLS_AT_ONCE:
        return box.ravel()[cells.start : cells.stop]
    return box.flat[cells.start : cells.stop]  # slower, but copies no more than the stretch


def _as_arrow_holds(values: Array) -> Array:
    """Return numbers and times in this machine's byte order, and anything else as text."""
    if values.dtype.kind in "biufmM":
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    return as_texts(values)
