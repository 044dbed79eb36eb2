"""Opening some partitions of an input, in parts that say which partition they are of."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from streampca.data.derived.concatenate import concatenate
from streampca.data.options import Input
from streampca.data.source import Block, Part, PartSizing, Source
from streampca.formats import registry
from streampca.formats.format import REFUSED
from streampca.fs.digests import digest
from streampca.fs.pool import at_once
from streampca.jobs.incremental.folder import Place
from streampca.jobs.map_rows import RowMap
from streampca.jobs.update.partitions import Partition, input_of


class Rows:
    """Opens partitions for the results that were asked for."""

    def __init__(self, given: Input, open_rows: Callable[[Input], RowMap]) -> None:
        """`given` is a listed input, and `open_rows` opens any choice of its files."""
        self._given, self._open_rows = given, open_rows
        self._sources: dict[str, Source] = {}  # of the partitions that were opened alone
        self._maps: dict[Any, RowMap] = {}  # one for each type of those, as a function is large

    def folder_of(self, partition: Partition) -> str:
        """Return what its parts carry as their folder: its keys, and what tells it from others."""
        folder = Place.of(partition, self._given.data).folder
        return (
            folder if folder == partition.name else f"{digest(partition.name)}/{folder}".strip("/")
        )

    def opened_alone(self, partitions: Sequence[Partition]) -> list[Source]:
        """Return a source for each partition. None is opened twice."""
        unopened = [partition for partition in partitions if partition.name not in self._sources]
        remote = not all(partition.files[0].location.local for partition in unopened)
        at_once(self._open_alone, unopened, remote=remote)
        return [self._sources[partition.name] for partition in partitions]

    def opened(self, partitions: Sequence[Partition]) -> RowMap:
        """Return the map of their rows, with the types that one input of just them would give."""
        folders = list(map(self.folder_of, partitions))
        if all(map(is_table, partitions)):  # whose readers agree on types, and hand folders on
            marked = [
                replace(partition, files=[replace(file, folder=folder) for file in partition.files])
                for partition, folder in zip(partitions, folders, strict=True)
            ]
            row_map = self._open_rows(input_of(self._given, marked))
            source = row_map.source
        else:
            sources = self.opened_alone(partitions)
            source = concatenate(list(map(_in_folder, sources, folders)))
            maps = (self._maps[each.dtype] for each in sources)
            row_map = max(maps, key=lambda each: (each.dtype.itemsize, each.source.dtype.itemsize))
        return replace(row_map, source=replace(source, parts=partial(_for_each, source, folders)))

    def _open_alone(self, partition: Partition) -> None:
        row_map = self._open_rows(input_of(self._given, [partition]))
        self._sources[partition.name] = row_map.source
        self._maps.setdefault(row_map.source.dtype, row_map)


def is_table(partition: Partition) -> bool:
    """Tell whether its files are tables, whose values depend on no other file."""
    kinds = {file.kind for file in partition.files}
    return REFUSED not in kinds and all(registry.format_named(kind).is_table for kind in kinds)


def without_rows(row_map: RowMap) -> RowMap:
    """Return a map that has the same columns, and nothing to read."""
    source = replace(row_map.source, rows=0, nbytes=0, parts=lambda sizing: iter(()))
    return replace(row_map, source=source)


def with_types_of(row_map: RowMap, wider: RowMap) -> RowMap:
    """Return the rows of one map, with the types of a map of these and further partitions."""
    source, keep = row_map.source, wider.source.keep
    if keep != source.keep:
        source = replace(source.map_blocks(partial(_kept_as, keep), copies=0), keep=keep)
    return replace(wider, source=source)


def _kept_as(keep: Any, block: Block) -> Block:
    """Return a block with its kept columns in this Arrow schema. One that it lacks is null."""
    import pyarrow as pa

    if keep is None:
        return replace(block, keep=None)
    names, rows = block.keep.schema.names if block.keep else (), block.values.shape[0]
    columns = [block.keep[name] if name in names else pa.nulls(rows) for name in keep.names]
    return replace(block, keep=pa.table(columns, names=keep.names).cast(keep))


def _in_folder(source: Source, folder: str) -> Source:
    def parts(sizing: PartSizing) -> Iterator[Part]:
        return (replace(part, folder=folder) for part in source.parts(sizing))

    return replace(source, parts=parts)


def _for_each(source: Source, folders: Sequence[str], sizing: PartSizing) -> Iterator[Part]:
    """Yield the source's parts, and then an empty one for each folder that had none.

    Its file of no rows shows the next run that the partition need not be read again.
    """
    seen = set()
    for part in source.parts(sizing):
        seen.add(part.folder)
        yield part
    for folder in folders:
        if folder not in seen:
            yield Part(read=partial(iter, ()), nbytes=0, memory=0, rows=0, folder=folder)
