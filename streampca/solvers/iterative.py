"""The iterative solver, for many rows and many columns: each pass multiplies a thin block."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streampca.core.linalg.krylov import (
    BASIS_BLOCKS,
    FLOAT32_FLOOR,
    Ritz,
    block_width,
    leading_ritz,
)
from streampca.core.model.centring import Centring
from streampca.core.model.model import Model
from streampca.core.model.options import Options
from streampca.core.model.scaling import Scaling
from streampca.core.model.spectrum import LOOSE_DOWN_TO, Spectrum, how_many
from streampca.core.tiles import Array, cached_rows
from streampca.data.bad_cells import placed
from streampca.data.source import Part, Source
from streampca.engine.plan import Step, unbound
from streampca.engine.resources import require
from streampca.engine.run import Run
from streampca.errors import ConvergenceError
from streampca.fs.digests import content_digest
from streampca.solvers.refine import rotated_covariance, solve_rotated
from streampca.solvers.steps import blocks

MOST_PASSES = 300
FIRST_GUESS = 16  # of the count, for a fraction of the variance
# Below the first fraction of the largest variance, values need a rotated pass. Below the second,
# residuals no longer show that the vectors are the right ones.
_WEAK, _UNSEEN = 1e-7, 1e-10


def solving_bytes(width: int, count: int) -> int:
    """The basis and its image, each with the copy that extends it."""
    block = block_width(count, width)
    return 8 * width * (3 * min(BASIS_BLOCKS * block, width) + 6 * block)


def largest_step(source: Source, block: int) -> Step["_Sum"]:
    width = source.schema.width
    dense = source.density is None
    return Step(
        "iteration",
        unbound,
        _Sum,
        summary_bytes=8 * width * block,
        work_bytes=8 * width * (3 * block + dense * min(_tile_rows(width), source.rows or 1 << 40)),
        flops_per_row=width * (50 + 4 * block if dense else 20 * block * (source.density or 0)),
        block_rows=_tile_rows(width),
        shared_bytes=8 * width * (2 * block + 6),
    )


def fit(run: Run, options: Options, scaling: Scaling, most_passes: int | None = None) -> Model:
    """`most_passes` is given where another solver stands by."""
    live, total = scaling.live, float(scaling.variances.sum())
    if not len(live):
        return Model.finish(scaling, Spectrum.empty(scaling), "iterative", run.passes)
    centring = Centring.of_scaling(scaling)
    # In units of the total variance, so that no square leaves float64's range.
    unit = np.sqrt(total * (scaling.scatter.weight - 1))

    def apply(centring: Centring, vectors: Array) -> Array:
        matrix = scaling.for_stored_rows(vectors / unit)
        step = largest_step(run.source, matrix.shape[1])
        fold, identity = partial(_apply, centring, matrix), content_digest(matrix, scaling.mean)
        product = run.reduce(replace(step, fold=fold, identity=identity)).total
        return np.asarray(product[live] / unit / scaling.scale[live, None])

    def wanted(values: Array) -> int:
        count = how_many(values * total, scaling)
        if isinstance(options.n_components, float) and values.sum() <= options.n_components:
            count = min(max(2 * len(values) * 3 // 4, FIRST_GUESS), scaling.most_components)
        what = f"Iterating for {count:,} components of {len(live):,} features"
        require(solving_bytes(len(live), count), run.resources.memory, what, ", or ask for fewer")
        return count

    hasty, most_passes, ritz = most_passes is not None, most_passes or MOST_PASSES, None
    solve = partial(
        leading_ritz, size=len(live), how_many=wanted, most_passes=most_passes, hasty=hasty
    )
    if starts_in_float32(run.source, options) and scaling.within_float32:
        ritz = solve(partial(apply, replace(centring, dtype=np.float32)), rough=True)
        # Beside a far larger variance, float32 tells nothing of those that are discarded.
        ritz = ritz if ritz.values[-1] > 100 * FLOAT32_FLOOR * ritz.values[0] else None
    if ritz is None or ritz.settled:
        ritz = solve(partial(apply, centring), start=ritz)
    if not ritz.settled:
        raise ConvergenceError(
            f"The iterative solver did not converge in {most_passes} passes: the variances near "
            "the last component are too alike. Ask for another number of components, or give "
            'solver="covariance" or "gram" enough memory.'
        )
    return Model.finish(scaling, _spectrum(run, scaling, ritz, total), "iterative", run.passes)


def starts_in_float32(source: Source, options: Options) -> bool:
    """Such passes only find where to start. The answer is from float64 ones, usually just one."""
    narrow = source.dtype.itemsize <= (4 if source.dtype.kind == "f" else 2)
    return narrow and source.density is None and options.count is not None


def _spectrum(run: Run, scaling: Scaling, ritz: Ritz, total: float) -> Spectrum:
    values, size = ritz.values * total, len(ritz.vectors)
    values[scaling.most_rank :] = 0.0
    count = how_many(values, scaling)
    judged = min(count, scaling.most_rank)
    spectrum = Spectrum(values, ritz.vectors, np.zeros(len(values)), count, judged, (0.0, 0.0, 0.0))
    if values[judged - 1] < _WEAK * values[0]:
        measured = rotated_covariance(run, scaling, ritz.vectors)
        spectrum = solve_rotated(scaling, ritz.vectors, scaling.variances[scaling.live], measured)
        relative = spectrum.values[:judged] / spectrum.values[0]
        doubtful = (relative < _UNSEEN) & (relative > LOOSE_DOWN_TO / size)
        if doubtful.any() and len(values) < size:
            raise ConvergenceError(
                f"Only {np.argmax(doubtful)} components have more than {_UNSEEN:g} of the largest "
                "variance, and the iterative solver cannot resolve weaker ones. Ask for that many, "
                'or give solver="covariance" or "gram" enough memory.'
            )
    discarded = max(1 - float(spectrum.values[:count].sum()) / total, 0.0)
    return replace(spectrum, residual=(discarded, ritz.discarded_squares(), np.nan))


@dataclass(frozen=True)
class _Sum:
    total: Array

    def __add__(self, other: "_Sum") -> "_Sum":
        return _Sum(self.total + other.total)

    def __sizeof__(self) -> int:
        return self.total.nbytes


def _tile_rows(width: int) -> int:
    """Each tile goes through the whole block, so it must not be much shorter than that is wide."""
    return max(cached_rows(width), min(256, (1 << 22) // width))


def _apply(centring: Centring, matrix: Array, parts: Sequence[Part]) -> _Sum:
    """(X - mean)ᵀ W (X - mean) @ matrix."""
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
                # Rows that do not count may hold anything, such as a huge fill value.
                weightless = weights is not None and weights[rows, 0] == 0
                centred[np.isnan(centred[:, 0]) | weightless] = 0.0
                scores = centred @ cast
                if weights is not None:
                    scores *= weights[rows]
                total += centred.T @ scores
    return _Sum(total)
