"""The Gram solver, for few rows: the n×n products of the rows, summed over slabs of features."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.kernels.accumulator import row_cost, scatter_bytes, working_bytes
from streampca.core.kernels.compiled import repays_compiling
from streampca.core.kernels.precision import FLOAT32, FastProducts
from streampca.core.kernels.protocol import CELL_COST, RowKind, SumsWanted
from streampca.core.kernels.registry import registered_kernels
from streampca.core.linalg.eigen import orthonormalised
from streampca.core.model.centring import Centring
from streampca.core.model.model import Model
from streampca.core.model.scaling import Scaling
from streampca.core.stats.scatter import Scatter
from streampca.core.stats.tree import Summary
from streampca.core.tiles import Array, product_rows
from streampca.data.derived.slabs import readings_of_slabs, slabs
from streampca.data.source import Source
from streampca.engine.plan import FLOP_RATE, Step, block_room, unbound
from streampca.engine.resources import require
from streampca.engine.run import Run
from streampca.fs.digests import content_digest
from streampca.solvers import costs, gram_folds
from streampca.solvers.protocol import Estimate, Problem, Solution
from streampca.solvers.refine import (
    Measurement,
    NoisyMatrix,
    fast_products,
    is_tight,
    resolve,
    second_moments,
)
from streampca.solvers.steps import Stacked, accumulator_for_tasks

# For each cell: finding its column's statistics, and centring and scaling it in both passes.
_CELL_SECONDS = 3e-9
# The components are stacked, selected, orthonormalised, turned and signed, each in a copy.
_COMPONENT_COPIES = 5
# The means, scales and masks that every task is given, as float64 vectors over the features.
_SHARED_VECTORS = 6
# A slab is copied together from blocks of any length, so short ones cost little.
_BLOCK_ROWS = 16
# The usual passes over slabs: one for the matrix, and one for the components.
_SLAB_PASSES = 2


class GramSolver:
    """Solves the rows × rows matrix, and finds the components in one more pass."""

    name = "gram"
    needs_rereading = True
    missing: Sequence[str] = ("error", "drop", "mean")

    def estimate(self, problem: Problem) -> Estimate | None:
        """Return its cost. The automatic choice gets it only for more features than rows."""
        source, count = problem.source, problem.options.count
        rows, width = problem.likely_rows, source.schema.width
        if problem.automatic and (width <= costs.NARROW_WIDTH or rows >= width):
            return None
        if source.rows is None:  # a guess must not refuse it; the first pass counts them
            rows = min(rows, width)
        steps: list[Step[Any]]
        if problem.every_row_counts:
            passes, steps = 2, [_self_scaling_step(problem, rows, None)]
        else:
            passes = 4 if problem.weighted else 3
            steps = [_slab_step(source, rows), problem.statistics.step]
        gain = 1 if is_tight(source) else costs.FLOAT32_GAIN
        products = row_cost(_wanted(source, rows), RowKind(dtype=np.dtype(float))) / rows
        operations_per_cell = products / gain + 2 * (count or rows)
        multiplying = rows * width * (_CELL_SECONDS + operations_per_cell / FLOP_RATE)
        solving = costs.eigen_seconds(rows, count)
        readings = passes - _SLAB_PASSES + _SLAB_PASSES * _readings(problem, rows)
        keeps = source.provenance.remote or _keeps_slabs(problem, rows)
        return Estimate(
            seconds=readings * costs.reading_seconds(problem) + multiplying + solving,
            passes=passes,
            steps=steps,
            solving_bytes=_solving_bytes(problem, rows),
            kept_bytes=(source.nbytes or 0) if keeps else 0,
        )

    def fit(self, run: Run, problem: Problem) -> Solution:
        """Return the model."""
        # Passes over bands of rows may have to come first, whose blocks are of no use to slabs.
        with nullcontext() if problem.every_row_counts else run.keeping_downloads():
            return self._fit(run, problem)

    def _fit(self, run: Run, problem: Problem) -> Solution:
        source, options = problem.source, problem.options
        passes = _Passes(run, problem)
        fast = None
        if not is_tight(source):
            fast = fast_products(source, options, size=passes.rows, standardize=False)
        with passes.keeping_slabs():
            scaling, spectrum = resolve(
                source, fast=fast, measure=passes.measure, measure_rotated=passes.measure_rotated
            )
            if rank := np.count_nonzero(spectrum.values[: spectrum.count]):
                right = passes.components(scaling, np.ascontiguousarray(spectrum.vectors[:, :rank]))
            else:
                right = np.zeros((len(scaling.scale), 0))
        right = right[scaling.live]
        # Rounding leaves a little of the strong components in the weak ones. This takes it out.
        right = orthonormalised(right)
        spectrum = replace(spectrum, vectors=right)
        return Solution(model=Model.finish(scaling, spectrum, solver=self.name, passes=run.passes))


class _Passes:
    """The passes of one fit. Creating it makes those that must come before the Gram matrix."""

    def __init__(self, run: Run, problem: Problem) -> None:
        self._run, self._problem = run, problem
        self._scaling: Scaling | None = None
        source = problem.source
        if problem.every_row_counts and not problem.statistics.are_at_hand(run):
            self._weights = np.ones(source.rows or 0)
            return
        self._scaling = problem.statistics.scaling(run)
        scatter = self._scaling.scatter
        if source.rows is None:
            what = f"{source.name}: the gram solver, for {scatter.rows:,} rows,"
            require(_solving_bytes(problem, scatter.rows), run.resources.memory, what)
        self._weights = np.ones(scatter.rows)
        if problem.weighted or scatter.dropped:
            step = problem.statistics.step.with_fold(
                label="row weights",
                fold=partial(gram_folds.row_weights, Centring.of_scaling(self._scaling)),
                summary=Stacked,
                identity={"pass": "row weights", "missing": problem.options.missing},
            )
            self._weights = run.reduce(step).rows

    @property
    def rows(self) -> int:
        """The size of the Gram matrix. A row that does not count is all zero in it."""
        return len(self._weights)

    def keeping_slabs(self) -> AbstractContextManager[None]:
        """Return the context in which the passes over slabs are made."""
        problem, rows = self._problem, self.rows
        source = problem.source
        if not _keeps_slabs(problem, rows):
            return nullcontext()
        step = (
            _slab_step(source, rows) if self._scaling else _self_scaling_step(problem, rows, None)
        )
        return self._run.keeping_blocks(step=step, reserved_bytes=_solving_bytes(problem, rows))

    def measure(self, fast: FastProducts | None) -> Measurement:
        """Make a pass for the Gram matrix, and for the columns' statistics if they are unknown."""
        problem = self._problem
        if self._scaling is None:
            found = self._run.reduce(_self_scaling_step(problem, self.rows, fast))
            self._scaling = Scaling.of(
                found.columns, problem.options, problem.source.schema.weights
            )
            products, divisor = found.products, self.rows - 1.0
        else:
            products, divisor = self._products(self._scaling, fast=fast, rotation=None)
        matrix, noise = second_moments(products, centred=False, divisor=divisor)
        if fast:  # even if the kernel gave up float32 products, the slabs were rounded to float32
            noise = np.maximum(noise, FLOAT32.rounding * matrix.diagonal())
        return Measurement(
            scaling=self._scaling,
            matrix=lambda: matrix,
            noise=noise,
            from_fast_products=fast is not None,
        )

    def measure_rotated(self, scaling: Scaling, rotation: Array) -> NoisyMatrix:
        """Make a pass for the Gram matrix of the rows mixed by `rotation`."""
        products, divisor = self._products(scaling, fast=None, rotation=rotation)
        return second_moments(products, centred=False, divisor=divisor)

    def components(self, scaling: Scaling, left: Array) -> Array:
        """Make a pass that turns eigenvectors of the Gram matrix into unnormalised components."""
        fold = partial(gram_folds.components, left)
        return self._reduce(
            scaling, label="components", fold=fold, summary=Stacked, given=left
        ).rows

    def _products(
        self, scaling: Scaling, *, fast: FastProducts | None, rotation: Array | None
    ) -> tuple[Scatter, float]:
        """Return the products of the rows, and the divisor that turns them into variances."""
        label = "Gram matrix in float32" if fast else "Gram matrix"
        if rotation is not None:
            label = "rotated Gram matrix"
        fold = partial(
            gram_folds.products,
            start=accumulator_for_tasks(
                self.rows, fast=fast, compiled=_wanted(self._problem.source, self.rows).compiled
            ),
            in_float32=fast is not None,
            rotation=rotation,
        )
        products = self._reduce(scaling, label=label, fold=fold, summary=Scatter, given=rotation)
        divisor = (scaling.scatter.weight - 1) / self._weights.max() / _total_variance(scaling)
        return products, divisor

    def _reduce(
        self,
        scaling: Scaling,
        *,
        label: str,
        fold: Callable[..., Summary],
        summary: type[Summary],
        given: Array | None,
    ) -> Summary:
        """Make a pass of `fold(reader, parts)` over the slabs. `given` is a matrix in it."""
        reader = gram_folds.SlabReader(
            centring=Centring.of_scaling(scaling),
            # With this divisor the values lie near 1, whatever the units, as float32 needs.
            multiplier=scaling.multiplier / np.sqrt(_total_variance(scaling)),
            roots=np.sqrt(self._weights / self._weights.max()),
        )
        given = np.zeros(0) if given is None else given
        digest = content_digest(scaling.mean, reader.multiplier, reader.roots, given)
        step = _slab_step(self._problem.source, self.rows).with_fold(
            label=label,
            fold=partial(fold, reader),
            summary=summary,
            identity={"pass": label, "given": digest},
        )
        return self._run.reduce(replace(step, shared_bytes=step.shared_bytes + 2 * given.nbytes))


def _keeps_slabs(problem: Problem, rows: int) -> bool:
    """Say whether reading the slabs again would cost more than keeping them."""
    source = problem.source
    is_downloaded_again = source.provenance.remote and problem.every_row_counts
    is_dear = is_downloaded_again or source.slow_to_decode or bool(source.graph)
    return is_dear or problem.preprocessed or _readings(problem, rows) > 1


def _readings(problem: Problem, rows: int) -> int:
    """Return how often one pass over the slabs reads each chunk."""
    return readings_of_slabs(problem.source, rows, product_rows(rows), block_room(problem.memory))


def _solving_bytes(problem: Problem, rows: int) -> int:
    """Return the peak memory of the eigensolver, and of the components with their copies."""
    width, count = problem.source.schema.width, problem.options.count
    components = 8 * width * (count or min(rows, width))
    return costs.eigen_bytes(rows, count) + _COMPONENT_COPIES * components


def _total_variance(scaling: Scaling) -> float:
    return float(scaling.variances.sum()) or 1.0


def _wanted(source: Source, rows: int) -> SumsWanted:
    """Return the sums of slabs that are turned on their side."""
    compiled = repays_compiling(width=rows, cells=rows * source.schema.width)
    return SumsWanted(width=rows, compiled=compiled)


def _slab_step(source: Source, rows: int) -> Step[Scatter]:
    """Return a pass over the slabs, still without its fold."""
    width = source.schema.width
    return Step(
        label="Gram matrix",
        fold=unbound,
        summary=Scatter,
        summary_bytes=scatter_bytes(rows, "error"),
        # The tiles are as wide as the slabs allow, so they count in the memory of the parts.
        work_bytes=working_bytes(_wanted(source, rows), rows=1),
        flops_per_row=width * (CELL_COST + rows),
        block_rows=_BLOCK_ROWS,
        shared_bytes=_SHARED_VECTORS * 8 * width,
        cut=partial(slabs, source, rows, product_rows(rows)),
    )


def _self_scaling_step(
    problem: Problem, rows: int, fast: FastProducts | None
) -> Step[gram_folds.SelfScaled]:
    """Return the pass that finds the columns' statistics and the Gram matrix together."""
    source, options, schema = problem.source, problem.options, problem.source.schema
    fold = gram_folds.SelfScalingFold(
        options=options,
        schema=schema,
        dtype=source.dtype,
        rows=rows,
        fast=fast,
        compiled=_wanted(source, rows).compiled,
        kernels=registered_kernels(),
    )
    step = _slab_step(source, rows).with_fold(
        label="Gram matrix and column statistics",
        fold=fold,
        summary=gram_folds.SelfScaled,
        identity={
            "pass": "Gram matrix and column statistics",
            "options": asdict(options),
            "fast": fast is not None,
            "weights": None if schema.weights is None else content_digest(schema.weights),
        },
    )
    # The statistics are found for one tile's features at a time.
    features = min(product_rows(rows), schema.width)
    statistics = SumsWanted(width=features, missing=options.missing, diagonal=True)
    return replace(
        step,
        # The statistics of all the columns, and their copy in a merge.
        shared_bytes=2 * scatter_bytes(schema.width, options.missing, diagonal=True),
        work_bytes=step.work_bytes + working_bytes(statistics, rows),
    )
