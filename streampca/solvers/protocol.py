"""What a solver is: something that can estimate its own cost for a problem, and then fit it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from streampca.core.model.model import Model
from streampca.core.model.options import Options
from streampca.core.stats.scatter import Scatter
from streampca.data.source import Source
from streampca.engine.plan import Step
from streampca.engine.run import Run
from streampca.solvers.steps import ColumnStatistics

AUTO = "auto"


@dataclass(frozen=True, kw_only=True)
class Problem:
    """One fit: the data, what is asked of it, and what the solvers that try it share."""

    source: Source
    options: Options
    weighted: bool  # whether the rows have weights
    preprocessed: bool  # whether the values go through a `preprocess`
    local: bool  # whether the passes run in this process, and so share its memory
    memory: int  # the limit in bytes
    statistics: ColumnStatistics
    # The estimate of the solver that takes over if this one gives up. None if there is none.
    fallback_seconds: float | None = None

    @property
    def automatic(self) -> bool:
        """Whether the user left the choice of solver open."""
        return self.options.solver == AUTO

    @property
    def every_row_counts(self) -> bool:
        """Whether a known number of rows all count alike. A slab can then find its own means."""
        all_alike = not self.weighted and self.options.missing != "drop"
        return all_alike and self.source.rows is not None

    @property
    def stored_values(self) -> float:
        """The likely number of cells, or of entries if the input is sparse."""
        share = 1.0 if self.source.density is None else self.source.density
        return self.likely_rows * self.source.schema.width * share

    @property
    def likely_rows(self) -> int:
        """The number of rows, or a guess from the size of the input."""
        source = self.source
        return max(source.rows or (source.nbytes or 0) // (8 * source.schema.width), 2)


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """What a solver expects to need for a problem."""

    seconds: float  # on one nominal core; only the comparison between solvers counts
    passes: int
    steps: Sequence[Step[Any]]  # the kinds of pass that must fit in memory, the largest first
    solving_bytes: int  # the peak in this process between the passes
    kept_bytes: int = 0  # the size of the blocks that it keeps between passes, if there is room


@dataclass(frozen=True, kw_only=True)
class Solution:
    """A model, and the scatter to go on from if the solver made one."""

    model: Model
    scatter: Scatter | None = None


class Solver(Protocol):
    """A way from a source to a model. It runs in the client, and its steps carry their own code."""

    name: str  # as in solver="name"
    needs_rereading: bool  # whether it cannot do without a second pass
    missing: Sequence[str]  # the policies for gaps that it honours

    def estimate(self, problem: Problem) -> Estimate | None:
        """Return what it would need, without reading any rows.

        Where the choice is automatic, return None to stay out of it. Otherwise raise InputError
        for a problem that it cannot solve.
        """

    def fit(self, run: Run, problem: Problem) -> Solution:
        """Make passes with `run.reduce`, and end in `Model.finish`.

        Raising ConvergenceError or MemoryLimitError hands the problem to the next solver.
        """
