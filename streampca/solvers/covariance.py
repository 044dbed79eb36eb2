"""The covariance solver: one pass, and another where that leaves a component unresolved."""

from functools import partial

from streampca.core.kernels.dense import FastProducts
from streampca.core.linalg.eigen import SUBSET_SHARE
from streampca.core.model.model import Model
from streampca.core.model.options import Options
from streampca.core.model.scaling import Scaling
from streampca.core.stats.scatter import Scatter
from streampca.data.schema import Schema
from streampca.data.source import Source
from streampca.engine.plan import Step
from streampca.engine.run import Run
from streampca.solvers.refine import Problem, may_round, resolve, rotated_covariance
from streampca.solvers.steps import accumulating


def solving_bytes(size: int, options: Options) -> int:
    """The scatter, the matrix, and LAPACK's copies and workspace."""
    few = options.count is not None and options.count <= size // SUBSET_SHARE
    return 8 * size * size * ((3 if few else 7) + 2 * (options.missing == "mean"))


def largest_step(source: Source, options: Options) -> Step[Scatter]:
    return accumulating(source, options.missing, _leading(source, options))


def fit(run: Run, options: Options) -> tuple[Model, Scatter]:
    source = run.source

    def measure(leading: FastProducts | None) -> Problem:
        scatter = run.reduce(accumulating(source, options.missing, leading))
        return problem_of(scatter, options, source.schema)

    rotated = partial(rotated_covariance, run)
    scaling, spectrum = resolve(source, _leading(source, options), measure, rotated)
    return Model.finish(scaling, spectrum, "covariance", run.passes), scaling.scatter


def problem_of(scatter: Scatter, options: Options, schema: Schema) -> Problem:
    scaling = Scaling.of(scatter, options, schema.weights)
    return Problem(scaling, scaling.matrix, scaling.noise[scaling.live])


def _leading(source: Source, options: Options) -> FastProducts | None:
    return may_round(source, options, source.schema.width, options.standardize)
