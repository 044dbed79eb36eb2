"""Arrow datasets, which is also how Delta tables come, and Lance datasets."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from streampca.data.provenance import Provenance
from streampca.data.source import IN_FILES, IN_THIS_PROCESS, Part, PartSizing, Source
from streampca.formats.format import Request
from streampca.formats.tables.columns import is_untyped
from streampca.formats.tables.frames import origins
from streampca.formats.tables.frames.batched import GUESSED_BYTES, Frame
from streampca.formats.tables.header import Header, Inspect, inspect_batches
from streampca.fs.failures import explain_read_errors
from streampca.upstream import delta_root

_NAME = "the Arrow dataset"
# By name, functions that take `columns` and `batch_size` and return batches.
Scanners = Sequence[tuple[str, Callable[..., Any]]]
# Arrow otherwise reads many batches and files ahead, whatever the memory limit.
_FRUGAL = {"batch_readahead": 1, "fragment_readahead": 1, "use_threads": False}


def open_dataset(dataset: Any, request: Request) -> Source:
    """Open an Arrow dataset, with one part for each file where it shows its files."""
    with explain_read_errors(_NAME):
        provenance = _provenance(dataset)
        fragments = _file_fragments(dataset)
        arrow_schema = _with_kinds_from(fragments, dataset.schema)
        keys = _partition_keys(dataset, fragments)
    scanners = [
        (fragment.path, partial(fragment.to_batches, arrow_schema, **_FRUGAL))
        for fragment in fragments
    ] or [(_NAME, partial(dataset.to_batches, **_FRUGAL))]
    header = Header.of_arrow(
        arrow_schema,
        name=_NAME,
        labels=keys,
        peek=partial(_peek, scanners),
        scan=partial(_scan, scanners),
        # Files that cannot be looked into may hold numbers where the first holds only nulls.
        more_to_come=not fragments and len(getattr(dataset, "files", ())) > 1,
    )
    frame = Frame.of(header, request)
    return _source(frame, scanners, provenance, travels=bool(fragments))


def open_lance(dataset: Any, request: Request) -> Source:
    """Open one version of a Lance dataset. Its files never change."""
    name = "the Lance dataset"
    scanners = [(name, partial(dataset.to_batches, batch_readahead=1, fragment_readahead=1))]
    header = Header.of_arrow(
        dataset.schema, name=name, peek=partial(_peek, scanners), scan=partial(_scan, scanners)
    )
    provenance = origins.watching([], unwatched=origins.protected([dataset.uri]))
    return _source(Frame.of(header, request), scanners, provenance, travels=False)


def _source(frame: Frame, scanners: Scanners, provenance: Provenance, *, travels: bool) -> Source:
    def parts(sizing: PartSizing) -> Iterator[Part]:
        for origin, scanner in scanners:
            batches = partial(_batches, origin, scanner, frame.names, frame.batch_rows(sizing))
            yield Part(
                read=frame.reader(batches, origin=origin),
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


def _batches(
    origin: str, scanner: Callable[..., Any], names: list[str], rows: int
) -> Iterator[Any]:
    with explain_read_errors(origin):
        yield from scanner(columns=list(dict.fromkeys(names)), batch_size=rows)


def _peek(scanners: Scanners, names: list[str], rows: int) -> Any:
    for origin, scanner in scanners:
        for batch in filter(len, _batches(origin, scanner, names, rows)):
            return batch
    return dict.fromkeys(names, pa.nulls(0))


def _scan(scanners: Scanners, name: str, inspect: Inspect, rows: int) -> Iterator[Any]:
    for origin, scanner in scanners:
        yield from inspect_batches(_batches(origin, scanner, [name], rows), inspect, origin)
