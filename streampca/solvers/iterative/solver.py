"""The course of an iterative fit: a search in float32, its check in float64, and the spectrum."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import inf

import numpy as np

from streampca.core.linalg.blas import one_blas_thread
from streampca.core.linalg.lanczos import TELLING_PASSES, Ritz, Search, watched
from streampca.core.model.model import Model
from streampca.core.model.scaling import Scaling
from streampca.core.model.spectrum import LOOSE_DOWN_TO, Spectrum, count_for_fraction, how_many
from streampca.core.tiles import Array
from streampca.engine.resources import require
from streampca.engine.run import Run
from streampca.errors import ConvergenceError, InputError
from streampca.solvers import costs
from streampca.solvers.iterative.operators import Operator, operator_of
from streampca.solvers.iterative.plan import FIRST_COUNT, IterationPlan
from streampca.solvers.protocol import Estimate, Problem, Solution
from streampca.solvers.refine import rotated_covariance, solve_rotated

MOST_PASSES = 1000
# However hopeful, it gives way once it has taken this many times as long as the next solver would.
_PATIENCE = 2
# Below the first fraction of the largest variance, values need a rotated pass. Below the second,
# residuals no longer show that the vectors are the right ones.
_WEAK, _UNSEEN = 1e-7, 1e-10
# Below this fraction of the largest, float32 tells too little of a variance and those after it.
_WEAK_IN_FLOAT32 = 1e-5


class IterativeSolver:
    """Finds the leading components by block Lanczos iteration, without any square matrix."""

    name = "iterative"
    needs_rereading = True
    missing: Sequence[str] = ("error", "drop", "mean")

    def estimate(self, problem: Problem) -> Estimate | None:
        """Return its cost. The automatic choice gets it only for some of many components."""
        wanted, width = problem.options.n_components, problem.source.schema.width
        if problem.automatic and (width <= costs.NARROW_WIDTH or wanted in (None, "mle")):
            return None
        if wanted == "mle":
            raise InputError(
                'n_components="mle" needs every variance, which solver="iterative" lacks.'
            )
        plan = IterationPlan.of(problem, problem.memory)
        step = plan.step(plan.first_count)
        return Estimate(
            seconds=plan.seconds(),
            passes=plan.passes(),
            steps=[step] if plan.on_rows else [step, problem.statistics.step],
            solving_bytes=plan.solving_bytes(plan.first_count),
            kept_bytes=int(plan.kept_bytes) if plan.keeps_copies else 0,
        )

    def fit(self, run: Run, problem: Problem) -> Solution:
        """Return the model, or raise ConvergenceError."""
        plan = IterationPlan.of(problem, run.decided("iteration memory", problem.memory))
        # BLAS threads would spin after each product between passes, and slow the next pass.
        with one_blas_thread(), operator_of(run, plan) as operator:
            scaling, ritz = operator.scaling, None
            if len(scaling.live):
                ritz = _Iteration(plan, operator).converge()
                # A search that spans the rows gives more vectors than there is room to convert.
                most = watched(ritz.count, operator.size) if plan.on_rows else None
                components = operator.components(ritz.vectors[:, :most])
        spectrum = _spectrum(run, scaling, ritz, components) if ritz else Spectrum.empty(scaling)
        return Solution(model=Model.finish(scaling, spectrum, solver=self.name, passes=run.passes))


class _Iteration:
    """The searches of one fit, and what they have cost so far."""

    def __init__(self, plan: IterationPlan, operator: Operator) -> None:
        self._plan, self._operator = plan, operator
        self._count = self._most_count = plan.first_count
        self._passes = 0
        # By the plan's estimates, since a measured time would make results differ between runs.
        self._seconds = self._pass_seconds = 0.0
        self._least_count = 0  # that a fraction of the variance will need, once that shows

    def converge(self) -> Ritz:
        """Iterate until the wanted pairs have settled in float64."""
        in_float64 = self._search(np.float64)
        if self._plan.search_dtype is np.float32 and self._operator.gains_from_float32():
            rough = self._settled(self._search(np.float32).from_random_start())
            if rough.values[-1] > _WEAK_IN_FLOAT32 * rough.values[0]:
                return self._settled(in_float64.from_answer(rough))
        return self._settled(in_float64.from_random_start())

    def _search(self, dtype: type) -> Search:
        return Search(
            apply=partial(self._apply, dtype),
            size=self._operator.size,
            dtype=dtype,
            how_many=self._how_many,
            block_for=self._plan.block_for,
            may_go_on=self._may_go_on,
        )

    def _settled(self, ritz: Ritz) -> Ritz:
        if not ritz.settled:
            raise ConvergenceError(
                f"The iterative solver did not converge in {self._passes} passes: the variances "
                "near the last component are too alike. Ask for another number of components, or "
                'give solver="covariance" or "gram" enough memory.'
            )
        return ritz

    def _apply(self, dtype: type, vectors: Array) -> Array:
        self._pass_seconds = self._plan.pass_seconds(self._count, vectors.shape[1], dtype)
        self._seconds += self._pass_seconds
        self._passes += 1
        return self._operator.apply(vectors, dtype)

    def _may_go_on(self, passes_to_come: float) -> bool:
        """Say whether more passes are better than turning to the next solver."""
        fallback = self._plan.problem.fallback_seconds or inf
        to_come = passes_to_come * self._pass_seconds
        if self._least_count:
            to_come = max(to_come, self._plan.search_seconds(max(self._least_count, self._count)))
        is_slower = to_come > fallback or self._seconds > _PATIENCE * fallback
        return self._passes < MOST_PASSES and not is_slower

    def _how_many(self, shares: Array) -> int:
        """Return the count to aim for, given the values so far, if there is memory for it.

        Ritz values are too low, so the count for a fraction falls as they settle.
        """
        scaling, problem = self._operator.scaling, self._plan.problem
        wanted = problem.options.n_components
        count = how_many(np.maximum(shares, 0.0) * scaling.variances.sum(), scaling)
        if isinstance(wanted, float) and count_for_fraction(shares, wanted) > len(shares):
            count = min(max(len(shares), FIRST_COUNT), scaling.most_components)
            if self._passes >= TELLING_PASSES and len(shares):
                self._least_count = min(_least_count(shares, wanted), self._operator.size)
        if count > self._most_count:
            require(
                self._plan.solving_bytes(count),
                problem.memory,
                f"Iterating for {count:,} components of {len(scaling.live):,} features",
                ", or ask for fewer",
            )
            self._most_count, self._operator.step = count, self._plan.step(count)
        self._count = count
        return count


def _least_count(shares: Array, fraction: float) -> int:
    """Return the count that reaches the fraction if the values fall no further than is known."""
    known = shares[: max(len(shares) // TELLING_PASSES, 1)]  # the others are still far too low
    return len(known) + int((fraction - known.sum()) / max(known[-1], _UNSEEN))


def _spectrum(run: Run, scaling: Scaling, ritz: Ritz, components: Array) -> Spectrum:
    """Return the settled pairs as a spectrum, after one more pass if some are weak."""
    total = float(scaling.variances.sum())
    values = ritz.values[: components.shape[1]] * total
    values[scaling.most_rank :] = 0.0
    count = how_many(values, scaling)
    judged = min(count, scaling.most_rank)
    spectrum = Spectrum(
        values=values,
        vectors=components,
        errors=np.zeros(len(values)),
        count=count,
        judged=judged,
        residual=(0.0, 0.0, 0.0),
    )
    if values[judged - 1] < _WEAK * values[0]:
        spectrum = _resolve_weak(run, scaling, components, judged)
    discarded = max(1 - float(spectrum.values[:count].sum()) / total, 0.0)
    return replace(spectrum, residual=(discarded, ritz.discarded_squares(), np.nan))


def _resolve_weak(run: Run, scaling: Scaling, vectors: Array, judged: int) -> Spectrum:
    """Measure the variances along the vectors, and refuse any that are too weak to trust."""
    size, block = vectors.shape
    rotated = rotated_covariance(run, scaling, vectors)
    variances = scaling.variances[scaling.live]
    spectrum = solve_rotated(rotated, scaling, rotation=vectors, variances=variances)
    relative = spectrum.values[:judged] / spectrum.values[0]
    doubtful = (relative < _UNSEEN) & (relative > LOOSE_DOWN_TO / size)
    if doubtful.any() and block < size:
        raise ConvergenceError(
            f"Only {np.argmax(doubtful)} components have more than {_UNSEEN:g} of the largest "
            "variance, and the iterative solver cannot resolve weaker ones. Ask for that many, "
            'or give solver="covariance" or "gram" enough memory.'
        )
    return spectrum
