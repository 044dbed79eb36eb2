"""Which axes of an array count as rows, and how the others are flattened to features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

from streampca.core.tiles import Array
from streampca.data.limits import check_declared
from streampca.data.options import ReadOptions
from streampca.data.schema import Grid, Plain, Schema
from streampca.data.selectors import Selector
from streampca.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Axes:
    """An array's shape, split into the axes of rows and those of features."""

    shape: tuple[int, ...]
    row_axes: tuple[int, ...]

    @classmethod
    def of(
        cls, shape: Sequence[int], reading: ReadOptions, subject: object, dims: Sequence[Any] = ()
    ) -> Axes:
        """Split a shape as `sample_dims` says, or else after its first axis, and check it."""
        if len(shape) < 2:
            raise InputError(
                f"{subject}: Expected 2D array, got {len(shape)}D array instead. Reshape your data "
                "to rows × features: reshape(-1, 1) for one feature, reshape(1, -1) for one row."
            )
        axes = cls(shape=tuple(shape), row_axes=_row_axes(len(shape), reading, subject, dims))
        if not axes.feature_axes:
            raise InputError(f"{subject}: sample_dims names every dimension, leaving no features.")
        if not axes.width:
            raise InputError(
                f"{subject}: has 0 feature(s) (shape={tuple(shape)}) "
                "while a minimum of 1 is required."
            )
        check_declared(subject, rows=axes.rows, columns=axes.width)
        return axes

    @cached_property
    def feature_axes(self) -> tuple[int, ...]:
        """The axes that are not rows, in their order."""
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.row_axes)

    @property
    def rows(self) -> int:
        """The number of rows."""
        return prod(self.shape[axis] for axis in self.row_axes)

    @property
    def width(self) -> int:
        """The number of features."""
        return prod(self.shape[axis] for axis in self.feature_axes)

    @cached_property
    def layer_rows(self) -> int:
        """The rows at one index of the first row axis."""
        return prod(self.shape[axis] for axis in self.row_axes[1:])

    @property
    def layer_width(self) -> int:
        """The features at one index of the first feature axis."""
        return prod(self.shape[axis] for axis in self.feature_axes[1:])

    def layers_holding(self, columns: slice) -> tuple[slice, slice]:
        """Return the stretch of the first feature axis with these features, and where in it."""
        first, last = columns.start // self.layer_width, -(-columns.stop // self.layer_width)
        skipped = first * self.layer_width
        return slice(first, last), slice(columns.start - skipped, columns.stop - skipped)

    def schema(self) -> Schema:
        """Return the schema of features that have no labels."""
        sizes = {f"dim_{axis}": self.shape[axis] for axis in self.feature_axes}
        return Schema(width=self.width, layout=Grid(dims=sizes) if len(sizes) > 1 else Plain())

    def flatten(self, values: Array) -> Array:
        """Return some of the array's values as rows × features."""
        if self.feature_axes == (1,) and values.ndim == 2:
            return values
        width = prod(values.shape[axis] for axis in self.feature_axes)
        return values.transpose(self.row_axes + self.feature_axes).reshape(-1, width)


def note_on_rows(row_dims: Sequence[str], features: str) -> str:
    """Tell the user which dimensions were taken as rows."""
    return (
        f"Rows are along {' × '.join(row_dims)}, and features {features}. "
        "sample_dims (--sample-dims) chooses others."
    )


def find_axes(selectors: Sequence[Selector], ndim: int, dims: Sequence[Any]) -> list[int | None]:
    """Return the axis that each name or number stands for, or None where there is none."""
    known = {str(axis): axis % ndim for axis in range(-ndim, ndim)}
    known |= {str(dim): axis for axis, dim in reversed(list(enumerate(dims)))}
    return [known.get(str(selector)) for selector in selectors]


def _row_axes(
    ndim: int, reading: ReadOptions, subject: object, dims: Sequence[Any]
) -> tuple[int, ...]:
    """Return the axes that `sample_dims` names, or else the first."""
    wanted = reading.sample_dims or (0,)
    found = find_axes(wanted, ndim, dims)
    if None not in found:
        return tuple(dict.fromkeys(axis for axis in found if axis is not None))
    if not reading.given("sample_dims"):  # a model's names, and data that has none
        return (0,)
    there = ", ".join(map(str, dims or range(ndim)))
    raise InputError(
        f'{subject}: has no dimension "{wanted[found.index(None)]}" (sample_dims). It has {there}.'
    )
