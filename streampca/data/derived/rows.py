"""Some of a source's rows, chosen by a mask or by conditions on their labels."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.labels import ChosenRows
from streampca.data.provenance import Provenance
from streampca.data.source import Band, Block, Part, PartSizing, Source, place_among
from streampca.data.where import Condition
from streampca.errors import InputError
from streampca.fs.digests import content_digest, digest

# Labels are compared so many at a time, since those of a raster's pixels would not fit in memory.
_ROWS_AT_ONCE = 1 << 20
# Parts are skipped whole, so where few rows are chosen they are cut finer, down to this share.
_FINEST_CUT = 1 / 64


def no_rows_left(source: Source | str) -> InputError:
    """Return the error for a filter that no row passes."""
    name = source if isinstance(source, str) else source.name
    return InputError(f"{name}: where (--where) leaves no rows. Check its names and values.")


def rows_where(source: Source, conditions: Sequence[Condition]) -> Source:
    """Return the rows of an array whose labels meet all the conditions."""
    from streampca.data.comparisons import all_hold, refuse_unknown

    labels, rows = source.labels, source.rows or 0
    refuse_unknown(conditions, labels.fields, source.name)
    names = list(dict.fromkeys(condition.name for condition in conditions))
    tables = (
        labels.recipe(names, start, min(start + _ROWS_AT_ONCE, rows))()
        for start in range(0, rows, _ROWS_AT_ONCE)
    )
    chosen = ChosenRows.of(all_hold(conditions, table, source.name) for table in tables)
    return only_rows(source, chosen)


def only_rows(source: Source, chosen: ChosenRows) -> Source:
    """Return the chosen rows. A part that holds none of them is never read."""
    if source.rows not in (None, chosen.length):
        raise _wrong_length(source, chosen, source.rows)
    if chosen.count == source.rows:
        return source
    share = chosen.count / max(chosen.length, 1)
    # Dask computes whole chunks, which a task holds however few of their rows it uses.
    scale = 1.0 if source.capabilities.parts_hold_rows else share
    if source.bands:
        source = replace(source, bands=cache(source.bands))
    counted_parts = _with_rows_counted(source)

    def parts(sizing: PartSizing) -> Iterator[Part]:
        part_bytes = int(sizing.part_bytes * max(scale, _FINEST_CUT))
        # Half of a block's room is for the copy of its chosen rows.
        finer = replace(sizing, part_bytes=max(part_bytes, 1), room=sizing.room // 2, boundary=0)
        return _chosen_parts(source, counted_parts(finer), chosen, sizing)

    def narrowed(sizing: PartSizing, columns: slice) -> Iterator[Part]:
        assert source.narrowed
        return _chosen_parts(source, source.narrowed(sizing, columns), chosen, sizing)

    provenance = source.provenance
    if provenance.contents:  # labels in memory may change without the values
        of_choice = Provenance.of_memory(partial(content_digest, chosen.bits))
        provenance = Provenance.joined([provenance, of_choice])
    return replace(
        source,
        rows=chosen.count if source.capabilities.rereadable else None,
        nbytes=source.nbytes and max(int(source.nbytes * scale), 1),
        parts=parts,
        narrowed=narrowed if source.narrowed else None,
        bands=partial(_chosen_bands, source.bands, chosen) if source.bands else None,
        labels=source.labels.only(chosen),
        provenance=provenance,
    )


def _wrong_length(source: Source, chosen: ChosenRows, rows: int) -> InputError:
    return InputError(
        f"{source.name}: has {rows:,} rows, but the mask in where has {chosen.length:,} values. "
        "Give one for each row."
    )


def _with_rows_counted(source: Source) -> Callable[[PartSizing], Iterable[Part]]:
    """Return a way to cut the source into parts that know their rows. Text is read for it."""
    if source.rows is not None or not source.capabilities.rereadable:
        return source.parts
    if source.graph:
        raise InputError(
            f"{source.name}: the lengths of its chunks are not known, so a mask cannot be matched "
            "to its rows. Choose the rows with Dask, or give where a list of conditions."
        )

    def counted(part: Part) -> Part:
        return replace(part, rows=sum(block.values.shape[0] for block in part.read()))

    return cache(lambda sizing: [counted(part) for part in source.parts(sizing)])


def _chosen_parts(
    source: Source, parts: Iterable[Part], chosen: ChosenRows, sizing: PartSizing
) -> Iterator[Part]:
    """Yield the parts that hold chosen rows, each reading only those."""
    stop = source.first_row(sizing)
    for part in parts:
        assert part.rows is not None
        start, stop = stop, stop + part.rows
        if stop > chosen.length:
            continue  # to count the rest for the message
        used = chosen.between(start, stop)
        count = int(np.count_nonzero(used))
        if count == part.rows:
            yield part
        elif count:
            share = 1.0 if source.capabilities.parts_hold_rows else count / part.rows
            yield replace(
                part,
                read=partial(_read_chosen, ChosenRows.of([used]), part.read),
                rows=count,
                nbytes=max(int(part.nbytes * share), 1),
                memory=2 * part.memory,  # a block, and a copy of its chosen rows
            )
    if stop != chosen.length and not sizing.span:
        raise _wrong_length(source, chosen, stop)


def _read_chosen(
    chosen: ChosenRows, read: Callable[..., Iterator[Block]], *chunks: Any
) -> Iterator[Block]:
    stop = 0
    for block in read(*chunks):
        start, stop = stop, stop + block.values.shape[0]
        used = chosen.between(start, stop)
        if used.any():
            yield _used_rows(block, used)


def _used_rows(block: Block, used: Array) -> Block:
    """Return the rows of a block that a mask marks. Messages still name their true places."""
    rows = np.flatnonzero(used)
    if rows[-1] - rows[0] + 1 == len(rows):
        return block.rows(int(rows[0]), int(rows[-1]) + 1)
    return Block(
        values=block.values[rows],
        place=place_among(block.place, used),
        weights=None if block.weights is None else block.weights[rows],
        keep=None if block.keep is None else block.keep.take(rows),
    )


def _chosen_bands(bands: Callable[[], list[Band]], chosen: ChosenRows) -> list[Band]:
    """Return the bands that hold chosen rows, with stamps that change when the choice does."""
    found, stop = [], 0
    for band in bands():
        start, stop = stop, stop + band.rows
        used = chosen.between(start, stop)
        if used.any():
            stamp = band.stamp if used.all() else digest(band.stamp, content_digest(used))
            found.append(replace(band, rows=int(used.sum()), stamp=stamp))
    return found
