"""The iterative solver, for many rows and many columns: each pass multiplies a thin block."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streampca.core.kernels.protocol import CELL_COST
from streampca.core.linalg.krylov import (
    BASIS_BLOCKS,
    FLOAT32_FLOOR,
    Ritz,
    block_width,
    leading_ritz,
)
from streampca.core.model.centring import Centring
from streampca.core.model.model import Model
from streampca.core.model.scaling import Scaling
from streampca.core.model.spectrum import LOOSE_DOWN_TO, Spectrum, how_many
from streampca.core.tiles import Array, cached_rows
from streampca.data.bad_cells import placed
from streampca.data.source import Part
from streampca.engine.plan import FLOP_RATE, Step, unbound
from streampca.engine.resources import require
from streampca.engine.run import Run
from streampca.errors import ConvergenceError, InputError
from streampca.fs.digests import content_digest
from streampca.solvers import costs
from streampca.solvers.protocol import Estimate, Problem, Solution
from streampca.solvers.refine import rotated_covariance, solve_rotated
from streampca.solvers.steps import blocks

MOST_PASSES = 300
# The passes on a spectrum that falls like a power law. A fraction may turn out to need many more.
_USUAL_PASSES, _USUAL_PASSES_FOR_FRACTION = 9, 72
# With a fraction of the variance, the count starts here and grows by this factor until enough.
_FIRST_COUNT, _COUNT_GROWTH = 16, 1.5
# It gives way once it has taken this many times as long as the next solver would.
_PATIENCE = 1.5
# Below the first fraction of the largest variance, values need a rotated pass. Below the second,
# residuals no longer show that the vectors are the right ones.
_WEAK, _UNSEEN = 1e-7, 1e-10
# A float32 start is dropped if its last value is within this factor of float32's rounding.
_FLOAT32_MARGIN = 100

# Operations for each dense cell, and for each sparse entry, times each column of the block.
_DENSE_COST, _SPARSE_COST = 4, 20
# Between two passes: operations for each feature and pair of block columns, the blocks that the
# basis holds on average, and the time to schedule the next pass.
_ORTHOGONALISING_COST, _USUAL_BASIS_BLOCKS, _PASS_SECONDS = 120, 6, 3e-3
# Of float32 passes, allowing for the one float64 pass at the end.
_FLOAT32_GAIN = 1.8
# Beside the basis: vectors, residuals, probes, their images, and the next block twice.
_WORKING_BLOCKS = 6
# Each tile goes through the whole block, so it needs this many rows, if these cells allow it.
_TILE_ROWS, _MOST_TILE_CELLS = 256, 1 << 22


class IterativeSolver:
    """Finds the leading components by block Krylov iteration, without any square matrix."""

    name = "iterative"
    needs_rereading = True
    missing: Sequence[str] = ("error", "drop", "mean")

    def estimate(self, problem: Problem) -> Estimate | None:
        """Return its cost. The automatic choice gets it only for some of many components."""
        wanted, width = problem.options.n_components, problem.source.schema.width
        if problem.automatic and (width <= costs.NARROW_WIDTH or wanted in (None, "mle")):
            return None
        if wanted == "mle":
            raise InputError(
                'n_components="mle" needs every variance, which solver="iterative" lacks.'
            )
        count = _first_count(problem)
        passes = _USUAL_PASSES_FOR_FRACTION if isinstance(wanted, float) else _USUAL_PASSES
        return Estimate(
            seconds=passes * _seconds_per_pass(problem),
            passes=passes,
            steps=[_step(problem, block_width(count, width)), problem.statistics.step],
            solving_bytes=_solving_bytes(width, block_width(count, width)),
        )

    def fit(self, run: Run, problem: Problem) -> Solution:
        """Return the model, or raise ConvergenceError."""
        scaling = problem.statistics.scaling(run)
        if len(scaling.live):
            iteration = _Iteration(run, problem, scaling)
            spectrum = iteration.spectrum(iteration.converge())
        else:
            spectrum = Spectrum.empty(scaling)
        return Solution(model=Model.finish(scaling, spectrum, solver=self.name, passes=run.passes))


class _Iteration:
    """The passes of one fit. Values are shares of the total variance, which keeps them in range."""

    def __init__(self, run: Run, problem: Problem, scaling: Scaling) -> None:
        self._run, self._problem, self._scaling = run, problem, scaling
        self._total = float(scaling.variances.sum())
        self._block = 0  # the widest so far, which sets the size of the basis

    def converge(self) -> Ritz:
        """Iterate until the wanted pairs have settled in float64."""
        problem, centring = self._problem, Centring.of_scaling(self._scaling)
        most_passes = MOST_PASSES
        if problem.fallback_seconds is not None:
            worth = int(_PATIENCE * problem.fallback_seconds / _seconds_per_pass(problem))
            most_passes = min(max(worth, 2), MOST_PASSES)
        iterate = partial(
            leading_ritz,
            size=len(self._scaling.live),
            how_many=self._how_many,
            most_passes=most_passes,
            give_up_early=problem.fallback_seconds is not None,
        )
        ritz = None
        if _starts_in_float32(problem) and self._scaling.within_float32:
            in_float32 = replace(centring, dtype=np.float32)
            ritz = iterate(partial(self._apply, in_float32), in_float32=True)
            # Beside a far larger variance, float32 tells nothing of those that are discarded.
            if ritz.values[-1] <= _FLOAT32_MARGIN * FLOAT32_FLOOR * ritz.values[0]:
                ritz = None
        if ritz is None or ritz.settled:
            ritz = iterate(partial(self._apply, centring), start=ritz)
        if not ritz.settled:
            raise ConvergenceError(
                f"The iterative solver did not converge in {most_passes} passes: the variances "
                "near the last component are too alike. Ask for another number of components, or "
                'give solver="covariance" or "gram" enough memory.'
            )
        return ritz

    def spectrum(self, ritz: Ritz) -> Spectrum:
        """Return the settled pairs as a spectrum, after one more pass if some are weak."""
        scaling, values = self._scaling, ritz.values * self._total
        values[scaling.most_rank :] = 0.0
        count = how_many(values, scaling)
        judged = min(count, scaling.most_rank)
        spectrum = Spectrum(
            values=values,
            vectors=ritz.vectors,
            errors=np.zeros(len(values)),
            count=count,
            judged=judged,
            residual=(0.0, 0.0, 0.0),
        )
        if values[judged - 1] < _WEAK * values[0]:
            spectrum = self._resolve_weak(ritz.vectors, judged)
        discarded = max(1 - float(spectrum.values[:count].sum()) / self._total, 0.0)
        return replace(spectrum, residual=(discarded, ritz.discarded_squares(), np.nan))

    def _resolve_weak(self, vectors: Array, judged: int) -> Spectrum:
        """Measure the variances along the vectors, and refuse any that are too weak to trust."""
        scaling, (size, block) = self._scaling, vectors.shape
        rotated = rotated_covariance(self._run, scaling, vectors)
        variances = scaling.variances[scaling.live]
        spectrum = solve_rotated(rotated, scaling, rotation=vectors, variances=variances)
        relative = spectrum.values[:judged] / spectrum.values[0]
        doubtful = (relative < _UNSEEN) & (relative > LOOSE_DOWN_TO / size)
        if doubtful.any() and block < size:
            raise ConvergenceError(
                f"Only {np.argmax(doubtful)} components have more than {_UNSEEN:g} of the largest "
                "variance, and the iterative solver cannot resolve weaker ones. Ask for that many, "
                'or give solver="covariance" or "gram" enough memory.'
            )
        return spectrum

    def _apply(self, centring: Centring, vectors: Array) -> Array:
        """Make a pass that multiplies the vectors by the covariance."""
        scaling, live = self._scaling, self._scaling.live
        unit = np.sqrt(self._total * (scaling.scatter.weight - 1))
        matrix = scaling.for_stored_rows(vectors / unit)
        self._block = max(self._block, matrix.shape[1])
        step = replace(
            _step(self._problem, matrix.shape[1], basis_block=self._block),
            fold=partial(_multiply, centring, matrix),
            identity={
                "pass": "iteration",
                "given": content_digest(matrix, scaling.mean),
                "dtype": np.dtype(centring.dtype).name,
            },
        )
        product = self._run.reduce(step).total
        return np.asarray(product[live] / unit / scaling.scale[live, None])

    def _how_many(self, shares: Array) -> int:
        """Return the count to aim for, given the values so far, if there is memory for it."""
        scaling, wanted = self._scaling, self._problem.options.n_components
        count, size = how_many(shares * self._total, scaling), len(scaling.live)
        if isinstance(wanted, float) and shares.sum() <= wanted:
            grown = max(int(_COUNT_GROWTH * len(shares)), _FIRST_COUNT)
            count = min(grown, scaling.most_components)
        require(
            _solving_bytes(size, block_width(count, size)),
            self._run.resources.memory,
            f"Iterating for {count:,} components of {size:,} features",
            ", or ask for fewer",
        )
        return count


def _first_count(problem: Problem) -> int:
    if isinstance(problem.options.n_components, float):
        return _FIRST_COUNT
    return problem.options.count or min(problem.likely_rows, problem.source.schema.width)


def _starts_in_float32(problem: Problem) -> bool:
    """Say whether float32 passes look for the start. The answer is always from float64 ones."""
    source = problem.source
    narrow = source.dtype.itemsize <= (4 if source.dtype.kind == "f" else 2)
    return narrow and source.density is None and problem.options.count is not None


def _seconds_per_pass(problem: Problem) -> float:
    width = problem.source.schema.width
    block = block_width(_first_count(problem), width)
    multiplying = problem.likely_rows * _step(problem, block).flops_per_row / FLOP_RATE
    if _starts_in_float32(problem):
        multiplying /= _FLOAT32_GAIN
    orthogonalising = _ORTHOGONALISING_COST * width * block**2 / FLOP_RATE
    solving = (_USUAL_BASIS_BLOCKS * block) ** 3 * costs.ALL_PAIRS_SECONDS
    reading = costs.reading_seconds(problem.source)
    return reading + multiplying + orthogonalising + solving + _PASS_SECONDS


def _solving_bytes(width: int, block: int) -> int:
    """Return the memory of the basis, its image, and the copy that extends one of them."""
    return 8 * width * (3 * min(BASIS_BLOCKS * block, width) + _WORKING_BLOCKS * block)


@dataclass(frozen=True, kw_only=True)
class _Sum:
    """A summary that is one matrix."""

    total: Array

    def __add__(self, other: "_Sum") -> "_Sum":
        return _Sum(total=self.total + other.total)

    def __sizeof__(self) -> int:
        return self.total.nbytes


def _step(problem: Problem, block: int, basis_block: int = 0) -> Step[_Sum]:
    """Return a pass with this many columns, still without its fold."""
    source, width = problem.source, problem.source.schema.width
    block_bytes, tile_rows = 8 * width * block, _tile_rows(width)
    if source.density is None:
        tile_bytes = 8 * width * min(tile_rows, source.rows or tile_rows)
        flops_per_row = width * (CELL_COST + _DENSE_COST * block)
    else:
        tile_bytes, flops_per_row = 0, int(width * _SPARSE_COST * block * source.density)
    # The block and its copy on the way to a task, and the vectors of the centring.
    shared_bytes = 2 * block_bytes + 6 * 8 * width
    if problem.local:  # the basis stays in memory meanwhile
        shared_bytes += _solving_bytes(width, basis_block or block)
    return Step(
        label="iteration",
        fold=unbound,
        summary=_Sum,
        summary_bytes=block_bytes,
        work_bytes=3 * block_bytes + tile_bytes,
        flops_per_row=flops_per_row,
        block_rows=tile_rows,
        shared_bytes=shared_bytes,
    )


def _tile_rows(width: int) -> int:
    return max(cached_rows(width), min(_TILE_ROWS, _MOST_TILE_CELLS // width))


def _multiply(centring: Centring, matrix: Array, parts: Sequence[Part]) -> _Sum:
    """Return (X - mean)ᵀ W (X - mean) @ matrix for the rows of one task."""
    total = np.zeros(matrix.shape)
    cast: Array = matrix.astype(centring.dtype, copy=False)
    for block in blocks(parts):
        weights = None if block.weights is None else block.weights[:, None]
        if sparse := centring.of_sparse(block.values):
            scores = sparse.times(matrix)
            sparse.add_transposed_times(scores if weights is None else scores * weights, total)
            continue
        with placed(block):
            for rows, centred in centring.tiles(block.values, _tile_rows(len(matrix))):
                ignored = np.isnan(centred[:, 0])
                if weights is not None:  # such a row may hold anything, even a huge fill value
                    ignored |= weights[rows, 0] == 0
                centred[ignored] = 0.0
                scores = centred @ cast
                if weights is not None:
                    scores *= weights[rows]
                total += centred.T @ scores
    return _Sum(total=total)
