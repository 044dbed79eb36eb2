"""Accumulating: from an input to its moments."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from streampca.core.stats.scatter import Scatter
from streampca.core.stats.tree import Tree
from streampca.data.bad_cells import named
from streampca.data.derived.weights import with_row_weights
from streampca.data.options import ROW_OPTIONS, Input
from streampca.engine.resources import Resources
from streampca.engine.run import Run
from streampca.errors import InputError
from streampca.formats.listing import Listing
from streampca.formats.opening import listed_input, open_source
from streampca.fs.digests import digest
from streampca.fs.locations import Location
from streampca.fs.outputs import OutputFile
from streampca.results.moments import Accumulated
from streampca.solvers.steps import accumulating
from streampca.store.moments import read_moments, write_moments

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
    given = listed_input(given)
    if (moments := already_accumulated(given, missing, sample_weight)) is not None:
        if output:
            write_moments(moments, output)
        return moments
    reading = given.reading
    source = with_row_weights(open_source(given), sample_weight)
    output = output and output.clear_of(source.provenance.locations)
    source.log_notes()
    with Run(source, resources, "accumulate", reading.identity(), reading.storage_options) as run:
        with named(source.schema):
            scatter = run.reduce(accumulating(source, missing))
        origins = set()
        if isinstance(given.data, Listing):
            origins = {digest(f.location.identity, f.stamp, reading.key) for f in given.data.files}
        moments = Accumulated(scatter=scatter, schema=source.schema, reading=reading.remembered())
        moments = replace(moments, origins=frozenset(filter(None, [*origins, moments.content()])))
        if output:
            write_moments(moments, output)
    return moments


def estimate(given: Input, missing: str, resources: Resources) -> dict[str, Any]:
    if (moments := already_accumulated(given, missing, None)) is not None:
        return estimate_of_summed(moments, 3 * moments.scatter.products.nbytes, resources)
    source = open_source(given)
    return Run(source, resources).estimate(accumulating(source, missing))


def already_accumulated(given: Input, missing: str, sample_weight: Any) -> Accumulated | None:
    """The input itself if it is Moments, or the merge of files made by accumulate."""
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


def _merge_files(listing: Listing) -> Accumulated:
    first = read_moments(listing.files[0].location)
    holder: dict[str, Location] = {}
    tree: Tree[Scatter] = Tree()
    with named(first.schema):
        for file in listing.files:
            part = read_moments(file.location) if tree.leaves else first
            if twin := next((holder[origin] for origin in part.origins if origin in holder), None):
                raise InputError(
                    f"{twin} and {file.location} hold the same data, which would be counted "
                    "twice. Leave one of them out."
                )
            holder.update(dict.fromkeys(part.origins, file.location))
            tree = tree.push(
                part.scatter_aligned_with(first, str(file.location), str(listing.files[0].location))
            )
        return replace(first, scatter=tree.total() or first.scatter, origins=frozenset(holder))
