"""What one run writes to a folder of results, what it keeps there, and what it removes."""

import json
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from streampca.data.derived.rows import no_rows_left
from streampca.data.options import Input
from streampca.engine.progress import log
from streampca.errors import InputError, OutputError, listed
from streampca.formats.listing import Listing
from streampca.formats.opening import listed_input
from streampca.fs.digests import digest
from streampca.fs.locations import Location, natural_order
from streampca.fs.outputs import check_output
from streampca.fs.outputs.checks import Occupant
from streampca.fs.outputs.ownership import Sizes
from streampca.fs.outputs.publishing import Result
from streampca.fs.outputs.sealed import MODEL_DIGITS
from streampca.jobs.incremental.folder import KEY_DIGITS, KIND_DIGITS, Contents, Place, Version
from streampca.jobs.incremental.rows import Rows, is_table, with_types_of, without_rows
from streampca.jobs.map_rows import RowMap
from streampca.jobs.update.dependencies import further_stamps
from streampca.jobs.update.partitions import READING_RULES, Partition, file_partitions, input_of
from streampca.sinks.pieces import Piece
from streampca.sinks.registry import sink_for
from streampca.sinks.tables import TableSink

_OPTION = "incremental (--incremental)"


@dataclass(frozen=True, kw_only=True)
class Increment:
    """The work that brings a folder up to date."""

    row_map: RowMap  # of the partitions to write
    written: Mapping[str, Version]  # the same partitions, by the folder that their parts carry
    kept: Mapping[Version, Sizes]  # the files that stay
    before: set[Place]  # where the folder had results
    waiting: list[str]  # the partitions that are still being written to the input
    occupant: Occupant
    suffix: str  # of the files

    def publish(self, pieces: Iterable[Piece], result: Result) -> None:
        """Put the pieces in the folder, and remove all else but the kept files."""
        by_folder: dict[str, list[Piece]] = defaultdict(list)
        for piece in pieces:
            by_folder[piece.folder].append(piece)
        for folder, own in by_folder.items():
            with_rows = [piece for piece in own if piece.rows] or own[:1]
            for path, piece in self.written[folder].named(with_rows, self.suffix):
                result.adopt(path, piece.content, piece.size)
        kept = {path: size for files in self.kept.values() for path, size in files.items()}
        result.publish_beside(kept)

    def summary(self) -> dict[str, Any]:
        """Return the partitions that change, and their counts, as `update` gives them."""
        written = {version.place for version in self.written.values()}
        kept = {version.place for version in self.kept}
        places = {
            "added": written - self.before,
            "replaced": written & self.before,
            "removed": self.before - written - kept,
        }
        names = {how: sorted(map(str, each), key=natural_order) for how, each in places.items()}
        counts = {how: len(each) for how, each in names.items()}
        return counts | {"unchanged": len(self.kept), "waiting": self.waiting, "partitions": names}


def plan_increment(
    given: Input,
    target: Location,
    *,
    open_rows: Callable[[Input], RowMap],
    model_id: str,
    options: Mapping[str, Any],
    overwrite: bool,
) -> Increment:
    """Compare the input with the folder. Nothing is changed, and no rows are read.

    `open_rows` opens an input for its results, and `options` are all else that those depend on,
    beside the model and the options for reading.
    """
    sink = sink_for(target)
    if not issubclass(sink, TableSink):
        raise OutputError(f"{target}: {_OPTION} keeps a folder of tables. Write .parquet or .csv.")
    given = listed_input(given)
    listing = given.data
    if not isinstance(listing, Listing):
        raise InputError(f"{_OPTION} needs paths or URLs, as it must tell which files changed.")
    occupant = _checked_folder(target, listing, overwrite=overwrite)
    contents = Contents.of(occupant.files)
    ready, waiting = _ready_and_waiting(given)

    # Conditions on keys choose whole partitions, and change the results of none.
    reading = input_of(given, ready[:1]).reading.identity()
    recipe = digest(READING_RULES, model_id, json.dumps([reading, options], sort_keys=True))
    rows = Rows(given, open_rows)
    stored = {version.key: version for version in contents.whole}
    keys = _keys(ready, rows, recipe, stored)
    current = {name: stored[key] for name, key in keys.items() if key in stored}
    row_map, kind, stale = _open_stale(ready, current, rows, recipe)

    written = {
        rows.folder_of(partition): Version(
            place=Place.of(partition, listing),
            model=model_id[:MODEL_DIGITS],
            key=keys[partition.name],
            kind=kind,
        )
        for partition in stale
    }
    # A partition that is being written again keeps its results meanwhile, if they are of this kind.
    held = {Place.of(partition, listing) for partition in waiting}
    held -= {Place.of(partition, listing) for partition in ready}  # several inputs may share one
    staying = [*current.values(), *(each for each in contents.whole if each.place in held)]
    return Increment(
        row_map=row_map,
        written=written,
        kept={version: contents.whole[version] for version in staying if version.kind == kind},
        before=contents.places,
        waiting=[partition.name for partition in waiting],
        occupant=occupant,
        suffix=sink.suffix,
    )


def _checked_folder(target: Location, listing: Listing, *, overwrite: bool) -> Occupant:
    """Refuse a target that is not a folder of streampca's own, or nothing."""
    inputs = [*listing.roots, *(file.location for file in listing.files)]
    occupant = check_output(target, inputs, overwrite=True)
    if occupant.is_file and not overwrite:
        raise OutputError(
            f"{target}: is one file, and {_OPTION} keeps a folder. Replace it this once with "
            "--overwrite (overwrite=True), or choose another name."
        )
    return occupant


def _ready_and_waiting(given: Input) -> tuple[list[Partition], list[Partition]]:
    """Return the input's partitions that are finished, and those that are not."""
    partitions, name = file_partitions(given), str(given.data.roots[0])
    if not partitions:
        raise no_rows_left(name)
    ready = [partition for partition in partitions if not partition.waiting]
    waiting = [partition for partition in partitions if partition.waiting]
    if not ready:
        raise InputError(f"{name}: has no finished partition to score.")
    if waiting:
        log.info("Waiting for a _SUCCESS marker in %s.", listed([each.name for each in waiting]))
    return ready, waiting


def _keys(
    partitions: Sequence[Partition], rows: Rows, recipe: str, stored: Mapping[str, Version]
) -> dict[str, str]:
    """Return, by name, a digest of all that each partition's results depend on."""

    def key_of(partition: Partition, further: Mapping[str, str], verifiable: bool) -> str:
        stamp = partition.stamp if verifiable else uuid.uuid4().hex
        return digest(recipe, partition.name, stamp, sorted(further.items()))[:KEY_DIGITS]

    keys = {
        partition.name: key_of(
            partition, {}, all(file.dependency.is_verifiable for file in partition.files)
        )
        for partition in partitions
    }
    # Only opening an array shows any further files behind it. One that had none still has none.
    unsure = [each for each in partitions if keys[each.name] not in stored and not is_table(each)]
    for partition, source in zip(unsure, rows.opened_alone(unsure), strict=True):
        keys[partition.name] = key_of(partition, *further_stamps(partition, source.provenance))
    return keys


def _open_stale(
    ready: Sequence[Partition], current: Mapping[str, Version], rows: Rows, recipe: str
) -> tuple[RowMap, str, list[Partition]]:
    """Return the map of the partitions to write, the kind of the folder, and those partitions.

    Readers need all the files of a folder to have the same types. Where the new partitions would
    give others than it has, the whole input decides, and what is of another kind is stale too.
    """

    def kind_of(row_map: RowMap) -> str:
        kept = [(column.name, str(column.type)) for column in row_map.source.keep or ()]
        return digest(recipe, kept, row_map.dtype.name)[:KIND_DIGITS]

    stale = [partition for partition in ready if partition.name not in current]
    row_map = rows.opened(stale or ready[-1:])
    kind = kind_of(row_map)
    if any(version.kind != kind for version in current.values()):
        of_all = rows.opened(ready)
        kind = kind_of(of_all)
        alike = {name for name, version in current.items() if version.kind == kind}
        stale = [partition for partition in ready if partition.name not in alike]
        row_map = with_types_of(rows.opened(stale), of_all) if stale and alike else of_all
    return row_map if stale else without_rows(row_map), kind, stale
