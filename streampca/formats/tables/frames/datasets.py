"""Arrow datasets, which is also how Delta tables come, and Lance datasets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from typing import Any

import pyarrow as pa

from streampca.data.comparisons import holds
from streampca.data.provenance import Provenance
from streampca.data.source import IN_FILES, IN_THIS_PROCESS, Part, PartSizing, Source
from streampca.data.where import Condition
from streampca.formats.format import Request
from streampca.formats.tables.columns import is_untyped, plain_kind
from streampca.formats.tables.frames import origins
from streampca.formats.tables.frames.batched import GUESSED_BYTES, Frame
from streampca.formats.tables.header import Header, Inspect, inspect_batches
from streampca.formats.tables.parquet.statistics import ruled_out
from streampca.fs.failures import explain_read_errors
from streampca.fs.pool import at_once
from streampca.upstream import delta_root

_NAME = "the Arrow dataset"
# Arrow otherwise reads many batches and files ahead, whatever the memory limit.
_FRUGAL = {"batch_readahead": 1, "fragment_readahead": 1, "use_threads": False}


@dataclass(frozen=True, kw_only=True)
class _Scanner:
    """Some rows that follow each other: of one file, or of the whole dataset."""

    origin: str
    to_batches: Callable[..., Any]  # takes `columns` and `batch_size`
    first_row: int = 0

    def batches(self, names: list[str], rows: int) -> Iterator[Any]:
        """Yield some columns in batches of so many rows."""
        with explain_read_errors(self.origin):
            yield from self.to_batches(columns=list(dict.fromkeys(names)), batch_size=rows)


def open_dataset(dataset: Any, request: Request) -> Source:
    """Open an Arrow dataset, with one part for each file where it shows its files."""
    with explain_read_errors(_NAME):
        provenance = _provenance(dataset)
        fragments = _file_fragments(dataset)
        arrow_schema = _with_kinds_from(fragments, dataset.schema)
        keys = _partition_keys(dataset, fragments)
        scanners_of = partial(_scanners, arrow_schema, keys, request.reading.where or ())
        reads_footers = bool(request.reading.where)
        remote = reads_footers and not all(place.local for place in provenance.locations)
        of_each = at_once(lambda fragment: list(scanners_of(fragment)), fragments, remote=remote)
    whole = [_Scanner(origin=_NAME, to_batches=partial(dataset.to_batches, **_FRUGAL))]
    scanners = list(chain.from_iterable(of_each)) if fragments else whole
    header = Header.of_arrow(
        arrow_schema,
        name=_NAME,
        labels=keys,
        peek=partial(_peek, scanners or whole),
        scan=partial(_scan, scanners or whole),
        # Files that cannot be looked into may hold numbers where the first holds only nulls.
        more_to_come=not fragments and len(getattr(dataset, "files", ())) > 1,
    )
    frame = Frame.of(header, request)
    return _source(frame, scanners, provenance, travels=bool(fragments))


def open_lance(dataset: Any, request: Request) -> Source:
    """Open one version of a Lance dataset. Its files never change."""
    name = "the Lance dataset"
    to_batches = partial(dataset.to_batches, batch_readahead=1, fragment_readahead=1)
    scanners = [_Scanner(origin=name, to_batches=to_batches)]
    header = Header.of_arrow(
        dataset.schema, name=name, peek=partial(_peek, scanners), scan=partial(_scan, scanners)
    )
    provenance = origins.watching([], unwatched=origins.protected([dataset.uri]))
    return _source(Frame.of(header, request), scanners, provenance, travels=False)


def _source(
    frame: Frame, scanners: Sequence[_Scanner], provenance: Provenance, *, travels: bool
) -> Source:
    def parts(sizing: PartSizing) -> Iterator[Part]:
        for scanner in scanners:
            batches = partial(scanner.batches, frame.names, frame.batch_rows(sizing))
            yield Part(
                read=frame.reader(batches, origin=scanner.origin, first_row=scanner.first_row),
                nbytes=GUESSED_BYTES,
                memory=GUESSED_BYTES + frame.memory(sizing),
                rows=None,
            )

    return frame.source(
        parts,
        capabilities=IN_FILES if travels else IN_THIS_PROCESS,
        provenance=provenance,
        nbytes=len(scanners) * GUESSED_BYTES,
    )


def _provenance(dataset: Any) -> Provenance:
    """Return the files behind a dataset, as far as it shows them."""
    if children := getattr(dataset, "children", None):  # a union of datasets
        return Provenance.joined(list(map(_provenance, children)))
    filesystem = getattr(dataset, "filesystem", None)
    if filesystem is None:
        return Provenance.unknown()
    if root := delta_root(filesystem):  # whose files never change
        return origins.watching([], unwatched=origins.protected([root]))
    return origins.watching(origins.located(filesystem, dataset.files))


def _file_fragments(dataset: Any) -> list[Any]:
    """Return the dataset's fragments if each is a file that can be read alone, else none."""
    try:
        fragments = list(dataset.get_fragments())
    except ValueError:  # a filtered dataset does not give its fragments away
        return []
    return fragments if all(getattr(each, "filesystem", None) for each in fragments) else []


def _with_kinds_from(fragments: Sequence[Any], arrow_schema: Any) -> Any:
    """Return the schema, which is the first file's, with later files' kinds for its nulls."""
    for position, field in enumerate(arrow_schema):
        if not is_untyped(field.type):
            continue
        for stored in (fragment.physical_schema for fragment in fragments):
            if field.name in stored.names and not is_untyped(stored.field(field.name).type):
                arrow_schema = arrow_schema.set(position, stored.field(field.name))
                break
    return arrow_schema


def _partition_keys(dataset: Any, fragments: Sequence[Any]) -> set[str]:
    """Return the columns whose values come from folder names."""
    from pyarrow.dataset import get_partition_keys

    in_paths = origins.key_names(getattr(dataset, "files", ()))
    if not fragments:
        partitioning = getattr(dataset, "partitioning", None)
        if partitioning is None:  # made from fragments, as a Delta table is
            return in_paths
        declared = set(partitioning.schema.names)
        return set() if declared == set(dataset.schema.names) else declared
    # Delta also states there what a file's statistics show, such as that a column is all null.
    stated = {
        name: fragment
        for fragment in fragments
        for name in get_partition_keys(fragment.partition_expression)
    }
    return {
        name
        for name, fragment in stated.items()
        if name in in_paths or name not in fragment.physical_schema.names
    }


def _scanners(
    arrow_schema: Any, keys: set[str], conditions: Sequence[Condition], fragment: Any
) -> Iterator[_Scanner]:
    """Yield the runs of a file's row groups that neither its keys nor its statistics rule out."""

    def scanner(rows: Any, first_row: int = 0) -> _Scanner:
        to_batches = partial(rows.to_batches, arrow_schema, **_FRUGAL)
        return _Scanner(origin=fragment.path, to_batches=to_batches, first_row=first_row)

    if conditions and not _keys_pass(fragment, arrow_schema, keys, conditions):
        return
    names = {each.name for each in conditions}.intersection(arrow_schema.names) - keys
    if not names or not hasattr(fragment, "row_groups"):
        yield scanner(fragment)
        return
    # The statistics of a column that is cast as it is read do not hold for what it becomes.
    stored = (field for field in fragment.physical_schema if field.name in names)
    kinds = {
        field.name: field.type
        for field in stored
        if field.type == arrow_schema.field(field.name).type
    }
    skipped, start = ruled_out(fragment.metadata, conditions, kinds), 0
    for is_skipped, run in groupby(fragment.row_groups, lambda group: group.id in skipped):
        groups = list(run)
        if not is_skipped:
            yield scanner(fragment.subset(row_group_ids=[group.id for group in groups]), start)
        start += sum(group.num_rows for group in groups)


def _keys_pass(
    fragment: Any, arrow_schema: Any, keys: set[str], conditions: Sequence[Condition]
) -> bool:
    """Tell whether a file's partition keys meet the conditions on them."""
    from pyarrow.dataset import get_partition_keys

    values = get_partition_keys(fragment.partition_expression)
    for condition in conditions:
        if condition.name in keys and condition.name in values:
            kind = plain_kind(arrow_schema.field(condition.name).type)
            if not holds(condition, pa.array([values[condition.name]]).cast(kind), _NAME)[0]:
                return False
    return True


def _peek(scanners: Sequence[_Scanner], names: list[str], rows: int) -> Any:
    for scanner in scanners:
        for batch in filter(len, scanner.batches(names, rows)):
            return batch
    return dict.fromkeys(names, pa.nulls(0))


def _scan(scanners: Sequence[_Scanner], name: str, inspect: Inspect, rows: int) -> Iterator[Any]:
    for scanner in scanners:
        yield from inspect_batches(scanner.batches([name], rows), inspect, scanner.origin)
