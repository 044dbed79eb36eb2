"""Polars LazyFrames, which Polars itself streams in batches."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from streampca.data.source import IN_THIS_PROCESS, Part, PartSizing, Source
from streampca.formats.format import Request
from streampca.formats.tables.frames import origins
from streampca.formats.tables.frames.batched import GUESSED_BYTES, Frame
from streampca.formats.tables.frames.conversion import from_polars
from streampca.formats.tables.frames.in_memory import peek_table
from streampca.formats.tables.header import Header, Inspect, inspect_batches
from streampca.fs import hive
from streampca.fs.failures import explain_read_errors
from streampca.fs.locations import Location
from streampca.upstream import polars_paths, polars_tables

_NAME = "the LazyFrame"


def open_lazy_polars(lazy: Any, request: Request) -> Source:
    """Open a LazyFrame as one part, which is read in this process."""
    with explain_read_errors(_NAME):
        arrow_schema = from_polars(lazy.clear().collect()).schema
        paths = list(polars_paths(lazy))
        folders = [path.rpartition("/")[0] for path in polars_tables(lazy)]
    tables = list(map(hive.table_folder, folders))
    below = [folder.removeprefix(table) for folder, table in zip(folders, tables, strict=True)]
    # Polars keeps its credentials to itself, so what it reads from a store cannot be watched.
    urls = [path for path in paths if "://" in path and not path.startswith("file://")]
    on_disk = map(Location.of, sorted(set(paths).difference(urls)))
    provenance = origins.watching(on_disk, unwatched=origins.protected([*urls, *tables]))
    header = Header.of_arrow(
        arrow_schema,
        name=_NAME,
        labels=origins.varying_keys(paths).union(*map(hive.folder_keys, below)),
        peek=partial(_peek, lazy),
        scan=partial(_scan, lazy),
    )
    frame = Frame.of(header, request)

    def parts(sizing: PartSizing) -> Iterator[Part]:
        batches = partial(_batches, lazy, frame.names, frame.batch_rows(sizing))
        yield Part(
            read=frame.reader(batches, origin=_NAME),
            nbytes=GUESSED_BYTES,
            memory=frame.memory(sizing),
            rows=None,
        )

    return frame.source(
        parts, capabilities=IN_THIS_PROCESS, provenance=provenance, nbytes=GUESSED_BYTES
    )


def _select(lazy: Any, names: list[str]) -> Any:
    """Select columns by names that Polars could otherwise take for patterns."""
    import polars

    return lazy.select(polars.selectors.by_name(name) for name in dict.fromkeys(names))


def _batches(lazy: Any, names: list[str], rows: int) -> Iterator[Any]:
    with explain_read_errors(_NAME):
        for batch in _select(lazy, names).collect_batches(chunk_size=rows):
            yield from from_polars(batch).to_batches()


def _peek(lazy: Any, names: list[str], rows: int) -> dict[str, Any]:
    with explain_read_errors(_NAME):
        return peek_table(from_polars(_select(lazy, names).head(rows).collect()), names, rows)


def _scan(lazy: Any, name: str, inspect: Inspect, rows: int) -> Iterator[Any]:
    return inspect_batches(_batches(lazy, [name], rows), inspect, _NAME)
