"""Fitting: from an input to a model, by whichever solver suits it."""

from dataclasses import replace
from functools import cache
from typing import Any

from streampca.core.model.model import Model
from streampca.core.model.options import Options
from streampca.core.model.scaling import Scaling
from streampca.core.stats.scatter import Scatter
from streampca.data.bad_cells import named
from streampca.data.derived.weights import with_row_weights
from streampca.data.options import Input, ReadOptions
from streampca.data.source import Source
from streampca.engine.progress import log
from streampca.engine.resources import Resources, require
from streampca.engine.run import Run
from streampca.errors import ConvergenceError, MemoryLimitError
from streampca.formats.opening import listed_input, open_source
from streampca.fs.outputs import OutputFile
from streampca.jobs.accumulate import already_accumulated, estimate_of_summed
from streampca.results.model import FittedModel
from streampca.results.moments import Accumulated
from streampca.solvers import covariance, gram, iterative
from streampca.solvers.select import Candidate, candidates, require_covariance
from streampca.solvers.steps import accumulating
from streampca.store.model import write_model


def fit(
    given: Input,
    options: Options,
    resources: Resources,
    sample_weight: Any = None,
    output: OutputFile | None = None,
) -> tuple[FittedModel, Accumulated | None]:
    """The model, and the moments if the solver made them. Checkpoints last until it is written."""
    given = listed_input(given)
    if (moments := already_accumulated(given, options.missing, sample_weight)) is not None:
        fitted = fit_moments(moments, options, resources, passes=0)
        if output:
            write_model(fitted, output)
        return fitted, moments
    source = with_row_weights(open_source(given), sample_weight)
    output = output and output.clear_of(source.provenance.locations)
    weighted = sample_weight is not None or given.reading.weights is not None
    return fit_source(source, given.reading, options, resources, weighted, output)


def fit_source(
    source: Source,
    reading: ReadOptions,
    options: Options,
    resources: Resources,
    weighted: bool,
    output: OutputFile | None = None,
) -> tuple[FittedModel, Accumulated | None]:
    run, choices = _start(source, reading, options, resources, weighted)
    schema, reading = source.schema, reading.remembered()
    with run, named(schema):
        model, scatter = _solve(run, options, choices, weighted)
        fitted = FittedModel(model, options, schema, reading)
        if output:
            write_model(fitted, output)
    return fitted, None if scatter is None else Accumulated(
        scatter=scatter, schema=schema, reading=reading
    )


def estimate(given: Input, options: Options, resources: Resources) -> dict[str, Any]:
    if (moments := already_accumulated(given, options.missing, None)) is not None:
        needed = covariance.solving_bytes(moments.schema.width, options)
        options.check_shape(moments.count, moments.schema.width)
        return estimate_of_summed(moments, needed, resources) | {"solver": "covariance"}
    reading = given.reading
    run, (best, *_) = _start(
        open_source(given), reading, options, resources, reading.weights is not None
    )
    plan = run.estimate(best.step)
    memory = {"memory": max(plan["memory"], best.solving_bytes)}
    return plan | memory | {"solver": best.solver, "passes": best.passes}


def fit_moments(
    moments: Accumulated, options: Options, resources: Resources, passes: int
) -> FittedModel:
    require_covariance(options, "Summed rows")
    needed = covariance.solving_bytes(moments.schema.width, options)
    require(needed, resources.memory, f"Solving for {moments.schema.width:,} features")
    if not moments.scatter.complete:
        options = replace(options, missing=moments.scatter.missing)
    problem = covariance.problem_of(moments.scatter, options, moments.schema)
    model = Model.finish(problem.scaling, problem.solve(), "covariance", passes)
    return FittedModel(model, options, moments.schema, moments.reading)


def _start(
    source: Source, reading: ReadOptions, options: Options, resources: Resources, weighted: bool
) -> tuple[Run, list[Candidate]]:
    source.log_notes()
    options.check_shape(None if weighted else source.rows, source.schema.width)
    run = Run(source, resources, "fit", reading.identity(), reading.storage_options)
    return run, candidates(run, options, weighted, reading.preprocess is not None)


def _solve(
    run: Run, options: Options, choices: list[Candidate], weighted: bool
) -> tuple[Model, Scatter | None]:
    statistics = accumulating(run.source, options.missing, diagonal=True)

    @cache
    def scaling() -> Scaling:
        return Scaling.of(run.reduce(statistics), options, run.source.schema.weights)

    choices = sorted(choices, key=lambda choice: not run.has_begun(choice.step))
    for choice, fallback in zip(choices, [*choices[1:], None], strict=True):
        if choice.solver == "covariance":
            return covariance.fit(run, options)
        try:
            if choice.solver == "gram":
                # Statistics that are at hand, from this run or a checkpoint, are not found again.
                at_hand = run.passes or run.has_begun(statistics)
                needed = at_hand or not gram.scales_slabs(run.source, options, weighted)
                return gram.fit(run, options, scaling() if needed else None, weighted), None
            # A flat spectrum takes many passes. Stop when the next solver would have been done.
            passes = None
            if fallback:
                passes = int(1.5 * choice.passes * fallback.seconds / choice.seconds)
                passes = min(max(passes, 2), iterative.MOST_PASSES)
            return iterative.fit(run, options, scaling(), passes), None
        except (ConvergenceError, MemoryLimitError):
            if fallback is None:
                raise
            log.info("The %s solver gives way to the %s solver.", choice.solver, fallback.solver)
    raise AssertionError("the last choice returns or raises")
