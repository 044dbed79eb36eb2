"""The Gram solver, for few rows: the n×n products of the rows, summed over slabs of features."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from streampca.core.kernels.accumulator import scatter_bytes, working_bytes
from streampca.core.kernels.dense import FastProducts
from streampca.core.model.centring import Centring
from streampca.core.model.model import Model
from streampca.core.model.options import Options
from streampca.core.model.scaling import Scaling
from streampca.core.stats.scatter import Scatter
from streampca.core.stats.tree import Summary
from streampca.core.tiles import Array, product_rows
from streampca.data.derived.slabs import slabs
from streampca.data.source import Source
from streampca.engine.plan import Step, unbound
from streampca.engine.resources import require
from streampca.engine.run import Run
from streampca.fs.digests import content_digest
from streampca.solvers import covariance, gram_folds
from streampca.solvers.refine import Problem, is_tight, may_round, resolve, second_moments
from streampca.solvers.steps import Stacked, accumulating


def solving_bytes(rows: int, width: int, options: Options) -> int:
    """The matrix, and the components with their copies."""
    count = options.count or min(rows, width)
    return covariance.solving_bytes(rows, replace(options, missing="error")) + 40 * width * count


def largest_step(source: Source, rows: int) -> Step[Scatter]:
    return _step(source, rows, "Gram matrix", unbound, Scatter)


def scales_slabs(source: Source, options: Options, weighted: bool) -> bool:
    """A slab has every row of its features, so it can find their means by itself, unless it must
    be told which rows count."""
    return not weighted and options.missing != "drop" and source.rows is not None


def fit(run: Run, options: Options, scaling: Scaling | None, weighted: bool) -> Model:
    """`scaling` may be None where `scales_slabs`, which saves a pass."""
    if scaling and run.source.rows is None:
        count = scaling.scatter.rows
        what = f"{run.source.name}: the gram solver, for {count:,} rows,"
        require(solving_bytes(count, len(scaling.scale), options), run.resources.memory, what)
    passes = _Passes(run, options, scaling, weighted)
    rows = len(passes.weights)
    leading = None if is_tight(run.source) else may_round(run.source, options, rows, False)
    scaling, spectrum = resolve(run.source, leading, passes.measure, passes.measure_rotated)
    if rank := np.count_nonzero(spectrum.values[: spectrum.count]):
        right = passes.components(scaling, np.ascontiguousarray(spectrum.vectors[:, :rank]))
    else:
        right = np.zeros((len(scaling.scale), 0))
    # Rounding leaves a little of the strong components in the weak ones. QR takes it out.
    spectrum = replace(spectrum, vectors=np.linalg.qr(right[scaling.live])[0])
    return Model.finish(scaling, spectrum, "gram", run.passes)


class _Passes:
    def __init__(self, run: Run, options: Options, scaling: Scaling | None, weighted: bool) -> None:
        self._run, self._options, self._scaling = run, options, scaling
        self.weights: Array = np.ones(scaling.scatter.rows if scaling else run.source.rows or 0)
        if scaling and (weighted or scaling.scatter.dropped):
            step = accumulating(run.source, options.missing, diagonal=True)
            fold = partial(gram_folds.row_weights, Centring.of_scaling(scaling))
            self.weights = run.reduce(step.doing("row weights", fold, Stacked)).rows

    def measure(self, leading: FastProducts | None) -> Problem:
        if self._scaling is None:
            self._scaling, (matrix, noise) = self._with_statistics(leading)
        else:
            label = "Gram matrix in float32" if leading else "Gram matrix"
            matrix, noise = self._products(label, self._scaling, leading)
        return Problem(self._scaling, lambda: matrix, noise)

    def measure_rotated(self, scaling: Scaling, rotation: Array) -> tuple[Array, Array]:
        return self._products("rotated Gram matrix", scaling, None, rotation)

    def components(self, scaling: Scaling, left: Array) -> Array:
        fold = partial(gram_folds.components, left)
        return self._reduce("components", scaling, fold, Stacked, left).rows

    def _with_statistics(self, leading: FastProducts | None) -> tuple[Scaling, tuple[Array, Array]]:
        source, options, rows = self._run.source, self._options, len(self.weights)
        schema = source.schema
        fold = partial(gram_folds.self_scaled, options, schema, source.dtype, rows, leading)
        step = _step(source, rows, "Gram matrix and column statistics", fold, gram_folds.Measured)
        # Unlike the other passes, this one cannot be told apart by the scaling that it was given.
        weights = None if schema.weights is None else content_digest(schema.weights)
        step = replace(
            step,
            identity=repr((options, leading, weights)),
            # The statistics of all the columns, and their copy in a merge.
            shared_bytes=2 * scatter_bytes(schema.width, options.missing, diagonal=True),
            work_bytes=step.work_bytes + 24 * rows * min(product_rows(rows), schema.width),
        )
        found = self._run.reduce(step)
        scaling = Scaling.of(found.columns, options, schema.weights)
        return scaling, second_moments(found.products, False, rows - 1)

    def _products(
        self,
        label: str,
        scaling: Scaling,
        leading: FastProducts | None,
        rotation: Array | None = None,
    ) -> tuple[Array, Array]:
        fold = partial(gram_folds.products, leading, rotation)
        divisor = (scaling.scatter.weight - 1) / self.weights.max() / _total(scaling)
        given = () if rotation is None else (rotation,)
        return second_moments(self._reduce(label, scaling, fold, Scatter, *given), False, divisor)

    def _reduce(
        self,
        label: str,
        scaling: Scaling,
        fold: Callable[..., Summary],
        summary: type[Summary],
        *given: Array,
    ) -> Summary:
        # With this divisor the values lie near 1, whatever the units, as float32 needs.
        multiplier = scaling.multiplier / np.sqrt(_total(scaling))
        roots = np.sqrt(self.weights / self.weights.max())
        reader = gram_folds.Slabs(Centring.of_scaling(scaling), multiplier, roots)
        step = _step(self._run.source, len(roots), label, partial(fold, reader), summary)
        identity = content_digest(scaling.mean, multiplier, roots, *given)
        shared = step.shared_bytes + 2 * sum(array.nbytes for array in given)
        return self._run.reduce(replace(step, identity=identity, shared_bytes=shared))


def _total(scaling: Scaling) -> float:
    return float(scaling.variances.sum()) or 1.0


def _step(
    source: Source, rows: int, label: str, fold: Callable[..., Summary], summary: type[Summary]
) -> Step[Summary]:
    width = source.schema.width
    return Step(
        label,
        fold,
        summary,
        summary_bytes=scatter_bytes(rows, "error"),
        work_bytes=working_bytes(rows, width, "error"),
        flops_per_row=width * (50 + rows),
        block_rows=16,
        shared_bytes=48 * width,
        cut=partial(slabs, source, rows, product_rows(rows)),
    )
