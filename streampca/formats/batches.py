"""Batches: lists of them, and iterables, which can be read once."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from streampca.data.derived.columns import aligned
from streampca.data.derived.concatenate import concatenate
from streampca.data.memory.gathered import Gathered
from streampca.data.options import Input
from streampca.data.provenance import Provenance
from streampca.data.source import READ_ONCE, WHOLE, Block, Part, PartSizing, Source, row_place
from streampca.errors import InputError
from streampca.formats.format import Request
from streampca.formats.objects import (
    is_dict_of_columns,
    is_hugging_face_stream,
    is_matrix,
    is_table_object,
    streams_arrow,
)
from streampca.fs.locations import Location

# Opening a larger batch costs little beside its rows.
_SMALL_BYTES = 1 << 20

Opener = Callable[[Any, Request], Source]


def is_batch_list(data: Any) -> bool:
    """Tell whether it is a list of batches, and not a list of rows."""
    if not (isinstance(data, list | tuple) and data):
        return False
    return all(is_matrix(item) or _holds_matrix(item) for item in data)


def each_batch(batches: Iterable[Any]) -> Generator[Any, None, None]:
    """Yield the batches. A pair such as (x, y) is refused, or its targets would count as rows."""
    for number, batch in enumerate(_started(batches)):
        if not _holds_matrix(batch):
            yield _as_table_if_dict(batch, number)
        elif len(batch) == 1:  # a DataLoader wraps even a lone tensor in a list
            yield _as_table_if_dict(batch[0], number)
        else:
            raise InputError(
                f"batch {number:,}: is a {type(batch).__name__} of {len(batch)} things, such as a "
                "pair (x, y), and not one array or table. Pass only the features: "
                "(x for x, y in batches)."
            )


def open_batch_list(batches: Iterable[Any], request: Request, open_data: Opener) -> Source:
    """Open batches that can be read again."""
    items: Sequence[Any] = list(each_batch(batches))
    if is_table_object(items[0]):
        from streampca.formats.tables.frames.lookahead import typed_list

        items = typed_list(items)
    numbered = enumerate(items)
    sources = [_open_batch(batch, number, request, open_data) for number, batch in numbered]
    rows = [source.rows for source in sources]
    if isinstance(batches, tuple) and len(rows) == 2 and rows[0] == rows[1]:
        raise InputError(
            f"{request.name}: looks like a pair (x, y). Pass only x. If these are two batches of "
            "rows, pass them in a list."
        )
    return concatenate(sources)


def open_stream(batches: Iterable[Any], request: Request, open_data: Opener) -> Source:
    """Open an iterable. Its first batch is taken now, and sets the features."""
    rest = each_batch(batches)
    try:
        source = _open_started(rest, request, open_data, is_cut_by_us=_is_cut_by_us(batches))
    except BaseException:
        rest.close()  # or a database would wait for its result to be read
        raise
    return replace(source, abandon=rest.close)


def _open_started(
    rest: Iterator[Any], request: Request, open_data: Opener, *, is_cut_by_us: bool
) -> Source:
    """Open batches that are being gone through."""
    try:
        batch = next(rest)
    except StopIteration:
        raise InputError(
            "The iterable gave no batches. If it is a generator, is it used up?"
        ) from None
    if is_table_object(batch):
        from streampca.formats.tables.frames.lookahead import typed_stream

        rest = typed_stream(batch, rest)
        batch = next(rest)
    numbered = enumerate(rest, 1)
    first = _open_batch(batch, 0, request, open_data)
    first_rows = len(batch) if is_cut_by_us else 0
    schema, like_first = first.schema, replace(request, expected=first.schema)
    plain_dtype = batch.dtype if _is_plain(batch, first.schema.width, request) else None

    def later() -> Iterator[Source | Block]:
        rows = first_rows
        for number, batch in numbered:
            # Opening a small matrix takes longer than adding it up.
            is_like_first = plain_dtype is not None and _is_plain(batch, schema.width, request)
            if is_like_first and batch.dtype == plain_dtype:
                yield Block(values=batch, place=row_place(f"batch {number:,}", 0))
                continue
            name = f"batch {number:,}"
            if is_cut_by_us:  # the user has never seen these batches
                name, rows = f"{name} (which starts at row {rows:,})", rows + len(batch)
            source = open_data(batch, replace(like_first, name=name, is_batch=True))
            yield aligned(source, schema, "batch 0", to_add=True)

    unread = [chain([first], later())]
    locations: list[Location] = []  # grows as batches that are files go by

    def parts(sizing: PartSizing) -> Iterator[Part]:
        if not unread:
            raise InputError("The iterable of batches has been read already.")
        return _gathered_parts(unread.pop(), sizing, locations)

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


def _is_cut_by_us(batches: Any) -> bool:
    """Tell whether it is a stream of rows. The batches of Arrow's own reader are the user's."""
    is_arrows_own = type(batches).__module__.startswith("pyarrow.lib")
    return is_hugging_face_stream(batches) or (streams_arrow(batches) and not is_arrows_own)


def _started(batches: Iterable[Any]) -> Iterable[Any]:
    """Return what to iterate over."""
    if is_hugging_face_stream(batches):
        from streampca.formats.tables.frames.hugging_face import streamed_batches

        return streamed_batches(batches)
    if _is_cut_by_us(batches):
        from streampca.formats.tables.frames.streams import arrow_batches

        return arrow_batches(batches)
    return batches


def _as_table_if_dict(batch: Any, number: int) -> Any:
    if not is_dict_of_columns(batch):
        return batch
    from streampca.formats.tables.frames.mappings import from_mapping

    return from_mapping(batch, f"batch {number:,}")


def _open_batch(batch: Any, number: int, request: Request, open_data: Opener) -> Source:
    return open_data(batch, replace(request, name=f"batch {number:,}", is_batch=True))


def _is_plain(batch: Any, width: int, request: Request) -> bool:
    """Tell whether opening a batch would give one block that is the very same small array."""
    reading = request.reading
    if not Input(batch).is_bare_matrix(width) or not 0 < batch.nbytes <= _SMALL_BYTES:
        return False
    is_untouched = reading.columns is None and reading.exclude is None
    return is_untouched and reading.leaves_a_matrix_alone and batch.flags.c_contiguous


def _holds_matrix(batch: Any) -> bool:
    # Two are enough to show a pair, and a long list is a row or a batch of rows.
    return isinstance(batch, list | tuple) and any(map(is_matrix, batch[:2]))


def _gathered_parts(
    batches: Iterator[Source | Block], sizing: PartSizing, locations: list[Location]
) -> Iterator[Part]:
    """Read the batches in turn, and yield their rows in parts of about the size asked for."""
    gathered = Gathered(sizing.part_bytes)
    for batch in batches:
        for block in [batch] if isinstance(batch, Block) else _blocks(batch, sizing, locations):
            gathered.add(block)
            if gathered.nbytes >= sizing.part_bytes:
                yield from gathered.parts(WHOLE)
                gathered = Gathered(sizing.part_bytes)
    yield from gathered.parts(WHOLE)


def _blocks(source: Source, sizing: PartSizing, locations: list[Location]) -> Iterator[Block]:
    """Read one batch, and add any files behind it to `locations`."""
    if source.graph:
        raise InputError(
            f"{source.name} is a Dask collection. Concatenate the batches with Dask, "
            "or give them to partial_fit one by one."
        )
    locations.extend(source.provenance.locations)
    for part in source.parts(sizing):
        yield from map(_with_own_keep, part.read()) if source.keep else part.read()


def _with_own_keep(block: Block) -> Block:
    """Return a block whose kept columns outlast its batch. `Gathered` copies the rest."""
    from streampca.formats.tables.frames.streams import copied

    return replace(block, keep=copied(block.keep))
