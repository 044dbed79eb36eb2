"""The state behind partial_fit: small batches wait to be multiplied together, and solving waits
until someone asks."""

import threading
from dataclasses import replace
from typing import Any

import numpy as np

from streampca.core.model.options import Options
from streampca.core.stats.scatter import Scatter
from streampca.core.stats.tree import Tree
from streampca.core.tiles import Array, is_sparse
from streampca.data.bad_cells import named
from streampca.data.derived.weights import with_row_weights
from streampca.data.gathered import Gathered
from streampca.data.options import Input, ReadOptions
from streampca.data.schema import Schema
from streampca.data.source import (
    WHOLE,
    Source,
)
from streampca.engine.resources import Resources, require
from streampca.engine.run import Run
from streampca.errors import InputError
from streampca.formats.opening import listed_input, open_as_fitted, open_source
from streampca.jobs.accumulate import already_accumulated
from streampca.jobs.fit import fit_moments
from streampca.results.model import FittedModel
from streampca.results.moments import Accumulated
from streampca.solvers.covariance import solving_bytes
from streampca.solvers.select import require_covariance
from streampca.solvers.steps import accumulating

_GATHER_BYTES = 16 << 20
_flushing = threading.Lock()


class Stream:
    """A batch that is refused leaves the state as it was."""

    def __init__(self, schema: Schema, reading: ReadOptions, missing: str) -> None:
        self.schema, self.reading = schema, reading
        self._tree: Tree[Scatter] = Tree()
        self._waiting = Gathered(_GATHER_BYTES)
        self._empty: Array | None = None
        self._options, self._resources = Options(), Resources()
        self._fitted: FittedModel | None = None
        self._extendable = True
        self._missing = missing

    @classmethod
    def of(cls, fitted: FittedModel, moments: Accumulated | None) -> "Stream":
        stream = cls(fitted.schema, fitted.reading, fitted.options.missing)
        stream._options, stream._fitted = fitted.options, fitted
        stream._extendable = moments is not None
        if moments:
            stream._push(moments.scatter)
        return stream

    @classmethod
    def extended(
        cls,
        stream: "Stream | None",
        given: Input,
        options: Options,
        resources: Resources,
        sample_weight: Any,
    ) -> "Stream":
        require_covariance(options, "Batches given to partial_fit")
        if resources.checkpoint is not None:
            raise InputError("checkpoint does not apply to partial_fit. Save Moments instead.")
        if stream:
            stream._check_continues(options)
        given = listed_input(given)
        if (moments := already_accumulated(given, options.missing, sample_weight)) is not None:
            stream = stream or cls(moments.schema, moments.reading, options.missing)
            first = replace(moments, schema=stream.schema, reading=stream.reading)
            stream._add_summed(moments.scatter_aligned_with(first, "Moments", "the model"))
        else:
            if stream:
                source = open_as_fitted(given, stream.schema, stream.reading, to_fit=True)
            else:
                source = open_source(given)
                width = source.schema.width
                options.check_shape(None, width)
                require(
                    solving_bytes(width, options),
                    resources.memory,
                    f"partial_fit of {width:,} features",
                )
                stream = cls(source.schema, given.reading.remembered(), options.missing)
            stream._add(with_row_weights(source, sample_weight), resources)
        stream._options, stream._resources, stream._fitted = options, resources, None
        return stream

    def __getstate__(self) -> dict[str, Any]:
        """A copy gets the sums, not the buffer."""
        self._flush(self._resources)
        return vars(self) | {"_waiting": Gathered(_GATHER_BYTES)}

    @property
    def count(self) -> float:
        return self._fitted.model.n_samples if self._fitted else self._total().weight

    def solved(self) -> FittedModel:
        if self._fitted is None:
            moments = Accumulated(scatter=self._total(), schema=self.schema, reading=self.reading)
            self._fitted = fit_moments(moments, self._options, self._resources, passes=1)
        return self._fitted

    def _check_continues(self, options: Options) -> None:
        if not self._extendable:
            raise InputError(
                "partial_fit cannot continue this model: one that was loaded, or fitted by a wide "
                "solver, holds no moments. Keep them with Moments.save, or use streampca.update."
            )
        if options.missing != self._missing:
            raise InputError(f'Earlier rows were read with missing="{self._missing}". Keep to it.')

    def _add(self, source: Source, resources: Resources) -> None:
        room = min(_GATHER_BYTES, resources.memory // 8)
        if source.capabilities.in_memory and (source.nbytes or 0) < room // 2:
            blocks = [block for part in source.parts(WHOLE) for block in part.read()]
            if all(self._will_be_accepted(block.values) for block in blocks):
                for block in blocks:
                    self._waiting.add(block)
                if self._waiting.nbytes + (source.nbytes or 0) > room:
                    self._flush(resources)
                return
        self._add_summed(self._accumulate(source, resources))

    def _will_be_accepted(self, values: Any) -> bool:
        """A bad cell must fail the call that brought it, not a later one."""
        cells = values.data if is_sparse(values) else values
        land = self._empty is not None and bool(self._empty.any())
        if np.isfinite(cells).all():
            return not (land and self._missing == "error")
        if np.isinf(cells).any() or is_sparse(values):
            return False
        return self._missing != "error" or (land and bool((np.isnan(cells) == self._empty).all()))

    def _add_summed(self, scatter: Scatter) -> None:
        if scatter.empty.any() or (self._empty is not None and self._empty.any()):
            with named(self.schema):
                self._total() + scatter  # raises if a column is empty on one side only
        self._push(scatter)

    def _push(self, scatter: Scatter) -> None:
        self._tree = self._tree.push(scatter)
        if scatter.rows:
            self._empty = scatter.empty if self._empty is None else self._empty & scatter.empty

    def _flush(self, resources: Resources) -> None:
        with _flushing:
            if self._waiting.nbytes:
                source = self._waiting.source(self.schema)
                self._push(self._accumulate(source, resources))
                self._waiting.clear()

    def _accumulate(self, source: Source, resources: Resources) -> Scatter:
        with Run(source, resources) as run, named(self.schema):
            return run.reduce(accumulating(source, self._missing))

    def _total(self) -> Scatter:
        self._flush(self._resources)
        with named(self.schema):
            return self._tree.total() or Scatter.nothing(self.schema.width)
