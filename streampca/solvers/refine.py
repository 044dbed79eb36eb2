"""Keeping the accuracy promise: the cheapest products first, and more passes only if needed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streampca.core.kernels.accumulator import Accumulator
from streampca.core.kernels.dense import FastProducts
from streampca.core.model.centring import Centring
from streampca.core.model.options import Options
from streampca.core.model.projection import Projection
from streampca.core.model.scaling import Scaling
from streampca.core.model.spectrum import Spectrum, rotation_noise, solve
from streampca.core.stats.scatter import ROUNDING, Scatter
from streampca.core.tiles import Array
from streampca.data.schema import Schema
from streampca.data.source import (
    Source,
)
from streampca.engine.run import Run
from streampca.fs.digests import content_digest
from streampca.solvers.steps import accumulate, accumulating

# Below this much arithmetic, cheaper products save no time worth having.
_WORTH_ROUNDING = 2e9


@dataclass(frozen=True, eq=False)
class Problem:
    """A covariance or Gram matrix, made when it is needed, with the noise in its entries."""

    scaling: Scaling
    matrix: Callable[[], Array]
    noise: Array

    def solve(self, graded: bool = False) -> Spectrum:
        return solve(self.matrix(), self.noise, self.scaling, graded)


def is_tight(source: Source) -> bool:
    """Whether the promise of 1e-9 applies."""
    return source.dtype.kind != "f" or source.dtype.itemsize >= 8


def may_round(
    source: Source, options: Options, size: int, standardize: bool
) -> FastProducts | None:
    """Permission to try the cheaper ways with a product of `size` × `size`."""
    wanted = options.n_components
    # A modest fraction of the variance never ends in a weak component.
    count = 1 if isinstance(wanted, float) and wanted <= 0.95 else options.count
    if count is None or count > size // 2 or not source.capabilities.rereadable:
        return None
    flops = (source.nbytes or 0) // source.dtype.itemsize * size
    return FastProducts(count, standardize) if flops >= _WORTH_ROUNDING else None


def resolve(
    source: Source,
    leading: FastProducts | None,
    measure: Callable[[FastProducts | None], Problem],
    measure_rotated: Callable[[Scaling, Array], tuple[Array, Array]],
) -> tuple[Scaling, Spectrum]:
    """Each call of either function is a pass."""
    tight = is_tight(source)
    problem = measure(leading)
    spectrum = problem.solve()
    if not source.capabilities.rereadable or spectrum.keeps_promise(tight):
        return problem.scaling, spectrum
    # If the cheaper products are all that is wrong, plain ones cost less than rotating.
    gain = ROUNDING * problem.scaling.variances.sum() / problem.noise.sum()
    if leading and gain < 0.05 and spectrum.keeps_promise(tight, 10 * gain):
        problem = measure(None)
        spectrum = problem.solve()
        if spectrum.keeps_promise(tight):
            return problem.scaling, spectrum
    if spectrum.vectors.shape[1] < len(problem.noise):
        spectrum = problem.solve(graded=True)
    scaling, rotation = problem.scaling, spectrum.vectors
    variances = problem.matrix().diagonal().copy()
    return scaling, solve_rotated(scaling, rotation, variances, measure_rotated(scaling, rotation))


def solve_rotated(
    scaling: Scaling, rotation: Array, variances: Array, measured: tuple[Array, Array]
) -> Spectrum:
    """Rotated by approximate eigenvectors, the matrix is nearly diagonal, so a small variance is
    no longer lost beside a large one."""
    matrix, noise = measured
    spectrum = solve(matrix, noise + rotation_noise(variances, rotation), scaling, graded=True)
    return replace(spectrum, vectors=rotation @ spectrum.vectors)


def rotated_covariance(run: Run, scaling: Scaling, rotation: Array) -> tuple[Array, Array]:
    width = rotation.shape[1]
    matrix = scaling.for_stored_rows(rotation)
    rotate = Projection(Centring.of_scaling(scaling), matrix, np.dtype(np.float64))
    narrow = replace(run.source, schema=Schema(width=width), density=None)
    step = replace(
        accumulating(narrow, "drop"),
        label="rotated covariance",
        fold=partial(accumulate, partial(Accumulator, width, "drop"), rotate),
        flops_per_row=width * (2 * len(matrix) + width),
        shared_bytes=3 * matrix.nbytes,
        identity=content_digest(matrix, scaling.mean),
    )
    return second_moments(run.reduce(step), scaling.options.center, scaling.scatter.weight - 1)


def second_moments(scatter: Scatter, centred: bool, divisor: float) -> tuple[Array, Array]:
    """Sums of products about the mean or about zero, over `divisor`, and their noise."""
    factor = scatter.unit / np.sqrt(divisor)
    matrix, noise = scatter.products * factor * factor[:, None], scatter.error_scale() * factor**2
    if not centred:
        offset = scatter.mean * np.sqrt(scatter.weight / divisor)
        matrix += np.multiply.outer(offset, offset)
        noise += ROUNDING * offset**2
    return matrix, noise
