"""The sums behind partial_fit.

Small batches wait to be multiplied together, and solving waits until someone asks for the model.
"""

import threading
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from streampca.core.model.options import Options
from streampca.core.stats.scatter import Scatter
from streampca.core.stats.tree import Tree
from streampca.core.tiles import Array, is_sparse
from streampca.data.bad_cells import named
from streampca.data.derived.weights import with_row_weights
from streampca.data.memory.gathered import Gathered
from streampca.data.options import Input, ReadOptions
from streampca.data.schema import Schema
from streampca.data.source import WHOLE, Block, Source, row_place
from streampca.engine.resources import Resources, require
from streampca.engine.run import Run
from streampca.errors import InputError
from streampca.formats.opening import listed_input, open_as_fitted, open_source
from streampca.jobs.accumulate import already_accumulated
from streampca.jobs.fit import fit_moments
from streampca.results.model import FittedModel
from streampca.results.moments import Accumulated
from streampca.solvers.covariance import solving_bytes
from streampca.solvers.select import require_one_pass
from streampca.solvers.steps import accumulating

# Waiting batches take at most this much, which is enough to keep the cores busy, ...
_MOST_WAITING_BYTES = 16 << 20
# ... and at most this share of the memory limit.
_WAITING_SHARE = 1 / 8


class RunningSums:
    """The moments of all the batches so far, which threads may add to and read at once.

    A batch is counted whole or not at all, and one that is refused leaves the sums as they were.
    Large batches are read, and models are solved, outside the lock.
    """

    def __init__(self, *, schema: Schema, reading: ReadOptions, missing: str) -> None:
        self.schema, self.reading, self._missing = schema, reading, missing
        self._lock = threading.Lock()
        # The lock guards everything below.
        self.batches = 0  # how many have been added
        self._tree: Tree[Scatter] = Tree()
        self._waiting = Gathered(_MOST_WAITING_BYTES)
        self._resources = Resources()  # with which the waiting batches came
        self._empty: Array | None = None  # the features with no value in any summed row
        self._solved: dict[Options, FittedModel] = {}  # from the rows as they are now

    @classmethod
    def after_fit(cls, moments: Accumulated, missing: str) -> Self:
        """Return sums that go on from the moments of a fit."""
        sums = cls(schema=moments.schema, reading=moments.reading, missing=missing)
        sums._push(moments.scatter)
        return sums

    @classmethod
    def of_first_batch(
        cls, given: Input, options: Options, resources: Resources, sample_weight: Any
    ) -> Self:
        """Return the sums of one batch, which settles the features and how they are read."""
        _check_settings(options, resources)
        given = listed_input(given)
        moments = already_accumulated(given, options.missing, sample_weight)
        if moments is not None:
            sums = cls(schema=moments.schema, reading=moments.reading, missing=options.missing)
            sums.add_moments(moments)
            return sums
        source = open_source(given, is_batch=options.missing == "mean")
        width = source.schema.width
        options.check_shape(None, width)
        needed = solving_bytes(width, options)
        require(needed, resources.memory, f"partial_fit of {width:,} features")
        reading = given.reading.remembered()
        sums = cls(schema=source.schema, reading=reading, missing=options.missing)
        sums._add_source(with_row_weights(source, sample_weight), resources)
        return sums

    def add(self, given: Input, options: Options, resources: Resources, sample_weight: Any) -> None:
        """Add a further batch of rows or of moments."""
        _check_settings(options, resources)
        if options.missing != self._missing:
            raise InputError(f'Earlier rows were read with missing="{self._missing}". Keep to it.')
        if (
            sample_weight is None
            and given.is_ready_for(self.schema, self.reading)
            and len(given.data)
        ):
            block = Block(values=given.data, place=row_place("X", 0))
            if self._let_wait([block], given.data.nbytes, resources):
                return
        given = listed_input(given)
        moments = already_accumulated(given, options.missing, sample_weight)
        if moments is not None:
            self.add_moments(moments)
        else:
            source = open_as_fitted(given, self.schema, self.reading, to_fit=True)
            self._add_source(with_row_weights(source, sample_weight), resources)

    def add_moments(self, moments: Accumulated) -> None:
        """Add rows that are summed already."""
        ours = replace(moments, schema=self.schema, reading=self.reading)
        self._add_scatter(moments.scatter_aligned_with(ours, "Moments", "the model"))

    def moments(self) -> Accumulated:
        """Return the sums of all the rows so far."""
        with self._lock:
            return self._moments()

    def solved(self, options: Options, resources: Resources) -> FittedModel:
        """Return the model of all the rows so far. A refusal changes nothing."""
        with self._lock:
            solved = self._solved
            if options in solved:
                return solved[options]
            moments = self._moments()
        # If a batch arrives meanwhile, it starts a new dictionary and this one is forgotten.
        return solved.setdefault(options, fit_moments(moments, options, resources, passes=1))

    def __getstate__(self) -> dict[str, Any]:
        """Return the state for a copy or a pickle, which gets its own lock and buffer."""
        with self._lock:
            self._flush()
            state = vars(self) | {"_solved": self._solved.copy()}
        del state["_lock"], state["_waiting"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._lock = threading.Lock()
        self._waiting = Gathered(_MOST_WAITING_BYTES)

    def _add_source(self, source: Source, resources: Resources) -> None:
        if source.capabilities.in_memory:
            blocks = (block for part in source.parts(WHOLE) for block in part.read())
            if self._let_wait(blocks, source.nbytes or 0, resources):
                return
        self._add_scatter(self._accumulate(source, resources))

    def _let_wait(self, blocks: Iterable[Block], nbytes: int, resources: Resources) -> bool:
        """Copy a batch to the waiting ones if it is small and sound, and tell whether it was."""
        room = min(_MOST_WAITING_BYTES, int(_WAITING_SHARE * resources.memory))
        if nbytes >= room // 2:
            return False
        blocks = list(blocks)
        with self._lock:
            if not all(self._will_be_accepted(block.values) for block in blocks):
                return False
            self._resources = resources
            # Room is made first, so that a failure to do so leaves this batch uncounted.
            if self._waiting.nbytes + nbytes > room:
                self._flush()
            for block in blocks:
                self._waiting.add(block)
            self._count_batch()
        return True

    def _add_scatter(self, scatter: Scatter) -> None:
        with self._lock:
            if scatter.empty.any() or self._has_empty() or scatter.missing != self._missing:
                # Some merges are refused, as when a feature is empty on one side only. The tree
                # may put this one off, so it is tried now, while the batch can be turned away.
                with named(self.schema):
                    self._moments().scatter + scatter
            self._push(scatter)
            self._count_batch()

    def _accumulate(self, source: Source, resources: Resources) -> Scatter:
        with Run(source, resources) as run, named(self.schema):
            earlier_rows = sum(root.rows for root in self._tree.roots)
            return run.reduce(accumulating(source, self._missing, earlier_rows=earlier_rows))

    # The methods below are called with the lock held.

    def _will_be_accepted(self, values: Any) -> bool:
        """Tell whether a block may wait. A bad cell must fail the call that brought it."""
        cells = values.data if is_sparse(values) else values
        if np.isfinite(cells).all():
            return self._missing != "error" or not self._has_empty()
        if np.isinf(cells).any() or is_sparse(values):
            return False
        if self._missing != "error":
            return True
        return self._has_empty() and bool((np.isnan(cells) == self._empty).all())

    def _has_empty(self) -> bool:
        return self._empty is not None and bool(self._empty.any())

    def _count_batch(self) -> None:
        self.batches += 1
        self._solved = {}

    def _push(self, scatter: Scatter) -> None:
        self._tree = self._tree.push(scatter)
        if scatter.rows:
            self._empty = scatter.empty if self._empty is None else self._empty & scatter.empty

    def _flush(self) -> None:
        """Sum the waiting batches."""
        if self._waiting.nbytes:
            self._push(self._accumulate(self._waiting.source(self.schema), self._resources))
            self._waiting.clear()

    def _moments(self) -> Accumulated:
        self._flush()
        with named(self.schema):
            scatter = self._tree.total() or Scatter.nothing(self.schema.width)
        return Accumulated(scatter=scatter, schema=self.schema, reading=self.reading)


def _check_settings(options: Options, resources: Resources) -> None:
    require_one_pass(options, "Batches given to partial_fit")
    if resources.checkpoint is not None:
        raise InputError("checkpoint does not apply to partial_fit. Save Moments instead.")
