"""Fitting: from an input to a model, by whichever solver suits it."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

from streampca.core.model.clipping import Clamp, Clipping
from streampca.core.model.options import Options
from streampca.core.model.scaling import Scaling
from streampca.data.bad_cells import named
from streampca.data.derived.kept import copied_to_scratch
from streampca.data.derived.preprocess import with_clamp
from streampca.data.derived.weights import with_row_weights
from streampca.data.memory.block_store import BlockStore
from streampca.data.options import Input, ReadOptions
from streampca.data.source import Source
from streampca.engine.progress import log
from streampca.engine.resources import Resources, require
from streampca.engine.run import Run
from streampca.errors import InputError, MemoryLimitError
from streampca.formats.opening import listed_input, open_source
from streampca.fs.digests import content_digest
from streampca.fs.outputs import OutputFile
from streampca.jobs.accumulate import already_accumulated, estimate_of_summed
from streampca.jobs.decoded_once import cut_for_good, decoded_once, gains_by_scratch
from streampca.results.model import FittedModel
from streampca.results.moments import Accumulated
from streampca.solvers import covariance
from streampca.solvers.protocol import Problem, Solution
from streampca.solvers.select import Candidate, candidates, check_solver, require_one_pass, solve
from streampca.solvers.steps import ColumnStatistics, accumulating
from streampca.store.model import write_model


def fit(
    given: Input,
    options: Options,
    resources: Resources,
    sample_weight: Any = None,
    output: OutputFile | None = None,
) -> tuple[FittedModel, Accumulated | None]:
    """Return the model of an input, and its moments if the solver made them."""
    check_solver(options)
    given = listed_input(given)
    if (moments := already_accumulated(given, options.missing, sample_weight)) is not None:
        fitted = fit_moments(moments, options, resources, passes=0)
        if output:
            write_model(fitted, output)
        return fitted, moments
    source = with_row_weights(open_source(given), sample_weight)
    if output:  # only the open source knows all the files that it must not replace
        output = output.clear_of(source.provenance.locations)
    weighted = sample_weight is not None or given.reading.weights is not None
    return fit_source(source, given.reading, options, resources, weighted, output)


def fit_source(
    source: Source,
    reading: ReadOptions,
    options: Options,
    resources: Resources,
    weighted: bool,
    output: OutputFile | None = None,
    clamp: Clamp | None = None,
) -> tuple[FittedModel, Accumulated | None]:
    """Fit a source that is already open, or what `clamp` makes of it.

    Checkpoints last until the output is written.
    """
    source.log_notes()
    run, problem = _prepare(source, reading, options, resources, weighted=weighted, clamp=clamp)
    if not source.capabilities.rereadable and not _has_solver(run, problem):
        log.info("%s must be read several times, so they are kept on scratch disk.", source.name)
        with closing(BlockStore(memory_bytes=0, use_scratch=True)) as store:
            sizing = run.plan(problem.statistics.step).sizing
            copy = replace(copied_to_scratch(source, store, sizing), notes=())
            return fit_source(copy, reading, options, resources, weighted, output, clamp)
    schema = source.schema
    with run, named(schema), _solved(run, problem, reading) as solution:
        reading = reading.remembered()
        fitted = FittedModel(model=solution.model, options=options, schema=schema, reading=reading)
        if output:
            write_model(fitted, output)
    if solution.scatter is None:
        return fitted, None
    return fitted, Accumulated(scatter=solution.scatter, schema=schema, reading=reading)


def fit_moments(
    moments: Accumulated, options: Options, resources: Resources, passes: int
) -> FittedModel:
    """Return the model of rows that are already summed.

    Raises ConvergenceError if an earlier fit summed them too coarsely for these options.
    """
    require_one_pass(options, "Summed rows")
    schema, scatter = moments.schema, moments.scatter
    needed = covariance.solving_bytes(schema.width, options)
    require(needed, resources.memory, f"Solving for {schema.width:,} features")
    if not scatter.complete:
        options = replace(options, missing=scatter.missing)
    model = covariance.solve_scatter(scatter, options, schema, passes=passes)
    return FittedModel(model=model, options=options, schema=schema, reading=moments.reading)


def estimate(given: Input, options: Options, resources: Resources) -> dict[str, Any]:
    """Return the solver, passes and memory that a fit would take, without reading any rows."""
    check_solver(options)
    if (moments := already_accumulated(given, options.missing, None)) is not None:
        require_one_pass(options, "Summed rows")
        needed = covariance.solving_bytes(moments.schema.width, options)
        options.check_shape(moments.count, moments.schema.width)
        solver = covariance.CovarianceSolver.name
        return estimate_of_summed(moments, needed, resources) | {"solver": solver}
    weighted = given.reading.weights is not None
    source = open_source(given)
    source.log_notes()
    run, problem = _prepare(source, given.reading, options, resources, weighted=weighted)
    if options.clip is not None:
        run, problem = _prepare_clipped(run, problem, given.reading, None)
    best = candidates(run, problem)[0]
    needs = best.estimate
    plan = run.estimate(needs.steps[0])
    keeping = run.keeping_plan(step=needs.steps[0], reserved_bytes=needs.solving_bytes)
    in_memory = keeping.in_memory(needs.kept_bytes)
    working = max(plan["memory"], needs.solving_bytes)
    on_scratch = needs.kept_bytes - in_memory if keeping.use_scratch else 0
    if options.clip is not None and _cuts_once(run, best) and gains_by_scratch(run):
        on_scratch = int(8 * problem.stored_values)
    return plan | {
        "memory": min(working + in_memory // keeping.processes, max(plan["memory_limit"], working)),
        "solver": best.solver.name,
        "passes": needs.passes + (options.clip is not None),
        "kept_in_memory": in_memory,
        "kept_on_scratch": on_scratch,
    }


@contextmanager
def _solved(run: Run, problem: Problem, reading: ReadOptions) -> Iterator[Solution]:
    """Give the solution of the best solver that finds one. Checkpoints last to the block's end.

    With `clip`, a pass for the bounds comes first. That solution has no scatter to go on from,
    since further rows would move the bounds.
    """
    source, options = problem.source, problem.options
    if options.clip is None:
        yield solve(run, problem, candidates(run, problem))
        return
    planned, of_capped = _prepare_clipped(run, problem, reading, None)
    best = candidates(planned, of_capped)[0]  # which refuses now what will not fit
    # Under missing="model", the scales follow from those of the filled-in rows.
    missing = "mean" if options.missing == "model" else options.missing
    with ExitStack() as stack:
        if _cuts_once(run, best):
            sizing = planned.plan(best.estimate.steps[0]).sizing
            sizing = replace(sizing, room=sizing.room // 2)  # the other half is for the capped copy
            if gains_by_scratch(run):
                source = stack.enter_context(decoded_once(source, sizing))
            else:  # cut alike, so that the place of the files changes no bit
                source = cut_for_good(source, sizing)
            run.source = source  # the same rows, so its checkpoint still holds
        scatter = run.reduce(accumulating(source, missing, diagonal=True))
        scaling = Scaling.of(scatter, options, None)
        clipping = Clipping.of(scaling, clip=options.clip, missing=options.missing)
        run, problem = _prepare_clipped(run, replace(problem, source=source), reading, clipping)
        solution = solve(stack.enter_context(run), problem, candidates(run, problem))
        model = clipping.finish(solution.model)
        yield Solution(model=replace(model, passes=model.passes + 1))


def _cuts_once(run: Run, best: Candidate) -> bool:
    """Tell whether the pass for the bounds is cut as the solver's is, so that blocks can be kept.

    Other solvers keep their own.
    """
    return best.solver.name == covariance.CovarianceSolver.name and not run.source.graph


def _prepare_clipped(
    run: Run, problem: Problem, reading: ReadOptions, clipping: Clipping | None
) -> tuple[Run, Problem]:
    """Restate a fit with `clip` as a plain fit of capped rows. Without `clipping`, only to plan."""
    source, schema = problem.source, problem.source.schema
    clamp = clipping.clamp if clipping else Clamp.idle(schema.width)
    if clipping:  # the solver must not scale again, so the scales go in as feature weights
        weights = 1.0 if schema.weights is None else schema.weights
        schema = replace(schema, weights=weights / clipping.scale)
    options = replace(problem.options, standardize=False, clip=None)
    return _prepare(
        replace(source, schema=schema),
        reading,
        options,
        run.resources,
        weighted=problem.weighted,
        clamp=clamp,
    )


def _has_solver(run: Run, problem: Problem) -> bool:
    """Tell whether any solver can take the source as it is."""
    try:
        return bool(candidates(run, problem))
    except (InputError, MemoryLimitError):
        return False


def _prepare(
    source: Source,
    reading: ReadOptions,
    options: Options,
    resources: Resources,
    *,
    weighted: bool,
    clamp: Clamp | None = None,
) -> tuple[Run, Problem]:
    """Check the options against the source's shape, and set up what a solver is given.

    With `clamp`, the solver is given the rows that have gone through it.
    """
    identity = reading.identity()
    if clamp:
        source = with_clamp(source, clamp)
        identity["clamp"] = content_digest(clamp.shift, clamp.bounds, clamp.fill)
    options.check_shape(None if weighted else source.rows, source.schema.width)
    run = Run(
        source,
        resources,
        job="fit of capped rows" if clamp else "fit",
        options=identity,
        storage_options=reading.storage_options,
    )
    problem = Problem(
        source=source,
        options=options,
        weighted=weighted,
        preprocessed=reading.preprocess is not None or clamp is not None,
        local=run.scheduler.local,
        memory=resources.memory,
        statistics=ColumnStatistics(source, options),
    )
    return run, problem
