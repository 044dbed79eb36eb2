"""Iterables of batches, which can be read once."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from streampca.data.gathered import Gathered
from streampca.data.provenance import Provenance
from streampca.data.source import (
    READ_ONCE,
    WHOLE,
    Part,
    PartSizing,
    Source,
)
from streampca.errors import InputError
from streampca.fs.locations import Location


def open_batches(batches: Iterable[Any], open_batch: Callable[[Any, str], Source]) -> Source:
    """`open_batch` gives every batch the features of the first."""
    sources = (open_batch(batch, f"batch {number:,}") for number, batch in enumerate(batches))
    first = next(sources, None)
    if first is None:
        raise InputError("The iterable gave no batches. If it is a generator, is it used up?")
    unread = [chain([first], sources)]
    locations: list[Location] = []

    def parts(sizing: PartSizing) -> Iterator[Part]:
        if not unread:
            raise InputError("The iterable of batches has been read already.")
        gathered = Gathered(sizing.part_bytes)
        for source in unread.pop():
            if source.graph:
                raise InputError(
                    f"{source.name} is a Dask collection. Concatenate the batches with Dask, "
                    "or give them to partial_fit one by one."
                )
            locations.extend(source.provenance.locations)
            for part in source.parts(sizing):
                for block in part.read():
                    gathered.add(block)
                    if gathered.nbytes >= sizing.part_bytes:
                        yield from gathered.parts(WHOLE)
                        gathered = Gathered(sizing.part_bytes)
        yield from gathered.parts(WHOLE)

    return Source(
        name="the batches",
        schema=first.schema,
        dtype=first.dtype,
        rows=None,
        nbytes=None,
        capabilities=READ_ONCE,
        parts=parts,
        density=first.density,
        provenance=Provenance(complete=False, unwatched=locations),
        notes=first.notes,
        keep=first.keep,
    )
