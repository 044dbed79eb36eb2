"""Accumulating: from an input to its moments."""

from __future__ import annotations

from collections import defaultdict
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
from streampca.data.where import Condition
from streampca.engine.resources import Resources
from streampca.engine.run import Run
from streampca.errors import InputError
from streampca.formats.listing import Listing
from streampca.formats.opening import listed_input, open_source
from streampca.formats.partitions import files_where
from streampca.fs.digests import content_digest, digest
from streampca.fs.locations import Location
from streampca.fs.outputs import OutputFile
from streampca.results.moments import Accumulated
from streampca.solvers.steps import accumulating
from streampca.store.moments import read_moments, write_moments

_WHO = "Moments and accumulate"
_KIND = "moments"
# Starts the origin of an input file that is the same however often the file is rewritten.
_ANY_VERSION = "path "
# Starts the word that stands for a condition with < or >, of which two on one name are nested.
_BOUND = "bound:"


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
    """Return digests by which other moments of the same data, or the same files, are known.

    Where a filter chose some of a file's rows, a word for each of its conditions follows.
    """
    origins, reading = {moments.content()} - {""}, given.reading
    if isinstance(given.data, Listing):
        files, conditions = files_where(given.data.files, reading.where)
        words = sorted(map(_as_word, conditions))
        if reading.mask:
            words.append(content_digest(reading.mask.bits))
        for file in files:
            place = file.location.identity
            origins.add(digest(place, file.stamp, reading.key, *words))
            origins.add(" ".join([_ANY_VERSION + digest(place, reading.key), *words]))
    return frozenset(origins)


def _as_word(condition: Condition) -> str:
    """Return a word that equal conditions share, and that gives away none of their values."""
    whole = digest(condition.name, condition.operator, sorted(map(str, condition.values)))
    side = condition.operator[0]
    return f"{_BOUND}{digest(condition.name, side)}:{whole}" if side in "<>" else whole


def _merge_files(listing: Listing) -> Accumulated:
    """Add up files made by accumulate, and refuse any two that share data."""
    first_location = listing.files[0].location
    first = read_moments(first_location)
    holders: dict[str, Location] = {}
    filters: dict[str, list[tuple[set[str], Location]]] = defaultdict(list)
    tree: Tree[Scatter] = Tree()
    with named(first.schema):
        for file in listing.files:
            moments = read_moments(file.location) if tree.leaves else first
            origins = (moments.origins | {moments.content()}) - {""}
            _refuse_shared(origins, file.location, holders)
            _refuse_nested(origins, file.location, filters)
            holders.update(dict.fromkeys(origins, file.location))
            moments.check_same_gaps(first, str(file.location), str(first_location))
            scatter = moments.scatter_aligned_with(first, str(file.location), str(first_location))
            tree = tree.push(scatter)
        return replace(first, scatter=tree.total() or first.scatter, origins=frozenset(holders))


def _refuse_shared(origins: frozenset[str], file: Location, holders: dict[str, Location]) -> None:
    shared = [origin for origin in origins if origin in holders]
    for origin in shared:
        if not origin.startswith(_ANY_VERSION):
            raise InputError(
                f"{holders[origin]} and {file} hold the same data, which would be counted twice. "
                "Leave one of them out."
            )
    if shared:
        raise InputError(
            f"{holders[shared[0]]} and {file} were accumulated from one input file, before and "
            "after it was rewritten, so its rows may be counted twice. Leave the older one out. If "
            "the name was used again for other rows, add the two in Python: "
            "Moments.load(first) + Moments.load(second)."
        )


def _refuse_nested(
    origins: frozenset[str], file: Location, filters: dict[str, list[tuple[set[str], Location]]]
) -> None:
    """Refuse moments of an input file whose filter lets through all that an earlier one did.

    Or the other way round. `filters` has those of each input file so far, and gets these too.
    """
    paths = (origin for origin in origins if origin.startswith(_ANY_VERSION))
    for origin in paths:
        place, *words = origin.removeprefix(_ANY_VERSION).split()
        for earlier, holder in filters[place]:
            if holder is not file and _are_nested(earlier, set(words)):
                raise InputError(
                    f"{holder} and {file} were accumulated from one input file, and all the rows "
                    "that where (--where) chose for one are in the other, so they would be "
                    "counted twice. Leave the smaller one out."
                )
        filters[place].append((set(words), file))


def _are_nested(first: set[str], second: set[str]) -> bool:
    """Tell whether one filter only adds conditions to the other, or moves one of its bounds."""
    if first <= second or second <= first:
        return True
    differing = first ^ second
    sides = {word.rpartition(":")[0] for word in differing}
    return len(differing) == 2 and len(sides) == 1 and min(differing).startswith(_BOUND)
