"""Tables that are Python objects: pandas, Polars, Arrow, Lance and Dask."""

from typing import Any

from streampca.data.source import Source
from streampca.formats.format import Request
from streampca.formats.objects import library_of
from streampca.formats.tables.frames.dask import open_dask_frame
from streampca.formats.tables.frames.datasets import open_dataset, open_lance
from streampca.formats.tables.frames.in_memory import open_in_memory
from streampca.formats.tables.frames.polars import open_lazy_polars


def open_frame(data: Any, request: Request) -> Source:
    """Open a table of one of these libraries."""
    library = library_of(data)
    if library == "dask":
        return open_dask_frame(data, request)
    if library == "polars" and hasattr(data, "collect_batches"):
        return open_lazy_polars(data, request)
    if hasattr(type(data), "get_fragments"):
        opener = open_lance if type(data).__module__.startswith("lance") else open_dataset
        return opener(data, request)
    return open_in_memory(data, request)
