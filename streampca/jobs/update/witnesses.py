"""Hashes of a few rows of a partition, by which its rows are found again among others.

Summaries cannot show that a file holds the rows of a vanished one and new rows too. Finding rows
from both ends of the vanished one can, provided that they are too varied to recur by chance.
"""

import numpy as np

from streampca.core.tiles import Array, is_sparse
from streampca.data.source import Block

# Every row that is read may be hashed, so only this many columns go in.
_COLUMNS = 8
# The rows taken from a block, to judge how varied the values are.
_SAMPLE_ROWS = 32
_WITNESSES = 8
# With this much information in a row, ten million other rows hold all 8 once in 500 times at most.
_LEAST_BITS = 24
# Text parsers differ in the last bits of a float64, so those are left out.
_IGNORED_BITS = np.uint64(16)
# Odd numbers with well-mixed bits, one for each column.
_MULTIPLIERS = np.uint64(0x9E3779B97F4A7C15) ** np.arange(1, _COLUMNS + 1, dtype=np.uint64)


def sample_of(block: Block) -> Array:
    """Return the hashed columns of some rows, spread over a block."""
    return _hashed_columns(block.values[_spread(block.values.shape[0], _SAMPLE_ROWS)])


def witnesses_of(sample: Array) -> tuple[int, ...]:
    """Return the hashes of a few sampled rows, or none if finding them would prove nothing."""
    if sum(map(_bits, sample.T)) < _LEAST_BITS:
        return ()
    distinct = list(dict.fromkeys(_hashes(sample).tolist()))
    return tuple(distinct[index] for index in _spread(len(distinct), _WITNESSES))


def found_in(block: Block, sought: Array) -> list[int]:
    """Return those of the sought hashes that a row of the block has."""
    return list(sought[np.isin(sought, _hashes(_hashed_columns(block.values)))].tolist())


def _spread(length: int, count: int) -> Array:
    """Return up to `count` evenly spaced positions, with the first and the last."""
    return np.linspace(0, length - 1, min(count, length)).round().astype(np.intp)


def _hashed_columns(values: Array) -> Array:
    chosen = values[:, _spread(values.shape[1], _COLUMNS)]
    dense = chosen.toarray() if is_sparse(chosen) else chosen  # type: ignore[attr-defined]
    # All gaps get the same bits, and so do both zeros.
    return np.asarray(np.nan_to_num(dense.astype(np.float64), copy=False) + 0.0)


def _hashes(rows: Array) -> Array:
    bits = rows.view(np.uint64) >> _IGNORED_BITS
    return np.asarray((bits * _MULTIPLIERS[: rows.shape[1]]).sum(axis=1))


def _bits(column: Array) -> float:
    """Return a cautious estimate of the information in one value: the range over the least step."""
    distinct = np.unique(column)
    if len(distinct) < 3:
        return 0.0
    # A few far values among repeated ones would have a wide range, and say little.
    if 2 * len(distinct) < len(column):
        return float(np.log2(len(distinct))) / 2
    lower, upper = distinct[len(distinct) // 4], distinct[3 * len(distinct) // 4]
    with np.errstate(over="ignore"):
        return float(np.log2(2 * (upper - lower) / np.diff(distinct).min()))
