"""Accumulating: from an input to its moments."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from streampca.core.model.options import check_summable
from streampca.core.stats.scatter import Scatter
from streampca.core.stats.tree import Tree
from streampca.data.bad_cells import named
from streampca.data.derived.rows import no_rows_left
from streampca.data.derived.weights import with_row_weights
from streampca.data.options import ROW_OPTIONS, Input
from streampca.engine.resources import Resources
from streampca.engine.run import Run
from streampca.errors import InputError
from streampca.formats.listing import Listing
from streampca.formats.opening import listed_input, open_source
from streampca.formats.partitions import files_where
from streampca.fs.outputs import OutputFile
from streampca.results.moments import Accumulated
from streampca.results.origins import SeenOrigins, origins_of_files
from streampca.solvers.steps import accumulating
from streampca.store.moments import read_moments, write_moments

_WHO = "Moments and accumulate"
_KIND = "moments"


def estimate_of_summed(moments: Accumulated, memory: int, resources: Resources) -> dict[str, Any]:
    """Return what a dry run says of rows that are already summed."""
    nothing = dict.fromkeys(("bytes", "passes", "tasks", "tasks_at_once"), 0)
    return moments.summary() | nothing | {"memory": memory, "memory_limit": resources.memory}


def accumulate(
    given: Input,
    missing: str,
    resources: Resources,
    sample_weight: Any = None,
    output: OutputFile | None = None,
) -> Accumulated:
    """Sum an input's rows in one pass. Checkpoints last until `output` is written."""
    check_summable(missing, _WHO)
    given = listed_input(given)
    moments = already_accumulated(given, missing, sample_weight)
    if moments is not None:
        if output:
            if isinstance(given.data, Listing):
                output = output.clear_of([file.location for file in given.data.files])
            write_moments(moments, output)
        return moments
    reading = given.reading
    source = with_row_weights(open_source(given), sample_weight)
    if output:
        output = output.clear_of(source.provenance.locations)
    source.log_notes()
    with Run(
        source,
        resources,
        job="accumulate",
        options=reading.identity(),
        storage_options=reading.storage_options,
    ) as run:
        with named(source.schema):
            scatter = run.reduce(accumulating(source, missing))
        if reading.filters and not (scatter.rows or scatter.dropped):
            raise no_rows_left(source)
        moments = Accumulated(scatter=scatter, schema=source.schema, reading=reading.remembered())
        moments = replace(moments, origins=_origins(given, moments))
        if output:
            write_moments(moments, output)
    return moments


def estimate(given: Input, missing: str, resources: Resources) -> dict[str, Any]:
    """Return what accumulating would take, without reading any rows."""
    check_summable(missing, _WHO)
    moments = already_accumulated(given, missing, None)
    if moments is not None:
        merging = 3 * moments.scatter.products.nbytes  # two sides and their sum
        return estimate_of_summed(moments, merging, resources)
    source = open_source(given)
    return Run(source, resources).estimate(accumulating(source, missing))


def already_accumulated(given: Input, missing: str, sample_weight: Any) -> Accumulated | None:
    """Return the input if it is Moments, the merge of files made by accumulate, or else None."""
    data = given.data
    if isinstance(data, Listing) and all(file.kind == _KIND for file in data.files):
        moments = _merge_files(data)
    elif isinstance(data, Accumulated):
        moments = data
    else:
        return None
    if sample_weight is not None:
        raise InputError("sample_weight cannot apply to Moments. Give it to Moments.of instead.")
    reading = given.reading
    reading.refuse("Moments", "rows that are already summed", *ROW_OPTIONS)
    if missing not in ("error", moments.scatter.missing) and not moments.scatter.complete:
        raise InputError(
            f'These moments were accumulated with missing="{moments.scatter.missing}", which '
            f'cannot be changed to "{missing}" without reading the data again.'
        )
    if reading.columns is not None or reading.exclude is not None:
        names, width = moments.schema.names, moments.schema.width
        moments = moments.take(np.array(reading.positions(names, width, "Moments")[0]))
    return moments


def _origins(given: Input, moments: Accumulated) -> frozenset[str]:
    """Return digests by which other moments of the same data, or the same files, are known."""
    origins, reading = {moments.content()} - {""}, given.reading
    if isinstance(given.data, Listing):
        files, conditions = files_where(given.data.files, reading.where)
        stamps = {file.location.identity: file.stamp for file in files}
        origins |= origins_of_files(stamps, reading, conditions)
    return frozenset(origins)


def _merge_files(listing: Listing) -> Accumulated:
    """Add up files made by accumulate, and refuse any two that share data."""
    first_location = listing.files[0].location
    first = read_moments(first_location)
    seen = SeenOrigins()
    tree: Tree[Scatter] = Tree()
    with named(first.schema):
        for file in listing.files:
            moments = read_moments(file.location) if tree.leaves else first
            seen.add((moments.origins | {moments.content()}) - {""}, file.location)
            moments.check_same_gaps(first, str(file.location), str(first_location))
            scatter = moments.scatter_aligned_with(first, str(file.location), str(first_location))
            tree = tree.push(scatter)
        return replace(
            first, scatter=tree.total() or first.scatter, origins=frozenset(seen.holders)
        )
