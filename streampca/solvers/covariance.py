"""The covariance solver: one pass, and more where that leaves a component unresolved."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial

import numpy as np

from streampca.core.cells import BadCell
from streampca.core.kernels.accumulator import Accumulator, scatter_bytes
from streampca.core.kernels.precision import FastProducts
from streampca.core.model.model import Model
from streampca.core.model.options import Options
from streampca.core.model.scaling import Scaling
from streampca.core.model.spectrum import Spectrum
from streampca.core.stats.scatter import Scatter
from streampca.data.derived.kept import keep_downloads_only_if
from streampca.data.schema import Schema
from streampca.data.source import Block, Part, Source
from streampca.engine.plan import FLOP_RATE, Step
from streampca.engine.run import Run
from streampca.errors import ConvergenceError, StreamPCAError
from streampca.results.moments import spoiled_by_heavy_gaps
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

# Most fits take one pass, and keeping their downloads would only slow them. So that is done for a
# source up to this size, and for one whose first rows show that another pass is coming.
_ALWAYS_KEPT_BYTES = 32 << 20
_FORETELLING_ROWS = 4096
# Keeping ties each task to a worker. A longer pass gains more by workers that can come and go.
_MOST_KEPT_ON_WORKERS_BYTES = 4 << 30
# Of the time of reading and of the memory, the most that solving those rows may take. With more
# features the products take far longer than a second download.
_FORETELLING_SHARE = 0.1
# One pass may be estimated to err by this share of the columns' variances, whatever the gaps are.
_USUAL_ERROR = 1e-13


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
        is_small = (source.nbytes or 0) <= _ALWAYS_KEPT_BYTES
        keeps = source.provenance.remote and (is_small or _can_foretell(problem))

        def measure(fast: FastProducts | None) -> Measurement:
            step = accumulating(source, options.missing, fast=fast)
            if keeps and not is_small:
                foretell = partial(_needs_rotating, options, source.schema, is_tight(source))
                step = replace(step, fold=partial(_fold_foretelling, step.fold, foretell))
            return _measurement(run.reduce(step), options, source.schema)

        with run.keeping_downloads() if keeps else nullcontext():
            scaling, spectrum = resolve(
                source,
                fast=_fast_products(source, options),
                measure=measure,
                measure_rotated=partial(rotated_covariance, run),
            )
        if not source.capabilities.rereadable:
            _refuse_heavy_gaps(scaling, spectrum)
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
    _refuse_heavy_gaps(measured.scaling, spectrum)
    return Model.finish(measured.scaling, spectrum, solver=CovarianceSolver.name, passes=passes)


def _refuse_heavy_gaps(scaling: Scaling, spectrum: Spectrum) -> None:
    """Refuse the spectrum of one pass, if it is heavy gaps that make it miss the promise."""
    if not scaling.scatter.has_heavy_gaps:
        return
    judged = slice(spectrum.judged)
    of_columns = scaling.variances[scaling.live] @ spectrum.vectors[:, judged] ** 2
    spoiled = spectrum.breaks_promise(tight=True)
    spoiled &= spectrum.errors[judged] > _USUAL_ERROR * of_columns
    if spoiled.any():
        raise spoiled_by_heavy_gaps(f"component {np.argmax(spoiled) + 1:,}")


def solving_bytes(width: int, options: Options) -> int:
    """Return the peak memory of solving a scatter of this many features."""
    gap_sums = scatter_bytes(width, options.missing) - scatter_bytes(width, "error")
    return costs.eigen_bytes(width, options.count) + gap_sums


def largest_step(source: Source, options: Options) -> Step[Scatter]:
    """Return the first pass, which is usually the only one."""
    return accumulating(source, options.missing, fast=_fast_products(source, options))


def _can_foretell(problem: Problem) -> bool:
    """Say whether solving some rows, to see if a second pass is coming, costs next to nothing."""
    width, options = problem.source.schema.width, problem.options
    if not problem.local and (problem.source.nbytes or 0) > _MOST_KEPT_ON_WORKERS_BYTES:
        return False
    seconds = costs.eigen_seconds(width, options.count)
    is_quick = seconds <= _FORETELLING_SHARE * costs.reading_seconds(problem)
    return is_quick and solving_bytes(width, options) <= _FORETELLING_SHARE * problem.memory


def _fold_foretelling(
    fold: Callable[[Sequence[Part]], Scatter],
    needs_more_passes: Callable[[Block], bool],
    parts: Sequence[Part],
) -> Scatter:
    """Fold the parts. The first block in a process settles whether the downloads are kept."""

    def read(part: Part) -> Iterator[Block]:
        for block in part.read():
            keep_downloads_only_if(partial(needs_more_passes, block))
            yield block

    return fold([replace(part, read=partial(read, part)) for part in parts])


def _needs_rotating(options: Options, schema: Schema, tight: bool, block: Block) -> bool:
    """Say whether one pass would miss the promise, if all the rows were like these."""
    sample = block.rows(0, _FORETELLING_ROWS)
    accumulator = Accumulator(schema.width, options.missing)
    with suppress(BadCell, StreamPCAError):  # what is wrong with the data, the pass will say
        accumulator.add(sample.values, sample.weights)
        return not _measurement(accumulator.result(), options, schema).solve().keeps_promise(tight)
    return False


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
