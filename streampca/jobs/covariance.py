"""The covariance solver: one pass, and a second where the first leaves a component unresolved."""

from dataclasses import replace
from functools import partial

import numpy as np

from streampca.core.accumulator import Accumulator
from streampca.core.kernel import Leading
from streampca.core.model import Model
from streampca.core.options import Options
from streampca.core.projection import Centring, Projection
from streampca.core.scaling import Scaling
from streampca.core.scatter import ROUNDING, Scatter
from streampca.core.spectrum import Spectrum, rotation_noise, solve
from streampca.core.tiles import Array
from streampca.engine.plan import Step
from streampca.engine.run import Run
from streampca.io.features import Features
from streampca.io.in_memory import content_digest
from streampca.io.source import Source, Storage
from streampca.jobs.steps import accumulate, accumulating

# Below this much arithmetic, float32 products save no time worth having.
_WORTH_ROUNDING = 2e9


def solving_bytes(width: int, options: Options) -> int:
    """The scatter, the covariance, and LAPACK's copies and workspace."""
    few = options.count is not None and options.count <= width // 5
    return 8 * width * width * ((3 if few else 7) + 2 * (options.missing == "mean"))


def is_tight(source: Source) -> bool:
    """Whether the promise of 1e-9 applies."""
    return source.dtype.kind != "f" or source.dtype.itemsize >= 8


def first_step(source: Source, options: Options) -> Step[Scatter]:
    width, wanted = source.features.width, options.n_components
    # A modest fraction of the variance never ends in a weak component.
    count = 1 if isinstance(wanted, float) and wanted <= 0.95 else options.count
    cheap = (
        count is not None
        and count <= width // 2
        and not is_tight(source)
        and source.storage is not Storage.STREAM
        and (source.nbytes or 0) // source.dtype.itemsize * width >= _WORTH_ROUNDING
    )
    leading = Leading(count, options.standardize) if count and cheap else None
    return accumulating(source, options.missing, leading)


def fit(run: Run, options: Options) -> tuple[Model, Scatter]:
    source = run.source
    scatter = run.reduce(first_step(source, options))
    scaling, spectrum = solve_scatter(scatter, options, source.features)
    tight = is_tight(source)
    if source.storage is not Storage.STREAM and not spectrum.keeps_promise(tight):
        # If float32 products are all that is wrong, plain float64 is cheaper than rotating.
        gain = ROUNDING * scaling.variances.sum() / scaling.noise.sum()
        if gain < 1e-3 and spectrum.keeps_promise(tight, 10 * gain):
            scatter = run.reduce(accumulating(source, options.missing))
            scaling, spectrum = solve_scatter(scatter, options, source.features)
        if not spectrum.keeps_promise(tight):
            if spectrum.vectors.shape[1] < len(scaling.live):
                spectrum = solve(scaling.matrix(), scaling.noise[scaling.live], scaling, True)
            spectrum = refine(run, scaling, spectrum.vectors)
    return Model.finish(scaling, spectrum, "covariance", run.passes), scatter


def solve_scatter(
    scatter: Scatter, options: Options, features: Features
) -> tuple[Scaling, Spectrum]:
    scaling = Scaling.of(scatter, options, features.weights)
    return scaling, solve(scaling.matrix(), scaling.noise[scaling.live], scaling)


def refine(run: Run, scaling: Scaling, rotation: Array) -> Spectrum:
    """Accumulate the rows rotated by approximate eigenvectors.

    Their covariance is nearly diagonal, so a small variance is no longer lost beside a large one.
    """
    live, width = scaling.live, rotation.shape[1]
    matrix = np.zeros((len(scaling.scale), width))
    matrix[live] = rotation / scaling.scale[live, None]
    rotate = Projection(Centring.of_scaling(scaling), matrix, np.dtype(np.float64))
    narrow = replace(run.source, features=Features(width), density=None)
    step = replace(
        accumulating(narrow, "drop"),
        label="rotated covariance",
        fold=partial(accumulate, partial(Accumulator, width, "drop"), rotate),
        flops_per_row=width * (2 * len(matrix) + width),
        shared_bytes=3 * matrix.nbytes,
        identity=content_digest(matrix, scaling.mean),
    )
    rotated = Scaling.of(run.reduce(step), Options(center=scaling.options.center), None)
    noise = rotated.noise + rotation_noise(scaling.variances[live], rotation)
    spectrum = solve(rotated.matrix(), noise[rotated.live], scaling, graded=True)
    return replace(spectrum, vectors=rotation[:, rotated.live] @ spectrum.vectors)
