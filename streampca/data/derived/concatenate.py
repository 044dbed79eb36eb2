"""The rows of several sources, one after another."""

import operator
from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from streampca.data.derived.columns import aligned
from streampca.data.provenance import Provenance
from streampca.data.source import Part, PartSizing, Source, rows_of
from streampca.errors import InputError, listed

_NO_GRID = (
    "The files' rows do not form one grid, so results are not laid out on one, and .zarr has no "
    "coordinates. For tiles, give a mosaic (gdalbuildvrt makes a .vrt)."
)


def concatenate(sources: Sequence[Source]) -> Source:
    """Join sources by rows. The first one sets the order of the features."""
    first = sources[0]
    if len(sources) == 1:
        return first
    schema = first.schema.shared_with([source.schema for source in sources])
    sources = [aligned(source, first.schema, first.name, to_add=True) for source in sources]
    _refuse_other_labels(sources)
    graphs: list[Any] = [source.graph for source in sources if source.graph]
    if 0 < len(graphs) < len(sources):
        raise InputError("A list cannot mix Dask collections with other inputs. Join them in Dask.")
    can_narrow = all(source.narrowed for source in sources)
    labels = first.labels.followed_by([source.labels for source in sources[1:]])
    has_lost_grid = first.labels.dims and not labels.dims
    return Source(
        name=f"{first.name} and {len(sources) - 1:,} more",
        schema=schema,
        provenance=Provenance.joined([source.provenance for source in sources]),
        capabilities=reduce(operator.and_, (source.capabilities for source in sources)),
        dtype=np.result_type(*{source.dtype for source in sources}),
        rows=rows_of(sources),
        nbytes=sum(source.nbytes or 0 for source in sources),
        parts=partial(_parts, sources),
        narrowed=partial(_narrowed, sources) if can_narrow else None,
        slow_to_decode=any(source.slow_to_decode for source in sources),
        chunk_width=first.chunk_width,
        density=first.density,
        graph=ChainMap(*graphs),
        notes=(*first.notes, _NO_GRID) if has_lost_grid else first.notes,
        new_columns=tuple(dict.fromkeys(name for each in sources for name in each.new_columns)),
        keep=first.keep,
        feature_labels=first.feature_labels,
        labels=labels,
    )


def _refuse_other_labels(sources: Sequence[Source]) -> None:
    """Refuse sources whose kept columns could not go into one table."""
    first, *others = sources
    names = first.keep.names if first.keep else []
    for source in others:
        its_names = source.keep.names if source.keep else []
        if its_names != names:
            raise InputError(
                f"{source.name}: its rows are labelled with {listed(its_names) or 'nothing'}, but "
                f"those of {first.name} with {listed(names) or 'nothing'}. Score them apart, or "
                "write .npy."
            )


def _parts(sources: Sequence[Source], sizing: PartSizing) -> Iterator[Part]:
    """Yield each source's parts, telling it where in its own rows a resumed pass goes on."""
    done = 0
    for source in sources:
        for part in source.parts(replace(sizing, boundary=max(sizing.boundary - done, 0))):
            done += part.extent
            yield part


def _narrowed(sources: Sequence[Source], sizing: PartSizing, columns: slice) -> Iterator[Part]:
    for source in sources:
        if source.narrowed:
            yield from source.narrowed(sizing, columns)
