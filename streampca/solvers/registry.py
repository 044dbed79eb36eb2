"""The solvers that can be chosen, by name."""

from streampca.errors import InputError
from streampca.solvers.covariance import CovarianceSolver
from streampca.solvers.em import EMSolver
from streampca.solvers.gram import GramSolver
from streampca.solvers.iterative.solver import IterativeSolver
from streampca.solvers.protocol import AUTO, Solver

SOLVERS: dict[str, Solver] = {}


def register_solver(solver: Solver) -> None:
    """Make a solver available under its name, and to solver="auto"."""
    if solver.name in (AUTO, *SOLVERS):
        raise InputError(f'The solver name "{solver.name}" is taken. Choose another.')
    SOLVERS[solver.name] = solver


register_solver(CovarianceSolver())
register_solver(GramSolver())
register_solver(IterativeSolver())
register_solver(EMSolver())
