"""The covariance solver: one pass, and more where that leaves a component unresolved."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from streampca.core.kernels.accumulator import scatter_bytes
from streampca.core.kernels.precision import FastProducts
from streampca.core.model.model import Model
from streampca.core.model.options import Options
from streampca.core.model.scaling import Scaling
from streampca.core.stats.scatter import Scatter
from streampca.data.schema import Schema
from streampca.data.source import Source
from streampca.engine.plan import FLOP_RATE, Step
from streampca.engine.run import Run
from streampca.errors import ConvergenceError
from streampca.solvers import costs
from streampca.solvers.protocol import Estimate, Problem, Solution
from streampca.solvers.refine import (
    Measurement,
    fast_products,
    is_tight,
    resolve,
    rotated_covariance,
)
from streampca.solvers.steps import accumulating


class CovarianceSolver:
    """Sums the features × features products of the rows, and solves that matrix."""

    name = "covariance"
    needs_rereading = False
    missing: Sequence[str] = ("error", "drop", "mean")

    def estimate(self, problem: Problem) -> Estimate:
        """Return the cost of one pass and of the eigensolver."""
        source, options, width = problem.source, problem.options, problem.source.schema.width
        step = largest_step(source, options)
        multiplying = problem.likely_rows * step.flops_per_row / FLOP_RATE
        if source.density is None and (source.dtype.itemsize == 1 or not is_tight(source)):
            multiplying /= costs.FLOAT32_GAIN
        solving = costs.eigen_seconds(width, options.count)
        return Estimate(
            seconds=costs.reading_seconds(problem) + multiplying + solving,
            passes=1,
            steps=[step],
            solving_bytes=solving_bytes(width, options),
        )

    def fit(self, run: Run, problem: Problem) -> Solution:
        """Return the model, with the scatter that partial_fit can go on from."""
        source, options = problem.source, problem.options

        def measure(fast: FastProducts | None) -> Measurement:
            scatter = run.reduce(accumulating(source, options.missing, fast=fast))
            return _measurement(scatter, options, source.schema)

        scaling, spectrum = resolve(
            source,
            fast=_fast_products(source, options),
            measure=measure,
            measure_rotated=partial(rotated_covariance, run),
        )
        model = Model.finish(scaling, spectrum, solver=self.name, passes=run.passes)
        return Solution(model=model, scatter=scaling.scatter)


def solve_scatter(scatter: Scatter, options: Options, schema: Schema, *, passes: int) -> Model:
    """Return the model of rows that are already summed, and cannot be read again.

    A scatter from the fast products of an earlier fit is refused if they cannot give this answer.
    """
    measured = _measurement(scatter, options, schema)
    spectrum = measured.solve()
    spoiled = spectrum.spoiled_by_fast_products(measured.scaling)
    if spoiled.any():
        raise ConvergenceError(_too_coarse(scatter, accurate=int(np.argmax(spoiled))))
    return Model.finish(measured.scaling, spectrum, solver=CovarianceSolver.name, passes=passes)


def solving_bytes(width: int, options: Options) -> int:
    """Return the peak memory of solving a scatter of this many features."""
    gap_sums = scatter_bytes(width, options.missing) - scatter_bytes(width, "error")
    return costs.eigen_bytes(width, options.count) + gap_sums


def largest_step(source: Source, options: Options) -> Step[Scatter]:
    """Return the first pass, which is usually the only one."""
    return accumulating(source, options.missing, fast=_fast_products(source, options))


def _measurement(scatter: Scatter, options: Options, schema: Schema) -> Measurement:
    scaling = Scaling.of(scatter, options, schema.weights)
    return Measurement(
        scaling=scaling,
        matrix=scaling.matrix,
        noise=scaling.noise[scaling.live],
        from_fast_products=scatter.from_fast_products,
    )


def _fast_products(source: Source, options: Options) -> FastProducts | None:
    return fast_products(source, options, size=source.schema.width, standardize=options.standardize)


def _too_coarse(scatter: Scatter, *, accurate: int) -> str:
    """Word the refusal of a scatter that resolves only the first `accurate` components."""
    products = "float32 products" if scatter.in_float32 else "faster, less exact products"
    fewer = f" Or set n_components to {accurate:,} or fewer." if accurate else ""
    return (
        f"fit summed its rows with {products}. They were enough for what was asked then, but "
        f"cannot give component {accurate + 1:,} accurately now. Call fit again on all the rows, "
        f"or give every batch, the first too, to partial_fit.{fewer}"
    )
