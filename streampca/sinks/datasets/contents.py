"""What a dataset of results holds, whether it is stored as NetCDF or as Zarr."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import xarray

from streampca.core.tiles import Array
from streampca.data.schema import Schema
from streampca.errors import OutputError, listed
from streampca.formats.arrays.boxes import Box, Index, chunks_in, shape_of, whole_box
from streampca.formats.arrays.groups.group import SCORES
from streampca.formats.arrays.labelled.attributes import LINKS, as_texts, plain_attributes
from streampca.formats.arrays.labelled.frames import (
    Frame,
    holds_cftime,
    lazy_if_long,
    spread_over,
    without_index,
)
from streampca.formats.arrays.labelled.results import (
    ResultVariable,
    feature_variables,
    score_variable,
)
from streampca.formats.arrays.labelled.rows import RowCoordinates
from streampca.fs.outputs.ownership import SIGNATURE
from streampca.sinks.pieces import Piece, each_opened
from streampca.sinks.protocol import CHUNK_BYTES, Layout

# What the rows and the rebuilt values are called where the input has no name for them.
_SAMPLE, _DATA = "sample", "data"
# A chunk is held as it is read, spread over its cells, cut to one variable, and padded.
_CHUNK_COPIES = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class Contents:
    """The variables of a dataset, and the frame that their rows lie on."""

    layout: Layout
    frame: Frame
    variables: Sequence[ResultVariable]
    features: Schema | None  # of rebuilt rows

    @classmethod
    def of(cls, layout: Layout, rows: int) -> Contents:
        """Describe the dataset of so many rows, or refuse names that would clash in it."""
        features = layout.features
        if isinstance(layout.labels, RowCoordinates):
            frame = layout.labels.frame
        else:
            fitted_dims = features.row_dims if features else ()
            frame = Frame(sizes={fitted_dims[0] if len(fitted_dims) == 1 else _SAMPLE: rows})
        if features is None:
            variables = _scores_and_statistics(layout)
        else:
            variables = [
                replace(each, name=(each.name or _DATA).strip("/").replace("/", "_"))
                for each in feature_variables(
                    features.stored if features.is_gridded else features, frame
                )
            ]
        contents = cls(layout=layout, frame=frame, variables=variables, features=features)
        contents._refuse_clashes()
        return contents

    @property
    def sizes(self) -> dict[Any, int]:
        """All the dimensions."""
        of_variables = {dim: size for each in self.variables for dim, size in each.sizes.items()}
        return {**self.frame.sizes, **of_variables}

    @property
    def coords(self) -> dict[Any, Any]:
        """All the coordinates."""
        return {
            name: coordinate
            for variable in self.variables
            for name, coordinate in variable.coords_on(self.frame).items()
        }

    @property
    def names(self) -> set[Any]:
        """The names that variables, coordinates and dimensions of features have taken."""
        names = {*self.coords, *(each.name for each in self.variables)}
        return names | (self.sizes.keys() - self.frame.sizes.keys())

    @property
    def memory(self) -> int:
        """The most bytes that storing the chunks holds."""
        return _CHUNK_COPIES * max(self._chunk_bytes, self._row_bytes)

    def skeleton(self) -> Any:
        """Return a Dataset with the coordinates and the attributes, but no variables."""
        coords = {name: storable(each) for name, each in self.coords.items()}
        attrs = {**SIGNATURE, **self.layout.model_ids}
        return xarray.Dataset(coords=xarray.Coordinates(coords, indexes={}), attrs=attrs)

    def dims_of(self, variable: ResultVariable) -> list[str]:
        """Return a variable's dimensions, with those of the rows first."""
        return [str(dim) for dim in (*self.frame.sizes, *variable.sizes)]

    def attrs_of(self, variable: ResultVariable, further: Sequence[str] = ()) -> dict[str, Any]:
        """Return a variable's attributes, which name its coordinates and `further` ones."""
        names = [*map(str, variable.coords_on(self.frame)), *further]
        others = [name for name in names if name not in self.dims_of(variable) and " " not in name]
        links = {"coordinates": " ".join(others)} if others else {}
        return plain_attributes(variable.attrs_on(self.frame)) | links

    def chunk_shape(self) -> tuple[int, ...]:
        """Return a box of the frame that is one run of rows, and about as large as a chunk."""
        room, shape = max(self._chunk_bytes // self._row_bytes, 1), []
        for length in reversed(self.frame.shape):
            # Equal shares, so that the last chunk is not mostly padding.
            count = -(-length // room)
            shape.append(max(-(-length // max(count, 1)), 1))
            room = max(room // max(length, 1), 1)
        return tuple(reversed(shape))

    def chunks(
        self, pieces: Sequence[Piece], shape: tuple[int, ...]
    ) -> Iterator[tuple[ResultVariable, Index, Box, Array]]:
        """Yield each chunk of each variable: its index and its box in the frame, and its values."""
        reader, present, stop = _RowReader(pieces, self.layout), self.frame.present, 0
        for index in chunks_in(whole_box(self.frame.shape), shape):
            box = tuple(
                slice(number * size, min((number + 1) * size, length))
                for number, size, length in zip(index, shape, self.frame.shape, strict=True)
            )
            start, stop = stop, stop + prod(shape_of(box))
            if present:
                flags = present.between(start, stop)
                rows = spread_over(reader.take(int(flags.sum())), flags)
            else:
                rows = reader.take(stop - start)
            if self.features:
                rows = self.features.on_stored_grid(rows)
            for variable in self.variables:
                values = rows[:, variable.columns].reshape(*shape_of(box), *variable.sizes.values())
                yield variable, index, box, values

    @property
    def _row_bytes(self) -> int:
        return int(self.variables[-1].columns.stop * self.layout.dtype.itemsize)

    @property
    def _chunk_bytes(self) -> int:
        return min(CHUNK_BYTES, self.layout.memory_limit // (2 * _CHUNK_COPIES))

    def _refuse_clashes(self) -> None:
        of_rows = {*self.frame.sizes, *self.frame.coords}
        clashes = {each.name for each in self.variables} & {*self.sizes, *self.coords}
        clashes |= {dim for each in self.variables for dim in each.sizes} & of_rows
        if clashes:
            raise OutputError(
                f"The results need the name {listed(sorted(map(str, clashes)))}, which a dimension "
                "or a coordinate of the input has. Rename that, or write .parquet or .npy."
            )


def storable(variable: Any) -> Any:
    """Return a Variable with nothing in it that a file cannot hold, or that leads nowhere."""
    stored = lazy_if_long(without_index(variable)).copy(deep=False)
    # Text of a fixed width is no type of Zarr 3.
    if stored.dtype.kind in "OSUT" and not holds_cftime(stored):
        texts = [text or "" for text in as_texts(stored.values).flat]
        stored = xarray.Variable(stored.dims, np.array(texts, object).reshape(stored.shape))
    attrs = plain_attributes(variable.attrs)
    stored.attrs = {key: value for key, value in attrs.items() if key not in LINKS}
    stored.encoding = {"_FillValue": None} if stored.dtype.kind == "f" else {}
    return stored


def _scores_and_statistics(layout: Layout) -> list[ResultVariable]:
    """Return the variable of the scores, and one for each field that follows them."""
    names = [field.name for field in layout.main_fields]
    variables = [replace(score_variable(names), name=SCORES)]
    for column, field in enumerate(layout.fields[len(names) :], len(names)):
        attrs = {} if field.limit is None else {"limit": field.limit}
        columns = slice(column, column + 1)
        variables.append(ResultVariable(name=field.name, columns=columns, attrs=attrs))
    return variables


class _RowReader:
    """Gives any number of the rows with which the pieces start, in their order."""

    def __init__(self, pieces: Sequence[Piece], layout: Layout) -> None:
        self._opened, self._layout = each_opened(pieces), layout
        self._file: Any = None
        self._rows_left = 0  # in that file

    def take(self, count: int) -> Array:
        """Return the next rows."""
        rows = np.empty((count, len(self._layout.fields)), self._layout.dtype)
        left = rows
        while len(left):
            if not self._rows_left:
                piece, self._file = next(self._opened)
                self._rows_left = piece.rows
            some, left = left[: self._rows_left], left[self._rows_left :]
            if some.size and self._file.readinto(some.data.cast("B")) != some.nbytes:
                raise EOFError("a piece is too short")
            self._rows_left -= len(some)
        return rows
