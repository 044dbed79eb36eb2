"""Row-wise preparation, run on the workers after the columns are chosen."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.tiles import Array, is_sparse
from streampca.data.schema import Plain, Preprocessed, Schema, Table
from streampca.data.source import Block, Part, PartSizing, Source
from streampca.data.values import as_numbers
from streampca.errors import InputError

NAMED = ("l2", "log1p", "lognorm")
_ROW_TOTAL = 10_000.0
_PIECE_CELLS = 1 << 20


def with_preprocess(source: Source, preprocess: str | Callable[[Any], Any] | None) -> Source:
    if preprocess is None:
        return source
    if callable(preprocess):
        return _with_function(source, preprocess)
    if preprocess not in NAMED:
        raise InputError(
            f"preprocess must be {', '.join(NAMED)} or a function, not {preprocess!r}."
        )

    def parts(sizing: PartSizing) -> Iterator[Part]:
        rows = max(sizing.block_rows, _PIECE_CELLS // source.schema.width)
        for part in source.parts(sizing):
            read = partial(_in_pieces, preprocess, source.schema, rows, part.read)
            dense = source.density is None
            extra = 17 * rows * source.schema.width if dense else part.memory
            yield replace(part, read=read, memory=part.memory + extra)

    return replace(source, parts=parts, narrowed=None)


def _in_pieces(
    name: str, schema: Schema, rows: int, read: Callable[..., Iterator[Block]], *chunks: Any
) -> Iterator[Block]:
    """A float64 copy of a whole chunk could be many times its size."""
    for block in read(*chunks):
        for piece in [block] if is_sparse(block.values) else block.split(rows):
            yield replace(piece, values=_named(name, schema, piece))


def _named(name: str, schema: Schema, block: Block) -> Any:
    values = block.values.astype(np.float64)
    cells = values.data if is_sparse(values) else values
    if name != "l2":
        wrong = cells < 0 if name == "lognorm" else cells <= -1
        if wrong.any():
            rows, columns = (values < 0 if name == "lognorm" else values <= -1).nonzero()
            raise InputError(
                f"{block.place(int(rows[0]))}: column {schema.describe(int(columns[0]))} is "
                f'{values[rows[0], columns[0]]:g}, but preprocess="{name}" needs counts. '
                "Is the data already scaled?"
            )
    if name == "l2":
        _divide_rows(values, _lengths(values))
    elif name == "lognorm":
        _divide_rows(values, _row_sums(values, cells) / _ROW_TOTAL)
    if name != "l2":
        np.log1p(cells, out=cells)
    return values


def _lengths(values: Any) -> Array:
    with np.errstate(over="ignore"):
        lengths = np.sqrt(_row_sums(values, (values.data if is_sparse(values) else values) ** 2))
    if not is_sparse(values):  # squares of extreme values overflow or vanish
        extreme = (lengths > 1e140) | (lengths < 1e-140)
        lengths[extreme] = np.hypot.reduce(np.nan_to_num(values[extreme], posinf=np.inf), axis=1)
    return lengths


def _row_sums(values: Any, cells: Array) -> Array:
    """Over the values that are there, so that a gap stays one gap."""

    def add_up(cells: Array) -> Array:
        if not is_sparse(values):
            return np.asarray(cells.sum(axis=1))
        same = type(values)((cells, values.indices, values.indptr), values.shape)
        return np.asarray(same.sum(axis=1)).ravel()

    sums = add_up(cells)
    return add_up(np.where(np.isnan(cells), 0.0, cells)) if np.isnan(sums).any() else sums


def _divide_rows(values: Any, sizes: Array) -> None:
    # A row of zeros stays zero, and an infinity stays to be reported.
    sizes = np.where((sizes > 0) & (sizes < np.inf), sizes, 1.0)
    if is_sparse(values):
        values.data /= np.repeat(sizes, np.diff(values.indptr))
    else:
        values /= sizes[:, None]


def _with_function(source: Source, function: Callable[[Any], Any]) -> Source:
    """The function is tried on two made-up rows, for the width and type of its result."""
    schema, dtype = source.schema, source.dtype
    rng, signature = np.random.default_rng(0), None
    trial: Any = rng.integers(1, 9, (2, schema.width)).astype(dtype)
    if source.density is not None:
        from scipy.sparse import csr_array

        trial = csr_array(trial)
    try:
        with np.errstate(all="ignore"):
            result = function(trial)
        width, dtype = result.shape[1], np.dtype(result.dtype)
        signature = float(
            np.nansum(
                (result.toarray() if hasattr(result, "toarray") else np.asarray(result))
                * rng.uniform(1, 2, result.shape)
            )
        )
    except Exception:  # it may be right to refuse made-up rows; real ones will tell
        width = schema.width
    same = (
        schema
        if width == schema.width
        else Schema(width=width, layout=Table() if schema.is_table else Plain())
    )
    finite = signature is not None and np.isfinite(signature)
    preprocessed = Preprocessed(raw=schema, signature=signature if finite else None)
    schema = replace(same, preprocessed=preprocessed)
    mapped = source.map_blocks(partial(_call, function, width), copies=3)
    return replace(mapped, schema=schema, dtype=dtype)


def _call(function: Callable[[Any], Any], width: int, block: Block) -> Block:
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
