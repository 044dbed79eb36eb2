"""One summary for each partition: reading many at once, and merging many quickly."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

from streampca.core.kernels.accumulator import scatter_bytes
from streampca.core.stats.scatter import Scatter
from streampca.core.stats.tree import Tree
from streampca.data.bad_cells import named
from streampca.data.derived.concatenate import concatenate
from streampca.data.options import Input, ReadOptions
from streampca.data.schema import Schema
from streampca.data.source import Part, PartSizing, Source
from streampca.engine.resources import Resources
from streampca.engine.run import Run
from streampca.errors import InputError
from streampca.formats.listing import Listing
from streampca.formats.opening import open_as_fitted
from streampca.fs.digests import digest
from streampca.jobs.update.partitions import Partition, only
from streampca.results.moments import Accumulated
from streampca.solvers.steps import accumulating
from streampca.store.moments import read_moments, write_moments
from streampca.store.state import State

_MOST_AT_ONCE = 512
_USUAL_GROUP = 12


def summarise(
    partitions: Sequence[Partition],
    given: Input,
    schema: Schema,
    missing: str,
    resources: Resources,
) -> Iterator[tuple[Partition, Scatter]]:
    """As many partitions to a pass as there is room for their summaries."""
    listing: Listing = given.data
    count = min(
        max(resources.memory // 8 // scatter_bytes(schema.width, missing), 1), _MOST_AT_ONCE
    )

    def opened(partition: Partition) -> Source:
        some = replace(given, data=only(listing, [partition]))
        return open_as_fitted(some, schema, given.reading.remembered(), to_fit=True)

    whole = opened(partitions[0]) if partitions and partitions[0].band else None
    for first in range(0, len(partitions), count):
        batch = partitions[first : first + count]
        sources = [_tagged(whole or opened(each), each) for each in batch]
        source = replace(concatenate(sources), name=sources[0].name)
        step = accumulating(source, missing)
        with Run(source, resources) as run, named(schema):
            found = dict(
                run.reduce(step.doing("partitions", partial(_each, step.fold), _Each)).found
            )
        for each in batch:
            yield each, found.get(each.name) or step.fold(())


def _tagged(source: Source, partition: Partition) -> Source:
    band = partition.band

    def parts(sizing: PartSizing) -> Iterator[Part]:
        sizing = replace(sizing, span=band.span) if band else sizing
        return (replace(part, folder=partition.name) for part in source.parts(sizing))

    if band is None:
        return replace(source, parts=parts, label=None)
    nbytes = (source.nbytes or 0) * band.rows // (source.rows or 1)
    return replace(source, parts=parts, label=None, rows=band.rows, nbytes=nbytes)


@dataclass(frozen=True)
class _Each:
    found: tuple[tuple[str, Scatter], ...]

    def __add__(self, other: "_Each") -> "_Each":
        if self.found and other.found and self.found[-1][0] == other.found[0][0]:
            shared = (self.found[-1][0], self.found[-1][1] + other.found[0][1])
            return _Each((*self.found[:-1], shared, *other.found[1:]))
        return _Each(self.found + other.found)


def _each(fold: Callable[[Sequence[Part]], Scatter], parts: Sequence[Part]) -> _Each:
    runs = groupby(parts, lambda part: part.folder)
    return _Each(tuple((name, fold(list(run))) for name, run in runs))


def merge_stored(
    state: State, files: dict[str, str], schema: Schema, reading: ReadOptions
) -> tuple[Scatter, dict[str, str]]:
    """The total over partitions, given their files by name, and the merged groups it came from.

    Groups are stored too, so that a night opens a few files, not all. A group ends at a name that
    hashes to 0, so a sliding window leaves the groups in its middle as they were.
    """
    groups: list[list[str]] = [[]]
    for name, file in files.items():
        groups[-1].append(file)
        if int(digest(name), 16) % _USUAL_GROUP == 0:
            groups.append([])
    stored, kept = state.manifest.get("groups", {}), {}
    tree: Tree[Scatter] = Tree()
    with named(schema):
        for members in filter(None, groups):
            key = digest(members)
            if stored.get(key) in state.present:
                kept[key], total = stored[key], read_stored(state, stored[key]).scatter
            else:
                total = read_stored(state, members[0]).scatter
                for member in members[1:]:
                    total += read_stored(state, member).scatter
                if len(members) > 2:
                    kept[key] = state.name_for(key)
                    write_moments(
                        Accumulated(scatter=total, schema=schema, reading=reading),
                        state.file(kept[key]),
                    )
            tree = tree.push(total)
        return tree.total() or Scatter.nothing(schema.width), kept


def read_stored(state: State, name: str) -> Accumulated:
    try:
        return read_moments(state.file(name))
    except InputError as error:
        raise InputError(
            f"{error} If it is damaged, delete it: the next update reads its partition again, "
            "or with --prune and no --keep-deleted forgets one that has vanished."
        ) from error
