"""Row-wise preparation, run on the workers on pieces of bounded size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.model.clipping import Clamp
from streampca.core.tiles import Array
from streampca.data.derived import normalise
from streampca.data.options import ReadOptions
from streampca.data.schema import Plain, Preprocessed, Schema, Table
from streampca.data.source import Block, Part, PartSizing, Source
from streampca.data.values import as_numbers
from streampca.errors import InputError

_NAMED = {"l2": normalise.l2, "log1p": normalise.log1p, "lognorm": normalise.lognorm}
# A piece of this many cells outweighs the cost of the calls, and stays near the cache.
_PIECE_CELLS = 1 << 20
# The block that a piece is cut from may fill the room itself, so a piece must add little.
_PIECES_IN_ROOM = 8
# Bytes for each cell of a piece: a float64 copy, one temporary, the piece before it, and a mask.
_NAMED_BYTES = 3 * 8 + 1
# The same for a function: its argument, two temporaries, its result, and the result before.
_FUNCTION_BYTES = 5 * 8
# A sparse part allows 56 bytes for each entry, most of it for copies that are made later. So only
# the prepared block, at 12 bytes an entry, comes on top.
_SPARSE_GROWTH = 1.25


def with_preprocess(source: Source, reading: ReadOptions) -> Source:
    """Apply `preprocess` to the chosen features, unless that was done while choosing them."""
    preprocess = reading.preprocess
    if preprocess is None or reading.totals_over_all:
        return source
    if callable(preprocess):
        return _with_function(source, preprocess)
    if preprocess not in _NAMED:
        raise InputError(
            f"preprocess must be {', '.join(_NAMED)} or a function, not {preprocess!r}."
        )
    prepare = partial(_NAMED[preprocess], source.schema)
    prepared = _with_named(source, prepare)
    if preprocess != "log1p":
        return prepared
    return _with_slabs(
        prepared, source, lambda columns: partial(prepare, first_column=columns.start), _NAMED_BYTES
    )


def with_lognorm(source: Source, features: Array, weight_column: int | None = None) -> Source:
    """Return some columns of a source, normalised by totals over all but that of the weights."""
    stored = schema = source.schema
    prepare = partial(normalise.lognorm, stored)
    if not np.array_equal(features, np.arange(stored.width)):
        prepare = partial(prepare, features=features, weight_column=weight_column)
        schema = stored.take(features)
    totals_width = stored.width if weight_column is None else stored.width - 1
    return replace(_with_named(source, prepare), schema=replace(schema, totals_width=totals_width))


def with_clamp(source: Source, clamp: Clamp) -> Source:
    """Return the source with its values held between each feature's bounds."""

    def clamp_of(columns: slice) -> Callable[[Block], Block]:
        return partial(_change_values, clamp.of_columns(columns))

    clamped = _with_named(source, clamp_of(slice(None)))
    return _with_slabs(clamped, source, clamp_of, _NAMED_BYTES)


def _change_values(change: Callable[[Any], Any], block: Block) -> Block:
    return replace(block, values=change(block.values))


def _with_named(source: Source, prepare: Callable[[Block], Block]) -> Source:
    """Apply one of our own preparations: to dense rows in pieces, and to sparse blocks whole."""
    if source.density is None:
        return _in_pieces(source, prepare, width=source.schema.width, cell_bytes=_NAMED_BYTES)
    prepared = source.map_blocks(prepare, copies=0)

    def parts(sizing: PartSizing) -> Iterator[Part]:
        for part in prepared.parts(replace(sizing, room=int(sizing.room / _SPARSE_GROWTH))):
            yield replace(part, memory=int(part.memory * _SPARSE_GROWTH))

    return replace(prepared, parts=parts)


def _in_pieces(
    source: Source, prepare: Callable[[Block], Block], *, width: int, cell_bytes: int
) -> Source:
    """Prepare a few rows at a time, since a float64 copy of a block can be many times its size."""

    def parts(sizing: PartSizing) -> Iterator[Part]:
        return _prepared_parts(
            source.parts(sizing), prepare, sizing, width=width, cell_bytes=cell_bytes
        )

    return replace(source, parts=parts, narrowed=None)


def _with_slabs(
    prepared: Source,
    stored: Source,
    prepare_for: Callable[[slice], Callable[[Block], Block]],
    cell_bytes: int,
) -> Source:
    """Let a source that is prepared cell by cell read some features without the others."""
    read_columns = stored.narrowed
    if read_columns is None:
        return prepared

    def narrowed(sizing: PartSizing, columns: slice) -> Iterator[Part]:
        width, parts = columns.stop - columns.start, read_columns(sizing, columns)
        return _prepared_parts(
            parts, prepare_for(columns), sizing, width=width, cell_bytes=cell_bytes
        )

    return replace(prepared, narrowed=narrowed)


def _prepared_parts(
    parts: Iterator[Part],
    prepare: Callable[[Block], Block],
    sizing: PartSizing,
    *,
    width: int,
    cell_bytes: int,
) -> Iterator[Part]:
    """Yield parts that prepare their rows in pieces, with the memory of one piece added."""
    row_bytes = width * cell_bytes
    wanted = max(sizing.block_rows, _PIECE_CELLS // width)
    rows = max(min(wanted, sizing.room // _PIECES_IN_ROOM // row_bytes), 1)
    for part in parts:
        read = partial(_read_prepared, prepare, rows, part.read)
        piece_bytes = min(rows, part.rows or rows) * row_bytes
        yield replace(part, read=read, memory=part.memory + piece_bytes)


def _read_prepared(
    prepare: Callable[[Block], Block], rows: int, read: Callable[..., Iterator[Block]], *chunks: Any
) -> Iterator[Block]:
    for block in read(*chunks):
        yield from map(prepare, block.split(rows))


@dataclass(frozen=True, kw_only=True)
class _Trial:
    """What a preprocess function made of two made-up rows."""

    width: int
    dtype: np.dtype
    is_sparse: bool
    signature: float | None  # a number that tells this function from another


def _with_function(source: Source, function: Callable[[Any], Any]) -> Source:
    """Apply the user's function, which may change the width and the type of the rows."""
    raw, trial = source.schema, _try_out(function, source)
    schema = raw
    if trial.width != raw.width:
        schema = Schema(width=trial.width, layout=Table() if raw.is_table else Plain())
    schema = replace(schema, preprocessed=Preprocessed(raw=raw, signature=trial.signature))
    prepare = partial(_call, function, trial.width)
    if trial.is_sparse and source.density is not None:
        prepared = source.map_blocks(prepare, copies=3)
    else:
        width = max(raw.width, trial.width)
        prepared = _in_pieces(source, prepare, width=width, cell_bytes=_FUNCTION_BYTES)
    if isinstance(function, np.ufunc) and function.signature is None:  # so it works cell by cell
        prepared = _with_slabs(
            prepared,
            source,
            lambda columns: partial(_call, function, columns.stop - columns.start),
            _FUNCTION_BYTES,
        )
    return replace(prepared, schema=schema, dtype=trial.dtype)


def _try_out(function: Callable[[Any], Any], source: Source) -> _Trial:
    """Learn the width and type of a function's result without reading any data."""
    rng, width = np.random.default_rng(0), source.schema.width
    rows: Any = rng.integers(1, 9, (2, width)).astype(source.dtype)
    if source.density is not None:
        from scipy.sparse import csr_array

        rows = csr_array(rows)
    try:
        with np.errstate(all="ignore"):
            result = function(rows)
            is_sparse = hasattr(result, "toarray")
            dense = result.toarray() if is_sparse else np.asarray(result)
            signature = np.nansum(dense * rng.uniform(1, 2, dense.shape))
        return _Trial(
            width=dense.shape[1],
            dtype=dense.dtype,
            is_sparse=is_sparse,
            signature=float(signature) if np.isfinite(signature) else None,
        )
    except Exception:  # it may be right to refuse made-up rows; real ones will tell
        return _Trial(
            width=width, dtype=source.dtype, is_sparse=source.density is not None, signature=None
        )


def _call(function: Callable[[Any], Any], width: int, block: Block) -> Block:
    """Return what the user's function makes of a block, checked to be numbers of this width."""
    result = function(block.values.copy())  # it may write to its argument
    if hasattr(result, "tocsr"):
        from streampca.data.sparse_values import canonical

        result = canonical(result, "the result of preprocess")
    else:
        result = as_numbers(result, "the result of preprocess")
    if result.shape != (block.values.shape[0], width):
        raise InputError(
            f"{block.place(0)}: preprocess turned a block of shape {block.values.shape} into "
            f"{result.shape}. It must keep the rows, and always return {width} columns."
        )
    return replace(block, values=result)
