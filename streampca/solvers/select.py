"""Which solver to use: the fastest, by a rough count of seconds, of those that fit in memory."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from streampca.core.linalg.eigen import LANCZOS_SHARE, SUBSET_SHARE
from streampca.core.linalg.krylov import block_width
from streampca.core.model.options import Options
from streampca.data.source import (
    Source,
)
from streampca.engine.plan import FLOP_RATE, READ_RATE, Step
from streampca.engine.resources import require
from streampca.engine.run import Run
from streampca.errors import InputError, MemoryLimitError
from streampca.solvers import covariance, gram, iterative
from streampca.solvers.refine import is_tight

# Up to here the covariance is never much slower, and it alone leaves moments to go on from.
_NARROW = 256
_USUAL_PASSES = 9


@dataclass(frozen=True)
class Candidate:
    solver: str
    step: Step[Any]  # the pass that needs the most memory
    solving_bytes: int
    passes: int
    seconds: float


def candidates(run: Run, options: Options, weighted: bool, by_row: bool) -> list[Candidate]:
    """Those that can do the job, best first. `by_row` says that rows are prepared as a whole."""
    source, width = run.source, run.source.schema.width
    if not source.capabilities.rereadable:
        require_covariance(options, "Batches")
    if options.solver == "iterative" and options.n_components == "mle":
        raise InputError('n_components="mle" needs every variance, which solver="iterative" lacks.')
    guessed = max(source.rows or (source.nbytes or 0) // (8 * width), 2)
    makers: dict[str, Any] = {
        "covariance": _covariance,
        "gram": partial(_gram, weighted),
        "iterative": _iterative,
    }
    if options.solver != "auto":
        names = [options.solver]
        if options.solver == "gram" and source.rows is None:
            guessed = min(guessed, width)  # a guess must not refuse it; the first pass counts them
    elif width <= _NARROW or not source.capabilities.rereadable:
        names = ["covariance"]
    else:
        few = options.n_components is not None and options.n_components != "mle"
        names = ["covariance", *["gram"] * (guessed < width), *["iterative"] * few]
    found = [makers[name](source, options, guessed) for name in names]
    # Gram would prepare every row again for each slab.
    found.sort(key=lambda option: (by_row and option.solver == "gram", option.seconds))
    fitting, refusals = [], []
    for option in found:
        try:
            what = f"{source.name}: the {option.solver} solver, for {width:,} features,"
            require(option.solving_bytes, run.resources.memory, what, _remedy(source, options))
            if len(found) > 1:
                run.check_memory(option.step)
            fitting.append(option)
        except MemoryLimitError as refusal:
            refusals.append((option.solving_bytes, refusal))
    if not fitting:
        raise min(refusals, key=lambda pair: pair[0])[1]
    return fitting


def require_covariance(options: Options, what: str) -> None:
    if options.solver not in ("auto", "covariance"):
        raise InputError(
            f'{what} cannot be read again, as solver="{options.solver}" needs. Use "auto".'
        )


def _remedy(source: Source, options: Options) -> str:
    if not source.capabilities.rereadable:
        return ", or store the data: what can be read only once cannot use the wide solvers"
    return "" if options.solver != "auto" else ", or ask for fewer components (-k)"


def _covariance(source: Source, options: Options, rows: int) -> Candidate:
    width, step = source.schema.width, covariance.largest_step(source, options)
    gain = (
        2 if source.density is None and (source.dtype.itemsize == 1 or not is_tight(source)) else 1
    )
    seconds = _reading(source) + rows * step.flops_per_row / FLOP_RATE / gain
    seconds += _solving(width, options)
    return Candidate("covariance", step, covariance.solving_bytes(width, options), 1, seconds)


def _gram(weighted: bool, source: Source, options: Options, rows: int) -> Candidate:
    width = source.schema.width
    per_cell = (
        3e-9 + (rows / (1 if is_tight(source) else 2) + 2 * (options.count or rows)) / FLOP_RATE
    )
    passes = 2 if gram.scales_slabs(source, options, weighted) else 3 + weighted
    seconds = passes * _reading(source) + rows * width * per_cell + _solving(rows, options)
    step = gram.largest_step(source, rows)
    return Candidate("gram", step, gram.solving_bytes(rows, width, options), passes, seconds)


def _iterative(source: Source, options: Options, rows: int) -> Candidate:
    width, fraction = source.schema.width, isinstance(options.n_components, float)
    count = options.count or (iterative.FIRST_GUESS if fraction else min(rows, width))
    block = block_width(count, width)
    step = iterative.largest_step(source, block)
    orthogonalising = 120 * width * block**2 / FLOP_RATE + (6 * block) ** 3 * 2e-10
    gain = 1.8 if iterative.starts_in_float32(source, options) else 1
    each = _reading(source) + rows * step.flops_per_row / FLOP_RATE / gain + orthogonalising + 3e-3
    passes = _USUAL_PASSES * (8 if fraction else 1)  # a fraction may turn out to be many
    return Candidate(
        "iterative", step, iterative.solving_bytes(width, count), passes, passes * each
    )


def _reading(source: Source) -> float:
    if source.capabilities.in_memory:
        return 0.0
    slow = source.provenance.remote or source.rows is None or source.graph
    return (source.nbytes or 0) / READ_RATE * (5 if slow else 1)


def _solving(size: int, options: Options) -> float:
    """Handling the matrix, and the eigensolver that `leading_pairs` would pick."""
    count = options.count or size
    if count <= size // LANCZOS_SHARE:
        return size**2 * (2e-8 + 3e-10 * (4 * count + 60))
    return size**2 * 2e-8 + size**3 * (8e-11 if count <= size // SUBSET_SHARE else 2e-10)
