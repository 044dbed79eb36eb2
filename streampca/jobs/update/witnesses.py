"""Hashes of a few rows of a partition, by which its rows are found again among others.

Summaries cannot show that a file holds the rows of a vanished one and new rows too. Finding rows
from both ends of the vanished one can, provided that they are too varied to recur by chance.

There are two kinds. *Witnesses* are hashes of a few columns, and only varied rows have them.
*Samples* are hashes of whole rows as float32, and every partition has them, however plain.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import numpy as np

from streampca.core.tiles import Array, is_sparse
from streampca.data.source import Block

# Every row that is read may be hashed, so only this many columns go in.
_COLUMNS = 8
# The rows taken from a block, to judge how varied the values are.
_SAMPLE_ROWS = 32
_WITNESSES = 8
# With this much information in a row, ten million other rows hold all 8 once in 500 times at most.
LEAST_BITS = 24
# Text parsers differ in the last bits of a float64, so those are left out.
_IGNORED_BITS = np.uint64(16)
# So many samples are seldom all among other rows, unless nearly every possible row is.
_SAMPLES = 64
_CELLS_AT_ONCE = 1 << 17  # whose copies for hashing stay in cache
_SAMPLE_MARK = "row "


def sample_of(block: Block) -> Array:
    """Return the hashed columns of some rows, spread over a block."""
    return _hashed_columns(block.values[_spread(block.values.shape[0], _SAMPLE_ROWS)])


def witnesses_of(sample: Array) -> tuple[int, ...]:
    """Return the hashes of a few sampled rows, or none if finding them would prove nothing."""
    if sum(map(_bits, sample.T)) < LEAST_BITS:
        return ()
    distinct = list(dict.fromkeys(_hashes(sample).tolist()))
    return tuple(distinct[index] for index in _spread(len(distinct), _WITNESSES))


def whole_rows_of(block: Block) -> Array:
    """Return the hashes of some whole rows, spread over a block."""
    return _whole_hashes(block.values[_spread(block.values.shape[0], _SAMPLES)])


def samples_of(hashes: Array) -> tuple[int, ...]:
    """Return those hashes of whole rows that are kept. A row that recurs may be there twice."""
    return tuple(hashes[_spread(len(hashes), _SAMPLES)].tolist())


def found_in(block: Block, sought: Array) -> Counter[int]:
    """Count the block's rows that have each of the sought hashes, which are sorted."""
    of_both = np.concatenate([_hashes(_hashed_columns(block.values)), _whole_hashes(block.values)])
    nearest = sought[np.minimum(np.searchsorted(sought, of_both), len(sought) - 1)]
    found, counts = np.unique(of_both[nearest == of_both], return_counts=True)
    return Counter(dict(zip(found.tolist(), counts.tolist(), strict=True)))


def as_origins(witnesses: Sequence[int], samples: Sequence[int]) -> frozenset[str]:
    """Return both kinds as a summary stores them."""
    return frozenset([*map(str, witnesses), _SAMPLE_MARK + " ".join(map(str, samples))])


def from_origins(origins: Collection[str]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Undo `as_origins`."""
    lines = (origin for origin in origins if origin.startswith(_SAMPLE_MARK))
    samples = next(lines, "").removeprefix(_SAMPLE_MARK).split()
    return tuple(sorted(map(int, filter(str.isdecimal, origins)))), tuple(map(int, samples))


@cache
def _multipliers(width: int) -> Array:
    """Return odd numbers with well-mixed bits, one for each column."""
    return np.uint64(0x9E3779B97F4A7C15) ** np.arange(1, width + 1, dtype=np.uint64)


def _whole_hashes(values: Any) -> Array:
    """Hash every row. Zeros add nothing, so a sparse row has the hash of the same dense one."""
    multipliers = _multipliers(values.shape[1])
    if is_sparse(values):
        bits = type(values)(
            (_float32_bits(values.data), values.indices, values.indptr), values.shape
        )
        return np.asarray(~(bits @ multipliers))
    step = max(_CELLS_AT_ONCE // values.shape[1], 1)
    some = (values[start : start + step] for start in range(0, max(len(values), 1), step))
    # Inverted, so that a row of zeros has another hash than as a witness.
    return ~np.concatenate([_float32_bits(rows) @ multipliers for rows in some])


def _float32_bits(values: Array) -> Array:
    """Return bits that stay the same when values are stored again in less precision."""
    with np.errstate(over="ignore"):
        rounded = np.nan_to_num(values.astype(np.float32), copy=False) + np.float32(0)
    return np.asarray(rounded.view(np.uint32).astype(np.uint64))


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
    return np.asarray((bits * _multipliers(rows.shape[1])).sum(axis=1))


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
