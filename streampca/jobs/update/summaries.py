"""One summary for each partition: reading many at once, and merging many quickly."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice

import numpy as np

from streampca.core.kernels.accumulator import scatter_bytes
from streampca.core.stats.scatter import Scatter
from streampca.core.stats.tree import Tree
from streampca.core.tiles import Array
from streampca.data.bad_cells import named
from streampca.data.derived.concatenate import concatenate
from streampca.data.schema import Schema
from streampca.data.source import Block, Part, PartSizing, Source
from streampca.engine.resources import Resources
from streampca.engine.run import Run
from streampca.fs.digests import digest
from streampca.jobs.update import witnesses
from streampca.jobs.update.partitions import Partition
from streampca.results.moments import Accumulated
from streampca.solvers.steps import accumulating
from streampca.store.state import State

# The summaries of one pass are held together, in at most this share of the memory limit ...
_SUMMARIES_SHARE = 1 / 8
# ... and are saved after it, so this bounds what a killed run loses.
_MOST_IN_PASS = 512
# New summaries stay in memory until they are merged, in at most this share.
_KEPT_SHARE = 1 / 16
# What the Python objects of a summary take, beside its arrays.
_OBJECT_BYTES = 4096
# A year of days then takes about 30 groups, and one new day rewrites about a dozen summaries.
_USUAL_GROUP = 12


@dataclass(frozen=True, kw_only=True)
class PartitionSummary:
    """What reading a partition, or some consecutive parts of it, has shown."""

    name: str
    scatter: Scatter
    # Of its first and last blocks: some rows for witnesses, and the hashes of some for samples.
    samples: tuple[tuple[Array, Array], ...]
    found: Counter[int]  # how many of its rows have each of the sought hashes

    def __add__(self, other: PartitionSummary) -> PartitionSummary:
        samples = self.samples + other.samples
        return PartitionSummary(
            name=self.name,
            scatter=self.scatter + other.scatter,
            samples=samples[:1] + samples[1:][-1:],
            found=self.found + other.found,
        )

    @property
    def origins(self) -> frozenset[str]:
        """The hashes by which these rows can be found again, as a summary stores them."""
        if not self.samples:
            return frozenset()
        rows, hashes = map(np.concatenate, zip(*self.samples, strict=True))
        return witnesses.as_origins(witnesses.witnesses_of(rows), witnesses.samples_of(hashes))


def partitions_in_pass(schema: Schema, missing: str, resources: Resources) -> int:
    """Return how many partitions one pass has room to keep summaries of."""
    room = int(resources.memory * _SUMMARIES_SHARE)
    return min(max(room // scatter_bytes(schema.width, missing), 1), _MOST_IN_PASS)


def summaries_kept(schema: Schema, missing: str, resources: Resources) -> int:
    """Return how many new summaries may stay in memory, so that they need not be read back."""
    room = int(resources.memory * _KEPT_SHARE)
    return room // (scatter_bytes(schema.width, missing) + _OBJECT_BYTES)


def summarise(
    opened: Sequence[tuple[Partition, Source]],
    *,
    missing: str,
    resources: Resources,
    sought: Sequence[int],
) -> list[PartitionSummary]:
    """Read these partitions in one pass, and look for the `sought` hashes among their rows."""
    sources = [_tagged(source, partition) for partition, source in opened]
    source = replace(concatenate(sources), name=sources[0].name)
    step = accumulating(source, missing)
    fold = partial(_fold_each, step.fold, np.unique(np.array(sought, np.uint64)))
    with Run(source, resources) as run, named(source.schema):
        total = run.reduce(step.with_fold(label="partitions", fold=fold, summary=_InOrder))
    by_name = {summary.name: summary for summary in total.summaries}
    return [
        by_name.get(partition.name) or _fold_one(step.fold, np.zeros(0), partition.name, [])
        for partition, _ in opened
    ]


def _tagged(source: Source, partition: Partition) -> Source:
    """Return the rows of one partition, in parts that carry its name."""
    band = partition.band

    def parts(sizing: PartSizing) -> Iterator[Part]:
        sizing = replace(sizing, span=band.span) if band else sizing
        return (replace(part, folder=partition.name) for part in source.parts(sizing))

    if band is None:
        return replace(source, parts=parts)
    nbytes = (source.nbytes or 0) * band.rows // (source.rows or 1)
    return replace(source, parts=parts, rows=band.rows, nbytes=nbytes)


@dataclass(frozen=True)
class _InOrder:
    """The summaries of consecutive partitions. Two tasks may share the one between them."""

    summaries: tuple[PartitionSummary, ...]

    def __add__(self, other: _InOrder) -> _InOrder:
        left, right = self.summaries, other.summaries
        if left and right and left[-1].name == right[0].name:
            return _InOrder((*left[:-1], left[-1] + right[0], *right[1:]))
        return _InOrder(left + right)


def _fold_each(
    fold: Callable[[Sequence[Part]], Scatter], sought: Array, parts: Sequence[Part]
) -> _InOrder:
    runs = groupby(parts, lambda part: part.folder)
    return _InOrder(tuple(_fold_one(fold, sought, name, list(run)) for name, run in runs))


def _fold_one(
    fold: Callable[[Sequence[Part]], Scatter], sought: Array, name: str, parts: Sequence[Part]
) -> PartitionSummary:
    """Fold parts of one partition, and look at its blocks as they go by."""
    samples: list[tuple[Array, Array]] = []
    found: Counter[int] = Counter()

    def read_and_look(part: Part) -> Iterator[Block]:
        for block in part.read():
            if block.values.shape[0]:
                # The first stays, and the latest.
                samples[1:] = [(witnesses.sample_of(block), witnesses.whole_rows_of(block))]
            if len(sought):
                found.update(witnesses.found_in(block, sought))
            yield block

    scatter = fold([replace(part, read=partial(read_and_look, part)) for part in parts])
    return PartitionSummary(name=name, scatter=scatter, samples=tuple(samples), found=found)


def merge_stored(
    state: State,
    files: Mapping[str, str],
    nothing: Accumulated,
    *,
    fresh: Mapping[str, Accumulated],
    most_held: int,
) -> tuple[Accumulated, dict[str, str]]:
    """Return the total of the partitions' summaries, and the stored groups that it came from.

    Groups are stored so that an update opens a few files, not all. `nothing` has no rows, and says
    what the features are and how they are read. The `fresh` summaries are in memory already, and
    at most `most_held` further ones are at a time.
    """
    stored_groups, groups = {}, {}
    for members in _groups(files):
        key = digest(list(members.values()))
        stored = state.manifest.groups.get(key, "")
        if state.has(stored):
            stored_groups[key] = stored
            members = {next(iter(members)): stored}
        elif len(members) > 2:
            stored_groups[key] = state.name_for(key)
        groups[key] = members

    # Half of the room is for what is read, and half for the groups that wait to be written.
    batch = max(most_held // 2, 1)
    needed = (file for members in groups.values() for file in members.values())
    summaries = _in_turn(state, needed, fresh, batch)
    unwritten = {}
    tree: Tree[Scatter] = Tree()
    with named(nothing.schema):
        for key, members in groups.items():
            total = _total(members, summaries, nothing)
            if len(members) > 2:
                unwritten[stored_groups[key]] = replace(nothing, scatter=total)
            if len(unwritten) == batch:
                state.add_summaries(unwritten)
                unwritten = {}
            tree = tree.push(total)
        state.add_summaries(unwritten)
        return replace(nothing, scatter=tree.total() or nothing.scatter), stored_groups


def _in_turn(
    state: State, files: Iterator[str], fresh: Mapping[str, Accumulated], batch: int
) -> Iterator[Accumulated]:
    """Yield the summary in each file. Those that are not `fresh` are read a batch at a time."""
    while some := list(islice(files, batch)):
        read = state.read_summaries([file for file in some if file not in fresh])
        yield from (fresh[file] if file in fresh else read[file] for file in some)


def _groups(files: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """End a group at each name that hashes to 0, so a sliding window changes only its ends."""
    group = {}
    for name, file in files.items():
        group[name] = file
        if int(digest(name), 16) % _USUAL_GROUP == 0:
            yield group
            group = {}
    if group:
        yield group


def _total(names: Iterable[str], summaries: Iterator[Accumulated], nothing: Accumulated) -> Scatter:
    """Add up the next summaries. That of a vanished partition may be of other features."""
    total = None
    for name, summary in zip(names, summaries, strict=False):
        scatter = summary.scatter_aligned_with(nothing, f"The summary of {name}", "the model")
        total = scatter if total is None else total + scatter
    return total or nothing.scatter
