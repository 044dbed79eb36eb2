"""A solver and a kernel can be added from outside the package, with one registration each."""

from math import inf

import numpy as np
import pytest
from distributed import Client

from streampca import PCA, StreamPCAError
from streampca.core.kernels import registry as kernels
from streampca.core.model.model import Model
from streampca.core.model.spectrum import solve
from streampca.core.stats.scatter import Scatter
from streampca.engine.plan import Step
from streampca.errors import ConvergenceError
from streampca.solvers import registry as solvers
from streampca.solvers.protocol import Estimate, Solution
from streampca.solvers.steps import Stacked, blocks
from tests.reference import assert_right, correlated, save_zarr

X = correlated()


@pytest.fixture(autouse=True)
def _registries_restored():
    solvers_before, kernels_before = dict(solvers.SOLVERS), list(kernels.KERNELS)
    yield
    solvers.SOLVERS.clear()
    solvers.SOLVERS.update(solvers_before)
    kernels.KERNELS[:] = kernels_before


def all_rows(parts):
    return Stacked(rows=np.vstack([block.values.copy() for block in blocks(parts)]))


class InMemorySolver:
    """Brings every row to the client."""

    name = "in memory"
    needs_rereading = True
    missing = ("error",)

    def __init__(self, seconds):
        self._seconds = seconds

    def estimate(self, problem):
        nbytes = problem.source.nbytes
        return Estimate(
            seconds=self._seconds, passes=2, steps=[self._step(problem)], solving_bytes=3 * nbytes
        )

    def fit(self, run, problem):
        scaling = problem.statistics.scaling(run)
        rows = run.reduce(self._step(problem)).rows
        spectrum = solve(np.cov((rows / scaling.scale).T), scaling.noise, scaling)
        return Solution(model=Model.finish(scaling, spectrum, solver=self.name, passes=run.passes))

    def _step(self, problem):
        return Step(
            label="all rows",
            fold=all_rows,
            summary=Stacked,
            summary_bytes=problem.source.nbytes,
            work_bytes=problem.source.nbytes,
            flops_per_row=0,
            block_rows=100,
        )


class QuittingSolver(InMemorySolver):
    def fit(self, run, problem):
        raise ConvergenceError("It gives up.")


def test_a_registered_solver_is_found_by_name(cli, cluster):
    solvers.register_solver(InMemorySolver(seconds=1e9))
    stored = save_zarr("x.zarr", X)
    with Client(cluster):
        pca = PCA(3, solver="in memory").fit(stored)
    assert_right(pca, X)
    assert (pca.solver_, pca.n_passes_) == ("in memory", 2)
    planned = cli("fit", stored, "-o", "m.npz", "--solver", "in memory", "--dry-run")
    assert "Solver: in memory" in planned.output
    assert PCA(3).fit(X).solver_ == "covariance"


def test_auto_goes_by_what_a_solver_says_of_itself():
    solvers.register_solver(InMemorySolver(seconds=0))
    assert PCA(3).fit(X).solver_ == "in memory"
    assert PCA(3, missing="mean").fit(X).solver_ == "covariance"
    assert PCA(3).fit(iter([X])).solver_ == "covariance"
    with pytest.raises(StreamPCAError, match='cannot fit .* missing="mean"'):
        PCA(3, missing="mean", solver="in memory").fit(X)
    with pytest.raises(StreamPCAError, match="cannot be read again"):
        PCA(3, solver="in memory").partial_fit(X)


def test_a_solver_that_gives_up_is_followed_by_the_next():
    solvers.register_solver(QuittingSolver(seconds=0))
    assert PCA(3).fit(X).solver_ == "covariance"


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_an_unknown_solver_is_refused_with_the_names(method):
    solvers.register_solver(InMemorySolver(seconds=0))
    with pytest.raises(StreamPCAError, match='"auto", .* "iterative", .*"in memory", not .svd.'):
        getattr(PCA(solver="svd"), method)(X)
    with pytest.raises(StreamPCAError, match="taken"):
        solvers.register_solver(InMemorySolver(seconds=0))


class DoublingKernel:
    """Sums int16 rows as if they were twice as large, so that its work shows in the result."""

    def __init__(self, wanted, *, dtype, weighted):
        self._scatter = None

    @staticmethod
    def cost(wanted, kind):
        return 1 if kind.dtype == np.int16 and not wanted.diagonal else inf

    @staticmethod
    def memory(wanted, rows):
        return wanted.tile_bytes(rows)

    @property
    def full(self):
        return self._scatter is not None

    def add(self, rows, start):
        values, weights = rows.tile(start, 50)
        if weights is not None:
            return 0
        values = 2.0 * values
        mean = values.mean(axis=0)
        products = (values - mean).T @ (values - mean)
        self._scatter = Scatter.of_complete(
            weight=len(values),
            rows=len(values),
            mean=(mean, np.zeros_like(mean)),
            products=products,
            noise=1e-14 * products.diagonal(),
        )
        return len(values)

    def drain(self):
        scatter, self._scatter = self._scatter, None
        return scatter


def test_a_registered_kernel_gets_the_rows_that_it_takes_here_and_on_workers(cluster):
    kernels.register_kernel(DoublingKernel)
    whole = (100 * X).astype(np.int16)
    assert_right(PCA(3).fit(whole), 2 * whole)
    assert_right(PCA(3).fit(X), X)
    assert_right(PCA(3).fit(whole, sample_weight=np.full(len(X), 2)), whole.repeat(2, axis=0))
    with Client(cluster):
        assert_right(PCA(3).fit(save_zarr("x.zarr", whole)), 2 * whole)
