"""The solver for missing="model": EM on the observed cells, from the fit with the gaps filled."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streampca.core.kernels.protocol import CELL_COST
from streampca.core.linalg.blas import one_blas_thread
from streampca.core.model.model import Model
from streampca.core.observed import anderson
from streampca.core.observed.census import Census
from streampca.core.observed.em import Expected, Factors, expect, expected_bytes, maximise
from streampca.core.observed.frame import Frame
from streampca.core.observed.small_systems import batch_length
from streampca.core.tiles import Array, Buffer, Shift, cached_rows, densify
from streampca.data.source import Part, Source
from streampca.engine.plan import FLOP_RATE, Step, unbound
from streampca.engine.run import Run
from streampca.errors import ConvergenceError, InputError
from streampca.fs.digests import content_digest
from streampca.solvers import costs
from streampca.solvers.protocol import AUTO, Estimate, Problem, Solution
from streampca.solvers.steps import ColumnStatistics, blocks

MOST_PASSES = 500
# It stops when a step moves the model by less than this share of its standard deviations.
TOLERANCE = 1e-5
# With a clear gap after the last component: the start, the census, and the steps.
_USUAL_PASSES = 10
# Operations for each row and cube of the factors, in systems too small for BLAS.
_SYSTEM_COST = 40
# Tiles held at once: the values, the marks, the residuals, and a copy of some rows or columns.
_TILES_HELD = 5
# Of the size of a batch of systems: their matrices, factors, inverses and products.
_BATCHES_HELD = 4
# Beside those that the acceleration holds: the start, two guesses, their axes and their steps.
_GUESSES_HELD = 12
# The products of one group of pairs of factors, and what they are made from.
_GROUP_BYTES = 8 << 20


class EMSolver:
    """Fits probabilistic PCA to the observed cells. Each step is one pass."""

    name = "em"
    needs_rereading = True
    missing: Sequence[str] = ("model",)

    def estimate(self, problem: Problem) -> Estimate:
        """Return the cost of the steps. The start chooses its own solver when it is made."""
        source, count = problem.source, problem.options.count or 1
        step = _step(problem, count)
        multiplying = problem.likely_rows * step.flops_per_row / FLOP_RATE
        return Estimate(
            seconds=_USUAL_PASSES * (costs.reading_seconds(problem) + multiplying),
            passes=_USUAL_PASSES,
            steps=[step, problem.statistics.step],
            solving_bytes=_guesses_bytes(source, count) + step.summary_bytes,
            kept_bytes=0 if source.capabilities.in_memory else source.nbytes or 0,
        )

    def fit(self, run: Run, problem: Problem) -> Solution:
        """Return the model. Without gaps, that is the plain fit."""
        start = _with_gaps_filled(run, problem)
        if not (start.cells_filled and start.total_variance):
            return Solution(model=start)
        options = problem.options
        step = _step(problem, options.count or 1)
        rows = _Rows(live=start.column_variance > 0, length=step.block_rows)
        counting = step.with_fold(
            label="observed cells",
            fold=partial(_count, rows),
            summary=Census,
            identity={"pass": "census", "given": content_digest(rows.live)},
        )
        with run.keeping_blocks(step=step), one_blas_thread():
            census = run.reduce(counting)
            if census.complete:  # the gaps are all in features that do not vary
                return Solution(model=replace(start, passes=run.passes))
            _check_enough(problem, census, rows.live)
            frame = Frame.of(start, census, options, problem.source.schema.weights)
            model = _converge(run, step, rows, frame)
        return Solution(model=replace(model, solver=self.name, passes=run.passes))


def _with_gaps_filled(run: Run, problem: Problem) -> Model:
    """Return the fit under missing="mean", by the solver that is named or else the best."""
    # Imported here because the registry, from which they choose, imports this module.
    from streampca.solvers.select import candidates, solve

    solver = AUTO if problem.options.solver == EMSolver.name else problem.options.solver
    options = replace(problem.options, missing="mean", solver=solver)
    filled = replace(problem, options=options, statistics=ColumnStatistics(problem.source, options))
    return solve(run, filled, candidates(run, filled)).model


def _check_enough(problem: Problem, census: Census, live: Array) -> None:
    """Refuse what the observed cells cannot settle."""
    options, source = problem.options, problem.source
    if options.count is None:
        raise InputError(
            f'{source.name} has gaps, and missing="model" then needs a count for n_components '
            f"(-k), not {options.n_components!r}: what it expects in a gap depends on the count. "
            'Give one, such as the count that missing="mean" suggests.'
        )
    if census.groups.any():
        features = np.flatnonzero(live)[[0, int(np.argmax(census.groups > 0))]]
        first, other = (source.schema.describe(int(feature)) for feature in features)
        raise InputError(
            f"{source.name}: the features fall into {len(np.unique(census.groups)):,} groups that "
            f"are never observed in the same row, such as those of column {first} and column "
            f'{other}. missing="model" cannot tell how they vary together. Fit each group alone.'
        )
    determined = partial(census.determines, center=options.center)
    if not determined(options.count):
        most = bisect_left(range(1, options.count), True, key=lambda count: not determined(count))
        remedy = f"Ask for {most} or fewer" if most else 'Use missing="mean"'
        raise InputError(
            f'n_components={options.count} (-k) is too large for missing="model": the '
            f"{census.feature_cells.sum():,} observed cells of {source.name} would be fitted "
            f"exactly, whatever the gaps hold. {remedy}."
        )


def _converge(run: Run, step: Step[Expected], rows: "_Rows", frame: Frame) -> Model:
    """Take steps until one moves the model by less than the tolerance."""
    factors, mixer = frame.first_guess(), anderson.Anderson()
    weights = frame.weights_of(factors)
    for _ in range(MOST_PASSES):
        given = content_digest(factors.vector, frame.origin, frame.multiplier)
        scaled = _Scaled(
            shift=frame.origin, multiplier=frame.multiplier, offset=factors.offset, rows=rows
        )
        fold = partial(_expect, scaled, factors.upright, factors.noise)
        sums = run.reduce(replace(step, fold=fold, identity={"pass": "em", "given": given}))
        better = maximise(factors, sums, frame.census, center=frame.center)
        change = frame.change(factors, better)
        if change < TOLERANCE:
            return frame.model(better, sums)
        del sums
        vector = mixer.next_point(factors.vector, better.vector, weights)
        factors = Factors.from_vector(vector, len(factors.offset))
    raise ConvergenceError(
        f'missing="model" did not converge in {MOST_PASSES} passes: the last one moved the model '
        f"by {change:.2g} of its standard deviations, and it stops below {TOLERANCE:g}. The "
        "observed cells say too little about the weakest components. Ask for fewer (-k), or "
        "exclude the features that are seldom observed."
    )


def _step(problem: Problem, count: int) -> Step[Expected]:
    """Return the pass of one step, still without its fold."""
    source, width = problem.source, problem.source.schema.width
    tile_rows = min(cached_rows(width), batch_length(count))
    held_rows, summary_bytes = (
        min(tile_rows, source.rows or tile_rows),
        expected_bytes(count, width),
    )
    tile_bytes = 8 * held_rows * (_TILES_HELD * width + _BATCHES_HELD * (count + 1) ** 2)
    shared_bytes = 2 * 8 * width * (count + 3)  # the guess, and its copy on the way to a task
    return Step(
        label="fit to the observed cells",
        fold=unbound,
        summary=Expected,
        summary_bytes=summary_bytes,
        work_bytes=2 * summary_bytes + tile_bytes + min(_GROUP_BYTES, 2 * summary_bytes),
        flops_per_row=width * (4 * CELL_COST + 2 * (count + 2) ** 2) + _SYSTEM_COST * count**3,
        block_rows=tile_rows,
        shared_bytes=shared_bytes + (_guesses_bytes(source, count) if problem.local else 0),
    )


def _guesses_bytes(source: Source, count: int) -> int:
    """Return what this process holds from one pass to the next."""
    return 8 * source.schema.width * (count + 1) * (2 * anderson.DEPTH + _GUESSES_HELD)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Rows:
    """Cuts blocks into dense tiles of the features that vary and the rows that have weight."""

    live: Array
    length: int

    def tiles(self, parts: Sequence[Part]) -> Iterator[tuple[Array, Array | None]]:
        """Yield the stored values of each tile, and its weights."""
        every_feature = self.live.all()
        for whole in blocks(parts):
            for block in whole.split(self.length):
                values, weights = densify(block.values), block.weights
                if weights is not None and not weights.all():  # such a row may hold anything
                    values, weights = values[weights > 0], weights[weights > 0]
                if len(values):
                    yield values if every_feature else values.compress(self.live, axis=1), weights


@dataclass(frozen=True, eq=False, kw_only=True)
class _Scaled:
    """Centres and scales the tiles as one guess has it."""

    rows: _Rows
    shift: Array
    multiplier: Array
    offset: Array

    def tiles(self, parts: Sequence[Part]) -> Iterator[tuple[Array, Array | None]]:
        """Yield each tile, which lasts until the next, and its weights."""
        shift, buffer = Shift(self.shift), Buffer()
        for values, weights in self.rows.tiles(parts):
            scaled = shift.subtract(values, buffer)
            scaled *= self.multiplier
            scaled -= self.offset
            yield scaled, weights


def _count(rows: _Rows, parts: Sequence[Part]) -> Census:
    census = Census.nothing(int(np.count_nonzero(rows.live)))
    for values, weights in rows.tiles(parts):
        census = census.with_rows(~np.isnan(values), weights)
    return census


def _expect(scaled: _Scaled, loadings: Array, noise: float, parts: Sequence[Part]) -> Expected:
    return expect(loadings, noise, scaled.tiles(parts))
