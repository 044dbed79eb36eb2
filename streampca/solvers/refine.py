"""Keeping the accuracy promise: the cheapest products first, and more passes only if needed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streampca.core.kernels.precision import FastProducts
from streampca.core.model.centring import Centring
from streampca.core.model.options import Options
from streampca.core.model.projection import Projection
from streampca.core.model.scaling import Scaling
from streampca.core.model.spectrum import Spectrum, rotation_noise, solve
from streampca.core.stats.floats import ROUNDING
from streampca.core.stats.scatter import Scatter
from streampca.core.tiles import Array
from streampca.data.schema import Schema
from streampca.data.source import Source
from streampca.engine.run import Run
from streampca.fs.digests import content_digest
from streampca.solvers.steps import accumulate, accumulating, accumulator_for_tasks

# Below this many operations, fast products save no time worth having.
_WORTH_FAST_PRODUCTS = 2e9
# A fraction of the variance up to this never ends in a weak component.
_MODEST_FRACTION = 0.95

# A symmetric matrix, and the noise of its entries as in Scatter.
NoisyMatrix = tuple[Array, Array]


@dataclass(frozen=True, eq=False, kw_only=True)
class Measurement:
    """A covariance or Gram matrix from one pass, with the noise in its entries."""

    scaling: Scaling
    matrix: Callable[[], Array]  # made only when it is needed, to save memory
    noise: Array
    from_fast_products: bool

    def solve(self, graded: bool = False) -> Spectrum:
        """Return the matrix's spectrum."""
        return solve(self.matrix(), self.noise, self.scaling, graded=graded)


def is_tight(source: Source) -> bool:
    """Say whether the promise of 1e-9 applies, as it does to float64 and integers."""
    return source.dtype.kind != "f" or source.dtype.itemsize >= 8


def fast_products(
    source: Source, options: Options, *, size: int, standardize: bool
) -> FastProducts | None:
    """Return permission to try fast products for a `size` × `size` matrix, if they could pay."""
    wanted = options.n_components
    count = 1 if isinstance(wanted, float) and wanted <= _MODEST_FRACTION else options.count
    if count is None or count > size // 2 or not source.capabilities.rereadable:
        return None
    operations = (source.nbytes or 0) // source.dtype.itemsize * size
    if operations < _WORTH_FAST_PRODUCTS:
        return None
    return FastProducts(count=count, standardize=standardize)


def resolve(
    source: Source,
    *,
    fast: FastProducts | None,
    measure: Callable[[FastProducts | None], Measurement],
    measure_rotated: Callable[[Scaling, Array], NoisyMatrix],
) -> tuple[Scaling, Spectrum]:
    """Measure ever more accurately until the spectrum keeps the promise. Each call is a pass."""
    tight = is_tight(source)
    measured = measure(fast)
    spectrum = measured.solve()
    if measured.from_fast_products and not spectrum.keeps_promise(tight):
        # Rotating would not do: the means, the scales and the moments are in doubt too.
        del measured, spectrum
        measured = measure(None)
        spectrum = measured.solve()
    scaling = measured.scaling
    if spectrum.keeps_promise(tight) or not source.capabilities.rereadable:
        return scaling, spectrum
    if spectrum.vectors.shape[1] < len(measured.noise):  # the rotation needs every vector
        spectrum = measured.solve(graded=True)
    rotation, variances = spectrum.vectors, measured.matrix().diagonal().copy()
    rotated = measure_rotated(scaling, rotation)
    return scaling, solve_rotated(rotated, scaling, rotation=rotation, variances=variances)


def solve_rotated(
    rotated: NoisyMatrix, scaling: Scaling, *, rotation: Array, variances: Array
) -> Spectrum:
    """Return the spectrum from a matrix of rows that were rotated by approximate eigenvectors.

    That matrix is nearly diagonal, so a small variance is no longer lost beside a large one.
    `variances` are those of the variables before the rotation.
    """
    matrix, noise = rotated
    spectrum = solve(matrix, noise + rotation_noise(variances, rotation), scaling, graded=True)
    return replace(spectrum, vectors=rotation @ spectrum.vectors)


def rotated_covariance(run: Run, scaling: Scaling, rotation: Array) -> NoisyMatrix:
    """Make a pass for the covariance of the scaled rows times `rotation`."""
    width = rotation.shape[1]
    matrix = scaling.for_stored_rows(rotation)
    rotate = Projection(
        centring=Centring.of_scaling(scaling), matrix=matrix, dtype=np.dtype(np.float64)
    )
    rotated_source = replace(run.source, schema=Schema(width=width), density=None)
    step = replace(
        accumulating(rotated_source, "drop"),
        label="rotated covariance",
        # The projection turns a row that is dropped into NaN.
        fold=partial(accumulate, accumulator_for_tasks(width, missing="drop"), rotate),
        flops_per_row=width * (2 * len(matrix) + width),
        shared_bytes=3 * matrix.nbytes,
        identity={"pass": "rotated covariance", "given": content_digest(matrix, scaling.mean)},
    )
    divisor = scaling.scatter.weight - 1
    return second_moments(run.reduce(step), centred=scaling.options.center, divisor=divisor)


def second_moments(scatter: Scatter, *, centred: bool, divisor: float) -> NoisyMatrix:
    """Return the sums of products about the mean or about zero, over `divisor`."""
    factor = scatter.unit / np.sqrt(divisor)
    matrix = scatter.products * factor
    matrix *= factor[:, None]
    noise = scatter.error_scale() * factor**2
    if not centred:
        offset = scatter.mean * np.sqrt(scatter.weight / divisor)
        matrix += np.multiply.outer(offset, offset)
        noise += ROUNDING * offset**2
    return matrix, noise
