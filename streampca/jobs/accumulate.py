"""Moments: the accumulator as users hold it, with its feature names and its file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from streampca.core.model.options import Options
from streampca.core.stats.scatter import Scatter
from streampca.core.stats.tree import Tree
from streampca.core.tiles import Array
from streampca.data.bad_cells import named
from streampca.data.derived.weights import with_row_weights
from streampca.data.options import ROW_OPTIONS, Input, Reading, as_selectors, match
from streampca.data.schema import Features
from streampca.engine.resources import Resources
from streampca.engine.run import Run
from streampca.errors import InputError
from streampca.formats.listing import Listing
from streampca.formats.opening import listed_input, open_source
from streampca.fs.digests import content_digest, digest
from streampca.fs.locations import Location, PathLike
from streampca.solvers.steps import accumulating
from streampca.store import archive
from streampca.store.described import description, write_described

_KIND = "moments"


@dataclass(frozen=True, eq=False, repr=False)
class Moments:
    """Weight, mean and centred scatter of some rows. Immutable; `a + b` covers the rows of both."""

    scatter: Scatter
    features: Features
    reading: Reading
    # Digests of what was read, by which the same data is recognised in two files.
    origins: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls,
        X: Any,
        sample_weight: Any = None,
        *,
        missing: str = "error",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
        checkpoint: PathLike | None = None,
        progress: bool | None = None,
    ) -> Moments:
        """Read X once. The options are those of PCA."""
        resources = Resources(memory_limit, n_jobs, checkpoint, progress)
        return accumulate(Input.of(X), Options(missing=missing).missing, resources, sample_weight)

    @property
    def count(self) -> float:
        """The number of rows, or the total of their weights."""
        return whole_if_possible(self.scatter.weight)

    @property
    def mean(self) -> Array:
        return np.where(self.scatter.empty, np.nan, self.scatter.mean)

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self.features.names

    def covariance(self, ddof: int = 1) -> Array:
        if self.count <= ddof:
            raise InputError(f"A covariance needs a count above {ddof}, but it is {self.count:g}.")
        unit = self.scatter.unit
        return np.asarray(self.scatter.products / (self.count - ddof) * unit * unit[:, None])

    def select(self, columns: Sequence[str | int]) -> Moments:
        """The moments of some columns, by name, glob or position, without reading again."""
        if self.reading.preprocess not in (None, "log1p"):
            raise InputError(
                f"These rows were prepared as a whole ({self.reading.preprocess_name}), which a "
                "model of fewer columns could not repeat. Choose the columns in streampca.open."
            )
        features, reading = self.features, self.reading
        chosen = match(as_selectors(columns, "columns"), features.names, features.width, "Moments")
        if not chosen:
            raise InputError("select needs at least one column.")
        positions = np.array(chosen)
        features = features.take(positions)
        if features.chosen is not None:  # new data will have all the stored columns again
            reading = replace(reading, columns=features.chosen.tolist(), exclude=None)
        return Moments(self.scatter.select(positions), features, reading, self.origins)

    def __add__(self, other: Moments) -> Moments:
        if not isinstance(other, Moments):
            return NotImplemented
        with named(self.features):
            scatter = self.scatter + other.like(self, "the second Moments", "the first")
        return Moments(scatter, self.features, self.reading, self.origins | other.origins)

    def __radd__(self, other: int) -> Moments:
        return self if other == 0 else NotImplemented  # so that sum() works

    def __repr__(self) -> str:
        return f"Moments(count={self.count:,}, features={self.features.width:,})"

    def summary(self) -> dict[str, Any]:
        return {
            "n_samples": self.count,
            "n_features": self.features.width,
            "feature_names": self.features.names and list(self.features.names),
            "rows_dropped": self.scatter.dropped,
            "cells_filled": self.scatter.filled,
            "empty_features": int(self.scatter.empty.sum()),
        }

    def plan(self, memory: int, resources: Resources) -> dict[str, Any]:
        """What a dry run says of rows that are already summed."""
        nothing = dict.fromkeys(("bytes", "passes", "tasks", "tasks_at_once"), 0)
        return self.summary() | nothing | {"memory": memory, "memory_limit": resources.memory}

    def content(self) -> str:
        """The same for a copy of the data under another name. Empty where that proves nothing."""
        scatter = self.scatter
        if scatter.rows < 2 or not scatter.squares.any():
            return ""
        return content_digest(np.array([scatter.weight]), scatter.mean, scatter.squares)

    def like(self, first: Moments, here: str, there: str) -> Scatter:
        """This scatter, with its features in the order of `first`."""
        if self.features.width > first.features.width:
            first.features.positions_of(self.features, there, here)
        positions = self.features.positions_of(first.features, here, there)
        self.features.check_made_alike(first.features, here, there)
        mine, theirs = self.features.weights, first.features.weights
        if mine is not None and positions is not None:
            mine = mine[positions]
        same_weights = mine is theirs or (
            mine is not None and theirs is not None and np.allclose(mine, theirs, rtol=1e-6)
        )
        if self.reading.preprocess_name != first.reading.preprocess_name or not same_weights:
            raise InputError(
                f"{here} and {there} were made with different preprocess or feature_weights, "
                "so they cannot be merged. Accumulate both in the same way."
            )
        return self.scatter if positions is None else self.scatter.select(positions)

    def save(self, path: PathLike, *, storage_options: Mapping[str, Any] | None = None) -> None:
        """Write an .npz file, all or nothing. It replaces an earlier moments file only."""
        target = Location.of(path, storage_options)
        archive.check_replaceable(target, _KIND)
        self.write(target)

    def write(self, target: Location) -> None:
        origins = sorted(self.origins)
        write_described(target, _KIND, self.scatter, self.features, self.reading, origins=origins)

    @classmethod
    def load(cls, path: PathLike, *, storage_options: Mapping[str, Any] | None = None) -> Moments:
        return cls.read(Location.of(path, storage_options))

    @classmethod
    def read(cls, source: Location) -> Moments:
        with archive.opened(source, _KIND) as (header, arrays):
            scatter = archive.restore(Scatter, arrays)
            return cls(scatter, *description(header, arrays), frozenset(header["origins"]))


def whole_if_possible(count: float) -> float:
    return int(count) if float(count).is_integer() else count


def accumulate(
    given: Input,
    missing: str,
    resources: Resources,
    sample_weight: Any = None,
    output: Location | None = None,
) -> Moments:
    given = listed_input(given)
    if (moments := already_accumulated(given, missing, sample_weight)) is not None:
        if output:
            moments.write(output)
        return moments
    how = given.reading
    source = with_row_weights(open_source(given), sample_weight)
    source.log_notes()
    with Run(source, resources, "accumulate", how.identity(), how.storage_options) as run:
        with named(source.features):
            scatter = run.reduce(accumulating(source, missing))
        origins = set()
        if isinstance(given.data, Listing):
            origins = {digest(f.location.identity, f.stamp, how.key) for f in given.data.files}
        moments = Moments(scatter, source.features, how.remembered())
        moments = replace(moments, origins=frozenset(filter(None, [*origins, moments.content()])))
        if output:
            moments.write(output)
    return moments


def estimate(given: Input, missing: str, resources: Resources) -> dict[str, Any]:
    if (moments := already_accumulated(given, missing, None)) is not None:
        return moments.plan(3 * moments.scatter.products.nbytes, resources)
    source = open_source(given)
    return Run(source, resources).estimate(accumulating(source, missing))


def already_accumulated(given: Input, missing: str, sample_weight: Any) -> Moments | None:
    """The input itself if it is Moments, or the merge of files made by accumulate."""
    data = given.data
    if isinstance(data, Listing) and all(file.kind == _KIND for file in data.files):
        moments = _merge_files(data)
    elif isinstance(data, Moments):
        moments = data
    elif isinstance(data, list | tuple) and data and all(isinstance(m, Moments) for m in data):
        moments = reduce(Moments.__add__, data)
    else:
        return None
    if sample_weight is not None:
        raise InputError("sample_weight cannot apply to Moments. Give it to Moments.of instead.")
    how = given.reading
    how.refuse("Moments", "rows that are already summed", *ROW_OPTIONS)
    if missing not in ("error", moments.scatter.missing) and not moments.scatter.complete:
        raise InputError(
            f'These moments were accumulated with missing="{moments.scatter.missing}", which '
            f'cannot be changed to "{missing}" without reading the data again.'
        )
    if how.columns is not None or how.exclude is not None:
        names, width = moments.features.names, moments.features.width
        moments = moments.select(how.positions(names, width, "Moments")[0])
    return moments


def _merge_files(listing: Listing) -> Moments:
    first = Moments.read(listing.files[0].location)
    holder: dict[str, Location] = {}
    tree: Tree[Scatter] = Tree()
    with named(first.features):
        for file in listing.files:
            part = Moments.read(file.location) if tree.leaves else first
            if twin := next((holder[origin] for origin in part.origins if origin in holder), None):
                raise InputError(
                    f"{twin} and {file.location} hold the same data, which would be counted "
                    "twice. Leave one of them out."
                )
            holder.update(dict.fromkeys(part.origins, file.location))
            tree = tree.push(part.like(first, str(file.location), str(listing.files[0].location)))
        return replace(first, scatter=tree.total() or first.scatter, origins=frozenset(holder))
