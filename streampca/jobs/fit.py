"""Fitting: choosing a solver and running it."""

from dataclasses import replace
from typing import Any

from streampca.core.model import Model
from streampca.core.options import Options
from streampca.engine.progress import log
from streampca.engine.resources import Resources, require
from streampca.engine.run import Run
from streampca.errors import InputError
from streampca.io.derived import with_row_weights
from streampca.io.locations import Location
from streampca.io.opening import listed_input, open_source
from streampca.io.reading import Input
from streampca.jobs import covariance
from streampca.jobs.fitted import Fitted
from streampca.jobs.moments import Moments, already_accumulated
from streampca.jobs.steps import named


def fit(
    given: Input,
    options: Options,
    resources: Resources,
    sample_weight: Any = None,
    output: Location | None = None,
) -> tuple[Fitted, Moments | None]:
    """The model, and the moments if the solver made them. Checkpoints last until it is written."""
    given = listed_input(given)
    if (moments := already_accumulated(given, options.missing, sample_weight)) is not None:
        fitted = fit_moments(moments, options, resources, passes=0)
        if output:
            fitted.write(output)
        return fitted, moments
    with _start(given, options, resources, sample_weight) as run:
        features, reading = run.source.features, given.reading.remembered()
        with named(features):
            model, scatter = covariance.fit(run, options)
        fitted = Fitted(model, options, features, reading)
        if output:
            fitted.write(output)
    return fitted, Moments(scatter, features, reading)


def estimate(given: Input, options: Options, resources: Resources) -> dict[str, Any]:
    run = _start(given, options, resources, None)
    return run.estimate(covariance.first_step(run.source, options)) | {"solver": "covariance"}


def fit_moments(moments: Moments, options: Options, resources: Resources, passes: int) -> Fitted:
    require_covariance(options, "Summed rows")
    needed = covariance.solving_bytes(moments.features.width, options)
    require(needed, resources.memory, f"Solving for {moments.features.width:,} features")
    if not moments.scatter.complete:
        options = replace(options, missing=moments.scatter.missing)
    scatter = replace(moments.scatter, missing=options.missing)
    scaling, spectrum = covariance.solve_scatter(scatter, options, moments.features)
    model = Model.finish(scaling, spectrum, "covariance", passes)
    return Fitted(model, options, moments.features, moments.reading)


def require_covariance(options: Options, what: str) -> None:
    if options.solver not in ("auto", "covariance"):
        raise InputError(
            f'{what} cannot be read again, as solver="{options.solver}" needs. Use "auto".'
        )


def _start(given: Input, options: Options, resources: Resources, sample_weight: Any) -> Run:
    how = given.reading
    source = with_row_weights(open_source(given), sample_weight)
    for note in source.notes:
        log.info(note)
    weighted = sample_weight is not None or how.weights is not None
    options.check_shape(None if weighted else source.rows, source.features.width)
    return Run(source, resources, "fit", how.identity(), how.storage_options)
