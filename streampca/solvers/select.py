"""Which solver to use: the fastest, by its own estimate, of those that fit in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from streampca.core.model.options import Options, check_choice, check_summable
from streampca.engine.progress import log
from streampca.engine.resources import require
from streampca.engine.run import Run
from streampca.errors import ConvergenceError, InputError, MemoryLimitError
from streampca.solvers.protocol import AUTO, Estimate, Problem, Solution, Solver
from streampca.solvers.registry import SOLVERS


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A solver that offers itself for a problem, with its estimate."""

    solver: Solver
    estimate: Estimate


def check_solver(options: Options) -> None:
    """Refuse the name of a solver that is not registered."""
    check_choice("solver", options.solver, [AUTO, *SOLVERS])


def require_one_pass(options: Options, what: str) -> None:
    """Refuse a solver that would read `what` a second time."""
    check_solver(options)
    check_summable(options.missing, what)
    if options.clip is not None:
        raise InputError(
            f"{what} cannot be used with clip (--clip), which needs the means and scales of all "
            "the rows before it sums any. Give all the rows to fit, or leave out clip."
        )
    if options.solver != AUTO and SOLVERS[options.solver].needs_rereading:
        raise InputError(
            f'{what} cannot be read again, as solver="{options.solver}" needs. Use "auto".'
        )


def candidates(run: Run, problem: Problem) -> list[Candidate]:
    """Return the solvers that can do the job within the memory limit, the best first."""
    offers = []
    for solver in _eligible(problem):
        if estimate := solver.estimate(problem):
            offers.append(Candidate(solver=solver, estimate=estimate))
    if not offers:
        raise InputError(
            f'solver="{problem.options.solver}" cannot fit {problem.source.name} with '
            f'missing="{problem.options.missing}" and these options. Choose another solver.'
        )
    offers.sort(key=lambda offer: offer.estimate.seconds)
    fitting = [offer for offer in offers if _fits(run, offer.estimate, alone=len(offers) == 1)]
    if not fitting:
        _refuse_for_memory(run, problem, offers)
    return fitting


def solve(run: Run, problem: Problem, choices: Sequence[Candidate]) -> Solution:
    """Fit with the first of the candidates, and with the next whenever one gives up."""
    # A resumed fit keeps the order of the interrupted one, whatever the memory limit is now.
    names = [choice.solver.name for choice in choices]
    order = [*run.decided("solvers", names), *names]
    choices = sorted(choices, key=lambda choice: order.index(choice.solver.name))
    for choice, fallback in pairwise(choices):
        try:
            attempt = replace(problem, fallback_seconds=fallback.estimate.seconds)
            return choice.solver.fit(run, attempt)
        except (ConvergenceError, MemoryLimitError):
            log.info(
                "The %s solver gives way to the %s solver.",
                choice.solver.name,
                fallback.solver.name,
            )
    return choices[-1].solver.fit(run, problem)


def _eligible(problem: Problem) -> list[Solver]:
    """Return the solvers that the options and the kind of input allow."""
    options, rereadable = problem.options, problem.source.capabilities.rereadable
    if rereadable:
        check_solver(options)
    else:
        require_one_pass(options, "Batches")
    name = options.solver
    if options.missing == "model" and name != AUTO and "model" not in SOLVERS[name].missing:
        name = AUTO  # the one that is named only finds the start
    return [
        solver
        for solver in SOLVERS.values()
        if name in (AUTO, solver.name)
        and options.missing in solver.missing
        and (rereadable or not solver.needs_rereading)
    ]


def _fits(run: Run, estimate: Estimate, *, alone: bool) -> bool:
    """Say whether a solver's passes, and its work between them, are within the limit."""
    if estimate.solving_bytes > run.resources.memory:
        return False
    # With nothing to choose, a single step is checked when it runs, and need not be cut twice.
    if (alone and len(estimate.steps) == 1) or not run.source.capabilities.rereadable:
        return True
    try:
        for step in estimate.steps:
            run.check_memory(step)
    except MemoryLimitError:
        return False
    return True


def _refuse_for_memory(run: Run, problem: Problem, offers: Sequence[Candidate]) -> None:
    """Raise MemoryLimitError with the least limit at which one of the solvers would fit."""
    limit = min(run.resources.memory, run.scheduler.memory)
    needs = [_limit_that_is_enough(run, offer.estimate, limit) for offer in offers]
    needed = min(needs)
    offer, source = offers[needs.index(needed)], problem.source
    what = f"{source.name}: the {offer.solver.name} solver, for {source.schema.width:,} features,"
    require(needed, limit, what, _remedy(problem, offer.estimate, needed))


def _limit_that_is_enough(run: Run, estimate: Estimate, limit: int) -> int:
    needed = max(estimate.solving_bytes, limit + 1)
    for step in reversed(estimate.steps):
        needed = run.plan(step).limit_that_is_enough(needed)
    return needed


def _remedy(problem: Problem, estimate: Estimate, needed: int) -> str:
    """Word what else the user could do than raise the limit."""
    solver_bytes = estimate.solving_bytes + max(step.work_bytes for step in estimate.steps)
    if needed > 2 * solver_bytes:  # most of it is for reading
        return ", or store the data in smaller chunks"
    return ", or ask for fewer components (-k)" if problem.automatic else ""
