"""The matrices that are iterated on. Each product with one is a pass over kept blocks.

Both have the variances as their eigenvalues, as shares of the total, which keeps them in range.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from streampca.core.kernels.accumulator import Accumulator
from streampca.core.kernels.registry import registered_kernels
from streampca.core.linalg.eigen import orthonormalised
from streampca.core.model.centring import Centring
from streampca.core.model.scaling import Scaling
from streampca.core.products.dense import DenseOperand, DenseTiles, SlabOperand, SlabSums
from streampca.core.products.panels import Panels, SparseCentring, SparseOperand
from streampca.core.products.sums import ProductSums
from streampca.core.stats.scatter import Scatter
from streampca.core.tiles import NEAR_ZERO, Array
from streampca.data.bad_cells import placed
from streampca.data.source import Block, Part
from streampca.engine.plan import Step
from streampca.engine.run import Run
from streampca.fs.digests import content_digest
from streampca.solvers.iterative.plan import IterationPlan
from streampca.solvers.steps import blocks, slab_statistics


class Operator(Protocol):
    """A positive semi-definite matrix that is known only by its products."""

    scaling: Scaling
    size: int
    step: Step[Any]  # what its passes take, which changes if more components are wanted

    def apply(self, vectors: Array, dtype: type) -> Array:
        """Make a pass that multiplies the vectors in this precision."""

    def gains_from_float32(self) -> bool:
        """Say whether passes in float32 are possible, and faster than in float64."""

    def components(self, vectors: Array) -> Array:
        """Turn its eigenvectors into those of the covariance of the live features."""


@contextmanager
def operator_of(run: Run, plan: IterationPlan) -> Iterator[Operator]:
    """Find the columns' statistics, and give the plan's operator while the blocks are kept."""
    problem, step = plan.problem, plan.step(plan.first_count)
    keeping = partial(run.keeping_blocks, step=step, reserved_bytes=plan.reserved_bytes)
    if problem.source.density is None:
        with keeping():
            if plan.on_rows:
                yield _Gram(run, step, _scaling_by_slabs(run, plan, step))
            else:
                yield _Covariance(run, step, problem.statistics.scaling(run), None)
        return
    with keeping(compact=_packed_as_stored):
        scaling = problem.statistics.scaling(run, restore=_unpacked)
        centring = SparseCentring(Centring.of_scaling(scaling), NEAR_ZERO)
        if scaling.scatter.complete and not len(centring.far):
            yield _Covariance(run, step, scaling, centring)
            return
    # Now that the means are known, gaps are filled and far columns centred once and for all.
    with keeping(compact=partial(_packed, centring)):
        yield _Covariance(run, step, scaling, centring)


class _Passes:
    """What the two operators share."""

    def __init__(self, run: Run, step: Step[Any], scaling: Scaling) -> None:
        self._run, self.step, self.scaling = run, step, scaling
        unit = np.sqrt((scaling.variances.sum() or 1.0) * (scaling.scatter.weight - 1))
        self._multiplier = scaling.multiplier / unit
        self._tiles: dict[type, DenseTiles] = {}

    def gains_from_float32(self) -> bool:
        if not self.scaling.within_float32 or self._run.source.density is not None:
            return self.scaling.within_float32
        narrow, wide = self._dense_tiles(np.float32), self._dense_tiles(np.float64)
        # Centring every tile costs more than the compiled loop loses in float64.
        return narrow.afterwards or not (wide.afterwards and wide.compiled)

    def _dense_tiles(self, dtype: type) -> DenseTiles:
        if dtype not in self._tiles:
            self._tiles[dtype] = DenseTiles.of(self.scaling, dtype, self._run.source.dtype)
        return self._tiles[dtype]

    def _reduce(self, fold: Callable[[Sequence[Part]], Any], vectors: Array, kind: str) -> Any:
        identity = {"pass": kind}
        if self._run.resources.checkpoint is not None:  # nothing else reads it, and it takes time
            identity["given"] = content_digest(vectors, self._multiplier, self.scaling.mean)
        return self._run.reduce(replace(self.step, fold=fold, identity=identity))


class _Covariance(_Passes):
    """The covariance of the live features."""

    def __init__(
        self, run: Run, step: Step[Any], scaling: Scaling, sparse: SparseCentring | None
    ) -> None:
        super().__init__(run, step, scaling)
        self._sparse = sparse
        self.size = len(scaling.live)
        # A slice is several times faster than a list of positions.
        self._live: Any = slice(None) if self.size == len(scaling.scale) else scaling.live

    def apply(self, vectors: Array, dtype: type) -> Array:
        multiplier = self._multiplier[self._live, None]
        matrix = np.zeros((len(self._multiplier), vectors.shape[1]))
        matrix[self._live] = vectors * multiplier
        operand: DenseOperand | SparseOperand
        if self._sparse is None:
            operand = DenseOperand(matrix, self._dense_tiles(dtype))
            fold = partial(_multiply_dense, operand)
        else:
            operand = SparseOperand(matrix, self._sparse, dtype)
            fold = partial(_multiply_sparse, operand, self._sparse)
        kind = f"covariance times vectors in {np.dtype(dtype)}"
        sums = self._reduce(fold, vectors, kind)
        return np.asarray(operand.product(sums)[self._live] * multiplier)

    def components(self, vectors: Array) -> Array:
        return vectors


class _Gram(_Passes):
    """The products of the rows with each other, summed over slabs."""

    def __init__(self, run: Run, step: Step[Any], scaling: Scaling) -> None:
        super().__init__(run, step, scaling)
        self.size = scaling.scatter.rows
        self._searched = False
        # The vectors of the pass that checked a float32 search, and their loadings.
        self._checked: tuple[Array, Array] | None = None

    def apply(self, vectors: Array, dtype: type) -> Array:
        # The check is usually the last pass, and then its loadings give the components.
        is_check = self._searched and dtype is np.float64
        sums = self._sums(vectors, dtype, with_loadings=is_check)
        self._searched = dtype is np.float32
        self._checked = (vectors, sums.loadings) if is_check else None
        return sums.products

    def components(self, vectors: Array) -> Array:
        if self._checked is None:
            loadings = self._sums(vectors, np.float64, with_loadings=True).loadings
        else:
            multiplied, found = self._checked
            loadings, self._checked = found @ (multiplied.T @ vectors), None
        live = self.scaling.live
        return orthonormalised(loadings if len(live) == len(loadings) else loadings[live])

    def _sums(self, vectors: Array, dtype: type, *, with_loadings: bool) -> SlabSums:
        operand = SlabOperand(
            matrix=vectors,
            tiles=self._dense_tiles(dtype),
            multiplier=self._multiplier,
            with_loadings=with_loadings,
        )
        kind = "loadings" if with_loadings else f"Gram matrix times vectors in {np.dtype(dtype)}"
        sums: SlabSums = self._reduce(partial(_multiply_slabs, operand), vectors, kind)
        return sums


@dataclass(frozen=True, kw_only=True)
class _SideBySide:
    """The statistics of some columns, which those of the next columns are joined to."""

    columns: Scatter

    def __add__(self, other: "_SideBySide") -> "_SideBySide":
        return _SideBySide(columns=Scatter.side_by_side([self.columns, other.columns]))


def _scaling_by_slabs(run: Run, plan: IterationPlan, step: Step[Any]) -> Scaling:
    """Make the first pass over the slabs, which finds the statistics of their columns."""
    options, schema = plan.problem.options, plan.problem.source.schema
    start = partial(
        Accumulator,
        kernels=registered_kernels(),
        missing=options.missing,
        diagonal=True,
        may_be_empty=not schema.is_table,
    )
    statistics = step.with_fold(
        label="column statistics",
        fold=partial(_statistics_of_slabs, start),
        summary=_SideBySide,
        identity={"pass": "statistics of slabs", "missing": options.missing},
    )
    return Scaling.of(run.reduce(statistics).columns, options, schema.weights)


def _statistics_of_slabs(start: Callable[[int], Accumulator], parts: Sequence[Part]) -> _SideBySide:
    found = [slab_statistics(start(part.extent), part.read(), part.columns) for part in parts]
    return _SideBySide(columns=Scatter.side_by_side(found))


def _packed_as_stored(block: Block) -> Block:
    """Return the block in memory of its own: packed if all of it can be used as it is."""
    weights = None if block.weights is None else block.weights.copy()
    values = Panels.as_stored(block.values) or block.values.copy()
    return Block(values=values, place=block.place, weights=weights)


def _unpacked(block: Block) -> Block:
    is_packed = isinstance(block.values, Panels)
    return replace(block, values=block.values.to_csr()) if is_packed else block


def _packed(centring: SparseCentring, block: Block) -> Block:
    """Return a sparse block as panels that own their memory, so that it can be kept."""
    if isinstance(block.values, Panels):
        return block
    weights = None if block.weights is None else block.weights.copy()
    with placed(block):
        panels = centring.pack(block.values, weights)
    return Block(values=panels, place=block.place, weights=weights)


def _multiply_dense(operand: DenseOperand, parts: Sequence[Part]) -> ProductSums:
    return operand.sums((block.values, block.weights) for block in blocks(parts))


def _multiply_sparse(
    operand: SparseOperand, centring: SparseCentring, parts: Sequence[Part]
) -> ProductSums:
    packed = (_packed(centring, block) for block in blocks(parts))
    return operand.sums((block.values, block.weights) for block in packed)


def _multiply_slabs(operand: SlabOperand, parts: Sequence[Part]) -> SlabSums:
    return operand.sums((slab.values, part.columns) for part in parts for slab in part.read())
